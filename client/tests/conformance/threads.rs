//! Threads that get in each other's way are given workers, and every promise holds across those.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::Duration;
use std::{ptr, thread};

use farwin::{Assertions, ErrorClass, Job, Op, Result, Window};
use rustix::process::{Signal, kill_process};

use crate::harness::{Placement, Test, die, scaled};
use crate::support::{
    NO_HINTS, calls, expect_class, expect_loss, go_on_without, meet_outside, neighbours, pattern,
    status_kib, stop_rank, wait_until,
};

everywhere! {
    a_thread_stuck_in_an_access_holds_up_none_at_another_target: 3,
    a_thread_stuck_in_an_access_holds_up_none_at_another_window: 2,
    accumulates_keep_their_order_while_threads_pull_targets_apart: 3,
    threads_that_take_turns_get_no_worker: 3,
    an_earlier_unlock_keeps_no_target_from_moving: 2,
}

everywhere! {
    restlessly:
    a_lock_is_released_by_another_worker_than_took_it: 3,
    fences_and_completes_come_after_what_workers_carry: 3,
    a_put_that_is_held_back_arrives_with_no_further_call: 2,
    a_detach_recalls_the_key_from_every_worker: 2,
    a_thread_that_waits_on_a_worker_lets_messages_through: 2,
    the_error_of_a_dropped_request_reaches_the_end_of_the_epoch: 2,
    a_loss_is_reported_once_whichever_worker_finds_it: 3,
    a_timeout_on_a_worker_gives_up_on_the_target_for_the_whole_rank: 3,
}

/// No rank maps it.
fn private_window(job: &Job, len: usize) -> Result<Window<u64>> {
    Window::create(job.world(), vec![0; len], NO_HINTS)
}

fn worker_of(window: &Window<u64>, rank: usize) -> usize {
    calls(window).worker_of(rank).unwrap()
}

/// Returns once both restless workers of every rank reach every other, so that a scenario runs on them throughout.
pub fn link_workers(job: &Job) -> Result<()> {
    let window = private_window(job, 1)?;
    window.lock_all_with(Assertions::NO_CHECK, |epoch| {
        for rank in (0..job.size()).filter(|&rank| rank != job.rank()) {
            let mut seen = BTreeSet::from([0]);
            while seen.len() < 3 {
                epoch.fetch_op(rank, 0, 1, Op::Sum)?;
                seen.insert(worker_of(&window, rank));
            }
        }
        Ok::<_, farwin::Error>(())
    })?;
    Ok(window.free()?)
}

/// A page whose first reader is held, wherever it is, until the trap is opened.
mod trap {
    use super::*;

    static PAGE: AtomicPtr<libc::c_void> = AtomicPtr::new(ptr::null_mut());
    pub static HAS_CAUGHT: AtomicBool = AtomicBool::new(false);
    pub static IS_OPEN: AtomicBool = AtomicBool::new(false);

    extern "C" fn hold(_: libc::c_int) {
        HAS_CAUGHT.store(true, SeqCst);
        wait_until(|| IS_OPEN.load(SeqCst));
        // SAFETY: the page is this module's own.
        unsafe { libc::mprotect(PAGE.load(SeqCst), 1, libc::PROT_READ) };
    }

    pub fn set() -> &'static [u64] {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the page is never unmapped, and each load from it succeeds in the end.
        unsafe {
            PAGE.store(libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0), SeqCst);
            libc::signal(libc::SIGSEGV, hold as extern "C" fn(_) as usize);
            std::slice::from_raw_parts(PAGE.load(SeqCst).cast(), 1)
        }
    }
}

/// Has a thread work on each target until no two have the same worker.
fn pull_apart(targets: [(&Window<u64>, usize); 2]) {
    let are_apart =
        || targets.map(|(it, rank)| worker_of(it, rank)).windows(2).all(|it| it[0] != it[1]);
    thread::scope(|scope| {
        for (window, rank) in targets {
            scope.spawn(move || {
                while !are_apart() {
                    put(window, rank, &[1]);
                    calls(window).flush(rank).unwrap();
                }
            });
        }
    });
}

fn put(window: &Window<u64>, rank: usize, data: &'static [u64]) {
    let datatype = &farwin::raw::Datatype::scalar(farwin::raw::Scalar::U64);
    let origin =
        farwin::raw::Buffer { address: data.as_ptr().cast_mut().cast(), count: 1, datatype };
    let to = farwin::raw::Location { rank: Some(rank), displacement: 0, count: 1, datatype };
    // SAFETY: the data lasts for ever.
    unsafe { calls(window).issue(farwin::raw::Operation::Put { origin, to, notifies: None }) }
        .unwrap();
}

