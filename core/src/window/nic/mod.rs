//! The NIC's atomicity domain: aligned 64-bit integers, updated by the target's device for every
//! rank, the owner included.
//!
//! Each call waits for its atomics, which keeps those of one origin in order.

use std::ptr::NonNull;

use super::access::Access;
use super::accumulate::Accumulation;
use super::{Region, Target, Window};
use crate::Result;
use crate::datatype::{Buffer, Datatype, Scalar, gather, scatter};
use crate::engine::{Locked, State};
use crate::reduce::{Op, Reduction};
use crate::transport::{Atomic, Remote};

const WORD: usize = size_of::<u64>();
/// How many words are in flight together.
const BATCH: usize = 64;

/// Where the device leaves the words that it fetches.
///
/// A wait that times out closes the link to another rank, but not this rank's own. So the words are
/// not on the stack, and only a wait that has succeeded frees them.
struct Fetched<const N: usize>(NonNull<[u64; N]>);

impl<const N: usize> Fetched<N> {
    fn new() -> Self {
        Self(Box::leak(Box::new([0; N])).into())
    }

    fn slot(&self, index: usize) -> *mut u64 {
        self.0.as_ptr().cast::<u64>().wrapping_add(index)
    }

    /// # Safety
    ///
    /// Every atomic that was given a slot has completed.
    unsafe fn take(self) -> [u64; N] {
        // SAFETY: the caller's promise, and this is the box that `new` leaked.
        *unsafe { Box::from_raw(self.0.as_ptr()) }
    }
}

impl Target {
    /// The region through which elements of this type are updated, if the NIC does that.
    #[inline]
    pub(super) fn nic_region(&self, scalar: Scalar) -> Option<&Region> {
        self.nic.as_deref().filter(|_| matches!(scalar, Scalar::I64 | Scalar::U64))
    }

    pub(super) fn is_word_aligned(&self, offset: isize) -> bool {
        self.address.wrapping_add_signed(offset).is_multiple_of(WORD)
    }
}

