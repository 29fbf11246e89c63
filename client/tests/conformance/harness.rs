//! Runs a scenario on each rank of a job.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use farwin::{Job, Result, TransportKind};
use farwin_proto::Token;
use farwin_server::Coordinator;
use farwin_testkit::{Ended, RESTLESS, TIME_LIMIT, command, run_within};
use rustix::process::{Resource, Rlimit, Signal, getpid, kill_process, setrlimit};

use crate::support::{side_channel, wait_until};

pub type Scenario = fn(Job) -> Result<()>;

const TOKEN: &str = "conformance";
const FINISHED: &str = "the scenario ran to its end";
const NOBODY: u32 = 65534;
const DOOMED: &str = "this rank is to be killed";
/// The side channel that is as old as a rank's death.
pub const DEATH: &str = "death";
/// The side channels in which ranks ask for the coordinator to stop and to start.
const ORDERS: [&str; 2] = ["stop", "start"];

/// Where the ranks are, and so which transports join them.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    Shm,
    ShmWithoutCrossMemory,
    ShmInPidNamespaces,
    Tcp,
    /// Two ranks on each pretended host, and no device.
    Mixed,
    /// A host for each rank, and no device.
    Apart,
    ApartWithRdma,
    Rdma,
    RdmaWithTinyLimits,
    /// As `Mixed`, but every rank has a device.
    MixedAllWithRdma,
    /// As `Mixed`, but all ranks except 1 have a device, and its limits are tiny. Three ranks use
    /// all three transports.
    MixedWithRdma,
}

/// Makes a module of tests for each scenario: one for each placement.
macro_rules! everywhere {
    (impatiently: $($scenario:ident: $ranks:expr,)+) => {
        everywhere!(run_impatiently; $($scenario: $ranks,)+);
    };
    (restlessly: $($scenario:ident: $ranks:expr,)+) => {
        everywhere!(run_restlessly; $($scenario: $ranks,)+);
    };
    (naming_a_pause: $($scenario:ident: $ranks:expr,)+) => {
        everywhere!(run_naming_a_pause; $($scenario: $ranks,)+);
    };
    ($($scenario:ident: $ranks:expr,)+) => {
        everywhere!(run; $($scenario: $ranks,)+);
    };
    ($run:ident; $($scenario:ident: $ranks:expr,)+) => {$(
        mod $scenario {
            on!(on_shm, Shm, $ranks, super::$scenario, $run);
            on!(on_shm_without_cross_memory, ShmWithoutCrossMemory, $ranks, super::$scenario, $run);
            on!(on_tcp, Tcp, $ranks, super::$scenario, $run);
            on!(on_mixed_hosts, Mixed, $ranks, super::$scenario, $run);
            on!(device on_rdma, Rdma, $ranks, super::$scenario, $run);
            on!(device on_rdma_and_mixed_hosts, MixedWithRdma, $ranks, super::$scenario, $run);
        }
    )+};
}

