//! A hash table spread over all ranks, which counts how often each key is inserted.
//!
//! A slot is two words: a key and its count. A rank claims an empty slot by compare-and-swap, and
//! adds to the count by accumulate. Nobody waits for a lock, and the slot's owner takes no part.

use std::num::NonZeroU64;

use anyhow::{Result, ensure};
use farwin::{Communicator, Epoch, Error, ErrorClass, Op, Window};

const KEYS: u64 = 500;
const SLOTS_ON_EACH_RANK: usize = 1024;
const EMPTY: u64 = 0;

struct Table<'a, 'env> {
    epoch: &'a Epoch<'env, u64>,
    ranks: usize,
}

impl Table<'_, '_> {
    fn add(&self, key: NonZeroU64, amount: u64) -> farwin::Result<()> {
        for (rank, offset) in self.probe(key) {
            let found = self.epoch.compare_and_swap(rank, offset, EMPTY, key.get())?;
            if found == EMPTY || found == key.get() {
                return self.epoch.accumulate(rank, offset + 1, &[amount], Op::Sum);
            }
        }
        Err(Error::new(ErrorClass::NoMem, "the table is full"))
    }

    fn count(&self, key: NonZeroU64) -> farwin::Result<Option<u64>> {
        let load = |rank, offset| self.epoch.fetch_op(rank, offset, 0, Op::NoOp);
        for (rank, offset) in self.probe(key) {
            match load(rank, offset)? {
                EMPTY => break,
                found if found == key.get() => return load(rank, offset + 1).map(Some),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The rank and offset of every slot, in the order in which `key` tries them.
    fn probe(&self, key: NonZeroU64) -> impl Iterator<Item = (usize, usize)> {
        let slots = self.ranks * SLOTS_ON_EACH_RANK;
        let home = (key.get().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        let place = |slot| (slot / SLOTS_ON_EACH_RANK, 2 * (slot % SLOTS_ON_EACH_RANK));
        (0..slots).map(move |step| place((home + step) % slots))
    }
}

fn with_table<R>(
    window: &Window<u64>,
    world: &Communicator,
    work: impl FnOnce(Table<'_, '_>) -> farwin::Result<R>,
) -> Result<R> {
    let result = window.lock_all(|epoch| work(Table { epoch, ranks: world.size() }))?;
    // This rank's updates have been applied. After the barrier, so have everyone's.
    world.barrier()?;
    Ok(result)
}

fn main() -> Result<()> {
    let job = farwin::init()?;
    let window = Window::allocate(job.world(), 2 * SLOTS_ON_EACH_RANK)?;
    let keys = || (1..=KEYS).filter_map(|index| NonZeroU64::new(index * index));

    // Every rank inserts the same keys, so they race for the same slots.
    with_table(&window, job.world(), |table| keys().try_for_each(|key| table.add(key, 1)))?;

    let (counts, absent) = with_table(&window, job.world(), |table| {
        let counts: farwin::Result<Vec<_>> = keys().map(|key| table.count(key)).collect();
        Ok((counts?, table.count(NonZeroU64::MAX)?))
    })?;
    let ranks = job.size() as u64;
    ensure!(counts.iter().all(|&count| count == Some(ranks)), "an insertion was lost");
    ensure!(absent.is_none(), "the table has a key that nobody inserted");
    if job.rank() == 0 {
        println!("each of {KEYS} keys was counted {ranks} time(s)");
    }
    Ok(())
}
