//! The queued operations of one link, which finish out of order and are reported in order.

use std::collections::VecDeque;

use farwin_engine::transport::Span;

use super::Fault;

/// How many reads and flushes a rank may have under way on one link. The target keeps room for
/// this many replies, so it never has to stop reading, and two floods cannot block each other.
pub const MAX_REQUESTS: usize = 128;
const MAX_OPERATIONS: usize = 256;

enum Operation {
    /// Finishes when the socket has taken its data.
    Write,
    /// Finishes when its reply is in.
    Request,
}

pub struct Ledger {
    unreported: VecDeque<Operation>,
    /// Where each awaited reply goes. A flush awaits an empty one.
    destinations: VecDeque<Span>,
    finished_writes: usize,
    finished_requests: usize,
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            unreported: VecDeque::with_capacity(MAX_OPERATIONS),
            destinations: VecDeque::with_capacity(MAX_REQUESTS),
            finished_writes: 0,
            finished_requests: 0,
        }
    }

    pub fn has_room_for_write(&self) -> bool {
        self.unreported.len() < MAX_OPERATIONS
    }

    pub fn has_room_for_request(&self) -> bool {
        self.unreported.len() < MAX_OPERATIONS && self.destinations.len() < MAX_REQUESTS
    }

    pub fn awaits_reply(&self) -> bool {
        !self.destinations.is_empty()
    }

    pub fn add_write(&mut self) {
        self.unreported.push_back(Operation::Write);
    }

    pub fn add_request(&mut self, destination: Span) {
        self.unreported.push_back(Operation::Request);
        self.destinations.push_back(destination);
    }

    /// Where the reply that is arriving goes.
    pub fn destination(&self, len: u64) -> Result<Span, Fault> {
        let oldest = self.destinations.front().filter(|oldest| oldest.len as u64 == len);
        oldest.copied().ok_or(Fault::UnexpectedReply(len))
    }

    pub fn finish_write(&mut self) {
        self.finished_writes += 1;
    }

    pub fn finish_request(&mut self) {
        self.destinations.pop_front();
        self.finished_requests += 1;
    }

    #[inline]
    pub fn has_completed(&self) -> bool {
        match self.unreported.front() {
            Some(Operation::Write) => self.finished_writes > 0,
            Some(Operation::Request) => self.finished_requests > 0,
            None => false,
        }
    }

    /// Forgets the oldest operations, as far as all have finished, and counts them.
    #[inline]
    pub fn take_completed(&mut self) -> usize {
        let before = self.unreported.len();
        while self.has_completed() {
            match self.unreported.pop_front() {
                Some(Operation::Write) => self.finished_writes -= 1,
                _ => self.finished_requests -= 1,
            }
        }
        before - self.unreported.len()
    }
}
