//! Generalised requests, whose work is the program's own.

use farwin::raw::Promise;
use parking_lot::Mutex;

use super::request::Ending;
use crate::abi::*;
use crate::error::{Error, Result};
use crate::job;

/// The program's functions, called in its language's way. Each gives an error code.
pub trait Callbacks: Send + Sync + 'static {
    fn query(&self, status: &mut Status) -> i32;
    fn free(&self) -> i32;
    fn cancel(&self, is_complete: bool) -> i32;
}

pub struct Generalised {
    callbacks: Box<dyn Callbacks>,
    /// `None` once it is complete.
    pending: Mutex<Option<Pending>>,
}

struct Pending {
    promise: Promise,
    is_freed: bool,
}

impl Generalised {
    pub fn start(callbacks: impl Callbacks) -> Result<RequestHandle> {
        let (raw, promise) = job::get()?.raw.promise();
        let pending = Mutex::new(Some(Pending { promise, is_freed: false }));
        RequestHandle::generalised(raw, Self { callbacks: Box::new(callbacks), pending })
    }

    /// Says whether the program has freed it already.
    pub fn complete(&self) -> Result<bool> {
        let pending = self.pending.lock().take();
        let Pending { promise, is_freed } =
            pending.ok_or_else(|| error!(MPI_ERR_REQUEST, "the request is complete already"))?;
        promise.keep(Ok(()));
        Ok(is_freed)
    }

    /// The program frees it. Says whether it must last until it is complete.
    pub fn outlives_free(&self) -> bool {
        self.pending.lock().as_mut().map(|pending| pending.is_freed = true).is_some()
    }

    pub fn query(&self) -> Ending {
        let mut status = Status::EMPTY;
        let result = outcome("query", self.callbacks.query(&mut status));
        status.error = MPI_SUCCESS;
        Ending { status, result }
    }

    pub fn free(&self) -> Result {
        outcome("free", self.callbacks.free())
    }

    pub fn cancel(&self) -> Result {
        let is_complete = self.pending.lock().is_none();
        outcome("cancel", self.callbacks.cancel(is_complete))
    }
}

fn outcome(function: &str, code: i32) -> Result {
    match code {
        MPI_SUCCESS => Ok(()),
        _ => Err(Error::new(code, format!("the request's {function} function failed"))),
    }
}
