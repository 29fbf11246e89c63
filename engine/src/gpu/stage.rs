//! Copies on a GPU, and the pinned memory through which its data reaches the processor.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUfunction, CUstream, CUstream_flags};

use super::Gpu;
use super::driver::{call, is_ready};
use crate::Result;
use crate::transport::Span;

const KERNEL: &str = concat!(include_str!("copy.ptx"), "\0");
/// The threads that share a piece.
const THREADS: u32 = 256;
/// The most bytes in a piece.
const PIECE: usize = 64 << 10;
/// The most pieces in a launch.
const TABLE: usize = 16 << 10;
/// The driver clamps this to its most urgent, so that copies do not wait behind all of a long kernel.
const PRIORITY: i32 = -100;

/// A copy of `count` blocks of `len` bytes. Each side is an address and a stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: (usize, isize),
    pub to: (usize, isize),
    pub len: usize,
    pub count: usize,
}

/// Part of a move, as the kernel reads it. It has the size of one of the GPU's reads from the host.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Piece {
    from: usize,
    to: usize,
    strides: [i32; 2],
    len: u32,
    count: u32,
}

/// A CUDA stream and some pinned bytes. It runs one copy at a time, which never waits for the program's
/// streams. Dropping it waits for that copy.
pub struct Stage {
    gpu: &'static Gpu,
    parts: Parts,
    is_busy: bool,
}

/// Pinning takes milliseconds, so these are kept for the next stage of their size.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    stream: CUstream,
    table: *mut Piece,
    bytes: Span,
}

// SAFETY: the driver lets any thread use a stream, and only one stage has the memory.
unsafe impl Send for Parts {}

/// For the current context.
pub(super) fn load_kernel() -> Result<CUfunction> {
    let (mut module, mut kernel) = (null_mut(), null_mut());
    // SAFETY: both texts end in a zero, and each call writes one pointer.
    unsafe {
        call!(cuModuleLoadData(&raw mut module, KERNEL.as_ptr().cast()))?;
        call!(cuModuleGetFunction(&raw mut kernel, module, c"farwin_copy".as_ptr()))?;
    }
    Ok(kernel)
}

impl Stage {
    /// One with `len` bytes, which hold whatever they held before. There should be few different sizes.
    pub fn take(gpu: &'static Gpu, len: usize) -> Result<Self> {
        let mut spare = gpu.spare.lock();
        let found = spare.iter().rposition(|it| it.bytes.len == len).map(|it| spare.remove(it));
        drop(spare);
        let parts = found.map_or_else(|| Parts::new(gpu, len), Ok)?;
        Ok(Self { gpu, parts, is_busy: false })
    }

    /// The GPU has them at the same address.
    pub fn bytes(&self) -> Span {
        self.parts.bytes
    }

    /// Starts the moves, after those before. One block is left to a copy engine, and anything else is one
    /// launch of the kernel for each 16,384 pieces.
    ///
    /// # Safety
    ///
    /// Until they have [finished](Self::finish), both sides of each are valid. They are on this GPU or in
    /// a stage, unless there is only one block.
    pub unsafe fn start(&mut self, moves: impl IntoIterator<Item = Move>) -> Result<()> {
        self.finish()?;
        let (_current, mut moves) = (self.gpu.enter()?, moves.into_iter());
        let (first, second) = (moves.next(), moves.next());
        if let (Some(Move { from, to, len, count: 1 }), None) = (first, second) {
            self.is_busy = true;
            let stream = self.parts.stream;
            // SAFETY: the caller's promise.
            return unsafe { call!(cuMemcpyAsync(to.0 as u64, from.0 as u64, len, stream)) };
        }
        let (table, mut listed) = (self.parts.table, 0);
        let mut list = |piece| {
            if listed == TABLE {
                // SAFETY: the caller's promise.
                unsafe { self.launch(std::mem::take(&mut listed)) }?;
                self.finish()?;
            }
            // SAFETY: the table has room, and no kernel is reading it.
            unsafe { table.add(listed).write(piece) };
            listed += 1;
            Ok(())
        };
        first.into_iter().chain(second).chain(moves).try_for_each(|it| it.cut(&mut list))?;
        // SAFETY: the caller's promise.
        unsafe { self.launch(listed) }
    }

