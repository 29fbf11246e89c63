//! Exact counts of a window's operations, cheap enough for the mapped path.
//!
//! The thread that made the window has counters that only it writes, with a plain load and store.
//! Other threads add atomically to a second set.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Peer;

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Put,
    Get,
    Atomic,
}

/// Operations of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// How many calls were accepted.
    pub operations: u64,
    /// What they covered at the target.
    pub bytes: u64,
}

/// What this rank has done to one peer's part of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// The target.
    pub peer: Peer,
    /// Puts, notified or not.
    pub puts: Count,
    /// Gets.
    pub gets: Count,
    /// Accumulates of every kind, and compare-and-swaps.
    pub atomics: Count,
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
    pub fn count(&self, rank: usize, operation: Operation, size: usize) {
        let Some(counters) = self.targets.get(rank) else { return };
        if this_thread() == self.maker {
            let [operations, bytes] = &counters.of_maker.0[operation as usize];
            operations.store(operations.load(Relaxed).wrapping_add(1), Relaxed);
            bytes.store(bytes.load(Relaxed).wrapping_add(size as u64), Relaxed);
        } else {
            let [operations, bytes] = &counters.of_others.0[operation as usize];
            operations.fetch_add(1, Relaxed);
            bytes.fetch_add(size as u64, Relaxed);
        }
    }

    /// The traffic to those of `peers`, the window's members, that have had any.
    pub fn read(&self, peers: &[Peer]) -> Vec<Traffic> {
        let read = |(&peer, Counters { of_maker, of_others }): (&Peer, &Counters)| {
            let counts = [Operation::Put, Operation::Get, Operation::Atomic].map(|operation| {
                let load =
                    |set: &Set, figure: usize| set.0[operation as usize][figure].load(Relaxed);
                let sum = |figure| load(of_maker, figure).wrapping_add(load(of_others, figure));
                Count { operations: sum(0), bytes: sum(1) }
            });
            let [puts, gets, atomics] = counts;
            (counts != [Count::default(); 3]).then_some(Traffic { peer, puts, gets, atomics })
        };
        peers.iter().zip(&*self.targets).filter_map(read).collect()
    }
}

/// A number that no other live thread has. In a shared library, a thread-local variable would cost
/// a function call.
#[inline(always)]
fn this_thread() -> usize {
    let pointer: usize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps the thread pointer at this address.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: any program may read the thread pointer's register.
    unsafe {
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        thread_local!(static MARK: u8 = const { 0 });
        pointer = MARK.with(|mark| std::ptr::from_ref(mark).addr());
    }
    pointer
}
