//! Operations that are written in Fortran.

use std::cell::Cell;
use std::sync::Arc;

use super::UserFunction;
use super::integers::Form;
use crate::abi::{DatatypeHandle, OpHandle};
use crate::arguments::Integer;
use crate::error::Result;

pub fn op_create<Count: Integer>(
    function: Option<UserFunction<Count>>,
    commutes: i32,
    new: &Cell<OpHandle>,
) -> Result {
    let function = function.ok_or_else(|| error!(MPI_ERR_ARG, "user_fn is a null pointer"))?;
    let call = move |lower: *mut u8, higher: *mut u8, count: i32, datatype: DatatypeHandle| {
        let mut count = Count::or_undefined(count as usize);
        // SAFETY: the program's promise, and the caller gives the elements.
        unsafe { function(lower.cast(), higher.cast(), &mut count, &mut datatype.to_fortran()) }
    };
    OpHandle::new(Arc::new(call), commutes != 0).map(|handle| new.set(handle))
}
