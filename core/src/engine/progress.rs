//! Who drives the transports, and how a thread waits.
//!
//! A thread that waits drives them itself: it spins, then yields, then sleeps. One sleeper at a
//! time watches the doorbells, and the others sleep until it, or anyone else, has made progress.
//! The background thread is a sleeper only while no other thread drives.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use smallvec::SmallVec;

use super::standby::Standby;
use super::timeout::Deadline;
use super::{Engine, Locked, State};
use crate::Result;

/// Longer than a round trip through shared memory or an adapter.
const SPIN: Duration = Duration::from_micros(5);
/// Waking costs tens of microseconds, so sleeping pays only for waits much longer than that.
const YIELD: Duration = Duration::from_millis(1);
/// Polls between looks at the clock.
const CLOCK_PERIOD: u32 = 16;
/// Polls between reviews of a wait.
const REVIEW_PERIOD: u32 = 32;
/// A check is made this often before its thread can sleep, which takes two looks at the clock.
pub(crate) const SLEEPLESS_POLLS: u32 = 2 * CLOCK_PERIOD - 2;
/// Polls between looks at whether the vigil is due.
const VIGIL_PERIOD: u32 = 64;

#[derive(Default)]
pub(crate) struct Drivers {
    /// The program's threads that are waiting.
    count: usize,
    polls: u32,
    watcher: Option<Watcher>,
    /// Whether the engine's own bell has been rung and not yet cleared.
    is_rung: bool,
    background: Background,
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
    deadline: Option<Deadline>,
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
    fn pause(&mut self, is_crowded: bool) -> Pause {
        if self.idle >= YIELD {
            return Pause::Sleep;
        }
        if self.polls.is_multiple_of(CLOCK_PERIOD) {
            let now = Instant::now();
            self.idle = now - *self.idle_since.get_or_insert(now);
        }
        if self.idle >= SPIN || is_crowded { Pause::Yield } else { Pause::Spin }
    }
}

impl Engine {
    /// Drives progress until `check` gives a value or an error. The lock is released meanwhile,
    /// but not after the last check.
    #[inline(always)]
    pub(crate) fn wait<T>(
        &self,
        state: &mut Locked<'_>,
        mut check: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        match check(state)? {
            Some(value) => Ok(value),
            None => self.drive_until(state, check),
        }
    }

