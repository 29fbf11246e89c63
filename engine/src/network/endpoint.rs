//! One peer, for as long as it lives: which lanes are in use, and how the pair goes on after a break.
//!
//! The pair sends in *epochs*. When a lane in use breaks, or a better one is back, each end first resets
//! the lanes of the epoch, so that nothing old can land later. The lower rank, the *leader*, then picks a
//! lane that is connected. On it they tell each other what has arrived, and send the rest again.

use std::time::Duration;

use super::flow::{Flow, Wires};
use super::lane::{Connection, FORGOTTEN_AFTER, Lane, Work};
use super::packet::Packet;
use super::rails::{LanePlan, LinkName, Plan, Rails};
use crate::Peer;
use crate::time::{HOST_TIMEOUT, LONG_PAUSE};
use crate::transport::{Detour, Events, Post};

/// How long the best lane has to itself when a pair first talks.
const HEAD_START: Duration = Duration::from_secs(1);
/// A lane that has stalled for this long is left for one that answers. It doubles each time, since
/// congestion stalls every lane by turns.
const FIRST_PATIENCE: Duration = Duration::from_millis(500);
/// With no other to go to, it is connected afresh after this many times as long. The kernel waits ever
/// longer between its own tries.
const PATIENCE_ALONE: u32 = 8;

pub struct Endpoint {
    pub flow: Flow,
    pub lanes: Vec<Lane>,
    pub is_busy: bool,
    /// Why the peer is gone for good, once that is known.
    pub verdict: Option<String>,
    peer: Peer,
    role: Role,
    session: Session,
    epoch: u32,
    /// Whether anything but the flow needs attention.
    is_unsettled: bool,
    /// What a poll has found, to be acted on once the rails can be called.
    interruption: Option<Interruption>,
    lifeline: Option<Connection>,
    /// How long the pair has been without an epoch, and off its best lane.
    outage: Duration,
    detoured: Duration,
    /// How far into a long outage the peer's process was found to be running.
    found_running: Option<Duration>,
    patience: Duration,
    calm: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Leader,
    Follower,
    /// The peer is this rank, which has nobody to agree with.
    Alone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Session {
    Down,
    /// The leader has chosen this lane, and has yet to hear that the follower agrees.
    Resuming {
        main: usize,
        has_told: bool,
    },
    /// The follower has yet to say so.
    Agreeing {
        main: usize,
    },
    Up {
        main: usize,
    },
}

#[derive(Clone, Copy)]
enum Interruption {
    Break,
    Resume { main: usize, epoch: u32, received: u32 },
}

impl Endpoint {
    pub fn new(me: Peer, peer: Peer, plan: &Plan) -> Self {
        let lane =
            |lane: &LanePlan| Lane::new(LanePlan { link: lane.link.to(peer), ..lane.clone() });
        Self {
            flow: Flow::default(),
            lanes: plan.lanes.iter().map(lane).collect(),
            is_busy: false,
            verdict: None,
            peer,
            role: match me.cmp(&peer) {
                std::cmp::Ordering::Less => Role::Leader,
                std::cmp::Ordering::Equal => Role::Alone,
                std::cmp::Ordering::Greater => Role::Follower,
            },
            session: Session::Down,
            epoch: 0,
            is_unsettled: true,
            interruption: None,
            lifeline: plan.lifeline.map(|link| Connection::new(link.to(peer))),
            outage: Duration::ZERO,
            detoured: Duration::ZERO,
            found_running: None,
            patience: FIRST_PATIENCE,
            calm: Duration::ZERO,
        }
    }

    /// The flow and its lanes, if the pair can send.
    #[inline(always)]
    pub fn flowing<'a>(&'a mut self, rails: &'a mut Rails) -> Option<(&'a mut Flow, Wires<'a>)> {
        let Session::Up { main } = self.session else { return None };
        Some((&mut self.flow, Wires { lanes: &mut self.lanes, main, rails }))
    }

    pub fn has_begun(&self) -> bool {
        self.epoch > 0
    }

    pub fn is_drained(&self) -> bool {
        match self.session {
            Session::Up { .. } => self.flow.is_drained(),
            _ => self.flow.is_settled(),
        }
    }

