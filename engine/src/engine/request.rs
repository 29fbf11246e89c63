//! The handle to an operation, a message or a schedule under way. Waiting, testing, awaiting and
//! cancelling are written here once, for all of them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::result_cell::ResultCell;
use super::timeout::Deadline;
use super::{Engine, State, Watch, Watcher};
use crate::completions::{Arrival, Outcome, RequestId};
use crate::origin::Author;
use crate::wait::{Call, Subject};
use crate::{Context, Error, Group, Result, error};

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

/// Work under way, with a result of its own. Only that of a receive has a [`Status`].
///
/// Once it has ended, whether it succeeded or not, nothing touches its buffers. Every call then gives
/// the same result. Dropping it sooner lets the work go on. It may outlive its window or
/// communicator, and as a future it works on any executor.
#[must_use = "only the request tells when its buffers are free"]
pub struct Request {
    running: Option<Running>,
    /// Set under the engine's lock, as the engine forgets the request.
    result: ResultCell<Result<Option<Status>>>,
}

pub(super) struct Running {
    pub engine: Arc<Engine>,
    pub id: RequestId,
    call: Call,
    senders: Senders,
    /// That of a future on a window with a timeout. It is used under the engine's lock.
    deadline: Mutex<Option<Box<Deadline>>>,
}

/// Whom a request may receive from. The loss of its own peer fails any request.
enum Senders {
    Nobody,
    /// The member with this rank.
    One(usize),
    /// One of these, which all the others may outlive.
    Among(Group),
    /// The same, but it fails when any of them is gone.
    Needed(Group),
    /// One of the first, and it fails when any of the second is gone.
    PartlyNeeded(Box<[Group; 2]>),
}

impl Engine {
    /// The handle to what has been started, which the program has made by `call`.
    #[inline]
    pub fn request(self: &Arc<Self>, id: Option<RequestId>, call: Call) -> Request {
        id.map_or(Request::done(), |id| self.running(id, call, Senders::Nobody))
    }

    /// The same for a receive from the member with this rank.
    #[inline(always)]
    pub fn receive_request(self: &Arc<Self>, id: RequestId, call: Call, source: usize) -> Request {
        self.running(id, call, Senders::One(source))
    }

    /// The same for a message among `members`. If it `needs_all`, it fails when any of them is gone.
    #[inline]
    pub fn message_request(
        self: &Arc<Self>,
        id: RequestId,
        call: Call,
        members: &Group,
        needs_all: bool,
    ) -> Request {
        let senders = if needs_all { Senders::Needed } else { Senders::Among };
        self.running(id, call, senders(members.clone()))
    }

    #[inline(always)]
    fn running(self: &Arc<Self>, id: RequestId, call: Call, senders: Senders) -> Request {
        let running =
            Running { engine: self.clone(), id, call, senders, deadline: Mutex::new(None) };
        Request { running: Some(running), result: ResultCell::new() }
    }
}

impl Request {
    /// One that has succeeded.
    #[inline]
    pub const fn done() -> Self {
        Self { running: None, result: ResultCell::new() }
    }

    /// The same receive from any rank, which outlives the loss of all but `some`.
    #[doc(hidden)]
    pub fn needing_only(mut self, some: Group) -> Self {
        if let Some(Running { senders, .. }) = &mut self.running
            && let Senders::Needed(all) = senders
        {
            *senders = Senders::PartlyNeeded(Box::new([all.clone(), some]));
        }
        self
    }

    /// The result, if an earlier call has found it. This drives no progress.
    #[inline(always)]
    pub fn result(&self) -> Option<Result<Option<Status>>> {
        if self.running.is_none() { Some(Ok(None)) } else { self.result.get().cloned() }
    }

