//! Getting a worker its link to a target. Nothing waits for the target: the path stays where it is meanwhile,
//! and for good if the link never comes up.

use std::sync::Arc;

use crate::Peer;
use crate::completions::Chore;
use crate::engine::{Engine, State};
use crate::origin::Path;
use crate::protocol::introductions::Introduction;
use crate::wire::Message;

impl Engine {
    /// Makes `worker` ready to carry `path` if its link has carried a message each way, and says whether it has.
    /// The caller has no engine's lock.
    pub(super) fn make_ready(&self, worker: &Self, path: &Path) -> bool {
        let mut state = worker.lock();
        if state.protocol.peers.has_answered(path.peer) {
            state.protocol.introductions.carried.insert(path.peer);
            // What the rank's engine says later could overtake an unlock or a signal.
            state.protocol.origins.ledger(path).flush_all_from_now_on();
            return true;
        }
        if state.protocol.introductions.asked.insert(path.peer) {
            drop(state);
            self.tell(
                path.peer,
                Message::Worker { number: worker.number(), address: &worker.address },
            );
        }
        false
    }

    #[cold]
    pub(in crate::engine) fn make_introductions(&self, State { protocol, lanes, .. }: &mut State) {
        for Introduction { from, number, address, is_answer } in
            protocol.introductions.arrived.drain(..)
        {
            if is_answer {
                let call =
                    |worker: Arc<Self>| Chore::Run(Box::new(move || worker.call(from, &address)));
                protocol.completions.chores.extend(self.workers.get(number).cloned().map(call));
            } else if !protocol.peers.is_gone(from)
                && (lanes.meet(from.on_worker(number), &address))
                    .inspect_err(|cause| tracing::info!(%from, %cause, "cannot meet its worker"))
                    .is_ok()
            {
                protocol.introductions.met.insert(from.on_worker(number));
                protocol.peers.tell(from, Message::Welcome { number, address: &self.address });
            }
        }
    }

    /// This worker calls a target that expects it.
    fn call(&self, target: Peer, address: &[u8]) {
        let state = &mut self.lock();
        match state.lanes.meet(target, address) {
            Ok(()) => state.protocol.peers.ask_for_heartbeat(target),
            Err(cause) => tracing::info!(%target, %cause, "a worker cannot meet it"),
        }
        self.push(state);
        self.push_soon(state);
    }
}