impl Window {
    /// # Safety
    ///
    /// As for [`get_accumulate`](Self::get_accumulate).
    pub(super) unsafe fn accumulate_by_nic(
        &self,
        region: &Region,
        work: Accumulation<'_>,
    ) -> Result<()> {
        let _call = self.call("accumulate").enter();
        let Accumulation { access, operand, operand_size, result, .. } = work;
        if let (WORD, WORD, Op::Sum) = (access.size, operand_size, work.reduction.op())
            && let Some(offset) = access.block().filter(|&it| access.target.is_word_aligned(it))
            && let (Some(addend), Some(previous)) =
                (operand.block(), result.and_then(|it| it.block()))
        {
            // SAFETY: the caller's promise, and each side is one word.
            unsafe {
                let add = Atomic::FetchAdd(addend.cast::<u64>().read_unaligned());
                let found = self.atomic(access.target, region, offset, add)?;
                previous.cast::<u64>().write_unaligned(found);
            }
            return Ok(());
        }
        let total = if result.is_some() { access.size } else { operand_size };
        let fetch = Reduction::new(Op::NoOp, work.reduction.scalar())?;
        let mut words = access.cursor();
        let mut operands = operand.cursor();
        let mut results = result.map(|result| (result.address, result.cursor()));
        for done in (0..total).step_by(BATCH * WORD) {
            let size = (total - done).min(BATCH * WORD);
            let (mut values, fetched) = ([0u64; BATCH], Fetched::<BATCH>::new());
            // SAFETY: the caller's promise, and `values` has room.
            unsafe { gather(operand.address, operands.take(size), values.as_mut_ptr().cast()) };
            let mut last = 0;
            let posted = (0..size / WORD).try_for_each(|index| {
                let offset = words.next(WORD).map_or(0, |word| word.offset);
                let reduction =
                    if done + index * WORD < operand_size { work.reduction } else { fetch };
                // SAFETY: the slot is freed only once the atomic has completed.
                let count = unsafe {
                    self.update_word(
                        region,
                        access,
                        offset,
                        reduction,
                        values[index],
                        fetched.slot(index),
                    )
                }?;
                last = last.max(count);
                Ok(())
            });
            posted.and(self.await_transfers(&mut self.engine().lock(), region.link, last))?;
            // SAFETY: the wait has succeeded.
            let previous = unsafe { fetched.take() };
            if let Some((base, cursor)) = &mut results {
                // SAFETY: the caller's promise, and `previous` has `size` bytes.
                unsafe { scatter(previous.as_ptr().cast(), *base, cursor.take(size)) };
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `previous` is writable for a word, and `values` has two.
    pub(super) unsafe fn compare_and_swap_by_nic(
        &self,
        target: &Target,
        region: &Region,
        offset: isize,
        values: &[u8],
        previous: *mut u8,
    ) -> Result<()> {
        let _call = self.call("compare-and-swap").enter();
        let [expected, new] = bytemuck::pod_read_unaligned(values);
        let found = self.atomic(target, region, offset, Atomic::CompareSwap { expected, new })?;
        // SAFETY: the caller's promise.
        unsafe { previous.cast::<u64>().write_unaligned(found) };
        Ok(())
    }

    /// Gives the link's count at which `previous` is filled.
    ///
    /// # Safety
    ///
    /// Any thread may write `previous` until then.
    unsafe fn update_word(
        &self,
        region: &Region,
        access: Access<'_>,
        offset: isize,
        reduction: Reduction,
        value: u64,
        previous: *mut u64,
    ) -> Result<u64> {
        let target = access.target;
        if !target.is_word_aligned(offset) {
            // No rank can give this word to the device, so all of them give it to the CPU.
            let datatype = &Datatype::scalar(reduction.scalar());
            let access = Access { offset, count: 1, datatype, size: WORD, ..access };
            let operand_size = if reduction.op() == Op::NoOp { 0 } else { WORD };
            let (operand, result) = (
                Buffer::bytes((&raw const value).cast(), WORD),
                Some(Buffer::bytes(previous.cast(), WORD)),
            );
            // SAFETY: the caller's promise lasts beyond the wait.
            let sent = unsafe {
                self.accumulate_by_cpu(Accumulation {
                    access,
                    reduction,
                    operand,
                    operand_size,
                    result,
                })
            };
            return sent.and(self.await_buffers(access.rank)).map(|()| 0);
        }
        if let Op::Sum | Op::NoOp = reduction.op() {
            let add = Atomic::FetchAdd(if reduction.op() == Op::Sum { value } else { 0 });
            // SAFETY: the caller's promise.
            return unsafe {
                self.post_atomic(&mut self.engine().lock(), target, region, offset, add, previous)
            };
        }
        let mut expected = 0u64;
        loop {
            let mut new = expected.to_ne_bytes();
            reduction.combine(&mut new, &value.to_ne_bytes());
            let found = self.atomic(
                target,
                region,
                offset,
                Atomic::CompareSwap { expected, new: u64::from_ne_bytes(new) },
            )?;
            if std::mem::replace(&mut expected, found) == found {
                // SAFETY: the caller's promise.
                unsafe { previous.write(found) };
                return Ok(0);
            }
        }
    }

    fn atomic(
        &self,
        target: &Target,
        region: &Region,
        offset: isize,
        atomic: Atomic,
    ) -> Result<u64> {
        let (fetched, mut state) = (Fetched::<1>::new(), self.engine().lock());
        // SAFETY: the slot is freed only once the atomic has completed.
        let count = unsafe {
            self.post_atomic(&mut state, target, region, offset, atomic, fetched.slot(0))
        }?;
        self.await_transfers(&mut state, region.link, count)?;
        // SAFETY: the wait has succeeded.
        Ok(unsafe { fetched.take() }[0])
    }

    /// # Safety
    ///
    /// Any thread may write `previous` until the count that this gives has completed.
    unsafe fn post_atomic(
        &self,
        state: &mut Locked<'_>,
        target: &Target,
        region: &Region,
        offset: isize,
        atomic: Atomic,
        previous: *mut u64,
    ) -> Result<u64> {
        self.await_lock(state, target)?;
        let at = Remote { key: &region.key, offset: offset as u64 };
        self.engine().wait(state, |State { links, protocol, .. }| {
            protocol.roster.check_serves(target.peer)?;
            // SAFETY: the caller's promise.
            Ok(links.try_post(region.link, |transport| unsafe {
                transport.atomic(target.peer, atomic, at, previous)
            }))
        })
    }
}

#[cfg(test)]
mod tests;
