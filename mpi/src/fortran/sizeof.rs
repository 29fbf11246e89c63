//! `MPI_Sizeof`, for which the compiler describes a variable of any type and rank.

use std::ffi::c_void;

use super::integers::report;
use crate::abi::MPI_SUCCESS;
use crate::arguments::Integer;

/// The start of a `CFI_cdesc_t`, which the Fortran standard fixes for every compiler.
#[repr(C)]
struct Descriptor {
    base: *mut c_void,
    element_size: usize,
}

macro_rules! export {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(variable: &Descriptor, size: &mut i32, ierror: *mut i32) {
            *size = i32::or_undefined(variable.element_size);
            // SAFETY: the program's promise.
            unsafe { report(ierror, MPI_SUCCESS) };
        }
    )+};
}

export!(MPI_Sizeof_f08ts PMPI_Sizeof_f08ts);
