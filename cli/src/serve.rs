//! `farwin serve`: a coordinator, by itself or for as long as a command runs.

use std::env;
use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use farwin_proto::Token;
use farwin_runtime::settings::ENVIRONMENT;
use farwin_server::Coordinator;
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use crate::named::host::{Hosted, hosting};
use crate::run::signals::{Event, Interrupt, Signals};
use crate::run::supervisor::generate_token;
use crate::{complain, discovery, routable};

#[derive(clap::Args)]
#[command(after_help = "\
The coordinator and every rank need the same secret, in FARWIN_TOKEN or FARWIN_TOKEN_FILE. A
COMMAND gets it, made for the occasion if it is not set, along with the address in
FARWIN_COORDINATOR. With a COMMAND or a --window, --listen may be left out. The coordinator then listens
on loopback, or on every interface if COMMAND is srun or runs in a Slurm allocation.

Examples:
  export FARWIN_TOKEN=$(head -c 24 /dev/urandom | base64)
  farwin serve --listen 0.0.0.0:7471

  farwin serve -- srun -n 64 ./heat
  farwin serve -- mpirun -n 4 ./heat
  farwin serve --window scratch=1GiB")]
pub struct Options {
    #[arg(long, value_name = "ADDRESS", help = LISTEN_HELP, required_unless_present_any = ["command", "window"])]
    listen: Option<String>,

    /// Host a zeroed window under a name, for `farwin put`, `get` and `add`; repeatable.
    /// A window is memory, and is gone when this process is
    #[arg(long, value_name = "NAME=SIZE", value_parser = Hosted::parse)]
    window: Vec<Hosted>,

    /// Serve for as long as this runs, and exit with its status
    #[arg(last = true)]
    command: Vec<OsString>,
}

const LISTEN_HELP: &str = "Where to listen, as HOST:PORT or [IPV6]:PORT; port 0 picks a free one";

pub fn serve(options: &Options) -> Result<ExitCode> {
    // Each rank takes a descriptor, and the usual soft limit is 1,024.
    let open_files @ (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    match &options.command[..] {
        [] => serve_until_stopped(options),
        [program, arguments @ ..] => {
            serve_command(options, Command::new(program).args(arguments), open_files)
        }
    }
}

fn serve_until_stopped(options: &Options) -> Result<ExitCode> {
    // Without an address, only this user's commands need the token, and they find it.
    let token = if options.listen.is_some() { given_token() } else { given_or_made_token() }?;
    // Blocked before the coordinator's thread exists, so that only the wait below takes them.
    let stop_signals = Signal::SIGINT | Signal::SIGTERM;
    // A batch system warns every process of a job, and the ranks then need their coordinator.
    SigSet::thread_block(&(stop_signals | Signal::SIGUSR1 | Signal::SIGUSR2))?;
    let coordinator = start(options, &token)?;
    let signal = hosting(&options.window, &coordinator, &token, || {
        // Serving matters more than being heard.
        let _ = writeln!(
            std::io::stdout(),
            "listening on {}{}",
            coordinator.scheme(),
            coordinator.local_address()
        );
        Ok(stop_signals.wait()?)
    })?;
    tracing::info!(%signal, "stopping");
    coordinator.stop();
    Ok(ExitCode::SUCCESS)
}

/// The command gets the user's limit on open files, and the signals that are sent to this process.
fn serve_command(
    options: &Options,
    command: &mut Command,
    (soft, hard): (rlim_t, rlim_t),
) -> Result<ExitCode> {
    let token = given_or_made_token()?;
    let signals = Signals::take_over()?;
    let coordinator = start(options, &token)?;
    let address = routable::advertised(coordinator.local_address());
    command.env("FARWIN_COORDINATOR", format!("{}{address}", coordinator.scheme()));
    command.env("FARWIN_TOKEN", token.reveal());
    let prepare_child = move || {
        setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure makes only system calls: it takes no lock and allocates nothing.
    unsafe { command.pre_exec(prepare_child) };
    hosting(&options.window, &coordinator, &token, || run_to_its_end(command, &signals))
}

fn run_to_its_end(command: &mut Command, signals: &Signals) -> Result<ExitCode> {
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(cause) => {
            complain(format_args!("cannot run {:?}: {cause}", command.get_program()));
            return Ok(ExitCode::from(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    loop {
        if let Some(status) = child.try_wait()? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(ExitCode::from(code.unwrap_or(1) as u8));
        }
        let pid = Pid::from_raw(child.id() as i32);
        match signals.next(None, None)? {
            Event::Interrupt(Interrupt { signal, from_keyboard: false }) => {
                let _ = kill(pid, signal).and_then(|()| kill(pid, Signal::SIGCONT));
            }
            Event::Notice(notice) => {
                notice.pass_to(pid);
                notice.obey()?;
            }
            _ => {}
        }
    }
}

fn start(options: &Options, token: &Token) -> Result<Coordinator> {
    let address = match &options.listen {
        Some(address) => address.trim(),
        None if is_for_slurm(&options.command) => routable::every_interface(),
        None => "127.0.0.1:0",
    };
    let coordinator =
        Coordinator::bind_with(address, token.clone(), ENVIRONMENT.coordinator_tls()?)
            .with_context(|| format!("cannot listen on {address:?}"))?;
    discovery::announce(&coordinator, token);
    Ok(coordinator)
}

/// Whether Slurm will place the command's ranks, on hosts of its choice.
fn is_for_slurm(command: &[OsString]) -> bool {
    let Some(program) = command.first().map(Path::new).and_then(Path::file_name) else {
        return false;
    };
    program == "srun" || program == "salloc" || env::var_os("SLURM_JOB_ID").is_some()
}

fn given_or_made_token() -> Result<Token> {
    ENVIRONMENT.token()?.map_or_else(generate_token, Ok)
}

fn given_token() -> Result<Token> {
    ENVIRONMENT.token()?.context(
        "neither FARWIN_TOKEN nor FARWIN_TOKEN_FILE is set; make a token, and give the same to \
         every rank:\n  export FARWIN_TOKEN=$(head -c 24 /dev/urandom | base64)",
    )
}
