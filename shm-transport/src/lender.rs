//! Hands the pool's memfds to neighbours, from a thread that sleeps until one asks.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use farwin_engine::directory::{Chunks, Neighbours};
use farwin_engine::{ChunkId, Peer, Result, error};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{Shutdown, SocketFlags, shutdown};
use rustix::process::{Signal, kill_process};

use crate::neighbourhood::{Neighbourhood, Service};
use crate::socket;

/// A borrower greets as soon as it has connected, unless it is stopped in between.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for a descriptor to become free.
const PAUSE: Duration = Duration::from_millis(10);

/// Lends this rank's memory, and borrows that of its neighbours.
pub struct Lender {
    neighbourhood: Arc<Neighbourhood>,
    listener: Arc<OwnedFd>,
    /// An owner that is out of descriptors, or is stopped, cannot even refuse.
    patience: Option<Duration>,
    process: u32,
}

impl Lender {
    pub(crate) fn start(
        neighbourhood: Arc<Neighbourhood>,
        listener: OwnedFd,
        chunks: Arc<dyn Chunks>,
        patience: Option<Duration>,
    ) -> io::Result<Self> {
        let lender = Self {
            neighbourhood,
            listener: listener.into(),
            patience,
            process: std::process::id(),
        };
        let (neighbourhood, listener) = (lender.neighbourhood.clone(), lender.listener.clone());
        let serve = move || {
            loop {
                match socket::accept(&listener, SocketFlags::empty()) {
                    Ok(borrower) => lend(&neighbourhood, &*chunks, &borrower)
                        .unwrap_or_else(|cause| tracing::debug!(%cause, "lent nothing")),
                    // The listener has been shut down.
                    Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => return,
                    Err(_) => std::thread::sleep(PAUSE),
                }
            }
        };
        farwin_engine::thread::spawn("farwin-lender", serve)?;
        Ok(lender)
    }
}

fn lend(neighbourhood: &Neighbourhood, chunks: &dyn Chunks, borrower: &OwnedFd) -> io::Result<()> {
    set_socket_timeout(borrower, Timeout::Recv, Some(GREETING_TIMEOUT))?;
    match chunks.lend(ChunkId(neighbourhood.answer(borrower, Service::Loans)?.subject)) {
        Ok(file) => socket::send(borrower, b"no descriptor is free to take it", Some(file.as_fd())),
        Err(refusal) => socket::send(borrower, refusal.to_string().as_bytes(), None),
    }
}

impl Neighbours for Lender {
    fn borrow(&self, owner: Peer, chunk: ChunkId) -> Result<OwnedFd> {
        let ask = || {
            let socket = self.neighbourhood.call(owner, Service::Loans, chunk.0, None)?;
            set_socket_timeout(&socket, Timeout::Recv, self.patience)?;
            // The packet's text says why, should it arrive without a file.
            let mut why = [0; 256];
            let (len, file) = socket::receive(&socket, &mut why)?;
            file.ok_or_else(|| io::Error::other(String::from_utf8_lossy(&why[..len])))
        };
        ask().map_err(|cause| error!(NoMem, "cannot borrow the memory of {owner}: {cause}"))
    }

    fn has_ended(&self, peer: Peer) -> bool {
        !self.neighbourhood.is_listening(peer, Service::Loans)
    }

    fn kill(&self, peer: Peer) {
        self.neighbourhood.process(peer).map(|process| kill_process(process, Signal::KILL));
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        // A forked child shares the listener with its parent.
        if self.process == std::process::id() {
            let _ = shutdown(&*self.listener, Shutdown::Both);
        }
    }
}
