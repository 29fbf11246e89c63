//! What becomes of an error, and whose choice that is.

use crate::abi::*;
use crate::table::Lease;

/// The object whose error handler gets a call's error.
#[derive(Clone, Copy)]
pub enum Subject {
    Nothing,
    Comm(CommHandle),
    Win(WinHandle),
    File(FileHandle),
    Session(SessionHandle),
}

#[derive(Clone)]
pub enum Handler {
    Fatal,
    Abort,
    Return,
    User(Lease<UserHandler>),
}

/// The kind of object for which a program has made a handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Communicator,
    Window,
    File,
    Session,
}

pub struct UserHandler {
    pub kind: Owner,
    /// Calls the program's function, in its language's way, with a handle and an error code.
    pub function: Box<dyn Fn(usize, i32) + Send + Sync>,
}

impl Handler {
    /// A handle for the program to free.
    pub fn give(&self) -> ErrhandlerHandle {
        match self {
            Self::Fatal => MPI_ERRORS_ARE_FATAL,
            Self::Abort => MPI_ERRORS_ABORT,
            Self::Return => MPI_ERRORS_RETURN,
            Self::User(user) => ErrhandlerHandle(user.give()),
        }
    }
}
