//! What is known of one peer: where it listens, and what has become of each of its links.

use std::net::{IpAddr, SocketAddr};

use farwin_engine::Peer;

use super::dial::Dial;
use super::exchange::Failure;
use crate::endpoint::{Endpoint, is_vacant};
use crate::streams::Stream;

pub struct Contact {
    endpoint: Endpoint,
    streams: Vec<Stream>,
    links: [LinkState; Peer::STREAMS as usize],
    /// The addresses at which it has proved to be.
    proven: Vec<IpAddr>,
    /// Whether it has closed a connection in good order since it last made one.
    pub has_hung_up: bool,
}

#[derive(Clone, Copy, Default)]
pub struct LinkState {
    pub standing: Standing,
    /// How many connections it has had. A caller that knows of fewer called before this one was made.
    pub generation: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    /// The peer's endpoint has yet to come.
    Unmet,
    #[default]
    Unconnected,
    Connected,
    Closed,
}

impl Contact {
    pub fn new(endpoint: Endpoint, streams: Vec<Stream>) -> Self {
        Self {
            endpoint,
            streams,
            links: Default::default(),
            proven: Vec::new(),
            has_hung_up: false,
        }
    }

    pub fn link(&self, name: Peer) -> LinkState {
        self.links[usize::from(name.stream())]
    }

    pub fn link_mut(&mut self, name: Peer) -> &mut LinkState {
        &mut self.links[usize::from(name.stream())]
    }

    pub fn dial(&self, name: Peer) -> Dial {
        let at = |address| SocketAddr::new(address, self.endpoint.port);
        match self.streams.iter().find(|it| it.number == name.stream()).and_then(|it| it.ends) {
            Some((from, to)) => Dial::new(Some(from), [at(to)].into_iter()),
            None => {
                let mut all = Vec::from_iter(self.endpoint.interfaces.iter().map(|it| it.address));
                all.sort_by_key(|address| !self.proven.contains(address));
                Dial::new(None, all.into_iter().map(at))
            }
        }
    }

    pub fn note_connected(&mut self, name: Peer, generation: u32, at: Option<IpAddr>) {
        *self.link_mut(name) = LinkState { standing: Standing::Connected, generation };
        self.has_hung_up = false;
        self.proven.extend(at.filter(|at| !self.proven.contains(at) && self.proven.len() < 16));
    }

    /// Whether a call that failed so shows that the peer's process has ended, or has done with this one.
    ///
    /// A firewall may reset a connection and then refuse the next, but never closes one in good order.
    /// A proxy may do that, but the peer then answers again.
    pub fn has_ended(&self, address: SocketAddr, failure: &Failure) -> bool {
        let is_its_own = self.proven.contains(&address.ip()) || self.proven.is_empty();
        match failure {
            Failure::Unwanted => true,
            Failure::Refused => is_vacant(address)
                .filter(|_| self.endpoint.interfaces.len() == 1)
                .unwrap_or(self.has_hung_up && is_its_own),
            Failure::NotFarwin | Failure::SomeoneElse | Failure::Version(_) => {
                self.has_hung_up && is_its_own
            }
            _ => false,
        }
    }
}
