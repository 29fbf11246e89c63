//! The end of a window: what its caller is told, and how the program gets its memory back.
//!
//! As a rule every rank has released the window, and nobody touches it again. After a loss or a
//! timeout somebody may not have. Memory that farwin owns then stays with the window. The program's
//! own is revoked: transports stop serving it, and neighbours are waited for while they write.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use farwin_engine::wait::Meeting;
use farwin_engine::wire::{Message, Refusal};
use farwin_engine::{Error, ErrorClass, Evidence, Peer, Result, State, complain, unreported};

use super::completion::{Completion, Reports};
use super::{Target, Window};

/// A neighbour that takes longer over one write is stopped.
pub(super) const LONGEST_WRITE: Duration = Duration::from_secs(5);

/// Between looks at one that is slow.
const NAP: Duration = Duration::from_millis(1);

/// What becomes of this rank's memory when its window is freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Afterwards {
    /// The window owns it, and keeps it for as long as anybody may reach it.
    Kept,
    /// The program goes on using it.
    Returned,
}

impl Window {
    /// Fails if the window cannot be freed now, because an epoch is open.
    pub fn check_free(&self) -> Result<()> {
        self.attribute(|| self.epochs.free())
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
        self.engine.await_asked_lock();
        let (engine, window) = (self.engine.clone(), self.id());
        let _call = self.call("free").meeting(Meeting::Free).enter();
        self.close();

        let mut state = engine.lock();
        let me = state.protocol.peers.me;
        engine.current_wait(&mut state).members = Some(self.group().clone());
        let waited = engine.wait(&mut state, |State { protocol, .. }| {
            match protocol.releases.is_open(window) {
                true if protocol.peers.is_gone(me) => {
                    protocol.peers.check_serves(me).map(|()| None)
                }
                true => protocol.peers.check_none_keeps(window).map(|()| None),
                false => Ok(Some(())),
            }
        });
        state.waits.end();
        let lost = match waited {
            Ok(()) => state.protocol.releases.take_lost(window),
            Err(_) => self.group().peers().to_vec(),
        };
        let told = state.protocol.peers.check_told(&lost);
        // A program that knows of a loss expects others to go on to the survivors.
        let is_expected = |error: &Error| {
            error.class() != ErrorClass::Timeout && state.protocol.peers.has_told_of_any()
        };
        let waited = waited.or_else(|error| if is_expected(&error) { Ok(()) } else { Err(error) });
        drop(state);

        if memory == Afterwards::Returned && !lost.is_empty() {
            self.revoke();
        }
        self.targets.iter_mut().for_each(Target::empty);
        engine.give_back_reclaimed();
        self.attribute(|| told.and(waited))
    }

    /// Ends this rank's use of the window, without waiting for the others to.
    fn close(&mut self) {
        self.exports.get_mut().iter().for_each(|export| export.close());
        unreported(|| {
            for (rank, kind) in self.epochs.close() {
                let _ = self.release(rank..rank + 1, Some(kind));
            }
            let _ = self.complete_all(Completion::Remote, Reports::Everyone);
        });
        self.engine.close_on_workers(self.id());
        self.team.member.close(self.id());
        let mut state = self.engine.lock();
        if self.has_lease {
            self.let_go_of_lease(&mut state);
        }
        let protocol = &mut state.protocol;
        protocol.releases.release(self.id(), &mut protocol.peers);
        self.engine.push(&mut state);
    }

    /// On return no rank writes to this rank's memory.
    fn revoke(&self) {
        self.control.revoke();
        let mut state = self.engine.lock();
        // The word goes out before the keys die, so a rank that then uses one knows whose fault that is.
        for (rank, &peer) in self.group().peers().iter().enumerate() {
            if self.targets.get(rank).is_none_or(|target| target.control.is_none()) {
                for origin in
                    state.protocol.introductions.workers_of(peer).into_iter().chain([peer])
                {
                    state.protocol.peers.tell(origin, Message::Revoked { window: self.id() });
                }
            }
        }
        self.engine.push(&mut state);
        if let Ok(window) = state.protocol.windows.get(self.id()) {
            window.target.revoke();
            let mut registered = window.holdings.take_regions();
            state.deregister(&mut registered);
        }
        drop(state);
        self.await_writers(Some(LONGEST_WRITE));
    }

    /// Returns once each write that a neighbour had begun by itself has ended.
    pub(super) fn await_writers(&self, patience: Option<Duration>) {
        for target in self.targets.iter().filter(|target| target.path.revocation.is_some()) {
            let writes = target.control.as_ref().and_then(|it| it.writes_to(self.rank()));
            // An atomic looks at the flag while it holds the guard.
            let is_writing = || {
                writes.is_none_or(|writes| writes.load(SeqCst) > 0)
                    || self.control.guard.look().0 == Some(target.path.peer)
            };
            self.await_write(target.path.peer, patience, is_writing);
        }
    }

    /// Nothing can take a mapping from a process, nor the rest of a copy that it has begun. So one
    /// that is stopped in the middle of a write has to end.
    fn await_write(&self, writer: Peer, patience: Option<Duration>, is_writing: impl Fn() -> bool) {
        let (engine, started) = (&self.engine, Instant::now());
        let (mut is_doomed, mut is_recorded) = (false, false);
        while is_writing() && !engine.updater.has_ended(writer) {
            let waited = started.elapsed();
            if !is_doomed
                && (self.liveness.is_gone(writer) || patience.is_some_and(|it| waited >= it))
            {
                const CAUSE: &str =
                    "it has stopped in the middle of a copy on a window that is freed or detached";
                engine.cut_off(&mut engine.lock(), writer, CAUSE, Evidence::Verdict);
                complain(format_args!("{}: {writer} has to end: {CAUSE}", engine.me()));
                engine.updater.neighbours.iter().for_each(|neighbours| neighbours.kill(writer));
                is_doomed = true;
            }
            if waited < NAP {
                std::thread::yield_now();
                continue;
            }
            engine.current_wait(&mut engine.lock()).peers = [writer].into_iter().collect();
            is_recorded = true;
            std::thread::sleep(NAP);
        }
        if is_recorded {
            engine.lock().waits.end();
        }
    }
}

impl Target {
    /// The error of an access to its memory after that was revoked.
    #[cold]
    pub(super) fn revoked(&self) -> Error {
        Refusal::NoWindow.explain(self.path.peer)
    }

    fn empty(&mut self) {
        (self.size, self.mapped, self.path.region, self.path.nic) = (0, None, None, None);
        self.attachments = None;
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if !(self.epochs.is_freed() || self.is_visited) {
            self.close();
        }
        self.engine.give_back_reclaimed();
    }
}
