//! Messages that wait for room on their link.
//!
//! Answers are made while a transport is delivering, so they cannot be sent at once. Origins
//! limit how much they ask for, which bounds what waits here.
//!
//! For the length of a poll, a long answer may *borrow* its data from the window, and so be copied only once.

use crate::datatype::copy_bytes;
use crate::thresholds::SMALLEST_BORROWED;
use crate::transport::Span;
use crate::wire::Message;
use crate::{Peer, PeerMap};

/// An emptied queue keeps no more than this allocated.
const KEPT_CAPACITY: usize = 256 << 10;
const LENGTH: usize = size_of::<u32>();

#[derive(Default)]
pub struct Outbox {
    queues: PeerMap<Queue>,
    /// The peers whose queues are not empty.
    waiting: Vec<Peer>,
    may_borrow: bool,
    has_borrowed: bool,
}

/// From `head` to `tail` it has messages, each after its length.
#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    head: usize,
    tail: usize,
    /// In the order of their messages.
    loans: Vec<Loan>,
}

/// The last bytes of a message, for which the queue has only kept room.
struct Loan {
    /// Where the message ends.
    end: usize,
    data: Span,
}

/// A message in a queue.
pub struct Queued<'a> {
    start: &'a [u8],
    rest: Span,
}

impl Outbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn bytes_for(&self, peer: Peer) -> usize {
        self.queues[peer].tail
    }

    /// Queues `message` with `extra` more bytes of data, which the caller then writes.
    #[inline(always)]
    pub fn push(&mut self, peer: Peer, message: &Message<'_>, extra: usize) -> &mut [u8] {
        message.write_to(self.make_room(peer, message.len() + extra))
    }

    /// Queues a message of `len` bytes, all of which the caller then writes.
    pub fn make_room(&mut self, peer: Peer, len: usize) -> &mut [u8] {
        let queue = &mut self.queues[peer];
        if queue.tail == 0 {
            self.waiting.push(peer);
        }
        let start = queue.tail;
        queue.tail += LENGTH + len;
        if queue.bytes.len() < queue.tail {
            queue.bytes.resize(queue.tail, 0);
        }
        let (length, room) = queue.bytes[start..queue.tail].split_at_mut(LENGTH);
        length.copy_from_slice(&(len as u32).to_le_bytes());
        room
    }

    /// Queues `message` with `data` as its last bytes.
    ///
    /// # Safety
    ///
    /// `data` is readable. If loans are [allowed](Self::allow_loans), it stays so until they are settled.
    #[inline(always)]
    pub unsafe fn push_block(&mut self, peer: Peer, message: &Message<'_>, data: Span) {
        let is_borrowed = data.len >= SMALLEST_BORROWED && self.may_borrow;
        let room = self.push(peer, message, data.len);
        if is_borrowed {
            let queue = &mut self.queues[peer];
            queue.loans.push(Loan { end: queue.tail, data });
            self.has_borrowed = true;
        } else {
            // SAFETY: the caller's promise, and the room has that length.
            unsafe { copy_bytes(data.start, room.as_mut_ptr(), data.len) };
        }
    }

    /// The caller [ends](Self::end_loans) them before it lets anything else happen to a window.
    #[inline(always)]
    pub fn allow_loans(&mut self) {
        self.may_borrow = true;
    }

    #[inline(always)]
    pub fn has_borrowed(&self) -> bool {
        self.has_borrowed
    }

    /// Copies what has been borrowed, which may then change.
    #[inline(always)]
    pub fn settle_loans(&mut self) {
        if self.has_borrowed {
            self.settle_all();
        }
    }

    #[inline(always)]
    pub fn end_loans(&mut self) {
        self.may_borrow = false;
        self.settle_loans();
    }

    #[inline(never)]
    fn settle_all(&mut self) {
        self.has_borrowed = false;
        self.waiting.iter().for_each(|&peer| self.queues[peer].settle_loans());
    }

    /// Offers each peer's messages to `send`, in order, until it declines one. No loan is left.
    #[inline]
    pub fn drain(&mut self, mut send: impl FnMut(Peer, Queued<'_>) -> bool) {
        self.has_borrowed = false;
        self.waiting.retain(|&peer| {
            let queue = &mut self.queues[peer];
            let mut loans = queue.loans.iter().peekable();
            while let Some((len, rest)) = queue.bytes[queue.head..queue.tail].split_first_chunk() {
                let len = u32::from_le_bytes(*len) as usize;
                let end = queue.head + LENGTH + len;
                let lent = loans.next_if(|loan| loan.end == end).map_or(Span::EMPTY, |it| it.data);
                if !send(peer, Queued { start: &rest[..len - lent.len], rest: lent }) {
                    break;
                }
                queue.head = end;
            }
            queue.settle_loans();
            if queue.head == queue.tail {
                (queue.head, queue.tail) = (0, 0);
                if queue.bytes.len() > KEPT_CAPACITY {
                    queue.bytes.truncate(KEPT_CAPACITY);
                    queue.bytes.shrink_to_fit();
                }
            } else if queue.head > queue.tail / 2 {
                queue.bytes.copy_within(queue.head..queue.tail, 0);
                queue.tail -= std::mem::take(&mut queue.head);
            }
            queue.tail > 0
        });
    }

    /// Has another peer's messages offered first.
    pub fn rotate(&mut self) {
        if !self.is_empty() {
            self.waiting.rotate_left(1);
        }
    }

    pub fn discard(&mut self, peer: Peer) {
        self.queues.get_mut(peer).map(std::mem::take);
        self.waiting.retain(|waiting| *waiting != peer);
    }
}

