//! Which of a peer's addresses to call, and when.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use socket2::Socket;

use super::exchange::Failure;
use crate::endpoint::socket_for;

/// How long an address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// A listener hangs up on callers that are slow to say hello, so they call again, each time
/// after twice as long.
const FIRST_REDIAL: Duration = Duration::from_millis(5);
const MAX_REDIALS: u32 = 8;

#[derive(Clone, Copy)]
pub struct Candidate {
    pub address: SocketAddr,
    /// The address to call from, which picks the interface.
    from: Option<IpAddr>,
    redials: u32,
    due: Instant,
}

impl Candidate {
    /// Starts to connect.
    pub fn connect(&self) -> io::Result<Socket> {
        let socket = socket_for(self.address)?;
        if let Some(from) = self.from {
            socket.bind(&SocketAddr::new(from, 0).into())?;
        }
        match socket.connect(&self.address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }
}

/// The effort to connect one link.
pub struct Dial {
    waiting: Vec<Candidate>,
    failures: Vec<String>,
}

impl Dial {
    pub fn new(from: Option<IpAddr>, addresses: impl Iterator<Item = SocketAddr>) -> Self {
        let now = Instant::now();
        let candidate = |(address, place)| Candidate {
            address,
            from,
            redials: 0,
            due: now + HEAD_START * place,
        };
        Self { waiting: addresses.zip(0..).map(candidate).collect(), failures: Vec::new() }
    }

    /// When the next call is to be made, if any is left.
    pub fn next_due(&self) -> Option<Instant> {
        self.waiting.iter().map(|candidate| candidate.due).min()
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Candidate> {
        let index = self.waiting.iter().position(|candidate| candidate.due <= now)?;
        Some(self.waiting.remove(index))
    }

    pub fn note_failure(&mut self, candidate: Candidate, failure: &Failure) {
        let now = Instant::now();
        if let Some(next) = self.waiting.iter_mut().find(|next| next.redials == 0) {
            next.due = next.due.min(now);
        }
        let Candidate { address, redials, .. } = candidate;
        if matches!(failure, Failure::HungUp) && redials < MAX_REDIALS {
            let due = now + FIRST_REDIAL * (1 << redials);
            self.waiting.push(Candidate { redials: redials + 1, due, ..candidate });
        } else {
            self.failures.push(format!("{address} {failure}"));
        }
    }

    /// Why the peer was not reached.
    pub fn verdict(&self) -> String {
        match &*self.failures {
            [] => "it is on another machine, and listens on loopback only".into(),
            failures => format!("it cannot be reached over TCP: {}", failures.join("; ")),
        }
    }
}
