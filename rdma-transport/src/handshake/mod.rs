//! How two ranks connect their queue pairs, directly, from either end or from both at once.
//!
//! The exchange is [`Step::Offer`], [`Step::Accept`], [`Step::Confirm`]. Each end repeats its last
//! packet until it knows that the other's queue pair is ready, and posts nothing before that.
//! An end that has lost the connection offers the next *generation*, which makes the other drop its own.

mod addresses;
mod mailbox;
mod packet;

use std::time::{Duration, Instant};

pub use mailbox::Mailbox;
pub use packet::{End, Packet, Seal, Step};

const FIRST_WAIT: Duration = Duration::from_millis(4);
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// A handshake that is under way.
pub struct Attempt {
    /// What this end repeats: an offer or an acceptance.
    pub step: Step,
    pub due: Instant,
    /// Why the last packet could not be sent.
    pub obstacle: Option<std::io::Error>,
    /// The sum of the planned waits, so that time in which this process was stopped is not held
    /// against the peer.
    pub waited: Duration,
    next_wait: Duration,
}

impl Attempt {
    pub fn new(step: Step) -> Self {
        Self {
            step,
            due: Instant::now(),
            obstacle: None,
            waited: Duration::ZERO,
            next_wait: FIRST_WAIT,
        }
    }

    /// Plans the next repetition.
    pub fn tried(&mut self, outcome: std::io::Result<()>) {
        // An address that is still being found says nothing new.
        if !outcome.as_ref().is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock) {
            self.obstacle = outcome.err();
        }
        self.due = Instant::now() + self.next_wait;
        self.waited += self.next_wait;
        self.next_wait = LONGEST_WAIT.min(2 * self.next_wait);
    }
}
