//! Builds and launches the programs that farwin's tests run. It is internal to farwin.

mod hosts;

use std::env;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

pub use hosts::Hosts;

/// For one job. It is generous, so that only a hang reaches it.
pub const TIME_LIMIT: Duration = Duration::from_secs(150);

/// The settings under which every target keeps going from one worker to the other.
pub const RESTLESS: [(&str, &str); 2] =
    [("FARWIN_RESTLESS_WORKERS", "on"), ("FARWIN_WORKERS", "2")];

/// A script that gives each of two guests the devices `rxe1` and `rxe2`, on interfaces `rail1` and
/// `rail2` that can be cut apart from each other and from `eth0`.
pub const TWO_RAILS: &str = "PATH=$PATH:/usr/sbin
    rdma link delete rxe0
    sysctl -qw net.ipv4.conf.all.arp_ignore=1
    for rail in 1 2; do
        ip link add rail$rail link eth0 up type macvlan mode bridge
        ip address add 10.$rail.0.$RXE_NODE/24 dev rail$rail
        rdma link add rxe$rail type rxe netdev rail$rail
    done";

/// The root of the repository, where it was when this crate was built.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in the repository")
}

/// Builds the workspace's programs and libraries in the profile of the calling test, and gives
/// their folder. Cargo does not build another package's programs for a test.
pub fn built() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let test = env::current_exe().expect("a test has a path");
        let folder = test.ancestors().nth(2).expect("tests are in the profile's deps folder");
        let profile = folder.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());
        let mut cargo = Command::new(env!("CARGO"));
        // With the tests, features are the same as for `cargo test`, so nothing is built twice.
        cargo.args(["build", "--quiet", "--bins", "--lib", "--tests", "--profile"]);
        cargo.arg(profile).arg("--target-dir").arg(folder.join("..")).current_dir(repository());
        // Build scripts watch some of the variables that Cargo sets for a test.
        for (name, _) in env::vars_os() {
            let is_set_for_test =
                |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
            if name.to_str().is_some_and(|name| is_set_for_test(name) || name == "OUT_DIR") {
                cargo.env_remove(name);
            }
        }
        assert!(cargo.status().expect("Cargo runs").success(), "the workspace does not build");
        folder.to_owned()
    })
}

/// A command that inherits none of farwin's variables.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in
        env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"FARWIN_"))
    {
        command.env_remove(name);
    }
    if env::var_os("CONFORMANCE_RESTLESS").is_some() {
        command.envs(RESTLESS);
    }
    command
}

/// `farwin run`, up to the name of the program. For `rdma` it runs in a guest with soft-RoCE.
pub fn farwin_run(ranks: usize, transport: &str) -> Command {
    let farwin = built().join("farwin");
    let mut run = if transport == "rdma" { in_guest(farwin) } else { command(farwin) };
    run.args(["run", "--bind", "none", "--transport", transport, "-n"]).arg(ranks.to_string());
    run
}

/// A command that runs `program` in a guest with soft-RoCE.
pub fn in_guest(program: impl AsRef<OsStr>) -> Command {
    let mut rig = command(repository().join("rig/rxe"));
    rig.arg(program);
    rig
}

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Ended {
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error. A guest's comes with the standard output instead.
    pub stderr: String,
}

impl Ended {
    /// Fails the test, with all that the command printed, unless it succeeded.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "{}\n{}{}", self.status, self.stdout, self.stderr);
        self
    }
}

/// Runs `command` to its end, within [`TIME_LIMIT`].
#[track_caller]
pub fn run(command: &mut Command) -> Ended {
    run_within(command, TIME_LIMIT)
}

/// Runs `command` to its end. Past `limit`, it is killed with its children and the test fails.
#[track_caller]
pub fn run_within(command: &mut Command, limit: Duration) -> Ended {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let child = command.spawn().unwrap_or_else(|cause| panic!("cannot start {command:?}: {cause}"));
    let group = Pid::from_child(&child);
    let (ended, end) = mpsc::channel::<()>();
    let watchdog = std::thread::spawn(move || {
        end.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout)
            && kill_process_group(group, Signal::KILL).is_ok()
    });
    let output = child.wait_with_output().expect("the command's output can be read");
    drop(ended);
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let was_killed = watchdog.join().expect("the watchdog does not panic");
    assert!(!was_killed, "{command:?} ran for more than {limit:?}\n{stdout}{stderr}");
    Ended { status: output.status, stdout, stderr }
}
