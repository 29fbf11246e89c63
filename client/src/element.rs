//! The element types that reductions know.

use bytemuck::{Pod, Zeroable};
use num_complex::Complex;

use crate::raw::{Buffer, Datatype, Scalar};

/// An element that can be accumulated: an integer, a float, a [`Complex`], a [`Logical`] or a
/// [`Located`]. [`Op`](crate::Op) says which operations each has.
///
/// Put and get need only [`Pod`].
pub trait Reducible: Pod + sealed::Element {}

pub(crate) mod sealed {
    pub trait Element {
        const SCALAR: super::Scalar;
        const DATATYPE: &'static super::Datatype = &super::Datatype::scalar(Self::SCALAR);
    }
}

/// A truth value that any bits can stand for: zero is false.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Logical(u8);

impl From<bool> for Logical {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Logical> for bool {
    fn from(value: Logical) -> Self {
        value.0 != 0
    }
}

/// A value and where it was found, for [`MinLoc`](crate::Op::MinLoc) and
/// [`MaxLoc`](crate::Op::MaxLoc). Both have 4 bytes or both have 8, so that there is no padding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Zeroable)]
#[repr(C)]
pub struct Located<V, L> {
    /// What is compared.
    pub value: V,
    /// What goes with it, such as a rank or an index.
    pub location: L,
}

macro_rules! reducible {
    ($($element:ty => $scalar:expr,)+) => {$(
        impl Reducible for $element {}

        impl sealed::Element for $element {
            const SCALAR: Scalar = $scalar;
        }

        const _: () = assert!(size_of::<$element>() == $scalar.size());
    )+};
}

macro_rules! pairs {
    ($(($value:ty, $location:ty) => $scalar:expr,)+) => {$(
        // SAFETY: both fields are `Pod`, and `reducible!` checks that they fill the structure.
        unsafe impl Pod for Located<$value, $location> {}

        reducible! { Located<$value, $location> => $scalar, }
    )+};
}

reducible! {
    i8 => Scalar::I8,
    i16 => Scalar::I16,
    i32 => Scalar::I32,
    i64 => Scalar::I64,
    i128 => Scalar::I128,
    isize => Scalar::I64,
    u8 => Scalar::U8,
    u16 => Scalar::U16,
    u32 => Scalar::U32,
    u64 => Scalar::U64,
    u128 => Scalar::U128,
    usize => Scalar::U64,
    f32 => Scalar::F32,
    f64 => Scalar::F64,
    Complex<f32> => Scalar::ComplexF32,
    Complex<f64> => Scalar::ComplexF64,
    Logical => Scalar::Logical8,
}

pairs! {
    (i32, i32) => Scalar::PairI32I32,
    (i64, i64) => Scalar::PairI64I64,
    (f32, i32) => Scalar::PairF32I32,
    (f32, f32) => Scalar::PairF32F32,
    (f64, i64) => Scalar::PairF64I64,
    (f64, f64) => Scalar::PairF64F64,
}

#[inline]
pub(crate) fn elements<T: Reducible>(slice: *const [T]) -> Buffer<'static> {
    Buffer { address: slice.cast_mut().cast(), count: slice.len(), datatype: T::DATATYPE }
}
