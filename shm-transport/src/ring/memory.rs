//! The file that holds a ring.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
pub use std::sync::atomic::{AtomicU32, fence};

use farwin_engine::memory::Mapping;
use rustix::fs::{
    MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, ftruncate, memfd_create,
};

pub const RECORD_LIMIT: usize = (16 << 10) - LINE + WORD;
pub const CAPACITY: usize = FILE_LEN - size_of::<Shared>();
pub const LINE: usize = 64;
pub const WORD: usize = size_of::<u64>();
/// The reader reports its position only this often. A full ring holds several times as much.
pub const REPORT_PERIOD: u64 = 16 << 10;

const FILE_LEN: usize = 120 << 10;

/// Far enough from its neighbours that the prefetcher leaves them alone.
#[repr(align(128))]
struct Apart<T>(T);

#[repr(C)]
struct Shared {
    reported: Apart<AtomicU64>,
    reader_sleeps: Apart<AtomicU32>,
    writer_sleeps: Apart<AtomicU32>,
    reader_waits: Apart<AtomicU32>,
}

pub struct Ring(Mapping);

impl Ring {
    /// An empty ring, and the file from which its other end is mapped.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let file = memfd_create("farwin-ring", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, FILE_LEN as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&file)?, file))
    }

    pub fn map(file: &OwnedFd) -> io::Result<Self> {
        // Otherwise whoever made the file could turn the next look at the ring into a SIGBUS.
        if !fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(io::Error::other("it is not sealed against shrinking"));
        }
        let mapping = Mapping::new(file)?;
        match mapping.span().len {
            FILE_LEN => Ok(Self(mapping)),
            len => Err(io::Error::other(format!("a ring has {len} bytes, not {FILE_LEN}"))),
        }
    }

    /// The reader's position, as it last reported it.
    #[inline]
    pub fn reported(&self) -> &AtomicU64 {
        &self.shared().reported.0
    }

    #[inline]
    pub fn reader_sleeps(&self) -> &AtomicU32 {
        &self.shared().reader_sleeps.0
    }

    #[inline]
    pub fn writer_sleeps(&self) -> &AtomicU32 {
        &self.shared().writer_sleeps.0
    }

    #[inline]
    pub fn reader_waits(&self) -> &AtomicU32 {
        &self.shared().reader_waits.0
    }

    #[inline]
    pub fn length(&self, position: u64) -> &AtomicU64 {
        // SAFETY: positions are multiples of a line, so the word is aligned and in the mapping.
        unsafe { &*self.record(position).cast() }
    }

    /// # Safety
    ///
    /// The record at `position` ends within the ring, and the reader leaves it alone.
    #[inline]
    pub unsafe fn write(&self, position: u64, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        // SAFETY: the caller's promise.
        fill(unsafe { std::slice::from_raw_parts_mut(self.record(position).add(WORD), len) });
    }

    /// # Safety
    ///
    /// The record at `position` ends within the ring, and the writer leaves it alone.
    #[inline]
    pub unsafe fn read<T>(&self, position: u64, len: usize, deliver: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: the caller's promise.
        deliver(unsafe { std::slice::from_raw_parts(self.record(position).add(WORD), len) })
    }

    #[inline]
    fn shared(&self) -> &Shared {
        // SAFETY: the mapping is page-aligned and long enough, and any bytes are valid atomics.
        unsafe { &*self.0.span().start.cast() }
    }

    #[inline]
    fn record(&self, position: u64) -> *mut u8 {
        self.0.span().start.wrapping_add(size_of::<Shared>() + offset(position))
    }
}

#[inline]
pub fn offset(position: u64) -> usize {
    (position % CAPACITY as u64) as usize
}
