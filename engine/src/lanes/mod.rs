//! The transports, and which of them leads to each peer.

mod link;
mod links;
mod visits;

use std::sync::Arc;
use std::time::Duration;

pub use link::{GUEST, Hosting, OWNER};
pub use links::LinkId;
pub use visits::{Visits, Way};

use crate::blocks::Latch;
use crate::peers::PeerTable;
use crate::transport::{Capabilities, Detour, Direction, Events, Post, Transport, TransportKind};
use crate::wire::{MAX_HEADER, MAX_MESSAGE, Message, Violation};
use crate::{Peer, PeerMap, Result};

/// How much may wait in the outbox for this rank itself.
const MAX_TO_SELF: usize = 4 * MAX_MESSAGE;
/// In place of the carrier of a lane that is the link of a visit.
const VISIT: usize = usize::MAX;

pub struct Lanes {
    carriers: Vec<Carrier>,
    pub visits: Visits,
    /// For each rank, the carrier of its messages. This rank has none.
    routes: Vec<Option<u8>>,
    /// Each peer's message limit, or 0 until it is first needed.
    limits: PeerMap<usize>,
    /// Peers found broken, which the engine has yet to mark as gone.
    pub broken: Vec<(Peer, String)>,
    /// Messages to this rank, between the outbox and the protocol.
    own_messages: Vec<u8>,
}

struct Carrier {
    transport: Box<dyn Transport>,
    tally: Tally,
}

/// What has become of the operations that one transport has queued.
#[derive(Default)]
struct Tally {
    counts: PeerMap<Counts>,
    /// The atomics that have failed, by their counts, until their operations have heard.
    failures: Vec<(Peer, u64)>,
}

/// Of the operations on one lane that were `Post::Queued`.
#[derive(Clone, Copy, Default)]
struct Counts {
    queued: u64,
    completed: u64,
}

/// One peer, on one transport.
#[derive(Clone, Copy)]
pub struct Lane {
    carrier: usize,
    pub peer: Peer,
    /// What the transport calls the peer.
    pub name: Peer,
    /// Whether it is a rank on this host, to which this processor would have the kernel copy.
    pub is_neighbour: bool,
    pub capabilities: Capabilities,
}

/// Takes the messages that arrive.
pub trait Inbox {
    fn peers(&mut self) -> &mut PeerTable;
    fn receive(&mut self, from: Peer, bytes: &[u8]) -> Result<(), Violation>;
    /// Drops `garbage` once the engine's lock is released.
    fn discard(&mut self, garbage: Box<dyn Send>);
}

/// Keeps the writes and reads of one sequence that are under way within twice a step.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    /// The lane's count that must complete before more is posted, and the one after that.
    steps: [u64; 2],
    posted: usize,
}

impl Pace {
    #[inline]
    pub fn has_room(&self, lanes: &Lanes, lane: Lane) -> bool {
        lanes.has_completed(lane, self.steps[0])
    }

    /// Counts `len` bytes that complete at `count`, and says whether they end a step. The engine then
    /// polls before it posts more, since a neighbour's transport copies as it is posted to.
    #[inline]
    pub fn note_posted(&mut self, len: usize, count: u64) -> bool {
        self.posted += len;
        let ends_step = self.posted >= crate::thresholds::PACE;
        if ends_step {
            *self = Self { steps: [self.steps[1], count], posted: 0 };
        }
        ends_step
    }
}

impl Lanes {
    pub fn new(
        transports: Vec<Box<dyn Transport>>,
        visits: Visits,
        routes: impl Iterator<Item = Option<TransportKind>>,
    ) -> Self {
        let index = |kind: Option<TransportKind>| {
            transports.iter().position(|transport| kind.is_some_and(|kind| transport.carries(kind)))
        };
        let routes = routes.map(|kind| index(kind).map(|index| index as u8)).collect();
        let carrier = |transport| Carrier { transport, tally: Tally::default() };
        Self {
            carriers: transports.into_iter().map(carrier).collect(),
            visits,
            limits: PeerMap::default(),
            routes,
            broken: Vec::new(),
            own_messages: Vec::new(),
        }
    }

    #[inline]
    pub fn transports(&mut self) -> impl Iterator<Item = &mut dyn Transport> {
        self.carriers.iter_mut().map(|carrier| &mut *carrier.transport as &mut dyn Transport)
    }

    pub fn transport(&mut self, kind: TransportKind) -> Option<&mut dyn Transport> {
        self.transports().find(|transport| transport.carries(kind))
    }

