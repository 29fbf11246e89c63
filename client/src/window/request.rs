//! Accesses that own their buffer, and can be waited for one by one.

use std::fmt;

use bytemuck::Pod;
use farwin_core::Result;
use farwin_core::reduce::Op;
use farwin_core::window::Ticket;

use super::Epoch;
use super::access::bytes;
use super::atomic::elements;
use crate::{Memory, Reducible};

/// An access under way, which holds its buffer until that is free or filled. A put or an accumulate
/// may not have been applied by then.
///
/// Dropping it waits, and forgetting it leaks the buffer, so a transfer never outlives its memory.
/// If the access has failed, the epoch then reports that.
///
/// ```
/// # let job = farwin::init()?;
/// # let window = farwin::Window::<u8>::allocate(job.world(), 8)?;
/// window.lock_shared(0, |epoch| {
///     let request = epoch.request_get(0, 0, vec![9; 8])?;
///     // Other work goes here.
///     assert_eq!(*request.wait()?, [0; 8]);
///     Ok(())
/// })?;
/// # Ok::<(), farwin::Error>(())
/// ```
///
/// ```compile_fail,E0382
/// # let job = farwin::init()?;
/// # let window = farwin::Window::<u8>::allocate(job.world(), 8)?;
/// window.lock_shared(0, |epoch| {
///     let mut data = vec![1; 8];
///     let request = epoch.request_put(0, 0, data)?;
///     data[0] = 2;
///     request.wait()
/// })?;
/// # Ok::<(), farwin::Error>(())
/// ```
#[must_use = "dropping a request waits for it"]
pub struct Request<T: Pod> {
    // Declared first, so that the wait comes before the buffer is freed.
    running: Running,
    buffer: Memory<T>,
}

struct Running(Ticket);

impl<T: Pod> Request<T> {
    /// Waits for the access, and gives its buffer back.
    pub fn wait(self) -> Result<Memory<T>> {
        self.running.0.wait().map(|()| self.buffer)
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> Result<bool> {
        self.running.0.test()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl<T: Pod> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

impl<T: Pod> Epoch<'_, T> {
    /// [`put`](Self::put) as a request.
    pub fn request_put(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: impl Into<Memory<T>>,
    ) -> Result<Request<T>> {
        let buffer = data.into();
        let data = bytes(buffer.as_raw());
        let to = self.same_shape(rank, offset, data)?;
        // SAFETY: the request keeps the buffer until the access is complete.
        self.request(to.rank, buffer, |_| unsafe { self.window.put(data, to) })
    }

    /// [`get`](Self::get) as a request.
    pub fn request_get(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        into: impl Into<Memory<T>>,
    ) -> Result<Request<T>> {
        let buffer = into.into();
        let into = bytes(buffer.as_raw());
        let from = self.same_shape(rank, offset, into)?;
        // SAFETY: the request keeps the buffer until the access is complete.
        self.request(from.rank, buffer, |_| unsafe { self.window.get(into, from) })
    }

    fn request(
        &self,
        rank: Option<usize>,
        buffer: Memory<T>,
        access: impl FnOnce(&Memory<T>) -> Result<()>,
    ) -> Result<Request<T>> {
        let ticket = self.window.with_ticket(rank, || access(&buffer))?;
        Ok(Request { running: Running(ticket), buffer })
    }
}

impl<T: Reducible> Epoch<'_, T> {
    /// [`accumulate`](Self::accumulate) as a request.
    pub fn request_accumulate(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: impl Into<Memory<T>>,
        op: Op,
    ) -> Result<Request<T>> {
        let rank = rank.into();
        self.request(rank, data.into(), |data| self.accumulate(rank, offset, data, op))
    }

    /// [`get_accumulate`](Self::get_accumulate) as a request, which gives `previous` back.
    pub fn request_get_accumulate(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: &[T],
        previous: impl Into<Memory<T>>,
        op: Op,
    ) -> Result<Request<T>> {
        let buffer = previous.into();
        let previous = elements(buffer.as_raw());
        let at = self.same_shape(rank, offset, previous)?;
        // SAFETY: the operand is read at once, and the request keeps the buffer.
        self.request(at.rank, buffer, |_| unsafe {
            self.window.get_accumulate(elements(data), previous, at, op)
        })
    }
}
