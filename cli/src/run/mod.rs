//! `farwin run`: starts the ranks of a job on this machine, and sees them to their end.
//!
//! It is two processes. The one that the user started only [guards](guard) its child, which
//! [supervises](supervisor) the ranks and hosts their coordinator. If either is killed, the other
//! ends the job. All stay in one process group, so a terminal treats them as one command.

mod blame;
mod cores;
mod guard;
mod lines;
mod output;
mod processes;
mod ranks;
pub mod signals;
pub mod supervisor;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use farwin_proto::limits;

use guard::Role;
use signals::Signals;

#[derive(clap::Args)]
#[command(
    override_usage = "farwin run -n <N> [OPTIONS] <PROGRAM> [ARGS]...",
    after_help = "\
Output is passed on by whole lines, and standard input goes to rank 0. If a rank fails, the
others are ended and the exit status is that rank's.

Examples:
  farwin run -n 4 ./heat
  farwin run -n 2 --transport tcp ./app --its-own-option"
)]
pub struct Options {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(limits::RANKS)))]
    ranks: u32,

    /// Force one transport between all ranks
    #[arg(long, ignore_case = true)]
    transport: Option<Transport>,

    /// How to spread the ranks over the CPUs
    #[arg(long, ignore_case = true, default_value = "cores")]
    bind: Bind,

    /// Let the other ranks go on when one fails, and exit with its status once all have ended
    #[arg(long)]
    keep_going: bool,

    /// The program that each rank runs, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Transport {
    Auto,
    Shm,
    Tcp,
    Rdma,
}

#[derive(Clone, Copy, ValueEnum)]
enum Bind {
    /// Give each rank its own share, if there are enough for all
    Cores,
    /// Leave it to the kernel
    None,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let signals = Signals::take_over()?;
    // SAFETY: nothing has started a thread yet.
    let status = match unsafe { guard::split() }? {
        Role::Guard { supervisor } => guard::watch(supervisor, &signals),
        Role::Supervisor { guard } => supervisor::supervise(options, guard, &signals),
    };
    status.map(ExitCode::from)
}
