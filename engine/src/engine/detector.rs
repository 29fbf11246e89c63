//! The failure detector: finding out that a peer is gone, and spreading the word.
//!
//! A broken link or the coordinator shows that a process has ended. Whoever loses a peer tells its
//! acquaintances and the coordinator, so that the job agrees on it and nobody is left waiting for a
//! rank that has itself given up.

use std::time::{Duration, Instant};

use super::halting::Limits;
use super::heartbeat::Heartbeat;
use super::{Engine, State};
use crate::time::Patience;
use crate::transport::LAST_POLLS;
use crate::wait::Meeting;
use crate::wire::Message;
use crate::{Peer, error};

const LONGEST_TICK: Duration = Duration::from_millis(250);

pub(super) struct Detector {
    pub heartbeat: Heartbeat,
    pub limits: Limits,
    tick: Duration,
    last_tick: Instant,
    /// When the futures are to look at their deadlines.
    alarm: Option<Instant>,
    /// Peers whose links broke, and when. Mostly the coordinator has told everybody a tick later.
    untold: Vec<(Peer, Instant)>,
}

/// How this rank knows that a peer is gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    BrokenLink,
    /// This rank has given up on it, or another has.
    Verdict,
    Coordinator,
}

impl Detector {
    pub fn new(patience: Patience, now: Instant) -> Self {
        let timeout = patience.timeout();
        let tick = timeout.map_or(LONGEST_TICK, |timeout| LONGEST_TICK.min(timeout / 16));
        let tick = tick.max(Duration::from_millis(1));
        Self {
            heartbeat: Heartbeat::new(patience),
            limits: Limits::default(),
            tick,
            last_tick: now,
            alarm: None,
            untold: Vec::new(),
        }
    }

    pub fn next_tick(&self) -> Instant {
        self.alarm
            .into_iter()
            .chain(self.limits.next)
            .fold(self.last_tick + self.tick, Instant::min)
    }

    pub fn set_alarm(&mut self, at: Instant) {
        self.alarm = Some(self.alarm.map_or(at, |alarm| alarm.min(at)));
    }
}

impl Engine {
    /// The coordinator says that the process of `peer` has ended.
    pub fn note_ended(&self, peer: Peer, cause: &str) {
        if peer != self.me {
            // First, since whoever has the engine's lock may be waiting for a guard of that peer.
            self.updater.liveness.note_ended(peer);
            self.note_expelled(peer, cause);
        }
    }

    /// The coordinator says that `peer` is out of the job, though its process may live.
    pub fn note_expelled(&self, peer: Peer, cause: &str) {
        if peer != self.me && peer.index() < self.routes.ranks() {
            let state = &mut self.lock();
            self.cut_off(state, peer, cause, Evidence::Coordinator);
            state.detector.untold.retain(|&(untold, _)| untold != peer);
            self.bury_the_ended(state);
            self.drive(state);
        }
    }

    /// Whether `peer` has been found gone.
    pub fn is_gone(&self, peer: Peer) -> bool {
        self.lock().protocol.peers.is_gone(peer)
    }

    /// Gives up on `peer`. What it sent before is still delivered if it has arrived.
    pub fn cut_off(&self, state: &mut State, peer: Peer, cause: &str, evidence: Evidence) {
        for _ in 0..LAST_POLLS {
            if !state.protocol.peers.is_gone(peer) {
                self.drive(state);
            }
        }
        self.lose(state, peer, cause, evidence);
    }

    /// Tells the coordinator of every loss that it may not know of, and gives those.
    pub fn report_losses(&self) -> Vec<Peer> {
        let state = &mut self.lock();
        let untold: Vec<_> = state.detector.untold.drain(..).map(|(peer, _)| peer).collect();
        untold.iter().for_each(|&peer| self.announce(state, peer));
        self.push(state);
        untold
    }

    /// Acts on what the transports and the protocol have found.
    #[cold]
    pub(super) fn count_losses(&self, state: &mut State) {
        if let Some((by, status)) = state.protocol.peers.aborted {
            self.on_abort(state, by, status);
        }
        while let Some((peer, cause)) = state.protocol.peers.verdicts.pop() {
            self.lose(state, peer, &cause, Evidence::Verdict);
        }
        while let Some((peer, cause)) = state.lanes.broken.pop() {
            self.lose(state, peer, &cause, Evidence::BrokenLink);
        }
        state.protocol.lift_quarantine();
    }

