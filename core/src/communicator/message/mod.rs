//! Point-to-point messages.

mod buffered;
mod matched;
mod partitioned;

use std::sync::Arc;

pub use buffered::SendBuffer;
use farwin_engine::completions::RequestId;
use farwin_engine::datatype::{Buffer, Stream};
use farwin_engine::mailbox::{Address, Outgoing, Pattern, SendMode};
use farwin_engine::wait::{Call, Subject};
use farwin_engine::{Engine, Locked, Request, Result, State, Status};
pub use matched::Matched;
pub use partitioned::{Channel, Partitions};

use super::{Communicator, MESSAGE_LANE};

/// What a communicator keeps for its messages.
#[derive(Default)]
pub(super) struct Messages {
    buffer: SendBuffer,
    channels: partitioned::Channels,
}

impl Communicator {
    /// Starts to send `data`. It never waits for the receiver.
    ///
    /// # Safety
    ///
    /// Any thread may read `data` until the request has ended.
    #[inline]
    pub unsafe fn send(
        &self,
        data: Buffer<'_>,
        to: usize,
        tag: i32,
        mode: SendMode,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let (_, id) = unsafe { self.start_send(MESSAGE_LANE, data, to, tag, mode) }?;
        Ok(self.team.engine().request(id, self.call("send")))
    }

    /// As [`send`](Self::send), but after the first few short messages to one rank, more are held back to
    /// travel together. `Job::end_burst` lets them go, and so does any progress.
    ///
    /// # Safety
    ///
    /// The same.
    #[inline]
    pub unsafe fn send_in_burst(
        &self,
        data: Buffer<'_>,
        to: usize,
        tag: i32,
        mode: SendMode,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let (_, id) = unsafe {
            self.start_send_by(Engine::send_in_burst, MESSAGE_LANE, data, (to, tag), mode)
        }?;
        Ok(self.team.engine().request(id, self.call("send")))
    }

    /// Sends a short block that nothing holds up, and says whether it did. Whatever it declines takes one of
    /// the other calls, which also find the words for an error. If it is `in_burst`, it may be held back.
    ///
    /// # Safety
    ///
    /// `data` is readable.
    #[inline(always)]
    pub unsafe fn send_short(&self, data: Buffer<'_>, to: usize, tag: i32, in_burst: bool) -> bool {
        let engine = self.team.engine();
        let (Some(data), Some(&to)) = (data.as_short(), self.correspondents().peers().get(to))
        else {
            return false;
        };
        let address = Address { context: self.lane(MESSAGE_LANE), to, tag };
        // SAFETY: the caller's promise.
        !engine.lock_order.is_any_lock_asked()
            && unsafe { engine.send_short(&mut engine.lock(), address, data, in_burst) }
    }

    /// Sends, and waits. That needs no request.
    ///
    /// # Safety
    ///
    /// Any thread may read `data` during the call.
    #[inline]
    pub unsafe fn send_and_wait(
        &self,
        data: Buffer<'_>,
        to: usize,
        tag: i32,
        mode: SendMode,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let (mut state, id) = unsafe { self.start_send(MESSAGE_LANE, data, to, tag, mode) }?;
        let Some(id) = id else { return Ok(()) };
        let _call = self.call("send").enter();
        self.team.engine().complete(&mut state, id, None).map(drop)
    }

    /// Starts to receive into `data`. A source or tag of `None` matches any.
    ///
    /// # Safety
    ///
    /// Any thread may write `data` until the request has ended.
    #[inline(always)]
    pub unsafe fn receive(
        &self,
        data: Buffer<'_>,
        source: Option<usize>,
        tag: Option<i32>,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let (_, id) = unsafe { self.start_receive(MESSAGE_LANE, data, source, tag) }?;
        let (call, senders) = (self.call("receive"), self.correspondents());
        if let Some(source) = source {
            return Ok(self.team.engine().receive_request(id, call, source));
        }
        let request = self.team.engine().message_request(id, call, senders, true);
        Ok(match self.unacknowledged() {
            Some(needed) => request.needing_only(needed),
            None => request,
        })
    }