    /// Whether [`result`](Self::result) has one.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.running.is_none() || self.result.get().is_some()
    }

    /// Blocks until it has ended. An access waits no longer than its window's timeout, here or as a
    /// future, and a receive from any rank fails once nobody is left who could send.
    #[inline]
    pub fn wait(&self) -> Result<Option<Status>> {
        if let Some(running) = self.unfinished() {
            let _call = running.call.enter();
            let state = &mut running.engine.lock();
            let has_ended = |state: &mut State| {
                // Another thread may have taken the result meanwhile.
                let is_under_way = !self.has_ended() && state.is_quietly_under_way(running.id);
                Ok((!is_under_way && self.look_blocked(&mut Watch::of(state))).then_some(()))
            };
            while let Err(error) = running.engine.wait_for_arrival(state, has_ended) {
                self.time_out(state, error);
            }
        }
        self.result().expect("it has ended")
    }

    /// As [`wait`](Self::wait), but gives `None` after `timeout`, and the work goes on.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<Option<Status>>> {
        if let Some(running @ Running { engine, .. }) = self.unfinished() {
            let (_call, until) = (running.call.enter(), engine.after(timeout));
            let state = &mut engine.lock();
            let has_ended = |state: &mut State| Ok(self.look(&mut Watch::of(state)).then_some(()));
            if let Err(error) = engine.wait_until(state, until, has_ended) {
                self.time_out(state, error);
                self.look(&mut Watch::of(state));
            }
        }
        self.result()
    }

    /// Drives progress once, and gives the result if it has ended.
    pub fn test(&self) -> Option<Result<Option<Status>>> {
        self.unfinished().map(|running| Watcher(&running.engine).test(|watch| self.look(watch)));
        self.result()
    }

    /// Ends it with a `Cancelled` error if it has had no effect yet, and otherwise lets it go on. This
    /// does not wait, so the buffers are in use until it has ended either way.
    ///
    /// An access has an effect once a part of it has left this rank, a send once it has left whole or
    /// a receive has matched it, and a collective at once.
    pub fn cancel(&self) {
        let Some(Running { engine, id, .. }) = self.unfinished() else { return };
        let state = &mut engine.lock();
        if !self.has_ended() {
            state.withdraw(*id, error!(Cancelled, "the request was cancelled"));
            engine.push(state);
            engine.wake_sleepers(state);
        }
    }

    /// Stops an access to a named window even if it has begun, and has it fail with `why`. This does not
    /// wait, but the request soon ends whatever the owner does.
    #[doc(hidden)]
    pub fn halt(&self, why: Error) {
        let Some(Running { engine, id, .. }) = self.unfinished() else { return };
        let state = &mut engine.lock();
        if !self.has_ended() {
            engine.halt(state, *id, why);
        }
    }

    /// Has it [halted](Self::halt) at `deadline`, which is the end of a timeout of that length.
    #[doc(hidden)]
    pub fn set_deadline(&mut self, deadline: (Instant, Duration)) {
        if let Some(Running { engine, id, .. }) = self.unfinished() {
            engine.set_deadline(&mut engine.lock(), *id, deadline);
        }
    }

    /// Lets the work go on with nobody waiting, and drops `kept` when it has ended. If an access fails,
    /// the next flush of its target reports that.
    pub fn detach(mut self, kept: Box<dyn Send>) {
        self.release(kept);
    }

    #[inline]
    pub(super) fn unfinished(&self) -> Option<&Running> {
        self.running.as_ref().filter(|_| self.result.get().is_none())
    }

    /// Takes the result of a request that has just ended. `state` is that of its engine.
    #[inline(always)]
    pub(super) fn keep_result(&self, running: &Running, state: &mut State) {
        // SAFETY: it was not set, and only a thread that has the engine's lock sets it.
        unsafe { self.result.set(running.interpret(state.take(running.id))) };
    }

    /// Another thread may have taken the result meanwhile.
    #[cold]
    fn time_out(&self, state: &mut State, timeout: Error) {
        if let Some(running) = self.unfinished() {
            state.time_out(running.id, timeout);
        }
    }

    /// Holds a future to its window's timeout, from its first poll on. Says whether that has ended it.
    fn has_expired(&self, running: &Running, state: &mut State) -> bool {
        let timeout = running.window().and_then(|window| state.protocol.windows.timeout(window));
        let (Some(timeout), engine) = (timeout, &running.engine) else { return false };
        let mut deadline = running.deadline.lock();
        let deadline = deadline.get_or_insert_with(|| Box::new(Deadline::after(engine, timeout)));
        if deadline.at <= engine.now() {
            state.protocol.peers.note_consulted();
            self.look(&mut Watch::of(state));
            let needs = state.protocol.peers.take_consulted();
            if let Some(error) = engine.expire(state, running.call, deadline, &needs) {
                self.time_out(state, error);
            }
        }
        if deadline.at < state.detector.next_tick() {
            engine.push_soon(state);
        }
        state.detector.set_alarm(deadline.at);
        self.look(&mut Watch::of(state))
    }

    fn release(&mut self, kept: Box<dyn Send>) {
        let Some(Running { engine, id, call, .. }) = self.running.take() else { return };
        if self.result.get().is_some() {
            return;
        }
        let protocol = &mut engine.lock().protocol;
        let communicator = call.subject.context().map_or(0, |context| context.communicator);
        if let Some((error, (window, peer))) = protocol.completions.release(id, communicator, kept)
            && let Some(origin) = protocol.origins.find(window, peer)
        {
            origin.ledger.note_failure(Author::AnyThread, error, &mut protocol.completions);
        }
    }
}

