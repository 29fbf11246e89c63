//! Accumulates and atomics, applied by the CPUs of the target's host.

use super::access::{Access, Batches, Location, check_fits};
use super::{Target, Window};
use crate::control::{Guard, Held, Stuck, Update};
use crate::datatype::{Buffer, Cursor, Datatype, Scalar, copy_bytes, gather, scatter};
use crate::engine::Evidence;
use crate::inspect::Operation;
use crate::protocol::Destination;
use crate::reduce::{Op, Reduction};
use crate::wire::{Refusal, Request, Runs};
use crate::{Result, ensure, error};

/// How much of a mapped target is updated under one hold of its guard.
const MAPPED_BATCH: usize = 32 << 10;

/// A checked accumulate.
#[derive(Clone, Copy)]
pub(super) struct Accumulation<'a> {
    pub access: Access<'a>,
    pub reduction: Reduction,
    pub operand: Buffer<'a>,
    /// The bytes of `operand`. The target's bytes beyond them are only fetched.
    pub operand_size: usize,
    pub result: Option<Buffer<'a>>,
}

/// The values of a compare-and-swap, each of the size of its scalar.
#[derive(Clone, Copy, Debug)]
pub struct Swap {
    /// The value to look for. It is read before the call returns.
    pub expected: *const u8,
    /// The value to store. It is read before the call returns.
    pub new: *const u8,
    /// Gets what was there.
    pub previous: *mut u8,
}

/// The sides of an accumulation, at the point that it has reached.
struct Walk<'a> {
    target: Batches<'a>,
    operand: Cursor<'a>,
    result: Option<(*mut u8, Cursor<'a>)>,
}

impl Window {
    /// Combines `origin` into `to`, each element atomically.
    ///
    /// # Safety
    ///
    /// `origin` is readable. It is free on return.
    #[inline]
    pub unsafe fn accumulate(&self, origin: Buffer<'_>, to: Location<'_>, op: Op) -> Result<()> {
        ensure!(op != Op::NoOp, Op, "the operation NoOp is only for calls that fetch");
        // SAFETY: the caller's promise.
        unsafe { self.update(origin, None, to, op) }
    }

    /// As [`accumulate`](Self::accumulate), and fetches what was there into `result`. With
    /// `NoOp`, `origin` is ignored.
    ///
    /// # Safety
    ///
    /// The same, and any thread may write `result` until the access is locally complete.
    #[inline]
    pub unsafe fn get_accumulate(
        &self,
        origin: Buffer<'_>,
        result: Buffer<'_>,
        to: Location<'_>,
        op: Op,
    ) -> Result<()> {
        let origin = if op == Op::NoOp { Buffer::bytes(std::ptr::null(), 0) } else { origin };
        // SAFETY: the caller's promise.
        unsafe { self.update(origin, Some(result), to, op) }
    }

    /// Atomically replaces one element if it has the expected value, and fetches what was there.
    ///
    /// # Safety
    ///
    /// The values are readable, and any thread may write `previous` until the access is locally
    /// complete.
    #[inline]
    pub unsafe fn compare_and_swap(
        &self,
        swap: Swap,
        datatype: &Datatype,
        rank: Option<usize>,
        displacement: usize,
    ) -> Result<()> {
        let scalar = datatype
            .element()
            .filter(|scalar| scalar.is_comparable() && scalar.size() == datatype.size());
        let scalar = scalar.ok_or_else(|| {
            error!(Type, "compare-and-swap takes one integer, truth value or byte")
        })?;
        let Some(access) = self.locate(Location { rank, displacement, count: 1, datatype })? else {
            return Ok(());
        };
        let offset = access
            .block()
            .ok_or_else(|| error!(Type, "compare-and-swap takes a contiguous type"))?;
        self.admit(&access)?;
        self.meter.count(access.rank, Operation::Atomic, access.size);

        // The values are copied first, since programs fetch into the variable that they compare.
        let (size, target) = (access.size, access.target);
        let mut values = [0; 2 * Scalar::MAX_SIZE];
        let values = &mut values[..2 * size];
        // SAFETY: the caller's promise, and the access is checked.
        unsafe {
            copy_bytes(swap.expected, values.as_mut_ptr(), size);
            copy_bytes(swap.new, values[size..].as_mut_ptr(), size);
            if let Some(region) =
                target.nic_region(scalar).filter(|_| target.is_word_aligned(offset))
            {
                return self.compare_and_swap_by_nic(target, region, offset, values, swap.previous);
            }
            if let (Some(memory), Some(control)) = (target.mapped, target.control) {
                let (expected, new) = values.split_at(size);
                let word = memory.start.wrapping_offset(offset);
                self.hold(target, &control.guard)?.compare_swap(word, expected, new, swap.previous);
                return Ok(());
            }
            let _call = self.call("compare-and-swap").enter();
            let answer = Destination::block(swap.previous, size);
            self.request_with(
                &mut self.engine().lock(),
                target,
                Request::CompareSwap { offset, values },
                0,
                |_| {},
                Some(answer),
            )
        }
    }

