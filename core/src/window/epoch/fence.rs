//! Fence: every rank completes its accesses, and then they meet.

use std::sync::atomic::Ordering::Relaxed;

use super::Assertions;
use crate::communicator::doublings;
use crate::control::Beacon;
use crate::inspect::Meeting;
use crate::window::Window;
use crate::window::completion::Completion;
use crate::{Error, Result};

impl Window {
    /// Ends one epoch and may open the next. Collective. On return, the accesses of all ranks
    /// have been applied.
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        Self::check_fence_assertions(assertions)?;
        self.broken_fence.get().cloned().map_or(Ok(()), Err)?;
        self.epochs.fence(!assertions.contains(Assertions::NO_SUCCEED))?;
        super::await_asked_lock();
        self.profile.fences.store(self.profile.fences.load(Relaxed) + 1, Relaxed);
        let _call =
            (!self.is_all_mapped).then(|| self.call("fence").meeting(Meeting::Collective).enter());
        let has_told_next = self.tell_next_early();
        let completed = self.complete_all(Completion::Remote);
        if has_told_next {
            self.engine().push(&mut self.engine().lock());
        }
        // The others wait here whether or not this rank's accesses succeeded.
        let met = self.meet(has_told_next).inspect_err(|cause| {
            let broken = Error::new(cause.class(), format!("an earlier fence failed: {cause}"));
            let _ = self.broken_fence.set(broken);
            // No later fence can close the epoch, and the window must not be stuck in it.
            let _ = self.epochs.fence(false);
        });
        completed.and(met)
    }

    /// If only the next rank has anything left to apply, the first signal of the barrier can follow
    /// that on its link, and need not wait for the answer. Says whether it did.
    fn tell_next_early(&self) -> bool {
        let next = &self.targets[(self.team.rank + 1) % self.targets.len()];
        if next.mapped.is_some() || self.targets.len() == 1 {
            return false;
        }
        let state = &mut self.engine().lock();
        let is_only_next_busy = state
            .protocol
            .windows
            .get(self.team.context)
            .is_ok_and(|window| window.origins.keys().all(|&peer| peer == next.peer));
        is_only_next_busy
            && self.await_reads(state, next).is_ok()
            && self.light_by_message(state, next, Beacon::Fence).is_ok()
    }

    /// A dissemination barrier. It fails as soon as any member is gone, because the rank waited for
    /// may itself be waiting for that one.
    fn meet(&self, has_told_next: bool) -> Result<()> {
        let (rank, size) = (self.team.rank, self.targets.len());
        for distance in doublings(size) {
            let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
            if distance > 1 || !has_told_next {
                self.light(&self.targets[to], Beacon::Fence)?;
            }
            let has_come = || self.is_lit(from, Beacon::Fence);
            self.watch_control("fence", Some(Meeting::Collective), has_come, |roster| {
                roster.check_all_serve(&self.team.group)?;
                self.check_will_light(roster, &[from], Beacon::Fence)
            })?;
            self.acknowledge(from, Beacon::Fence);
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
        let _ = self.complete_all(Completion::Remote);
    }
}
