//! A remote lock is only asked for, so that lock, put and unlock take one round trip. The thread
//! that asked waits for the grant before it does anything else that another rank could see. So its
//! program behaves as if the lock had been held at once, and locks are taken in the order asked.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::engine::{Engine, State};
use crate::inspect::{Call, Subject};
use crate::window::{Target, Window};
use crate::{Context, Peer, Result};

/// How many threads have one, which spares the others a look at their own.
static ASKERS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The last lock that this thread asked for. It had all earlier ones by then.
    static ASKED: Cell<Option<Asked>> = const { Cell::new(None) };
}

struct Asked {
    /// Each guest has its own.
    engine: Weak<Engine>,
    window: Context,
    owner: Peer,
}

#[inline(always)]
pub(in crate::window) fn is_any_lock_asked() -> bool {
    ASKERS.load(Relaxed) > 0
}

/// Waits for the lock that this thread has asked for. If it is refused, its own epoch says so.
#[inline(always)]
pub(crate) fn await_asked_lock() {
    if is_any_lock_asked()
        && let Some(asked) = Asked::take()
    {
        let _ = crate::unreported(|| asked.wait(None));
    }
}

impl Window {
    pub(super) fn note_asked(&self, target: &Target) {
        ASKERS.fetch_add(1, Relaxed);
        let engine = Arc::downgrade(self.engine());
        Asked { engine, window: self.team.context, owner: target.peer }.keep();
    }

    /// Waits for the lock that this thread has asked for, unless it is the one on `target`. It fails
    /// if that wait times out.
    #[inline(always)]
    pub(in crate::window) fn await_other_lock(&self, target: &Target) -> Result<()> {
        if is_any_lock_asked() { self.await_unless(target, Asked::keep) } else { Ok(()) }
    }

    /// As [`await_other_lock`](Self::await_other_lock), when the epoch on `target` begins or ends.
    #[inline(always)]
    pub(super) fn settle_asked_lock(&self, target: &Target) -> Result<()> {
        if is_any_lock_asked() { self.await_unless(target, drop) } else { Ok(()) }
    }

    #[inline(never)]
    fn await_unless(&self, target: &Target, if_same: fn(Asked)) -> Result<()> {
        let Some(asked) = Asked::take() else { return Ok(()) };
        if (asked.engine.as_ptr(), asked.window, asked.owner)
            == (Arc::as_ptr(self.engine()), self.team.context, target.peer)
        {
            if_same(asked);
            return Ok(());
        }
        let timeout = self.profile.promises.lock().timeout;
        asked.wait(timeout)
    }
}

impl Asked {
    // A thread's exit handlers may run after its variables are gone.
    fn take() -> Option<Self> {
        ASKED.try_with(Cell::take).ok().flatten()
    }

    fn keep(self) {
        let _ = ASKED.try_with(|asked| asked.set(Some(self)));
    }

    /// Within `timeout`, or else that of the lock's own window.
    fn wait(self, timeout: Option<Duration>) -> Result<()> {
        let (window, owner) = (self.window, self.owner);
        let Some(engine) = self.engine.upgrade() else { return Ok(()) };
        let is_pending = |State { protocol, .. }: &mut State| {
            !protocol.roster.is_gone(owner)
                && protocol.windows.find(window, owner).is_some_and(|it| it.awaits_lock())
        };
        let state = &mut engine.lock();
        if !is_pending(state) {
            return Ok(());
        }
        let call = Call::new("lock", Subject::Window(window));
        let _call = call.enter();
        let wait = state.records.waits.current();
        (wait.call, wait.timeout) = (call, timeout);
        let waited = engine.wait(state, |state| match is_pending(state) {
            true => state.protocol.roster.check_serves(owner).map(|()| None),
            false => Ok(Some(())),
        });
        state.records.waits.end();
        waited.and(
            state.protocol.windows.find(window, owner).map_or(Ok(()), |it| it.check_not_barred()),
        )
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        ASKERS.fetch_sub(1, Relaxed);
    }
}