/// A small put copies its data under the lock of its engine. Meanwhile `work` runs to its end.
fn while_stuck(window: &Window<u64>, rank: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
    thread::scope(|scope| {
        scope.spawn(|| put(window, rank, trap::set()));
        wait_until(|| trap::HAS_CAUGHT.load(SeqCst));
        let outcome = work();
        trap::IS_OPEN.store(true, SeqCst);
        outcome
    })
}

fn a_thread_stuck_in_an_access_holds_up_none_at_another_target(job: Job) -> Result<()> {
    let (window, long) = (private_window(&job, 50_000)?, Vec::from_iter(0..49_999));
    if job.rank() == 0 {
        window.lock_all(|epoch| {
            pull_apart([(&window, 1), (&window, 2)]);
            // The rank's own engine is the one that most calls would take.
            let (stuck, free) = if worker_of(&window, 1) == 0 { (1, 2) } else { (2, 1) };
            while_stuck(&window, stuck, || {
                epoch.write(free, 1, &long)?;
                epoch.flush(free)?;
                assert_eq!(epoch.fetch_op(free, 5, 1, Op::Sum)?, 4);
                assert_eq!(epoch.compare_and_swap(free, 5, 5, 4)?, 5);
                assert!(*epoch.request_get(free, 1, vec![0; long.len()])?.wait()? == *long);
                epoch.flush_local(free)
            })
        })?;
    }
    Ok(window.free()?)
}

fn a_thread_stuck_in_an_access_holds_up_none_at_another_window(job: Job) -> Result<()> {
    let windows = [private_window(&job, 2)?, private_window(&job, 2)?];
    if job.rank() == 0 {
        windows.iter().try_for_each(|window| calls(window).lock_all(Assertions::NONE))?;
        pull_apart([(&windows[0], 1), (&windows[1], 1)]);
        let [stuck, free] = if worker_of(&windows[0], 1) == 0 { [0, 1] } else { [1, 0] };
        let (stuck, free) = (&windows[stuck], &windows[free]);
        calls(free).unlock_all()?;
        calls(stuck).flush(1)?;
        // The first call on all of a window looks at the engines that it has left.
        free.lock_shared(1, |epoch| epoch.flush_all())?;
        while_stuck(stuck, 1, || {
            (1..100).try_for_each(|round| {
                free.lock_exclusive(1, |epoch| {
                    assert_eq!(epoch.fetch_op(1, 1, 1, Op::Sum)?, round - 1);
                    epoch.write(1, 0, &[round])?;
                    free.sync();
                    epoch.flush_all()
                })
            })
        })?;
        calls(stuck).unlock_all()?;
    }
    job.world().barrier()
}

/// Each thread has a cell at every target, so each target is wanted by every worker.
fn accumulates_keep_their_order_while_threads_pull_targets_apart(job: Job) -> Result<()> {
    const THREADS: usize = 3;
    let window = private_window(&job, THREADS * job.size())?;
    let others = [neighbours(&job).0, neighbours(&job).1];
    let (me, has_moved) = (job.rank(), || others.iter().any(|&it| worker_of(&window, it) > 0));
    window.lock_all(|epoch| {
        let work = |thread: usize| -> Result<()> {
            let (cell, mut last, mut after_move) = (THREADS * me + thread, [0; 2], 0);
            let mut rng = fastrand::Rng::with_seed(cell as u64);
            while after_move < scaled(3000) {
                let which = rng.usize(..2);
                for _ in 0..rng.u8(..3) {
                    last[which] += 1;
                    epoch.accumulate(others[which], cell, &[last[which]], Op::Replace)?;
                }
                assert_eq!(epoch.fetch_op(others[which], cell, 0, Op::NoOp)?, last[which]);
                after_move += usize::from(has_moved());
            }
            Ok(())
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..THREADS).map(|it| scope.spawn(move || work(it))));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    })
}

fn threads_that_take_turns_get_no_worker(job: Job) -> Result<()> {
    let window = private_window(&job, 1)?;
    if job.rank() == 0 {
        window.lock_all(|epoch| {
            for rank in (0..100).map(|turn| 1 + turn % 2) {
                thread::scope(|it| {
                    it.spawn(|| epoch.fetch_op(rank, 0, 1, Op::Sum)).join().unwrap()
                })?;
            }
            Ok::<_, farwin::Error>(())
        })?;
        assert_eq!([1, 2].map(|rank| worker_of(&window, rank)), [0, 0]);
    }
    Ok(window.free()?)
}

