//! Where a datatype's bytes lie, as a tree that is as small as the type is regular.

use std::sync::Arc;

/// Bytes in transfer order, placed relative to the first of them. No shape is empty, except a
/// block of no bytes at the root.
#[derive(Clone, Debug)]
pub(super) enum Shape {
    Block(usize),
    Repeat(Arc<Repeat>),
    Sequence(Arc<[Part]>),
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

pub(super) static SHORT_AND_INT: [Part; 2] = [
    Part { offset: 0, shape: Shape::Block(2), total: 2 },
    Part { offset: 4, shape: Shape::Block(4), total: 6 },
];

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
            Self::Sequence(parts) => parts[parts.len() - 1].total,
            Self::ShortAndInt => SHORT_AND_INT[1].total,
        }
    }

    /// `parts` one after another, with blocks that touch merged. Each shape comes with its offset.
    pub fn sequence(parts: impl IntoIterator<Item = (isize, Self)>) -> (isize, Self) {
        let mut merged: Vec<(isize, Self)> = Vec::new();
        for (offset, shape) in parts {
            match (merged.last_mut(), &shape) {
                (_, Self::Block(0)) => {}
                (Some((start, Self::Block(len))), Self::Block(more))
                    if *start + *len as isize == offset =>
                {
                    *len += more;
                }
                _ => merged.push((offset, shape)),
            }
        }
        if merged.len() <= 1 {
            return merged.pop().unwrap_or((0, Self::EMPTY));
        }
        let (first, mut total) = (merged[0].0, 0);
        let relative = merged.into_iter().map(|(offset, shape)| {
            total += shape.size();
            Part { offset: offset - first, shape, total }
        });
        (first, Self::Sequence(relative.collect()))
    }
}

impl Repeat {
    /// Whether a copy that starts `offset` bytes on carries on the same rhythm.
    pub fn continues_at(&self, offset: isize) -> bool {
        self.stride.checked_mul(self.count as isize) == Some(offset)
    }
}
