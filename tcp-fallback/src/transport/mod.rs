//! The transport as the client and the engine see it.

mod links;
mod progress;

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};

use farwin_engine::auth::JobKey;
use farwin_engine::transport::{
    Access, Capabilities, Events, Post, Region, RegionId, Remote, Span, Transport, TransportKind,
};
use farwin_engine::{Peer, Result, error};

use self::links::Connections;
use crate::endpoint::{Endpoint, Scope};
use crate::handshake::Connector;
use crate::handshake::packet::Seal;
use crate::link::frame::MESSAGE_LIMIT;
use crate::link::{Connection, SMALLEST_TRANSFER};
use crate::poller::{Poller, Source};
use crate::regions::Regions;

/// Moves bytes over one TCP connection to each peer.
pub struct TcpTransport {
    links: Connections,
    pub(crate) connector: Connector,
    regions: Regions,
    poller: Poller,
    endpoint: Endpoint,
    /// Empty between polls, and kept for its capacity.
    ready: Vec<(Source, bool)>,
    polls_until_look: u32,
    is_armed: bool,
}

impl TcpTransport {
    /// Starts to listen, as widely as `scope` says.
    pub fn open(me: Peer, key: JobKey, scope: Scope) -> Result<Self> {
        let failed = |cause| error!(Other, "cannot listen for TCP connections: {cause}");
        let poller = Poller::new().map_err(failed)?;
        let (listener, endpoint) = Endpoint::listen(scope).map_err(failed)?;
        tracing::debug!(?endpoint, "listening for TCP connections");
        Ok(Self {
            links: Connections::default(),
            connector: Connector::new(&poller, Seal { me, key }, listener).map_err(failed)?,
            regions: Regions::default(),
            poller,
            endpoint,
            ready: Vec::new(),
            polls_until_look: 0,
            is_armed: false,
        })
    }

    /// What other ranks need to [`meet`](Self::meet) this one.
    pub fn endpoint(&self) -> Vec<u8> {
        self.endpoint.encode()
    }

    /// Learns the endpoint of a peer. Nothing is sent until first use, and only peers that have
    /// been met may call. `is_on_this_machine` says that loopback reaches the peer.
    pub fn meet(&mut self, peer: Peer, endpoint: &[u8], is_on_this_machine: bool) -> Result<()> {
        let mut endpoint = Endpoint::decode(endpoint)?;
        if is_on_this_machine {
            endpoint.addresses = vec![Ipv4Addr::LOCALHOST.into()];
        }
        self.connector.meet(peer, endpoint);
        Ok(())
    }

    /// Posts on the link to `peer` if it is up, and otherwise sees that it gets connected.
    #[inline]
    fn post(&mut self, peer: Peer, operation: impl FnOnce(&mut Connection) -> Post) -> Post {
        let post = self.links.with(peer, operation).unwrap_or_else(|| {
            self.connector.dial(&self.poller, peer);
            Post::Full
        });
        self.keep_sleeper_informed();
        post
    }
}

impl Transport for TcpTransport {
    fn kind(&self) -> TransportKind {
        TransportKind::Tcp
    }

    fn capabilities(&mut self, _: Peer) -> Capabilities {
        Capabilities { message_limit: MESSAGE_LIMIT, read_write: true, atomics: false }
    }

    fn smallest_transfer(&self) -> usize {
        SMALLEST_TRANSFER
    }

    unsafe fn register(&mut self, memory: Span, access: Access) -> Result<Region> {
        self.regions.add(memory, access)
    }

    fn deregister(&mut self, region: RegionId) -> Option<Box<dyn Send>> {
        if self.regions.remove(region) {
            self.links.for_each(|link| link.revoke(region));
        }
        None
    }

    fn send(&mut self, peer: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        self.post(peer, |link| link.send(len, fill))
    }

    unsafe fn send_in_place(&mut self, peer: Peer, head: &[u8], data: Span) -> Post {
        // SAFETY: as for `write`.
        self.post(peer, |link| unsafe { link.send_in_place(head, data) })
    }

    unsafe fn write(&mut self, peer: Peer, source: Span, to: Remote<'_>) -> Post {
        // SAFETY: the caller keeps the buffer as the answer says, and a link is dropped by the
        // time that it is lost or closed.
        self.post(peer, |link| unsafe { link.write(source, to) })
    }

    unsafe fn read(&mut self, peer: Peer, destination: Span, from: Remote<'_>) -> Post {
        // SAFETY: as for `write`.
        self.post(peer, |link| unsafe { link.read(destination, from) })
    }

    fn flush(&mut self, peer: Peer) -> Post {
        if self.connector.is_settled(peer) {
            self.post(peer, Connection::flush)
        } else {
            // Nothing has been written, which is no reason to connect.
            Post::Done
        }
    }

    fn push(&mut self) {
        self.links.for_each_busy(Connection::push);
        self.keep_sleeper_informed();
    }

    fn poll(&mut self, events: &mut dyn Events) -> bool {
        self.progress(events)
    }

    fn arm(&mut self) -> bool {
        self.push();
        self.is_armed = true;
        // Work that a socket shows has the poller readable already, so it costs no call here.
        !self.prepare_for_sleep()
    }

    fn disarm(&mut self) {
        self.is_armed = false;
        self.polls_until_look = 0;
    }

    fn event_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    fn is_drained(&mut self) -> bool {
        let mut is_drained = true;
        self.links.for_each(|link| is_drained &= link.is_drained());
        is_drained
    }

    fn host_answers(&mut self, peer: Peer) -> bool {
        let linked = self.links.with(peer, |link| link.host_answers());
        linked.unwrap_or_else(|| self.connector.host_answers(peer))
    }

    fn close(&mut self, peer: Peer) {
        self.connector.close(&self.poller, peer);
        if let Some(link) = self.links.remove(peer) {
            link.hang_up();
        }
    }
}
