//! Handles, which are checked without a lock.
//!
//! A handle is the index of a slot and the slot's generation, in 31 bits so that it is its own
//! Fortran handle. Slots never move and are never deallocated, so any integer is safe to look up.
//! All tables draw their pages from one sequence, so a handle of another kind finds nothing.

mod stash;

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use parking_lot::Mutex;
pub use stash::{Stash, Stashed};

const PAGE: usize = 256;
pub const SLOTS: usize = 1 << 22;
const HANDLES: usize = 1 << 31;
/// The ABI keeps the values below this for predefined handles.
const PREDEFINED: usize = 4096;
/// The values that a table may give.
pub const MADE: Range<usize> = PREDEFINED..HANDLES;
/// A slot waits behind this many others to be used again. With its 512 generations, a freed
/// handle is then known as such for at least 65,000 further frees.
const RESTING: usize = PAGE / 2;
/// No handle has this value in the slot that it selects.
const VACANT: usize = 0;

/// No table gives this one.
pub const SET_ASIDE: usize = PREDEFINED;

static NEXT_PAGE: AtomicUsize = AtomicUsize::new(SET_ASIDE / PAGE + 1);

/// Every handle is in use.
#[derive(Debug)]
pub struct Full;

struct Slot<T> {
    handle: AtomicUsize,
    value: UnsafeCell<MaybeUninit<T>>,
}

pub struct Table<T> {
    pages: [AtomicPtr<[Slot<T>; PAGE]>; SLOTS / PAGE],
    /// The next handle of each vacant slot.
    vacant: Mutex<VecDeque<usize>>,
}

impl<T: Send + Sync> Table<T> {
    pub const fn new() -> Self {
        Self {
            pages: [const { AtomicPtr::new(ptr::null_mut()) }; SLOTS / PAGE],
            vacant: Mutex::new(VecDeque::new()),
        }
    }

