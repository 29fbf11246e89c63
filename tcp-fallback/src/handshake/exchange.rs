//! The handshake on one socket, from either end.

use std::io::{self, ErrorKind, Read};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use farwin_engine::Peer;
use farwin_engine::auth::{self, Nonce};
use mio::Interest;
use socket2::{Socket, TcpKeepalive};

use super::Patience;
use super::contact::{LinkState, Standing};
use super::dial::Candidate;
use super::packet::{Nonces, Packet, Seal, Step};
use crate::endpoint::VERSION;
use crate::poller::{Poller, Source, Watched};

/// The peer's kernel answers these, so they tell a vanished host from a stopped process. The verdict
/// is the engine's, so the kernel gets the most retries that it takes.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(5))
    .with_interval(Duration::from_secs(5))
    .with_retries(127);

/// Why one connection did not become a link.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("hung up")]
    HungUp,
    #[error("refused the connection")]
    Refused,
    #[error("has a newer connection to this rank")]
    Stale,
    #[error("has not been met yet")]
    Unmet,
    #[error("gave no answer in time")]
    Silent,
    #[error("does not speak farwin's protocol")]
    NotFarwin,
    #[error("speaks version {0} of the protocol, and this rank speaks {VERSION}")]
    Version(u16),
    #[error("is another rank, or belongs to another job")]
    SomeoneElse,
    #[error("could not prove that it belongs to this job")]
    Unproven,
    #[error("takes no connection from this rank")]
    Unwanted,
    #[error("failed: {0}")]
    Socket(io::Error),
    #[error("failed: {0}")]
    Nonce(#[from] farwin_engine::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Self::HungUp,
            ErrorKind::ConnectionRefused => Self::Refused,
            _ => Self::Socket(error),
        }
    }
}

/// What an exchange waits for, and from whom.
#[derive(Clone, Copy)]
enum Awaiting {
    Connection(Peer),
    Hello,
    Welcome(Peer),
    Confirm(Peer),
    Choice(Peer),
}

pub struct Exchange {
    pub socket: Watched,
    /// What was dialled, if this rank is the caller.
    pub candidate: Option<Candidate>,
    awaiting: Awaiting,
    since: Instant,
    nonces: Nonces,
    incoming: Packet,
    filled: usize,
}

impl Exchange {
    pub fn call(
        poller: &Poller,
        id: u64,
        peer: Peer,
        candidate: Candidate,
    ) -> Result<Self, Failure> {
        let socket =
            poller.watch(candidate.connect()?, Source::Exchange(id), Interest::WRITABLE)?;
        Self::new(socket, Some(candidate), Awaiting::Connection(peer))
    }

    pub fn answer(poller: &Poller, id: u64, socket: Socket) -> Result<Self, Failure> {
        let socket = poller.watch(socket, Source::Exchange(id), Interest::READABLE)?;
        Self::new(socket, None, Awaiting::Hello)
    }

    fn new(
        socket: Watched,
        candidate: Option<Candidate>,
        awaiting: Awaiting,
    ) -> Result<Self, Failure> {
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        let (since, nonces, incoming) = (Instant::now(), Nonces::default(), Packet::zeroed());
        Ok(Self { socket, candidate, awaiting, since, nonces, incoming, filled: 0 })
    }

    /// The other end, unless it is a stranger: a caller that has yet to say hello.
    pub fn peer(&self) -> Option<Peer> {
        match self.awaiting {
            Awaiting::Hello => None,
            Awaiting::Connection(peer)
            | Awaiting::Welcome(peer)
            | Awaiting::Confirm(peer)
            | Awaiting::Choice(peer) => Some(peer),
        }
    }

    /// Has it reset when it is dropped. The peer may have taken it for the link already, and would read
    /// an orderly close as the end of this process.
    pub fn abandon(&self) {
        if self.peer().is_some() {
            crate::link::socket::abort(&self.socket);
        }
    }

    /// The number of this connection among those of its link, once it has been chosen.
    pub fn generation(&self) -> u32 {
        u32::from_le_bytes(self.nonces.generation)
    }

    pub fn deadline(&self, patience: &Patience) -> Instant {
        self.since
            + match self.awaiting {
                Awaiting::Connection(_) => patience.connection,
                Awaiting::Hello => patience.stranger,
                _ => patience.answer,
            }
    }

