//! A rank as the target of a window: it applies requests and hands out its lock.

use std::cell::Cell;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::exposed::Exposed;
use super::lock_queue::{LockQueue, Waiter};
use super::stage::Stage;
use super::{Roster, Violation};
use crate::control::{ControlRef, Held, LockKind, Stuck, Update, Updater};
use crate::datatype::{copy_bytes, gather, scatter};
use crate::inspect::Claim;
use crate::transport::Span;
use crate::wire::{Message, Refusal, Request, Signal};
use crate::{Context, Peer};

/// How many bytes of requests an origin may send behind a lock that is not yet granted.
pub(crate) const MAX_DEFERRED: usize = 4096;
/// A holder that yields has stalled once it has let a heartbeat and then some pass.
const STALLED: Duration = Duration::from_secs(3);
/// How long the whole engine waits for a guard, before it goes on with other peers' messages.
const BRIEF_WAIT: Duration = Duration::from_millis(200);

pub(crate) struct Target {
    window: Context,
    pub exposed: Exposed,
    pub control: ControlRef,
    updater: Updater,
    locks: LockQueue,
    /// For each origin in the lock's queue, the requests that it has sent since.
    deferred: FxHashMap<Peer, Deferred>,
    /// The origins that were refused the lock and have yet to unlock, and why.
    barred: FxHashMap<Peer, Refusal>,
    /// That of the exclusive holder, so there is never more than one.
    stage: Option<(Peer, Stage)>,
    /// How the guard looked when its holder was last found stopped.
    stuck: Cell<Option<(Option<Peer>, u32)>>,
}

/// What has become of a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    Done,
    /// Nothing has: it needs the guard, and a neighbour that has that is stopped.
    Postponed,
}

