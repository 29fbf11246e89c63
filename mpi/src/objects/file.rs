//! Files.

use farwin::raw;
use parking_lot::Mutex;

use super::datatype::Kept;
use crate::abi::*;
use crate::error::{Error, Result, invalid};
use crate::handler::Handler;
use crate::table::Table;

static FILES: Table<File> = Table::new();

/// That of `MPI_FILE_NULL`, which a file gets when it is opened.
static DEFAULT_HANDLER: Mutex<Handler> = Mutex::new(Handler::Return);

pub struct File {
    pub core: raw::File,
    pub handler: Mutex<Handler>,
    pub view: Mutex<GivenView>,
}

/// A view as the program described it.
#[derive(Clone)]
pub struct GivenView {
    pub etype: Kept,
    pub filetype: Kept,
    pub datarep: Vec<u8>,
}

impl FileHandle {
    pub fn new(core: raw::File) -> Result<Self> {
        let (byte, handler) = (Kept::Predefined(MPI_BYTE), DEFAULT_HANDLER.lock().clone());
        let view = GivenView { etype: byte.clone(), filetype: byte, datarep: b"native".into() };
        Ok(FILES
            .insert(File { core, handler: Mutex::new(handler), view: Mutex::new(view) })
            .map(Self)?)
    }

    pub fn get(self) -> Result<&'static File> {
        FILES.get(self.0).ok_or_else(|| self.invalid())
    }

    pub fn core(self) -> Result<&'static raw::File> {
        self.get().map(|file| &file.core)
    }

    /// Its error handler. The null handle has one too.
    pub fn handler(self) -> Result<&'static Mutex<Handler>> {
        if self == MPI_FILE_NULL { Ok(&DEFAULT_HANDLER) } else { Ok(&self.get()?.handler) }
    }

    pub fn remove(self) -> Result<File> {
        FILES.remove(self.0).ok_or_else(|| self.invalid())
    }

    fn invalid(self) -> Error {
        invalid(MPI_ERR_FILE, "file", self.0, ("MPI_FILE_NULL", MPI_FILE_NULL.0))
    }
}
