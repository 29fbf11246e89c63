//! The lock of a named window, as a value.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use farwin_engine::completions::RequestId;
use farwin_engine::control::LockKind;
use farwin_engine::fork::Uninherited;
use farwin_engine::origin::{Claim, Unclaim};
use farwin_engine::{Request, Result, Status, error};

use super::tether::Deadline;
use super::{Transfer, Visit};

/// How long the owner has to answer a claim, however short its timeout.
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// A place in the queue for a window's lock. Dropping it gives that up. It is also a future.
#[must_use = "the lock is not held until this has ended"]
pub struct Locking(Uninherited<Queued>);

/// A window's lock. Like MPI's it is advisory: it keeps out other holders, and no transfer.
///
/// Dropping it [unlocks](Self::unlock), without a wait for the owner.
#[must_use = "dropping it unlocks"]
pub struct Lock {
    held: Uninherited<Held>,
    kind: LockKind,
}

struct Queued {
    /// `None` once the result has been given.
    visit: Option<Arc<Visit>>,
    request: Request,
    id: RequestId,
    kind: LockKind,
}

struct Held(Option<Arc<Visit>>);

impl Locking {
    #[doc(hidden)]
    pub fn new(visit: &Arc<Visit>, kind: LockKind, mends: bool) -> Result<Self> {
        let claimed =
            visit.stay.engine().claim(visit.window.path_to_owner(), Claim { kind, mends });
        let (request, id) = claimed.map_err(|error| visit.explain(error))?;
        Ok(Self(Uninherited::new(Queued { visit: Some(visit.clone()), request, id, kind })))
    }

    /// Blocks until the lock is held.
    pub fn wait(mut self) -> Result<Lock> {
        self.look(|request| Some(request.wait())).expect("only its end ends that wait")
    }

    /// As [`wait`](Self::wait), but gives `None` after `timeout`, and keeps its place.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<Result<Lock>> {
        self.look(|request| request.wait_timeout(timeout))
    }

    /// As [`wait`](Self::wait), but fails with `Timeout` if another has the lock after `timeout`. The owner
    /// always has 1 s to answer, so with no time this is a try-lock that costs a round trip.
    pub fn wait_at_most(mut self, timeout: Duration) -> Result<Lock> {
        let granted = self.wait_timeout(timeout).or_else(|| {
            let grace = self.give_up_if_taken(timeout);
            self.wait_timeout(grace)
        });
        granted
            .unwrap_or_else(|| Err(error!(Timeout, "the lock was not granted within {timeout:?}")))
    }

    /// Has it fail as soon as it is known to wait for a holder. Gives what is left of the owner's time to
    /// answer, once it has been `waited` for.
    #[doc(hidden)]
    pub fn give_up_if_taken(&mut self, waited: Duration) -> Duration {
        if let Ok(Queued { visit: Some(visit), id, .. }) = self.0.get_mut() {
            visit.stay.engine().give_up_if_taken(visit.window.path_to_owner(), *id);
        }
        ANSWER_TIME.saturating_sub(waited)
    }

    fn look(
        &mut self,
        at: impl FnOnce(&Request) -> Option<Result<Option<Status>>>,
    ) -> Option<Result<Lock>> {
        let Queued { visit, request, kind, .. } = match self.0.get_mut() {
            Ok(queued) => queued,
            Err(inherited) => return Some(Err(inherited)),
        };
        let result = at(request)?;
        Some(match (visit.take(), result) {
            (None, _) => Err(error!(Arg, "the wait for this lock has ended already")),
            (Some(visit), Err(error)) => Err(visit.explain(error)),
            (visit, Ok(_)) => Ok(Lock { held: Uninherited::new(Held(visit)), kind: *kind }),
        })
    }
}

impl Future for Locking {
    type Output = Result<Lock>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Lock>> {
        let poll = |mut request: &Request| match Pin::new(&mut request).poll(context) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        };
        self.look(poll).map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        let Some(visit) = self.visit.take() else { return };
        visit.stay.engine().retract(visit.window.path_to_owner(), self.id);
        // It has ended by now, and had been granted if it could not be taken back.
        drop(Held(self.request.wait().ok().and(Some(visit))));
    }
}

impl Lock {
    /// Whether others may hold it too.
    pub fn kind(&self) -> LockKind {
        self.kind
    }

    /// Releases it, after every transfer that its handle has posted so far. The result ends once the
    /// owner has done that. This blocks only to finish what this process is copying by itself.
    pub fn unlock(mut self) -> Transfer {
        match self.held.get_mut().map(Held::release) {
            Ok(Some(released)) => released,
            unheld => Transfer::ended(unheld.map(drop)),
        }
    }
}

impl Held {
    fn release(&mut self) -> Option<Transfer> {
        let visit = self.0.take()?;
        let copies = Vec::from_iter(visit.copies.lock().iter().filter_map(Weak::upgrade));
        copies.iter().for_each(|copying| copying.help(None));
        drop(visit.submit(Unclaim::default(), None, Deadline::after(None)));
        Some(visit.confirm())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release();
    }
}

impl fmt::Debug for Locking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locking").finish_non_exhaustive()
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lock").field(&self.kind).finish()
    }
}
