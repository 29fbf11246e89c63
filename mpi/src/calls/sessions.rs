//! Sessions, and their two sets of processes.

use std::cell::Cell;

use farwin::raw::{Group, Hints};

use crate::abi::*;
use crate::arguments::{Integer, TextOut};
use crate::error::Result;
use crate::handler::Owner;
use crate::job;
use crate::objects::comm::{predefine, predefined};

const SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];
const LEVELS: [(&str, i32); 4] = [
    ("MPI_THREAD_SINGLE", MPI_THREAD_SINGLE),
    ("MPI_THREAD_FUNNELED", MPI_THREAD_FUNNELED),
    ("MPI_THREAD_SERIALIZED", MPI_THREAD_SERIALIZED),
    ("MPI_THREAD_MULTIPLE", MPI_THREAD_MULTIPLE),
];

pub fn session_init(
    info: InfoHandle,
    handler: ErrhandlerHandle,
    new: &Cell<SessionHandle>,
) -> Result {
    let handler = handler.get_for(Owner::Session)?;
    let start = || {
        let hints = info.hints()?;
        let asked =
            LEVELS.iter().find(|(name, _)| hints.get("thread_level").map(str::trim) == Some(name));
        let level =
            job::start_session(asked.map_or(MPI_THREAD_MULTIPLE, |&(_, level)| level), predefine)?;
        SessionHandle::new(handler.clone(), level).inspect_err(|_| job::finish_session())
    };
    start()
        .map(|handle| new.set(handle))
        .map_err(|error| error.handled_by(MPI_SESSION_NULL.0, handler))
}

pub fn session_finalize(session: &Cell<SessionHandle>) -> Result {
    session.get().get()?.buffer.detach()?;
    job::get()?.raw.await_dropped();
    session.replace(MPI_SESSION_NULL).remove();
    job::finish_session();
    Ok(())
}

pub fn session_get_info(session: SessionHandle, info: &Cell<InfoHandle>) -> Result {
    let level = session.get()?.thread_level;
    let named = LEVELS.iter().filter(|&&(_, known)| known == level);
    let hints = named.fold(Hints::new(), |hints, (name, _)| hints.with("thread_level", name));
    InfoHandle::from_hints(&hints.with("mpi_memory_alloc_kinds", "mpi,system"))
        .map(|handle| info.set(handle))
}

pub fn session_get_num_psets(
    session: SessionHandle,
    info: InfoHandle,
    count: &Cell<i32>,
) -> Result {
    session.get().and(info.hints()).map(|_| count.set(SETS.len() as i32))
}

pub fn session_get_nth_pset(
    session: SessionHandle,
    info: InfoHandle,
    n: i32,
    room: &Cell<i32>,
    text: Option<TextOut>,
) -> Result {
    session.get().and(info.hints())?;
    let name = SETS.get(n.natural(MPI_ERR_ARG, "n")?);
    let name =
        name.ok_or_else(|| error!(MPI_ERR_ARG, "n is {n}, but there are {} sets", SETS.len()))?;
    let len = room.get().natural(MPI_ERR_ARG, "pset_len")?;
    ensure!(
        len == 0 || text.is_some(),
        MPI_ERR_ARG,
        "pset_name is a null pointer, but pset_len is {len}"
    );
    text.map(|text| text.write(name, room.get()));
    room.set(name.len() as i32 + 1);
    Ok(())
}

pub fn session_get_pset_info(
    session: SessionHandle,
    name: &[u8],
    info: &Cell<InfoHandle>,
) -> Result {
    let hints = Hints::new().with("mpi_size", set(session, name)?.size());
    InfoHandle::from_hints(&hints).map(|handle| info.set(handle))
}

pub fn group_from_session_pset(
    session: SessionHandle,
    name: &[u8],
    group: &Cell<GroupHandle>,
) -> Result {
    GroupHandle::new(set(session, name)?).map(|handle| group.set(handle))
}

fn set(session: SessionHandle, name: &[u8]) -> Result<Group> {
    let comms = session.get().and(predefined())?;
    let mut sets = SETS.iter().zip([&comms.world, &comms.alone]);
    let (_, comm) =
        sets.find(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes())).ok_or_else(|| {
            error!(
                MPI_ERR_ARG,
                "there is no set \"{}\", only {}",
                name.escape_ascii(),
                SETS.join(" and ")
            )
        })?;
    Ok(comm.core.team().group().clone())
}
