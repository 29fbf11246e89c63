//! Progress without the target's help, and from many threads.

use std::time::{Duration, Instant};

use farwin::{Job, Op, Result};

use crate::harness::{is_emulated, scaled};
use crate::support::{NO_HINTS, pattern, side_channel, wait_until, windows};

everywhere! {
    a_target_that_calls_nothing_is_still_served: 3,
    a_target_that_only_posts_is_still_served: 2,
    a_write_leaves_without_another_call: 2,
    flushed_data_is_there_when_the_target_hears_of_it_by_another_channel: 3,
    eight_threads_of_each_rank_share_a_window_with_exact_totals: 3,
    threads_make_and_use_windows_of_their_own_side_by_side: 3,
}

fn a_target_that_calls_nothing_is_still_served(job: Job) -> Result<()> {
    const DONE: usize = 0;
    for window in windows::<u64>(&job, 30_000)? {
        if job.rank() == 0 {
            while window.local().load(DONE)? < 2 {
                std::hint::spin_loop();
            }
            assert_eq!(window.local().load(1)?, 2);
            continue;
        }
        let (data, mut back) = (vec![job.rank() as u64; 20_000], vec![0; 20_000]);
        window.lock_exclusive(0, |epoch| {
            epoch.put(0, 10, &data)?;
            epoch.flush(0)?;
            epoch.get(0, 10, &mut back)?;
            let count = epoch.fetch_op(0, 1, 0, Op::NoOp)?;
            assert_eq!(epoch.compare_and_swap(0, 1, count, count + 1)?, count);
            Ok(())
        })?;
        assert!(back == data);
        window.lock_shared(0, |epoch| epoch.accumulate(0, DONE, &[1], Op::Sum))?;
    }
    Ok(())
}

/// It has the engine's lock most of the time, and makes no call that waits.
fn a_target_that_only_posts_is_still_served(job: Job) -> Result<()> {
    const ROUNDS: u64 = 20;
    let window = farwin::Window::create(job.world(), vec![0u64; 1025], NO_HINTS)?;
    let data = [7; 1024];
    window.lock_all(|epoch| {
        while job.rank() == 0 && window.local().load(0)? < ROUNDS {
            epoch.put(1, 1, &data)?;
        }
        for round in (0..ROUNDS).filter(|_| job.rank() == 1) {
            assert_eq!(epoch.fetch_op(0, 0, 1, Op::Sum)?, round);
        }
        Ok(())
    })
}

/// Left alone, each way of a round would wait for the next look at the peers, every 250 ms.
fn a_write_leaves_without_another_call(job: Job) -> Result<()> {
    let window = farwin::Window::create(job.world(), vec![0u64], NO_HINTS)?;
    let mut fastest = Duration::MAX;
    window.lock_all(|epoch| {
        epoch.flush_all()?;
        for round in 1..=20 {
            let await_ball = || wait_until(|| window.local().load(0) == Ok(round));
            if job.rank() == 1 {
                await_ball();
            }
            // The background thread goes to sleep meanwhile.
            std::thread::sleep(Duration::from_millis(5));
            let start = Instant::now();
            epoch.write(1 - job.rank(), 0, &[round])?;
            if job.rank() == 0 {
                await_ball();
                fastest = fastest.min(start.elapsed());
            }
        }
        Ok(())
    })?;
    assert!(job.rank() == 1 || fastest < Duration::from_millis(100), "{fastest:?}");
    Ok(())
}

fn flushed_data_is_there_when_the_target_hears_of_it_by_another_channel(job: Job) -> Result<()> {
    use std::io::{Read, Write};
    use std::os::unix::net::{UnixListener, UnixStream};

    let (len, rounds) = if is_emulated() { (256 << 10, 2) } else { (4 << 20, 10) };
    let listener = (job.rank() == 0).then(|| UnixListener::bind(side_channel("socket")).unwrap());
    for window in windows::<u8>(&job, len)? {
        for origin in [1, 2] {
            if let Some(listener) = &listener {
                let mut channel = listener.accept().unwrap().0;
                for round in 0..rounds {
                    let expected = pattern(round + origin * rounds, len);
                    channel.read_exact(&mut [0]).unwrap();
                    // The end arrives last, so it is looked at first.
                    assert_eq!(window.local().load(len - 1)?, expected[len - 1]);
                    assert!(window.local().to_vec() == expected);
                    channel.write_all(&[0]).unwrap();
                }
            } else if job.rank() == origin {
                wait_until(|| side_channel("socket").exists());
                let mut channel = UnixStream::connect(side_channel("socket")).unwrap();
                window.lock_shared(0, |epoch| {
                    (0..rounds).try_for_each(|round| {
                        epoch.write(0, 0, &pattern(round + origin * rounds, len))?;
                        epoch.flush(0)?;
                        channel
                            .write_all(&[0])
                            .and_then(|()| channel.read_exact(&mut [0]))
                            .unwrap();
                        Ok(())
                    })
                })?;
            }
            job.world().barrier()?;
        }
    }
    Ok(())
}

fn eight_threads_of_each_rank_share_a_window_with_exact_totals(job: Job) -> Result<()> {
    const THREADS: usize = 8;
    let (rounds, ranks) = (3 * scaled(100), job.size());
    for window in windows::<usize>(&job, 2 + ranks * THREADS)? {
        window.lock_all(|epoch| {
            in_threads(THREADS, |thread| {
                let own_cell = 2 + job.rank() * THREADS + thread;
                for round in 0..rounds {
                    let (rank, mut back) = ((round + thread) % ranks, [0]);
                    epoch.accumulate(rank, 0, &[1], Op::Sum)?;
                    epoch.fetch_op(rank, 1, 2, Op::Sum)?;
                    epoch.write(rank, own_cell, &[round + 1])?;
                    if round % 2 == 0 { epoch.flush(rank) } else { epoch.flush_all() }?;
                    epoch.read(rank, own_cell, &mut back)?;
                    assert_eq!(back, [round + 1]);
                }
                Ok(())
            })
        })?;
        job.world().barrier()?;
        assert_eq!(window.local().to_vec()[..2], [THREADS * rounds, 2 * THREADS * rounds]);
        job.world().barrier()?;

        // Now each thread has an epoch of its own, on a target of its own.
        in_threads(ranks, |rank| {
            (0..rounds).try_for_each(|_| {
                window.lock_exclusive(rank, |epoch| {
                    let mut count = [0];
                    epoch.read(rank, 0, &mut count)?;
                    epoch.write(rank, 0, &[count[0] + 1])
                })
            })
        })?;
        job.world().barrier()?;
        assert_eq!(window.local().load(0)?, (THREADS + ranks) * rounds);
    }
    Ok(())
}

fn threads_make_and_use_windows_of_their_own_side_by_side(job: Job) -> Result<()> {
    let communicators: Vec<_> = (0..4).map(|_| job.world().duplicate()).collect::<Result<_>>()?;
    in_threads(communicators.len(), |thread| {
        for _ in 0..scaled(30) {
            let window = farwin::Window::<usize>::allocate(&communicators[thread], 1)?;
            window.fence(|epoch| {
                (0..3).try_for_each(|rank| epoch.accumulate(rank, 0, &[thread], Op::Sum))
            })?;
            assert_eq!(window.local().load(0)?, 3 * thread);
            window.free()?;
        }
        Ok(())
    })
}

fn in_threads(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}
