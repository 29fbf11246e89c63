//! The datatype constructors, with MPI's rules for bounds.

use std::ops::Range;

use super::shape::{Joiner, Shape};
use super::{Datatype, Elements, spread};
use crate::{Error, Result, ensure, error};

/// Dropping a shape recurses, so its depth is bounded. Real types stay below ten.
const MAX_DEPTH: usize = 512;

/// One entry of [`Datatype::structure`].
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// Bytes from the start of the structure.
    pub offset: isize,
    /// How many copies of the datatype.
    pub count: usize,
    /// What each copy is.
    pub datatype: &'a Datatype,
}

/// One dimension of a subarray, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// The length of the whole array.
    pub size: usize,
    /// Where the subarray starts.
    pub start: usize,
    /// The length of the subarray.
    pub len: usize,
}

/// Which dimension of an array is contiguous in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArrayOrder {
    /// The last, as in Rust and C.
    RowMajor,
    /// The first, as in Fortran.
    ColumnMajor,
}

impl ArrayOrder {
    /// Each of `dimensions`, with its index.
    pub(super) fn fastest_first<T>(self, dimensions: &[T]) -> Vec<(usize, &T)> {
        let mut numbered = Vec::from_iter(dimensions.iter().enumerate());
        if self == Self::RowMajor {
            numbered.reverse();
        }
        numbered
    }
}

impl Datatype {
    const EMPTY: Self = {
        let mut empty = Self::bytes(0);
        empty.elements = Elements::None;
        empty.blocks = 0;
        empty
    };

    /// `count` copies, one extent apart.
    pub fn contiguous(&self, count: usize) -> Result<Self> {
        self.repeated(count, self.extent())
    }

    /// `count` blocks of `block` copies each, `stride` extents apart.
    pub fn vector(&self, count: usize, block: usize, stride: isize) -> Result<Self> {
        self.byte_vector(count, block, self.extents(stride)?)
    }

    /// As [`vector`](Self::vector), with the stride in bytes.
    pub fn byte_vector(&self, count: usize, block: usize, stride: isize) -> Result<Self> {
        self.contiguous(block)?.repeated(count, stride)?.padded()
    }

