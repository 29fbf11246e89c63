//! What a rank does with each message. Nothing here does I/O, blocks or reads a clock: messages
//! come in through [`Protocol::receive`] and leave through the outbox.

mod exposed;
mod lock_queue;
mod mailbox;
mod origin;
mod outbox;
mod pass;
mod postponed;
mod refusals;
mod release;
mod roster;
mod stage;
mod target;
#[cfg(test)]
mod tests;

use std::time::Duration;

use rustc_hash::FxHashMap;

pub(crate) use exposed::{Attached, Exposed};
use mailbox::Content;
pub use mailbox::SendMode;
pub(crate) use mailbox::{Address, Carrier, Envelope, Mailbox, Pattern, Progress, TransferId};
pub(crate) use origin::{Destination, Mark, Origin, Unflushed};
pub(crate) use pass::Pass;
use postponed::Postponed;
pub(crate) use refusals::Outcome;
use release::Releases;
pub use roster::unreported;
pub(crate) use roster::{Need, Needs, Regrouping, Roster};
use target::Service;
pub(crate) use target::Target;

use crate::transport::{RegionId, TransportKind};
use crate::wire::{Message, Refusal, Signal};
use crate::{Context, Error, Group, Peer, Result, error};

/// How a peer broke the protocol. It is then treated as gone.
#[derive(Debug)]
pub(crate) struct Violation(pub &'static str);

pub(crate) struct Protocol {
    pub roster: Roster,
    pub mailbox: Mailbox,
    pub windows: Windows,
    pub releases: Releases,
    /// How many messages have come.
    pub received: u64,
    /// What reclaimed windows held, for the engine to give back.
    pub reclaimed: Vec<Holdings>,
    /// The memory of reclaimed windows, and their members, of which one may still write to it.
    quarantined: Vec<(Group, Holdings)>,
    postponed: Postponed,
}

#[derive(Default)]
pub(crate) struct Windows(FxHashMap<Context, WindowState>);

pub(crate) struct WindowState {
    pub target: Target,
    pub origins: FxHashMap<Peer, Origin>,
    pub holdings: Holdings,
}

/// What must last until no rank can reach the window.
#[derive(Default)]
pub(crate) struct Holdings {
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
    #[inline(always)]
    pub fn get(&mut self, window: Context) -> Result<&mut WindowState> {
        self.0.get_mut(&window).ok_or_else(|| error!(Win, "the window has been freed"))
    }

    /// The state of an origin that has ever been used.
    #[inline(always)]
    pub fn find(&mut self, window: Context, target: Peer) -> Option<&mut Origin> {
        self.0.get_mut(&window)?.origins.get_mut(&target)
    }

    /// The target of every origin that has ever been used.
    pub fn accessed(&self) -> impl Iterator<Item = Peer> {
        self.0.values().flat_map(|window| window.origins.keys().copied())
    }

    #[inline(always)]
    pub fn origin(&mut self, window: Context, target: Peer) -> Result<&mut Origin> {
        Ok(self.get(window)?.origins.entry(target).or_default())
    }
}

impl Protocol {
    pub fn new(roster: Roster) -> Self {
        let (mailbox, windows, releases, reclaimed, quarantined, postponed) = Default::default();
        Self { roster, mailbox, windows, releases, received: 0, reclaimed, quarantined, postponed }
    }

    pub fn open_window(
        &mut self,
        window: Context,
        members: Group,
        target: Target,
        holdings: Holdings,
    ) {
        self.windows
            .0
            .insert(window, WindowState { target, origins: FxHashMap::default(), holdings });
        self.releases.open(window, members);
    }

    /// Stops serving a window at once.
    pub fn close_window(&mut self, window: Context) -> Option<Holdings> {
        self.releases.close(window);
        self.windows.0.remove(&window).map(|state| state.holdings)
    }

    /// Stops serving every window.
    pub fn close_all(&mut self) -> Vec<Holdings> {
        self.releases = Releases::default();
        let quarantined = self.quarantined.drain(..).map(|(_, holdings)| holdings);
        self.windows.0.drain().map(|(_, state)| state.holdings).chain(quarantined).collect()
    }

    #[inline]
    pub fn receive(&mut self, from: Peer, bytes: &[u8]) -> Result<(), Violation> {
        let roster = &mut self.roster;
        if roster.is_gone(from) {
            return Ok(());
        }
        roster.hear(from);
        self.received += 1;
        let message = Message::parse(bytes).ok_or(Violation("it sent a malformed message"))?;
        if let Some(pass) = roster.pass(from)
            && !pass.admits(from, &message, roster)?
        {
            return Ok(());
        }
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
        let roster = &mut self.roster;
        match message {
            Message::Request { window, request } => match self.windows.0.get_mut(&window) {
                Some(state) => {
                    return state.target.on_request(from, request, bytes, may_postpone, roster);
                }
                None => {
                    let signal = Signal::Refused {
                        answers: request.expects_answer(),
                        refusal: Refusal::NoWindow,
                    };
                    roster.tell(from, Message::Signal { window, signal });
                }
            },
            Message::Signal { window, signal } => {
                if let Some(state) = self.windows.0.get_mut(&window) {
                    state.on_signal(from, signal, roster)?;
                }
            }
            Message::Eager { context, tag, data } => {
                let envelope = Envelope { context, source: from, tag, len: data.len() };
                self.mailbox.on_message(envelope, Content::Whole(data), roster);
            }
            Message::Offer { context, tag, len, send } => {
                let envelope = Envelope { context, source: from, tag, len };
                self.mailbox.on_message(envelope, Content::Offered { send }, roster);
            }
            Message::Accept { send, receive, len } => {
                self.mailbox.on_accept(from, send, receive, len)?
            }
            Message::Data { receive, data } => self.mailbox.on_data(from, receive, data)?,
            Message::Credit { amount } => self.mailbox.on_credit(from, amount)?,
            Message::Nudge => {}
            Message::Probe => roster.tell(from, Message::Nudge),
            Message::Lost { peer } => roster.note_report(from, peer),
            Message::Regrouping { meeting } => roster.note_regrouping(from, meeting),
            Message::Keeping { window } => roster.note_keeping(from, window),
            Message::Abort { status } => roster.aborted = Some((from, status)),
            Message::Finished => roster.note_finished(from),
            Message::Released { context } => self.releases.on_released(context, from, roster),
            Message::Reclaim { context, lost } => self.reclaim(context, from, lost),
        }
        Ok(Service::Done)
    }

    /// No more messages are taken from `peer`, and calls that depend on it fail with `why`.
    /// If it `lingers`, what it holds through a mapping stays its own until it is
    /// [buried](Self::bury).
    pub fn lose(&mut self, peer: Peer, why: Error, lingers: bool) {
        self.roster.note_gone(peer, why, lingers);
        self.postponed.forget(peer);
        self.windows.0.values_mut().for_each(|state| state.target.on_gone(peer, &mut self.roster));
        self.releases.on_gone(peer, &mut self.roster);
    }

    /// The process of a peer that lingered has ended.
    pub fn bury(&mut self, peer: Peer) {
        self.roster.note_ended(peer);
        self.windows.0.values_mut().for_each(|state| state.target.on_gone(peer, &mut self.roster));
        self.lift_quarantine();
    }

    /// Watches those who keep others waiting for a lock, and turns away the waiters behind one that
    /// has finished, or has lingered for `patience`.
    pub fn review_locks(&mut self, patience: Duration) {
        for state in self.windows.0.values_mut() {
            state.target.review_lock(patience, &mut self.roster);
        }
    }

    fn reclaim(&mut self, context: Context, from: Peer, lost: &[u8]) {
        let members = self.releases.on_reclaim(context, from, lost, &mut self.roster);
        let Some(members) = members else { return };
        let Some(WindowState { mut holdings, .. }) = self.windows.0.remove(&context) else {
            return;
        };
        self.reclaimed.push(holdings.take_regions());
        self.quarantined.push((members, holdings));
        self.lift_quarantine();
    }

    pub fn lift_quarantine(&mut self) {
        let lingers =
            |&peer: &Peer| self.roster.has_lingered(peer).is_some() || self.roster.is_doomed(peer);
        let safe =
            self.quarantined.extract_if(.., |(members, _)| !members.peers().iter().any(lingers));
        self.reclaimed.extend(safe.map(|(_, holdings)| holdings));
    }
}

impl WindowState {
    #[inline]
    fn on_signal(
        &mut self,
        from: Peer,
        signal: Signal<'_>,
        roster: &mut Roster,
    ) -> Result<(), Violation> {
        match signal {
            Signal::Answer { data } => self.origins.entry(from).or_default().on_answer(data)?,
            Signal::Refused { answers, refusal } => {
                if let Refusal::Abandoned { by }
                | Refusal::Locked { by, is_frozen: true }
                | Refusal::Guarded { by } = refusal
                {
                    roster.note_told(by);
                }
                self.origins.entry(from).or_default().on_refused(from, answers, refusal)?;
            }
            Signal::LockFreed => self.target.grant_locks(roster),
            Signal::Withdraw => self.target.withdraw(from, roster),
            // Delivering a message wakes every sleeper, watchers included.
            Signal::Beacon { beacon, rank } => {
                let lit = self.target.control.light(rank as usize, beacon);
                lit.ok_or(Violation("it signalled as a rank that the window does not have"))?;
            }
        }
        Ok(())
    }
}