    /// [Starts](Self::start) the moves, and waits for them.
    ///
    /// # Safety
    ///
    /// The same.
    pub unsafe fn run(&mut self, moves: impl IntoIterator<Item = Move>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.start(moves) }.and_then(|()| self.finish())
    }

    pub fn has_finished(&mut self) -> Result<bool> {
        if self.is_busy {
            let _current = self.gpu.enter()?;
            // SAFETY: the stream is this stage's.
            let state = unsafe { sys::cuStreamQuery(self.parts.stream) };
            self.is_busy = !is_ready("cuStreamQuery", state)?;
        }
        Ok(!self.is_busy)
    }

    /// On return any kernel, of any process, sees what was copied.
    pub fn finish(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_busy) {
            return Ok(());
        }
        let _current = self.gpu.enter()?;
        // SAFETY: the stream is this stage's.
        unsafe { call!(cuStreamSynchronize(self.parts.stream)) }
    }

    /// # Safety
    ///
    /// The context is current, and the table has `count` pieces that may be copied.
    unsafe fn launch(&mut self, count: usize) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        self.is_busy = true;
        let (Parts { stream, mut table, .. }, kernel) = (self.parts, self.gpu.kernel);
        let mut arguments = [(&raw mut table).cast::<c_void>()];
        let (count, arguments, extra) = (count as u32, arguments.as_mut_ptr(), null_mut());
        // SAFETY: the caller's promise, and the kernel takes that one argument.
        unsafe {
            call!(cuLaunchKernel(kernel, count, 1, 1, THREADS, 1, 1, 0, stream, arguments, extra))
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // A copy that has failed touches nothing more.
        let _ = self.finish();
        self.gpu.spare.lock().push(self.parts);
    }
}

impl Parts {
    fn new(gpu: &Gpu, len: usize) -> Result<Self> {
        const TABLE_BYTES: usize = TABLE * size_of::<Piece>();
        const REACH: u32 = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        const APART: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        let (_current, mut stream, mut memory) = (gpu.enter()?, null_mut(), null_mut());
        // SAFETY: each call writes one pointer, and the stream is destroyed before anything has used it.
        unsafe {
            call!(cuStreamCreateWithPriority(&raw mut stream, APART, PRIORITY))?;
            call!(cuMemHostAlloc(&raw mut memory, TABLE_BYTES + len, REACH))
                .inspect_err(|_| drop(call!(cuStreamDestroy_v2(stream))))?;
        }
        let start = memory.cast::<u8>().wrapping_add(TABLE_BYTES);
        Ok(Self { stream, table: memory.cast(), bytes: Span { start, len } })
    }
}

impl Move {
    #[inline]
    pub fn block(from: usize, to: usize, len: usize) -> Self {
        Self { from: (from, 0), to: (to, 0), len, count: 1 }
    }

    #[inline(always)]
    fn cut(self, list: &mut impl FnMut(Piece) -> Result<()>) -> Result<()> {
        let Self { from, to, len, count } = self;
        if count == 1 && len <= PIECE {
            return list(Piece {
                from: from.0,
                to: to.0,
                strides: [0; 2],
                len: len as u32,
                count: 1,
            });
        }
        let (strides, together) = match [from.1, to.1].map(i32::try_from) {
            [Ok(from), Ok(to)] => ([from, to], (PIECE / len.max(1)).max(1)),
            _ => ([0; 2], 1),
        };
        for first in (0..count).step_by(together) {
            let at = |(start, stride): (usize, isize)| {
                start.wrapping_add_signed(stride * first as isize)
            };
            for done in (0..len).step_by(PIECE) {
                let (len, count) =
                    (PIECE.min(len - done) as u32, together.min(count - first) as u32);
                list(Piece { from: at(from) + done, to: at(to) + done, strides, len, count })?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where each block starts on both sides, and its length.
    fn blocks(Move { from, to, len, count }: Move) -> impl Iterator<Item = [usize; 3]> {
        let at = |(start, stride): (usize, isize), it| start.wrapping_add_signed(stride * it);
        (0..count as isize).map(move |it| [at(from, it), at(to, it), len])
    }

    #[test]
    fn the_pieces_of_a_move_are_short_and_have_exactly_its_bytes() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let len = 1 + (rng.usize(..3 * PIECE) >> rng.usize(..18));
            let mut side = || (1 << 50, rng.isize(-1 << 34..1 << 34) >> rng.usize(..20));
            let whole = Move { from: side(), to: side(), len, count: rng.usize(1..40) };
            let mut found = Vec::new();
            let mut list = |Piece { from, to, strides, len, count }| {
                let [from, to] = [(from, strides[0] as isize), (to, strides[1] as isize)];
                assert!((len * count) as usize <= PIECE);
                found.extend(blocks(Move { from, to, len: len as usize, count: count as usize }));
                Ok(())
            };
            whole.cut(&mut list).unwrap();
            let cut = |[from, to, len]: [usize; 3]| {
                (0..len).step_by(PIECE).map(move |it| [from + it, to + it, PIECE.min(len - it)])
            };
            assert!(found.into_iter().eq(blocks(whole).flat_map(cut)), "{whole:?}");
        }
    }
}
