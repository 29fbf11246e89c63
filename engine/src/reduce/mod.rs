//! The predefined reductions.

mod kernels;
#[cfg(test)]
mod tests;

use crate::datatype::{Scalar, copy_bytes};
use crate::{Result, error};

/// How an operand is combined with the value that is already there.
///
/// | Operations | Defined for |
/// | --- | --- |
/// | `Sum`, `Product` | integers (wrapping), floats, complex numbers |
/// | `Min`, `Max` | integers, floats |
/// | `LogicalAnd`, `LogicalOr`, `LogicalXor` | integers, truth values |
/// | `BitAnd`, `BitOr`, `BitXor` | integers, bytes |
/// | `MinLoc`, `MaxLoc` | pairs of a value and its location |
/// | `Replace`, `NoOp` | everything, on windows only |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum Op {
    /// Adds.
    Sum,
    /// Multiplies.
    Product,
    /// Keeps the smaller.
    Min,
    /// Keeps the larger.
    Max,
    /// 1 if neither is 0, else 0.
    LogicalAnd,
    /// 1 if either is not 0, else 0.
    LogicalOr,
    /// 1 if exactly one is 0, else 0.
    LogicalXor,
    /// Bitwise and.
    BitAnd,
    /// Bitwise or.
    BitOr,
    /// Bitwise exclusive or.
    BitXor,
    /// Keeps the smaller value; of equal values, the smaller location.
    MinLoc,
    /// Keeps the larger value; of equal values, the smaller location.
    MaxLoc,
    /// Stores the operand: an atomic put.
    Replace,
    /// Changes nothing: in a call that fetches, an atomic get.
    NoOp,
}

/// Every operation, in the order of their discriminants.
pub const OPS: [Op; 14] = {
    use Op::*;
    [
        Sum, Product, Min, Max, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor, MinLoc,
        MaxLoc, Replace, NoOp,
    ]
};

/// An operation on a scalar for which it is defined.
#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    op: Op,
    scalar: Scalar,
    /// Replace and no-op need none.
    kernel: Option<kernels::Kernel>,
}

impl Reduction {
    /// Fails with `Op` where MPI does not define `op` for `scalar`.
    #[inline]
    pub fn new(op: Op, scalar: Scalar) -> Result<Self> {
        Self::defined(op, scalar).ok_or_else(|| undefined(op, scalar))
    }

    #[inline(always)]
    pub fn defined(op: Op, scalar: Scalar) -> Option<Self> {
        let kernel = kernels::select(op, scalar);
        (kernel.is_some() || matches!(op, Op::Replace | Op::NoOp)).then_some(Self {
            op,
            scalar,
            kernel,
        })
    }

    /// The operation.
    pub fn op(&self) -> Op {
        self.op
    }

    /// The element type.
    pub fn scalar(&self) -> Scalar {
        self.scalar
    }

    /// Combines `count` packed elements at `operand` into those at `target`.
    ///
    /// # Safety
    ///
    /// `target` is writable for `count` elements, and `operand` is readable for as many unless
    /// the operation is `NoOp`. Neither needs to be aligned.
    #[inline]
    pub unsafe fn apply(&self, target: *mut u8, operand: *const u8, count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.kernel {
                Some(kernel) => kernel(target, operand, count),
                None if self.op == Op::Replace => {
                    copy_bytes(operand, target, count * self.scalar.size())
                }
                None => {}
            }
        }
    }

    /// Combines the whole packed elements that both slices have.
    pub fn combine(&self, target: &mut [u8], operand: &[u8]) {
        let count = target.len().min(operand.len()) / self.scalar.size();
        // SAFETY: both slices have `count` elements.
        unsafe { self.apply(target.as_mut_ptr(), operand.as_ptr(), count) }
    }
}

impl PartialEq for Reduction {
    fn eq(&self, other: &Self) -> bool {
        (self.op, self.scalar) == (other.op, other.scalar)
    }
}

#[cold]
fn undefined(op: Op, scalar: Scalar) -> crate::Error {
    error!(Op, "the operation {op:?} is not defined for elements of type {scalar:?}")
}
