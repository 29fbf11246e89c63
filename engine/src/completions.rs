//! The result of each request, from its start until its owner has taken it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

use slab::Slab;

use crate::{Context, Error, ErrorClass, Peer, Result};

/// Names a request until its result is taken or it is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(usize);

/// Names a request for ever.
#[derive(Clone, Copy)]
pub struct Stamped {
    pub id: RequestId,
    stamp: u64,
}

/// What a request that has not ended is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaits {
    /// The operation has this `number` among those on `window` at `peer`.
    Target { window: Context, peer: Peer, number: u64 },
    /// A send waits for credit, for room on the link, or behind another that does.
    Turn(Peer),
    /// A receive has to match the rendezvous `send`.
    Receive { peer: Peer, send: u64 },
    /// A message has to match the receive.
    Sender(Option<Peer>),
    /// The peer's engine has to play its part, which needs nothing of its program.
    Engine(Peer),
    /// The steps of a schedule.
    Steps,
}

/// The message that a receive has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub source: Peer,
    pub tag: i32,
    pub len: usize,
    pub received: usize,
}

/// Only a receive has an arrival.
pub type Outcome = Result<Option<Arrival>>;

/// What may be slow or run the program's code, and so waits until the engine's lock is released.
pub enum Chore {
    Wake(Waker),
    Drop(Box<dyn Send>),
    /// It takes another engine's lock.
    Run(Box<dyn FnOnce() + Send>),
}

#[derive(Default)]
pub struct Completions {
    entries: Slab<Entry>,
    /// How many entries have a waker, and how many of those were messages that needed a peer's program then.
    attended: usize,
    hungry: usize,
    /// How many accesses have an error.
    failed: usize,
    stamped: u64,
    pub chores: Vec<Chore>,
}

struct Entry {
    /// `None` once it has ended.
    awaits: Option<Awaits>,
    /// That of an access.
    target: Option<(Context, Peer)>,
    outcome: Outcome,
    waker: Option<Waker>,
    is_hungry: bool,
    /// Once nobody wants the result, this has what must last until the end.
    orphan: Option<Box<dyn Send>>,
    /// The communicator of an orphan.
    communicator: u64,
    /// It is 0 until somebody needs one.
    stamp: u64,
}

impl Awaits {
    fn peer(self) -> Option<Peer> {
        match self {
            Self::Target { peer, .. } | Self::Receive { peer, .. } => Some(peer),
            Self::Turn(peer) | Self::Engine(peer) => Some(peer),
            Self::Sender(source) => source,
            Self::Steps => None,
        }
    }
}

impl Completions {
    #[inline]
    pub fn begin(&mut self, awaits: Awaits) -> RequestId {
        let target = match awaits {
            Awaits::Target { window, peer, .. } => Some((window, peer)),
            _ => None,
        };
        let (awaits, outcome) = (Some(awaits), Ok(None));
        let entry = Entry {
            awaits,
            target,
            outcome,
            waker: None,
            is_hungry: false,
            orphan: None,
            communicator: 0,
            stamp: 0,
        };
        RequestId(self.entries.insert(entry))
    }

    /// What the next [`begin`](Self::begin) gives.
    #[inline]
    pub fn next_id(&self) -> RequestId {
        RequestId(self.entries.vacant_key())
    }

    /// `None` once it has ended.
    #[inline]
    pub fn awaits(&self, id: RequestId) -> Option<Awaits> {
        self.entries[id.0].awaits
    }

    #[inline(always)]
    pub fn has_ended(&self, id: RequestId) -> bool {
        self.entries[id.0].awaits.is_none()
    }

    /// Tells a request that has not ended from every other that has had or will have its id.
    pub fn stamp(&mut self, id: RequestId) -> Option<Stamped> {
        let entry = self.entries.get_mut(id.0).filter(|entry| entry.awaits.is_some())?;
        if entry.stamp == 0 {
            self.stamped += 1;
            entry.stamp = self.stamped;
        }
        Some(Stamped { id, stamp: entry.stamp })
    }

    /// As [`awaits`](Self::awaits), for a request that may have been forgotten.
    pub fn still_awaits(&self, Stamped { id, stamp }: Stamped) -> Option<Awaits> {
        self.entries.get(id.0).filter(|entry| entry.stamp == stamp)?.awaits
    }

    #[inline]
    pub fn proceed(&mut self, id: RequestId, awaits: Awaits) {
        self.entries[id.0].awaits = Some(awaits);
    }

    /// Decides the result, unless an earlier error has. The request goes on until its buffers are
    /// free.
    #[cold]
    pub fn fail(&mut self, id: RequestId, error: Error) {
        if let Some(entry) = self.entries.get_mut(id.0).filter(|entry| entry.outcome.is_ok()) {
            entry.outcome = Err(error);
            self.failed += usize::from(entry.target.is_some());
        }
    }

