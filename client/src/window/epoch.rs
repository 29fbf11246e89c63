//! Epochs as scopes. However a closure ends, its accesses are complete before its borrows end.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use farwin_engine::error;

use super::Window;
use crate::group::Group;
use crate::raw::{Assertions, Error, LockKind, Result, Window as Untyped};

/// The right to access other ranks' memory, for as long as a closure runs. Threads may share it.
///
/// Each access names a `rank` of the window and an `offset` in that rank's elements. A rank of
/// `None` is valid and moves nothing, which suits the edges of a grid.
///
/// [`put`](Self::put) and [`get`](Self::get) only start a transfer, so they borrow their buffer
/// for `'env`: until the epoch has ended. The buffer cannot be freed sooner,
///
/// ```compile_fail,E0597
/// # let job = farwin::init()?;
/// # let window = farwin::Window::<u8>::allocate(job.world(), 8)?;
/// window.fence(|epoch| {
///     let short_lived = vec![1; 8];
///     epoch.put(0, 0, &short_lived)?;
///     Ok(())
/// })?;
/// # Ok::<(), farwin::Error>(())
/// ```
///
/// nor changed while a put may be reading it,
///
/// ```compile_fail,E0506
/// # let job = farwin::init()?;
/// # let window = farwin::Window::<u8>::allocate(job.world(), 8)?;
/// let mut data = [1; 8];
/// let data = &mut data;
/// window.fence(|epoch| {
///     epoch.put(0, 0, data)?;
///     data[0] = 2;
///     Ok(())
/// })?;
/// # Ok::<(), farwin::Error>(())
/// ```
///
/// nor read while a get may be filling it:
///
/// ```compile_fail,E0503
/// # let job = farwin::init()?;
/// # let window = farwin::Window::<u8>::allocate(job.world(), 8)?;
/// let mut halo = [0; 8];
/// let first = window.fence(|epoch| {
///     epoch.get(0, 0, &mut halo)?;
///     Ok(halo[0])
/// })?;
/// # Ok::<(), farwin::Error>(())
/// ```
///
/// To use a buffer inside the epoch, there are [`write`](Self::write) and [`read`](Self::read),
/// which wait, and [requests](crate::Request), which own it.
pub struct Epoch<'env, T> {
    pub(super) window: &'env Untyped,
    kind: Kind,
    /// Invariant in `'env`, so that a shorter borrow cannot pass for it.
    borrows: PhantomData<fn(&'env ()) -> &'env ()>,
    element: PhantomData<fn(T) -> T>,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Fence { closing: Assertions },
    Lock { rank: usize },
    LockAll,
    Start,
}

impl<T: Pod> Window<T> {
    /// An epoch that all ranks enter and leave together. Collective.
    ///
    /// No access starts before every rank has entered. On return, those of all ranks have been
    /// applied. If `body` fails, this rank still meets the others at the end.
    pub fn fence<'env, R>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.fence_with(Assertions::NONE, Assertions::NONE, body)
    }

    /// As [`fence`](Self::fence), with assertions about the epoch's opening and closing.
    pub fn fence_with<'env, R>(
        &'env self,
        opening: Assertions,
        closing: Assertions,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        Untyped::check_fence_assertions(closing)?;
        self.untyped.fence(opening)?;
        Epoch::scope(&self.untyped, Kind::Fence { closing: closing | Assertions::NO_SUCCEED }, body)
    }

    /// As [`fence`](Self::fence), but the ranks meet only at the end, as in a loop of `MPI_Win_fence`.
    ///
    /// Another rank's accesses may arrive as soon as that rank has left the last fence, or has made the
    /// window. So between two of these, a rank leaves alone what the next one reads or writes of its memory.
    pub fn next_fence<'env, R>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.untyped.resume_fence()?;
        Epoch::scope(&self.untyped, Kind::Fence { closing: Assertions::NO_SUCCEED }, body)
    }

    /// An epoch on `rank` that no exclusive one overlaps. The target takes no part.
    ///
    /// On return, its accesses have been applied. Epochs on different ranks may nest; to avoid
    /// deadlock, nest them in rank order.
    pub fn lock_shared<'env, R>(
        &'env self,
        rank: usize,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.lock_with(rank, LockKind::Shared, Assertions::NONE, body)
    }

    /// As [`lock_shared`](Self::lock_shared), but no other locking epoch on `rank` overlaps it.
    pub fn lock_exclusive<'env, R>(
        &'env self,
        rank: usize,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.lock_with(rank, LockKind::Exclusive, Assertions::NONE, body)
    }

    /// An epoch on `rank` under either kind of lock, with assertions.
    pub fn lock_with<'env, R>(
        &'env self,
        rank: usize,
        kind: LockKind,
        assertions: Assertions,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        Epoch::locked(&self.untyped, rank, kind, assertions, body)
    }

    /// An epoch with a shared lock on every rank. It is not collective.
    pub fn lock_all<'env, R>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.lock_all_with(Assertions::NONE, body)
    }

    /// As [`lock_all`](Self::lock_all), with assertions.
    pub fn lock_all_with<'env, R>(
        &'env self,
        assertions: Assertions,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.untyped.lock_all(assertions)?;
        Epoch::scope(&self.untyped, Kind::LockAll, body)
    }

    /// An epoch on `targets`, once each has [posted](Self::post) to this rank. Its accesses have
    /// been applied at a target when that target's [`Exposure::wait`] returns.
    pub fn start<'env, R>(
        &'env self,
        targets: &Group,
        assertions: Assertions,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.untyped.start(&targets.0, assertions)?;
        Epoch::scope(&self.untyped, Kind::Start, body)
    }

    /// Lets each of `origins` [`start`](Self::start) one epoch on this rank. It does not wait.
    pub fn post(&self, origins: &Group, assertions: Assertions) -> Result<Exposure<'_>> {
        self.untyped.post(&origins.0, assertions)?;
        Ok(Exposure { open: Some(&self.untyped) })
    }
}

