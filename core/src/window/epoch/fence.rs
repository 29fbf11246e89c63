//! Fence: every rank completes its accesses, and then they meet.

use super::Assertions;
use crate::Result;
use crate::inspect::Meeting;
use crate::window::Window;
use crate::window::completion::Completion;

impl Window {
    /// Ends one epoch and may open the next. Collective. On return, the accesses of all ranks
    /// have been applied.
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        Self::check_fence_assertions(assertions)?;
        self.epochs.fence(!assertions.contains(Assertions::NO_SUCCEED))?;
        let _call = self.call("fence").meeting(Meeting::Collective).enter();
        let completed = self.complete_all(Completion::Remote);
        // The others wait here whether or not this rank's accesses succeeded.
        completed.and(self.team.barrier())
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
