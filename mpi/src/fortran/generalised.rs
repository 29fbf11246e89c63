//! Generalised requests whose callbacks are written in Fortran.

use std::cell::Cell;

use crate::abi::*;
use crate::error::Result;
use crate::objects::generalised::{Callbacks, Generalised};

pub type QueryFunction = unsafe extern "C" fn(*mut isize, *mut Status, *mut i32);
pub type FreeFunction = unsafe extern "C" fn(*mut isize, *mut i32);
pub type CancelFunction = unsafe extern "C" fn(*mut isize, *mut i32, *mut i32);

struct Functions {
    query: Option<QueryFunction>,
    free: Option<FreeFunction>,
    cancel: Option<CancelFunction>,
    state: isize,
}

impl Callbacks for Functions {
    fn query(&self, status: &mut Status) -> i32 {
        let mut code = MPI_SUCCESS;
        // SAFETY: the program's promise.
        self.query.inspect(|call| unsafe { call(&mut { self.state }, status, &mut code) });
        code
    }

    fn free(&self) -> i32 {
        let mut code = MPI_SUCCESS;
        // SAFETY: the program's promise.
        self.free.inspect(|call| unsafe { call(&mut { self.state }, &mut code) });
        code
    }

    fn cancel(&self, is_complete: bool) -> i32 {
        let mut code = MPI_SUCCESS;
        // SAFETY: the program's promise.
        self.cancel.inspect(|call| unsafe {
            call(&mut { self.state }, &mut is_complete.into(), &mut code)
        });
        code
    }
}

pub fn grequest_start(
    query: Option<QueryFunction>,
    free: Option<FreeFunction>,
    cancel: Option<CancelFunction>,
    state: isize,
    request: &Cell<RequestHandle>,
) -> Result {
    Generalised::start(Functions { query, free, cancel, state }).map(|handle| request.set(handle))
}
