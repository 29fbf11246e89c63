//! Who drives the transports, and how a thread waits.
//!
//! A thread that waits drives them itself: it spins, then yields, then sleeps. One sleeper at a
//! time sleeps on the transports' descriptors, and the others sleep until it, or anyone else, has made progress.
//! The background thread is a sleeper only while no other thread drives.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use smallvec::SmallVec;

use super::standby::Standby;
use super::timeout::Deadline;
use super::workers::Sleeper;
use super::yielding::Yields;
use super::{Engine, Locked, State};
use crate::Result;
use crate::completions::Chore;

/// Longer than a round trip through shared memory or an adapter.
const SPIN: Duration = Duration::from_micros(5);
/// Waking costs tens of microseconds, so sleeping pays only for waits much longer than that.
const YIELD: Duration = Duration::from_millis(1);
/// A test that would lose a time slice by yielding sleeps instead, for this long at most.
const NAP: Duration = Duration::from_micros(50);
/// A peer that has just been served is likely to be back sooner than a sleeper could be woken.
const LINGER: Duration = Duration::from_micros(250);
/// A wait that only an arrival can end looks at its neighbours' rings this often in each poll. The rest of a
/// poll takes several times as long as a look, and would delay what arrives meanwhile.
const LOOKS: u32 = 8;
/// Polls between looks at the clock.
const CLOCK_PERIOD: u32 = 16;
/// Polls between reviews of a wait.
const REVIEW_PERIOD: u32 = 32;
/// A check is made this often before its thread can sleep, which takes two looks at the clock.
pub const SLEEPLESS_POLLS: u32 = 2 * CLOCK_PERIOD - 2;
/// Polls between looks at whether the failure detector is due.
const DETECTOR_PERIOD: u32 = 64;

#[derive(Default)]
pub struct Drivers {
    /// The program's threads that are waiting.
    count: usize,
    polls: u32,
    watcher: Option<Watcher>,
    /// Whether the engine's own waker has been written and not yet read.
    is_woken: bool,
    /// Whether neighbours have been told that a thread is waiting.
    is_shown: bool,
    background: Background,
    yields: Yields,
}

