//! Accumulates and atomics.

use std::ffi::c_int;
use std::time::Duration;

use farwin::{Error, ErrorClass, Op, Result, Scalar};

use crate::arguments::{Out, array, choose, given};
use crate::remote::Remote;
use crate::status::{Status, wrong};
use crate::transfer::{Options, Transfer, start};

/// `farwin_type`, in order.
const TYPES: [Scalar; 13] = {
    use Scalar::*;
    [I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, ComplexF32, ComplexF64, Logical8]
};

/// `farwin_op`, in order.
const OPS: [Op; 12] = {
    use Op::*;
    [
        Sum, Product, Min, Max, BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr, LogicalXor, Replace,
        NoOp,
    ]
};

fn timeout(options: Option<&Options>) -> Result<Option<Duration>> {
    let options = Options::get(options)?;
    match options.notify {
        Some(_) => Err(wrong("an atomic operation carries no notification")),
        None => Ok(options.timeout),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farwin_accumulate(
    remote: Option<&Remote>,
    offset: u64,
    operand: *const u8,
    count: usize,
    scalar: c_int,
    op: c_int,
    previous: *mut u8,
    options: Option<&Options>,
    out: Out<'_, Transfer>,
) -> Status {
    start(out, || {
        let remote = &given(remote, "the remote")?.raw;
        let (scalar, op) = (choose(&TYPES, scalar, "farwin_type")?, choose(&OPS, op, "farwin_op")?);
        let Some(len) = count.checked_mul(scalar.size()).filter(|&len| len <= remote.len()) else {
            let problem =
                format!("{count} elements do not fit the {} bytes of the window", remote.len());
            return Err(Error::new(ErrorClass::RmaRange, problem));
        };
        let operand = match op {
            Op::NoOp => &vec![0; len],
            // SAFETY: the header asks for `count` elements.
            _ => unsafe { array(operand, len, "the operand") }?,
        };
        let fetch = !previous.is_null();
        let raw = remote.accumulate(offset, operand, scalar, op, fetch, timeout(options)?)?;
        // SAFETY: the header asks for room for as many.
        Ok(unsafe { Transfer::fetching(raw, previous) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farwin_compare_and_swap(
    remote: Option<&Remote>,
    offset: u64,
    expected: *const u8,
    desired: *const u8,
    scalar: c_int,
    previous: *mut u8,
    options: Option<&Options>,
    out: Out<'_, Transfer>,
) -> Status {
    start(out, || {
        let (remote, scalar) =
            (given(remote, "the remote")?, choose(&TYPES, scalar, "farwin_type")?);
        // SAFETY: the header asks for one element in each.
        let element = |first, what| unsafe { array(first, scalar.size(), what) };
        let (expected, desired) = (element(expected, "expected")?, element(desired, "desired")?);
        let raw =
            remote.raw.compare_and_swap(offset, expected, desired, scalar, timeout(options)?)?;
        // SAFETY: the header asks for room for one.
        Ok(unsafe { Transfer::fetching(raw, previous) })
    })
}
