//! Messages over SEND, and the credits that keep a receive posted for each.
//!
//! A SEND is a batch: the credits that it returns, then each message behind its length. A batch
//! with messages spends a credit. One without spends none, and is sent only to return at least
//! half of all credits, so at most two can be unread: two more slots are kept for them.

use std::{io, slice};

use farwin_engine::transport::{Events, MIN_MESSAGE_LIMIT, Post};
use farwin_engine::{Result, ensure, error};

use super::send_queue::{Memory, Request, Verb};
use super::{ReliableConnection, Shared, refused};
use crate::completions::Tag;

pub const SLOT: usize = 8 << 10;
pub const CREDITS: u16 = 10;
pub const SLOTS: usize = CREDITS as usize + 2;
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
            && let Some(start) = self.open_batch(FIELD + len)
        {
            self.credits -= 1;
            start
        } else {
            return Ok(Post::Full);
        };
        // SAFETY: these bytes were just taken from the ring, for a request that is not yet posted.
        let (length, message) =
            unsafe { slice::from_raw_parts_mut(start, FIELD + len) }.split_at_mut(FIELD);
        length.copy_from_slice(&(len as u16).to_ne_bytes());
        fill(message);
        self.post_if_long(shared)?;
        Ok(Post::Done)
    }

    /// Holds a SEND that returns what is owed, and answers with its `len` bytes for messages.
    fn open_batch(&mut self, len: usize) -> Option<*mut u8> {
        if !self.queue.has_room() {
            return None;
        }
        let local = self.queue.staging.take(FIELD + len)?;
        let start = local.addr as *mut u8;
        let request =
            Request { is_overhead: len == 0, ..Request::new(Verb::Send, local, Memory::Staging) };
        // SAFETY: the ring's bytes are this request's until it completes.
        unsafe {
            start.cast::<u16>().write_unaligned(std::mem::take(&mut self.owed));
            self.queue.hold(request);
        }
        Some(start.wrapping_add(FIELD))
    }

    /// Returns credits by themselves if the peer may be running short. Without room to do so, a
    /// completion is due, after which this is called again.
    pub(super) fn return_credits(&mut self) {
        if self.owed >= CREDITS / 2 {
            self.open_batch(0);
        }
    }

    /// Delivers the batch that a completion announced.
    pub fn receive(&mut self, slot: u16, len: usize, events: &mut dyn Events) -> Result<()> {
        let start = self.slots.at(usize::from(slot) * SLOT);
        // SAFETY: the bytes lie in the slot, which the device has finished with.
        let batch = unsafe { slice::from_raw_parts(start, len.min(SLOT)) };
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
        self.listen(slot).map_err(refused)
    }

    pub(super) fn listen(&self, slot: u16) -> io::Result<()> {
        let into = self.slots.piece(usize::from(slot) * SLOT, SLOT);
        // SAFETY: the slot outlives the pair, and is read only after its completion.
        unsafe { self.pair.post_receive(Tag::LinkReceive { peer: self.peer, slot }.id(), into) }
    }
}

fn split_field(bytes: &[u8]) -> Option<(u16, &[u8])> {
    bytes.split_first_chunk().map(|(field, rest)| (u16::from_ne_bytes(*field), rest))
}
