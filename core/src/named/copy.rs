//! A batch that this process copies by itself, to or from a neighbour's window.
//!
//! It is cut into steps, which the [copiers](super::copier) and any thread that waits for it take side by
//! side. No step needs the engine's lock or the owner's processor. Those threads also start a batch that has
//! had to wait for the program's CUDA stream, whichever way it then goes.

use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

use farwin_engine::blocks::{Block, Direction, Shortcut, Walk};
use farwin_engine::completions::Chore;
use farwin_engine::gpu::Event;
use farwin_engine::origin::{Batch, Notice};
use farwin_engine::thresholds::{BLOCK_COST, COPY_STEP};
use farwin_engine::transport::TransportKind;
use farwin_engine::{Error, ErrorClass, Result};
use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;

use super::on_gpu::{Mapped, copy_staged};
use super::tether::{Deadline, Tether};
use super::{Region, Visit};

/// Longer than the last step of another thread takes, unless that has lost its core.
const LAST_STEP: Duration = Duration::from_micros(200);

/// Between looks at a CUDA stream.
pub(super) const NAP: Duration = Duration::from_micros(20);

type Step = SmallVec<[Block; 4]>;

/// A batch that has been checked.
pub(super) struct Order {
    pub visit: Arc<Visit>,
    pub way: Way,
    pub direction: Direction,
    pub local: Region,
    pub notice: Option<Vec<u8>>,
    pub deadline: Deadline,
}

#[derive(Clone, Copy)]
pub(super) enum Way {
    /// In steps of no more than so many blocks.
    Nearby {
        most_blocks: usize,
    },
    /// All of it is one step.
    Gpu(Mapped),
    Link,
}

#[derive(PartialEq)]
pub(super) enum Stepped {
    One,
    TooEarly,
    NoneLeft,
}

pub(super) struct Copying {
    state: Mutex<State>,
    ended: Condvar,
    /// What the link has of it, such as a notification. It is set under the lock.
    outcome: OnceLock<Result<Option<Tether>>>,
}

struct State {
    /// The steps that nobody has taken.
    walk: Option<Walk>,
    /// Each thread that is in a step has a clone, and the last to leave one ends the batch.
    order: Option<Arc<Order>>,
    after: Option<Event>,
    failure: Option<Error>,
    waker: Option<Waker>,
}

impl Order {
    /// Copies all of it in this thread, or gives it to the link.
    pub fn run(self, mut walk: Walk) -> Result<Option<Tether>> {
        let (local, direction) = (self.local.span(), self.direction);
        match self.way {
            Way::Nearby { most_blocks } => loop {
                let (step, is_last) = take_step(&mut walk, most_blocks);
                self.copy(&step)?;
                if is_last {
                    break;
                }
            },
            Way::Gpu(mapped) => {
                // SAFETY: the batch was checked, and this has the region.
                self.latched(|_| unsafe { mapped.copy(direction, local.start, &walk) })?
            }
            Way::Link => {
                let (visit, gpu) = (self.visit, self.local.gpu());
                if visit.transport() == TransportKind::Rdma && gpu.is_none() {
                    self.local.register_with(visit.stay.engine(), visit.stay.link);
                }
                // SAFETY: the batch was checked, and the region goes with the request.
                let batch = unsafe { Batch::new(direction, (local, gpu), walk, self.notice) };
                return Ok(Some(visit.submit(batch, Some(self.local), self.deadline)));
            }
        }
        Ok(self.notify())
    }

    fn copy(&self, step: &[Block]) -> Result<()> {
        let (local, direction) = (self.local.span().start, self.direction);
        // SAFETY: the batch was checked, and this has the region.
        self.latched(|shortcut| unsafe {
            match (shortcut, self.local.gpu()) {
                (Shortcut::Host(nearby), None) => nearby.copy(direction, local, step),
                (Shortcut::Host(nearby), Some(gpu)) => {
                    copy_staged(&**nearby, direction, (local, gpu), step)
                }
                (Shortcut::Gpu(_), _) => unreachable!("a batch on a GPU has no steps"),
            }
        })
    }

    fn latched(&self, copy: impl FnOnce(&Shortcut) -> Result<()>) -> Result<()> {
        let latch = &self.visit.stay.latch;
        match latch.hold(copy) {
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

fn take_step(walk: &mut Walk, most_blocks: usize) -> (Step, bool) {
    let (mut step, mut cost) = (Step::new(), 0);
    while cost < COPY_STEP && step.len() < most_blocks {
        let Some(block) = walk.next(COPY_STEP) else { return (step, true) };
        cost += block.len + BLOCK_COST;
        step.push(block);
    }
    (step, false)
}

impl Copying {
    /// Nothing moves until `after` has passed.
    pub fn new(order: Order, walk: Walk, after: Option<Event>) -> Self {
        let (walk, order) = (Some(walk), Some(order.into()));
        let state = State { walk, order, after, failure: None, waker: None };
        Self { state: state.into(), ended: Condvar::new(), outcome: OnceLock::new() }
    }

    pub fn outcome(&self) -> Option<&Result<Option<Tether>>> {
        self.outcome.get()
    }

    /// Takes the next step. If more follow, it first calls `share`.
    pub fn step(&self, share: impl FnOnce()) -> Stepped {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let Some(order) = state.order.clone() else { return Stepped::NoneLeft };
        let may_start = state.after.as_ref().map_or(Ok(true), Event::has_passed);
        match order.deadline.check().and(may_start) {
            Ok(false) if state.failure.is_none() => {
                drop((order, guard));
                share();
                return Stepped::TooEarly;
            }
            Ok(_) => state.after = None,
            Err(error) => drop(state.failure.get_or_insert(error)),
        }
        let (step, is_last) = match (order.way, &mut state.walk, &state.failure) {
            (Way::Nearby { most_blocks }, Some(walk), None) => take_step(walk, most_blocks),
            _ => (Step::new(), true),
        };
        if is_last {
            state.order = None;
        }
        drop(guard);
        if !is_last {
            share();
        }
        if let Way::Nearby { .. } = order.way
            && let Err(error) = order.copy(&step)
        {
            self.state.lock().failure.get_or_insert(error);
        }
        Arc::into_inner(order).into_iter().for_each(|order| self.end(order));
        Stepped::One
    }

    /// Takes steps, and then waits for those of other threads. From `until` on it gives up.
    pub fn help(&self, until: Option<Instant>) {
        let is_early = || until.is_none_or(|until| Instant::now() < until);
        while is_early() {
            match self.step(|| {}) {
                Stepped::One => {}
                Stepped::TooEarly => std::thread::sleep(NAP),
                Stepped::NoneLeft => break,
            }
        }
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
        self.halt_on_link(why);
    }

    /// The region is let go before anybody can see the end.
    fn end(&self, order: Order) {
        let mut state = self.state.lock();
        let (failure, walk) = (state.failure.clone(), state.walk.take());
        drop(state);
        let outcome = failure.map_or(Ok(order), Err).and_then(|order| match (&order.way, walk) {
            (Way::Gpu(_) | Way::Link, Some(walk)) => order.run(walk),
            _ => Ok(order.notify()),
        });
        let mut state = self.state.lock();
        self.outcome.get_or_init(|| outcome);
        let (late, waker) = (state.failure.take(), state.waker.take());
        drop(state);
        self.ended.notify_all();
        late.into_iter().for_each(|why| self.halt_on_link(why));
        waker.map(Chore::Wake).into_iter().for_each(Chore::run);
    }

    fn halt_on_link(&self, why: Error) {
        if let Some(Ok(Some(tether))) = self.outcome() {
            tether.halt(why);
        }
    }
}
