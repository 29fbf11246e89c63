//! Put, get and the accumulates. Nothing here locks or allocates unless it makes a request.

use std::cell::Cell;

use farwin::raw::Buffer;
use farwin::raw::Op;
use farwin::raw::{Completion, Location, Operation, Swap};

use super::shortcuts;
use crate::abi::*;
use crate::arguments::{Address, Integer, rank_or_nobody};
use crate::error::Result;
use crate::handler::Subject;

#[inline(always)]
pub fn put(
    origin: Address,
    origin_count: impl Integer,
    origin_type: DatatypeHandle,
    rank: i32,
    displacement: isize,
    count: impl Integer,
    datatype: DatatypeHandle,
    win: WinHandle,
) -> Result {
    let sides = [(origin_count.wide(), origin_type), (count.wide(), datatype)];
    unless_done(shortcuts::put(origin, sides, (win, rank, displacement)), move || {
        issue(win, || {
            Origin::of(origin, origin_count, origin_type).put(location(
                rank,
                displacement,
                count,
                datatype,
            )?)
        })
    })
}

#[inline(always)]
pub fn get(
    origin: Address,
    origin_count: impl Integer,
    origin_type: DatatypeHandle,
    rank: i32,
    displacement: isize,
    count: impl Integer,
    datatype: DatatypeHandle,
    win: WinHandle,
) -> Result {
    let sides = [(origin_count.wide(), origin_type), (count.wide(), datatype)];
    unless_done(shortcuts::get(origin, sides, (win, rank, displacement)), move || {
        issue(win, || {
            Origin::of(origin, origin_count, origin_type).get(location(
                rank,
                displacement,
                count,
                datatype,
            )?)
        })
    })
}

#[inline(always)]
pub fn accumulate(
    origin: Address,
    origin_count: impl Integer,
    origin_type: DatatypeHandle,
    rank: i32,
    displacement: isize,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
) -> Result {
    let sides = [(origin_count.wide(), origin_type), (count.wide(), datatype)];
    unless_done(shortcuts::accumulate(origin, sides, (win, rank, displacement), op), move || {
        let origin = Origin::of(origin, origin_count, origin_type);
        issue(win, || origin.accumulate(None, location(rank, displacement, count, datatype)?, op))
    })
}

#[inline(always)]
pub fn get_accumulate(
    origin: Address,
    origin_count: impl Integer,
    origin_type: DatatypeHandle,
    result: Address,
    result_count: impl Integer,
    result_type: DatatypeHandle,
    rank: i32,
    displacement: isize,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
) -> Result {
    let origin = Origin::of(origin, origin_count, origin_type);
    let result = Some(Origin::of(result, result_count, result_type));
    issue(win, || origin.accumulate(result, location(rank, displacement, count, datatype)?, op))
}

#[inline(always)]
pub fn fetch_and_op(
    origin: Address,
    result: Address,
    datatype: DatatypeHandle,
    rank: i32,
    displacement: isize,
    op: OpHandle,
    win: WinHandle,
) -> Result {
    let place = (win, rank, displacement);
    unless_done(shortcuts::fetch_and_op(origin, result, datatype, place, op), move || {
        require_predefined(datatype)?;
        get_accumulate(
            origin,
            1,
            datatype,
            result,
            1,
            datatype,
            rank,
            displacement,
            1,
            datatype,
            op,
            win,
        )
    })
}

#[inline(always)]
pub fn compare_and_swap(
    new: Address,
    expected: Address,
    previous: Address,
    datatype: DatatypeHandle,
    rank: i32,
    displacement: isize,
    win: WinHandle,
) -> Result {
    let place = (win, rank, displacement);
    unless_done(
        shortcuts::compare_and_swap([new, expected, previous], datatype, place),
        move || {
            require_predefined(datatype)?;
            let (window, at) = (win.core()?, location(rank, displacement, 1, datatype)?);
            let one = |address: Address| {
                let value = address.buffer_for(at.rank, 1, at.datatype)?;
                address.block(value.size()?, "each value")
            };
            let swap = Swap { expected: one(expected)?, new: one(new)?, previous: one(previous)? };
            // SAFETY: the program's promise.
            Ok(unsafe { window.issue(Operation::CompareSwap { swap, at }) }?)
        },
    )
}

pub fn rput(
    origin: Address,
    origin_count: impl Integer,
    origin_type: DatatypeHandle,
    rank: i32,
    displacement: isize,
    count: impl Integer,
    datatype: DatatypeHandle,
    win: WinHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let (sides, place) =
        ([(origin_count.wide(), origin_type), (count.wide(), datatype)], (win, rank, displacement));
    let operation = || {
        Origin::of(origin, origin_count, origin_type).put(location(
            rank,
            displacement,
            count,
            datatype,
        )?)
    };
    submit(win, rank, request, || shortcuts::put(origin, sides, place), operation)
}

pub fn rget(
    origin: Address,
    origin_count: impl Integer,
    origin_type: DatatypeHandle,
    rank: i32,
    displacement: isize,
    count: impl Integer,
    datatype: DatatypeHandle,
    win: WinHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let (sides, place) =
        ([(origin_count.wide(), origin_type), (count.wide(), datatype)], (win, rank, displacement));
    let operation = || {
        Origin::of(origin, origin_count, origin_type).get(location(
            rank,
            displacement,
            count,
            datatype,
        )?)
    };
    submit(win, rank, request, || shortcuts::get(origin, sides, place), operation)
}

