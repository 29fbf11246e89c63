//! Sends and receives.

use std::cell::Cell;
use std::sync::Arc;

use farwin::raw::{Buffer, Request, SendMode};

use super::requests::{StatusOut, report};
use crate::abi::*;
use crate::arguments::{Address, Integer, KeptBuffer, rank_or_nobody};
use crate::error::Result;
use crate::handler::Subject;
use crate::objects::comm::Comm;
use crate::objects::request::Ending;

type RequestOut<'a> = &'a Cell<RequestHandle>;

/// A ready send is a standard one, since nothing is gained by knowing of its receive.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Direct(SendMode),
    Buffered,
}

const STANDARD: Mode = Mode::Direct(SendMode::Standard);

/// A send whose arguments are checked.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub data: Buffer<'a>,
    pub to: Option<usize>,
    pub tag: i32,
}

/// A receive whose arguments are checked. It has no pattern for `MPI_PROC_NULL`.
#[derive(Clone, Copy)]
struct Incoming<'a> {
    data: Buffer<'a>,
    pattern: Option<Pattern>,
}

/// Which messages a receive or a probe takes. `None` is a wildcard.
#[derive(Clone, Copy)]
pub struct Pattern {
    pub source: Option<usize>,
    pub tag: Option<i32>,
}

impl Outgoing<'_> {
    #[inline(always)]
    pub fn new(
        data: Address,
        count: impl Integer,
        datatype: DatatypeHandle,
        to: i32,
        tag: i32,
    ) -> Result<Self> {
        let (to, count) = (rank_or_nobody(to, "dest")?, count.count("count")?);
        tag.natural(MPI_ERR_TAG, "tag")?;
        Ok(Self { data: data.buffer_for(to, count, datatype.committed_for(count)?)?, to, tag })
    }

    /// For a send that does not start at once.
    fn check_rank(self, comm: &Comm) -> Result<Self> {
        self.to.map(|to| comm.core.correspondents().peer(to)).transpose()?;
        Ok(self)
    }

    /// Says whether it was short enough to have left, or joined a burst, at once.
    #[inline(always)]
    fn try_short(self, comm: &Comm, mode: Mode, in_burst: bool) -> bool {
        let (Some(to), STANDARD) = (self.to, mode) else { return false };
        // SAFETY: the program's promise.
        unsafe { comm.core.send_short(self.data, to, self.tag, in_burst) }
    }

    #[inline(always)]
    fn request(self, comm: &Comm, mode: Mode, subject: Subject) -> Result<RequestHandle> {
        match self.try_short(comm, mode, true) {
            true => Ok(RequestHandle::DONE),
            false => RequestHandle::new(self.start(comm, mode)?, subject),
        }
    }

    #[inline(never)]
    fn start(self, comm: &Comm, mode: Mode) -> Result<Option<Request>> {
        let Some(to) = self.to else { return Ok(None) };
        Ok(Some(match mode {
            Mode::Direct(mode) => {
                // SAFETY: the program's promise lasts until the send has ended.
                unsafe { comm.core.send_in_burst(self.data, to, self.tag, mode) }?
            }
            Mode::Buffered => self.complete(comm, mode).map(|()| Request::done())?,
        }))
    }

    #[inline(always)]
    fn complete(self, comm: &Comm, mode: Mode) -> Result {
        if self.try_short(comm, mode, false) { Ok(()) } else { self.complete_any(comm, mode) }
    }

    #[inline(never)]
    fn complete_any(self, comm: &Comm, mode: Mode) -> Result {
        let Some(to) = self.to else { return Ok(()) };
        // SAFETY: the program's promise.
        Ok(unsafe {
            match mode {
                Mode::Direct(mode) => comm.core.send_and_wait(self.data, to, self.tag, mode),
                Mode::Buffered => super::buffers::with_shared(|shared| {
                    comm.core.send_buffered(self.data, to, self.tag, shared)
                }),
            }
        }?)
    }

    fn persist(self, handle: CommHandle, mode: Mode) -> Result<RequestHandle> {
        let (comm, subject) = (handle.get()?, Subject::Comm(handle));
        let (Self { to, tag, .. }, data) = (self.check_rank(&comm)?, KeptBuffer::new(self.data));
        RequestHandle::persistent(subject, move || {
            Outgoing { data: data.get(), to, tag }.request(&comm, mode, subject)
        })
    }

    /// The same send from a copy, which must outlast it.
    fn copied(self) -> Result<(Self, Vec<u8>)> {
        // SAFETY: the program's promise.
        let copy = unsafe { self.data.pack() }?;
        Ok((Self { data: Buffer::bytes(copy.as_ptr(), copy.len()), ..self }, copy))
    }
}

