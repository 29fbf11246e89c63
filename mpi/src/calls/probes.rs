//! Probes, and receives of the messages that they have matched.

use std::cell::Cell;

use farwin::raw::{Matched, Request};

use super::messages::Pattern;
use super::requests::{StatusOut, report};
use crate::abi::*;
use crate::arguments::{Address, Integer};
use crate::error::{Error, Result, invalid};
use crate::handler::Subject;
use crate::objects::request::Ending;
use crate::table::Table;

static MESSAGES: Table<(Matched, CommHandle)> = Table::new();

pub fn probe(source: i32, tag: i32, comm: CommHandle, status: StatusOut<'_>) -> Result {
    let comm = comm.get()?;
    let ending = match Pattern::new(source, tag)? {
        Some(Pattern { source, tag }) => Ending::of_arrival(comm.core.probe(source, tag)?),
        None => Ending::with(Status::NOBODY),
    };
    report(ending, status)
}

pub fn iprobe(
    source: i32,
    tag: i32,
    comm: CommHandle,
    flag: &Cell<i32>,
    status: StatusOut<'_>,
) -> Result {
    let comm = comm.get()?;
    let ending = match Pattern::new(source, tag)? {
        Some(Pattern { source, tag }) => comm.core.try_probe(source, tag)?.map(Ending::of_arrival),
        None => Some(Ending::with(Status::NOBODY)),
    };
    flag.set(ending.is_some().into());
    ending.map_or(Ok(()), |ending| report(ending, status))
}

pub fn mprobe(
    source: i32,
    tag: i32,
    handle: CommHandle,
    message: &Cell<MessageHandle>,
    status: StatusOut<'_>,
) -> Result {
    let comm = handle.get()?;
    let matched = Pattern::new(source, tag)?.map(|it| comm.core.claim(it.source, it.tag));
    give(matched.transpose()?, handle, message, status)
}

pub fn improbe(
    source: i32,
    tag: i32,
    handle: CommHandle,
    flag: &Cell<i32>,
    message: &Cell<MessageHandle>,
    status: StatusOut<'_>,
) -> Result {
    let comm = handle.get()?;
    let found = match Pattern::new(source, tag)? {
        Some(Pattern { source, tag }) => comm.core.try_claim(source, tag)?.map(Some),
        None => Some(None),
    };
    flag.set(found.is_some().into());
    message.set(MPI_MESSAGE_NULL);
    found.map_or(Ok(()), |matched| give(matched, handle, message, status))
}

/// `matched` is `None` for `MPI_PROC_NULL`.
fn give(
    matched: Option<Matched>,
    comm: CommHandle,
    message: &Cell<MessageHandle>,
    status: StatusOut<'_>,
) -> Result {
    let Some(matched) = matched else {
        message.set(MPI_MESSAGE_NO_PROC);
        return report(Ending::with(Status::NOBODY), status);
    };
    let ending = Ending::of_arrival(matched.status());
    message.set(MessageHandle(MESSAGES.insert((matched, comm))?));
    report(ending, status)
}

pub fn mrecv(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    message: &Cell<MessageHandle>,
    status: StatusOut<'_>,
) -> Result {
    let (receiving, subject) = start(data, count, datatype, message)?;
    let ending = receiving.map_or(Ending::with(Status::NOBODY), |it| Ending::of(it.wait()));
    report(ending, status).map_err(|error| error.on(subject))
}

pub fn imrecv(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    message: &Cell<MessageHandle>,
    request: &Cell<RequestHandle>,
) -> Result {
    let (receiving, subject) = start(data, count, datatype, message)?;
    RequestHandle::new(receiving, subject).map(|handle| request.set(handle))
}

/// A wrong argument leaves the message to be received again.
fn start(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    message: &Cell<MessageHandle>,
) -> Result<(Option<Request>, Subject)> {
    let handle = message.get();
    if handle == MPI_MESSAGE_NO_PROC {
        message.set(MPI_MESSAGE_NULL);
        return Ok((None, Subject::Nothing));
    }
    let unknown =
        || invalid(MPI_ERR_REQUEST, "message", handle.0, ("MPI_MESSAGE_NULL", MPI_MESSAGE_NULL.0));
    let subject = Subject::Comm(MESSAGES.get(handle.0).ok_or_else(unknown)?.1);
    let data = count.count("count").and_then(|count| {
        let data = data.buffer(count, datatype.committed_for(count)?)?;
        Ok(data.size().map(|_| data)?)
    });
    let data = data.map_err(|error| error.on(subject))?;
    let (matched, _) = MESSAGES.remove(handle.0).ok_or_else(unknown)?;
    message.set(MPI_MESSAGE_NULL);
    // SAFETY: the program's promise lasts until the receive has ended.
    let receiving =
        unsafe { matched.receive(data) }.map_err(|error| Error::from(error).on(subject))?;
    Ok((Some(receiving), subject))
}
