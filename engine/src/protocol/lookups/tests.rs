use fastrand::Rng;

use super::*;

/// Ranks that deliver at once, but only between two that have each other's address.
struct Ring {
    ranks: Vec<(Lookups, PeerTable)>,
    met: BTreeSet<(Peer, Peer)>,
    /// Nobody is told of these.
    stopped: Vec<Peer>,
    messages: usize,
}

fn address(peer: Peer) -> Vec<u8> {
    peer.0.to_le_bytes().to_vec()
}

impl Ring {
    fn new(size: usize) -> Self {
        let everyone = || (0..size as u32).map(Peer);
        let rank = |me| {
            let known = fingers(me, size).into_iter().chain([me]).map(|it| (it, address(it)));
            (Lookups::new(me, size, known.collect()), PeerTable::new(me, everyone().map(|_| false)))
        };
        let met = everyone().flat_map(|me| fingers(me, size).into_iter().map(move |it| (me, it)));
        let (ranks, met) = (everyone().map(rank).collect(), met.collect());
        Self { ranks, met, stopped: Vec::new(), messages: 0 }
    }

    fn strangers(&self, rng: &mut Rng) -> (Peer, Peer) {
        let mut any = || Peer(rng.u32(..self.ranks.len() as u32));
        let mut pairs = std::iter::repeat_with(|| (any(), any()));
        pairs.find(|pair| pair.0 != pair.1 && !self.met.contains(pair)).unwrap()
    }

    fn settle(&mut self) {
        let mut before = None;
        while before.replace(self.messages) != Some(self.messages) {
            (0..self.ranks.len() as u32).for_each(|rank| self.run(Peer(rank)));
        }
    }

    fn run(&mut self, me: Peer) {
        let ((lookups, peers), mut sent) = (&mut self.ranks[me.index()], Vec::new());
        lookups.start_waiting(peers);
        peers.outbox.drain(|to, bytes| {
            let is_linked = self.met.contains(&(me, to)) && self.met.contains(&(to, me));
            let is_sent = is_linked && !self.stopped.contains(&to);
            sent.extend(is_sent.then(|| (to, bytes.to_vec())));
            is_sent
        });
        for (at, bytes) in sent {
            let Some(Message::Address { errand, attempt, of, to, address }) =
                Message::parse(&bytes)
            else {
                panic!("{bytes:?}")
            };
            let (lookups, peers) = &mut self.ranks[at.index()];
            lookups.on_address(me, Journey { errand, attempt, of, to }, address, peers).unwrap();
            self.take_found(at);
            self.messages += 1;
        }
    }

    fn take_found(&mut self, at: Peer) {
        for (peer, found) in self.ranks[at.index()].0.found.drain(..) {
            assert_eq!(found, address(peer));
            self.met.insert((at, peer));
        }
    }

    /// Lets ticks pass for `me` until `is_over`, and says whether that came within a minute.
    fn retry(&mut self, me: Peer, is_over: impl Fn(&Self) -> bool) -> bool {
        (0..240).any(|_| {
            self.settle();
            let (lookups, peers) = &mut self.ranks[me.index()];
            lookups.tick(peers);
            is_over(self)
        })
    }

    fn is_idle(&self) -> bool {
        self.ranks.iter().all(|(lookups, _)| lookups.open.is_empty() && lookups.waiting.is_empty())
    }
}

#[test]
fn any_two_ranks_meet_in_a_logarithmic_number_of_messages() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let size = rng.usize(20..300);
        let mut ring = Ring::new(size);
        let (one, other) = ring.strangers(&mut rng);
        ring.ranks[one.index()].0.seek(other);
        ring.settle();
        assert!(ring.met.is_superset(&[(one, other), (other, one)].into()), "seed {seed}");
        assert!(ring.is_idle() && ring.messages <= 2 * size.ilog2() as usize, "seed {seed}");
    }
}

#[test]
fn all_ranks_can_seek_all_at_once() {
    let mut ring = Ring::new(100);
    for (one, other) in (0..100).flat_map(|one| (0..100).map(move |it| (Peer(one), Peer(it)))) {
        if one != other && !ring.met.contains(&(one, other)) {
            ring.ranks[one.index()].0.seek(other);
        }
    }
    ring.settle();
    assert!(ring.is_idle() && ring.met.len() == 100 * 99);
}

#[test]
fn a_lookup_goes_round_ranks_that_are_stopped() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut ring = Ring::new(rng.usize(65..200));
        let (one, other) = ring.strangers(&mut rng);
        let size = ring.ranks.len();
        // Among them are all on the shortest ways, if those have two steps.
        let between = &fingers(one, size) & &fingers(other, size);
        ring.stopped.extend(between.into_iter().chain((0..4).map(|_| Peer(rng.u32(..65)))));
        ring.stopped.retain(|peer| ![one, other].contains(peer));
        ring.ranks[one.index()].0.seek(other);
        assert!(ring.retry(one, Ring::is_idle), "seed {seed}");
        assert!(ring.met.is_superset(&[(one, other), (other, one)].into()), "seed {seed}");
    }
}

#[test]
fn a_stopped_rank_is_found_so_that_its_host_can_be_asked_and_it_answers_when_it_goes_on() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut ring = Ring::new(rng.usize(65..200));
        let (one, other) = ring.strangers(&mut rng);
        ring.stopped.push(other);
        ring.ranks[one.index()].0.seek(other);
        assert!(ring.retry(one, |ring| ring.met.contains(&(one, other))), "seed {seed}");
        ring.stopped.clear();
        ring.settle();
        assert!(ring.is_idle() && ring.met.contains(&(other, one)), "seed {seed}");
    }
}

#[test]
fn the_coordinator_s_hints_end_a_lookup_that_has_no_way_left() {
    let (mut ring, one, other) = (Ring::new(100), Peer(0), Peer(41));
    ring.stopped.extend(fingers(one, 100));
    ring.ranks[0].0.seek(other);
    assert!(!ring.retry(one, Ring::is_idle));
    for (at, of) in [(one, other), (other, one)] {
        let (lookups, peers) = &mut ring.ranks[at.index()];
        lookups.on_hint(of, &address(of), peers);
        ring.take_found(at);
    }
    ring.settle();
    assert!(ring.is_idle());
}

#[test]
fn an_address_that_makes_no_sense_is_a_violation() {
    let (lookups, peers) = &mut Ring::new(100).ranks[0];
    for (of, to, len) in [(100, 0, 4), (1, 100, 4), (0, 0, 4), (1, 41, MAX_ADDRESS + 1)] {
        let journey = Journey { errand: Errand::Ask, attempt: 0, of: Peer(of), to: Peer(to) };
        assert!(lookups.on_address(Peer(1), journey, &vec![0; len], peers).is_err());
    }
}
