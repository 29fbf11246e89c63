//! The words of a window that neighbours and the owner share: its lock, the guard that makes
//! accumulates atomic, its notification counters, and the beacons of active-target epochs.

mod fates;
mod guard;
mod lock_word;
mod update;
mod updater;

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

pub(crate) use fates::Fates;
pub(crate) use guard::{Guard, Held};
pub use lock_word::LockKind;
pub(crate) use lock_word::{Attempt, LockWord, Seat};
pub(crate) use update::Update;
pub(crate) use updater::{Stuck, Updater};

use crate::transport::Span;
use crate::{Result, ensure};

/// How many notification counters each rank of a window has.
pub const COUNTERS: usize = 64;

/// All zeros is the starting state.
#[repr(C, align(64))]
pub(crate) struct Control {
    pub lock: LockWord,
    pub guard: Guard,
    /// Threads of the owner that wait on a counter, and may be asleep.
    pub watchers: AtomicU32,
    /// Not 0 once the owner's program has taken the memory back.
    revoked: AtomicU32,
    counters: [AtomicU64; COUNTERS],
}

/// For each rank, this many words follow the [`Control`]: its beacons, and the writes to it.
const WORDS: usize = Beacon::KINDS + 1;

/// What a rank signals to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Beacon {
    Fence,
    Post,
    Complete,
}

impl Beacon {
    pub const KINDS: usize = 3;
}

/// One of a window's notification counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Counter(u8);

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
    /// The bytes of a control block with its beacons.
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

    pub fn count(&self, counter: Counter) -> u64 {
        self.counters[counter.index()].load(SeqCst)
    }

    /// Adds 1 to a counter, and says whether the owner must be woken.
    pub fn notify(&self, counter: Counter) -> bool {
        self.counters[counter.index()].fetch_add(1, SeqCst);
        self.watchers.load(SeqCst) > 0
    }
}

/// A control block in some rank's pool.
#[derive(Clone, Copy)]
pub(crate) struct ControlRef {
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

    /// How often `rank` has signalled `beacon`, if the window has such a rank.
    #[inline]
    pub fn beacon(&self, rank: usize, beacon: Beacon) -> Option<&AtomicU32> {
        self.word(rank, beacon as usize)
    }

    /// How many threads of this block's owner are writing to the memory of `rank` by themselves.
    #[inline]
    pub fn writes_to(&self, rank: usize) -> Option<&AtomicU32> {
        self.word(rank, Beacon::KINDS)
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
    pub fn light(&self, rank: usize, beacon: Beacon) -> Option<bool> {
        self.beacon(rank, beacon)?.fetch_add(1, SeqCst);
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
