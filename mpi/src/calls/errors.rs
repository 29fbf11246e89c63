//! Error classes and handlers. Every code that the library returns is its own class.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::*;
use crate::arguments::TextOut;
use crate::error::{Error, Result, describe_class};
use crate::guard::{last_cause, raise};
use crate::handler::{Handler, Owner, Subject};
use crate::objects::comm::predefined;
use crate::objects::error_code;

type HandlerOut<'a> = &'a Cell<ErrhandlerHandle>;

pub fn error_class(code: i32, class: &Cell<i32>) -> Result {
    error_code::class_of(code).map(|found| class.set(found))
}

pub fn error_string(code: i32, text: TextOut, len: &Cell<i32>) -> Result {
    let cause = last_cause(code).map(|cause| format!("; last in {cause}")).unwrap_or_default();
    let words = match describe_class(code) {
        Some((name, description)) => format!("{name}: {description}{cause}").into(),
        None => error_code::text_of(code)?,
    };
    len.set(text.write(words, MPI_MAX_ERROR_STRING));
    Ok(())
}

pub fn add_error_class(class: &Cell<i32>) -> Result {
    error_code::add(None).map(|new| class.set(new))
}

pub fn add_error_code(class: i32, code: &Cell<i32>) -> Result {
    error_code::add(Some(class)).map(|new| code.set(new))
}

pub fn add_error_string(code: i32, text: &[u8]) -> Result {
    let (len, most) = (text.len(), MPI_MAX_ERROR_STRING as usize - 1);
    ensure!(len <= most, MPI_ERR_ARG, "the string has {len} bytes, but may have {most}");
    error_code::replace_text(code, Some(text.into())).map(drop)
}

pub fn remove_error_class(class: i32) -> Result {
    error_code::remove(class, true)
}

pub fn remove_error_code(code: i32) -> Result {
    error_code::remove(code, false)
}

pub fn remove_error_string(code: i32) -> Result {
    let text = error_code::replace_text(code, None)?;
    text.map(drop).ok_or_else(|| error!(MPI_ERR_ARG, "the error code {code} has no string"))
}

pub fn errhandler_free(handler: HandlerOut<'_>) -> Result {
    if let Handler::User(user) = handler.get().get()? {
        user.take_back();
    }
    handler.set(MPI_ERRHANDLER_NULL);
    Ok(())
}

pub fn win_create_errhandler(function: Option<ErrhandlerFunction>, new: HandlerOut<'_>) -> Result {
    create(Owner::Window, function, new)
}

pub fn comm_create_errhandler(function: Option<ErrhandlerFunction>, new: HandlerOut<'_>) -> Result {
    create(Owner::Communicator, function, new)
}

pub fn file_create_errhandler(function: Option<ErrhandlerFunction>, new: HandlerOut<'_>) -> Result {
    create(Owner::File, function, new)
}

pub fn session_create_errhandler(
    function: Option<ErrhandlerFunction>,
    new: HandlerOut<'_>,
) -> Result {
    create(Owner::Session, function, new)
}

fn create(kind: Owner, function: Option<ErrhandlerFunction>, new: HandlerOut<'_>) -> Result {
    let function = function.ok_or_else(|| error!(MPI_ERR_ARG, "the function is a null pointer"))?;
    // SAFETY: the program's promise.
    let call = move |mut object, mut code| unsafe { function(&mut object, &mut code) };
    ErrhandlerHandle::new(kind, call).map(|handle| new.set(handle))
}

pub fn win_set_errhandler(win: WinHandle, handler: ErrhandlerHandle) -> Result {
    *win.get()?.handler.lock() = handler.get_for(Owner::Window)?;
    Ok(())
}

pub fn comm_set_errhandler(comm: CommHandle, handler: ErrhandlerHandle) -> Result {
    *comm.get()?.handler.lock() = handler.get_for(Owner::Communicator)?;
    predefined()?.alone_has_handler.fetch_or(comm == MPI_COMM_SELF, Relaxed);
    Ok(())
}

pub fn win_get_errhandler(win: WinHandle, handler: HandlerOut<'_>) -> Result {
    win.get().map(|win| handler.set(win.handler.lock().give()))
}

pub fn comm_get_errhandler(comm: CommHandle, handler: HandlerOut<'_>) -> Result {
    comm.get().map(|comm| handler.set(comm.handler.lock().give()))
}

pub fn win_call_errhandler(win: WinHandle, code: i32) -> Result {
    win.get().map(|_| _ = raise("MPI_Win_call_errhandler", Subject::Win(win), programs_own(code)))
}

pub fn comm_call_errhandler(comm: CommHandle, code: i32) -> Result {
    let subject = Subject::Comm(comm);
    comm.get().map(|_| _ = raise("MPI_Comm_call_errhandler", subject, programs_own(code)))
}

pub fn file_set_errhandler(file: FileHandle, handler: ErrhandlerHandle) -> Result {
    *file.handler()?.lock() = handler.get_for(Owner::File)?;
    Ok(())
}

pub fn file_get_errhandler(file: FileHandle, handler: HandlerOut<'_>) -> Result {
    file.handler().map(|it| handler.set(it.lock().give()))
}

pub fn file_call_errhandler(file: FileHandle, code: i32) -> Result {
    let subject = Subject::File(file);
    file.handler().map(|_| _ = raise("MPI_File_call_errhandler", subject, programs_own(code)))
}

pub fn session_set_errhandler(session: SessionHandle, handler: ErrhandlerHandle) -> Result {
    *session.get()?.handler.lock() = handler.get_for(Owner::Session)?;
    Ok(())
}

pub fn session_get_errhandler(session: SessionHandle, handler: HandlerOut<'_>) -> Result {
    session.get().map(|session| handler.set(session.handler.lock().give()))
}

pub fn session_call_errhandler(session: SessionHandle, code: i32) -> Result {
    let subject = Subject::Session(session);
    session.get().map(|_| _ = raise("MPI_Session_call_errhandler", subject, programs_own(code)))
}

fn programs_own(code: i32) -> Error {
    Error::new(code, "the program raised this error".into())
}
