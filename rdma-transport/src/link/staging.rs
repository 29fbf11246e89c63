//! A link's own ring of registered bytes, for messages and small transfers. Requests complete in
//! order, so bytes are freed in the order taken.

use std::sync::Arc;

use farwin_engine::Result;

use crate::verbs::bindings::{IBV_ACCESS_LOCAL_WRITE, ibv_sge};
use crate::verbs::{Buffer, Device};

/// The most that one request takes. An empty ring always has this much in one piece.
pub const MAX_STAGED: usize = 8 << 10;

pub struct Staging {
    buffer: Buffer,
    size: usize,
    /// Bytes ever taken and ever freed.
    taken: usize,
    freed: usize,
}

impl Staging {
    /// Links on a rank's further ports mostly carry stripes, and so get the least that will do.
    pub fn size_for(thrift: usize) -> usize {
        if thrift == 1 { 3 * MAX_STAGED } else { MAX_STAGED }
    }

    pub fn new(device: &Arc<Device>, size: usize) -> Result<Self> {
        let buffer = Buffer::new(device, size, IBV_ACCESS_LOCAL_WRITE)?;
        Ok(Self { buffer, size, taken: 0, freed: 0 })
    }

    /// Takes `len` bytes in one piece, aligned for an atomic's result.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<ibv_sge> {
        let mut start = self.taken.next_multiple_of(8);
        if start % self.size + len > self.size {
            start = start.next_multiple_of(self.size);
        }
        if self.taken == self.freed {
            (self.taken, self.freed) = (start, start);
        }
        self.take_at(start, len)
    }

    /// Takes the `len` bytes that lie straight after the last piece.
    #[inline]
    pub fn extend(&mut self, len: usize) -> Option<ibv_sge> {
        let offset = self.taken % self.size;
        if offset == 0 || offset + len > self.size {
            return None;
        }
        self.take_at(self.taken, len)
    }

    fn take_at(&mut self, start: usize, len: usize) -> Option<ibv_sge> {
        (start + len - self.freed <= self.size).then(|| {
            self.taken = start + len;
            self.buffer.piece(start % self.size, len)
        })
    }

    /// Names all that has been taken so far.
    pub fn mark(&self) -> usize {
        self.taken
    }

    pub fn free_up_to(&mut self, mark: usize) {
        self.freed = self.freed.max(mark);
    }
}
