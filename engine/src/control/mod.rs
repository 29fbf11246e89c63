//! The words of a window that neighbours and the owner share: its lock, the guard that makes
//! accumulates atomic, its notification counters, and the synchronisation counters of epochs.

mod guard;
mod liveness;
mod lock_word;
mod revocation;
mod update;
mod updater;

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

pub use guard::{Guard, Held};
pub use liveness::Liveness;
pub use lock_word::LockKind;
pub use lock_word::{Attempt, LockWord, Seat};
pub use revocation::{Revocation, Writing};
pub use update::Update;
pub use updater::{Stuck, Updater};

use crate::transport::Span;
use crate::{Result, ensure};

/// How many notification counters each rank of a window has.
pub const COUNTERS: usize = 64;

/// All zeros is the starting state.
#[repr(C, align(64))]
pub struct Control {
    pub lock: LockWord,
    pub guard: Guard,
    /// Threads of the owner that wait on a counter, and may be asleep.
    pub watchers: AtomicU32,
    /// Not 0 once the owner's program has taken the memory back.
    revoked: AtomicU32,
    /// The high half counts the detaches that neighbours must know of, and the low half those under way.
    detaches: AtomicU64,
    counters: [AtomicU64; COUNTERS],
}

/// For each rank, this many words follow the [`Control`]: its synchronisation counters, and the writes to it.
const WORDS: usize = SyncCounter::KINDS + 1;

/// What a rank signals to another, each by adding to a counter of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncCounter {
    Fence,
    Post,
    Complete,
}

impl SyncCounter {
    pub const KINDS: usize = 3;
}

/// One of a window's notification counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter(u8);

impl Counter {
    pub fn new(index: usize) -> Result<Self> {
        ensure!(index < COUNTERS, Arg, "there is no counter {index}: a window has {COUNTERS}");
        Ok(Self(index as u8))
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl Control {
    /// The bytes of a control block with the words that follow it.
    pub fn size(ranks: usize) -> usize {
        size_of::<Self>() + ranks * size_of::<[AtomicU32; WORDS]>()
    }

    pub fn revoke(&self) {
        self.revoked.store(1, SeqCst);
    }

    #[inline(always)]
    pub fn is_revoked(&self) -> bool {
        self.revoked.load(SeqCst) != 0
    }

    /// Until the result is dropped, neighbours start no access to an attachment by themselves.
    pub fn begin_detach(&self) -> Detaching<'_> {
        self.detaches.fetch_add(1 << u32::BITS | 1, SeqCst);
        Detaching(self)
    }

    /// A number that each such detach changes. There is none during one.
    #[inline]
    pub fn attachments_epoch(&self) -> Option<u32> {
        let detaches = self.detaches.load(SeqCst);
        (detaches as u32 == 0).then_some((detaches >> u32::BITS) as u32)
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.counters[counter.index()].load(SeqCst)
    }

    /// Adds 1 to a counter, and says whether the owner must be woken.
    pub fn notify(&self, counter: Counter) -> bool {
        self.counters[counter.index()].fetch_add(1, SeqCst);
        self.watchers.load(SeqCst) > 0
    }
}

pub struct Detaching<'a>(&'a Control);

impl Drop for Detaching<'_> {
    fn drop(&mut self) {
        self.0.detaches.fetch_sub(1, SeqCst);
    }
}

/// A control block in some rank's pool.
#[derive(Clone, Copy)]
pub struct ControlRef {
    block: NonNull<Control>,
    ranks: usize,
}

// SAFETY: this stands for a shared reference, and a `Control` is made of atomics.
unsafe impl Send for ControlRef {}
// SAFETY: as for `Send`.
unsafe impl Sync for ControlRef {}

impl ControlRef {
    /// The block in `memory`, if that is large enough and aligned.
    ///
    /// # Safety
    ///
    /// The memory stays mapped for as long as the result, or a copy of it, is dereferenced.
    pub unsafe fn new(memory: Span) -> Option<Self> {
        let control = NonNull::new(memory.start.cast::<Control>())?;
        let ranks =
            memory.len.checked_sub(Control::size(0))? / (Control::size(1) - Control::size(0));
        control.is_aligned().then_some(Self { block: control, ranks })
    }

    /// How often `rank` has signalled `counter`, if the window has such a rank.
    #[inline]
    pub fn sync_counter(&self, rank: usize, counter: SyncCounter) -> Option<&AtomicU32> {
        self.word(rank, counter as usize)
    }

    /// How many threads of this block's owner are writing to the memory of `rank` by themselves.
    #[inline]
    pub fn writes_to(&self, rank: usize) -> Option<&AtomicU32> {
        self.word(rank, SyncCounter::KINDS)
    }

    #[inline]
    fn word(&self, rank: usize, word: usize) -> Option<&AtomicU32> {
        let index = rank * WORDS + word;
        // SAFETY: the promise made to `new`, which found room for this many ranks after the block.
        (rank < self.ranks)
            .then(|| unsafe { self.block.add(1).cast::<AtomicU32>().add(index).as_ref() })
    }

    /// Signals as `rank`, and says whether the owner must be woken.
    #[inline]
    pub fn signal(&self, rank: usize, counter: SyncCounter) -> Option<bool> {
        self.sync_counter(rank, counter)?.fetch_add(1, SeqCst);
        Some(self.watchers.load(SeqCst) > 0)
    }
}

impl Deref for ControlRef {
    type Target = Control;

    #[inline]
    fn deref(&self) -> &Control {
        // SAFETY: the promise made to `new`, and any bytes are valid atomics.
        unsafe { self.block.as_ref() }
    }
}
