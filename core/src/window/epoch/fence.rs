//! Fence: every rank completes its accesses, and then they meet.

use farwin_engine::Result;
use farwin_engine::control::SyncCounter;
use farwin_engine::wait::Meeting;

use super::Assertions;
use crate::communicator::doublings;
use crate::window::Window;
use crate::window::completion::{Completion, Reports};

impl Window {
    /// Ends one epoch and may open the next. Collective. On return, the accesses of all ranks
    /// have been applied.
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        self.attribute(|| {
            Self::check_fence_assertions(assertions)?;
            self.broken_fence.get().cloned().map_or(Ok(()), Err)?;
            self.epochs.fence(!assertions.contains(Assertions::NO_SUCCEED))?;
            self.engine.await_asked_lock();
            self.team.count_collective();
            let _call = (!self.is_all_immediate)
                .then(|| self.call("fence").meeting(Meeting::Collective).enter());
            let has_told_next = self.tell_next_early();
            let completed = self.complete_all(Completion::Remote, Reports::Everyone);
            if has_told_next {
                self.engine.push(&mut self.engine.lock());
            }
            // The others wait here whether or not this rank's accesses succeeded.
            let met = self.meet(has_told_next).inspect_err(|cause| {
                let broken = cause.reworded(format!("an earlier fence failed: {cause}"));
                let _ = self.broken_fence.set(broken);
                // No later fence can close the epoch, and the window must not be stuck in it.
                let _ = self.epochs.fence(false);
            });
            completed.and(met)
        })
    }

    /// Opens an epoch as though the last fence had, or else the window's creation. It meets nobody, and
    /// only a fence ends the epoch.
    pub fn resume_fence(&self) -> Result<()> {
        self.attribute(|| {
            self.broken_fence.get().cloned().map_or(Ok(()), Err)?;
            self.epochs.resume_fence()
        })
    }

    /// If only the next rank has anything left to apply, the first signal of the barrier can follow
    /// that on its link, and need not wait for the answer. Says whether it did.
    fn tell_next_early(&self) -> bool {
        let size = self.group().size();
        let next = self.targets.get((self.team.rank + 1) % size);
        let Some(next) = next.filter(|next| !next.is_immediate && size > 1) else { return false };
        let (engine, state) = &mut self.lock_engine_of(next);
        !self.in_use.has_any_worker()
            && state.protocol.origins.unsettled(self.id(), &state.lanes).eq([next.path.peer])
            && self.signal_in_order((engine, state), next, SyncCounter::Fence).is_ok()
    }

    /// A dissemination barrier. It fails as soon as any member is gone, because the rank waited for
    /// may itself be waiting for that one.
    fn meet(&self, has_told_next: bool) -> Result<()> {
        let (rank, size) = (self.team.rank, self.group().size());
        for distance in doublings(size) {
            let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
            if distance > 1 || !has_told_next {
                self.signal(self.target(to)?, SyncCounter::Fence)?;
            }
            self.target(from)?;
            let has_come = || self.has_signalled(from, SyncCounter::Fence);
            self.watch_control("fence", Some(Meeting::Collective), has_come, |peers| {
                peers.check_all_serve(&self.team.group)?;
                self.check_will_signal(peers, &[from], SyncCounter::Fence)
            })?;
            self.acknowledge(from, SyncCounter::Fence);
        }
        Ok(())
    }

    /// Fails unless a fence accepts `assertions`.
    pub fn check_fence_assertions(assertions: Assertions) -> Result<()> {
        use Assertions as A;
        let accepted = A::NO_STORE | A::NO_PUT | A::NO_PRECEDE | A::NO_SUCCEED;
        assertions.check("fence", accepted, "no-store, no-put, no-precede and no-succeed")
    }

    /// Leaves a fence epoch without meeting the others, for a thread that is unwinding.
    pub fn abandon_fence(&self) {
        let _ = self.epochs.fence(false);
        let _ = self.complete_all(Completion::Remote, Reports::Everyone);
    }
}
