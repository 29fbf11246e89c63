//! A rank that sleeps is woken for everything, and for nothing else.

use std::time::Duration;

use farwin_engine::Peer;
use farwin_engine::transport::Transport;

use super::job::{HUGE, Job, Memory, Rank, TIME_LIMIT};
use crate::link::SMALLEST_TRANSFER;

const A_WHILE: Duration = Duration::from_millis(50);

/// Drives the other ranks freely, and `sleeper` only when it has been rung, until `is_done`.
#[track_caller]
fn sleep_until(job: &mut Job, sleeper: usize, mut is_done: impl FnMut(&mut Rank) -> bool) -> Rank {
    let mut rank = job.0.remove(sleeper);
    while !is_done(&mut rank) {
        if !rank.drive() {
            if rank.transport.arm() {
                job.until(|_| rank.rings_within(Duration::ZERO));
            }
            rank.transport.disarm();
        }
    }
    rank
}

#[track_caller]
fn assert_silent(rank: &mut Rank) {
    while rank.wake() {}
    assert!(rank.transport.arm() && !rank.rings_within(A_WHILE));
    rank.transport.disarm();
}

#[test]
fn an_idle_transport_is_silent() {
    let mut job = Job::new(2);
    assert_silent(&mut job[0]);
    job.deliver(0, 1);
    (0..2).for_each(|me| assert_silent(&mut job[me]));
    job.0.pop();
    job.loss(0, 1);
    assert_silent(&mut job[0]);
}

#[test]
fn a_sleeper_is_woken_to_call_and_to_be_called() {
    for (caller, called) in [(0, 1), (1, 0)] {
        let mut job = Job::new(2);
        let rank = sleep_until(&mut job, caller as usize, |rank| rank.send(called, b"?"));
        assert!(rank.seen.lost.is_empty());

        let mut job = Job::new(2);
        assert!(!job[caller].send(called, b"?"));
        let rank = sleep_until(&mut job, called as usize, |rank| {
            rank.seen.connected.contains(&Peer(caller))
        });
        assert!(rank.seen.lost.is_empty());
    }
}

#[test]
fn a_sleeper_is_woken_by_a_message_and_by_a_death() {
    let mut job = Job::connected(2);
    assert!(job[1].send(0, b"wake up"));
    let mut rank = sleep_until(&mut job, 0, |rank| rank.seen.messages == [b"wake up"]);
    assert!(rank.transport.arm());
    drop(job);
    assert!(rank.rings_within(TIME_LIMIT) && rank.wake());
    assert_eq!(rank.seen.lost.len(), 1);
}

#[test]
fn a_sleeper_is_woken_by_room_and_is_silent_afterwards() {
    let mut job = Job::connected(2);
    let mut unsent = 2000;
    let mut rank = sleep_until(&mut job, 0, |rank| {
        while unsent > 0 && rank.send(1, &[0; 20_000]) {
            unsent -= 1;
        }
        unsent == 0
    });
    job.until(|job| !rank.drive() && job[0].seen.messages.len() == 2000);
    assert_silent(&mut rank);
}

#[test]
fn a_sleeper_completes_its_transfers_and_serves_its_peer() {
    let mut job = Job::connected(2);
    let memory = Memory::zeroed(HUGE);
    let regions = [0, 1].map(|me| job[me].expose(memory));
    assert!(job[0].write(1, Memory::zeroed(HUGE), &regions[1], 0) && job[0].flush(1));
    let rank = sleep_until(&mut job, 0, |rank| rank.is_complete());
    job.0.insert(0, rank);

    assert!(job[1].read(0, Memory::zeroed(HUGE), &regions[0], 0));
    let mut target = job.0.remove(0);
    job.until(|job| {
        if !target.transport.arm() || target.rings_within(Duration::ZERO) {
            target.wake();
        }
        job[0].is_complete()
    });
}

#[test]
fn what_another_thread_starts_during_a_sleep_rings() {
    let mut job = Job::connected(2);
    let region = job[1].expose(Memory::zeroed(HUGE));
    assert!(job[0].transport.arm());
    assert!(job[0].write(1, Memory::zeroed(SMALLEST_TRANSFER), &region, 0));
    job[0].transport.push();
    assert!(job[0].rings_within(TIME_LIMIT), "for a completion");
    assert!(job[0].wake() && job[0].is_complete());

    assert!(job[0].transport.arm());
    assert!(job[0].write(1, Memory::zeroed(HUGE), &region, 0));
    job[0].transport.push();
    let mut sleeper = job.0.remove(0);
    job.until(|_| sleeper.rings_within(Duration::ZERO));
    assert!(sleeper.wake(), "there is room for the backlog");

    assert!(sleeper.transport.arm() && !sleeper.send(7, b"?"));
    assert!(sleeper.rings_within(TIME_LIMIT), "for a link that cannot be connected");
}
