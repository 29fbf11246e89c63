//! Starts the ranks, waits for them, and ends whatever is left.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use farwin_proto::Token;
use farwin_server::{Coordinator, Departure};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid};

use super::blame::{self, Verdict};
use super::output::{Pipes, Relay};
use super::ranks::Launch;
use super::signals::{Event, Interrupt, Notice, Signals};
use super::{Options, processes};
use crate::complain;

/// From SIGTERM to SIGKILL, for what outlives a failed rank or the last rank.
const GRACE: Duration = Duration::from_secs(2);
/// From the user's signal to SIGKILL.
const INTERRUPT_GRACE: Duration = Duration::from_secs(5);
/// How long an interrupted launcher waits for its output to be read.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// A signal to both of the launcher's processes arrives twice within this time, and counts once.
const ECHO: Duration = Duration::from_millis(100);
/// How often the launcher looks for ranks that keep the others from starting.
const LONG_PAUSE: Duration = Duration::from_secs(10);
/// As the `timeout` command has it.
const TIMED_OUT: u8 = 124;

/// Why the job is over.
enum Ending {
    Succeeded,
    NotStarted {
        rank: u32,
        cause: io::Error,
    },
    Failed {
        rank: u32,
        status: ExitStatus,
    },
    /// The others gave up on a rank, and have ended without it.
    Abandoned {
        rank: u32,
    },
    TimedOut(Duration),
    Interrupted(Interrupt),
}

struct Supervisor<'a> {
    job: String,
    guard: Pid,
    keeps_going: bool,
    signals: &'a Signals,
    coordinator: Coordinator,
    running: HashMap<Pid, u32>,
    /// By rank.
    exits: Vec<Option<ExitStatus>>,
    first_failed_exit: Option<(u32, Instant)>,
    last_notice: Option<(Notice, Instant)>,
}

/// Runs the job, and returns the launcher's exit status.
pub fn supervise(options: &Options, guard: Pid, signals: &Signals) -> Result<u8> {
    let time_limit = options.line.time_limit()?;
    let token = generate_token()?;
    let coordinator = Coordinator::bind((Ipv4Addr::LOCALHOST, 0), token.clone())
        .context("cannot start the coordinator on 127.0.0.1")?;
    crate::discovery::announce(&coordinator, &token);
    let job = format!("run-{guard}");
    coordinator.supervise(&job);
    let launch = Launch::prepare(options, &job, coordinator.local_address(), token)?;
    let mut supervisor = Supervisor {
        job: job.clone(),
        guard,
        keeps_going: options.keep_going,
        signals,
        coordinator,
        running: HashMap::new(),
        exits: vec![None; options.ranks as usize],
        first_failed_exit: None,
        last_notice: None,
    };

    let _kill_on_error = KillOnDrop;
    let mut pipes = Pipes::new(&options.line.labels)?;
    let started = supervisor.start(&launch, &mut pipes);
    let mut relay = pipes.relay()?;
    let ending = match started {
        Ok(()) => supervisor.wait(time_limit)?,
        Err(ending) => ending,
    };
    let interrupted = supervisor.end_processes(&ending)?;
    for rank in 0..options.ranks {
        supervisor.coordinator.process_ended(&job, rank);
    }
    if !drain(&mut relay, signals, interrupted)? {
        // Nobody reads the output, so a complaint could block too.
        return Ok(ending.status().max(1));
    }

    let written = relay.finish(!matches!(ending, Ending::Succeeded));
    ending.report(options);
    written.context("cannot write the job's output")?;
    Ok(ending.status())
}

