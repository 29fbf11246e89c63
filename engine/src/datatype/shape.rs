//! Where a datatype's bytes lie, as a tree that is as small as the type is regular.

use std::sync::Arc;

/// Bytes in transfer order, placed relative to the first of them. No shape is empty, except a
/// block of no bytes at the root.
#[derive(Clone, Debug)]
pub(super) enum Shape {
    Block(usize),
    Repeat(Arc<Repeat>),
    /// Irregular blocks. An indexed type may have millions, so they take less room than parts.
    Blocks(Arc<Vec<Block>>),
    Sequence(Arc<Vec<Part>>),
    /// The one scalar with a hole inside. It has a variant so that scalars can be constants.
    ShortAndInt,
}

#[derive(Debug)]
pub(super) struct Repeat {
    pub count: usize,
    pub stride: isize,
    pub child: Shape,
}

/// One shape of a sequence.
#[derive(Debug)]
pub(super) struct Part {
    pub offset: isize,
    pub shape: Shape,
    /// The bytes of data up to its end, by which a byte is found without a walk.
    pub total: usize,
}

/// As [`Part`], for a block. Its length is the step from the total before.
#[derive(Debug)]
pub(super) struct Block {
    pub offset: isize,
    pub total: usize,
}

pub(super) static SHORT_AND_INT: [Block; 2] =
    [Block { offset: 0, total: 2 }, Block { offset: 4, total: 6 }];

/// Joins shapes one after another, and merges blocks that touch. The caller checks that their size
/// and span fit, and throws it away if they do not.
#[derive(Default)]
pub(super) struct Joiner {
    parts: Vec<Part>,
    /// The blocks since the last part, which count from `start`, and where the last of them ends.
    blocks: Vec<Block>,
    start: isize,
    end: isize,
}

impl Shape {
    pub const EMPTY: Self = Self::Block(0);

    /// `count` copies of `child`. The caller has checked that their size and span fit.
    pub fn repeat(count: usize, stride: isize, child: &Self) -> Self {
        match child {
            _ if count == 1 => child.clone(),
            _ if count == 0 => Self::EMPTY,
            Self::Block(len) if *len == 0 || *len as isize == stride => Self::Block(len * count),
            Self::Repeat(inner) if inner.continues_at(stride) => {
                Self::repeat(count * inner.count, inner.stride, &inner.child)
            }
            _ => Self::Repeat(Arc::new(Repeat { count, stride, child: child.clone() })),
        }
    }

    /// The bytes of data.
    pub fn size(&self) -> usize {
        match self {
            Self::Block(len) => *len,
            Self::Repeat(repeat) => repeat.count * repeat.child.size(),
            Self::Blocks(blocks) => blocks[blocks.len() - 1].total,
            Self::Sequence(parts) => parts[parts.len() - 1].total,
            Self::ShortAndInt => SHORT_AND_INT[1].total,
        }
    }
}

impl Joiner {
    #[inline]
    pub fn push(&mut self, offset: isize, shape: &Shape) {
        let &Shape::Block(len) = shape else {
            self.close_blocks();
            return self.push_part(offset, shape.clone());
        };
        match self.blocks.last_mut() {
            _ if len == 0 => return,
            Some(last) if self.end == offset => last.total += len,
            Some(&mut Block { total, .. }) => self
                .blocks
                .push(Block { offset: offset.wrapping_sub(self.start), total: total + len }),
            None => {
                self.start = offset;
                self.blocks.push(Block { offset: 0, total: len });
            }
        }
        self.end = offset.wrapping_add_unsigned(len);
    }

    /// The whole, and its offset.
    pub fn finish(mut self) -> (isize, Shape) {
        self.close_blocks();
        if self.parts.len() <= 1 {
            return self.parts.pop().map_or((0, Shape::EMPTY), |only| (only.offset, only.shape));
        }
        let first = self.parts[0].offset;
        self.parts.iter_mut().for_each(|part| part.offset -= first);
        (first, Shape::Sequence(self.parts.into()))
    }

    fn close_blocks(&mut self) {
        let shape = match self.blocks[..] {
            [] => return,
            [Block { total, .. }] => Shape::Block(total),
            _ => {
                self.blocks.shrink_to_fit();
                Shape::Blocks(std::mem::take(&mut self.blocks).into())
            }
        };
        self.blocks.clear();
        self.push_part(self.start, shape);
    }

    fn push_part(&mut self, offset: isize, shape: Shape) {
        let total = self.parts.last().map_or(0, |last| last.total) + shape.size();
        self.parts.push(Part { offset, shape, total });
    }
}

impl Repeat {
    /// Whether a copy that starts `offset` bytes on carries on the same rhythm.
    pub fn continues_at(&self, offset: isize) -> bool {
        self.stride.checked_mul(self.count as isize) == Some(offset)
    }
}
