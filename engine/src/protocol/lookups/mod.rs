//! Finding the address of a rank, in a job that is too large for each rank to have all.
//!
//! A rank starts with those of its host, and of its [fingers] on the ring of all ranks. To reach another, it sends
//! its own address there from finger to finger, and gets the other's in return. So no coordinator is needed.
//!
//! A rank on the way may be stopped or gone, so a lookup is repeated by other ways until it is answered. The
//! coordinator is then asked too, and the last rank on the way answers for one that may be stopped itself.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::Peer;
use crate::peers::PeerTable;
use crate::transport::MIN_MESSAGE_LIMIT;
use crate::wire::{Errand, MAX_HEADER, Message, Violation};

/// An address fits a message on any link.
const MAX_ADDRESS: usize = MIN_MESSAGE_LIMIT - MAX_HEADER;
/// How many lookups may be under way at once. Those that are slow to end stop counting at the next tick.
const AT_ONCE: usize = 64;
/// The time between attempts doubles, up to this many ticks.
const LONGEST_PAUSE: u32 = 16;
/// Nothing is passed to a rank for which this many bytes wait already, as they would for a stopped one.
const BACKLOG: usize = 256 << 10;

pub struct Lookups {
    ranks: usize,
    /// This rank's own, and those of its fingers.
    addresses: BTreeMap<Peer, Vec<u8>>,
    /// What has come, and the transports have yet to be given.
    pub found: Vec<(Peer, Vec<u8>)>,
    /// How many ticks each lookup has been under way.
    open: BTreeMap<Peer, u32>,
    /// How many of those are at 0.
    fresh: usize,
    waiting: VecDeque<Peer>,
}

/// A message's way from one rank to another.
#[derive(Clone, Copy)]
pub struct Journey {
    pub errand: Errand,
    pub attempt: u8,
    pub of: Peer,
    pub to: Peer,
}

/// The ranks at a power of two from `me`, either way round. A barrier uses the same.
pub fn fingers(me: Peer, ranks: usize) -> BTreeSet<Peer> {
    let steps = bits(usize::MAX).take_while(|&step| step < ranks);
    steps.flat_map(|step| [step, ranks - step]).map(|step| after(me, step, ranks)).collect()
}

impl Lookups {
    /// `known` has at least the addresses of this rank and its fingers.
    pub fn new(me: Peer, ranks: usize, known: Vec<(Peer, Vec<u8>)>) -> Self {
        let (fingers, mut addresses) = (fingers(me, ranks), BTreeMap::from_iter(known));
        addresses.retain(|peer, _| *peer == me || fingers.contains(peer));
        let (found, open, waiting) = Default::default();
        Self { ranks, addresses, found, open, fresh: 0, waiting }
    }

    pub fn fingers(&self, me: Peer) -> impl Iterator<Item = Peer> {
        self.addresses.keys().copied().filter(move |&peer| peer != me)
    }

    pub fn seek(&mut self, peer: Peer) {
        self.waiting.push_back(peer);
    }

    /// Starts those that there is room for, and says whether there were any.
    pub fn start_waiting(&mut self, peers: &mut PeerTable) -> bool {
        let before = self.fresh;
        while self.fresh < AT_ONCE
            && let Some(peer) = self.waiting.pop_front()
        {
            if let Entry::Vacant(lookup) = self.open.entry(peer) {
                lookup.insert(0);
                self.fresh += 1;
                self.ask(peer, 0, peers);
            }
        }
        self.fresh > before
    }

    /// Repeats the lookups that are due, and gives their peers.
    pub fn tick(&mut self, peers: &mut PeerTable) -> Vec<Peer> {
        self.fresh = 0;
        self.open.retain(|&peer, _| !peers.is_gone(peer));
        self.open.values_mut().for_each(|ticks| *ticks += 1);
        let due = Vec::from_iter(self.open.iter().filter_map(|(&peer, &ticks)| {
            let attempt = ticks.min(LONGEST_PAUSE).ilog2() + ticks / LONGEST_PAUSE + 1;
            (ticks.is_power_of_two() || ticks % LONGEST_PAUSE == 0).then_some((peer, attempt))
        }));
        due.iter().for_each(|&(peer, attempt)| self.ask(peer, (attempt as u8).max(1), peers));
        due.into_iter().map(|(peer, _)| peer).collect()
    }

