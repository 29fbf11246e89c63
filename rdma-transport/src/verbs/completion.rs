//! Completion queues, and the channel on which they wake a sleeper.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::bindings::*;
use super::{Device, made, status};

pub struct Channel {
    device: Arc<Device>,
    channel: NonNull<ibv_comp_channel>,
}

// SAFETY: libibverbs lets any thread use a channel.
unsafe impl Send for Channel {}
// SAFETY: as for `Send`, and at the same time too.
unsafe impl Sync for Channel {}

impl Channel {
    pub fn new(device: &Arc<Device>) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let channel =
            made(unsafe { (device.library.ibv_create_comp_channel)(device.context.as_ptr()) })?;
        let channel = Self { device: device.clone(), channel };
        rustix::io::ioctl_fionbio(channel.events(), true)?;
        Ok(Arc::new(channel))
    }

    /// Readable while a notification waits.
    pub fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    /// Takes and acknowledges every notification.
    pub fn clear(&self) {
        let library = self.device.library;
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the outputs are writable, and a queue lives until its events are acknowledged.
        unsafe {
            while (library.ibv_get_cq_event)(self.channel.as_ptr(), &mut queue, &mut context) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the channel's queues held it alive, so they are gone.
        unsafe { (self.device.library.ibv_destroy_comp_channel)(self.channel.as_ptr()) };
    }
}

pub struct CompletionQueue {
    channel: Arc<Channel>,
    pub(super) queue: NonNull<ibv_cq>,
}

// SAFETY: libibverbs lets any thread use a completion queue.
unsafe impl Send for CompletionQueue {}
// SAFETY: as for `Send`, and at the same time too.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    pub fn new(channel: &Arc<Channel>, entries: usize) -> io::Result<Arc<Self>> {
        let Device { library, context, .. } = &*channel.device;
        let (entries, events) = (entries as _, channel.channel.as_ptr());
        // SAFETY: the context is open, and the channel is its own.
        let queue = made(unsafe {
            (library.ibv_create_cq)(context.as_ptr(), entries, ptr::null_mut(), events, 0)
        })?;
        Ok(Arc::new(Self { channel: channel.clone(), queue }))
    }

    pub(super) fn device(&self) -> &Arc<Device> {
        &self.channel.device
    }

    /// Appends at most `limit` completions to `found`.
    #[inline]
    pub fn poll(&self, found: &mut Vec<ibv_wc>, limit: usize) -> io::Result<()> {
        let poll = self.device().ops().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        found.reserve(limit);
        let spare = found.spare_capacity_mut().as_mut_ptr().cast();
        // SAFETY: there is room for `limit` completions.
        let count = unsafe { poll(self.queue.as_ptr(), limit as _, spare) };
        let count = usize::try_from(count).map_err(|_| io::ErrorKind::InvalidData)?;
        for index in 0..count {
            // A provider writes only the fields that apply, so take only those that are read.
            // SAFETY: every completion has an id, a status and a queue pair, and a receive that
            // succeeded has a length.
            unsafe {
                let entry: *mut ibv_wc = spare.add(index);
                let (wr_id, status, qp_num) = ((*entry).wr_id, (*entry).status, (*entry).qp_num);
                let received = status == IBV_WC_SUCCESS && (*entry).opcode == IBV_WC_RECV;
                let byte_len = if received { (*entry).byte_len } else { 0 };
                entry.write(ibv_wc { wr_id, status, qp_num, byte_len, ..Default::default() });
            }
        }
        // SAFETY: the new entries were just written.
        unsafe { found.set_len(found.len() + count) };
        Ok(())
    }

    /// Makes the next completion notify the channel.
    pub fn notify(&self) -> io::Result<()> {
        let notify = self.device().ops().req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue is live.
        status(unsafe { notify(self.queue.as_ptr(), 0) })
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it alive, so they are gone, and every event that was taken
        // has been acknowledged.
        unsafe { (self.device().library.ibv_destroy_cq)(self.queue.as_ptr()) };
    }
}

/// Why a request failed, in the user's terms.
pub fn describe_status(status: ibv_wc_status) -> String {
    let cause = match status {
        IBV_WC_RETRY_EXC_ERR => "the peer's port stopped answering",
        IBV_WC_RNR_RETRY_EXC_ERR => "the peer had no room for a message",
        IBV_WC_REM_ACCESS_ERR => "the peer's device refused a stale key or a bad range",
        IBV_WC_REM_INV_REQ_ERR | IBV_WC_REM_OP_ERR => "the peer's device refused a request",
        IBV_WC_LOC_PROT_ERR | IBV_WC_LOC_ACCESS_ERR => "the device cannot reach a local buffer",
        IBV_WC_WR_FLUSH_ERR => "the queue pair went into error",
        _ => "a request failed",
    };
    format!("{cause} (verbs status {status})")
}

/// Whether the request would fail in the same way on a new connection. An "invalid request" may be only
/// a packet that is out of sequence, and soft-RoCE reports one now and then after a loss.
pub fn is_final(status: ibv_wc_status) -> bool {
    matches!(
        status,
        IBV_WC_REM_ACCESS_ERR | IBV_WC_LOC_PROT_ERR | IBV_WC_LOC_ACCESS_ERR | IBV_WC_LOC_LEN_ERR
    )
}
