//! How a guest's GPU reaches the window of a neighbour.

use farwin_engine::Result;
use farwin_engine::blocks::{Block, Direction, Nearby, Walk};
use farwin_engine::datatype::{Run, moves, staged};
use farwin_engine::gpu::{Gpu, Move, Stage};
use farwin_engine::thresholds::{COPY_STEP, STAGE};
use farwin_engine::transport::Span;

const _: () = assert!(2 * COPY_STEP <= STAGE, "a step fits a stage");

/// A window that a GPU of this process has, for as long as its visit's latch is open.
#[derive(Clone, Copy)]
pub(super) struct Mapped {
    pub gpu: &'static Gpu,
    pub window: Span,
}

impl Mapped {
    /// Copies all of `walk`, which has not begun, by one kernel.
    ///
    /// # Safety
    ///
    /// The latch is held, and the blocks lie in the window and in `local`, which is on this GPU.
    pub unsafe fn copy(self, direction: Direction, local: *mut u8, walk: &Walk) -> Result<()> {
        let (local, window) = (local.addr(), self.window.start.addr());
        let moves = walk.blocks().map(|block| {
            let (here, there) = (local + block.local, window + block.remote);
            match direction {
                Direction::Write => Move::block(here, there, block.len),
                Direction::Read => Move::block(there, here, block.len),
            }
        });
        // SAFETY: the caller's promise.
        unsafe { Stage::take(self.gpu, STAGE)?.run(moves) }
    }
}

/// As [`Nearby::copy`], for one step and for `local` memory that is on `gpu`.
///
/// # Safety
///
/// The same.
pub(super) unsafe fn copy_staged(
    nearby: &dyn Nearby,
    direction: Direction,
    (local, gpu): (*mut u8, &'static Gpu),
    blocks: &[Block],
) -> Result<()> {
    let (mut stage, mut size) = (Stage::take(gpu, STAGE)?, 0);
    let pack = |block: &Block| {
        size += block.len;
        Block { local: size - block.len, ..*block }
    };
    let packed = Vec::from_iter(blocks.iter().map(pack));
    let on_gpu = blocks.iter().map(|it| Run::block(it.local as isize, it.len).at(local));
    // SAFETY: the caller's promise, and the stage has room for a step.
    unsafe {
        if direction == Direction::Write {
            stage.run(moves(on_gpu.clone(), staged(&stage, 0)))?;
        }
        nearby.copy(direction, stage.bytes().start, &packed)?;
        if direction == Direction::Read {
            stage.run(moves(staged(&stage, 0), on_gpu))?;
        }
    }
    Ok(())
}
