//! Where the link to each peer stands.

use std::sync::Arc;

use farwin_engine::PeerMap;

use crate::endpoint::Endpoint;
use crate::handshake::Attempt;
use crate::link::ReliableConnection;
use crate::verbs::CompletionQueue;

#[derive(Default)]
pub enum State {
    #[default]
    Unconnected,
    Connecting(Box<ReliableConnection>, Attempt),
    Up(Box<ReliableConnection>),
    /// Stopped, with a cause that the engine has not heard. Messages may still wait to be polled.
    Failing(Option<Box<ReliableConnection>>, Failure),
    Closed,
}

pub struct Failure {
    pub cause: String,
    /// Whether a new connection would only fail in the same way.
    pub is_final: bool,
}

impl Failure {
    pub fn passing(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_final: false }
    }

    pub fn lasting(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_final: true }
    }
}

impl State {
    pub fn link(&mut self) -> Option<&mut ReliableConnection> {
        match self {
            Self::Connecting(link, _) | Self::Up(link) | Self::Failing(Some(link), _) => Some(link),
            _ => None,
        }
    }

    pub fn into_link(self) -> Option<Box<ReliableConnection>> {
        match self {
            Self::Connecting(link, _) | Self::Up(link) => Some(link),
            Self::Failing(link, _) => link,
            Self::Unconnected | Self::Closed => None,
        }
    }
}

#[derive(Default)]
pub struct Contact {
    /// Known once the peer has been met.
    pub endpoint: Option<Endpoint>,
    pub state: State,
    /// That of its last connection, or of the one that is being made.
    pub generation: u32,
    /// Where its connections have room to complete.
    pub completions: Option<Arc<CompletionQueue>>,
    /// Whether the peer is in the list of those to push.
    pub is_touched: bool,
}

/// Every rank that has been named.
pub type Peers = PeerMap<Contact>;

impl Contact {
    pub fn is_drained(&self) -> bool {
        !matches!(&self.state, State::Up(link) if !link.is_drained())
    }
}
