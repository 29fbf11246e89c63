//! Messages between two ranks.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytemuck::Pod;
use farwin_engine::{ensure, error};

use super::Communicator;
use crate::memory::{Memory, bytes};
use crate::raw::{self, Result, SendMode};
use crate::request::{Owning, Request};

/// What is known of a message that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender's rank.
    pub source: usize,
    /// Its tag.
    pub tag: i32,
    /// How many elements it has.
    pub len: usize,
}

/// A receive under way. It is as a [`Request`], but also gives a [`Status`], and dropping it cancels it.
#[must_use = "dropping a receive cancels it"]
pub struct Receive<T: Pod>(Owning<Memory<T>>);

/// A receive takes the oldest message that has its source and its tag, and `None` matches any. Messages
/// from one rank arrive in the order sent. One that is longer than its buffer is a `Truncate` error.
///
/// ```
/// let job = farwin::init()?;
/// let (world, next) = (job.world(), (job.rank() + 1) % job.size());
/// let sending = world.request_send(vec![1.5, 2.5], next, 7)?;
/// let mut numbers = [0.0; 4];
/// let status = world.receive(&mut numbers, None, 7)?;
/// assert_eq!(numbers[..status.len], [1.5, 2.5]);
/// sending.wait()?;
/// # Ok::<(), farwin::Error>(())
/// ```
impl Communicator {
    /// Sends `data` to the rank `to`. It returns once `data` is free, which for a long message is when it
    /// has been received.
    pub fn send<T: Pod>(&self, data: &[T], to: usize, tag: i32) -> Result<()> {
        // SAFETY: the send has ended before the borrow does.
        unsafe {
            match self.untyped.send_short(bytes(data), to, tag, false) {
                true => Ok(()),
                false => self.untyped.send_and_wait(bytes(data), to, tag, SendMode::Standard),
            }
        }
    }

    /// As [`send`](Self::send), and returns only once a receive has matched the message.
    pub fn send_synchronous<T: Pod>(&self, data: &[T], to: usize, tag: i32) -> Result<()> {
        // SAFETY: the request has ended before the borrow does.
        unsafe { self.untyped.send_and_wait(bytes(data), to, tag, SendMode::Synchronous) }
    }

    /// Waits for a message, and leaves it at the start of `into`.
    pub fn receive<T: Pod>(
        &self,
        into: &mut [T],
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Status> {
        let (source, tag) = (source.into(), tag.into());
        // SAFETY: the request has ended before the borrow does, and any bits are a `T`.
        let status = unsafe { self.untyped.receive_and_wait(bytes(&raw mut *into), source, tag) }?;
        Status::of::<T>(Some(status))
    }

    /// Sends to one rank while receiving from another, so that a ring of such calls cannot deadlock.
    pub fn send_receive<S: Pod, T: Pod>(
        &self,
        (data, to, send_tag): (&[S], usize, i32),
        (into, source, tag): (&mut [T], Option<usize>, Option<i32>),
    ) -> Result<Status> {
        // A receive may take a message at once, so the send must be known to be valid by then.
        self.untyped.correspondents().peer(to)?;
        // SAFETY: the request has ended before the borrow does, and any bits are a `T`.
        let receiving = unsafe { self.untyped.receive(bytes(&raw mut *into), source, tag) }?;
        let sent = self.send(data, to, send_tag).inspect_err(|_| receiving.cancel());
        Status::of::<T>(sent.and(receiving.wait())?)
    }

    /// Waits for a message that a receive would take, and leaves it to be received.
    pub fn probe<T: Pod>(
        &self,
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Status> {
        Status::of::<T>(Some(self.untyped.probe(source.into(), tag.into())?))
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn try_probe<T: Pod>(
        &self,
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Option<Status>> {
        let found = self.untyped.try_probe(source.into(), tag.into())?;
        found.map(|found| Status::of::<T>(Some(found))).transpose()
    }

    /// [`send`](Self::send) as a request.
    pub fn request_send<T: Pod>(
        &self,
        data: impl Into<Memory<T>>,
        to: usize,
        tag: i32,
    ) -> Result<Request<T>> {
        let buffer = data.into();
        // SAFETY: the request keeps the buffer until it has ended.
        let raw =
            unsafe { self.untyped.send(bytes(buffer.as_raw()), to, tag, SendMode::Standard) }?;
        Ok(Request(Owning::new(raw, buffer)))
    }

    /// [`receive`](Self::receive) as a request.
    pub fn request_receive<T: Pod>(
        &self,
        into: impl Into<Memory<T>>,
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Receive<T>> {
        let (buffer, source, tag) = (into.into(), source.into(), tag.into());
        // SAFETY: the request keeps the buffer until it has ended, and any bits are a `T`.
        let raw = unsafe { self.untyped.receive(bytes(buffer.as_raw()), source, tag) }?;
        Ok(Receive(Owning::new(raw, buffer)))
    }
}

impl Status {
    fn of<T>(arrival: Option<raw::Status>) -> Result<Self> {
        let raw::Status { source, tag, len, received } =
            arrival.ok_or_else(|| error!(Other, "the receive has ended without a message"))?;
        ensure!(
            len == received,
            Truncate,
            "rank {source} sent {len} bytes to a buffer of {received}"
        );
        let each = size_of::<T>();
        ensure!(
            len.is_multiple_of(each),
            Type,
            "rank {source} sent {len} bytes, but an element has {each}"
        );
        Ok(Self { source, tag, len: len.checked_div(each).unwrap_or(0) })
    }
}

impl<T: Pod> Receive<T> {
    /// Waits for the message, and gives the buffer back.
    pub fn wait(mut self) -> Result<(Memory<T>, Status)> {
        self.0.wait().and_then(Self::interpret)
    }

    /// As [`Request::test`].
    pub fn test(&self) -> Result<bool> {
        Ok(self.0.raw.test().transpose()?.is_some())
    }

    /// As [`Request::wait_timeout`].
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        Ok(self.0.raw.wait_timeout(timeout).transpose()?.is_some())
    }

    /// As [`Request::cancel`]. A receive has an effect once a message has matched it.
    pub fn cancel(&self) {
        self.0.raw.cancel();
    }

    fn interpret(
        (buffer, arrival): (Memory<T>, Option<raw::Status>),
    ) -> Result<(Memory<T>, Status)> {
        Ok((buffer, Status::of::<T>(arrival)?))
    }
}

impl<T: Pod> Future for Receive<T> {
    type Output = Result<(Memory<T>, Status)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|ended| ended.and_then(Self::interpret))
    }
}

impl<T: Pod> Drop for Receive<T> {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl<T: Pod> fmt::Debug for Receive<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.raw.fmt(f)
    }
}
