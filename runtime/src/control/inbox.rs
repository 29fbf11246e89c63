//! Hands what the coordinator says straight to the thread that waits for it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use farwin_engine::{Error, Peer, Result, error};
use farwin_proto::limits;
use farwin_proto::v1::coordinator_message::Kind;
use farwin_proto::v1::{Address, Departed, EndpointsAnswer, OwnerEvent, WindowAnswer, WindowId};
use parking_lot::{Condvar, Mutex};

use super::outbox::Outbox;
use super::pauses::Pauses;
use super::replies::Replies;
use super::{Departure, Sighting, wire};

type Listener = Box<dyn Fn(Peer, Departure) + Send + Sync>;
pub type Watcher = Box<dyn Fn(Peer, Sighting) + Send + Sync>;

pub struct Inbox {
    size: u32,
    pub replies: Replies,
    pub watcher: OnceLock<Watcher>,
    pub pauses: Pauses,
    /// Whether the coordinator has ended a stream in good order, having read all of it.
    pub is_dismissed: AtomicBool,
    delivered: AtomicU64,
    waiters: Mutex<Waiters>,
    closed: Condvar,
    /// Held while the listener runs, so that a replay and the news never overtake each other.
    departures: Mutex<Departures>,
    departed: Condvar,
}

struct Waiters {
    stream: Stream,
    endpoints: EndpointsTurn,
    windows: HashMap<WindowId, SyncSender<Result<WindowAnswer>>>,
    acceptor: Option<mpsc::Sender<OwnerNews>>,
}

/// What the owner of published windows hears.
pub enum OwnerNews {
    Event(Box<OwnerEvent>),
    /// The stream is a new one, and the coordinator knows none of its names.
    Reconnected,
}

enum Stream {
    Open,
    /// Open, but it takes no more offers.
    Closing(Error),
    Closed(Error),
}

enum EndpointsTurn {
    Ahead,
    Waiting(SyncSender<Result<EndpointsAnswer>>),
    Past,
}

#[derive(Default)]
struct Departures {
    so_far: Vec<(Peer, Departure)>,
    listener: Option<Listener>,
}

/// An answer that is yet to come.
pub type Expected<T> = Receiver<Result<T>>;

impl Inbox {
    pub fn new(size: u32) -> Self {
        let waiters = Waiters {
            stream: Stream::Open,
            endpoints: EndpointsTurn::Ahead,
            windows: HashMap::new(),
            acceptor: None,
        };
        Self {
            size,
            replies: Replies::default(),
            watcher: OnceLock::new(),
            pauses: Pauses::default(),
            is_dismissed: AtomicBool::new(false),
            delivered: AtomicU64::new(0),
            waiters: waiters.into(),
            closed: Condvar::new(),
            departures: Mutex::default(),
            departed: Condvar::new(),
        }
    }

    pub fn expect_endpoints(&self) -> Result<Expected<EndpointsAnswer>> {
        let mut waiters = self.waiters.lock();
        waiters.stream.check_open()?;
        let EndpointsTurn::Ahead = waiters.endpoints else {
            return Err(error!(Other, "endpoints are exchanged only once"));
        };
        let (waiter, answer) = mpsc::sync_channel(1);
        waiters.endpoints = EndpointsTurn::Waiting(waiter);
        Ok(answer)
    }

    pub fn expect_window(&self, window: WindowId) -> Result<Expected<WindowAnswer>> {
        let mut waiters = self.waiters.lock();
        waiters.stream.check_open()?;
        let Entry::Vacant(entry) = waiters.windows.entry(window) else {
            return Err(error!(Win, "another thread is creating the same window"));
        };
        let (waiter, answer) = mpsc::sync_channel(1);
        entry.insert(waiter);
        Ok(answer)
    }

    pub fn stop_expecting(&self, window: WindowId) {
        self.waiters.lock().windows.remove(&window);
    }

    /// Changes with every message.
    pub fn sign_of_life(&self) -> u64 {
        self.delivered.load(Relaxed)
    }

    /// Whether a broken stream is worth opening again.
    pub fn can_resume(&self) -> bool {
        matches!(self.waiters.lock().stream, Stream::Open)
    }

    pub fn note_reconnected(&self) {
        self.waiters
            .lock()
            .acceptor
            .iter()
            .for_each(|acceptor| drop(acceptor.send(OwnerNews::Reconnected)));
    }

    pub fn expect_owner_events(&self) -> Result<Receiver<OwnerNews>> {
        let mut waiters = self.waiters.lock();
        waiters.stream.check_open()?;
        let (acceptor, events) = mpsc::channel();
        waiters.acceptor = Some(acceptor);
        Ok(events)
    }

    pub fn listen(&self, listener: Listener) {
        let mut departures = self.departures.lock();
        for &(peer, departure) in &departures.so_far {
            listener(peer, departure);
        }
        departures.listener = Some(listener);
    }

