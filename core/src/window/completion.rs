//! Waiting until accesses are complete.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;

use smallvec::SmallVec;

use super::{Target, Window};
use crate::communicator::{Bound, Watch};
use crate::engine::{Engine, Link, Locked, State};
use crate::inspect::{Call, Subject};
use crate::protocol::{Mark, Origin, Outcome, Unflushed};
use crate::wire::{Message, Request};
use crate::{Context, Peer, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Completion {
    /// Buffers are free, and fetched data is in them.
    Local,
    /// That, and the target has applied everything.
    Remote,
}

/// Stands for one access. It is complete when the buffers are free and fetched data is in them. It
/// may outlive its epoch and window.
pub struct Ticket(Option<Awaited>);

struct Awaited {
    engine: Arc<Engine>,
    goal: Goal,
    outcome: Arc<Outcome>,
}

#[derive(Clone, Copy)]
struct Goal {
    window: Context,
    peer: Peer,
    link: Option<Link>,
    mark: Mark,
}

impl Goal {
    /// Once it is reached, gives what `report` finds. An error means that nothing will touch the
    /// buffers again either.
    #[inline(always)]
    fn check_with(
        &self,
        State { links, protocol, .. }: &mut State,
        report: impl FnOnce(Option<&mut Origin>) -> Result<()>,
    ) -> Result<Option<()>> {
        // A window is released only after all its accesses.
        let origin = protocol.windows.find(self.window, self.peer);
        let is_reached = origin.as_ref().is_none_or(|origin| {
            origin.is_answered(self.mark)
                && self.link.is_none_or(|link| links.has_completed(link, self.mark.transfers))
        });
        match is_reached {
            true => report(origin).map(Some),
            false => protocol.roster.check_serves(self.peer).map(|()| None),
        }
    }

    /// For a call that completes all accesses.
    #[inline]
    fn check(&self, state: &mut State) -> Result<Option<()>> {
        self.check_with(state, |origin| origin.map_or(Ok(()), |it| it.refusals.report_any()))
    }
}

impl Awaited {
    fn check(&self, state: &mut State) -> Result<Option<()>> {
        self.goal.check_with(state, |_| self.outcome.report())
    }

    /// Waits within the window's timeout.
    fn wait(&self, check: impl FnMut(&mut State) -> Result<Option<()>>) -> Result<()> {
        let _call = Call::new("wait", Subject::Window(self.goal.window)).enter();
        self.engine.wait(&mut self.engine.lock(), check)
    }
}

impl Ticket {
    /// One that is complete already.
    pub const DONE: Self = Self(None);

    /// Blocks until it is complete.
    pub fn wait(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |it| it.wait(|state| it.check(state)))
    }

    /// Blocks until the buffers are free, and leaves any error for the epoch to report.
    pub fn abandon(&mut self) {
        let Some(it) = self.0.take() else { return };
        let _ = it.wait(|state| it.goal.check_with(state, |_| Ok(())));
    }

    /// Whether it is complete.
    pub fn test(&self) -> Result<bool> {
        let Some(it) = &self.0 else { return Ok(true) };
        Ok(it.engine.test(|state| it.check(state))?.is_some())
    }

    /// As [`test`](Self::test), as one of several.
    pub fn poll(&self, watch: &mut Watch<'_>) -> Result<bool> {
        let Some(it) = &self.0 else { return Ok(true) };
        Ok(it.check(watch.0)?.is_some())
    }

    /// Its window's timeout, if that has one.
    pub fn bound(&self, Watch(state): &mut Watch<'_>) -> Option<Bound> {
        let window = self.0.as_ref()?.goal.window;
        Some(Bound {
            timeout: state.records.windows.get(&window)?.promises.lock().timeout?,
            window,
        })
    }

    /// Whether it was complete when it was taken.
    #[inline]
    pub fn is_trivial(&self) -> bool {
        self.0.is_none()
    }
}

impl Window {
    /// The request-based form of `access`, which goes to `rank`. It starts at once.
    #[inline]
    pub fn with_ticket<E>(
        &self,
        rank: Option<usize>,
        access: impl FnOnce() -> Result<(), E>,
    ) -> Result<Ticket, E> {
        let target = rank.and_then(|rank| self.targets.get(rank));
        let Some(target) = target.filter(|target| target.mapped.is_none()) else {
            return access().map(|()| Ticket::DONE);
        };
        let (started, outcome) = Outcome::of(access);
        started?;
        let mut state = self.engine().lock();
        self.engine().push(&mut state);
        let goal = self.goal(&mut state, target);
        Ok(Ticket(Some(Awaited { engine: self.engine().clone(), goal, outcome })))
    }

    /// Returns once the buffers of the accesses to `rank` are free, in an epoch of any kind.
    #[inline]
    pub fn await_buffers(&self, rank: usize) -> Result<()> {
        self.target(rank)?;
        self.complete_one(rank, Completion::Local)
    }

    /// [`await_buffers`](Self::await_buffers) for every rank.
    pub fn await_all_buffers(&self) -> Result<()> {
        self.complete_all(Completion::Local)
    }

    #[inline]
    pub(super) fn complete_one(&self, rank: usize, completion: Completion) -> Result<()> {
        if self.targets[rank].mapped.is_none() {
            return self.settle_one(rank, completion);
        }
        if completion == Completion::Remote {
            fence(SeqCst);
        } else {
            // A program may spin on gets, and each must be a fresh load.
            fence(Acquire);
        }
        self.check_present(&self.targets[rank])
    }