#[derive(Default)]
struct Deferred {
    is_seated: bool,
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
            barred: FxHashMap::default(),
            stage: None,
            stuck: Cell::new(None),
        }
    }

    /// Serves `request`, which was parsed from `bytes`.
    #[inline]
    pub(super) fn on_request(
        &mut self,
        from: Peer,
        request: Request<'_>,
        bytes: &[u8],
        may_postpone: bool,
        roster: &mut Roster,
    ) -> Result<Service, Violation> {
        if !self.deferred.is_empty()
            && let Some(deferred) = self.deferred.get_mut(&from)
        {
            deferred.bytes += bytes.len();
            if deferred.bytes > MAX_DEFERRED || matches!(request, Request::Lock { .. }) {
                return Err(Violation("it sent too much behind a lock that it does not hold yet"));
            }
            deferred.messages.push(bytes.to_vec());
            return Ok(Service::Done);
        }
        let service = self.serve(from, request, may_postpone, roster);
        if matches!(request, Request::Lock { .. } | Request::Unlock) {
            self.grant_locks(roster);
        }
        Ok(service)
    }

    /// Who holds the lock, and who is queued for it.
    pub fn claims(&self, roster: &Roster) -> (Vec<Claim>, Vec<Claim>) {
        let claim = |(peer, kind)| (roster.pass(peer).is_none().then_some(peer), kind);
        let waiters = self.locks.waiters().map(|waiter| (waiter.peer, waiter.kind));
        (self.holders(roster).map(claim).collect(), waiters.map(claim).collect())
    }

    pub fn on_gone(&mut self, peer: Peer, roster: &mut Roster) {
        self.deferred.remove(&peer);
        self.barred.remove(&peer);
        self.take_stage(peer);
        let seat = roster.seat(peer).filter(|_| roster.has_lingered(peer).is_none());
        self.locks.forget(&self.control.lock, peer, roster.public(peer), seat);
        self.grant_locks(roster);
    }

    pub fn grant_locks(&mut self, roster: &mut Roster) {
        while let Some(grant) = self.locks.grant_next(&self.control.lock) {
            let signal = match grant.abandoned_by {
                Some(by) => Signal::Refused { answers: true, refusal: Refusal::Abandoned { by } },
                None => Signal::Answer { data: &[] },
            };
            self.answer_lock(grant.peer, signal, roster);
        }
    }

    /// Refuses `origin` the lock, unless it has been granted meanwhile.
    pub fn withdraw(&mut self, origin: Peer, roster: &mut Roster) {
        self.grant_locks(roster);
        let holder = self.holders(roster).next().map_or(roster.me, |(holder, _)| holder);
        self.refuse_lock(
            origin,
            Refusal::Locked { by: roster.public(holder), is_frozen: false },
            roster,
        );
    }

    /// See [`Protocol::review_locks`](super::Protocol::review_locks).
    pub fn review_lock(&mut self, patience: Duration, roster: &mut Roster) {
        // A holder that is gone may have released the word, and had no link to say so.
        self.grant_locks(roster);
        loop {
            let Some(first) = self.locks.waiters().next().map(|waiter| waiter.peer) else { return };
            let holders: Vec<_> = self.holders(roster).map(|(holder, _)| holder).collect();
            holders.iter().for_each(|&holder| roster.introduce(holder));
            let find = |is_so: &dyn Fn(Peer) -> bool| holders.iter().copied().find(|&it| is_so(it));
            if let Some(holder) = find(&|it| self.locks.yields(it) && roster.quiet(it) >= STALLED) {
                self.barred.insert(holder, Refusal::Overtaken);
                self.unlock(holder);
                self.grant_locks(roster);
            } else if let Some(by) = find(&|it| roster.has_lingered(it) > Some(patience)) {
                self.refuse_lock(first, Refusal::Locked { by, is_frozen: true }, roster);
            } else if let Some(by) = find(&|it| roster.has_finished(it)) {
                self.refuse_lock(first, Refusal::Forsaken { by: roster.public(by) }, roster);
            } else {
                return;
            }
        }
    }

    /// Refuses every later access. The lock is still handed out.
    pub fn revoke(&mut self) {
        self.exposed = Exposed::Fixed(Span::EMPTY);
        self.control.revoke();
    }

    fn unlock(&mut self, holder: Peer) {
        self.take_stage(holder);
        self.locks.release(&self.control.lock, holder);
    }

    fn take_stage(&mut self, origin: Peer) -> Option<Stage> {
        self.stage.take_if(|(writer, _)| *writer == origin).map(|(_, stage)| stage)
    }

    fn holders(&self, roster: &Roster) -> impl Iterator<Item = (Peer, LockKind)> {
        roster.peers().filter_map(|peer| {
            Some((peer, self.locks.held_by(&self.control.lock, peer, roster.seat(peer))?))
        })
    }

    fn refuse_lock(&mut self, origin: Peer, refusal: Refusal, roster: &mut Roster) {
        if self.locks.dequeue(&self.control.lock, origin) {
            // An origin that maps the word waits for the answer, and sends nothing behind it.
            if self.deferred.get(&origin).is_some_and(|deferred| !deferred.is_seated) {
                self.barred.insert(origin, refusal);
            }
            self.answer_lock(origin, Signal::Refused { answers: true, refusal }, roster);
            self.grant_locks(roster);
        }
    }

    fn answer_lock(&mut self, origin: Peer, signal: Signal<'_>, roster: &mut Roster) {
        roster.tell(origin, Message::Signal { window: self.window, signal });
        for bytes in self.deferred.remove(&origin).unwrap_or_default().messages {
            if let Some(Message::Request { request, .. }) = Message::parse(&bytes) {
                self.serve(origin, request, false, roster);
            }
        }
    }

    #[inline]
    fn hold_guard(&self, may_postpone: bool, roster: &mut Roster) -> Result<Held<'_>, Refusal> {
        let held = self.control.guard.try_hold(roster.me);
        held.map_or_else(|| self.wait_for_guard(may_postpone, roster), Ok)
    }

    /// If this fails with no verdict on the holder, the request is to be postponed.
    #[cold]
    fn wait_for_guard(&self, may_postpone: bool, roster: &mut Roster) -> Result<Held<'_>, Refusal> {
        let (guard, updater) = (&self.control.guard, &self.updater);
        // A timeout that the user has set bounds the wait by itself.
        let limit = (may_postpone && updater.patience.is_none()).then_some(BRIEF_WAIT);
        if let (Some(_), look @ (Some(holder), _)) = (limit, guard.look())
            && self.stuck.get() == Some(look)
            && !updater.fates.is_gone(holder)
        {
            return Err(Refusal::Guarded { by: holder });
        }
        updater.wait_for(guard, limit).map_err(|Stuck { holder, is_silent }| {
            if is_silent {
                updater.fates.note_gone(holder);
                roster.verdicts.push((holder, Stuck::CAUSE.into()));
            } else {
                self.stuck.set(Some(guard.look()));
                roster.introduce(holder);
            }
            Refusal::Guarded { by: holder }
        })
    }

    #[inline(always)]
    fn serve(
        &mut self,
        from: Peer,
        request: Request<'_>,
        may_postpone: bool,
        roster: &mut Roster,
    ) -> Service {
        match self.apply(from, request, may_postpone, roster) {
            Ok(()) => {}
            Err(Refusal::Guarded { by }) if !roster.is_doomed(by) => return Service::Postponed,
            Err(refusal) => {
                let refusal = if self.control.is_revoked() { Refusal::NoWindow } else { refusal };
                let signal = Signal::Refused { answers: request.expects_answer(), refusal };
                roster.tell(from, Message::Signal { window: self.window, signal });
            }
        }
        Service::Done
    }

    /// Data is copied into its answer at once, since a later request may end the epoch.
    #[inline(always)]
    fn apply(
        &mut self,
        from: Peer,
        request: Request<'_>,
        may_postpone: bool,
        roster: &mut Roster,
    ) -> Result<(), Refusal> {
        let answer = Message::Signal { window: self.window, signal: Signal::Answer { data: &[] } };
        if let Some(&refusal) = self.barred.get(&from) {
            if request != Request::Unlock {
                return Err(refusal);
            }
            self.barred.remove(&from);
        }
        match request {
            Request::PutBlock { offset, data } => {
                let block = self.exposed.admit_block(offset, data.len())?;
                // SAFETY: the block is admitted.
                unsafe { copy_bytes(data.as_ptr(), block, data.len()) };
            }
            Request::GetBlock { offset, len } => {
                let block = self.exposed.admit_block(offset, len.into())?;
                let data = roster.outbox.push(from, &answer, len.into());
                // SAFETY: the block is admitted.
                unsafe { copy_bytes(block, data.as_mut_ptr(), data.len()) };
            }
            Request::AccumulateBlock { reduction, fetch, offset, data } => {
                let (block, size) = (self.exposed.admit_block(offset, data.len())?, data.len());
                let held = self.hold_guard(may_postpone, roster)?;
                let previous = fetch.then(|| roster.outbox.push(from, &answer, size).as_mut_ptr());
                let update = Update { reduction, operand: data.as_ptr(), previous };
                // SAFETY: the block is admitted, and parsing found it to be whole elements.
                unsafe { held.update_block(block, size, update) };
            }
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
                let held = self.hold_guard(may_postpone, roster)?;
                let previous = fetch.then(|| roster.outbox.push(from, &answer, size).as_mut_ptr());
                let update = Update { reduction, operand: data.as_ptr(), previous };
                // SAFETY: the runs are admitted, and parsing found them to be whole elements
                // that match the data.
                unsafe { held.update_runs(base, runs.iter(), size, update) };
            }
            Request::CompareSwap { offset, values } => {
                let (expected, new) = values.split_at(values.len() / 2);
                let word = self.exposed.admit_block(offset, new.len())?;
                let held = self.hold_guard(may_postpone, roster)?;
                let previous = roster.outbox.push(from, &answer, new.len()).as_mut_ptr();
                // SAFETY: the word is admitted, and parsing found the values to be of one length.
                unsafe { held.compare_swap(word, expected, new, previous) };
            }
            // Delivering a message wakes every sleeper, watchers included.
            Request::Notify { counter } => drop(self.control.notify(counter)),
            Request::Flush => roster.tell(from, answer),
            Request::Lock { kind, seated, yields } => {
                let seat = roster.seat(from).filter(|_| seated);
                let is_guest = roster.pass(from).is_some();
                let waiter = Waiter { peer: from, kind, seat, is_guest, yields };
                self.locks.enqueue(&self.control.lock, waiter);
                self.deferred.insert(from, Deferred { is_seated: seated, ..Deferred::default() });
            }
            Request::Unlock => self.unlock(from),
            Request::Stage { offset, len } => {
                self.exposed.admit_block(offset, len)?;
                if !self.control.lock.is_writer(from) {
                    return Err(Refusal::Unstaged);
                }
                self.stage = None;
                self.stage = Some((from, Stage::new(offset, len)?));
                roster.tell(from, answer);
            }
            Request::Append { data } => match &mut self.stage {
                Some((writer, stage)) if *writer == from => stage.append(data)?,
                _ => return Err(Refusal::Unstaged),
            },
            Request::Commit => {
                let stage = self.take_stage(from).ok_or(Refusal::Unstaged)?;
                let (block, len) = (self.exposed.admit_block(stage.offset, stage.len)?, stage.len);
                // SAFETY: the block is admitted.
                unsafe { stage.commit(block) }?;
                if matches!(self.exposed, Exposed::Fixed(all) if all.len == len) {
                    self.locks.note_mended(&self.control.lock);
                }
                roster.tell(from, answer);
            }
        }
        Ok(())
    }
}
