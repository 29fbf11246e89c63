//! Probes: looking at a message before it is received, and keeping it for one receive.

use std::sync::Arc;

use farwin_engine::completions::Arrival;
use farwin_engine::datatype::{Buffer, Stream};
use farwin_engine::mailbox::{Claimed, Envelope, Pattern};
use farwin_engine::protocol::Protocol;
use farwin_engine::wait::Call;
use farwin_engine::{Engine, Group, Request, Result, State, Status};

use super::{Communicator, MESSAGE_LANE};

/// A message that no receive but its own can match. It may outlive its communicator.
#[must_use = "the message is lost unless it is received"]
pub struct Matched {
    claimed: Claimed,
    status: Status,
    engine: Arc<Engine>,
    call: Call,
    senders: Group,
}

impl Communicator {
    /// Waits for a message that a receive would match, and leaves it to be received.
    pub fn probe(&self, source: Option<usize>, tag: Option<i32>) -> Result<Status> {
        self.status(self.await_message(source, tag, look)?)
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn try_probe(&self, source: Option<usize>, tag: Option<i32>) -> Result<Option<Status>> {
        self.test_message(source, tag, look)?.map(|it| self.status(it)).transpose()
    }

    /// As [`probe`](Self::probe), but no other thread can then receive the message.
    pub fn claim(&self, source: Option<usize>, tag: Option<i32>) -> Result<Matched> {
        self.matched(self.await_message(source, tag, take)?)
    }

    /// As [`claim`](Self::claim), without waiting.
    pub fn try_claim(&self, source: Option<usize>, tag: Option<i32>) -> Result<Option<Matched>> {
        self.test_message(source, tag, take)?.map(|it| self.matched(it)).transpose()
    }

    fn await_message<T>(&self, source: Option<usize>, tag: Option<i32>, get: Get<T>) -> Result<T> {
        let (_call, engine) = (self.call("probe").enter(), self.team.engine());
        let (pattern, needed) = (self.pattern(MESSAGE_LANE, source, tag)?, self.unacknowledged());
        let needed = needed.as_ref().unwrap_or(self.correspondents());
        engine.wait(&mut engine.lock(), |state| {
            match (find(state, pattern, needed, get)?, pattern.source) {
                (Some(found), _) => Ok(Some(found)),
                (None, Some(source)) => state.protocol.peers.check_runs(source).map(|()| None),
                (None, None) => engine.check_any_sends(state, needed).map(|()| None),
            }
        })
    }

    fn test_message<T>(
        &self,
        source: Option<usize>,
        tag: Option<i32>,
        get: Get<T>,
    ) -> Result<Option<T>> {
        let (pattern, needed) = (self.pattern(MESSAGE_LANE, source, tag)?, self.unacknowledged());
        let needed = needed.as_ref().unwrap_or(self.correspondents());
        self.team.engine().test(|state| find(state, pattern, needed, get))
    }

    fn status(&self, Envelope { source, tag, len, .. }: Envelope) -> Result<Status> {
        Status::of(Arrival { source, tag, len, received: len }, self.correspondents())
    }

    fn matched(&self, claimed: Claimed) -> Result<Matched> {
        let (engine, senders) = (self.team.engine().clone(), self.correspondents().clone());
        let (status, call) = (self.status(claimed.envelope)?, self.call("receive"));
        Ok(Matched { claimed, status, engine, call, senders })
    }
}

impl Matched {
    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Starts to receive it into `data`.
    ///
    /// # Safety
    ///
    /// Any thread may write `data` until the request has ended.
    pub unsafe fn receive(self, data: Buffer<'_>) -> Result<Request> {
        // SAFETY: the caller's promise.
        let (into, mut state) = (unsafe { Stream::new(data) }?, self.engine.lock());
        state.protocol.check_not_void(self.claimed.envelope.context)?;
        let (_, mailbox, outlets) = state.queues();
        let id = mailbox.receive_claimed(self.claimed, into, outlets.peers, outlets.completions);
        self.engine.push(&mut state);
        Ok(self.engine.message_request(id, self.call, &self.senders, false))
    }
}

type Get<T> = fn(&mut Protocol, Pattern) -> Option<T>;

fn look(protocol: &mut Protocol, pattern: Pattern) -> Option<Envelope> {
    protocol.mailbox.probe(pattern)
}

fn take(protocol: &mut Protocol, pattern: Pattern) -> Option<Claimed> {
    protocol.mailbox.claim(pattern, &mut protocol.peers)
}

fn find<T>(
    State { protocol, .. }: &mut State,
    pattern: Pattern,
    needed: &Group,
    get: Get<T>,
) -> Result<Option<T>> {
    protocol.check_not_void(pattern.context)?;
    match (get(protocol, pattern), pattern.source) {
        (Some(found), _) => Ok(Some(found)),
        (None, Some(source)) => protocol.peers.check_serves(source).map(|()| None),
        (None, None) => protocol.peers.check_all_serve(needed).map(|()| None),
    }
}
