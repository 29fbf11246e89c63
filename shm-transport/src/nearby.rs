//! The two ways in which a guest copies to and from a neighbour's named window by itself.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{Ordering::SeqCst, fence};

use farwin_engine::blocks::{Block, Nearby};
use farwin_engine::datatype::copy_bytes;
use farwin_engine::memory::Mapping;
use farwin_engine::transport::Direction;
use farwin_engine::{Result, error};
use rustix::fs::{SealFlags, fcntl_get_seals};

use crate::cross_memory::Process;
use crate::gate::SECRET_OFFSET;

/// A window whose file is mapped here.
pub struct Mapped(Mapping);

/// A window in the private memory of its owner, which the kernel copies.
pub struct Across {
    owner: Process,
    start: u64,
    gate: u64,
}

impl Mapped {
    /// The window is the first `len` bytes of `file`.
    pub fn new(file: &OwnedFd, len: usize, is_writable: bool) -> io::Result<Self> {
        // Otherwise its owner could turn the next copy into a SIGBUS.
        if !fcntl_get_seals(file)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("it is not sealed against shrinking"));
        }
        let mapping = Mapping::with_access(file, is_writable)?;
        match mapping.span().len >= len {
            true => Ok(Self(mapping)),
            false => Err(io::Error::other("it is shorter than the window")),
        }
    }
}

impl Nearby for Mapped {
    fn most_blocks(&self) -> usize {
        usize::MAX
    }

    unsafe fn copy(&self, direction: Direction, local: *mut u8, blocks: &[Block]) -> Result<()> {
        fence(SeqCst);
        for block in blocks {
            let here = local.wrapping_add(block.local);
            let there = self.0.span().start.wrapping_add(block.remote);
            // SAFETY: the caller's promise, and the mapping has the whole window.
            unsafe {
                match direction {
                    Direction::Write => copy_bytes(here, there, block.len),
                    Direction::Read => copy_bytes(there, here, block.len),
                }
            }
        }
        fence(SeqCst);
        Ok(())
    }
}

impl Across {
    /// The window at `start` in process `pid`, if that has a [gate](crate::Gate) with this secret, and the
    /// system lets this process reach it.
    pub fn new(pid: u32, start: u64, gate: u64, secret: &[u8]) -> io::Result<Self> {
        let owner = Process::holding(pid as i32, gate.wrapping_add(SECRET_OFFSET as u64), secret)?;
        Ok(Self { owner, start, gate })
    }
}

impl Nearby for Across {
    fn most_blocks(&self) -> usize {
        libc::UIO_MAXIOV as usize - 1
    }

    unsafe fn copy(&self, direction: Direction, local: *mut u8, blocks: &[Block]) -> Result<()> {
        let vector = |start: *mut u8, iov_len| libc::iovec { iov_base: start.cast(), iov_len };
        let far = |address: u64| std::ptr::without_provenance_mut(address as usize);
        let (mut toll, mut vectors) = (0u8, Vec::with_capacity(2 * (blocks.len() + 1)));
        vectors.push(vector(&raw mut toll, 1));
        vectors.extend(blocks.iter().map(|it| vector(local.wrapping_add(it.local), it.len)));
        vectors.push(vector(far(self.gate), 1));
        let start = far(self.start);
        vectors.extend(blocks.iter().map(|it| vector(start.wrapping_add(it.remote), it.len)));
        let (here, there) = vectors.split_at(blocks.len() + 1);
        // SAFETY: the caller's promise, and `toll` outlives the call.
        match unsafe { self.owner.copy_vectors(direction, here, there) } {
            Ok(moved) if moved == here.iter().map(|it| it.iov_len).sum() => Ok(()),
            Ok(_) => {
                Err(error!(Buffer, "the kernel cannot copy a block: a side is not ordinary memory"))
            }
            Err(cause) => Err(match cause.raw_os_error() {
                Some(libc::EFAULT) => error!(ProcAborted, "its owner no longer serves this guest"),
                Some(libc::ESRCH) => error!(ProcAborted, "its owner's process has ended"),
                _ => error!(Other, "the memory of the window's owner cannot be reached: {cause}"),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use farwin_engine::ErrorClass;
    use farwin_engine::memory::Shareable;

    use super::*;
    use crate::{Gate, Letterbox};

    const SWAPPED: [Block; 2] =
        [Block { local: 0, remote: 2, len: 2 }, Block { local: 2, remote: 0, len: 2 }];

    #[test]
    fn no_copy_passes_a_gate_that_has_closed() {
        let (gate, mut window, mut local) = (Gate::open().unwrap(), *b"....", *b"abcd");
        let (pid, start) = (std::process::id(), window.as_mut_ptr().expose_provenance() as u64);
        assert!(Across::new(pid, start, gate.address(), &[0; 16]).is_err());
        let across = Across::new(pid, start, gate.address(), &gate.secret()).unwrap();
        // SAFETY: the blocks lie in both arrays.
        let copy = |direction, local: &mut [u8; 4]| unsafe {
            across.copy(direction, local.as_mut_ptr(), &SWAPPED)
        };
        copy(Direction::Write, &mut local).unwrap();
        drop(gate);
        let (_next, mut late) = (Gate::open().unwrap(), *b"late");
        for direction in [Direction::Write, Direction::Read] {
            assert_eq!(copy(direction, &mut late).unwrap_err().class(), ErrorClass::ProcAborted);
        }
        assert_eq!((&window, &late), (b"cdab", b"late"));
    }

    #[test]
    fn the_file_of_a_read_only_window_can_be_mapped_only_to_read() {
        let (memory, letterbox) = (Shareable::new(4).unwrap(), Letterbox::open().unwrap());
        // SAFETY: it has four bytes.
        unsafe { memory.span().start.cast::<[u8; 4]>().write(*b"abcd") };
        Letterbox::deliver(letterbox.address(), memory.lend(false).unwrap().as_fd()).unwrap();
        let (file, mut local) = (letterbox.collect().unwrap(), [0; 4]);
        assert!(
            Mapped::new(&file, 4, true).is_err() && Mapped::new(&file, 1 << 20, false).is_err()
        );
        let mapped = Mapped::new(&file, 4, false).unwrap();
        // SAFETY: the blocks lie in both.
        unsafe { mapped.copy(Direction::Read, local.as_mut_ptr(), &SWAPPED) }.unwrap();
        assert_eq!(&local, b"cdab");
    }
}
