//! The listening socket.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use farwin_core::fork::withhold;
use rustix::event::epoll::EventFlags;
use socket2::Socket;

use crate::doorbell::{Doorbell, Source, Watched};

/// Out of descriptors, a listener stays readable. It rests this long so as not to ring for ever.
const REST: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: Watched,
    rests_until: Option<Instant>,
}

impl Listener {
    pub fn new(doorbell: &Doorbell, socket: Socket) -> io::Result<Self> {
        let socket = doorbell.watch(socket, Source::Listener, EventFlags::IN)?;
        Ok(Self { socket, rests_until: None })
    }

    pub fn accept(&mut self) -> Option<Socket> {
        match self.socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
            Ok((socket, _)) => return Some(withhold(socket)),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => {
            }
            Err(error) => {
                tracing::warn!("cannot accept a TCP connection, and will try again: {error}");
                if self.socket.watch_for(EventFlags::empty()).is_ok() {
                    self.rests_until = Some(Instant::now() + REST);
                }
            }
        }
        None
    }

    /// Ends a rest that is over, and otherwise says when it will be.
    pub fn tend(&mut self, now: Instant) -> Option<Instant> {
        if self.rests_until.is_some_and(|until| until <= now) {
            self.rests_until = self.socket.watch_for(EventFlags::IN).err().map(|_| now + REST);
        }
        self.rests_until
    }
}
