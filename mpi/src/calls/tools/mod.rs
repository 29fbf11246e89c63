//! The tool interface. Its control variables are the settings, and it has no other variables or events.

mod control;
mod empty;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use control::*;
pub use empty::*;

use crate::abi::*;
use crate::arguments::TextOut;
use crate::error::{Error, Result};
use crate::guard::When;

/// How many more times it has been initialised than finalised.
static USERS: AtomicUsize = AtomicUsize::new(0);

/// An output that the caller may not want.
type Wanted<'a, T = i32> = Option<&'a Cell<T>>;

/// Runs the body of a function. No error handler hears of its error, and it has codes of its own.
pub fn guard(when: When, body: impl FnOnce() -> Result) -> i32 {
    if when == When::Running && USERS.load(Relaxed) == 0 {
        return MPI_T_ERR_NOT_INITIALIZED;
    }
    match catch_unwind(AssertUnwindSafe(body)).map(|outcome| outcome.map_err(|error| error.0.code))
    {
        Ok(Ok(())) => MPI_SUCCESS,
        Ok(Err(code @ MPI_T_ERR_CANNOT_INIT..)) => code,
        Ok(Err(MPI_ERR_NO_MEM)) => MPI_T_ERR_OUT_OF_HANDLES,
        Ok(Err(_)) | Err(_) => MPI_T_ERR_INVALID,
    }
}

pub fn t_init_thread(required: i32, provided: &Cell<i32>) -> Result {
    USERS.fetch_add(1, Relaxed);
    provided.set(super::environment::thread_level(required));
    Ok(())
}

pub fn t_finalize() -> Result {
    let before = USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1));
    before.map(drop).map_err(|_| refusal(MPI_T_ERR_NOT_INITIALIZED))
}

/// Only the code reaches the program.
fn refusal(code: i32) -> Error {
    Error::new(code, String::new())
}

fn give<T>(out: Wanted<'_, T>, value: T) {
    if let Some(out) = out {
        out.set(value);
    }
}

/// `room` has the size of the buffer, and gets that of the whole text with its terminator.
fn give_text(out: Option<TextOut>, room: Wanted<'_>, text: &str) {
    if let Some(room) = room {
        out.map(|out| out.write(text, room.get()));
        room.set(text.len() as i32 + 1);
    }
}
