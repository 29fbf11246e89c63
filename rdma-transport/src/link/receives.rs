//! The buffers in which the messages of all peers arrive, so that pinned memory does not grow with them.

use std::sync::Arc;
use std::{io, slice};

use farwin_engine::{Result, error};

use super::messages::{SLOT, SLOTS_FOR_EACH};
use crate::completions::Tag;
use crate::nic::Nic;
use crate::verbs::bindings::IBV_ACCESS_LOCAL_WRITE;
use crate::verbs::{Buffer, ReceiveQueue};

/// Beyond ten peers, one that finds no buffer is told to try again by the device.
const MOST: usize = 128;

pub struct Receives {
    // Declared first, so that it ends before what its requests name.
    pub queue: Arc<ReceiveQueue>,
    buffer: Buffer,
}

impl Receives {
    pub fn count_for(peers: Option<usize>, thrift: usize) -> usize {
        peers.map_or(MOST, |peers| SLOTS_FOR_EACH * peers.max(1)).min(MOST / thrift)
    }

    pub fn new(nic: &Nic, count: usize) -> Result<Self> {
        let failed = |cause| {
            error!(Other, "{} cannot make a shared receive queue: {cause}", nic.device.name)
        };
        let buffer = Buffer::new(&nic.device, count * SLOT, IBV_ACCESS_LOCAL_WRITE | nic.relaxed)?;
        let this = Self { queue: ReceiveQueue::new(&nic.device, count).map_err(failed)?, buffer };
        (0..count as u16).try_for_each(|slot| this.listen(slot)).map_err(failed)?;
        Ok(this)
    }

    /// The bytes that a completion announced, until the slot is listened on again.
    pub fn batch(&self, slot: u16, len: usize) -> &[u8] {
        // SAFETY: the bytes lie in the slot, which the device has finished with.
        unsafe { slice::from_raw_parts(self.buffer.at(usize::from(slot) * SLOT), len.min(SLOT)) }
    }

    pub fn listen(&self, slot: u16) -> io::Result<()> {
        let into = self.buffer.piece(usize::from(slot) * SLOT, SLOT);
        // SAFETY: the slot outlives the queue, and is read only after its completion.
        unsafe { self.queue.post(Tag::LinkReceive { slot }.id(), into) }
    }
}
