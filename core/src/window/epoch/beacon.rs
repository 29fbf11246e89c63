//! How ranks tell each other of a fence, a post or a complete: by adding to a counter that the other
//! has in its control block. A neighbour adds by itself, and anyone else sends a message.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::Result;
use crate::control::Beacon;
use crate::engine::{Locked, SLEEPLESS_POLLS};
use crate::inspect::{Call, Meeting};
use crate::protocol::Roster;
use crate::window::{Target, Window};
use crate::wire::{Message, Signal};

/// A neighbour that runs takes a fraction of this to arrive.
const SPINS: usize = 64;

/// How many of a rank's signals of each kind this rank has acted on.
#[derive(Default)]
pub(in crate::window) struct Seen([AtomicU32; Beacon::KINDS]);

impl Window {
    /// Signals `target`. It may see the signal before earlier requests.
    #[inline]
    pub(super) fn light(&self, target: &Target, beacon: Beacon) -> Result<()> {
        super::await_asked_lock();
        let Some(control) = target.control else {
            let state = &mut self.engine().lock();
            return self
                .light_by_message(state, target, beacon)
                .map(|()| self.engine().push(state));
        };
        if control.light(self.team.rank, beacon) == Some(true) {
            self.engine().tell(target.peer, Message::Nudge);
        }
        Ok(())
    }

    /// Signals `target` behind this rank's writes and requests.
    pub(super) fn light_by_message(
        &self,
        state: &mut Locked<'_>,
        target: &Target,
        beacon: Beacon,
    ) -> Result<()> {
        let signal = Signal::Beacon { beacon, rank: self.team.rank as u32 };
        self.engine().send(state, target.peer, self.signal(signal))
    }

    #[inline]
    pub(super) fn is_lit(&self, rank: usize, beacon: Beacon) -> bool {
        let seen = self.targets[rank].seen.0[beacon as usize].load(Relaxed);
        self.control
            .beacon(rank, beacon)
            .is_some_and(|lit| lit.load(SeqCst).wrapping_sub(seen) as i32 > 0)
    }

    /// The epoch machine lets only one thread do this for each kind.
    #[inline]
    pub(super) fn acknowledge(&self, rank: usize, beacon: Beacon) {
        let seen = &self.targets[rank].seen.0[beacon as usize];
        seen.store(seen.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Fails if one of `ranks` has not signalled and never will.
    pub(super) fn check_will_light(
        &self,
        roster: &mut Roster,
        ranks: &[usize],
        beacon: Beacon,
    ) -> Result<()> {
        let mut unlit = ranks.iter().filter(|&&rank| !self.is_lit(rank, beacon));
        unlit.try_for_each(|&rank| roster.check_runs(self.targets[rank].peer))
    }

    /// Waits for something in this rank's control block, which neighbours change without a message.
    #[inline]
    pub(in crate::window) fn watch_control(
        &self,
        name: &'static str,
        meeting: Option<Meeting>,
        is_so: impl Fn() -> bool,
        mut check_peers: impl FnMut(&mut Roster) -> Result<()>,
    ) -> Result<()> {
        // Where nobody needs this rank's transports, polling them would only delay it.
        let spins = if self.is_all_mapped && !self.engine().is_crowded { SPINS } else { 0 };
        for _ in 0..spins {
            if is_so() {
                return Ok(());
            }
            std::hint::spin_loop();
        }
        let _call = Call { meeting, ..self.call(name) }.enter();
        let mut polls = 0u32;
        let outcome = self.engine().wait(&mut self.engine().lock(), |state| {
            polls = polls.saturating_add(1);
            if polls == SLEEPLESS_POLLS {
                self.control.watchers.fetch_add(1, SeqCst);
            }
            if is_so() {
                Ok(Some(()))
            } else {
                check_peers(&mut state.protocol.roster).map(|()| None)
            }
        });
        if polls >= SLEEPLESS_POLLS {
            self.control.watchers.fetch_sub(1, SeqCst);
        }
        outcome
    }

    pub(super) fn signal(&self, signal: Signal<'static>) -> Message<'static> {
        Message::Signal { window: self.team.context, signal }
    }
}
