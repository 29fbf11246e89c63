//! Bare verbs, as the programs of perftest measure them.

use std::net::{IpAddr, TcpListener};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use farwin::Communicator;
use farwin_rdma::Preferred;

use crate::bench::case::{Case, Operation};
use crate::bench::{ORIGIN, TARGET};

/// How long the server may take to listen.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_millis(100);
/// In a row of results: a latency test's median in microseconds, or a bandwidth test's millions of
/// operations in a second.
const FIGURE_COLUMN: usize = 4;

pub fn is_installed() -> bool {
    Command::new("ib_read_lat").arg("--version").output().is_ok()
}

/// The origin says how many `rounds` to run. A failure of perftest costs only its figure.
pub fn limit(
    pair: &Communicator,
    (adapter, target): (&Preferred, IpAddr),
    case: Case,
    rounds: u64,
) -> Result<Option<f64>> {
    // With one in flight, the rate of writes is that of completions, as for a put and its flush.
    let (program, arguments, seconds): (_, &[_], fn(f64) -> f64) = match case.operation {
        Operation::Put => ("ib_write_bw", &["--tx-depth=1", "--cq-mod=1"], |rate| 1e-6 / rate),
        Operation::Get => ("ib_read_lat", &[], |micros| micros * 1e-6),
        Operation::NicFetchAdd => ("ib_atomic_lat", &[], |micros| micros * 1e-6),
        _ => return Ok(None),
    };
    let is_target = pair.rank() == TARGET;
    let port = if is_target { TcpListener::bind((target, 0))?.local_addr()?.port() } else { 0 };
    let said =
        pair.all_gather(&[if is_target { port.into() } else { rounds.clamp(5, 100_000) }])?;

    let mut command = Command::new(program);
    command.args(arguments).arg("--CPU-freq").stdin(Stdio::null());
    command.args([format!("--iters={}", said[ORIGIN]), format!("--port={}", said[TARGET])]);
    command.args(case.operation.is_sized().then(|| format!("--size={}", case.bytes)));
    command.args([format!("--ib-dev={}", adapter.device), format!("--ib-port={}", adapter.port)]);
    command.arg(format!("--gid-index={}", adapter.gid.index));

    if is_target {
        let server = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let ended = pair.barrier();
        let mut server = server.with_context(|| format!("cannot start {program}"))?;
        server.kill().and(server.wait())?;
        return Ok(ended.map(|()| None)?);
    }
    let figure = call(command.arg(target.to_string()));
    pair.barrier()?;
    let warn = |cause: &_| eprintln!("farwin: a limit is missing, as {program} failed: {cause:#}");
    Ok(figure.inspect_err(warn).ok().map(seconds))
}

fn call(client: &mut Command) -> Result<f64> {
    let start = Instant::now();
    loop {
        std::thread::sleep(RETRY_PERIOD);
        let output = client.output()?;
        if output.status.success() || start.elapsed() > PATIENCE {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return figure(&String::from_utf8_lossy(&output.stdout))
                .with_context(|| format!("it gave no figure: {:?}", complaint.trim()));
        }
    }
}

fn figure(report: &str) -> Option<f64> {
    let mut rows = report.lines().skip_while(|line| !line.contains("#bytes"));
    let figure = rows.nth(1)?.split_whitespace().nth(FIGURE_COLUMN)?.parse().ok();
    figure.filter(|&figure| figure > 0.0)
}
