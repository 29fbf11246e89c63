//! The beginning and the end of a link's connections.

use std::time::{Duration, Instant};
use std::{io, mem};

use farwin_engine::transport::Events;
use farwin_engine::{Peer, Result, ensure, error};

use super::RdmaTransport;
use super::peers::{Failure, State};
use crate::endpoint::Endpoint;
use crate::handshake::{Attempt, End, Step};
use crate::link::{CAPACITY, ReliableConnection, no_queue_pair};

/// An adapter soon says that a queue pair in error has returned its receive buffer.
const LONGEST_DRAIN: Duration = Duration::from_millis(100);
/// Soft-RoCE has by the time that it is in error, and before Linux 6.4 never says so.
const LONGEST_SOFTWARE_DRAIN: Duration = Duration::from_millis(1);

impl RdmaTransport {
    /// Starts a connection, if the link has none and may have one.
    #[cold]
    pub(super) fn dial(&mut self, peer: Peer) {
        if matches!(self.peers[peer].state, State::Unconnected)
            && let Err(cause) = self.try_dial(peer)
        {
            self.fail(peer, Failure::passing(cause));
        }
    }

    fn try_dial(&mut self, peer: Peer) -> Result<()> {
        let theirs = self.peers[peer].endpoint;
        let theirs = theirs.ok_or_else(|| error!(Rank, "{peer} has no known RDMA endpoint"))?;
        let mut link = self.new_link(peer, self.peers[peer].generation.wrapping_add(1))?;
        if peer == self.seal.me {
            // The queue pair is its own other end.
            link.connect(&self.nic, &self.endpoint, &theirs, link.end)?;
            self.peers[peer].state = State::Up(link);
            self.is_looped_back = true;
            self.wake_sleeper();
        } else {
            self.attempt(peer, link, Step::Offer);
        }
        Ok(())
    }

