//! Passive-target epochs: lock, lock-all and the flushes.

use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Duration;

use farwin_engine::control::{Attempt, ControlRef, LockKind, Seat};
use farwin_engine::origin::{AfterReads, Author, Path, Unposted};
use farwin_engine::thresholds::MAX_QUEUED;
use farwin_engine::wire::{Command, Message, Signal};
use farwin_engine::{Engine, Locked, Result, State};

use super::Assertions;
use super::machine::Hold;
use crate::window::completion::{Completion, Reports, report};
use crate::window::{Target, Window};

/// Looks at a busy lock before the first yield.
const SPINS: usize = 64;
/// How long a rank competes for a busy lock before it joins the queue, and is sure of its turn.
/// Each turn there needs the owner to run, so a queue that all join at once never drains.
const PATIENCE: Duration = Duration::from_millis(2);

impl Window {
    /// Opens an epoch on one rank. If its memory or lock is mapped, the lock is held on return;
    /// otherwise the command travels with the first accesses.
    #[inline]
    pub fn lock(&self, rank: usize, kind: LockKind, assertions: Assertions) -> Result<()> {
        self.attribute(|| {
            let (target, hold) = (self.target(rank)?, hold(kind, assertions)?);
            self.epochs.lock(rank, hold)?;
            if hold == Hold::Unchecked {
                return Ok(());
            }
            self.acquire(target, kind).inspect_err(|_| drop(self.epochs.unlock(rank)))
        })
    }

    /// Ends the epoch on one rank. Its accesses have been applied on return.
    #[inline]
    pub fn unlock(&self, rank: usize) -> Result<()> {
        self.attribute(|| {
            let target = self.target(rank)?;
            let kind = self.epochs.unlock(rank)?.lock();
            // If a later lock is refused, its own epoch says so.
            let _ = self.engine.settle_asked_lock(&target.path);
            match (kind, self.word(target)) {
                (Some(kind), Some(word)) if target.is_immediate => {
                    self.unlock_word(target, word, kind);
                    self.check_present(target)
                }
                _ => self.release(rank..rank + 1, kind),
            }
        })
    }

