//! A rank that goes early is an error to the others, never a hang.

use std::process::Command;
use std::thread;
use std::time::Duration;

use farwin::{ErrorClass, Job, Op, Result, Window};

use crate::harness::{die, scaled};
use crate::support::{
    NO_HINTS, expect_class, expect_loss, go_on_without, meet_outside, pattern, side_channel,
    status_kib, wait_until, windows,
};

everywhere! {
    a_rank_that_finishes_early_still_serves_its_memory_and_fails_those_who_wait_for_it: 3,
    a_rank_killed_during_gets_is_named_and_the_others_go_on: 3,
    a_rank_killed_in_a_fence_fails_it_everywhere: 5,
    free_reports_once_a_loss_that_no_other_call_has: 3,
    a_rank_that_dies_after_freeing_fails_no_free: 3,
    a_free_that_times_out_says_so_and_leaves_an_empty_window: 2,
    the_lock_of_a_killed_rank_passes_on_with_a_warning: 3,
    a_rank_killed_amid_accumulates_blocks_nobody: 3,
    a_rank_that_regroups_leaves_nobody_waiting_for_it: 3,
    a_rank_that_regroups_holds_up_nobody_who_frees_or_makes_a_window: 4,
    children_neither_harm_their_parent_nor_hide_its_death: 2,
}

on!(device a_send_that_cannot_start_stays_unpinned_on_rdma, Rdma, 3, sending_after_a_loss);

fn sending_after_a_loss(job: Job) -> Result<()> {
    let (world, mut data) = (job.world(), vec![1u8; 1 << 20]);
    world.barrier()?;
    meet_outside(&job);
    if job.rank() == 2 {
        die();
    }
    expect_loss(world.receive(&mut data, 2, 0), 2);
    let before = status_kib("VmPin");
    for _ in 0..20 {
        expect_loss(world.broadcast(&mut data, job.rank()), 2);
        expect_loss(world.send(&data, 2, 0), 2);
    }
    assert!(status_kib("VmPin") < before + 4096);
    go_on_without(&job, 2)
}

fn a_rank_that_finishes_early_still_serves_its_memory_and_fails_those_who_wait_for_it(
    job: Job,
) -> Result<()> {
    let window = Window::create(job.world(), vec![job.rank()], NO_HINTS)?;
    if job.rank() == 2 {
        return Ok(());
    }
    let message = expect_class(window.wait_for_notifications(0, 1, 2), ErrorClass::ProcAborted);
    assert!(message.contains("rank 2"), "{message}");
    assert_eq!(window.lock_shared(2, |epoch| epoch.fetch_op(2, 0, 0, Op::NoOp))?, 2);
    expect_class(job.world().barrier(), ErrorClass::ProcAborted);
    expect_class(Window::<u8>::allocate(job.world(), 1), ErrorClass::ProcAborted);
    assert_eq!(job.world().survivors()?.size(), 2);
    Ok(())
}

fn die_soon() {
    thread::spawn(|| {
        thread::sleep(Duration::from_millis(100));
        die()
    });
}

fn a_rank_killed_during_gets_is_named_and_the_others_go_on(job: Job) -> Result<()> {
    let windows = windows::<u8>(&job, scaled(1 << 20))?;
    let window = &windows[job.rank()];
    meet_outside(&job);
    if job.rank() == 2 {
        die_soon();
    }
    let mut buffer = vec![0; window.local().len()];
    let gets = window.lock_shared(2, |epoch| -> Result<()> {
        loop {
            epoch.read(2, 0, &mut buffer)?;
        }
    });
    expect_loss(gets, 2);

    for window in windows {
        expect_class(
            window.lock_shared(2, |epoch| epoch.read(2, 0, &mut [0])),
            ErrorClass::ProcAborted,
        );
        window.lock_exclusive(0, |epoch| epoch.fetch_op(0, 0, 1, Op::Sum))?;
        window.free()?;
    }
    go_on_without(&job, 2)
}

fn a_rank_killed_in_a_fence_fails_it_everywhere(job: Job) -> Result<()> {
    let window = Window::<u8>::allocate(job.world(), 1)?;
    window.fence(|_| Ok(()))?;
    meet_outside(&job);
    if job.rank() == 0 {
        die_soon();
    }
    let failure = (0..).map(|_| window.fence(|_| Ok(()))).find(Result::is_err);
    expect_loss(failure.unwrap(), 0);
    window.free()?;
    go_on_without(&job, 0)
}

fn free_reports_once_a_loss_that_no_other_call_has(job: Job) -> Result<()> {
    let [first, second, third] = windows::<u8>(&job, 1)?;
    first.lock_shared(1, |epoch| epoch.write(1, 0, &[1]))?;
    meet_outside(&job);
    if job.rank() == 1 {
        thread::sleep(Duration::from_millis(100));
        die();
    }
    drop(third);
    expect_loss(first.free().map_err(Into::into), 1);
    Ok(second.free()?)
}

fn a_rank_that_dies_after_freeing_fails_no_free(job: Job) -> Result<()> {
    Window::<u8>::allocate(job.world(), 1)?.free()?;
    if job.rank() == 1 {
        die();
    }
    Ok(())
}

