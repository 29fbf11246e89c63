//! Ordered sets of processes.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::{Peer, Result, ensure, error};

/// Processes in an order. A process's position is its rank in the group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group(Arc<[Peer]>);

impl Group {
    /// The members, by rank.
    #[inline]
    pub fn peers(&self) -> &[Peer] {
        &self.0
    }

    /// How many members there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The member with this rank, or a `Rank` error.
    #[inline]
    pub fn peer(&self, rank: usize) -> Result<Peer> {
        self.0.get(rank).copied().ok_or_else(|| self.no_such_rank(rank))
    }

    #[cold]
    pub fn no_such_rank(&self, rank: usize) -> crate::Error {
        error!(Rank, "there is no rank {rank} in a group of {}", self.size())
    }

    /// The rank of `peer`, if it is a member.
    pub fn rank_of(&self, peer: Peer) -> Option<usize> {
        // Most groups are the whole job.
        if self.0.get(peer.index()) == Some(&peer) {
            return Some(peer.index());
        }
        self.0.iter().position(|member| *member == peer)
    }

    /// The members with these ranks, in this order.
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        let mut seen = FxHashSet::default();
        let member = |&rank: &usize| {
            ensure!(seen.insert(rank), Rank, "rank {rank} is listed twice");
            self.peer(rank)
        };
        ranks.iter().map(member).collect()
    }

    /// The members without these ranks.
    pub fn exclude(&self, ranks: &[usize]) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// These members, then those that only `other` has.
    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(other.difference(self).peers()).copied().collect()
    }

    /// The members that `other` has too.
    pub fn intersection(&self, other: &Self) -> Self {
        self.filtered(other, true)
    }

    /// The members that `other` lacks.
    pub fn difference(&self, other: &Self) -> Self {
        self.filtered(other, false)
    }

    fn filtered(&self, other: &Self, in_other: bool) -> Self {
        let other: FxHashSet<_> = other.0.iter().collect();
        self.0.iter().filter(|peer| other.contains(peer) == in_other).copied().collect()
    }
}

/// The peers must differ from each other.
impl FromIterator<Peer> for Group {
    fn from_iter<I: IntoIterator<Item = Peer>>(peers: I) -> Self {
        Self(peers.into_iter().collect())
    }
}
