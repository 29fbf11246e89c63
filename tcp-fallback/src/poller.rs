//! One descriptor to sleep on, for every socket, the handshakes' alarm and the transport's own news.
//!
//! An event comes once for each change. Whoever leaves a socket with work still to do asks for another
//! with [`Watched::watch_again`].

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use farwin_engine::Peer;
use farwin_engine::readiness::Alarm;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token, Waker};
use socket2::Socket;

/// How many sources one look reports. The others stay in line, so none starves.
const BATCH: usize = 64;

/// What an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    News,
    Alarm,
    Listener,
    Exchange(u64),
    Connection(Peer),
}

impl Source {
    const TAG_BITS: u32 = 3;

    fn pack(self) -> Token {
        let (tag, value) = match self {
            Self::News => (0, 0),
            Self::Alarm => (1, 0),
            Self::Listener => (2, 0),
            Self::Exchange(id) => (3, id as usize),
            Self::Connection(peer) => (4, peer.index()),
        };
        Token(value << Self::TAG_BITS | tag)
    }

    fn unpack(Token(token): Token) -> Self {
        let value = token >> Self::TAG_BITS;
        match token % (1 << Self::TAG_BITS) {
            0 => Self::News,
            1 => Self::Alarm,
            2 => Self::Listener,
            3 => Self::Exchange(value as u64),
            _ => Self::Connection(Peer(value as u32)),
        }
    }
}

pub struct Poller {
    poll: Poll,
    events: Events,
    registry: Arc<Registry>,
    alarm: Alarm,
    news: Waker,
    /// Whether the waker has an event that no look has taken.
    has_news: bool,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let registry = Arc::new(poll.registry().try_clone()?);
        let alarm = Alarm::new(&registry, Source::Alarm.pack())?;
        let news = Waker::new(&registry, Source::News.pack())?;
        Ok(Self {
            poll,
            events: Events::with_capacity(BATCH),
            registry,
            alarm,
            news,
            has_news: false,
        })
    }

    pub fn watch(&self, socket: Socket, source: Source, interest: Interest) -> io::Result<Watched> {
        self.registry.register(&mut SourceFd(&socket.as_raw_fd()), source.pack(), interest)?;
        Ok(Watched { socket, registry: self.registry.clone(), source, interest })
    }

    /// The sources that have changed, each with whether its other end has hung up.
    pub fn look(&mut self, ready: &mut Vec<(Source, bool)>) {
        // After an interruption the events are still there for the next look.
        let _ = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        for event in &self.events {
            let source = Source::unpack(event.token());
            self.has_news &= source != Source::News;
            ready.push((source, event.is_read_closed() || event.is_error()));
        }
    }

    /// Replaces the alarm, and silences it if it was due.
    pub fn set_alarm(&self, when: Option<Instant>) {
        self.alarm.set(when);
    }

    /// Wakes a sleeper for something that no socket shows.
    pub fn wake(&mut self) {
        if !std::mem::replace(&mut self.has_news, true) {
            self.news.wake().expect("an event descriptor can be written");
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }
}

/// A socket that has events until it is dropped.
pub struct Watched {
    socket: Socket,
    registry: Arc<Registry>,
    source: Source,
    interest: Interest,
}

impl Watched {
    /// Changes what makes an event. Asking for the same again costs nothing.
    pub fn watch_for(&mut self, interest: Interest) -> io::Result<()> {
        let is_same = std::mem::replace(&mut self.interest, interest) == interest;
        if is_same { Ok(()) } else { self.watch_again() }
    }

    pub fn watch_as(&mut self, source: Source) -> io::Result<()> {
        self.source = source;
        self.watch_again()
    }

    /// Makes an event if the socket is ready now.
    pub fn watch_again(&self) -> io::Result<()> {
        let socket = &mut SourceFd(&self.socket.as_raw_fd());
        self.registry.reregister(socket, self.source.pack(), self.interest)
    }
}

impl Deref for Watched {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        &self.socket
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        // Closing is not enough: a forked child's copy would keep the socket in the set.
        let _ = self.registry.deregister(&mut SourceFd(&self.socket.as_raw_fd()));
    }
}