impl Supervisor<'_> {
    fn start(&mut self, launch: &Launch<'_>, pipes: &mut Pipes) -> Result<(), Ending> {
        for rank in 0..self.exits.len() as u32 {
            let pid = (pipes.add_rank().and_then(|output| launch.start(rank, output)))
                .map_err(|cause| Ending::NotStarted { rank, cause })?;
            tracing::debug!(rank, %pid, "rank started");
            self.running.insert(pid, rank);
        }
        Ok(())
    }

    fn wait(&mut self, time_limit: Option<Duration>) -> Result<Ending> {
        let end = time_limit.and_then(|limit| Instant::now().checked_add(limit));
        let mut roll_call = Some(Instant::now() + LONG_PAUSE);
        loop {
            let mut deadline = None;
            let departures = self.coordinator.departures(&self.job);
            if self.keeps_going && self.has_ranks_to_wait_for(&departures) {
                // The verdict waits until they have ended.
            } else if let Some((first, at)) = self.first_failed_exit {
                match blame::judge(first, &departures, &self.exits, at.elapsed()) {
                    Verdict::Undecided(patience) => deadline = Some(at + patience),
                    Verdict::Culprit(rank) => {
                        let failed = |status| Ending::Failed { rank, status };
                        return Ok(
                            self.exits[rank as usize].map_or(Ending::Abandoned { rank }, failed)
                        );
                    }
                }
            } else if self.running.is_empty() {
                return Ok(Ending::Succeeded);
            } else if let Some(rank) = self.abandoned_rank(&departures) {
                return Ok(Ending::Abandoned { rank });
            }
            if let Some(limit) = time_limit.filter(|_| end.is_some_and(|end| end <= Instant::now()))
            {
                return Ok(Ending::TimedOut(limit));
            }
            if roll_call.take_if(|due| *due <= Instant::now()).is_some() {
                roll_call = self.name_the_absent();
            }
            match self.signals.next(None, [deadline, end, roll_call].into_iter().flatten().min())? {
                Event::Notice(notice) => self.pass_on(notice),
                Event::Child(first) => self.reap(first),
                Event::Interrupt(interrupt) => return Ok(Ending::Interrupted(interrupt)),
                Event::Readable | Event::Deadline => {}
            }
        }
    }

    /// Names them once, or else says when to look again.
    fn name_the_absent(&self) -> Option<Instant> {
        let absent = self.coordinator.absent(&self.job);
        let Some(first) = absent.first() else { return Some(Instant::now() + LONG_PAUSE) };
        match absent.len() - 1 {
            0 => complain(format_args!("rank {first} has not joined the job yet; waiting for it")),
            more => complain(format_args!(
                "rank {first} and {more} more have not joined the job yet; waiting for them"
            )),
        }
        None
    }

    /// To all that the ranks have started too, since a rank is often a script around the program.
    fn pass_on(&mut self, notice: Notice) {
        let is_echo = |&mut (last, at): &mut (Notice, Instant)| {
            last.number == notice.number && last.sender != notice.sender && at.elapsed() < ECHO
        };
        if self.last_notice.take_if(is_echo).is_none() {
            processes::descendants().into_iter().for_each(|process| notice.pass_to(process));
            self.last_notice = Some((notice, Instant::now()));
        }
    }

    /// One that the others have given up on may be frozen for ever.
    fn has_ranks_to_wait_for(&self, departures: &[(u32, Departure)]) -> bool {
        self.running.values().any(|&rank| !departures.contains(&(rank, Departure::Expelled)))
    }

    /// The first of the ranks that still run, if the others had given up on all of those.
    fn abandoned_rank(&self, departures: &[(u32, Departure)]) -> Option<u32> {
        self.running.values().copied().min().filter(|_| !self.has_ranks_to_wait_for(departures))
    }

    /// The kernel hands over ended children in the order of their birth, so `first` goes first.
    fn reap(&mut self, first: Pid) {
        let others = std::iter::from_fn(|| processes::reap(processes::ANY));
        for (pid, status) in processes::reap(first).into_iter().chain(others) {
            let Some(rank) = self.running.remove(&pid) else { continue };
            tracing::debug!(rank, %status, "rank ended");
            self.exits[rank as usize] = Some(status);
            if status.success() || self.keeps_going {
                self.coordinator.process_ended(&self.job, rank);
            }
            if !status.success() {
                self.first_failed_exit.get_or_insert((rank, Instant::now()));
            }
        }
    }

    /// Asks every process of the job to end, and then makes it. Says whether the user has
    /// interrupted the launcher, before or meanwhile.
    fn end_processes(&mut self, ending: &Ending) -> Result<bool> {
        let (signal, grace) = match *ending {
            Ending::Interrupted(Interrupt { signal, from_keyboard }) => {
                ((!from_keyboard).then_some(signal), INTERRUPT_GRACE)
            }
            _ => (Some(Signal::SIGTERM), GRACE),
        };
        if let Some(signal) = signal.filter(|_| processes::any_left()) {
            processes::signal_all(signal);
        }
        let mut interrupted = matches!(ending, Ending::Interrupted(_));
        let deadline = Instant::now() + grace;
        // Once the guard has been killed, nobody is waiting for a graceful end.
        while processes::any_left() && getppid() == self.guard && Instant::now() < deadline {
            match self.signals.next(None, Some(deadline))? {
                Event::Child(first) => self.reap(first),
                Event::Interrupt(_) => interrupted = true,
                Event::Notice(notice) => self.pass_on(notice),
                Event::Readable | Event::Deadline => {}
            }
        }
        processes::kill_all();
        Ok(interrupted)
    }
}

/// Waits for the last output to be written, and says whether it was.
fn drain(relay: &mut Relay, signals: &Signals, interrupted: bool) -> Result<bool> {
    let mut deadline = interrupted.then(|| Instant::now() + DRAIN_TIMEOUT);
    let drained = relay.drain();
    loop {
        match signals.next(Some(drained), deadline)? {
            Event::Readable => return Ok(true),
            Event::Deadline => return Ok(false),
            Event::Interrupt(_) => deadline = deadline.or(Some(Instant::now() + DRAIN_TIMEOUT)),
            Event::Child(_) | Event::Notice(_) => {}
        }
    }
}

impl Ending {
    fn status(&self) -> u8 {
        match self {
            Self::Succeeded => 0,
            Self::NotStarted { cause, .. } if cause.kind() == ErrorKind::NotFound => 127,
            Self::NotStarted { .. } => 126,
            Self::Failed { status, .. } => processes::shell_status(*status),
            Self::Abandoned { .. } => 1,
            Self::TimedOut(_) => TIMED_OUT,
            Self::Interrupted(interrupt) => 128 + interrupt.signal as u8,
        }
    }

    fn report(&self, options: &Options) {
        let program = |rank| &options.line.program_of(rank).command[0];
        match self {
            Self::Succeeded | Self::Interrupted(_) => {}
            Self::NotStarted { rank: 0, cause } => {
                complain(format_args!("cannot run {:?}: {cause}", program(0)));
            }
            Self::NotStarted { rank, cause } => {
                complain(format_args!("cannot run {:?} as rank {rank}: {cause}", program(*rank)));
            }
            Self::TimedOut(limit) => {
                complain(format_args!("the job was ended at its time limit of {limit:?}"));
            }
            Self::Abandoned { rank } => {
                complain(format_args!(
                    "rank {rank} stopped answering, and the others gave up on it"
                ));
            }
            Self::Failed { rank, status } => {
                complain(format_args!("rank {rank} {}", processes::describe(*status)));
            }
        }
    }
}

struct KillOnDrop;

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        processes::kill_all();
    }
}

pub fn generate_token() -> Result<Token> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).context("cannot generate a token")?;
    Ok(Token::new(&format!("{:032x}", u128::from_ne_bytes(bytes)))?)
}
