//! A rank that is frozen is found out, and one that is busy is not. Timeouts bound the rest.

use std::time::{Duration, Instant};

use farwin::{Assertions, ErrorClass, Hints, Job, Op, Result, TransportKind, Window};
use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::harness::{expect_to_be_killed, is_emulated, peer_timeout};
use crate::support::{
    NO_HINTS, expect_class, go_on_without, is_stopped, meet_outside, wait_until, windows,
};

everywhere! {
    impatiently:
    a_frozen_rank_is_named_by_every_call_that_waits_for_it: 4,
    a_frozen_holder_loses_its_lock_unless_it_maps_it: 3,
    a_rank_that_computes_is_never_taken_for_gone: 2,
}

everywhere! {
    a_timeout_ends_each_wait_for_a_live_rank_and_keeps_the_route: 3,
    a_timeout_closes_the_route_to_a_rank_that_does_not_answer: 2,
}

/// Stops `victim`, which goes no further, and gives its process to the others.
fn freeze(job: &Job, victim: usize) -> Result<Pid> {
    let pids = job.world().all_gather(&[getpid().as_raw_nonzero().get()])?;
    let pid = Pid::from_raw(pids[victim]).unwrap();
    meet_outside(job);
    if job.rank() == victim {
        expect_to_be_killed();
        kill_process(pid, Signal::STOP).unwrap();
        wait_until(|| false);
    }
    wait_until(|| is_stopped(pid));
    Ok(pid)
}

/// Runs a call that must fail in time with a message that names `culprit`.
#[track_caller]
fn expect_within<T: std::fmt::Debug>(
    limit: Duration,
    (class, culprit): (ErrorClass, usize),
    call: impl FnOnce() -> Result<T>,
) -> String {
    let started = Instant::now();
    let message = expect_class(call(), class);
    let slack = Duration::from_secs(if is_emulated() { 10 } else { 1 });
    assert!(started.elapsed() < limit + slack, "{message}: after {:?}", started.elapsed());
    assert!(message.contains(&format!("rank {culprit} ")), "{message}");
    message
}

fn a_frozen_rank_is_named_by_every_call_that_waits_for_it(job: Job) -> Result<()> {
    let window = Window::create(job.world(), vec![0u8], NO_HINTS)?;
    let pair = job.world().create(&job.world().group().include(&[2, 3])?)?;
    let frozen = freeze(&job, 3)?;
    expect_within(peer_timeout(), (ErrorClass::ProcAborted, 3), || match job.rank() {
        0 => window.lock_shared(3, |epoch| epoch.fetch_op(3, 0, 1, Op::Sum)).map(drop),
        1 => job.world().barrier(),
        _ => Window::<u8>::allocate(&pair.unwrap(), 1).map(drop),
    });
    window.free()?;
    go_on_without(&job, 3)?;
    if job.rank() == 0 {
        kill_process(frozen, Signal::KILL).unwrap();
    }
    Ok(())
}

fn a_frozen_holder_loses_its_lock_unless_it_maps_it(job: Job) -> Result<()> {
    let window = Window::<u8>::allocate(job.world(), 1)?;
    let frozen = match job.rank() {
        1 => window.lock_exclusive(0, |epoch| epoch.read(0, 0, &mut [0]).and(freeze(&job, 1)))?,
        _ => freeze(&job, 1)?,
    };
    let write = || window.lock_exclusive(0, |epoch| epoch.fetch_op(0, 0, 1, Op::Sum));
    let mut is_mapped = [u8::from(job.route(1)?.transport == Some(TransportKind::Shm))];
    let mut limit = peer_timeout();

    let started = Instant::now();
    let survivors = job.world().survivors()?;
    limit = limit.saturating_sub(started.elapsed());
    survivors.broadcast(&mut is_mapped, 0)?;
    if is_mapped == [1] {
        expect_within(limit, (ErrorClass::Timeout, 1), write);
        survivors.barrier()?;
        assert_eq!(window.local().load(0)?, 0);
    }
    if job.rank() == 2 {
        if is_mapped == [1] {
            kill_process(frozen, Signal::KILL).unwrap();
            wait_until(|| write().is_err_and(|error| error.to_string().contains("half written")));
        } else {
            let warning = expect_within(limit, (ErrorClass::ProcAborted, 1), write);
            assert!(warning.contains("half written"), "{warning}");
            kill_process(frozen, Signal::KILL).unwrap();
        }
        write()?;
    }
    Ok(window.free()?)
}

