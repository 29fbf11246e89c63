//! A roll call among some ranks, which ends however many of them are gone.

use std::collections::HashMap;

use farwin_proto::v1::Survivors;

pub struct Muster {
    members: Vec<u32>,
    /// The id that each rank which has come proposes.
    proposals: HashMap<u32, u64>,
}

impl Muster {
    pub fn new(members: Vec<u32>) -> Self {
        Self { members, proposals: HashMap::new() }
    }

    /// Says whether `rank` was expected.
    pub fn attend(&mut self, rank: u32, id: u64) -> bool {
        self.members.contains(&rank) && self.proposals.insert(rank, id).is_none()
    }

    pub fn is_complete(&self, may_come: impl Fn(u32) -> bool) -> bool {
        self.members.iter().all(|&rank| self.proposals.contains_key(&rank) || !may_come(rank))
    }

    pub fn into_survivors(mut self, is_there: impl Fn(u32) -> bool) -> Survivors {
        self.members.retain(|&rank| self.proposals.contains_key(&rank) && is_there(rank));
        let id = self.members.first().map_or(0, |first| self.proposals[first]);
        Survivors { ranks: self.members, id }
    }
}
