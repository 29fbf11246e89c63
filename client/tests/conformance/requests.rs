//! Requests: each has its own result, and none waits for its target to be started.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use farwin::{Error, ErrorClass, Job, Op, Result, Window};
use rustix::process::{Signal, kill_process};

use crate::harness::{die, scaled};
use crate::support::{
    NO_HINTS, block_on, expect_class, expect_loss, meet_outside, status_kib, stop_rank,
};

everywhere! {
    one_thread_keeps_100_000_gets_as_futures_while_another_target_is_served: 3,
    a_future_wakes_when_its_peer_dies_or_finishes: 3,
    the_timeout_of_its_window_ends_a_future: 2,
    a_thread_is_told_only_of_its_own_refused_accesses: 2,
    an_error_has_its_rank_and_window_as_fields: 2,
}

/// Only its owner's processor serves a dynamic window, so the gets to a stopped one stay outstanding.
fn one_thread_keeps_100_000_gets_as_futures_while_another_target_is_served(job: Job) -> Result<()> {
    let (count, window) =
        (scaled(100_000).max(3000), Window::<u64>::dynamic(job.world(), NO_HINTS)?);
    let cells = window.attach(Vec::from_iter(0..100))?;
    let addresses = job.world().all_gather(&[cells.address()])?;
    let stopped = stop_rank(&job, 1)?;
    if job.rank() == 0 {
        let (threads, kib) = (status_kib("Threads:"), status_kib("VmRSS:"));
        window.lock_all_with(farwin::Assertions::NO_CHECK, |epoch| {
            let get = |rank: usize, index: usize| {
                epoch.request_get(rank, addresses[rank] + index % 100 * 8, vec![0])
            };
            let mut gets = (0..count).map(|index| get(1, index)).collect::<Result<Vec<_>>>()?;
            assert!(block_on(poll_fn(|context| {
                Poll::Ready(gets.iter_mut().all(|get| Pin::new(get).poll(context).is_pending()))
            })));
            assert_eq!(status_kib("Threads:"), threads);
            assert!(status_kib("VmRSS:") < kib + 100_000, "a get takes more than a kibibyte");

            epoch.write(2, addresses[2], &[42])?;
            epoch.flush(2)?;
            assert_eq!(*block_on(get(2, 0)?)?, [42]);
            let last = gets.pop().unwrap();
            assert!(!last.wait_timeout(Duration::from_millis(20))?);
            last.cancel();
            expect_class(last.wait(), ErrorClass::Cancelled);
            gets.pop().unwrap().cancel();
            assert_eq!(
                *epoch.request_get_accumulate(None, 0, &[1], vec![5], Op::Sum)?.wait()?,
                [5]
            );

            kill_process(stopped, Signal::CONT).unwrap();
            block_on(async {
                for (index, get) in gets.into_iter().enumerate() {
                    assert_eq!(*get.await?, [index as u64 % 100]);
                }
                Ok(())
            })
        })?;
    }
    job.world().barrier()
}

fn the_timeout_of_its_window_ends_a_future(job: Job) -> Result<()> {
    let window = Window::<u64>::dynamic(job.world(), NO_HINTS)?;
    let cells = window.attach(vec![7])?;
    let addresses = job.world().all_gather(&[cells.address()])?;
    let stopped = stop_rank(&job, 1)?;
    if job.rank() == 0 {
        let (timeout, start) = (Duration::from_millis(200), Instant::now());
        window.set_timeout(timeout);
        let _ends_with_the_loss = window.lock_all_with(farwin::Assertions::NO_CHECK, |epoch| {
            let error = block_on(epoch.request_get(1, addresses[1], vec![0])?).unwrap_err();
            assert_eq!((error.class(), error.rank()), (ErrorClass::Timeout, Some(1)), "{error}");
            assert!(start.elapsed() >= timeout);
            Ok(())
        });
        assert!(start.elapsed() >= timeout, "the epoch did not open");
        kill_process(stopped, Signal::CONT).unwrap();
    }
    Ok(())
}

fn a_future_wakes_when_its_peer_dies_or_finishes(job: Job) -> Result<()> {
    let receive = |source: usize| job.world().request_receive(vec![0u8], source, 0);
    let receives =
        (job.rank() == 0).then(|| Ok::<_, Error>((receive(1)?, receive(2)?))).transpose()?;
    meet_outside(&job);
    let Some((from_finished, from_dead)) = receives else {
        thread::sleep(Duration::from_millis(100 * job.rank() as u64));
        return if job.rank() == 2 { die() } else { Ok(()) };
    };
    assert!(expect_class(block_on(from_finished), ErrorClass::ProcAborted).contains("finished"));
    expect_loss(block_on(from_dead), 2);
    Ok(())
}

fn a_thread_is_told_only_of_its_own_refused_accesses(job: Job) -> Result<()> {
    let (window, other) = (Window::<u64>::dynamic(job.world(), NO_HINTS)?, 1 - job.rank());
    let cell = window.attach(vec![0])?;
    let good = job.world().all_gather(&[cell.address()])?[other];
    let left_over = window.lock_shared(other, |epoch| {
        let work = |address: usize| {
            for round in 0..scaled(2000) {
                let outcome = match round % 4 {
                    0 => epoch.put(other, address, &[1]).and_then(|()| epoch.flush(other)),
                    1 => epoch
                        .accumulate(other, address, &[1], Op::Sum)
                        .and_then(|()| epoch.flush(other)),
                    2 => epoch.read(other, address, &mut [0]),
                    _ => epoch
                        .request_put(other, address, vec![1])
                        .and_then(|it| it.wait().map(drop)),
                };
                assert_eq!(outcome.is_ok(), address == good, "round {round}: {outcome:?}");
            }
        };
        thread::scope(|scope| {
            [good, good + 8].map(|address| drop(scope.spawn(move || work(address))))
        });
        thread::scope(|scope| scope.spawn(|| epoch.put(other, good + 8, &[1])).join().unwrap())?;
        assert_eq!(epoch.flush(other), Ok(()));
        Ok(())
    });
    expect_class(left_over, ErrorClass::RmaRange);
    job.world().barrier()
}

fn an_error_has_its_rank_and_window_as_fields(job: Job) -> Result<()> {
    let other = 1 - job.rank();
    let (fixed, dynamic) =
        (Window::<u8>::allocate(job.world(), 1)?, Window::dynamic(job.world(), NO_HINTS)?);
    assert_ne!(fixed.id(), dynamic.id());
    for window in [&fixed, &dynamic] {
        let error = window.lock_shared(other, |epoch| epoch.put(other, 64, &[1])).unwrap_err();
        let fields = (error.class(), error.rank(), error.window());
        assert_eq!(fields, (ErrorClass::RmaRange, Some(other), Some(window.id())));
        let error = window.lock_shared(2, |_| Ok(())).unwrap_err();
        assert_eq!((error.rank(), error.window()), (None, Some(window.id())));
    }
    let error = Window::<u8>::allocate(job.world(), job.rank() << 60).unwrap_err();
    assert_eq!((error.class(), error.rank()), (ErrorClass::NoMem, Some(1)));
    Ok(())
}
