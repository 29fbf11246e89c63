//! The lengths of a collective's arrays of handles. That of an invalid communicator is 0, and C's
//! entry reports it.

use farwin::raw::Neighbours;

use crate::abi::CommHandle;

pub fn ranks(comm: CommHandle) -> i32 {
    comm.get().map_or(0, |comm| comm.core.correspondents().size() as i32)
}

pub fn sources(comm: CommHandle) -> i32 {
    degree(comm, Neighbours::sources)
}

pub fn destinations(comm: CommHandle) -> i32 {
    degree(comm, Neighbours::destinations)
}

fn degree(comm: CommHandle, side: fn(&Neighbours) -> &[Option<usize>]) -> i32 {
    comm.get().map_or(0, |comm| comm.core.neighbours().map_or(0, |it| side(it).len() as i32))
}
