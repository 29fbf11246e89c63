//! `farwin run`: starts the ranks of a job on this machine, and sees them to their end.
//!
//! It is two processes. The one that the user started only [guards](guard) its child, which
//! [supervises](supervisor) the ranks and hosts their coordinator. If either is killed, the other
//! ends the job. All stay in one process group, so a terminal treats them as one command.

mod blame;
mod cores;
mod guard;
mod host_list;
mod hosts;
mod line;
mod lines;
mod output;
mod preload;
mod processes;
mod ranks;
pub mod signals;
pub mod supervisor;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use farwin_proto::limits;

use crate::complain;
use guard::Role;
use line::{Line, Request};
use signals::Signals;

#[derive(clap::Args)]
#[command(
    override_usage = "farwin run -n <N> [OPTIONS] <PROGRAM> [ARGS]... [: -n <N> <PROGRAM> [ARGS]...]...",
    after_help = "\
Output is passed on by whole lines, and standard input goes to rank 0. If a rank fails, the
others are ended and the exit status is that rank's.

The usual options of MPICH's mpiexec and Open MPI's mpirun work too, such as -np, -wdir, -x, -env,
-genv, -ppn, -l and --timeout, and -host or -hostfile if they name only this machine.

Examples:
  farwin run -n 4 ./heat
  farwin run -n 2 --transport tcp ./app --its-own-option
  farwin run -n 1 ./manager : -n 3 ./worker"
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

    /// The program that each rank runs, and its arguments. After `--`, a `:` is one of them
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    _command: Vec<OsString>,

    #[arg(skip)]
    pub line: Line,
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

/// Reads the line of `farwin run`, which clap cannot, and leaves clap farwin's own options. Exits
/// as clap does if there is nothing to run.
pub fn take_line(arguments: &mut Vec<OsString>) -> Line {
    if arguments.get(1).is_none_or(|command| command != "run") || arguments.len() == 2 {
        return Line::default();
    }
    let request = line::parse(&arguments.split_off(2), &hosts::read).and_then(|request| {
        if let Request::Run(line) = &request {
            hosts::refuse_others(line)?;
        }
        Ok(request)
    });
    match request {
        Ok(Request::Run(line)) => {
            arguments.extend(line.own_options.iter().cloned());
            arguments.extend([format!("--ranks={}", line.size()).into(), "--".into()]);
            arguments.extend(line.programs[0].command.iter().cloned());
            return line;
        }
        Ok(Request::Help) => arguments.push("--help".into()),
        Ok(Request::Version) => arguments[1] = "--version".into(),
        Err(cause) => {
            complain(format_args!("{cause:#}"));
            std::process::exit(2);
        }
    }
    Line::default()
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