    /// Gives the address of a rank or a worker to the transports that may reach it.
    pub fn meet(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let route = self.route(peer);
        let transports = self.transports().enumerate();
        // The network also applies the atomics of ranks whose route it is not.
        transports
            .filter(|(carrier, it)| Some(*carrier) == route || it.kind() != TransportKind::Shm)
            .try_for_each(|(_, transport)| transport.meet(peer, address))
    }

    /// See [`Transport::has_met`].
    pub fn has_met(&mut self, peer: Peer) -> bool {
        self.transports().all(|transport| transport.has_met(peer))
    }

    pub fn lane(&mut self, kind: TransportKind, peer: Peer) -> Option<Lane> {
        let carrier = self.carriers.iter().position(|it| it.transport.carries(kind))?;
        self.lane_on(carrier, peer)
    }

    /// The lane that carries the messages to `peer`.
    pub fn routed_lane(&mut self, peer: Peer) -> Option<Lane> {
        self.lane_on(self.route(peer)?, peer)
    }

    fn lane_on(&mut self, carrier: usize, peer: Peer) -> Option<Lane> {
        let transport = &mut self.carriers.get_mut(carrier)?.transport;
        let is_neighbour = transport.kind() == TransportKind::Shm;
        let capabilities = transport.capabilities(peer);
        Some(Lane { carrier, peer, name: peer, is_neighbour, capabilities })
    }

    /// The carrier of the messages to `peer`, unless that is this rank or the other end of a visit.
    #[inline(always)]
    fn route(&self, peer: Peer) -> Option<usize> {
        self.routes.get(peer.without_worker().index()).copied().flatten().map(usize::from)
    }

    /// The lane to the owner of a window that this process visits, unless the visit has ended.
    pub fn visiting_lane(&self, owner: Peer) -> Option<Lane> {
        let capabilities = self.visits.capabilities(owner)?;
        Some(Lane { carrier: VISIT, peer: owner, name: OWNER, is_neighbour: false, capabilities })
    }

    /// Where the traffic to an owner goes, unless that is its best path.
    pub fn visiting_detour(&mut self, owner: Peer) -> Option<Detour> {
        self.visits.routed(owner)?.detour(OWNER)
    }

    /// Starts a visit by this process, and gives its channel too. There is none if the link has ended.
    pub fn begin(&mut self, way: Way, latch: Arc<Latch>) -> Result<Option<(Peer, LinkId, u32)>> {
        Ok(self.visits.begin(way, latch)?.inspect(|&(owner, ..)| self.note_visit(owner)))
    }

    /// Starts a visit to this process, once `host` has made ready on the link's transport. There is none
    /// if the link has ended.
    pub fn admit(
        &mut self,
        way: Way,
        channel: u32,
        host: impl FnOnce(&mut dyn Transport) -> Result<Hosting>,
    ) -> Result<Option<(Peer, LinkId)>> {
        Ok(self.visits.admit(way, channel, host)?.inspect(|&(guest, _)| self.note_visit(guest)))
    }

    fn note_visit(&mut self, peer: Peer) {
        let capabilities = self.visits.capabilities(peer).unwrap_or(Capabilities::LEAST);
        self.limits[peer] = capabilities.message_limit.min(MAX_MESSAGE);
    }

    /// The transport that carries the messages to `peer`.
    pub fn routed(&mut self, peer: Peer) -> Option<&mut dyn Transport> {
        let carrier = self.route(peer)?;
        Some(&mut *self.carriers.get_mut(carrier)?.transport)
    }

    /// How many bytes of runs and data fit in a message to `peer`.
    #[inline]
    pub fn payload_limit(&mut self, peer: Peer) -> usize {
        if self.limits[peer] == 0 {
            let limit = self.routed(peer).map(|it| it.capabilities(peer).message_limit);
            self.limits[peer] = limit.map_or(MAX_MESSAGE, |limit| limit.min(MAX_MESSAGE));
        }
        self.limits[peer] - MAX_HEADER
    }