impl Queue {
    #[inline]
    fn settle_loans(&mut self) {
        for Loan { end, data } in self.loans.drain(..).filter(|loan| loan.end > self.head) {
            let room = &mut self.bytes[end - data.len..end];
            // SAFETY: the promise made for the loan, and the room has its length.
            unsafe { copy_bytes(data.start, room.as_mut_ptr(), data.len) };
        }
    }
}

impl Queued<'_> {
    #[inline]
    pub fn size(&self) -> usize {
        self.start.len() + self.rest.len
    }

    /// `out` has its size.
    #[inline]
    pub fn copy_to(&self, out: &mut [u8]) {
        let (start, rest) = out.split_at_mut(self.start.len());
        start.copy_from_slice(self.start);
        assert_eq!(rest.len(), self.rest.len);
        // SAFETY: a loan is readable until the drain that gave this has settled it.
        unsafe { copy_bytes(self.rest.start, rest.as_mut_ptr(), rest.len()) };
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.size()];
        self.copy_to(&mut bytes);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::Context;
    use crate::wire::Signal;

    fn answer(data: &[u8]) -> Message<'_> {
        let window = Context { communicator: 0, lane: 3 };
        Message::Signal { window, signal: Signal::Answer { data } }
    }

    #[test]
    fn an_answer_has_what_its_memory_held_until_the_loans_were_settled() {
        for seed in 0..50 {
            let (rng, mut outbox) = (&mut fastrand::Rng::with_seed(seed), Outbox::default());
            let mut memory = vec![0; 4 * SMALLEST_BORROWED];
            let mut expected = [(); 3].map(|()| VecDeque::<Vec<u8>>::new());
            let mut borrowings = 0;
            for _ in 0..200 {
                rng.fill(&mut memory);
                outbox.allow_loans();
                for _ in 0..rng.usize(..5) {
                    let (peer, data) = (rng.usize(..3), &memory[rng.usize(..4000)..]);
                    expected[peer].push_back(data.to_vec());
                    let data = Span { start: data.as_ptr().cast_mut(), len: data.len() };
                    // SAFETY: the memory is left alone until the loans are settled.
                    unsafe { outbox.push_block(Peer(peer as u32), &answer(&[]), data) };
                    borrowings += usize::from(outbox.has_borrowed());
                    if rng.u8(..4) == 0 {
                        outbox.settle_loans();
                        rng.fill(&mut memory);
                    }
                }
                if rng.bool() {
                    outbox.drain(|peer, message| {
                        let data = &expected[peer.index()][0];
                        assert!(Message::parse(&message.to_vec()) == Some(answer(data)), "{seed}");
                        rng.u8(..5) > 0 && expected[peer.index()].pop_front().is_some()
                    });
                }
                outbox.end_loans();
            }
            outbox.drain(|peer, _| expected[peer.index()].pop_front().is_some());
            assert!(borrowings > 0 && expected.iter().all(VecDeque::is_empty), "{seed}");
        }
    }
}
