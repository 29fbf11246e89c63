//! Allocation and addresses.

use std::cell::Cell;
use std::ffi::c_void;

use farwin_core::memory::{AllocOptions, Block};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::abi::*;
use crate::arguments::{Address, Integer};
use crate::error::Result;
use crate::job;

/// By address.
static BLOCKS: Mutex<FxHashMap<usize, Block>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

pub fn alloc_mem(size: isize, info: InfoHandle, base: &Cell<*mut c_void>) -> Result {
    let size = size.natural(MPI_ERR_ARG, "size")?;
    let options = AllocOptions::from_hints(&info.hints()?)?;
    let Some(block) = job::get()?.engine().pool().allocate(size, options)? else {
        base.set(std::ptr::null_mut());
        return Ok(());
    };
    let start = block.span().start;
    BLOCKS.lock().insert(start.addr(), block);
    base.set(start.cast());
    Ok(())
}

pub fn free_mem(base: Address) -> Result {
    let address = base.pointer().addr();
    let block = BLOCKS.lock().remove(&address);
    ensure!(
        block.is_some() || address == 0,
        MPI_ERR_BASE,
        "{address:#x} is not from MPI_Alloc_mem, or has been freed"
    );
    Ok(())
}

pub fn get_address(location: Address, address: &Cell<isize>) -> Result {
    address.set(location.pointer().expose_provenance() as isize);
    Ok(())
}

pub fn aint_add(base: isize, displacement: isize) -> isize {
    base.wrapping_add(displacement)
}

pub fn aint_diff(to: isize, from: isize) -> isize {
    to.wrapping_sub(from)
}
