//! Many ranks on one coordinator. Each is a thread with a real connection, but no transports.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, ExitCode, Stdio};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use farwin_runtime::{raise_limits, simulate_rank};
use farwin_server::Coordinator;

use crate::run::supervisor::generate_token;

/// A rank takes several descriptors, and a process may have only so many.
const RANKS_IN_A_PROCESS: u32 = 256;

/// Prints the seconds until every rank has joined and created a window.
pub fn run(size: u32) -> Result<ExitCode> {
    raise_limits();
    let token = generate_token()?;
    let coordinator = Coordinator::bind("127.0.0.1:0", token.clone())?;
    let start = Instant::now();
    let spawn = |first: u32| -> io::Result<Child> {
        Command::new(std::env::current_exe()?)
            .args(["bench", &format!("--simulate={size}"), &format!("--simulated-from={first}")])
            .env("FARWIN_COORDINATOR", coordinator.local_address().to_string())
            .env("FARWIN_TOKEN", token.reveal())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
    };
    let firsts = (0..size).step_by(RANKS_IN_A_PROCESS as usize);
    let mut processes = firsts.map(spawn).collect::<io::Result<Vec<_>>>()?;
    for output in processes.iter_mut().filter_map(|process| process.stdout.take()) {
        BufReader::new(output).lines().next().context("some ranks have failed")??;
    }
    writeln!(io::stdout(), "seconds\t{}", start.elapsed().as_secs_f64())?;
    for mut process in processes {
        ensure!(process.wait()?.success(), "some ranks have failed to leave");
    }
    Ok(ExitCode::SUCCESS)
}

/// Plays one process's share of the ranks. It prints a line once they have their window, and they leave when
/// its input ends.
pub fn play(first: u32, size: u32) -> Result<ExitCode> {
    raise_limits();
    let (coordinator, token) =
        (&std::env::var("FARWIN_COORDINATOR")?, &std::env::var("FARWIN_TOKEN")?);
    let leavers = thread::scope(|scope| {
        let start = |rank| scope.spawn(move || simulate_rank(coordinator, token, rank, size));
        let ranks = Vec::from_iter((first..size).take(RANKS_IN_A_PROCESS as usize).map(start));
        let joined =
            ranks.into_iter().map(|rank| rank.join().map_err(|_| anyhow!("a rank has panicked")));
        joined.map(|outcome| Ok(outcome??)).collect::<Result<Vec<_>>>()
    })?;
    writeln!(io::stdout())?;
    io::stdin().read_line(&mut String::new())?;
    leavers.into_iter().for_each(|leave| leave());
    Ok(ExitCode::SUCCESS)
}
