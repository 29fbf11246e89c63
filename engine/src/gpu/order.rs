//! Starting a transfer after the work that the program has queued.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUevent, CUevent_flags};

use super::Gpu;
use super::driver::{call, is_ready};
use crate::Result;

/// One of the program's CUDA streams. The default is the legacy default stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CudaStream(usize);

/// A point in a stream.
pub struct Event(CUevent, &'static Gpu);

// SAFETY: the driver lets any thread use an event.
unsafe impl Send for Event {}
// SAFETY: as for `Send`.
unsafe impl Sync for Event {}

impl CudaStream {
    /// The legacy default stream.
    pub const DEFAULT: Self = Self(0);

    /// From a `cudaStream_t` or a `CUstream`.
    ///
    /// # Safety
    ///
    /// The stream exists during each call that is given this.
    pub unsafe fn new(stream: *mut c_void) -> Self {
        Self(stream.expose_provenance())
    }

    /// The end of what is queued so far, unless all of that has finished.
    #[doc(hidden)]
    pub fn mark(self, gpu: &'static Gpu) -> Result<Option<Event>> {
        const UNTIMED: u32 = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        let (_current, mut event) = (gpu.enter()?, null_mut());
        let stream = std::ptr::with_exposed_provenance_mut(self.0);
        // SAFETY: the promise made to `new`.
        unsafe {
            if is_ready("cuStreamQuery", sys::cuStreamQuery(stream))? {
                return Ok(None);
            }
            call!(cuEventCreate(&raw mut event, UNTIMED))?;
            let event = Event(event, gpu);
            call!(cuEventRecord(event.0, stream)).map(|()| Some(event))
        }
    }
}

impl Event {
    pub fn has_passed(&self) -> Result<bool> {
        let _current = self.1.enter()?;
        // SAFETY: this owns the event.
        is_ready("cuEventQuery", unsafe { sys::cuEventQuery(self.0) })
    }

    pub fn wait(self) -> Result<()> {
        let _current = self.1.enter()?;
        // SAFETY: this owns the event.
        unsafe { call!(cuEventSynchronize(self.0)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this owns the event, and the driver keeps one that is still queued.
        let _ = unsafe { call!(cuEventDestroy_v2(self.0)) };
    }
}
