//! The `INTEGER` arguments that C has in another form: handles, indices and lengths.

use smallvec::SmallVec;

use crate::abi::*;
use crate::arguments::Integer;

/// C's form of an `INTEGER`.
pub trait Form: Copy + PartialEq {
    /// No call gives this, so it shows that an output was left alone.
    const UNSET: Self;

    fn from_fortran(integer: i32) -> Self;
    fn to_fortran(self) -> i32;
}

macro_rules! handles {
    ($($handle:ident)+) => {$(
        impl Form for $handle {
            const UNSET: Self = Self(usize::MAX);

            #[inline(always)]
            fn from_fortran(integer: i32) -> Self {
                Self(integer as u32 as usize)
            }

            #[inline(always)]
            fn to_fortran(self) -> i32 {
                self.0 as i32
            }
        }
    )+};
}

handles! {
    CommHandle WinHandle DatatypeHandle GroupHandle InfoHandle OpHandle RequestHandle
    ErrhandlerHandle FileHandle MessageHandle SessionHandle
}

/// A position in an array, counted from 0, or `MPI_UNDEFINED`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Index(i32);

impl Form for Index {
    const UNSET: Self = Self(i32::MIN);

    fn from_fortran(integer: i32) -> Self {
        Self(if integer > 0 { integer - 1 } else { integer })
    }

    fn to_fortran(self) -> i32 {
        if self.0 < 0 { self.0 } else { self.0 + 1 }
    }
}

/// The length of a string with its terminator, or 0 for no string at all.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Room(i32);

impl Form for Room {
    const UNSET: Self = Self(i32::MIN);

    fn from_fortran(integer: i32) -> Self {
        Self(if integer > 0 { integer.saturating_add(1) } else { integer })
    }

    fn to_fortran(self) -> i32 {
        if self.0 > 0 { self.0 - 1 } else { self.0 }
    }
}

/// A copy of some of the program's integers in C's form. Outputs are written back on drop.
pub struct Converted<F: Form> {
    /// Null if nothing is to be written back.
    destination: *mut i32,
    values: SmallVec<[F; 8]>,
}

impl<F: Form> Converted<F> {
    /// # Safety
    ///
    /// The program's promise, for as long as the result lives.
    #[inline]
    pub unsafe fn output(integers: *mut i32, len: impl Integer) -> Self {
        let (mut values, len) = (SmallVec::new(), usize::try_from(len.wide()).unwrap_or(0));
        if !integers.is_null() && values.try_reserve_exact(len).is_ok() {
            values.resize(len, F::UNSET);
        }
        Self { destination: integers, values }
    }

    /// # Safety
    ///
    /// As for [`output`](Self::output).
    #[inline]
    pub unsafe fn both(integers: *mut i32, len: impl Integer) -> Self {
        // SAFETY: the caller's promise.
        let mut converted = unsafe { Self::output(integers, len) };
        for (index, value) in converted.values.iter_mut().enumerate() {
            // SAFETY: the caller's promise covers `len` integers.
            *value = F::from_fortran(unsafe { integers.add(index).read_unaligned() });
        }
        converted
    }

    /// # Safety
    ///
    /// The program's promise.
    pub unsafe fn input(integers: *mut i32, len: impl Integer) -> Self {
        // SAFETY: the caller's promise.
        let mut converted = unsafe { Self::both(integers, len) };
        converted.destination = std::ptr::null_mut();
        converted
    }

    /// Null if there is no copy, which leaves a wrong length or address for C's entry to report.
    #[inline]
    pub fn pointer<C>(&mut self) -> *mut C {
        const { assert!(size_of::<C>() == size_of::<F>()) };
        if self.values.is_empty() { std::ptr::null_mut() } else { self.values.as_mut_ptr().cast() }
    }
}

impl<F: Form> Drop for Converted<F> {
    #[inline]
    fn drop(&mut self) {
        if self.destination.is_null() {
            return;
        }
        for (index, value) in self.values.iter().enumerate().filter(|(_, it)| **it != F::UNSET) {
            // SAFETY: the constructor's caller promised that many integers.
            unsafe { self.destination.add(index).write_unaligned(value.to_fortran()) };
        }
    }
}

/// Sets `ierror`, unless it is absent.
///
/// # Safety
///
/// The program's promise.
#[inline(always)]
pub unsafe fn report(ierror: *mut i32, code: i32) {
    if !ierror.is_null() {
        // SAFETY: the caller's promise.
        unsafe { ierror.write_unaligned(code) };
    }
}