    /// # Safety
    ///
    /// As for [`get_accumulate`](Self::get_accumulate).
    #[inline(always)]
    unsafe fn update(
        &self,
        operand: Buffer<'_>,
        result: Option<Buffer<'_>>,
        to: Location<'_>,
        op: Op,
    ) -> Result<()> {
        let Some(access) = self.locate(to)? else { return Ok(()) };
        let operand_size = operand.size()?;
        check_fits("origin", operand_size, "target", access.size)?;
        if let Some(result) = result {
            check_fits("target", access.size, "result", result.size()?)?;
        }
        if access.size == 0 {
            let admitted = self.admit(&access);
            return admitted.map(|()| self.meter.count(access.rank, Operation::Atomic, 0));
        }
        let scalar =
            common_element(to.datatype, [Some(operand).filter(|_| operand_size > 0), result])?;
        let work = Accumulation {
            access,
            reduction: Reduction::new(op, scalar)?,
            operand,
            operand_size,
            result,
        };
        self.admit(&access)?;
        self.meter.count(access.rank, Operation::Atomic, access.size);
        // SAFETY: the caller's promise, and the access is checked.
        unsafe {
            match access.target.nic_region(scalar) {
                Some(region) => self.accumulate_by_nic(region, work),
                None if self.accumulate_block(work)? => Ok(()),
                None => self.accumulate_by_cpu(work),
            }
        }
    }

