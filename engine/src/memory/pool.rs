//! The pool behind `alloc_mem`: a few memfds that grow with use.

use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::chunk::Chunk;
use super::free_list::FreeList;
use super::heritable::Forks;
use super::{AllocOptions, MIN_ALIGNMENT};
use crate::directory::{Chunks, Placement};
use crate::fork::withhold;
use crate::transport::{RegionId, Span};
use crate::{ChunkId, Result, ensure, error};

const FIRST_CHUNK: usize = 1 << 20;
/// The pool doubles up to this size, and then grows by this much or by an eighth.
const GROWTH: usize = 32 << 20;
/// But by no more than room for this many allocations like the one that makes it grow.
const MOST_AHEAD: usize = 1024;
/// Memory that has been freed is kept, up to this many bytes, for the next allocation.
pub(super) const KEPT_UNUSED: usize = 64 << 20;
/// Freeing all of a large pool sweeps it this many times.
const SWEEPS: usize = 64;
/// Far above any machine, and low enough that sums of sizes cannot overflow.
const MAX_SIZE: usize = 1 << 60;

/// Registers chunks with the NIC, where there is one.
pub trait Registrar: Send + Sync {
    /// # Safety
    ///
    /// The memory stays mapped until it is unpinned.
    unsafe fn pin(&self, memory: Span) -> Option<RegionId>;
    fn unpin(&self, region: RegionId);
}

/// A rank's shareable memory.
#[derive(Default)]
pub struct Pool {
    arenas: Mutex<Arenas>,
    registrar: OnceLock<Weak<dyn Registrar>>,
    /// The process ids of the job's ranks on this machine.
    neighbours: Vec<u32>,
}

#[derive(Default)]
struct Arenas {
    list: Vec<Arena>,
    next_id: u64,
}

struct Arena {
    id: ChunkId,
    chunk: Chunk,
    huge_page: Option<usize>,
    pin: Option<RegionId>,
    free: FreeList,
    blocks: usize,
    /// Everything from this address on is still zero.
    untouched: usize,
    /// About how many of its free bytes still have their pages.
    stale: usize,
    /// Whether it has a block that was freed, but that a forked child may still read.
    is_bequeathed: bool,
}

/// Memory from the pool, which gets it back when this is dropped.
pub struct Block {
    pool: Arc<Pool>,
    span: Span,
    placement: Placement,
    is_fresh: bool,
    chunk_len: usize,
    forks: Forks,
    earlier_forks: u64,
}

impl Pool {
    /// A pool that leaves room for what these processes have allocated and not yet touched.
    pub fn among(neighbours: Vec<u32>) -> Self {
        Self { neighbours, ..Self::default() }
    }

    pub fn register_with(&self, registrar: Weak<dyn Registrar>) {
        let _ = self.registrar.set(registrar);
    }

    /// `len` bytes, or no block if `len` is 0. They hold whatever they held before.
    pub fn allocate(self: &Arc<Self>, len: usize, options: AllocOptions) -> Result<Option<Block>> {
        if len == 0 {
            return Ok(None);
        }
        let AllocOptions { alignment, huge_page } = options;
        ensure!(
            len.max(alignment) <= MAX_SIZE,
            NoMem,
            "cannot allocate {len} bytes aligned to {alignment}: no machine has that much"
        );
        let mut arenas = self.arenas.lock();
        let mut suitable = arenas.list.iter_mut().filter(|arena| arena.huge_page == huge_page);
        if let Some(block) = suitable.find_map(|arena| arena.take(self, len, alignment)) {
            return Ok(Some(block));
        }
        let total: usize = arenas.list.iter().map(Arena::len).sum();
        let id = ChunkId(arenas.next_id);
        arenas.next_id += 1;
        // Making a chunk may take long, and neighbours borrow other chunks meanwhile.
        drop(arenas);

        let slack = if alignment > rustix::param::page_size() { alignment } else { 0 };
        let needed = len.next_multiple_of(MIN_ALIGNMENT) + slack;
        let generous = total
            .clamp(FIRST_CHUNK, GROWTH)
            .max((total / 8).min(needed.saturating_mul(MOST_AHEAD)));
        let chunk = match Chunk::new(needed.max(generous), huge_page, &self.neighbours) {
            Err(_) if needed < generous => Chunk::new(needed, huge_page, &self.neighbours),
            first_try => first_try,
        }?;
        let span = chunk.mapping.span();
        // SAFETY: `retire` unpins a chunk before it unmaps it, and the registrar owns the pool.
        let pin = self.registrar().and_then(|registrar| unsafe { registrar.pin(span) });
        let mut free = FreeList::default();
        free.give(span.start.addr(), span.len);
        let mut arena = Arena {
            id,
            chunk,
            huge_page,
            pin,
            free,
            blocks: 0,
            untouched: 0,
            stale: 0,
            is_bequeathed: false,
        };
        let block = arena.take(self, len, alignment);
        self.arenas.lock().list.push(arena);
        Ok(block)
    }

