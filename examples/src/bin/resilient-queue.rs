//! A work queue that finishes although it loses a worker.
//!
//! ```sh
//! farwin run -n 4 --keep-going resilient-queue
//! ```
//!
//! The last rank exits with a task in hand. The others notice when they next meet, form a
//! group without it, and do again whatever has no result. Rank 0 holds the queue, and must survive.

use anyhow::{Context, Result, ensure};
use farwin::{Communicator, ErrorClass, Op, Window};

const TASKS: usize = 400;
const NUMBERS_IN_A_TASK: usize = 250;
/// The count of primes below 100,000.
const EXPECTED: usize = 9592;
const NO_RESULT: usize = usize::MAX;

fn count_primes(task: usize) -> usize {
    let is_prime = |n: &usize| *n > 1 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    (task * NUMBERS_IN_A_TASK..(task + 1) * NUMBERS_IN_A_TASK).filter(is_prime).count()
}

/// Shares out the tasks that have no result yet. It fails if a member of `team` is lost.
fn work(team: &Communicator, results: &Window<usize>, is_doomed: bool) -> farwin::Result<()> {
    let mut known = [0; TASKS];
    results.lock_shared(0, |epoch| epoch.read(0, 0, &mut known))?;
    let open: Vec<_> = (0..TASKS).filter(|&task| known[task] == NO_RESULT).collect();

    // Making the window is collective, so all have the same list before any adds a result.
    let next = Window::<usize>::allocate(team, 1)?;
    let take = || next.lock_shared(0, |epoch| epoch.fetch_op(0, 0, 1, Op::Sum));
    if is_doomed {
        take()?;
        std::process::exit(9);
    }
    while let Some(&task) = open.get(take()?) {
        results.lock_shared(0, |epoch| epoch.write(0, task, &[count_primes(task)]))?;
    }
    team.barrier()
}

fn main() -> Result<()> {
    let job = farwin::init()?;
    let len = if job.rank() == 0 { TASKS } else { 0 };
    let results = Window::create(job.world(), vec![NO_RESULT; len], &Default::default())?;
    let is_doomed = job.rank() > 0 && job.rank() == job.size() - 1;

    // Only some ranks may see a collective fail, so all go by `survivors`, on which they agree.
    let mut team = job.world().duplicate()?;
    loop {
        match work(&team, &results, is_doomed) {
            Err(loss) if loss.class() == ErrorClass::ProcAborted => eprintln!("{loss}"),
            outcome => outcome?,
        }
        let survivors = team.survivors()?;
        results.lock_shared(0, |_| Ok(())).context("the queue is lost")?;
        if std::mem::replace(&mut team, survivors).size() == team.size() {
            break;
        }
    }

    if job.rank() == 0 {
        let primes = results.local().to_vec().into_iter().fold(0, usize::saturating_add);
        ensure!(primes == EXPECTED, "found {primes} primes, not {EXPECTED}");
        println!(
            "{primes} primes below 100,000, with {} of {} ranks left",
            team.size(),
            job.size()
        );
    }
    Ok(())
}
