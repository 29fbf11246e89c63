//! One loop for each pair of operation and scalar.

use super::{OPS, Op};
use crate::datatype::Scalar;

/// Combines `count` packed elements at the second pointer into those at the first.
pub(super) type Kernel = unsafe extern "C" fn(*mut u8, *const u8, usize);

/// # Safety
///
/// Both pointers have `count` elements, and every bit pattern is a `T`.
#[inline(always)]
unsafe fn each<T>(target: *mut u8, operand: *const u8, count: usize, combine: impl Fn(T, T) -> T) {
    let (target, operand) = (target.cast::<T>(), operand.cast::<T>());
    for i in 0..count {
        // SAFETY: the caller's promise.
        unsafe {
            let combined = combine(target.add(i).read_unaligned(), operand.add(i).read_unaligned());
            target.add(i).write_unaligned(combined);
        }
    }
}

/// Runs the loop with the widest vectors that the processor has.
///
/// # Safety
///
/// As for [`each`].
#[inline(always)]
unsafe fn vectorised<T>(
    target: *mut u8,
    operand: *const u8,
    count: usize,
    combine: impl Fn(T, T) -> T,
) {
    #[cfg(target_arch = "x86_64")]
    macro_rules! try_with {
        ($feature:tt, $fewest:expr) => {
            if count >= $fewest && is_x86_feature_detected!($feature) {
                #[target_feature(enable = $feature)]
                unsafe fn wide<T>(
                    target: *mut u8,
                    operand: *const u8,
                    count: usize,
                    combine: impl Fn(T, T) -> T,
                ) {
                    // SAFETY: the caller's promise.
                    unsafe { each(target, operand, count, combine) }
                }
                // SAFETY: the caller's promise, and the processor has the feature.
                return unsafe { wide(target, operand, count, combine) };
            }
        };
    }
    #[cfg(target_arch = "x86_64")]
    {
        // The first processors with AVX-512 slow their clocks for it. Those with VBMI2 hardly do.
        try_with!("avx512vbmi2", 256);
        try_with!("avx2", 16);
    }
    // SAFETY: the caller's promise.
    unsafe { each(target, operand, count, combine) }
}

/// The kernel of `$op` among those listed for `$type`, or else `$otherwise`.
macro_rules! kernels {
    ($op:ident, $type:ty, |$a:ident, $b:ident| { $($name:ident => $combined:expr,)+ } else $otherwise:expr) => {
        match $op {
            $(Op::$name => {
                unsafe extern "C" fn kernel(target: *mut u8, operand: *const u8, count: usize) {
                    // SAFETY: the contract of `Kernel`, and the type is made of plain numbers.
                    unsafe { vectorised(target, operand, count, |$a: $type, $b: $type| $combined) }
                }
                Some(kernel as Kernel)
            })+
            _ => $otherwise,
        }
    };
}

macro_rules! bitwise {
    ($op:ident, $type:ty, else $otherwise:expr) => {
        kernels!($op, $type, |a, b| { BitAnd => a & b, BitOr => a | b, BitXor => a ^ b, } else $otherwise)
    };
}

macro_rules! logical {
    ($op:ident, $type:ty) => {
        kernels!($op, $type, |a, b| {
            LogicalAnd => ((a != 0) & (b != 0)).into(),
            LogicalOr => ((a != 0) | (b != 0)).into(),
            LogicalXor => ((a != 0) ^ (b != 0)).into(),
        } else None)
    };
}

macro_rules! integer {
    ($op:ident, $type:ty) => {
        kernels!($op, $type, |a, b| {
            Sum => a.wrapping_add(b),
            Product => a.wrapping_mul(b),
            Min => a.min(b),
            Max => a.max(b),
        } else bitwise!($op, $type, else logical!($op, $type)))
    };
}

macro_rules! float {
    ($op:ident, $type:ty) => {
        kernels!($op, $type, |a, b| {
            Sum => a + b,
            Product => a * b,
            Min => if b < a { b } else { a },
            Max => if b > a { b } else { a },
        } else None)
    };
}

macro_rules! complex {
    ($op:ident, $type:ty) => {
        kernels!($op, [$type; 2], |a, b| {
            Sum => [a[0] + b[0], a[1] + b[1]],
            Product => [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]],
        } else None)
    };
}

