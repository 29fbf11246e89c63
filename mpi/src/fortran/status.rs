//! Conversions between Fortran's two kinds of status, which have the same layout.

use super::integers::report;
use crate::abi::{MPI_SUCCESS, Status};

macro_rules! export {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(from: *const Status, to: *mut Status, ierror: *mut i32) {
            // SAFETY: the program's promise.
            unsafe {
                to.write_unaligned(from.read_unaligned());
                report(ierror, MPI_SUCCESS);
            }
        }
    )+};
}

export!(MPI_Status_f2f08_f08 PMPI_Status_f2f08_f08 MPI_Status_f082f_f08 PMPI_Status_f082f_f08);
