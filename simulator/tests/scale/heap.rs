//! An allocator that charges each allocation to the rank that made it, whoever frees it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Charging;

#[derive(Default)]
struct Account {
    now: AtomicUsize,
    peak: AtomicUsize,
}

thread_local! {
    static ACCOUNT: Cell<Option<&'static Account>> = const { Cell::new(None) };
}

/// Charges this thread from now on.
pub fn open_account() {
    ACCOUNT.set(Some(Box::leak(Box::default())));
}

/// The most bytes that this thread has had at once.
pub fn peak() -> usize {
    ACCOUNT.get().unwrap().peak.load(Relaxed)
}

/// With room for the account after the bytes, and where that is.
fn extended(layout: Layout) -> (Layout, usize) {
    layout.extend(Layout::new::<Option<&Account>>()).unwrap()
}

// SAFETY: `System` allocates, and the caller's bytes come first in what it gives.
unsafe impl GlobalAlloc for Charging {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (account, (whole, offset)) = (ACCOUNT.get(), extended(layout));
        if let Some(Account { now, peak }) = account {
            peak.fetch_max(now.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        }
        // SAFETY: the layout is not empty, and has an aligned place for the account at `offset`.
        unsafe {
            let start = System.alloc(whole);
            if !start.is_null() {
                start.add(offset).cast::<Option<&Account>>().write(account);
            }
            start
        }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        let (whole, offset) = extended(layout);
        // SAFETY: `alloc` made it with this layout, and wrote the account.
        unsafe {
            if let Some(account) = start.add(offset).cast::<Option<&Account>>().read() {
                account.now.fetch_sub(layout.size(), Relaxed);
            }
            System.dealloc(start, whole);
        }
    }
}
