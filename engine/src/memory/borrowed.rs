//! This rank's mappings of its neighbours' pools.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::heritable::Heritable;
use super::pool;
use crate::directory::{Neighbours, Placement};
use crate::fork::withhold;
use crate::transport::Span;
use crate::{ChunkId, Peer, Result, ensure, error};

/// How many chunks of one neighbour stay mapped although no window uses them.
const KEPT_UNUSED: usize = 4;

/// Newest first.
type MappedChunks = Vec<MappedChunk>;

struct MappedChunk {
    id: ChunkId,
    mapping: Weak<Heritable>,
    /// Not one so large that its owner never keeps it. After a fork, only the last unmapping gives
    /// its pages back.
    kept: Option<Arc<Heritable>>,
}

pub struct Borrowed {
    neighbours: Option<Arc<dyn Neighbours>>,
    mapped: Mutex<FxHashMap<Peer, MappedChunks>>,
}

/// Part of a neighbour's pool, mapped for as long as this lives.
#[derive(Clone)]
pub struct View {
    pub span: Span,
    _mapping: Arc<Heritable>,
}

impl Borrowed {
    pub fn new(neighbours: Option<Arc<dyn Neighbours>>) -> Self {
        Self { neighbours, mapped: Mutex::default() }
    }

    pub fn has_neighbours(&self) -> bool {
        self.neighbours.is_some()
    }

    pub fn view(&self, owner: Peer, placement: Placement, len: usize) -> Result<View> {
        let mapping = self.mapping(owner, placement.chunk)?;
        let (chunk, offset) = (mapping.span(), placement.offset as usize);
        let fits = offset.checked_add(len).is_some_and(|end| end <= chunk.len);
        ensure!(fits, Other, "{owner} described memory outside its pool");
        Ok(View { span: Span { start: chunk.start.wrapping_add(offset), len }, _mapping: mapping })
    }

    pub fn whole(&self, owner: Peer, chunk: ChunkId) -> Result<View> {
        self.mapping(owner, chunk).map(|mapping| View { span: mapping.span(), _mapping: mapping })
    }

    fn mapping(&self, owner: Peer, chunk: ChunkId) -> Result<Arc<Heritable>> {
        if let Some(known) = self.mapped.lock().get(&owner)
            && let Some(mapping) =
                known.iter().find(|it| it.id == chunk).and_then(|it| it.mapping.upgrade())
        {
            return Ok(mapping);
        }
        let neighbours = self.neighbours.as_ref();
        let neighbours =
            neighbours.ok_or_else(|| error!(RmaShared, "{owner} is on another host"))?;
        let mapping = Heritable::new(withhold(neighbours.borrow(owner, chunk)?))
            .map_err(|cause| error!(NoMem, "cannot map the memory of {owner}: {cause}"))?;
        let mapping = Arc::new(mapping);

        let mut mapped = self.mapped.lock();
        let known = mapped.entry(owner).or_default();
        let mut unused = 0;
        known.retain(|MappedChunk { mapping, kept, .. }| {
            let in_use = mapping.strong_count() > usize::from(kept.is_some());
            unused += usize::from(!in_use && kept.is_some());
            in_use || (kept.is_some() && unused < KEPT_UNUSED)
        });
        let kept = (mapping.span().len <= pool::KEPT_UNUSED).then(|| mapping.clone());
        known.insert(0, MappedChunk { id: chunk, mapping: Arc::downgrade(&mapping), kept });
        Ok(mapping)
    }
}
