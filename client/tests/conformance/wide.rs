//! Windows of enough ranks for a read lease and a tree, and jobs of enough for keys and addresses to be fetched on first use.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use farwin::{Epoch, ErrorClass, Job, Op, Result, Window};
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{DEATH, die, scaled, start_coordinator, stop_coordinator};
use crate::support::{
    NO_HINTS, expect_class, go_on_without, is_stopped, meet_outside, neighbours, pattern,
    side_channel, wait_until,
};

mod lock_all_never_sees_a_writer_at_work {
    on!(on_tcp, Tcp, 10, super::lock_all_never_sees_a_writer_at_work);
    on!(on_mixed_hosts, Mixed, 10, super::lock_all_never_sees_a_writer_at_work);
    on!(device on_rdma_and_mixed_hosts, MixedWithRdma, 10, super::lock_all_never_sees_a_writer_at_work);
}

on!(
    threads_hand_the_lease_on_over_tcp,
    Tcp,
    10,
    threads_that_take_turns_at_lock_all_keep_writers_out
);

// An emulated guest takes minutes only to start so many ranks, so there is no such test on verbs.
on!(
    keys_are_fetched_on_mixed_hosts,
    Mixed,
    66,
    a_rank_reaches_the_peers_that_it_uses_and_connects_to_few_others
);

on!(
    addresses_are_found_on_mixed_hosts,
    Mixed,
    66,
    strangers_meet_without_a_coordinator_and_past_a_stopped_rank
);
on!(
    a_large_job_outlives_a_rank_on_mixed_hosts,
    Mixed,
    66,
    a_stranger_that_has_died_is_named_and_the_others_go_on
);

fn lock_all_never_sees_a_writer_at_work(job: Job) -> Result<()> {
    let (rounds, ranks, me) = (scaled(30) + 2, job.size(), job.rank());
    let window = Window::<usize>::allocate(job.world(), 1)?;
    let counts = |epoch: &Epoch<'_, usize>| -> Result<Vec<_>> {
        (0..ranks).map(|rank| epoch.fetch_op(rank, 0, 0, Op::NoOp)).collect()
    };
    for round in 0..rounds {
        // A writer adds to a pair of ranks, and holds both locks until it has.
        if (me + round).is_multiple_of(5) {
            let (low, high) = (me % (ranks / 2), me % (ranks / 2) + ranks / 2);
            window.lock_exclusive(low, |outer| {
                outer.fetch_op(low, 0, 1, Op::Sum)?;
                window.lock_exclusive(high, |inner| inner.accumulate(high, 0, &[1], Op::Sum))
            })?;
        }
        let seen = window.lock_all(counts)?;
        assert_eq!(seen[..ranks / 2], seen[ranks / 2..]);
    }
    job.world().barrier()?;
    assert_eq!(window.lock_all(counts)?.iter().sum::<usize>(), 2 * rounds * ranks / 5);
    Ok(window.free()?)
}

fn a_rank_reaches_the_peers_that_it_uses_and_connects_to_few_others(job: Job) -> Result<()> {
    let len_at = |rank| 40_000 + rank / 20;
    let ((before, after), me) = (neighbours(&job), job.rank());
    let window = Window::create(job.world(), vec![0u8; len_at(me)], NO_HINTS)?;
    // The first put leaves before its key has come, and the others after.
    for round in 0..3 {
        let (data, mut back) = (pattern(round + me, len_at(after)), vec![0; len_at(after)]);
        window.lock_all(|epoch| {
            expect_class(epoch.put(after, 1, &data), ErrorClass::RmaRange);
            epoch.put(after, 0, &data)?;
            epoch.flush(after)?;
            epoch.read(after, 0, &mut back)
        })?;
        job.world().barrier()?;
        assert!(back == data && window.local().to_vec() == pattern(round + before, len_at(me)));
        job.world().barrier()?;
    }
    window.free()?;
    let is_socket = |entry: &fs::DirEntry| {
        fs::read_link(entry.path()).is_ok_and(|it| it.to_string_lossy().starts_with("socket:"))
    };
    // A barrier has 14 partners, with a link and a lifeline to each. All ranks would take 128.
    let sockets = fs::read_dir("/proc/self/fd").unwrap().flatten().filter(is_socket).count();
    assert!(sockets <= 45, "{sockets}");
    Ok(())
}

fn threads_that_take_turns_at_lock_all_keep_writers_out(job: Job) -> Result<()> {
    let (window, is_over) = (Window::<usize>::allocate(job.world(), 1)?, AtomicBool::new(false));
    let read = || {
        while !is_over.load(Relaxed) {
            let outcome = window.lock_all(|epoch| {
                let first = epoch.fetch_op(1, 0, 0, Op::NoOp)?;
                assert!((0..5).all(|_| epoch.fetch_op(1, 0, 0, Op::NoOp) == Ok(first)));
                // This keeps the epoch's end waiting.
                epoch.accumulate(2, 0, &[1], Op::Sum)
            });
            if outcome.is_err() {
                expect_class(outcome, ErrorClass::RmaSync);
                thread::yield_now();
            }
        }
    };
    thread::scope(|scope| {
        if job.rank() == 0 {
            scope.spawn(read);
            scope.spawn(read);
        }
        let write = |_| window.lock_exclusive(1, |epoch| epoch.accumulate(1, 0, &[1], Op::Sum));
        let written = (0..if job.rank() == 1 { 300 } else { 0 }).try_for_each(write);
        let met = job.world().barrier();
        is_over.store(true, Relaxed);
        written.and(met)
    })?;
    Ok(window.free()?)
}

/// No two ranks at these distances have each other's address at the start.
const STRANGERS: [usize; 3] = [3, 11, 29];

fn strangers_meet_without_a_coordinator_and_past_a_stopped_rank(job: Job) -> Result<()> {
    let (me, size) = (job.rank(), job.size());
    let window = Window::create(job.world(), vec![me], NO_HINTS)?;
    let visit = |step| {
        let rank = (me + step) % size;
        let found = window.lock_shared(rank, |epoch| epoch.fetch_op(rank, 0, 0, Op::NoOp));
        found.map(|found| assert_eq!(found, rank))
    };
    // It is the first on the way from rank 0 to each of them.
    let stopped = Pid::from_raw(job.world().all_gather(&[std::process::id() as i32])?[1]).unwrap();
    meet_outside(&job);
    if me == 0 {
        stop_coordinator();
        kill_process(stopped, Signal::STOP).unwrap();
        wait_until(|| is_stopped(stopped));
        STRANGERS.into_iter().try_for_each(visit)?;
        kill_process(stopped, Signal::CONT).unwrap();
    }
    job.world().barrier()?;
    STRANGERS.into_iter().try_for_each(visit)?;
    Ok(window.free()?)
}

fn a_stranger_that_has_died_is_named_and_the_others_go_on(job: Job) -> Result<()> {
    let (window, doomed) = (Window::<u8>::allocate(job.world(), 1)?, STRANGERS[1]);
    job.world().barrier()?;
    meet_outside(&job);
    if job.rank() == doomed {
        stop_coordinator();
        die();
    }
    wait_until(|| side_channel(DEATH).exists());
    let read = || window.lock_shared(doomed, |epoch| epoch.read(doomed, 0, &mut [0]));
    let failure = std::iter::repeat_with(read).find(Result::is_err).unwrap();
    assert!(expect_class(failure, ErrorClass::ProcAborted).contains("rank 11 is gone"));
    window.free()?;
    if job.rank() == 0 {
        start_coordinator();
    }
    go_on_without(&job, doomed)
}
