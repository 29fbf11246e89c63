//! The links between hosts, and the devices at their ends.
//!
//! They take every liberty that the transport contract allows. A write reads its source only as it
//! lands, a read may be overtaken by later messages, and links are in no order with each other.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use farwin_engine::Peer;
use farwin_engine::transport::{Access, Atomic, Capabilities, Post, Span, TransportKind};
use fastrand::Rng;
use rustc_hash::FxHashMap;

/// What a seed makes of the fabric.
pub struct Shape {
    pub kind: TransportKind,
    pub capabilities: Capabilities,
    pub smallest_transfer: usize,
    /// How many bytes of messages a link holds until they are polled.
    capacity: usize,
    /// How many operations it keeps under way.
    depth: usize,
    /// Of a packet, in nanoseconds. A few take a hundred times as long.
    longest_delay: u64,
}

pub struct Network {
    pub shape: Shape,
    pub rng: Rng,
    /// The ranks that have been given work since the world last looked.
    pub roused: Vec<Peer>,
    hosts: Vec<Host>,
    links: FxHashMap<Ends, Wire>,
    events: BTreeMap<(Duration, u64), (Ends, Event)>,
    last_number: u64,
}

/// From an origin to a target.
pub type Ends = (Peer, Peer);

#[derive(Default)]
struct Host {
    is_down: bool,
    inbox: VecDeque<(Peer, Delivery)>,
    regions: FxHashMap<u64, (Span, Access)>,
}

#[derive(Default)]
struct Wire {
    stage: Stage,
    /// When its last packet arrives.
    busy_until: Duration,
    in_flight: usize,
    unpolled: usize,
    was_full: bool,
    /// The queued operations that have not been reported, by number, and whether each is done.
    queued: VecDeque<(u64, bool)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Unused,
    Connecting,
    Up,
    /// Its origin's end is gone, and what was on its way is lost.
    Closed,
}

/// What a poll finds.
pub enum Delivery {
    Message(Vec<u8>),
    Completed(usize),
    Lost,
    /// There is nothing to report, but a post may now succeed.
    Room,
}

/// What is posted. Memory at the target is a region's number and an offset.
pub enum Packet {
    Message(Vec<u8>),
    Write(Span, (u64, u64)),
    Read(Span, (u64, u64)),
    Atomic(Atomic, Span, (u64, u64)),
    Flush,
}

enum Event {
    Connected,
    /// With the number of its operation, if that was queued.
    Arrived(Packet, Option<u64>),
    Acknowledged(u64),
    /// The target learns that the origin's end is gone.
    Reset,
    Vanished,
}

impl Network {
    pub fn new(mut rng: Rng, ranks: usize, loss: Option<(usize, Duration)>) -> Self {
        let (is_verbs, mut one_of) = (rng.bool(), |all: &[usize]| all[rng.usize(..all.len())]);
        let shape = Shape {
            kind: if is_verbs { TransportKind::Rdma } else { TransportKind::Tcp },
            capabilities: Capabilities {
                message_limit: one_of(&[4096, 8000, 65_000]),
                read_write: is_verbs || one_of(&[0, 1, 1]) == 1,
                atomics: is_verbs,
            },
            smallest_transfer: one_of(&[0, 0, 512]),
            capacity: one_of(&[1, 300, 10_000, 200_000]),
            depth: one_of(&[1, 3, 128]),
            longest_delay: one_of(&[100, 5_000, 50_000]) as u64,
        };
        let hosts = (0..ranks).map(|_| Host::default()).collect();
        let (roused, links, events) = Default::default();
        let mut network = Self { shape, rng, roused, hosts, links, events, last_number: 0 };
        if let Some((rank, at)) = loss {
            network.schedule(at, (Peer(rank as u32), Peer(rank as u32)), Event::Vanished);
        }
        network
    }

    pub fn is_up(&self, rank: Peer) -> bool {
        !self.hosts[rank.index()].is_down
    }

    pub fn has_work(&self, rank: Peer) -> bool {
        !self.hosts[rank.index()].inbox.is_empty()
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.events.keys().next().map(|&(due, _)| due)
    }

