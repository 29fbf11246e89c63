//! Messages that wait for room on their link.
//!
//! Answers are made while a transport is delivering, so they cannot be sent at once. Origins
//! limit how much they ask for, which bounds what waits here.

use crate::Peer;
use crate::wire::Message;

/// An emptied queue keeps no more than this allocated.
const KEPT_CAPACITY: usize = 256 << 10;
const LENGTH: usize = size_of::<u32>();

pub(crate) struct Outbox {
    queues: Vec<Queue>,
    /// The peers whose queues are not empty.
    waiting: Vec<Peer>,
}

/// Messages, each after its length.
#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    head: usize,
}

impl Outbox {
    pub fn new(ranks: usize) -> Self {
        Self { queues: (0..ranks).map(|_| Queue::default()).collect(), waiting: Vec::new() }
    }

    pub fn add_peer(&mut self) {
        self.queues.push(Queue::default());
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn bytes_for(&self, peer: Peer) -> usize {
        self.queues[peer.index()].bytes.len()
    }

    /// Queues `message` with `extra` more bytes of data, which the caller then writes.
    pub fn push(&mut self, peer: Peer, message: &Message<'_>, extra: usize) -> &mut [u8] {
        let bytes = &mut self.queues[peer.index()].bytes;
        if bytes.is_empty() {
            self.waiting.push(peer);
        }
        let len = message.len() + extra;
        bytes.extend_from_slice(&(len as u32).to_le_bytes());
        let start = bytes.len();
        bytes.resize(start + len, 0);
        message.write_to(&mut bytes[start..])
    }

    /// Offers each peer's messages to `send`, in order, until it declines one.
    pub fn drain(&mut self, mut send: impl FnMut(Peer, &[u8]) -> bool) {
        self.waiting.retain(|&peer| {
            let queue = &mut self.queues[peer.index()];
            while let Some((len, rest)) = queue.bytes[queue.head..].split_first_chunk() {
                let len = u32::from_le_bytes(*len) as usize;
                if !send(peer, &rest[..len]) {
                    break;
                }
                queue.head += LENGTH + len;
            }
            if queue.head > queue.bytes.len() / 2 {
                queue.bytes.drain(..std::mem::take(&mut queue.head));
            }
            if queue.bytes.is_empty() {
                queue.bytes.shrink_to(KEPT_CAPACITY);
            }
            !queue.bytes.is_empty()
        });
    }

    pub fn discard(&mut self, peer: Peer) {
        self.queues[peer.index()] = Queue::default();
        self.waiting.retain(|waiting| *waiting != peer);
    }
}
