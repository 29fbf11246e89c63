//! The handles of error handlers.

use crate::abi::*;
use crate::error::{Result, invalid};
use crate::handler::{Handler, Owner, UserHandler};
use crate::table::{Counted, Lease, Table};

static HANDLERS: Table<Counted<UserHandler>> = Table::new();

impl ErrhandlerHandle {
    pub fn new(kind: Owner, function: impl Fn(usize, i32) + Send + Sync + 'static) -> Result<Self> {
        Ok(HANDLERS.create(|_| UserHandler { kind, function: Box::new(function) }).map(Self)?)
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