    /// Receives, and waits. That needs no request.
    ///
    /// # Safety
    ///
    /// Any thread may write `data` during the call.
    #[inline(always)]
    pub unsafe fn receive_and_wait(
        &self,
        data: Buffer<'_>,
        source: Option<usize>,
        tag: Option<i32>,
    ) -> Result<Status> {
        let needed = source.is_none().then(|| self.unacknowledged());
        // SAFETY: the caller's promise.
        let (mut state, id) = unsafe { self.start_receive(MESSAGE_LANE, data, source, tag) }?;
        let (_call, senders) = (self.call("receive").enter(), self.correspondents());
        let needed = needed.as_ref().map(|some| some.as_ref().unwrap_or(senders));
        let arrival = self.team.engine().complete(&mut state, id, needed)?;
        Status::of(arrival.expect("a receive that succeeds has a message"), senders)
    }

    /// Waits until the buffers are free of its sends, and its matched receives, whose requests were dropped.
    pub fn await_dropped(&self) {
        let _call = self.call("disconnect").enter();
        self.team.engine().await_dropped(Some(self.team.context.communicator));
    }

    /// One request for two, which ends when both have. `kept` lasts until then. If the first fails, the
    /// second is cancelled.
    pub fn join(&self, first: Request, second: Arc<Request>, kept: impl Send + 'static) -> Request {
        let both = async move {
            let (first, _kept) = (first.await.inspect_err(|_| second.cancel()), kept);
            first.and((&*second).await).map(drop)
        };
        self.team.engine().schedule(self.call("exchange"), Box::pin(both))
    }

    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline(always)]
    unsafe fn start_send(
        &self,
        lane: u64,
        data: Buffer<'_>,
        to: usize,
        tag: i32,
        mode: SendMode,
    ) -> Result<(Locked<'_>, Option<RequestId>)> {
        let at_once = |engine: &Engine, state: &mut State, outgoing: &mut Outgoing| {
            let id = engine.send(state, outgoing);
            engine.push(state);
            id
        };
        // SAFETY: the caller's promise.
        unsafe { self.start_send_by(at_once, lane, data, (to, tag), mode) }
    }

    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline(always)]
    unsafe fn start_send_by(
        &self,
        send: impl FnOnce(&Engine, &mut State, &mut Outgoing) -> Option<RequestId>,
        lane: u64,
        data: Buffer<'_>,
        (to, tag): (usize, i32),
        mode: SendMode,
    ) -> Result<(Locked<'_>, Option<RequestId>)> {
        // SAFETY: the caller's promise.
        let (engine, data) = (self.team.engine(), unsafe { Stream::new(data) }?);
        let address =
            Address { context: self.lane(lane), to: self.correspondents().peer(to)?, tag };
        engine.await_asked_lock();
        let outgoing = &mut engine.prepare(address, mode, data);
        let mut state = engine.lock();
        let is_there = state.protocol.peers.check_serves(address.to);
        is_there.inspect_err(|_| engine.discard(&mut state, outgoing))?;
        let id = send(engine, &mut state, outgoing);
        Ok((state, id))
    }

    /// # Safety
    ///
    /// As for [`receive`](Self::receive).
    #[inline(always)]
    unsafe fn start_receive(
        &self,
        lane: u64,
        data: Buffer<'_>,
        source: Option<usize>,
        tag: Option<i32>,
    ) -> Result<(Locked<'_>, RequestId)> {
        // SAFETY: the caller's promise.
        let (pattern, into) = (self.pattern(lane, source, tag)?, unsafe { Stream::new(data) }?);
        let engine = self.team.engine();
        engine.await_asked_lock();
        let mut state = engine.lock();
        let id = engine.receive(&mut state, pattern, into);
        engine.push_after_receive(&mut state);
        Ok((state, id))
    }

    #[inline(always)]
    fn pattern(&self, lane: u64, source: Option<usize>, tag: Option<i32>) -> Result<Pattern> {
        let source = source.map(|rank| self.correspondents().peer(rank)).transpose()?;
        Ok(Pattern { context: self.lane(lane), source, tag })
    }

    #[inline]
    fn call(&self, name: &'static str) -> Call {
        Call::new(name, Subject::Communicator(self.team.context))
    }
}
