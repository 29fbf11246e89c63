//! A window's lock, from asking for it to letting it go.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;

use farwin::Result;
use farwin::raw::named::{Lock, Locking};
use pyo3::prelude::*;

use crate::arguments::Timeout;
use crate::error::OrRaise;
use crate::transfer::Transfer;
use crate::wait::interruptibly;
use crate::wake::{Awaiters, Port};

#[pyclass(module = "_farwin.native")]
pub struct Claim {
    state: State,
    window: Arc<str>,
    awaiters: Awaiters,
}

enum State {
    Queued(Locking),
    Held(Lock),
    Ended,
}

impl Claim {
    pub fn new(py: Python<'_>, raw: Result<Locking>, window: &Arc<str>) -> PyResult<Self> {
        let state = State::Queued(raw.or_raise(py, Some(window))?);
        Ok(Self { state, window: window.clone(), awaiters: Awaiters::default() })
    }

    fn settle(&mut self, py: Python<'_>, answer: Option<Result<Lock>>) -> PyResult<()> {
        if let Some(answer) = answer {
            self.state = State::Ended;
            self.state = State::Held(answer.or_raise(py, Some(&self.window))?);
        }
        Ok(())
    }
}

#[pymethods]
impl Claim {
    /// Whether the lock is held.
    fn wait(&mut self, py: Python<'_>, timeout: Timeout) -> PyResult<bool> {
        if let State::Queued(locking) = &mut self.state {
            let answer = interruptibly(py, timeout.0, |slice| locking.wait_timeout(slice))?;
            self.settle(py, answer)?;
        }
        Ok(matches!(self.state, State::Held(_)))
    }

    /// As `wait`, for an event loop.
    fn poll(&mut self, py: Python<'_>, port: &Port, key: usize) -> PyResult<bool> {
        if let State::Queued(locking) = &mut self.state {
            let answer = self.awaiters.poll(port, key, |it| Pin::new(locking).poll(it));
            self.settle(py, answer)?;
        }
        Ok(matches!(self.state, State::Held(_)))
    }

    /// Has it fail if the lock is taken, and gives the seconds that the owner has left to say so.
    fn give_up_if_taken(&mut self, waited: Timeout) -> f64 {
        match &mut self.state {
            State::Queued(locking) => {
                locking.give_up_if_taken(waited.0.unwrap_or_default()).as_secs_f64()
            }
            State::Held(_) | State::Ended => 0.0,
        }
    }

    /// Leaves the queue, or unlocks. The transfer ends when the owner has released the lock.
    fn release(&mut self, py: Python<'_>) -> PyResult<Option<Transfer>> {
        let State::Held(lock) = mem::replace(&mut self.state, State::Ended) else {
            return Ok(None);
        };
        Transfer::new(py, Ok(py.detach(|| lock.unlock())), &self.window).map(Some)
    }
}
