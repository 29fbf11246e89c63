//! Ordered sets of ranks.

use farwin_engine::Result;

/// Processes in an order. A process's position is its rank in the group.
///
/// Groups are local values: making one sends nothing. The default is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group(pub(crate) farwin_engine::Group);

impl Group {
    /// How many members there are.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The rank in `other` of the member that has `rank` here, if it is in `other`.
    pub fn translate(&self, rank: usize, other: &Self) -> Result<Option<usize>> {
        Ok(other.0.rank_of(self.0.peer(rank)?))
    }

    /// The members with these ranks, in this order.
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        self.0.include(ranks).map(Self)
    }

    /// The members without these ranks.
    pub fn exclude(&self, ranks: &[usize]) -> Result<Self> {
        self.0.exclude(ranks).map(Self)
    }

    /// These members, and then those that only `other` has.
    pub fn union(&self, other: &Self) -> Self {
        Self(self.0.union(&other.0))
    }

    /// The members that `other` has too.
    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0))
    }

    /// The members that `other` lacks.
    pub fn difference(&self, other: &Self) -> Self {
        Self(self.0.difference(&other.0))
    }
}
