//! Tasks of uneven cost, shared out by one counter.
//!
//! A rank takes the next task by fetch-and-add, so fast ranks take more. Rank 0 holds the counter
//! and the results, and still works like any other: serving them needs no call from it.

use anyhow::{Result, ensure};
use farwin::{Op, Window};

const TASKS: u64 = 400;
const NUMBERS_IN_A_TASK: u64 = 250;
/// The count of primes below 100,000.
const EXPECTED: u64 = 9592;

const NEXT_TASK: usize = 0;
const FIRST_RESULT: usize = 1;

fn count_primes(task: u64) -> u64 {
    let is_prime = |n: &u64| *n > 1 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    (task * NUMBERS_IN_A_TASK..(task + 1) * NUMBERS_IN_A_TASK).filter(is_prime).count() as u64
}

fn main() -> Result<()> {
    let job = farwin::init()?;
    let len = if job.rank() == 0 { FIRST_RESULT + TASKS as usize } else { 0 };
    let queue = Window::<u64>::allocate(job.world(), len)?;

    let done = queue.lock_shared(0, |epoch| {
        let mut done = 0u64;
        while let task @ ..TASKS = epoch.fetch_op(0, NEXT_TASK, 1, Op::Sum)? {
            epoch.write(0, FIRST_RESULT + task as usize, &[count_primes(task)])?;
            done += 1;
        }
        Ok(done)
    })?;

    // A rank gets here only once its results are applied, so the gather also waits for them.
    let shares = job.world().all_gather(&[done])?;
    if job.rank() == 0 {
        let primes: u64 = queue.local().to_vec()[FIRST_RESULT..].iter().sum();
        ensure!(shares.iter().sum::<u64>() == TASKS, "a task was taken twice, or never");
        ensure!(primes == EXPECTED, "found {primes} primes, not {EXPECTED}");
        println!("{primes} primes below 100,000; the ranks did {shares:?} tasks");
    }
    Ok(())
}
