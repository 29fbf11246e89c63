//! Datatypes: which bytes of a buffer take part in a transfer, and in what order.

mod construct;
mod copy;
mod cursor;
mod distribution;
mod external;
mod representation;
mod scalar;
mod section;
mod shape;
mod signature;
mod stream;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use construct::{ArrayOrder, Dimension, Field};
pub use copy::{copy_bytes, gather, scatter};
pub use cursor::{Cursor, OwnedCursor, Run, RunList};
pub use distribution::{Distribution, Share};
pub use representation::{Conversion, Direction, Encoded, Representation, Typed};
pub use scalar::Scalar;
pub use section::Section;
use shape::Shape;
pub use signature::{Basic, Signature};
pub use stream::{Piece, Stream};

use crate::thresholds::LARGEST_SHORT;
use crate::transport::Span;
use crate::{Error, Result, error};

/// A pattern of elements in memory, with MPI's size, bounds and extent.
#[derive(Clone, Debug)]
pub struct Datatype {
    size: usize,
    bounds: Range<isize>,
    /// Whether `bounds` were set by a resize, which overrides what any sibling would give.
    resized: bool,
    is_ascending: bool,
    true_bounds: Range<isize>,
    alignment: usize,
    elements: Elements,
    /// Where `shape` starts.
    first: isize,
    shape: Shape,
    /// How many separate blocks one copy has, at most.
    blocks: usize,
    depth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Elements {
    None,
    All(Scalar),
    Mixed,
}

impl Datatype {
    /// One element of a predefined type, laid out as C does.
    pub const fn scalar(scalar: Scalar) -> Self {
        let (size, alignment) = (scalar.size(), scalar.alignment());
        let extent = size.next_multiple_of(alignment) as isize;
        let has_hole = matches!(scalar, Scalar::PairI16I32);
        Self {
            size,
            bounds: 0..extent,
            resized: false,
            is_ascending: true,
            true_bounds: 0..if has_hole { extent } else { size as isize },
            alignment,
            elements: Elements::All(scalar),
            first: 0,
            shape: if has_hole { Shape::ShortAndInt } else { Shape::Block(size) },
            blocks: 1 + has_hole as usize,
            depth: 0,
        }
    }

    /// `size` contiguous bytes.
    pub const fn bytes(size: usize) -> Self {
        Self {
            size,
            bounds: 0..size as isize,
            resized: false,
            is_ascending: true,
            true_bounds: 0..size as isize,
            alignment: 1,
            elements: Elements::All(Scalar::Byte),
            first: 0,
            shape: Shape::Block(size),
            blocks: 1,
            depth: 0,
        }
    }

    /// The bytes of data in one copy.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// MPI's lower and upper bound. They can be in either order.
    pub fn bounds(&self) -> Range<isize> {
        self.bounds.clone()
    }

    /// The distance from one copy to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.bounds.end - self.bounds.start
    }

    /// The offsets between which the data really lies.
    pub fn true_bounds(&self) -> Range<isize> {
        self.true_bounds.clone()
    }

    /// The type of every element, unless there are several types or none.
    #[inline]
    pub fn element(&self) -> Option<Scalar> {
        match self.elements {
            Elements::All(scalar) => Some(scalar),
            Elements::None | Elements::Mixed => None,
        }
    }

    /// The bytes of data in `count` copies.
    #[inline]
    pub fn size_of(&self, count: usize) -> Result<usize> {
        match self.size.checked_mul(count) {
            Some(size) if size <= isize::MAX as usize => Ok(size),
            _ => Err(self.too_many(count)),
        }
    }

    /// The offset of the data of `count` copies, if it is one block.
    #[inline]
    pub fn block_start(&self, count: usize) -> Option<isize> {
        let is_block = matches!(self.shape, Shape::Block(_))
            && (count <= 1 || self.size as isize == self.extent());
        is_block.then_some(self.first)
    }

    /// The offsets between which the data of `count` copies lies.
    pub fn reach(&self, count: usize) -> Result<Range<isize>> {
        if count == 0 || self.size == 0 {
            return Ok(0..0);
        }
        spread(&self.true_bounds, count, self.extent()).ok_or_else(|| self.too_many(count))
    }

    /// Whether each byte of `count` copies lies after the one before it.
    pub fn is_ascending(&self, count: usize) -> bool {
        self.ascends_by(count, self.extent())
    }

    fn ascends_by(&self, count: usize, stride: isize) -> bool {
        let span = self.true_bounds.end - self.true_bounds.start;
        self.size == 0 || count == 0 || (self.is_ascending && (count == 1 || stride >= span))
    }

    /// A lower estimate of the mean length of the blocks of `count` copies.
    pub fn mean_block(&self, count: usize) -> usize {
        match self.block_start(count) {
            Some(_) => self.size.saturating_mul(count),
            None => self.size / self.blocks.max(1),
        }
    }

    #[cold]
    fn too_many(&self, count: usize) -> Error {
        error!(
            Count,
            "{count} copies of a datatype of {} bytes exceed the address space", self.size
        )
    }
}

/// What `count` copies of `range`, `stride` apart, cover. `count` is not 0.
fn spread(range: &Range<isize>, count: usize, stride: isize) -> Option<Range<isize>> {
    let last = isize::try_from(count - 1).ok()?.checked_mul(stride)?;
    Some(range.start.checked_add(last.min(0))?..range.end.checked_add(last.max(0))?)
}

/// Local memory that takes part in a transfer: `count` copies of `datatype` from `address`.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    /// What the datatype's offsets count from. It is null when they are absolute addresses.
    pub address: *mut u8,
    /// How many copies.
    pub count: usize,
    /// The pattern of each.
    pub datatype: &'a Datatype,
}

impl<'a> Buffer<'a> {
    const BYTE: &'static Datatype = &Datatype::bytes(1);

    /// `len` contiguous bytes.
    pub fn bytes(address: *const u8, len: usize) -> Self {
        Self { address: address.cast_mut(), count: len, datatype: Self::BYTE }
    }

    /// The bytes of data.
    #[inline]
    pub fn size(&self) -> Result<usize> {
        self.datatype.size_of(self.count)
    }

    /// The first byte of the data, if it is one block.
    #[inline]
    pub fn block(&self) -> Option<*mut u8> {
        self.datatype.block_start(self.count).map(|first| self.address.wrapping_offset(first))
    }

    /// The data, if it is one block that any transport's message has room for.
    #[inline(always)]
    pub fn as_short(&self) -> Option<Span> {
        let len = self.datatype.size.checked_mul(self.count).filter(|&len| len <= LARGEST_SHORT)?;
        Some(Span { start: self.block()?, len })
    }

    pub fn cursor(&self) -> Cursor<'a> {
        Cursor::new(self.datatype, self.count, 0)
    }
}
