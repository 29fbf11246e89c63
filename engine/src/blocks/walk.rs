//! The blocks of a batch in the pieces in which they move. Those that adjoin on both sides are merged.

use std::sync::Arc;

use super::{Block, List};
use crate::thresholds::BLOCK_COST;

pub struct Walk {
    list: Arc<List>,
    /// `None` for the whole list.
    picks: Option<Picks>,
    bytes: usize,
    next: usize,
    /// What is left of the block before that.
    rest: Block,
}

/// The indices of each block's two sides.
pub(super) struct Picks {
    pub local: Vec<u32>,
    /// `None` if they are the same.
    pub remote: Option<Vec<u32>>,
}

impl Picks {
    #[inline]
    pub fn remote(&self) -> &[u32] {
        self.remote.as_ref().unwrap_or(&self.local)
    }
}

impl Walk {
    pub(super) fn new(list: Arc<List>, picks: Option<Picks>, bytes: usize) -> Self {
        Self { list, picks, bytes, next: 0, rest: Block { local: 0, remote: 0, len: 0 } }
    }

    /// Of all its blocks.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many blocks it has, before any are merged.
    pub fn count(&self) -> usize {
        self.picks.as_ref().map_or(self.list.len(), |picks| picks.local.len())
    }

    /// The work in all of it, as the bytes of one block that would take as long.
    pub fn cost(&self) -> usize {
        self.bytes.saturating_add(self.count() * BLOCK_COST)
    }

    /// The next piece, which has from 1 to `limit` bytes.
    pub fn next(&mut self, limit: usize) -> Option<Block> {
        let mut whole = self.rest;
        while whole.len < limit
            && let Some(block) = self.block(self.next)
        {
            if whole.len == 0 {
                whole = block;
            } else if (whole.local + whole.len, whole.remote + whole.len)
                == (block.local, block.remote)
            {
                whole.len += block.len;
            } else if block.len > 0 {
                break;
            }
            self.next += 1;
        }
        let piece;
        (piece, self.rest) = whole.split(limit);
        (piece.len > 0).then_some(piece)
    }

    #[inline]
    fn block(&self, position: usize) -> Option<Block> {
        let blocks = &self.list.blocks;
        let Some(picks) = &self.picks else { return blocks.get(position).copied() };
        let indices = [*picks.local.get(position)?, picks.remote()[position]];
        let [local, remote] = indices.map(|index| blocks[index as usize]);
        Some(Block { remote: remote.remote, ..local })
    }
}

impl Block {
    /// Up to `limit` bytes, and the rest.
    #[inline]
    pub fn split(self, limit: usize) -> (Self, Self) {
        let len = self.len.min(limit);
        let rest = Self { local: self.local + len, remote: self.remote + len, len: self.len - len };
        (Self { len, ..self }, rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blocks::{Blocks, Selection, Sizes};

    fn pieces(blocks: Blocks<'_>, selection: Selection<'_>, limit: usize) -> Vec<[usize; 3]> {
        let mut walk = Arc::new(List::new(blocks, 999, 999).unwrap()).select(selection).unwrap();
        std::iter::from_fn(|| walk.next(limit)).map(|it| [it.local, it.remote, it.len]).collect()
    }

    #[test]
    fn blocks_are_merged_only_if_they_adjoin_on_both_sides() {
        let (local, remote) = (&[0, 7, 10, 20, 30], &[50, 7, 60, 70, 90]);
        let blocks = Blocks { local, remote, sizes: Sizes::Each(&[10, 0, 10, 10, 10]) };
        assert_eq!(pieces(blocks, Selection::All, 99), [[0, 50, 30], [30, 90, 10]]);
        assert_eq!(pieces(blocks, Selection::All, 25), [[0, 50, 25], [25, 75, 5], [30, 90, 10]]);
        let pairs = Selection::Pairs { local: &[3, 4, 0], remote: &[0, 2, 4] };
        assert_eq!(pieces(blocks, pairs, 99), [[20, 50, 20], [0, 90, 10]]);
    }

    #[test]
    fn the_pieces_have_exactly_the_bytes_of_the_blocks() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let count = rng.usize(..12);
            let [local, remote, sizes] =
                [(); 3].map(|()| Vec::from_iter((0..count).map(|_| 2 * rng.u64(..3))));
            let blocks = Blocks { local: &local, remote: &remote, sizes: Sizes::Each(&sizes) };
            let bytes = |[local, remote, len]: [usize; 3]| {
                (0..len).map(move |it| (local + it, remote + it))
            };
            let given =
                (0..count).map(|it| [local[it], remote[it], sizes[it]].map(|it| it as usize));
            let found = pieces(blocks, Selection::All, rng.usize(1..9));
            assert!(found.into_iter().flat_map(bytes).eq(given.flat_map(bytes)));
        }
    }
}
