//! Point-to-point messages.

use std::cell::Cell;

use farwin::raw::Buffer;
use farwin::raw::{Request, SendMode};

use super::requests::{StatusOut, report};
use crate::abi::*;
use crate::arguments::{Address, Integer, rank_or_nobody};
use crate::error::Result;
use crate::guard::Subject;
use crate::objects::comm::Comm;
use crate::objects::request::Ending;

/// A send whose arguments are checked.
struct Outgoing {
    data: Buffer<'static>,
    to: Option<usize>,
    tag: i32,
}

/// Which messages a receive or a probe takes. `None` is a wildcard.
struct Pattern {
    source: Option<usize>,
    tag: Option<i32>,
}

impl Outgoing {
    fn new(
        data: Address,
        count: impl Integer,
        datatype: DatatypeHandle,
        to: i32,
        tag: i32,
    ) -> Result<Self> {
        let to = rank_or_nobody(to, "dest")?;
        tag.natural(MPI_ERR_TAG, "tag")?;
        Ok(Self {
            data: data.buffer_for(to, count.count("count")?, datatype.committed()?)?,
            to,
            tag,
        })
    }

    fn start(self, comm: &Comm, mode: SendMode) -> Result<Option<Request>> {
        // SAFETY: the program's promise lasts until the send has ended.
        let start = |to| unsafe { comm.core.send(self.data, to, self.tag, mode) };
        Ok(self.to.map(start).transpose()?)
    }

    #[inline]
    fn complete(self, comm: &Comm, mode: SendMode) -> Result {
        // SAFETY: the program's promise.
        let send = |to| unsafe { comm.core.send_and_wait(self.data, to, self.tag, mode) };
        Ok(self.to.map_or(Ok(()), send)?)
    }
}

impl Pattern {
    /// There is none for `MPI_PROC_NULL`.
    fn new(source: i32, tag: i32) -> Result<Option<Self>> {
        let tag = (tag != MPI_ANY_TAG)
            .then(|| tag.natural(MPI_ERR_TAG, "tag").map(|_| tag))
            .transpose()?;
        Ok(match source {
            MPI_ANY_SOURCE => Some(Self { source: None, tag }),
            _ => rank_or_nobody(source, "source")?.map(|rank| Self { source: Some(rank), tag }),
        })
    }
}

fn start_receive(
    comm: &Comm,
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    source: i32,
    tag: i32,
) -> Result<Option<Request>> {
    let (count, datatype) = (count.count("count")?, datatype.committed()?);
    let Some(Pattern { source, tag }) = Pattern::new(source, tag)? else { return Ok(None) };
    // SAFETY: the program's promise lasts until the receive has ended.
    Ok(Some(unsafe { comm.core.receive(data.buffer(count, datatype)?, source, tag) }?))
}

pub fn send(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    to: i32,
    tag: i32,
    comm: CommHandle,
) -> Result {
    let outgoing = Outgoing::new(data, count, datatype, to, tag)?;
    outgoing.complete(&*comm.get()?, SendMode::Standard)
}

pub fn ssend(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    to: i32,
    tag: i32,
    comm: CommHandle,
) -> Result {
    let outgoing = Outgoing::new(data, count, datatype, to, tag)?;
    outgoing.complete(&*comm.get()?, SendMode::Synchronous)
}

pub fn recv(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    source: i32,
    tag: i32,
    comm: CommHandle,
    status: StatusOut<'_>,
) -> Result {
    let (comm, count, datatype) = (comm.get()?, count.count("count")?, datatype.committed()?);
    let Some(Pattern { source, tag }) = Pattern::new(source, tag)? else {
        return report(Ending::with(Status::NOBODY), status);
    };
    // SAFETY: the program's promise.
    let received =
        unsafe { comm.core.receive_and_wait(data.buffer(count, datatype)?, source, tag) };
    report(Ending::of(received.map(Some)), status)
}

pub fn isend(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    to: i32,
    tag: i32,
    comm: CommHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let outgoing = Outgoing::new(data, count, datatype, to, tag)?;
    give(outgoing.start(&*comm.get()?, SendMode::Standard)?, comm, request)
}

pub fn irecv(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    source: i32,
    tag: i32,
    comm: CommHandle,
    request: &Cell<RequestHandle>,
) -> Result {
    let message = start_receive(&*comm.get()?, data, count, datatype, source, tag)?;
    give(message, comm, request)
}

fn give(message: Option<Request>, comm: CommHandle, request: &Cell<RequestHandle>) -> Result {
    RequestHandle::new(message, Subject::Comm(comm)).map(|handle| request.set(handle))
}

pub fn sendrecv<N: Integer>(
    send_data: Address,
    send_count: N,
    send_type: DatatypeHandle,
    to: i32,
    send_tag: i32,
    data: Address,
    count: N,
    datatype: DatatypeHandle,
    source: i32,
    tag: i32,
    comm: CommHandle,
    status: StatusOut<'_>,
) -> Result {
    let comm = comm.get()?;
    // A receive may take a message at once, so the send must be known to be valid by then.
    let outgoing = Outgoing::new(send_data, send_count, send_type, to, send_tag)?;
    outgoing.to.map(|to| comm.core.correspondents().peer(to)).transpose()?;
    let receiving = start_receive(&comm, data, count, datatype, source, tag)?;
    let sent = outgoing.complete(&comm, SendMode::Standard);
    receiving.iter().filter(|_| sent.is_err()).for_each(Request::cancel);
    let received = receiving.map_or(Ending::with(Status::NOBODY), |it| Ending::of(it.wait()));
    sent.and_then(|()| report(received, status))
}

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

pub fn get_count<N: Integer>(
    status: &Cell<Status>,
    datatype: DatatypeHandle,
    count: &Cell<N>,
) -> Result {
    let (size, each) = (status.get().size(), datatype.get()?.size());
    count.set(N::or_undefined(match each {
        0 => 0,
        _ if size.is_multiple_of(each) => size / each,
        _ => usize::MAX,
    }));
    Ok(())
}
