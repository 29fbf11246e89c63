//! What surrounds every call: the check of the job's phase, the panic guard and the error handler.

use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::*;
use crate::error::{Details, Error, Result, describe_class};
use crate::handler::{Handler, Subject};
use crate::job;
use crate::objects::comm::fallback_handler;

/// When a function may be called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Running,
    Anytime,
}

thread_local! {
    /// The code of this thread's last error, and its call and cause.
    static LAST_ERROR: RefCell<(i32, String)> = RefCell::default();
}

/// Runs the body of the function `call`, and gives its error code.
#[inline(always)]
pub fn guard(
    call: &'static str,
    when: When,
    subject: Subject,
    body: impl FnOnce() -> Result,
) -> i32 {
    if when == When::Running && !job::is_running() {
        return raise(call, Subject::Nothing, job::not_running());
    }
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => MPI_SUCCESS,
        Ok(Err(error)) => raise(call, subject, error),
        Err(panic) => raise(call, subject, panicked(panic)),
    }
}

#[cold]
fn panicked(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
    error!(MPI_ERR_INTERN, "a fault in farwin: {text}")
}

/// Gives `error` to its handler, and returns its code if the handler returns.
#[cold]
pub fn raise(call: &str, subject: Subject, mut error: Error) -> i32 {
    let (error, (handle, handler)) = match (error.0.handler.take(), error.0.subject) {
        (Some(kept), _) => (error, kept),
        // A request may outlive its communicator or window.
        (None, Some(own)) => (error, own.handler().unwrap_or_else(|_| own.fallback())),
        (None, None) => match subject.handler() {
            Ok(found) => (error, found),
            Err(invalid) if job::is_running() => (invalid, subject.fallback()),
            Err(_) => (error, fallback_handler()),
        },
    };
    let Details { code, cause, .. } = *error.0;
    let report = format!("{call}: {cause}");
    // A thread's destructors may still call.
    let _ = LAST_ERROR.try_with(|last| last.replace((code, report.clone())));
    match handler {
        Handler::Return => {}
        Handler::User(user) => (user.function)(handle, code),
        Handler::Fatal | Handler::Abort => match describe_class(code) {
            Some((class, _)) => job::abort(&format!("{report} ({class})"), code),
            None => job::abort(&format!("{report} (error code {code})"), code),
        },
    }
    code
}

/// The call and cause of this thread's last error, if it had this code.
pub fn last_cause(code: i32) -> Option<String> {
    let last = LAST_ERROR.try_with(|last| last.borrow().clone()).ok()?;
    (last.0 == code && code != MPI_SUCCESS).then_some(last.1)
}

impl Subject {
    /// What stands in for its handler if it is not valid.
    fn fallback(self) -> (usize, Handler) {
        let of_files = matches!(self, Self::File(_)).then(|| Self::File(MPI_FILE_NULL).handler());
        of_files.and_then(Result::ok).unwrap_or_else(fallback_handler)
    }

    /// The handle to give to the handler, and the handler.
    fn handler(self) -> Result<(usize, Handler)> {
        match self {
            Self::Nothing => Ok(fallback_handler()),
            Self::Comm(comm) => Ok((comm.0, comm.get()?.handler.lock().clone())),
            Self::Win(win) => Ok((win.0, win.get()?.handler.lock().clone())),
            Self::Session(session) => Ok((session.0, session.get()?.handler.lock().clone())),
            Self::File(file) => Ok((file.0, file.handler()?.lock().clone())),
        }
    }
}
