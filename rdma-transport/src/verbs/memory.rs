//! Memory that the device may touch.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{fs, io};

use farwin_engine::transport::Span;
use farwin_engine::{Error, Result, error};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

use super::bindings::*;
use super::{Device, made};

pub struct Registration {
    device: Arc<Device>,
    region: NonNull<ibv_mr>,
    pub local_key: u32,
    pub remote_key: u32,
}

// SAFETY: any thread may deregister a region.
unsafe impl Send for Registration {}

impl Registration {
    /// # Safety
    ///
    /// `memory` stays mapped, and may be touched as `access` allows, until this is dropped.
    pub unsafe fn new(
        device: &Arc<Device>,
        memory: Span,
        access: ibv_access_flags,
    ) -> Result<Self> {
        let (domain, start) = (device.domain.as_ptr(), memory.start.cast());
        // Only this form takes the optional flags, which a device may ignore.
        let register = device.library.ibv_reg_mr_iova2;
        // SAFETY: the caller vouches for the memory.
        let region = made(unsafe { register(domain, start, memory.len, start as u64, access) })
            .map_err(|cause| refusal(&device.name, memory.len, &cause))?;
        // SAFETY: the region was just made.
        let ibv_mr { lkey, rkey, .. } = unsafe { region.read() };
        Ok(Self { device: device.clone(), region, local_key: lkey, remote_key: rkey })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the region is live, and is not used again.
        unsafe { (self.device.library.ibv_dereg_mr)(self.region.as_ptr()) };
    }
}

/// The kernel answers a breach of the locked-memory limit with a bare error number.
fn refusal(device: &str, len: usize, cause: &io::Error) -> Error {
    let need = len.div_ceil(1024);
    match (cause.raw_os_error(), getrlimit(Resource::Memlock).current) {
        (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => error!(
            NoMem,
            "{device} cannot register memory: the locked-memory limit is {} KiB, and {need} KiB \
             are needed beside the {} KiB in use; raise it with `ulimit -l unlimited`, memlock in \
             /etc/security/limits.conf, or `--ulimit memlock=-1` for a container",
            limit / 1024,
            pinned_kib().unwrap_or(0),
        ),
        (Some(libc::EFAULT), _) => {
            error!(
                Arg,
                "{device} cannot register {need} KiB of memory, which is read-only or not mapped"
            )
        }
        _ => error!(NoMem, "{device} cannot register {need} KiB of memory: {cause}"),
    }
}

fn pinned_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:"))?;
    line.split_whitespace().next()?.parse().ok()
}

/// Registered memory of the transport's own. It is whole pages, so that protecting it from fork
/// affects nothing else.
pub struct Buffer {
    // Declared first, so that it ends before the pages do.
    pub registration: Registration,
    pages: Pages,
}

impl Buffer {
    pub fn new(device: &Arc<Device>, len: usize, access: ibv_access_flags) -> Result<Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len, protection, MapFlags::PRIVATE) }
            .map_err(|cause| error!(NoMem, "cannot map {len} bytes of RDMA buffers: {cause}"))?;
        let pages = Pages(Span { start: start.cast(), len });
        // SAFETY: the pages outlive the registration.
        let registration = unsafe { Registration::new(device, pages.0, access) }?;
        Ok(Self { registration, pages })
    }

    /// The address of a byte of the buffer.
    pub fn at(&self, offset: usize) -> *mut u8 {
        debug_assert!(offset < self.pages.0.len);
        self.pages.0.start.wrapping_add(offset)
    }

    /// Part of the buffer, as a request names it.
    pub fn piece(&self, offset: usize, len: usize) -> ibv_sge {
        debug_assert!(offset + len <= self.pages.0.len);
        ibv_sge {
            addr: self.at(offset) as u64,
            length: len as u32,
            lkey: self.registration.local_key,
        }
    }
}

struct Pages(Span);

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        _ = unsafe { munmap(self.0.start.cast(), self.0.len) };
    }
}
