//! What the ABI leaves to a platform. The Fortran bindings are built in, so their facts are fixed.

use std::cell::Cell;

use farwin::raw::Hints;

use crate::abi::*;
use crate::arguments::{Address, Integer};
use crate::error::Result;

const SIZES: [(&str, usize); 4] =
    [("logical", 4), ("integer", 4), ("real", 4), ("double_precision", 8)];
const OPTIONAL_TYPES: &str = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 \
    integer4 integer8 integer16 real2 real4 real8 real16 complex4 complex8 complex16 complex32 \
    double_complex";

pub fn abi_get_version(major: &Cell<i32>, minor: &Cell<i32>) -> Result {
    major.set(MPI_ABI_VERSION);
    minor.set(MPI_ABI_SUBVERSION);
    Ok(())
}

pub fn abi_get_info(info: &Cell<InfoHandle>) -> Result {
    let sizes = Hints::new()
        .with("mpi_aint_size", size_of::<isize>())
        .with("mpi_count_size", size_of::<i64>())
        .with("mpi_offset_size", size_of::<i64>());
    InfoHandle::from_hints(&sizes).map(|handle| info.set(handle))
}

fn fortran_facts() -> Hints {
    let sizes = SIZES
        .iter()
        .fold(Hints::new(), |all, (name, size)| all.with(&format!("mpi_{name}_size"), size));
    // There is no arithmetic on half precision.
    let has = |name| !matches!(name, "real2" | "complex4");
    OPTIONAL_TYPES
        .split(' ')
        .fold(sizes, |all, name| all.with(&format!("mpi_{name}_supported"), has(name)))
}

pub fn abi_get_fortran_info(info: &Cell<InfoHandle>) -> Result {
    InfoHandle::from_hints(&fortran_facts()).map(|handle| info.set(handle))
}

pub fn abi_set_fortran_info(info: InfoHandle) -> Result {
    info.get()?;
    let given = info.hints()?;
    for (key, value) in fortran_facts().iter().filter(|(key, _)| key.ends_with("_size")) {
        let theirs = given.get(key).map_or(value, str::trim);
        ensure!(theirs == value, MPI_ERR_ABI, "{key} is {theirs}, but it is fixed at {value}");
    }
    Ok(())
}

pub fn abi_get_fortran_booleans(
    size: i32,
    truth: Address,
    falsehood: Address,
    is_set: &Cell<i32>,
) -> Result {
    for (value, address) in booleans(size)?.into_iter().zip([truth, falsehood]) {
        // SAFETY: the program's promise.
        unsafe { address.buffer(value.len(), MPI_BYTE.get()?)?.unpack(&value) };
    }
    is_set.set(1);
    Ok(())
}

pub fn abi_set_fortran_booleans(size: i32, truth: Address, falsehood: Address) -> Result {
    for (value, address) in booleans(size)?.into_iter().zip([truth, falsehood]) {
        // SAFETY: the program's promise.
        let theirs = unsafe { address.buffer(value.len(), MPI_BYTE.get()?)?.pack() }?;
        ensure!(theirs == value, MPI_ERR_ABI, ".TRUE. is fixed at 1, and .FALSE. at 0");
    }
    Ok(())
}

/// The bytes of `.TRUE.` and `.FALSE.`.
fn booleans(size: i32) -> Result<[Vec<u8>; 2]> {
    let size = size.natural(MPI_ERR_ARG, "logical_size")?;
    ensure!(size.is_power_of_two() && size <= 16, MPI_ERR_ARG, "no LOGICAL has {size} bytes");
    let mut truth = vec![0; size];
    truth[if cfg!(target_endian = "little") { 0 } else { size - 1 }] = 1;
    Ok([truth, vec![0; size]])
}
