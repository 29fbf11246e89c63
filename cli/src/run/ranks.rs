//! Starts a rank: its environment, its standard streams and its tie to the supervisor.

use std::env;
use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::{Command, Stdio};

use clap::ValueEnum;
use farwin_proto::Token;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{AccessFlags, Pid, access, getpid, getppid};

use super::line::Program;
use super::preload::Preloads;
use super::{Bind, Options, cores};
use crate::installation::Installation;

/// What scripts that were written for Hydra or Open MPI read, to choose a file or a GPU.
const RANK_ALIASES: [&str; 4] =
    ["PMI_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"];
const SIZE_ALIASES: [&str; 4] =
    ["PMI_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"];

/// What the ranks of one job have in common.
pub struct Launch<'a> {
    options: &'a Options,
    job: &'a str,
    coordinator: SocketAddr,
    token: Token,
    cpus: Option<Vec<Vec<usize>>>,
    /// Its MPI library goes before any other.
    installation: Option<Installation>,
    preloads: Preloads,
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
        let installation = Installation::find().ok();
        Ok(Self {
            options,
            job,
            coordinator,
            token,
            cpus,
            installation,
            preloads: Preloads::default(),
            open_files,
        })
    }

    /// The caller reaps the rank. The kernel kills it when the calling thread ends.
    pub fn start(&self, rank: u32, [stdout, stderr]: [PipeWriter; 2]) -> io::Result<Pid> {
        let line = &self.options.line;
        let program = line.program_of(rank);
        let mut command = Command::new(locate(program));
        command.arg0(&program.command[0]).args(&program.command[1..]).stdout(stdout).stderr(stderr);
        command.stdin(if line.reader == Some(rank) { Stdio::inherit() } else { Stdio::null() });
        if let Some(folder) = &program.folder {
            let absent = |cause| io::Error::other(format!("cannot enter {folder:?}: {cause}"));
            let folder = folder.join(".").canonicalize().map_err(absent)?;
            command.env("PWD", &folder).current_dir(folder);
        }
        command.envs(program.variables.iter().map(|(name, value)| (name, value)));
        self.set_environment(&mut command, rank);
        self.installation.iter().for_each(|it| self.preloads.apply(it, &mut command));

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
        // The launcher sees a rank end, so one that has yet to join is only slow or stopped.
        let program = self.options.line.program_of(rank);
        if variable(program, "FARWIN_JOIN_TIMEOUT").is_none_or(|value| value.is_empty()) {
            command.env("FARWIN_JOIN_TIMEOUT", "off");
        }
        if self.options.line.is_aliased {
            command.envs(RANK_ALIASES.map(|name| (name, rank.to_string())));
            command.envs(SIZE_ALIASES.map(|name| (name, self.options.ranks.to_string())));
        }
        if let Some(transport) = self.options.transport.and_then(|kind| kind.to_possible_value()) {
            command.env("FARWIN_TRANSPORT", transport.get_name());
        }
        let inherited = variable(program, "LD_LIBRARY_PATH");
        let library_path = self.installation.as_ref().and_then(|it| it.library_path(inherited));
        command.envs(library_path.map(|path| ("LD_LIBRARY_PATH", path)));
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

/// As the program's ranks get it.
fn variable(program: &Program, name: &str) -> Option<OsString> {
    let given = program.variables.iter().rfind(|(given, _)| given == name);
    given.map(|(_, value)| value.clone()).or_else(|| env::var_os(name))
}

/// As Open MPI does, looks in `-path`, in `PATH`, and then in the ranks' folder and in this one.
fn locate(program: &Program) -> PathBuf {
    let name = &program.command[0];
    let is_bare = !name.as_encoded_bytes().contains(&b'/');
    let lists = [program.path.clone(), variable(program, "PATH")];
    let searched = lists.iter().flatten().filter(|_| is_bare).flat_map(env::split_paths);
    let folders = searched.chain(program.folder.clone()).chain([PathBuf::new()]);
    let can_run = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    let found = folders.map(|folder| folder.join(name)).find(can_run);
    match found.and_then(|found| path::absolute(found).ok()) {
        // A script is told its path as it was given.
        Some(found) if is_bare || program.folder.is_some() => found,
        _ => name.into(),
    }
}
