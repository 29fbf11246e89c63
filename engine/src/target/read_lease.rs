//! The shared lock on every member of a large window, which the members take together and keep.
//!
//! While they have this *read lease*, a lock-all sends nothing. They give it back when a writer waits
//! anywhere. Either step is a *wave*: a request goes up the [tree](Tree), the root's question comes down,
//! the answers go up, and the outcome comes down.
//!
//! Taking the lease waits for no lock, so it cannot deadlock: a member whose lock is busy says no. A loss
//! breaks the tree for good. A member with a waiting writer then asks each of the others by itself.

use std::collections::BTreeSet;

use super::lock_queue::LockQueue;
use crate::control::LockWord;
use crate::peers::PeerTable;
use crate::tree::{LARGEST_FLAT, Tree};
use crate::wire::{Lease, Message, Signal};
use crate::{Context, Group, Peer};

pub struct ReadLease {
    window: Context,
    members: Group,
    rank: usize,
    /// How many have ended.
    waves: u32,
    phase: Phase,
    /// If so, the next wave gives it back. Every member agrees on this between waves.
    is_granted: bool,
    program: Program,
    /// A wave that a lock-all has waited for in vain.
    overdue: Option<u32>,
}

enum Phase {
    Idle,
    Requested,
    Gathering {
        missing: usize,
        all_agree: bool,
    },
    Answered,
    Broken {
        /// Those who wait for this rank's epoch to end.
        askers: Vec<Peer>,
        /// Those whose epochs this rank's writers wait for, once there are any writers.
        holders: Option<BTreeSet<Peer>>,
    },
}

/// What this rank's program has to do with the lease.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Program {
    Nothing,
    Wants,
    Holds,
}

/// What a lock-all can expect of the lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    Held,
    /// The members are deciding, in the wave with this number.
    Asked(u32),
    /// A writer has asked for it back, and the wave with this number waits for its holders.
    Recalled(u32),
    Unavailable,
}

/// A member's own lock, and its way to the others.
pub(super) struct Member<'a> {
    pub queue: &'a mut LockQueue,
    pub word: &'a LockWord,
    pub peers: &'a mut PeerTable,
}

impl ReadLease {
    /// A small window has none, since asking each member costs it no more than a wave.
    pub fn suits(members: &Group) -> bool {
        members.size() > LARGEST_FLAT
    }

    pub fn of(window: Context, members: &Group, rank: usize) -> Option<Box<Self>> {
        let (members, phase, program) = (members.clone(), Phase::Idle, Program::Nothing);
        Self::suits(&members).then(|| {
            Box::new(Self {
                window,
                members,
                rank,
                waves: 0,
                phase,
                is_granted: false,
                program,
                overdue: None,
            })
        })
    }

    /// What a rank that no longer has the window says to `message`.
    pub fn answer_without_window(message: Lease) -> Option<Lease> {
        match message {
            Lease::Request { .. } | Lease::Question => Some(Lease::Broken),
            Lease::Recall => Some(Lease::Returned),
            _ => None,
        }
    }

    pub fn is_held(&self) -> bool {
        self.program == Program::Holds
    }

    /// No later lock-all is to wait for this wave.
    pub fn note_overdue(&mut self, wave: u32) {
        self.overdue = Some(wave);
    }

    pub fn prospect(&self) -> Prospect {
        match self.phase {
            _ if self.is_held() => Prospect::Held,
            Phase::Broken { .. } => Prospect::Unavailable,
            _ if self.overdue == Some(self.waves) => Prospect::Unavailable,
            _ if self.is_granted => Prospect::Recalled(self.waves),
            _ => Prospect::Asked(self.waves),
        }
    }

    /// The members that this rank's writers are known to wait for.
    pub(super) fn holders(&self, me: Peer) -> impl Iterator<Item = Peer> {
        let asked =
            if let Phase::Broken { holders, .. } = &self.phase { holders.as_ref() } else { None };
        let others = asked.into_iter().flatten().copied().filter(move |&peer| peer != me);
        self.is_held().then_some(me).into_iter().chain(others)
    }

    /// The program holds the lease now if it can, and otherwise as soon as it is granted.
    pub(super) fn want(&mut self, member: &mut Member<'_>) {
        match (&self.phase, self.is_granted) {
            _ if self.is_held() => {}
            (Phase::Idle, true) => self.program = Program::Holds,
            _ => {
                self.program = Program::Wants;
                self.request(member);
            }
        }
    }

    pub(super) fn let_go(&mut self, member: &mut Member<'_>) {
        self.program = Program::Nothing;
        if let Phase::Broken { askers, .. } = &mut self.phase {
            for asker in std::mem::take(askers) {
                self.tell(asker, Lease::Returned, member.peers);
            }
        }
        self.answer(member);
    }