    /// As [`fail`](Self::fail), in place of an earlier error.
    #[cold]
    pub fn overrule(&mut self, id: RequestId, error: Error) {
        self.fail(id, error.clone());
        self.entries[id.0].outcome = Err(error);
    }

    /// Whether an access has an error that has not been taken. If it is dropped, that falls to a flush here.
    pub fn has_failures(&self) -> bool {
        self.failed > 0
    }

    /// Nothing touches its buffers any more. Gives its error if nobody else will see that.
    #[inline(always)]
    pub fn end(&mut self, id: RequestId, arrival: Option<Arrival>) -> Option<Error> {
        let entry = &mut self.entries[id.0];
        entry.awaits = None;
        if let Ok(outcome) = &mut entry.outcome {
            *outcome = arrival;
        }
        if let Some(waker) = entry.waker.take() {
            self.attended -= 1;
            self.hungry -= usize::from(std::mem::take(&mut entry.is_hungry));
            self.chores.push(Chore::Wake(waker));
        }
        self.chores.push(Chore::Drop(entry.orphan.take()?));
        self.take(id).err()
    }

    /// Forgets a request that has ended, and gives its result.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Outcome {
        let Entry { outcome, target, .. } = self.entries.remove(id.0);
        outcome.inspect_err(|_| self.failed -= usize::from(target.is_some()))
    }

    /// Nobody wants the result. Of an access that has failed, this gives the error and the target.
    pub fn release(
        &mut self,
        id: RequestId,
        communicator: u64,
        kept: Box<dyn Send>,
    ) -> Option<(Error, (Context, Peer))> {
        let entry = &mut self.entries[id.0];
        (entry.orphan, entry.communicator) = (Some(kept), communicator);
        let target = entry.target;
        let error = if entry.awaits.is_some() { None } else { self.end(id, None) };
        error.filter(|error| error.class() != ErrorClass::Cancelled).zip(target)
    }

    /// The requests under way that nobody wants the result of, each with its communicator.
    pub fn orphans(&self) -> impl Iterator<Item = (RequestId, u64)> {
        let orphans = self.entries.iter().filter(|(_, entry)| entry.orphan.is_some());
        orphans.map(|(id, entry)| (RequestId(id), entry.communicator))
    }

    /// As [`awaits`](Self::awaits), for one of those. It is forgotten as soon as it has ended.
    pub fn orphan_awaits(&self, id: RequestId) -> Option<Awaits> {
        self.entries.get(id.0).filter(|entry| entry.orphan.is_some())?.awaits
    }

    /// Has `waker` woken at the end. It gives the one before, which must not be dropped here.
    pub fn attend(&mut self, id: RequestId, waker: Waker) -> Option<Waker> {
        let entry = &mut self.entries[id.0];
        if entry.waker.is_none() {
            entry.is_hungry = matches!(
                entry.awaits,
                Some(Awaits::Sender(_) | Awaits::Turn(_) | Awaits::Receive { .. })
            );
            self.attended += 1;
            self.hungry += usize::from(entry.is_hungry);
        }
        entry.waker.replace(waker)
    }

    pub fn is_attended(&self, id: RequestId) -> bool {
        self.entries[id.0].waker.is_some()
    }

    /// Whether a future sleeps on such a message. To flow control that is a program that is blocked.
    #[inline]
    pub fn is_any_hungry(&self) -> bool {
        self.hungry > 0
    }

    /// Has every future look again at whether its request can still end.
    #[cold]
    pub fn wake_all(&mut self) {
        if std::mem::take(&mut self.attended) > 0 {
            self.hungry = 0;
            let wakers = self.entries.iter_mut().filter_map(|(_, entry)| entry.waker.take());
            self.chores.extend(wakers.map(Chore::Wake));
        }
    }

    /// Ends all that wait for `peer`, which is gone.
    #[cold]
    pub fn fail_all(&mut self, peer: Peer, why: &Error) {
        let is_hit = |entry: &Entry| entry.awaits.and_then(Awaits::peer) == Some(peer);
        let hit = self.entries.iter().filter(|(_, entry)| is_hit(entry));
        for id in Vec::from_iter(hit.map(|(id, _)| RequestId(id))) {
            self.fail(id, why.clone());
            self.end(id, None);
        }
    }

    /// The peers that requests wait for.
    pub fn awaited(&self) -> impl Iterator<Item = Peer> {
        self.entries.iter().filter_map(|(_, entry)| entry.awaits?.peer())
    }
}

impl Chore {
    pub fn run(self) {
        // A waker's panic must not unwind through a wait, whose borrowed buffers are still in use.
        let _ = catch_unwind(AssertUnwindSafe(|| match self {
            Self::Wake(waker) => waker.wake(),
            Self::Drop(garbage) => drop(garbage),
            Self::Run(work) => work(),
        }));
    }
}
