//! `libmpi_abi.so`: the MPI 5.0 standard ABI over farwin. It only translates arguments and handles.
//!
//! The tables in `api/` yield `entry`, where each function starts. An entry turns C's pointers
//! into `arguments`, and runs the function of the same name in `calls` under `guard`. Those
//! find the `objects` that the handles name, and call `farwin::raw`. `fortran` turns Fortran's
//! arguments into C's, and calls the same entries.
//!
//! # The program's promise
//!
//! Nothing here is reachable but through the exported functions, whose callers promise what MPI
//! asks of them: a pointer that is not null has as much memory as the other arguments say, for as
//! long as the transfer lasts; a callback has its declared type; and no thread frees an object
//! while another passes it to a call. The safety comments call this the program's promise.

#[macro_use]
mod error;

mod abi;
mod arguments;
mod calls;
mod fortran;
mod guard;
mod handler;
mod job;
mod objects;
mod table;

/// Each function with C's arguments, under a name that is not exported.
#[allow(unsafe_op_in_unsafe_fn, reason = "each passes on the program's promise")]
#[allow(clippy::too_many_arguments, unused_variables, reason = "MPI fixes the parameters")]
#[allow(non_camel_case_types, non_upper_case_globals, reason = "named after their entries")]
#[allow(dead_code, reason = "Fortran has entries of its own for attributes and callbacks")]
#[allow(clippy::redundant_closure, reason = "every entry has the same form")]
mod entry {
    use std::ffi::{c_char, c_void};

    use crate::abi::*;
    use crate::arguments::{Address, Array, TextOut, cell, optional_cell, text};
    use crate::guard::{When, guard};
    use crate::handler::Subject;

    include!(concat!(env!("OUT_DIR"), "/entry.rs"));
}
