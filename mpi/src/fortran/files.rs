//! Data representations that are written in Fortran.

/// What `MPI_CONVERSION_FN_NULL` gives as its `ierror`. In Fortran it is a procedure like any other.
pub const NO_CONVERSION: i32 = i32::MIN;
