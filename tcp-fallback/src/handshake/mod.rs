//! Gives each pair of ranks one authenticated socket.
//!
//! A pair may have several exchanges under way: from both ends, and to several addresses. The
//! lower rank chooses the first that it finds proven, and drops the rest. The higher rank uses
//! only a socket that has been chosen. No frame is sent before that, so none can be lost.

mod dial;
mod exchange;
mod listener;
pub mod packet;

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use farwin_engine::Peer;
use farwin_engine::time::{HOST_TIMEOUT, LONGEST};
use rustc_hash::FxHashSet;
use socket2::Socket;

use self::dial::{Candidate, Dial};
use self::exchange::{Exchange, Failure};
use self::listener::Listener;
use self::packet::Seal;
use crate::endpoint::{Endpoint, MAX_ADDRESSES};
use crate::link::socket::is_answered;
use crate::poller::{Poller, Source, Watched};

/// Past this many callers that have not said hello, the oldest makes way.
pub const MAX_STRANGERS: usize = 64;
const ACCEPTS_PER_POLL: usize = 16;

/// How long each wait of a handshake may last.
pub struct Patience {
    /// For an address to accept a connection.
    pub connection: Duration,
    /// For the first address to answer at all, over as many connections as that takes.
    pub host: Duration,
    /// For a caller's hello.
    pub stranger: Duration,
    /// For any later packet. The process is there, and may only be busy or in a debugger.
    pub answer: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        let [connection, stranger] = [10, 10].map(Duration::from_secs);
        Self { connection, host: HOST_TIMEOUT, stranger, answer: LONGEST }
    }
}

#[derive(Default)]
enum Contact {
    #[default]
    Unmet,
    Met(Endpoint),
    /// It has a link, or never will.
    Settled,
}

/// The socket for a peer's link, or why there is none.
pub type Outcome = (Peer, Result<Watched, String>);

pub struct Connector {
    pub patience: Patience,
    pub outcomes: Vec<Outcome>,
    seal: Seal,
    listener: Listener,
    contacts: Vec<Contact>,
    dials: BTreeMap<Peer, Dial>,
    /// By id, so the oldest first.
    exchanges: BTreeMap<u64, Exchange>,
    last_id: u64,
}

impl Connector {
    pub fn new(poller: &Poller, seal: Seal, listener: Socket) -> io::Result<Self> {
        Ok(Self {
            patience: Patience::default(),
            outcomes: Vec::new(),
            seal,
            listener: Listener::new(poller, listener)?,
            contacts: Vec::new(),
            dials: BTreeMap::new(),
            exchanges: BTreeMap::new(),
            last_id: 0,
        })
    }

    pub fn meet(&mut self, peer: Peer, endpoint: Endpoint) {
        if peer != self.seal.me && !self.is_settled(peer) {
            *self.contact(peer) = Contact::Met(endpoint);
        }
    }

    pub fn is_settled(&self, peer: Peer) -> bool {
        matches!(self.contacts.get(peer.index()), Some(Contact::Settled))
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.exchanges.is_empty() && self.dials.is_empty()
    }

    /// A stopped process has its connections accepted for it, and leaves the handshake waiting.
    pub fn host_answers(&self, peer: Peer) -> bool {
        self.exchanges.values().any(|it| it.peer() == Some(peer) && is_answered(&it.socket))
    }

    /// Sees that the peer gets an outcome, unless it has had one.
    pub fn dial(&mut self, poller: &Poller, peer: Peer) {
        match self.contacts.get(peer.index()) {
            Some(Contact::Settled) => {}
            Some(Contact::Met(_)) if self.dials.contains_key(&peer) => {}
            Some(Contact::Met(endpoint)) if endpoint.addresses.is_empty() => {
                let cause = "it is on another machine, and listens on loopback only";
                self.settle(peer, Err(cause.into()));
                self.set_alarm(poller);
            }
            Some(Contact::Met(endpoint)) => {
                self.dials.insert(peer, Dial::new(endpoint, self.patience.host));
                poller.set_alarm(Some(Instant::now()));
            }
            Some(Contact::Unmet) | None => {
                self.settle(peer, Err("it has no TCP endpoint".into()));
            }
        }
    }

    /// Gives up on the peer for good, with no outcome.
    pub fn close(&mut self, poller: &Poller, peer: Peer) {
        self.stop_connecting(peer);
        self.outcomes.retain(|(other, _)| *other != peer);
        self.set_alarm(poller);
    }

    pub fn accept(&mut self, poller: &Poller) {
        for _ in 0..ACCEPTS_PER_POLL {
            let Some(socket) = self.listener.accept() else { return };
            self.last_id += 1;
            match Exchange::answer(poller, self.last_id, socket) {
                Ok(exchange) => self.advance_taken(self.last_id, exchange),
                Err(failure) => tracing::debug!("a TCP caller {failure}"),
            }
            self.limit_callers(None, MAX_STRANGERS);
        }
        self.listener.resume();
    }