    #[inline(never)]
    fn drive_until<T>(
        &self,
        state: &mut Locked<'_>,
        mut check: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        self.enter(state);
        let protocol = &mut state.protocol;
        protocol.mailbox.receipts.block(&mut protocol.roster);
        let mut waiting = Waiting::default();
        let outcome = loop {
            let worked = self.drive(state);
            let is_reviewed = waiting.is_due_for_review();
            if is_reviewed {
                state.protocol.roster.note_consulted();
            }
            let outcome = check(state).transpose();
            if let Some(outcome) = outcome {
                if is_reviewed {
                    state.protocol.roster.take_consulted();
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
            state.records.waits.end();
        }
        self.leave(state);
        outcome
    }

    /// Records whom a wait that lasts is waiting for, and ends it if it has timed out.
    ///
    /// A check that cannot end yet asks the roster about each peer that it needs, so as not to wait
    /// for one that is gone. Those are the peers that it waits for.
    #[cold]
    fn review(&self, state: &mut State, waiting: &mut Waiting) -> Result<()> {
        let needs = state.protocol.roster.take_consulted();
        state.records.waits.current().peers = needs.iter().map(|&(peer, _)| peer).collect();
        if !std::mem::replace(&mut waiting.is_recorded, true) {
            waiting.deadline = Deadline::of(state);
        }
        let passed = waiting.deadline.as_mut().filter(|deadline| deadline.at <= Instant::now());
        passed.and_then(|deadline| self.expire(state, deadline, &needs)).map_or(Ok(()), Err)
    }

    /// Drives progress once, for a call that must not block, and then checks.
    pub(crate) fn test<T>(
        &self,
        check: impl FnOnce(&mut State) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut state = self.lock();
        self.enter(&mut state);
        let worked = self.drive(&mut state);
        let outcome = check(&mut state);
        let protocol = &mut state.protocol;
        if matches!(outcome, Ok(None)) && protocol.mailbox.receipts.relieve(&mut protocol.roster) {
            self.push(&mut state);
        }
        self.leave(&mut state);
        drop(state);
        if !worked && matches!(outcome, Ok(None)) {
            self.let_others_run();
        }
        outcome
    }

    /// Serves what has arrived, for a thread that waits on memory alone.
    pub(crate) fn serve_once(&self) {
        let mut state = self.lock();
        self.enter(&mut state);
        self.drive(&mut state);
        self.leave(&mut state);
    }

    /// For calls that programs spin on.
    pub(crate) fn let_others_run(&self) {
        if self.is_crowded {
            std::thread::yield_now();
        }
    }

    /// Starts whatever was held back to be batched.
    #[inline]
    pub(crate) fn push(&self, state: &mut State) {
        if state.links.push(&mut state.protocol) {
            self.wake_sleepers(state);
        }
    }

    /// Sees that what was held back starts even if the program makes no further call. A sleeper
    /// would not look by itself, and a background thread that is awake does at its next look.
    #[inline]
    pub(crate) fn push_soon(&self, state: &mut State) {
        if state.drivers.watcher.is_some() {
            self.ring(state);
        }
    }

    /// Polls once, and says whether anything happened.
    pub(crate) fn drive(&self, state: &mut State) -> bool {
        let mut worked = state.links.push(&mut state.protocol);
        worked |= state.links.poll(&mut state.protocol);
        let roster = &state.protocol.roster;
        if !state.links.broken.is_empty() || !roster.verdicts.is_empty() || roster.aborted.is_some()
        {
            self.count_losses(state);
            worked = true;
        }
        if worked {
            state.links.push(&mut state.protocol);
            self.wake_sleepers(state);
        }
        state.drivers.polls = state.drivers.polls.wrapping_add(1);
        if state.drivers.polls.is_multiple_of(VIGIL_PERIOD) {
            worked |= self.keep_vigil(state);
        }
        worked
    }

    pub(super) fn run_in_background(&self) {
        let mut standby = Standby::EAGER;
        loop {
            let visits = self.visits.load(Relaxed);
            std::thread::park_timeout(standby.nap);
            let visits_now = self.visits.load(Relaxed);
            if visits_now != visits {
                // A wait counts once as it starts, and once as it ends.
                standby.note_calls(!visits_now.is_multiple_of(2));
                continue;
            }
            standby = Standby::EAGER;
            let is_posting = self.state.is_locked();
            let mut state = self.lock();
            if state.drivers.count > 0 && state.drivers.background == Background::Running {
                state.drivers.background = Background::Parked;
                self.unparked
                    .wait_while(&mut state, |state| state.drivers.background == Background::Parked);
            } else if is_posting && self.has_no_callers(&mut state) {
                continue;
            }
            while state.drivers.background == Background::Running
                && self.visits.load(Relaxed) == visits
            {
                if !state.protocol.reclaimed.is_empty() {
                    MutexGuard::unlocked(&mut state, || self.give_back_reclaimed());
                } else if self.drive(&mut state) {
                    MutexGuard::bump(&mut state);
                } else {
                    self.sleep(&mut state, Watcher::Background, None);
                }
            }
            if state.drivers.background == Background::Stopped {
                return;
            }
        }
    }

    /// Polls once. Unless that brings a message, the doorbells would only ring for the completions of
    /// a thread that is posting, and the two would fight for the lock.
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
        self.ring(&mut state);
        self.progressed.notify_all();
        drop(state);
        if let Some(thread) = self.background.lock().take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }

    #[inline]
    pub(super) fn wake_sleepers(&self, state: &mut State) {
        if state.drivers.watcher == Some(Watcher::Program) {
            self.ring(state);
        }
        self.progressed.notify_all();
    }

    #[inline]
    fn enter(&self, state: &mut State) {
        state.drivers.count += 1;
        self.note_visit();
        // Otherwise every message that this thread is about to poll for would wake it.
        if state.drivers.watcher == Some(Watcher::Background) {
            self.ring(state);
        }
    }

    #[inline]
    fn leave(&self, state: &mut State) {
        state.drivers.count -= 1;
        self.note_visit();
        // A check may have queued a message, and no sleeper would know of it.
        if !state.protocol.roster.outbox.is_empty() && state.drivers.watcher.is_some() {
            self.ring(state);
        }
        if state.drivers.count == 0 && state.drivers.background == Background::Parked {
            state.drivers.background = Background::Running;
            self.unparked.notify_one();
        }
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
            return MutexGuard::bump(state);
        }
        match waiting.pause(self.is_crowded) {
            Pause::Spin => MutexGuard::unlocked(state, std::hint::spin_loop),
            Pause::Yield => MutexGuard::unlocked(state, std::thread::yield_now),
            Pause::Sleep => {
                let until = waiting.deadline.as_ref().map(|deadline| deadline.at);
                // The last check may have posted something, such as a nudge.
                if self.drive(state) || self.sleep(state, Watcher::Program, until) {
                    waiting.note_work();
                }
                // The deadline may be what ended the sleep, so the next poll is reviewed.
                waiting.polls |= REVIEW_PERIOD - 1;
            }
        }
    }

    /// Says whether anything but the clock woke it.
    fn sleep(&self, state: &mut Locked<'_>, who: Watcher, until: Option<Instant>) -> bool {
        if state.drivers.watcher.is_some() {
            match until {
                Some(until) => drop(self.progressed.wait_until(state, until)),
                None => self.progressed.wait(state),
            }
            return true;
        }
        let mut was_rung = true;
        if state.links.arm() {
            state.drivers.watcher = Some(who);
            let tick = state.vigil.next_tick();
            let nap = until.map_or(tick, |until| until.min(tick)) - Instant::now();
            was_rung = MutexGuard::unlocked(state, || {
                let bells = self.doorbells.iter().chain([&self.bell]);
                let mut bells: SmallVec<[_; 4]> =
                    bells.map(|bell| PollFd::new(bell, PollFlags::IN)).collect();
                // An interruption is a harmless early wake.
                poll(&mut bells, Timespec::try_from(nap).ok().as_ref()) != Ok(0)
            });
            state.drivers.watcher = None;
            if std::mem::take(&mut state.drivers.is_rung) {
                let _ = rustix::io::read(&self.bell, &mut [0; 8]);
            }
        }
        state.links.disarm();
        // The poll that follows looks at the clock.
        state.drivers.polls = VIGIL_PERIOD - 1;
        self.progressed.notify_all();
        was_rung
    }

    pub(super) fn ring(&self, state: &mut State) {
        if !std::mem::replace(&mut state.drivers.is_rung, true) {
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }
}
