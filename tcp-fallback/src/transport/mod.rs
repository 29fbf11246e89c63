//! The transport as the client and the engine see it.

mod links;
mod progress;

use std::os::fd::{AsFd, BorrowedFd};

use farwin_engine::auth::JobKey;
use farwin_engine::transport::{
    Access, Capabilities, Events, Post, Region, RegionId, Remote, Span, Transport, TransportKind,
};
use farwin_engine::{Peer, Result, error};
use rustc_hash::FxHashMap;
use socket2::Socket;

use self::links::Connections;
use crate::config::Config;
use crate::endpoint::Endpoint;
use crate::handshake::Connector;
use crate::handshake::packet::Seal;
use crate::link::frame::MESSAGE_LIMIT;
use crate::link::{Connection, SMALLEST_TRANSFER, socket};
use crate::poller::{Poller, Source, Watched};
use crate::regions::Regions;
use crate::streams::Streams;

/// Moves bytes over TCP. Each link is one connection at a time.
pub struct TcpTransport {
    links: Connections,
    lifelines: FxHashMap<Peer, Watched>,
    pub(crate) connector: Connector,
    regions: Regions,
    poller: Poller,
    endpoint: Endpoint,
    /// Empty between polls, and kept for its capacity.
    ready: Vec<(Source, bool)>,
    polls_until_look: u32,
    recent: progress::Recent,
    is_armed: bool,
}

impl TcpTransport {
    /// Starts to listen, as `config` says.
    pub fn open(me: Peer, key: JobKey, config: &Config) -> Result<Self> {
        let failed = |cause| error!(Other, "cannot listen for TCP connections: {cause}");
        let poller = Poller::new().map_err(failed)?;
        let (listener, endpoint) = Endpoint::listen(config)?;
        tracing::debug!(?endpoint, "listening for TCP connections");
        Ok(Self {
            links: Connections::default(),
            lifelines: FxHashMap::default(),
            connector: Connector::new(&poller, Seal { me, key }, listener).map_err(failed)?,
            regions: Regions::default(),
            poller,
            endpoint,
            ready: Vec::new(),
            polls_until_look: 0,
            recent: progress::Recent::default(),
            is_armed: false,
        })
    }

    /// What other ranks need to [`meet`](Transport::meet) this one.
    pub fn endpoint(&self) -> Vec<u8> {
        self.endpoint.encode()
    }

    /// The part of that which ranks tend to have in common. It is an endpoint too, but leads nowhere.
    pub fn outline(&self) -> Vec<u8> {
        Endpoint { port: 0, streams: self.endpoint.streams, interfaces: Vec::new() }.encode()
    }

    /// What works out this rank's streams, wherever the transport has gone.
    pub fn streams(&self) -> Streams {
        Streams { me: self.connector.seal.me, mine: self.endpoint.clone() }
    }

    /// Asks the kernel about the socket of a link that is connected.
    fn ask(&mut self, link: Peer, question: fn(&Socket) -> bool) -> Option<bool> {
        let lifeline = self.lifelines.get(&link).map(|socket| question(socket));
        lifeline.or_else(|| self.links.with(link, |link| question(link.socket())))
    }

    /// Drops the socket of a link, and says whether it had one.
    fn abort(&mut self, link: Peer) -> bool {
        let lifeline = self.lifelines.remove(&link).inspect(|it| socket::abort(it));
        lifeline.is_some()
            | self.links.remove(link).inspect(|it| socket::abort(it.socket())).is_some()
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
        Capabilities {
            message_limit: MESSAGE_LIMIT,
            read_write: true,
            atomics: false,
            smallest_transfer: SMALLEST_TRANSFER,
        }
    }

    fn meet(&mut self, peer: Peer, endpoint: &[u8]) -> Result<()> {
        let streams = self.streams().to(peer, endpoint)?;
        self.connector.meet(peer, Endpoint::decode(endpoint)?, streams);
        Ok(())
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
        // If nothing has been written, that is no reason to connect.
        let unconnected = if self.connector.is_closed(peer) { Post::Full } else { Post::Done };
        let post = self.links.with(peer, Connection::flush).unwrap_or(unconnected);
        self.keep_sleeper_informed();
        post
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

    fn event_fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.poller.as_fd()]
    }

    fn is_drained(&mut self) -> bool {
        let mut is_drained = true;
        self.links.for_each(|link| is_drained &= link.is_drained());
        is_drained
    }

    fn host_answers(&mut self, peer: Peer) -> bool {
        self.ask(peer, socket::is_answered).unwrap_or_else(|| self.connector.host_answers(peer))
    }

    fn is_stalled(&mut self, peer: Peer) -> bool {
        self.ask(peer, socket::is_stalled).unwrap_or_else(|| self.connector.is_stalled(peer))
    }

    fn connect(&mut self, peer: Peer) {
        self.connector.dial(&self.poller, peer);
        self.keep_sleeper_informed();
    }

    fn reset(&mut self, peer: Peer) {
        self.connector.give_up(&self.poller, peer, false);
        self.abort(peer);
    }

    fn close(&mut self, peer: Peer) {
        self.connector.give_up(&self.poller, peer, true);
        self.lifelines.remove(&peer);
        if let Some(link) = self.links.remove(peer) {
            link.hang_up();
        }
    }
}
