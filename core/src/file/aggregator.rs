//! The rank that reads or writes one stretch of a file for all, in one round of a collective access.

use std::ops::Range;

use farwin_engine::Result;
use farwin_engine::datatype::{Direction, Run, gather, scatter};

use super::disk::Disk;
use super::settings::Settings;

const BITS: usize = u64::BITS as usize;

pub(super) struct Aggregator<'a> {
    disk: &'a Disk,
    settings: Settings,
    direction: Direction,
    /// The stretch of the file.
    image: Vec<u8>,
    /// A bit for each byte of it, which is set if some rank accesses that.
    wanted: Vec<u64>,
}

/// What one system call covers.
struct Cluster {
    span: Range<usize>,
    has_holes: bool,
}

impl<'a> Aggregator<'a> {
    pub fn new(disk: &'a Disk, settings: Settings, direction: Direction) -> Self {
        Self { disk, settings, direction, image: Vec::new(), wanted: Vec::new() }
    }

    /// Moves `packed`, which has the bytes of `runs`, to or from the file.
    pub fn serve(&mut self, runs: &[Run], packed: &mut [u8]) -> Result<()> {
        let Self { disk, settings, direction, .. } = *self;
        let union = |a: Range<isize>, b: Range<isize>| a.start.min(b.start)..a.end.max(b.end);
        let Some(span) = runs.iter().filter_map(Run::reach).reduce(union) else { return Ok(()) };
        assert_eq!(runs.iter().map(Run::size).sum::<usize>(), packed.len());
        let (start, runs) = (span.start as usize, runs.iter().copied());
        let span = start..span.end as usize;
        self.image.resize(span.len(), 0);
        self.wanted.clear();
        self.wanted.resize(span.len().div_ceil(BITS), 0);
        for run in runs.clone() {
            run.offsets().for_each(|offset| self.mark(offset as usize - start, run.len));
        }
        let clusters = self.clusters(settings.longest_hole(disk, direction));
        let _lock =
            settings.locks(disk, direction).then(|| disk.lock(span, direction)).transpose()?;
        for cluster in clusters.iter().filter(|it| it.has_holes || direction == Direction::Read) {
            disk.read_padded(start + cluster.span.start, &mut self.image[cluster.span.clone()])?;
        }
        let base = self.image.as_mut_ptr().wrapping_sub(start);
        if direction == Direction::Read {
            // SAFETY: marking has found the runs to lie in the image, and `packed` has their size.
            unsafe { gather(base, runs, packed.as_mut_ptr()) };
            return Ok(());
        }
        // SAFETY: as above.
        unsafe { scatter(packed.as_ptr(), base, runs) };
        clusters
            .into_iter()
            .try_for_each(|it| disk.write(start + it.span.start, &self.image[it.span]))
    }

    fn mark(&mut self, start: usize, len: usize) {
        assert!(start < self.image.len() && len <= self.image.len() - start);
        let (first, last) = (start / BITS, (start + len - 1) / BITS);
        let (head, tail) =
            (u64::MAX << (start % BITS), u64::MAX >> (BITS - 1 - (start + len - 1) % BITS));
        if first == last {
            self.wanted[first] |= head & tail;
        } else {
            self.wanted[first] |= head;
            self.wanted[first + 1..last].fill(u64::MAX);
            self.wanted[last] |= tail;
        }
    }

    fn clusters(&self, longest_hole: usize) -> Vec<Cluster> {
        let (mut clusters, mut end) = (Vec::<Cluster>::new(), 0);
        while let Some(start) = self.find(end, true) {
            end = self.find(start, false).unwrap_or(self.image.len());
            match clusters.last_mut() {
                Some(last) if start - last.span.end <= longest_hole => {
                    (last.span.end, last.has_holes) = (end, true);
                }
                _ => clusters.push(Cluster { span: start..end, has_holes: false }),
            }
        }
        clusters
    }

    /// The first byte from `start` on that is wanted, or that is not.
    fn find(&self, start: usize, is_wanted: bool) -> Option<usize> {
        let mut mask = u64::MAX << (start % BITS);
        (start / BITS..self.wanted.len()).find_map(|index| {
            let word = if is_wanted { self.wanted[index] } else { !self.wanted[index] };
            let found = word & std::mem::replace(&mut mask, u64::MAX);
            (found != 0).then(|| index * BITS + found.trailing_zeros() as usize)
        })
    }
}