impl<'env, T> Epoch<'env, T> {
    #[inline]
    pub(crate) fn locked<R>(
        window: &'env Untyped,
        rank: usize,
        kind: LockKind,
        assertions: Assertions,
        body: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<R> {
        window.lock(rank, kind, assertions)?;
        Self::scope(window, Kind::Lock { rank }, body)
    }

    #[inline]
    fn scope<R>(
        window: &'env Untyped,
        kind: Kind,
        body: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<R> {
        let open = Open(Self { window, kind, borrows: PhantomData, element: PhantomData });
        let outcome = body(&open.0);
        let closed = open.0.close();
        std::mem::forget(open);
        outcome.and_then(|value| closed.map(|()| value))
    }
}

/// Ends an epoch whose closure panics.
struct Open<'env, T>(Epoch<'env, T>);

impl<T> Drop for Open<'_, T> {
    fn drop(&mut self) {
        match self.0.kind {
            Kind::Fence { .. } => self.0.window.abandon_fence(),
            _ => drop(self.0.close()),
        }
    }
}

impl<T> Epoch<'_, T> {
    /// Returns once this rank's accesses to `rank` have been applied there. It needs a lock.
    ///
    /// Of the accesses that `rank` has refused, it reports those of the calling thread. The end of the
    /// epoch reports any that are left.
    #[inline]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.window.flush(rank)
    }

    /// [`flush`](Self::flush) for every rank.
    pub fn flush_all(&self) -> Result<()> {
        self.window.flush_all()
    }

    /// Returns once the accesses to `rank` have finished with their buffers. It needs a lock.
    #[inline]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        self.window.flush_local(rank)
    }

    /// [`flush_local`](Self::flush_local) for every rank.
    pub fn flush_local_all(&self) -> Result<()> {
        self.window.flush_local_all()
    }

    /// Refuses a rank whose accesses the end of this epoch would not wait for. The window checks
    /// the rest.
    #[inline]
    pub(super) fn admit(&self, rank: impl Into<Option<usize>>) -> Result<Option<usize>> {
        match (self.kind, rank.into()) {
            (Kind::Lock { rank: locked }, Some(rank)) if rank != locked => {
                Err(self.not_locked(rank, locked))
            }
            (_, rank) => Ok(rank),
        }
    }

    #[cold]
    fn not_locked(&self, rank: usize, locked: usize) -> Error {
        let in_window = self.window.group().peer(rank);
        let error = in_window.err().unwrap_or_else(|| {
            error!(RmaSync, "this epoch locks rank {locked}, so it gives no access to rank {rank}")
        });
        error.in_window(self.window.id())
    }

    #[inline]
    fn close(&self) -> Result<()> {
        let closed = match self.kind {
            Kind::Fence { closing } => self.window.fence(closing),
            Kind::Lock { rank } => self.window.unlock(rank),
            Kind::LockAll => self.window.unlock_all(),
            Kind::Start => self.window.complete(),
        };
        // A call that was refused has waited for nothing.
        closed.inspect_err(|_| drop(self.window.await_buffers()))
    }
}

impl<T> fmt::Debug for Epoch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Epoch").field(&self.kind).finish()
    }
}

/// This rank's memory is open to the origins of a [`post`](Window::post).
///
/// Dropping it does not wait. Unless the origins had completed, the window is then good only for
/// dropping too.
#[must_use = "wait for the origins"]
pub struct Exposure<'a> {
    open: Option<&'a Untyped>,
}

impl Exposure<'_> {
    /// Waits until every origin has ended its epoch, and so its accesses have been applied here.
    pub fn wait(mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), Untyped::wait)
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn test(&mut self) -> Result<bool> {
        if let Some(window) = self.open.take()
            && !window.test()?
        {
            self.open = Some(window);
        }
        Ok(self.open.is_none())
    }
}

impl Drop for Exposure<'_> {
    fn drop(&mut self) {
        let _ = self.test();
    }
}

impl fmt::Debug for Exposure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exposure").field("is_open", &self.open.is_some()).finish()
    }
}
