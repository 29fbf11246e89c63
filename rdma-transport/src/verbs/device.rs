//! An open device and its protection domain.

use std::ffi::CStr;
use std::io;
use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use farwin_engine::{Result, error};

use super::bindings::*;
use super::{made, status};

/// What an asynchronous event says.
pub enum Fault {
    /// The queue pair with this number has failed.
    QueuePair(u32),
    /// It has refused its peer access to some memory.
    Refused(u32),
    /// It is in error, and has returned the last buffer that it took from the shared receive queue.
    Drained(u32),
    /// The port with this number is down.
    Port(u8),
    /// A port is up again, or its addresses have changed.
    Addresses,
    /// The device has failed or has been removed, for good.
    Device,
}

pub struct Device {
    pub(super) library: &'static Library,
    pub(super) context: NonNull<ibv_context>,
    pub(super) domain: NonNull<ibv_pd>,
    pub name: String,
    pub attributes: ibv_device_attr,
    is_dead: AtomicBool,
}

// SAFETY: libibverbs lets any thread use a context and a protection domain.
unsafe impl Send for Device {}
// SAFETY: as for `Send`, and at the same time too.
unsafe impl Sync for Device {}

impl Device {
    /// Opens each device whose name is `wanted`, or says why it cannot be used.
    pub fn open_all(
        library: &'static Library,
        mut wanted: impl FnMut(&str) -> bool,
    ) -> Vec<Result<Arc<Self>>> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        let Ok(list) = made(unsafe { (library.ibv_get_device_list)(&mut count) }) else {
            // The kernel has no RDMA support.
            return Vec::new();
        };
        let mut devices = Vec::new();
        for index in 0..count as usize {
            // SAFETY: the list holds `count` devices, whose names end with a null.
            let (device, name) = unsafe {
                let device = list.add(index).read();
                (device, CStr::from_ptr((*device).name.as_ptr()).to_string_lossy())
            };
            if wanted(&name) {
                // SAFETY: the list has not been freed.
                devices.push(unsafe { Self::open(library, device, &name) });
            }
        }
        // SAFETY: the list is not used again, and open devices outlive it.
        unsafe { (library.ibv_free_device_list)(list.as_ptr()) };
        devices
    }

    /// # Safety
    ///
    /// `device` comes from a list of `library` that has not been freed.
    unsafe fn open(
        library: &'static Library,
        device: *mut ibv_device,
        name: &str,
    ) -> Result<Arc<Self>> {
        let failed = |cause: io::Error| {
            error!(Other, "{name} cannot be opened ({cause}): check access to /dev/infiniband")
        };
        // SAFETY: the caller vouches for `device`. Each later object is checked as it is made.
        let device = unsafe {
            if (*device).transport_type != IBV_TRANSPORT_IB {
                return Err(error!(Other, "{name} is neither InfiniBand nor RoCE"));
            }
            let context = made((library.ibv_open_device)(device)).map_err(failed)?;
            let mut attributes = ibv_device_attr::default();
            let domain = status((library.ibv_query_device)(context.as_ptr(), &mut attributes))
                .and_then(|()| made((library.ibv_alloc_pd)(context.as_ptr())))
                .inspect_err(|_| _ = (library.ibv_close_device)(context.as_ptr()))
                .map_err(failed)?;
            Self {
                library,
                context,
                domain,
                name: name.to_owned(),
                attributes,
                is_dead: false.into(),
            }
        };
        rustix::io::ioctl_fionbio(device.events(), true).map_err(|cause| failed(cause.into()))?;
        // SAFETY: the descriptor is open for as long as the context is.
        farwin_engine::fork::withhold(unsafe {
            BorrowedFd::borrow_raw((*device.context.as_ptr()).cmd_fd)
        });
        Ok(Arc::new(device))
    }

    pub fn port(&self, port: u8) -> io::Result<ibv_port_attr> {
        let mut attributes = ibv_port_attr::default();
        let out = (&raw mut attributes).cast();
        // SAFETY: the exported function fills a prefix of `ibv_port_attr`.
        status(unsafe { (self.library.ibv_query_port)(self.context.as_ptr(), port, out) })?;
        Ok(attributes)
    }

    /// An entry of a port's GID table and its type, unless the table has a gap there.
    pub fn gid(&self, port: u8, index: u32) -> Option<(Ipv6Addr, ibv_gid_type)> {
        let mut entry = ibv_gid_entry::default();
        let (context, size) = (self.context.as_ptr(), size_of_val(&entry));
        // SAFETY: `entry` is writable for `size` bytes, and any bytes are a valid GID.
        unsafe {
            let code =
                (self.library._ibv_query_gid_ex)(context, port.into(), index, &mut entry, 0, size);
            (code == 0).then(|| (entry.gid.raw.into(), entry.gid_type))
        }
    }

    /// An entry of a port's partition table.
    pub fn partition_key(&self, port: u8, index: u16) -> Option<u16> {
        let mut key = 0;
        // SAFETY: `key` is writable.
        let code = unsafe {
            (self.library.ibv_query_pkey)(self.context.as_ptr(), port, index.into(), &mut key)
        };
        (code == 0).then_some(u16::from_be(key))
    }

    /// Whether an event has said so. Nothing works on it again.
    pub fn is_dead(&self) -> bool {
        self.is_dead.load(Relaxed)
    }

    /// Readable while an asynchronous event waits.
    pub fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context is.
        unsafe { BorrowedFd::borrow_raw((*self.context.as_ptr()).async_fd) }
    }

    /// Takes asynchronous events until one matters, or none is left.
    pub fn next_fault(&self) -> Option<Fault> {
        while !self.is_dead() {
            let mut event = ibv_async_event::default();
            // SAFETY: `event` is writable.
            if unsafe { (self.library.ibv_get_async_event)(self.context.as_ptr(), &mut event) } != 0
            {
                // The descriptor of a device that has been removed is readable for ever, with this error.
                let is_removed = io::Error::last_os_error().raw_os_error() == Some(libc::EIO);
                self.is_dead.fetch_or(is_removed, Relaxed);
                return is_removed.then_some(Fault::Device);
            }
            // SAFETY: called only for events about a queue pair, which lives until the
            // acknowledgement below.
            let queue_pair = || unsafe { (*event.element.qp).qp_num };
            let fault = match event.event_type {
                IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR => Some(Fault::QueuePair(queue_pair())),
                IBV_EVENT_QP_ACCESS_ERR => Some(Fault::Refused(queue_pair())),
                IBV_EVENT_QP_LAST_WQE_REACHED => Some(Fault::Drained(queue_pair())),
                // SAFETY: an event about a port has its number.
                IBV_EVENT_PORT_ERR => Some(Fault::Port(unsafe { event.element.port_num } as u8)),
                IBV_EVENT_PORT_ACTIVE | IBV_EVENT_GID_CHANGE => Some(Fault::Addresses),
                IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR | IBV_EVENT_DEVICE_FATAL => {
                    Some(Fault::Device)
                }
                _ => None,
            };
            self.is_dead.fetch_or(matches!(fault, Some(Fault::Device)), Relaxed);
            tracing::debug!(device = self.name, event = event.event_type, "asynchronous event");
            // SAFETY: the event was just taken, and is acknowledged once.
            unsafe { (self.library.ibv_ack_async_event)(&mut event) };
            if fault.is_some() {
                return fault;
            }
        }
        None
    }

    /// The calls that `verbs.h` makes inline. Every provider fills them in.
    pub(super) fn ops(&self) -> &ibv_context_ops {
        // SAFETY: the table does not change while the context is open.
        unsafe { &(*self.context.as_ptr()).ops }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: everything made from the device held it alive, so all of that is gone.
        unsafe {
            (self.library.ibv_dealloc_pd)(self.domain.as_ptr());
            (self.library.ibv_close_device)(self.context.as_ptr());
        }
    }
}
