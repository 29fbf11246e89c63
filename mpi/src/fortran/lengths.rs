//! The lengths of a collective's arrays of handles. That of an invalid communicator is 0, and C's
//! entry reports it.

use crate::abi::CommHandle;

pub fn ranks(comm: CommHandle) -> i32 {
    comm.get().map_or(0, |comm| comm.core.correspondents().size() as i32)
}
