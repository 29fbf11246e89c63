//! A batch that this process copies by itself, to or from a neighbour's window.
//!
//! It is cut into steps, which the [copiers](super::copier) and any thread that waits for it take side by
//! side. No step needs the engine's lock or the owner's processor.

use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

use farwin_engine::blocks::{Block, Walk};
use farwin_engine::completions::Chore;
use farwin_engine::origin::Notice;
use farwin_engine::thresholds::{BLOCK_COST, COPY_STEP};
use farwin_engine::transport::Direction;
use farwin_engine::{Error, ErrorClass, Result};
use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;

use super::tether::{Deadline, Tether};
use super::{Region, Visit};

/// Longer than the last step of another thread takes, unless that has lost its core.
const LAST_STEP: Duration = Duration::from_micros(200);

type Step = SmallVec<[Block; 4]>;

/// A batch that has been checked.
pub(super) struct Order {
    pub visit: Arc<Visit>,
    /// In one step.
    pub most_blocks: usize,
    pub direction: Direction,
    pub local: Region,
    pub notice: Option<Vec<u8>>,
    pub deadline: Deadline,
}

pub(super) struct Copying {
    state: Mutex<State>,
    ended: Condvar,
    /// Any notification, which is on its way. It is set under the lock.
    outcome: OnceLock<Result<Option<Tether>>>,
}

struct State {
    /// The steps that nobody has taken.
    walk: Option<Walk>,
    /// Each thread that is in a step has a clone, and the last to leave one ends the batch.
    order: Option<Arc<Order>>,
    failure: Option<Error>,
    waker: Option<Waker>,
}

impl Order {
    /// Copies all of it in this thread.
    pub fn run(self, mut walk: Walk) -> Result<Option<Tether>> {
        loop {
            let (step, is_last) = self.take_step(&mut walk);
            self.copy(&step)?;
            if is_last {
                return Ok(self.notify());
            }
        }
    }

    fn take_step(&self, walk: &mut Walk) -> (Step, bool) {
        let (mut step, mut cost) = (Step::new(), 0);
        while cost < COPY_STEP && step.len() < self.most_blocks {
            let Some(block) = walk.next(COPY_STEP) else { return (step, true) };
            cost += block.len + BLOCK_COST;
            step.push(block);
        }
        (step, false)
    }

    fn copy(&self, step: &[Block]) -> Result<()> {
        let (latch, local) = (&self.visit.stay.latch, self.local.span().start);
        // SAFETY: the batch was checked, and this has the region.
        let copied = latch.hold(|nearby| unsafe { nearby.copy(self.direction, local, step) });
        match copied {
            Some(Err(gone)) if gone.class() == ErrorClass::ProcAborted => {
                drop(latch.close(&gone.to_string()))
            }
            Some(result) => return result,
            None => {}
        }
        self.visit.check_fresh()
    }

    fn notify(self) -> Option<Tether> {
        self.notice.map(|notice| self.visit.submit(Notice(notice), None, self.deadline))
    }
}

impl Copying {
    pub fn new(order: Order, walk: Walk) -> Self {
        let state =
            State { walk: Some(walk), order: Some(order.into()), failure: None, waker: None };
        Self { state: state.into(), ended: Condvar::new(), outcome: OnceLock::new() }
    }

    pub fn outcome(&self) -> Option<&Result<Option<Tether>>> {
        self.outcome.get()
    }

    /// Takes the next step, and says whether there was one. If more follow, it first calls `share`.
    pub fn step(&self, share: impl FnOnce()) -> bool {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let (Some(walk), Some(order)) = (&mut state.walk, state.order.clone()) else {
            return false;
        };
        state.failure = state.failure.take().or_else(|| order.deadline.check().err());
        let (step, is_last) = match state.failure {
            None => order.take_step(walk),
            Some(_) => (Step::new(), true),
        };
        if is_last {
            (state.walk, state.order) = (None, None);
        }
        drop(guard);
        if !is_last {
            share();
        }
        if let Err(error) = order.copy(&step) {
            self.state.lock().failure.get_or_insert(error);
        }
        Arc::into_inner(order).into_iter().for_each(|order| self.end(order));
        true
    }

    /// Takes steps, and then waits for those of other threads. From `until` on it gives up.
    pub fn help(&self, until: Option<Instant>) {
        let is_early = || until.is_none_or(|until| Instant::now() < until);
        while is_early() && self.step(|| {}) {}
        let sleep_from = Instant::now() + LAST_STEP;
        while self.outcome().is_none() && is_early() {
            if Instant::now() < sleep_from {
                std::thread::yield_now();
                continue;
            }
            let mut state = self.state.lock();
            match until {
                _ if self.outcome().is_some() => {}
                Some(until) => drop(self.ended.wait_until(&mut state, until)),
                None => self.ended.wait(&mut state),
            }
        }
    }

    /// Has `waker` woken once there is an outcome, unless there is one already.
    pub fn attend(&self, waker: &Waker) {
        if self.outcome().is_none() {
            // These run the executor's code, so they come before and after the lock.
            let waker = waker.clone();
            let earlier = self.state.lock().waker.replace(waker);
            drop(earlier);
        }
    }

    /// Lets no more steps be taken.
    pub fn halt(&self, why: Error) {
        self.state.lock().failure.get_or_insert(why.clone());
        self.step(|| {});
        self.halt_notification(why);
    }

    /// The region is let go before anybody can see the end.
    fn end(&self, order: Order) {
        let failure = self.state.lock().failure.clone();
        let outcome = failure.map_or(Ok(order), Err).map(Order::notify);
        let mut state = self.state.lock();
        self.outcome.get_or_init(|| outcome);
        let (late, waker) = (state.failure.take(), state.waker.take());
        drop(state);
        self.ended.notify_all();
        late.into_iter().for_each(|why| self.halt_notification(why));
        waker.map(Chore::Wake).into_iter().for_each(Chore::run);
    }

    fn halt_notification(&self, why: Error) {
        if let Some(Ok(Some(tether))) = self.outcome() {
            tether.halt(why);
        }
    }
}
