//! Making, describing and freeing communicators.

use std::cell::Cell;

use farwin::raw::Bridge;
use farwin::raw::Group;

use super::groups::compare;
use crate::abi::*;
use crate::arguments::Integer;
use crate::error::{Result, despite};
use crate::objects::attribute::Holder;
use crate::objects::comm::Comm;

type New<'a> = &'a Cell<CommHandle>;

/// Differs from every tag of `MPI_Comm_create_group`.
const CREATE_TAG: i32 = -1;

pub fn comm_rank(comm: CommHandle, rank: &Cell<i32>) -> Result {
    comm.get().map(|comm| rank.set(comm.core.team().rank() as i32))
}

pub fn comm_size(comm: CommHandle, size: &Cell<i32>) -> Result {
    comm.get().map(|comm| size.set(comm.core.team().group().size() as i32))
}

pub fn comm_group(comm: CommHandle, group: &Cell<GroupHandle>) -> Result {
    GroupHandle::new(comm.get()?.core.team().group().clone()).map(|handle| group.set(handle))
}

pub fn comm_compare(first: CommHandle, second: CommHandle, result: &Cell<i32>) -> Result {
    let (one, other) = (&first.get()?.core, &second.get()?.core);
    let remote = match (one.remote(), other.remote()) {
        (None, None) => MPI_IDENT,
        (Some(one), Some(other)) => compare(one, other),
        _ => MPI_UNEQUAL,
    };
    result.set(match compare(one.team().group(), other.team().group()).max(remote) {
        MPI_IDENT if first != second => MPI_CONGRUENT,
        likeness => likeness,
    });
    Ok(())
}

pub fn comm_dup(handle: CommHandle, new: New<'_>) -> Result {
    let comm = handle.get()?;
    let duplicate = comm.derive(Some(comm.core.duplicate()?))?;
    let copied = handle.object()?.copy_to(duplicate.object()?).inspect_err(|_| duplicate.remove());
    new.set(if copied.is_ok() { duplicate } else { MPI_COMM_NULL });
    copied
}

pub fn comm_split(comm: CommHandle, color: i32, key: i32, new: New<'_>) -> Result {
    let color = (color != MPI_UNDEFINED).then(|| color.natural(MPI_ERR_ARG, "color")).transpose();
    split(&*comm.get()?, color.map(|color| color.map(|color| color as u64)), key, new)
}

pub fn comm_split_type(
    comm: CommHandle,
    kind: i32,
    key: i32,
    info: InfoHandle,
    new: New<'_>,
) -> Result {
    let comm = comm.get()?;
    let host = Some(comm.core.host_color());
    let color = info.hints().and_then(|hints| match kind {
        MPI_COMM_TYPE_SHARED => Ok(host),
        // The host is the only resource that farwin knows of.
        MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED => {
            Ok(host.filter(|_| hints.get("mpi_hw_resource_type") == Some("mpi_shared_memory")))
        }
        MPI_COMM_TYPE_HW_UNGUIDED | MPI_UNDEFINED => Ok(None),
        _ => Err(error!(MPI_ERR_ARG, "split_type is {kind}, which is no MPI_COMM_TYPE")),
    });
    split(&comm, color, key, new)
}

fn split(comm: &Comm, color: Result<Option<u64>>, key: i32, new: New<'_>) -> Result {
    comm.intra()?;
    let part = despite(color, |color| comm.core.split(color.unwrap_or(None), key.into()))?;
    comm.derive(part).map(|handle| new.set(handle))
}

pub fn comm_create(comm: CommHandle, group: GroupHandle, new: New<'_>) -> Result {
    create(&*comm.get()?, group, CREATE_TAG, new)
}

pub fn comm_create_group(comm: CommHandle, group: GroupHandle, tag: i32, new: New<'_>) -> Result {
    tag.natural(MPI_ERR_TAG, "tag")?;
    create(&*comm.get()?, group, tag, new)
}

fn create(comm: &Comm, group: GroupHandle, tag: i32, new: New<'_>) -> Result {
    comm.intra()?;
    comm.derive(comm.core.create(&group.get()?, tag)?).map(|handle| new.set(handle))
}

pub fn comm_free(comm: &Cell<CommHandle>) -> Result {
    let handle = comm.get();
    let is_predefined = matches!(handle, MPI_COMM_WORLD | MPI_COMM_SELF);
    ensure!(!is_predefined, MPI_ERR_COMM, "a predefined communicator cannot be freed");
    handle.object()?.clear()?;
    handle.remove();
    comm.set(MPI_COMM_NULL);
    Ok(())
}

pub fn comm_test_inter(comm: CommHandle, flag: &Cell<i32>) -> Result {
    comm.get().map(|comm| flag.set(comm.core.remote().is_some().into()))
}

pub fn comm_remote_size(comm: CommHandle, size: &Cell<i32>) -> Result {
    remote(comm).map(|group| size.set(group.size() as i32))
}

pub fn comm_remote_group(comm: CommHandle, group: &Cell<GroupHandle>) -> Result {
    GroupHandle::new(remote(comm)?).map(|handle| group.set(handle))
}

fn remote(comm: CommHandle) -> Result<Group> {
    let group = comm.get()?.core.remote().cloned();
    group.ok_or_else(|| error!(MPI_ERR_COMM, "it is not an intercommunicator"))
}

pub fn intercomm_create(
    local: CommHandle,
    local_leader: i32,
    peer: CommHandle,
    remote_leader: i32,
    tag: i32,
    new: New<'_>,
) -> Result {
    let (local, leader) = (local.get()?, local_leader.natural(MPI_ERR_RANK, "local_leader")?);
    // The other arguments count only on the leader.
    let route = (local.intra()?.rank() == leader).then(|| {
        tag.natural(MPI_ERR_TAG, "tag")?;
        Ok((peer.get()?, remote_leader.natural(MPI_ERR_RANK, "remote_leader")?))
    });
    let joined = despite(route.transpose(), |route| {
        let bridge = route.as_ref().map_err(Clone::clone).map(|route| {
            route.as_ref().map(|(peer, leader)| Bridge {
                communicator: &peer.core,
                leader: *leader,
                tag,
            })
        });
        local.core.connect(leader, bridge.transpose())
    })?;
    local.derive(Some(joined)).map(|handle| new.set(handle))
}

pub fn intercomm_merge(comm: CommHandle, high: i32, new: New<'_>) -> Result {
    let comm = comm.get()?;
    comm.derive(Some(comm.core.merge(high != 0)?)).map(|handle| new.set(handle))
}