    /// A writer waits for the lease at this rank's lock.
    pub(super) fn recall(&mut self, member: &mut Member<'_>) {
        match &mut self.phase {
            Phase::Broken { holders: holders @ None, .. } => {
                *holders = Some(self.members.peers().iter().copied().collect());
                for &peer in self.members.peers() {
                    self.tell(peer, Lease::Recall, member.peers);
                }
                member.peers.known().for_each(|peer| self.on_gone(peer, member));
            }
            _ if self.is_granted => self.request(member),
            _ => {}
        }
    }

    pub(super) fn on_message(&mut self, from: Peer, message: Lease, member: &mut Member<'_>) {
        match (message, &mut self.phase) {
            (Lease::Recall, Phase::Broken { askers, .. }) if self.program == Program::Holds => {
                askers.push(from)
            }
            (Lease::Returned, _) => self.excuse(from, member),
            (_, Phase::Broken { .. }) => {
                let answer = Self::answer_without_window(message);
                answer.into_iter().for_each(|answer| self.tell(from, answer, member.peers));
            }
            (Lease::Broken | Lease::Recall, _) => {
                self.note_broken(member.peers);
                self.on_message(from, message, member);
            }
            // One that has crossed the outcome of its wave must not start the opposite one.
            (Lease::Request { wave }, _) if wave == self.waves => self.request(member),
            (Lease::Question, Phase::Idle | Phase::Requested) => self.ask_children(member),
            (Lease::Answer { agrees }, Phase::Gathering { missing: missing @ 1.., all_agree }) => {
                (*missing, *all_agree) = (*missing - 1, *all_agree && agrees);
                self.answer(member);
            }
            (Lease::Outcome { all_agree }, Phase::Answered) => self.end_wave(all_agree, member),
            _ => {}
        }
    }

    /// One that lingers may still be in its epoch, so this is called again when it has ended.
    pub(super) fn on_gone(&mut self, peer: Peer, member: &mut Member<'_>) {
        if member.peers.is_gone(peer) && self.members.rank_of(peer).is_some() {
            self.note_broken(member.peers);
            if member.peers.has_lingered(peer).is_none() {
                self.excuse(peer, member);
            }
        }
    }

    fn request(&mut self, member: &mut Member<'_>) {
        match (&self.phase, self.parent()) {
            (Phase::Idle, Some(parent)) => {
                self.phase = Phase::Requested;
                self.tell(parent, Lease::Request { wave: self.waves }, member.peers);
            }
            (Phase::Idle, None) => self.ask_children(member),
            _ => {}
        }
    }

    fn ask_children(&mut self, member: &mut Member<'_>) {
        self.children().for_each(|child| self.tell(child, Lease::Question, member.peers));
        let all_agree = self.is_granted || member.queue.start_lease(member.word);
        self.phase = Phase::Gathering { missing: self.children().count(), all_agree };
        self.answer(member);
    }

    fn answer(&mut self, member: &mut Member<'_>) {
        if let (&Phase::Gathering { missing: 0, all_agree }, false) = (&self.phase, self.is_held())
        {
            self.phase = Phase::Answered;
            match self.parent() {
                Some(parent) => {
                    self.tell(parent, Lease::Answer { agrees: all_agree }, member.peers)
                }
                None => self.end_wave(all_agree, member),
            }
        }
    }

    fn end_wave(&mut self, all_agree: bool, member: &mut Member<'_>) {
        let outcome = Lease::Outcome { all_agree };
        self.children().for_each(|child| self.tell(child, outcome, member.peers));
        (self.waves, self.phase) = (self.waves.wrapping_add(1), Phase::Idle);
        self.is_granted = !self.is_granted && all_agree;
        match (self.is_granted, self.program) {
            (true, Program::Wants) => self.program = Program::Holds,
            (true, _) => {}
            (false, _) => member.queue.end_lease(member.word),
        }
    }

    /// Whoever waits for a wave does so along edges of the tree, and so hears of this.
    fn note_broken(&mut self, peers: &mut PeerTable) {
        match self.phase {
            Phase::Broken { .. } => return,
            Phase::Idle => {}
            _ => (self.children().chain(self.parent()))
                .for_each(|peer| self.tell(peer, Lease::Broken, peers)),
        }
        self.phase = Phase::Broken { askers: Vec::new(), holders: None };
    }

    fn excuse(&mut self, peer: Peer, member: &mut Member<'_>) {
        if let Phase::Broken { holders: Some(holders), .. } = &mut self.phase
            && holders.remove(&peer)
            && holders.is_empty()
        {
            member.queue.end_lease(member.word);
        }
    }

    fn parent(&self) -> Option<Peer> {
        self.tree().parent(self.rank).map(|rank| self.members.peers()[rank])
    }

    fn children(&self) -> impl Iterator<Item = Peer> {
        self.tree().children(self.rank).map(|rank| self.members.peers()[rank])
    }

    fn tree(&self) -> Tree {
        Tree { size: self.members.size() }
    }

    fn tell(&self, peer: Peer, message: Lease, peers: &mut PeerTable) {
        peers
            .tell(peer, Message::Signal { window: self.window, signal: Signal::Lease { message } });
    }
}