fn a_rank_that_computes_is_never_taken_for_gone(job: Job) -> Result<()> {
    let window = Window::<u8>::allocate(job.world(), 1)?;
    window.fence(|_| {
        let until = Instant::now() + peer_timeout().mul_f32(1.3);
        while job.rank() == 1 && Instant::now() < until {}
        Ok(())
    })
}

fn a_timeout_ends_each_wait_for_a_live_rank_and_keeps_the_route(job: Job) -> Result<()> {
    let (world, timeout) =
        (job.world(), Duration::from_millis(if is_emulated() { 1000 } else { 200 }));
    let times_out = |culprit, call: &dyn Fn() -> Result<()>| {
        let started = Instant::now();
        expect_within(timeout, (ErrorClass::Timeout, culprit), call);
        assert!(started.elapsed() >= timeout);
    };
    let [window, ..] = windows::<u8>(&job, 20_000)?;
    let write = |len| window.lock_exclusive(0, |epoch| epoch.write(0, 0, &vec![7; len]));
    match job.rank() {
        1 => window.lock_exclusive(0, |epoch| {
            epoch.read(0, 0, &mut [0])?;
            world.barrier().and(world.barrier())
        })?,
        rank => {
            world.barrier()?;
            window.set_hints(
                &Hints::new().with("farwin_timeout", format!(" {} MS", timeout.as_millis())),
            )?;
            assert_eq!(
                window.hints().get("farwin_timeout"),
                Some(&*timeout.as_secs_f64().to_string())
            );
            times_out(1, &|| write(1));
            times_out(1, &|| write(20_000));
            times_out(1, &|| window.wait_for_notifications(0, 1, 1).map(drop));
            times_out(1, &|| {
                window.start(&world.group().include(&[1])?, Assertions::NONE, |_| Ok(()))
            });
            if rank == 0 {
                expect_class(window.fence(|_| Ok(())), ErrorClass::Timeout);
                assert!(
                    expect_class(window.fence(|_| Ok(())), ErrorClass::Timeout).contains("earlier")
                );
            }
            window.set_timeout(None);
            world.barrier()?;
        }
    }
    assert!(window.local().to_vec() == [0; 20_000]);
    world.barrier()?;
    write(20_000)?;
    world.barrier()?;
    assert_eq!(window.local().load(19_999)?, if job.rank() == 0 { 7 } else { 0 });
    Ok(())
}

fn a_timeout_closes_the_route_to_a_rank_that_does_not_answer(job: Job) -> Result<()> {
    let (window, timeout) =
        (Window::create(job.world(), vec![5u8], NO_HINTS)?, Duration::from_millis(200));
    let frozen = freeze(&job, 1)?;
    window.set_timeout(timeout);
    let mut fetched = [0];
    expect_within(timeout, (ErrorClass::Timeout, 1), || {
        window.lock_with(1, farwin::LockKind::Shared, Assertions::NO_CHECK, |epoch| {
            epoch.get_accumulate(1, 0, &[1], &mut fetched, Op::Sum)
        })
    });
    kill_process(frozen, Signal::CONT).unwrap();
    std::thread::sleep(timeout);
    expect_within(Duration::ZERO, (ErrorClass::ProcAborted, 1), || {
        window.lock_shared(1, |_| Ok(()))
    });
    assert_eq!(fetched, [0]);
    kill_process(frozen, Signal::KILL).unwrap();
    Ok(())
}
