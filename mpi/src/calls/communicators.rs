//! Making, describing and freeing communicators.

use std::cell::Cell;

use farwin::raw::{Bridge, Communicator, Group, Hints};

use super::groups::compare;
use crate::abi::*;
use crate::arguments::Integer;
use crate::error::{Result, despite};
use crate::handler::{Owner, Subject};
use crate::job;
use crate::objects::attribute::Holder;
use crate::objects::comm::{Comm, predefined};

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
    comm_dup_with_info(handle, MPI_INFO_NULL, new)
}

pub fn comm_dup_with_info(handle: CommHandle, info: InfoHandle, new: New<'_>) -> Result {
    let duplicate = handle.get()?.core.duplicate();
    give_duplicate(handle, &info.hints()?, duplicate?, new)
}

pub fn comm_idup(handle: CommHandle, new: New<'_>, request: &Cell<RequestHandle>) -> Result {
    comm_idup_with_info(handle, MPI_INFO_NULL, new, request)
}

pub fn comm_idup_with_info(
    handle: CommHandle,
    info: InfoHandle,
    new: New<'_>,
    request: &Cell<RequestHandle>,
) -> Result {
    let (duplicate, started) = handle.get()?.core.start_duplicate();
    give_duplicate(handle, &info.hints()?, duplicate, new)?;
    RequestHandle::new(Some(started), Subject::Comm(handle)).map(|handle| request.set(handle))
}

/// It gets the attributes of the original, but not its hints.
fn give_duplicate(original: CommHandle, hints: &Hints, core: Communicator, new: New<'_>) -> Result {
    let duplicate = original.get()?.derive(Some(core))?;
    duplicate.get()?.set_hints(hints);
    let copied =
        original.object()?.copy_to(duplicate.object()?).inspect_err(|_| duplicate.remove());
    new.set(if copied.is_ok() { duplicate } else { MPI_COMM_NULL });
    copied
}

pub fn comm_set_info(comm: CommHandle, info: InfoHandle) -> Result {
    comm.get()?.set_hints(&info.hints()?);
    Ok(())
}

pub fn comm_get_info(comm: CommHandle, info: &Cell<InfoHandle>) -> Result {
    InfoHandle::from_hints(&comm.get()?.hints()).map(|handle| info.set(handle))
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
        MPI_COMM_TYPE_RESOURCE_GUIDED if hints.get("mpi_pset_name").is_some() => {
            Ok(match hints.get("mpi_pset_name") {
                Some(name) if name.eq_ignore_ascii_case("mpi://WORLD") => Some(0),
                Some(name) if name.eq_ignore_ascii_case("mpi://SELF") => {
                    Some(job::get()?.raw.me().0.into())
                }
                _ => None,
            })
        }
        // The host is the only resource that farwin knows of.
        MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED => {
            Ok(host.filter(|_| hints.get("mpi_hw_resource_type") == Some("mpi_shared_memory")))
        }
        MPI_COMM_TYPE_HW_UNGUIDED => Ok(host.filter(|_| comm.core.spans_hosts())),
        MPI_UNDEFINED => Ok(None),
        _ => Err(error!(MPI_ERR_ARG, "split_type is {kind}, which is no MPI_COMM_TYPE")),
    });
    split(&comm, color, key, new)
}

fn split(comm: &Comm, color: Result<Option<u64>>, key: i32, new: New<'_>) -> Result {
    let part = despite(color, |color| comm.core.split(color.unwrap_or(None), key.into()))?;
    comm.derive(part).map(|handle| new.set(handle))
}

pub fn comm_create(comm: CommHandle, group: GroupHandle, new: New<'_>) -> Result {
    let comm = comm.get()?;
    let created =
        despite(group.get(), |group| comm.core.create(&group.unwrap_or_default(), CREATE_TAG))?;
    comm.derive(created).map(|handle| new.set(handle))
}

pub fn comm_create_group(comm: CommHandle, group: GroupHandle, tag: i32, new: New<'_>) -> Result {
    let comm = comm.get()?;
    comm.intra()?;
    tag.natural(MPI_ERR_TAG, "tag")?;
    comm.derive(comm.core.create(&group.get()?, tag)?).map(|handle| new.set(handle))
}

pub fn comm_create_from_group(
    group: GroupHandle,
    tag: Option<&[u8]>,
    info: InfoHandle,
    handler: ErrhandlerHandle,
    new: Option<New<'_>>,
) -> Result {
    create_without_parent(tag, info, handler, new, |world, tag| {
        let group = group.get()?;
        Ok((group.size() > 0).then(|| world.create_from_group(&group, tag)).transpose()?)
    })
}

pub fn intercomm_create_from_groups(
    local: GroupHandle,
    local_leader: i32,
    remote: GroupHandle,
    remote_leader: i32,
    tag: Option<&[u8]>,
    info: InfoHandle,
    handler: ErrhandlerHandle,
    new: Option<New<'_>>,
) -> Result {
    create_without_parent(tag, info, handler, new, |world, tag| {
        let local = local.get()?;
        if local.size() == 0 || remote == MPI_GROUP_EMPTY {
            return Ok(None);
        }
        let leader = local_leader.natural(MPI_ERR_RANK, "local_leader")?;
        // The other arguments count only on the leader.
        let other = (local.peer(leader)? == job::get()?.raw.me()).then(|| {
            Ok(remote.get()?.peer(remote_leader.natural(MPI_ERR_RANK, "remote_leader")?)?)
        });
        despite(other.transpose(), |it| world.connect_groups(&local, leader, it.transpose(), tag))
            .map(Some)
    })
}

/// With no communicator to blame, errors go to the handler that the new one is to have.
fn create_without_parent(
    tag: Option<&[u8]>,
    info: InfoHandle,
    handler: ErrhandlerHandle,
    new: Option<New<'_>>,
    create: impl FnOnce(&Communicator, &[u8]) -> Result<Option<Communicator>>,
) -> Result {
    let handler = handler.get_for(Owner::Communicator)?;
    let attempt = || {
        let new = new.ok_or_else(|| error!(MPI_ERR_ARG, "newcomm is a null pointer"))?;
        let tag = tag.ok_or_else(|| error!(MPI_ERR_ARG, "stringtag is a null pointer"))?;
        let (len, most) = (tag.len(), MPI_MAX_STRINGTAG_LEN as usize);
        ensure!(len <= most, MPI_ERR_ARG, "stringtag has {len} characters, but may have {most}");
        let hints = info.hints()?;
        new.set(MPI_COMM_NULL);
        let Some(core) = create(&predefined()?.world.core, tag)? else { return Ok(()) };
        new.set(CommHandle::new(core, handler.clone())?);
        new.get().get().map(|comm| comm.set_hints(&hints))
    };
    attempt().map_err(|error| error.handled_by(MPI_COMM_NULL.0, handler))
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

/// Every process belongs to the one job, so there is no connection to end.
pub fn comm_disconnect(comm: &Cell<CommHandle>) -> Result {
    comm.get().get()?.core.await_dropped();
    comm_free(comm)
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
