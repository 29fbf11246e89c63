//! A *worker* is a further engine of a rank, with transports and a lock of its own, which only makes accesses.
//!
//! To a target's transports it is one more caller. So the target needs no other thread, registration or key,
//! and serves the worker's commands as it does its rank's. Workers are opened only once threads get in each
//! other's way, and each [path](paths) is with one engine at a time.

mod credit;
mod introductions;
mod losses;
mod paths;
mod pool;
mod threads;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};

use parking_lot::Mutex;
pub use paths::{InUse, Locker};
use rustix::thread::{CpuSet, sched_setaffinity};

use self::credit::Demand;
pub(super) use self::credit::Sleeper;
use self::pool::Chunks;
use super::{Engine, Parts, State};
use crate::origin::Author;
use crate::protocol::Protocol;
use crate::time::Patience;
use crate::wait::Wait;
use crate::{Context, Peer, Result, ensure, unreported};

/// How a rank comes by workers.
pub struct WorkerPlan {
    /// How many it may have, from 1 to [`Peer::WORKERS`].
    pub most: u8,
    /// For tests: whether every path keeps moving among them, whatever the threads do.
    pub is_restless: bool,
    /// Where the rank could run before the program bound its threads.
    pub cpus: Option<Box<CpuSet>>,
    /// Opens the same transports as the rank's, in the same order, under another name.
    pub open: Box<dyn Fn(Peer) -> Result<Parts> + Send + Sync>,
}

pub(super) struct Workers {
    plan: Option<WorkerPlan>,
    /// Whether a path may ever be with one.
    are_possible: AtomicBool,
    is_any_open: AtomicBool,
    /// From number 1 on. One that could not be opened is `None`.
    all: Box<[OnceLock<Option<Arc<Engine>>>]>,
    /// Held while a worker is opened, and so taken before the lock of any.
    shared: Mutex<Shared>,
    demand: Arc<Demand>,
}

#[derive(Default)]
struct Shared {
    chunks: Chunks,
    is_closed: bool,
}

/// What a worker knows of its rank's engine.
pub(super) struct Parent {
    engine: Weak<Engine>,
    pub number: u8,
    /// Wakes the threads that sleep there.
    pub waker: Waker,
    demand: Arc<Demand>,
}

/// Wakes the threads that sleep on a rank's engine, for one of its workers.
struct Alarm(Weak<Engine>);

impl Workers {
    pub fn new(plan: Option<WorkerPlan>) -> Self {
        Self {
            are_possible: plan.is_some().into(),
            is_any_open: false.into(),
            all: plan.iter().flat_map(|plan| 0..plan.most).map(|_| OnceLock::new()).collect(),
            shared: Mutex::default(),
            demand: Arc::default(),
            plan,
        }
    }

    /// Calls that never overlap never meet.
    pub fn note_serialised(&self) {
        if !self.is_restless() && !self.is_any_open() {
            self.are_possible.store(false, Relaxed);
        }
    }

    #[inline]
    pub fn is_any_open(&self) -> bool {
        self.is_any_open.load(Relaxed)
    }

    #[inline]
    pub fn opened(&self) -> impl Iterator<Item = &Arc<Engine>> {
        let slots = if self.is_any_open() { &self.all[..] } else { &[] };
        slots.iter().filter_map(|slot| slot.get()?.as_ref())
    }

    /// Opens no more, and gives those that there are.
    pub fn close(&self) -> impl Iterator<Item = &Arc<Engine>> {
        self.shared.lock().is_closed = true;
        self.opened()
    }

    #[inline(always)]
    fn are_possible(&self) -> bool {
        self.are_possible.load(Relaxed)
    }

    fn is_restless(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.is_restless)
    }

    #[inline]
    fn get(&self, number: u8) -> Option<&Arc<Engine>> {
        self.all.get(usize::from(number).wrapping_sub(1))?.get()?.as_ref()
    }
}

impl Parent {
    pub fn share_with(&self, protocol: &mut Protocol) {
        if let Some(engine) = self.engine.upgrade() {
            let theirs = &engine.lock().protocol;
            protocol.peers.told = theirs.peers.told.clone();
            protocol.windows.timeouts = theirs.windows.timeouts.clone();
        }
    }

