//! Agreements on who is left of some ranks, which end however many of them are gone.

use std::collections::{HashMap, HashSet, VecDeque};

use farwin_proto::v1::{Survivors, WindowId};

/// A rank that gave up waiting comes again, and must get what the others got.
const KEPT_OUTCOMES: usize = 64;

#[derive(Default)]
pub struct Shrinks {
    open: HashMap<WindowId, Shrink>,
    ended: VecDeque<(WindowId, Survivors)>,
}

struct Shrink {
    members: Vec<u32>,
    /// The id that each rank which has come proposes.
    proposals: HashMap<u32, u64>,
    /// Those who have come and wait for the answer.
    waiting: HashSet<u32>,
}

impl Shrinks {
    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn outcome(&self, meeting: WindowId) -> Option<&Survivors> {
        self.ended.iter().find(|(ended, _)| *ended == meeting).map(|(_, survivors)| survivors)
    }

    /// Says whether `rank` is a member.
    pub fn attend(
        &mut self,
        meeting: WindowId,
        members: Vec<u32>,
        rank: u32,
        id: u64,
        waits: bool,
    ) -> bool {
        let new = || Shrink { members, proposals: HashMap::new(), waiting: HashSet::new() };
        let shrink = self.open.entry(meeting).or_insert_with(new);
        shrink.proposals.insert(rank, id);
        shrink.waiting.extend(waits.then_some(rank));
        shrink.members.contains(&rank)
    }

    /// A rank that `is_needed`, and that will make no other call until `by` has come to it.
    pub fn holding_up(&self, by: u32, is_needed: impl Fn(u32) -> bool) -> Option<u32> {
        let awaits = |it: &&Shrink| it.members.contains(&by) && !it.proposals.contains_key(&by);
        let mut waiting = self.open.values().filter(awaits).flat_map(|shrink| &shrink.waiting);
        waiting.find(|&&rank| is_needed(rank)).copied()
    }

    /// Ends those to which nobody else `may_come`.
    pub fn end(
        &mut self,
        may_come: impl Fn(u32) -> bool,
        is_there: impl Fn(u32) -> bool,
    ) -> Vec<(WindowId, Survivors)> {
        let is_complete = |_: &WindowId, it: &mut Shrink| {
            it.members.iter().all(|&rank| it.proposals.contains_key(&rank) || !may_come(rank))
        };
        let count = |(meeting, Shrink { mut members, proposals, .. })| {
            members.retain(|&rank| proposals.contains_key(&rank) && is_there(rank));
            let id = members.first().map_or(0, |first| proposals[first]);
            (meeting, Survivors { ranks: members, id })
        };
        let ended: Vec<_> = self.open.extract_if(is_complete).map(count).collect();
        self.ended.extend(ended.iter().cloned());
        self.ended.drain(..self.ended.len().saturating_sub(KEPT_OUTCOMES));
        ended
    }

    pub fn has_come(&self, meeting: WindowId, rank: u32) -> bool {
        self.open.get(&meeting).is_some_and(|shrink| shrink.proposals.contains_key(&rank))
    }
}
