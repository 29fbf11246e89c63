//! Accumulates and atomics: by this thread on mapped memory, and otherwise by the target's CPU or NIC.

use farwin_engine::Evidence;
use farwin_engine::control::{Guard, Held, Stuck, Update};
use farwin_engine::datatype::{Buffer, Cursor, Datatype, RunList, Scalar, Stream, copy_bytes};
use farwin_engine::origin::{Access, Change, CompareSwap, NicUpdate, Unposted};
use farwin_engine::reduce::{Op, Reduction};
use farwin_engine::thresholds::{GUARDED_BATCH, GUARDED_BLOCK, MAX_QUEUED};
use farwin_engine::wire::{Refusal, Runs};
use farwin_engine::{Error, Result, ensure, error};

use super::access::{Handing, Submitted, Swap, Waiter};
use super::completion::Completion;
use super::site::{Location, Site, check_fits};
use super::traffic::Kind;
use super::{Target, Window};

/// A checked accumulate.
#[derive(Clone, Copy)]
struct Accumulation<'a> {
    site: Site<'a>,
    reduction: Reduction,
    operand: Buffer<'a>,
    /// The bytes of `operand`. The target's bytes beyond them are only fetched.
    operand_size: usize,
    result: Option<Buffer<'a>>,
}

impl Window {
    /// # Safety
    ///
    /// That of the call which has this `waiter`.
    #[inline(always)]
    pub(super) unsafe fn accumulate(
        &self,
        operand: Buffer<'_>,
        result: Option<Buffer<'_>>,
        to: Location<'_>,
        op: Op,
        waiter: Waiter,
    ) -> Result<Option<Submitted<'_>>> {
        let is_fetch = op == Op::NoOp;
        ensure!(
            result.is_some() || !is_fetch,
            Op,
            "the operation NoOp is only for calls that fetch"
        );
        let operand = if is_fetch { Buffer::bytes(std::ptr::null(), 0) } else { operand };
        let Some(site) = self.locate(to)? else { return Ok(None) };
        let operand_size = operand.size()?;
        check_fits("origin", operand_size, "target", site.size)?;
        if let Some(result) = result {
            check_fits("target", site.size, "result", result.size()?)?;
        }
        if site.size == 0 {
            return self.admit(&site, Kind::Atomic, 0).map(|()| None);
        }
        let scalar =
            common_element(to.datatype, [Some(operand).filter(|_| operand_size > 0), result])?;
        let reduction = Reduction::new(op, scalar)?;
        let work = Accumulation { site, reduction, operand, operand_size, result };
        self.admit(&site, Kind::Atomic, site.size)?;
        // SAFETY: the caller's promise, and the access is checked.
        unsafe {
            match site.mapped() {
                _ if site.target.updates_by_nic(scalar) => self.accumulate_by_nic(&work, waiter),
                Some(memory) => self.accumulate_mapped(&work, memory).map(|()| None),
                None => self.accumulate_remotely(&work, waiter),
            }
        }
    }

    /// # Safety
    ///
    /// That of the call which has this `waiter`.
    #[inline]
    pub(super) unsafe fn compare_and_swap(
        &self,
        swap: Swap,
        at: Location<'_>,
        waiter: Waiter,
    ) -> Result<Option<Submitted<'_>>> {
        let is_one =
            |it: &Scalar| it.is_comparable() && (at.count, it.size()) == (1, at.datatype.size());
        let scalar = at.datatype.element().filter(is_one).ok_or_else(|| {
            error!(Type, "compare-and-swap takes one integer, truth value or byte")
        })?;
        let Some(site) = self.locate(at)? else { return Ok(None) };
        let offset =
            site.block().ok_or_else(|| error!(Type, "compare-and-swap takes a contiguous type"))?;
        self.admit(&site, Kind::Atomic, site.size)?;

        // The values are copied first, since programs fetch into the variable that they compare.
        let (size, target, mut values) = (site.size, site.target, [0; 2 * Scalar::MAX_SIZE]);
        // SAFETY: the caller's promise.
        let previous = unsafe {
            copy_bytes(swap.expected, values.as_mut_ptr(), size);
            copy_bytes(swap.new, values[size..].as_mut_ptr(), size);
            Stream::block(swap.previous, size)
        };
        let handing =
            Handing { call: "compare-and-swap", waiter, slack: MAX_QUEUED, is_urgent: false };
        if target.updates_by_nic(scalar) {
            let [expected, new] = bytemuck::pod_read_unaligned(&values[..2 * size]);
            let (change, place) = (Change::Swap { expected, new }, (site.place(), target.address));
            let update = NicUpdate::new(change, place, 1, Stream::empty(), previous);
            return self.hand_over(
                target,
                &mut Unposted::new(update),
                Handing { slack: 0, ..handing },
            );
        }
        let Some(memory) = target.mapped else {
            self.check_writable()?;
            let swap = &mut Unposted::new(CompareSwap { offset, values, previous });
            return self.hand_over(target, swap, handing);
        };
        let ((expected, new), word) = (values.split_at(size), memory.start.wrapping_offset(offset));
        // SAFETY: the caller's promise, and the access is checked.
        unsafe { self.hold(target)?.compare_swap(word, expected, &new[..size], swap.previous) };
        Ok(None)
    }

    /// # Safety
    ///
    /// As for [`Access::accumulate`].
    #[inline(never)]
    unsafe fn accumulate_remotely(
        &self,
        &Accumulation { site, reduction, operand, result, .. }: &Accumulation<'_>,
        waiter: Waiter,
    ) -> Result<Option<Submitted<'_>>> {
        if reduction.op() != Op::NoOp {
            self.check_writable()?;
        }
        // SAFETY: the caller's promise. Without a request, the call returns once it is posted.
        let access = unsafe { Access::accumulate(reduction, operand, result, site.place()) }?;
        let access = &mut Unposted::new(access);
        access.adjust(|it| it.is_confirmed = waiter == Waiter::Request(Completion::Remote));
        let handing = Handing { call: "accumulate", waiter, slack: 0, is_urgent: false };
        self.hand_over(site.target, access, handing)
    }

    /// # Safety
    ///
    /// As for [`Access::accumulate`].
    #[inline(never)]
    unsafe fn accumulate_by_nic(
        &self,
        &Accumulation { site, reduction, operand, operand_size, result }: &Accumulation<'_>,
        waiter: Waiter,
    ) -> Result<Option<Submitted<'_>>> {
        let words = if result.is_some() { site.size } else { operand_size } / size_of::<u64>();
        // SAFETY: the caller's promise. Without a request, the call returns once it is complete.
        let (operand, result) = unsafe {
            (Stream::new(operand)?, result.map_or(Ok(Stream::empty()), |it| Stream::new(it))?)
        };
        let place = (site.place(), site.target.address);
        let update = NicUpdate::new(Change::Combine(reduction), place, words, operand, result);
        let handing = Handing { call: "accumulate", waiter, slack: 0, is_urgent: false };
        self.hand_over(site.target, &mut Unposted::new(update), handing)
    }

    /// # Safety
    ///
    /// The buffers are valid during the call, and `memory` is the site.
    #[inline(always)]
    unsafe fn accumulate_mapped(&self, work: &Accumulation<'_>, memory: Buffer<'_>) -> Result<()> {
        let &Accumulation { site, reduction, operand, operand_size, result } = work;
        let (size, unit) = (site.size, reduction.scalar().size());
        let is_whole = operand_size == size || reduction.op() == Op::NoOp;
        let previous =
            result.map_or(Some(None), |it| it.block().filter(|_| size == unit).map(Some));
        let (Some(block), Some(mut operand), Some(previous), true) =
            (memory.block(), operand.block(), previous, is_whole)
        else {
            // SAFETY: the caller's promise.
            return unsafe { self.accumulate_staged(work, memory) };
        };
        let mut copy = [0; Scalar::MAX_SIZE];
        // SAFETY: the caller's promise, and each piece is whole elements.
        unsafe {
            // Programs fetch into the variable that they add.
            if previous.is_some() {
                copy_bytes(operand, copy.as_mut_ptr(), operand_size);
                operand = copy.as_mut_ptr();
            }
            let step =
                if size <= GUARDED_BLOCK { size } else { GUARDED_BLOCK - GUARDED_BLOCK % unit };
            let mut done = 0;
            while done < size {
                let update = Update { reduction, operand: operand.wrapping_add(done), previous };
                self.hold(site.target)?.update_block(
                    block.add(done),
                    step.min(size - done),
                    update,
                );
                done += step;
            }
        }
        Ok(())
    }

    /// For data that has gaps, and for arrays that are fetched, whose result may be the operand.
    ///
    /// # Safety
    ///
    /// As for [`accumulate_mapped`](Self::accumulate_mapped).
    #[inline(never)]
    unsafe fn accumulate_staged(&self, work: &Accumulation<'_>, memory: Buffer<'_>) -> Result<()> {
        let &Accumulation { site, reduction, operand, operand_size, result } = work;
        // SAFETY: the caller's promise.
        let (mut source, mut sink) =
            unsafe { (Stream::new(operand)?, result.map(|it| Stream::new(it)).transpose()?) };
        let (mut cursor, mut runs) =
            (Cursor::new(memory.datatype, memory.count, 0), RunList::new());
        let only_fetched = if result.is_some() { site.size - operand_size } else { 0 };
        let (fetch, unit) =
            (Reduction::new(Op::NoOp, reduction.scalar())?, reduction.scalar().size());
        let (mut packed, mut fetched) = (Vec::new(), Vec::new());
        for (reduction, mut left) in [(reduction, operand_size), (fetch, only_fetched)] {
            while left > 0 {
                let size = cursor.batch(&mut runs, unit, left, GUARDED_BATCH, Runs::ENCODED_RUN);
                left -= size;
                let operand = if reduction.op() == Op::NoOp {
                    std::ptr::null_mut()
                } else if source.as_block().is_some() {
                    source.take_block(size).start
                } else {
                    packed.resize(size, 0);
                    source.read(&mut packed);
                    packed.as_mut_ptr()
                };
                let previous = sink.is_some().then(|| {
                    fetched.resize(size, 0);
                    fetched.as_mut_ptr()
                });
                let (held, update) =
                    (self.hold(site.target)?, Update { reduction, operand, previous });
                // SAFETY: the caller's promise, and the runs are `size` bytes of whole elements.
                unsafe { held.update_runs(memory.address, runs.iter().copied(), size, update) };
                sink.iter_mut().for_each(|sink| sink.write(&fetched));
            }
        }
        Ok(())
    }

    /// Takes the guard of a target that is mapped.
    #[inline(always)]
    fn hold<'a>(&self, target: &'a Target) -> Result<Held<'a>> {
        let control = target.control.as_ref().expect("mapped memory has its control block");
        let held = control.guard.try_hold(self.engine.me());
        let held = held.map_or_else(|| self.wait_for(target, &control.guard), Ok)?;
        if control.is_revoked() { Err(target.revoked()) } else { Ok(held) }
    }

    #[cold]
    fn wait_for<'a>(&self, target: &Target, guard: &'a Guard) -> Result<Held<'a>> {
        let (engine, timeout) = (&self.engine, self.profile.promises.lock().timeout);
        engine.updater.wait_for(guard, timeout).map_err(|Stuck { holder, is_silent }| {
            if is_silent {
                self.liveness.note_gone(holder);
                let state = &mut engine.lock();
                engine.cut_off(state, holder, Stuck::CAUSE, Evidence::Verdict);
                state.protocol.peers.note_told(holder);
            }
            Refusal::Guarded { by: holder }.explain(target.path.peer)
        })
    }
}

impl Target {
    #[inline(always)]
    fn updates_by_nic(&self, scalar: Scalar) -> bool {
        self.path.nic.is_some() && matches!(scalar, Scalar::I64 | Scalar::U64)
    }
}

/// The one scalar that the target's datatype and those of `locals` are made of.
#[inline(always)]
fn common_element(target: &Datatype, locals: [Option<Buffer<'_>>; 2]) -> Result<Scalar> {
    #[cold]
    fn mismatch(target: Option<Scalar>, local: Option<Scalar>) -> Error {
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
