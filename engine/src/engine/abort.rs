//! Ending every process of the job, as `MPI_Abort` does.
//!
//! The coordinator tells every rank. Acquaintances are told directly too, so that the word reaches
//! them before the link breaks and no call of theirs returns in between. A rank of a large job
//! cannot reach all by itself, so there each passes the word on to its fingers.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Engine, LAST_WORDS, Locked, State};
use crate::Peer;
use crate::protocol::Protocol;
use crate::wire::Message;

/// Time for the rank that aborts to flush its output, before other exits alarm a launcher.
const HEAD_START: Duration = Duration::from_millis(250);

impl Engine {
    /// Has the acquaintances exit with `status`, or `everyone`. It takes a bounded time.
    pub fn abort(&self, status: u8, everyone: bool) {
        // The caller may be a signal handler that has interrupted a call.
        let Some(mut state) = self.state.try_lock_for(LAST_WORDS).map(Locked) else { return };
        let Protocol { peers, lookups, .. } = &mut state.protocol;
        let told = match lookups {
            Some(lookups) => lookups.fingers(self.me).collect(),
            None => self.everyone.peers().to_vec(),
        };
        let told = told.into_iter().filter(|_| everyone);
        let acquainted =
            peers.known().filter(|&peer| peers.is_acquainted(peer) && peers.rights(peer).is_none());
        for peer in
            BTreeSet::from_iter(told.chain(acquainted)).into_iter().filter(|&peer| peer != self.me)
        {
            peers.tell(peer, Message::Abort { by: self.me, status });
        }
        self.say_last_words(&mut state);
    }

    /// The coordinator says that a rank has aborted the job.
    pub fn note_aborted(&self, by: Peer, status: u8) {
        let _no_call_returns = self.state.try_lock_for(LAST_WORDS);
        self.exit_with_the_job(by, status)
    }

    /// A peer says so. The lock is kept, so that no call returns.
    pub(super) fn on_abort(&self, state: &mut State, by: Peer, status: u8) -> ! {
        let Protocol { peers, lookups, .. } = &mut state.protocol;
        if let Some(lookups) = lookups {
            lookups
                .fingers(self.me)
                .for_each(|peer| peers.tell(peer, Message::Abort { by, status }));
            let deadline = self.after(LAST_WORDS);
            while self.now() < deadline && !state.is_drained() {
                state.push();
                state.lanes.poll(&mut state.protocol);
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        self.exit_with_the_job(by, status)
    }

    fn exit_with_the_job(&self, by: Peer, status: u8) -> ! {
        let _nor_on_workers =
            Vec::from_iter(self.workers.opened().map(|it| it.state.try_lock_for(LAST_WORDS)));
        std::thread::sleep(HEAD_START);
        crate::complain(format_args!("{}: {by} has aborted the job", self.me));
        // SAFETY: it has no preconditions. Exit handlers would race with the program's threads.
        unsafe { libc::_exit(status.into()) }
    }
}