    pub fn register(&mut self, owner: Peer, memory: Span, access: Access) -> u64 {
        self.last_number += 1;
        self.hosts[owner.index()].regions.insert(self.last_number, (memory, access));
        self.last_number
    }

    pub fn deregister(&mut self, owner: Peer, region: u64) {
        self.hosts[owner.index()].regions.remove(&region);
    }

    /// `packet` is made only if there is room.
    pub fn post(&mut self, now: Duration, ends: Ends, packet: impl FnOnce() -> Packet) -> Post {
        let (delay, link) = (self.delay(), self.links.entry(ends).or_default());
        if link.stage == Stage::Unused {
            link.stage = Stage::Connecting;
            self.schedule(now + 2 * delay, ends, Event::Connected);
            return Post::Full;
        }
        if link.stage != Stage::Up
            || link.unpolled >= self.shape.capacity
            || link.queued.len() >= self.shape.depth
        {
            link.was_full = true;
            return Post::Full;
        }
        let packet = packet();
        self.last_number += 1;
        let number = match &packet {
            Packet::Message(bytes) => {
                link.unpolled += bytes.len();
                None
            }
            _ => Some(self.last_number),
        };
        link.queued.extend(number.map(|number| (number, false)));
        link.in_flight += 1;
        link.busy_until = link.busy_until.max(now + delay);
        let late = if matches!(packet, Packet::Read(..)) { 3 * delay } else { Duration::ZERO };
        let due = link.busy_until + late;
        self.schedule(due, ends, Event::Arrived(packet, number));
        if number.is_some() { Post::Queued } else { Post::Done }
    }

    pub fn poll(&mut self, me: Peer) -> Option<(Peer, Delivery)> {
        let (from, delivery) = self.hosts[me.index()].inbox.pop_front()?;
        if let (Delivery::Message(bytes), Some(link)) = (&delivery, self.links.get_mut(&(from, me)))
        {
            link.unpolled -= bytes.len();
            if std::mem::take(&mut link.was_full) {
                self.deliver(from, me, Delivery::Room);
            }
        }
        Some((from, delivery))
    }

    /// Whether all that `me` has posted has arrived.
    pub fn is_drained(&self, me: Peer) -> bool {
        let is_busy = |link: &Wire| link.stage == Stage::Up && link.in_flight > 0;
        !self.links.iter().any(|(&(from, _), link)| from == me && is_busy(link))
    }

    /// Ends the origin's end of a link, without telling it.
    pub fn close(&mut self, now: Duration, ends @ (me, peer): Ends) {
        self.hosts[me.index()].inbox.retain(|(from, _)| *from != peer);
        self.sever(now, ends);
    }

    /// Ends every link of a rank whose process has ended.
    pub fn leave(&mut self, now: Duration, me: Peer) {
        self.hosts[me.index()] = Host { is_down: true, ..Host::default() };
        let peers = self.links.keys().filter_map(|&(from, to)| (to == me).then_some(from));
        Vec::from_iter(peers).into_iter().for_each(|peer| self.sever(now, (me, peer)));
        self.links
            .iter_mut()
            .filter(|((from, _), _)| *from == me)
            .for_each(|(_, link)| link.stage = Stage::Closed);
    }

    /// Carries out the next event, and gives its ends.
    pub fn step(&mut self) -> Option<Ends> {
        let ((now, _), (ends @ (from, to), event)) = self.events.pop_first()?;
        if let Event::Arrived(..) = event {
            self.links.entry(ends).or_default().in_flight -= 1;
        }
        match event {
            Event::Vanished => self.vanish(now, from),
            Event::Reset => self.lose(now, (to, from)),
            _ if self.is_closed(ends) => {}
            Event::Connected if !self.is_up(to) => self.lose(now, ends),
            Event::Connected => {
                self.links.entry(ends).or_default().stage = Stage::Up;
                self.deliver(from, to, Delivery::Room);
            }
            Event::Arrived(..) if self.is_closed((to, from)) || !self.is_up(to) => {}
            Event::Arrived(Packet::Message(bytes), _) => {
                self.deliver(to, from, Delivery::Message(bytes))
            }
            Event::Arrived(packet, number) => match self.apply(to, packet).and(number) {
                Some(number) => {
                    let due = now + self.delay();
                    self.schedule(due, ends, Event::Acknowledged(number));
                }
                None => self.lose(now, ends),
            },
            Event::Acknowledged(number) => {
                let queued = &mut self.links.entry(ends).or_default().queued;
                queued.iter_mut().for_each(|(it, is_done)| *is_done |= *it == number);
                let count = queued.iter().take_while(|(_, is_done)| *is_done).count();
                if queued.drain(..count).count() > 0 {
                    self.deliver(from, to, Delivery::Completed(count));
                }
            }
        }
        Some(ends)
    }

