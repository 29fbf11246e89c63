//! CUDA IPC, by which the processes of a host map each other's GPU memory.
//!
//! A handle opens a whole allocation, for writing too, and with a small one the others in its 2 MiB page.

use cudarc::driver::sys::{CUipcMem_flags, CUipcMemHandle};
use parking_lot::Mutex;

use super::Gpu;
use super::driver::call;
use crate::transport::Span;
use crate::{Result, ensure};

const PAGE: usize = 2 << 20;

/// What a neighbour needs to map some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    allocation: [u8; 64],
    offset: usize,
}

/// A neighbour's memory. Its owner must not free that before this is dropped.
pub struct Mapping {
    gpu: &'static Gpu,
    base: u64,
    pub span: Span,
}

/// A neighbour's memory, which each GPU of this process maps when it first needs to.
pub struct Mappable {
    handle: Handle,
    len: usize,
    tried: Mutex<Vec<(&'static Gpu, Option<Mapping>)>>,
}

impl Handle {
    /// For those who are trusted with whatever lies around `memory`. Only what `cudaMalloc` gives has one.
    pub fn of(gpu: &Gpu, memory: Span) -> Result<Self> {
        let (_current, mut handle) = (gpu.enter()?, CUipcMemHandle { reserved: [0; _] });
        let (whole, offset) = allocation_of(memory)?;
        // SAFETY: it writes one handle.
        unsafe { call!(cuIpcGetMemHandle(&raw mut handle, whole.start as u64)) }?;
        Ok(Self { allocation: bytemuck::cast(handle.reserved), offset })
    }

    /// As [`of`](Self::of), unless it would open more than `memory`.
    pub fn of_exactly(gpu: &Gpu, memory: Span) -> Result<Self> {
        let _current = gpu.enter()?;
        ensure!(
            allocation_of(memory)?.0 == memory
                && (memory.start.addr() | memory.len).is_multiple_of(PAGE),
            Buffer,
            "it is not a whole allocation of a multiple of 2 MiB"
        );
        Self::of(gpu, memory)
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [&self.allocation[..], &self.offset.to_le_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&allocation, offset) = bytes.split_first_chunk()?;
        Some(Self { allocation, offset: usize::from_le_bytes(offset.try_into().ok()?) })
    }

    /// Maps `len` bytes for `gpu`. That fails in the process that has them, and if `gpu` cannot reach theirs.
    pub fn open(self, gpu: &'static Gpu, len: usize) -> Result<Mapping> {
        const ANY_GPU: u32 = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let (_current, mut base) = (gpu.enter()?, 0);
        let handle = CUipcMemHandle { reserved: bytemuck::cast(self.allocation) };
        // SAFETY: it writes one address, and the driver checks the handle.
        unsafe { call!(cuIpcOpenMemHandle_v2(&raw mut base, handle, ANY_GPU)) }?;
        let start = (base as *mut u8).wrapping_add(self.offset);
        let mapping = Mapping { gpu, base, span: Span { start, len } };
        let (whole, before) = allocation_of(Span { start: base as *mut u8, len: 0 })?;
        let fits = self.offset.saturating_add(len) <= whole.len - before;
        ensure!(fits, Buffer, "the handle opens less than the window");
        Ok(mapping)
    }
}

impl Mappable {
    pub fn new(handle: Handle, len: usize) -> Self {
        Self { handle, len, tried: Mutex::default() }
    }

    /// Where `gpu` has it until this is dropped, if it can have it.
    pub fn on(&self, gpu: &'static Gpu) -> Option<Span> {
        let mut tried = self.tried.lock();
        let index = tried.iter().position(|(it, _)| it.is(gpu)).unwrap_or_else(|| {
            let mapping = self.handle.open(gpu, self.len);
            let mapping = mapping.inspect_err(|cause| tracing::info!(%cause, "no CUDA IPC"));
            tried.push((gpu, mapping.ok()));
            tried.len() - 1
        });
        tried[index].1.as_ref().map(|mapping| mapping.span)
    }
}

/// The allocation that has all of `memory`, and where in it that starts. A context is current.
fn allocation_of(memory: Span) -> Result<(Span, usize)> {
    let (mut base, mut len) = (0, 0);
    // SAFETY: it writes those two values.
    unsafe { call!(cuMemGetAddressRange_v2(&raw mut base, &raw mut len, memory.start as u64)) }?;
    let offset = memory.start.addr() - base as usize;
    ensure!(memory.len <= len - offset, Buffer, "it lies in more than one allocation");
    Ok((Span { start: base as *mut u8, len }, offset))
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this opened it. If the context has failed, the mapping goes with that.
        let _ =
            self.gpu.enter().and_then(|_current| unsafe { call!(cuIpcCloseMemHandle(self.base)) });
    }
}