    /// An error means that the coordinator cannot be trusted any further.
    pub fn deliver(&self, message: Kind, outbox: &Arc<Outbox>) -> Result<(), &'static str> {
        self.delivered.fetch_add(1, Relaxed);
        match message {
            Kind::Window(answer) => {
                let waiter = answer.window.and_then(|id| self.waiters.lock().windows.remove(&id));
                // Nobody waits for the answer to an offer that was repeated or taken back.
                let _ = waiter.map(|waiter| waiter.send(Ok(answer)));
            }
            Kind::Endpoints(answer) => {
                outbox.settle_endpoints();
                let waiter = self.waiters.lock().endpoints.finish();
                // An offer that was repeated may be answered twice.
                let _ = waiter.map(|waiter| waiter.send(Ok(answer)));
            }
            Kind::Departed(Departed { rank, left, expelled, aborted }) if rank < self.size => {
                outbox.note_gone(rank);
                let departure = match aborted {
                    Some(status) => Departure::Aborted(status as u8),
                    None if left => Departure::Left,
                    None if expelled => Departure::Expelled,
                    None => Departure::Lost,
                };
                let mut departures = self.departures.lock();
                // A new stream starts with all of them again.
                if departures.so_far.contains(&(Peer(rank), departure)) {
                    return Ok(());
                }
                departures.so_far.push((Peer(rank), departure));
                self.departed.notify_all();
                if let Some(listener) = &departures.listener {
                    listener(Peer(rank), departure);
                }
            }
            Kind::Sighting(sighting) if sighting.rank < self.size => {
                if sighting.is_first {
                    self.pauses
                        .name(Peer(sighting.rank), sighting.member.map(wire::member).as_ref());
                }
                if let Some(watcher) = self.watcher.get().filter(|_| sighting.host_answers) {
                    let ago = Duration::from_secs(limits::UNANSWERED_SECONDS);
                    watcher(Peer(sighting.rank), Sighting::HostAnswered(ago));
                }
            }
            Kind::Doubted(rank) if rank < self.size => {
                self.watcher.get().inspect(|watcher| watcher(Peer(rank), Sighting::Doubted));
            }
            Kind::Address(Address { rank, address }) if rank < self.size => {
                let sighting = Sighting::Address(address.into());
                self.watcher.get().inspect(|watcher| watcher(Peer(rank), sighting));
            }
            Kind::Question(question) => self.replies.answer(question, outbox.clone()),
            Kind::Ping(_) => {}
            Kind::Owner(event) => {
                let waiters = self.waiters.lock();
                let _ = waiters
                    .acceptor
                    .as_ref()
                    .ok_or("it spoke of a name that was not published")?
                    .send(OwnerNews::Event(event.into()));
            }
            Kind::Departed(_) | Kind::Sighting(_) | Kind::Doubted(_) | Kind::Address(_) => {
                return Err("it named a rank outside the job");
            }
            Kind::Started(_) => return Err("it started the job twice"),
        }
        Ok(())
    }

    /// Fails later offers with `cause`, and those that are unanswered when the stream closes.
    pub fn refuse(&self, cause: Error) {
        let mut waiters = self.waiters.lock();
        if let Stream::Open = waiters.stream {
            waiters.stream = Stream::Closing(cause);
        }
    }

    /// The stream has ended. Fails every waiter, with the earliest cause given.
    pub fn close(&self, cause: Error) {
        let mut waiters = self.waiters.lock();
        let cause = waiters.stream.check_open().err().unwrap_or(cause);
        if let Some(waiter) = waiters.endpoints.finish() {
            let _ = waiter.send(Err(cause.clone()));
        }
        for (_, waiter) in waiters.windows.drain() {
            let _ = waiter.send(Err(cause.clone()));
        }
        waiters.acceptor = None;
        waiters.stream = Stream::Closed(cause);
        self.closed.notify_all();
    }

    pub fn wait_until_departed(&self, peers: &[Peer], timeout: Duration) {
        let is_awaited = |Departures { so_far, .. }: &mut Departures| {
            peers.iter().any(|peer| so_far.iter().all(|(gone, _)| gone != peer))
        };
        self.departed.wait_while_for(&mut self.departures.lock(), is_awaited, timeout);
    }

    /// Says whether it has closed.
    pub fn wait_until_closed(&self, timeout: Duration) -> bool {
        let is_open = |waiters: &mut Waiters| !matches!(waiters.stream, Stream::Closed(_));
        !self.closed.wait_while_for(&mut self.waiters.lock(), is_open, timeout).timed_out()
    }
}

impl Stream {
    fn check_open(&self) -> Result<()> {
        match self {
            Self::Open => Ok(()),
            Self::Closing(cause) | Self::Closed(cause) => Err(cause.clone()),
        }
    }
}

impl EndpointsTurn {
    fn finish(&mut self) -> Option<SyncSender<Result<EndpointsAnswer>>> {
        match std::mem::replace(self, Self::Past) {
            Self::Waiting(waiter) => Some(waiter),
            Self::Ahead | Self::Past => None,
        }
    }
}
