//! How this rank reaches each other.

use std::sync::Arc;

use crate::transport::{Detour, TransportKind};
use crate::{Peer, RunLength};

/// How this rank reaches one peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// What carries its messages. The rank itself needs nothing.
    pub transport: Option<TransportKind>,
    /// The RDMA device and port, if verbs do.
    pub device: Option<Arc<str>>,
    /// Why that was chosen.
    pub reason: Arc<str>,
    /// The lowest rank on the peer's host.
    pub host: Peer,
    /// Whether verbs can reach it, whatever carries its messages.
    pub has_verbs: bool,
}

impl Route {
    /// What it is while the traffic takes `detour`.
    #[must_use]
    pub fn after(self, detour: Option<Detour>) -> Self {
        let Some(Detour { transport, device, is_carrying, cause }) = detour else { return self };
        let reason = match is_carrying {
            true => format!("a detour over {device}, since {cause}"),
            false => format!("no path works: {cause}"),
        };
        let device = (transport == TransportKind::Rdma).then_some(device);
        Self { transport: Some(transport), device, reason: reason.into(), ..self }
    }
}

/// The route to each rank of a job.
#[derive(Default)]
pub struct Routes {
    hosts: Vec<Peer>,
    /// Without their hosts, in which alone most differ.
    ways: RunLength<Route>,
}

impl Routes {
    /// Adds a rank on each of `hosts`, all of which are reached as by `route`.
    pub fn extend(&mut self, route: Route, hosts: impl IntoIterator<Item = Peer>) {
        self.hosts.extend(hosts);
        self.ways.push(Route { host: Peer(0), ..route }, self.hosts.len() - self.ways.len());
    }

    /// How many ranks the job has.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.hosts.len()
    }

    pub fn to(&self, peer: Peer) -> Route {
        Route { host: self.host(peer), ..self.ways[peer.index()].clone() }
    }

    /// See [`Route::host`].
    #[inline]
    pub fn host(&self, peer: Peer) -> Peer {
        self.hosts[peer.index()]
    }

    /// See [`Route::transport`].
    #[inline]
    pub fn transport(&self, peer: Peer) -> Option<TransportKind> {
        self.ways[peer.index()].transport
    }

    /// See [`Route::has_verbs`].
    pub fn has_verbs(&self, peer: Peer) -> bool {
        self.ways[peer.index()].has_verbs
    }

    /// The transport of each rank in turn.
    pub(crate) fn transports(&self) -> impl Iterator<Item = Option<TransportKind>> {
        self.ways.iter().map(|route| route.transport)
    }
}

impl FromIterator<Route> for Routes {
    fn from_iter<I: IntoIterator<Item = Route>>(each: I) -> Self {
        let mut routes = Self::default();
        for route in each {
            let host = route.host;
            routes.extend(route, [host]);
        }
        routes
    }
}
