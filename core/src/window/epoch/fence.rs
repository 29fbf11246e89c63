//! Fence: every rank completes its accesses, and then they meet.

use super::Assertions;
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
        let _call = self.call("fence").meeting(Meeting::Collective).enter();
        let completed = self.complete_all(Completion::Remote);
        // The others wait here whether or not this rank's accesses succeeded.
        let met = self.team.barrier().inspect_err(|cause| {
            let broken = Error::new(cause.class(), format!("an earlier fence failed: {cause}"));
            let _ = self.broken_fence.set(broken);
            // No later fence can close the epoch, and the window must not be stuck in it.
            let _ = self.epochs.fence(false);
        });
        completed.and(met)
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
