//! Requests.

use farwin_core::communicator::{self, Bound, Outcome, Pending, Watch};
use farwin_core::window::Ticket;
use parking_lot::Mutex;

use crate::abi::*;
use crate::error::{Error, Result};
use crate::guard::Subject;
use crate::job;
use crate::table::{Table, invalid};

static REQUESTS: Table<Mutex<Request>> = Table::new();
/// Messages whose requests were freed before they ended.
static ORPHANS: Mutex<Vec<Request>> = Mutex::new(Vec::new());

pub enum Work {
    Nothing,
    Send(Pending),
    Receive(Pending),
    Access(Ticket),
}

pub struct Request {
    work: Work,
    subject: Subject,
    ending: Option<Ending>,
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

    pub fn of_message(outcome: farwin_core::Result<Outcome>) -> Self {
        match outcome {
            Ok(Outcome::Sent) => Self::with(Status::EMPTY),
            Ok(Outcome::Received(arrival)) => Self::of_arrival(arrival),
            Err(error) => Self { status: Status::EMPTY, result: Err(error.into()) },
        }
    }

    pub fn of_arrival(
        communicator::Status { source, tag, len, received }: communicator::Status,
    ) -> Self {
        let truncated = || -> Error {
            error!(MPI_ERR_TRUNCATE, "rank {source} sent {len} bytes to a buffer of {received}")
        };
        let result = if received == len { Ok(()) } else { Err(truncated()) };
        Self { status: Status::new(source as i32, tag, received), result }
    }
}

impl Request {
    pub fn new(work: Work, subject: Subject) -> Self {
        let is_trivial = matches!(&work, Work::Access(ticket) if ticket.is_trivial());
        Self { work, subject, ending: is_trivial.then(|| Ending::with(Status::EMPTY)) }
    }

    pub fn ended(status: Status) -> Self {
        Self { work: Work::Nothing, subject: Subject::Nothing, ending: Some(Ending::with(status)) }
    }

    /// Whether it is known to have ended.
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Waits if it is an access, and so within its window's timeout.
    pub fn await_access(&mut self) {
        if let (Work::Access(ticket), None) = (&self.work, &self.ending) {
            self.ending = Some(Ending::of_message(ticket.wait().map(|()| Outcome::Sent)));
        }
    }

    /// Whether it has ended. The ending is kept, since the core reports an error only once.
    pub fn poll(&mut self, watch: &mut Watch<'_>) -> bool {
        if self.ending.is_none() {
            let outcome = match &mut self.work {
                Work::Nothing => Ok(Some(Outcome::Sent)),
                Work::Send(message) | Work::Receive(message) => message.poll(watch),
                Work::Access(ticket) => {
                    ticket.poll(watch).map(|done| done.then_some(Outcome::Sent))
                }
            };
            self.ending = outcome.transpose().map(Ending::of_message);
        }
        self.has_ended()
    }

    /// Its window's timeout, if it is an access.
    pub fn bound(&self, watch: &mut Watch<'_>) -> Option<Bound> {
        if let Work::Access(ticket) = &self.work { ticket.bound(watch) } else { None }
    }

    /// Whether blocking on it could never end. It must have been polled.
    pub fn is_hopeless(&self, watch: &mut Watch<'_>) -> bool {
        matches!(&self.work, Work::Receive(message) if message.check_awaitable(watch).is_err())
    }

    /// As [`poll`](Self::poll), for a call that nothing else can end.
    pub fn poll_blocked(&mut self, watch: &mut Watch<'_>) -> bool {
        if let (false, Work::Receive(message)) = (self.poll(watch), &self.work) {
            self.ending =
                message.check_awaitable(watch).err().map(|it| Ending::of_message(Err(it)));
        }
        self.has_ended()
    }
}

impl RequestHandle {
    pub fn new(request: Request) -> Result<Self> {
        REQUESTS.insert(Mutex::new(request)).map(Self)
    }

    pub fn get(self) -> Result<&'static Mutex<Request>> {
        REQUESTS.get(self.0).ok_or_else(|| self.invalid())
    }

    /// Frees a request that has ended, and says how it did.
    pub fn finish(self) -> Ending {
        match REQUESTS.remove(self.0).map(Mutex::into_inner) {
            Some(Request { ending: Some(Ending { status, result }), subject, .. }) => {
                Ending { status, result: result.map_err(|error| error.on(subject)) }
            }
            _ => Ending { status: Status::EMPTY, result: Err(self.invalid()) },
        }
    }

    /// Frees a request, and lets its message go on.
    pub fn abandon(self) -> Result {
        let request = REQUESTS.remove(self.0).ok_or_else(|| self.invalid())?.into_inner();
        if matches!(request.work, Work::Send(_) | Work::Receive(_)) {
            let mut orphans = ORPHANS.lock();
            orphans.push(request);
            if orphans.len() == orphans.capacity() {
                return reap(&mut orphans);
            }
        }
        Ok(())
    }

    fn invalid(self) -> Error {
        invalid(MPI_ERR_REQUEST, "request", self.0, ("MPI_REQUEST_NULL", MPI_REQUEST_NULL.0))
    }
}

/// Drops the orphans that have ended, and leaves room for as many again as remain. So each freed
/// request pays for a constant number of looks.
fn reap(orphans: &mut Vec<Request>) -> Result {
    Watch::test(job::get()?.engine(), |watch| {
        farwin_core::unreported(|| orphans.iter_mut().for_each(|it| _ = it.poll(watch)));
        true
    })?;
    orphans.retain(|orphan| !orphan.has_ended());
    orphans.reserve(orphans.len() + 2);
    Ok(())
}

/// Blocks until the orphaned sends have ended.
pub fn await_orphaned_sends() -> Result {
    let mut orphans = ORPHANS.lock();
    let mut sends = orphans.iter_mut().filter(|it| matches!(it.work, Work::Send(_))).peekable();
    let is_done = |watch: &mut Watch<'_>| {
        while sends.peek_mut().is_some_and(|send| send.poll(watch)) {
            sends.next();
        }
        sends.peek().is_none()
    };
    Ok(Watch::wait(job::get()?.engine(), None, is_done)?)
}
