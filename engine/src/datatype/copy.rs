//! Moves bytes between a datatype's pattern and a packed stream.

use std::mem::MaybeUninit;
use std::ptr;

use super::{Buffer, Run};
use crate::Result;

/// Two patterns are copied through a stage this large, which stays in the first-level cache.
const STAGE: usize = 8192;

/// `ptr::copy`, without a call for the commonest size.
///
/// # Safety
///
/// As for `ptr::copy`.
#[inline(always)]
pub unsafe fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            8 => ptr::copy(from, to, 8),
            0 => {}
            _ => ptr::copy(from, to, len),
        }
    }
}

/// Packs the bytes of `runs`, counted from `base`, at `packed`.
///
/// # Safety
///
/// The runs are readable, and `packed` has room for them.
pub unsafe fn gather(base: *const u8, runs: impl IntoIterator<Item = Run>, mut packed: *mut u8) {
    for run in runs {
        // SAFETY: the caller's promise.
        unsafe {
            strided(base.wrapping_offset(run.offset), run.stride, packed, run.len as isize, run)
        };
        packed = packed.wrapping_add(run.size());
    }
}

/// Unpacks the bytes at `packed` into `runs`, counted from `base`.
///
/// # Safety
///
/// The runs are writable, and `packed` has enough bytes for them.
pub unsafe fn scatter(mut packed: *const u8, base: *mut u8, runs: impl IntoIterator<Item = Run>) {
    for run in runs {
        // SAFETY: the caller's promise.
        unsafe {
            strided(packed, run.len as isize, base.wrapping_offset(run.offset), run.stride, run)
        };
        packed = packed.wrapping_add(run.size());
    }
}

/// # Safety
///
/// Each of the run's blocks is readable on one side and writable on the other.
#[inline]
unsafe fn strided(from: *const u8, from_stride: isize, to: *mut u8, to_stride: isize, run: Run) {
    // A constant length turns each copy into one or two moves.
    macro_rules! blocks_of {
        ($len:expr) => {
            for i in 0..run.count as isize {
                let (from, to) =
                    (from.wrapping_offset(i * from_stride), to.wrapping_offset(i * to_stride));
                // SAFETY: the caller's promise.
                unsafe { ptr::copy(from, to, $len) };
            }
        };
    }
    match run.len {
        1 => blocks_of!(1),
        2 => blocks_of!(2),
        4 => blocks_of!(4),
        8 => blocks_of!(8),
        16 => blocks_of!(16),
        32 => blocks_of!(32),
        len => blocks_of!(len),
    }
}

impl Buffer<'_> {
    /// The data, packed.
    ///
    /// # Safety
    ///
    /// The buffer is readable.
    pub unsafe fn pack(&self) -> Result<Vec<u8>> {
        let mut packed = crate::memory::zeroed_bytes(self.size()?)?;
        // SAFETY: the caller's promise, and `packed` has the buffer's size.
        unsafe { gather(self.address, self.cursor().take(packed.len()), packed.as_mut_ptr()) };
        Ok(packed)
    }

    /// Fills the buffer, from its start, with as much of `packed` as fits.
    ///
    /// # Safety
    ///
    /// The buffer is writable, and [`size`](Self::size) accepts it.
    pub unsafe fn unpack(&self, packed: &[u8]) {
        // SAFETY: the caller's promise, and the runs take no more than `packed` has.
        unsafe { scatter(packed.as_ptr(), self.address, self.cursor().take(packed.len())) };
    }

    /// Copies the first `size` bytes of the data to `to`.
    ///
    /// # Safety
    ///
    /// This buffer is readable and `to` is writable, and both have at least `size` bytes.
    pub unsafe fn copy_to(&self, to: Buffer<'_>, size: usize) {
        // SAFETY: the caller's promise. The stage is written before it is read.
        unsafe {
            match (self.block(), to.block()) {
                (Some(from), Some(to)) => copy_bytes(from, to, size),
                (Some(from), None) => scatter(from, to.address, to.cursor().take(size)),
                (None, Some(to)) => gather(self.address, self.cursor().take(size), to),
                (None, None) => {
                    let mut stage = MaybeUninit::<[u8; STAGE]>::uninit();
                    let stage = stage.as_mut_ptr().cast();
                    let (mut source, mut destination) = (self.cursor(), to.cursor());
                    for done in (0..size).step_by(STAGE) {
                        let step = STAGE.min(size - done);
                        gather(self.address, source.take(step), stage);
                        scatter(stage, to.address, destination.take(step));
                    }
                }
            }
        }
    }
}