    /// Where `memory` is in the pool, if all of it is.
    pub fn locate(&self, memory: Span) -> Option<Placement> {
        self.arenas.lock().list.iter().find_map(|arena| {
            let offset =
                memory.start.addr().checked_sub(arena.chunk.mapping.span().start.addr())?;
            let fits = offset.checked_add(memory.len)? <= arena.len();
            fits.then_some(Placement { chunk: arena.id, offset: offset as u64 })
        })
    }

    fn release(&self, block: &Block) {
        let mut arenas = self.arenas.lock();
        let list = &mut arenas.list;
        let Some(index) = list.iter().position(|arena| arena.id == block.placement.chunk) else {
            return;
        };
        let arena = &mut list[index];
        match block.is_bequeathed() {
            true => arena.is_bequeathed = true,
            false => arena
                .free
                .give(block.span.start.addr(), block.span.len.next_multiple_of(MIN_ALIGNMENT)),
        }
        arena.blocks -= 1;
        arena.stale += block.span.len;
        if arena.blocks == 0 {
            let unused: usize = list.iter().filter(|arena| arena.blocks == 0).map(Arena::len).sum();
            if unused > KEPT_UNUSED || list[index].is_bequeathed {
                let arena = list.remove(index);
                drop(arenas);
                return self.retire(arena);
            }
        }
        // The threshold grows with the pool, since a sweep visits every hole.
        let (stale, total) =
            list.iter().fold((0, 0), |sum, it| (sum.0 + it.stale, sum.1 + it.len()));
        if stale > KEPT_UNUSED.max(total / SWEEPS) {
            list.iter_mut().filter(|arena| arena.stale > 0).for_each(Arena::sweep);
        }
    }

    fn retire(&self, arena: Arena) {
        if let Some((registrar, pin)) = self.registrar().zip(arena.pin) {
            registrar.unpin(pin);
        }
        // Otherwise the kernel frees the pages, when the last child has gone.
        if !arena.is_bequeathed {
            arena.chunk.discard(0..arena.len());
        }
    }

    fn registrar(&self) -> Option<Arc<dyn Registrar>> {
        self.registrar.get()?.upgrade()
    }
}

impl Chunks for Pool {
    fn lend(&self, chunk: ChunkId) -> Result<OwnedFd> {
        let arenas = self.arenas.lock();
        let arena = arenas.list.iter().find(|arena| arena.id == chunk);
        let arena = arena.ok_or_else(|| error!(Base, "the pool has no chunk {}", chunk.0))?;
        arena
            .chunk
            .file
            .try_clone()
            .map(withhold)
            .map_err(|cause| error!(NoMem, "cannot lend memory: {cause}"))
    }
}

impl Arena {
    fn len(&self) -> usize {
        self.chunk.mapping.span().len
    }

    /// Gives the pages of its holes back to the system. A device would go on using pages that it has
    /// pinned, and a huge page might not be had again, so those stay.
    fn sweep(&mut self) {
        self.stale = 0;
        if self.pin.is_none() && self.huge_page.is_none() {
            let (base, page) = (self.chunk.mapping.span().start.addr(), rustix::param::page_size());
            for hole in self.free.holes(2 * page) {
                let (start, end) = (hole.start - base, hole.end - base);
                self.chunk.discard(start.next_multiple_of(page)..end - end % page);
            }
        }
    }

    fn take(&mut self, pool: &Arc<Pool>, len: usize, alignment: usize) -> Option<Block> {
        let address = self.free.take(len.next_multiple_of(MIN_ALIGNMENT), alignment)?;
        let base = self.chunk.mapping.span().start;
        let is_fresh = address >= self.untouched;
        self.stale = self.stale.saturating_sub(if is_fresh { 0 } else { len });
        self.untouched = self.untouched.max(address + len);
        self.blocks += 1;
        let forks = self.chunk.mapping.forks();
        Some(Block {
            pool: pool.clone(),
            span: Span { start: base.with_addr(address), len },
            placement: Placement { chunk: self.id, offset: (address - base.addr()) as u64 },
            is_fresh,
            chunk_len: self.len(),
            forks,
            // SAFETY: the arena has the mapping.
            earlier_forks: unsafe { forks.count() },
        })
    }
}

