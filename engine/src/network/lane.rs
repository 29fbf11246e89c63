//! One path to a peer: whether it is connected, how far it is trusted, and what it has under way.

use std::collections::VecDeque;
use std::time::Duration;

use super::packet::Packet;
use super::rails::{LanePlan, LinkName, Rails};
use crate::transport::Post;

const FIRST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(1);
/// A lane that keeps failing under load is left alone for longer each time.
const FIRST_PROBATION: Duration = Duration::from_secs(1);
const LONGEST_PROBATION: Duration = Duration::from_secs(8);
/// Trouble is forgotten after this long without any.
pub const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

/// A link, and the effort to have it connected.
pub struct Connection {
    pub link: LinkName,
    pub has_been_up: bool,
    stage: Stage,
    /// Until the next try, and what that wait is after the next failure.
    rest: Duration,
    next_rest: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Idle,
    Dialling,
    Up,
}

pub struct Lane {
    pub plan: LanePlan,
    pub connection: Connection,
    /// Why it last failed.
    pub cause: Option<String>,
    /// Whether it has broken since the endpoint last looked.
    pub has_broken: bool,
    /// For how long it has had data that nobody acknowledges.
    pub stalled: Duration,
    probation: Duration,
    since_failure: Duration,
    pub work: Work,
}

/// What a lane has done in this epoch.
#[derive(Default)]
pub struct Work {
    pub has_told_interrupted: bool,
    /// Whether this end has sent `Join`, and whether the other has.
    pub has_joined: bool,
    pub is_joined: bool,
    /// What the rail has queued, oldest first.
    pub queued: VecDeque<Queued>,
    /// The bytes of those.
    pub load: usize,
    /// The number after that of its last transfer. Of lanes with equal loads, the one that has waited
    /// longest gets the next stripe.
    pub last_stripe: u64,
    /// The number after that of its last write, and the one below which all have arrived.
    pub written: u64,
    pub confirmed: u64,
    /// Whether a write has been posted since the last read or flush, and whether anything waits
    /// for that.
    pub is_unflushed: bool,
    pub needs_flush: bool,
    /// Whether a flush that the program did not ask for is under way.
    pub is_confirming: bool,
}

/// What the completion of a queued post means.
#[derive(Clone, Copy)]
pub enum Queued {
    /// The journal has this message's bytes back.
    Message,
    /// A write has left, but may not have arrived.
    Sent { len: usize },
    /// This transfer is done, and so are the writes before it.
    Transfer { number: u64, len: usize },
    /// The writes below this number have arrived.
    Confirmation { end: u64 },
}

impl Connection {
    pub fn new(link: LinkName) -> Self {
        Self {
            link,
            has_been_up: false,
            stage: Stage::Idle,
            rest: Duration::ZERO,
            next_rest: FIRST_REST,
        }
    }

    pub fn is_up(&self) -> bool {
        self.stage == Stage::Up
    }

    pub fn is_idle(&self) -> bool {
        self.stage == Stage::Idle
    }

    /// Whether the last try has failed.
    pub fn is_failing(&self) -> bool {
        self.next_rest > FIRST_REST
    }

    /// Sees that it is connected sooner or later, and says whether that has to wait for a turn.
    pub fn want(&mut self, rails: &mut Rails) -> bool {
        let is_due = self.is_idle() && self.rest.is_zero();
        if is_due && rails.dial(self.link) {
            self.stage = Stage::Dialling;
        }
        is_due && self.is_idle()
    }

    pub fn note_connected(&mut self) {
        *self = Self { has_been_up: true, stage: Stage::Up, ..Self::new(self.link) };
    }

    /// One that was up is called again at once.
    pub fn note_broken(&mut self) {
        if !self.is_up() {
            self.rest = self.next_rest;
            self.next_rest = LONGEST_REST.min(2 * self.next_rest);
        }
        self.stage = Stage::Idle;
    }

    /// On return the rail touches no buffer that was posted on it, and takes nothing more from it.
    pub fn reset(&mut self, rails: &mut Rails) {
        rails.of(self.link).reset(self.link.name);
        self.stage = Stage::Idle;
    }

    pub fn let_time_pass(&mut self, passed: Duration) {
        self.rest = self.rest.saturating_sub(passed);
    }

    pub fn host_answers(&self, rails: &mut Rails) -> bool {
        rails.of(self.link).host_answers(self.link.name)
    }
}

impl Lane {
    pub fn new(plan: LanePlan) -> Self {
        let (stalled, probation, since_failure) = (Duration::ZERO, Duration::ZERO, FORGOTTEN_AFTER);
        let (connection, work) = (Connection::new(plan.link), Work::default());
        Self {
            plan,
            connection,
            cause: None,
            has_broken: false,
            stalled,
            probation,
            since_failure,
            work,
        }
    }

    #[inline]
    pub fn is_shared(&self) -> bool {
        self.work.has_joined && self.work.is_joined
    }

    pub fn is_trusted(&self) -> bool {
        self.since_failure >= self.probation
    }

    /// It has failed while in use.
    pub fn distrust(&mut self) {
        self.probation = match std::mem::take(&mut self.since_failure) < FORGOTTEN_AFTER {
            true => (2 * self.probation).clamp(FIRST_PROBATION, LONGEST_PROBATION),
            false => Duration::ZERO,
        };
    }

    pub fn let_time_pass(&mut self, passed: Duration, rails: &mut Rails) {
        self.connection.let_time_pass(passed);
        self.since_failure += passed;
        let link = self.plan.link;
        let is_stalled = !self.connection.is_idle() && rails.of(link).is_stalled(link.name);
        self.stalled = if is_stalled { self.stalled + passed } else { Duration::ZERO };
    }

    /// Sends a packet that has no message, and says whether there was room.
    pub fn tell(&mut self, rails: &mut Rails, packet: Packet<'_>) -> bool {
        let (link, head) = (self.plan.link, packet.head());
        rails.of(link).send(link.name, head.len(), &mut |out| out.copy_from_slice(&head))
            != Post::Full
    }
}
