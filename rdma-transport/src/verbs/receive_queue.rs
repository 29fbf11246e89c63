//! A shared receive queue, from which all the queue pairs of a port take their buffers.

use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::bindings::*;
use super::{Device, made, status};

pub struct ReceiveQueue {
    device: Arc<Device>,
    pub(super) queue: NonNull<ibv_srq>,
}

// SAFETY: libibverbs lets any thread use a shared receive queue.
unsafe impl Send for ReceiveQueue {}
// SAFETY: as for `Send`, and at the same time too.
unsafe impl Sync for ReceiveQueue {}

impl ReceiveQueue {
    pub fn new(device: &Arc<Device>, entries: usize) -> io::Result<Arc<Self>> {
        let attr = ibv_srq_attr { max_wr: entries as u32, max_sge: 1, srq_limit: 0 };
        let mut request = ibv_srq_init_attr { attr, ..Default::default() };
        // SAFETY: the domain is live.
        let queue =
            made(unsafe { (device.library.ibv_create_srq)(device.domain.as_ptr(), &mut request) })?;
        Ok(Arc::new(Self { device: device.clone(), queue }))
    }

    /// # Safety
    ///
    /// The device may write to `into` until the request has completed or this is dropped.
    pub unsafe fn post(&self, wr_id: u64, mut into: ibv_sge) -> io::Result<()> {
        let post = self.device.ops().post_srq_recv.ok_or(io::ErrorKind::Unsupported)?;
        let mut request =
            ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list: &mut into, num_sge: 1 };
        // SAFETY: the caller vouches for the memory.
        status(unsafe { post(self.queue.as_ptr(), &mut request, &mut ptr::null_mut()) })
    }
}

impl Drop for ReceiveQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it alive, so they are gone.
        unsafe { (self.device.library.ibv_destroy_srq)(self.queue.as_ptr()) };
    }
}
