//! The beginning and the end of a link.

use std::time::Instant;
use std::{io, mem};

use farwin_engine::{Peer, Result, error};

use super::RdmaTransport;
use super::peers::State;
use crate::endpoint::Endpoint;
use crate::handshake::{Attempt, End, Step};
use crate::link::ReliableConnection;

impl RdmaTransport {
    /// Starts the link to a peer on its first use.
    #[cold]
    pub(super) fn dial(&mut self, peer: Peer) -> Result<()> {
        let theirs = self.peers.endpoint(peer);
        let theirs = theirs.ok_or_else(|| error!(Rank, "{peer} has no known RDMA endpoint"))?;
        let mut link = self.new_link(peer)?;
        if peer == self.seal.me {
            // The queue pair is its own other end.
            link.connect(&self.nic, &self.endpoint, &theirs, link.end)?;
            self.peers[peer].state = State::Up(link);
        } else {
            self.attempt(peer, link, Step::Offer);
        }
        Ok(())
    }

    fn new_link(&mut self, peer: Peer) -> Result<Box<ReliableConnection>> {
        let link = ReliableConnection::new(peer, &self.nic, &mut self.completions, &self.shared)?;
        // The link may have brought a new completion queue, which a sleeper must hear too.
        if self.is_armed {
            let notified = self.completions.notify();
            notified.map_err(|cause| error!(Other, "cannot wait for completions: {cause}"))?;
        }
        Ok(Box::new(link))
    }

    fn attempt(&mut self, peer: Peer, link: Box<ReliableConnection>, step: Step) {
        self.peers[peer].state = State::Connecting(link, Attempt::new(step));
        if !self.connecting.contains(&peer) {
            self.connecting.push(peer);
        }
        self.repeat(peer);
    }

    fn repeat(&mut self, peer: Peer) {
        let State::Connecting(_, Attempt { step, .. }) = self.peers[peer].state else { return };
        let began = Instant::now();
        let outcome = self.tell(peer, step);
        if let State::Connecting(_, attempt) = &mut self.peers[peer].state {
            attempt.tried(began, outcome);
            if self.is_armed {
                self.poller.wake_by(attempt.due);
            }
        }
    }

    fn tell(&mut self, peer: Peer, step: Step) -> io::Result<()> {
        let contact = &mut self.peers[peer];
        let theirs = contact.endpoint.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let end = contact.state.link().map_or_else(End::default, |link| link.end);
        self.mailbox.send(&self.nic, peer, theirs, self.seal.packet(peer, &theirs.nonce, step, end))
    }

    /// Repeats the packets that are due, gives up where time has run out, and says whether it did
    /// either.
    pub(super) fn retry_handshakes(&mut self) -> bool {
        let now = Instant::now();
        let mut connecting = mem::take(&mut self.connecting);
        let mut worked = false;
        connecting.retain(|&peer| {
            let State::Connecting(_, attempt) = &self.peers[peer].state else { return false };
            if attempt.due <= now {
                worked = true;
                if attempt.waited < self.connect_timeout {
                    self.repeat(peer);
                } else {
                    let why = attempt.obstacle.as_ref().map_or_else(
                        || "the peer has ended, is cut off, or belongs to another job".to_owned(),
                        |cause| format!("the peer's port cannot be reached: {cause}"),
                    );
                    let timeout = self.connect_timeout;
                    self.fail(peer, format!("no answer to the handshake in {timeout:?}: {why}"));
                }
            }
            true
        });
        self.connecting = connecting;
        worked
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        let due = |&peer| match &self.peers[peer].state {
            State::Connecting(_, attempt) => Some(attempt.due),
            _ => None,
        };
        self.connecting.iter().filter_map(due).min()
    }

    pub(super) fn on_datagram(&mut self, bytes: &[u8]) {
        match self.seal.open(bytes) {
            Ok((peer, step, end)) => {
                // A peer that has not been met yet will repeat itself.
                if let Some(theirs) = self.peers.endpoint(peer)
                    && let Err(cause) = self.on_packet(peer, &theirs, step, end)
                {
                    self.fail(peer, cause.to_string());
                }
            }
            Err(flaw) => tracing::debug!("dropped a handshake packet with {flaw}"),
        }
    }

    fn on_packet(&mut self, peer: Peer, theirs: &Endpoint, step: Step, end: End) -> Result<()> {
        // A reply that cannot be sent counts as lost: the peer asks again.
        match (&mut self.peers[peer].state, step) {
            (_, Step::Refuse) => return Err(error!(ProcAborted, "the peer closed the link")),
            (State::Unused, Step::Offer) => {
                let mut link = self.new_link(peer)?;
                link.connect(&self.nic, &self.endpoint, theirs, end)?;
                self.attempt(peer, link, Step::Accept);
            }
            (State::Connecting(link, attempt), _) => {
                if attempt.step == Step::Offer {
                    link.connect(&self.nic, &self.endpoint, theirs, end)?;
                    *attempt = Attempt::new(Step::Accept);
                }
                match step {
                    Step::Offer => self.repeat(peer),
                    Step::Accept => {
                        self.establish(peer);
                        _ = self.tell(peer, Step::Confirm);
                    }
                    Step::Confirm | Step::Refuse => self.establish(peer),
                }
            }
            (State::Up(_), Step::Offer | Step::Accept) => _ = self.tell(peer, Step::Confirm),
            (State::Closed, Step::Offer | Step::Accept) => _ = self.tell(peer, Step::Refuse),
            _ => {}
        }
        Ok(())
    }

    /// Both queue pairs are known to be ready.
    #[cold]
    pub(super) fn establish(&mut self, peer: Peer) {
        let state = &mut self.peers[peer].state;
        *state = match mem::take(state) {
            State::Connecting(link, _) => State::Up(link),
            other => other,
        };
        tracing::debug!(peer = peer.0, "RDMA link is up");
    }

    /// Stops a link. The next poll reports it, with the first cause.
    #[cold]
    pub(super) fn fail(&mut self, peer: Peer, cause: String) {
        let state = &mut self.peers[peer].state;
        if matches!(state, State::Failing(..) | State::Closed) {
            return;
        }
        tracing::debug!(peer = peer.0, cause, "RDMA link failed");
        let link = mem::take(state).into_link().inspect(|link| link.halt());
        *state = State::Failing(link, cause);
        self.failing.push(peer);
        if self.is_armed {
            self.poller.wake_by(Instant::now());
        }
    }

    /// Ends a link for good.
    pub(super) fn shut(&mut self, peer: Peer) {
        let state = mem::replace(&mut self.peers.entry(peer).state, State::Closed);
        if let Some(link) = state.into_link() {
            link.destroy(&mut self.shared);
            // An idle queue pair notices nothing, so this spares the peer a timeout.
            if self.mailbox.knows(peer) {
                _ = self.tell(peer, Step::Refuse);
            }
        }
    }
}