    #[inline(always)]
    pub(super) fn hold<'a>(&self, target: &Target, guard: &'a Guard) -> Result<Held<'a>> {
        let held =
            guard.try_hold(self.engine().me()).map_or_else(|| self.wait_for(target, guard), Ok)?;
        match target.control.is_some_and(|control| control.is_revoked()) {
            true => Err(target.revoked()),
            false => Ok(held),
        }
    }

    #[cold]
    fn wait_for<'a>(&self, target: &Target, guard: &'a Guard) -> Result<Held<'a>> {
        let (engine, timeout) = (self.engine(), self.profile.promises.lock().timeout);
        engine.updater.wait_for(guard, timeout).map_err(|Stuck { holder, is_silent }| {
            if is_silent {
                self.fates.note_gone(holder);
                let state = &mut engine.lock();
                engine.cut_off(state, holder, Stuck::CAUSE, Evidence::Verdict);
                state.protocol.roster.note_told(holder);
            }
            Refusal::Guarded { by: holder }.explain(target.peer)
        })
    }

    /// # Safety
    ///
    /// As for [`get_accumulate`](Self::get_accumulate).
    pub(super) unsafe fn accumulate_by_cpu(&self, work: Accumulation<'_>) -> Result<()> {
        let Accumulation { access, reduction, operand, operand_size, result } = work;
        let target = access.target;
        let _call = self.call("accumulate").enter();
        let mut state = target.mapped.is_none().then(|| self.engine().lock());
        let limit =
            state.as_mut().map_or(MAPPED_BATCH, |state| state.links.payload_limit(target.peer));
        let mut walk = Walk {
            target: access.batches(reduction.scalar().size(), limit),
            operand: operand.cursor(),
            result: result.map(|result| (result.address, result.cursor())),
        };
        let only_fetched = if result.is_some() { access.size - operand_size } else { 0 };
        let fetch = Reduction::new(Op::NoOp, reduction.scalar())?;
        let mut stage = Vec::new();
        for (reduction, mut left) in [(reduction, operand_size), (fetch, only_fetched)] {
            while left > 0 {
                let size = walk.target.advance(left);
                left -= size;
                let operand_size = if reduction.op() == Op::NoOp { 0 } else { size };
                let Some(state) = &mut state else {
                    // SAFETY: the caller's promise.
                    unsafe {
                        self.update_mapped_batch(work, reduction, &mut walk, size, &mut stage)
                    }?;
                    continue;
                };
                let runs = Runs::Listed(&walk.target.runs);
                let request =
                    Request::Accumulate { reduction, fetch: result.is_some(), runs, data: &[] };
                // SAFETY: the caller's promise lasts until the answer has arrived.
                let answer = walk.result.as_mut().map(|(base, cursor)| unsafe {
                    Destination::new(*base, cursor.take(size).collect())
                });
                // SAFETY: the caller's promise, and `data` has `operand_size` bytes.
                let fill = |data: &mut [u8]| unsafe {
                    gather(operand.address, walk.operand.take(operand_size), data.as_mut_ptr())
                };
                self.request_with(state, target, request, operand_size, fill, answer)?;
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`get_accumulate`](Self::get_accumulate), and the walk is at a batch of `size` bytes.
    unsafe fn update_mapped_batch(
        &self,
        work: Accumulation<'_>,
        reduction: Reduction,
        walk: &mut Walk<'_>,
        size: usize,
        stage: &mut Vec<u8>,
    ) -> Result<()> {
        let target = work.access.target;
        let (Some(memory), Some(control)) = (target.mapped, target.control) else { return Ok(()) };
        let in_place = work.operand.block().is_some();
        if !in_place || walk.result.is_some() {
            stage.reserve(2 * size);
        }
        let (packed_operand, previous) =
            (stage.as_mut_ptr(), stage.as_mut_ptr().wrapping_add(size));
        let mut pieces = walk.operand.take(if reduction.op() == Op::NoOp { 0 } else { size });
        // SAFETY: the caller's promise. Each half of the stage is filled before it is read.
        unsafe {
            let operand = if in_place {
                work.operand.address.wrapping_offset(pieces.next().map_or(0, |block| block.offset))
            } else {
                gather(work.operand.address, pieces, packed_operand);
                packed_operand
            };
            let update =
                Update { reduction, operand, previous: walk.result.is_some().then_some(previous) };
            self.hold(target, &control.guard)?.update_runs(
                memory.start,
                walk.target.runs.iter().copied(),
                size,
                update,
            );
            if let Some((base, cursor)) = &mut walk.result {
                scatter(previous, *base, cursor.take(size));
            }
        }
        Ok(())
    }
}

/// The one scalar that the target's datatype and those of `locals` are made of.
#[inline(always)]
fn common_element(target: &Datatype, locals: [Option<Buffer<'_>>; 2]) -> Result<Scalar> {
    #[cold]
    fn mismatch(target: Option<Scalar>, local: Option<Scalar>) -> crate::Error {
        match (target, local) {
            (Some(target), Some(local)) => {
                error!(Type, "the target's elements are {target:?}, but the origin's are {local:?}")
            }
            _ => error!(Type, "an accumulate needs datatypes whose elements all have one type"),
        }
    }
    let element = target.element();
    match locals.into_iter().flatten().find(|local| local.datatype.element() != element) {
        Some(local) => Err(mismatch(element, local.datatype.element())),
        None => element.ok_or_else(|| mismatch(None, None)),
    }
}
