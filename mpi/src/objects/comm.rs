//! Communicators.

use std::sync::Arc;

use farwin::raw::{Communicator, Team};
use parking_lot::Mutex;

use super::errhandler::Handler;
use crate::abi::*;
use crate::error::Result;
use crate::job;
use crate::table::{Table, invalid};

static COMMS: Table<Arc<Comm>> = Table::new();

pub struct Comm {
    pub core: Communicator,
    pub handler: Mutex<Handler>,
}

impl Comm {
    pub fn new(core: Communicator, handler: Handler) -> Self {
        Self { core, handler: Mutex::new(handler) }
    }

    /// Its members, for a call that is not provided on intercommunicators.
    pub fn intra(&self) -> Result<&Team> {
        let is_intra = self.core.remote().is_none();
        ensure!(is_intra, MPI_ERR_COMM, "an intercommunicator must be merged for this call");
        Ok(self.core.team())
    }

    /// A handle to a communicator that was made from this one, and inherits its error handler.
    pub fn derive(&self, core: Option<Communicator>) -> Result<CommHandle> {
        let Some(core) = core else { return Ok(MPI_COMM_NULL) };
        let handler = self.handler.lock().clone();
        COMMS.insert(Arc::new(Self::new(core, handler))).map(CommHandle)
    }
}

impl CommHandle {
    /// It is shared, so that it outlasts a free by another thread while a call blocks on it.
    #[inline]
    pub fn get(self) -> Result<Arc<Comm>> {
        match self {
            MPI_COMM_WORLD => Ok(job::get()?.world.clone()),
            MPI_COMM_SELF => Ok(job::get()?.alone.clone()),
            _ => COMMS.get(self.0).cloned().ok_or_else(|| {
                invalid(MPI_ERR_COMM, "communicator", self.0, ("MPI_COMM_NULL", MPI_COMM_NULL.0))
            }),
        }
    }

    pub fn remove(self) {
        super::name::forget(self.0);
        COMMS.remove(self.0);
    }
}
