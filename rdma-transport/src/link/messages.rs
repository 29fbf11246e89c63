//! Messages over SEND, and the credits that keep one peer from taking every receive.
//!
//! A SEND is a batch: the credits that it returns, then each message behind its length. A batch
//! with messages spends a credit. One without spends none, and is sent only to return at least
//! half of all credits, so at most two can be unread: a peer needs two more slots for them.

use std::slice;

use farwin_engine::transport::{Events, MIN_MESSAGE_LIMIT, Post};
use farwin_engine::{Result, ensure, error};

use super::send_queue::{Request, Verb};
use super::{ReliableConnection, Shared};

pub const SLOT: usize = 8 << 10;
pub const CREDITS: u16 = 10;
pub const SLOTS_FOR_EACH: usize = CREDITS as usize + 2;
/// The size of the count of credits, and of a length.
const FIELD: usize = size_of::<u16>();
pub const MESSAGE_LIMIT: usize = SLOT - 2 * FIELD;
const _: () = assert!(MESSAGE_LIMIT >= MIN_MESSAGE_LIMIT);

impl ReliableConnection {
    #[inline]
    pub fn send(
        &mut self,
        shared: &mut Shared,
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Post> {
        ensure!(len <= MESSAGE_LIMIT, Count, "a message of {len} bytes is over the limit");
        if self.backlog.is_some() {
            return Ok(Post::Full);
        }
        let start = if let Some(added) = self.queue.extend_send(FIELD + len, SLOT) {
            added.addr as *mut u8
        } else if self.credits > 0
            && let Some(start) = self.open_batch(shared, FIELD + len)
        {
            self.credits -= 1;
            start
        } else {
            return Ok(Post::Full);
        };
        // SAFETY: these bytes were just taken for a request that is not yet posted.
        let (length, message) =
            unsafe { slice::from_raw_parts_mut(start, FIELD + len) }.split_at_mut(FIELD);
        length.copy_from_slice(&(len as u16).to_ne_bytes());
        fill(message);
        self.post_if_long(shared)?;
        Ok(Post::Done)
    }

    /// Holds a SEND that returns what is owed, and answers with its `len` bytes for messages.
    #[inline(always)]
    fn open_batch(&mut self, shared: &mut Shared, len: usize) -> Option<*mut u8> {
        if !self.queue.has_room() {
            return None;
        }
        let (local, memory) = self.stage(shared, FIELD + len)?;
        let start = local.addr as *mut u8;
        let request = Request { is_overhead: len == 0, ..Request::new(Verb::Send, local, memory) };
        // SAFETY: the bytes are this request's until it completes.
        unsafe {
            start.cast::<u16>().write_unaligned(std::mem::take(&mut self.owed));
            self.queue.hold(request);
        }
        Some(start.wrapping_add(FIELD))
    }

    /// Returns credits by themselves if the peer may be running short. Without room to do so, a
    /// completion is due, after which this is called again.
    pub(super) fn return_credits(&mut self, shared: &mut Shared) {
        if self.owed >= CREDITS / 2 {
            self.open_batch(shared, 0);
        }
    }

    /// Delivers the batch that a completion announced.
    pub fn receive(&mut self, batch: &[u8], events: &mut dyn Events) -> Result<()> {
        let malformed = || error!(Other, "the peer sent a malformed batch of messages");
        let (returned, mut rest) = split_field(batch).ok_or_else(malformed)?;
        ensure!(returned <= CREDITS - self.credits, Other, "the peer returned unspent credits");
        self.credits += returned;
        self.owed = self.owed.saturating_add(u16::from(!rest.is_empty()));
        while !rest.is_empty() {
            let (len, after) = split_field(rest).ok_or_else(malformed)?;
            let (message, after) = after.split_at_checked(len.into()).ok_or_else(malformed)?;
            events.message(self.peer, message);
            rest = after;
        }
        Ok(())
    }
}

fn split_field(bytes: &[u8]) -> Option<(u16, &[u8])> {
    bytes.split_first_chunk().map(|(field, rest)| (u16::from_ne_bytes(*field), rest))
}
