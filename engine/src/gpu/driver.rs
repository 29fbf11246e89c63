//! Calls to the driver, with farwin's errors.

use cudarc::driver::sys::{self, CUcontext, CUresult, CUstreamCaptureMode};

use crate::{Error, ErrorClass, Result, ensure};

/// CUDA 12.0, which has `cuCtxGetId`.
const OLDEST: i32 = 12_000;

/// Calls a function of the driver, and names it in the error.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::gpu::driver::check(stringify!($name), cudarc::driver::sys::$name($($argument),*))
    };
}
pub(super) use call;

#[inline]
pub(super) fn check(name: &str, result: CUresult) -> Result<()> {
    let class = match result {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorClass::NoMem,
        _ => ErrorClass::Other,
    };
    Err(Error::new(class, format!("the GPU's driver has failed in {name}: {result:?}")))
}

/// Whether what was queried has finished.
pub(super) fn is_ready(name: &str, result: CUresult) -> Result<bool> {
    match result {
        CUresult::CUDA_ERROR_NOT_READY => Ok(false),
        _ => check(name, result).map(|()| true),
    }
}

/// The newest CUDA that the driver supports, as 1000 times the major and 10 times the minor number.
pub(super) fn version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: it writes one value.
    unsafe { call!(cuDriverGetVersion(&raw mut version)) }?;
    ensure!(version >= OLDEST, Other, "the GPU's driver is older than CUDA 12");
    Ok(version)
}

/// For the calls that ask for a GPU before the program has used one.
pub(super) fn initialise() -> Result<()> {
    ensure!(super::load_driver(), Other, "there is no libcuda.so.1 for CUDA 12 or later");
    // SAFETY: it takes no memory.
    unsafe { call!(cuInit(0)) }
}

/// A context is this thread's until this is dropped, and then the program's is again.
///
/// Meanwhile the thread stands apart from any graph that the program is capturing, which a wait would spoil.
pub(super) struct Current {
    mode: CUstreamCaptureMode,
    context: CUcontext,
}

impl Current {
    pub fn push(context: CUcontext) -> Result<Self> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the driver checks the handle, and exchanges one value.
        unsafe {
            call!(cuCtxPushCurrent_v2(context))?;
            sys::cuThreadExchangeStreamCaptureMode(&raw mut mode);
        }
        Ok(Self { mode, context })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: each call writes one value.
        unsafe {
            sys::cuThreadExchangeStreamCaptureMode(&raw mut self.mode);
            sys::cuCtxPopCurrent_v2(&raw mut self.context);
        }
    }
}
