//! The listening socket.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use farwin_engine::fork::withhold;
use mio::Interest;
use socket2::Socket;

use crate::poller::{Poller, Source, Watched};

/// Out of descriptors, a listener tries again after this long.
const REST: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: Watched,
    rests_until: Option<Instant>,
}

impl Listener {
    pub fn new(poller: &Poller, socket: Socket) -> io::Result<Self> {
        let socket = poller.watch(socket, Source::Listener, Interest::READABLE)?;
        Ok(Self { socket, rests_until: None })
    }

    pub fn accept(&mut self) -> Option<Socket> {
        match self.socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
            Ok((socket, _)) => return Some(withhold(socket)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => self.resume(),
            Err(_) if self.rests_until.is_some() => {}
            Err(error) => {
                tracing::warn!("cannot accept a TCP connection, and will try again: {error}");
                self.rests_until = Some(Instant::now() + REST);
            }
        }
        None
    }

    /// Asks for another event if callers are still waiting.
    pub fn resume(&mut self) {
        self.rests_until = self.socket.watch_again().err().map(|_| Instant::now() + REST);
    }

    /// Ends a rest that is over, and otherwise says when it will be.
    pub fn tend(&mut self, now: Instant) -> Option<Instant> {
        if self.rests_until.is_some_and(|until| until <= now) {
            self.resume();
        }
        self.rests_until
    }
}
