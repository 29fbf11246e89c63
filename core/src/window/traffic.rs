//! Exact counts of a window's operations, cheap enough for the mapped path.
//!
//! The thread that made the window has counters that only it writes, with a plain load and store.
//! Other threads add atomically to a second set.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use farwin_engine::Peer;
use farwin_engine::thread::this_thread;

use crate::inspect::{Count, Traffic};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Put,
    Get,
    Atomic,
}

#[derive(Clone)]
pub(crate) struct Meter {
    maker: usize,
    targets: Arc<[Counters]>,
}

#[derive(Default)]
struct Counters {
    of_maker: Set,
    of_others: Set,
}

/// Operations and bytes, for each kind of operation.
#[derive(Default)]
#[repr(align(64))]
struct Set([[AtomicU64; 2]; 3]);

impl Meter {
    pub fn new(ranks: usize) -> Self {
        Self { maker: this_thread(), targets: (0..ranks).map(|_| Counters::default()).collect() }
    }

    #[inline(always)]
    pub fn count(&self, rank: usize, kind: Kind, size: usize) {
        let Some(counters) = self.targets.get(rank) else { return };
        if this_thread() == self.maker {
            let [operations, bytes] = &counters.of_maker.0[kind as usize];
            operations.store(operations.load(Relaxed).wrapping_add(1), Relaxed);
            bytes.store(bytes.load(Relaxed).wrapping_add(size as u64), Relaxed);
        } else {
            let [operations, bytes] = &counters.of_others.0[kind as usize];
            operations.fetch_add(1, Relaxed);
            bytes.fetch_add(size as u64, Relaxed);
        }
    }

    /// The traffic to those of `peers`, the window's members, that have had any.
    pub fn read(&self, peers: &[Peer]) -> Vec<Traffic> {
        let read = |(&peer, Counters { of_maker, of_others }): (&Peer, &Counters)| {
            let counts = [Kind::Put, Kind::Get, Kind::Atomic].map(|kind| {
                let load = |set: &Set, figure: usize| set.0[kind as usize][figure].load(Relaxed);
                let sum = |figure| load(of_maker, figure).wrapping_add(load(of_others, figure));
                Count { operations: sum(0), bytes: sum(1) }
            });
            let [puts, gets, atomics] = counts;
            (counts != [Count::default(); 3]).then_some(Traffic { peer, puts, gets, atomics })
        };
        peers.iter().zip(&*self.targets).filter_map(read).collect()
    }
}
