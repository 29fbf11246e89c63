//! Allocating what MPI's memory-kind hints ask for.

use cudarc::driver::sys::{self, CUmemAttach_flags};

use super::Gpu;
use super::driver::call;
use crate::Result;
use crate::transport::Span;

/// The hint under which MPI lists kinds of memory.
pub const KINDS_HINT: &str = "mpi_memory_alloc_kinds";

/// Memory from CUDA, which is freed when this is dropped. Its bytes start as whatever they were.
pub struct GpuMemory {
    gpu: &'static Gpu,
    kind: Kind,
    span: Span,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Device,
    Managed,
    Host,
}

impl GpuMemory {
    /// `len` bytes, if the hint lists only CUDA's kinds, such as `cuda:device`. They are of the first, on this
    /// thread's GPU.
    pub fn asked_by(hint: Option<&str>, len: usize) -> Result<Option<Self>> {
        let kind = hint.and_then(Kind::asked_by).filter(|_| len > 0);
        kind.map(|kind| Self::new(kind, len)).transpose()
    }

    /// The kinds of memory that this process can pass to farwin, as MPI names them.
    pub fn kinds() -> &'static str {
        match super::has_driver() {
            true => "mpi,system,cuda,cuda:device,cuda:host,cuda:managed",
            false => "mpi,system",
        }
    }

    /// The bytes.
    pub fn span(&self) -> Span {
        self.span
    }

    fn new(kind: Kind, len: usize) -> Result<Self> {
        const ANY_STREAM: u32 = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
        let gpu = Gpu::current_or_first()?;
        let (_current, mut start) = (gpu.enter()?, 0u64);
        let place = &raw mut start;
        // SAFETY: each call writes one address.
        unsafe {
            match kind {
                Kind::Device => call!(cuMemAlloc_v2(place, len)),
                Kind::Managed => call!(cuMemAllocManaged(place, len, ANY_STREAM)),
                Kind::Host => {
                    call!(cuMemHostAlloc(place.cast(), len, sys::CU_MEMHOSTALLOC_PORTABLE))
                }
            }
        }?;
        Ok(Self { gpu, kind, span: Span { start: start as *mut u8, len } })
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        // SAFETY: this allocated it. If the context has failed, the memory goes with that.
        let _ = self.gpu.enter().and_then(|_current| unsafe {
            match self.kind {
                Kind::Host => call!(cuMemFreeHost(self.span.start.cast())),
                Kind::Device | Kind::Managed => call!(cuMemFree_v2(self.span.start as u64)),
            }
        });
    }
}

impl Kind {
    /// A list that has any other kind may be a communicator's, which only says what is supported.
    fn asked_by(list: &str) -> Option<Self> {
        let list = list.to_lowercase();
        let kinds = list.split(',').map(|kind| match kind.trim() {
            "cuda" | "cuda:device" => Some(Self::Device),
            "cuda:managed" => Some(Self::Managed),
            "cuda:host" => Some(Self::Host),
            _ => None,
        });
        kinds.reduce(|first, next| next.and(first))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_of_cudas_kinds_asks_for_its_memory() {
        for (list, kind) in [
            ("cuda:device", Some(Kind::Device)),
            (" CUDA:Managed , cuda:device", Some(Kind::Managed)),
            ("cuda:host", Some(Kind::Host)),
            ("mpi,system,cuda", None),
            ("cuda:device,system", None),
            ("rocm:device", None),
            ("", None),
        ] {
            assert!(Kind::asked_by(list) == kind, "{list}");
        }
    }
}
