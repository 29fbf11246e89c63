//! Why a link is lost. Each reads as the end of "rank 3 is gone: ".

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
