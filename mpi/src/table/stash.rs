//! A table whose objects come and go too often for a lock. Each thread keeps some vacant slots to itself.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::LocalKey;

use super::{Full, PAGE, RESTING, Table, VACANT, successor};

/// A thread that frees what another has made passes the slots on from this many.
const MOST: usize = 4 * PAGE;
/// A thread goes to the table itself this often first. So a brief one holds no slots, nor one that starts
/// in an exit handler, too late for its stash to be dropped.
const UNSTASHED: usize = 256;

pub struct Stashed<T: Send + Sync + 'static> {
    pub table: &'static Table<T>,
    pub stashes: &'static LocalKey<Stash<T>>,
}

/// The next handle of each of one thread's slots. Those that have rested longest come first.
pub struct Stash<T: Send + Sync + 'static> {
    table: &'static Table<T>,
    vacant: RefCell<VecDeque<usize>>,
    /// How often its thread has gone to the table itself.
    unstashed: Cell<usize>,
    /// The process in which it came into use.
    process: Cell<u32>,
}

impl<T: Send + Sync> Stashed<T> {
    #[inline(always)]
    pub fn get(&self, handle: usize) -> Option<&'static T> {
        self.table.get(handle)
    }

    #[inline(always)]
    pub fn insert(&self, value: T) -> Result<usize, Full> {
        let handle = self.with_stash(Stash::take);
        let handle = handle.unwrap_or_else(|| self.table.take_vacant()).ok_or(Full)?;
        // SAFETY: this thread alone has taken the handle.
        Ok(unsafe { self.table.fill(handle, |_| value) })
    }

    pub fn remove(&self, handle: usize) -> Option<T> {
        self.table.vacate(handle).inspect(|_| self.recycle(handle))
    }

    /// Removes and drops a value where it lies.
    ///
    /// # Safety
    ///
    /// No other thread uses the handle.
    #[inline(always)]
    pub unsafe fn discard(&self, handle: usize) {
        if let Some(slot) = self.table.occupied(handle) {
            slot.handle.store(VACANT, Relaxed);
            // SAFETY: it has a value, which no lookup finds now.
            unsafe { (*slot.value.get()).assume_init_drop() };
            self.recycle(handle);
        }
    }

    #[inline(always)]
    fn recycle(&self, handle: usize) {
        if self.with_stash(|stash| stash.keep(successor(handle))).is_none() {
            self.table.recycle(handle);
        }
    }

    /// Gives `None` if the thread's stash is not in use yet, or has been dropped.
    #[inline(always)]
    fn with_stash<R>(&self, work: impl FnOnce(&Stash<T>) -> R) -> Option<R> {
        self.stashes.try_with(|stash| stash.is_in_use().then(|| work(stash))).ok()?
    }
}

impl<T: Send + Sync> Stash<T> {
    pub const fn new(table: &'static Table<T>) -> Self {
        let vacant = RefCell::new(VecDeque::new());
        Self { table, vacant, unstashed: Cell::new(0), process: Cell::new(0) }
    }

    #[inline(always)]
    fn is_in_use(&self) -> bool {
        self.unstashed.get() == UNSTASHED || self.count_unstashed()
    }

    #[cold]
    fn count_unstashed(&self) -> bool {
        self.unstashed.update(|count| count + 1);
        if self.unstashed.get() == UNSTASHED {
            self.process.set(std::process::id());
        }
        false
    }

    #[inline(always)]
    fn take(&self) -> Option<usize> {
        let vacant = &mut self.vacant.borrow_mut();
        if vacant.len() <= RESTING {
            self.refill(vacant);
        }
        vacant.pop_front()
    }

    #[inline(always)]
    fn keep(&self, handle: usize) {
        let vacant = &mut self.vacant.borrow_mut();
        vacant.push_back(handle);
        if vacant.len() > MOST {
            self.give_back(vacant, PAGE);
        }
    }

    #[cold]
    fn refill(&self, vacant: &mut VecDeque<usize>) {
        let shared = &mut self.table.vacant.lock();
        let resting = vacant.len();
        vacant.extend(std::iter::from_fn(|| self.table.take_from(shared)).take(PAGE));
        vacant.rotate_left(resting);
    }

    #[cold]
    fn give_back(&self, vacant: &mut VecDeque<usize>, count: usize) {
        self.table.vacant.lock().extend(vacant.drain(..count));
    }
}

impl<T: Send + Sync> Drop for Stash<T> {
    fn drop(&mut self) {
        // A forked child may have inherited the lock from a thread that it lacks.
        if self.process.get() == std::process::id() {
            self.table.vacant.lock().append(self.vacant.get_mut());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_handle_is_given_again_within_65000_frees_however_long_threads_live() {
        static TABLE: Table<u8> = Table::new();
        thread_local!(static STASH: Stash<u8> = const { Stash::new(&TABLE) });
        const BYTES: Stashed<u8> = Stashed { table: &TABLE, stashes: &STASH };
        for each in [30, UNSTASHED / 2 + 1, 1000, 65_000] {
            let mut given = HashSet::new();
            while given.len() < 65_000 {
                let cycle = |_| BYTES.insert(7).ok().filter(|&it| BYTES.remove(it) == Some(7));
                let thread = std::thread::spawn(move || Vec::from_iter((0..each).map(cycle)));
                for handle in thread.join().unwrap() {
                    assert!(given.insert(handle.unwrap()), "after {}, {each} each", given.len());
                }
            }
        }
    }
}
