//! A `OnceLock` for a value that is set under some other lock, and so needs no atomic instruction.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

pub struct ResultCell<T> {
    is_set: AtomicBool,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: the value is written once, and read only after that.
unsafe impl<T: Send + Sync> Sync for ResultCell<T> {}

impl<T> ResultCell<T> {
    #[inline(always)]
    pub const fn new() -> Self {
        Self { is_set: AtomicBool::new(false), value: UnsafeCell::new(None) }
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: nothing writes it once it is set.
        self.is_set.load(Acquire).then(|| unsafe { &*self.value.get() }.as_ref())?
    }

    /// # Safety
    ///
    /// It has not been set, and no other thread is setting it.
    #[inline(always)]
    pub unsafe fn set(&self, value: T) {
        // SAFETY: the caller's promise, and nothing reads it yet.
        unsafe { self.value.get().write(Some(value)) };
        self.is_set.store(true, Release);
    }
}