    /// How long the pair has been sending on another lane than its best.
    pub fn detoured(&self) -> Duration {
        self.detoured
    }

    /// Takes an atomic only to report it as failed, if the first lane has been out of use for too long.
    pub fn refuse_atomic(&mut self) -> Option<Post> {
        let main = self.main().filter(|_| matches!(self.session, Session::Up { .. }));
        (main != Some(0) && self.detoured + self.outage >= HOST_TIMEOUT)
            .then(|| self.flow.refuse_atomic(main.map(|main| &mut self.lanes[main])))
    }

    /// A bit for each rail that must be polled all the time.
    pub fn hot_rails(&self) -> u32 {
        let is_hot = |&(index, lane): &(usize, &Lane)| match self.session {
            Session::Up { main } => index == main || lane.work.has_joined,
            _ => !lane.connection.is_idle(),
        };
        let hot = self.lanes.iter().enumerate().filter(is_hot);
        hot.fold(0, |rails, (_, lane)| rails | 1 << lane.plan.link.rail)
    }

    /// Where the pair's traffic goes and why, unless that is its best lane.
    pub fn detour(&self, rails: &mut Rails) -> Option<Detour> {
        let main = match self.session {
            Session::Up { main: 0 } => return None,
            Session::Up { main } => Some(main),
            _ if self.outage < HEAD_START => return None,
            _ => None,
        };
        let taken = &self.lanes[main.unwrap_or(0)].plan;
        let cause = self.causes(main.unwrap_or(self.lanes.len()));
        let (transport, device) = (rails.of(taken.link).kind(), taken.device.clone());
        Some(Detour { transport, device, cause, is_carrying: main.is_some() })
    }

    pub fn host_answers(&self, rails: &mut Rails) -> bool {
        match self.session {
            Session::Up { main } => self.lanes[main].connection.host_answers(rails),
            _ => self.connections().any(|connection| connection.host_answers(rails)),
        }
    }

    pub fn close(&self, rails: &mut Rails) {
        self.connections().for_each(|it| rails.of(it.link).close(it.link.name));
    }

    #[inline(always)]
    pub fn on_packet(&mut self, link: LinkName, bytes: &[u8], events: &mut dyn Events) {
        let Some(index) = self.lane(link).filter(|_| !self.is_at_fault()) else { return };
        let is_main = self.session == Session::Up { main: index };
        let makes_sense = match Packet::parse(bytes) {
            Some(Packet::Message { received, bytes }) if is_main => {
                self.flow.deliver(self.peer, bytes, events) && self.flow.note_acknowledged(received)
            }
            Some(packet) => self.on_control(index, is_main, packet),
            None => false,
        };
        if !makes_sense {
            self.verdict = Some(MALFORMED.into());
        }
    }

    #[inline]
    pub fn on_completed(&mut self, link: LinkName, count: usize) {
        if let Some(index) = self.lane(link) {
            self.flow.note_completed(&mut self.lanes[index], count);
        }
    }

    pub fn on_connected(&mut self, link: LinkName) {
        match (self.lane(link), &mut self.lifeline) {
            (Some(index), _) => self.lanes[index].connection.note_connected(),
            (None, Some(lifeline)) => {
                lifeline.note_connected();
                if self.outage >= HOST_TIMEOUT {
                    self.found_running.get_or_insert(self.outage);
                }
            }
            (None, None) => {}
        }
        self.is_unsettled = true;
    }

    pub fn on_broken(&mut self, link: LinkName, cause: &str) {
        self.is_unsettled = true;
        let Some(index) = self.lane(link) else {
            return self.lifeline.iter_mut().for_each(Connection::note_broken);
        };
        tracing::debug!(peer = %self.peer, device = &*self.lanes[index].plan.device, cause, "a lane is down");
        let is_in_use = self.is_in_use(index);
        self.interruption = match self.interruption {
            Some(Interruption::Resume { main, .. }) if main == index => Some(Interruption::Break),
            None if is_in_use => Some(Interruption::Break),
            other => other,
        };
        let lane = &mut self.lanes[index];
        // The first failure says more than those of the tries that follow it.
        if lane.connection.is_up() || lane.cause.is_none() {
            lane.cause = Some(cause.into());
        }
        lane.connection.note_broken();
        if is_in_use {
            lane.has_broken = true;
        } else {
            lane.work = Work::default();
        }
    }

