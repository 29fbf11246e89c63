//! Work under way that owns its buffer.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytemuck::Pod;

use crate::memory::Memory;
use crate::raw::{self, Result};

/// An access, a send or a collective under way, which holds its buffer until that is free or filled. A
/// put or an accumulate may not have been applied by then.
///
/// It has a result of its own. It is also a future, which needs no thread and works on any executor.
///
/// If it is dropped, the work goes on and the buffer is freed afterwards. If an access fails then, the
/// epoch reports that. Forgetting it leaks the buffer, so a transfer never outlives its memory.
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
#[must_use = "only the request gives the buffer back"]
pub struct Request<T: Pod>(pub(crate) Owning<Memory<T>>);

/// A request, and the buffer that it is using.
pub(crate) struct Owning<B: Send + 'static> {
    pub raw: raw::Request,
    /// `None` once it has been given back.
    buffer: Option<B>,
}

impl<T: Pod> Request<T> {
    /// Waits for the work, and gives its buffer back.
    pub fn wait(mut self) -> Result<Memory<T>> {
        self.0.wait().map(|(buffer, _)| buffer)
    }

    /// Whether [`wait`](Self::wait) would return at once. It gives the error of work that has failed.
    pub fn test(&self) -> Result<bool> {
        Ok(self.0.raw.test().transpose()?.is_some())
    }

    /// As [`test`](Self::test), after waiting for at most `timeout`. The work goes on either way.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        Ok(self.0.raw.wait_timeout(timeout).transpose()?.is_some())
    }

    /// Takes the work back if it has had no effect yet, and its result is then a `Cancelled` error.
    /// Otherwise it goes on. This does not wait.
    pub fn cancel(&self) {
        self.0.raw.cancel();
    }
}

impl<T: Pod> Future for Request<T> {
    type Output = Result<Memory<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map_ok(|(buffer, _)| buffer)
    }
}

impl<T: Pod> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.raw.fmt(f)
    }
}

impl<B: Send + 'static> Owning<B> {
    /// Moving `buffer` does not move the memory that `raw` uses.
    #[inline]
    pub fn new(raw: raw::Request, buffer: B) -> Self {
        Self { raw, buffer: Some(buffer) }
    }

    #[inline]
    pub fn wait(&mut self) -> Result<(B, Option<raw::Status>)> {
        let result = self.raw.wait();
        self.give_back(result)
    }

    #[inline]
    fn give_back(
        &mut self,
        result: Result<Option<raw::Status>>,
    ) -> Result<(B, Option<raw::Status>)> {
        let buffer = self.buffer.take().expect("a future is not polled after it is ready");
        result.map(|status| (buffer, status))
    }
}

impl<B: Send + 'static> Unpin for Owning<B> {}

impl<B: Send + 'static> Future for Owning<B> {
    type Output = Result<(B, Option<raw::Status>)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(Pin::new(&mut self.raw).poll(context));
        Poll::Ready(self.give_back(result))
    }
}

impl<B: Send + 'static> Drop for Owning<B> {
    #[inline]
    fn drop(&mut self) {
        if let Some(buffer) = self.buffer.take().filter(|_| !self.raw.has_ended()) {
            std::mem::replace(&mut self.raw, raw::Request::done()).detach(Box::new(buffer));
        }
    }
}