    /// The calling thread has inherited the processors of one of the program's.
    pub fn unpin_thread(&self) {
        let cpus =
            self.engine.upgrade().and_then(|engine| engine.workers.plan.as_ref()?.cpus.clone());
        cpus.inspect(|cpus| _ = sched_setaffinity(None, cpus));
    }

    pub fn has_state(&self, state: &State) -> bool {
        self.engine.upgrade().is_some_and(|it| std::ptr::eq(it.state.data_ptr(), state))
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.upgrade().inspect(|engine| engine.wake_sleepers(&mut engine.lock()));
    }
}

impl Engine {
    /// That of a worker, or 0.
    #[inline]
    pub fn number(&self) -> u8 {
        self.parent.as_ref().map_or(0, |parent| parent.number)
    }

    /// The waits of the threads that are blocked on a worker.
    pub fn waits_on_workers(&self) -> Vec<Wait> {
        self.workers.opened().flat_map(|worker| worker.lock().waits.0.clone()).collect()
    }

    /// Has the workers forget a window, whose operations are complete or were lost with their target.
    pub fn close_on_workers(&self, window: Context) {
        for worker in self.workers.opened() {
            let state = &mut worker.lock();
            worker.push(state);
            state.protocol.origins.close(window);
        }
    }

    /// Runs `work` on this worker for a caller that has the lock of its rank's engine, which is the only way
    /// in which a thread has both. The chores wait until it has neither.
    pub(super) fn under<T>(
        &self,
        parent: &mut State,
        work: impl FnOnce(&mut State, &mut State) -> T,
    ) -> T {
        let mut state = self.lock();
        let outcome = work(&mut state, parent);
        parent.protocol.completions.chores.append(&mut state.protocol.completions.chores);
        outcome
    }

    /// The worker with this number, or else this engine.
    #[inline]
    pub(super) fn worker(self: &Arc<Self>, number: u8) -> &Arc<Self> {
        self.workers.get(number).unwrap_or(self)
    }

    /// Completes what the workers have under way, which the rank's last words could overtake, and ends them.
    pub(super) fn finish_workers(&self) {
        for worker in self.workers.close() {
            let mut state = worker.lock();
            for path in state.protocol.origins.paths() {
                let flushing = worker.start_flush(&mut state, &path, Some(Author::Epoch));
                unreported(|| flushing.map(|it| worker.finish_flush(&mut state, &path, it)));
            }
            worker.say_last_words(&mut state);
            drop(state);
            worker.abandon();
        }
    }

    /// The worker with this number, unless it cannot be had. The caller has no engine's lock.
    fn open_worker(self: &Arc<Self>, number: u8) -> Option<&Arc<Self>> {
        let slot = &self.workers.all[usize::from(number) - 1];
        if slot.get().is_none() {
            let mut shared = self.workers.shared.lock();
            slot.get_or_init(|| {
                let started = self.start_worker(number, &mut shared);
                started
                    .inspect_err(|cause| tracing::info!(%cause, "threads will share a lock"))
                    .ok()
            });
        }
        self.workers.get(number)
    }

    fn start_worker(self: &Arc<Self>, number: u8, shared: &mut Shared) -> Result<Arc<Self>> {
        let plan = self.workers.plan.as_ref().expect("there is room for workers");
        ensure!(!shared.is_closed, Other, "this rank has left the job");
        ensure!(
            self.pinner.as_ref().is_none_or(|pinner| pinner.has_room_for_buffers()),
            NoMem,
            "locked memory is limited, and a worker could take the room that a window needs"
        );
        let parts = (plan.open)(self.me.on_worker(number))?;
        // The rank's engine watches the peers, and tells its workers of each loss.
        let parts = Parts { patience: Patience::Unlimited, is_crowded: self.is_crowded, ..parts };
        let engine = Arc::downgrade(self);
        let (waker, demand) = (Arc::new(Alarm(engine.clone())).into(), self.workers.demand.clone());
        let worker =
            Self::start_with(parts, false, Some(Parent { engine, number, waker, demand }))?;
        shared.chunks.register_with(&worker);
        self.workers.is_any_open.store(true, Relaxed);
        tracing::debug!(number, "opened a worker");
        Ok(worker)
    }
}
