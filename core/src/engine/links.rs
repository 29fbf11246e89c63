//! The transports, and which of them leads to each peer.

use super::Guests;
use crate::datatype::Stream;
use crate::protocol::{Carrier, Protocol, Roster};
use crate::transport::{Capabilities, Events, Post, Transport, TransportKind};
use crate::wire::{MAX_HEADER, MAX_MESSAGE, Message};
use crate::{Peer, Result};

/// How much may wait in the outbox for this rank itself.
const MAX_TO_SELF: usize = 4 * MAX_MESSAGE;

pub(crate) struct Links {
    lanes: Vec<Lane>,
    pub guests: Guests,
    /// For each peer, the lane that carries its messages. This rank has none.
    routes: Vec<Option<usize>>,
    /// Each peer's message limit, or 0 until it is first needed.
    limits: Vec<usize>,
    /// Peers found broken, which the engine has yet to mark as gone.
    pub broken: Vec<(Peer, String)>,
    /// Messages to this rank, between the outbox and the protocol.
    own_messages: Vec<u8>,
}

struct Lane {
    transport: Box<dyn Transport>,
    counts: Vec<Counts>,
}

/// Of the operations on one link that were `Post::Queued`.
#[derive(Clone, Copy, Default)]
struct Counts {
    queued: u64,
    completed: u64,
}

/// One peer, on one transport.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    lane: usize,
    pub peer: Peer,
    pub capabilities: Capabilities,
    pub smallest_transfer: usize,
}

impl Links {
    pub fn new(
        transports: Vec<Box<dyn Transport>>,
        guests: Guests,
        routes: impl Iterator<Item = Option<TransportKind>>,
    ) -> Self {
        let lane_of = |kind| transports.iter().position(|transport| Some(transport.kind()) == kind);
        let routes: Vec<_> = routes.map(lane_of).collect();
        let lane = |transport| Lane { transport, counts: vec![Counts::default(); routes.len()] };
        let lanes = transports.into_iter().map(lane).collect();
        Self {
            lanes,
            guests,
            limits: vec![0; routes.len()],
            routes,
            broken: Vec::new(),
            own_messages: Vec::new(),
        }
    }

    pub fn transports(&mut self) -> impl Iterator<Item = &mut dyn Transport> {
        self.lanes.iter_mut().map(|lane| &mut *lane.transport as &mut dyn Transport)
    }

    pub fn transport(&mut self, kind: TransportKind) -> Option<&mut dyn Transport> {
        self.transports().find(|transport| transport.kind() == kind)
    }

    pub fn link(&mut self, kind: TransportKind, peer: Peer) -> Option<Link> {
        let lane = self.lanes.iter().position(|lane| lane.transport.kind() == kind)?;
        let transport = &mut self.lanes[lane].transport;
        let (capabilities, smallest_transfer) =
            (transport.capabilities(peer), transport.smallest_transfer());
        Some(Link { lane, peer, capabilities, smallest_transfer })
    }

    /// How many bytes of runs and data fit in a message to `peer`.
    #[inline]
    pub fn payload_limit(&mut self, peer: Peer) -> usize {
        if self.limits[peer.index()] == 0 {
            let lane = self.routes[peer.index()].and_then(|lane| self.lanes.get_mut(lane));
            let limit =
                lane.map_or(MAX_MESSAGE, |lane| lane.transport.capabilities(peer).message_limit);
            self.limits[peer.index()] = limit.min(MAX_MESSAGE);
        }
        self.limits[peer.index()] - MAX_HEADER
    }

