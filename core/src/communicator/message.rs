//! Point-to-point messages.

use farwin_engine::completions::Arrival;
use farwin_engine::datatype::{Buffer, Stream};
use farwin_engine::mailbox::{Address, Envelope, Pattern, SendMode};
use farwin_engine::wait::{Call, Subject};
use farwin_engine::{Request, Result, State, Status};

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
        let (engine, data) = (self.team.engine(), unsafe { Stream::new(data) }?);
        let address =
            Address { context: self.lane(MESSAGE_LANE), to: self.correspondents().peer(to)?, tag };
        engine.await_asked_lock();
        let outgoing = engine.prepare(address, mode, data);
        let state = &mut engine.lock();
        state.protocol.peers.check_serves(address.to)?;
        let id = engine.send(state, outgoing);
        engine.push(state);
        Ok(engine.request(id, self.call("send")))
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
        let (pattern, into) = (self.pattern(source, tag)?, unsafe { Stream::new(data) }?);
        let engine = self.team.engine();
        engine.await_asked_lock();
        let state = &mut engine.lock();
        let id = engine.receive(state, pattern, into);
        engine.push(state);
        Ok(engine.message_request(
            id,
            self.call("receive"),
            self.correspondents(),
            source.is_none(),
        ))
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