    /// Whether a poll has found something that ends the epoch, or the peer.
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.interruption.is_some() || self.verdict.is_some()
    }

    /// Ends the epoch that a poll has found interrupted.
    #[cold]
    pub fn interrupt(&mut self, rails: &mut Rails) {
        match self.interruption.take() {
            // Only a fresh connection shows that a path works now.
            Some(Interruption::Break) => {
                let is_fresh = matches!(self.session, Session::Resuming { .. } | Session::Down);
                // The leader may have broken the epoch only to go on at a better lane.
                let is_next = |this: &Self, index: usize| {
                    this.main().is_some_and(|main| index < main) && this.lanes[index].is_shared()
                };
                self.fence(rails, |this, index| {
                    this.is_in_use(index) || !(is_fresh || is_next(this, index))
                });
            }
            Some(Interruption::Resume { main, epoch, received }) => {
                self.fence(rails, |this, index| index != main && this.is_in_use(index));
                (self.session, self.epoch) = (Session::Agreeing { main }, epoch);
                if !self.flow.note_acknowledged(received) {
                    self.verdict = Some(MALFORMED.into());
                }
            }
            None => {}
        }
    }

    /// Posts all that waits and has room, and says whether any is left to try again.
    #[inline]
    pub fn advance(&mut self, rails: &mut Rails) -> bool {
        if self.is_unsettled {
            self.is_unsettled = self.arrange(rails);
        }
        self.flowing(rails).is_some_and(|(flow, mut wires)| flow.advance(&mut wires))
            | self.is_unsettled
    }

    /// A transfer may have been the first to want more lanes.
    #[inline]
    pub fn unsettle(&mut self) {
        self.is_unsettled = true;
    }

    pub fn let_time_pass(&mut self, passed: Duration, rails: &mut Rails) {
        self.is_unsettled = true;
        self.lifeline.iter_mut().for_each(|lifeline| lifeline.let_time_pass(passed));
        self.lanes.iter_mut().for_each(|lane| lane.let_time_pass(passed, rails));
        self.leave_stalled_lanes(passed, rails);
        match self.session {
            Session::Up { main } => {
                self.detoured = if main == 0 { Duration::ZERO } else { self.detoured + passed };
                self.flow.tidy(&mut Wires { lanes: &mut self.lanes, main, rails });
            }
            // A queue pair that has nothing to send would not notice that its path is cut.
            Session::Resuming { main, .. } => {
                self.lanes[main].connection.host_answers(rails);
                self.endure(passed, rails);
            }
            Session::Down | Session::Agreeing { .. } => self.endure(passed, rails),
        }
    }

    #[inline]
    fn lane(&self, link: LinkName) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.plan.link == link)
    }

    #[inline]
    fn is_at_fault(&self) -> bool {
        self.verdict.as_deref() == Some(MALFORMED)
    }

    fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.lanes.iter().map(|lane| &lane.connection).chain(&self.lifeline)
    }

    fn main(&self) -> Option<usize> {
        match self.session {
            Session::Resuming { main, .. } | Session::Agreeing { main } | Session::Up { main } => {
                Some(main)
            }
            Session::Down => None,
        }
    }

    /// Whether either end may have posted on it. One that is better than the main lane is only joined
    /// to show that it works.
    fn is_in_use(&self, index: usize) -> bool {
        self.main()
            .is_some_and(|main| index == main || index > main && self.lanes[index].work.has_joined)
    }

    /// Why the first `count` lanes are not used.
    fn causes(&self, count: usize) -> String {
        let cause = |Lane { plan, cause, .. }: &Lane| {
            format!("{}: {}", plan.device, cause.as_deref().unwrap_or("it gives no answer"))
        };
        Vec::from_iter(self.lanes[..count].iter().map(cause)).join("; ")
    }

    /// Says whether the packet makes sense. One of an epoch that is over does, and is ignored.
    #[inline(never)]
    fn on_control(&mut self, index: usize, is_main: bool, packet: Packet<'_>) -> bool {
        match (packet, self.role) {
            (Packet::Acknowledge { received }, _) => {
                return !is_main || self.flow.note_acknowledged(received);
            }
            (Packet::Resume { epoch, received }, Role::Follower) => {
                let latest = match self.interruption {
                    Some(Interruption::Resume { epoch, .. }) => epoch,
                    _ => self.epoch,
                };
                if epoch > latest {
                    self.interruption = Some(Interruption::Resume { main: index, epoch, received });
                }
            }
            (Packet::Resumed { epoch, received }, Role::Leader) => {
                if (self.session, epoch)
                    == (Session::Resuming { main: index, has_told: true }, self.epoch)
                {
                    self.begin(index);
                    return self.flow.note_acknowledged(received);
                }
            }
            (Packet::Interrupted { epoch }, Role::Leader) => {
                if epoch == self.epoch && self.session != Session::Down {
                    self.interruption = Some(Interruption::Break);
                }
            }
            (Packet::Join { epoch }, _) => self.lanes[index].work.is_joined |= epoch == self.epoch,
            (Packet::Message { .. }, _) => {}
            _ => return false,
        }
        self.is_unsettled = true;
        true
    }

    fn begin(&mut self, main: usize) {
        tracing::debug!(peer = %self.peer, device = &*self.lanes[main].plan.device, self.epoch, "sending");
        (self.session, self.is_unsettled) = (Session::Up { main }, true);
        (self.outage, self.found_running, self.lanes[main].cause) = (Duration::ZERO, None, None);
        self.flow.is_in_doubt = false;
    }

    /// Ends the epoch. `is_reset` picks the lanes to reset, among which are all in use.
    fn fence(&mut self, rails: &mut Rails, is_reset: impl Fn(&Self, usize) -> bool) {
        for index in 0..self.lanes.len() {
            // The rail has ended the link that broke, and may have a new one by now.
            if std::mem::take(&mut self.lanes[index].has_broken) {
                self.lanes[index].distrust();
            } else if is_reset(self, index) {
                self.lanes[index].connection.reset(rails);
            }
        }
        self.flow.rewind(&self.lanes);
        self.flow.is_in_doubt = self.role != Role::Alone;
        self.lanes.iter_mut().for_each(|it| (it.work, it.stalled) = Default::default());
        (self.session, self.is_unsettled) = (Session::Down, true);
    }

    /// Connects the lanes that are wanted and says what is owed, and says whether any of that must wait.
    #[inline(never)]
    fn arrange(&mut self, rails: &mut Rails) -> bool {
        if let Some(main) = self.choose(rails) {
            self.lanes.iter_mut().for_each(|lane| lane.work = Work::default());
            (self.session, self.epoch) =
                (Session::Resuming { main, has_told: false }, self.epoch + 1);
        }
        let (epoch, received) = (self.epoch, self.flow.received());
        match self.session {
            Session::Resuming { main, .. } if self.role == Role::Alone => self.begin(main),
            Session::Resuming { main, has_told: false } => {
                let has_told = self.lanes[main].tell(rails, Packet::Resume { epoch, received });
                self.session = Session::Resuming { main, has_told };
            }
            Session::Agreeing { main }
                if self.lanes[main].tell(rails, Packet::Resumed { epoch, received }) =>
            {
                self.begin(main);
            }
            _ => {}
        }
        let mut must_wait = matches!(
            self.session,
            Session::Resuming { has_told: false, .. } | Session::Agreeing { .. }
        );
        for index in 0..self.lanes.len() {
            must_wait |= self.arrange_lane(index, rails);
        }
        let is_needed = self.role == Role::Leader && self.has_begun() || !self.outage.is_zero();
        if let Some(lifeline) = &mut self.lifeline
            && (is_needed || lifeline.has_been_up)
        {
            must_wait |= lifeline.want(rails);
        }
        rails.hot |= self.hot_rails();
        must_wait
    }

    /// The lane for a new epoch, if this end is to begin one now.
    fn choose(&mut self, rails: &mut Rails) -> Option<usize> {
        match (self.session, self.role) {
            (_, Role::Follower) => None,
            (Session::Down, _) => {
                let is_desperate = self.lanes.len() == 1 || !self.outage.is_zero();
                let up = self.lanes.iter().enumerate().filter(|(_, lane)| lane.connection.is_up());
                let fit = up.filter(|(_, lane)| lane.is_trusted() || is_desperate);
                fit.min_by_key(|(_, lane)| !lane.is_trusted()).map(|(index, _)| index)
            }
            (Session::Up { main }, _) => {
                let better = self.lanes[..main].iter().position(Lane::is_shared)?;
                self.fence(rails, Self::is_in_use);
                Some(better)
            }
            _ => None,
        }
    }

    fn arrange_lane(&mut self, index: usize, rails: &mut Rails) -> bool {
        let is_wanted = match self.session {
            Session::Up { main } => {
                let (lane, main_lane) = (&self.lanes[index], &self.lanes[main]);
                let is_sibling = self.flow.is_striped && lane.plan.class == main_lane.plan.class;
                index != main && (index < main || is_sibling || !main_lane.stalled.is_zero())
            }
            Session::Down => {
                self.has_begun()
                    || self.outage >= HEAD_START
                    || self.lanes[..index].iter().all(|better| better.connection.is_failing())
            }
            Session::Resuming { .. } | Session::Agreeing { .. } => false,
        };
        let (epoch, lane) = (self.epoch, &mut self.lanes[index]);
        if !lane.connection.is_up() {
            return is_wanted && lane.connection.want(rails);
        }
        match (self.session, self.role) {
            (Session::Up { .. }, _) if (is_wanted || lane.work.is_joined) && lane.is_trusted() => {
                lane.work.has_joined =
                    lane.work.has_joined || lane.tell(rails, Packet::Join { epoch });
                !lane.work.has_joined
            }
            (Session::Down, Role::Follower) if epoch > 0 && !lane.work.has_told_interrupted => {
                lane.work.has_told_interrupted = lane.tell(rails, Packet::Interrupted { epoch });
                !lane.work.has_told_interrupted
            }
            _ => false,
        }
    }

    fn leave_stalled_lanes(&mut self, passed: Duration, rails: &mut Rails) {
        self.calm += passed;
        if self.calm >= FORGOTTEN_AFTER {
            self.patience = FIRST_PATIENCE;
        }
        let answers = |(index, lane): (usize, &Lane)| {
            lane.stalled.is_zero() && (lane.is_shared() || self.main() == Some(index))
        };
        let has_other = self.lanes.iter().enumerate().any(answers);
        for index in 0..self.lanes.len() {
            let is_in_use = self.is_in_use(index);
            let is_spare = has_other || !is_in_use || !matches!(self.session, Session::Up { .. });
            if self.lanes[index].stalled
                >= self.patience * if is_spare { 1 } else { PATIENCE_ALONE }
            {
                let link = self.lanes[index].plan.link;
                rails.of(link).reset(link.name);
                self.on_broken(link, "nothing that is sent there is acknowledged");
                self.lanes[index].stalled = Duration::ZERO;
                if is_in_use {
                    (self.patience, self.calm) =
                        (LONG_PAUSE.min(2 * self.patience), Duration::ZERO);
                }
            }
        }
    }

    /// The engine gives up on a host that does not answer, and waits for a process that is stopped.
    /// That leaves one that runs and cannot be reached. Only such a one can make a new lifeline.
    fn endure(&mut self, passed: Duration, rails: &mut Rails) {
        let was_short = self.outage < HOST_TIMEOUT;
        self.outage += passed;
        self.flow.is_in_doubt &= self.outage < HOST_TIMEOUT;
        if was_short && self.outage >= HOST_TIMEOUT {
            self.lifeline.iter_mut().for_each(|lifeline| lifeline.reset(rails));
        }
        if self.found_running.is_some_and(|since| self.outage >= since + LONG_PAUSE) {
            let causes = self.causes(self.lanes.len());
            self.verdict =
                Some(format!("it runs, but no route has worked for {HOST_TIMEOUT:?}: {causes}"));
        }
    }
}

const MALFORMED: &str = "it sent a packet that makes no sense";
