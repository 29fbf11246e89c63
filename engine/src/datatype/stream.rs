//! A buffer as the packed bytes of its data, which are read or written a piece at a time.

use super::walk::Walk;
use super::{Buffer, Run, copy_bytes, scatter, scatter_to};
use crate::Result;
use crate::gpu::Gpu;
use crate::thresholds::STAGE;
use crate::transport::Span;

pub struct Stream {
    left: usize,
    position: Position,
}

enum Position {
    Block(*mut u8),
    Pattern(Box<Walk>),
}

/// Some bytes of a stream, which are filled later and at once.
pub struct Piece {
    base: *mut u8,
    len: usize,
    /// Empty if the bytes are one block at `base`.
    runs: Vec<Run>,
    gpu: Option<&'static Gpu>,
}

// SAFETY: its constructors are promised memory that any thread may use.
unsafe impl Send for Stream {}
// SAFETY: it is part of a stream.
unsafe impl Send for Piece {}

impl Stream {
    #[inline]
    pub const fn empty() -> Self {
        Self { left: 0, position: Position::Block(std::ptr::null_mut()) }
    }

    /// Bytes of the host.
    ///
    /// # Safety
    ///
    /// Any thread may read the bytes while this or a part of it is in use, and write them if it is
    /// written to.
    #[inline]
    pub unsafe fn block(start: *const u8, len: usize) -> Self {
        Self { left: len, position: Position::Block(start.cast_mut()) }
    }

    /// The buffer may be on a GPU. This may outlive its datatype.
    ///
    /// # Safety
    ///
    /// As for [`block`](Self::block).
    #[inline(always)]
    pub unsafe fn new(buffer: Buffer<'_>) -> Result<Self> {
        let left = buffer.size()?;
        let position = match (buffer.block(), buffer.gpu()?) {
            (Some(start), None) => Position::Block(start),
            (_, gpu) => Position::Pattern(Walk::over(&[buffer], gpu)),
        };
        Ok(Self { left, position })
    }

    /// The data of `parts`, one after another. There is at least one.
    ///
    /// # Safety
    ///
    /// As for [`block`](Self::block).
    pub unsafe fn joined(parts: &[Buffer<'_>]) -> Result<Self> {
        if let [only] = parts {
            // SAFETY: the caller's promise.
            return unsafe { Self::new(*only) };
        }
        let sum = |sum: usize, part: &Buffer<'_>| part.size().map(|size| sum.saturating_add(size));
        let (left, gpu) = (parts.iter().try_fold(0, sum)?, Walk::gpu_of(parts)?);
        Ok(Self { left, position: Position::Pattern(Walk::over(parts, gpu)) })
    }

    /// The GPU that has the bytes, if one has.
    #[inline(always)]
    pub fn gpu(&self) -> Option<&'static Gpu> {
        match &self.position {
            Position::Block(_) => None,
            Position::Pattern(walk) => walk.gpu,
        }
    }

    /// How many bytes are still to be read or written.
    #[inline]
    pub fn left(&self) -> usize {
        self.left
    }

