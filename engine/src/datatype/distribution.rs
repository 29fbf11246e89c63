//! The part of an array that one rank of a grid holds.

use super::construct::scale;
use super::{ArrayOrder, Datatype, Field};
use crate::{Result, ensure};

/// How the elements of one dimension are dealt to the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// The first rank has them all.
    None,
    /// One block each, of this length or else of the least that covers the dimension.
    Block(Option<usize>),
    /// In turn, so many at a time or else one.
    Cyclic(Option<usize>),
}

/// One dimension of a distributed array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// The length of the whole array.
    pub size: usize,
    /// The length of the grid of ranks.
    pub ranks: usize,
    /// Who has which element.
    pub distribution: Distribution,
}

impl Datatype {
    /// What `rank` of `ranks` has of an array of this type. Its extent is the whole array's. The grid
    /// of ranks is row-major, whatever the array's `order`.
    pub fn distributed(
        &self,
        (rank, ranks): (usize, usize),
        dimensions: &[Share],
        order: ArrayOrder,
    ) -> Result<Self> {
        ensure!(!dimensions.is_empty(), Arg, "a distributed array needs at least one dimension");
        let grid = dimensions.iter().fold(1usize, |grid, it| grid.saturating_mul(it.ranks));
        ensure!(grid == ranks, Arg, "the grid has {grid} places for {ranks} ranks");
        ensure!(rank < ranks, Rank, "the rank is {rank}, but there are only {ranks}");
        let mut below = ranks;
        let coordinates = Vec::from_iter(dimensions.iter().map(|it| {
            below /= it.ranks;
            rank / below % it.ranks
        }));
        let (mut part, mut stride) = (self.clone(), self.extent());
        for (index, share) in order.fastest_first(dimensions) {
            let whole = scale(share.size, stride)?;
            part = part.dealt(share, share.block(index)?, coordinates[index], stride)?;
            stride = whole;
        }
        part.resized(0, stride)
    }

    /// The copies, `stride` apart, that fall to `coordinate` when they are dealt `block` at a time.
    fn dealt(&self, share: &Share, block: usize, coordinate: usize, stride: isize) -> Result<Self> {
        let within = |blocks: usize| block.saturating_mul(blocks).min(share.size);
        let (first, period) = (within(coordinate), within(share.ranks).max(1));
        let (turns, rest) = ((share.size - first) / period, (share.size - first) % period);
        let turn = self.repeated(within(1), stride)?;
        let whole_turns = turn.repeated(turns, scale(period, stride)?)?;
        let last_turn = self.repeated(rest.min(block), stride)?;
        let field = |start, datatype| -> Result<_> {
            Ok(Field { offset: scale(start, stride)?, count: 1, datatype })
        };
        Self::structure([field(first, &whole_turns)?, field(first + turns * period, &last_turn)?])
    }
}

impl Share {
    /// How many elements a rank gets at a time, in the dimension with this `index`.
    fn block(&self, index: usize) -> Result<usize> {
        let Self { size, ranks, distribution } = *self;
        let block = match distribution {
            Distribution::None => size.max(1),
            Distribution::Block(block) => block.unwrap_or(size.div_ceil(ranks).max(1)),
            Distribution::Cyclic(block) => block.unwrap_or(1),
        };
        ensure!(block > 0, Arg, "dimension {index} is distributed in blocks of no elements");
        ensure!(
            matches!(distribution, Distribution::Cyclic(_)) || block.saturating_mul(ranks) >= size,
            Arg,
            "{ranks} blocks of {block} do not cover the {size} elements of dimension {index}"
        );
        Ok(block)
    }
}
