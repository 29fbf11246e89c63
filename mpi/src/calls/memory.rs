//! Allocation and addresses.

use std::cell::Cell;
use std::ffi::c_void;

use farwin::raw::{AllocOptions, Block};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::abi::*;
use crate::arguments::{Address, Integer};
use crate::error::Result;
use crate::job;

static BLOCKS: Mutex<Blocks> =
    Mutex::new(Blocks { by_address: FxHashMap::with_hasher(FxBuildHasher), spare: None });

struct Blocks {
    by_address: FxHashMap<usize, (Block, AllocOptions)>,
    /// The last one freed. A program that takes a buffer for each transfer asks for its like next.
    spare: Option<(Block, AllocOptions)>,
}

impl Blocks {
    fn give(&mut self, block: Block, options: AllocOptions) -> *mut c_void {
        let start = block.span().start;
        self.by_address.insert(start.addr(), (block, options));
        start.cast()
    }

    /// A spare that does not suit goes back to the pool, which may need its room.
    fn give_spare(&mut self, size: usize, options: AllocOptions) -> Option<*mut c_void> {
        let suits = |(block, its): &(Block, _)| (block.span().len, *its) == (size, options);
        self.spare.take().filter(suits).map(|(block, _)| self.give(block, options))
    }
}

pub fn alloc_mem(size: isize, info: InfoHandle, base: &Cell<*mut c_void>) -> Result {
    let size = size.natural(MPI_ERR_ARG, "size")?;
    let options = match info {
        MPI_INFO_NULL => AllocOptions::default(),
        _ => AllocOptions::from_hints(&info.hints()?),
    };
    let spare = BLOCKS.lock().give_spare(size, options);
    base.set(match spare {
        Some(start) => start,
        None => match job::get()?.raw.allocate(size, options)? {
            Some(block) => BLOCKS.lock().give(block, options),
            None => std::ptr::null_mut(),
        },
    });
    Ok(())
}

pub fn free_mem(base: Address) -> Result {
    let address = base.pointer().addr();
    let mut blocks = BLOCKS.lock();
    let mut freed = blocks.by_address.remove(&address);
    ensure!(
        freed.is_some() || address == 0,
        MPI_ERR_BASE,
        "{address:#x} is not from MPI_Alloc_mem, or has been freed"
    );
    if freed.as_ref().is_some_and(|(block, _)| block.is_cheap_to_keep()) {
        std::mem::swap(&mut freed, &mut blocks.spare);
    }
    // The pool may take long over what it gets back.
    drop(blocks);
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
