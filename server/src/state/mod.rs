//! What the coordinator knows and decides. It owns no socket and no clock: each call takes an
//! event and leaves [`Effects`] for the caller to carry out.

mod address_book;
mod exchange;
mod job;
mod jobs;
mod kin;
mod matching;
mod member_list;
mod outlines;
mod refusal;
mod seat;
mod shrink;
#[cfg(test)]
pub mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use farwin_proto::v1::CoordinatorMessage;

pub use jobs::Jobs;
pub use member_list::MemberList;
pub use refusal::Refusal;

/// One rank's stream, however often it is opened again. A rank has one for each run, and
/// a run's number is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId {
    run: u64,
    rank: u32,
}

/// How a rank went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It said goodbye.
    Left,
    /// Its process ended first.
    Lost,
    /// Another rank gave up on it.
    Expelled,
    /// It ended the job, with this exit status.
    Aborted(u32),
}

#[derive(Debug)]
pub enum Effect {
    Send(StreamId, Arc<CoordinatorMessage>),
    /// As `Send`, unless the rank is behind. Whoever needs it asks again.
    Hint(StreamId, Arc<CoordinatorMessage>),
    Close(StreamId, Result<(), Refusal>),
    /// Its stream had broken, and nothing is kept for it any more. That is no verdict on the rank.
    Forget(StreamId),
}

/// To be carried out in order.
pub type Effects = VecDeque<Effect>;
