//! Accumulates whose sides are each one block, and so need no walk of their datatypes.

use super::accumulate::Accumulation;
use super::{Target, Window};
use crate::Result;
use crate::control::{Guard, Update};
use crate::datatype::{Scalar, copy_bytes};
use crate::protocol::Destination;
use crate::reduce::{Op, Reduction};
use crate::transport::Span;
use crate::wire::Request;

/// How much of a mapped block is updated under one hold of its guard. Each hold stalls the
/// stream of stores, and an origin may have to wait for a whole one.
const MAPPED_PIECE: usize = 128 << 10;
/// From this size on, waiting for a transport to send an operand costs less than copying it.
const SMALLEST_IN_PLACE: usize = 128 << 10;

#[derive(Clone, Copy)]
struct Blocks {
    reduction: Reduction,
    /// Of the target's block in its memory.
    offset: isize,
    size: usize,
    operand: *mut u8,
    previous: Option<*mut u8>,
}

impl Accumulation<'_> {
    #[inline(always)]
    fn blocks(&self) -> Option<Blocks> {
        let &Self { access, reduction, operand, operand_size, result } = self;
        let is_whole = operand_size == access.size || reduction.op() == Op::NoOp;
        let offset = access.block().filter(|_| is_whole)?;
        let previous = result.map_or(Some(None), |result| result.block().map(Some))?;
        Some(Blocks { reduction, offset, size: access.size, operand: operand.block()?, previous })
    }
}

impl Blocks {
    /// Cuts them into whole elements of at most `limit` bytes.
    #[inline(always)]
    fn pieces(self, limit: usize) -> impl Iterator<Item = Self> {
        let step = match self.size <= limit {
            true => self.size,
            false => limit - limit % self.reduction.scalar().size(),
        };
        let starts = std::iter::successors(Some(0), move |done| Some(done + step));
        starts.take_while(move |&done| done < self.size).map(move |done| Self {
            offset: self.offset + done as isize,
            size: step.min(self.size - done),
            operand: self.operand.wrapping_add(done),
            previous: self.previous.map(|previous| previous.wrapping_add(done)),
            ..self
        })
    }
}

impl Window {
    /// Says whether `work` is of this kind, and so has been done or started.
    ///
    /// # Safety
    ///
    /// As for [`get_accumulate`](Self::get_accumulate).
    #[inline(always)]
    pub(super) unsafe fn accumulate_block(&self, work: Accumulation<'_>) -> Result<bool> {
        let (Some(blocks), target) = (work.blocks(), work.access.target) else { return Ok(false) };
        let is_one = blocks.size == blocks.reduction.scalar().size();
        // SAFETY: the caller's promise.
        unsafe {
            match target.mapped.zip(target.control) {
                Some((memory, control)) if is_one => {
                    self.update_element(target, &control.guard, memory, blocks)?
                }
                // A result may be the operand too, which takes a stage.
                Some((memory, control)) if blocks.previous.is_none() => {
                    self.update_array(target, &control.guard, memory, blocks)?
                }
                None if blocks.reduction.op() != Op::NoOp => self.send_update(target, blocks)?,
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// # Safety
    ///
    /// As for [`accumulate_block`](Self::accumulate_block), and every side has one element.
    #[inline(always)]
    unsafe fn update_element(
        &self,
        target: &Target,
        guard: &Guard,
        memory: Span,
        Blocks { reduction, offset, size, operand, previous }: Blocks,
    ) -> Result<()> {
        // The operand is copied first, since programs fetch into the variable that they add.
        let mut copy = [0; Scalar::MAX_SIZE];
        // SAFETY: the caller's promise.
        unsafe {
            if reduction.op() != Op::NoOp {
                copy_bytes(operand, copy.as_mut_ptr(), size);
            }
            let update = Update { reduction, operand: copy.as_ptr(), previous };
            let element = memory.start.wrapping_offset(offset);
            self.hold(target, guard)?.update_elements(element, size, 1, update);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`accumulate_block`](Self::accumulate_block).
    unsafe fn update_array(
        &self,
        target: &Target,
        guard: &Guard,
        memory: Span,
        blocks: Blocks,
    ) -> Result<()> {
        for Blocks { reduction, offset, size, operand, previous } in blocks.pieces(MAPPED_PIECE) {
            let (piece, update) =
                (memory.start.wrapping_offset(offset), Update { reduction, operand, previous });
            // SAFETY: the caller's promise.
            unsafe { self.hold(target, guard)?.update_block(piece, size, update) };
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`accumulate_block`](Self::accumulate_block).
    unsafe fn send_update(&self, target: &Target, blocks: Blocks) -> Result<()> {
        let _call = self.call("accumulate").enter();
        let state = &mut self.engine().lock();
        let limit = state.links.payload_limit(target.peer);
        let region = target.region.as_ref().filter(|_| blocks.size >= SMALLEST_IN_PLACE);
        let mut last = 0;
        let sent = blocks.pieces(limit).try_for_each(|piece| {
            let Blocks { reduction, offset, size, operand, previous } = piece;
            let (fetch, data) = (previous.is_some(), Span { start: operand, len: size });
            let request = Request::AccumulateBlock { reduction, fetch, offset, data: &[] };
            // SAFETY: the caller's promise lasts until the answer has arrived, and covers the
            // wait below, which is made whatever happens here.
            unsafe {
                let answer = previous.map(|previous| Destination::block(previous, size));
                let Some(region) = region else {
                    return self.request_from(state, target, request, data, answer);
                };
                let way = (target, region.link);
                last = last.max(self.request_in_place(state, way, request, data, answer)?);
            }
            Ok(())
        });
        sent.and(region.map_or(Ok(()), |region| self.await_transfers(state, region.link, last)))
    }
}
