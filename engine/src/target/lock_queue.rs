//! The owner's side of a window's lock: first come, first served, so nobody starves.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::Peer;
use crate::control::{LockKind, LockWord, Seat};

#[derive(Default)]
pub(super) struct LockQueue {
    waiters: VecDeque<Waiter>,
    /// The shared holders that `Seat::PROXY` stands for.
    proxied: FxHashSet<Peer>,
    /// Whether it also stands for the read lease.
    is_leased: bool,
    /// The exclusive holder, if it does not map the word.
    remote_writer: Option<Peer>,
    /// The exclusive holder that was lost, until the next holder has been told.
    abandoned_by: Option<Peer>,
    /// The same, until the data may have been mended. Guests come and go, so each is told.
    torn_by: Option<Peer>,
    /// The holders that yield. They leave nothing half written.
    yielding: FxHashSet<Peer>,
    /// Who was told, and of whom. It may have been dead already, as on a host that has failed.
    warned: Option<(Peer, Peer)>,
}

pub(super) struct Waiter {
    pub peer: Peer,
    pub kind: LockKind,
    pub seat: Option<Seat>,
    pub is_guest: bool,
    pub yields: bool,
    /// The number of its claim, unless it has sent a lock command.
    pub claim: Option<u32>,
    pub waited: Duration,
}

pub(super) struct Grant {
    pub peer: Peer,
    pub claim: Option<u32>,
    pub abandoned_by: Option<Peer>,
}

impl Waiter {
    pub fn new(peer: Peer, kind: LockKind, is_guest: bool) -> Self {
        let (seat, yields, claim, waited) = Default::default();
        Self { peer, kind, seat, is_guest, yields, claim, waited }
    }
}

impl LockQueue {
    pub fn enqueue(&mut self, word: &LockWord, waiter: Waiter) {
        word.set_queued(true);
        self.waiters.push_back(waiter);
    }

    /// Gives the lock to the first waiter, if it can have it.
    pub fn grant_next(&mut self, word: &LockWord) -> Option<Grant> {
        let &Waiter { peer, kind, seat, is_guest, yields, claim, .. } = self.waiters.front()?;
        if !word.grant(kind, peer, seat.unwrap_or(Seat::PROXY)) {
            return None;
        }
        self.waiters.pop_front();
        match (kind, seat) {
            (LockKind::Shared, None) => drop(self.proxied.insert(peer)),
            (LockKind::Exclusive, None) => self.remote_writer = Some(peer),
            (_, Some(_)) => {}
        }
        if yields {
            self.yielding.insert(peer);
        }
        let is_writer = kind == LockKind::Exclusive;
        let abandoned_by = match (is_guest, is_writer) {
            (_, true) if yields => None,
            (true, false) => self.torn_by,
            (true, true) => self.torn_by.take().inspect(|_| self.abandoned_by = None),
            (false, _) => {
                self.torn_by.take_if(|_| is_writer);
                self.abandoned_by.take()
            }
        };
        self.mark_queued(word);
        self.warned = abandoned_by.map(|by| (peer, by)).or(self.warned);
        Some(Grant { peer, claim, abandoned_by })
    }

    /// Every byte of the window has been written anew.
    pub fn note_mended(&mut self, word: &LockWord) {
        (self.abandoned_by, self.torn_by) = (None, None);
        self.mark_queued(word);
    }

    pub fn yields(&self, holder: Peer) -> bool {
        self.yielding.contains(&holder)
    }

    /// After a loss the next holders must come through the queue, to be told.
    fn mark_queued(&self, word: &LockWord) {
        word.set_queued(!self.waiters.is_empty() || self.abandoned_by.or(self.torn_by).is_some());
    }

    /// Releases what was granted to a peer that does not map the word.
    pub fn release(&mut self, word: &LockWord, peer: Peer) {
        self.warned.take_if(|(warned, _)| *warned == peer);
        self.yielding.remove(&peer);
        if self.remote_writer.take_if(|writer| *writer == peer).is_some() {
            word.unlock(LockKind::Exclusive, Seat::PROXY);
        } else if self.proxied.remove(&peer) {
            self.release_proxy(word);
        }
    }

    /// Takes the shared lock for the read lease, unless that would wait, pass a waiter or miss a warning.
    pub fn start_lease(&mut self, word: &LockWord) -> bool {
        if self.waiters.is_empty() && self.abandoned_by.or(self.torn_by).is_none() {
            word.set_queued(true);
            self.is_leased = word.grant(LockKind::Shared, Peer::SOME_GUEST, Seat::PROXY);
            self.mark_queued(word);
        }
        self.is_leased
    }

    pub fn end_lease(&mut self, word: &LockWord) {
        if std::mem::take(&mut self.is_leased) {
            self.release_proxy(word);
        }
    }

    pub fn is_leased(&self) -> bool {
        self.is_leased
    }

    fn release_proxy(&self, word: &LockWord) {
        if self.proxied.is_empty() && !self.is_leased {
            word.unlock(LockKind::Shared, Seat::PROXY);
        }
    }

    /// The lock that `peer` holds.
    pub fn held_by(&self, word: &LockWord, peer: Peer, seat: Option<Seat>) -> Option<LockKind> {
        if word.is_writer(peer) {
            return Some(LockKind::Exclusive);
        }
        let is_reader = self.proxied.contains(&peer) || seat.is_some_and(|at| word.is_reader(at));
        is_reader.then_some(LockKind::Shared)
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.waiters.iter()
    }

    pub fn waiter(&self, peer: Peer) -> Option<&Waiter> {
        self.waiters.iter().rfind(|waiter| waiter.peer == peer)
    }

    pub fn let_time_pass(&mut self, passed: Duration) {
        self.waiters.iter_mut().for_each(|waiter| waiter.waited += passed);
    }

    /// `peer` will not use the lock, so if it was granted that to write, it has mended nothing.
    pub fn retract(&mut self, word: &LockWord, peer: Peer) {
        if let Some((_, by)) = self.warned.filter(|&(warned, _)| warned == peer)
            && self.remote_writer == Some(peer)
        {
            (self.abandoned_by, self.torn_by) = (Some(by), Some(by));
        }
        self.dequeue(word, peer);
    }

    /// Takes `peer` out of the queue, and says whether it was there.
    pub fn dequeue(&mut self, word: &LockWord, peer: Peer) -> bool {
        let before = self.waiters.len();
        self.waiters.retain(|waiter| waiter.peer != peer);
        self.mark_queued(word);
        self.waiters.len() < before
    }

    /// Removes what a peer that is gone waits for and holds. With no `seat`, that leaves out what it
    /// holds through a mapping. `name` is what the next holder is told.
    pub fn forget(&mut self, word: &LockWord, peer: Peer, name: Peer, seat: Option<Seat>) {
        if let Some((_, by)) = self.warned.filter(|&(warned, _)| warned == peer)
            && self.held_by(word, peer, seat).is_some()
        {
            (self.abandoned_by, self.torn_by) = (Some(by), Some(by));
        }
        let was_seated_writer = seat.is_some() && word.is_writer(peer);
        if was_seated_writer || self.remote_writer == Some(peer) && !self.yields(peer) {
            self.remote_writer = Some(peer);
            (self.abandoned_by, self.torn_by) = (Some(name), Some(name));
        }
        self.dequeue(word, peer);
        // One that lingers is forgotten a second time, with its seat.
        let warned = self.warned.filter(|_| seat.is_none() && self.abandoned_by.is_none());
        self.release(word, peer);
        self.warned = self.warned.or(warned);
        if let Some(seat) = seat {
            word.unlock(LockKind::Shared, seat);
        }
    }
}
