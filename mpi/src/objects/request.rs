//! Requests.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use farwin::raw::{self, ErrorClass};
use parking_lot::Mutex;

use super::generalised::Generalised;
use crate::abi::*;
use crate::error::{Error, Result, invalid};
use crate::handler::Subject;
use crate::table::{self, Stash, Stashed, Table};

static TABLE: Table<Request> = Table::new();
thread_local!(static STASH: Stash<Request> = const { Stash::new(&TABLE) });
const REQUESTS: Stashed<Request> = Stashed { table: &TABLE, stashes: &STASH };
/// Stands for all work that has succeeded by the time that it has a handle, so that none of it needs a slot.
static DONE: Request =
    Request { raw: raw::Request::done(), subject: Subject::Nothing, kind: Kind::Plain };

pub struct Request {
    pub raw: raw::Request,
    subject: Subject,
    kind: Kind,
}

enum Kind {
    Plain,
    /// A message to or from `MPI_PROC_NULL`.
    WithNobody,
    Followed(Promised<Box<Epilogue>>),
    /// A send and this receive.
    Exchange(Arc<raw::Request>),
    Persistent(Box<Persistent>),
    Generalised(Arc<Generalised>),
}

/// Says how a request has ended, as often as the program asks.
type Epilogue = dyn Fn(raw::Result<Option<raw::Status>>) -> Ending;

type Start = dyn FnMut() -> Result<RequestHandle>;

struct Persistent {
    start: Mutex<Promised<Box<Start>>>,
    /// The ordinary request of its present round, or the null one.
    round: AtomicUsize,
    /// What a partitioned one has beside.
    partitioned: Option<Promised<Arc<dyn Any>>>,
}

/// Something that holds pointers of the program's.
struct Promised<T>(T);

// SAFETY: the program's promise covers its buffers, on whichever thread, until the request is freed.
unsafe impl<T> Send for Promised<T> {}
// SAFETY: as above, and no two threads complete one request.
unsafe impl<T> Sync for Promised<T> {}