    #[inline]
    pub(super) fn complete_all(&self, completion: Completion) -> Result<()> {
        fence(SeqCst);
        if self.is_all_mapped {
            return Ok(());
        }
        let _call = self.call("flush").enter();
        let mut state = self.engine().lock();
        let used = state.protocol.windows.get(self.team.context)?.origins.keys();
        let ranks: SmallVec<[_; 8]> =
            used.filter_map(|&peer| self.team.group.rank_of(peer)).collect();
        self.settle(&mut state, ranks.into_iter(), completion)
    }

    fn settle_one(&self, rank: usize, completion: Completion) -> Result<()> {
        let _call = self.call("flush").enter();
        self.settle_target(&mut self.engine().lock(), &self.targets[rank], completion)
    }

    /// As [`settle`](Self::settle), for one target that is not mapped.
    #[inline]
    pub(super) fn settle_target(
        &self,
        state: &mut Locked<'_>,
        target: &Target,
        completion: Completion,
    ) -> Result<()> {
        let (started, goal) = self.start_completion(state, target, completion);
        let outcome = started.and(self.engine().wait(state, |state| goal.check(state)));
        if completion == Completion::Local {
            self.engine().push_soon(state);
        }
        outcome
    }

    /// Waits for all `ranks`, side by side, and only then reports the first error: the caller's
    /// buffers are free either way.
    pub(super) fn settle(
        &self,
        state: &mut Locked<'_>,
        ranks: impl Iterator<Item = usize>,
        completion: Completion,
    ) -> Result<()> {
        let targets = ranks.map(|rank| &self.targets[rank]);
        let mut targets = targets.filter(|target| target.mapped.is_none()).peekable();
        let mut outcome = Ok(());
        let mut goals = SmallVec::<[_; 4]>::new();
        while let Some(target) = targets.next() {
            if goals.is_empty() && targets.peek().is_none() {
                return self.settle_target(state, target, completion);
            }
            let (started, goal) = self.start_completion(state, target, completion);
            outcome = outcome.and(started);
            goals.push(goal);
        }
        for goal in goals {
            outcome = outcome.and(self.engine().wait(state, |state| goal.check(state)));
        }
        if completion == Completion::Local {
            self.engine().push_soon(state);
        }
        outcome
    }

    /// Starts what `completion` takes, and gives what to wait for even if that failed.
    #[inline(always)]
    fn start_completion(
        &self,
        state: &mut Locked<'_>,
        target: &Target,
        completion: Completion,
    ) -> (Result<()>, Goal) {
        if completion == Completion::Local {
            return (Ok(()), self.goal(state, target));
        }
        match self.engine().wait(state, |state| self.try_flush(state, target)) {
            Ok(mark) => (Ok(()), self.goal_at(target, mark)),
            Err(error) => (Err(error), self.goal(state, target)),
        }
    }

    fn goal(&self, state: &mut State, target: &Target) -> Goal {
        let origin = state.protocol.windows.find(self.team.context, target.peer);
        self.goal_at(target, origin.map(|origin| origin.mark()).unwrap_or_default())
    }

    #[inline(always)]
    fn goal_at(&self, target: &Target, mark: Mark) -> Goal {
        let link = target.region.as_ref().map(|region| region.link);
        Goal { window: self.team.context, peer: target.peer, link, mark }
    }

    /// Starts a flush if there is room, and gives the mark at which it is done.
    #[inline(always)]
    fn try_flush(&self, state: &mut State, target: &Target) -> Result<Option<Mark>> {
        let (State { links, protocol, .. }, window, peer) = (state, self.team.context, target.peer);
        let Some(origin) = protocol.windows.find(window, peer) else {
            return Ok(Some(Mark::default()));
        };
        match (origin.unflushed, &target.region) {
            (Unflushed::Nothing, _) => {}
            (Unflushed::Writes, Some(region)) => {
                protocol.roster.check_serves(peer)?;
                let posted = links.try_post(region.link, |transport| transport.flush(peer));
                let Some(count) = posted else { return Ok(None) };
                origin.unflushed = Unflushed::Nothing;
                origin.last_transfer = origin.last_transfer.max(count);
            }
            _ => {
                protocol.roster.check_serves(peer)?;
                origin.check_not_barred()?;
                let message = Message::Request { window, request: Request::Flush };
                let is_sent = origin.has_room(&Request::Flush, message.len())
                    && links.try_send(&mut protocol.roster, peer, &message, 0, |_| {})?;
                if !is_sent {
                    return Ok(None);
                }
                origin.on_sent(&Request::Flush, message.len(), None);
            }
        }
        Ok(Some(origin.mark()))
    }

    /// A transport's reads are not ordered before its messages.
    pub(super) fn await_reads(&self, state: &mut Locked<'_>, target: &Target) -> Result<()> {
        let Some(region) = &target.region else { return Ok(()) };
        let last_read = state.protocol.windows.origin(self.team.context, target.peer)?.last_read;
        self.await_transfers(state, region.link, last_read)
    }

    pub(super) fn await_transfers(
        &self,
        state: &mut Locked<'_>,
        link: Link,
        count: u64,
    ) -> Result<()> {
        self.engine().wait(state, |State { links, protocol, .. }| {
            match links.has_completed(link, count) {
                true => Ok(Some(())),
                false => protocol.roster.check_serves(link.peer).map(|()| None),
            }
        })
    }

    /// Only requests can wait at the target for a lock. Everything else waits here.
    pub(super) fn await_lock(&self, state: &mut Locked<'_>, target: &Target) -> Result<()> {
        self.engine().wait(state, |State { protocol, .. }| {
            protocol.roster.check_serves(target.peer)?;
            let origin = protocol.windows.origin(self.team.context, target.peer)?;
            origin.check_not_barred().map(|()| (!origin.awaits_lock()).then_some(()))
        })
    }
}
