//! The names of objects. A predefined or null handle starts with the name of its constant.

use std::cell::Cell;

use crate::abi::*;
use crate::arguments::TextOut;
use crate::error::Result;
use crate::objects::name;

pub fn win_set_name(win: WinHandle, text: &[u8]) -> Result {
    win.core()?.set_name(&String::from_utf8_lossy(name::set(win.0, text)));
    Ok(())
}

pub fn comm_set_name(comm: CommHandle, text: &[u8]) -> Result {
    comm.get().map(|_| _ = name::set(comm.0, text))
}

pub fn type_set_name(datatype: DatatypeHandle, text: &[u8]) -> Result {
    datatype.get().map(|_| _ = name::set(datatype.0, text))
}

pub fn win_get_name(win: WinHandle, text: TextOut, len: &Cell<i32>) -> Result {
    let default = match win {
        MPI_WIN_NULL => "MPI_WIN_NULL",
        _ => win.get().map(|_| "")?,
    };
    give(win.0, default, text, len)
}

pub fn comm_get_name(comm: CommHandle, text: TextOut, len: &Cell<i32>) -> Result {
    let default = match comm {
        MPI_COMM_NULL => "MPI_COMM_NULL",
        MPI_COMM_WORLD => "MPI_COMM_WORLD",
        MPI_COMM_SELF => "MPI_COMM_SELF",
        _ => comm.get().map(|_| "")?,
    };
    give(comm.0, default, text, len)
}

pub fn type_get_name(datatype: DatatypeHandle, text: TextOut, len: &Cell<i32>) -> Result {
    let default = match DATATYPES.iter().find(|(handle, ..)| *handle == datatype) {
        Some((_, name, _)) => name,
        None if datatype == MPI_DATATYPE_NULL => "MPI_DATATYPE_NULL",
        None => datatype.get().map(|_| "")?,
    };
    give(datatype.0, default, text, len)
}

fn give(handle: usize, default: &str, text: TextOut, len: &Cell<i32>) -> Result {
    len.set(text.write(name::get(handle).unwrap_or_else(|| default.into()), MPI_MAX_OBJECT_NAME));
    Ok(())
}
