//! Passive-target epochs: lock, lock-all and the flushes.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use super::Assertions;
use super::machine::Hold;
use crate::Result;
use crate::control::{Attempt, ControlRef, LockKind, Seat};
use crate::engine::Locked;
use crate::window::completion::Completion;
use crate::window::{Target, Window};
use crate::wire::{Request, Signal};

/// Looks at a busy lock before the first yield.
const SPINS: usize = 64;
/// How long a rank competes for a busy lock before it joins the queue, and is sure of its turn.
/// Each turn there needs the owner to run, so a queue that all join at once never drains.
const PATIENCE: Duration = Duration::from_millis(2);

impl Window {
    /// Opens an epoch on one rank. If its memory or lock is mapped, the lock is held on return;
    /// otherwise the request travels with the first accesses.
    #[inline]
    pub fn lock(&self, rank: usize, kind: LockKind, assertions: Assertions) -> Result<()> {
        let (target, hold) = (self.target(rank)?, hold(kind, assertions)?);
        self.epochs.lock(rank, hold)?;
        if hold == Hold::Unchecked {
            return Ok(());
        }
        self.acquire(target, kind).inspect_err(|_| drop(self.epochs.unlock(rank)))
    }

    /// Ends the epoch on one rank. Its accesses have been applied on return.
    #[inline]
    pub fn unlock(&self, rank: usize) -> Result<()> {
        let target = self.target(rank)?;
        let kind = self.epochs.unlock(rank)?.lock();
        // If a later lock is refused, its own epoch says so.
        let _ = self.settle_asked_lock(target);
        match (kind, self.word(target)) {
            (Some(kind), Some(word)) if target.mapped.is_some() => {
                self.unlock_word(target, word, kind);
                self.check_present(target)
            }
            _ => self.release(rank..rank + 1, kind),
        }
    }

