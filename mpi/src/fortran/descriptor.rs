//! C descriptors, by which a buffer arrives where it lies even if it is an array section with gaps.

use std::cell::OnceCell;
use std::ffi::c_void;

use farwin::raw::Section;

use super::markers::unmarked;
use crate::arguments::{Address, Gaps};
use crate::error::Result;

/// `CFI_type_other`. It is what a `CLASS(*)` comes as, with a wrong size and perhaps a wrong address.
const POLYMORPHIC: i16 = -1;

/// More than any array has, and less than an address on the stack or the heap.
const LONGEST_STRIDE: usize = 1 << 44;

/// A `CFI_cdesc_t`. The Fortran standard fixes the first three fields, and the rest are gfortran's.
#[repr(C)]
pub struct Descriptor {
    base: *mut c_void,
    pub element_size: usize,
    _version: i32,
    rank: u8,
    _attribute: u8,
    kind: i16,
    dimensions: [Dimension; 0],
}

#[repr(C)]
struct Dimension {
    _lower_bound: isize,
    /// It is -1 in the last dimension of an assumed-size array, which has no gaps.
    extent: isize,
    stride: isize,
}

/// A buffer, for the length of a call.
pub struct Described {
    base: *mut c_void,
    gaps: Option<Gaps>,
}

impl Described {
    /// # Safety
    ///
    /// The program's promise.
    #[inline(always)]
    pub unsafe fn new(descriptor: *const Descriptor) -> Result<Self> {
        // SAFETY: the caller's promise. The rest means nothing if the array is not allocated.
        let head = unsafe { descriptor.as_ref() }.filter(|head| !head.base.is_null());
        let Some(&Descriptor { base, element_size, rank, kind, .. }) = head else {
            return Ok(Self { base: std::ptr::null_mut(), gaps: None });
        };
        ensure!(
            kind != POLYMORPHIC,
            MPI_ERR_BUFFER,
            "the compiler does not say where a CLASS(*) buffer lies; pass it inside SELECT TYPE"
        );
        // SAFETY: the caller's promise, and a descriptor ends with as many dimensions as its rank.
        let dimensions: &[Dimension] = unsafe {
            std::slice::from_raw_parts((&raw const (*descriptor).dimensions).cast(), rank.into())
        };
        // gfortran 12 leaves the strides unset in an array that was allocated by assigning it the result
        // of `reshape` or its like. Such an array has no gaps, and no section has such a stride.
        let is_unset = |it: &Dimension| {
            it.extent > 1 && !(element_size..LONGEST_STRIDE).contains(&it.stride.unsigned_abs())
        };
        let dimensions = if dimensions.iter().any(is_unset) { &[] } else { dimensions };
        let dimensions = dimensions.iter().map(|it| (it.extent.max(0) as usize, it.stride));
        let section = Section::new(element_size, dimensions)?;
        let gaps = section.map(|section| Gaps { section, selection: OnceCell::new() });
        Ok(Self { base: unmarked(base), gaps })
    }

    /// # Safety
    ///
    /// The program's promise, and neither the answer nor a buffer from it outlives this.
    #[inline(always)]
    pub unsafe fn address(&self) -> Address {
        // SAFETY: the caller's promise.
        unsafe { Address::with_gaps(self.base, self.gaps.as_ref()) }
    }
}

/// Where a buffer starts, if that is all there is to know of it.
///
/// # Safety
///
/// The program's promise.
#[inline]
pub unsafe fn block(descriptor: *const Descriptor) -> Option<*mut c_void> {
    // SAFETY: the caller's promise.
    let described = unsafe { Described::new(descriptor) }.ok()?;
    described.gaps.is_none().then_some(described.base)
}
