//! Room for the data that a reduction has yet to combine.

use std::sync::Arc;

use farwin_engine::Result;
use farwin_engine::memory::zeroed_bytes;
use farwin_engine::thresholds::COLLECTIVE_PIECE;

use crate::Member;

/// That of a short reduction.
#[derive(Default)]
#[repr(align(16))]
pub(super) struct Small([[u8; 32]; 4]);

/// That of any. Clearing a long one takes as long as combining it, so a rank keeps the last for the next.
#[derive(Default)]
pub(super) struct Stage {
    small: Small,
    large: Option<(Arc<Member>, Vec<u8>)>,
}

impl Small {
    #[inline]
    pub fn get(&mut self, len: usize) -> Option<&mut [u8]> {
        self.0.as_flattened_mut().get_mut(..len)
    }
}

impl Stage {
    /// `len` bytes, which hold whatever they held before.
    #[inline]
    pub fn get(&mut self, member: &Arc<Member>, len: usize) -> Result<&mut [u8]> {
        if let Some(room) = self.small.get(len) {
            return Ok(room);
        }
        let kept = std::mem::take(&mut *member.stage.lock());
        let large = if kept.len() >= len { kept } else { zeroed_bytes(len)? };
        Ok(&mut self.large.insert((member.clone(), large)).1[..len])
    }
}

impl Drop for Stage {
    #[inline]
    fn drop(&mut self) {
        if let Some((member, large)) = self.large.take()
            && large.len() <= 2 * COLLECTIVE_PIECE
        {
            *member.stage.lock() = large;
        }
    }
}
