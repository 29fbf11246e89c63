//! The links between hosts, and the devices at their ends.
//!
//! They take every liberty that the transport contract allows. A write reads its source only as it
//! lands, or lands after its origin has given the connection up. A read may be overtaken by later
//! messages, and links are in no order with each other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use farwin_engine::Peer;
use farwin_engine::transport::{Access, Atomic, Post, Span};
use fastrand::Rng;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::fabric::{Ends, Fabric, Fault, Shape};

/// A rank that has not met its caller ignores the call, which is repeated this much later.
const REDIAL: Duration = Duration::from_millis(4);

pub struct Network {
    pub fabric: Fabric,
    pub rng: Rng,
    /// The ranks that have been given work since the world last looked.
    pub roused: Vec<Peer>,
    /// The ranks whose hosts have vanished, or whose processes have ended.
    pub down: BTreeSet<Peer>,
    pub messages: u64,
    pub bytes: u64,
    hosts: Vec<Host>,
    links: BTreeMap<Ends, Wire>,
    /// The links that have ever been connected.
    opened: BTreeSet<Ends>,
    events: BTreeMap<(Duration, u64), (Ends, u64, Event)>,
    last_number: u64,
}

#[derive(Default)]
struct Host {
    /// By rail.
    inboxes: [VecDeque<(Peer, Delivery)>; Fabric::MAX_RAILS],
    regions: FxHashMap<u64, (usize, Span, Access)>,
    /// The ranks whose addresses it has, unless it has all.
    met: Option<FxHashSet<Peer>>,
}

#[derive(Default)]
struct Wire {
    stage: Stage,
    /// The number of its connection, or of its call. Packets of any other are dropped.
    connection: u64,
    /// When its last packet arrives.
    busy_until: Duration,
    in_flight: usize,
    /// The events at which those packets arrive.
    arrivals: BTreeSet<(Duration, u64)>,
    unpolled: usize,
    was_full: bool,
    /// Whether a packet has been dropped, so that no later one is taken.
    has_gap: bool,
    /// The queued operations that have not been reported, by number, and whether each is done.
    queued: VecDeque<(u64, bool)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Unconnected,
    Connecting,
    /// Its owner has yet to poll the news that it is up, or is broken.
    Ready,
    Breaking,
    Up,
    Closed,
}

/// What a poll finds.
pub enum Delivery {
    Message(Vec<u8>, u64),
    Completed(usize),
    Connected(u64),
    Broken,
    Lost,
    /// There is nothing to report, but a post may now succeed.
    Room,
}

/// What is posted. Memory at the target is a region's number and an offset.
pub enum Packet {
    Message(Vec<u8>),
    Write(Span, (u64, u64)),
    /// A write that no longer needs its source.
    Written(Vec<u8>, (u64, u64)),
    Read(Span, (u64, u64)),
    Atomic(Atomic, Span, (u64, u64)),
    Flush,
}

impl Packet {
    /// The bytes of data that it moves.
    fn len(&self) -> usize {
        match self {
            Self::Message(bytes) | Self::Written(bytes, _) => bytes.len(),
            Self::Write(span, _) | Self::Read(span, _) | Self::Atomic(_, span, _) => span.len,
            Self::Flush => 0,
        }
    }
}

enum Event {
    Called,
    /// With the number of its operation, if that was queued.
    Arrived(Packet, Option<u64>),
    Acknowledged(u64),
    /// This end finds that its connection is no more.
    Broken,
    Vanished,
}

impl Network {
    pub fn new(rng: Rng, fabric: Fabric, ranks: usize, loss: Option<(usize, Duration)>) -> Self {
        let hosts = (0..ranks).map(|_| Host::default()).collect();
        let (down, messages, bytes, links, opened, events, last_number) = Default::default();
        let roused = Vec::with_capacity(2 * ranks);
        let mut network = Self {
            fabric,
            rng,
            roused,
            down,
            messages,
            bytes,
            hosts,
            links,
            opened,
            events,
            last_number,
        };
        if let Some((rank, at)) = loss.map(|(rank, at)| (Peer(rank as u32), at)) {
            network.schedule(at, Ends { rail: 0, from: rank, to: rank }, 0, Event::Vanished);
        }
        network
    }

