//! A rank as the target of a window: it applies requests and hands out its lock.

use rustc_hash::FxHashMap;

use super::exposed::Exposed;
use super::lock_queue::{LockQueue, Waiter};
use super::{Roster, Violation};
use crate::control::{ControlRef, Update, Updater};
use crate::datatype::{Run, gather, scatter};
use crate::inspect::Claim;
use crate::wire::{Message, Refusal, Request, Signal};
use crate::{Context, Group, Peer};

/// How many bytes of requests an origin may send behind a lock that is not yet granted.
pub(crate) const MAX_DEFERRED: usize = 4096;

pub(crate) struct Target {
    window: Context,
    pub exposed: Exposed,
    control: ControlRef,
    updater: Updater,
    locks: LockQueue,
    /// For each origin in the lock's queue, the requests that it has sent since.
    deferred: FxHashMap<Peer, Deferred>,
}

#[derive(Default)]
struct Deferred {
    messages: Vec<Vec<u8>>,
    bytes: usize,
}

impl Target {
    /// # Safety
    ///
    /// What `exposed` admits is writable, and `control` is mapped, for as long as this lives.
    pub unsafe fn new(
        window: Context,
        exposed: Exposed,
        control: ControlRef,
        updater: Updater,
    ) -> Self {
        Self {
            window,
            exposed,
            control,
            updater,
            locks: LockQueue::default(),
            deferred: FxHashMap::default(),
        }
    }

    /// Serves `request`, which was parsed from `bytes`.
    #[inline]
    pub fn on_request(
        &mut self,
        from: Peer,
        request: Request<'_>,
        bytes: &[u8],
        roster: &mut Roster,
    ) -> Result<(), Violation> {
        if let Some(deferred) = self.deferred.get_mut(&from) {
            deferred.bytes += bytes.len();
            if deferred.bytes > MAX_DEFERRED || matches!(request, Request::Lock { .. }) {
                return Err(Violation("it sent too much behind a lock that it does not hold yet"));
            }
            deferred.messages.push(bytes.to_vec());
            return Ok(());
        }
        self.serve(from, request, roster);
        if matches!(request, Request::Lock { .. } | Request::Unlock) {
            self.grant_locks(roster);
        }
        Ok(())
    }

    /// Which of `members` and the guests hold the lock, and which are queued for it.
    pub fn claims(&self, members: &Group, roster: &Roster) -> (Vec<Claim>, Vec<Claim>) {
        let rank = |peer| roster.pass(peer).is_none().then_some(peer);
        let held = |peer| {
            Some((rank(peer), self.locks.held_by(&self.control.lock, peer, roster.seat(peer))?))
        };
        let holders = members.peers().iter().copied().chain(roster.guests()).filter_map(held);
        let waiters = self.locks.waiters().map(|waiter| (rank(waiter.peer), waiter.kind));
        (holders.collect(), waiters.collect())
    }

    pub fn on_gone(&mut self, peer: Peer, roster: &mut Roster) {
        self.deferred.remove(&peer);
        self.locks.forget(&self.control.lock, peer, roster.seat(peer));
        self.grant_locks(roster);
    }

    pub fn grant_locks(&mut self, roster: &mut Roster) {
        while let Some(grant) = self.locks.grant_next(&self.control.lock) {
            let signal = match grant.abandoned_by {
                Some(by) => Signal::Refused { answers: true, refusal: Refusal::Abandoned { by } },
                None => Signal::Answer { data: &[] },
            };
            roster.tell(grant.peer, Message::Signal { window: self.window, signal });
            for bytes in self.deferred.remove(&grant.peer).unwrap_or_default().messages {
                if let Some(Message::Request { request, .. }) = Message::parse(&bytes) {
                    self.serve(grant.peer, request, roster);
                }
            }
        }
    }

    #[inline]
    fn serve(&mut self, from: Peer, request: Request<'_>, roster: &mut Roster) {
        if let Err(refusal) = self.apply(from, request, roster) {
            let signal = Signal::Refused { answers: request.expects_answer(), refusal };
            roster.tell(from, Message::Signal { window: self.window, signal });
        }
    }

    /// Data is copied into its answer at once, since a later request may end the epoch.
    #[inline]
    fn apply(
        &mut self,
        from: Peer,
        request: Request<'_>,
        roster: &mut Roster,
    ) -> Result<(), Refusal> {
        let answer = Message::Signal { window: self.window, signal: Signal::Answer { data: &[] } };
        let guard = &self.control.guard;
        match request {
            Request::Put { runs, data } => {
                let base = self.exposed.admit(runs.iter())?;
                // SAFETY: the runs are admitted, and parsing matched them with the data.
                unsafe { scatter(data.as_ptr(), base, runs.iter()) };
            }
            Request::Get { runs } => {
                let base = self.exposed.admit(runs.iter())?;
                let data = roster.outbox.push(from, &answer, runs.size());
                // SAFETY: the runs are admitted, and `data` has their size.
                unsafe { gather(base, runs.iter(), data.as_mut_ptr()) };
            }
            Request::Accumulate { reduction, fetch, runs, data } => {
                let (base, size) = (self.exposed.admit(runs.iter())?, runs.size());
                let previous = fetch.then(|| roster.outbox.push(from, &answer, size).as_mut_ptr());
                let update = Update { reduction, operand: data.as_ptr(), previous };
                // SAFETY: the runs are admitted, and parsing found them to be whole elements
                // that match the data.
                unsafe { self.updater.update_runs(guard, base, runs.iter(), size, update) };
            }
            Request::CompareSwap { offset, values } => {
                let (expected, new) = values.split_at(values.len() / 2);
                let base = self.exposed.admit([Run::block(offset, new.len())].into_iter())?;
                let previous = roster.outbox.push(from, &answer, new.len()).as_mut_ptr();
                // SAFETY: the word is admitted, and parsing found the values to be of one length.
                unsafe {
                    self.updater.compare_swap(
                        guard,
                        base.wrapping_offset(offset),
                        expected,
                        new,
                        previous,
                    )
                };
            }
            // Delivering a message wakes every sleeper, watchers included.
            Request::Notify { counter } => drop(self.control.notify(counter)),
            Request::Flush => roster.tell(from, answer),
            Request::Lock { kind, seated } => {
                let seat = roster.seat(from).filter(|_| seated);
                self.locks.enqueue(&self.control.lock, Waiter { peer: from, kind, seat });
                self.deferred.insert(from, Deferred::default());
            }
            Request::Unlock => self.locks.release(&self.control.lock, from),
        }
        Ok(())
    }
}