impl Incoming<'_> {
    #[inline(always)]
    fn new(
        data: Address,
        count: impl Integer,
        datatype: DatatypeHandle,
        source: i32,
        tag: i32,
    ) -> Result<Self> {
        let count = count.count("count")?;
        let (datatype, pattern) = (datatype.committed_for(count)?, Pattern::new(source, tag)?);
        Ok(Self {
            data: data.buffer(if pattern.is_some() { count } else { 0 }, datatype)?,
            pattern,
        })
    }

    #[inline(always)]
    fn request(self, comm: &Comm, subject: Subject) -> Result<RequestHandle> {
        let Some(Pattern { source, tag }) = self.pattern else {
            return RequestHandle::new(None, subject);
        };
        // SAFETY: the program's promise lasts until the receive has ended.
        RequestHandle::of(subject, unsafe { comm.core.receive(self.data, source, tag) }?)
    }

    fn start(self, comm: &Comm) -> Result<Option<Request>> {
        // SAFETY: the program's promise lasts until the receive has ended.
        let start = |Pattern { source, tag }| unsafe { comm.core.receive(self.data, source, tag) };
        Ok(self.pattern.map(start).transpose()?)
    }
}

impl Pattern {
    /// There is none for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn new(source: i32, tag: i32) -> Result<Option<Self>> {
        let tag = (tag != MPI_ANY_TAG)
            .then(|| tag.natural(MPI_ERR_TAG, "tag").map(|_| tag))
            .transpose()?;
        Ok(match source {
            MPI_ANY_SOURCE => Some(Self { source: None, tag }),
            _ => rank_or_nobody(source, "source")?.map(|rank| Self { source: Some(rank), tag }),
        })
    }
}

/// The blocking, the non-blocking and the persistent send of each mode.
macro_rules! sends {
    ($($mode:expr => $blocking:ident $immediate:ident $persistent:ident,)+) => {$(
        pub fn $blocking(
            data: Address,
            count: impl Integer,
            datatype: DatatypeHandle,
            to: i32,
            tag: i32,
            comm: CommHandle,
        ) -> Result {
            Outgoing::new(data, count, datatype, to, tag)?.complete(&*comm.hold()?, $mode)
        }

        pub fn $immediate(
            data: Address,
            count: impl Integer,
            datatype: DatatypeHandle,
            to: i32,
            tag: i32,
            comm: CommHandle,
            request: RequestOut<'_>,
        ) -> Result {
            let outgoing = Outgoing::new(data, count, datatype, to, tag)?;
            outgoing.request(comm.peek()?, $mode, Subject::Comm(comm)).map(|handle| request.set(handle))
        }

        pub fn $persistent(
            data: Address,
            count: impl Integer,
            datatype: DatatypeHandle,
            to: i32,
            tag: i32,
            comm: CommHandle,
            request: RequestOut<'_>,
        ) -> Result {
            let outgoing = Outgoing::new(data, count, datatype, to, tag)?;
            outgoing.persist(comm, $mode).map(|handle| request.set(handle))
        }
    )+};
}

sends! {
    STANDARD => send isend send_init,
    Mode::Direct(SendMode::Synchronous) => ssend issend ssend_init,
    Mode::Buffered => bsend ibsend bsend_init,
}

pub use self::{isend as irsend, send as rsend, send_init as rsend_init};

