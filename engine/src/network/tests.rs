use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::error;
use crate::thresholds::{JOURNAL, MAX_UNCONFIRMED};

#[derive(Default)]
struct Calls {
    dials: AtomicUsize,
    polls: AtomicUsize,
    closes: AtomicUsize,
}

/// A rail that takes everything, and from which nothing ever comes back.
#[derive(Default)]
struct Mute {
    calls: Arc<Calls>,
    /// Whether its links connect, and every poll then claims to have worked.
    is_lively: bool,
    dialled: Vec<Peer>,
}

struct Deaf;

/// Rank 0's network, with a lane on each rail to each of `ranks`. It needs nobody's word to send to itself.
fn network(rails: impl IntoIterator<Item = Mute>, ranks: u32) -> Network {
    let rail = |(slot, rail)| Rail { transport: Box::new(rail), slot };
    let rails: Vec<_> = rails.into_iter().enumerate().map(rail).collect();
    let plan = |rank| {
        let lane = |rail| LanePlan {
            link: LinkName { rail, name: Peer(rank) },
            slot: rail,
            class: rail as u32,
            device: "mute".into(),
        };
        Plan { lanes: (0..rails.len()).map(lane).collect(), ..Plan::default() }
    };
    let plans = (0..ranks).map(plan).collect();
    Network::new(Peer(0), rails, plans, |_, _, _| {})
}

fn lively() -> Mute {
    Mute { is_lively: true, ..Mute::default() }
}

/// How many of `tries` posts the network takes, with progress after each.
fn taken(network: &mut Network, tries: usize, mut post: impl FnMut(&mut Network) -> Post) -> usize {
    let is_taken = |_: &usize| {
        let post = post(network);
        network.push();
        network.poll(&mut Deaf);
        post != Post::Full
    };
    (0..tries).filter(is_taken).count()
}

#[test]
fn the_messages_that_are_kept_for_a_peer_that_never_acknowledges_are_bounded() {
    for len in [1, 1000, 8000] {
        let most = JOURNAL.div_ceil(journal::cost(len));
        let send = |it: &mut Network| it.send(Peer(0), len, &mut |out| out.fill(0));
        assert_eq!(taken(&mut network([lively()], 1), 2 * most, send), most);
    }
}

#[test]
fn the_writes_that_are_kept_on_a_link_that_never_confirms_are_bounded() {
    let mut data = [0; 4096];
    for len in [8, data.len()] {
        let source = Span { start: data.as_mut_ptr(), len };
        // SAFETY: the rail keeps no buffer.
        let write = |it: &mut Network| unsafe { it.write(Peer(0), source, Remote::NOWHERE) };
        let most = MAX_UNCONFIRMED.div_ceil(len + size_of::<transfer::Transfer>());
        assert_eq!(taken(&mut network([lively()], 1), 2 * most, write), most);
    }
}

#[test]
fn a_rank_that_calls_a_thousand_peers_dials_a_few_at_a_time() {
    let rail = Mute::default();
    let (calls, mut network) = (rail.calls.clone(), network([rail], 1000));
    for rank in 0..1000 {
        assert_eq!(network.send(Peer(rank), 1, &mut |out| out.fill(0)), Post::Full);
    }
    for round in 1..=20 {
        network.push();
        assert_eq!(calls.dials.load(Relaxed), 1000.min(round * rails::DIALS));
        network.tick(Duration::from_millis(10), &mut Deaf);
    }
}

#[test]
fn a_rail_that_carries_nothing_is_polled_seldom_however_busy_another_is() {
    let spare = Mute::default();
    let (calls, mut network) = (spare.calls.clone(), network([lively(), spare], 1));
    taken(&mut network, 10 * COLD_PERIOD as usize, |it| it.send(Peer(0), 1, &mut |it| it.fill(0)));
    assert_eq!(calls.polls.load(Relaxed), 10);
}

#[test]
fn a_stranger_is_missed_once_and_one_that_was_given_up_is_turned_away_as_it_is_met() {
    let rail = Mute::default();
    let (calls, network) = (rail.calls.clone(), network([rail], 3));
    let plan = network.endpoints.plan(Peer(1)).clone();
    let planner = move |_, _: &[u8]| Ok(Introduction { plan: plan.clone(), addresses: Vec::new() });
    let mut network = network.with_planner(Box::new(planner));
    assert_eq!(taken(&mut network, 3, |it| it.send(Peer(1), 1, &mut |out| out.fill(0))), 0);
    assert_eq!([network.take_unmet(), network.take_unmet()], [Some(Peer(1)), None]);
    network.close(Peer(2));
    assert!(
        network.has_met(Peer(2)) && calls.dials.load(Relaxed) + calls.closes.load(Relaxed) == 0
    );
    for peer in [1, 2, 2].map(Peer) {
        network.meet(peer, &[]).unwrap();
        assert_eq!(network.send(peer, 1, &mut |out| out.fill(0)), Post::Full);
    }
    assert_eq!([&calls.dials, &calls.closes].map(|it| it.load(Relaxed)), [1, 1]);
}

impl Events for Deaf {
    fn message(&mut self, _: Peer, _: &[u8]) {}

    fn completed(&mut self, _: Peer, _: usize) {}

    fn lost(&mut self, peer: Peer, cause: &str) {
        panic!("{peer} was lost: {cause}");
    }
}

impl Transport for Mute {
    fn kind(&self) -> TransportKind {
        TransportKind::Tcp
    }

    fn capabilities(&mut self, _: Peer) -> Capabilities {
        Capabilities::LEAST
    }

    unsafe fn register(&mut self, _: Span, _: Access) -> Result<Region> {
        Err(error!(NoMem, "it has no regions"))
    }

    fn deregister(&mut self, _: RegionId) -> Option<Box<dyn Send>> {
        None
    }

    fn send(&mut self, _: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        fill(&mut vec![0; len]);
        Post::Done
    }

    unsafe fn write(&mut self, _: Peer, _: Span, _: Remote<'_>) -> Post {
        Post::Done
    }

    unsafe fn read(&mut self, _: Peer, _: Span, _: Remote<'_>) -> Post {
        Post::Queued
    }

    fn flush(&mut self, _: Peer) -> Post {
        Post::Queued
    }

    fn push(&mut self) {}

    fn poll(&mut self, events: &mut dyn Events) -> bool {
        self.calls.polls.fetch_add(1, Relaxed);
        self.dialled.drain(..).for_each(|peer| events.connected(peer));
        self.is_lively
    }

    fn arm(&mut self) -> bool {
        true
    }

    fn disarm(&mut self) {}

    fn event_fds(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn is_drained(&mut self) -> bool {
        true
    }

    fn host_answers(&mut self, _: Peer) -> bool {
        true
    }

    fn close(&mut self, _: Peer) {
        self.calls.closes.fetch_add(1, Relaxed);
    }

    fn connect(&mut self, peer: Peer) {
        self.calls.dials.fetch_add(1, Relaxed);
        self.dialled.extend(self.is_lively.then_some(peer));
    }
}