impl Block {
    /// The bytes.
    #[inline]
    pub fn span(&self) -> Span {
        self.span
    }

    /// Whether this may be kept for another use, and holds back little: it pins its whole chunk.
    #[inline]
    pub fn is_cheap_to_keep(&self) -> bool {
        self.span.len <= FIRST_CHUNK && self.chunk_len <= GROWTH && !self.is_bequeathed()
    }

    /// Whether a child that was forked here, or by a neighbour, may read this.
    #[inline]
    fn is_bequeathed(&self) -> bool {
        // SAFETY: a chunk stays mapped while it has a block.
        unsafe { self.forks.count() != self.earlier_forks }
    }

    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// This block, just allocated, with every byte 0. Pages that were never used stay untouched.
    #[must_use]
    pub fn zeroed(self) -> Self {
        if !self.is_fresh {
            // SAFETY: the block owns these bytes.
            unsafe { self.span.start.write_bytes(0, self.span.len) };
        }
        self
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.pool.release(self);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocate(pool: &Arc<Pool>, len: usize) -> Block {
        pool.allocate(len, AllocOptions::default()).unwrap().unwrap()
    }

    #[test]
    fn many_allocations_share_a_few_files() {
        let pool = Arc::new(Pool::default());
        let blocks: Vec<_> = (0..20_000).map(|_| allocate(&pool, 1000)).collect();
        assert!(pool.arenas.lock().list.len() <= 6);
        assert!(blocks.iter().all(|block| pool.locate(block.span()) == Some(block.placement())));
    }

    #[test]
    fn a_large_freed_block_goes_back_to_the_system() {
        let pool = Arc::new(Pool::default());
        let block = allocate(&pool, KEPT_UNUSED + 1);
        let file = pool.lend(block.placement().chunk).unwrap();
        let committed = || rustix::fs::fstat(&file).unwrap().st_blocks;
        let before = committed();
        // SAFETY: the block is alive, and nothing else reaches it.
        unsafe { block.span().start.write_bytes(1, 8 << 20) };
        assert!(committed() > before);
        drop(block);
        assert!(pool.arenas.lock().list.is_empty());
        assert!(committed() <= before);
    }

    #[test]
    fn the_holes_between_live_blocks_go_back_to_the_system_and_the_blocks_keep_their_bytes() {
        const LEN: usize = (256 << 10) + 64;
        let pool = Arc::new(Pool::default());
        let blocks: Vec<_> = (0..1024).map(|_| allocate(&pool, LEN)).collect();
        // SAFETY: the blocks are alive, and nothing else reaches them.
        blocks.iter().for_each(|block| unsafe { block.span().start.write_bytes(7, LEN) });
        let kept: Vec<_> = blocks.into_iter().step_by(16).collect();
        let committed = |arena: &Arena| rustix::fs::fstat(&arena.chunk.file).unwrap().st_blocks;
        let bytes = 512 * pool.arenas.lock().list.iter().map(committed).sum::<i64>() as usize;
        assert!(bytes < kept.len() * LEN + KEPT_UNUSED + (4 << 20), "{bytes}");
        for block in kept {
            // SAFETY: as above.
            assert!(unsafe { std::slice::from_raw_parts(block.span().start, LEN) } == [7; LEN]);
        }
    }

    #[test]
    fn a_small_block_in_a_large_chunk_is_not_cheap_to_keep() {
        let pool = Arc::new(Pool::default());
        drop(allocate(&pool, GROWTH + 1));
        assert!(!allocate(&pool, 100).is_cheap_to_keep());
        assert!(allocate(&Arc::default(), 100).is_cheap_to_keep());
    }

    #[test]
    fn reused_memory_is_zeroed_on_request() {
        let pool = Arc::new(Pool::default());
        for _ in 0..2 {
            let block = allocate(&pool, 100).zeroed();
            // SAFETY: the block is alive, and only this slice reaches it.
            let bytes = unsafe { std::slice::from_raw_parts_mut(block.span().start, 100) };
            assert_eq!(bytes, [0; 100]);
            bytes.fill(7);
        }
    }
}
