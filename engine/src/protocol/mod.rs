//! What a rank does with each message. Nothing here does I/O, blocks or reads a clock: messages
//! come in through [`Protocol::receive`] and leave through the outbox.

pub mod introductions;
pub mod lookups;
mod postponed;
mod release;
mod revocation;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rustc_hash::{FxHashMap, FxHashSet};

use self::introductions::{Introduction, Introductions};
use self::lookups::{Journey, Lookups};
use self::postponed::Postponed;
use self::release::Releases;
use crate::completions::{Chore, Completions};
use crate::lanes::Inbox;
use crate::mailbox::{Content, Envelope, Mailbox};
use crate::origin::Origins;
use crate::peers::PeerTable;
use crate::target::{ReadLease, Service, Target};
use crate::transport::{RegionId, TransportKind};
use crate::wire::{Message, Refusal, Signal, Violation};
use crate::{Context, Error, Group, Peer, Result, error};

const MALFORMED: Violation = Violation("it sent a malformed message");

pub struct Protocol {
    pub peers: PeerTable,
    pub completions: Completions,
    pub origins: Origins,
    pub mailbox: Mailbox,
    pub windows: Windows,
    pub releases: Releases,
    /// A rank of a small job has every address from the start.
    pub lookups: Option<Box<Lookups>>,
    pub introductions: Introductions,
    /// How many messages have come.
    pub received: u64,
    /// What reclaimed windows held, for the engine to give back.
    pub reclaimed: Vec<Holdings>,
    /// The memory of reclaimed windows, and their members, of which one may still write to it.
    quarantined: Vec<(Group, Holdings)>,
    postponed: Postponed,
    /// The communicators that have been revoked.
    void: FxHashSet<u64>,
}

/// The windows that this rank serves.
#[derive(Default)]
pub struct Windows {
    served: FxHashMap<Context, Served>,
    /// What bounds this rank's waits on each. A rank's workers share it.
    pub(crate) timeouts: Arc<RwLock<FxHashMap<Context, Duration>>>,
}

pub struct Served {
    pub target: Target,
    pub holdings: Holdings,
}

/// What must last until no rank can reach the window.
#[derive(Default)]
pub struct Holdings {
    pub regions: Vec<(TransportKind, RegionId)>,
    pub memory: Vec<Box<dyn Send>>,
}

impl Holdings {
    /// The registrations, without the memory.
    pub fn take_regions(&mut self) -> Self {
        Self { regions: std::mem::take(&mut self.regions), memory: Vec::new() }
    }
}

impl Windows {
    pub fn get(&mut self, window: Context) -> Result<&mut Served> {
        self.served.get_mut(&window).ok_or_else(|| error!(Win, "the window has been freed"))
    }

    pub fn timeout(&self, window: Context) -> Option<Duration> {
        self.timeouts.read().get(&window).copied()
    }

    pub fn set_timeout(&mut self, window: Context, timeout: Option<Duration>) {
        let mut timeouts = self.timeouts.write();
        match timeout.filter(|_| self.served.contains_key(&window)) {
            Some(timeout) => timeouts.insert(window, timeout),
            None => timeouts.remove(&window),
        };
    }
}

impl Protocol {
    pub fn new(peers: PeerTable) -> Self {
        Self {
            peers,
            completions: Completions::default(),
            origins: Origins::default(),
            mailbox: Mailbox::default(),
            windows: Windows::default(),
            releases: Releases::default(),
            lookups: None,
            introductions: Introductions::default(),
            received: 0,
            reclaimed: Vec::new(),
            quarantined: Vec::new(),
            postponed: Postponed::default(),
            void: FxHashSet::default(),
        }
    }

    pub fn open_window(&mut self, window: Context, members: Group, served: Served) {
        self.windows.served.insert(window, served);
        self.releases.open(window, members);
    }

    /// Stops serving a window at once.
    pub fn close_window(&mut self, window: Context) -> Option<Holdings> {
        self.releases.close(window);
        self.origins.close(window);
        self.windows.set_timeout(window, None);
        self.windows.served.remove(&window).map(|served| served.holdings)
    }

    /// Stops serving every window.
    pub fn close_all(&mut self) -> Vec<Holdings> {
        self.releases = Releases::default();
        let quarantined = self.quarantined.drain(..).map(|(_, holdings)| holdings);
        self.windows.served.drain().map(|(_, served)| served.holdings).chain(quarantined).collect()
    }

