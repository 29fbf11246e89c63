//! Going on after the loss of a rank, under the names of User-Level Failure Mitigation.

use std::cell::Cell;

use crate::abi::*;
use crate::arguments::Integer;
use crate::error::Result;

pub fn comm_revoke(comm: CommHandle) -> Result {
    comm.get().map(|comm| comm.core.revoke())
}

pub fn comm_is_revoked(comm: CommHandle, flag: &Cell<i32>) -> Result {
    comm.get().map(|comm| flag.set(comm.core.is_revoked().into()))
}

pub fn comm_shrink(comm: CommHandle, new: &Cell<CommHandle>) -> Result {
    let comm = comm.get()?;
    comm.intra()?;
    comm.derive(Some(comm.core.survivors()?)).map(|handle| new.set(handle))
}

pub fn comm_agree(comm: CommHandle, flag: &Cell<i32>) -> Result {
    let agreement = comm.get()?.core.agree(flag.get() as u32)?;
    flag.set(agreement.flags as i32);
    ensure!(
        !agreement.has_new_failure,
        MPIX_ERR_PROC_FAILED,
        "a rank is gone, and not every other has acknowledged that"
    );
    Ok(())
}

pub fn comm_get_failed(comm: CommHandle, group: &Cell<GroupHandle>) -> Result {
    GroupHandle::new(comm.get()?.core.failed()).map(|handle| group.set(handle))
}

pub fn comm_ack_failed(comm: CommHandle, most: i32, count: &Cell<i32>) -> Result {
    count.set(comm.get()?.core.acknowledge(most.natural(MPI_ERR_ARG, "num_to_ack")?).size() as i32);
    Ok(())
}

pub fn comm_failure_ack(comm: CommHandle) -> Result {
    comm.get().map(|comm| _ = comm.core.acknowledge(usize::MAX))
}

pub fn comm_failure_get_acked(comm: CommHandle, group: &Cell<GroupHandle>) -> Result {
    GroupHandle::new(comm.get()?.core.acknowledge(0)).map(|handle| group.set(handle))
}
