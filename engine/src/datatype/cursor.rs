//! Walks a datatype as strided runs, a bounded number of bytes at a time.

use std::ops::Range;
use std::sync::Arc;

use super::shape::{Block, Part, SHORT_AND_INT, Shape};
use super::{Datatype, spread};

/// `count` blocks of `len` bytes, `stride` apart, from `offset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Run {
    pub offset: isize,
    pub len: usize,
    pub stride: isize,
    pub count: usize,
}

impl Run {
    pub fn block(offset: isize, len: usize) -> Self {
        Self { offset, len, stride: 0, count: 1 }
    }

    pub fn size(&self) -> usize {
        self.len * self.count
    }

    /// The offset of each block.
    pub fn offsets(self) -> impl Iterator<Item = isize> {
        (0..self.count as isize).map(move |i| self.offset.wrapping_add(i.wrapping_mul(self.stride)))
    }

    /// The offsets between which the blocks lie, unless they overflow. The run is not empty.
    pub fn reach(&self) -> Option<Range<isize>> {
        let end = self.offset.checked_add_unsigned(self.len)?;
        spread(&(self.offset..end), self.count, self.stride)
    }
}

/// Most transfers are one run, which then needs no allocation.
pub type RunList = smallvec::SmallVec<[Run; 1]>;

pub struct Cursor<'a> {
    /// What is left of the leaf being walked.
    run: Run,
    /// Bytes already taken from the first block of `run`.
    taken: usize,
    ancestors: Vec<Frame<'a>>,
}

/// A cursor that may outlive its datatype.
pub struct OwnedCursor {
    cursor: Cursor<'static>,
    /// What the cursor borrows, if anything. It is dropped after the cursor.
    _datatype: Option<Arc<Datatype>>,
}

impl OwnedCursor {
    /// As [`Cursor::new`].
    pub fn new(datatype: &Datatype, count: usize, offset: isize) -> Self {
        let Cursor { run, ancestors, .. } = Cursor::new(datatype, count, offset);
        if ancestors.is_empty() {
            let cursor = Cursor { run, taken: 0, ancestors: Vec::new() };
            return Self { cursor, _datatype: None };
        }
        let datatype = Arc::new(datatype.clone());
        // SAFETY: this keeps the datatype, which does not move, for longer than the cursor.
        let cursor = Cursor::new(unsafe { &*Arc::as_ptr(&datatype) }, count, offset);
        Self { cursor, _datatype: Some(datatype) }
    }

    /// As [`Cursor::next`].
    #[inline]
    pub fn next(&mut self, limit: usize) -> Option<Run> {
        self.cursor.next(limit)
    }

    /// As [`Cursor::peek`].
    pub fn peek(&mut self) -> Option<Run> {
        self.cursor.peek()
    }

    /// As [`Cursor::batch`].
    pub fn batch(
        &mut self,
        runs: &mut RunList,
        unit: usize,
        left: usize,
        room: usize,
        run_cost: usize,
    ) -> usize {
        self.cursor.batch(runs, unit, left, room, run_cost)
    }
}

