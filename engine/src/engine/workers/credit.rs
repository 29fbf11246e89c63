//! What a thread waits for on a worker may be behind messages that lack credit, and those are the engine's.
//! Only a wait that lasts says so, since that takes the engine's lock.

use crate::completions::Chore;
use crate::engine::{Engine, State};
use crate::mailbox::Receipts;
use crate::peers::PeerTable;

/// So many tests in vain take about as long as a wait does before it sleeps.
const VAIN_TESTS: u32 = 4096;

impl Engine {
    /// Has the rank's engine act on its receipts, once this worker's lock is released.
    #[cold]
    pub(in crate::engine) fn tell_receipts(
        &self,
        state: &mut State,
        act: fn(&mut Receipts, &mut PeerTable),
    ) {
        let Some(engine) = self.parent.as_ref().and_then(|it| it.engine.upgrade()) else { return };
        state.protocol.completions.chores.push(Chore::Run(Box::new(move || {
            let state = &mut *engine.lock();
            act(&mut state.protocol.mailbox.receipts, &mut state.protocol.peers);
            engine.push(state);
        })));
    }

    pub(in crate::engine) fn note_vain_test(&self, state: &mut State) {
        state.vain_tests += 1;
        if state.vain_tests == VAIN_TESTS {
            state.vain_tests = 0;
            self.tell_receipts(state, |receipts, peers| _ = receipts.relieve(peers));
        }
    }
}
