//! The schedule by which one rank takes part in a collective, and the steps that it is made of.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use farwin_engine::completions::RequestId;
use farwin_engine::datatype::Stream;
use farwin_engine::mailbox::{Address, Outgoing, Pattern, SendMode};
use farwin_engine::thresholds::{LARGEST_SHORT, STAR};
use farwin_engine::transport::TransportKind;
use farwin_engine::wait::{Call, Meeting, Subject};
use farwin_engine::{Error, Locked, Peer, Request, Result, ensure, error};
use smallvec::SmallVec;

use super::Team;
use crate::Member;

/// This rank's part in one collective: steps that each start when the one before has ended.
///
/// Each of its `async` methods is an algorithm. [`Team::run`] blocks for one, and [`Team::start`]
/// does not. A rank whose buffer has the wrong length still plays its part to the end, so that the
/// others return, and fails only then.
pub struct Schedule<'a> {
    team: Cow<'a, Team>,
    name: &'static str,
    is_blocking: bool,
    accepts_short: bool,
    mismatch: Option<Error>,
}

/// Data, and the rank that it goes to or comes from.
pub(super) type Transfer = (usize, Stream);

/// One direction of a step.
pub(super) type Batch<T = Transfer> = SmallVec<[T; 8]>;

/// A transfer under way, with the other rank and the room that a receive has.
type Started = (RequestId, usize, usize);

/// The source of a message, its length and the room that there was.
type Arrived = (usize, usize, usize);

impl<'a> Schedule<'a> {
    #[inline]
    pub(super) fn new(team: Cow<'a, Team>, is_blocking: bool) -> Self {
        Self { team, name: "collective", is_blocking, accepts_short: false, mismatch: None }
    }

    /// Lets a part be longer than the data that comes for it, as a receive may be. This is for the
    /// collectives in which no rank passes on another's data: gather, scatter and the all-to-alls.
    #[must_use]
    pub fn accepting_short_parts(self) -> Self {
        Self { accepts_short: true, ..self }
    }

    /// Names the collective, and gives this rank and the number of ranks in the local group.
    #[inline]
    pub(super) fn begin(&mut self, name: &'static str) -> (usize, usize) {
        self.name = name;
        (self.team.rank, self.team.local_size())
    }

    #[inline]
    pub(super) fn member(&self) -> &Arc<Member> {
        &self.team.member
    }

    pub(super) fn correspondents(&self) -> Range<usize> {
        self.team.correspondents()
    }

    /// Whether this rank reaches every other through shared memory.
    pub(super) fn has_only_neighbours(&self) -> bool {
        let route = |&peer: &Peer| self.team.engine().routes().transport(peer);
        self.team.group.peers().iter().filter_map(route).all(|kind| kind == TransportKind::Shm)
    }

    /// Whether the local group does best to meet at its last rank. All of it finds the same.
    #[inline]
    pub(super) fn is_star(&self) -> bool {
        let (engine, local) =
            (self.team.engine(), &self.team.group.peers()[..self.team.local_size()]);
        let is_here =
            |&peer: &Peer| engine.routes().host(peer) == engine.routes().host(engine.me());
        engine.is_crowded && STAR.contains(&local.len()) && local.iter().all(is_here)
    }

    /// The first rank of the remote group, if there is one.
    pub(super) fn remote_leader(&self) -> Option<usize> {
        (self.team.remote > 0).then(|| self.team.local_size())
    }

    pub(super) fn check_root(&self, root: usize) -> Result<()> {
        let size = self.team.group.size();
        ensure!(root < size, Root, "the root is {root}, but there are only {size} ranks");
        let is_known = root == self.team.rank || self.correspondents().contains(&root);
        ensure!(is_known, Root, "the root, {root}, is another rank of the local group");
        Ok(())
    }

    /// Has the collective fail at its end, unless `len` bytes from `from` suit a part of `room`.
    #[inline]
    pub(super) fn note_length(&mut self, from: usize, len: usize, room: usize) {
        if len > room || (len < room && !self.accepts_short) {
            let source = self.team.group.peers()[from];
            let mismatch = error!(
                Truncate,
                "{source} brought {len} bytes to a collective that has {room} here"
            );
            self.mismatch.get_or_insert(mismatch.about(source));
        }
    }

    #[inline]
    pub(super) fn has_mismatch(&self) -> bool {
        self.mismatch.is_some()
    }

