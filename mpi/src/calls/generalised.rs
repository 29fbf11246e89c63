//! Generalised requests.

use std::cell::Cell;
use std::ffi::c_void;

use crate::abi::*;
use crate::error::Result;
use crate::objects::generalised::{Callbacks, Generalised};

pub type QueryFunction = unsafe extern "C" fn(*mut c_void, *mut Status) -> i32;
pub type FreeFunction = unsafe extern "C" fn(*mut c_void) -> i32;
pub type CancelFunction = unsafe extern "C" fn(*mut c_void, i32) -> i32;

struct Functions {
    query: Option<QueryFunction>,
    free: Option<FreeFunction>,
    cancel: Option<CancelFunction>,
    state: usize,
}

impl Functions {
    fn state(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.state)
    }
}

impl Callbacks for Functions {
    fn query(&self, status: &mut Status) -> i32 {
        // SAFETY: the program's promise.
        self.query.map_or(MPI_SUCCESS, |call| unsafe { call(self.state(), status) })
    }

    fn free(&self) -> i32 {
        // SAFETY: the program's promise.
        self.free.map_or(MPI_SUCCESS, |call| unsafe { call(self.state()) })
    }

    fn cancel(&self, is_complete: bool) -> i32 {
        // SAFETY: the program's promise.
        self.cancel.map_or(MPI_SUCCESS, |call| unsafe { call(self.state(), is_complete.into()) })
    }
}

pub fn grequest_start(
    query: Option<QueryFunction>,
    free: Option<FreeFunction>,
    cancel: Option<CancelFunction>,
    state: *mut c_void,
    request: &Cell<RequestHandle>,
) -> Result {
    Generalised::start(Functions { query, free, cancel, state: state.expose_provenance() })
        .map(|handle| request.set(handle))
}

pub fn grequest_complete(request: RequestHandle) -> Result {
    request.complete()
}