fn a_free_that_times_out_says_so_and_leaves_an_empty_window(job: Job) -> Result<()> {
    let window = Window::create(job.world(), vec![7u8], NO_HINTS)?;
    if job.rank() == 0 {
        window.set_timeout(Duration::from_millis(100));
        let refused = window.free().unwrap_err();
        assert_eq!(refused.error().class(), ErrorClass::Timeout);
        let empty = refused.into_inner();
        assert!(empty.local().is_empty());
        assert!(
            expect_class(empty.lock_shared(1, |_| Ok(())), ErrorClass::RmaSync).contains("freed")
        );
        empty.free()?;
        return job.world().barrier();
    }
    job.world().barrier()?;
    assert_eq!(window.lock_shared(0, |epoch| epoch.fetch_op(0, 0, 1, Op::Sum))?, 7);
    Ok(window.free()?)
}

fn the_lock_of_a_killed_rank_passes_on_with_a_warning(job: Job) -> Result<()> {
    let window = Window::<u8>::allocate(job.world(), 1)?;
    if job.rank() == 1 {
        return window.lock_exclusive(0, |epoch| {
            epoch.fetch_op(0, 0, 1, Op::Sum)?;
            meet_outside(&job);
            thread::sleep(Duration::from_millis(300));
            die()
        });
    }
    meet_outside(&job);
    let read = || window.lock_exclusive(0, |epoch| epoch.fetch_op(0, 0, 0, Op::NoOp));
    let mut warnings = [0];
    if let Err(warning) = read() {
        assert!(warning.to_string().ends_with("the data may be half written"), "{warning}");
        expect_loss(Err::<(), _>(warning), 1);
        warnings[0] += 1;
    }
    assert_eq!(read()?, 1);
    job.world().survivors()?.all_reduce(&mut warnings, Op::Sum)?;
    assert_eq!(warnings, [1]);
    Ok(window.free()?)
}

fn a_rank_killed_amid_accumulates_blocks_nobody(job: Job) -> Result<()> {
    let ones = vec![1u64; scaled(1 << 17)];
    let window = Window::<u64>::allocate(job.world(), ones.len() + 1)?;
    meet_outside(&job);
    if job.rank() == 1 {
        die_soon();
        return window.lock_shared(0, |epoch| {
            loop {
                epoch.accumulate(0, 1, &ones, Op::Sum)?;
            }
        });
    }
    expect_loss(window.wait_for_notifications(0, 1, 1), 1);
    window.lock_shared(0, |epoch| epoch.fetch_op(0, 0, 1, Op::Sum))?;
    job.world().survivors()?.barrier()?;
    assert_eq!(window.lock_exclusive(0, |epoch| epoch.fetch_op(0, 0, 0, Op::NoOp))?, 2);
    Ok(())
}

fn a_rank_that_regroups_leaves_nobody_waiting_for_it(job: Job) -> Result<()> {
    let window = Window::<u8>::allocate(job.world(), 1)?;
    meet_outside(&job);
    match job.rank() {
        0 => assert!(
            expect_class(window.wait_for_notifications(0, 1, 1), ErrorClass::ProcAborted)
                .contains("survivors")
        ),
        1 => expect_loss(Window::<u8>::allocate(job.world(), 1), 2),
        _ => die(),
    }
    go_on_without(&job, 2)
}

fn a_rank_that_regroups_holds_up_nobody_who_frees_or_makes_a_window(job: Job) -> Result<()> {
    let window = Window::<u8>::allocate(job.world(), 1)?;
    let pair = job.world().create(&job.world().group().include(&[0, 2])?)?;
    meet_outside(&job);
    match job.rank() {
        0 => {
            let why =
                expect_class(Window::<u8>::allocate(&pair.unwrap(), 1), ErrorClass::ProcAborted);
            assert!(why.ends_with("has gone on to form a group of the survivors"), "{why}");
        }
        1 => {
            let why = expect_class(window.free().map_err(Into::into), ErrorClass::ProcAborted);
            assert!(why.contains("rank 3 is gone") || why.ends_with("survivors"), "{why}");
        }
        2 => {}
        _ => die(),
    }
    go_on_without(&job, 3)
}

/// Runs `child` in a forked copy of this process, which then exits in the ordinary way.
fn fork(child: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the children only sleep and look for a file.
    match unsafe { libc::fork() } {
        0 => {
            child();
            std::process::exit(0)
        }
        pid => pid,
    }
}

fn children_neither_harm_their_parent_nor_hide_its_death(job: Job) -> Result<()> {
    let (len, rounds) = (scaled(400_000), 5);
    let windows = windows::<u8>(&job, len)?;
    for (round, window) in (0..rounds).flat_map(|round| windows.iter().map(move |it| (round, it))) {
        if job.rank() == 0 {
            window.lock_exclusive(1, |epoch| epoch.write(1, 0, &pattern(round, len)))?;
        } else {
            let (child, mut status) = (fork(|| {}), 1);
            assert!(Command::new("true").status().unwrap().success());
            // SAFETY: `status` is writable.
            assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        }
        job.world().barrier()?;
        assert!(job.rank() == 0 || window.local().to_vec() == pattern(round, len));
        job.world().barrier()?;
    }

    let noticed = side_channel("noticed");
    meet_outside(&job);
    if job.rank() == 1 {
        fork(|| wait_until(|| noticed.exists()));
        die();
    }
    expect_loss(job.world().barrier(), 1);
    std::fs::write(noticed, "").unwrap();
    Ok(())
}
