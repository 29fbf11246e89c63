//! A rank as the target of a window: it applies commands and hands out its lock.

mod exposed;
mod lock_queue;
mod notices;
mod read_lease;
mod stage;

use std::cell::Cell;
use std::time::Duration;

pub use exposed::{Attached, Exposed};
pub use notices::{Notices, Notification};
pub use read_lease::{Prospect, ReadLease};
use rustc_hash::FxHashMap;

use self::lock_queue::{LockQueue, Waiter};
use self::read_lease::Member;
use self::stage::Stage;
use crate::control::{ControlRef, Held, LockKind, Stuck, Update, Updater};
use crate::datatype::{copy_bytes, gather, scatter};
use crate::peers::PeerTable;
use crate::thresholds::MAX_DEFERRED;
use crate::transport::{RemoteKey, Span, TransportKind};
use crate::wire::{Command, Lease, Message, Refusal, Signal, Violation};
use crate::{Context, Peer};

/// A holder that yields has stalled once it has let a heartbeat and then some pass.
const STALLED: Duration = Duration::from_secs(3);
/// How long the whole engine waits for a guard, before it goes on with other peers' messages.
const BRIEF_WAIT: Duration = Duration::from_millis(200);

/// A rank, or `None` for a guest, and the lock that it has or wants.
pub type Claim = (Option<Peer>, LockKind);

pub struct Target {
    window: Context,
    pub exposed: Exposed,
    pub control: ControlRef,
    /// Only a named window that belongs to no job takes any.
    pub notices: Option<Box<Notices>>,
    /// Only a large window has one.
    pub lease: Option<Box<ReadLease>>,
    /// To all of its memory, for the members that were not given them.
    pub keys: Vec<(TransportKind, RemoteKey)>,
    updater: Updater,
    locks: LockQueue,
    /// For each origin in the lock's queue, the commands that it has sent since.
    deferred: FxHashMap<Peer, Deferred>,
    /// The origins that were refused the lock and have yet to unlock, and why.
    barred: FxHashMap<Peer, Refusal>,
    /// That of the exclusive holder, so there is never more than one.
    stage: Option<(Peer, Stage)>,
    /// How the guard looked when its holder was last found stopped.
    stuck: Cell<Option<(Option<Peer>, u32)>>,
}

/// What has become of a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Done,
    /// Nothing has: it needs the guard, and a neighbour that has that is stopped.
    Postponed,
}

