//! Spawning, ports and names. farwin starts no processes and joins no two jobs, so they are refused.

use std::cell::Cell;

use crate::abi::*;
use crate::arguments::{Array, TextOut};
use crate::error::Result;

type Text<'a> = Option<&'a [u8]>;
type New<'a> = &'a Cell<CommHandle>;

pub use self::{comm_accept as comm_connect, publish_name as unpublish_name};

pub fn comm_get_parent(parent: New<'_>) -> Result {
    parent.set(MPI_COMM_NULL);
    Ok(())
}

pub fn comm_spawn(
    _: Text<'_>,
    _: i32,
    _: InfoHandle,
    _: i32,
    _: CommHandle,
    new: New<'_>,
    _: Array<i32>,
) -> Result {
    new.set(MPI_COMM_NULL);
    Err(error!(
        MPI_ERR_UNSUPPORTED_OPERATION,
        "farwin starts no processes; start them all with the launcher, and split MPI_COMM_WORLD"
    ))
}

pub fn comm_spawn_multiple(
    _: i32,
    _: Array<i32>,
    _: Array<InfoHandle>,
    root: i32,
    comm: CommHandle,
    new: New<'_>,
    codes: Array<i32>,
) -> Result {
    comm_spawn(None, 0, MPI_INFO_NULL, root, comm, new, codes)
}

pub fn open_port(_: InfoHandle, _: Option<TextOut>) -> Result {
    refuse_port()
}

pub fn close_port(_: Text<'_>) -> Result {
    refuse_port()
}

pub fn comm_accept(_: Text<'_>, _: InfoHandle, _: i32, _: CommHandle, new: New<'_>) -> Result {
    comm_join(0, new)
}

pub fn comm_join(_: i32, new: New<'_>) -> Result {
    new.set(MPI_COMM_NULL);
    refuse_port()
}

pub fn publish_name(_: Text<'_>, _: InfoHandle, _: Text<'_>) -> Result {
    refuse_port()
}

pub fn lookup_name(_: Text<'_>, _: InfoHandle, _: Option<TextOut>) -> Result {
    refuse_port()
}

fn refuse_port() -> Result {
    Err(error!(
        MPI_ERR_UNSUPPORTED_OPERATION,
        "farwin has no ports, since it joins no two jobs; start the processes as one job"
    ))
}
