//! The end of a window: what its caller is told, and how the program gets its memory back.
//!
//! As a rule every rank has released the window, and nobody touches it again. After a loss or a
//! timeout somebody may not have. Memory that farwin owns then stays with the window. The program's
//! own is revoked: transports stop serving it, and a neighbour, which writes by itself, looks at a
//! flag before each write and says while it is writing.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::{Duration, Instant};

use super::completion::Completion;
use super::{Target, Window};
use crate::engine::{Evidence, State};
use crate::inspect::Meeting;
use crate::wire::Refusal;
use crate::{Error, ErrorClass, Peer, Result, complain, unreported};

/// A neighbour that takes longer over one write is stopped.
const LONGEST_WRITE: Duration = Duration::from_secs(5);

/// What becomes of this rank's memory when its window is freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Afterwards {
    /// The window owns it, and keeps it for as long as anybody may reach it.
    Kept,
    /// The program goes on using it.
    Returned,
}

/// This rank is writing to a neighbour's memory until this is dropped.
pub(super) struct Writing<'a>(Option<&'a AtomicU32>);

impl Window {
    /// Fails if the window cannot be freed now, because an epoch is open.
    pub fn check_free(&self) -> Result<()> {
        self.epochs.free()
    }

    /// Releases the window, and blocks until every rank has done so or is gone. It stops waiting at
    /// the window's timeout, which is an error, and if a rank that still has the window waits for
    /// this one among the survivors. It also fails if a rank was gone before it had released the
    /// window, and no call has said so, or if it stopped waiting and knows of no loss.
    ///
    /// Whatever it returns, the window is empty and opens no epoch, and no rank writes to memory that
    /// is [returned](Afterwards::Returned).
    pub fn free(&mut self, memory: Afterwards) -> Result<()> {
        if self.epochs.is_freed() {
            return Ok(());
        }
        super::await_asked_lock();
        let (engine, window) = (self.engine().clone(), self.team.context);
        let _call = self.call("free").meeting(Meeting::Free).enter();
        let timeout = self.profile.promises.lock().timeout;
        self.close();

        let mut state = engine.lock();
        let wait = state.records.waits.current();
        (wait.members, wait.timeout) = (Some(self.group().clone()), timeout);
        let waited = engine.wait(&mut state, |State { protocol, .. }| {
            match protocol.releases.is_open(window) {
                true => protocol.roster.check_none_keeps(window).map(|()| None),
                false => Ok(Some(())),
            }
        });
        state.records.waits.end();
        let lost = match waited {
            Ok(()) => state.protocol.releases.take_lost(window),
            Err(_) => self.group().peers().to_vec(),
        };
        let told = state.protocol.roster.check_told(&lost);
        // A program that knows of a loss expects others to go on to the survivors.
        let is_expected = |error: &Error| {
            error.class() != ErrorClass::Timeout && state.protocol.roster.has_told_of_any()
        };
        let waited = waited.or_else(|error| if is_expected(&error) { Ok(()) } else { Err(error) });
        drop(state);

        if memory == Afterwards::Returned && !lost.is_empty() {
            self.revoke();
        }
        self.targets.iter_mut().for_each(Target::empty);
        engine.give_back_reclaimed();
        told.and(waited)
    }

    /// Ends this rank's use of the window, without waiting for the others to.
    fn close(&mut self) {
        self.doors.get_mut().iter().for_each(|door| door.close());
        unreported(|| {
            for (rank, kind) in self.epochs.close() {
                let _ = self.release(rank..rank + 1, Some(kind));
            }
            let _ = self.complete_all(Completion::Remote);
        });
        let mut state = self.engine().lock();
        state.records.close(self.team.context);
        let protocol = &mut state.protocol;
        protocol.releases.release(self.team.context, &mut protocol.roster);
        self.engine().push(&mut state);
    }

    /// Admits a write that this thread makes by itself, and so without waiting for anybody.
    #[inline(always)]
    pub(super) fn start_writing(&self, rank: usize, target: &Target) -> Option<Writing<'_>> {
        let Some(control) = target.control.as_ref().filter(|_| target.is_revocable) else {
            return Some(Writing(None));
        };
        let writing =
            Writing(self.control.writes_to(rank).inspect(|it| _ = it.fetch_add(1, SeqCst)));
        (!control.is_revoked()).then_some(writing)
    }

    /// On return no rank writes to this rank's memory.
    fn revoke(&self) {
        self.control.revoke();
        let mut state = self.engine().lock();
        if let Ok(window) = state.protocol.windows.get(self.team.context) {
            window.target.revoke();
            let mut registered = window.holdings.take_regions();
            state.deregister(&mut registered);
        }
        drop(state);
        for target in self.targets.iter().filter(|target| target.is_revocable) {
            let writes = target.control.as_ref().and_then(|it| it.writes_to(self.rank()));
            // An atomic looks at the flag while it holds the guard.
            let is_writing = || {
                writes.is_none_or(|writes| writes.load(SeqCst) > 0)
                    || self.control.guard.look().0 == Some(target.peer)
            };
            self.await_write(target.peer, is_writing);
        }
    }

    /// Nothing can take a mapping from a process, nor the rest of a copy that it has begun. So one
    /// that is stopped in the middle of a write has to end.
    fn await_write(&self, writer: Peer, is_writing: impl Fn() -> bool) {
        let (engine, started) = (self.engine(), Instant::now());
        let mut is_doomed = false;
        while is_writing() && !engine.updater.has_ended(writer) {
            if !is_doomed && (self.fates.is_gone(writer) || started.elapsed() >= LONGEST_WRITE) {
                const CAUSE: &str =
                    "it has stopped in the middle of a write to a window that is freed";
                engine.cut_off(&mut engine.lock(), writer, CAUSE, Evidence::Verdict);
                complain(format_args!("{}: {writer} has to end: {CAUSE}", engine.me()));
                engine.updater.neighbours.iter().for_each(|neighbours| neighbours.kill(writer));
                is_doomed = true;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Target {
    /// Whether what this thread has just read of its memory was still the window's.
    #[inline(always)]
    pub(super) fn was_exposed(&self) -> bool {
        !self.is_revocable || {
            fence(Acquire);
            self.control.is_none_or(|control| !control.is_revoked())
        }
    }

    /// The error of an access to its memory after that was revoked.
    #[cold]
    pub(super) fn revoked(&self) -> Error {
        Refusal::NoWindow.explain(self.peer)
    }

    fn empty(&mut self) {
        (self.size, self.mapped, self.region, self.nic) = (0, None, None, None);
    }
}

impl Drop for Writing<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.inspect(|writes| _ = writes.fetch_sub(1, Release));
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if !self.epochs.is_freed() {
            self.close();
        }
        self.engine().give_back_reclaimed();
    }
}
