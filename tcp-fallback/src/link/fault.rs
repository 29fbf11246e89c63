//! Why a connection has ended. Each reads as the end of "rank 3 is gone: ".

use std::io;

use super::frame::MESSAGE_LIMIT;
use super::ledger::MAX_REQUESTS;
use crate::regions::Denial;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it closed the connection")]
    Closed,
    #[error("the connection to it failed: {0}")]
    Socket(#[from] io::Error),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("it sent a frame of unknown kind {0}")]
    UnknownKind(u8),
    #[error("it sent a message of {0} bytes, outside 1 to {MESSAGE_LIMIT}")]
    MessageLength(u64),
    #[error("it sent a reply of {0} bytes that was not asked for")]
    UnexpectedReply(u64),
    #[error("it has more than {MAX_REQUESTS} reads and flushes under way")]
    TooManyRequests,
    #[error("a region was freed while it was writing or reading there")]
    Revoked,
    #[error("its key is not one that the TCP transport made")]
    MalformedKey,
}

impl Fault {
    /// Whether another connection would only end the same way.
    pub fn is_final(&self) -> bool {
        match self {
            // A buffer or a window is not mapped as it must be.
            Self::Socket(cause) => cause.raw_os_error() == Some(libc::EFAULT),
            other => !matches!(other, Self::Closed),
        }
    }

    /// Whether the other end has closed its socket in good order. A reset that follows such a close
    /// shows as a broken pipe.
    pub fn is_orderly(&self) -> bool {
        matches!(self, Self::Closed)
            || matches!(self, Self::Socket(it) if it.kind() == io::ErrorKind::BrokenPipe)
    }
}
