//! Allocation and addresses.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::c_void;

use farwin::raw::{AllocOptions, Block};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::abi::*;
use crate::arguments::{Address, Integer};
use crate::error::Result;
use crate::job;

/// How many freed blocks are kept from the pool. Programs that take buffers for each step ask for their like again.
const MOST_SPARE: usize = 16;

static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks {
    by_address: FxHashMap::with_hasher(FxBuildHasher),
    spare: VecDeque::new(),
});

struct Blocks {
    by_address: FxHashMap<usize, (Block, AllocOptions)>,
    /// The last one freed comes first.
    spare: VecDeque<(Block, AllocOptions)>,
}

impl Blocks {
    fn give(&mut self, block: Block, options: AllocOptions) -> *mut c_void {
        let start = block.span().start;
        self.by_address.insert(start.addr(), (block, options));
        start.cast()
    }

    /// One that is no more than a quarter too long.
    fn give_spare(&mut self, size: usize, options: AllocOptions) -> Option<*mut c_void> {
        let suits = |(block, its): &(Block, _)| {
            *its == options && block.span().len.checked_sub(size).is_some_and(|it| it <= size / 4)
        };
        let (block, _) = self.spare.remove(self.spare.iter().position(suits)?)?;
        Some(self.give(block, options))
    }
}

pub fn alloc_mem(size: isize, info: InfoHandle, base: &Cell<*mut c_void>) -> Result {
    let size = size.natural(MPI_ERR_ARG, "size")?;
    let options = match info {
        MPI_INFO_NULL => AllocOptions::default(),
        _ => AllocOptions::from_hints(&info.hints()?),
    };
    let spare = BLOCKS.lock().give_spare(size, options);
    base.set(spare.map_or_else(|| allocate(size, options), Ok)?);
    Ok(())
}

fn allocate(size: usize, options: AllocOptions) -> Result<*mut c_void> {
    let job = &job::get()?.raw;
    let block = job.allocate(size, options).or_else(|_| {
        let spare = std::mem::take(&mut BLOCKS.lock().spare);
        drop(spare);
        job.allocate(size, options)
    })?;
    Ok(block.map_or(std::ptr::null_mut(), |block| BLOCKS.lock().give(block, options)))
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
    if let Some(kept) = freed.take_if(|(block, _)| block.is_cheap_to_keep()) {
        freed = (blocks.spare.len() == MOST_SPARE).then(|| blocks.spare.pop_back()).flatten();
        blocks.spare.push_front(kept);
    }
    // The pool may take long over what it gets back.
    drop(blocks);
    drop(freed);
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
