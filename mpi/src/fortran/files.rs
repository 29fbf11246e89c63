//! Data representations that are written in Fortran.

use farwin::raw::Direction;

use super::integers::Form;
use crate::abi::{DatatypeHandle, MPI_SUCCESS};
use crate::arguments::Integer;
use crate::calls::files::{Batch, Callbacks, register, required};
use crate::error::Result;

/// What `MPI_CONVERSION_FN_NULL` gives as its `ierror`. In Fortran it is a procedure like any other.
pub const NO_CONVERSION: i32 = i32::MIN;

/// `MPI_Datarep_extent_function`.
pub type ExtentFunction = unsafe extern "C" fn(*mut i32, *mut isize, *mut isize, *mut i32);

/// `MPI_Datarep_conversion_function`, with a count of type `Count`.
pub type ConversionFunction<Count> =
    unsafe extern "C" fn(*mut u8, *mut i32, *mut Count, *mut u8, *mut i64, *mut isize, *mut i32);

pub fn register_datarep<Count: Integer>(
    name: &[u8],
    read: Option<ConversionFunction<Count>>,
    write: Option<ConversionFunction<Count>>,
    extent: Option<ExtentFunction>,
    state: isize,
) -> Result {
    let function = required(extent)?;
    let extent = move |datatype: DatatypeHandle, extent: &mut isize| {
        let mut code = MPI_SUCCESS;
        // SAFETY: the program's promise.
        unsafe { function(&mut datatype.to_fortran(), extent, &mut { state }, &mut code) };
        code
    };
    let convert = move |direction, Batch { memory, datatype, count, stored, mut position }| {
        let function = if direction == Direction::Read { read } else { write }?;
        let (datatype, count) = (&mut datatype.to_fortran(), &mut Count::or_undefined(count));
        let mut code = MPI_SUCCESS;
        // SAFETY: the program's promise, and the caller gives the elements.
        unsafe {
            function(memory, datatype, count, stored, &mut position, &mut { state }, &mut code)
        };
        (code != NO_CONVERSION).then_some(code)
    };
    register(name, Callbacks { extent, convert })
}
