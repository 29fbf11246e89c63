//! This rank's mappings of its neighbours' pools.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Mapping;
use crate::directory::{Neighbours, Placement};
use crate::transport::Span;
use crate::{ChunkId, Peer, Result, ensure, error};

/// How many chunks of one neighbour stay mapped although no window uses them.
const KEPT_UNUSED: usize = 4;

/// Newest first.
type MappedChunks = Vec<(ChunkId, Arc<Mapping>)>;

pub(crate) struct Borrowed {
    neighbours: Option<Arc<dyn Neighbours>>,
    mapped: Mutex<FxHashMap<Peer, MappedChunks>>,
}

/// Part of a neighbour's pool, mapped for as long as this lives.
#[derive(Clone)]
pub(crate) struct View {
    pub span: Span,
    _mapping: Arc<Mapping>,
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

    fn mapping(&self, owner: Peer, chunk: ChunkId) -> Result<Arc<Mapping>> {
        if let Some(known) = self.mapped.lock().get(&owner)
            && let Some((_, mapping)) = known.iter().find(|(id, _)| *id == chunk)
        {
            return Ok(mapping.clone());
        }
        let neighbours = self.neighbours.as_ref();
        let neighbours =
            neighbours.ok_or_else(|| error!(RmaShared, "{owner} is on another host"))?;
        let mapping = Mapping::new(neighbours.borrow(owner, chunk)?)
            .map_err(|cause| error!(NoMem, "cannot map the memory of {owner}: {cause}"))?;
        let mapping = Arc::new(mapping);

        let mut mapped = self.mapped.lock();
        let known = mapped.entry(owner).or_default();
        let mut unused = 0;
        known.retain(|(_, mapping)| {
            let in_use = Arc::strong_count(mapping) > 1;
            unused += usize::from(!in_use);
            in_use || unused < KEPT_UNUSED
        });
        known.insert(0, (chunk, mapping.clone()));
        Ok(mapping)
    }
}