/// Its threads meet far more often than it takes for a worker to be asked for.
fn threads_share_the_engine(job: Job) -> Result<()> {
    let (window, threads) = (private_window(&job, 1)?, status_kib("Threads:"));
    if job.rank() == 0 {
        window.lock_all(|epoch| {
            let count = |rank| (0..5000).all(|it| epoch.fetch_op(rank, 0, 1, Op::Sum) == Ok(it));
            thread::scope(|scope| {
                let other = scope.spawn(|| count(1));
                assert!(count(2) && other.join().unwrap());
            });
            Ok::<_, farwin::Error>(())
        })?;
        assert_eq!([1, 2].map(|rank| worker_of(&window, rank)), [0, 0]);
        wait_until(|| status_kib("Threads:") == threads);
    }
    Ok(window.free()?)
}

#[test]
fn a_rank_that_may_have_no_workers_opens_none() {
    let test = Test::new(test_name!(a_rank_that_may_have_no_workers_opens_none), Placement::Tcp, 3);
    test.launch(threads_share_the_engine, &[("FARWIN_WORKERS", "0")]).expect_finished(0..3);
}

#[test]
fn a_rank_that_cannot_open_a_worker_goes_on_without() {
    let name = test_name!(a_rank_that_cannot_open_a_worker_goes_on_without);
    let outcome = Test::new(name, Placement::Tcp, 3).launch(
        |job| {
            // Its links are made first, and then too few descriptors are left.
            job.world().barrier()?;
            let limit = Some(std::fs::read_dir("/proc/self/fd").unwrap().count() as u64 + 3);
            if job.rank() == 0 {
                let limit = rustix::process::Rlimit { current: limit, maximum: limit };
                rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
            }
            threads_share_the_engine(job)
        },
        &[("FARWIN_LOG", "info")],
    );
    outcome.expect_finished(0..3);
    assert!(outcome.ranks[0].stderr.contains("threads will share a lock"));
}

fn a_lock_is_released_by_another_worker_than_took_it(job: Job) -> Result<()> {
    let (window, rounds, mut crossed) = (private_window(&job, 1)?, scaled(300).max(10), 0);
    for round in 0..rounds * job.size() {
        let rank = round % job.size();
        window.lock_exclusive(rank, |epoch| {
            let (taker, mut count) = (worker_of(&window, rank), [0]);
            epoch.read(rank, 0, &mut count)?;
            epoch.write(rank, 0, &[count[0] + 1])?;
            crossed += usize::from(worker_of(&window, rank) != taker);
            Ok::<_, farwin::Error>(())
        })?;
    }
    job.world().barrier()?;
    assert_eq!(window.local().load(0)?, (rounds * job.size()) as u64);
    assert!(crossed > 0);
    Ok(())
}

fn fences_and_completes_come_after_what_workers_carry(job: Job) -> Result<()> {
    const LEN: usize = 100_000;
    let window = Window::create(job.world(), vec![0u8; LEN], NO_HINTS)?;
    let ((before, after), group) = (neighbours(&job), window.group());
    let (origins, targets) = (group.include(&[before])?, group.include(&[after])?);
    for round in 0..scaled(200).max(6) {
        let len = [8, 3000, LEN][round % 3];
        let data = pattern(round + job.rank(), len);
        if round % 2 == 0 {
            window.fence(|epoch| epoch.put(after, 0, &data))?;
        } else {
            let exposure = window.post(&origins, Assertions::NONE)?;
            window.start(&targets, Assertions::NONE, |epoch| epoch.put(after, 0, &data))?;
            exposure.wait()?;
        }
        assert_ne!(calls(&window).worker_of(after)?, 0);
        assert!(window.local().to_vec()[..len] == pattern(round + before, len), "round {round}");
    }
    Ok(())
}

fn a_put_that_is_held_back_arrives_with_no_further_call(job: Job) -> Result<()> {
    let window = private_window(&job, 1)?;
    window.lock_all_with(Assertions::NO_CHECK, |_| {
        match job.rank() {
            0 => put(&window, 1, &[7]),
            _ => wait_until(|| window.local().load(0) == Ok(7)),
        }
        meet_outside(&job);
        Ok(())
    })
}

fn a_detach_recalls_the_key_from_every_worker(job: Job) -> Result<()> {
    const LEN: usize = 100_000;
    let window = Window::<u64>::dynamic(job.world(), NO_HINTS)?;
    let (mut memory, other) = (farwin::Memory::from(vec![0; LEN]), 1 - job.rank());
    for round in 0..3 {
        let attachment = window.attach(memory)?;
        let address = job.world().all_gather(&[attachment.address()])?[other];
        window.lock_shared(other, |epoch| {
            (0..5).try_for_each(|step| {
                epoch.write(other, address, &vec![round + step; LEN])?;
                epoch.flush(other)
            })
        })?;
        job.world().barrier()?;
        memory = attachment.detach();
        assert!(memory.iter().all(|&word| word == round + 4));
        job.world().barrier()?;
        let late = window.lock_shared(other, |epoch| epoch.write(other, address, &vec![0; LEN]));
        expect_class(late, ErrorClass::RmaRange);
        job.world().barrier()?;
    }
    Ok(())
}

