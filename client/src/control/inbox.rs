//! Hands what the coordinator says straight to the thread that waits for it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use farwin_core::{Error, Peer, Result, error};
use farwin_proto::v1::coordinator_message::Kind;
use farwin_proto::v1::{
    Departed, EndpointsAnswer, OwnerEvent, WindowAnswer, WindowId, rank_message,
};
use parking_lot::{Condvar, Mutex};
use tokio::sync::mpsc::UnboundedSender;

use super::Departure;
use super::replies::Replies;

type Listener = Box<dyn Fn(Peer, Departure) + Send + Sync>;

pub struct Inbox {
    size: u32,
    pub replies: Replies,
    waiters: Mutex<Waiters>,
    closed: Condvar,
    /// Held while the listener runs, so that a replay and the news never overtake each other.
    departures: Mutex<Departures>,
}

struct Waiters {
    stream: Stream,
    endpoints: EndpointsTurn,
    windows: HashMap<WindowId, SyncSender<Result<WindowAnswer>>>,
    porter: Option<mpsc::Sender<OwnerEvent>>,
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
pub struct Expected<T>(Receiver<Result<T>>);

impl<T> Expected<T> {
    pub fn wait(self) -> Result<T> {
        self.0.recv().unwrap_or_else(|_| Err(error!(Other, "the control thread has ended")))
    }
}

impl Inbox {
    pub fn new(size: u32) -> Self {
        let waiters = Waiters {
            stream: Stream::Open,
            endpoints: EndpointsTurn::Ahead,
            windows: HashMap::new(),
            porter: None,
        };
        Self {
            size,
            replies: Replies::default(),
            waiters: waiters.into(),
            closed: Condvar::new(),
            departures: Mutex::default(),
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
        Ok(Expected(answer))
    }

    pub fn expect_window(&self, window: WindowId) -> Result<Expected<WindowAnswer>> {
        let mut waiters = self.waiters.lock();
        waiters.stream.check_open()?;
        let Entry::Vacant(entry) = waiters.windows.entry(window) else {
            return Err(error!(Win, "another thread is creating the same window"));
        };
        let (waiter, answer) = mpsc::sync_channel(1);
        entry.insert(waiter);
        Ok(Expected(answer))
    }

    pub fn expect_owner_events(&self) -> Result<Receiver<OwnerEvent>> {
        let mut waiters = self.waiters.lock();
        waiters.stream.check_open()?;
        let (porter, events) = mpsc::channel();
        waiters.porter = Some(porter);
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
    pub fn deliver(
        &self,
        message: Kind,
        outgoing: &UnboundedSender<rank_message::Kind>,
    ) -> Result<(), &'static str> {
        match message {
            Kind::Window(answer) => {
                let waiter = answer.window.and_then(|id| self.waiters.lock().windows.remove(&id));
                let _ = waiter.ok_or("it answered an offer that was not made")?.send(Ok(answer));
            }
            Kind::Endpoints(answer) => {
                let waiter = self.waiters.lock().endpoints.finish();
                let _ = waiter.ok_or("it answered an offer that was not made")?.send(Ok(answer));
            }
            Kind::Departed(Departed { rank, left }) if rank < self.size => {
                let departure = if left { Departure::Left } else { Departure::Lost };
                let mut departures = self.departures.lock();
                departures.so_far.push((Peer(rank), departure));
                if let Some(listener) = &departures.listener {
                    listener(Peer(rank), departure);
                }
            }
            Kind::Question(question) => self.replies.answer(question, outgoing.clone()),
            Kind::Owner(event) => {
                let waiters = self.waiters.lock();
                let _ = waiters
                    .porter
                    .as_ref()
                    .ok_or("it spoke of a name that was not published")?
                    .send(event);
            }
            Kind::Departed(_) => return Err("it named a rank outside the job"),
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
        waiters.porter = None;
        waiters.stream = Stream::Closed(cause);
        self.closed.notify_all();
    }

    pub fn wait_until_closed(&self, timeout: Duration) {
        let is_open = |waiters: &mut Waiters| !matches!(waiters.stream, Stream::Closed(_));
        self.closed.wait_while_for(&mut self.waiters.lock(), is_open, timeout);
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
