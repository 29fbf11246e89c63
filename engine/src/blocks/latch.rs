//! Whether a visit still lasts, for threads that copy without the engine's lock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::RwLock;

use super::Nearby;
use crate::gpu::Mappable;

#[derive(Default)]
pub struct Latch {
    cause: OnceLock<String>,
    shortcut: RwLock<Option<Shortcut>>,
    /// What follows a shortcut to a GPU, and is dropped after it.
    mapped: OnceLock<Weak<()>>,
    /// It changes only under the engine's lock.
    has_halted: AtomicBool,
}

/// How a guest reaches the window of a neighbour without the link.
pub enum Shortcut {
    Host(Box<dyn Nearby>),
    Gpu(Mappable),
}

impl Latch {
    /// Keeps the way to the window until the visit ends.
    pub fn guard(&self, shortcut: Shortcut) {
        let mut place = self.shortcut.write();
        *place = self.cause().is_none().then_some(shortcut);
    }

    /// Runs `copy` unless the visit has ended. It must be short, and must not take the engine's lock.
    pub fn hold<T>(&self, copy: impl FnOnce(&Shortcut) -> T) -> Option<T> {
        self.shortcut.try_read()?.as_ref().filter(|_| self.cause().is_none()).map(copy)
    }

    /// On return no copy runs, and none will. The result may be all that keeps the owner's pages, and
    /// dropping it may be slow.
    pub fn close(&self, cause: &str) -> Option<Box<dyn Send>> {
        self.cause.get_or_init(|| cause.to_owned());
        let mut place = self.shortcut.write();
        Some(match place.take()? {
            Shortcut::Host(nearby) => Box::new(nearby),
            Shortcut::Gpu(mappable) => {
                let witness = Arc::new(());
                self.mapped.get_or_init(|| Arc::downgrade(&witness));
                Box::new((mappable, witness))
            }
        })
    }

    /// Whether a GPU may still have the window, since what [`close`](Self::close) gave is yet to be dropped.
    pub(crate) fn is_mapped(&self) -> bool {
        self.mapped.get().is_some_and(|witness| witness.strong_count() > 0)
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