    #[inline(always)]
    pub fn receive(&mut self, from: Peer, bytes: &[u8]) -> Result<(), Violation> {
        match bytes.first() {
            _ if !self.peers.is_familiar(from) || !self.postponed.is_empty() => {}
            Some(&Message::EAGER) => {
                return self.receive_familiar::<{ Message::EAGER }>(from, bytes);
            }
            Some(&Message::COMMAND) => {
                return self.receive_familiar::<{ Message::COMMAND }>(from, bytes);
            }
            Some(&Message::SIGNAL) => {
                return self.receive_familiar::<{ Message::SIGNAL }>(from, bytes);
            }
            _ => {}
        }
        self.receive_any(from, bytes)
    }

    /// With the message's `TAG` known, the compiler keeps only that kind's parser and handler.
    #[inline(never)]
    fn receive_familiar<const TAG: u8>(
        &mut self,
        from: Peer,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        self.peers.hear(from);
        self.received += 1;
        let message = Message::parse_as(TAG, &bytes[1..]).ok_or(MALFORMED)?;
        match self.dispatch(from, message, bytes, true)? {
            Service::Done => Ok(()),
            Service::Postponed => self.postpone(from, bytes),
        }
    }

    #[inline(never)]
    fn receive_any(&mut self, from: Peer, bytes: &[u8]) -> Result<(), Violation> {
        let peers = &mut self.peers;
        if peers.is_gone(from) {
            return Ok(());
        }
        peers.hear(from);
        self.received += 1;
        let message = Message::parse(bytes).ok_or(MALFORMED)?;
        let message = match peers.rights(from) {
            Some(rights) => {
                rights.check(from, &message, peers).map(|()| rights.translate(message))?
            }
            None => message,
        };
        if self.postponed.holds_up(from, &message)
            || self.dispatch(from, message, bytes, true)? == Service::Postponed
        {
            self.postpone(from, bytes)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn dispatch(
        &mut self,
        from: Peer,
        message: Message<'_>,
        bytes: &[u8],
        may_postpone: bool,
    ) -> Result<Service, Violation> {
        let Self { peers, completions, mailbox, .. } = self;
        // A signal may end the epoch of an earlier get, and a message may be received into its memory.
        if !matches!(message, Message::Command { .. }) {
            peers.outbox.settle_loans();
        }
        match message {
            Message::Command { window, command } => match self.windows.served.get_mut(&window) {
                Some(served) => {
                    return served.target.on_command(from, command, bytes, may_postpone, peers);
                }
                None => {
                    let signal = Signal::Refused {
                        answers: command.expects_answer(),
                        refusal: Refusal::NoWindow,
                    };
                    peers.tell(from, Message::Signal { window, signal });
                }
            },
            Message::Signal { window, signal } => self.on_signal(from, window, signal)?,
            Message::Eager { context, tag, data } => {
                let envelope = Envelope { context, source: from, tag, len: data.len() };
                mailbox.on_eager(envelope, data, peers, completions);
                self.discard_if_void(context);
            }
            Message::ReadyToSend { context, tag, len, send, key } => {
                let (envelope, send) = (Envelope { context, source: from, tag, len }, Some(send));
                mailbox.on_message(envelope, Content { send, bytes: key }, peers, completions);
            }
            Message::ClearToSend { send, len } => {
                mailbox.on_clear_to_send(from, send, len, completions)?
            }
            Message::Data { send, data } => mailbox.on_data(from, send, data, completions)?,
            Message::Recall { send } => self.on_recall(from, send),
            Message::Recalled { send } => mailbox.on_recalled(from, send, completions)?,
            Message::Credit { amount } => mailbox.on_credit(from, amount)?,
            Message::Nudge => {}
            Message::Heartbeat => peers.tell(from, Message::Nudge),
            Message::Lost { peer } => peers.note_report(from, peer),
            Message::Regrouping { meeting } => peers.note_regrouping(from, meeting),
            Message::Keeping { window } => peers.note_keeping(from, window),
            Message::Revoked { window } => peers.note_revoked(from, window),
            Message::Void { communicator } => self.revoke(communicator),
            Message::Abort { by, status } => peers.aborted = Some((by, status)),
            Message::Finished => peers.note_finished(from),
            Message::Released { context, lost } => {
                self.releases.on_released(context, from, lost, peers)
            }
            Message::Reclaim { context, lost } => self.reclaim(context, from, lost),
            Message::Address { errand, attempt, of, to, address } => {
                let lookups =
                    self.lookups.as_mut().ok_or(Violation("it sent an address unasked"))?;
                lookups.on_address(from, Journey { errand, attempt, of, to }, address, peers)?
            }
            Message::Worker { number, address } | Message::Welcome { number, address } => {
                let is_answer = matches!(message, Message::Welcome { .. });
                let introduction =
                    Introduction { from, number, address: address.into(), is_answer };
                self.introductions.on_message(introduction, peers.me)?
            }
        }
        Ok(Service::Done)
    }

    /// No more messages are taken from `peer`, and calls that depend on it fail with `why`.
    /// If it `lingers`, what it holds through a mapping stays its own until it is
    /// [buried](Self::bury).
    pub fn lose(&mut self, peer: Peer, why: Error, lingers: bool) {
        self.note_gone(peer, why, lingers);
        self.postponed.forget(peer);
        self.windows
            .served
            .values_mut()
            .for_each(|served| served.target.on_gone(peer, &mut self.peers));
        self.releases.on_gone(&mut self.peers);
    }

    /// No more messages are taken from a worker. The locks that it has asked for are its rank's, and stay.
    pub fn lose_worker(&mut self, worker: Peer, why: Error) {
        self.peers.note_gone(worker, why, false);
        self.postponed.forget(worker);
    }

    /// Ends all that this rank has under way with any rank, and fails what it starts later.
    pub fn leave(&mut self, why: &Error) {
        let mut ranks = BTreeSet::from_iter(self.peers.known().chain(self.completions.awaited()));
        ranks.retain(|&peer| self.peers.rights(peer).is_none());
        ranks.into_iter().for_each(|peer| self.note_gone(peer, why.clone(), false));
        for worker in std::mem::take(&mut self.introductions.met) {
            self.lose_worker(worker, why.clone());
        }
        self.peers.note_strangers_gone(why.clone());
    }

    /// Ends all that this rank has under way with `peer`.
    fn note_gone(&mut self, peer: Peer, why: Error, lingers: bool) {
        self.mailbox.forget(peer);
        self.completions.fail_all(peer, &why);
        self.peers.note_gone(peer, why, lingers);
    }

    /// The process of a peer that lingered has ended.
    pub fn bury(&mut self, peer: Peer) {
        self.peers.note_ended(peer);
        self.windows
            .served
            .values_mut()
            .for_each(|served| served.target.on_gone(peer, &mut self.peers));
        self.lift_quarantine();
    }

    /// This rank's program has ended, and with it every use of its windows and of the job.
    pub fn finish(&mut self) {
        self.peers.finish();
        self.windows.served.values_mut().for_each(|it| it.target.let_go_of_lease(&mut self.peers));
        self.releases.release_all(&mut self.peers);
    }

    /// See [`Target::review_lock`].
    pub fn review_locks(&mut self, patience: Duration) {
        for served in self.windows.served.values_mut() {
            served.target.review_lock(patience, &mut self.peers);
        }
    }

    fn reclaim(&mut self, context: Context, from: Peer, lost: &[u8]) {
        let members = self.releases.on_reclaim(context, from, lost, &mut self.peers);
        let Some(members) = members else { return };
        let Some(mut holdings) = self.close_window(context) else { return };
        self.reclaimed.push(holdings.take_regions());
        self.quarantined.push((members, holdings));
        self.lift_quarantine();
    }

    pub fn lift_quarantine(&mut self) {
        let lingers =
            |&peer: &Peer| self.peers.has_lingered(peer).is_some() || self.peers.is_doomed(peer);
        let safe =
            self.quarantined.extract_if(.., |(members, _)| !members.peers().iter().any(lingers));
        self.reclaimed.extend(safe.map(|(_, holdings)| holdings));
    }

    #[inline(always)]
    fn on_signal(
        &mut self,
        from: Peer,
        window: Context,
        signal: Signal<'_>,
    ) -> Result<(), Violation> {
        let Self { peers, completions, origins, windows, .. } = self;
        // A worker has origins, and serves no window.
        if let Signal::Answer { data } = signal
            && let Some(origin) = origins.find(window, from)
        {
            return origin.ledger.on_answer(data);
        }
        if let Signal::Refused { answers, refusal } = signal
            && let Some(origin) = origins.find(window, from)
        {
            if let Refusal::Abandoned { by }
            | Refusal::Locked { by, is_frozen: true }
            | Refusal::Guarded { by } = refusal
            {
                peers.note_told(by);
            }
            return origin.ledger.on_refused(peers.public(from), answers, refusal, completions);
        }
        let (Some(Served { target, .. }), false) =
            (windows.served.get_mut(&window), signal.needs_no_window())
        else {
            self.on_windowless_signal(from, window, signal);
            return Ok(());
        };
        let unasked = Violation("it sent an answer unasked");
        match signal {
            Signal::Answer { .. } | Signal::Refused { .. } => return Err(unasked),
            Signal::Claim { claim, kind } => target.on_claim(from, claim, kind, peers)?,
            Signal::Unclaim | Signal::Retract => {
                target.on_unclaim(from, signal == Signal::Retract, peers)?
            }
            Signal::Granted { .. }
            | Signal::Denied { .. }
            | Signal::Contended { .. }
            | Signal::Queued { .. } => {
                origins.claims_at(window, from).ok_or(unasked)?.on_signal(signal, completions)?
            }
            Signal::Report { figures } => peers.on_report(from, figures)?,
            Signal::LockFreed => target.grant_locks(peers),
            Signal::KeyReturned { start } => {
                target
                    .exposed
                    .attached()
                    .into_iter()
                    .for_each(|it| it.on_key_returned(from, start));
            }
            Signal::AskKey { .. } | Signal::AskWindowKey { .. } => {}
            Signal::Key { .. } | Signal::RecallKey { .. } => {}
            Signal::Lease { message } => target.on_lease(from, message, peers),
            Signal::Withdraw => target.withdraw(from.without_worker(), peers),
            // Delivering a message wakes every sleeper, watchers included.
            Signal::Sync { counter, rank } => {
                let signalled = target.control.signal(rank as usize, counter);
                signalled
                    .ok_or(Violation("it signalled as a rank that the window does not have"))?;
            }
        }
        Ok(())
    }

    /// The sender waits for its answer, so it gets one even if the window is gone.
    #[cold]
    fn on_windowless_signal(&mut self, from: Peer, window: Context, signal: Signal<'_>) {
        let Self { peers, origins, windows, .. } = self;
        let signal = match signal {
            Signal::AskKey { offset, is_neighbour } => {
                let attached =
                    windows.served.get_mut(&window).and_then(|it| it.target.exposed.attached());
                let lent = attached.and_then(|it| match is_neighbour {
                    true => it.lend_near_key(offset),
                    false => it.lend_key(from, offset),
                });
                let (start, len, key) = lent.unwrap_or_default();
                Signal::Key { start, len, key }
            }
            Signal::AskWindowKey { is_for_verbs } => {
                let kind = if is_for_verbs { TransportKind::Rdma } else { TransportKind::Tcp };
                let (len, key) = windows
                    .served
                    .get(&window)
                    .and_then(|it| it.target.key(kind))
                    .unwrap_or_default();
                Signal::Key { start: 0, len, key }
            }
            Signal::Lease { message } => match ReadLease::answer_without_window(message) {
                Some(message) => Signal::Lease { message },
                None => return,
            },
            Signal::RecallKey { start } if !origins.recall_key(window, from, start) => {
                Signal::KeyReturned { start }
            }
            Signal::Key { start, len, key } => {
                return origins
                    .find(window, from)
                    .into_iter()
                    .for_each(|it| it.ledger.leases.on_key(start, len, key));
            }
            _ => return,
        };
        peers.tell(from, Message::Signal { window, signal });
    }
}

impl Inbox for Protocol {
    #[inline]
    fn peers(&mut self) -> &mut PeerTable {
        &mut self.peers
    }

    #[inline]
    fn receive(&mut self, from: Peer, bytes: &[u8]) -> Result<(), Violation> {
        Protocol::receive(self, from, bytes)
    }

    fn discard(&mut self, garbage: Box<dyn Send>) {
        self.completions.chores.push(Chore::Drop(garbage));
    }
}