    /// Does what is due by the clock, after a poll, and says whether that may have ended a wait.
    #[cold]
    pub(super) fn look_at_peers(&self, state: &mut State) -> bool {
        let now = self.now();
        if state.detector.limits.next.is_some_and(|next| next <= now) {
            self.enforce_limits(state, now);
            return true;
        }
        let Detector { tick, last_tick, alarm, .. } = &mut state.detector;
        if alarm.take_if(|alarm| *alarm <= now).is_some() {
            state.protocol.completions.wake_all();
        }
        if now < *last_tick + *tick {
            return false;
        }
        // A late tick means that this rank was not listening, which is not its peers' fault.
        let passed = (now - std::mem::replace(last_tick, now)).min(2 * *tick);
        let tick = *tick;

        let has_news = state.lanes.tick(passed, &mut state.protocol);
        if has_news {
            self.count_losses(state);
            self.note_work(state);
        }
        self.bury_the_ended(state);
        let is_due = |&mut (_, since): &mut (Peer, Instant)| now >= since + tick;
        for (peer, _) in state.detector.untold.extract_if(.., is_due).collect::<Vec<_>>() {
            self.announce(state, peer);
        }
        state.protocol.peers.let_time_pass(passed);
        state.protocol.review_locks(tick);
        let peers = &mut state.protocol.peers;
        for peer in peers.visits() {
            let origins = &mut state.protocol.origins;
            peers.age_transfers(peer, passed, |window| origins.find(window, peer)?.oldest_place());
            peers.report_to(peer);
        }
        let has_resumed = state.protocol.resume_postponed();
        // A worker leaves the watching to its rank's engine, whose acquaintances all its targets are.
        if self.parent.is_none() {
            self.watch_the_awaited(state);
        }
        self.repeat_lookups(state);
        self.return_credit_for_workers(state);
        let lost = self.check_heartbeats(state, passed, tick);
        let has_lost = !lost.is_empty();
        lost.into_iter()
            .for_each(|(peer, cause)| self.lose(state, peer, &cause, Evidence::Verdict));
        let has_moved = state.push() || has_resumed;
        if has_moved {
            self.note_work(state);
        }
        has_news || has_lost || has_moved
    }

    /// Acquaintances are watched in any case. A wait that any rank could hold up watches only the
    /// next one, and so a ring of waiters watches all.
    fn watch_the_awaited(&self, State { protocol, waits, .. }: &mut State) {
        protocol.origins.all_used().for_each(|peer| protocol.peers.meet(peer));
        protocol.releases.watch_the_awaited(&mut protocol.peers);
        for wait in waits.iter().filter(|wait| self.now() - wait.since >= LONGEST_TICK) {
            let everyone = wait.members.clone().unwrap_or_else(|| self.everyone());
            let (before, after) = everyone.peers().split_at(everyone.rank_of(self.me).unwrap_or(0));
            let mut others = after.iter().skip(1).chain(before).copied();
            let next = others.find(|&peer| !protocol.peers.is_gone(peer));
            let watched = match wait.call.meeting {
                // Any of them may have gone to a meeting of survivors, and tells only acquaintances.
                Some(Meeting::Free) if protocol.peers.has_lost_any() => everyone.peers(),
                _ if wait.peers.is_empty() => next.as_slice(),
                _ => &wait.peers,
            };
            watched.iter().for_each(|&peer| protocol.peers.introduce(peer));
        }
    }

    pub(super) fn lose(&self, state: &mut State, peer: Peer, cause: &str, evidence: Evidence) {
        // A worker's links close before its rank's, which is no loss. If it was one, that rank says so.
        if peer.is_worker() && evidence == Evidence::BrokenLink {
            return self.lose_worker(state, peer, cause);
        }
        let peer = peer.without_worker();
        if state.protocol.peers.is_gone(peer) {
            return;
        }
        tracing::debug!(%peer, cause, "gone");
        self.spread_loss(state, peer, cause, evidence);
        // What it has answered ends well.
        state.push();
        let is_neighbour = state.protocol.peers.seat(peer).is_some();
        let lingers = is_neighbour && !self.updater.has_ended(peer);
        let name = state.protocol.peers.public(peer);
        let why = error!(ProcAborted, "{name} is gone: {cause}").about(name);
        state.protocol.lose(peer, why, lingers);
        self.updater.liveness.note_gone(peer);
        match evidence {
            _ if state.lanes.visits.includes(peer) || self.parent.is_some() => {}
            // This rank may have broken the link with a dead key, and then the peer is not to blame.
            Evidence::BrokenLink if state.protocol.peers.has_revoked(peer, None) => {}
            Evidence::BrokenLink => state.detector.untold.push((peer, self.now())),
            Evidence::Verdict => self.announce(state, peer),
            Evidence::Coordinator => {}
        }
        for other in state.lanes.close(peer, cause, &mut state.protocol) {
            self.lose(state, other, cause, Evidence::BrokenLink);
        }
        state.push();
        self.note_work(state);
    }

    fn announce(&self, state: &mut State, peer: Peer) {
        self.directory.iter().for_each(|directory| directory.report_lost(peer));
        state.protocol.peers.tell_acquainted_ranks(Message::Lost { peer });
    }

    fn bury_the_ended(&self, state: &mut State) {
        let lingering = state.protocol.peers.lingering().collect::<Vec<_>>();
        for peer in lingering.into_iter().filter(|&peer| self.updater.has_ended(peer)) {
            state.protocol.bury(peer);
        }
    }
}
