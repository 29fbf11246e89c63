//! Shared mappings of memfds.

use std::io;
use std::os::fd::AsFd;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::transport::Span;

/// A whole file, mapped shared until this is dropped. A forked child does not get it.
#[derive(Debug)]
pub struct Mapping(Span);

impl Mapping {
    /// Maps all of `file`.
    pub fn new(file: impl AsFd) -> io::Result<Self> {
        let len = rustix::fs::fstat(&file)?.st_size as usize;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let start =
            unsafe { mm::mmap(std::ptr::null_mut(), len, access, MapFlags::SHARED, &file, 0) }?;
        let mapping = Self(Span { start: start.cast(), len });
        // SAFETY: the range is the new mapping, and the advice does not change its contents.
        unsafe { mm::madvise(start, len, Advice::LinuxDontFork) }?;
        Ok(mapping)
    }

    /// The mapped bytes.
    #[inline]
    pub fn span(&self) -> Span {
        self.0
    }

    /// Asks for transparent huge pages, which the system is free to refuse.
    pub(super) fn prefer_huge_pages(&self) {
        // SAFETY: the range is this mapping, and the advice does not change its contents.
        let _ = unsafe { mm::madvise(self.0.start.cast(), self.0.len, Advice::LinuxHugepage) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and whoever uses it keeps this value alive.
        let _ = unsafe { mm::munmap(self.0.start.cast(), self.0.len) };
    }
}