    /// Opens an epoch on every rank, with shared locks. They are taken all at once or in rank order, so this
    /// cannot deadlock with writers that keep that order.
    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        self.attribute(|| {
            let hold = match hold(LockKind::Shared, assertions)? {
                Hold::Shared if self.has_lease => Hold::Leased,
                hold => hold,
            };
            self.epochs.lock_all(hold)?;
            let locked = match hold {
                Hold::Unchecked => Ok(()),
                Hold::Leased => self.take_lease().and_then(|is_held| match is_held {
                    true => Ok(()),
                    false => self.acquire_each().map(|()| self.epochs.note_all_locked()),
                }),
                _ => self.acquire_each(),
            };
            locked.inspect_err(|_| drop(self.epochs.unlock_all()))
        })
    }

    /// Ends the epoch of [`lock_all`](Self::lock_all). Its accesses have been applied on return.
    pub fn unlock_all(&self) -> Result<()> {
        self.attribute(|| {
            let _returning = self.has_lease.then(|| self.lease_return.lock());
            let (hold, ranks) = (self.epochs.unlock_all()?, self.group().size());
            if hold == Hold::Shared {
                // The last rank's lock is the last that was asked for here.
                self.targets.get(ranks - 1).map(|last| self.engine.settle_asked_lock(&last.path));
                return self.release(0..ranks, hold.lock());
            }
            let _ = self.engine.await_other_lock(&self.targets[self.rank()].path);
            let _call = self.call("unlock").enter();
            let completed = self.complete_all(Completion::Remote, Reports::Everyone);
            if hold == Hold::Leased {
                self.let_go_of_lease(&mut self.engine.lock());
            }
            completed
        })
    }

    /// Whether an epoch of [`lock`](Self::lock) or [`lock_all`](Self::lock_all) covers `rank`.
    #[inline]
    pub fn is_locked(&self, rank: usize) -> Result<bool> {
        self.attribute(|| self.target(rank).map(|_| self.epochs.flush(rank).is_ok()))
    }

    /// Returns once the accesses to `rank` have been applied there.
    #[inline]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.attribute(|| {
            let target = self.target(rank)?;
            self.epochs.flush(rank)?;
            self.complete_one(target, Completion::Remote)
        })
    }

    /// Returns once the buffers of the accesses to `rank` are free, and fetched data is in them.
    #[inline]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        self.attribute(|| {
            let target = self.target(rank)?;
            self.epochs.flush(rank)?;
            self.complete_one(target, Completion::Local)
        })
    }

    /// [`flush`](Self::flush) for every rank.
    pub fn flush_all(&self) -> Result<()> {
        self.attribute(|| {
            self.epochs.flush_all()?;
            self.complete_all(Completion::Remote, Reports::ThisThread)
        })
    }

    /// [`flush_local`](Self::flush_local) for every rank.
    pub fn flush_local_all(&self) -> Result<()> {
        self.attribute(|| {
            self.epochs.flush_all()?;
            self.complete_all(Completion::Local, Reports::ThisThread)
        })
    }

    /// Orders this thread's loads and stores of window memory with those of others.
    pub fn sync(&self) {
        self.engine.await_asked_lock();
        // A program that spins on this may wait for the reply to something that is held back.
        if !self.is_all_immediate {
            self.engine.engines(&self.in_use).for_each(|engine| engine.push(&mut engine.lock()));
        }
        fence(SeqCst);
        self.engine.let_others_run();
    }

    /// The lock word of `target` and this rank's seat at it, if it can use them.
    #[inline]
    fn word(&self, target: &Target) -> Option<(ControlRef, Seat)> {
        target.control.zip(self.engine.seat)
    }

    fn acquire_each(&self) -> Result<()> {
        (0..self.group().size()).try_for_each(|rank| {
            let acquired = self.target(rank).and_then(|it| self.acquire(it, LockKind::Shared));
            acquired.inspect_err(|_| drop(self.release(0..rank, Some(LockKind::Shared))))
        })
    }

    #[inline]
    fn acquire(&self, target: &Target, kind: LockKind) -> Result<()> {
        self.check_present(target)?;
        self.engine.settle_asked_lock(&target.path)?;
        match self.word(target) {
            Some((control, seat)) => match control.lock.try_lock(kind, self.engine.me(), seat) {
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
        // The read lease is given back only for a writer in the queue.
        if self.has_lease && control.lock.is_reader(Seat::PROXY) {
            return self.ask_for_lock(target, kind, false);
        }
        let (mut looks, mut until) = (0, None);
        while attempt != Attempt::Held {
            if attempt == Attempt::Queued {
                self.tell_lock_freed(target);
            }
            looks += 1;
            if looks <= SPINS {
                std::hint::spin_loop();
            } else if self.engine.now() < *until.get_or_insert_with(|| self.engine.after(PATIENCE))
            {
                // The holder may be waiting for a reply from this rank.
                self.engine.serve_once();
                self.engine.yield_now();
            } else {
                return self.ask_for_lock(target, kind, false);
            }
            attempt = match control.lock.looks_free(kind) {
                true => control.lock.try_lock(kind, self.engine.me(), seat),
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
        let ((engine, mut state), path) = (self.lock_engine_of(target), &target.path);
        let command = Command::Lock { kind, seated: self.word(target).is_some(), yields };
        engine.issue(&mut state, path, (Author::Epoch, 0), &mut Unposted::new(command), "lock")?;
        if target.control.is_none() {
            drop(state);
            self.engine.note_asked(engine, path);
            return Ok(());
        }
        let granted = await_lock(engine, &mut state, path);
        let warning = report(&mut state, path, |author| author == Author::Epoch).err();
        state.protocol.origins.on(path).map(|it| it.ledger.barred.take());
        let Some(refusal) = granted.clone().err().or(warning) else { return Ok(()) };
        // A lock call that fails leaves nothing locked.
        match self.word(target) {
            None => {
                let _ = ask_to_unlock((engine, &mut state), &target.path);
                engine.push(&mut state);
            }
            Some(word) if granted.is_ok() => {
                drop(state);
                self.unlock_word(target, word, kind);
            }
            Some(_) => {}
        }
        Err(refusal)
    }

    /// Completes the accesses to `ranks`, and gives up their locks whatever fails.
    pub(in crate::window) fn release(
        &self,
        ranks: std::ops::Range<usize>,
        kind: Option<LockKind>,
    ) -> Result<()> {
        let (mut outcome, targets) = (Ok(()), ranks.clone().filter_map(|it| self.targets.get(it)));
        if !(self.locks_at_once && self.is_all_immediate) {
            let _call = self.call("unlock").enter();
            let locker = &mut self.locker();
            for target in targets.clone().filter(|it| kind.is_some() && self.word(it).is_none()) {
                outcome = outcome.and(ask_to_unlock(locker.of(&target.path), &target.path));
            }
            outcome =
                outcome.and(self.settle(locker, ranks, Completion::Remote, Reports::Everyone));
            locker.push();
        }
        fence(SeqCst);
        for target in targets {
            if let Some((word, kind)) = self.word(target).zip(kind) {
                self.unlock_word(target, word, kind);
            }
        }
        outcome
    }

    #[cold]
    fn tell_lock_freed(&self, target: &Target) {
        let freed = Message::Signal { window: self.id(), signal: Signal::LockFreed };
        self.engine.tell(target.path.peer, freed);
    }

    #[inline]
    fn unlock_word(&self, target: &Target, (control, seat): (ControlRef, Seat), kind: LockKind) {
        if control.lock.unlock(kind, seat) {
            self.tell_lock_freed(target);
        }
    }
}

/// Has the owner release a lock whose word this rank cannot reach. The command follows the epoch's accesses.
fn ask_to_unlock((engine, state): (&Arc<Engine>, &mut Locked<'_>), path: &Path) -> Result<()> {
    let unlock = &mut Unposted::new(AfterReads(Command::Unlock));
    engine.issue(state, path, (Author::Epoch, MAX_QUEUED), unlock, "unlock")
}

/// Waits until the lock that was asked for on `path` is held, or has been refused.
fn await_lock(engine: &Engine, state: &mut Locked<'_>, path: &Path) -> Result<()> {
    engine.wait(state, |State { protocol, .. }| {
        protocol.peers.check_serves(path.peer)?;
        let Some(origin) = protocol.origins.on(path) else { return Ok(Some(())) };
        origin.ledger.check_not_barred().map(|()| (!origin.ledger.awaits_lock()).then_some(()))
    })
}

#[inline]
fn hold(kind: LockKind, assertions: Assertions) -> Result<Hold> {
    assertions.check("lock", Assertions::NO_CHECK, "no-check")?;
    Ok(if assertions == Assertions::NO_CHECK { Hold::Unchecked } else { Hold::of(kind) })
}
