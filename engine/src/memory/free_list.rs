//! Best-fit allocation of address ranges. It keeps nothing in the memory that it manages, so a
//! stray write by a neighbour cannot corrupt it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

const TRIED: usize = 8;

#[derive(Default)]
pub(super) struct FreeList {
    len_by_start: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
}

impl FreeList {
    /// The start of `len` bytes with this alignment.
    pub fn take(&mut self, len: usize, alignment: usize) -> Option<usize> {
        // Aligning leaves holes that are long enough and never fit, so only a few are tried. Any
        // that is longer by the alignment fits.
        let snug = self.by_len.range((len, 0)..).take(TRIED);
        let roomy = std::iter::once_with(|| self.by_len.range((len + alignment, 0)..)).flatten();
        let (hole_len, hole, start) = snug.chain(roomy).find_map(|&(hole_len, hole)| {
            let start = hole.checked_next_multiple_of(alignment)?;
            (start - hole <= hole_len - len).then_some((hole_len, hole, start))
        })?;
        self.remove(hole, hole_len);
        self.insert(hole, start - hole);
        self.insert(start + len, hole + hole_len - (start + len));
        Some(start)
    }

    /// Adds a range, joining it with its neighbours.
    pub fn give(&mut self, mut start: usize, mut len: usize) {
        if let Some(&after) = self.len_by_start.get(&(start + len)) {
            self.remove(start + len, after);
            len += after;
        }
        if let Some((&before, &before_len)) = self.len_by_start.range(..start).next_back()
            && before + before_len == start
        {
            self.remove(before, before_len);
            (start, len) = (before, before_len + len);
        }
        self.insert(start, len);
    }

    /// The ranges that have at least `len` bytes.
    pub fn holes(&self, len: usize) -> impl Iterator<Item = Range<usize>> {
        self.by_len.range((len, 0)..).map(|&(len, start)| start..start + len)
    }

    fn insert(&mut self, start: usize, len: usize) {
        if len > 0 {
            self.len_by_start.insert(start, len);
            self.by_len.insert((len, start));
        }
    }

    fn remove(&mut self, start: usize, len: usize) {
        self.len_by_start.remove(&start);
        self.by_len.remove(&(len, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_aligned_and_disjoint_and_join_up_again() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut list, mut taken) = (FreeList::default(), Vec::<(usize, usize)>::new());
        list.give(64, 1 << 16);
        for _ in 0..if cfg!(miri) { 100 } else { 5000 } {
            let (len, alignment) = (64 * rng.usize(1..40), 64 << rng.u8(0..6));
            if let Some(start) = list.take(len, alignment) {
                assert!(start % alignment == 0 && start >= 64 && start + len <= 64 + (1 << 16));
                assert!(taken.iter().all(|&(other, n)| other + n <= start || start + len <= other));
                taken.push((start, len));
            } else {
                let (start, len) = taken.swap_remove(rng.usize(..taken.len()));
                list.give(start, len);
            }
        }
        taken.into_iter().for_each(|(start, len)| list.give(start, len));
        assert_eq!(list.take(1 << 16, 64), Some(64));
    }
}
