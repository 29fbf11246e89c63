//! Error handlers that are written in Fortran.

use std::cell::Cell;

use super::ErrhandlerFunction;
use crate::abi::ErrhandlerHandle;
use crate::error::Result;
use crate::handler::Owner;

type HandlerOut<'a> = &'a Cell<ErrhandlerHandle>;

pub fn win_create_errhandler(function: Option<ErrhandlerFunction>, new: HandlerOut<'_>) -> Result {
    create(Owner::Window, function, new)
}

pub fn comm_create_errhandler(function: Option<ErrhandlerFunction>, new: HandlerOut<'_>) -> Result {
    create(Owner::Communicator, function, new)
}

pub fn file_create_errhandler(function: Option<ErrhandlerFunction>, new: HandlerOut<'_>) -> Result {
    create(Owner::File, function, new)
}

pub fn session_create_errhandler(
    function: Option<ErrhandlerFunction>,
    new: HandlerOut<'_>,
) -> Result {
    create(Owner::Session, function, new)
}

fn create(kind: Owner, function: Option<ErrhandlerFunction>, new: HandlerOut<'_>) -> Result {
    let function =
        function.ok_or_else(|| error!(MPI_ERR_ARG, "the procedure is a null pointer"))?;
    // SAFETY: the program's promise.
    let call = move |object, mut code| unsafe { function(&mut (object as i32), &mut code) };
    ErrhandlerHandle::new(kind, call).map(|handle| new.set(handle))
}