    /// Takes the next step if it can. Gives the peer once this socket is to be the link to it.
    pub fn advance(
        &mut self,
        seal: &Seal,
        link: impl Fn(Peer) -> LinkState,
    ) -> Result<Option<Peer>, Failure> {
        // A step reads one packet at most, and the next or the end of the stream may be behind it.
        let outcome =
            self.step(seal, link).and_then(|peer| Ok(self.socket.watch_again().map(|()| peer)?));
        // A caller that is only hung up on calls again.
        if let (Err(failure), Awaiting::Hello) = (&outcome, self.awaiting)
            && !matches!(failure, Failure::Stale | Failure::Unmet)
        {
            let is_unwanted = matches!(failure, Failure::Unwanted);
            // The refusal is a courtesy, and shows the caller this rank's version.
            let _ =
                self.send(Packet::unsigned(if is_unwanted { Step::Unwanted } else { Step::NotMe }));
        }
        outcome
    }

    fn step(
        &mut self,
        seal: &Seal,
        link: impl Fn(Peer) -> LinkState,
    ) -> Result<Option<Peer>, Failure> {
        self.awaiting = match self.awaiting {
            Awaiting::Connection(peer) => {
                self.nonces.caller = auth::nonce()?;
                self.nonces.generation = link(peer).generation.to_le_bytes();
                // A send also tells how the connection has fared.
                match self.send(seal.sign(Step::Hello, peer, self.nonces)) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                    sent => sent?,
                }
                self.socket.watch_for(Interest::READABLE)?;
                Awaiting::Welcome(peer)
            }
            Awaiting::Hello => {
                let Some(hello) = self.receive()? else { return Ok(None) };
                let peer = hello.sender();
                self.nonces = Nonces { listener: Nonce::default(), ..hello.nonces };
                seal.verify(&hello, Step::Hello, peer, self.nonces)?;
                let LinkState { standing, generation } = link(peer);
                match standing {
                    Standing::Closed => return Err(Failure::Unwanted),
                    Standing::Unmet => return Err(Failure::Unmet),
                    Standing::Connected if self.generation() < generation => {
                        return Err(Failure::Stale);
                    }
                    _ => {}
                }
                self.nonces.generation =
                    self.generation().max(generation).saturating_add(1).to_le_bytes();
                self.nonces.listener = auth::nonce()?;
                self.send(seal.sign(Step::Welcome, peer, self.nonces))?;
                Awaiting::Confirm(peer)
            }
            Awaiting::Welcome(peer) => {
                let Some(welcome) = self.receive()? else { return Ok(None) };
                self.nonces = Nonces { caller: self.nonces.caller, ..welcome.nonces };
                seal.verify(&welcome, Step::Welcome, peer, self.nonces)?;
                self.send(seal.sign(Step::Confirm, peer, self.nonces))?;
                if seal.chooses(peer) {
                    return Ok(Some(peer));
                }
                Awaiting::Choice(peer)
            }
            Awaiting::Confirm(peer) => {
                let Some(confirm) = self.receive()? else { return Ok(None) };
                seal.verify(&confirm, Step::Confirm, peer, self.nonces)?;
                if seal.chooses(peer) {
                    self.send(seal.sign(Step::Choose, peer, self.nonces))?;
                }
                return Ok(Some(peer));
            }
            Awaiting::Choice(peer) => {
                let Some(choice) = self.receive()? else { return Ok(None) };
                seal.verify(&choice, Step::Choose, peer, self.nonces)?;
                return Ok(Some(peer));
            }
        };
        self.since = Instant::now();
        Ok(None)
    }

    /// A connected socket that has carried next to nothing takes a packet whole.
    fn send(&self, packet: Packet) -> io::Result<()> {
        let bytes = bytemuck::bytes_of(&packet);
        let sent = self.socket.send_with_flags(bytes, libc::MSG_NOSIGNAL)?;
        if sent == bytes.len() { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
    }

    /// Reads no further than one packet, as the link's first frames may follow it.
    fn receive(&mut self) -> Result<Option<Packet>, Failure> {
        let missing = &mut bytemuck::bytes_of_mut(&mut self.incoming)[self.filled..];
        self.filled += match (&*self.socket).read(missing) {
            Ok(0) => return Err(Failure::HungUp),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            count => count?,
        };
        self.incoming.check_start(self.filled)?;
        if self.filled < size_of::<Packet>() {
            return Ok(None);
        }
        self.filled = 0;
        match self.incoming {
            packet if packet.is(Step::NotMe) => Err(Failure::SomeoneElse),
            packet if packet.is(Step::Unwanted) => Err(Failure::Unwanted),
            packet => Ok(Some(packet)),
        }
    }
}
