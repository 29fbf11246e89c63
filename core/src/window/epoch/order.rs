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

use crate::engine::{Engine, Locked, State};
use crate::inspect::{Call, Subject};
use crate::window::{Target, Window};
use crate::{Context, Peer, Result, unreported};

/// For how long the lock that one thread has asked for holds up the others.
const HAND_OVER: Duration = Duration::from_secs(1);

/// The one lock of the process that may not be held yet. No other mutex is taken under this one.
static ASKED: Mutex<Option<Asked>> = Mutex::new(None);
/// Whether there is one, for the data path.
static IS_ASKED: AtomicBool = AtomicBool::new(false);
static HAVE_THREADS_MET: AtomicBool = AtomicBool::new(false);

#[derive(Clone)]
struct Asked {
    /// Each guest has its own.
    engine: Weak<Engine>,
    window: Context,
    owner: Peer,
    /// There is none if the program makes one call at a time, since all then come after it.
    thread: Option<ThreadId>,
    /// When other threads stop waiting for it.
    hand_over_ends: Option<Instant>,
}

#[inline(always)]
pub(in crate::window) fn is_any_lock_asked() -> bool {
    IS_ASKED.load(Relaxed)
}

/// Waits for the lock that was asked for. If it is refused, its own epoch says so.
#[inline(always)]
pub(crate) fn await_asked_lock() {
    if is_any_lock_asked() {
        let _ = unreported(|| await_grant(None));
    }
}

impl Window {
    /// Lets the caller go on without the lock that it has just asked for, if that is safe.
    pub(super) fn note_asked(&self, state: Locked<'_>, target: &Target) {
        drop(state);
        let asked = Asked {
            engine: Arc::downgrade(self.engine()),
            window: self.team.context,
            owner: target.peer,
            thread: (!self.engine().is_serialised()).then(|| thread::current().id()),
            hand_over_ends: None,
        };
        let mut slot = ASKED.lock();
        if slot.is_none() && !HAVE_THREADS_MET.load(Relaxed) {
            *slot = Some(asked);
            return IS_ASKED.store(true, Relaxed);
        }
        drop(slot);
        let _ = unreported(|| asked.wait(None, None));
    }

    /// Waits for the lock that was asked for, unless it is the one on `target`. It fails if that
    /// wait times out.
    #[inline(always)]
    pub(in crate::window) fn await_other_lock(&self, target: &Target) -> Result<()> {
        if is_any_lock_asked() { self.await_unless(target, |_| {}) } else { Ok(()) }
    }

    /// As [`await_other_lock`](Self::await_other_lock), when the epoch on `target` begins or ends.
    #[inline(always)]
    pub(super) fn settle_asked_lock(&self, target: &Target) -> Result<()> {
        if is_any_lock_asked() { self.await_unless(target, clear) } else { Ok(()) }
    }

    #[inline(never)]
    fn await_unless(&self, target: &Target, if_same: fn(&mut Option<Asked>)) -> Result<()> {
        let mut slot = ASKED.lock();
        let lock = (Arc::as_ptr(self.engine()), self.team.context, target.peer);
        if slot.as_ref().is_some_and(|asked| asked.lock() == lock) {
            if_same(&mut slot);
            return Ok(());
        }
        drop(slot);
        let timeout = self.profile.promises.lock().timeout;
        await_grant(timeout)
    }
}

fn clear(slot: &mut Option<Asked>) {
    *slot = None;
    IS_ASKED.store(false, Relaxed);
}

#[cold]
fn await_grant(timeout: Option<Duration>) -> Result<()> {
    let mut slot = ASKED.lock();
    let Some(asked) = slot.as_mut() else { return Ok(()) };
    let is_own = asked.thread.is_none_or(|asker| asker == thread::current().id());
    let until = (!is_own).then(|| {
        HAVE_THREADS_MET.store(true, Relaxed);
        *asked.hand_over_ends.get_or_insert_with(|| Instant::now() + HAND_OVER)
    });
    let asked = asked.clone();
    if is_own {
        clear(&mut slot);
        drop(slot);
        return asked.wait(timeout, None).map(drop);
    }
    drop(slot);
    // The lock's errors belong to the thread that asked. No new lock can be in the slot by now.
    if unreported(|| asked.wait(None, until)).unwrap_or(true) {
        clear(&mut ASKED.lock());
    }
    Ok(())
}

impl Asked {
    fn lock(&self) -> (*const Engine, Context, Peer) {
        (self.engine.as_ptr(), self.window, self.owner)
    }

    /// Says whether the owner has answered, or else gives up at `until`. It fails after `timeout`, or
    /// else that of the lock's own window.
    fn wait(&self, timeout: Option<Duration>, until: Option<Instant>) -> Result<bool> {
        let (window, owner) = (self.window, self.owner);
        let Some(engine) = self.engine.upgrade() else { return Ok(true) };
        let is_pending = |State { protocol, .. }: &mut State| {
            !protocol.roster.is_gone(owner)
                && protocol.windows.find(window, owner).is_some_and(|it| it.awaits_lock())
        };
        let state = &mut engine.lock();
        if !is_pending(state) {
            return Ok(true);
        }
        let call = Call::new("lock", Subject::Window(window));
        let _call = call.enter();
        let wait = state.records.waits.current();
        (wait.call, wait.timeout) = (call, timeout);
        let waited = engine.wait(state, |state| match is_pending(state) {
            true if until.is_some_and(|until| Instant::now() >= until) => Ok(Some(false)),
            true => state.protocol.roster.check_serves(owner).map(|()| None),
            false => Ok(Some(true)),
        });
        state.records.waits.end();
        let is_answered = waited?;
        let origin = state.protocol.windows.find(window, owner);
        origin.map_or(Ok(()), |origin| origin.check_not_barred()).map(|()| is_answered)
    }
}
