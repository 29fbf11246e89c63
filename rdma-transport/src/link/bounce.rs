//! The rank's bounce buffers, through which large transfers of unregistered memory pass.

use std::sync::Arc;

use farwin_engine::Result;

use crate::verbs::bindings::{IBV_ACCESS_LOCAL_WRITE, ibv_sge};
use crate::verbs::{Buffer, Device};

pub const CHUNK: usize = 64 << 10;
const CHUNKS: u8 = 16;

/// The right to use one buffer of the pool.
pub struct Chunk(u8);

pub struct BouncePool {
    buffer: Buffer,
    free: Vec<Chunk>,
}

impl BouncePool {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let buffer = Buffer::new(device, usize::from(CHUNKS) * CHUNK, IBV_ACCESS_LOCAL_WRITE)?;
        Ok(Self { buffer, free: (0..CHUNKS).map(Chunk).collect() })
    }

    /// A chunk, and up to `len` bytes of it.
    pub fn take(&mut self, len: usize) -> Option<(Chunk, ibv_sge)> {
        let chunk = self.free.pop()?;
        let piece = self.buffer.piece(usize::from(chunk.0) * CHUNK, len.min(CHUNK));
        Some((chunk, piece))
    }

    pub fn give_back(&mut self, chunk: Chunk) {
        self.free.push(chunk);
    }
}
