//! Cross-memory attach: the kernel copies between this process and another.

use std::io;

use farwin_engine::transport::{Direction, Span};

/// A process whose memory this one may read and write.
#[derive(Clone, Copy)]
pub struct Process(libc::pid_t);

/// `process_vm_readv` or `process_vm_writev`.
type Call = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> libc::ssize_t;

impl Process {
    /// The process `pid`, if it has `secret` at `address`. In another PID namespace the same
    /// number is some other process.
    pub fn holding(pid: libc::pid_t, address: u64, secret: &[u8]) -> io::Result<Self> {
        let mut found = vec![0; secret.len()];
        // SAFETY: the span is the vector.
        unsafe { Self(pid).read(Span { start: found.as_mut_ptr(), len: found.len() }, address) }?;
        match found == secret {
            true => Ok(Self(pid)),
            false => Err(io::Error::other("its process id means another process here")),
        }
    }

    /// # Safety
    ///
    /// `destination` is writable.
    pub unsafe fn read(self, destination: Span, address: u64) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(libc::process_vm_readv, destination, address) }
    }

    pub fn write(self, source: Span, address: u64) -> io::Result<()> {
        // SAFETY: the kernel only reads this process, and checks the addresses.
        unsafe { self.copy(libc::process_vm_writev, source, address) }
    }

    /// Makes one call, which goes through the vectors in order, and says how many bytes it has moved.
    ///
    /// # Safety
    ///
    /// `here` is writable, if the direction is `Read`.
    pub unsafe fn copy_vectors(
        self,
        direction: Direction,
        here: &[libc::iovec],
        there: &[libc::iovec],
    ) -> io::Result<usize> {
        let call: Call = match direction {
            Direction::Write => libc::process_vm_writev,
            Direction::Read => libc::process_vm_readv,
        };
        // SAFETY: the caller's promise, and each list has its length.
        let moved = unsafe {
            call(self.0, here.as_ptr(), here.len() as _, there.as_ptr(), there.len() as _, 0)
        };
        usize::try_from(moved).map_err(|_| io::Error::last_os_error())
    }

    /// # Safety
    ///
    /// `local` is writable, if `call` writes it.
    unsafe fn copy(self, call: Call, mut local: Span, mut address: u64) -> io::Result<()> {
        // One call moves at most 2 GiB.
        while local.len > 0 {
            let here = libc::iovec { iov_base: local.start.cast(), iov_len: local.len };
            let there = libc::iovec { iov_base: address as *mut _, iov_len: local.len };
            // SAFETY: the caller's promise, and each list has its one entry.
            let moved = unsafe { call(self.0, &here, 1, &there, 1, 0) };
            if moved <= 0 {
                return Err(io::Error::last_os_error());
            }
            local = local.after(moved as usize);
            address += moved as u64;
        }
        Ok(())
    }
}
