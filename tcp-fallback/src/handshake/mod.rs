//! Gives each link one authenticated socket at a time.
//!
//! A link may have several exchanges under way: from both ends, and to several addresses. The
//! lower rank chooses the first that it finds proven, and drops the rest. The higher rank uses
//! only a socket that has been chosen. No frame is sent before that, so none can be lost. A peer that
//! calls again has given up the socket before, which the new one replaces.

mod contact;
mod dial;
mod exchange;
mod listener;
pub mod packet;

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use farwin_engine::Peer;
use farwin_engine::time::LONGEST;
use rustc_hash::{FxHashMap, FxHashSet};
use socket2::Socket;

use self::contact::{Contact, LinkState, Standing};
use self::dial::{Candidate, Dial};
use self::exchange::{Exchange, Failure};
use self::listener::Listener;
use self::packet::Seal;
use crate::endpoint::Endpoint;
use crate::interfaces::MAX_ADDRESSES;
use crate::link::socket::{abort, is_answered, is_stalled};
use crate::poller::{Poller, Source, Watched};
use crate::streams::Stream;

/// Past this many callers that have not said hello, the oldest makes way.
pub const MAX_STRANGERS: usize = 64;
const ACCEPTS_PER_POLL: usize = 16;

/// How long each wait of a handshake may last.
pub struct Patience {
    /// For an address to accept a connection.
    pub connection: Duration,
    /// For a caller's hello.
    pub stranger: Duration,
    /// For any later packet. The process is there, and may only be busy or in a debugger.
    pub answer: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        // The kernel repeats its call after 1 s, and then waits longer than starting afresh takes.
        let (connection, stranger) = (Duration::from_millis(2500), Duration::from_secs(10));
        Self { connection, stranger, answer: LONGEST }
    }
}

/// How the effort to connect a link has ended.
pub enum Outcome {
    Connected(Watched),
    Failed(String),
    /// The peer has ended, or has done with this rank.
    Ended(String),
}