    /// Blocks given by their offset, in extents, and their number of copies.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (isize, usize)>) -> Result<Self> {
        Self::of_fields(blocks.into_iter().map(|(offset, count)| {
            Ok(Field { offset: self.extents(offset)?, count, datatype: self })
        }))
    }

    /// Fields of any types at any byte offsets. The extent is padded as C pads a structure.
    pub fn structure<'a>(fields: impl IntoIterator<Item = Field<'a>>) -> Result<Self> {
        Self::of_fields(fields.into_iter().map(Ok))
    }

    fn of_fields<'a>(fields: impl Iterator<Item = Result<Field<'a>>>) -> Result<Self> {
        let (mut whole, mut joiner) = (Self::EMPTY, Joiner::default());
        // A gather has a field for each element, and they differ only in their offsets.
        let (mut part, mut made_of) = (Self::EMPTY, (std::ptr::null(), 0));
        for field in fields {
            let Field { offset, count, datatype } = field?;
            let wanted = (std::ptr::from_ref(datatype), count);
            if made_of != wanted {
                (part, made_of) = (datatype.contiguous(count)?, wanted);
            }
            whole.absorb(&part, offset).ok_or_else(too_large)?;
            joiner.push(part.first.wrapping_add(offset), &part.shape);
        }
        // The parts' offsets are subtracted from each other, so their span must fit first.
        let mut whole = whole.checked()?;
        (whole.first, whole.shape) = joiner.finish();
        whole.depth += 1;
        whole.padded()
    }

    /// A rectangular part of an array of this type. Its extent is the whole array's.
    pub fn subarray(&self, dimensions: &[Dimension], order: ArrayOrder) -> Result<Self> {
        ensure!(!dimensions.is_empty(), Arg, "a subarray needs at least one dimension");
        let mut part = self.clone();
        let mut stride = self.extent();
        for (index, &Dimension { size, start, len }) in order.fastest_first(dimensions) {
            ensure!(
                start.checked_add(len).is_some_and(|end| end <= size),
                Arg,
                "dimension {index} of the subarray takes {len} elements from {start}, \
                 but the array has {size}"
            );
            part = part.repeated(len, stride)?.shifted(scale(start, stride)?)?;
            stride = scale(size, stride)?;
        }
        part.resized(0, stride)
    }

    /// The same data with another lower bound and extent, in bytes.
    pub fn resized(&self, lower: isize, extent: isize) -> Result<Self> {
        let upper = lower.checked_add(extent).ok_or_else(too_large)?;
        Ok(Self { bounds: lower..upper, resized: true, ..self.clone() })
    }

    fn extents(&self, count: isize) -> Result<isize> {
        count.checked_mul(self.extent()).ok_or_else(too_large)
    }

    fn has_bounds(&self) -> bool {
        self.size > 0 || self.resized
    }

    pub(super) fn repeated(&self, count: usize, stride: isize) -> Result<Self> {
        if count == 0 || !self.has_bounds() {
            return Ok(Self::EMPTY);
        }
        let size = self.size_of(count).map_err(|_| too_large())?;
        let bounds = spread(&self.bounds, count, stride).ok_or_else(too_large)?;
        let true_bounds = match size {
            0 => 0..0,
            _ => spread(&self.true_bounds, count, stride).ok_or_else(too_large)?,
        };
        let shape = Shape::repeat(count, stride, &self.shape);
        let (blocks, depth) = (self.blocks.saturating_mul(count), self.depth + 1);
        let is_ascending = self.ascends_by(count, stride);
        Self { size, bounds, true_bounds, is_ascending, shape, blocks, depth, ..*self }.checked()
    }

    fn shifted(mut self, offset: isize) -> Result<Self> {
        if self.has_bounds() {
            self.bounds = shift(&self.bounds, offset).ok_or_else(too_large)?;
        }
        if self.size > 0 {
            self.true_bounds = shift(&self.true_bounds, offset).ok_or_else(too_large)?;
            self.first += offset;
        }
        Ok(self)
    }

    /// Takes on everything but the shape of `part` at `offset`, unless that overflows.
    #[inline(always)]
    fn absorb(&mut self, part: &Self, offset: isize) -> Option<()> {
        let union = |a: &Range<isize>, b: Range<isize>| a.start.min(b.start)..a.end.max(b.end);
        if part.has_bounds() {
            let bounds = shift(&part.bounds, offset)?;
            if !self.has_bounds() || (part.resized && !self.resized) {
                self.bounds = bounds;
            } else if part.resized == self.resized {
                self.bounds = union(&self.bounds, bounds);
            }
            self.resized |= part.resized;
        }
        if part.size > 0 {
            let true_bounds = shift(&part.true_bounds, offset)?;
            let follows = self.size == 0 || true_bounds.start >= self.true_bounds.end;
            self.is_ascending &= part.is_ascending && follows;
            self.true_bounds = match self.size {
                0 => true_bounds,
                _ => union(&self.true_bounds, true_bounds),
            };
            let same = self.size == 0 || self.elements == part.elements;
            self.elements = if same { part.elements } else { Elements::Mixed };
            self.size = self.size.checked_add(part.size)?;
            self.alignment = self.alignment.max(part.alignment);
            self.blocks = self.blocks.saturating_add(part.blocks);
            self.depth = self.depth.max(part.depth);
        }
        Some(())
    }

    /// Rounds the extent up to the alignment, unless a resize has fixed it.
    fn padded(mut self) -> Result<Self> {
        if !self.resized {
            let padding = (-self.extent()).rem_euclid(self.alignment as isize);
            self.bounds.end = self.bounds.end.checked_add(padding).ok_or_else(too_large)?;
        }
        self.checked()
    }

    fn checked(mut self) -> Result<Self> {
        let fits = |range: &Range<isize>| range.end.checked_sub(range.start).is_some();
        if !fits(&self.bounds) || !fits(&self.true_bounds) || self.size > isize::MAX as usize {
            return Err(too_large());
        }
        if matches!(self.shape, Shape::Block(1..)) {
            (self.blocks, self.depth) = (1, 0);
        }
        ensure!(self.depth <= MAX_DEPTH, Type, "the datatype nests more than {MAX_DEPTH} levels");
        Ok(self)
    }
}

#[inline]
fn shift(range: &Range<isize>, offset: isize) -> Option<Range<isize>> {
    Some(range.start.checked_add(offset)?..range.end.checked_add(offset)?)
}

pub(super) fn scale(count: usize, stride: isize) -> Result<isize> {
    isize::try_from(count).ok().and_then(|count| count.checked_mul(stride)).ok_or_else(too_large)
}

#[cold]
fn too_large() -> Error {
    error!(Count, "the datatype's size or extent exceeds the address space")
}
