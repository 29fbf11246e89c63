//! Point-to-point messages.

use std::sync::Arc;

use super::{Communicator, MESSAGE_LANE, Watch};
use crate::datatype::{Buffer, Stream};
use crate::engine::{Engine, State};
use crate::inspect::{Call, Subject};
use crate::protocol::{Address, Envelope, Pattern, Progress, SendMode, TransferId};
use crate::{Group, Result, error};

/// What is known of a message that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The sender's rank.
    pub source: usize,
    /// Its tag.
    pub tag: i32,
    /// Its length in bytes, as sent.
    pub len: usize,
    /// How many of those bytes the receive had room for. Fewer than `len` is a truncation.
    pub received: usize,
}

/// How a message ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The buffer of the send is free.
    Sent,
    /// The buffer of the receive is filled.
    Received(Status),
}

/// A send or a receive under way. Dropping it cancels it, and frees its buffer.
pub struct Pending {
    engine: Arc<Engine>,
    state: PendingState,
    group: Group,
    /// Whether any member might be the one to send.
    is_wildcard: bool,
    call: Call,
    capacity: usize,
}

enum PendingState {
    Running(TransferId),
    Ended(Outcome),
}

impl Communicator {
    /// Starts to send `data`. It never waits for the receiver.
    ///
    /// # Safety
    ///
    /// Any thread may read `data` until the result has ended or is dropped.
    pub unsafe fn send(
        &self,
        data: Buffer<'_>,
        to: usize,
        tag: i32,
        mode: SendMode,
    ) -> Result<Pending> {
        // SAFETY: the caller's promise. `pending` removes the transfer, which has the stream.
        let (engine, data) = (self.engine(), unsafe { Stream::new(data) }?);
        let address =
            Address { context: self.lane(MESSAGE_LANE), to: self.correspondents().peer(to)?, tag };
        let mut pending = self.pending("send", data.left());
        crate::window::await_asked_lock();
        let mut state = engine.lock();
        let State { links, protocol, .. } = &mut *state;
        if let Some(id) =
            protocol.mailbox.send((address, mode, data), links, &mut protocol.roster)?
        {
            pending.state = PendingState::Running(id);
        }
        engine.push(&mut state);
        Ok(pending)
    }

    /// Starts to receive into `data`. A source or tag of `None` matches any.
    ///
    /// # Safety
    ///
    /// Any thread may write `data` until the result has ended or is dropped.
    pub unsafe fn receive(
        &self,
        data: Buffer<'_>,
        source: Option<usize>,
        tag: Option<i32>,
    ) -> Result<Pending> {
        // SAFETY: as for a send.
        let (pattern, into) = (self.pattern(source, tag)?, unsafe { Stream::new(data) }?);
        let mut pending = self.pending("receive", into.left());
        pending.is_wildcard = source.is_none();
        crate::window::await_asked_lock();
        let mut state = self.engine().lock();
        let protocol = &mut state.protocol;
        let id = protocol.mailbox.receive(pattern, into, &mut protocol.roster);
        pending.state = PendingState::Running(id);
        self.engine().push(&mut state);
        Ok(pending)
    }

    /// Waits for a message that a receive would match, and leaves it to be received.
    pub fn probe(&self, source: Option<usize>, tag: Option<i32>) -> Result<Status> {
        let _call = Call::new("probe", Subject::Communicator(self.team.context)).enter();
        let pattern = self.pattern(source, tag)?;
        self.engine().wait(&mut self.engine().lock(), |state| {
            if let Some(status) = self.find(state, pattern)? {
                return Ok(Some(status));
            }
            let roster = &mut state.protocol.roster;
            match pattern.source {
                Some(source) => roster.check_runs(source).map(|()| None),
                None => self.engine().check_any_runs(roster, self.correspondents()).map(|()| None),
            }
        })
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn try_probe(&self, source: Option<usize>, tag: Option<i32>) -> Result<Option<Status>> {
        let pattern = self.pattern(source, tag)?;
        self.engine().test(|state| self.find(state, pattern))
    }

    fn find(&self, State { protocol, .. }: &mut State, pattern: Pattern) -> Result<Option<Status>> {
        match (protocol.mailbox.probe(pattern), pattern.source) {
            (Some(envelope), _) => status(self.correspondents(), envelope, envelope.len).map(Some),
            (None, Some(source)) => protocol.roster.check_serves(source).map(|()| None),
            (None, None) => protocol.roster.check_all_serve(self.correspondents()).map(|()| None),
        }
    }

    fn pattern(&self, source: Option<usize>, tag: Option<i32>) -> Result<Pattern> {
        let source = source.map(|rank| self.correspondents().peer(rank)).transpose()?;
        Ok(Pattern { context: self.lane(MESSAGE_LANE), source, tag })
    }

    fn pending(&self, call: &'static str, capacity: usize) -> Pending {
        Pending {
            engine: self.engine().clone(),
            state: PendingState::Ended(Outcome::Sent),
            group: self.correspondents().clone(),
            is_wildcard: false,
            call: Call::new(call, Subject::Communicator(self.team.context)),
            capacity,
        }
    }
}

impl Pending {
    /// Blocks until the message has ended.
    pub fn wait(&mut self) -> Result<Outcome> {
        let _call = self.call.enter();
        let engine = self.engine.clone();
        engine.wait(&mut engine.lock(), |state| match self.check(state)? {
            None => self.check_awaitable(&mut Watch(state)).map(|()| None),
            outcome => Ok(outcome),
        })
    }

    /// Fails if it is a receive from any rank, and to block on it would be for ever. Testing it is
    /// no error, since this rank may send the message later.
    pub fn check_awaitable(&self, Watch(State { protocol, .. }): &mut Watch<'_>) -> Result<()> {
        match self.state {
            PendingState::Running(id) if self.is_wildcard && protocol.mailbox.is_unmatched(id) => {
                self.engine.check_any_runs(&mut protocol.roster, &self.group)
            }
            _ => Ok(()),
        }
    }

    /// How the message ended, if it has.
    pub fn test(&mut self) -> Result<Option<Outcome>> {
        self.engine.clone().test(|state| self.check(state))
    }

    /// As [`test`](Self::test), as one of several.
    pub fn poll(&mut self, watch: &mut Watch<'_>) -> Result<Option<Outcome>> {
        self.check(watch.0)
    }

    fn check(&mut self, State { protocol, .. }: &mut State) -> Result<Option<Outcome>> {
        let id = match self.state {
            PendingState::Running(id) => id,
            PendingState::Ended(outcome) => return Ok(Some(outcome)),
        };
        let outcome = match protocol.mailbox.progress(id, &mut protocol.roster)? {
            Progress::Pending if self.is_wildcard => {
                return protocol.roster.check_all_serve(&self.group).map(|()| None);
            }
            Progress::Pending => return Ok(None),
            Progress::Sent => Outcome::Sent,
            Progress::Received(envelope) => {
                Outcome::Received(status(&self.group, envelope, self.capacity)?)
            }
        };
        protocol.mailbox.remove(id);
        self.state = PendingState::Ended(outcome);
        Ok(Some(outcome))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let PendingState::Running(id) = self.state {
            self.engine.lock().protocol.mailbox.remove(id);
        }
    }
}

fn status(
    group: &Group,
    Envelope { source, tag, len, .. }: Envelope,
    capacity: usize,
) -> Result<Status> {
    let source = group
        .rank_of(source)
        .ok_or_else(|| error!(Comm, "{source} sent on a communicator that it is not in"))?;
    Ok(Status { source, tag, len, received: len.min(capacity) })
}
