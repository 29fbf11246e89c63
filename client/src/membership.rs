//! When a rank leaves its job.

use crate::raw;

/// Shared by every handle that needs the job. The last to go finishes it.
pub(crate) struct Membership(pub raw::Job);

impl Drop for Membership {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.finish();
        }
    }
}
