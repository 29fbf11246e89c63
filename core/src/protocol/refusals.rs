//! What a target has refused, until the right call has reported it.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::{Error, Result};

thread_local! {
    /// That of the request-based access which this thread is starting.
    static STARTING: RefCell<Option<Arc<Outcome>>> = const { RefCell::new(None) };
}

/// The result of one request-based access. Its request and the answers that it awaits share it.
#[derive(Default)]
pub(crate) struct Outcome {
    error: OnceLock<Error>,
    is_reported: AtomicBool,
}

/// Those of one origin's accesses to one target.
#[derive(Default)]
pub(crate) struct Refusals {
    /// The first that no request will report.
    unowned: Option<Error>,
    owned: Vec<Arc<Outcome>>,
}

impl Outcome {
    /// Runs `start`, and gives the outcome of the answers that it asks for.
    pub fn of<T>(start: impl FnOnce() -> T) -> (T, Arc<Self>) {
        let outcome = Arc::<Self>::default();
        // A thread's exit handlers may run after its variables are gone.
        let set = |outcome| STARTING.try_with(|starting| starting.replace(outcome));
        let _ = set(Some(outcome.clone()));
        let started = start();
        let _ = set(None);
        (started, outcome)
    }

    #[inline]
    pub fn starting() -> Option<Arc<Self>> {
        STARTING.try_with(|starting| starting.borrow().clone()).ok().flatten()
    }

    pub fn report(&self) -> Result<()> {
        let Some(error) = self.error.get() else { return Ok(()) };
        self.is_reported.store(true, Relaxed);
        Err(error.clone())
    }
}

impl Refusals {
    pub fn add(&mut self, owner: Option<Arc<Outcome>>, error: Error) {
        let Some(owner) = owner else {
            self.unowned.get_or_insert(error);
            return;
        };
        if self.owned.len() == self.owned.capacity() {
            self.prune();
        }
        if owner.error.set(error).is_ok() {
            self.owned.push(owner);
        }
    }

    /// For a call that completes all accesses: a refusal that no call has reported. Each request
    /// still reports its own.
    #[inline]
    pub fn report_any(&mut self) -> Result<()> {
        if self.unowned.is_none() && self.owned.is_empty() {
            return Ok(());
        }
        let unreported = self.owned.drain(..).find(|it| !it.is_reported.load(Relaxed));
        let error = self.unowned.take().or_else(|| unreported?.error.get().cloned());
        error.map_or(Ok(()), Err)
    }

    /// Keeps only those whose requests may yet report them, and leaves room for as many again.
    fn prune(&mut self) {
        self.owned.retain(|outcome| !outcome.is_reported.load(Relaxed));
        for orphan in self.owned.extract_if(.., |outcome| Arc::strong_count(outcome) == 1) {
            self.unowned = self.unowned.take().or_else(|| orphan.error.get().cloned());
        }
        self.owned.reserve(self.owned.len());
    }
}
