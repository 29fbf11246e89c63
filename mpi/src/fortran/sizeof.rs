//! `MPI_Sizeof`, for which the compiler describes a variable of any type and rank.

use super::descriptor::Descriptor;
use super::integers::report;
use crate::abi::MPI_SUCCESS;
use crate::arguments::Integer;

macro_rules! export {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(variable: *const Descriptor, size: &mut i32, ierror: *mut i32) {
            // SAFETY: the program's promise. Every compiler has this field in the same place.
            unsafe {
                *size = i32::or_undefined((*variable).element_size);
                report(ierror, MPI_SUCCESS);
            }
        }
    )+};
}

export!(MPI_Sizeof_f08ts PMPI_Sizeof_f08ts);
