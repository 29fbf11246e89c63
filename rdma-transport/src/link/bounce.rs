//! Registered buffers of one size that the links of a port share, through which other memory passes.

use farwin_engine::Result;

use crate::nic::Nic;
use crate::verbs::Buffer;
use crate::verbs::bindings::{IBV_ACCESS_LOCAL_WRITE, ibv_sge};

/// The size and the number of those for large transfers, and of those that help out a link's own ring.
const KINDS: [(usize, u8); 2] = [(64 << 10, 16), (super::messages::SLOT, 32)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Large,
    Small,
}

/// The right to use one buffer of the pool.
pub struct Chunk {
    pub size: Size,
    offset: usize,
}

pub struct BouncePool {
    buffer: Buffer,
    free: [Vec<Chunk>; 2],
}

impl BouncePool {
    /// It has one in every `thrift` of the usual buffers.
    pub fn new(nic: &Nic, thrift: usize) -> Result<Self> {
        let mut end = 0;
        let free = [Size::Large, Size::Small].map(|size| {
            let (start, (len, count)) = (end, KINDS[size as usize]);
            end += len * (usize::from(count) / thrift);
            (start..end).step_by(len).map(|offset| Chunk { size, offset }).collect()
        });
        Ok(Self {
            buffer: Buffer::new(&nic.device, end, IBV_ACCESS_LOCAL_WRITE | nic.relaxed)?,
            free,
        })
    }

    /// A chunk, and up to `len` bytes of it.
    pub fn take(&mut self, size: Size, len: usize) -> Option<(Chunk, ibv_sge)> {
        let chunk = self.free[size as usize].pop()?;
        let piece = self.buffer.piece(chunk.offset, len.min(KINDS[size as usize].0));
        Some((chunk, piece))
    }

    pub fn give_back(&mut self, chunk: Chunk) {
        self.free[chunk.size as usize].push(chunk);
    }
}
