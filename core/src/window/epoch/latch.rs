//! A lock for sections of a few instructions. Releasing it is a plain store, which makes it half as
//! dear as one that can put waiters to sleep.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::lock_api::{GuardSend, Mutex, RawMutex};

pub type Latch<T> = Mutex<RawLatch, T>;

pub struct RawLatch(AtomicBool);

// SAFETY: only one caller can change the flag to true, and it acquires what the last one released.
unsafe impl RawMutex for RawLatch {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardSend;

    #[inline]
    fn lock(&self) {
        while !self.try_lock() {
            std::thread::yield_now();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}