    pub(super) fn new_link(
        &mut self,
        peer: Peer,
        generation: u32,
    ) -> Result<Box<ReliableConnection>> {
        ensure!(!self.nic.device.is_dead(), Other, "the device has failed or has been removed");
        let contact = &mut self.peers[peer];
        let queue = match &contact.completions {
            Some(queue) => queue,
            None => {
                let queue = self.completions.claim(CAPACITY.completions());
                contact
                    .completions
                    .insert(queue.map_err(|it| no_queue_pair(&self.nic, &it))?.clone())
            }
        };
        let link = ReliableConnection::new((peer, generation), &self.nic, queue, &self.shared)?;
        contact.generation = generation;
        // The link may have brought a new completion queue, which a sleeper must hear too.
        if self.is_armed {
            let notified = self.completions.notify();
            notified.map_err(|cause| error!(Other, "cannot wait for completions: {cause}"))?;
        }
        self.owners.insert(link.end.queue_pair, peer);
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
        let outcome = self.tell(peer, step);
        if let State::Connecting(_, attempt) = &mut self.peers[peer].state {
            attempt.tried(outcome);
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
                        || "the peer is stopped, or the path is cut or filtered".to_owned(),
                        |cause| format!("the peer's port cannot be reached: {cause}"),
                    );
                    let timeout = self.connect_timeout;
                    self.fail(
                        peer,
                        Failure::passing(format!(
                            "no answer to the handshake in {timeout:?}: {why}"
                        )),
                    );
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

    pub(super) fn on_datagram(&mut self, bytes: &[u8], events: &mut dyn Events) {
        match self.seal.open(bytes) {
            Ok((peer, Step::Refuse, _)) if self.peers[peer].endpoint.is_some() => {
                self.fail(peer, Failure::lasting("the peer closed the link"));
            }
            Ok((peer, step, end)) => {
                // Connecting would wait for the address. The peer will repeat itself.
                if let Some(theirs) = self.peers[peer].endpoint
                    && self.is_current(peer, step, end.generation)
                    && self.mailbox.addresses.of(&self.nic, peer, &theirs).is_ok()
                    && let Err(cause) = self.on_packet((peer, &theirs), step, end, events)
                {
                    self.fail(peer, Failure::passing(cause));
                }
            }
            Err(flaw) => tracing::debug!("dropped a handshake packet with {flaw}"),
        }
    }

    /// Brings the two ends' generations together, and says whether the packet is to be acted on.
    fn is_current(&mut self, peer: Peer, step: Step, theirs: u32) -> bool {
        let contact = &mut self.peers[peer];
        match &contact.state {
            State::Closed => true,
            State::Failing(..) => false,
            State::Unconnected if theirs > contact.generation => step == Step::Offer,
            // The peer waits on a connection that this end has dropped.
            State::Unconnected => {
                if step != Step::Confirm {
                    self.dial(peer);
                }
                false
            }
            State::Connecting(..) if theirs > contact.generation => {
                self.disconnect(peer, State::Unconnected);
                self.peers[peer].generation = theirs - 1;
                self.dial(peer);
                true
            }
            State::Up(_) if theirs > contact.generation => {
                contact.generation = theirs - 1;
                self.fail(peer, Failure::passing("the peer has connected again"));
                false
            }
            State::Connecting(..) | State::Up(_) => theirs == contact.generation,
        }
    }

    fn on_packet(
        &mut self,
        (peer, theirs): (Peer, &Endpoint),
        step: Step,
        end: End,
        events: &mut dyn Events,
    ) -> Result<()> {
        // A reply that cannot be sent counts as lost: the peer asks again.
        match (&mut self.peers[peer].state, step) {
            (State::Unconnected, Step::Offer) => {
                let mut link = self.new_link(peer, end.generation)?;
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
                        self.establish(peer, events);
                        _ = self.tell(peer, Step::Confirm);
                    }
                    Step::Confirm | Step::Refuse => self.establish(peer, events),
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
    pub(super) fn establish(&mut self, peer: Peer, events: &mut dyn Events) {
        let state = &mut self.peers[peer].state;
        *state = match mem::take(state) {
            State::Connecting(link, _) => State::Up(link),
            other => other,
        };
        events.connected(peer);
    }

    /// Stops a connection. The next poll reports it, with the first cause unless a later one is final.
    #[cold]
    pub(super) fn fail(&mut self, peer: Peer, failure: Failure) {
        let state = &mut self.peers[peer].state;
        match state {
            State::Failing(_, first) if failure.is_final && !first.is_final => *first = failure,
            State::Failing(..) | State::Closed => {}
            _ => {
                let link = mem::take(state).into_link().inspect(|link| link.halt());
                *state = State::Failing(link, failure);
                self.failing.push(peer);
                self.wake_sleeper();
            }
        }
    }

    /// Ends a link's connection. On return the device touches nothing that was posted on it.
    pub(super) fn disconnect(&mut self, peer: Peer, next: State) {
        let Some(link) = mem::replace(&mut self.peers[peer].state, next).into_link() else {
            return;
        };
        let number = link.end.queue_pair;
        self.owners.remove(&number);
        link.halt();
        // Destroying it sooner could take a buffer of the shared receive queue with it.
        let is_mute = self.nic.choice.is_software || self.nic.device.is_dead();
        let until = Instant::now() + if is_mute { LONGEST_SOFTWARE_DRAIN } else { LONGEST_DRAIN };
        self.take_faults();
        while self.drained.extract_if(.., |it| *it == number).count() == 0 && Instant::now() < until
        {
            self.take_faults();
        }
        self.completions.disown(number);
        link.destroy(&mut self.shared);
        self.completions.disown(number);
        self.unreported.retain(|&(other, _)| other != peer);
        self.is_looped_back &= peer != self.seal.me;
        if !self.completions.found.is_empty() {
            self.wake_sleeper();
        }
    }

    /// Ends a link for good.
    pub(super) fn shut(&mut self, peer: Peer) {
        self.disconnect(peer, State::Closed);
        // An idle queue pair notices nothing, so this spares the peer a timeout.
        if self.mailbox.addresses.knows(peer) {
            _ = self.tell(peer, Step::Refuse);
        }
    }

    pub(super) fn wake_sleeper(&mut self) {
        if self.is_armed {
            self.poller.wake_by(Instant::now());
        }
    }
}
