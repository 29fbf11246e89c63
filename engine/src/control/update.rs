//! What is done to a window's memory while its guard is held.

use super::Held;
use crate::datatype::{Run, copy_bytes, gather, scatter};
use crate::reduce::{Op, Reduction};
use crate::thresholds::SMALLEST_COMBINED;

/// What to do to some elements. Both pointers are to packed elements.
#[derive(Clone, Copy)]
pub struct Update {
    pub reduction: Reduction,
    pub operand: *const u8,
    pub previous: Option<*mut u8>,
}

impl Held<'_> {
    /// Combines `size` bytes at `operand` into one block, after copying that to `previous`.
    ///
    /// # Safety
    ///
    /// Each pointer has `size` bytes, except `operand` for `NoOp`. `size` is whole elements.
    #[inline]
    pub unsafe fn update_block(self, block: *mut u8, size: usize, update: Update) {
        let unit = update.reduction.scalar().size();
        let count = if size == unit { 1 } else { size / unit };
        // SAFETY: the caller's promise.
        unsafe { self.update_elements(block, size, count, update) }
    }

    /// As [`update_block`](Self::update_block), for a block that is known to have `count` elements.
    ///
    /// # Safety
    ///
    /// The same.
    #[inline(always)]
    pub unsafe fn update_elements(self, block: *mut u8, size: usize, count: usize, update: Update) {
        let Update { reduction, operand, previous } = update;
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(previous) = previous {
                copy_bytes(block, previous, size);
            }
            reduction.apply(block, operand, count);
        }
    }

    /// As [`update_block`](Self::update_block), for `runs` of `size` bytes in all.
    ///
    /// # Safety
    ///
    /// The same, and the runs are writable when counted from `base`.
    pub unsafe fn update_runs(
        self,
        base: *mut u8,
        runs: impl Iterator<Item = Run> + Clone,
        size: usize,
        update: Update,
    ) {
        if let Some(run) = runs.clone().next().filter(|run| run.len == size) {
            // SAFETY: the caller's promise.
            return unsafe { self.update_block(base.wrapping_offset(run.offset), size, update) };
        }
        let Update { reduction, operand, previous } = update;
        let unit = reduction.scalar().size();
        let is_long = |run: Run| run.len >= SMALLEST_COMBINED && run.len.is_multiple_of(unit);
        if previous.is_none() && runs.clone().all(is_long) {
            let mut operand = operand;
            for run in runs {
                let count = run.len / unit;
                for offset in run.offsets() {
                    // SAFETY: the caller's promise, and each block is whole elements.
                    unsafe { reduction.apply(base.wrapping_offset(offset), operand, count) };
                    operand = operand.wrapping_add(run.len);
                }
            }
            return;
        }
        let mut packed = Vec::<u8>::with_capacity(size);
        let packed = packed.as_mut_ptr();
        // SAFETY: the caller's promise, and `packed` is filled before it is read.
        unsafe {
            gather(base, runs.clone(), packed);
            if let Some(previous) = previous {
                copy_bytes(packed, previous, size);
            }
            if reduction.op() != Op::NoOp {
                reduction.apply(packed, operand, size / unit);
                scatter(packed, base, runs);
            }
        }
    }

    /// Stores `new` at `word` if that equals `expected`, and leaves what it held in `previous`.
    ///
    /// # Safety
    ///
    /// `word` and `previous` are writable for the length that both values have.
    #[inline]
    pub unsafe fn compare_swap(
        self,
        word: *mut u8,
        expected: &[u8],
        new: &[u8],
        previous: *mut u8,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            copy_bytes(word, previous, new.len());
            if std::slice::from_raw_parts(previous, new.len()) == expected {
                copy_bytes(new.as_ptr(), word, new.len());
            }
        }
    }
}
