//! How a worker and a target come by each other's addresses.
//!
//! The worker's rank tells the target, whose transports meet the worker as they would another rank. The answer
//! has the target's own address.

use std::collections::BTreeSet;

use crate::Peer;
use crate::wire::Violation;

#[derive(Default)]
pub struct Introductions {
    /// What has come, and the engine has yet to act on.
    pub arrived: Vec<Introduction>,
    /// The workers of other ranks that have been met.
    pub met: BTreeSet<Peer>,
    /// In a worker, the targets that have been told of it.
    pub asked: BTreeSet<Peer>,
    /// Those of them to which it has been given a path.
    pub carried: BTreeSet<Peer>,
}

pub struct Introduction {
    pub from: Peer,
    /// That of the sender's worker, or in an answer that of this rank's.
    pub number: u8,
    pub address: Vec<u8>,
    pub is_answer: bool,
}

impl Introductions {
    pub fn on_message(&mut self, introduction: Introduction, me: Peer) -> Result<(), Violation> {
        let Introduction { from, number, .. } = introduction;
        if from == me || from.is_worker() || !(1..=Peer::WORKERS).contains(&number) {
            return Err(Violation("it spoke of a worker that there cannot be"));
        }
        self.arrived.push(introduction);
        Ok(())
    }

    /// The workers of `rank` that have been met.
    pub fn workers_of(&self, rank: Peer) -> Vec<Peer> {
        let all = (1..=Peer::WORKERS).map(|number| rank.on_worker(number));
        all.filter(|worker| self.met.contains(worker)).collect()
    }
}
