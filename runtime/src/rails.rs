//! The lanes that a rank's ports and TCP give it to each peer.

use std::collections::HashSet;
use std::sync::Arc;

use farwin_engine::network::{LanePlan, LinkName, Network, Plan, Rail};
use farwin_engine::transport::{Detour, TransportKind};
use farwin_engine::{Peer, Result, Route, RunLength, complain};
use farwin_rdma::{Pairing, RdmaTransport, each_port, pair_up};
use farwin_tcp::{LIFELINE, TcpTransport};

use crate::control::Endpoints;

/// Of the keys to a region. Those of the ports follow.
const TCP_SLOT: usize = 0;
/// Keeps the classes of ports apart from those of interfaces.
const VERBS_CLASS: u32 = 1 << 31;
/// Stands for the peer in a plan, which may then serve for many.
const ANYBODY: Peer = Peer(0);

pub struct Rails {
    me: Peer,
    ports: Vec<RdmaTransport>,
    tcp: Option<TcpTransport>,
    /// Whether TCP may carry what verbs cannot.
    may_fall_back: bool,
    plans: RunLength<Plan>,
    /// A large job has few different ones.
    names: HashSet<Arc<str>>,
}

impl Rails {
    pub fn new(
        me: Peer,
        ports: Vec<RdmaTransport>,
        tcp: Option<TcpTransport>,
        may_fall_back: bool,
    ) -> Self {
        Self { me, ports, tcp, may_fall_back, plans: RunLength::default(), names: HashSet::new() }
    }

    /// Introduces the rails to the next rank, and names the port of its route.
    pub fn meet(
        &mut self,
        route: &mut Route,
        [mine, theirs]: [&Endpoints; 2],
        is_on_this_machine: bool,
    ) -> Result<()> {
        let (peer, mut plan) = (Peer(self.plans.len() as u32), Plan::default());
        let is_remote = matches!(route.transport, Some(TransportKind::Rdma | TransportKind::Tcp));
        if let (Ok(mine), Ok(theirs), true) = (&mine.rdma, &theirs.rdma, route.has_verbs) {
            let pairings = pair_up(mine, theirs, self.me <= peer)?;
            // Every origin must reach a window through one device, and that is its owner's first.
            plan.has_atomics = (pairings[0].mine, pairings[0].theirs) == (0, 0);
            // Between neighbours the device only applies atomics.
            for &Pairing { mine, theirs: index, rate } in
                pairings.iter().take(if is_remote { usize::MAX } else { 1 })
            {
                self.ports[mine].meet(peer, each_port(theirs).nth(index).unwrap_or_default())?;
                let (link, device) =
                    (LinkName { rail: mine, name: ANYBODY }, self.intern(self.ports[mine].name()));
                plan.lanes.push(LanePlan {
                    link,
                    slot: TCP_SLOT + 1 + index,
                    class: VERBS_CLASS | rate,
                    device,
                });
            }
            if route.transport == Some(TransportKind::Rdma) && pairings[0].mine != 0 {
                route.device = Some(self.intern(self.ports[pairings[0].mine].describe()));
            }
        }
        if let (Some(tcp), Ok(theirs), true) = (&mut self.tcp, &theirs.tcp, is_remote) {
            let rail = self.ports.len();
            let link = |stream| LinkName { rail, name: ANYBODY.on_stream(stream) };
            plan.lifeline = Some(link(LIFELINE));
            let streams = tcp.meet(peer, theirs, is_on_this_machine)?;
            let carries_data = self.may_fall_back || route.transport == Some(TransportKind::Tcp);
            for stream in streams.into_iter().filter(|_| carries_data) {
                let device = self.intern(format!("tcp on {}", stream.interface));
                let class = stream.class.min(VERBS_CLASS - 1);
                plan.lanes.push(LanePlan {
                    link: link(stream.number),
                    slot: TCP_SLOT,
                    class,
                    device,
                });
            }
        }
        self.plans.push(plan, 1);
        Ok(())
    }

    /// There is none if it would reach nobody.
    pub fn into_network(self) -> Option<Network> {
        let has_lanes = self.plans.find(|plan| !plan.lanes.is_empty()).is_some();
        let has_remote = self.plans.find(|plan| plan.lifeline.is_some()).is_some();
        let ports = self.ports.into_iter().zip(TCP_SLOT + 1..);
        let ports = ports.map(|(port, slot)| Rail { transport: Box::new(port), slot });
        let tcp = self
            .tcp
            .filter(|_| has_remote)
            .map(|tcp| Rail { transport: Box::new(tcp), slot: TCP_SLOT });
        has_lanes
            .then(|| Network::new(self.me, ports.chain(tcp).collect(), self.plans, tell_of_detour))
    }

    fn intern(&mut self, name: String) -> Arc<str> {
        let name = self.names.get(&*name).cloned().unwrap_or_else(|| name.into());
        self.names.insert(name.clone());
        name
    }
}

fn tell_of_detour(me: Peer, peer: Peer, Detour { device, cause, .. }: &Detour) {
    complain(format_args!(
        "{me} reaches {peer} over {device} until a better path is back, since {cause}"
    ));
}
