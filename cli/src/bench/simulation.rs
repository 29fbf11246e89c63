//! Many ranks on one coordinator. Each is a thread with a real connection, but no transports.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use farwin_runtime::simulate_rank;
use farwin_server::Coordinator;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::run::supervisor::generate_token;

/// Prints the seconds until every rank has joined and created a window.
pub fn run(size: u32) -> Result<ExitCode> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let token = generate_token()?;
    let coordinator = Coordinator::bind("127.0.0.1:0", token.clone())?;
    let (address, start) = (coordinator.local_address(), Instant::now());
    let all_done = Barrier::new(size as usize);
    let play = |rank| {
        let member = simulate_rank(address, token.reveal(), rank, size);
        let elapsed = start.elapsed();
        // Departures are broadcast, which would hold up the ranks that are not done.
        all_done.wait();
        member.map(|_| elapsed)
    };
    let slowest = thread::scope(|scope| {
        let ranks = Vec::from_iter((0..size).map(|rank| scope.spawn(move || play(rank))));
        ranks.into_iter().try_fold(Duration::ZERO, |slowest, rank| -> Result<_> {
            Ok(slowest.max(rank.join().map_err(|_| anyhow!("a rank has panicked"))??))
        })
    })?;
    writeln!(io::stdout(), "seconds\t{}", slowest.as_secs_f64())?;
    Ok(ExitCode::SUCCESS)
}
