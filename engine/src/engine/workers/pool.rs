//! The pool's chunks are registered with the device of the engine, and with that of each worker.

use rustc_hash::FxHashMap;

use crate::engine::Engine;
use crate::memory::Registrar;
use crate::protocol::Holdings;
use crate::transport::{Access, RegionId, Span, TransportKind};

/// By the engine's own names for them.
#[derive(Default)]
pub(super) struct Chunks(FxHashMap<RegionId, Chunk>);

struct Chunk {
    memory: Span,
    /// The number of each worker that has it, and that one's name for it.
    regions: Vec<(u8, RegionId)>,
}

impl Chunks {
    pub fn register_with(&mut self, worker: &Engine) {
        self.0.values_mut().for_each(|chunk| chunk.register_with(worker));
    }
}

impl Chunk {
    fn register_with(&mut self, worker: &Engine) {
        // SAFETY: a chunk is listed from when it is pinned until it is unpinned, and then on the workers too.
        let region = unsafe { worker.register_chunk(self.memory) };
        self.regions.extend(region.map(|region| (worker.number(), region)));
    }
}

impl Engine {
    /// # Safety
    ///
    /// The memory stays mapped until it is deregistered.
    unsafe fn register_chunk(&self, memory: Span) -> Option<RegionId> {
        let mut state = self.lock();
        // SAFETY: the caller's promise.
        let region =
            unsafe { state.lanes.transport(TransportKind::Rdma)?.register(memory, Access::Local) };
        let region = region.inspect_err(
            |cause| tracing::info!(%cause, "pool memory will be copied, not used in place"),
        );
        Some(region.ok()?.id)
    }

    fn deregister_chunk(&self, region: RegionId) {
        let regions = vec![(TransportKind::Rdma, region)];
        self.lock().deregister(&mut Holdings { regions, memory: Vec::new() });
    }
}

impl Registrar for Engine {
    unsafe fn pin(&self, memory: Span) -> Option<RegionId> {
        // SAFETY: the caller's promise.
        let region = unsafe { self.register_chunk(memory) }?;
        let (mut chunk, mut shared) =
            (Chunk { memory, regions: Vec::new() }, self.workers.shared.lock());
        self.workers.opened().for_each(|worker| chunk.register_with(worker));
        shared.chunks.0.insert(region, chunk);
        Some(region)
    }

    fn unpin(&self, region: RegionId) {
        let chunk = self.workers.shared.lock().chunks.0.remove(&region);
        for (number, region) in chunk.into_iter().flat_map(|chunk| chunk.regions) {
            self.workers.get(number).inspect(|worker| worker.deregister_chunk(region));
        }
        self.deregister_chunk(region);
    }
}
