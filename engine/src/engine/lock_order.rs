//! A remote lock is only asked for, so that lock, put and unlock take one round trip. The thread
//! that asked waits for the grant before it does anything else that another rank could see. So its
//! program behaves as if the lock had been held at once, and locks are taken in the order asked.
//!
//! If another thread makes such a call meanwhile, nothing shows whether the program meant it to come
//! after the lock or beside it. That thread waits for a bounded time, and from then on the process
//! waits for each lock at once, so that the question never arises again.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Engine, State};
use crate::fork::PerProcess;
use crate::origin::Path;
use crate::wait::{Call, Subject};
use crate::{Context, Peer, Result, unreported};

/// For how long the lock that one thread has asked for holds up the others.
const HAND_OVER: Duration = Duration::from_secs(1);

/// What the engines of a process share, since its job has one and its named windows another.
#[derive(Default)]
pub struct LockOrder {
    /// The one lock that may not be held yet. No other mutex is taken under this one.
    asked: Mutex<Option<Asked>>,
    /// Whether there is one, for the data path.
    is_asked: AtomicBool,
    have_threads_met: AtomicBool,
}

#[derive(Clone)]
struct Asked {
    engine: Weak<Engine>,
    /// The number of the worker that has asked.
    worker: u8,
    window: Context,
    owner: Peer,
    /// There is none if the program makes one call at a time, since all then come after it.
    thread: Option<ThreadId>,
    /// When other threads stop waiting for it.
    hand_over_ends: Option<Instant>,
}

impl LockOrder {
    pub(super) fn of_this_process() -> Arc<Self> {
        static ORDER: PerProcess<Arc<LockOrder>> = PerProcess::new();
        ORDER.get().clone()
    }

    #[inline(always)]
    pub fn is_any_lock_asked(&self) -> bool {
        self.is_asked.load(Relaxed)
    }

    fn clear(&self, slot: &mut Option<Asked>) {
        *slot = None;
        self.is_asked.store(false, Relaxed);
    }
}

impl Engine {
    /// Waits for the lock that was asked for. If it is refused, its own epoch says so. farwin's own
    /// threads only carry on what the program began earlier, and so do not wait.
    #[inline(always)]
    pub fn await_asked_lock(&self) {
        if self.lock_order.is_any_lock_asked() && !crate::thread::is_own() {
            let _ = unreported(|| self.await_grant(None));
        }
    }

    /// Waits for the lock that was asked for, unless it is the one on `path`. It fails if that wait
    /// times out.
    #[inline(always)]
    pub fn await_other_lock(&self, path: &Path) -> Result<()> {
        if self.lock_order.is_any_lock_asked() { self.await_unless(path, false) } else { Ok(()) }
    }

    /// As [`await_other_lock`](Self::await_other_lock), when the epoch on `path` begins or ends.
    #[inline(always)]
    pub fn settle_asked_lock(&self, path: &Path) -> Result<()> {
        if self.lock_order.is_any_lock_asked() { self.await_unless(path, true) } else { Ok(()) }
    }

    /// Lets the caller go on without the lock that `worker` has just asked for, if that is safe.
    pub fn note_asked(self: &Arc<Self>, worker: &Self, path: &Path) {
        let asked = Asked {
            engine: Arc::downgrade(self),
            worker: worker.number(),
            window: path.window,
            owner: path.peer,
            thread: (!self.is_serialised()).then(|| thread::current().id()),
            hand_over_ends: None,
        };
        let order = &self.lock_order;
        // Threads that have met leave the mutex alone.
        let has_one_thread = || !order.have_threads_met.load(Relaxed);
        if has_one_thread()
            && let mut slot = order.asked.lock()
            && slot.is_none()
            && has_one_thread()
        {
            *slot = Some(asked);
            return order.is_asked.store(true, Relaxed);
        }
        let _ = unreported(|| asked.wait(None, None));
    }

    #[inline(never)]
    fn await_unless(&self, path: &Path, forgets_same: bool) -> Result<()> {
        let mut slot = self.lock_order.asked.lock();
        let lock = (std::ptr::from_ref(self), path.window, path.peer);
        if slot.as_ref().is_some_and(|it| (it.engine.as_ptr(), it.window, it.owner) == lock) {
            if forgets_same {
                self.lock_order.clear(&mut slot);
            }
            return Ok(());
        }
        drop(slot);
        let timeout = self.lock().protocol.windows.timeout(path.window);
        self.await_grant(timeout)
    }

    #[cold]
    fn await_grant(&self, timeout: Option<Duration>) -> Result<()> {
        let order = &self.lock_order;
        let mut slot = order.asked.lock();
        let Some(asked) = slot.as_mut() else { return Ok(()) };
        let is_own = asked.thread.is_none_or(|asker| asker == thread::current().id());
        let until = (!is_own).then(|| {
            order.have_threads_met.store(true, Relaxed);
            *asked.hand_over_ends.get_or_insert_with(|| self.after(HAND_OVER))
        });
        let asked = asked.clone();
        if is_own {
            order.clear(&mut slot);
            drop(slot);
            return asked.wait(timeout, None).map(drop);
        }
        drop(slot);
        // The lock's errors belong to the thread that asked. No new lock can be in the slot by now.
        if unreported(|| asked.wait(None, until)).unwrap_or(true) {
            order.clear(&mut order.asked.lock());
        }
        Ok(())
    }
}

impl Asked {
    /// Says whether the owner has answered, or else gives up at `until`. It fails after `timeout`, or
    /// else that of the lock's own window.
    fn wait(&self, timeout: Option<Duration>, until: Option<Instant>) -> Result<bool> {
        let (window, owner) = (self.window, self.owner);
        let Some(engine) = self.engine.upgrade() else { return Ok(true) };
        let engine = engine.worker(self.worker);
        let is_pending = |State { protocol, .. }: &mut State| {
            !protocol.peers.is_gone(owner)
                && protocol.origins.find(window, owner).is_some_and(|it| it.ledger.awaits_lock())
        };
        let state = &mut engine.lock();
        if !is_pending(state) {
            return Ok(true);
        }
        let call = Call::new("lock", Subject::Window(window));
        let _call = call.enter();
        let wait = engine.current_wait(state);
        (wait.call, wait.timeout) = (call, timeout);
        let is_answered = |state: &mut State| match is_pending(state) {
            true => state.protocol.peers.check_serves(owner).map(|()| None),
            false => Ok(Some(())),
        };
        let waited = match until {
            Some(until) => engine.wait_until(state, until, is_answered),
            None => engine.wait(state, is_answered).map(Some),
        };
        state.waits.end();
        let is_answered = waited?.is_some();
        let origin = state.protocol.origins.find(window, owner);
        origin.map_or(Ok(()), |origin| origin.ledger.check_not_barred()).map(|()| is_answered)
    }
}