    pub fn advance(&mut self, id: u64) {
        if let Some(exchange) = self.exchanges.remove(&id) {
            self.advance_taken(id, exchange);
        }
    }

    /// Does what is due, and sets the alarm. This follows every `accept` and `advance`.
    pub fn tend(&mut self, poller: &Poller) {
        let now = Instant::now();
        self.expire(now);
        while let Some((peer, candidate)) =
            self.dials.iter_mut().find_map(|(peer, dial)| Some((*peer, dial.take_due(now)?)))
        {
            self.last_id += 1;
            match Exchange::call(poller, self.last_id, peer, candidate) {
                Ok(exchange) => self.advance_taken(self.last_id, exchange),
                Err(failure) => self.note_failure(peer, candidate, &failure),
            }
        }
        self.give_up_hopeless_dials();
        self.set_alarm(poller);
    }

    fn advance_taken(&mut self, id: u64, mut exchange: Exchange) {
        let was_stranger = exchange.peer().is_none();
        let is_wanted =
            |peer: Peer| matches!(self.contacts.get(peer.index()), Some(Contact::Met(_)));
        match exchange.advance(&self.seal, is_wanted) {
            Ok(Some(peer)) => {
                let mut socket = exchange.socket;
                let renamed = socket.watch_as(Source::Connection(peer));
                let unwatched = |cause| format!("its connection cannot be watched: {cause}");
                self.settle(peer, renamed.map(|()| socket).map_err(unwatched));
            }
            Ok(None) => {
                let peer = exchange.peer();
                self.exchanges.insert(id, exchange);
                // A hello can be replayed, but a true peer calls each address once at a time.
                if was_stranger && peer.is_some() {
                    self.limit_callers(peer, MAX_ADDRESSES);
                }
            }
            Err(failure) => self.end(exchange, &failure),
        }
    }

    fn limit_callers(&mut self, peer: Option<Peer>, limit: usize) {
        let callers = self.exchanges.iter().filter(|(_, exchange)| exchange.candidate.is_none());
        let mut newest_first = callers.filter(|(_, exchange)| exchange.peer() == peer).rev();
        if let Some((&id, _)) = newest_first.nth(limit) {
            self.exchanges.remove(&id);
        }
    }

    fn expire(&mut self, now: Instant) {
        let overdue = |this: &Self| -> Vec<u64> {
            let all = this.exchanges.iter();
            all.filter(|(_, it)| it.deadline(&this.patience) <= now).map(|(id, _)| *id).collect()
        };
        // It may be this process that was stopped, with the answer waiting for it.
        overdue(self).into_iter().for_each(|id| self.advance(id));
        for id in overdue(self) {
            if let Some(exchange) = self.exchanges.remove(&id) {
                self.end(exchange, &Failure::Silent);
            }
        }
    }

    /// A dial is not hopeless while the peer is calling: it may have chosen that connection.
    fn give_up_hopeless_dials(&mut self) {
        let in_touch: FxHashSet<_> = self.exchanges.values().filter_map(Exchange::peer).collect();
        let hopeless =
            |peer: &Peer, dial: &mut Dial| dial.next_due().is_none() && !in_touch.contains(peer);
        for (peer, dial) in self.dials.extract_if(.., hopeless).collect::<Vec<_>>() {
            self.settle(peer, Err(dial.verdict()));
        }
    }

    fn set_alarm(&mut self, poller: &Poller) {
        let rest = self.listener.tend(Instant::now());
        let deadlines = self.exchanges.values().map(|exchange| exchange.deadline(&self.patience));
        let calls = self.dials.values().filter_map(Dial::next_due);
        poller.set_alarm(deadlines.chain(calls).chain(rest).min());
    }

    fn end(&mut self, exchange: Exchange, failure: &Failure) {
        match exchange.peer().zip(exchange.candidate) {
            Some((peer, candidate)) => self.note_failure(peer, candidate, failure),
            None => tracing::debug!("dropped a TCP caller: {failure:?}"),
        }
    }

    fn note_failure(&mut self, peer: Peer, candidate: Candidate, failure: &Failure) {
        if let Some(dial) = self.dials.get_mut(&peer) {
            dial.note_failure(candidate, failure);
        }
    }

    fn settle(&mut self, peer: Peer, outcome: Result<Watched, String>) {
        self.stop_connecting(peer);
        self.outcomes.push((peer, outcome));
    }

    fn stop_connecting(&mut self, peer: Peer) {
        *self.contact(peer) = Contact::Settled;
        self.dials.remove(&peer);
        self.exchanges.retain(|_, exchange| exchange.peer() != Some(peer));
    }

    fn contact(&mut self, peer: Peer) -> &mut Contact {
        if self.contacts.len() <= peer.index() {
            self.contacts.resize_with(peer.index() + 1, Contact::default);
        }
        &mut self.contacts[peer.index()]
    }
}
