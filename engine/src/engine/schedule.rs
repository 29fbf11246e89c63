//! A schedule: operations that start when others have ended, with one request for the whole.
//!
//! It is written as a future. Whichever thread ends one of its operations polls it, once that thread
//! has released the engine's lock. So it needs no thread, and no call by the program.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;

use super::{Engine, Request, State};
use crate::completions::{Awaits, RequestId};
use crate::wait::Call;
use crate::{Result, error};

thread_local! {
    static IS_POLLING: Cell<bool> = const { Cell::new(false) };
}

/// Whether the future that this thread polls is a schedule.
pub(super) fn is_polling() -> bool {
    IS_POLLING.get()
}

type Steps = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

struct Schedule {
    engine: Arc<Engine>,
    id: RequestId,
    /// `None` once they have ended.
    steps: Mutex<Option<Steps>>,
    /// The wakes that no poll has followed. The thread that raises it from 0 polls for all.
    wakes: AtomicUsize,
}

/// Ends a request whose work is the program's own. Dropping it does so with an error.
pub struct Promise {
    engine: Arc<Engine>,
    id: RequestId,
    outcome: Option<Result<()>>,
}

impl Engine {
    /// A request, and what ends it.
    pub fn promise(self: &Arc<Self>, call: Call) -> (Request, Promise) {
        let id = self.lock().protocol.completions.begin(Awaits::Steps);
        (self.request(Some(id), call), Promise { engine: self.clone(), id, outcome: None })
    }

    /// Starts `steps`, which never block.
    pub fn schedule(self: &Arc<Self>, call: Call, steps: Steps) -> Request {
        let mut state = self.lock();
        state.schedules += 1;
        let id = state.protocol.completions.begin(Awaits::Steps);
        drop(state);
        let (engine, steps) = (self.clone(), Mutex::new(Some(steps)));
        Arc::new(Schedule { engine, id, steps, wakes: AtomicUsize::new(0) }).wake();
        self.request(Some(id), call)
    }

    fn end_steps(&self, state: &mut State, id: RequestId, outcome: Result<()>) {
        outcome.unwrap_or_else(|error| state.protocol.completions.fail(id, error));
        state.protocol.completions.end(id, None);
        self.wake_sleepers(state);
    }
}

impl Promise {
    /// Ends the request with `outcome`.
    pub fn keep(mut self, outcome: Result<()>) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        let outcome =
            self.outcome.take().unwrap_or_else(|| Err(error!(Other, "the work was given up")));
        self.engine.end_steps(&mut self.engine.lock(), self.id, outcome);
    }
}

impl Schedule {
    fn poll(&self, waker: &Waker) {
        let mut steps = self.steps.lock();
        let was_polling = IS_POLLING.replace(true);
        let polled = steps.as_mut().map(|it| it.as_mut().poll(&mut Context::from_waker(waker)));
        IS_POLLING.set(was_polling);
        let Some(Poll::Ready(outcome)) = polled else { return };
        *steps = None;
        let state = &mut self.engine.lock();
        state.schedules -= 1;
        self.engine.end_steps(state, self.id, outcome);
    }
}

impl Wake for Schedule {
    fn wake(self: Arc<Self>) {
        if self.wakes.fetch_add(1, AcqRel) > 0 {
            return;
        }
        let waker = Waker::from(self.clone());
        loop {
            let seen = self.wakes.load(Acquire);
            self.poll(&waker);
            if self.wakes.fetch_sub(seen, AcqRel) == seen {
                return;
            }
        }
    }
}
