//! The sockets beside the rings: they bring a ring, wake a sleeper, and show a peer's end.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use farwin_engine::Peer;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SocketFlags;

use super::{Inbound, Outbound, ShmTransport};
use crate::neighbourhood::{Caller, Service};
use crate::ring::{Reader, Ring, Sender, Writer};
use crate::socket;

/// The events of a peer's sockets carry its rank, and these lie above every rank.
const CALLERS: Token = Token(usize::MAX);
const OWN_WAKER: Token = Token(usize::MAX - 1);

pub struct Sockets {
    poll: Poll,
    events: Events,
    listener: OwnedFd,
    own_waker: Waker,
    /// Accepted, and yet to greet.
    callers: Vec<OwnedFd>,
}

impl Sockets {
    pub fn new(listener: OwnedFd) -> io::Result<Self> {
        let (poll, events) = (Poll::new()?, Events::with_capacity(64));
        let own_waker = Waker::new(poll.registry(), OWN_WAKER)?;
        let sockets = Self { poll, events, listener, own_waker, callers: Vec::new() };
        sockets.watch(&sockets.listener, CALLERS)?;
        Ok(sockets)
    }

    /// Wakes a thread of this rank that sleeps on the transport.
    pub fn wake_sleeper(&self) {
        let _ = self.own_waker.wake();
    }

    fn watch(&self, socket: &OwnedFd, token: Token) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), token, Interest::READABLE)
    }

    /// Makes an event if the socket is readable now.
    fn watch_again(&self, socket: &OwnedFd, token: Token) -> io::Result<()> {
        self.poll.registry().reregister(
            &mut SourceFd(&socket.as_raw_fd()),
            token,
            Interest::READABLE,
        )
    }
}

impl AsFd for Sockets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }
}

/// A full socket wakes its reader anyway, and a broken one shows as an event here.
pub fn wake_peer(socket: &OwnedFd) {
    let _ = socket::send(socket, &[1], None);
}

/// This takes nothing from the socket, whose bytes may be meant for a thread that sleeps.
pub fn has_hung_up(socket: &OwnedFd) -> bool {
    let mut asked = [PollFd::new(socket, PollFlags::empty())];
    rustix::event::poll(&mut asked, Some(&Timespec::default())) == Ok(1)
}

/// Takes the bytes that woke this rank, and says whether the other end is still there.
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
            self.sockets.watch(&socket, Token(peer.index()))?;
            Ok(Outbound::Open(Sender::new(Writer::new(ring)), socket))
        };
        match open() {
            Ok(outbound) => self.links[peer].outbound = outbound,
            // The peer's backlog is full, or this user has too many files in flight.
            Err(cause)
                if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::ETOOMANYREFS)) =>
            {
                self.must_retry = true;
                self.sockets.wake_sleeper();
            }
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => self.note_end(peer),
            Err(cause) => self.fail(peer, format!("it cannot be given a ring: {cause}")),
        }
    }

    #[cold]
    pub(super) fn serve_sockets(&mut self) {
        self.sockets_seen = Instant::now();
        // After an interruption the events are still there for the next look.
        let Sockets { poll, events, .. } = &mut self.sockets;
        let _ = poll.poll(events, Some(Duration::ZERO));
        for token in Vec::from_iter(events.iter().map(|event| event.token())) {
            match token {
                CALLERS => self.admit_callers(),
                OWN_WAKER => {}
                Token(rank) => self.hear(Peer(rank as u32)),
            }
        }
    }

    pub(super) fn admit_callers(&mut self) {
        while let Ok(socket) = socket::accept(&self.sockets.listener, SocketFlags::NONBLOCK) {
            if self.sockets.watch(&socket, CALLERS).is_ok() {
                self.sockets.callers.push(socket);
            }
        }
        // Accepting also stops when descriptors run out, with callers still waiting.
        let _ = self.sockets.watch_again(&self.sockets.listener, CALLERS);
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
        let is_closed = matches!(self.links[peer].outbound, Outbound::Closed);
        if is_closed && self.failing.iter().all(|&(other, _)| other != peer) {
            return Ok(());
        }
        let reader = Reader::new(Ring::map(&file.ok_or(rustix::io::Errno::MFILE)?)?);
        self.sockets.watch_again(&socket, Token(peer.index()))?;
        self.inbound.push(Inbound { peer, reader, socket, is_streaming: false });
        // A thread that is asleep has not told this ring so.
        if self.is_armed {
            self.sockets.wake_sleeper();
        }
        Ok(())
    }

    fn hear(&mut self, peer: Peer) {
        let inbound = self.inbound.iter().find(|inbound| inbound.peer == peer);
        let outbound = match &self.links[peer].outbound {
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