    pub fn is_up(&self, rank: Peer) -> bool {
        !self.down.contains(&rank)
    }

    /// From the first call on, `me` has met only those that it is called with.
    pub fn note_met(&mut self, me: Peer, peer: Peer) {
        self.hosts[me.index()].met.get_or_insert_default().insert(peer);
    }

    fn has_met(&self, Ends { from, to, .. }: Ends) -> bool {
        self.hosts[from.index()].met.as_ref().is_none_or(|met| met.contains(&to))
    }

    pub fn count(&mut self, messages: u64, bytes: usize) {
        (self.messages, self.bytes) = (self.messages + messages, self.bytes + bytes as u64);
    }

    pub fn most_links(&self) -> usize {
        let links_of = |rank| self.opened.range(Ends::all_from(Peer(rank))).count();
        (0..self.hosts.len() as u32).map(links_of).max().unwrap_or(0)
    }

    pub fn has_work(&self, rank: Peer) -> bool {
        self.hosts[rank.index()].inboxes.iter().any(|inbox| !inbox.is_empty())
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.events.keys().next().map(|&(due, _)| due)
    }

    pub fn register(&mut self, owner: Peer, rail: usize, memory: Span, access: Access) -> u64 {
        self.last_number += 1;
        self.hosts[owner.index()].regions.insert(self.last_number, (rail, memory, access));
        self.last_number
    }

    pub fn deregister(&mut self, owner: Peer, region: u64) {
        self.hosts[owner.index()].regions.remove(&region);
    }

    pub fn connect(&mut self, now: Duration, ends: Ends) {
        if self.wire(ends).stage == Stage::Unconnected {
            self.last_number += 1;
            let (connection, due) = (self.last_number, now + 2 * self.delay(ends));
            *self.wire(ends) = Wire { stage: Stage::Connecting, connection, ..Wire::default() };
            self.schedule(due, ends, connection, Event::Called);
        }
    }

    /// `packet` is made only if there is room.
    pub fn post(&mut self, now: Duration, ends: Ends, packet: impl FnOnce() -> Packet) -> Post {
        let (delay, &Shape { capacity, depth, copied, .. }) =
            (self.delay(ends), &self.fabric.rails[ends.rail]);
        let link = self.links.entry(ends).or_default();
        // A host that has vanished hears of it on one rail, and must not spread its losses on another.
        let is_up = link.stage == Stage::Up && !self.down.contains(&ends.from);
        if !is_up || link.unpolled >= capacity || link.queued.len() >= depth {
            link.was_full = true;
            return Post::Full;
        }
        let packet = match packet() {
            Packet::Write(source, to) if source.len <= copied => {
                // SAFETY: the caller has its buffer during the call.
                Packet::Written(unsafe { copy(source) }, to)
            }
            packet => packet,
        };
        self.last_number += 1;
        let number = match &packet {
            Packet::Message(bytes) => {
                link.unpolled += bytes.len();
                None
            }
            Packet::Written(..) => None,
            _ => Some(self.last_number),
        };
        link.queued.extend(number.map(|number| (number, false)));
        link.in_flight += 1;
        link.busy_until = link.busy_until.max(now + delay);
        let late = if matches!(packet, Packet::Read(..)) { 3 * delay } else { Duration::ZERO };
        let (due, connection) = (link.busy_until + late, link.connection);
        self.count(1, packet.len());
        self.schedule(due, ends, connection, Event::Arrived(packet, number));
        let key = (due, self.last_number);
        self.wire(ends).arrivals.insert(key);
        if number.is_some() { Post::Queued } else { Post::Done }
    }

