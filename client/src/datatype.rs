//! Datatypes, for transfers that are not one block.

use std::fmt;
use std::ops::Range;

use bytemuck::Pod;
use farwin_core::attribute::{Attributes, ObjectKind};
use farwin_engine::datatype::{ArrayOrder, Buffer, Datatype as Untyped, Dimension, Field, Scalar};
use farwin_engine::{Result, ensure};

use crate::attribute::Object;
use crate::attribute::sealed::HasAttributes;
use crate::element::Reducible;
use crate::refused::Refused;

/// A pattern of elements in memory, such as a column of a matrix. A transfer takes the elements of
/// one pattern in order, and lays them out in another.
///
/// Datatypes nest: each constructor makes a pattern of copies of `self`. The distance from one copy
/// to the next is its [`extent`](Self::extent). A regular pattern takes the same memory to describe
/// however large it is.
///
/// ```
/// use farwin::{Datatype, Window};
///
/// let job = farwin::init()?;
/// let matrix = Window::<f64>::allocate(job.world(), 3 * 3)?;
/// let row = Datatype::of::<f64>().contiguous(3)?;
/// let column = Datatype::of::<f64>().vector(3, 1, 3)?;
/// matrix.fence(|epoch| epoch.put_typed(0, 1, &column, &[1.0, 2.0, 3.0], &row))?;
/// assert_eq!(matrix.local().to_vec(), [0.0, 1.0, 0.0, 0.0, 2.0, 0.0, 0.0, 3.0, 0.0]);
/// # Ok::<(), farwin::Error>(())
/// ```
pub struct Datatype {
    pub(crate) untyped: Untyped,
    attributes: Attributes,
}

impl Datatype {
    /// One element of type `T`.
    pub fn of<T: Reducible>() -> Self {
        Self::scalar(T::SCALAR)
    }

    /// One element of any predefined type, including those that Rust lacks.
    pub fn scalar(scalar: Scalar) -> Self {
        Self::new(Untyped::scalar(scalar))
    }

    /// The bytes of one `T`, whatever it is made of.
    pub fn bytes_of<T: Pod>() -> Self {
        Self::new(Untyped::bytes(size_of::<T>()))
    }

    /// Fields given by their offset in bytes, their number of copies and their type. The extent is
    /// padded as C pads a structure.
    pub fn structure<'a>(
        fields: impl IntoIterator<Item = (isize, usize, &'a Self)>,
    ) -> Result<Self> {
        let field =
            |(offset, count, of): (_, _, &'a Self)| Field { offset, count, datatype: &of.untyped };
        Untyped::structure(fields.into_iter().map(field)).map(Self::new)
    }

    /// `count` copies, one extent apart.
    pub fn contiguous(&self, count: usize) -> Result<Self> {
        self.untyped.contiguous(count).map(Self::new)
    }

    /// `count` blocks of `block` copies each, which start `stride` extents apart.
    pub fn vector(&self, count: usize, block: usize, stride: isize) -> Result<Self> {
        self.untyped.vector(count, block, stride).map(Self::new)
    }

    /// As [`vector`](Self::vector), with the stride in bytes.
    pub fn byte_vector(&self, count: usize, block: usize, stride: isize) -> Result<Self> {
        self.untyped.byte_vector(count, block, stride).map(Self::new)
    }

    /// Blocks given by their offset in extents and their number of copies.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (isize, usize)>) -> Result<Self> {
        self.untyped.indexed(blocks).map(Self::new)
    }

    /// A rectangular part of an array of this type. Its extent is the whole array's.
    pub fn subarray(&self, dimensions: &[Dimension], order: ArrayOrder) -> Result<Self> {
        self.untyped.subarray(dimensions, order).map(Self::new)
    }

    /// The same elements with another lower bound and extent, in bytes.
    pub fn resized(&self, lower: isize, extent: isize) -> Result<Self> {
        self.untyped.resized(lower, extent).map(Self::new)
    }

    /// The same pattern, with the attributes that the copy callbacks give it.
    pub fn duplicate(&self) -> Result<Self> {
        let duplicate = Self::new(self.untyped.clone());
        self.attributes.copy_into(self, &duplicate.attributes)?;
        Ok(duplicate)
    }

    /// The bytes of data, without the gaps.
    pub fn size(&self) -> usize {
        self.untyped.size()
    }

    /// The bytes from one copy to the next.
    pub fn extent(&self) -> isize {
        self.untyped.extent()
    }

    /// The byte offsets between which the data lies.
    pub fn true_bounds(&self) -> Range<isize> {
        self.untyped.true_bounds()
    }

    /// As dropping it, but stops at a delete callback that fails.
    pub fn free(self) -> Result<(), Refused<Self>> {
        Refused::unless(self, |this| this.attributes.clear(this)).map(drop)
    }

    /// This pattern, counted from the start of `slice`, if it lies within it.
    pub(crate) fn over<T>(&self, slice: *const [T]) -> Result<Buffer<'_>> {
        let (Range { start, end }, len) = (self.untyped.reach(1)?, slice.len() * size_of::<T>());
        ensure!(
            start >= 0 && end as usize <= len,
            Type,
            "the datatype covers bytes {start} to {end} of a buffer that has {len}"
        );
        Ok(Buffer { address: slice.cast_mut().cast(), count: 1, datatype: &self.untyped })
    }

    fn new(untyped: Untyped) -> Self {
        Self { untyped, attributes: Attributes::new(Self::KIND) }
    }
}

impl Object for Datatype {}

impl HasAttributes for Datatype {
    const KIND: ObjectKind = ObjectKind::Datatype;

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl Drop for Datatype {
    fn drop(&mut self) {
        self.attributes.discard(self);
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Datatype");
        fields.field("size", &self.size()).field("extent", &self.extent()).finish_non_exhaustive()
    }
}
