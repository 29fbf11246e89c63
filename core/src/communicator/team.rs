//! The ranks of a collective, and the three ways to run one: blocking, as a request, or repeatedly.

use std::borrow::Cow;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{self, Poll, Waker};

use farwin_engine::{Context, Engine, Group, Request, Result, error};

use super::Schedule;
use crate::Member;
use crate::inspect::Described;
use crate::member::Record;

/// Ranks that make the same collective calls in the same order, under a context of their own.
///
/// In [that of an intercommunicator](super::Communicator::collective_team), the local group is
/// followed by the remote one, and each collective carries data from one to the other.
#[derive(Clone)]
pub struct Team {
    pub(crate) member: Arc<Member>,
    pub(crate) group: Group,
    pub(crate) rank: usize,
    pub(crate) context: Context,
    pub(crate) tag: i32,
    /// How many of the last ranks are the remote group.
    pub(super) remote: usize,
    /// How many collectives this rank has entered.
    pub(super) collectives: Arc<AtomicU64>,
}

/// A place in a team's order of collectives, at which one can be started any number of times.
pub struct Persistent(Team);

type Steps<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;

/// A future whose pointers may be used from any thread.
struct Anywhere<F>(F);

// SAFETY: the promise made to `Team::start`.
unsafe impl<F> Send for Anywhere<F> {}

impl Team {
    pub(crate) fn new(member: Arc<Member>, group: Group, rank: usize, context: Context) -> Self {
        Self { member, group, rank, context, tag: 0, remote: 0, collectives: Arc::default() }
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

    /// The ranks for which a collective has parts: the remote group, or all if there is none.
    #[inline]
    pub fn correspondents(&self) -> Range<usize> {
        (if self.remote > 0 { self.local_size() } else { 0 })..self.group.size()
    }

    /// How many ranks are not in the remote group.
    #[inline]
    pub fn local_size(&self) -> usize {
        self.group.size() - self.remote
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
        // SAFETY: the caller's promise.
        unsafe { self.retagged(self.next_tag()).launch(collective) }
    }

    /// Sets up a persistent collective. It counts as a collective call, and sends nothing.
    pub fn persistent(&self) -> Persistent {
        // Its tag stays in use for long enough that those of requests may come round to it.
        Persistent(self.retagged(-self.next_tag()))
    }

    /// A blocking collective has the tag 0.
    fn next_tag(&self) -> i32 {
        (self.count_collective() % i32::MAX as u64) as i32 + 1
    }

    fn retagged(&self, tag: i32) -> Self {
        Self { tag, ..self.clone() }
    }

    /// # Safety
    ///
    /// As for [`start`](Self::start).
    unsafe fn launch<'a, F: Future<Output = Result<()>> + 'a>(
        self,
        collective: impl FnOnce(Schedule<'static>) -> F,
    ) -> Request {
        let engine = self.engine().clone();
        engine.await_asked_lock();
        let schedule = Schedule::new(Cow::Owned(self), false);
        let call = schedule.call();
        let steps: Steps<'a> = Box::pin(Anywhere(collective(schedule)));
        // SAFETY: only the lifetime changes, for which the caller vouches.
        let steps = unsafe { std::mem::transmute::<Steps<'a>, Steps<'static>>(steps) };
        engine.schedule(call, steps)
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

impl Persistent {
    /// As [`Team::start`], but in no order with other collectives. The request of the start before
    /// must have ended.
    ///
    /// # Safety
    ///
    /// As for [`Team::start`].
    pub unsafe fn start<'a, F: Future<Output = Result<()>> + 'a>(
        &self,
        collective: impl FnOnce(Schedule<'static>) -> F,
    ) -> Request {
        // SAFETY: the caller's promise.
        unsafe { self.0.clone().launch(collective) }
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
#[inline]
pub(crate) fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}
