//! Messages that wait for room on their link.
//!
//! Answers are made while a transport is delivering, so they cannot be sent at once. Origins
//! limit how much they ask for, which bounds what waits here.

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
}

/// From `head` to `tail` it has messages, each after its length.
#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    head: usize,
    tail: usize,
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

    /// Offers each peer's messages to `send`, in order, until it declines one.
    #[inline]
    pub fn drain(&mut self, mut send: impl FnMut(Peer, &[u8]) -> bool) {
        self.waiting.retain(|&peer| {
            let queue = &mut self.queues[peer];
            while let Some((len, rest)) = queue.bytes[queue.head..queue.tail].split_first_chunk() {
                let len = u32::from_le_bytes(*len) as usize;
                if !send(peer, &rest[..len]) {
                    break;
                }
                queue.head += LENGTH + len;
            }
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