    /// Does the work of the target's device, unless the key does not allow it.
    fn apply(&mut self, target: Peer, packet: Packet) -> Option<()> {
        let locate = |(region, offset): (u64, u64), len: usize, writes: bool| {
            let &(memory, access) = self.hosts[target.index()].regions.get(&region)?;
            let is_allowed = access == Access::Remote || access == Access::RemoteRead && !writes;
            let fits = (offset as usize).checked_add(len)? <= memory.len;
            (is_allowed && fits).then(|| memory.start.wrapping_add(offset as usize))
        };
        // SAFETY: the contract keeps a region valid while it is registered, and a buffer until its
        // operation is reported or its link is closed. No rank runs meanwhile.
        unsafe {
            match packet {
                Packet::Write(source, to) => {
                    locate(to, source.len, true)?.copy_from(source.start, source.len)
                }
                Packet::Read(into, from) => {
                    locate(from, into.len, false)?.copy_to(into.start, into.len)
                }
                Packet::Atomic(atomic, previous, at) => {
                    let word = locate(at, previous.len, true)?.cast::<u64>();
                    previous.start.cast::<u64>().write(word.replace(match atomic {
                        Atomic::FetchAdd(addend) => word.read().wrapping_add(addend),
                        Atomic::CompareSwap { expected, new } if word.read() == expected => new,
                        Atomic::CompareSwap { .. } => word.read(),
                    }));
                }
                Packet::Message(_) | Packet::Flush => {}
            }
        }
        Some(())
    }

    /// Every rank learns of it, each in its own time, as it would from the coordinator.
    fn vanish(&mut self, now: Duration, rank: Peer) {
        if !std::mem::replace(&mut self.hosts[rank.index()].is_down, true) {
            // Its link to itself goes through the same adapter.
            let has_link = |&peer: &Peer| peer != rank || self.links.contains_key(&(rank, rank));
            let peers = Vec::from_iter((0..self.hosts.len() as u32).map(Peer).filter(has_link));
            peers.into_iter().for_each(|peer| self.lose(now, (rank, peer)));
        }
    }

    /// Ends the origin's end of a link, and tells it.
    fn lose(&mut self, now: Duration, ends @ (me, peer): Ends) {
        self.deliver(me, peer, Delivery::Lost);
        self.sever(now, ends);
    }

    fn sever(&mut self, now: Duration, ends: Ends) {
        let (delay, link) = (self.delay(), self.links.entry(ends).or_default());
        if std::mem::replace(&mut link.stage, Stage::Closed) != Stage::Closed {
            self.schedule(now + delay, ends, Event::Reset);
        }
    }

    fn is_closed(&self, ends: Ends) -> bool {
        self.links.get(&ends).is_some_and(|link| link.stage == Stage::Closed)
    }

    fn deliver(&mut self, to: Peer, from: Peer, delivery: Delivery) {
        if !self.is_closed((to, from)) {
            self.hosts[to.index()].inbox.push_back((from, delivery));
            self.roused.push(to);
        }
    }

    fn delay(&mut self) -> Duration {
        let factor = if self.rng.u8(..50) == 0 { 100 } else { 1 };
        Duration::from_nanos(factor * self.rng.u64(1..=self.shape.longest_delay))
    }

    fn schedule(&mut self, due: Duration, ends: Ends, event: Event) {
        self.last_number += 1;
        self.events.insert((due, self.last_number), (ends, event));
    }
}
