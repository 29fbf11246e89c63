//! The Fortran bindings: `entry` turns Fortran's arguments into C's, and calls C's functions.
//!
//! Attributes and callbacks remember their language, so the calls that take them have their own
//! implementations here, in a module for each section of `api/functions`.

use std::ffi::c_void;

pub mod attributes;
mod descriptor;
pub mod errors;
pub mod files;
pub mod generalised;
mod integers;
mod lengths;
mod markers;
pub mod optimisation;
pub mod reductions;
mod sizeof;
mod status;
mod strings;

/// Each procedure with Fortran's arguments, under a name that is not exported.
#[allow(unsafe_op_in_unsafe_fn, reason = "each passes on the program's promise")]
#[allow(clippy::too_many_arguments, unused_variables, reason = "MPI fixes the parameters")]
#[allow(clippy::unused_unit, reason = "every entry has the same form")]
mod entry {
    use std::ffi::{c_char, c_void};

    use super::descriptor::{Described, Descriptor, block};
    use super::integers::{Converted, Form, Index, Room, report};
    use super::markers::unmarked;
    use super::strings::{Padded, Terminated};
    use crate::abi::*;
    use crate::arguments::{Address, Array, cell, text};
    use crate::guard::{When, guard};
    use crate::handler::Subject;

    include!(concat!(env!("OUT_DIR"), "/fortran_entry.rs"));
}

/// `MPI_User_function`, with a length of type `Count`.
pub type UserFunction<Count> = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut Count, *mut i32);

/// The error handler of a communicator or a window.
pub type ErrhandlerFunction = unsafe extern "C" fn(*mut i32, *mut i32);

/// The copy callback of any kind of object, whose attributes are `Word`s.
pub type CopyFunction<Word> =
    unsafe extern "C" fn(*mut i32, *mut i32, *mut Word, *mut Word, *mut Word, *mut i32, *mut i32);

/// The delete callback of any kind of object, whose attributes are `Word`s.
pub type DeleteFunction<Word> =
    unsafe extern "C" fn(*mut i32, *mut i32, *mut Word, *mut Word, *mut i32);
