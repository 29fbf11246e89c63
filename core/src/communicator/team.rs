//! The ranks of a collective, and the schedule by which one of them takes part in it.

use std::borrow::Cow;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{self, Poll, Waker};

use farwin_engine::completions::RequestId;
use farwin_engine::datatype::Stream;
use farwin_engine::mailbox::{Address, Pattern, SendMode};
use farwin_engine::wait::{Call, Meeting, Subject};
use farwin_engine::{Context, Engine, Error, Group, Locked, Request, Result, ensure, error};

use crate::Member;
use crate::inspect::Described;
use crate::member::Record;

/// Ranks that make the same collective calls in the same order, under a context of their own.
#[derive(Clone)]
pub struct Team {
    pub(crate) member: Arc<Member>,
    pub(crate) group: Group,
    pub(crate) rank: usize,
    pub(crate) context: Context,
    pub(crate) tag: i32,
    /// How many collectives this rank has entered.
    pub(super) collectives: Arc<AtomicU64>,
}

/// This rank's part in one collective: steps that each start when the one before has ended.
///
/// Each of its methods is an algorithm. [`Team::run`] blocks for one, and [`Team::start`] does not.
/// A rank whose buffer has the wrong length still plays its part to the end, so that the others
/// return, and fails only then.
pub struct Schedule<'a> {
    team: Cow<'a, Team>,
    name: &'static str,
    is_blocking: bool,
    mismatch: Option<Error>,
}

type Steps<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;

/// A future whose pointers may be used from any thread.
struct Anywhere<F>(F);

// SAFETY: the promise made to `Team::start`.
unsafe impl<F> Send for Anywhere<F> {}

impl Team {
    pub(crate) fn new(member: Arc<Member>, group: Group, rank: usize, context: Context) -> Self {
        Self { member, group, rank, context, tag: 0, collectives: Arc::default() }
    }

    /// This rank's position.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The members.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Blocks for a collective, such as `team.run(Schedule::barrier)`.
    #[inline]
    pub fn run<'a, F: Future<Output = Result<()>>>(
        &'a self,
        collective: impl FnOnce(Schedule<'a>) -> F,
    ) -> Result<()> {
        self.count_collective();
        let future = pin!(collective(Schedule::new(Cow::Borrowed(self), true)));
        // Each step blocks, which spares it a waker.
        match future.poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err(error!(Arg, "a collective may await only its own schedule")),
        }
    }

    /// Starts a collective, which then needs no further call. Several may be under way, and every
    /// member must start them in the same order and in this way.
    ///
    /// # Safety
    ///
    /// Any thread may run the future, and use what it borrows, until the request has ended.
    pub unsafe fn start<'a, F: Future<Output = Result<()>> + 'a>(
        &self,
        collective: impl FnOnce(Schedule<'static>) -> F,
    ) -> Request {
        self.engine().await_asked_lock();
        // A blocking collective has the tag 0.
        let tag = (self.count_collective() % i32::MAX as u64) as i32 + 1;
        let schedule = Schedule::new(Cow::Owned(Self { tag, ..self.clone() }), false);
        let call = schedule.call();
        let steps: Steps<'a> = Box::pin(Anywhere(collective(schedule)));
        // SAFETY: only the lifetime changes, for which the caller vouches.
        let steps = unsafe { std::mem::transmute::<Steps<'a>, Steps<'static>>(steps) };
        self.engine().schedule(call, steps)
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.member.engine()
    }

    /// Shows the team to introspection, until the member closes its context.
    pub(crate) fn open(&self, window: Option<Arc<dyn Described>>) {
        let (members, collectives) = (self.group.clone(), self.collectives.clone());
        self.member.open(self.context, Record { members, collectives, window });
    }

    /// Gives how many came before. Collective calls on one team never overlap.
    #[inline]
    pub(crate) fn count_collective(&self) -> u64 {
        let before = self.collectives.load(Relaxed);
        self.collectives.store(before + 1, Relaxed);
        before
    }
}

impl<'a> Schedule<'a> {
    fn new(team: Cow<'a, Team>, is_blocking: bool) -> Self {
        Self { team, name: "collective", is_blocking, mismatch: None }
    }

    /// Names the collective, and gives this rank and the number of ranks.
    pub(super) fn begin(&mut self, name: &'static str) -> (usize, usize) {
        self.name = name;
        (self.team.rank, self.team.group.size())
    }

    pub(super) fn check_root(&self, root: usize) -> Result<()> {
        let size = self.team.group.size();
        ensure!(root < size, Root, "the root is {root}, but there are only {size} ranks");
        Ok(())
    }

    pub(super) fn has_mismatch(&self) -> bool {
        self.mismatch.is_some()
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
        send: Option<(usize, Stream)>,
        receive: Option<(usize, Stream)>,
    ) -> Result<Option<usize>> {
        let expected = receive.as_ref().map_or(0, |(_, data)| data.left());
        let source = receive.as_ref().map(|&(from, _)| self.team.group.peers()[from]);
        let len = match self.is_blocking {
            true => self.block_for(send, receive)?,
            false => self.await_step(send, receive).await?,
        };
        if let Some((source, len)) = source.zip(len).filter(|&(_, len)| len != expected) {
            let mismatch = error!(
                Truncate,
                "{source} brought {len} bytes to a collective that has {expected} here"
            );
            self.mismatch.get_or_insert(mismatch.about(source));
        }
        Ok(len)
    }

    fn block_for(
        &self,
        send: Option<(usize, Stream)>,
        receive: Option<(usize, Stream)>,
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
        send: Option<(usize, Stream)>,
        receive: Option<(usize, Stream)>,
    ) -> Result<Option<usize>> {
        let (engine, group) = (self.team.engine(), &self.team.group);
        let request = |id| engine.message_request(id, self.call(), group, true);
        let started = self.start_step(send, receive).map(|(_, started)| started)?;
        let [sending, receiving] = started.map(|id| id.map_or(Request::done(), request));
        let sent = sending.await.inspect_err(|_| receiving.cancel());
        Ok(sent.and(receiving.await)?.map(|status| status.len))
    }

    #[inline(always)]
    fn start_step(
        &self,
        send: Option<(usize, Stream)>,
        receive: Option<(usize, Stream)>,
    ) -> Result<(Locked<'_>, [Option<RequestId>; 2])> {
        let (engine, &Team { ref group, context, tag, .. }) = (self.team.engine(), &*self.team);
        let mut outgoing = send.map(|(to, data)| {
            engine.prepare(
                Address { context, to: group.peers()[to], tag },
                SendMode::Standard,
                data,
            )
        });
        let mut state = engine.lock();
        state.protocol.peers.check_all_serve(group)?;
        let sending = outgoing.as_mut().and_then(|outgoing| engine.send(&mut state, outgoing));
        let receiving = receive.map(|(from, into)| {
            let pattern = Pattern { context, source: Some(group.peers()[from]), tag: Some(tag) };
            engine.receive(&mut state, pattern, into)
        });
        engine.push(&mut state);
        Ok((state, [sending, receiving]))
    }

    fn call(&self) -> Call {
        Call::new(self.name, Subject::Communicator(self.team.context)).meeting(Meeting::Collective)
    }
}

impl<F: Future> Future for Anywhere<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<F::Output> {
        // SAFETY: the field is never moved out of the wrapper.
        unsafe { self.map_unchecked_mut(|this| &mut this.0) }.poll(context)
    }
}

/// The powers of two below `limit`.
pub(crate) fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}
