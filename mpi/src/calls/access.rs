//! Put, get and the accumulates. Nothing here locks or allocates unless it makes a request.

use std::cell::Cell;

use farwin_core::datatype::Buffer;
use farwin_core::reduce::Op;
use farwin_core::window::{Location, Swap};

use super::shortcuts;
use crate::abi::*;
use crate::arguments::{Address, Integer, rank_or_nobody};
use crate::error::Result;
use crate::guard::Subject;
use crate::objects::request::{Request, Work};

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
        let (window, to) = (win.core()?, location(rank, displacement, count, datatype)?);
        let origin = local(to, origin, origin_count.count("origin_count")?, origin_type)?;
        // SAFETY: the program's promise.
        Ok(unsafe { window.put(origin, to) }?)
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
        let (window, from) = (win.core()?, location(rank, displacement, count, datatype)?);
        let origin = local(from, origin, origin_count.count("origin_count")?, origin_type)?;
        // SAFETY: the program's promise.
        Ok(unsafe { window.get(origin, from) }?)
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
        let (window, to) = (win.core()?, location(rank, displacement, count, datatype)?);
        let origin = local(to, origin, origin_count.count("origin_count")?, origin_type)?;
        // SAFETY: the program's promise.
        Ok(unsafe { window.accumulate(origin, to, op.predefined()?) }?)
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
    let (window, to, op) =
        (win.core()?, location(rank, displacement, count, datatype)?, op.predefined()?);
    let origin = match op {
        Op::NoOp => Buffer::bytes(std::ptr::null(), 0),
        _ => local(to, origin, origin_count.count("origin_count")?, origin_type)?,
    };
    let result = local(to, result, result_count.count("result_count")?, result_type)?;
    // SAFETY: the program's promise.
    Ok(unsafe { window.get_accumulate(origin, result, to, op) }?)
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
            Ok(unsafe { window.compare_and_swap(swap, at.datatype, at.rank, at.displacement) }?)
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
    with_request(win, rank, request, || {
        put(origin, origin_count, origin_type, rank, displacement, count, datatype, win)
    })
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
    with_request(win, rank, request, || {
        get(origin, origin_count, origin_type, rank, displacement, count, datatype, win)
    })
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
    with_request(win, rank, request, || {
        accumulate(origin, origin_count, origin_type, rank, displacement, count, datatype, op, win)
    })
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
    with_request(win, rank, request, || {
        get_accumulate(
            origin,
            origin_count,
            origin_type,
            result,
            result_count,
            result_type,
            rank,
            displacement,
            count,
            datatype,
            op,
            win,
        )
    })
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
fn with_request(
    win: WinHandle,
    rank: i32,
    request: &Cell<RequestHandle>,
    access: impl FnOnce() -> Result,
) -> Result {
    let (window, target) = (win.core()?, rank_or_nobody(rank, "target_rank")?);
    let is_locked = target.map_or(Ok(true), |rank| window.is_locked(rank))?;
    ensure!(is_locked, MPI_ERR_RMA_SYNC, "an access with a request needs a lock on rank {rank}");
    let work = Work::Access(window.with_ticket(target, access)?);
    RequestHandle::new(Request::new(work, Subject::Win(win))).map(|handle| request.set(handle))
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
    Ok(Location {
        rank,
        displacement: displacement.natural(MPI_ERR_DISP, "target_disp")?,
        count: count.count("target_count")?,
        datatype: datatype.committed()?,
    })
}

#[inline(always)]
fn local(
    other_side: Location<'_>,
    address: Address,
    count: usize,
    datatype: DatatypeHandle,
) -> Result<Buffer<'static>> {
    address.buffer_for(other_side.rank, count, datatype.committed()?)
}

#[inline(always)]
fn require_predefined(datatype: DatatypeHandle) -> Result {
    if datatype.predefined().is_none() {
        datatype.get()?;
        return Err(error!(MPI_ERR_TYPE, "the datatype is derived, but must be predefined"));
    }
    Ok(())
}