    /// For a collective in which the lengths of messages do not show whose data has another than `len`.
    #[inline]
    pub(super) fn reword_mismatch(&mut self, len: usize) {
        if let Some(mismatch) = &mut self.mismatch {
            *mismatch = error!(Truncate, "not every rank brought {len} bytes, as this one did");
        }
    }

    pub(super) fn finish(self) -> Result<()> {
        self.mismatch.map_or(Ok(()), Err)
    }

    /// [`exchange`](Self::exchange) for slices.
    pub(super) fn trade<'b>(
        &'b mut self,
        send: Option<(usize, &'b [u8])>,
        receive: Option<(usize, &'b mut [u8])>,
    ) -> impl Future<Output = Result<Option<usize>>> {
        // SAFETY: the slices are borrowed until the step has ended, which a schedule always awaits.
        let (send, receive) = unsafe {
            (
                send.map(|(to, data)| (to, Stream::block(data.as_ptr(), data.len()))),
                receive.map(|(from, data)| (from, Stream::block(data.as_mut_ptr(), data.len()))),
            )
        };
        self.exchange(send, receive)
    }

    /// Sends to one rank while receiving from another. It fails as soon as any member is gone, because
    /// the rank waited for may itself be waiting for that one. Gives the length of the message that came.
    pub(super) async fn exchange(
        &mut self,
        send: Option<Transfer>,
        receive: Option<Transfer>,
    ) -> Result<Option<usize>> {
        let expected = receive.as_ref().map(|(from, data)| (*from, data.left()));
        let len = match self.is_blocking {
            true => self.block_for(send, receive)?,
            false => self.await_step(send, receive).await?,
        };
        if let Some(((from, room), len)) = expected.zip(len) {
            self.note_length(from, len, room);
        }
        Ok(len)
    }

    /// As [`exchange`](Self::exchange), with many ranks at once. The transfers between two ranks
    /// match in their order.
    pub(super) async fn exchange_all(&mut self, sends: Batch, receives: Batch) -> Result<()> {
        let mut lengths = Batch::new();
        let outcome = match self.is_blocking {
            true => self.block_for_all(sends, receives, &mut lengths),
            false => self.await_all(sends, receives, &mut lengths).await,
        };
        lengths.into_iter().for_each(|(from, len, room)| self.note_length(from, len, room));
        outcome
    }

    fn block_for(
        &self,
        send: Option<Transfer>,
        receive: Option<Transfer>,
    ) -> Result<Option<usize>> {
        let (engine, everyone) = (self.team.engine(), Some(&self.team.group));
        engine.await_asked_lock();
        let _call = self.call().enter();
        let (mut state, [sending, receiving]) = self.start_step(send, receive)?;
        let sent = sending.map_or(Ok(None), |id| engine.complete(&mut state, id, everyone));
        if let (Err(why), Some(id)) = (&sent, receiving) {
            state.withdraw(id, why.clone());
        }
        let received = receiving.map_or(Ok(None), |id| engine.complete(&mut state, id, everyone));
        Ok(sent.and(received)?.map(|arrival| arrival.len))
    }

    async fn await_step(
        &self,
        send: Option<Transfer>,
        receive: Option<Transfer>,
    ) -> Result<Option<usize>> {
        let (engine, group) = (self.team.engine(), &self.team.group);
        let request = |id| engine.message_request(id, self.call(), group, true);
        let started = self.start_step(send, receive).map(|(_, started)| started)?;
        let [sending, receiving] = started.map(|id| id.map_or(Request::done(), request));
        let sent = sending.await.inspect_err(|_| receiving.cancel());
        Ok(sent.and(receiving.await)?.map(|status| status.len))
    }

    fn block_for_all(
        &self,
        sends: Batch,
        receives: Batch,
        lengths: &mut Batch<Arrived>,
    ) -> Result<()> {
        let (engine, everyone) = (self.team.engine(), Some(&self.team.group));
        engine.await_asked_lock();
        let _call = self.call().enter();
        let (mut state, started) = self.start_all(sends, receives)?;
        let mut outcome: Result<()> = Ok(());
        for (id, from, room) in started {
            // Each must have ended before its buffer is given back.
            if let Err(why) = &outcome {
                state.withdraw(id, why.clone());
            }
            let ended = engine.complete(&mut state, id, everyone);
            outcome =
                outcome.and(ended.map(|it| lengths.extend(it.map(|it| (from, it.len, room)))));
        }
        outcome
    }

    async fn await_all(
        &self,
        sends: Batch,
        receives: Batch,
        lengths: &mut Batch<Arrived>,
    ) -> Result<()> {
        let (engine, group) = (self.team.engine(), &self.team.group);
        let started = self.start_all(sends, receives).map(|(_, started)| started)?;
        let mut outcome = Ok(());
        for (id, from, room) in started {
            let request = engine.message_request(id, self.call(), group, true);
            if outcome.is_err() {
                request.cancel();
            }
            let ended = request.await;
            outcome =
                outcome.and(ended.map(|it| lengths.extend(it.map(|it| (from, it.len, room)))));
        }
        outcome
    }

    #[inline(always)]
    fn start_step(
        &self,
        send: Option<Transfer>,
        receive: Option<Transfer>,
    ) -> Result<(Locked<'_>, [Option<RequestId>; 2])> {
        let engine = self.team.engine();
        let (mut state, sending) = match send {
            Some(send) => self.start_send(send)?,
            None => (self.lock_for_step(None)?, None),
        };
        let Some((from, into)) = receive else { return Ok((state, [sending, None])) };
        let receiving = engine.receive(&mut state, self.pattern(from), into);
        engine.push_after_receive(&mut state);
        Ok((state, [sending, Some(receiving)]))
    }

    #[inline(always)]
    fn start_send(&self, (to, data): Transfer) -> Result<(Locked<'_>, Option<RequestId>)> {
        if let Some(short) = data.as_block().filter(|block| block.len <= LARGEST_SHORT) {
            let mut state = self.lock_for_step(None)?;
            // SAFETY: a stream is readable.
            if unsafe { self.team.engine().send_short(&mut state, self.address(to), short, false) }
            {
                return Ok((state, None));
            }
        }
        self.start_any_send((to, data))
    }

    #[inline(never)]
    fn start_any_send(&self, send: Transfer) -> Result<(Locked<'_>, Option<RequestId>)> {
        let (engine, mut outgoing) = (self.team.engine(), self.prepare(send));
        let mut state = self.lock_for_step(Some(&mut outgoing))?;
        let id = engine.send(&mut state, &mut outgoing);
        engine.push(&mut state);
        Ok((state, id))
    }

    /// Gives the receives first, since flow control knows a future that awaits one to be blocked.
    fn start_all(&self, sends: Batch, receives: Batch) -> Result<(Locked<'_>, Batch<Started>)> {
        let engine = self.team.engine();
        let mut outgoing = Batch::from_iter(sends.into_iter().map(|it| (it.0, self.prepare(it))));
        let mut state = self.lock_for_step(outgoing.iter_mut().map(|(_, it)| it))?;
        let mut started = Batch::new();
        for (from, into) in receives {
            let room = into.left();
            started.push((engine.receive(&mut state, self.pattern(from), into), from, room));
        }
        for (to, outgoing) in &mut outgoing {
            started.extend(engine.send(&mut state, outgoing).map(|id| (id, *to, 0)));
        }
        engine.push(&mut state);
        Ok((state, started))
    }

    #[inline(always)]
    fn lock_for_step<'b>(
        &self,
        sends: impl IntoIterator<Item = &'b mut Outgoing>,
    ) -> Result<Locked<'_>> {
        let engine = self.team.engine();
        let mut state = engine.lock();
        let is_whole = state.protocol.peers.check_all_serve(&self.team.group);
        is_whole
            .inspect_err(|_| sends.into_iter().for_each(|it| engine.discard(&mut state, it)))?;
        Ok(state)
    }

    #[inline(always)]
    fn prepare(&self, (to, data): Transfer) -> Outgoing {
        self.team.engine().prepare(self.address(to), SendMode::Standard, data)
    }

    #[inline(always)]
    fn address(&self, to: usize) -> Address {
        let &Team { ref group, context, tag, .. } = &*self.team;
        Address { context, to: group.peers()[to], tag }
    }

    #[inline(always)]
    fn pattern(&self, from: usize) -> Pattern {
        let &Team { ref group, context, tag, .. } = &*self.team;
        Pattern { context, source: Some(group.peers()[from]), tag: Some(tag) }
    }

    pub(super) fn call(&self) -> Call {
        Call::new(self.name, Subject::Communicator(self.team.context)).meeting(Meeting::Collective)
    }
}
