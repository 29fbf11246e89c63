//! `farwin bench`: what each operation costs between two ranks, beside the limit of their path.

mod case;
mod chart;
mod limit;
mod measure;
mod report;
mod simulation;
mod timing;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use farwin::{Communicator, Job};
use farwin_runtime::settings::{ENVIRONMENT, Placement, RANK};

use self::case::{Case, Memory, Operation};
use self::limit::Path;
use self::report::{Report, Row};
use crate::run::Transport;

/// Positions in the pair.
const ORIGIN: usize = 0;
const TARGET: usize = 1;

#[derive(clap::Args)]
#[command(after_help = "\
By itself it starts two ranks on this machine. Under a launcher it measures from the first rank to
the last, and FARWIN_TRANSPORT chooses the transport.

A latency is of one operation and its completion. Those under 3 µs are timed in groups that last
that long, so their P99 is of the groups' means. The rates of put, get and accumulate are of bursts
that complete together; the other operations go one at a time.

Examples:
  farwin bench --transport tcp --svg tcp.svg
  farwin bench --operation put,get --size 8,64k --json
  farwin serve -- srun -N 2 farwin bench")]
pub struct Options {
    /// Force one transport between the ranks that this starts
    #[arg(long, ignore_case = true)]
    transport: Option<Transport>,

    /// What to measure [default: all]
    #[arg(long = "operation", value_name = "OPERATION", ignore_case = true, value_delimiter = ',')]
    operations: Vec<Operation>,

    /// The bytes in a put, a get or an accumulate
    #[arg(long = "size", value_name = "SIZE", value_delimiter = ',', value_parser = case::size)]
    #[arg(default_value = "8,64,512,4k,32k,256k,1M")]
    sizes: Vec<usize>,

    /// Where the window's memory comes from
    #[arg(long = "memory", value_name = "MEMORY", ignore_case = true, value_delimiter = ',')]
    #[arg(default_value = "allocate")]
    memories: Vec<Memory>,

    /// How long to spend on each figure
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=60_000))]
    time: u64,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    /// Also draw a chart into this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    /// This process was started by `farwin bench`
    #[arg(long, hide = true)]
    as_rank: bool,

    /// Time the control plane alone, with this many ranks
    #[arg(long, hide = true, value_parser = clap::value_parser!(u32).range(1..=8192))]
    simulate: Option<u32>,

    /// This process was started to play some of those
    #[arg(long, hide = true, requires = "simulate")]
    simulated_from: Option<u32>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    if let Some(size) = options.simulate {
        return options
            .simulated_from
            .map_or_else(|| simulation::run(size), |first| simulation::play(first, size));
    }
    if ENVIRONMENT.get(&RANK)?.is_none() && Placement::read(&ENVIRONMENT)?.is_none() {
        return Err(start_two_ranks(options)?).context("cannot start the ranks");
    }
    ensure!(
        options.as_rank || options.transport.is_none(),
        "--transport is for ranks that this command starts; under a launcher, set FARWIN_TRANSPORT"
    );
    let job = farwin::init()?;
    let (last, rank) = (job.size() - 1, job.rank());
    ensure!(last > 0, "a benchmark needs two ranks, but this job has one");
    let Some(pair) = job.world().split((rank == 0 || rank == last).then_some(0), 0)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let report = measure_all(&job, &pair, options)?;
    if pair.rank() == ORIGIN {
        if options.json { report.print_json() } else { report.print_table() }?;
        if let Some(file) = &options.svg {
            std::fs::write(file, chart::draw(&report)?)
                .with_context(|| format!("cannot write the chart to {file:?}"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Becomes `farwin run`, and returns only if it cannot.
fn start_two_ranks(options: &Options) -> Result<std::io::Error> {
    let farwin = crate::invocation::command()?;
    let mut run = Command::new(&farwin);
    run.args(["run", "-n", "2"]);
    if let Some(transport) = options.transport.and_then(|kind| kind.to_possible_value()) {
        run.args(["--transport", transport.get_name()]);
    }
    Ok(run.arg(farwin).args(crate::invocation::arguments()).arg("--as-rank").exec())
}

/// Only the origin gets any rows.
fn measure_all(job: &Job, pair: &Communicator, options: &Options) -> Result<Report> {
    let route = job.route(if pair.rank() == ORIGIN { job.size() - 1 } else { 0 })?;
    let transport = route.transport.context("the two ranks are one")?;
    let (mut path, time) = (Path::open(pair, transport)?, Duration::from_millis(options.time));
    let mut rows = Vec::new();
    let has_nic_atomics = limit::has_nic_atomics(pair, transport)?;
    for case in Case::all(&options.operations, &options.sizes, &options.memories, has_nic_atomics) {
        let figures = measure::measure(job, pair, case, time)?;
        let limit = path.limit(pair, case, figures.map(|figures| figures.latency.median), time)?;
        rows.extend(figures.map(|figures| Row { case, figures, limit }));
    }
    Ok(Report { transport, reason: route.reason, path: path.describe(), rows })
}
