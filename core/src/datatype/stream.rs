//! A buffer as the packed bytes of its data, which are read or written a piece at a time.

use std::sync::Arc;

use super::{Buffer, Cursor, Datatype, Run, copy_bytes, gather, scatter};
use crate::Result;

pub(crate) struct Stream {
    left: usize,
    position: Position,
}

enum Position {
    Block(*mut u8),
    Pattern(Box<Walk>),
}

struct Walk {
    base: *mut u8,
    cursor: Cursor<'static>,
    later: std::vec::IntoIter<Buffer<'static>>,
    /// What the cursor borrows, unless the caller keeps that. It is dropped after the cursor.
    _datatype: Option<Arc<Datatype>>,
}

// SAFETY: its constructors are promised memory that any thread may use.
unsafe impl Send for Stream {}

impl Stream {
    /// # Safety
    ///
    /// Any thread may read the bytes while this lives, and write them if it is written to.
    #[inline]
    pub unsafe fn block(start: *const u8, len: usize) -> Self {
        Self { left: len, position: Position::Block(start.cast_mut()) }
    }

    /// It may outlive the buffer's datatype.
    ///
    /// # Safety
    ///
    /// As for [`block`](Self::block).
    #[inline]
    pub unsafe fn new(buffer: Buffer<'_>) -> Result<Self> {
        let left = buffer.size()?;
        let position = buffer.block().map(Position::Block).unwrap_or_else(|| {
            let datatype = Arc::new(buffer.datatype.clone());
            // SAFETY: the walk keeps the datatype, which does not move, for longer than the cursor.
            let cursor = Cursor::new(unsafe { &*Arc::as_ptr(&datatype) }, buffer.count, 0);
            let (base, later) = (buffer.address, Vec::new().into_iter());
            Position::Pattern(Box::new(Walk { base, cursor, later, _datatype: Some(datatype) }))
        });
        Ok(Self { left, position })
    }

    /// The data of `parts`, one after another.
    ///
    /// # Safety
    ///
    /// As for [`block`](Self::block), and the datatypes outlive this.
    pub unsafe fn joined(parts: &[Buffer<'_>]) -> Result<Self> {
        if let [only] = parts {
            // SAFETY: the caller's promise.
            return unsafe { Self::new(*only) };
        }
        let sum = |sum: usize, part: &Buffer<'_>| part.size().map(|size| sum.saturating_add(size));
        let left = parts.iter().try_fold(0, sum)?;
        // SAFETY: only the lifetime changes, for which the caller vouches.
        let later =
            unsafe { std::mem::transmute::<Vec<Buffer<'_>>, Vec<Buffer<'static>>>(parts.to_vec()) };
        let (base, cursor) = (std::ptr::null_mut(), Buffer::bytes(std::ptr::null(), 0).cursor());
        let walk = Walk { base, cursor, later: later.into_iter(), _datatype: None };
        Ok(Self { left, position: Position::Pattern(Box::new(walk)) })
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

    /// Fills `out` with the next bytes, of which there are enough.
    #[inline]
    pub fn read(&mut self, out: &mut [u8]) {
        let (len, out) = (out.len(), out.as_mut_ptr());
        // SAFETY: the constructor's promise, and the runs add up to the length of `out`.
        self.advance(
            len,
            |block| unsafe { copy_bytes(block, out, len) },
            |base, run, done| unsafe { gather(base, [run], out.add(done)) },
        );
    }

    /// Stores `data` in the next bytes, of which there are enough.
    #[inline]
    pub fn write(&mut self, data: &[u8]) {
        let (len, data) = (data.len(), data.as_ptr());
        // SAFETY: the constructor's promise, and the runs add up to the length of `data`.
        self.advance(
            len,
            |block| unsafe { copy_bytes(data, block, len) },
            |base, run, done| unsafe { scatter(data.add(done), base, [run]) },
        );
    }

    /// `copy_run` gets what a run counts from, the run, and how many of the `len` bytes precede it.
    #[inline(always)]
    fn advance(
        &mut self,
        len: usize,
        copy_block: impl FnOnce(*mut u8),
        mut copy_run: impl FnMut(*mut u8, Run, usize),
    ) {
        self.left = self.left.checked_sub(len).expect("the stream has enough bytes left");
        match &mut self.position {
            Position::Block(next) => copy_block(std::mem::replace(next, next.wrapping_add(len))),
            Position::Pattern(walk) => {
                let mut done = 0;
                while done < len {
                    if let Some(run) = walk.cursor.next(len - done) {
                        copy_run(walk.base, run, done);
                        done += run.size();
                    } else {
                        let part = walk.later.next().expect("the parts have the stream's bytes");
                        (walk.base, walk.cursor) = (part.address, part.cursor());
                    }
                }
            }
        }
    }
}
