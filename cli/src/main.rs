//! The `farwin` command.

mod run;
mod serve;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

/// One-sided windows over RDMA, TCP and shared memory
#[derive(Parser)]
#[command(name = "farwin", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  farwin run -n 4 ./heat
  farwin serve --listen 0.0.0.0:7471

Set FARWIN_LOG=debug to log to standard error.";

#[derive(Subcommand)]
enum Command {
    /// Start the ranks of a job on this machine
    Run(run::Options),
    /// Run a coordinator, for jobs that span hosts
    Serve(serve::Options),
}

fn main() -> ExitCode {
    let Arguments { command } = Arguments::parse();
    start_logging();
    let outcome = match command {
        Command::Run(options) => run::run(&options),
        Command::Serve(options) => serve::serve(&options),
    };
    outcome.unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn start_logging() {
    let Ok(filter) = std::env::var("FARWIN_LOG") else { return };
    match EnvFilter::builder().parse(filter.trim()) {
        Ok(filter) => tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .log_internal_errors(false)
            .init(),
        Err(cause) => complain(format_args!(
            "ignoring FARWIN_LOG={filter:?}: {cause}; try debug, or farwin_server=debug"
        )),
    }
}

/// Writes one line to standard error in one piece, and does not panic if that is closed.
fn complain(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("farwin: {message}\n").as_bytes());
}
