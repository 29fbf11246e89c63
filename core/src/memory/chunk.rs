//! One memfd of the pool.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::io::retry_on_intr;

use super::Mapping;
use super::available::available_bytes;
use crate::fork::withhold;
use crate::{Result, ensure, error};

/// Ranks on one host allocate at the same time, so what is left is checked again after each step.
const COMMIT_STEP: usize = 64 << 20;

/// A memfd whose pages all exist, so that touching one can never raise SIGBUS.
pub(super) struct Chunk {
    pub file: OwnedFd,
    pub mapping: Mapping,
}

impl Chunk {
    /// At least `len` zeroed bytes, on huge pages if that is asked and possible.
    pub fn new(len: usize, huge_page: Option<usize>) -> Result<Self> {
        let Some(page) = huge_page else { return Self::ordinary(len) };
        Self::huge(len, page).or_else(|cause| {
            tracing::debug!(%cause, page, "no reserved huge pages; asking for transparent ones");
            Self::ordinary(len).inspect(|chunk| chunk.mapping.prefer_huge_pages())
        })
    }

    fn ordinary(len: usize) -> Result<Self> {
        let len = len.next_multiple_of(rustix::param::page_size());
        let failed = |cause: io::Error| error!(NoMem, "cannot allocate {len} bytes: {cause}");
        let file = memfd_create("farwin", MemfdFlags::CLOEXEC)
            .map(withhold)
            .map_err(|e| failed(e.into()))?;
        for done in (0..len).step_by(COMMIT_STEP) {
            let available = available_bytes().saturating_add(done as u64);
            ensure!(
                len as u64 <= available,
                NoMem,
                "cannot allocate {len} bytes: the system and this process's cgroup have {available} left"
            );
            commit(&file, done, COMMIT_STEP.min(len - done)).map_err(failed)?;
        }
        Ok(Self { mapping: Mapping::new(&file).map_err(failed)?, file })
    }

    fn huge(len: usize, page: usize) -> io::Result<Self> {
        let size_flag = MemfdFlags::from_bits_retain(page.ilog2() << libc::MFD_HUGE_SHIFT);
        let file = memfd_create("farwin", MemfdFlags::CLOEXEC | MemfdFlags::HUGETLB | size_flag)
            .map(withhold)?;
        commit(&file, 0, len.next_multiple_of(page))?;
        Ok(Self { mapping: Mapping::new(&file)?, file })
    }

    /// Gives the pages back now, although neighbours may keep the file mapped for a while.
    pub fn discard(self) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(&self.file, flags, 0, self.mapping.span().len as u64);
    }
}

/// An interrupted `fallocate` undoes its work, so the pieces are small enough to finish between
/// a profiler's signals.
fn commit(file: &OwnedFd, offset: usize, len: usize) -> io::Result<()> {
    const PIECE: usize = 2 << 20;
    for done in (0..len).step_by(PIECE) {
        let (start, piece) = ((offset + done) as u64, PIECE.min(len - done) as u64);
        retry_on_intr(|| fallocate(file, FallocateFlags::empty(), start, piece))?;
    }
    Ok(())
}