    pub fn poll(&mut self, me: Peer, rail: usize) -> Option<(Peer, Delivery)> {
        let (peer, delivery) = self.hosts[me.index()].inboxes[rail].pop_front()?;
        let ends = Ends { rail, from: me, to: peer };
        match delivery {
            Delivery::Message(ref bytes, connection)
                if self.wire(ends.back()).connection == connection =>
            {
                let theirs = self.wire(ends.back());
                theirs.unpolled -= bytes.len();
                if std::mem::take(&mut theirs.was_full) {
                    self.deliver(ends.back(), Delivery::Room);
                }
            }
            Delivery::Connected(connection) if self.is_current(ends, connection) => {
                self.wire(ends).stage = Stage::Up
            }
            Delivery::Broken if self.wire(ends).stage == Stage::Breaking => {
                self.wire(ends).stage = Stage::Unconnected
            }
            _ => {}
        }
        Some((peer, delivery))
    }

    /// Whether all that `me` has posted has arrived.
    pub fn is_drained(&self, me: Peer) -> bool {
        let is_busy = |link: &Wire| link.stage == Stage::Up && link.in_flight > 0;
        !self.links.range(Ends::all_from(me)).any(|(_, link)| is_busy(link))
    }

    /// Whether it has something to send on a path that holds everything up.
    pub fn is_stalled(&self, now: Duration, ends: Ends) -> bool {
        self.links.get(&ends).is_some_and(|link| link.in_flight > 0 || !link.queued.is_empty())
            && matches!(self.fabric.fault(now, ends), Some(Fault::Held { .. }))
    }

    /// Ends this end's connection, for now or `for_good`, without telling it.
    pub fn reset(&mut self, now: Duration, ends: Ends, for_good: bool) {
        if for_good || self.wire(ends).stage != Stage::Closed {
            self.hosts[ends.from.index()].inboxes[ends.rail].retain(|(from, _)| *from != ends.to);
            self.sever(now, ends, if for_good { Stage::Closed } else { Stage::Unconnected });
        }
    }

    /// Ends every link of a rank whose process has ended.
    pub fn leave(&mut self, now: Duration, me: Peer) {
        self.down.insert(me);
        self.hosts[me.index()] = Host::default();
        let its = Vec::from_iter(self.links.range(Ends::all_from(me)).map(|(&ends, _)| ends));
        its.into_iter().for_each(|ends| self.sever(now, ends, Stage::Closed));
    }

    /// Carries out the next event, and gives its ends.
    pub fn step(&mut self) -> Option<Ends> {
        let ((now, number), (ends, connection, event)) = self.events.pop_first()?;
        let is_current = self.is_current(ends, connection);
        let is_listed = is_current && self.wire(ends).arrivals.remove(&(now, number));
        let fault = match event {
            Event::Broken | Event::Vanished => None,
            _ => self.fabric.meet_fault(&mut self.rng, now, ends),
        };
        match (event, fault) {
            (Event::Vanished, _) => self.vanish(now, ends.from),
            // It keeps its number, and so its place among the others that are held.
            (event, Some(Fault::Held { until })) => {
                self.wire(ends).arrivals.extend(is_listed.then_some((until, number)));
                self.events.insert((until, number), (ends, connection, event));
            }
            (Event::Arrived(packet, number), None) => {
                self.arrive(now, ends, connection, packet, number)
            }
            // Nothing that follows a lost packet is taken, though its origin has given up.
            (Event::Arrived(..), _) if !is_current => {
                self.events.retain(|_, (its_ends, it, _)| (*its_ends, *it) != (ends, connection));
            }
            _ if !is_current => {}
            (_, Some(Fault::Dropped { noticed_after })) => {
                self.wire(ends).has_gap = true;
                self.schedule(now + noticed_after, ends, connection, Event::Broken);
            }
            (Event::Broken, None) => self.report(now, ends, Stage::Breaking),
            (Event::Called, None) if self.is_up(ends.to) && !self.has_met(ends.back()) => {
                self.schedule(now + REDIAL, ends, connection, Event::Called)
            }
            (Event::Called, None) => self.answer(now, ends),
            (Event::Acknowledged(_), None) if self.wire(ends).has_gap => {}
            (Event::Acknowledged(number), None) => {
                let queued = &mut self.wire(ends).queued;
                queued.iter_mut().for_each(|(it, is_done)| *is_done |= *it == number);
                let count = queued.iter().take_while(|(_, is_done)| *is_done).count();
                if queued.drain(..count).count() > 0 {
                    self.deliver(ends, Delivery::Completed(count));
                }
            }
        }
        Some(ends)
    }

