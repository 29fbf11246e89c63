//! The commonest calls: accesses to mapped memory and short all-reduces, with one predefined datatype.
//!
//! Each gives `None` if it has done nothing. The general form then does the call or refuses it.

use std::slice;

use farwin::raw::{self, Buffer, Direct, Op, Reduction, Swap};

use crate::abi::*;
use crate::arguments::{Address, Integer};

/// One side of an access: a count and a datatype.
pub type Side = (i64, DatatypeHandle);

/// A window, a rank and a displacement.
pub type Place = (WinHandle, i32, isize);

#[inline(always)]
pub fn put(origin: Address, sides: [Side; 2], to: Place) -> Option<()> {
    let (origin, block) = (origin.ordinary()?, direct(alike(sides)?, to)?);
    // SAFETY: the program's promise.
    unsafe { block.put(origin) }
}

#[inline(always)]
pub fn get(origin: Address, sides: [Side; 2], from: Place) -> Option<()> {
    let (origin, block) = (origin.ordinary()?, direct(alike(sides)?, from)?);
    // SAFETY: the program's promise.
    unsafe { block.get(origin) }
}

#[inline(always)]
pub fn accumulate(origin: Address, sides: [Side; 2], to: Place, op: OpHandle) -> Option<()> {
    let op = op.as_predefined().filter(|&op| op != Op::NoOp)?;
    // SAFETY: the program's promise.
    unsafe { direct(alike(sides)?, to)?.accumulate(op, origin.ordinary()?) }
}

#[inline(always)]
pub fn fetch_and_op(
    origin: Address,
    result: Address,
    datatype: DatatypeHandle,
    to: Place,
    op: OpHandle,
) -> Option<()> {
    let op = op.as_predefined()?;
    let origin = if op == Op::NoOp { std::ptr::null_mut() } else { origin.ordinary()? };
    // SAFETY: the program's promise.
    unsafe { direct((1, datatype), to)?.update(op, origin, Some(result.ordinary()?)) }
}

#[inline(always)]
pub fn compare_and_swap(
    [new, expected, previous]: [Address; 3],
    datatype: DatatypeHandle,
    at: Place,
) -> Option<()> {
    let (expected, new, previous) = (expected.ordinary()?, new.ordinary()?, previous.ordinary()?);
    // SAFETY: the program's promise.
    unsafe { direct((1, datatype), at)?.compare_and_swap(Swap { expected, new, previous }) }
}

#[inline(always)]
pub fn allreduce(
    operand: Address,
    result: Address,
    (count, datatype): Side,
    op: OpHandle,
    comm: CommHandle,
) -> Option<raw::Result<()>> {
    let op = op.as_predefined().filter(|op| !matches!(op, Op::Replace | Op::NoOp))?;
    let (datatype, count) = (datatype.predefined()?, usize::try_from(count).ok()?);
    let reduction = Reduction::defined(op, datatype.element()?)?;
    let data = Buffer { address: result.ordinary()?, count, datatype }.as_short()?;
    let given = match operand.unless_in_place() {
        Some(it) => {
            Some(it.ordinary().filter(|it| it.addr().abs_diff(data.start.addr()) >= data.len)?)
        }
        None => None,
    };
    // SAFETY: the program's promise, and the two are apart.
    let (given, data) = unsafe {
        (
            given.map(|it| slice::from_raw_parts(it, data.len)),
            slice::from_raw_parts_mut(data.start, data.len),
        )
    };
    let combine = |lower: &[u8], higher: &mut [u8]| reduction.combine(higher, lower);
    comm.hold().ok()?.core.collective_team().all_reduce_short(given, data, combine)
}

#[inline(always)]
fn alike([origin, target]: [Side; 2]) -> Option<Side> {
    (origin == target).then_some(target)
}

#[inline(always)]
fn direct((count, datatype): Side, (win, rank, displacement): Place) -> Option<Direct<'static>> {
    let natural = |number: i64| usize::try_from(number).ok();
    let (rank, displacement) = (natural(rank.wide())?, natural(displacement.wide())?);
    win.find()?.core.direct(rank, displacement, natural(count)?, datatype.predefined()?)
}
