//! The reductions whose result differs between ranks. `combine` is as for [`Team::all_reduce`].

use super::team::{Team, doublings};
use crate::Result;
use crate::memory::zeroed_bytes;

impl Team {
    /// Replaces the root's `data` with the combination of every member's, and spoils the others'.
    pub fn reduce(
        &self,
        data: &mut [u8],
        root: usize,
        mut combine: impl FnMut(&[u8], &mut [u8]),
    ) -> Result<()> {
        self.check_root(root)?;
        let (rank, size, mut steps) = (self.rank, self.group.size(), self.steps());
        // The tree always ends at rank 0, which keeps the operands in rank order.
        let mut higher = zeroed_bytes(if rank.is_multiple_of(2) { data.len() } else { 0 })?;
        for distance in doublings(size) {
            if rank & distance != 0 {
                steps.send(rank - distance, data)?;
                break;
            }
            if rank + distance < size {
                steps.receive(rank + distance, &mut higher)?;
                combine(data, &mut higher);
                data.copy_from_slice(&higher);
            }
        }
        if root != 0 && rank == 0 {
            steps.send(root, data)?;
        } else if root != 0 && rank == root {
            steps.receive(0, data)?;
        }
        steps.finish()
    }

    /// Replaces `data` with the combination of that of the ranks up to and including this one.
    pub fn scan(&self, data: &mut [u8], mut combine: impl FnMut(&[u8], &mut [u8])) -> Result<()> {
        let (rank, size, mut steps) = (self.rank, self.group.size(), self.steps());
        let mut lower = zeroed_bytes(data.len())?;
        for distance in doublings(size) {
            let (to, from) =
                (Some(rank + distance).filter(|&to| to < size), rank.checked_sub(distance));
            steps.exchange(to.map(|to| (to, &*data)), from.map(|from| (from, &mut lower[..])))?;
            if from.is_some() {
                combine(&lower, data);
            }
        }
        steps.finish()
    }

    /// As [`scan`](Self::scan), without this rank's own data. Rank 0's stays as it is.
    pub fn exclusive_scan(
        &self,
        data: &mut [u8],
        combine: impl FnMut(&[u8], &mut [u8]),
    ) -> Result<()> {
        let mut inclusive = zeroed_bytes(data.len())?;
        inclusive.copy_from_slice(data);
        let scanned = self.scan(&mut inclusive, combine);
        let to = Some(self.rank + 1).filter(|&to| to < self.group.size());
        let mut steps = self.steps();
        steps.exchange(
            to.map(|to| (to, &inclusive[..])),
            self.rank.checked_sub(1).map(|from| (from, data)),
        )?;
        scanned.and(steps.finish())
    }
}