    fn answer(&mut self, now: Duration, ends: Ends) {
        if !self.is_up(ends.to) || self.wire(ends.back()).stage == Stage::Closed {
            return self.report(now, ends, Stage::Closed);
        }
        if matches!(self.wire(ends.back()).stage, Stage::Ready | Stage::Up) {
            self.report(now, ends.back(), Stage::Breaking);
        }
        self.last_number += 1;
        let connection = self.last_number;
        for end in
            Vec::from_iter([ends].into_iter().chain(Some(ends.back()).filter(|&back| back != ends)))
        {
            *self.wire(end) = Wire { stage: Stage::Ready, connection, ..Wire::default() };
            self.opened.insert(end);
            self.deliver(end, Delivery::Connected(connection));
        }
    }

    fn arrive(
        &mut self,
        now: Duration,
        ends: Ends,
        connection: u64,
        packet: Packet,
        number: Option<u64>,
    ) {
        let is_current = self.is_current(ends, connection);
        if is_current {
            self.wire(ends).in_flight -= 1;
        }
        if is_current && self.wire(ends).has_gap {
            return;
        }
        if !self.is_current(ends.back(), connection) || !self.is_up(ends.to) {
            let due = now + self.delay(ends);
            return self.schedule(due, ends, connection, Event::Broken);
        }
        match packet {
            Packet::Message(bytes) => {
                self.deliver(ends.back(), Delivery::Message(bytes, connection))
            }
            packet => match (self.apply(ends, packet), number) {
                (Some(()), Some(number)) => {
                    let due = now + self.delay(ends);
                    self.schedule(due, ends, connection, Event::Acknowledged(number));
                }
                (None, _) if is_current => self.report(now, ends, Stage::Closed),
                _ => {}
            },
        }
    }

    /// Does the work of the target's device, unless the key does not allow it.
    fn apply(&mut self, ends: Ends, packet: Packet) -> Option<()> {
        let locate = |(region, offset): (u64, u64), len: usize, writes: bool| {
            let &(rail, memory, access) = self.hosts[ends.to.index()].regions.get(&region)?;
            let is_allowed = access == Access::Remote || access == Access::RemoteRead && !writes;
            let fits = (offset as usize).checked_add(len)? <= memory.len;
            (rail == ends.rail && is_allowed && fits)
                .then(|| memory.start.wrapping_add(offset as usize))
        };
        // SAFETY: the contract keeps a region valid while it is registered, and a buffer until its
        // operation is reported or its connection is severed. No rank runs meanwhile.
        unsafe {
            match packet {
                Packet::Write(source, to) => {
                    locate(to, source.len, true)?.copy_from(source.start, source.len)
                }
                Packet::Written(data, to) => {
                    locate(to, data.len(), true)?.copy_from(data.as_ptr(), data.len())
                }
                Packet::Read(into, from) => {
                    locate(from, into.len, false)?.copy_to(into.start, into.len)
                }
                Packet::Atomic(atomic, previous, at) => {
                    let word = locate(at, size_of::<u64>(), true)?.cast::<u64>();
                    let found = word.replace(match atomic {
                        Atomic::FetchAdd(addend) => word.read().wrapping_add(addend),
                        Atomic::CompareSwap { expected, new } if word.read() == expected => new,
                        Atomic::CompareSwap { .. } => word.read(),
                    });
                    previous.start.copy_from(found.to_ne_bytes().as_ptr(), previous.len);
                }
                Packet::Message(_) | Packet::Flush => {}
            }
        }
        Some(())
    }