    /// The object, which lasts until it is removed: by the program's promise, not during the call.
    #[inline(always)]
    pub fn get(&'static self, handle: usize) -> Option<&'static T> {
        let slot = self.occupied(handle)?;
        // SAFETY: a slot has its handle only while it has a value.
        Some(unsafe { (*slot.value.get()).assume_init_ref() })
    }

    #[inline(always)]
    pub fn insert(&'static self, value: T) -> Result<usize, Full> {
        self.insert_with(|_| value)
    }

    /// For a value that must know its own handle.
    #[inline(always)]
    pub fn insert_with(&'static self, value: impl FnOnce(usize) -> T) -> Result<usize, Full> {
        let handle = self.take_vacant().ok_or(Full)?;
        // SAFETY: this thread alone has taken the handle.
        Ok(unsafe { self.fill(handle, value) })
    }

    pub fn remove(&'static self, handle: usize) -> Option<T> {
        self.vacate(handle).inspect(|_| self.recycle(handle))
    }

    /// # Safety
    ///
    /// The handle is that of a vacant slot, which the caller has to itself.
    #[inline(always)]
    unsafe fn fill(&'static self, handle: usize, value: impl FnOnce(usize) -> T) -> usize {
        let slot = self.slot(handle).expect("a vacant slot has its page");
        // SAFETY: the caller's promise, and no lookup matches the slot yet.
        unsafe { (*slot.value.get()).write(value(handle)) };
        slot.handle.store(handle, Release);
        handle
    }

    /// The slot is then the caller's to recycle.
    fn vacate(&'static self, handle: usize) -> Option<T> {
        let slot = self.slot(handle)?;
        slot.handle.compare_exchange(handle, VACANT, Acquire, Relaxed).ok()?;
        // SAFETY: it had a value, and this thread alone has taken its handle away.
        Some(unsafe { (*slot.value.get()).assume_init_read() })
    }

    fn recycle(&self, handle: usize) {
        self.vacant.lock().push_back(successor(handle));
    }

    fn take_vacant(&self) -> Option<usize> {
        self.take_from(&mut self.vacant.lock())
    }

    fn take_from(&self, vacant: &mut VecDeque<usize>) -> Option<usize> {
        if vacant.len() <= RESTING {
            self.grow(vacant);
        }
        vacant.pop_front()
    }

    #[inline(always)]
    fn occupied(&'static self, handle: usize) -> Option<&'static Slot<T>> {
        self.slot(handle).filter(|slot| slot.handle.load(Acquire) == handle)
    }

    #[inline(always)]
    fn slot(&'static self, handle: usize) -> Option<&'static Slot<T>> {
        let page = self.pages[handle % SLOTS / PAGE].load(Acquire);
        // SAFETY: a page is complete when it is published, and is never freed.
        unsafe { page.as_ref() }.map(|page| &page[handle % PAGE])
    }

    #[cold]
    fn grow(&self, vacant: &mut VecDeque<usize>) {
        let number = NEXT_PAGE.fetch_add(1, Relaxed);
        let Some(entry) = self.pages.get(number) else { return };
        let slot = |_| Slot::<T> { handle: VACANT.into(), value: MaybeUninit::uninit().into() };
        entry.store(Box::into_raw((0..PAGE).map(slot).collect::<Box<[_]>>()).cast(), Release);
        // New slots go first, so that freed ones rest for as long as they can.
        (number * PAGE..(number + 1) * PAGE).rev().for_each(|handle| vacant.push_front(handle));
    }
}

/// The next handle of the same slot.
#[inline(always)]
fn successor(handle: usize) -> usize {
    (handle + SLOTS) % HANDLES
}

/// An object that keeps its handle after the program has freed it, while other objects use it.
pub struct Counted<T> {
    value: T,
    /// How often the program has been given the handle, and not freed it.
    given: AtomicUsize,
    /// That, and the leases.
    references: AtomicUsize,
}

/// Keeps a [`Counted`] object.
pub struct Lease<T: Send + Sync + 'static> {
    table: &'static Table<Counted<T>>,
    entry: &'static Counted<T>,
    handle: usize,
}

impl<T: Send + Sync> Table<Counted<T>> {
    /// Makes an object whose handle goes to the program.
    pub fn create(&'static self, value: impl FnOnce(usize) -> T) -> Result<usize, Full> {
        self.insert_with(|handle| Counted {
            value: value(handle),
            given: 1.into(),
            references: 1.into(),
        })
    }

    pub fn lease(&'static self, handle: usize) -> Option<Lease<T>> {
        let entry = self.get(handle)?;
        let more = |count| (count > 0).then_some(count + 1);
        entry.references.fetch_update(Acquire, Relaxed, more).ok()?;
        Some(Lease { table: self, entry, handle })
    }
}

impl<T: Send + Sync> Lease<T> {
    /// Whether the program has a handle that it has not freed.
    pub fn is_given(&self) -> bool {
        self.entry.given.load(Relaxed) > 0
    }

    /// The handle, which the program must free.
    pub fn give(&self) -> usize {
        self.entry.references.fetch_add(1, Relaxed);
        self.entry.given.fetch_add(1, Relaxed);
        self.handle
    }

    /// The program frees its handle.
    pub fn take_back(self) {
        if self.entry.given.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok() {
            self.entry.references.fetch_sub(1, Relaxed);
        }
    }
}

impl<T: Send + Sync> Deref for Lease<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.entry.value
    }
}

impl<T: Send + Sync> Clone for Lease<T> {
    fn clone(&self) -> Self {
        self.entry.references.fetch_add(1, Relaxed);
        Self { ..*self }
    }
}

impl<T: Send + Sync> Drop for Lease<T> {
    fn drop(&mut self) {
        if self.entry.references.fetch_sub(1, AcqRel) == 1 {
            self.table.remove(self.handle);
        }
    }
}
