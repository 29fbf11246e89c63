//! The words of a window that neighbours and the owner share: its lock, the guard that makes
//! accumulates atomic, and its notification counters.

mod fates;
mod guard;
mod lock_word;
mod update;

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

pub(crate) use fates::Fates;
pub(crate) use guard::{Guard, Held, Stuck, Updater};
pub use lock_word::LockKind;
pub(crate) use lock_word::{Attempt, LockWord, Seat};
pub(crate) use update::Update;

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
    counters: [AtomicU64; COUNTERS],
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
pub(crate) struct ControlRef(NonNull<Control>);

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
        (control.is_aligned() && memory.len >= size_of::<Control>()).then_some(Self(control))
    }
}

impl Deref for ControlRef {
    type Target = Control;

    #[inline]
    fn deref(&self) -> &Control {
        // SAFETY: the promise made to `new`, and any bytes are valid atomics.
        unsafe { self.0.as_ref() }
    }
}
