//! Where the ranks of a job run, as far as one of them knows.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use farwin_engine::Peer;

/// Where a rank runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Ranks with equal hosts share memory, and have equal machines.
    pub host: String,
    /// Ranks with equal machines share a loopback interface.
    pub machine: String,
    /// The name of the host, for people.
    pub hostname: String,
    /// The process id, as the rank sees it.
    pub pid: u32,
}

/// How close another rank is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proximity {
    Itself,
    SameHost,
    /// It would be on this host if it had the same user.
    OtherUser,
    SameMachine,
    Far,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Members {
    me: Peer,
    /// For each rank, the lowest on its host.
    hosts: Vec<Peer>,
    /// It has at least those on this machine.
    known: BTreeMap<Peer, Member>,
}

impl Members {
    /// `hosts` has something for each rank that is equal within a host. There are none unless `me` is known.
    pub fn new(
        me: Peer,
        hosts: impl Iterator<Item = impl Eq + Hash>,
        mut known: BTreeMap<Peer, Member>,
    ) -> Option<Self> {
        let mut lowest = HashMap::new();
        let hosts = hosts.zip(0..).map(|(host, rank)| *lowest.entry(host).or_insert(Peer(rank)));
        let hosts = Vec::from_iter(hosts);
        known.retain(|peer, _| peer.index() < hosts.len());
        known.contains_key(&me).then_some(Self { me, hosts, known })
    }

    /// `all` includes `me`.
    pub fn of(me: Peer, all: &[Member]) -> Self {
        let known = (0..).map(Peer).zip(all.iter().cloned()).collect();
        Self::new(me, all.iter().map(|member| &member.host), known).expect("it is among them")
    }

    pub fn me(&self) -> Peer {
        self.me
    }

    pub fn size(&self) -> usize {
        self.hosts.len()
    }

    /// This rank.
    pub fn here(&self) -> &Member {
        &self.known[&self.me]
    }

    pub fn get(&self, peer: Peer) -> Option<&Member> {
        self.known.get(&peer)
    }

    /// The lowest rank on the host of `peer`.
    pub fn host(&self, peer: Peer) -> Peer {
        self.hosts[peer.index()]
    }

    /// In rank order, with this one.
    pub fn on_this_machine(&self) -> impl Iterator<Item = (Peer, &Member)> {
        let all = self.known.iter().map(|(&peer, member)| (peer, member));
        all.filter(|(_, member)| member.machine == self.here().machine)
    }

    /// In rank order, with this one.
    pub fn on_this_host(&self) -> impl Iterator<Item = (Peer, &Member)> {
        self.on_this_machine().filter(|(_, member)| member.host == self.here().host)
    }

    pub fn proximity(&self, peer: Peer) -> Proximity {
        let here = self.here();
        match self.get(peer).filter(|there| there.machine == here.machine) {
            None => Proximity::Far,
            Some(_) if peer == self.me => Proximity::Itself,
            Some(there) if there.host == here.host => Proximity::SameHost,
            Some(there) if there.hostname == here.hostname => Proximity::OtherUser,
            Some(_) => Proximity::SameMachine,
        }
    }
}