#[repr(C, packed)]
struct Located<V, L>(V, L);

macro_rules! pair {
    ($op:ident, $value:ty, $location:ty) => {
        kernels!($op, Located<$value, $location>, |a, b| {
            MinLoc => if (b.0, b.1) < (a.0, a.1) { b } else { a },
            MaxLoc => if (b.0, a.1) > (a.0, b.1) { b } else { a },
        } else None)
    };
}

/// Kernels from `wide.c`.
macro_rules! wide {
    ($op:ident, $($name:ident => $symbol:ident),+) => {{
        unsafe extern "C" {
            $(fn $symbol(target: *mut u8, operand: *const u8, count: usize);)+
        }
        match $op {
            $(Op::$name => Some($symbol as Kernel),)+
            _ => None,
        }
    }};
}

/// The kernel of a combining operation, where MPI defines it for the scalar.
#[inline(always)]
pub(super) fn select(op: Op, scalar: Scalar) -> Option<Kernel> {
    type Table = [[Option<Kernel>; OPS.len()]; Scalar::ALL.len()];
    const TABLE: Table = {
        let (mut table, mut index): (Table, _) = ([[None; _]; _], 0);
        while index < OPS.len() * Scalar::ALL.len() {
            let (scalar, op) = (index / OPS.len(), index % OPS.len());
            table[scalar][op] = kernel_of(OPS[op], Scalar::ALL[scalar]);
            index += 1;
        }
        table
    };
    let table: &Table = &TABLE;
    table[scalar as usize][op as usize]
}

const fn kernel_of(op: Op, scalar: Scalar) -> Option<Kernel> {
    match scalar {
        Scalar::Byte => bitwise!(op, u8, else None),
        Scalar::I8 => integer!(op, i8),
        Scalar::I16 => integer!(op, i16),
        Scalar::I32 => integer!(op, i32),
        Scalar::I64 => integer!(op, i64),
        Scalar::I128 => integer!(op, i128),
        Scalar::U8 => integer!(op, u8),
        Scalar::U16 => integer!(op, u16),
        Scalar::U32 => integer!(op, u32),
        Scalar::U64 => integer!(op, u64),
        Scalar::U128 => integer!(op, u128),
        Scalar::F32 => float!(op, f32),
        Scalar::F64 => float!(op, f64),
        Scalar::F128 => wide!(op,
            Sum => farwin_quad_sum, Product => farwin_quad_product,
            Min => farwin_quad_min, Max => farwin_quad_max),
        Scalar::LongDouble => wide!(op,
            Sum => farwin_long_double_sum, Product => farwin_long_double_product,
            Min => farwin_long_double_min, Max => farwin_long_double_max),
        Scalar::ComplexF32 => complex!(op, f32),
        Scalar::ComplexF64 => complex!(op, f64),
        Scalar::ComplexF128 => wide!(op,
            Sum => farwin_quad_complex_sum, Product => farwin_quad_complex_product),
        Scalar::ComplexLongDouble => wide!(op,
            Sum => farwin_long_double_complex_sum, Product => farwin_long_double_complex_product),
        Scalar::Logical8 => logical!(op, u8),
        Scalar::Logical16 => logical!(op, u16),
        Scalar::Logical32 => logical!(op, u32),
        Scalar::Logical64 => logical!(op, u64),
        Scalar::Logical128 => logical!(op, u128),
        Scalar::PairI16I32 => pair!(op, i16, i32),
        Scalar::PairI32I32 => pair!(op, i32, i32),
        Scalar::PairI64I32 => pair!(op, i64, i32),
        Scalar::PairI64I64 => pair!(op, i64, i64),
        Scalar::PairF32I32 => pair!(op, f32, i32),
        Scalar::PairF32F32 => pair!(op, f32, f32),
        Scalar::PairF64I32 => pair!(op, f64, i32),
        Scalar::PairF64I64 => pair!(op, f64, i64),
        Scalar::PairF64F64 => pair!(op, f64, f64),
        Scalar::PairLongDoubleI32 => wide!(op,
            MinLoc => farwin_long_double_min_loc, MaxLoc => farwin_long_double_max_loc),
    }
}