/// Rank 1 sets a flag only when it has sent more than its credit covers, and rank 0 receives only after that.
fn a_thread_that_waits_on_a_worker_lets_messages_through(job: Job) -> Result<()> {
    const COUNT: usize = 3000;
    let (window, world) = (private_window(&job, 1)?, job.world());
    for (flag, way) in (1..).zip(["blocks", "tests", "fetches"]) {
        // Where the lock is not mapped, it holds up the get.
        let assertions = if way == "fetches" { Assertions::NO_CHECK } else { Assertions::NONE };
        if job.rank() == 1 {
            window.lock_exclusive(1, |epoch| {
                world.barrier()?;
                (0..COUNT).try_for_each(|_| world.send(&[0u8; 1000], 0, 0))?;
                epoch.accumulate(1, 0, &[flag], Op::Replace)
            })?;
        } else {
            world.barrier()?;
            window.lock_all_with(assertions, |epoch| {
                while way == "fetches" && epoch.fetch_op(1, 0, 0, Op::NoOp)? != flag {}
                let get = epoch.request_get(1, 0, vec![0])?;
                while way == "tests" && !get.test()? {}
                get.wait().map(|got| assert_eq!(*got, [flag]))
            })?;
            assert_ne!(worker_of(&window, 1), 0);
            (0..COUNT).try_for_each(|_| world.receive(&mut [0u8; 1000], 1, 0).map(drop))?;
        }
        world.barrier()?;
    }
    Ok(())
}

fn the_error_of_a_dropped_request_reaches_the_end_of_the_epoch(job: Job) -> Result<()> {
    let (window, other) = (Window::<u64>::dynamic(job.world(), NO_HINTS)?, 1 - job.rank());
    for flushes in 1..4 {
        let ended = window.lock_shared(other, |epoch| {
            let refused = epoch.request_get(other, 8, vec![0])?;
            (0..flushes).try_for_each(|_| epoch.flush(other).and(epoch.flush_all()))?;
            drop(refused);
            Ok::<_, farwin::Error>(())
        });
        expect_class(ended, ErrorClass::RmaRange);
    }
    job.world().barrier()
}

/// No command follows the unlock, since long puts and their flushes are the transport's own.
fn an_earlier_unlock_keeps_no_target_from_moving(job: Job) -> Result<()> {
    let windows = [private_window(&job, 20_000)?, private_window(&job, 20_000)?];
    let has_moved = || windows.iter().any(|window| worker_of(window, 1) > 0);
    let work = |window: &Window<u64>| -> Result<()> {
        window.lock_shared(1, |epoch| epoch.flush(1))?;
        window.lock_all_with(Assertions::NO_CHECK, |epoch| {
            while !has_moved() {
                epoch.write(1, 0, &[1; 20_000])?;
                epoch.flush(1)?;
            }
            Ok(())
        })
    };
    if job.rank() == 0 {
        thread::scope(|scope| {
            let other = scope.spawn(|| work(&windows[1]));
            work(&windows[0]).and(other.join().unwrap())
        })?;
    }
    job.world().barrier()
}

fn a_loss_is_reported_once_whichever_worker_finds_it(job: Job) -> Result<()> {
    let window = private_window(&job, 1)?;
    meet_outside(&job);
    if job.rank() == 2 {
        wait_until(|| window.local().load(0).unwrap() > 10);
        die();
    }
    let lost = window.lock_all_with(Assertions::NO_CHECK, |epoch| -> Result<()> {
        loop {
            epoch.fetch_op(2, 0, 1, Op::Sum)?;
        }
    });
    expect_loss(lost, 2);
    window.free()?;
    go_on_without(&job, 2)
}

fn a_timeout_on_a_worker_gives_up_on_the_target_for_the_whole_rank(job: Job) -> Result<()> {
    let window = private_window(&job, 1)?;
    window.set_timeout(Duration::from_millis(if crate::harness::is_emulated() {
        3000
    } else {
        500
    }));
    if job.rank() == 2 {
        crate::harness::expect_to_be_killed();
    }
    let stopped = stop_rank(&job, 2)?;
    if job.rank() == 0 {
        let late = window.lock_all_with(Assertions::NO_CHECK, |it| it.fetch_op(2, 0, 1, Op::Sum));
        assert!(expect_class(late, ErrorClass::Timeout).contains("rank 2"));
        assert_ne!(worker_of(&window, 2), 0);
        expect_class(job.world().send(&[0u8], 2, 0), ErrorClass::ProcAborted);
    }
    // The job has heard of it while the process still lives.
    go_on_without(&job, 2)?;
    if job.rank() == 0 {
        kill_process(stopped, Signal::KILL).unwrap();
    }
    Ok(())
}