/// The children of one node that are still to be walked, and where they count from.
enum Frame<'a> {
    Repeat { offset: isize, stride: isize, left: usize, child: &'a Shape },
    Sequence { offset: isize, parts: std::slice::Iter<'a, Part> },
    Blocks { offset: isize, passed: usize, blocks: std::slice::Iter<'a, Block> },
}

impl<'a> Cursor<'a> {
    /// Starts on `count` copies of `datatype` at `offset`. Their size has been checked.
    pub fn new(datatype: &'a Datatype, count: usize, offset: isize) -> Self {
        let mut cursor = Self { run: Run::default(), taken: 0, ancestors: Vec::new() };
        if count > 0 && datatype.size > 0 {
            let offset = offset.wrapping_add(datatype.first);
            cursor.enter_repeat(offset, count, datatype.extent(), &datatype.shape);
        }
        cursor
    }

    /// Passes over the first `size` bytes, in a time that does not grow with them. Nothing has been
    /// taken yet, and there are more than so many.
    pub fn seek(&mut self, mut size: usize) {
        while self.run.count == 0 {
            match self.ancestors.last_mut() {
                Some(Frame::Repeat { offset, stride, left, child }) => {
                    let each = child.size();
                    *offset = offset.wrapping_add(stride.wrapping_mul((size / each) as isize));
                    (*left, size) = (*left - size / each, size % each);
                }
                Some(Frame::Sequence { parts, .. }) => {
                    let passed = parts.as_slice().partition_point(|part| part.total <= size);
                    let last = passed.checked_sub(1).and_then(|last| parts.nth(last));
                    size -= last.map_or(0, |part| part.total);
                }
                Some(Frame::Blocks { passed, blocks, .. }) => {
                    let count = blocks.as_slice().partition_point(|block| block.total <= size);
                    let last = count.checked_sub(1).and_then(|last| blocks.nth(last));
                    *passed = last.map_or(0, |block| block.total);
                    size -= *passed;
                }
                None => return,
            }
            self.descend();
        }
        self.skip_blocks(size / self.run.len);
        self.taken = size % self.run.len;
    }

    /// What [`next`](Self::next) would give without a limit.
    pub fn peek(&mut self) -> Option<Run> {
        while self.run.count == 0 {
            self.descend()?;
        }
        let Run { offset, len, .. } = self.run;
        Some(match self.taken {
            0 => self.run,
            taken => Run::block(offset.wrapping_add_unsigned(taken), len - taken),
        })
    }

    /// The next run, of at most `limit` bytes. `limit` is not 0.
    #[inline]
    pub fn next(&mut self, limit: usize) -> Option<Run> {
        while self.run.count == 0 {
            self.descend()?;
        }
        let Run { offset, len, stride, count } = self.run;
        if self.taken > 0 || len > limit {
            let start = offset.wrapping_add_unsigned(self.taken);
            let piece = Run::block(start, limit.min(len - self.taken));
            self.taken += piece.len;
            if self.taken == len {
                self.skip_blocks(1);
            }
            return Some(piece);
        }
        let count = if len * count <= limit { count } else { limit / len };
        self.skip_blocks(count);
        Some(Run { offset, len, stride, count })
    }

    /// The runs that make up the next `size` bytes.
    pub fn take(&mut self, mut size: usize) -> impl Iterator<Item = Run> {
        std::iter::from_fn(move || {
            let run = if size > 0 { self.next(size)? } else { return None };
            size -= run.size();
            Some(run)
        })
    }

    /// Replaces `runs` with those of the next whole elements of `unit` bytes, and returns their
    /// size, which is at most `left`. With `run_cost` more for each run, it fits in `room`.
    pub fn batch(
        &mut self,
        runs: &mut RunList,
        unit: usize,
        left: usize,
        room: usize,
        run_cost: usize,
    ) -> usize {
        // An element that is cut short needs at most two more runs.
        const RESERVE: usize = 2;
        runs.clear();
        let mut size = 0;
        loop {
            let spare = room.saturating_sub((runs.len() + 1 + RESERVE) * run_cost);
            let end = match spare {
                _ if spare >= left => left,
                _ if spare >= size + unit => spare - spare % unit,
                _ => usize::next_multiple_of(size, unit),
            };
            let Some(run) = self.take(end - size).next() else { return size };
            size += run.size();
            runs.push(run);
        }
    }

    fn skip_blocks(&mut self, count: usize) {
        self.run.offset =
            self.run.offset.wrapping_add(self.run.stride.wrapping_mul(count as isize));
        self.run.count -= count;
        self.taken = 0;
    }

    #[inline(always)]
    fn descend(&mut self) -> Option<()> {
        if let Frame::Blocks { offset, passed, blocks } = self.ancestors.last_mut()?
            && let Some(block) = blocks.next()
        {
            let len = block.total - std::mem::replace(passed, block.total);
            self.run = Run::block(offset.wrapping_add(block.offset), len);
            return Some(());
        }
        self.enter_next_child()
    }

    fn enter_next_child(&mut self) -> Option<()> {
        let next = match self.ancestors.last_mut()? {
            Frame::Repeat { left: 0, .. } | Frame::Blocks { .. } => None,
            Frame::Repeat { offset, stride, left, child } => {
                let at = *offset;
                (*offset, *left) = (at.wrapping_add(*stride), *left - 1);
                Some((at, *child))
            }
            Frame::Sequence { offset, parts } => {
                parts.next().map(|part| (offset.wrapping_add(part.offset), &part.shape))
            }
        };
        match next {
            Some((offset, shape)) => self.enter(offset, shape),
            None => drop(self.ancestors.pop()),
        }
        Some(())
    }

    fn enter(&mut self, offset: isize, shape: &'a Shape) {
        let of_blocks =
            |blocks: &'a [Block]| Frame::Blocks { offset, passed: 0, blocks: blocks.iter() };
        let frame = match shape {
            Shape::Block(len) => return self.run = Run::block(offset, *len),
            Shape::Repeat(r) => return self.enter_repeat(offset, r.count, r.stride, &r.child),
            Shape::Sequence(parts) => Frame::Sequence { offset, parts: parts.iter() },
            Shape::Blocks(blocks) => of_blocks(blocks),
            Shape::ShortAndInt => of_blocks(&SHORT_AND_INT),
        };
        self.ancestors.push(frame);
    }

    fn enter_repeat(&mut self, offset: isize, count: usize, stride: isize, child: &'a Shape) {
        match child {
            _ if count == 1 => self.enter(offset, child),
            Shape::Block(len) if *len as isize == stride => {
                self.run = Run::block(offset, len * count)
            }
            Shape::Block(len) => self.run = Run { offset, len: *len, stride, count },
            Shape::Repeat(inner) if inner.continues_at(stride) => {
                self.enter_repeat(offset, count * inner.count, inner.stride, &inner.child);
            }
            _ => self.ancestors.push(Frame::Repeat { offset, stride, left: count, child }),
        }
    }
}