pub struct Connector {
    pub patience: Patience,
    pub outcomes: Vec<(Peer, Outcome)>,
    pub seal: Seal,
    listener: Listener,
    contacts: FxHashMap<Peer, Contact>,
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
            contacts: FxHashMap::default(),
            dials: BTreeMap::new(),
            exchanges: BTreeMap::new(),
            last_id: 0,
        })
    }

    pub fn meet(&mut self, peer: Peer, endpoint: Endpoint, streams: Vec<Stream>) {
        if peer != self.seal.me {
            self.contacts.insert(peer, Contact::new(endpoint, streams));
        }
    }

    pub fn is_closed(&self, link: Peer) -> bool {
        self.contacts
            .get(&link.without_stream())
            .is_some_and(|it| it.link(link).standing == Standing::Closed)
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.exchanges.is_empty() && self.dials.is_empty()
    }

    /// A stopped process has its connections accepted for it, and leaves the handshake waiting.
    pub fn host_answers(&self, peer: Peer) -> bool {
        self.exchanges.values().any(|it| it.peer() == Some(peer) && is_answered(&it.socket))
    }

    pub fn is_stalled(&self, link: Peer) -> bool {
        self.exchanges.values().any(|it| it.peer() == Some(link) && is_stalled(&it.socket))
    }

    /// Sees that the link gets an outcome, unless it is connected or closed.
    pub fn dial(&mut self, poller: &Poller, link: Peer) {
        if self.dials.contains_key(&link) || self.outcomes.iter().any(|(other, _)| *other == link) {
            return;
        }
        match self.contacts.get(&link.without_stream()) {
            Some(contact) if contact.link(link).standing == Standing::Unconnected => {
                self.dials.insert(link, contact.dial(link));
                poller.set_alarm(Some(Instant::now()));
            }
            Some(_) => {}
            None => self.outcomes.push((link, Outcome::Failed("it has no TCP endpoint".into()))),
        }
    }

    /// The link's socket has ended by itself. If the peer `has_hung_up`, it did so in good order.
    pub fn note_broken(&mut self, link: Peer, has_hung_up: bool) {
        let is_replaced = self.outcomes.iter().any(|(other, _)| *other == link);
        if let Some(contact) =
            self.contacts.get_mut(&link.without_stream()).filter(|_| !is_replaced)
        {
            contact.link_mut(link).standing = Standing::Unconnected;
            contact.has_hung_up |= has_hung_up;
        }
    }

    /// Gives up on the link with no outcome, for now or `for_good`.
    pub fn give_up(&mut self, poller: &Poller, link: Peer, for_good: bool) {
        if for_good {
            self.exchanges.retain(|_, exchange| exchange.peer() != Some(link));
        } else {
            for (other, outcome) in &self.outcomes {
                if let (true, Outcome::Connected(socket)) = (*other == link, outcome) {
                    abort(socket);
                }
            }
        }
        self.stop_connecting(link);
        self.outcomes.retain(|(other, _)| *other != link);
        if !self.is_closed(link)
            && let Some(contact) = self.contacts.get_mut(&link.without_stream())
        {
            contact.link_mut(link).standing =
                if for_good { Standing::Closed } else { Standing::Unconnected };
        }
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
        let unmet = LinkState { standing: Standing::Unmet, generation: 0 };
        let link = |link: Peer| {
            self.contacts.get(&link.without_stream()).map_or(unmet, |it| it.link(link))
        };
        match exchange.advance(&self.seal, link) {
            Ok(Some(link)) => self.take_connection(link, exchange),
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
            self.exchanges.remove(&id).inspect(Exchange::abandon);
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
            self.settle(peer, Outcome::Failed(dial.verdict()));
        }
    }

    fn set_alarm(&mut self, poller: &Poller) {
        let rest = self.listener.tend(Instant::now());
        let deadlines = self.exchanges.values().map(|exchange| exchange.deadline(&self.patience));
        let calls = self.dials.values().filter_map(Dial::next_due);
        poller.set_alarm(deadlines.chain(calls).chain(rest).min());
    }

    fn end(&mut self, exchange: Exchange, failure: &Failure) {
        exchange.abandon();
        match exchange.peer().zip(exchange.candidate) {
            Some((peer, candidate)) => self.note_failure(peer, candidate, failure),
            None => tracing::debug!("dropped a TCP caller: {failure:?}"),
        }
    }

    fn take_connection(&mut self, link: Peer, exchange: Exchange) {
        let (generation, mut socket) = (exchange.generation(), exchange.socket);
        if let Err(cause) = socket.watch_as(Source::Connection(link)) {
            abort(&socket);
            return self.settle(
                link,
                Outcome::Failed(format!("its connection cannot be watched: {cause}")),
            );
        }
        let at = socket.peer_addr().ok().and_then(|it| Some(it.as_socket()?.ip().to_canonical()));
        if let Some(contact) = self.contacts.get_mut(&link.without_stream()) {
            contact.note_connected(link, generation, at);
        }
        self.settle(link, Outcome::Connected(socket));
    }

    fn note_failure(&mut self, link: Peer, candidate: Candidate, failure: &Failure) {
        let contact = self.contacts.get(&link.without_stream());
        if contact.is_some_and(|it| it.has_ended(candidate.address, failure)) {
            let cause = match failure {
                Failure::Unwanted => "it takes no connection from this rank",
                _ => "its process has ended",
            };
            self.settle(link, Outcome::Ended(cause.into()));
        } else if let Some(dial) = self.dials.get_mut(&link) {
            dial.note_failure(candidate, failure);
        }
    }

    fn settle(&mut self, link: Peer, outcome: Outcome) {
        self.stop_connecting(link);
        self.outcomes.push((link, outcome));
    }

    fn stop_connecting(&mut self, link: Peer) {
        self.dials.remove(&link);
        let rivals = self.exchanges.extract_if(.., |_, exchange| exchange.peer() == Some(link));
        rivals.for_each(|(_, exchange)| exchange.abandon());
    }
}
