//! `farwin doctor`: what this host has, what works on it, and how to mend what does not.

mod diagnosis;
mod host;
mod network;
mod report;
mod trial;

use std::process::ExitCode;

use anyhow::Result;

use host::Host;
use trial::Trials;

#[derive(clap::Args)]
#[command(after_help = "\
Each trial is a job of two processes on this host, so the network between hosts is not tested. The
exit status is 1 if there is a problem, and 0 if there are only notes.

Examples:
  farwin doctor
  srun --ntasks-per-node 1 farwin doctor --json")]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Be one rank of a trial
    #[arg(long, hide = true)]
    as_rank: bool,
}

pub fn examine(options: &Options) -> Result<ExitCode> {
    if options.as_rank {
        return trial::take_part();
    }
    // As a rank does, so that the limits shown are those that it meets.
    farwin_runtime::raise_limits();
    let (host, trials) = (Host::examine(), Trials::run());
    let findings = diagnosis::diagnose(&host, &trials);
    match options.json {
        true => report::print_json(&host, &trials, &findings),
        false => report::print(&host, &trials, &findings),
    }?;
    Ok(ExitCode::from(u8::from(findings.iter().any(|finding| finding.is_problem))))
}