    pub fn on_address(
        &mut self,
        from: Peer,
        journey: Journey,
        address: &[u8],
        peers: &mut PeerTable,
    ) -> Result<(), Violation> {
        let Journey { errand, attempt, of, to } = journey;
        if of.max(to).index() >= self.ranks || of == to || address.len() > MAX_ADDRESS {
            return Err(Violation("it sent an address that makes no sense"));
        }
        if to != peers.me {
            self.pass_on(journey, address, peers);
            return Ok(());
        }
        if errand == Errand::Hint {
            self.on_hint(of, address, peers);
            return Ok(());
        }
        self.found.push((of, address.to_vec()));
        // Whoever asks goes on until it has this rank's address.
        self.fresh -= usize::from(self.open.remove(&of) == Some(0));
        let answer = Journey { errand: Errand::Answer, attempt, of: to, to: of };
        match errand {
            Errand::Ask if from == of => tell(of, answer, self.address(to), peers),
            Errand::Ask => self.set_out(answer, peers),
            Errand::Answer | Errand::Hint => {}
        }
        Ok(())
    }

    /// If no way leads to `peer` any more, only a link of their own can end the lookup.
    pub fn on_hint(&mut self, peer: Peer, address: &[u8], peers: &mut PeerTable) {
        self.found.push((peer, address.to_vec()));
        if self.open.contains_key(&peer) {
            let ask = Journey { errand: Errand::Ask, attempt: 0, of: peers.me, to: peer };
            tell(peer, ask, self.address(peers.me), peers);
        }
    }

    fn ask(&self, peer: Peer, attempt: u8, peers: &mut PeerTable) {
        self.set_out(Journey { errand: Errand::Ask, attempt, of: peers.me, to: peer }, peers);
    }

    /// A later attempt starts with any finger, since there may be only two shortest ways.
    fn set_out(&self, journey: Journey, peers: &mut PeerTable) {
        let address = self.address(peers.me);
        if journey.attempt == 0 {
            return self.pass_on(journey, address, peers);
        }
        if let Some(first) = pick(self.fingers(peers.me), journey, peers) {
            tell(first, journey, address, peers);
        }
    }

    /// Each step clears one bit of the distance that is left.
    fn pass_on(&self, journey: Journey, address: &[u8], peers: &mut PeerTable) {
        let (Journey { errand, attempt, of, to }, me, ranks) = (journey, peers.me, self.ranks);
        if let Some(theirs) = self.addresses.get(&to) {
            tell(to, journey, address, peers);
            if errand == Errand::Ask && attempt > 0 && of != me {
                let hint = Journey { errand: Errand::Hint, attempt, of: to, to: of };
                self.pass_on(hint, theirs, peers);
            }
            return;
        }
        let ahead = (to.index() + ranks - me.index()) % ranks;
        let step = |bit| after(me, if ahead <= ranks / 2 { bit } else { ranks - bit }, ranks);
        if let Some(next) = pick(bits(ahead.min(ranks - ahead)).map(step), journey, peers) {
            tell(next, journey, address, peers);
        }
    }

    fn address(&self, peer: Peer) -> &[u8] {
        self.addresses.get(&peer).map_or(&[], Vec::as_slice)
    }
}

/// One that is not gone. The first attempt takes the nearest, which may be on this host.
fn pick(steps: impl Iterator<Item = Peer>, journey: Journey, peers: &PeerTable) -> Option<Peer> {
    let mut steps = steps.filter(|&peer| !peers.is_gone(peer));
    match journey.attempt {
        0 => steps.next(),
        attempt => {
            let dice = BuildHasherDefault::<DefaultHasher>::new();
            steps.min_by_key(|step| dice.hash_one((attempt, journey.of, *step)))
        }
    }
}

fn tell(next: Peer, journey: Journey, address: &[u8], peers: &mut PeerTable) {
    let Journey { errand, attempt, of, to } = journey;
    if peers.outbox.bytes_for(next) < BACKLOG {
        peers.tell(next, Message::Address { errand, attempt, of, to, address });
    }
}

fn after(peer: Peer, step: usize, ranks: usize) -> Peer {
    Peer(((peer.index() + step) % ranks) as u32)
}

/// The powers of two that add up to `number`, the least first.
fn bits(number: usize) -> impl Iterator<Item = usize> {
    (0..usize::BITS).map(|place| 1 << place).filter(move |bit| number & bit != 0)
}

#[cfg(test)]
mod tests;
