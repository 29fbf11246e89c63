//! The lanes that a rank's ports and TCP give it to each peer.

use std::sync::Arc;

use farwin_engine::network::{Introduction, LanePlan, LinkName, Network, Plan, Rail};
use farwin_engine::transport::{Detour, TransportKind};
use farwin_engine::{Peer, Result, Route, Routes, RunLength, complain};
use farwin_rdma::{Pairing, RdmaTransport, each_port, pair_up};
use farwin_tcp::{LIFELINE, Streams, TcpTransport, on_loopback};

use crate::control::{Endpoints, Proximity};
use crate::routes::Survey;

/// Of the keys to a region. Those of the ports follow.
const TCP_SLOT: usize = 0;
/// Keeps the classes of ports apart from those of interfaces.
const VERBS_CLASS: u32 = 1 << 31;
/// Stands for the peer in a plan, which may then serve for many.
const ANYBODY: Peer = Peer(0);

/// What a rank needs to know of its own rails to plan the lanes to a peer.
struct Planner {
    survey: Survey,
    ports: Vec<Port>,
    tcp: Option<Streams>,
}

struct Port {
    name: Arc<str>,
    description: Arc<str>,
}

/// The route to each rank, and the network of the rails, unless it would reach nobody. It has met no peer yet.
/// The rails have the `name` of this rank, or of one of its workers.
pub fn lay(
    name: Peer,
    survey: Survey,
    (ports, tcp): (Vec<RdmaTransport>, Option<TcpTransport>),
    outlines: &RunLength<Endpoints>,
) -> Result<(Routes, Option<Network>)> {
    let port =
        |it: &RdmaTransport| Port { name: it.name().into(), description: it.describe().into() };
    let planner = Planner {
        survey,
        ports: ports.iter().map(port).collect(),
        tcp: tcp.as_ref().map(TcpTransport::streams),
    };
    let (survey, mut routes, mut plans) =
        (&planner.survey, Routes::default(), RunLength::default());
    for (peers, outline) in survey.stretches(outlines) {
        let (first, route) = (peers[0], survey.route(peers[0], outline)?);
        tracing::debug!(%first, ranks = peers.len(), transport = ?route.transport, reason = &*route.reason, "route");
        let plan = planner.plan(first, &route, outline)?.plan;
        plans.push(Plan { device: None, ..plan }, peers.len());
        routes.extend(route, peers.iter().map(|&peer| survey.members.host(peer)));
    }
    if plans.find(|plan| !plan.lanes.is_empty()).is_none() {
        return Ok((routes, None));
    }
    let has_remote = plans.find(|plan| plan.lifeline.is_some()).is_some();
    let ports = ports.into_iter().zip(TCP_SLOT + 1..);
    let ports = ports.map(|(port, slot)| Rail { transport: Box::new(port), slot });
    let tcp =
        tcp.filter(|_| has_remote).map(|tcp| Rail { transport: Box::new(tcp), slot: TCP_SLOT });
    let network = Network::new(name, ports.chain(tcp).collect(), plans, tell_of_detour);
    let network = network.with_planner(Box::new(move |peer, address| {
        let theirs = Endpoints::from_address(address)?;
        planner.plan(peer, &planner.survey.route(peer.without_worker(), &theirs)?, &theirs)
    }));
    Ok((routes, Some(network)))
}

impl Planner {
    /// From an outline comes a plan with the same kinds of lane, which says what they will be able to do.
    fn plan(&self, peer: Peer, route: &Route, theirs: &Endpoints) -> Result<Introduction> {
        let Survey { members, mine, forced, .. } = &self.survey;
        let (mut plan, mut addresses) = (Plan::default(), Vec::new());
        let is_remote = matches!(route.transport, Some(TransportKind::Rdma | TransportKind::Tcp));
        if let (Ok(mine), Ok(theirs), true) = (&mine.rdma, &theirs.rdma, route.has_verbs) {
            // A worker's ports pair up as its rank's do.
            let pairings = pair_up(mine, theirs, members.me() <= peer.without_worker())?;
            // Every origin must reach a window through one device, and that is its owner's first.
            plan.has_atomics = (pairings[0].mine, pairings[0].theirs) == (0, 0);
            // Between neighbours the device only applies atomics.
            for &Pairing { mine, theirs: index, rate } in
                pairings.iter().take(if is_remote { usize::MAX } else { 1 })
            {
                addresses.push((mine, each_port(theirs).nth(index).unwrap_or_default().to_vec()));
                plan.lanes.push(LanePlan {
                    link: LinkName { rail: mine, name: ANYBODY },
                    slot: TCP_SLOT + 1 + index,
                    class: VERBS_CLASS | rate,
                    device: self.ports[mine].name.clone(),
                });
            }
            plan.device = (route.transport == Some(TransportKind::Rdma))
                .then(|| self.ports[pairings[0].mine].description.clone());
        }
        if let (Some(tcp), Ok(theirs), true) = (&self.tcp, &theirs.tcp, is_remote) {
            let theirs = match members.proximity(peer.without_worker()) {
                Proximity::Far => theirs.clone(),
                _ => on_loopback(theirs)?,
            };
            let rail = self.ports.len();
            let link = |stream| LinkName { rail, name: ANYBODY.on_stream(stream) };
            plan.lifeline = Some(link(LIFELINE));
            let carries_data = forced.is_none() || route.transport == Some(TransportKind::Tcp);
            for stream in tcp.to(peer, &theirs)?.into_iter().filter(|_| carries_data) {
                plan.lanes.push(LanePlan {
                    link: link(stream.number),
                    slot: TCP_SLOT,
                    class: stream.class.min(VERBS_CLASS - 1),
                    device: format!("tcp on {}", stream.interface).into(),
                });
            }
            addresses.push((rail, theirs));
        }
        Ok(Introduction { plan, addresses })
    }
}

fn tell_of_detour(me: Peer, peer: Peer, Detour { device, cause, .. }: &Detour) {
    complain(format_args!(
        "{me} reaches {peer} over {device} until a better path is back, since {cause}"
    ));
}
