//! The buffers of buffered sends: one for the process, and one for each communicator and session.

use std::cell::Cell;
use std::ffi::c_void;

use farwin::raw::SendBuffer;

use crate::abi::*;
use crate::arguments::{Address, Integer};
use crate::error::Result;
use crate::handler::Subject;
use crate::objects::comm::predefined;
use crate::objects::session;

type AddressOut<'a> = &'a Cell<*mut c_void>;
type RequestOut<'a> = &'a Cell<RequestHandle>;

static OF_PROCESS: SendBuffer = SendBuffer::new();

/// Gives `send` the buffers of a communicator that has none. They only count bytes, so it does not
/// matter from which session the communicator came.
pub fn with_shared<T>(send: impl FnOnce(&[&SendBuffer]) -> T) -> T {
    let sessions = session::all();
    send(&[&OF_PROCESS].into_iter().chain(sessions.iter().map(|it| &it.buffer)).collect::<Vec<_>>())
}

pub fn buffer_attach(start: Address, size: impl Integer) -> Result {
    attach(&OF_PROCESS, start, size)
}

pub fn comm_attach_buffer(comm: CommHandle, start: Address, size: impl Integer) -> Result {
    attach(comm.get()?.core.send_buffer(), start, size)
}

pub fn session_attach_buffer(session: SessionHandle, start: Address, size: impl Integer) -> Result {
    attach(&session.get()?.buffer, start, size)
}

fn attach(buffer: &SendBuffer, start: Address, size: impl Integer) -> Result {
    let size = match start.pointer().addr() {
        MPI_BUFFER_AUTOMATIC => usize::MAX,
        _ => start.buffer(size.natural(MPI_ERR_ARG, "size")?, MPI_BYTE.get()?)?.size()?,
    };
    Ok(buffer.attach(start.pointer().expose_provenance(), size)?)
}

pub fn buffer_detach(start: AddressOut<'_>, size: &Cell<impl Integer>) -> Result {
    detach(&OF_PROCESS, start, size)
}

pub fn comm_detach_buffer(
    comm: CommHandle,
    start: AddressOut<'_>,
    size: &Cell<impl Integer>,
) -> Result {
    detach(comm.get()?.core.send_buffer(), start, size)
}

pub fn session_detach_buffer(
    session: SessionHandle,
    start: AddressOut<'_>,
    size: &Cell<impl Integer>,
) -> Result {
    detach(&session.get()?.buffer, start, size)
}

/// Libraries detach whatever is there before they attach their own, so nothing is no error.
fn detach<N: Integer>(buffer: &SendBuffer, start: AddressOut<'_>, size: &Cell<N>) -> Result {
    let (address, len) = buffer.attached().unwrap_or_default();
    size.set(N::or_undefined(if address == MPI_BUFFER_AUTOMATIC { 0 } else { len }));
    start.set(std::ptr::with_exposed_provenance_mut(address));
    Ok(buffer.detach()?)
}

pub fn buffer_flush() -> Result {
    Ok(OF_PROCESS.flush()?)
}

pub fn comm_flush_buffer(comm: CommHandle) -> Result {
    Ok(comm.get()?.core.send_buffer().flush()?)
}

pub fn session_flush_buffer(session: SessionHandle) -> Result {
    Ok(session.get()?.buffer.flush()?)
}

pub fn buffer_iflush(request: RequestOut<'_>) -> Result {
    start_flush(&OF_PROCESS, Subject::Nothing, request)
}

pub fn comm_iflush_buffer(comm: CommHandle, request: RequestOut<'_>) -> Result {
    start_flush(comm.get()?.core.send_buffer(), Subject::Comm(comm), request)
}

pub fn session_iflush_buffer(session: SessionHandle, request: RequestOut<'_>) -> Result {
    start_flush(&session.get()?.buffer, Subject::Session(session), request)
}

fn start_flush(buffer: &SendBuffer, subject: Subject, request: RequestOut<'_>) -> Result {
    let flushing = buffer.start_flush(&predefined()?.alone.core);
    RequestHandle::new(Some(flushing), subject).map(|handle| request.set(handle))
}
