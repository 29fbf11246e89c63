//! Putting to and getting from a neighbour's dynamic window without its help. Each rank lists in its pool
//! those of its attachments that are there too. Whatever is not listed, or not yet mapped, goes to the engine.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use farwin_engine::control::{Revocation, Writing};
use farwin_engine::datatype::Buffer;
use farwin_engine::directory::Placement;
use farwin_engine::memory::{Block, View};
use farwin_engine::transport::{Direction, Span};
use farwin_engine::{ChunkId, Engine, Peer, thread};
use parking_lot::Mutex;

use super::site::Site;

/// An access searches them all.
const MOST_LISTED: usize = 127;
/// How many chunks of one neighbour a window keeps mapped.
const MOST_MAPPED: usize = 32;

/// All zeros is an empty one.
#[repr(C)]
struct List {
    /// No entry from this one on has ever been used.
    used: AtomicUsize,
    entries: [Entry; MOST_LISTED],
}

/// It is free while its start is 0, and valid while its length is not.
#[repr(C)]
struct Entry {
    start: AtomicUsize,
    len: AtomicUsize,
    chunk: AtomicU64,
    offset: AtomicU64,
}

/// This rank's list.
pub(super) struct Listing(pub Arc<Block>);

/// An entry that no new access finds. It is freed when this is dropped, once none has it.
pub(super) struct Unlisted<'a>(&'a Entry);

/// The chunks of a neighbour's pool that have been asked for.
type Chunks = Vec<(ChunkId, Option<View>)>;

/// A neighbour's list.
pub(super) struct Attachments {
    list: View,
    chunks: Arc<Mutex<Chunks>>,
}

/// The memory of an access, which stays mapped until this is dropped, and attached too if it is written.
pub(super) struct Reached<'a> {
    pub memory: Buffer<'a>,
    _chunk: View,
    _writing: Option<Writing<'a>>,
}

impl List {
    /// # Safety
    ///
    /// `memory` was allocated for a list, and stays mapped for `'a`.
    unsafe fn at<'a>(memory: Span) -> &'a Self {
        // SAFETY: the caller's promise. Blocks are aligned, and any bytes are valid atomics.
        unsafe { &*memory.start.cast() }
    }

    fn used(&self) -> &[Entry] {
        &self.entries[..self.used.load(SeqCst).min(MOST_LISTED)]
    }
}

impl Listing {
    pub const SIZE: usize = size_of::<List>();

    /// Does nothing if the list is full.
    pub fn add(&self, memory: Span, Placement { chunk, offset }: Placement) {
        let claim = |it: &Entry| {
            it.start.load(Relaxed) == 0
                && it.start.compare_exchange(0, memory.start.addr(), SeqCst, Relaxed).is_ok()
        };
        let list = self.list();
        let Some(index) = list.entries.iter().position(claim) else { return };
        let entry = &list.entries[index];
        entry.chunk.store(chunk.0, Relaxed);
        entry.offset.store(offset, Relaxed);
        entry.len.store(memory.len, SeqCst);
        list.used.fetch_max(index + 1, SeqCst);
    }

    pub fn remove(&self, start: usize) -> Option<Unlisted<'_>> {
        let is_it = |it: &&Entry| it.start.load(SeqCst) == start && it.len.swap(0, SeqCst) > 0;
        self.list().used().iter().find(is_it).map(Unlisted)
    }

    fn list(&self) -> &List {
        // SAFETY: this keeps the block.
        unsafe { List::at(self.0.span()) }
    }
}

impl Drop for Unlisted<'_> {
    fn drop(&mut self) {
        self.0.start.store(0, SeqCst);
    }
}

impl Attachments {
    /// `list` has the size of one.
    pub fn new(list: View) -> Option<Box<Self>> {
        let is_aligned = list.span.start.cast::<List>().is_aligned();
        is_aligned.then(|| Box::new(Self { list, chunks: Arc::default() }))
    }

    /// There is none unless all of `site` lies in one attachment that is listed and mapped.
    #[inline(never)]
    pub fn reach<'a>(
        &self,
        engine: &Arc<Engine>,
        site: &Site<'a>,
        direction: Direction,
    ) -> Option<Reached<'a>> {
        // SAFETY: this keeps the view.
        let list = unsafe { List::at(self.list.span) };
        let used = Some(list.used()).filter(|it| !it.is_empty())?;
        let (path, reach) = (&site.target.path, site.datatype.reach(site.count).ok()?);
        // During a detach accesses take messages, so that the copies come to an end.
        site.target.control?.attachments_epoch()?;
        let first = usize::try_from(site.offset.checked_add(reach.start)?).ok()?;
        // The owner frees no entry while it sees this, so one that is valid from now on stays the same.
        let writing = Revocation::start_writing(path.revocation.as_ref())?;
        let (entry, within) = used.iter().find_map(|entry| {
            let room = entry.len.load(SeqCst).checked_sub(reach.len().max(1))?;
            Some((entry, first.checked_sub(entry.start.load(Relaxed)).filter(|&it| it <= room)?))
        })?;
        let _chunk = self.mapped(engine, path.peer, ChunkId(entry.chunk.load(Relaxed)), used)?;
        let offset = (entry.offset.load(Relaxed) as usize).checked_add(within)?;
        let _writing = (direction == Direction::Write).then_some(writing);
        let address = _chunk.span.start.wrapping_add(offset).wrapping_offset(-reach.start);
        let memory = Buffer { address, count: site.count, datatype: site.datatype };
        (offset.checked_add(reach.len())? <= _chunk.span.len).then_some(Reached {
            memory,
            _chunk,
            _writing,
        })
    }

    /// Borrowing a chunk waits for its owner, which an access must not. So a thread does that.
    fn mapped(
        &self,
        engine: &Arc<Engine>,
        owner: Peer,
        chunk: ChunkId,
        used: &[Entry],
    ) -> Option<View> {
        let mut chunks = self.chunks.lock();
        if let Some((_, view)) = chunks.iter().find(|(it, _)| *it == chunk) {
            return view.clone();
        }
        let has =
            |it: &Entry, id: ChunkId| it.len.load(Relaxed) > 0 && it.chunk.load(Relaxed) == id.0;
        chunks.retain(|&(id, _)| used.iter().any(|entry| has(entry, id)));
        if chunks.len() == MOST_MAPPED {
            return None;
        }
        chunks.push((chunk, None));
        let (engine, chunks) = (engine.clone(), self.chunks.clone());
        let _ = thread::spawn("farwin-borrower", move || {
            let view = engine.borrowed.whole(owner, chunk);
            let view = view
                .inspect_err(|cause| tracing::info!(%owner, %cause, "cannot map an attachment"));
            if let Some((_, place)) = chunks.lock().iter_mut().find(|(it, _)| *it == chunk) {
                *place = view.ok();
            }
        });
        None
    }
}