impl Drivers {
    #[inline]
    pub(super) fn is_any_waiting(&self) -> bool {
        self.count > 0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Watcher {
    Program,
    Background,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Background {
    #[default]
    Running,
    /// Asleep until the last waiting thread leaves.
    Parked,
    Stopped,
}

enum Pause {
    Spin,
    Yield,
    Sleep,
}

/// Where one wait stands.
#[derive(Default)]
struct Waiting {
    polls: u32,
    /// Since when it has found nothing to do, and for how long at the last look at the clock.
    idle_since: Option<Instant>,
    idle: Duration,
    is_recorded: bool,
    sleeper: Option<Sleeper>,
    deadline: Option<Deadline>,
    /// When its check is to be made again at the latest.
    until: Option<Instant>,
}

impl Waiting {
    /// Counts a poll. A thread that is going to sleep reviews its wait first.
    #[inline]
    fn is_due_for_review(&mut self) -> bool {
        self.polls = self.polls.wrapping_add(1);
        self.polls.is_multiple_of(REVIEW_PERIOD) || self.idle >= YIELD
    }

    #[inline]
    fn note_work(&mut self) {
        (self.idle_since, self.idle) = (None, Duration::ZERO);
    }

    /// With more ranks than cores, spinning only keeps out the rank that is waited for.
    #[inline]
    fn pause(&mut self, engine: &Engine) -> Pause {
        if self.idle >= YIELD {
            return Pause::Sleep;
        }
        // Virtual time passes only in a sleep.
        if engine.clock.is_some() {
            self.idle = YIELD;
            return Pause::Spin;
        }
        if self.polls.is_multiple_of(CLOCK_PERIOD) {
            let now = Instant::now();
            self.idle = now - *self.idle_since.get_or_insert(now);
        }
        if self.idle >= SPIN || engine.is_crowded { Pause::Yield } else { Pause::Spin }
    }
}

impl Engine {
    /// Drives progress until `check` gives a value or an error. The lock is released meanwhile,
    /// but not after the last check.
    #[inline(always)]
    pub fn wait<T>(
        &self,
        state: &mut Locked<'_>,
        check: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_with(state, || 1, check)
    }

    /// As [`wait`](Self::wait), where `check` looks at nothing that a neighbour changes without a message.
    #[inline(always)]
    pub(super) fn wait_for_arrival<T>(
        &self,
        state: &mut Locked<'_>,
        check: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        // Other threads may want the lock, and other ranks the core.
        let is_alone = || self.has_only_rings && self.is_serialised() && !self.is_crowded;
        self.wait_with(state, || if is_alone() { LOOKS } else { 1 }, check)
    }

    #[inline(always)]
    fn wait_with<T>(
        &self,
        state: &mut Locked<'_>,
        looks: impl FnOnce() -> u32,
        mut check: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        match check(state)? {
            Some(value) => Ok(value),
            None => self.drive_until(state, None, looks(), check),
        }
    }

    /// As [`wait`](Self::wait), but gives `None` from `until` on.
    pub fn wait_until<T>(
        &self,
        state: &mut Locked<'_>,
        until: Instant,
        mut check: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.drive_until(state, Some(until), 1, |state| match check(state)? {
            None => Ok((self.now() >= until).then_some(None)),
            value => Ok(Some(value)),
        })
    }

    #[inline(never)]
    fn drive_until<T>(
        &self,
        state: &mut Locked<'_>,
        until: Option<Instant>,
        looks: u32,
        mut check: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        self.enter(state);
        let protocol = &mut state.protocol;
        protocol.mailbox.receipts.block(&mut protocol.peers);
        self.show_wait_to_parent();
        if protocol.mailbox.has_announced() {
            show_waiting(state, !self.is_crowded);
        }
        let mut waiting = Waiting { until, ..Waiting::default() };
        let outcome = loop {
            let worked = self.drive_with(state, looks);
            let is_reviewed = waiting.is_due_for_review();
            if is_reviewed {
                show_waiting(state, !self.is_crowded);
                state.protocol.peers.note_consulted();
            }
            let outcome = check(state).transpose();
            if let Some(outcome) = outcome {
                if is_reviewed {
                    state.protocol.peers.take_consulted();
                }
                break outcome;
            }
            if is_reviewed && let Err(error) = self.review(state, &mut waiting) {
                break Err(error);
            }
            self.pause(state, worked, &mut waiting);
        };
        state.protocol.mailbox.receipts.unblock();
        if waiting.is_recorded {
            state.waits.end();
        }
        self.leave(state);
        outcome
    }

    /// Records whom a wait that lasts is waiting for, and ends it if it has timed out.
    ///
    /// A check that cannot end yet asks the peer table about each peer that it needs, so as not to wait
    /// for one that is gone. Those are the peers that it waits for.
    #[cold]
    fn review(&self, state: &mut State, waiting: &mut Waiting) -> Result<()> {
        let needs = state.protocol.peers.take_consulted();
        self.current_wait(state).peers =
            needs.iter().map(|&(peer, _)| peer.without_worker()).collect();
        if !std::mem::replace(&mut waiting.is_recorded, true) {
            waiting.deadline = self.deadline(state);
        }
        let passed = waiting.deadline.as_mut().filter(|deadline| deadline.at <= self.now());
        let call = self.current_wait(state).call;
        passed.and_then(|deadline| self.expire(state, call, deadline, &needs)).map_or(Ok(()), Err)
    }

    /// Drives progress once, for a call that must not block, and then checks.
    pub fn test<T>(
        &self,
        check: impl FnOnce(&mut State) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut state = self.lock();
        self.enter(&mut state);
        let worked = self.drive(&mut state);
        let outcome = check(&mut state);
        if matches!(outcome, Ok(None)) {
            let protocol = &mut state.protocol;
            if protocol.mailbox.receipts.relieve(&mut protocol.peers) {
                self.push(&mut state);
            }
            self.show_wait_to_parent();
            if self.is_crowded && !worked {
                self.give_way(&mut state);
            }
        }
        self.leave(&mut state);
        outcome
    }

    /// For a program that polls in vain while others need its core.
    #[cold]
    fn give_way(&self, state: &mut Locked<'_>) {
        if self.clock.is_some() {
            state.unlocked(|| self.yield_now());
        } else if !self.yield_core(state) && !self.drive(state) {
            self.sleep(state, Watcher::Program, Some(self.after(NAP)));
        }
    }

    /// Serves what has arrived, for a thread that waits on memory alone.
    pub fn serve_once(&self) {
        let mut state = self.lock();
        self.enter(&mut state);
        self.drive(&mut state);
        self.leave(&mut state);
    }

    /// For calls that programs spin on.
    #[inline]
    pub fn let_others_run(&self) {
        if self.is_crowded {
            self.yield_now();
        }
    }

    pub fn yield_now(&self) {
        match &self.clock {
            Some(clock) => clock.sleep(clock.now() + YIELD),
            None => std::thread::yield_now(),
        }
    }

    /// A future has gone to sleep, so the program will not drive progress for it.
    pub(super) fn summon_background(&self) {
        if !self.is_summoned.swap(true, Relaxed) {
            self.background.get().inspect(|thread| thread.unpark());
        }
    }

    /// Starts whatever was held back to be batched.
    #[inline]
    pub fn push(&self, state: &mut State) {
        self.holds_sends.store(false, Relaxed);
        if state.push() {
            self.note_work(state);
        }
    }

    /// Sees that what was held back starts even if the program makes no further call. A sleeper
    /// would not look by itself, and a background thread that is awake does at its next look.
    #[inline]
    pub fn push_soon(&self, state: &mut State) {
        if state.drivers.watcher.is_some() {
            self.wake_watcher(state);
        }
    }

    /// Polls once, and says whether anything happened.
    pub fn drive(&self, state: &mut State) -> bool {
        self.drive_with(state, 1)
    }

    /// The same, with up to so many `looks` at the transports until one finds something.
    fn drive_with(&self, state: &mut State, looks: u32) -> bool {
        self.start_new_burst();
        let has_pushed = state.push();
        let mut worked = state.poll(if has_pushed { 1 } else { looks }) || has_pushed;
        let peers = &state.protocol.peers;
        if !state.lanes.broken.is_empty() || !peers.verdicts.is_empty() || peers.aborted.is_some() {
            self.count_losses(state);
            worked = true;
        }
        if worked {
            if !state.protocol.introductions.arrived.is_empty() {
                self.make_introductions(state);
            }
            self.return_credit_for_workers(state);
            state.push();
            self.note_work(state);
        }
        state.drivers.polls = state.drivers.polls.wrapping_add(1);
        if state.drivers.polls.is_multiple_of(DETECTOR_PERIOD) {
            worked |= self.look_at_peers(state);
        }
        worked
    }

    #[inline(always)]
    pub(super) fn note_work(&self, state: &mut State) {
        let protocol = &mut state.protocol;
        if std::mem::take(&mut protocol.peers.has_news) {
            protocol.completions.wake_all();
        }
        if !protocol.peers.woken.is_empty() {
            protocol.completions.chores.extend(protocol.peers.woken.drain(..).map(Chore::Wake));
        }
        // A queue may have stopped only so that the transports are polled, which no event will show.
        if protocol.origins.is_busy() || protocol.mailbox.is_busy() {
            self.push_soon(state);
        }
        self.wake_sleepers(state);
    }

    pub(super) fn run_in_background(&self) {
        let mut standby = Standby::EAGER;
        loop {
            let visits = self.visits.load(Relaxed);
            std::thread::park_timeout(standby.nap);
            let (earlier, visits) = (visits, self.visits.load(Relaxed));
            let is_summoned = self.is_summoned.swap(false, Relaxed);
            if visits != earlier && !is_summoned {
                // A wait counts once as it starts, and once as it ends. What it waits for is posted
                // before that, and a system call can make that the longer part.
                standby.note_calls(!visits.is_multiple_of(2) || self.state.is_locked());
                continue;
            }
            standby = Standby::EAGER;
            let is_posting = self.state.is_locked() && !is_summoned;
            let mut state = self.lock();
            if state.drivers.count > 0 && state.drivers.background == Background::Running {
                state.drivers.background = Background::Parked;
                while state.drivers.background == Background::Parked {
                    state.sleep_on(&self.unparked, None);
                }
            } else if is_posting && self.has_no_callers(&mut state) {
                continue;
            }
            // Threads that wait on workers serve nobody, so this one stands in for them.
            let mut stood_in = None;
            while state.drivers.background == Background::Running
                && self.visits.load(Relaxed) == visits
            {
                if !state.protocol.reclaimed.is_empty() {
                    state.unlocked(|| self.give_back_reclaimed());
                } else if self.drive(&mut state) {
                    stood_in = self.workers.is_any_open().then(Instant::now);
                    state.bump();
                } else {
                    let lingers = stood_in.is_some_and(|since| since.elapsed() < LINGER)
                        || state.lanes.visits.has_served_within(LINGER);
                    if !(lingers && self.yield_core(&mut state)) {
                        self.sleep(&mut state, Watcher::Background, None);
                    }
                }
            }
            if state.drivers.background == Background::Stopped {
                return;
            }
        }
    }

    /// Polls once. Unless that brings a message, a sleeper would be woken only for the completions
    /// of a thread that is posting, and the two would fight for the lock.
    fn has_no_callers(&self, state: &mut State) -> bool {
        let received = state.protocol.received;
        state.drivers.background == Background::Running && {
            self.drive(state);
            state.protocol.received == received
        }
    }

    pub(super) fn stop_background(&self) {
        let mut state = self.lock();
        state.drivers.background = Background::Stopped;
        self.unparked.notify_one();
        self.wake_watcher(&mut state);
        self.progressed.notify_all();
        drop(state);
        if let Some(thread) = self.joinable.lock().take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }

    #[inline]
    pub(super) fn wake_sleepers(&self, state: &mut State) {
        if state.drivers.watcher == Some(Watcher::Program) {
            self.wake_watcher(state);
        }
        self.progressed.notify_all();
    }

    #[inline]
    fn enter(&self, state: &mut State) {
        state.drivers.count += 1;
        self.note_visit();
        // Otherwise every message that this thread is about to poll for would wake it.
        if state.drivers.watcher == Some(Watcher::Background) {
            self.wake_watcher(state);
        }
    }

    #[inline]
    fn leave(&self, state: &mut State) {
        state.drivers.count -= 1;
        show_waiting(state, false);
        self.note_visit();
        // A check may have queued a message, and no sleeper would know of it.
        if !state.protocol.peers.outbox.is_empty() && state.drivers.watcher.is_some() {
            self.wake_watcher(state);
        }
        if state.drivers.count == 0 && state.drivers.background == Background::Parked {
            state.drivers.background = Background::Running;
            self.unparked.notify_one();
        }
    }

    /// Counts a call that does not wait. The background thread takes over once those stop, and so starts
    /// what they have held back.
    #[inline]
    pub(super) fn note_call(&self, state: &mut State) {
        self.enter(state);
        self.leave(state);
    }

    /// The engine's lock orders the writers, so no atomic addition is needed.
    #[inline]
    fn note_visit(&self) {
        self.visits.store(self.visits.load(Relaxed).wrapping_add(1), Relaxed);
    }

    #[inline]
    fn pause(&self, state: &mut Locked<'_>, worked: bool, waiting: &mut Waiting) {
        if worked {
            waiting.note_work();
            return state.bump();
        }
        match waiting.pause(self) {
            // No other thread of the program can want the lock, and giving it up costs half a poll.
            Pause::Spin if self.is_serialised() => state.bump(),
            Pause::Spin => state.unlocked(std::hint::spin_loop),
            Pause::Yield => {
                if !self.yield_core(state) && waiting.polls >= SLEEPLESS_POLLS {
                    waiting.idle = YIELD;
                }
            }
            Pause::Sleep => {
                waiting.sleeper = waiting.sleeper.take().or_else(|| self.show_sleep_to_parent());
                let deadline = waiting.deadline.as_ref().map(|deadline| deadline.at);
                let until = deadline.into_iter().chain(waiting.until).min();
                // The last check may have posted something, such as a nudge.
                if self.drive(state) || self.sleep(state, Watcher::Program, until) {
                    waiting.note_work();
                }
                // The deadline may be what ended the sleep, so the next poll is reviewed.
                waiting.polls |= REVIEW_PERIOD - 1;
            }
        }
    }

    /// Yields unless that has lately proved slow, and says whether it did.
    #[inline]
    fn yield_core(&self, state: &mut Locked<'_>) -> bool {
        if state.drivers.yields.skips_timing() {
            state.unlocked(std::thread::yield_now);
            return true;
        }
        let start = Instant::now();
        let is_worthwhile = !state.drivers.yields.are_shunned(start);
        if is_worthwhile {
            state.unlocked(std::thread::yield_now);
            state.drivers.yields.note(start, Instant::now(), self.is_crowded);
        }
        is_worthwhile
    }

    /// Says whether anything but the clock woke it.
    fn sleep(&self, state: &mut Locked<'_>, who: Watcher, until: Option<Instant>) -> bool {
        if state.do_chores() {
            return true;
        }
        if state.drivers.watcher.is_some() {
            state.sleep_on(&self.progressed, until);
            return true;
        }
        let mut was_woken = true;
        if state.lanes.arm() {
            state.drivers.watcher = Some(who);
            let tick = state.detector.next_tick();
            let until = until.map_or(tick, |until| until.min(tick));
            was_woken = state.unlocked(|| {
                if let Some(clock) = &self.clock {
                    clock.sleep(until);
                    return true;
                }
                let sources = self.event_fds.iter().chain(&self.waker);
                let mut sources: SmallVec<[_; 4]> =
                    sources.map(|source| PollFd::new(source, PollFlags::IN)).collect();
                let nap = until - Instant::now();
                // An interruption is a harmless early wake.
                poll(&mut sources, Timespec::try_from(nap).ok().as_ref()) != Ok(0)
            });
            state.drivers.watcher = None;
            if std::mem::take(&mut state.drivers.is_woken) {
                self.waker.iter().for_each(|waker| _ = rustix::io::read(waker, &mut [0; 8]));
            }
        }
        state.lanes.disarm();
        // The poll that follows looks at the clock.
        state.drivers.polls = DETECTOR_PERIOD - 1;
        self.progressed.notify_all();
        was_woken
    }

    pub(super) fn wake_watcher(&self, state: &mut State) {
        if !std::mem::replace(&mut state.drivers.is_woken, true) {
            self.waker.iter().for_each(|waker| _ = rustix::io::write(waker, &1u64.to_ne_bytes()));
        }
    }
}

#[inline]
fn show_waiting(state: &mut State, is_waiting: bool) {
    if std::mem::replace(&mut state.drivers.is_shown, is_waiting) != is_waiting {
        state.lanes.transports().for_each(|transport| transport.set_waiting(is_waiting));
    }
}
