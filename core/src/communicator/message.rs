//! Point-to-point messages.

use farwin_engine::completions::{Arrival, RequestId};
use farwin_engine::datatype::{Buffer, Stream};
use farwin_engine::mailbox::{Address, Envelope, Pattern, SendMode};
use farwin_engine::wait::{Call, Subject};
use farwin_engine::{Locked, Request, Result, State, Status};

use super::{Communicator, MESSAGE_LANE};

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
        let (_, id) = unsafe { self.start_send(data, to, tag, mode) }?;
        Ok(self.team.engine().request(id, self.call("send")))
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
        let (mut state, id) = unsafe { self.start_send(data, to, tag, mode) }?;
        let Some(id) = id else { return Ok(()) };
        let _call = self.call("send").enter();
        self.team.engine().complete(&mut state, id, None).map(drop)
    }

    /// Starts to receive into `data`. A source or tag of `None` matches any.
    ///
    /// # Safety
    ///
    /// Any thread may write `data` until the request has ended.
    #[inline]
    pub unsafe fn receive(
        &self,
        data: Buffer<'_>,
        source: Option<usize>,
        tag: Option<i32>,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let (_, id) = unsafe { self.start_receive(data, source, tag) }?;
        let (call, senders) = (self.call("receive"), self.correspondents());
        Ok(self.team.engine().message_request(id, call, senders, source.is_none()))
    }

    /// Receives, and waits. That needs no request.
    ///
    /// # Safety
    ///
    /// Any thread may write `data` during the call.
    #[inline]
    pub unsafe fn receive_and_wait(
        &self,
        data: Buffer<'_>,
        source: Option<usize>,
        tag: Option<i32>,
    ) -> Result<Status> {
        // SAFETY: the caller's promise.
        let (mut state, id) = unsafe { self.start_receive(data, source, tag) }?;
        let (_call, senders) = (self.call("receive").enter(), self.correspondents());
        let arrival =
            self.team.engine().complete(&mut state, id, source.is_none().then_some(senders))?;
        Status::of(arrival.expect("a receive that succeeds has a message"), senders)
    }

    /// Waits for a message that a receive would match, and leaves it to be received.
    pub fn probe(&self, source: Option<usize>, tag: Option<i32>) -> Result<Status> {
        let (_call, engine) = (self.call("probe").enter(), self.team.engine());
        let pattern = self.pattern(source, tag)?;
        engine.wait(&mut engine.lock(), |state| {
            if let Some(status) = self.find(state, pattern)? {
                return Ok(Some(status));
            }
            let peers = &mut state.protocol.peers;
            match pattern.source {
                Some(source) => peers.check_runs(source).map(|()| None),
                None => engine.check_any_runs(peers, self.correspondents()).map(|()| None),
            }
        })
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn try_probe(&self, source: Option<usize>, tag: Option<i32>) -> Result<Option<Status>> {
        let pattern = self.pattern(source, tag)?;
        self.team.engine().test(|state| self.find(state, pattern))
    }

    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline(always)]
    unsafe fn start_send(
        &self,
        data: Buffer<'_>,
        to: usize,
        tag: i32,
        mode: SendMode,
    ) -> Result<(Locked<'_>, Option<RequestId>)> {
        // SAFETY: the caller's promise.
        let (engine, data) = (self.team.engine(), unsafe { Stream::new(data) }?);
        let address =
            Address { context: self.lane(MESSAGE_LANE), to: self.correspondents().peer(to)?, tag };
        engine.await_asked_lock();
        let outgoing = &mut engine.prepare(address, mode, data);
        let mut state = engine.lock();
        state.protocol.peers.check_serves(address.to)?;
        let id = engine.send(&mut state, outgoing);
        engine.push(&mut state);
        Ok((state, id))
    }

    /// # Safety
    ///
    /// As for [`receive`](Self::receive).
    #[inline(always)]
    unsafe fn start_receive(
        &self,
        data: Buffer<'_>,
        source: Option<usize>,
        tag: Option<i32>,
    ) -> Result<(Locked<'_>, RequestId)> {
        // SAFETY: the caller's promise.
        let (pattern, into) = (self.pattern(source, tag)?, unsafe { Stream::new(data) }?);
        let engine = self.team.engine();
        engine.await_asked_lock();
        let mut state = engine.lock();
        let id = engine.receive(&mut state, pattern, into);
        engine.push(&mut state);
        Ok((state, id))
    }

    fn find(&self, State { protocol, .. }: &mut State, pattern: Pattern) -> Result<Option<Status>> {
        match (protocol.mailbox.probe(pattern), pattern.source) {
            (Some(Envelope { source, tag, len, .. }), _) => {
                Status::of(Arrival { source, tag, len, received: len }, self.correspondents())
                    .map(Some)
            }
            (None, Some(source)) => protocol.peers.check_serves(source).map(|()| None),
            (None, None) => protocol.peers.check_all_serve(self.correspondents()).map(|()| None),
        }
    }

    #[inline]
    fn pattern(&self, source: Option<usize>, tag: Option<i32>) -> Result<Pattern> {
        let source = source.map(|rank| self.correspondents().peer(rank)).transpose()?;
        Ok(Pattern { context: self.lane(MESSAGE_LANE), source, tag })
    }

    #[inline]
    fn call(&self, name: &'static str) -> Call {
        Call::new(name, Subject::Communicator(self.team.context))
    }
}