struct Deferred {
    /// The origin or the worker of its that has asked, and is to be answered.
    asker: Peer,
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
            notices: None,
            lease: None,
            keys: Vec::new(),
            updater,
            locks: LockQueue::default(),
            deferred: FxHashMap::default(),
            barred: FxHashMap::default(),
            stage: None,
            stuck: Cell::new(None),
        }
    }

    /// Serves `command`, which was parsed from `bytes`.
    #[inline(always)]
    pub fn on_command(
        &mut self,
        from: Peer,
        command: Command<'_>,
        bytes: &[u8],
        may_postpone: bool,
        peers: &mut PeerTable,
    ) -> Result<Service, Violation> {
        if !self.deferred.is_empty()
            && let Some(deferred) = self.deferred.get_mut(&from.without_worker())
        {
            deferred.bytes += bytes.len();
            if deferred.bytes > MAX_DEFERRED || matches!(command, Command::Lock { .. }) {
                return Err(Violation("it sent too much behind a lock that it does not hold yet"));
            }
            deferred.messages.push(bytes.to_vec());
            return Ok(Service::Done);
        }
        let service = self.serve(from, command, may_postpone, peers);
        if matches!(command, Command::Lock { .. } | Command::Unlock) {
            self.grant_locks(peers);
        }
        Ok(service)
    }

    /// Who holds the lock, and who is queued for it.
    pub fn claims(&self, peers: &PeerTable) -> (Vec<Claim>, Vec<Claim>) {
        let claim = |(peer, kind)| (peers.rights(peer).is_none().then_some(peer), kind);
        let waiters = self.locks.waiters().map(|waiter| (waiter.peer, waiter.kind));
        (self.holders(peers).map(claim).collect(), waiters.map(claim).collect())
    }

    /// The lock that a guest holds, and the one that it is queued for, with how long it has been.
    pub fn claims_of(&self, guest: Peer) -> (Option<LockKind>, Option<(LockKind, Duration)>) {
        let awaited = self.locks.waiter(guest).map(|waiter| (waiter.kind, waiter.waited));
        (self.locks.held_by(&self.control.lock, guest, None), awaited)
    }

    /// A guest asks for the lock, and its commands are served meanwhile.
    #[cold]
    pub fn on_claim(
        &mut self,
        from: Peer,
        claim: u32,
        kind: LockKind,
        peers: &mut PeerTable,
    ) -> Result<(), Violation> {
        let signal = match (self.claims_of(from), kind) {
            _ if peers.rights(from).is_none() => return Err(Violation("it claimed as a guest")),
            ((None, None), _) => {
                let waiter = Waiter { claim: Some(claim), ..Waiter::new(from, kind, true) };
                self.locks.enqueue(&self.control.lock, waiter);
                self.grant_locks(peers);
                if self.locks.waiter(from).is_none() {
                    return Ok(());
                }
                Signal::Queued { claim }
            }
            ((Some(LockKind::Shared), None), LockKind::Shared) => match self.locks.waiters().next()
            {
                Some(_) => Signal::Contended { claim },
                None => Signal::Granted { claim, is_torn: false },
            },
            _ => return Err(Violation("it claimed the lock twice")),
        };
        peers.tell(from, Message::Signal { window: self.window, signal });
        Ok(())
    }

    /// A guest gives up the lock, or its claim to it if it `is_unused`.
    #[cold]
    pub fn on_unclaim(
        &mut self,
        from: Peer,
        is_unused: bool,
        peers: &mut PeerTable,
    ) -> Result<(), Violation> {
        if self.deferred.contains_key(&from) {
            return Err(Violation("it took a lock command for a claim"));
        }
        if is_unused {
            self.locks.retract(&self.control.lock, from);
        }
        self.unlock(from);
        self.grant_locks(peers);
        Ok(())
    }

    pub fn on_gone(&mut self, peer: Peer, peers: &mut PeerTable) {
        self.deferred.remove(&peer);
        self.barred.remove(&peer);
        self.take_stage(peer);
        let seat = peers.seat(peer).filter(|_| peers.has_lingered(peer).is_none());
        self.locks.forget(&self.control.lock, peer, peers.public(peer), seat);
        self.with_lease(peers, |lease, member| lease.on_gone(peer, member));
        self.grant_locks(peers);
    }

    pub fn lease_prospect(&self) -> Prospect {
        self.lease.as_ref().map_or(Prospect::Unavailable, |lease| lease.prospect())
    }

    /// This rank's program holds the read lease now if it can, and otherwise as soon as that is granted.
    pub fn want_lease(&mut self, peers: &mut PeerTable) {
        self.with_lease(peers, ReadLease::want);
    }

    pub fn let_go_of_lease(&mut self, peers: &mut PeerTable) {
        self.with_lease(peers, ReadLease::let_go);
        self.grant_locks(peers);
    }

    #[cold]
    pub fn on_lease(&mut self, from: Peer, message: Lease, peers: &mut PeerTable) {
        self.with_lease(peers, |lease, member| lease.on_message(from, message, member));
        self.grant_locks(peers);
    }

    /// The size of the memory and its key on `transport`, unless it has been revoked.
    pub fn key(&self, transport: TransportKind) -> Option<(usize, &[u8])> {
        let Exposed::Fixed(memory) = self.exposed else { return None };
        let (_, key) = self.keys.iter().find(|(kind, _)| *kind == transport)?;
        Some((memory.len, &key.0))
    }

    pub fn grant_locks(&mut self, peers: &mut PeerTable) {
        while let Some(grant) = self.locks.grant_next(&self.control.lock) {
            let signal = match (grant.claim, grant.abandoned_by) {
                (Some(claim), by) => Signal::Granted { claim, is_torn: by.is_some() },
                (None, Some(by)) => {
                    Signal::Refused { answers: true, refusal: Refusal::Abandoned { by } }
                }
                (None, None) => Signal::Answer { data: &[] },
            };
            self.answer_lock(grant.peer, signal, peers);
        }
        if self.locks.is_leased() && self.locks.waiters().next().is_some() {
            self.with_lease(peers, ReadLease::recall);
        }
    }

    /// Refuses `origin` the lock, unless it has been granted meanwhile.
    pub fn withdraw(&mut self, origin: Peer, peers: &mut PeerTable) {
        self.grant_locks(peers);
        let refusal = match self.holders(peers).next().map(|(holder, _)| holder) {
            None if self.locks.is_leased() => Refusal::Leased,
            holder => {
                Refusal::Locked { by: peers.public(holder.unwrap_or(peers.me)), is_frozen: false }
            }
        };
        self.refuse_lock(origin, refusal, peers);
    }

    /// Watches those who keep others waiting for the lock, and turns away the waiters behind one that
    /// has finished, or has lingered for `patience`. It is called once in that time.
    pub fn review_lock(&mut self, patience: Duration, peers: &mut PeerTable) {
        self.locks.let_time_pass(patience);
        // A holder that is gone may have released the word, and had no link to say so.
        self.grant_locks(peers);
        loop {
            let Some(first) = self.locks.waiters().next().map(|waiter| waiter.peer) else { return };
            let holders: Vec<_> = self.holders(peers).map(|(holder, _)| holder).collect();
            holders.iter().for_each(|&holder| peers.introduce(holder));
            let find = |is_so: &dyn Fn(Peer) -> bool| holders.iter().copied().find(|&it| is_so(it));
            // One that has finished still gives the read lease back.
            let has_lock =
                |it| self.locks.held_by(&self.control.lock, it, peers.seat(it)).is_some();
            if let Some(holder) = find(&|it| self.locks.yields(it) && peers.quiet(it) >= STALLED) {
                self.barred.insert(holder, Refusal::Overtaken);
                self.unlock(holder);
                self.grant_locks(peers);
            } else if let Some(by) = find(&|it| peers.has_lingered(it) > Some(patience)) {
                self.refuse_lock(first, Refusal::Locked { by, is_frozen: true }, peers);
            } else if let Some(by) = find(&|it| peers.has_finished(it) && has_lock(it)) {
                self.refuse_lock(first, Refusal::Forsaken { by: peers.public(by) }, peers);
            } else {
                return;
            }
        }
    }

    /// Refuses every later access. The lock is still handed out.
    pub fn revoke(&mut self) {
        self.exposed = Exposed::Fixed(Span::EMPTY);
        self.keys.clear();
        self.control.revoke();
    }

    fn with_lease(
        &mut self,
        peers: &mut PeerTable,
        act: impl FnOnce(&mut ReadLease, &mut Member<'_>),
    ) {
        if let Some(lease) = &mut self.lease {
            act(lease, &mut Member { queue: &mut self.locks, word: &self.control.lock, peers });
        }
    }

    fn unlock(&mut self, holder: Peer) {
        self.take_stage(holder);
        self.locks.release(&self.control.lock, holder);
    }

    fn take_stage(&mut self, origin: Peer) -> Option<Stage> {
        self.stage.take_if(|(writer, _)| *writer == origin).map(|(_, stage)| stage)
    }

    fn holders(&self, peers: &PeerTable) -> impl Iterator<Item = (Peer, LockKind)> {
        let own = peers.known().filter_map(|peer| {
            Some((peer, self.locks.held_by(&self.control.lock, peer, peers.seat(peer))?))
        });
        let leased = self.lease.iter().flat_map(|lease| lease.holders(peers.me));
        own.chain(leased.map(|peer| (peer, LockKind::Shared)))
    }

    fn refuse_lock(&mut self, origin: Peer, refusal: Refusal, peers: &mut PeerTable) {
        let claim = self.locks.waiter(origin).and_then(|waiter| waiter.claim);
        if self.locks.dequeue(&self.control.lock, origin) {
            // An origin that maps the word waits for the answer, and sends nothing behind it.
            if self.deferred.get(&origin).is_some_and(|deferred| !deferred.is_seated) {
                self.barred.insert(origin, refusal);
            }
            let signal = match claim {
                Some(claim) => Signal::Denied { claim, refusal },
                None => Signal::Refused { answers: true, refusal },
            };
            self.answer_lock(origin, signal, peers);
            self.grant_locks(peers);
        }
    }

    fn answer_lock(&mut self, origin: Peer, signal: Signal<'_>, peers: &mut PeerTable) {
        let deferred = self.deferred.remove(&origin);
        let (asker, messages) = deferred.map_or((origin, Vec::new()), |it| (it.asker, it.messages));
        peers.tell(asker, Message::Signal { window: self.window, signal });
        for bytes in messages {
            if let Some(Message::Command { command, .. }) = Message::parse(&bytes) {
                self.serve(asker, command, false, peers);
            }
        }
    }

    #[inline]
    fn hold_guard(&self, may_postpone: bool, peers: &mut PeerTable) -> Result<Held<'_>, Refusal> {
        let held = self.control.guard.try_hold(peers.me);
        held.map_or_else(|| self.wait_for_guard(may_postpone, peers), Ok)
    }

    /// If this fails with no verdict on the holder, the command is to be postponed.
    #[cold]
    fn wait_for_guard(
        &self,
        may_postpone: bool,
        peers: &mut PeerTable,
    ) -> Result<Held<'_>, Refusal> {
        let (guard, updater) = (&self.control.guard, &self.updater);
        // A timeout that the user has set bounds the wait by itself.
        let limit = (may_postpone && updater.patience.is_none()).then_some(BRIEF_WAIT);
        if let (Some(_), look @ (Some(holder), _)) = (limit, guard.look())
            && self.stuck.get() == Some(look)
            && !updater.liveness.is_gone(holder)
        {
            return Err(Refusal::Guarded { by: holder });
        }
        updater.wait_for(guard, limit).map_err(|Stuck { holder, is_silent }| {
            if is_silent {
                updater.liveness.note_gone(holder);
                peers.verdicts.push((holder, Stuck::CAUSE.into()));
            } else {
                self.stuck.set(Some(guard.look()));
                peers.introduce(holder);
            }
            Refusal::Guarded { by: holder }
        })
    }

    #[inline(always)]
    fn serve(
        &mut self,
        from: Peer,
        command: Command<'_>,
        may_postpone: bool,
        peers: &mut PeerTable,
    ) -> Service {
        match self.apply(from, command, may_postpone, peers) {
            Ok(()) => {}
            Err(Refusal::Guarded { by }) if !peers.is_doomed(by) => return Service::Postponed,
            Err(refusal) => {
                let refusal = if self.control.is_revoked() { Refusal::NoWindow } else { refusal };
                let signal = Signal::Refused { answers: command.expects_answer(), refusal };
                peers.tell(from, Message::Signal { window: self.window, signal });
            }
        }
        Service::Done
    }

    #[inline(always)]
    fn apply(
        &mut self,
        from: Peer,
        command: Command<'_>,
        may_postpone: bool,
        peers: &mut PeerTable,
    ) -> Result<(), Refusal> {
        let answer = Message::Signal { window: self.window, signal: Signal::Answer { data: &[] } };
        // Any other command may change what an earlier get has asked for, or end its epoch.
        if !matches!(command, Command::GetBlock { .. }) {
            peers.outbox.settle_loans();
        }
        // A lock is a rank's, whichever of its workers takes or releases it.
        let origin = from.without_worker();
        if let Some(&refusal) = self.barred.get(&origin) {
            if command != Command::Unlock {
                return Err(refusal);
            }
            self.barred.remove(&origin);
        }
        match command {
            Command::PutBlock { offset, data } => {
                let block = self.exposed.admit_block(offset, data.len())?;
                // SAFETY: the block is admitted.
                unsafe { copy_bytes(data.as_ptr(), block, data.len()) };
            }
            Command::GetBlock { offset, len } => {
                let start = self.exposed.admit_block(offset, len.into())?;
                // SAFETY: the block is admitted, and loans end before a window can lose any memory.
                unsafe { peers.outbox.push_block(from, &answer, Span { start, len: len.into() }) };
            }
            Command::AccumulateBlock { reduction, fetch, offset, data } => {
                let (block, size) = (self.exposed.admit_block(offset, data.len())?, data.len());
                let held = self.hold_guard(may_postpone, peers)?;
                let previous = fetch.then(|| peers.outbox.push(from, &answer, size).as_mut_ptr());
                let update = Update { reduction, operand: data.as_ptr(), previous };
                // SAFETY: the block is admitted, and parsing found it to be whole elements.
                unsafe { held.update_block(block, size, update) };
            }
            Command::Put { runs, data } => {
                let base = self.exposed.admit(runs.iter())?;
                // SAFETY: the runs are admitted, and parsing matched them with the data.
                unsafe { scatter(data.as_ptr(), base, runs.iter()) };
            }
            Command::Get { runs } => {
                let base = self.exposed.admit(runs.iter())?;
                let data = peers.outbox.push(from, &answer, runs.size());
                // SAFETY: the runs are admitted, and `data` has their size.
                unsafe { gather(base, runs.iter(), data.as_mut_ptr()) };
            }
            Command::Accumulate { reduction, fetch, runs, data } => {
                let (base, size) = (self.exposed.admit(runs.iter())?, runs.size());
                let held = self.hold_guard(may_postpone, peers)?;
                let previous = fetch.then(|| peers.outbox.push(from, &answer, size).as_mut_ptr());
                let update = Update { reduction, operand: data.as_ptr(), previous };
                // SAFETY: the runs are admitted, and parsing found them to be whole elements
                // that match the data.
                unsafe { held.update_runs(base, runs.iter(), size, update) };
            }
            Command::CompareSwap { offset, values } => {
                let (expected, new) = values.split_at(values.len() / 2);
                let word = self.exposed.admit_block(offset, new.len())?;
                let held = self.hold_guard(may_postpone, peers)?;
                let previous = peers.outbox.push(from, &answer, new.len()).as_mut_ptr();
                // SAFETY: the word is admitted, and parsing found the values to be of one length.
                unsafe { held.compare_swap(word, expected, new, previous) };
            }
            // Delivering a message wakes every sleeper, watchers included.
            Command::Notify { counter } => drop(self.control.notify(counter)),
            Command::Flush => peers.tell(from, answer),
            Command::Notice { data } => {
                self.notices.as_mut().ok_or(Refusal::Deaf)?.add(from, data, peers)?;
                peers.tell(from, answer);
            }
            Command::Lock { kind, seated, yields } => {
                let seat = peers.seat(origin).filter(|_| seated);
                let is_guest = peers.rights(origin).is_some();
                let waiter = Waiter { seat, yields, ..Waiter::new(origin, kind, is_guest) };
                self.locks.enqueue(&self.control.lock, waiter);
                let deferred =
                    Deferred { asker: from, is_seated: seated, messages: Vec::new(), bytes: 0 };
                self.deferred.insert(origin, deferred);
            }
            Command::Unlock => self.unlock(origin),
            Command::Stage { offset, len } => {
                self.exposed.admit_block(offset, len)?;
                if !self.control.lock.is_writer(from) {
                    return Err(Refusal::Unstaged);
                }
                self.stage = None;
                self.stage = Some((from, Stage::new(offset, len)?));
                peers.tell(from, answer);
            }
            Command::Append { data } => match &mut self.stage {
                Some((writer, stage)) if *writer == from => stage.append(data)?,
                _ => return Err(Refusal::Unstaged),
            },
            Command::Commit => {
                let stage = self.take_stage(from).ok_or(Refusal::Unstaged)?;
                let (block, len) = (self.exposed.admit_block(stage.offset, stage.len)?, stage.len);
                // SAFETY: the block is admitted.
                unsafe { stage.commit(block) }?;
                if matches!(self.exposed, Exposed::Fixed(all) if all.len == len) {
                    self.locks.note_mended(&self.control.lock);
                }
                peers.tell(from, answer);
            }
        }
        Ok(())
    }
}