/// Which of a collective's three functions was called.
#[derive(Clone, Copy)]
pub enum Manner<'a> {
    Blocking,
    Immediate(&'a Cell<RequestHandle>),
    Persistent(InfoHandle, &'a Cell<RequestHandle>),
}

/// A truncated receive has both a status and an error.
pub struct Ending {
    pub status: Status,
    pub result: Result,
}

impl Ending {
    pub const fn with(status: Status) -> Self {
        Self { status, result: Ok(()) }
    }

    #[inline]
    pub fn of(result: raw::Result<Option<raw::Status>>) -> Self {
        match result {
            Ok(None) => Self::with(Status::EMPTY),
            Ok(Some(arrival)) => Self::of_arrival(arrival),
            Err(error) if error.class() == ErrorClass::Cancelled => {
                Self::with(Status::EMPTY.cancelled(true))
            }
            Err(error) => Self { status: Status::EMPTY, result: Err(error.into()) },
        }
    }

    pub fn of_arrival(raw::Status { source, tag, len, received }: raw::Status) -> Self {
        let truncated = || -> Error {
            error!(MPI_ERR_TRUNCATE, "rank {source} sent {len} bytes to a buffer of {received}")
        };
        let result = if received == len { Ok(()) } else { Err(truncated()) };
        Self { status: Status::new(source as i32, tag, received), result }
    }
}

impl Request {
    /// How it has ended, if it has.
    #[inline]
    pub fn ending(&self) -> Option<Ending> {
        let result = self.raw.result()?;
        let Ending { status, result } = match &self.kind {
            Kind::WithNobody => Ending::with(Status::NOBODY),
            Kind::Followed(epilogue) => epilogue.0(result),
            Kind::Exchange(receiving) => match result.and_then(|_| receiving.wait()) {
                Ok(None) => Ending::with(Status::NOBODY),
                received => Ending::of(received),
            },
            Kind::Generalised(generalised) => generalised.query(),
            Kind::Plain | Kind::Persistent(_) => Ending::of(result),
        };
        Some(Ending { status, result: result.map_err(|error| error.on(self.subject)) })
    }
}

impl RequestHandle {
    /// That of all work which has succeeded at once, and has no status.
    pub const DONE: Self = Self(table::SET_ASIDE);

    /// `raw` is `None` for a message to or from `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn new(raw: Option<raw::Request>, subject: Subject) -> Result<Self> {
        if raw.as_ref().is_some_and(|raw| matches!(raw.result(), Some(Ok(None)))) {
            return Ok(Self::DONE);
        }
        let kind = if raw.is_some() { Kind::Plain } else { Kind::WithNobody };
        Self::insert(raw.unwrap_or_else(raw::Request::done), subject, kind)
    }

    /// For work that is under way.
    #[inline(always)]
    pub fn of(subject: Subject, raw: raw::Request) -> Result<Self> {
        Self::insert(raw, subject, Kind::Plain)
    }

    /// One whose `epilogue` says how it has ended. That runs on a thread of the program's, each time
    /// the program asks, and what it holds is kept until the work has ended.
    pub fn with_epilogue(
        raw: raw::Request,
        subject: Subject,
        epilogue: impl Fn(raw::Result<Option<raw::Status>>) -> Ending + 'static,
    ) -> Result<Self> {
        Self::insert(raw, subject, Kind::Followed(Promised(Box::new(epilogue))))
    }

    /// One for `both` a send and a receive. Its status is that of the receive, and only that can be cancelled.
    pub fn exchange(
        both: raw::Request,
        receiving: Arc<raw::Request>,
        subject: Subject,
    ) -> Result<Self> {
        Self::insert(both, subject, Kind::Exchange(receiving))
    }

    /// An inactive one, of which `start` makes each round.
    pub fn persistent(
        subject: Subject,
        start: impl FnMut() -> Result<RequestHandle> + 'static,
    ) -> Result<Self> {
        Self::of_rounds(subject, Box::new(start), None)
    }

    /// The same, with a `state` that [`as_partitioned`](Self::as_partitioned) gives back.
    pub fn partitioned<T: 'static>(
        subject: Subject,
        state: T,
        start: fn(&T, Subject) -> Result<Self>,
    ) -> Result<Self> {
        let state = Arc::new(state);
        let kept = Promised(state.clone() as _);
        Self::of_rounds(subject, Box::new(move || start(&state, subject)), Some(kept))
    }

    fn of_rounds(
        subject: Subject,
        start: Box<Start>,
        partitioned: Option<Promised<Arc<dyn Any>>>,
    ) -> Result<Self> {
        let (start, round) = (Mutex::new(Promised(start)), MPI_REQUEST_NULL.0.into());
        let persistent = Box::new(Persistent { start, round, partitioned });
        Self::insert(raw::Request::done(), subject, Kind::Persistent(persistent))
    }

    pub fn generalised(raw: raw::Request, state: Generalised) -> Result<Self> {
        Self::insert(raw, Subject::Nothing, Kind::Generalised(Arc::new(state)))
    }

    pub fn as_partitioned<T: 'static>(self) -> Result<(Option<&'static T>, Subject)> {
        Ok(match self.get()? {
            Request { kind: Kind::Persistent(it), subject, .. } => {
                (it.partitioned.as_ref().and_then(|state| state.0.downcast_ref()), *subject)
            }
            Request { subject, .. } => (None, *subject),
        })
    }

    /// Says that the work of a generalised request is done.
    pub fn complete(self) -> Result {
        let Kind::Generalised(generalised) = &self.get()?.kind else {
            return Err(error!(MPI_ERR_REQUEST, "the request is not a generalised one"));
        };
        // Another thread may free the request as soon as it has ended.
        let generalised = generalised.clone();
        match generalised.complete()? {
            true => REQUESTS.remove(self.0).map_or(Ok(()), |_| generalised.free()),
            false => Ok(()),
        }
    }

    pub fn cancel(self) -> Result {
        match self.get().and(self.active())? {
            Some(Request { kind: Kind::Generalised(generalised), .. }) => {
                generalised.clone().cancel()
            }
            Some(Request { raw, kind, .. }) => {
                let raw = if let Kind::Exchange(receiving) = kind { receiving } else { raw };
                raw.cancel();
                Ok(())
            }
            None => {
                Err(error!(MPI_ERR_REQUEST, "the request has not been started")
                    .on(self.get()?.subject))
            }
        }
    }

    /// The work under way. A null or inactive request has none.
    #[inline]
    pub fn active(self) -> Result<Option<&'static Request>> {
        if self == MPI_REQUEST_NULL {
            return Ok(None);
        }
        match self.get()? {
            Request { kind: Kind::Persistent(persistent), .. } => {
                Ok(Self(persistent.round.load(Acquire)).find())
            }
            request => Ok(Some(request)),
        }
    }

    /// Begins a round of a persistent request.
    pub fn start(self) -> Result {
        let Request { kind, subject, .. } = self.get()?;
        let refuse =
            |what: &str| Err(error!(MPI_ERR_REQUEST, "the request is {what}").on(*subject));
        let Kind::Persistent(persistent) = kind else { return refuse("not persistent") };
        if self.active()?.is_some() {
            return refuse("active already");
        }
        let round = persistent.start.lock().0().map_err(|error| error.on(*subject))?;
        persistent.round.store(round.0, Release);
        Ok(())
    }

    /// Says how a request has ended, and frees it. A persistent one becomes inactive instead.
    #[inline(always)]
    pub fn finish(handle: &Cell<Self>) -> Ending {
        let result = match REQUESTS.get(handle.get().0) {
            Some(Request { kind: Kind::Plain, raw, .. }) => raw.result(),
            _ => (handle.get() == Self::DONE).then_some(Ok(None)),
        };
        // Most have succeeded, and are dropped where they lie.
        let status = match result {
            Some(Ok(None)) => Status::EMPTY,
            Some(Ok(Some(it))) if it.received == it.len => {
                Status::new(it.source as i32, it.tag, it.len)
            }
            _ => return Self::finish_any(handle),
        };
        // SAFETY: by the program's promise, no two threads complete one request.
        unsafe { REQUESTS.discard(handle.replace(MPI_REQUEST_NULL).0) };
        Ending::with(status)
    }

    #[inline(never)]
    fn finish_any(handle: &Cell<Self>) -> Ending {
        let finished = match REQUESTS.get(handle.get().0) {
            Some(Request { kind: Kind::Persistent(it), .. }) => {
                Self(it.round.swap(MPI_REQUEST_NULL.0, Acquire))
            }
            _ => handle.replace(MPI_REQUEST_NULL),
        };
        if finished == MPI_REQUEST_NULL || finished == Self::DONE {
            return Ending::with(Status::EMPTY);
        }
        let ending = REQUESTS.remove(finished.0).and_then(|request| {
            let Ending { status, result } = request.ending()?;
            Some(match &request.kind {
                Kind::Generalised(it) => Ending { status, result: it.free().and(result) },
                _ => Ending { status, result },
            })
        });
        ending.unwrap_or_else(|| Ending { status: Status::EMPTY, result: Err(finished.invalid()) })
    }

    /// Frees a request, and lets its work go on.
    pub fn abandon(self) -> Result {
        if self == Self::DONE {
            return Ok(());
        }
        // The program still has to complete it, by a copy of the handle.
        if matches!(&self.get()?.kind, Kind::Generalised(it) if it.clone().outlives_free()) {
            return Ok(());
        }
        let Request { raw, kind, .. } = REQUESTS.remove(self.0).ok_or_else(|| self.invalid())?;
        match kind {
            Kind::Plain | Kind::WithNobody | Kind::Exchange(_) => {}
            Kind::Generalised(generalised) => return generalised.free(),
            Kind::Followed(epilogue) => raw.detach(Box::new(epilogue)),
            Kind::Persistent(persistent) => {
                if let Some(Request { raw, kind, .. }) =
                    REQUESTS.remove(persistent.round.load(Acquire))
                {
                    raw.detach(Box::new((kind, persistent)));
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn insert(raw: raw::Request, subject: Subject, kind: Kind) -> Result<Self> {
        Ok(REQUESTS.insert(Request { raw, subject, kind }).map(Self)?)
    }

    #[inline]
    fn get(self) -> Result<&'static Request> {
        self.find().ok_or_else(|| self.invalid())
    }

    #[inline]
    fn find(self) -> Option<&'static Request> {
        if self == Self::DONE { Some(&DONE) } else { REQUESTS.get(self.0) }
    }

    fn invalid(self) -> Error {
        invalid(MPI_ERR_REQUEST, "request", self.0, ("MPI_REQUEST_NULL", MPI_REQUEST_NULL.0))
    }
}
