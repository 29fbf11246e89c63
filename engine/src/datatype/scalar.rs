//! The predefined element types.

use std::ffi::c_int;

/// The size and alignment of C's `long double`.
const LONG_DOUBLE: usize = 16;

macro_rules! scalars {
    ($($(#[$doc:meta])* $name:ident = ($size:expr, $alignment:expr),)+) => {
        /// A predefined element type: what a reduction works on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum Scalar {
            $($(#[$doc])* $name,)+
        }

        impl Scalar {
            /// Every scalar, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$name,)+];

            /// The bytes of data in one element, without padding.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$name => $size,)+
                }
            }

            /// The alignment that C gives the type.
            pub const fn alignment(self) -> usize {
                match self {
                    $(Self::$name => $alignment,)+
                }
            }
        }
    };
}

const INT: usize = size_of::<c_int>();

scalars! {
    /// Uninterpreted bits.
    Byte = (1, 1),
    /// `i8`.
    I8 = (1, 1),
    /// `i16`.
    I16 = (2, 2),
    /// `i32`.
    I32 = (4, 4),
    /// `i64`.
    I64 = (8, 8),
    /// `i128`.
    I128 = (16, 16),
    /// `u8`.
    U8 = (1, 1),
    /// `u16`.
    U16 = (2, 2),
    /// `u32`.
    U32 = (4, 4),
    /// `u64`.
    U64 = (8, 8),
    /// `u128`.
    U128 = (16, 16),
    /// `f32`.
    F32 = (4, 4),
    /// `f64`.
    F64 = (8, 8),
    /// IEEE quadruple precision: Fortran's `REAL*16`.
    F128 = (16, 16),
    /// C's `long double`.
    LongDouble = (LONG_DOUBLE, LONG_DOUBLE),
    /// A complex number of two `f32`.
    ComplexF32 = (8, 4),
    /// A complex number of two `f64`.
    ComplexF64 = (16, 8),
    /// A complex number of two quadruple-precision parts.
    ComplexF128 = (32, 16),
    /// A complex number of two `long double`.
    ComplexLongDouble = (2 * LONG_DOUBLE, LONG_DOUBLE),
    /// A one-byte truth value, such as C's `bool`. Zero is false.
    Logical8 = (1, 1),
    /// A two-byte truth value.
    Logical16 = (2, 2),
    /// A four-byte truth value, such as Fortran's `LOGICAL`.
    Logical32 = (4, 4),
    /// An eight-byte truth value.
    Logical64 = (8, 8),
    /// A sixteen-byte truth value.
    Logical128 = (16, 16),
    /// An `i16` and its `i32` location.
    PairI16I32 = (2 + INT, 4),
    /// An `i32` and its `i32` location.
    PairI32I32 = (4 + INT, 4),
    /// An `i64` and its `i32` location.
    PairI64I32 = (8 + INT, 8),
    /// An `i64` and its `i64` location.
    PairI64I64 = (16, 8),
    /// An `f32` and its `i32` location.
    PairF32I32 = (4 + INT, 4),
    /// An `f32` and its `f32` location.
    PairF32F32 = (8, 4),
    /// An `f64` and its `i32` location.
    PairF64I32 = (8 + INT, 8),
    /// An `f64` and its `i64` location.
    PairF64I64 = (16, 8),
    /// An `f64` and its `f64` location.
    PairF64F64 = (16, 8),
    /// A `long double` and its `i32` location.
    PairLongDoubleI32 = (LONG_DOUBLE + INT, LONG_DOUBLE),
}

impl Scalar {
    /// The size of the largest scalar.
    pub const MAX_SIZE: usize = 32;

    /// The integer that Fortran's `SELECTED_INT_KIND` chooses for so many decimal digits.
    pub fn integer_kind(range: i32) -> Option<Self> {
        use Scalar::*;
        let kinds = [(2, I8), (4, I16), (9, I32), (18, I64), (38, I128)];
        kinds.into_iter().find(|kind| range <= kind.0).map(|kind| kind.1)
    }

    /// The real and the complex type that `SELECTED_REAL_KIND` chooses.
    pub fn real_kind(precision: i32, range: i32) -> Option<(Self, Self)> {
        use Scalar::*;
        let kinds = [
            (6, 37, (F32, ComplexF32)),
            (15, 307, (F64, ComplexF64)),
            (18, 4931, (LongDouble, ComplexLongDouble)),
            (33, 4931, (F128, ComplexF128)),
        ];
        kinds.into_iter().find(|kind| precision <= kind.0 && range <= kind.1).map(|kind| kind.2)
    }

    /// The pair of such a value and such a location, if there is one.
    pub const fn pair(value: Self, location: Self) -> Option<Self> {
        use Scalar::*;
        Some(match (value, location) {
            (I16, I32) => PairI16I32,
            (I32, I32) => PairI32I32,
            (I64, I32) => PairI64I32,
            (I64, I64) => PairI64I64,
            (F32, I32) => PairF32I32,
            (F32, F32) => PairF32F32,
            (F64, I32) => PairF64I32,
            (F64, I64) => PairF64I64,
            (F64, F64) => PairF64F64,
            (LongDouble, I32) => PairLongDoubleI32,
            _ => return None,
        })
    }

    /// Whether compare-and-swap is defined: for integers, truth values and bytes.
    pub const fn is_comparable(self) -> bool {
        use Scalar::*;
        matches!(self, Byte | I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128)
            || matches!(self, Logical8 | Logical16 | Logical32 | Logical64 | Logical128)
    }
}
