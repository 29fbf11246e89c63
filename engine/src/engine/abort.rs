//! Ending every process of the job, as `MPI_Abort` does.
//!
//! The coordinator tells every rank. Acquaintances are told directly too, so that the word reaches
//! them before the link breaks and no call of theirs returns in between.

use std::time::Duration;

use super::{Engine, LAST_WORDS, Locked};
use crate::Peer;
use crate::wire::Message;

/// Time for the rank that aborts to flush its output, before other exits alarm a launcher.
const HEAD_START: Duration = Duration::from_millis(250);

impl Engine {
    /// Has the acquaintances exit with `status`, or `everyone`. It takes a bounded time.
    pub fn abort(&self, status: u8, everyone: bool) {
        // The caller may be a signal handler that has interrupted a call.
        let Some(mut state) = self.state.try_lock_for(LAST_WORDS).map(Locked) else { return };
        let peers = &mut state.protocol.peers;
        for peer in self.everyone.peers().iter().copied().filter(|&peer| peer != self.me) {
            if everyone || peers.is_acquainted(peer) {
                peers.tell(peer, Message::Abort { status });
            }
        }
        self.say_last_words(&mut state);
    }

    /// The coordinator says that a rank has aborted the job.
    pub fn note_aborted(&self, by: Peer, status: u8) {
        let _no_call_returns = self.state.try_lock_for(LAST_WORDS);
        self.exit_with_the_job(by, status)
    }

    pub(super) fn exit_with_the_job(&self, by: Peer, status: u8) -> ! {
        std::thread::sleep(HEAD_START);
        crate::complain(format_args!("{}: {by} has aborted the job", self.me));
        // SAFETY: it has no preconditions. Exit handlers would race with the program's threads.
        unsafe { libc::_exit(status.into()) }
    }
}
