//! A link's own ring of registered bytes, for messages and small transfers. Requests complete in
//! order, so bytes are freed in the order taken.

use std::sync::Arc;

use farwin_engine::Result;

use crate::verbs::bindings::{IBV_ACCESS_LOCAL_WRITE, ibv_sge};
use crate::verbs::{Buffer, Device};

const SIZE: usize = 24 << 10;
/// The most that one request takes. An empty ring always has this much in one piece.
pub const MAX_STAGED: usize = SIZE / 3;

pub struct Staging {
    buffer: Buffer,
    /// Bytes ever taken and ever freed.
    taken: usize,
    freed: usize,
}

impl Staging {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        Ok(Self { buffer: Buffer::new(device, SIZE, IBV_ACCESS_LOCAL_WRITE)?, taken: 0, freed: 0 })
    }

    /// Takes `len` bytes in one piece, aligned for an atomic's result.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<ibv_sge> {
        let mut start = self.taken.next_multiple_of(8);
        if start % SIZE + len > SIZE {
            start = start.next_multiple_of(SIZE);
        }
        self.take_at(start, len)
    }

    /// Takes the `len` bytes that lie straight after the last piece.
    #[inline]
    pub fn extend(&mut self, len: usize) -> Option<ibv_sge> {
        let offset = self.taken % SIZE;
        if offset == 0 || offset + len > SIZE {
            return None;
        }
        self.take_at(self.taken, len)
    }

    fn take_at(&mut self, start: usize, len: usize) -> Option<ibv_sge> {
        (start + len - self.freed <= SIZE).then(|| {
            self.taken = start + len;
            self.buffer.piece(start % SIZE, len)
        })
    }

    /// Names all that has been taken so far.
    pub fn mark(&self) -> usize {
        self.taken
    }

    pub fn free_up_to(&mut self, mark: usize) {
        self.freed = mark;
    }
}