pub fn recv(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    source: i32,
    tag: i32,
    comm: CommHandle,
    status: StatusOut<'_>,
) -> Result {
    let (comm, Incoming { data, pattern }) =
        (comm.hold()?, Incoming::new(data, count, datatype, source, tag)?);
    let Some(Pattern { source, tag }) = pattern else {
        return report(Ending::with(Status::NOBODY), status);
    };
    // SAFETY: the program's promise.
    let received = unsafe { comm.core.receive_and_wait(data, source, tag) };
    report(Ending::of(received.map(Some)), status)
}

pub fn irecv(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    source: i32,
    tag: i32,
    comm: CommHandle,
    request: RequestOut<'_>,
) -> Result {
    let incoming = Incoming::new(data, count, datatype, source, tag)?;
    incoming.request(comm.peek()?, Subject::Comm(comm)).map(|handle| request.set(handle))
}

pub fn recv_init(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    source: i32,
    tag: i32,
    comm: CommHandle,
    request: RequestOut<'_>,
) -> Result {
    let Incoming { data, pattern } = Incoming::new(data, count, datatype, source, tag)?;
    let (data, subject, comm) = (KeptBuffer::new(data), Subject::Comm(comm), comm.get()?);
    pattern.and_then(|it| it.source).map(|it| comm.core.correspondents().peer(it)).transpose()?;
    let start = move || Incoming { data: data.get(), pattern }.request(&comm, subject);
    RequestHandle::persistent(subject, start).map(|handle| request.set(handle))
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
    let outgoing = Outgoing::new(send_data, send_count, send_type, to, send_tag)?;
    exchange(outgoing, Incoming::new(data, count, datatype, source, tag)?, comm, status)
}

pub fn sendrecv_replace(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    to: i32,
    send_tag: i32,
    source: i32,
    tag: i32,
    comm: CommHandle,
    status: StatusOut<'_>,
) -> Result {
    let (outgoing, _copy) = Outgoing::new(data, count, datatype, to, send_tag)?.copied()?;
    exchange(outgoing, Incoming::new(data, count, datatype, source, tag)?, comm, status)
}

pub fn isendrecv<N: Integer>(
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
    request: RequestOut<'_>,
) -> Result {
    let outgoing = Outgoing::new(send_data, send_count, send_type, to, send_tag)?;
    start_exchange(
        outgoing,
        Vec::new(),
        Incoming::new(data, count, datatype, source, tag)?,
        comm,
        request,
    )
}

pub fn isendrecv_replace(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    to: i32,
    send_tag: i32,
    source: i32,
    tag: i32,
    comm: CommHandle,
    request: RequestOut<'_>,
) -> Result {
    let (outgoing, copy) = Outgoing::new(data, count, datatype, to, send_tag)?.copied()?;
    start_exchange(
        outgoing,
        copy,
        Incoming::new(data, count, datatype, source, tag)?,
        comm,
        request,
    )
}

fn exchange(
    outgoing: Outgoing<'_>,
    incoming: Incoming<'_>,
    comm: CommHandle,
    status: StatusOut<'_>,
) -> Result {
    let comm = comm.hold()?;
    // A receive may take a message at once, so the send must be known to be valid by then.
    let (outgoing, receiving) = (outgoing.check_rank(&comm)?, incoming.start(&comm)?);
    let sent = outgoing.complete(&comm, STANDARD);
    receiving.iter().filter(|_| sent.is_err()).for_each(Request::cancel);
    let received = receiving.map_or(Ending::with(Status::NOBODY), |it| Ending::of(it.wait()));
    sent.and_then(|()| report(received, status))
}

fn start_exchange(
    outgoing: Outgoing<'_>,
    copy: Vec<u8>,
    incoming: Incoming<'_>,
    handle: CommHandle,
    request: RequestOut<'_>,
) -> Result {
    let comm = handle.get()?;
    let (outgoing, receiving) = (outgoing.check_rank(&comm)?, incoming.start(&comm)?);
    let receiving = Arc::new(receiving.unwrap_or_else(Request::done));
    let sending = outgoing.start(&comm, STANDARD).inspect_err(|_| {
        receiving.cancel();
        let _ = receiving.wait();
    })?;
    let both = comm.core.join(sending.unwrap_or_else(Request::done), receiving.clone(), copy);
    RequestHandle::exchange(both, receiving, Subject::Comm(handle))
        .map(|handle| request.set(handle))
}
