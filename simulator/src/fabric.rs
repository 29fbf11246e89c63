//! What a seed makes of the rails, and of their faults.

use std::ops::RangeInclusive;
use std::time::Duration;

use farwin_engine::Peer;
use farwin_engine::network::{LanePlan, LinkName, Plan};
use farwin_engine::transport::{Capabilities, TransportKind};
use fastrand::Rng;
use rustc_hash::FxHashMap;

pub struct Fabric {
    pub rails: Vec<Shape>,
    /// One packet in this many meets a new fault, until there have been enough.
    odds: u32,
    faults_left: u32,
    /// The rails of hosts that are at fault, and until when.
    outages: FxHashMap<(usize, Peer), (Duration, Fault)>,
    /// How many faults there have been.
    pub faults: u32,
}

#[derive(Clone)]
pub struct Shape {
    pub kind: TransportKind,
    pub capabilities: Capabilities,
    /// How many bytes of messages a link holds until they are polled.
    pub capacity: usize,
    /// How many operations it keeps under way.
    pub depth: usize,
    /// A write up to this size gives its buffer back at once.
    pub copied: usize,
    /// Of a packet, in nanoseconds. A few take a hundred times as long.
    pub longest_delay: u64,
}

/// What becomes of a packet.
#[derive(Clone, Copy)]
pub enum Fault {
    /// It is lost with its connection: by a reset, or when the retries have run out.
    Dropped { noticed_after: Duration },
    /// It is sent again and again, and gets through then.
    Held { until: Duration },
}

/// One end of a link, and where it leads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ends {
    pub from: Peer,
    pub rail: usize,
    pub to: Peer,
}

impl Ends {
    pub fn all_from(from: Peer) -> RangeInclusive<Self> {
        Self { from, rail: 0, to: Peer(0) }..=Self { from, rail: usize::MAX, to: Peer(u32::MAX) }
    }

    pub fn back(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }
}

impl Shape {
    fn new(rng: &mut Rng, is_verbs: bool, has_transfers: bool) -> Self {
        let mut one_of = |all: &[usize]| all[rng.usize(..all.len())];
        Self {
            kind: if is_verbs { TransportKind::Rdma } else { TransportKind::Tcp },
            capabilities: Capabilities {
                message_limit: one_of(&[4200, 8000, 65_000]),
                read_write: has_transfers,
                atomics: is_verbs,
                smallest_transfer: one_of(&[0, 0, 512]),
            },
            capacity: one_of(&[1, 300, 10_000, 200_000]),
            depth: one_of(&[1, 3, 128]),
            copied: one_of(&[0, 256, 16_000]),
            longest_delay: one_of(&[100, 5_000, 50_000]) as u64,
        }
    }

    pub fn is_verbs(&self) -> bool {
        self.kind == TransportKind::Rdma
    }
}

impl Fabric {
    pub const MAX_RAILS: usize = 4;

    pub fn new(rng: &mut Rng, has_faults: bool) -> Self {
        let [ports, interfaces] =
            [[1, 0], [0, 1], [1, 1], [2, 0], [0, 2], [2, 1], [2, 2]][rng.usize(..7)];
        let has_transfers = ports > 0 || rng.u8(..3) > 0;
        let rails = (0..ports + interfaces)
            .map(|rail| Shape::new(rng, rail < ports, has_transfers))
            .collect();
        let (odds, faults_left) =
            (3u32.pow(rng.u32(2..7)), if has_faults { rng.u32(1..30) } else { 0 });
        Self { rails, odds, faults_left, outages: FxHashMap::default(), faults: 0 }
    }

    /// Every rail leads to every other rank, and the first also to a rank itself if it has atomics.
    pub fn plan(&self, me: Peer, peer: Peer) -> Plan {
        let lane = |(rail, shape): (usize, &Shape)| LanePlan {
            link: LinkName { rail, name: peer },
            slot: rail,
            class: shape.is_verbs().into(),
            device: format!("rail {rail}").into(),
        };
        let count =
            if peer == me { usize::from(self.rails[0].is_verbs()) } else { self.rails.len() };
        let lanes = self.rails.iter().enumerate().take(count).map(lane).collect();
        Plan { lanes, has_atomics: true, ..Plan::default() }
    }

    pub fn fault(&self, now: Duration, Ends { rail, from, to }: Ends) -> Option<Fault> {
        let outages = [from, to].into_iter().filter_map(|host| self.outages.get(&(rail, host)));
        outages.filter(|(end, _)| now < *end).map(|&(_, fault)| fault).next()
    }

    /// What becomes of a packet that is due now. It may start a fault.
    pub fn meet_fault(&mut self, rng: &mut Rng, now: Duration, ends: Ends) -> Option<Fault> {
        let fault = self.fault(now, ends);
        if fault.is_some() || self.faults_left == 0 || rng.u32(..self.odds) > 0 {
            return fault;
        }
        (self.faults_left, self.faults) = (self.faults_left - 1, self.faults + 1);
        let mut time = || {
            let longest = 10u64.pow(rng.u32(1..7));
            Duration::from_micros(rng.u64(1..longest))
        };
        let (until, noticed_after) = (now + 5 * time(), time());
        let (end, fault) = match rng.u8(..3) {
            0 => (now, Fault::Dropped { noticed_after: noticed_after / 1000 }),
            1 => (until, Fault::Dropped { noticed_after }),
            _ => (until, Fault::Held { until }),
        };
        self.outages.insert((ends.rail, ends.from), (end, fault));
        Some(fault)
    }
}
