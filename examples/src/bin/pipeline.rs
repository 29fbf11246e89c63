//! A chain of ranks, each of which works on a batch and passes it to the next.
//!
//! A batch travels by notified put into a ring of slots, so that its data and the news of it take
//! one trip. An empty notified put goes the other way to say that a slot is free again.

use anyhow::{Result, ensure};
use farwin::Window;

const BATCHES: u64 = 200;
const BATCH_LEN: usize = 512;
const SLOTS: u64 = 4;

/// The window's counters: batches that have arrived here, and slots that the next rank has freed.
const FILLED: usize = 0;
const FREED: usize = 1;

fn source(number: u64) -> Vec<u64> {
    (0..BATCH_LEN as u64).map(|index| number << 16 | index).collect()
}

fn work(stage: usize, batch: &mut [u64]) {
    batch.iter_mut().for_each(|value| *value = value.wrapping_mul(31).wrapping_add(stage as u64));
}

fn main() -> Result<()> {
    let job = farwin::init()?;
    let (me, stages) = (job.rank(), job.size());
    let (producer, consumer) = (me.checked_sub(1), Some(me + 1).filter(|&rank| rank < stages));
    let ring = Window::<u64>::allocate(job.world(), SLOTS as usize * BATCH_LEN)?;

    let wrong = ring.lock_all(|epoch| {
        let (mut batch, mut wrong) = (vec![0; BATCH_LEN], 0);
        for number in 0..BATCHES {
            let slot = (number % SLOTS) as usize * BATCH_LEN;
            if producer.is_some() {
                ring.wait_for_notifications(FILLED, number + 1, producer)?;
                ring.local().read(slot, &mut batch)?;
                epoch.put_notify(producer, 0, &[], FREED)?;
            } else {
                batch = source(number);
            }
            work(me, &mut batch);
            if consumer.is_some() {
                ring.wait_for_notifications(FREED, (number + 1).saturating_sub(SLOTS), consumer)?;
                epoch.write_notify(consumer, slot, &batch, FILLED)?;
            } else {
                let mut expected = source(number);
                (0..stages).for_each(|stage| work(stage, &mut expected));
                wrong += u64::from(batch != expected);
            }
        }
        Ok(wrong)
    })?;

    ensure!(wrong == 0, "{wrong} batches came out wrong");
    if consumer.is_none() {
        println!("{BATCHES} batches passed through {stages} stage(s)");
    }
    Ok(())
}
