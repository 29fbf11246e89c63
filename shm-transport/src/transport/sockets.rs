//! The sockets beside the rings: they bring a ring, wake a sleeper, and show a peer's end.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use farwin_core::Peer;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};
use rustix::net::SocketFlags;

use super::{Inbound, Outbound, ShmTransport};
use crate::neighbourhood::{Caller, Service};
use crate::ring::{Reader, Ring, Sender, Writer};
use crate::socket;

/// The events of a peer's sockets carry its rank, and these lie above every rank.
const CALLERS: u64 = u64::MAX;
const OWN_BELL: u64 = u64::MAX - 1;

pub struct Sockets {
    epoll: OwnedFd,
    listener: OwnedFd,
    own_bell: OwnedFd,
    /// Accepted, and yet to greet.
    callers: Vec<OwnedFd>,
}

impl Sockets {
    pub fn new(listener: OwnedFd) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let own_bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let sockets = Self { epoll, listener, own_bell, callers: Vec::new() };
        sockets.watch(&sockets.listener, CALLERS)?;
        sockets.watch(&sockets.own_bell, OWN_BELL)?;
        Ok(sockets)
    }

    /// Wakes a thread of this rank that sleeps on the doorbell.
    pub fn ring_own_bell(&self) {
        let _ = rustix::io::write(&self.own_bell, &1u64.to_ne_bytes());
    }

    fn watch(&self, file: &OwnedFd, tag: u64) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, file, epoll::EventData::new_u64(tag), epoll::EventFlags::IN)?)
    }
}

impl AsFd for Sockets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// A full socket wakes its reader anyway, and a broken one shows as an event here.
pub fn ring_bell(socket: &OwnedFd) {
    let _ = socket::send(socket, &[1], None);
}

/// Takes the rings of a bell, and says whether the other end is still there.
fn silence(socket: &OwnedFd) -> bool {
    loop {
        if let Err(cause) = socket::receive(socket, &mut [0]) {
            return cause.kind() == ErrorKind::WouldBlock;
        }
    }
}

impl ShmTransport {
    /// Makes the ring to `peer`. It can be written at once: the peer need not have accepted it.
    #[cold]
    pub(super) fn connect(&mut self, peer: Peer) {
        let open = || -> io::Result<_> {
            let (ring, file) = Ring::new()?;
            let socket = self.neighbourhood.call(peer, Service::Rings, 0, Some(file.as_fd()))?;
            self.sockets.watch(&socket, peer.0.into())?;
            Ok(Outbound::Open(Sender::new(Writer::new(ring)), socket))
        };
        match open() {
            Ok(outbound) => self.links[peer.index()].outbound = outbound,
            // The peer's backlog is full, or this user has too many files in flight.
            Err(cause)
                if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::ETOOMANYREFS)) =>
            {
                self.must_retry = true;
                self.sockets.ring_own_bell();
            }
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => self.note_end(peer),
            Err(cause) => self.fail(peer, format!("it cannot be given a ring: {cause}")),
        }
    }

    #[cold]
    pub(super) fn serve_sockets(&mut self) {
        self.sockets_seen = Instant::now();
        let mut room = [std::mem::MaybeUninit::uninit(); 64];
        let ready = epoll::wait(&self.sockets, &mut room, Some(&Timespec::default()));
        for event in ready.map(|(ready, _)| ready).unwrap_or_default() {
            match { event.data }.u64() {
                CALLERS => self.admit_callers(),
                OWN_BELL => _ = rustix::io::read(&self.sockets.own_bell, &mut [0; 8]),
                rank => self.hear(Peer(rank as u32)),
            }
        }
    }

    pub(super) fn admit_callers(&mut self) {
        while let Ok(socket) = socket::accept(&self.sockets.listener, SocketFlags::NONBLOCK) {
            if self.sockets.watch(&socket, CALLERS).is_ok() {
                self.sockets.callers.push(socket);
            }
        }
        for socket in std::mem::take(&mut self.sockets.callers) {
            match self.neighbourhood.answer(&socket, Service::Rings) {
                Ok(Caller { peer, file, .. }) => match self.admit(peer, file, socket) {
                    Ok(()) => {}
                    Err(cause) => self.fail(peer, format!("its ring cannot be mapped: {cause}")),
                },
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    self.sockets.callers.push(socket)
                }
                Err(cause) => tracing::debug!(%cause, "refused a ring"),
            }
        }
    }

    fn admit(&mut self, peer: Peer, file: Option<OwnedFd>, socket: OwnedFd) -> io::Result<()> {
        let is_closed = matches!(self.links[peer.index()].outbound, Outbound::Closed);
        if is_closed && self.failing.iter().all(|&(other, _)| other != peer) {
            return Ok(());
        }
        let reader = Reader::new(Ring::map(&file.ok_or(rustix::io::Errno::MFILE)?)?);
        let tag = epoll::EventData::new_u64(peer.0.into());
        epoll::modify(&self.sockets, &socket, tag, epoll::EventFlags::IN)?;
        self.inbound.push(Inbound { peer, reader, socket, is_streaming: false });
        // A thread that is asleep has not told this ring so.
        if self.is_armed {
            self.sockets.ring_own_bell();
        }
        Ok(())
    }

    fn hear(&mut self, peer: Peer) {
        let inbound = self.inbound.iter().find(|inbound| inbound.peer == peer);
        let outbound = match &self.links[peer.index()].outbound {
            Outbound::Open(_, socket) => Some(socket),
            Outbound::Unconnected | Outbound::Closed => None,
        };
        if !inbound.map(|inbound| &inbound.socket).into_iter().chain(outbound).all(silence) {
            self.note_end(peer);
        }
    }

    fn note_end(&mut self, peer: Peer) {
        self.fail(peer, "its process has ended, or has left the job".into());
    }
}
