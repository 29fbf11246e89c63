//! Finding the engine that has a path, and moving a path away from other threads' accesses.
//!
//! A path moves only when its target has applied all that went the old way. So its accesses keep their order,
//! and a flush has one link to wait for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::threads::own_worker;
use crate::engine::{Engine, Locked, State};
use crate::origin::Path;
use crate::protocol::Protocol;
use crate::thread::this_thread;
use crate::{Context, Peer};

/// The engines on which one window may have something to complete or to report, by number. Each flag
/// changes under the lock of its engine.
#[derive(Default)]
pub struct InUse([AtomicBool; 1 + Peer::WORKERS as usize]);

/// Goes from engine to engine for a call on many targets, with the lock of one at a time.
pub struct Locker<'a> {
    engine: &'a Arc<Engine>,
    in_use: &'a InUse,
    held: Option<(&'a Arc<Engine>, Locked<'a>)>,
}

impl InUse {
    pub fn has_any_worker(&self) -> bool {
        self.0[1..].iter().any(|flag| flag.load(Relaxed))
    }

    /// Stores only what changes, since other threads read the same cache line.
    #[inline]
    fn set(&self, engine: &Engine, is_in_use: bool) {
        let flag = &self.0[usize::from(engine.number())];
        if flag.load(Relaxed) != is_in_use {
            flag.store(is_in_use, Relaxed);
        }
    }
}

impl Engine {
    /// Locks the engine that has `path`, which is this one or a worker. The caller has no engine's lock.
    #[inline(always)]
    pub fn lock_path<'a>(
        self: &'a Arc<Self>,
        path: &Path,
        in_use: &InUse,
    ) -> (&'a Arc<Self>, Locked<'a>) {
        match self.workers.are_possible() {
            true => self.lock_bound(path, in_use),
            false => (self, self.lock()),
        }
    }

    /// Those of this engine and its workers that are `in_use`.
    #[inline]
    pub fn engines<'a>(self: &'a Arc<Self>, in_use: &InUse) -> impl Iterator<Item = &'a Arc<Self>> {
        let is_used = |it: &&Arc<Self>| {
            !self.workers.is_any_open() || in_use.0[usize::from(it.number())].load(Relaxed)
        };
        [self].into_iter().chain(self.workers.opened()).filter(is_used)
    }

    #[inline(never)]
    fn lock_bound<'a>(
        self: &'a Arc<Self>,
        path: &Path,
        in_use: &InUse,
    ) -> (&'a Arc<Self>, Locked<'a>) {
        let (access, mut may_move) = ((this_thread(), std::ptr::from_ref(path).addr()), true);
        loop {
            let number = path.binding.worker();
            let engine = self.worker(number);
            let (mut state, was_locked) = match engine.state.try_lock() {
                Some(state) => (Locked(state), false),
                None => (engine.lock(), true),
            };
            if path.binding.worker() != number {
                continue;
            }
            // Threads that share a path gain nothing from its move, nor do those that take turns.
            let last = std::mem::replace(&mut state.last_access, access);
            let has_clashed = (was_locked || state.drivers.is_any_waiting())
                && last.0 != access.0
                && last.1 != access.1;
            let is_due = has_clashed && path.binding.note_clash() || self.workers.is_restless();
            if is_due
                && std::mem::take(&mut may_move)
                && path.peer != self.me
                && state.may_move(path)
            {
                drop(state);
                self.move_path(path, number);
                continue;
            }
            in_use.set(engine, true);
            if number > 0 {
                engine.note_call(&mut state);
            }
            return (engine, state);
        }
    }

    /// Gives `path` to the calling thread's worker, if that is ready and the path is still `from` another.
    #[cold]
    fn move_path(self: &Arc<Self>, path: &Path, from: u8) {
        path.binding.forget_clashes();
        let most = self.workers.all.len() as u8;
        let to = if self.workers.is_restless() { Some(from % most + 1) } else { own_worker(most) };
        let worker = to.filter(|&to| to != from).and_then(|to| self.open_worker(to));
        // A worker that the target met after it had revoked the window has not been told.
        let is_revoked = || self.lock().protocol.peers.has_revoked(path.peer, Some(path.window));
        if let Some(worker) = worker.filter(|worker| self.make_ready(worker, path) && !is_revoked())
        {
            let mut state = self.worker(from).lock();
            if path.binding.worker() == from && state.may_move(path) {
                path.binding.move_to(worker.number());
            }
        }
    }
}

impl State {
    /// If not, the next flush or unlock vouches for all that has been sent.
    #[cold]
    fn may_move(&mut self, path: &Path) -> bool {
        let Protocol { origins, completions, .. } = &mut self.protocol;
        origins.on(path).is_none_or(|origin| {
            origin.ledger.flush_all_from_now_on();
            origin.is_finished(&self.lanes) && !completions.has_failures()
        })
    }
}

impl<'a> Locker<'a> {
    #[inline(always)]
    pub fn new(engine: &'a Arc<Engine>, in_use: &'a InUse) -> Self {
        Self { engine, in_use, held: None }
    }

    /// The engine that has `path`, locked.
    #[inline(always)]
    pub fn of(&mut self, path: &Path) -> (&'a Arc<Engine>, &mut Locked<'a>) {
        self.leave_unless(path.binding.worker());
        let (engine, state) =
            self.held.get_or_insert_with(|| self.engine.lock_path(path, self.in_use));
        self.in_use.set(engine, true);
        (engine, state)
    }

    /// Locks one of the rank's engines.
    #[inline(always)]
    pub fn at(&mut self, engine: &'a Arc<Engine>) -> &mut Locked<'a> {
        self.leave_unless(engine.number());
        &mut self.held.get_or_insert_with(|| (engine, engine.lock())).1
    }

    /// Starts what the engine that is locked has held back. The others have, as they were left.
    #[inline(always)]
    pub fn push(&mut self) {
        self.held.iter_mut().for_each(|(engine, state)| engine.push(state));
    }

    /// Has later calls on all of `window` pass `engine` by, if that has nothing left to do for it.
    #[inline]
    pub fn retire(&mut self, engine: &'a Arc<Engine>, window: Context) {
        if self.engine.workers.is_any_open() {
            let in_use = self.in_use;
            let State { protocol, lanes, .. } = &mut **self.at(engine);
            let is_finished = protocol.origins.are_finished(window, lanes);
            in_use.set(engine, !is_finished || protocol.completions.has_failures());
        }
    }

    #[inline(always)]
    fn leave_unless(&mut self, number: u8) {
        if let Some((engine, mut state)) = self.held.take_if(|(it, _)| it.number() != number) {
            std::hint::cold_path();
            engine.push(&mut state);
        }
    }
}