    /// Opens an epoch on every rank, with shared locks. They are taken in rank order, so this
    /// cannot deadlock with writers that keep that order.
    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        let hold = hold(LockKind::Shared, assertions)?;
        self.epochs.lock_all(hold)?;
        if hold == Hold::Unchecked {
            return Ok(());
        }
        for (rank, target) in self.targets.iter().enumerate() {
            if let Err(error) = self.acquire(target, LockKind::Shared) {
                let _ = self.epochs.unlock_all();
                let _ = self.release(0..rank, hold.lock());
                return Err(error);
            }
        }
        Ok(())
    }

    /// Ends the epoch of [`lock_all`](Self::lock_all). Its accesses have been applied on return.
    pub fn unlock_all(&self) -> Result<()> {
        let kind = self.epochs.unlock_all()?.lock();
        // The last rank's lock is the last that was asked for here.
        self.targets.last().map(|last| self.settle_asked_lock(last));
        self.release(0..self.targets.len(), kind)
    }

    /// Whether an epoch of [`lock`](Self::lock) or [`lock_all`](Self::lock_all) covers `rank`.
    #[inline]
    pub fn is_locked(&self, rank: usize) -> Result<bool> {
        self.target(rank).map(|_| self.epochs.flush(rank).is_ok())
    }

    /// Returns once the accesses to `rank` have been applied there.
    #[inline]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.target(rank)?;
        self.epochs.flush(rank)?;
        self.complete_one(rank, Completion::Remote)
    }

    /// Returns once the buffers of the accesses to `rank` are free, and fetched data is in them.
    #[inline]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        self.target(rank)?;
        self.epochs.flush(rank)?;
        self.complete_one(rank, Completion::Local)
    }

    /// [`flush`](Self::flush) for every rank.
    pub fn flush_all(&self) -> Result<()> {
        self.epochs.flush_all()?;
        self.complete_all(Completion::Remote)
    }

    /// [`flush_local`](Self::flush_local) for every rank.
    pub fn flush_local_all(&self) -> Result<()> {
        self.epochs.flush_all()?;
        self.complete_all(Completion::Local)
    }

    /// Orders this thread's loads and stores of window memory with those of others.
    pub fn sync(&self) {
        super::await_asked_lock();
        // A program that spins on this may wait for the reply to something that is held back.
        if !self.is_all_mapped {
            self.engine().push(&mut self.engine().lock());
        }
        fence(SeqCst);
        self.engine().let_others_run();
    }

    /// The lock word of `target` and this rank's seat at it, if it can use them.
    #[inline]
    fn word(&self, target: &Target) -> Option<(ControlRef, Seat)> {
        target.control.zip(self.engine().seat)
    }

    #[inline]
    fn acquire(&self, target: &Target, kind: LockKind) -> Result<()> {
        self.check_present(target)?;
        self.settle_asked_lock(target)?;
        match self.word(target) {
            Some((control, seat)) => match control.lock.try_lock(kind, self.engine().me(), seat) {
                Attempt::Held => Ok(()),
                attempt => self.contend(target, (control, seat), kind, attempt),
            },
            None => self.ask_for_lock(target, kind, false),
        }
    }

    #[cold]
    fn contend(
        &self,
        target: &Target,
        (control, seat): (ControlRef, Seat),
        kind: LockKind,
        mut attempt: Attempt,
    ) -> Result<()> {
        let (mut looks, mut since) = (0, None);
        while attempt != Attempt::Held {
            if attempt == Attempt::Queued {
                self.engine().tell(target.peer, self.signal(Signal::LockFreed));
            }
            looks += 1;
            if looks <= SPINS {
                std::hint::spin_loop();
            } else if since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                // The holder may be waiting for a reply from this rank.
                self.engine().serve_once();
                std::thread::yield_now();
            } else {
                return self.ask_for_lock(target, kind, false);
            }
            attempt = match control.lock.looks_free(kind) {
                true => control.lock.try_lock(kind, self.engine().me(), seat),
                false => Attempt::Busy,
            };
        }
        Ok(())
    }

    pub(in crate::window) fn ask_for_lock(
        &self,
        target: &Target,
        kind: LockKind,
        yields: bool,
    ) -> Result<()> {
        let _call = self.call("lock").enter();
        let mut state = self.engine().lock();
        let request = Request::Lock { kind, seated: self.word(target).is_some(), yields };
        self.request(&mut state, target, request)?;
        if target.control.is_none() {
            self.note_asked(state, target);
            return Ok(());
        }
        let granted = self.await_lock(&mut state, target);
        let origin = state.protocol.windows.origin(self.team.context, target.peer)?;
        let (refusal, _) = (origin.refusals.report_any().err(), origin.barred.take());
        let Some(refusal) = granted.clone().err().or(refusal) else { return Ok(()) };
        // A lock call that fails leaves nothing locked.
        let _ = self.ask_to_unlock(&mut state, target);
        self.engine().push(&mut state);
        drop(state);
        if let (Ok(()), Some(word)) = (granted, self.word(target)) {
            self.unlock_word(target, word, kind);
        }
        Err(refusal)
    }

    /// Completes the accesses to `ranks`, and gives up their locks whatever fails.
    pub(in crate::window) fn release(
        &self,
        ranks: std::ops::Range<usize>,
        kind: Option<LockKind>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        if !(self.locks_at_once && self.is_all_mapped) {
            let _call = self.call("unlock").enter();
            let mut state = self.engine().lock();
            for target in self.targets[ranks.clone()].iter().filter(|_| kind.is_some()) {
                outcome = outcome.and(self.ask_to_unlock(&mut state, target));
            }
            outcome = outcome.and(self.settle(&mut state, ranks.clone(), Completion::Remote));
            self.engine().push(&mut state);
        }
        fence(SeqCst);
        for target in &self.targets[ranks] {
            if let Some((word, kind)) = self.word(target).zip(kind) {
                self.unlock_word(target, word, kind);
            }
        }
        outcome
    }

    /// Has the owner release a lock whose word this rank cannot reach. The request follows the
    /// epoch's writes and requests, but could overtake its reads.
    fn ask_to_unlock(&self, state: &mut Locked<'_>, target: &Target) -> Result<()> {
        if self.word(target).is_some() {
            return Ok(());
        }
        self.await_reads(state, target)?;
        self.request(state, target, Request::Unlock)
    }

    #[inline]
    fn unlock_word(&self, target: &Target, (control, seat): (ControlRef, Seat), kind: LockKind) {
        if control.lock.unlock(kind, seat) {
            self.engine().tell(target.peer, self.signal(Signal::LockFreed));
        }
    }
}

#[inline]
fn hold(kind: LockKind, assertions: Assertions) -> Result<Hold> {
    assertions.check("lock", Assertions::NO_CHECK, "no-check")?;
    Ok(if assertions == Assertions::NO_CHECK { Hold::Unchecked } else { Hold::of(kind) })
}
