//! A handle to a named window, from outside its job.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytemuck::Pod;
use farwin_engine::error;
use farwin_runtime::Visit;
use farwin_runtime::settings::{COORDINATOR, ENVIRONMENT, warn_of_unknown_variables};

use crate::job::Route;
use crate::raw::{Assertions, LockKind, Result, Window as Untyped};
use crate::window::Epoch;

/// The rank that a [`Guest`]'s accesses name.
pub const OWNER: usize = 0;

/// A window that another process has [published](crate::Window::publish), seen as elements of `T`.
///
/// A guest belongs to no job. It reaches the owner by the best route, without the coordinator. Its
/// epochs are those of a window's ranks, and their accesses name the rank [`OWNER`].
///
/// ```no_run
/// use farwin::{Guest, OWNER, Op};
///
/// let visits = Guest::<u64>::open("visits")?;
/// let before = visits.lock_shared(|epoch| epoch.fetch_op(OWNER, 0, 1, Op::Sum))?;
/// # Ok::<(), farwin::Error>(())
/// ```
///
/// A handle belongs to one generation of the name. Once that is withdrawn or its owner has gone,
/// every access fails as stale, even if the name is published again.
pub struct Guest<T> {
    pub(super) stay: Stay,
    element: PhantomData<fn(T) -> T>,
}

/// A guest, whatever its elements.
pub(super) struct Stay {
    pub window: Untyped,
    pub visit: Visit,
    has_locked: AtomicBool,
}

impl<T: Pod> Guest<T> {
    /// Opens `name` on the coordinator at `FARWIN_COORDINATOR`, with `FARWIN_TOKEN` or
    /// `FARWIN_TOKEN_FILE`.
    pub fn open(name: &str) -> Result<Self> {
        warn_of_unknown_variables();
        let coordinator = ENVIRONMENT.value(&COORDINATOR)?;
        let no_token = || error!(Arg, "FARWIN_TOKEN or FARWIN_TOKEN_FILE must be set");
        Self::open_at(&coordinator, ENVIRONMENT.token()?.ok_or_else(no_token)?.reveal(), name)
    }

    /// Opens `name` on the coordinator at `HOST:PORT`. `credential` is the coordinator's token, or
    /// the name's own [credential](crate::Publication::credential).
    ///
    /// A name that is not published is a `Name` error.
    pub fn open_at(coordinator: &str, credential: &str, name: &str) -> Result<Self> {
        let (window, visit) = Visit::open(coordinator, credential, name, size_of::<T>())?;
        Ok(Self {
            stay: Stay { window, visit, has_locked: AtomicBool::new(false) },
            element: PhantomData,
        })
    }

    /// How many whole elements the window has.
    pub fn len(&self) -> usize {
        self.stay.visit.described.size as usize / size_of::<T>()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether this guest may change it. If not, trying is a `ReadOnly` error.
    pub fn is_writable(&self) -> bool {
        self.stay.visit.described.writable
    }

    /// Which publication of the name this is.
    pub fn generation(&self) -> u64 {
        self.stay.visit.described.generation
    }

    /// How this process reaches the owner.
    pub fn route(&self) -> Route {
        Route::of(&self.stay.visit.route())
    }

    /// As [`Window::set_timeout`](crate::Window::set_timeout).
    pub fn set_timeout(&self, timeout: impl Into<Option<Duration>>) {
        self.stay.window.set_timeout(timeout.into());
    }

    /// As [`Window::lock_shared`](crate::Window::lock_shared).
    pub fn lock_shared<'env, R>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.lock_with(LockKind::Shared, Assertions::NONE, body)
    }

    /// As [`Window::lock_exclusive`](crate::Window::lock_exclusive).
    pub fn lock_exclusive<'env, R>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.lock_with(LockKind::Exclusive, Assertions::NONE, body)
    }

    /// As [`Window::lock_with`](crate::Window::lock_with).
    pub fn lock_with<'env, R>(
        &'env self,
        kind: LockKind,
        assertions: Assertions,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.stay.has_locked.fetch_or(assertions != Assertions::NO_CHECK, Relaxed);
        Epoch::locked(&self.stay.window, OWNER, kind, assertions, body)
            .map_err(|error| self.stay.visit.explain(error))
    }
}

/// Long copies that neither leave a mixture nor hold others up if this process is interrupted or stopped.
/// The inner result is that of the closure.
impl Guest<u8> {
    /// Gives `sink` the `len` bytes from `offset` on, piece by piece, as they were at one moment.
    pub fn read_whole<E>(
        &self,
        offset: usize,
        len: usize,
        sink: impl FnMut(Vec<u8>) -> Result<(), E>,
    ) -> Result<Result<(), E>> {
        self.stay
            .window
            .read_whole(offset, len, sink)
            .map_err(|error| self.stay.visit.explain(error))
    }

    /// Replaces the `len` bytes from `offset` on with the pieces that `source` fills, all or none.
    pub fn write_whole<E>(
        &self,
        offset: usize,
        len: usize,
        source: impl FnMut(&mut [u8]) -> Result<(), E>,
    ) -> Result<Result<(), E>> {
        self.stay
            .window
            .write_whole(offset, len, source)
            .map_err(|error| self.stay.visit.explain(error))
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        if *self.has_locked.get_mut() {
            let _ = self.window.hear_from_owner();
        }
    }
}

impl<T> fmt::Debug for Guest<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guest").field(&self.stay.visit.described).finish()
    }
}
