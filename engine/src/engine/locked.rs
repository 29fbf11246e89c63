//! What the engine's lock guards, and the guard that does the chores once the lock is released.

use std::ops::{Deref, DerefMut};
use std::time::Instant;

use parking_lot::{Condvar, MutexGuard};

use super::detector::Detector;
use super::progress::Drivers;
use crate::completions::Chore;
use crate::lanes::Lanes;
use crate::mailbox::Mailbox;
use crate::origin::{Origins, Outlets};
use crate::protocol::{Holdings, Protocol};
use crate::transport::Transport;
use crate::wait::Waits;

/// Never drop a pool block or a request under the lock: each may need it.
pub struct State {
    pub lanes: Lanes,
    pub protocol: Protocol,
    pub waits: Waits,
    /// How many schedules are under way.
    pub(super) schedules: usize,
    /// The thread that last came for a path, and the address of that.
    pub(super) last_access: (usize, usize),
    pub(super) drivers: Drivers,
    pub(super) detector: Detector,
}

pub struct Locked<'a>(pub(super) MutexGuard<'a, State>);

impl State {
    #[inline(always)]
    pub fn queues(&mut self) -> (&mut Origins, &mut Mailbox, Outlets<'_>) {
        let Protocol { origins, mailbox, peers, completions, .. } = &mut self.protocol;
        (origins, mailbox, Outlets { lanes: &mut self.lanes, peers, completions })
    }

    /// Posts all that is waiting and has room, and ends what is complete. Says whether that may have
    /// ended someone's wait.
    #[inline(always)]
    pub(super) fn push(&mut self) -> bool {
        let Protocol { origins, mailbox, peers, .. } = &self.protocol;
        let is_busy = origins.is_busy() || mailbox.is_busy() || !peers.outbox.is_empty();
        let mut has_moved = is_busy && self.advance_queues();
        if self.protocol.lookups.is_some() {
            has_moved |= self.advance_lookups();
        }
        self.lanes.push();
        has_moved
    }

    /// Delivers what the first of so many `looks` at the transports finds, and says whether one did.
    #[inline(always)]
    pub(super) fn poll(&mut self, looks: u32) -> bool {
        let Self { lanes, protocol, .. } = self;
        protocol.peers.outbox.allow_loans();
        let worked = (0..looks).any(|_| lanes.poll(protocol));
        if protocol.peers.outbox.has_borrowed() {
            lanes.empty_outbox(protocol);
        }
        protocol.peers.outbox.end_loans();
        worked
    }

    #[inline(never)]
    fn advance_lookups(&mut self) -> bool {
        let mut has_moved = false;
        while self.exchange_addresses() {
            has_moved |= self.advance_queues();
        }
        has_moved
    }

    #[inline(never)]
    fn advance_queues(&mut self) -> bool {
        let mut has_moved = false;
        loop {
            let (origins, mailbox, mut outlets) = self.queues();
            has_moved |= origins.is_busy() && origins.advance(&mut outlets);
            has_moved |= mailbox.is_busy() && mailbox.advance(&mut outlets);
            // What this rank tells itself is answered at once, so the queues may move again.
            if self.protocol.peers.outbox.is_empty() || !self.lanes.empty_outbox(&mut self.protocol)
            {
                return has_moved;
            }
            has_moved = true;
        }
    }

    /// Whether all that it has said would still arrive if this process ended now.
    pub(super) fn is_drained(&mut self) -> bool {
        self.protocol.peers.outbox.is_empty() && self.lanes.transports().all(Transport::is_drained)
    }

    /// The keys are dead once the lock has been released.
    pub fn deregister(&mut self, holdings: &mut Holdings) {
        for (kind, region) in holdings.regions.drain(..) {
            let pinned = self.lanes.transport(kind).and_then(|it| it.deregister(region));
            self.protocol.completions.chores.extend(pinned.map(Chore::Drop));
        }
    }
}

impl Locked<'_> {
    /// Runs `work` without the lock.
    #[inline]
    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.do_chores();
        MutexGuard::unlocked(&mut self.0, work)
    }

    /// Lets a thread that waits for the lock have a turn.
    #[inline]
    pub(super) fn bump(&mut self) {
        self.do_chores();
        MutexGuard::bump(&mut self.0);
    }

    /// There must be no chores.
    pub(super) fn sleep_on(&mut self, condition: &Condvar, until: Option<Instant>) {
        match until {
            Some(until) => drop(condition.wait_until(&mut self.0, until)),
            None => condition.wait(&mut self.0),
        }
    }

    /// Says whether there were any, and so whether the lock was released.
    #[inline]
    pub(super) fn do_chores(&mut self) -> bool {
        let has_chores = !self.protocol.completions.chores.is_empty();
        if has_chores {
            self.do_chores_unlocked();
        }
        has_chores
    }

    #[inline(never)]
    fn do_chores_unlocked(&mut self) {
        while !self.protocol.completions.chores.is_empty() {
            let chores = std::mem::take(&mut self.protocol.completions.chores);
            MutexGuard::unlocked(&mut self.0, || chores.into_iter().for_each(Chore::run));
        }
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.do_chores();
    }
}
