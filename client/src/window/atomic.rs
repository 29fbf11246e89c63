//! Accumulates and atomics.

use farwin_core::Result;
use farwin_core::datatype::Buffer;
use farwin_core::reduce::Op;
use farwin_core::window::Swap;

use super::Epoch;
use crate::{Datatype, Reducible};

/// Each element is updated atomically with respect to all of these calls, from every rank. Those
/// that one rank makes on one element are applied in order.
impl<'env, T: Reducible> Epoch<'env, T> {
    /// Starts to combine `data` into the elements of `rank` from `offset` on. `data` is free on
    /// return.
    #[inline]
    pub fn accumulate(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: &[T],
        op: Op,
    ) -> Result<()> {
        let data = elements(data);
        let to = self.same_shape(rank, offset, data)?;
        let rank = to.rank.filter(|_| op != Op::NoOp);
        let word = rank.and_then(|rank| self.window.direct(rank, offset, to.count, to.datatype));
        // SAFETY: the operand has the size of its target, and is read before the call returns.
        unsafe {
            match word.and_then(|word| word.update(op, data.address, None)) {
                Some(()) => Ok(()),
                None => self.window.accumulate(data, to, op),
            }
        }
    }

    /// As [`accumulate`](Self::accumulate), and starts to fill `previous` with what was there.
    ///
    /// With [`Op::NoOp`] it is an atomic get, and `data` is ignored.
    pub fn get_accumulate(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: &[T],
        previous: &'env mut [T],
        op: Op,
    ) -> Result<()> {
        let previous = elements(&raw mut *previous);
        let at = self.same_shape(rank, offset, previous)?;
        // SAFETY: the operand is read at once, and the epoch completes before `'env` ends.
        unsafe { self.window.get_accumulate(elements(data), previous, at, op) }
    }

    /// Combines `value` into one element, and waits for what was there.
    #[inline]
    pub fn fetch_op(&self, rank: usize, offset: usize, value: T, op: Op) -> Result<T> {
        let mut previous = [T::zeroed()];
        let (operand, result) = ([value], elements(&raw mut previous));
        let at = self.same_shape(rank, offset, result)?;
        // SAFETY: the access is complete before either variable is used again.
        self.completed(at.rank, unsafe {
            self.window.get_accumulate(elements(&operand), result, at, op)
        })?;
        Ok(previous[0])
    }

    /// Stores `new` in one element if that has the bits of `expected`, and waits for what was
    /// there. It is defined for integers and truth values.
    #[inline]
    pub fn compare_and_swap(&self, rank: usize, offset: usize, expected: T, new: T) -> Result<T> {
        let (rank, mut previous) = (self.admit(rank)?, T::zeroed());
        let swap = Swap {
            expected: (&raw const expected).cast(),
            new: (&raw const new).cast(),
            previous: (&raw mut previous).cast(),
        };
        // SAFETY: the access is complete before `previous` is used again.
        self.completed(rank, unsafe {
            self.window.compare_and_swap(swap, T::DATATYPE, rank, offset)
        })?;
        Ok(previous)
    }

    /// As [`accumulate`](Self::accumulate), from the pattern `origin` in `data` to the pattern
    /// `target` at `offset`. Both are made of one type of element, which need not be `T`.
    pub fn accumulate_typed(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        target: &Datatype,
        data: &[T],
        origin: &Datatype,
        op: Op,
    ) -> Result<()> {
        // SAFETY: the pattern lies in `data`, which is read before the call returns.
        unsafe {
            self.window.accumulate(origin.over(data)?, self.pattern(rank, offset, target)?, op)
        }
    }

    /// As [`get_accumulate`](Self::get_accumulate), on the pattern `target` at `offset`. The operand
    /// and the result each come with their own pattern.
    pub fn get_accumulate_typed(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        target: &Datatype,
        (data, origin): (&[T], &Datatype),
        (previous, result): (&'env mut [T], &Datatype),
        op: Op,
    ) -> Result<()> {
        let data = if op == Op::NoOp { elements::<T>(&[]) } else { origin.over(data)? };
        let (previous, at) =
            (result.over(&raw mut *previous)?, self.pattern(rank, offset, target)?);
        // SAFETY: the patterns lie in their slices. The operand is read at once, and the epoch
        // completes before `'env` ends.
        unsafe { self.window.get_accumulate(data, previous, at, op) }
    }
}

#[inline]
pub(super) fn elements<T: Reducible>(slice: *const [T]) -> Buffer<'static> {
    Buffer { address: slice.cast_mut().cast(), count: slice.len(), datatype: T::DATATYPE }
}
