//! Exact counts of a window's operations, cheap enough for the mapped path.
//!
//! The first two threads to reach a target each get counters that only they write, with a plain load and
//! store. Any further ones add atomically to a third set.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use farwin_engine::Peer;
use farwin_engine::thread::this_thread;

use super::sparse::Sparse;
use crate::inspect::{Count, Traffic};

/// A window up to this size has every rank's counters from the start.
const LARGEST_DENSE: usize = 256;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Put,
    Get,
    Atomic,
}

#[derive(Clone)]
pub(crate) struct Meter {
    /// Every rank's, or else none.
    all: Arc<[Counters]>,
    some: Arc<Sparse<Counters>>,
}

#[derive(Default)]
struct Counters {
    private: [Set; 2],
    shared: Set,
}

#[derive(Default)]
#[repr(align(64))]
struct Set {
    /// The thread that has a private one, or 0.
    writer: AtomicUsize,
    /// Operations and bytes, for each kind of operation.
    figures: [[AtomicU64; 2]; 3],
}

impl Counters {
    fn count(&self, kind: Kind, size: usize) {
        let me = this_thread();
        let is_mine = |set: &&Set| match set.writer.load(Relaxed) {
            0 => set.writer.compare_exchange(0, me, Relaxed, Relaxed).is_ok(),
            writer => writer == me,
        };
        match self.private.iter().find(is_mine) {
            Some(set) => set.count_alone(kind, size),
            None => {
                let [operations, bytes] = &self.shared.figures[kind as usize];
                operations.fetch_add(1, Relaxed);
                bytes.fetch_add(size as u64, Relaxed);
            }
        }
    }
}

impl Set {
    #[inline(always)]
    fn count_alone(&self, kind: Kind, size: usize) {
        let [operations, bytes] = &self.figures[kind as usize];
        operations.store(operations.load(Relaxed).wrapping_add(1), Relaxed);
        bytes.store(bytes.load(Relaxed).wrapping_add(size as u64), Relaxed);
    }
}

impl Meter {
    pub fn new(ranks: usize) -> Self {
        let (all, some) = if ranks <= LARGEST_DENSE { (ranks, 0) } else { (0, ranks) };
        Self {
            all: (0..all).map(|_| Counters::default()).collect(),
            some: Sparse::new(some).into(),
        }
    }

    #[inline(always)]
    pub fn count(&self, rank: usize, kind: Kind, size: usize) {
        match self.all.get(rank).map(|counters| &counters.private[0]) {
            Some(first) if first.writer.load(Relaxed) == this_thread() => {
                first.count_alone(kind, size)
            }
            _ => self.count_slowly(rank, kind, size),
        }
    }

    #[inline(never)]
    fn count_slowly(&self, rank: usize, kind: Kind, size: usize) {
        let counters = self.all.get(rank);
        counters
            .unwrap_or_else(|| self.some.get_or_init(rank, Counters::default))
            .count(kind, size);
    }

    /// The traffic to those of `peers`, the window's members, that have had any.
    pub fn read(&self, peers: &[Peer]) -> Vec<Traffic> {
        let read = |(rank, Counters { private, shared }): (usize, &Counters)| {
            let peer = *peers.get(rank)?;
            let counts = [Kind::Put, Kind::Get, Kind::Atomic].map(|kind| {
                let sum = |figure: usize| {
                    let load = |set: &Set| set.figures[kind as usize][figure].load(Relaxed);
                    private.iter().chain([shared]).map(load).fold(0, u64::wrapping_add)
                };
                Count { operations: sum(0), bytes: sum(1) }
            });
            let [puts, gets, atomics] = counts;
            (counts != [Count::default(); 3]).then_some(Traffic { peer, puts, gets, atomics })
        };
        self.all.iter().enumerate().chain(self.some.iter()).filter_map(read).collect()
    }
}
