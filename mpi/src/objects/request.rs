//! Requests.

use farwin::raw;

use crate::abi::*;
use crate::error::{Error, Result};
use crate::guard::Subject;
use crate::table::{Table, invalid};

static REQUESTS: Table<Request> = Table::new();

pub struct Request {
    pub raw: raw::Request,
    subject: Subject,
    /// Whether it is a message to or from `MPI_PROC_NULL`.
    is_with_nobody: bool,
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

impl RequestHandle {
    /// `raw` is `None` for a message to or from `MPI_PROC_NULL`.
    #[inline]
    pub fn new(raw: Option<raw::Request>, subject: Subject) -> Result<Self> {
        let is_with_nobody = raw.is_none();
        let raw = raw.unwrap_or_else(raw::Request::done);
        REQUESTS.insert(Request { raw, subject, is_with_nobody }).map(Self)
    }

    pub fn get(self) -> Result<&'static Request> {
        REQUESTS.get(self.0).ok_or_else(|| self.invalid())
    }

    /// Frees a request that has ended, and says how it did.
    pub fn finish(self) -> Ending {
        match REQUESTS.remove(self.0).and_then(|it| Some((it.raw.result()?, it))) {
            Some((_, Request { is_with_nobody: true, .. })) => Ending::with(Status::NOBODY),
            Some((result, Request { subject, .. })) => {
                let Ending { status, result } = Ending::of(result);
                Ending { status, result: result.map_err(|error| error.on(subject)) }
            }
            None => Ending { status: Status::EMPTY, result: Err(self.invalid()) },
        }
    }

    /// Frees a request, and lets its work go on.
    pub fn abandon(self) -> Result {
        REQUESTS.remove(self.0).map(drop).ok_or_else(|| self.invalid())
    }

    fn invalid(self) -> Error {
        invalid(MPI_ERR_REQUEST, "request", self.0, ("MPI_REQUEST_NULL", MPI_REQUEST_NULL.0))
    }
}