    /// Every rank learns of it, each in its own time, as it would from the coordinator.
    fn vanish(&mut self, now: Duration, rank: Peer) {
        if self.down.insert(rank) {
            let all =
                (0..self.hosts.len() as u32).map(|to| Ends { rail: 0, from: rank, to: Peer(to) });
            // Its link to itself goes through the same adapter.
            let its = Vec::from_iter(all.filter(|it| it.to != rank || self.links.contains_key(it)));
            its.into_iter().for_each(|ends| self.report(now, ends, Stage::Closed));
        }
    }

    /// Ends this end's connection, and tells it.
    fn report(&mut self, now: Duration, ends: Ends, next: Stage) {
        self.deliver(ends, if next == Stage::Closed { Delivery::Lost } else { Delivery::Broken });
        self.sever(now, ends, next);
    }

    /// What is on its way may still arrive, up to a packet that is lost, but touches no buffer here.
    fn sever(&mut self, now: Duration, ends: Ends, stage: Stage) {
        let Wire { connection, has_gap, in_flight, arrivals, busy_until, .. } =
            std::mem::replace(self.wire(ends), Wire { stage, ..Wire::default() });
        let mut survivors = if has_gap { 0 } else { self.rng.usize(..=2 * in_flight) };
        for key in arrivals {
            let Some((_, _, Event::Arrived(packet, _))) = self.events.get_mut(&key) else {
                continue;
            };
            *packet = match std::mem::replace(packet, Packet::Flush) {
                // SAFETY: the connection has had the buffer until now.
                Packet::Write(source, to) => Packet::Written(unsafe { copy(source) }, to),
                Packet::Atomic(atomic, previous, at) => {
                    Packet::Atomic(atomic, Span { len: 0, ..previous }, at)
                }
                Packet::Read(..) => Packet::Flush,
                other => other,
            };
            match survivors.checked_sub(1) {
                Some(left) => survivors = left,
                None => drop(self.events.remove(&key)),
            }
        }
        // A socket says so, and a queue pair does not.
        if connection != 0 && (stage == Stage::Closed || !self.fabric.rails[ends.rail].is_verbs()) {
            let due = busy_until.max(now) + self.delay(ends);
            self.schedule(due, ends.back(), connection, Event::Broken);
        }
    }

    fn wire(&mut self, ends: Ends) -> &mut Wire {
        self.links.entry(ends).or_default()
    }

    fn is_current(&self, ends: Ends, connection: u64) -> bool {
        connection != 0 && self.links.get(&ends).is_some_and(|link| link.connection == connection)
    }

    /// To the rank that has this end.
    fn deliver(&mut self, ends: Ends, delivery: Delivery) {
        if self.wire(ends).stage != Stage::Closed {
            self.hosts[ends.from.index()].inboxes[ends.rail].push_back((ends.to, delivery));
            self.roused.push(ends.from);
        }
    }

    fn delay(&mut self, ends: Ends) -> Duration {
        let factor = if self.rng.u8(..50) == 0 { 100 } else { 1 };
        Duration::from_nanos(factor * self.rng.u64(1..=self.fabric.rails[ends.rail].longest_delay))
    }

    fn schedule(&mut self, due: Duration, ends: Ends, connection: u64, event: Event) {
        self.last_number += 1;
        self.events.insert((due, self.last_number), (ends, connection, event));
    }
}

/// # Safety
///
/// The bytes are readable.
unsafe fn copy(bytes: Span) -> Vec<u8> {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(bytes.start, bytes.len) }.to_vec()
}