pub fn raccumulate(
    origin: Address,
    origin_count: impl Integer,
    origin_type: DatatypeHandle,
    rank: i32,
    displacement: isize,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let origin = Origin::of(origin, origin_count, origin_type);
    let operation = || origin.accumulate(None, location(rank, displacement, count, datatype)?, op);
    submit(win, rank, request, || None, operation)
}

pub fn rget_accumulate(
    origin: Address,
    origin_count: impl Integer,
    origin_type: DatatypeHandle,
    result: Address,
    result_count: impl Integer,
    result_type: DatatypeHandle,
    rank: i32,
    displacement: isize,
    count: impl Integer,
    datatype: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let origin = Origin::of(origin, origin_count, origin_type);
    let result = Some(Origin::of(result, result_count, result_type));
    let operation =
        || origin.accumulate(result, location(rank, displacement, count, datatype)?, op);
    submit(win, rank, request, || None, operation)
}

pub fn put_notify(
    origin: Address,
    origin_count: impl Integer,
    origin_type: DatatypeHandle,
    rank: i32,
    displacement: isize,
    count: impl Integer,
    datatype: DatatypeHandle,
    counter: i32,
    win: WinHandle,
) -> Result {
    issue(win, || {
        let to = location(rank, displacement, count, datatype)?;
        let origin = Origin::of(origin, origin_count, origin_type).buffer(to, "origin_count")?;
        Ok(Operation::Put { origin, to, notifies: Some(counter.natural(MPI_ERR_ARG, "counter")?) })
    })
}

/// A local buffer whose arguments are not yet checked.
#[derive(Clone, Copy)]
struct Origin {
    address: Address,
    count: i64,
    datatype: DatatypeHandle,
}

impl Origin {
    #[inline(always)]
    fn of(address: Address, count: impl Integer, datatype: DatatypeHandle) -> Self {
        Self { address, count: count.wide(), datatype }
    }

    #[inline(always)]
    fn put(self, to: Location<'static>) -> Result<Operation<'static>> {
        Ok(Operation::Put { origin: self.buffer(to, "origin_count")?, to, notifies: None })
    }

    #[inline(always)]
    fn get(self, from: Location<'static>) -> Result<Operation<'static>> {
        Ok(Operation::Get { origin: self.buffer(from, "origin_count")?, from })
    }

    #[inline(always)]
    fn accumulate(
        self,
        result: Option<Self>,
        to: Location<'static>,
        op: OpHandle,
    ) -> Result<Operation<'static>> {
        let op = op.predefined()?;
        let origin = match op {
            Op::NoOp => Buffer::bytes(std::ptr::null(), 0),
            _ => self.buffer(to, "origin_count")?,
        };
        let result = result.map(|result| result.buffer(to, "result_count")).transpose()?;
        Ok(Operation::Accumulate { origin, result, to, op })
    }

    #[inline(always)]
    fn buffer(self, other_side: Location<'_>, count: &'static str) -> Result<Buffer<'static>> {
        let count = self.count.count(count)?;
        self.address.buffer_for(other_side.rank, count, self.datatype.committed_for(count)?)
    }
}

/// The general form of an access stays out of line, so that its shortcut needs few registers.
#[inline(always)]
fn unless_done(shortcut: Option<()>, general: impl FnOnce() -> Result) -> Result {
    #[inline(never)]
    fn apart(general: impl FnOnce() -> Result) -> Result {
        general()
    }
    if shortcut.is_some() { Ok(()) } else { apart(general) }
}

#[inline(always)]
fn issue(win: WinHandle, operation: impl FnOnce() -> Result<Operation<'static>>) -> Result {
    // SAFETY: the program's promise.
    Ok(unsafe { win.core()?.issue(operation()?) }?)
}

#[inline(always)]
fn submit(
    win: WinHandle,
    rank: i32,
    request: &Cell<RequestHandle>,
    shortcut: impl FnOnce() -> Option<()>,
    operation: impl FnOnce() -> Result<Operation<'static>>,
) -> Result {
    let (window, target) = (win.core()?, rank_or_nobody(rank, "target_rank")?);
    let is_locked = target.map_or(Ok(true), |rank| window.is_locked(rank))?;
    ensure!(is_locked, MPI_ERR_RMA_SYNC, "an access with a request needs a lock on rank {rank}");
    if shortcut().is_some() {
        request.set(RequestHandle::DONE);
        return Ok(());
    }
    // MPI asks only that the buffer be free. But with MPICH the target has a write once its request has
    // ended, and Global Arrays counts on that.
    // SAFETY: the program's promise.
    let submitted = unsafe { window.submit(operation()?, Completion::Remote) }?;
    RequestHandle::new(Some(submitted), Subject::Win(win)).map(|handle| request.set(handle))
}

#[inline(always)]
fn location(
    rank: i32,
    displacement: isize,
    count: impl Integer,
    datatype: DatatypeHandle,
) -> Result<Location<'static>> {
    let rank = rank_or_nobody(rank, "target_rank")?;
    let displacement = if rank.is_some() { displacement } else { 0 };
    let displacement = displacement.natural(MPI_ERR_DISP, "target_disp")?;
    let count = count.count("target_count")?;
    Ok(Location { rank, displacement, count, datatype: datatype.committed_for(count)? })
}

#[inline(always)]
fn require_predefined(datatype: DatatypeHandle) -> Result {
    if !datatype.is_predefined() {
        datatype.get()?;
        return Err(error!(MPI_ERR_TYPE, "the datatype is derived, but must be predefined"));
    }
    Ok(())
}
