//! Completion queues that grow with the number of links, and can never overflow.

use std::io;
use std::sync::Arc;

use farwin_engine::Peer;

use crate::verbs::bindings::ibv_wc;
use crate::verbs::{Channel, CompletionQueue, Device};

/// Room for the mailbox, the receives and five links. Devices round one more than this up to a power of two.
const FIRST_QUEUE: usize = 1023;
/// How many completions one poll takes from one queue.
const BATCH: usize = 32;

/// The number of a management queue pair, which no link has.
pub const NOBODY: u32 = 0;

/// The request that a completion is about. A failed completion says nothing else about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    LinkSend {
        peer: Peer,
        sequence: u16,
    },
    /// From the shared receive queue, so only the queue pair says from whom.
    LinkReceive {
        slot: u16,
    },
    MailboxSend,
    MailboxReceive {
        slot: u16,
    },
}

impl Tag {
    pub fn id(self) -> u64 {
        let (peer, kind, number) = match self {
            Self::LinkSend { peer, sequence } => (peer.0, 0, sequence),
            Self::LinkReceive { slot } => (0, 1, slot),
            Self::MailboxSend => (0, 2, 0),
            Self::MailboxReceive { slot } => (0, 3, slot),
        };
        u64::from(peer) << 32 | kind << 16 | u64::from(number)
    }

    pub fn of(completion: &ibv_wc) -> Self {
        let id = completion.wr_id;
        let (peer, number) = (Peer((id >> 32) as u32), id as u16);
        match id >> 16 & 3 {
            0 => Self::LinkSend { peer, sequence: number },
            1 => Self::LinkReceive { slot: number },
            2 => Self::MailboxSend,
            _ => Self::MailboxReceive { slot: number },
        }
    }
}

/// How much to take from each queue.
#[derive(Clone, Copy)]
pub enum Take {
    Batch,
    /// At least everything that is in it now.
    All,
}

pub struct Completions {
    pub channel: Arc<Channel>,
    /// Each with its size. Soft-RoCE cannot resize a queue safely, so more are added.
    queues: Vec<(Arc<CompletionQueue>, usize)>,
    /// Entries of the last queue that no queue pair has claimed.
    unclaimed: usize,
    largest: usize,
    /// The size of the shared receive queue, all of which may complete on any one queue.
    receives: usize,
    /// Taken from the queues and not yet handled, in order.
    pub found: Vec<ibv_wc>,
}

impl Completions {
    pub fn new(device: &Arc<Device>, receives: usize) -> io::Result<Self> {
        let (channel, largest) = (Channel::new(device)?, device.attributes.max_cqe as usize);
        Ok(Self { channel, queues: Vec::new(), unclaimed: 0, largest, receives, found: Vec::new() })
    }

    /// A queue with room for `entries` more. A peer keeps its room for its next connection.
    pub fn claim(&mut self, entries: usize) -> io::Result<&Arc<CompletionQueue>> {
        if self.unclaimed < entries {
            let size = self.queues.last().map_or(FIRST_QUEUE, |(_, size)| 2 * size + 1);
            let size = size.min(self.largest).max(entries + self.receives);
            self.queues.push((CompletionQueue::new(&self.channel, size)?, size));
            self.unclaimed = size - self.receives;
        }
        self.unclaimed -= entries;
        Ok(&self.queues[self.queues.len() - 1].0)
    }

    /// Moves completions to [`found`](Self::found).
    #[inline(always)]
    pub fn gather(&mut self, take: Take) -> io::Result<()> {
        for (queue, size) in &self.queues {
            queue.poll(&mut self.found, if matches!(take, Take::All) { *size } else { BATCH })?;
        }
        Ok(())
    }

    /// Takes all that a queue pair has left behind, and makes it nobody's. Its number may be used again.
    pub fn disown(&mut self, queue_pair: u32) {
        // If the queues cannot be polled, nothing more comes from them.
        _ = self.gather(Take::All);
        self.found
            .iter_mut()
            .filter(|it| it.qp_num == queue_pair)
            .for_each(|it| it.qp_num = NOBODY);
    }

    /// Makes the next completion notify the channel.
    pub fn notify(&self) -> io::Result<()> {
        self.queues.iter().try_for_each(|(queue, _)| queue.notify())
    }
}