/// Makes one test.
macro_rules! on {
    (device $($rest:tt)+) => {
        on!(#[ignore = "needs an RDMA device: run it under rig/rxe"] $($rest)+);
    };
    ($(#[$attribute:meta])* $test:ident, $placement:ident, $ranks:expr, $scenario:expr) => {
        on!($(#[$attribute])* $test, $placement, $ranks, $scenario, run);
    };
    ($(#[$attribute:meta])* $test:ident, $placement:ident, $ranks:expr, $scenario:expr, $run:ident) => {
        #[test]
        $(#[$attribute])*
        fn $test() {
            let placement = $crate::harness::Placement::$placement;
            $crate::harness::Test::new(test_name!($test), placement, $ranks).$run($scenario);
        }
    };
}

macro_rules! test_name {
    ($test:ident) => {
        concat!(module_path!(), "::", stringify!($test))
    };
}

impl Placement {
    fn command(self) -> Command {
        let program = env::current_exe().unwrap();
        if self != Self::ShmInPidNamespaces {
            return command(program);
        }
        let mut unshare = command("unshare");
        unshare.args(["--map-current-user", "--pid", "--fork", "--kill-child"]).arg(program);
        unshare
    }

    fn set_up(self, rank: usize, command: &mut Command) {
        use Placement::*;
        match self {
            Shm | ShmWithoutCrossMemory | ShmInPidNamespaces | Tcp | Rdma | RdmaWithTinyLimits => {
                command.env("FARWIN_TRANSPORT", self.transport([0, 1]).to_string())
            }
            Mixed | MixedAllWithRdma | MixedWithRdma => {
                command.env("FARWIN_HOST_ID", (rank / 2).to_string())
            }
            Apart | ApartWithRdma => command.env("FARWIN_HOST_ID", rank.to_string()),
        };
        if !self.has_device(rank) {
            command.env("FARWIN_RDMA_DEVICE", "none");
        }
        if self == ShmWithoutCrossMemory {
            command.env("FARWIN_CROSS_MEMORY", "off");
        }
        if matches!(self, RdmaWithTinyLimits | MixedWithRdma) {
            command
                .env("FARWIN_RDMA_MAX_TRANSFER", "5000")
                .env("FARWIN_RDMA_MAX_REGISTRATION", "262144");
        }
        if self.has_device(0) {
            command.env("CONFORMANCE_EMULATED", "1");
        }
    }

    fn has_device(self, rank: usize) -> bool {
        matches!(
            self,
            Self::Rdma | Self::ApartWithRdma | Self::RdmaWithTinyLimits | Self::MixedAllWithRdma
        ) || (self == Self::MixedWithRdma && rank != 1)
    }

    fn transport(self, [a, b]: [usize; 2]) -> TransportKind {
        match self {
            Self::Shm | Self::ShmWithoutCrossMemory | Self::ShmInPidNamespaces => {
                TransportKind::Shm
            }
            Self::Mixed | Self::MixedAllWithRdma | Self::MixedWithRdma if a / 2 == b / 2 => {
                TransportKind::Shm
            }
            _ if self.has_device(a) && self.has_device(b) => TransportKind::Rdma,
            _ => TransportKind::Tcp,
        }
    }
}

/// A count for a scenario. Emulation gets a hundredth of it.
pub fn scaled(count: usize) -> usize {
    if is_emulated() { count.div_ceil(100) } else { count }
}

pub fn is_emulated() -> bool {
    env::var_os("CONFORMANCE_EMULATED").is_some()
}

/// Whether the slow checks were asked for.
pub fn is_thorough() -> bool {
    env::var_os("CONFORMANCE_THOROUGH").is_some()
}

/// That of the scenarios which run `impatiently`.
pub fn peer_timeout() -> Duration {
    Duration::from_secs(env::var("FARWIN_PEER_TIMEOUT").unwrap().parse().unwrap())
}

/// From now on SIGKILL is a proper end for this rank.
pub fn expect_to_be_killed() {
    println!("{DOOMED}");
}

pub fn die() -> ! {
    expect_to_be_killed();
    fs::write(side_channel(DEATH), "").unwrap();
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!("SIGKILL cannot be caught")
}

pub fn stop_coordinator() {
    order(ORDERS[0]);
}

/// Starts a new one at the address of the old.
pub fn start_coordinator() {
    order(ORDERS[1]);
}

fn order(what: &str) {
    fs::write(side_channel(what), "").unwrap();
    wait_until(|| !side_channel(what).exists());
}

pub struct Test {
    name: &'static str,
    placement: Placement,
    ranks: usize,
}

/// What a job left behind.
pub struct Outcome {
    pub ranks: Vec<Ended>,
    pub grpc_messages: u64,
}

impl Test {
    pub fn new(path: &'static str, placement: Placement, ranks: usize) -> Self {
        Self { name: path.split_once("::").unwrap().1, placement, ranks }
    }

    /// Every rank must get through the scenario.
    pub fn run(&self, scenario: Scenario) {
        let outcome = self.launch(scenario, &[]);
        outcome.expect_finished(0..self.ranks);
        outcome.ranks.iter().for_each(|rank| eprint!("{}", rank.stderr));
    }

    /// As [`run`](Self::run), with a short `FARWIN_PEER_TIMEOUT`.
    pub fn run_impatiently(&self, scenario: Scenario) {
        let timeout = if self.placement.has_device(0) { "5" } else { "2" };
        self.launch(scenario, &[("FARWIN_PEER_TIMEOUT", timeout)]).expect_finished(0..self.ranks);
    }

    /// As [`run`](Self::run), while every target goes from worker to worker.
    pub fn run_restlessly(&self, scenario: Scenario) {
        self.launch(scenario, &RESTLESS).expect_finished(0..self.ranks);
    }

    /// As [`run`](Self::run), and the whole job says one thing: that it waits for its last rank.
    pub fn run_naming_a_pause(&self, scenario: Scenario) {
        let outcome = self.launch(scenario, &[]);
        outcome.expect_finished(0..self.ranks);
        let said: String = outcome.ranks.iter().map(|rank| &*rank.stderr).collect();
        let start = format!("farwin: rank {} (process ", self.ranks - 1);
        assert!(said.lines().count() == 1 && said.starts_with(&start), "{said}");
    }

    /// In a rank, this plays the scenario and exits.
    pub fn launch(&self, scenario: Scenario, variables: &[(&str, &str)]) -> Outcome {
        if let Ok(part) = env::var("CONFORMANCE_GUEST") {
            crate::named::play(&part).unwrap();
            std::process::exit(0);
        }
        if env::var_os("CONFORMANCE_FOLDER").is_some() {
            self.play(scenario);
        }
        let bind = |address| Coordinator::bind(address, Token::new(TOKEN).unwrap()).unwrap();
        // On an address of its own, nobody takes the port while the coordinator is stopped.
        let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let coordinator = bind(SocketAddr::from((host, 0)));
        let (address, mut coordinator) = (coordinator.local_address(), Some(coordinator));
        let folder = tempfile::tempdir().unwrap();
        let start = |rank: usize| {
            let mut command = self.placement.command();
            command
                .args([self.name, "--exact", "--include-ignored", "--nocapture"])
                .env("CONFORMANCE_FOLDER", folder.path())
                .env("FARWIN_COORDINATOR", address.to_string())
                .env("FARWIN_TOKEN", TOKEN)
                .env("FARWIN_RANK", rank.to_string())
                .env("FARWIN_SIZE", self.ranks.to_string())
                .envs(variables.iter().copied());
            self.placement.set_up(rank, &mut command);
            run_within(
                &mut command,
                if is_thorough() { Duration::from_secs(1800) } else { TIME_LIMIT },
            )
        };
        let ranks = thread::scope(|scope| {
            let ranks: Vec<_> =
                (0..self.ranks).map(|rank| scope.spawn(move || start(rank))).collect();
            while !ranks.iter().all(|rank| rank.is_finished()) {
                for (order, starts) in
                    ORDERS.map(|it| folder.path().join(it)).iter().zip([false, true])
                {
                    if order.exists() {
                        coordinator = starts.then(|| bind(address));
                        fs::remove_file(order).unwrap();
                    }
                }
                thread::sleep(Duration::from_millis(10));
            }
            ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
        });
        Outcome { ranks, grpc_messages: coordinator.map_or(0, |it| it.grpc_messages()) }
    }

    fn play(&self, scenario: Scenario) -> ! {
        let locked_kib =
            env::var("CONFORMANCE_LOCKED_KIB").ok().map(|kib| kib.parse::<u64>().unwrap());
        if let Some(bytes) = locked_kib.map(|kib| Some(kib << 10)) {
            setrlimit(Resource::Memlock, Rlimit { current: bytes, maximum: bytes }).unwrap();
            // SAFETY: it takes no pointer. Root is exempt from the limit.
            assert_eq!(unsafe { libc::setuid(NOBODY) }, 0);
        }
        let job = farwin::init().unwrap();
        for other in (0..job.size()).filter(|&other| other != job.rank() && locked_kib.is_none()) {
            let route = job.route(other).unwrap();
            assert_eq!(
                route.transport,
                Some(self.placement.transport([job.rank(), other])),
                "{route}"
            );
        }
        if env::var_os(RESTLESS[0].0).is_some() && locked_kib.is_none() {
            crate::threads::link_workers(&job).unwrap();
        }
        scenario(job).unwrap();
        println!("{FINISHED}");
        std::process::exit(0);
    }
}

impl Outcome {
    #[track_caller]
    pub fn expect_finished(&self, ranks: impl IntoIterator<Item = usize>) {
        let has_finished = |rank: usize| {
            let Ended { status, stdout, .. } = &self.ranks[rank];
            (status.success() && stdout.contains(FINISHED))
                || (status.signal() == Some(libc::SIGKILL) && stdout.contains(DOOMED))
        };
        let report = |(rank, ended): (usize, &Ended)| {
            format!("rank {rank}, {}:\n{}\n", ended.status, ended.stderr)
        };
        assert!(
            ranks.into_iter().all(has_finished),
            "{}",
            self.ranks.iter().enumerate().map(report).collect::<String>()
        );
    }
}
