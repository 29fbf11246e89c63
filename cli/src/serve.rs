//! `farwin serve`: a coordinator by itself.

use std::env::{self, VarError};
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use farwin_proto::Token;
use farwin_server::Coordinator;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};

#[derive(clap::Args)]
#[command(after_help = "\
The coordinator and every rank need the same secret in FARWIN_TOKEN.

Example:
  export FARWIN_TOKEN=$(head -c 24 /dev/urandom | base64)
  farwin serve --listen 0.0.0.0:7471")]
pub struct Options {
    #[arg(long, value_name = "ADDRESS", help = LISTEN_HELP)]
    listen: String,
}

const LISTEN_HELP: &str = "Where to listen, as HOST:PORT or [IPV6]:PORT; port 0 picks a free one";

pub fn serve(options: &Options) -> Result<ExitCode> {
    let token = token_from_environment()?;
    // Each rank takes a descriptor, and the usual soft limit is 1,024.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);

    // Blocked before the coordinator's thread exists, so that only the wait below takes them.
    let stop_signals = Signal::SIGINT | Signal::SIGTERM;
    SigSet::thread_block(&stop_signals)?;
    let address = options.listen.trim();
    let coordinator = Coordinator::bind(address, token)
        .with_context(|| format!("cannot listen on {address:?}"))?;
    // Serving matters more than being heard.
    let _ = writeln!(std::io::stdout(), "listening on {}", coordinator.local_address());

    let signal = stop_signals.wait()?;
    tracing::info!(%signal, "stopping");
    coordinator.stop();
    Ok(ExitCode::SUCCESS)
}

fn token_from_environment() -> Result<Token> {
    const REMEDY: &str = "make one, and give the same to every rank:\n  \
                          export FARWIN_TOKEN=$(head -c 24 /dev/urandom | base64)";
    match env::var("FARWIN_TOKEN") {
        Ok(text) => Token::new(&text).map_err(|cause| anyhow!("FARWIN_TOKEN: {cause}; {REMEDY}")),
        Err(VarError::NotPresent) => bail!("FARWIN_TOKEN is not set; {REMEDY}"),
        Err(VarError::NotUnicode(_)) => bail!("FARWIN_TOKEN is not UTF-8 text; {REMEDY}"),
    }
}
