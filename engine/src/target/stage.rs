//! A write that the target holds back until all of it has arrived, so that a writer which is
//! interrupted changes nothing.

use crate::datatype::copy_bytes;
use crate::memory::headroom;
use crate::wire::Refusal;

/// Less than this is not worth asking the system about.
const SMALL: usize = 1 << 20;

pub(super) struct Stage {
    pub offset: isize,
    pub len: usize,
    data: Vec<u8>,
}

impl Stage {
    pub fn new(offset: isize, len: usize) -> Result<Self, Refusal> {
        let mut data = Vec::new();
        let fits = len < SMALL || len as i128 <= headroom(&[]);
        match fits && data.try_reserve_exact(len).is_ok() {
            true => Ok(Self { offset, len, data }),
            false => Err(Refusal::NoRoom { len }),
        }
    }

    pub fn append(&mut self, data: &[u8]) -> Result<(), Refusal> {
        let fits = data.len() <= self.len - self.data.len();
        fits.then(|| self.data.extend_from_slice(data)).ok_or(Refusal::Unstaged)
    }

    /// # Safety
    ///
    /// `len` bytes at `block` are writable.
    pub unsafe fn commit(self, block: *mut u8) -> Result<(), Refusal> {
        if self.data.len() < self.len {
            return Err(Refusal::Unstaged);
        }
        // SAFETY: the caller's promise, and the data has that length.
        unsafe { copy_bytes(self.data.as_ptr(), block, self.len) };
        Ok(())
    }
}
