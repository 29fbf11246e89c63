//! A buffer as the packed bytes of its data, which are read or written a piece at a time.

use super::{Buffer, OwnedCursor, Run, copy_bytes, gather, scatter};
use crate::Result;
use crate::transport::Span;

pub struct Stream {
    left: usize,
    position: Position,
}

enum Position {
    Block(*mut u8),
    Pattern(Box<Walk>),
}

struct Walk {
    /// What the cursor's offsets count from.
    base: *mut u8,
    cursor: OwnedCursor,
    later: std::vec::IntoIter<(*mut u8, OwnedCursor)>,
}

/// Some bytes of a stream, which are filled later and at once.
pub struct Piece {
    base: *mut u8,
    len: usize,
    /// Empty if the bytes are one block at `base`.
    runs: Vec<Run>,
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

    /// # Safety
    ///
    /// Any thread may read the bytes while this or a part of it is in use, and write them if it is
    /// written to.
    #[inline]
    pub unsafe fn block(start: *const u8, len: usize) -> Self {
        Self { left: len, position: Position::Block(start.cast_mut()) }
    }

    /// It may outlive the buffer's datatype.
    ///
    /// # Safety
    ///
    /// As for [`block`](Self::block).
    #[inline(always)]
    pub unsafe fn new(buffer: Buffer<'_>) -> Result<Self> {
        let left = buffer.size()?;
        let position = buffer.block().map_or_else(|| Walk::over(&[buffer]), Position::Block);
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
        Ok(Self { left: parts.iter().try_fold(0, sum)?, position: Walk::over(parts) })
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

    /// All that is left, if the buffer is one block.
    #[inline]
    pub fn as_block(&self) -> Option<Span> {
        match self.position {
            Position::Block(start) => Some(Span { start, len: self.left }),
            Position::Pattern(_) => None,
        }
    }

    /// As many of the next `limit` bytes as lie together. Some are left.
    #[inline]
    pub fn peek_block(&mut self, limit: usize) -> Span {
        let block = match &mut self.position {
            Position::Block(next) => Span { start: *next, len: limit },
            Position::Pattern(walk) => walk.peek_block(),
        };
        Span { len: block.len.min(limit).min(self.left), ..block }
    }

    /// Passes over what [`peek_block`](Self::peek_block) gives.
    #[inline]
    pub fn take_block(&mut self, limit: usize) -> Span {
        let block = self.peek_block(limit);
        self.advance(block.len, |_, _, _| {});
        block
    }

    /// Passes over the next `len` bytes, of which there are enough, and gives them. The stream is
    /// that of one buffer.
    #[inline(always)]
    pub fn take_piece(&mut self, len: usize) -> Piece {
        match self.pass_block(len) {
            Some(base) => Piece { base, len, runs: Vec::new() },
            None => self.take_runs(len),
        }
    }

    #[inline(never)]
    fn take_runs(&mut self, len: usize) -> Piece {
        let mut piece = Piece { len, ..Piece::EMPTY };
        self.advance(len, |base, run, _| {
            piece.base = base;
            piece.runs.push(run);
        });
        piece
    }

    /// Fills `out` with the next bytes, of which there are enough.
    #[inline(always)]
    pub fn read(&mut self, out: &mut [u8]) {
        let (len, out) = (out.len(), out.as_mut_ptr());
        // SAFETY: the constructor's promise, and the runs add up to the length of `out`.
        unsafe {
            match self.pass_block(len) {
                Some(start) => copy_bytes(start, out, len),
                None => {
                    self.advance(len, move |base, run, done| gather(base, [run], out.add(done)))
                }
            }
        }
    }

    /// Stores `data` in the next bytes, of which there are enough.
    #[inline(always)]
    pub fn write(&mut self, data: &[u8]) {
        let (len, data) = (data.len(), data.as_ptr());
        // SAFETY: the constructor's promise, and the runs add up to the length of `data`.
        unsafe {
            match self.pass_block(len) {
                Some(start) => copy_bytes(data, start, len),
                None => {
                    self.advance(len, move |base, run, done| scatter(data.add(done), base, [run]))
                }
            }
        }
    }

    /// If the buffer is one block, passes over `len` bytes and gives the first.
    #[inline(always)]
    fn pass_block(&mut self, len: usize) -> Option<*mut u8> {
        let Position::Block(next) = &mut self.position else { return None };
        self.left = self.left.checked_sub(len).expect("the stream has enough bytes left");
        Some(std::mem::replace(next, next.wrapping_add(len)))
    }

    /// `visit` gets what a run counts from, the run, and how many of the `len` bytes precede it.
    #[inline(always)]
    fn advance(&mut self, len: usize, mut visit: impl FnMut(*mut u8, Run, usize)) {
        self.left = self.left.checked_sub(len).expect("the stream has enough bytes left");
        match &mut self.position {
            Position::Block(next) => {
                visit(std::mem::replace(next, next.wrapping_add(len)), Run::block(0, len), 0)
            }
            Position::Pattern(walk) => walk.advance(len, &mut visit),
        }
    }
}

impl Walk {
    #[inline(never)]
    fn over(parts: &[Buffer<'_>]) -> Position {
        let start = |it: &Buffer<'_>| (it.address, OwnedCursor::new(it.datatype, it.count, 0));
        let (base, cursor) = start(&parts[0]);
        let later = Vec::from_iter(parts[1..].iter().map(start)).into_iter();
        Position::Pattern(Box::new(Self { base, cursor, later }))
    }

    #[inline(never)]
    fn advance(&mut self, len: usize, visit: &mut impl FnMut(*mut u8, Run, usize)) {
        let mut done = 0;
        while done < len {
            match self.cursor.next(len - done) {
                Some(run) => {
                    visit(self.base, run, done);
                    done += run.size();
                }
                None => self.start_next_part(),
            }
        }
    }

    fn peek_block(&mut self) -> Span {
        loop {
            match self.cursor.peek() {
                Some(Run { offset, len, .. }) => {
                    return Span { start: self.base.wrapping_offset(offset), len };
                }
                None => self.start_next_part(),
            }
        }
    }

    fn start_next_part(&mut self) {
        (self.base, self.cursor) = self.later.next().expect("the parts have the stream's bytes");
    }
}

impl Piece {
    pub const EMPTY: Self = Self { base: std::ptr::null_mut(), len: 0, runs: Vec::new() };

    /// The `len` bytes of `runs`, of which there is at least one.
    ///
    /// # Safety
    ///
    /// Any thread may write them, counted from `base`, while this is in use.
    pub unsafe fn of_runs(base: *mut u8, runs: Vec<Run>, len: usize) -> Self {
        Self { base, len, runs }
    }

    /// Has its data thrown away when it comes.
    pub fn abandon(&mut self) {
        self.runs = vec![Run::default()];
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Stores `data`, which has the piece's size.
    #[inline]
    pub fn fill(self, data: &[u8]) {
        assert_eq!(data.len(), self.len);
        // SAFETY: the promise made for its stream, and the data has the runs' size.
        unsafe {
            match &*self.runs {
                [] => copy_bytes(data.as_ptr(), self.base, data.len()),
                runs => scatter(data.as_ptr(), self.base, runs.iter().copied()),
            }
        }
    }
}
