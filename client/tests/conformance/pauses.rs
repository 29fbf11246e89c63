//! With default settings a pause is no death, and nor is a broken connection to the coordinator.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use farwin::{Guest, Job, OWNER, Op, Result, Sharing, Window};
use rustix::net::{Shutdown, getpeername, shutdown};
use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::harness::{die, scaled};
use crate::support::{
    NO_HINTS, expect_loss, is_stopped, meet_outside, neighbours, side_channel, wait_until,
};

everywhere! {
    broken_connections_to_the_coordinator_lose_nobody_and_no_answer: 3,
    a_stopped_rank_without_a_connection_is_lost_only_when_it_dies: 2,
    a_rank_that_is_stopped_amid_an_accumulate_holds_up_only_other_atomics: 4,
}

everywhere! {
    naming_a_pause:
    a_stopped_rank_is_waited_for_and_named_once: 4,
}

/// Breaks this process's connections to the coordinator, as a proxy or a firewall may.
fn break_connections() {
    let coordinator: SocketAddr = std::env::var("FARWIN_COORDINATOR").unwrap().parse().unwrap();
    for number in 3..200 {
        // SAFETY: on a number that is closed, both calls only fail.
        let file = unsafe { BorrowedFd::borrow_raw(number) };
        if getpeername(file).ok().flatten().and_then(|it| it.try_into().ok()) == Some(coordinator) {
            let _ = shutdown(file, Shutdown::Both);
        }
    }
}

fn process_of(job: &Job, rank: usize) -> Result<Pid> {
    let pids = job.world().all_gather(&[getpid().as_raw_nonzero().get()])?;
    Ok(Pid::from_raw(pids[rank]).unwrap())
}

/// Rank 3 has talked only to ranks 1 and 2 when it stops, so rank 0 has yet to connect.
fn a_stopped_rank_is_waited_for_and_named_once(job: Job) -> Result<()> {
    let window = Window::create(job.world(), vec![0u8], NO_HINTS)?;
    let mut pid = [getpid().as_raw_nonzero().get()];
    job.world().broadcast(&mut pid, 3)?;
    let stopped = Pid::from_raw(pid[0]).unwrap();
    meet_outside(&job);
    if job.rank() == 3 {
        kill_process(stopped, Signal::STOP).unwrap();
    } else {
        wait_until(|| is_stopped(stopped));
    }
    if job.rank() == 2 {
        thread::spawn(move || {
            sleep(Duration::from_secs(if scaled(100) == 100 { 13 } else { 20 }));
            kill_process(stopped, Signal::CONT).unwrap();
        });
    }
    window.lock_shared(3, |epoch| epoch.fetch_op(3, 0, 1, Op::Sum))?;
    job.world().barrier()?;
    assert_eq!(window.local().load(0)?, if job.rank() == 3 { 4 } else { 0 });
    Ok(window.free()?)
}

fn broken_connections_to_the_coordinator_lose_nobody_and_no_answer(job: Job) -> Result<()> {
    let (table, (_, next)) = (Window::<u64>::allocate(job.world(), 1)?, neighbours(&job));
    let publication =
        (job.rank() == 0).then(|| table.publish("table", Sharing::Writable)).transpose()?;
    job.world().barrier()?;
    let guest = (job.rank() == 1).then(|| Guest::<u64>::open("table")).transpose()?;
    let (rounds, is_over) = (scaled(500) as u64, AtomicBool::new(false));
    let reached = AtomicU64::new(0);
    job.world().barrier()?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(job.rank() as u64);
            let (mut last_round, mut stalls) = (0, 0);
            while !is_over.load(Relaxed) {
                break_connections();
                // On a slow machine, a fixed pace would leave no time to connect again.
                let round = reached.load(Relaxed);
                stalls =
                    if std::mem::replace(&mut last_round, round) == round { stalls + 1 } else { 0 };
                let longest = (60 * 100 / scaled(100) as u64) << stalls.min(6);
                sleep(Duration::from_millis(random.u64(..longest)));
            }
        });
        let rounds = (0..rounds).try_for_each(|round| {
            reached.store(round, Relaxed);
            let window = Window::<u64>::allocate(job.world(), 1)?;
            window.fence(|epoch| epoch.write(next, 0, &[round]))?;
            assert_eq!(window.local().load(0)?, round);
            let add =
                |guest: &Guest<u64>| guest.lock_shared(|it| it.fetch_op(OWNER, 0, 1, Op::Sum));
            guest.iter().try_for_each(|guest| add(guest).map(|before| assert_eq!(before, round)))
        });
        is_over.store(true, Relaxed);
        rounds
    })?;
    job.world().barrier()?;
    wait_until(|| Guest::<u64>::open("table").is_ok());
    job.world().barrier().map(|()| drop(publication))
}

fn a_stopped_rank_without_a_connection_is_lost_only_when_it_dies(job: Job) -> Result<()> {
    let (window, victim) = (Window::<u8>::allocate(job.world(), 1)?, process_of(&job, 1)?);
    meet_outside(&job);
    if job.rank() == 1 {
        break_connections();
        kill_process(victim, Signal::STOP).unwrap();
        // The signal may take a moment to reach this thread.
        wait_until(|| side_channel("stopped").exists());
        die();
    }
    wait_until(|| is_stopped(victim));
    sleep(Duration::from_millis(1200));
    window.lock_with(1, farwin::LockKind::Shared, farwin::Assertions::NO_CHECK, |it| {
        it.read(1, 0, &mut [])
    })?;
    std::fs::write(side_channel("stopped"), "").unwrap();
    kill_process(victim, Signal::CONT).unwrap();
    expect_loss(window.wait_for_notifications(0, 1, 1), 1);
    Ok(())
}

/// On mixed hosts rank 1 maps the memory of rank 0, and is nearly always stopped with its guard.
fn a_rank_that_is_stopped_amid_an_accumulate_holds_up_only_other_atomics(job: Job) -> Result<()> {
    let zeros = vec![0u64; scaled(100) << 12];
    let busy = Window::<u64>::allocate(job.world(), zeros.len())?;
    let (other, victim) = (Window::<u8>::allocate(job.world(), 1)?, process_of(&job, 1)?);
    let stop = |round: u64| side_channel(&format!("stop {round}"));
    match job.rank() {
        1 => busy.lock_shared(0, |epoch| {
            while !stop(3).exists() {
                epoch.accumulate(0, 0, &zeros, Op::Sum).and_then(|()| epoch.flush(0))?;
            }
            Ok(())
        })?,
        2 => (0..3).try_for_each(|round| {
            wait_until(|| stop(round).exists());
            let before = busy.lock_shared(0, |epoch| epoch.fetch_op(0, 0, 1, Op::Sum));
            before.map(|before| assert_eq!(before, round))
        })?,
        3 => {
            for round in 0..3 {
                sleep(Duration::from_millis(400));
                kill_process(victim, Signal::STOP).unwrap();
                std::fs::write(stop(round), "").unwrap();
                sleep(Duration::from_millis(300));
                other.lock_exclusive(0, |epoch| epoch.read(0, 0, &mut [0]))?;
                kill_process(victim, Signal::CONT).unwrap();
            }
            std::fs::write(stop(3), "").unwrap();
        }
        _ => {}
    }
    job.world().barrier()
}
