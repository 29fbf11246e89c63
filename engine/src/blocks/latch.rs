//! Whether a visit still lasts, for threads that copy without the engine's lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use super::Nearby;

#[derive(Default)]
pub struct Latch {
    cause: OnceLock<String>,
    nearby: RwLock<Option<Box<dyn Nearby>>>,
    /// It changes only under the engine's lock.
    has_halted: AtomicBool,
}

impl Latch {
    /// Keeps the way to the window until the visit ends.
    pub fn guard(&self, nearby: Box<dyn Nearby>) {
        let mut place = self.nearby.write();
        *place = self.cause().is_none().then_some(nearby);
    }

    /// Runs `copy` unless the visit has ended. It must be short, and must not take the engine's lock.
    pub fn hold<T>(&self, copy: impl FnOnce(&dyn Nearby) -> T) -> Option<T> {
        self.nearby.try_read()?.as_deref().filter(|_| self.cause().is_none()).map(copy)
    }

    /// On return no copy runs, and none will. The result may be all that keeps the owner's pages.
    pub fn close(&self, cause: &str) -> Option<Box<dyn Nearby>> {
        self.cause.get_or_init(|| cause.to_owned());
        self.nearby.write().take()
    }

    /// Why the visit has ended, if it has.
    pub fn cause(&self) -> Option<&str> {
        self.cause.get().map(String::as_str)
    }

    /// Whether the link may still carry an access that was cancelled or overdue.
    pub(crate) fn has_halted(&self) -> bool {
        self.has_halted.load(Relaxed)
    }

    pub(crate) fn set_halted(&self, has_halted: bool) {
        self.has_halted.store(has_halted, Relaxed);
    }
}
