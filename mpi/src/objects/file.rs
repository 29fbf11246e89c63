//! Files.

use parking_lot::Mutex;

use super::errhandler::Handler;
use crate::abi::*;
use crate::error::Result;
use crate::table::invalid;

/// That of `MPI_FILE_NULL`, which a file gets when it is opened.
static DEFAULT_HANDLER: Mutex<Handler> = Mutex::new(Handler::Return);

impl FileHandle {
    /// Its error handler. The null handle has one too.
    pub fn handler(self) -> Result<&'static Mutex<Handler>> {
        let null = ("MPI_FILE_NULL", MPI_FILE_NULL.0);
        (self == MPI_FILE_NULL)
            .then_some(&DEFAULT_HANDLER)
            .ok_or_else(|| invalid(MPI_ERR_FILE, "file", self.0, null))
    }
}
