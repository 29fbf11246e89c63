//! A rank and its workers lose a peer together, and a rank's workers are lost with it.

use crate::completions::Chore;
use crate::engine::{Engine, Evidence, State};
use crate::{Peer, error};

impl Engine {
    /// Cuts off the workers of a peer that this engine is losing. This rank's other engines hear of it as
    /// the lock is released, and so before the call that has found it out returns.
    pub(in crate::engine) fn spread_loss(
        &self,
        state: &mut State,
        peer: Peer,
        cause: &str,
        evidence: Evidence,
    ) {
        for worker in state.protocol.introductions.workers_of(peer) {
            self.lose_worker(state, worker, cause);
        }
        let protocol = &mut state.protocol;
        // A worker's link that has never been used may only be barred by a firewall.
        let parent =
            self.parent.as_ref().filter(|_| protocol.introductions.carried.contains(&peer));
        let parent = parent.and_then(|parent| parent.engine.upgrade());
        let workers = self.workers.opened().filter(|_| !state.lanes.visits.includes(peer));
        for engine in workers.cloned().chain(parent) {
            let cause = cause.to_owned();
            let cut_off = move || engine.cut_off(&mut engine.lock(), peer, &cause, evidence);
            protocol.completions.chores.push(Chore::Run(Box::new(cut_off)));
        }
    }

    /// Closes the links of another rank's worker.
    pub(in crate::engine) fn lose_worker(&self, state: &mut State, worker: Peer, cause: &str) {
        if !state.protocol.peers.is_gone(worker) {
            let why = error!(ProcAborted, "a worker of {worker} is gone: {cause}");
            state.protocol.lose_worker(worker, why);
            state.lanes.close(worker, cause, &mut state.protocol);
        }
    }
}
