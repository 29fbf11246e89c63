//! The one mechanism under which CPUs apply every accumulate and atomic on a rank's window.
//!
//! A spin lock rather than atomic instructions, because it covers every type and lets whole
//! arrays be combined with vector instructions. It is held for one bounded batch at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::Peer;
use crate::datatype::{Run, copy_bytes, gather, scatter};
use crate::reduce::{Op, Reduction};

const SPINS_BEFORE_YIELD: u32 = 100;

/// The holder's rank plus one, or 0.
#[repr(transparent)]
#[derive(Default)]
pub(crate) struct Guard(AtomicU32);

/// This rank, as one who updates windows.
#[derive(Clone)]
pub(crate) struct Updater {
    me: Peer,
    /// Whose process has ended. It is read without the engine's lock, which a waiter may hold.
    ended: Arc<[AtomicBool]>,
}

impl Updater {
    pub fn new(me: Peer, ranks: usize) -> Self {
        Self { me, ended: (0..ranks).map(|_| AtomicBool::new(false)).collect() }
    }

    /// From now on, a guard that `peer` holds is taken from it.
    pub fn note_ended(&self, peer: Peer) {
        self.ended[peer.index()].store(true, Release);
    }

    /// Combines `size` bytes at `operand` into one block, after copying that to `previous`.
    ///
    /// # Safety
    ///
    /// Each pointer has `size` bytes, except `operand` for `NoOp`. `size` is whole elements.
    #[inline]
    pub unsafe fn update_block(&self, guard: &Guard, block: *mut u8, size: usize, update: Update) {
        let Update { reduction, operand, previous } = update;
        let unit = reduction.scalar().size();
        let count = if size == unit { 1 } else { size / unit };
        // SAFETY: the caller's promise.
        self.guarded(guard, || unsafe {
            if let Some(previous) = previous {
                copy_bytes(block, previous, size);
            }
            reduction.apply(block, operand, count);
        });
    }

    /// As [`update_block`](Self::update_block), for `runs` of `size` bytes in all.
    ///
    /// # Safety
    ///
    /// The same, and the runs are writable when counted from `base`.
    pub unsafe fn update_runs(
        &self,
        guard: &Guard,
        base: *mut u8,
        runs: impl Iterator<Item = Run> + Clone,
        size: usize,
        update: Update,
    ) {
        if let Some(run) = runs.clone().next().filter(|run| run.len == size) {
            // SAFETY: the caller's promise.
            return unsafe {
                self.update_block(guard, base.wrapping_offset(run.offset), size, update)
            };
        }
        let Update { reduction, operand, previous } = update;
        let mut packed = Vec::<u8>::with_capacity(size);
        let packed = packed.as_mut_ptr();
        // SAFETY: the caller's promise, and `packed` is filled before it is read.
        self.guarded(guard, || unsafe {
            gather(base, runs.clone(), packed);
            if let Some(previous) = previous {
                copy_bytes(packed, previous, size);
            }
            if reduction.op() != Op::NoOp {
                reduction.apply(packed, operand, size / reduction.scalar().size());
                scatter(packed, base, runs);
            }
        });
    }

    /// Stores `new` at `word` if that equals `expected`, and leaves what it held in `previous`.
    ///
    /// # Safety
    ///
    /// `word` and `previous` are writable for the length that both values have.
    #[inline]
    pub unsafe fn compare_swap(
        &self,
        guard: &Guard,
        word: *mut u8,
        expected: &[u8],
        new: &[u8],
        previous: *mut u8,
    ) {
        // SAFETY: the caller's promise.
        self.guarded(guard, || unsafe {
            copy_bytes(word, previous, new.len());
            if std::slice::from_raw_parts(previous, new.len()) == expected {
                copy_bytes(new.as_ptr(), word, new.len());
            }
        });
    }

    #[inline]
    fn guarded(&self, guard: &Guard, update: impl FnOnce()) {
        if guard.0.compare_exchange(0, self.me.0 + 1, Acquire, Relaxed).is_err() {
            self.wait_for(guard);
        }
        update();
        guard.0.store(0, Release);
    }

    #[cold]
    fn wait_for(&self, guard: &Guard) {
        let has_ended =
            |holder: u32| self.ended.get(holder as usize - 1).is_none_or(|e| e.load(Acquire));
        let mut spins = 0;
        loop {
            let holder = guard.0.load(Relaxed);
            if (holder == 0 || has_ended(holder))
                && guard.0.compare_exchange(holder, self.me.0 + 1, Acquire, Relaxed).is_ok()
            {
                return;
            }
            if spins < SPINS_BEFORE_YIELD {
                spins += 1;
                std::hint::spin_loop();
            } else {
                std::thread::yield_now();
            }
        }
    }
}

/// What to do to some elements. Both pointers are to packed elements.
#[derive(Clone, Copy)]
pub(crate) struct Update {
    pub reduction: Reduction,
    pub operand: *const u8,
    pub previous: Option<*mut u8>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guard_is_taken_from_a_holder_that_has_ended() {
        let (updater, guard) = (Updater::new(Peer(0), 2), Guard(AtomicU32::new(2)));
        std::thread::scope(|scope| {
            let waiter =
                scope.spawn(|| updater.guarded(&guard, || assert!(updater.ended[1].load(Acquire))));
            std::thread::sleep(std::time::Duration::from_millis(20));
            assert!(!waiter.is_finished());
            updater.note_ended(Peer(1));
        });
        assert_eq!(guard.0.into_inner(), 0);
    }
}