impl Running {
    #[inline]
    pub(super) fn needed(&self) -> Option<&Group> {
        match &self.senders {
            Senders::Nobody | Senders::One(_) | Senders::Among(_) => None,
            Senders::Needed(all) => Some(all),
            Senders::PartlyNeeded(groups) => Some(&groups[1]),
        }
    }

    pub(super) fn window(&self) -> Option<Context> {
        if let Subject::Window(window) = self.call.subject { Some(window) } else { None }
    }

    #[inline]
    pub(super) fn check_awaitable(&self, state: &mut State) -> Result<()> {
        self.engine.check_awaitable(state, self.id, self.needed())
    }

    #[inline]
    fn interpret(&self, outcome: Outcome) -> Result<Option<Status>> {
        match (outcome, &self.senders) {
            (Ok(Some(Arrival { tag, len, received, .. })), &Senders::One(source)) => {
                Ok(Some(Status { source, tag, len, received }))
            }
            (Ok(Some(arrival)), Senders::Among(all) | Senders::Needed(all)) => {
                Status::of(arrival, all).map(Some)
            }
            (Ok(Some(arrival)), Senders::PartlyNeeded(groups)) => {
                Status::of(arrival, &groups[0]).map(Some)
            }
            (Ok(_), _) => Ok(None),
            (Err(error), _) => Err(self.window().into_iter().fold(error, Error::in_window)),
        }
    }
}

impl Status {
    #[doc(hidden)]
    #[inline]
    pub fn of(Arrival { source, tag, len, received }: Arrival, members: &Group) -> Result<Self> {
        let stranger = || error!(Comm, "{source} sent on a communicator that it is not in");
        Ok(Self { source: members.rank_of(source).ok_or_else(stranger)?, tag, len, received })
    }
}

impl Future for &Request {
    type Output = Result<Option<Status>>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this: &Request = *self;
        if let Some(running @ Running { engine, id, .. }) = this.unfinished() {
            // These run the executor's code, so they come before and after the lock.
            let mut spare = Some(context.waker().clone());
            let mut state = engine.lock();
            if !this.look(&mut Watch::of(&mut state)) && !this.has_expired(running, &mut state) {
                spare = spare.and_then(|waker| state.protocol.completions.attend(*id, waker));
                let protocol = &mut state.protocol;
                if protocol.completions.is_any_hungry() {
                    protocol.mailbox.receipts.relieve(&mut protocol.peers);
                }
                engine.push(&mut state);
                // The program is likely to wait for a schedule, and then drives progress itself.
                match super::schedule::is_polling() {
                    true => engine.push_soon(&mut state),
                    false => engine.summon_background(),
                }
            }
            drop(state);
            drop(spare);
        }
        this.result().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Future for Request {
    type Output = Result<Option<Status>>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        Future::poll(Pin::new(&mut &*self), context)
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        if self.unfinished().is_some() {
            self.release(Box::new(()));
        }
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").field("result", &self.result()).finish()
    }
}
