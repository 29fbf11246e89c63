//! Accumulates and atomics.

use super::Epoch;
use crate::datatype::Datatype;
use crate::element::{Reducible, elements};
use crate::raw::{Location, Op, Operation, Result, Swap};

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
                None => {
                    self.window.issue(Operation::Accumulate { origin: data, result: None, to, op })
                }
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
        let (origin, result) = (elements(data), elements(&raw mut *previous));
        let to = self.same_shape(rank, offset, result)?;
        // SAFETY: the operand is read at once, and the epoch completes before `'env` ends.
        unsafe { self.window.issue(Operation::Accumulate { origin, result: Some(result), to, op }) }
    }

    /// Combines `value` into one element, and waits for what was there.
    #[inline]
    pub fn fetch_op(&self, rank: usize, offset: usize, value: T, op: Op) -> Result<T> {
        let mut previous = [T::zeroed()];
        let (operand, result) = ([value], elements(&raw mut previous));
        let (origin, to) = (elements(&operand), self.same_shape(rank, offset, result)?);
        // SAFETY: neither variable is used during the call.
        unsafe {
            self.window.perform(Operation::Accumulate { origin, result: Some(result), to, op })
        }?;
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
        let at = Location { rank, displacement: offset, count: 1, datatype: T::DATATYPE };
        // SAFETY: the variables are not used during the call.
        unsafe { self.window.perform(Operation::CompareSwap { swap, at }) }?;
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
        let (origin, to) = (origin.over(data)?, self.pattern(rank, offset, target)?);
        // SAFETY: the pattern lies in `data`, which is read before the call returns.
        unsafe { self.window.issue(Operation::Accumulate { origin, result: None, to, op }) }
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
        let origin = if op == Op::NoOp { elements::<T>(&[]) } else { origin.over(data)? };
        let (result, to) =
            (Some(result.over(&raw mut *previous)?), self.pattern(rank, offset, target)?);
        // SAFETY: the patterns lie in their slices. The operand is read at once, and the epoch
        // completes before `'env` ends.
        unsafe { self.window.issue(Operation::Accumulate { origin, result, to, op }) }
    }
}
