//! Batches: many blocks that move between one local region and one window.

mod latch;
mod list;
mod walk;

pub use latch::Latch;
pub use list::{Blocks, List, Selection, Sizes};
pub use walk::Walk;

use crate::Result;
use crate::transport::Direction;

/// `len` bytes, at an offset on either side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub local: usize,
    pub remote: usize,
    pub len: usize,
}

/// The window of a neighbour, which any thread of this process can copy to and from.
pub trait Nearby: Send + Sync {
    /// The most blocks in one copy.
    fn most_blocks(&self) -> usize;

    /// It is a `ProcAborted` error if the window or its owner is found to be gone.
    ///
    /// # Safety
    ///
    /// The blocks lie in the window, which is writable if they are written. Counted from `local` they
    /// are readable, and writable if they are read into.
    unsafe fn copy(&self, direction: Direction, local: *mut u8, blocks: &[Block]) -> Result<()>;
}
