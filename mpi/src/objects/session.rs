//! Sessions.

use std::sync::Arc;

use farwin::raw::SendBuffer;
use parking_lot::Mutex;

use crate::abi::*;
use crate::error::{Result, invalid};
use crate::handler::Handler;
use crate::table::Table;

static SESSIONS: Table<Arc<Session>> = Table::new();
static ALL: Mutex<Vec<Arc<Session>>> = Mutex::new(Vec::new());

pub struct Session {
    pub handler: Mutex<Handler>,
    pub thread_level: i32,
    pub buffer: SendBuffer,
}

pub fn all() -> Vec<Arc<Session>> {
    ALL.lock().clone()
}

impl SessionHandle {
    pub fn new(handler: Handler, thread_level: i32) -> Result<Self> {
        let session = Arc::new(Session {
            handler: Mutex::new(handler),
            thread_level,
            buffer: SendBuffer::new(),
        });
        let handle = SESSIONS.insert(session.clone())?;
        ALL.lock().push(session);
        Ok(Self(handle))
    }

    pub fn get(self) -> Result<Arc<Session>> {
        let null = ("MPI_SESSION_NULL", MPI_SESSION_NULL.0);
        SESSIONS
            .get(self.0)
            .cloned()
            .ok_or_else(|| invalid(MPI_ERR_SESSION, "session", self.0, null))
    }

    pub fn remove(self) {
        if let Some(session) = SESSIONS.remove(self.0) {
            ALL.lock().retain(|other| !Arc::ptr_eq(other, &session));
        }
    }
}
