//! Starts a rank: its environment, its standard streams and its tie to the supervisor.

use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use clap::ValueEnum;
use farwin_proto::Token;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpid, getppid};

use super::{Bind, Options, cores};
use crate::installation::Installation;

/// What the ranks of one job have in common.
pub struct Launch<'a> {
    options: &'a Options,
    job: &'a str,
    coordinator: SocketAddr,
    token: Token,
    cpus: Option<Vec<Vec<usize>>>,
    /// Puts farwin's MPI library before any other, if it is there.
    library_path: Option<OsString>,
    /// The soft and hard limits that the user set.
    open_files: (rlim_t, rlim_t),
}

impl<'a> Launch<'a> {
    /// Also lets this process open more files: it needs three for each rank.
    pub fn prepare(
        options: &'a Options,
        job: &'a str,
        coordinator: SocketAddr,
        token: Token,
    ) -> io::Result<Self> {
        let cpus = match options.bind {
            Bind::Cores => cores::shares(options.ranks as usize),
            Bind::None => None,
        };
        let open_files @ (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
        let library_path = Installation::find().ok().and_then(|found| found.library_path());
        Ok(Self { options, job, coordinator, token, cpus, library_path, open_files })
    }

    /// The caller reaps the rank. The kernel kills it when the calling thread ends.
    pub fn start(&self, rank: u32, [stdout, stderr]: [PipeWriter; 2]) -> io::Result<Pid> {
        let mut command = Command::new(&self.options.command[0]);
        command.args(&self.options.command[1..]).stdout(stdout).stderr(stderr);
        command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        self.set_environment(&mut command, rank);

        let (supervisor, (soft, hard)) = (getpid(), self.open_files);
        let prepare_child = move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() != supervisor {
                return Err(nix::Error::ESRCH.into());
            }
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
            Ok(SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: the closure makes only system calls: it takes no lock and allocates nothing.
        unsafe { command.pre_exec(prepare_child) };
        command.spawn().map(|child| Pid::from_raw(child.id() as i32))
    }

    fn set_environment(&self, command: &mut Command, rank: u32) {
        command
            .env("FARWIN_COORDINATOR", self.coordinator.to_string())
            .env("FARWIN_TOKEN", self.token.reveal())
            .env("FARWIN_JOB", self.job)
            .env("FARWIN_RANK", rank.to_string())
            .env("FARWIN_SIZE", self.options.ranks.to_string());
        if let Some(transport) = self.options.transport.and_then(|kind| kind.to_possible_value()) {
            command.env("FARWIN_TRANSPORT", transport.get_name());
        }
        command.envs(self.library_path.iter().map(|path| ("LD_LIBRARY_PATH", path)));
        match &self.cpus {
            Some(shares) => {
                let cpus: Vec<_> = shares[rank as usize].iter().map(usize::to_string).collect();
                command.env("FARWIN_CPUS", cpus.join(","))
            }
            // An inherited value would put every rank on the same CPUs.
            None => command.env_remove("FARWIN_CPUS"),
        };
    }
}
