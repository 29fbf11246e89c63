//! What a thread waits for on a worker may be behind messages that lack credit, and those are the engine's. So
//! workers show their waits without a lock, and the engine looks as messages come, and at each tick.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::engine::{Engine, State};

#[derive(Default)]
pub(super) struct Demand {
    /// Whether a thread has waited, or tested in vain, since credit was last returned for that.
    has_waited: AtomicBool,
    sleepers: AtomicUsize,
}

/// A wait on a worker that has gone to sleep.
pub(in crate::engine) struct Sleeper(Arc<Demand>);

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.0.sleepers.fetch_sub(1, Relaxed);
    }
}

impl Engine {
    /// It stores only what changes, since all the workers read the same cache line.
    #[inline]
    pub(in crate::engine) fn show_wait_to_parent(&self) {
        if let Some(parent) = &self.parent
            && !parent.demand.has_waited.load(Relaxed)
        {
            parent.demand.has_waited.store(true, Relaxed);
        }
    }

    pub(in crate::engine) fn show_sleep_to_parent(&self) -> Option<Sleeper> {
        let demand = self.parent.as_ref()?.demand.clone();
        demand.sleepers.fetch_add(1, Relaxed);
        Some(Sleeper(demand))
    }

    /// The caller pushes afterwards.
    #[inline]
    pub(in crate::engine) fn return_credit_for_workers(&self, State { protocol, .. }: &mut State) {
        let (receipts, demand) = (&mut protocol.mailbox.receipts, &self.workers.demand);
        if receipts.is_any_pressed()
            && (demand.has_waited.swap(false, Relaxed) || demand.sleepers.load(Relaxed) > 0)
        {
            receipts.relieve(&mut protocol.peers);
        }
    }
}
