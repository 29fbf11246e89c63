//! How ranks tell each other of a fence, a post or a complete: by adding to a counter that the other
//! has in its control block. A neighbour adds by itself, and anyone else sends a message.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use farwin_engine::control::SyncCounter;
use farwin_engine::origin::{AfterReads, Author, Unposted};
use farwin_engine::peers::PeerTable;
use farwin_engine::thresholds::MAX_QUEUED;
use farwin_engine::wait::{Call, Meeting};
use farwin_engine::wire::{Message, Signal};
use farwin_engine::{Engine, Locked, Result, SLEEPLESS_POLLS};

use crate::window::{Target, Window};

/// A neighbour that runs takes a fraction of this to arrive.
const SPINS: usize = 64;

/// How many of a rank's signals of each kind this rank has acted on.
#[derive(Default)]
pub(in crate::window) struct Seen([AtomicU32; SyncCounter::KINDS]);

impl Window {
    /// Signals `target`. It may see the signal before earlier accesses.
    #[inline]
    pub(super) fn signal(&self, target: &Target, counter: SyncCounter) -> Result<()> {
        self.engine.await_asked_lock();
        let Some(control) = target.control else {
            let signal = Signal::Sync { counter, rank: self.team.rank as u32 };
            return self
                .engine
                .signal(target.path.peer, Message::Signal { window: self.id(), signal });
        };
        if control.signal(self.team.rank, counter) == Some(true) {
            self.engine.tell(target.path.peer, Message::Nudge);
        }
        Ok(())
    }

    /// Signals `target` behind this rank's accesses.
    pub(super) fn signal_in_order(
        &self,
        (engine, state): (&Arc<Engine>, &mut Locked<'_>),
        target: &Target,
        counter: SyncCounter,
    ) -> Result<()> {
        let signal = AfterReads(Signal::Sync { counter, rank: self.team.rank as u32 });
        engine.issue(
            state,
            &target.path,
            (Author::Epoch, MAX_QUEUED),
            &mut Unposted::new(signal),
            "signal",
        )
    }

    #[inline]
    pub(super) fn has_signalled(&self, rank: usize, counter: SyncCounter) -> bool {
        let seen = self.targets[rank].seen.0[counter as usize].load(Relaxed);
        self.control
            .sync_counter(rank, counter)
            .is_some_and(|count| count.load(SeqCst).wrapping_sub(seen) as i32 > 0)
    }

    /// The epoch machine lets only one thread do this for each kind.
    #[inline]
    pub(super) fn acknowledge(&self, rank: usize, counter: SyncCounter) {
        let seen = &self.targets[rank].seen.0[counter as usize];
        seen.store(seen.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Fails if one of `ranks` has not signalled and never will.
    pub(super) fn check_will_signal(
        &self,
        peers: &mut PeerTable,
        ranks: &[usize],
        counter: SyncCounter,
    ) -> Result<()> {
        let mut silent = ranks.iter().filter(|&&rank| !self.has_signalled(rank, counter));
        silent.try_for_each(|&rank| peers.check_runs(self.targets[rank].path.peer))
    }

    /// Waits for something in this rank's control block, which neighbours change without a message.
    #[inline]
    pub(in crate::window) fn watch_control(
        &self,
        name: &'static str,
        meeting: Option<Meeting>,
        is_so: impl Fn() -> bool,
        mut check_peers: impl FnMut(&mut PeerTable) -> Result<()>,
    ) -> Result<()> {
        // Where nobody needs this rank's transports, polling them would only delay it.
        let spins = if self.is_all_immediate && !self.engine.is_crowded { SPINS } else { 0 };
        for _ in 0..spins {
            if is_so() {
                return Ok(());
            }
            std::hint::spin_loop();
        }
        let _call = Call { meeting, ..self.call(name) }.enter();
        let mut polls = 0u32;
        let outcome = self.engine.wait(&mut self.engine.lock(), |state| {
            polls = polls.saturating_add(1);
            if polls == SLEEPLESS_POLLS {
                self.control.watchers.fetch_add(1, SeqCst);
            }
            if is_so() {
                Ok(Some(()))
            } else {
                check_peers(&mut state.protocol.peers).map(|()| None)
            }
        });
        if polls >= SLEEPLESS_POLLS {
            self.control.watchers.fetch_sub(1, SeqCst);
        }
        outcome
    }
}
