//! A lock means the same on every route, though a remote one is only asked for at first.

use std::thread::{scope, sleep};
use std::time::Duration;

use farwin::{Assertions, Job, LockKind, Op, Result, Window};

use crate::harness::scaled;
use crate::support::{NO_HINTS, calls, meet_outside, side_channel};

everywhere! {
    locks_taken_in_one_order_across_windows_never_deadlock: 4,
    nothing_that_others_can_see_overtakes_a_lock: 3,
    a_thread_that_waits_for_a_lock_does_not_block_the_others: 3,
}

fn locks_taken_in_one_order_across_windows_never_deadlock(job: Job) -> Result<()> {
    let counter = || Window::create(job.world(), vec![0usize], NO_HINTS);
    let (first, second, rounds) = (counter()?, counter()?, scaled(300).max(10));
    for _ in 0..rounds {
        first.lock_exclusive(0, |outer| {
            second.lock_exclusive(3, |inner| {
                inner.fetch_op(3, 0, 1, Op::Sum)?;
                outer.fetch_op(0, 0, 1, Op::Sum)
            })
        })?;
    }
    job.world().barrier()?;
    let expected = |owner| if job.rank() == owner { rounds * job.size() } else { 0 };
    assert_eq!([first.local().load(0)?, second.local().load(0)?], [0, 3].map(expected));
    Ok(())
}

/// Rank 1 holds the lock for a while each time, and rank 2 asks for it and goes on.
fn nothing_that_others_can_see_overtakes_a_lock(job: Job) -> Result<()> {
    let [mutex, other] = [(); 2].map(|()| Window::<u8>::allocate(job.world(), 1).unwrap());
    let pair = job.world().create(&job.world().group().include(&[0, 2])?)?;
    meet_outside(&job);
    for step in ["access", "unlock", "collective", "sync", "thread", "thread again"] {
        let released = side_channel(step);
        if job.rank() == 1 {
            mutex.lock_exclusive(0, |epoch| {
                epoch.read(0, 0, &mut [0])?;
                job.world().barrier()?;
                sleep(Duration::from_millis(100));
                std::fs::write(&released, "").map(Ok).unwrap()
            })?;
        } else {
            job.world().barrier()?;
        }
        if job.rank() == 2 {
            calls(&other).lock(2, LockKind::Shared, Assertions::NONE)?;
            let take = |then: &dyn Fn() -> Result<()>| {
                mutex.lock_exclusive(0, |_| then().map(|()| assert!(released.exists(), "{step}")))
            };
            match step {
                "access" => {
                    calls(&other).unlock(2)?;
                    other.lock_all(|epoch| take(&|| epoch.write(1, 0, &[1])))?
                }
                "unlock" => take(&|| calls(&other).unlock(2))?,
                "collective" => {
                    take(&|| pair.as_ref().unwrap().barrier()).and(calls(&other).unlock(2))?
                }
                "sync" => {
                    let sync = || {
                        calls(&other).sync();
                        Ok(())
                    };
                    take(&sync).and(calls(&other).unlock(2))?
                }
                _ => take(&|| scope(|it| it.spawn(|| calls(&other).unlock(2)).join().unwrap()))?,
            }
        } else if let (Some(pair), "collective") = (&pair, step) {
            pair.barrier()?;
        }
        job.world().barrier()?;
    }
    Ok(())
}

/// Rank 1 holds the lock until it has met the second thread of rank 2.
fn a_thread_that_waits_for_a_lock_does_not_block_the_others(job: Job) -> Result<()> {
    let (mutex, world) = (Window::<u8>::allocate(job.world(), 1)?, job.world());
    let meet_twice = || world.barrier().and_then(|()| world.barrier());
    match job.rank() {
        0 => meet_twice()?,
        1 => mutex.lock_exclusive(0, |epoch| epoch.read(0, 0, &mut [0]).and(meet_twice()))?,
        _ => scope(|scope| {
            world.barrier()?;
            let locker = scope.spawn(|| mutex.lock_exclusive(0, |it| it.read(0, 0, &mut [0])));
            sleep(Duration::from_millis(200));
            world.barrier().and(locker.join().unwrap())
        })?,
    }
    Ok(mutex.free()?)
}