    /// Sends `message` and `extra` more bytes of data, which `fill` writes, if there is room. The
    /// message is a function so that each caller gets an encoder for its kind alone.
    #[inline(always)]
    pub fn send<'a>(
        &mut self,
        peers: &mut PeerTable,
        peer: Peer,
        message: impl Fn() -> Message<'a>,
        extra: usize,
        mut fill: impl FnMut(&mut [u8]),
    ) -> Result<bool> {
        let (len, fill) =
            (message().len() + extra, &mut |out: &mut [u8]| fill(message().write_to(out)));
        peers.check_serves(peer)?;
        peers.meet(peer);
        let Some(carrier) = self.route(peer) else {
            if self.visits.includes(peer) {
                return Ok(self.visits.send(peer, len, fill) != Post::Full);
            }
            let has_room = peers.outbox.bytes_for(peer) < MAX_TO_SELF;
            if has_room {
                fill(peers.outbox.make_room(peer, len));
            }
            return Ok(has_room);
        };
        Ok(self.carriers[carrier].transport.send(peer, len, fill) != Post::Full)
    }

    /// As [`send`](Self::send) for a message that has all its data, to another rank that is an acquaintance
    /// and is not gone. Unless it `is_held`, it leaves at once.
    #[inline(always)]
    pub fn send_whole<'a>(
        &mut self,
        peer: Peer,
        message: impl Fn() -> Message<'a>,
        is_held: bool,
    ) -> bool {
        let carrier = self.route(peer).and_then(|carrier| self.carriers.get_mut(carrier));
        let Some(Carrier { transport, .. }) = carrier else { return false };
        let (len, fill) = (message().len(), &mut |out: &mut [u8]| _ = message().write_to(out));
        let post = match is_held {
            true => transport.send(peer, len, fill),
            false => transport.send_now(peer, len, fill),
        };
        post != Post::Full
    }

    /// Posts to a peer that is not gone. Unless the lane is full, gives the count to wait for with
    /// [`has_completed`](Self::has_completed).
    #[inline(always)]
    pub fn post(
        &mut self,
        lane: Lane,
        post: impl FnOnce(&mut dyn Transport) -> Post,
    ) -> Option<u64> {
        let (transport, counts): (&mut dyn Transport, _) = match self.carriers.get_mut(lane.carrier)
        {
            Some(Carrier { transport, tally }) => (&mut **transport, &mut tally.counts[lane.peer]),
            None => self.visits.carrier(lane.peer)?,
        };
        match post(transport) {
            Post::Done => Some(0),
            Post::Queued => {
                counts.queued += 1;
                Some(counts.queued)
            }
            Post::Full => None,
        }
    }

    #[inline(always)]
    pub fn has_completed(&self, lane: Lane, count: u64) -> bool {
        match self.carriers.get(lane.carrier) {
            _ if count == 0 => true,
            Some(carrier) => carrier.tally.counts[lane.peer].completed >= count,
            None => self.visits.completed(lane.peer) >= count,
        }
    }

    /// See [`Transport::prefers_messages`].
    pub fn prefers_messages(
        &mut self,
        lane: Lane,
        direction: Direction,
        len: usize,
    ) -> Option<bool> {
        self.carriers.get_mut(lane.carrier)?.transport.prefers_messages(lane.peer, direction, len)
    }

    /// Says whether the atomic that had this `count` has failed. It says so once.
    pub fn take_failure(&mut self, lane: Lane, count: u64) -> bool {
        let failures = &mut self.carriers[lane.carrier].tally.failures;
        failures.extract_if(.., |failure| *failure == (lane.peer, count)).count() > 0
    }

    /// Starts what the transports have held back to be batched.
    #[inline(always)]
    pub fn push(&mut self) {
        self.transports().for_each(Transport::push);
        self.visits.push();
    }

    /// Delivers what has arrived, and says whether there was anything.
    #[inline]
    pub fn poll(&mut self, inbox: &mut impl Inbox) -> bool {
        let (mut worked, broken) = (false, &mut self.broken);
        for Carrier { transport, tally } in &mut self.carriers {
            worked |= transport.poll(&mut Delivery { inbox, tally: Some(tally), broken });
        }
        worked | (self.visits.has_links() && self.poll_visits(inbox))
    }

    #[inline(never)]
    fn poll_visits(&mut self, inbox: &mut impl Inbox) -> bool {
        let worked =
            self.visits.poll(&mut Delivery { inbox, tally: None, broken: &mut self.broken });
        self.collect_garbage(inbox);
        worked
    }

    /// Hands over what the visits that have ended have left behind.
    pub fn collect_garbage(&mut self, inbox: &mut impl Inbox) {
        self.visits.garbage.drain(..).for_each(|garbage| inbox.discard(garbage));
    }

    /// See [`Transport::tick`].
    pub fn tick(&mut self, passed: Duration, inbox: &mut impl Inbox) -> bool {
        let (mut worked, broken) = (false, &mut self.broken);
        for Carrier { transport, tally } in &mut self.carriers {
            worked |= transport.tick(passed, &mut Delivery { inbox, tally: Some(tally), broken });
        }
        worked |= self.visits.tick(passed, &mut Delivery { inbox, tally: None, broken });
        self.collect_garbage(inbox);
        worked
    }

    /// Arms every transport, and says whether all are quiet.
    pub fn arm(&mut self) -> bool {
        let is_quiet = self.visits.arm();
        self.transports().fold(is_quiet, |is_quiet, transport| transport.arm() && is_quiet)
    }

    pub fn disarm(&mut self) {
        self.transports().for_each(Transport::disarm);
        self.visits.disarm();
    }

    /// See [`Transport::host_answers`].
    pub fn host_answers(&mut self, peer: Peer) -> bool {
        match self.visits.includes(peer) {
            true => self.visits.host_answers(peer),
            false => self.routed(peer).is_some_and(|transport| transport.host_answers(peer)),
        }
    }

    /// Gives the other peers that are cut off with `peer`, since they share its link.
    pub fn close(&mut self, peer: Peer, cause: &str, inbox: &mut impl Inbox) -> Vec<Peer> {
        if !self.visits.includes(peer) {
            self.transports().for_each(|transport| transport.close(peer));
            return Vec::new();
        }
        let others = self.visits.close(peer, cause);
        self.collect_garbage(inbox);
        others
    }

    /// Drops the transports. Every peer must be gone by then.
    pub fn shut_down(&mut self) {
        self.carriers.clear();
        self.visits.close_all();
    }

    /// Sends what has room of the outbox, and says whether any of it went to this rank itself.
    pub fn empty_outbox(&mut self, inbox: &mut impl Inbox) -> bool {
        let mut has_shared_room = false;
        inbox.peers().outbox.drain(|peer, message| {
            let (len, fill) = (message.size(), &mut |out: &mut [u8]| message.copy_to(out));
            match self.route(peer) {
                None if !self.visits.includes(peer) => {
                    self.own_messages.extend(len.to_ne_bytes());
                    let start = self.own_messages.len();
                    self.own_messages.resize(start + len, 0);
                    fill(&mut self.own_messages[start..]);
                    true
                }
                _ if len > self.payload_limit(peer) + MAX_HEADER => {
                    self.broken.push((peer, "it asked for more than a message can hold".into()));
                    true
                }
                None => {
                    let is_sent = self.visits.send(peer, len, fill) != Post::Full;
                    has_shared_room |= is_sent;
                    is_sent
                }
                Some(carrier) => {
                    self.carriers[carrier].transport.send(peer, len, fill) != Post::Full
                }
            }
        });
        // The visits on a link take turns at it.
        if has_shared_room {
            inbox.peers().outbox.rotate();
        }
        let (me, mut rest) = (inbox.peers().me, &self.own_messages[..]);
        while let Some((len, tail)) = rest.split_first_chunk() {
            let (bytes, tail) = tail.split_at(usize::from_ne_bytes(*len));
            Delivery { inbox, tally: None, broken: &mut self.broken }.message(me, bytes);
            rest = tail;
        }
        let delivered = !self.own_messages.is_empty();
        self.own_messages.clear();
        delivered
    }
}

struct Delivery<'a, I> {
    inbox: &'a mut I,
    /// Only messages are posted to this rank, and the link of a visit keeps its own.
    tally: Option<&'a mut Tally>,
    broken: &'a mut Vec<(Peer, String)>,
}

impl<I: Inbox> Events for Delivery<'_, I> {
    fn message(&mut self, from: Peer, bytes: &[u8]) {
        if self.broken.iter().all(|(peer, _)| *peer != from)
            && let Err(violation) = self.inbox.receive(from, bytes)
        {
            self.lost(from, violation.0);
        }
    }

    fn heard(&mut self, from: Peer) {
        if !self.inbox.peers().is_gone(from) {
            self.inbox.peers().hear(from);
        }
    }

    fn completed(&mut self, peer: Peer, count: usize) {
        if let Some(Tally { counts, .. }) = &mut self.tally {
            counts[peer].completed += count as u64;
        }
    }

    fn failed(&mut self, peer: Peer) {
        if let Some(Tally { counts, failures }) = &mut self.tally {
            counts[peer].completed += 1;
            failures.push((peer, counts[peer].completed));
        }
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.broken.push((peer, cause.to_owned()));
    }
}