    /// Sends `message` and `extra` more bytes of data, which `fill` writes, if there is room.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        roster: &mut Roster,
        peer: Peer,
        message: &Message<'_>,
        extra: usize,
        mut fill: impl FnMut(&mut [u8]),
    ) -> Result<bool> {
        let len = message.len() + extra;
        self.try_send_bytes(roster, peer, len, &mut |out| fill(message.write_to(out)))
    }

    #[inline(always)]
    fn try_send_bytes(
        &mut self,
        roster: &mut Roster,
        peer: Peer,
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<bool> {
        roster.check_serves(peer)?;
        roster.meet(peer);
        let Some(lane) = self.routes[peer.index()] else {
            let has_room = roster.outbox.bytes_for(peer) < MAX_TO_SELF;
            if has_room {
                fill(roster.outbox.make_room(peer, len));
            }
            return Ok(has_room);
        };
        Ok(self.lanes[lane].transport.send(peer, len, fill) != Post::Full)
    }

    /// Posts an operation to a peer that is not gone. Unless the link is full, gives the count to
    /// wait for with [`has_completed`](Self::has_completed).
    #[inline]
    pub fn try_post(
        &mut self,
        link: Link,
        post: impl FnOnce(&mut dyn Transport) -> Post,
    ) -> Option<u64> {
        let lane = &mut self.lanes[link.lane];
        match post(&mut *lane.transport) {
            Post::Done => Some(0),
            Post::Queued => {
                let counts = &mut lane.counts[link.peer.index()];
                counts.queued += 1;
                Some(counts.queued)
            }
            Post::Full => None,
        }
    }

    #[inline]
    pub fn has_completed(&self, link: Link, count: u64) -> bool {
        self.lanes
            .get(link.lane)
            .is_some_and(|lane| lane.counts[link.peer.index()].completed >= count)
    }

    /// Sends all that is waiting and has room. Says whether that may have ended someone's wait.
    #[inline]
    pub fn push(&mut self, protocol: &mut Protocol) -> bool {
        let mut moved = false;
        if !protocol.roster.outbox.is_empty() || protocol.mailbox.has_queued() {
            while self.send_waiting(protocol) {
                moved = true;
            }
        }
        self.transports().for_each(Transport::push);
        self.guests.push();
        moved
    }

    /// Delivers what has arrived, and says whether there was anything.
    #[inline]
    pub fn poll(&mut self, protocol: &mut Protocol) -> bool {
        let mut worked = false;
        for Lane { transport, counts } in &mut self.lanes {
            worked |= transport.poll(&mut Delivery { protocol, counts, broken: &mut self.broken });
        }
        worked
            | self.guests.poll(&mut Delivery {
                protocol,
                counts: &mut [],
                broken: &mut self.broken,
            })
    }

    /// Arms every link, and says whether all are quiet.
    pub fn arm(&mut self) -> bool {
        let is_quiet = self.guests.arm();
        self.transports().fold(is_quiet, |is_quiet, transport| transport.arm() && is_quiet)
    }

    pub fn disarm(&mut self) {
        self.transports().for_each(Transport::disarm);
        self.guests.disarm();
    }

    /// See [`Transport::host_answers`].
    pub fn host_answers(&mut self, peer: Peer) -> bool {
        if self.guests.is_guest(peer) {
            return self.guests.host_answers(peer);
        }
        let lane = self.routes[peer.index()].and_then(|lane| self.lanes.get_mut(lane));
        lane.is_some_and(|lane| lane.transport.host_answers(peer))
    }

    pub fn close(&mut self, peer: Peer) {
        match self.guests.is_guest(peer) {
            true => self.guests.close(peer),
            false => self.transports().for_each(|transport| transport.close(peer)),
        }
    }

    /// Drops the transports. Every peer must be gone by then.
    pub fn shut_down(&mut self) {
        self.lanes.clear();
        self.guests.close_all();
    }

    fn send_waiting(&mut self, protocol: &mut Protocol) -> bool {
        let streamed = protocol.mailbox.send_queued(self, &mut protocol.roster);
        protocol.roster.outbox.drain(|peer, bytes| {
            let too_long = || (peer, "it asked for more than a message can hold".into());
            match self.routes.get(peer.index()).copied().flatten() {
                None if self.guests.is_guest(peer) => {
                    self.guests.send(peer, bytes).unwrap_or_else(|| {
                        self.broken.push(too_long());
                        true
                    })
                }
                None => {
                    self.own_messages.extend(bytes.len().to_ne_bytes());
                    self.own_messages.extend(bytes);
                    true
                }
                Some(_) if bytes.len() > self.payload_limit(peer) + MAX_HEADER => {
                    self.broken.push(too_long());
                    true
                }
                Some(lane) => {
                    let fill = &mut |out: &mut [u8]| out.copy_from_slice(bytes);
                    self.lanes[lane].transport.send(peer, bytes.len(), fill) != Post::Full
                }
            }
        });
        let (me, mut rest) = (protocol.roster.me, &self.own_messages[..]);
        while let Some((len, tail)) = rest.split_first_chunk() {
            let (bytes, tail) = tail.split_at(usize::from_ne_bytes(*len));
            Delivery { protocol, counts: &mut [], broken: &mut self.broken }.message(me, bytes);
            rest = tail;
        }
        let delivered = !self.own_messages.is_empty();
        self.own_messages.clear();
        streamed || delivered
    }
}

impl Carrier for Links {
    #[inline]
    fn limit(&mut self, peer: Peer) -> usize {
        self.payload_limit(peer)
    }

    #[inline]
    fn carry(
        &mut self,
        roster: &mut Roster,
        to: Peer,
        message: &Message<'_>,
        data: &mut Stream,
        len: usize,
    ) -> bool {
        let left = data.left();
        let is_sent = self.try_send(roster, to, message, len, |out| data.read(out)) == Ok(true);
        // A link that has just broken takes a message without asking for its bytes.
        data.truncate(if is_sent { left - len } else { left });
        is_sent
    }
}

struct Delivery<'a> {
    protocol: &'a mut Protocol,
    counts: &'a mut [Counts],
    broken: &'a mut Vec<(Peer, String)>,
}

impl Events for Delivery<'_> {
    fn message(&mut self, from: Peer, bytes: &[u8]) {
        if self.broken.iter().all(|(peer, _)| *peer != from)
            && let Err(violation) = self.protocol.receive(from, bytes)
        {
            self.lost(from, violation.0);
        }
    }

    fn heard(&mut self, from: Peer) {
        if !self.protocol.roster.is_gone(from) {
            self.protocol.roster.hear(from);
        }
    }

    fn completed(&mut self, peer: Peer, count: usize) {
        self.counts[peer.index()].completed += count as u64;
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.broken.push((peer, cause.to_owned()));
    }
}
