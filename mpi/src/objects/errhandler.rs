//! Error handlers.

use crate::abi::*;
use crate::error::Result;
use crate::table::{Counted, Lease, Table, invalid};

static HANDLERS: Table<Counted<UserHandler>> = Table::new();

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

impl ErrhandlerHandle {
    pub fn new(kind: Owner, function: impl Fn(usize, i32) + Send + Sync + 'static) -> Result<Self> {
        HANDLERS.create(|_| UserHandler { kind, function: Box::new(function) }).map(Self)
    }

    pub fn get(self) -> Result<Handler> {
        let null = ("MPI_ERRHANDLER_NULL", MPI_ERRHANDLER_NULL.0);
        match self {
            MPI_ERRORS_ARE_FATAL => Ok(Handler::Fatal),
            MPI_ERRORS_ABORT => Ok(Handler::Abort),
            MPI_ERRORS_RETURN => Ok(Handler::Return),
            _ => (HANDLERS.lease(self.0).filter(Lease::is_given).map(Handler::User))
                .ok_or_else(|| invalid(MPI_ERR_ERRHANDLER, "error handler", self.0, null)),
        }
    }

    /// The handler, if it suits an object of `kind`.
    pub fn get_for(self, kind: Owner) -> Result<Handler> {
        match self.get()? {
            Handler::User(user) if user.kind != kind => Err(error!(
                MPI_ERR_ERRHANDLER,
                "the error handler was made for a {:?}, but this is a {kind:?}", user.kind
            )),
            handler => Ok(handler),
        }
    }
}