    /// Leaves no more than `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.left = self.left.min(len);
    }

    /// All that is left, if the buffer is one block of the host.
    #[inline]
    pub fn as_block(&self) -> Option<Span> {
        match self.position {
            Position::Block(start) => Some(Span { start, len: self.left }),
            Position::Pattern(_) => None,
        }
    }

    /// Passes over as many of the next `limit` bytes as lie together, and gives them. Some are left.
    #[inline]
    pub fn take_block(&mut self, limit: usize) -> Span {
        let len = match &mut self.position {
            Position::Block(_) => limit,
            Position::Pattern(walk) => limit.min(walk.parts.block_len()),
        };
        let len = len.min(self.left);
        let start = self.advance(len).unwrap_or_else(|walk| {
            let mut start = std::ptr::null_mut();
            walk.parts.advance(len, |base, run, _| start = base.wrapping_offset(run.offset));
            start
        });
        Span { start, len }
    }

    /// Passes over the next `len` bytes, of which there are enough, and gives them. The stream is
    /// that of one buffer.
    #[inline(always)]
    pub fn take_piece(&mut self, len: usize) -> Piece {
        match self.advance(len) {
            Ok(base) => Piece { base, len, ..Piece::EMPTY },
            Err(walk) => Piece::of_walk(walk, len),
        }
    }

    /// Fills `out` with the next bytes, of which there are enough. Only a GPU can fail.
    #[inline(always)]
    pub fn read(&mut self, out: &mut [u8]) -> Result<()> {
        if self.gpu().is_none() {
            self.read_fetched(out);
            return Ok(());
        }
        out.chunks_mut(STAGE)
            .try_for_each(|out| self.fetch(out.len()).map(|()| self.read_fetched(out)))
    }

    /// Brings the next `len` bytes from any GPU, for a caller that could not take a message back.
    #[inline(always)]
    pub fn fetch(&mut self, len: usize) -> Result<()> {
        match &mut self.position {
            Position::Block(_) => Ok(()),
            Position::Pattern(walk) => walk.fetch(len, self.left),
        }
    }

    /// As [`read`](Self::read), for bytes that have been [fetched](Self::fetch).
    #[inline(always)]
    pub fn read_fetched(&mut self, out: &mut [u8]) {
        match self.advance(out.len()) {
            // SAFETY: the constructor's promise.
            Ok(block) => unsafe { copy_bytes(block, out.as_mut_ptr(), out.len()) },
            Err(walk) => walk.read(out),
        }
    }

    /// Stores `data` in the next bytes, of which there are enough. Only a GPU can fail. It has the data
    /// once none are left, or this is dropped.
    #[inline(always)]
    pub fn write(&mut self, data: &[u8]) -> Result<()> {
        let is_last = self.left == data.len();
        match self.advance(data.len()) {
            // SAFETY: the constructor's promise.
            Ok(block) => unsafe { copy_bytes(data.as_ptr(), block, data.len()) },
            Err(walk) => walk.write(data, is_last)?,
        }
        Ok(())
    }

    /// Counts `len` bytes as passed. It gives their address, or the walk that has yet to pass them.
    #[inline(always)]
    fn advance(&mut self, len: usize) -> Result<*mut u8, &mut Walk> {
        self.left = self.left.checked_sub(len).expect("the stream has enough bytes left");
        match &mut self.position {
            Position::Block(next) => Ok(std::mem::replace(next, next.wrapping_add(len))),
            Position::Pattern(walk) => Err(walk),
        }
    }
}

impl Piece {
    pub const EMPTY: Self =
        Self { base: std::ptr::null_mut(), len: 0, runs: Vec::new(), gpu: None };

    /// The `len` bytes of `runs`, of which there is at least one.
    ///
    /// # Safety
    ///
    /// Any thread may write them, counted from `base`, while this is in use.
    pub unsafe fn of_runs(
        base: *mut u8,
        runs: Vec<Run>,
        len: usize,
        gpu: Option<&'static Gpu>,
    ) -> Self {
        Self { base, len, runs, gpu }
    }

    #[inline(never)]
    fn of_walk(walk: &mut Walk, len: usize) -> Self {
        let mut piece = Self { len, gpu: walk.gpu, ..Self::EMPTY };
        walk.parts.advance(len, |base, run, _| {
            piece.base = base;
            piece.runs.push(run);
        });
        piece
    }

    /// Has its data thrown away when it comes.
    pub fn abandon(&mut self) {
        (self.runs, self.gpu) = (vec![Run::default()], None);
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Stores `data`, which has the piece's size.
    #[inline]
    pub fn fill(self, data: &[u8]) -> Result<()> {
        assert_eq!(data.len(), self.len);
        // SAFETY: the promise made for its stream, and the data has the runs' size.
        unsafe {
            match (&*self.runs, self.gpu) {
                ([], _) => copy_bytes(data.as_ptr(), self.base, data.len()),
                (runs, None) => scatter(data.as_ptr(), self.base, runs.iter().copied()),
                (runs, Some(gpu)) => scatter_to(gpu, data, runs.iter().map(|it| it.at(self.base)))?,
            }
        }
        Ok(())
    }
}
