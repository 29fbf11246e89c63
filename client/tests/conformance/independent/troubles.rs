//! Peers that are stopped, killed or forked, and windows that are withdrawn while in use.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use farwin::{
    ErrorClass, Guest, LockKind, Op, OpenOptions, Prepared, Remote, Result, Scalar, Selection,
    Transfer, TransferOptions,
};

use super::parts::Part;
use super::{A_MOMENT, PLAINLY, Way, contents, descriptors, get, large, put, whole};
use crate::harness::is_emulated;
use crate::harness::scaled;
use crate::support::{block_on, expect_class, status_kib, wait_until};

every_way! {
    a_stopped_owner_delays_nobody_else_and_is_waited_for,
    nothing_touches_a_buffer_after_a_cancel_or_a_deadline,
    a_deadline_or_a_cancel_hits_no_other_transfer,
    an_owner_that_restarts_is_opened_again_and_old_handles_are_stale,
    a_stopped_guest_cannot_keep_a_window_open,
    windows_share_one_link_and_end_one_by_one,
    a_busy_handle_leaves_room_on_the_link_for_another,
    a_child_does_not_hide_the_death_of_its_parent,
    a_write_that_was_given_up_lands_before_a_later_one,
    a_guest_that_times_out_leaves_other_handles_alone,
    a_stopped_guest_is_waited_for_once_over_all_its_windows,
}

one_way!(a_stale_handle_keeps_no_page_of_its_owner, Mapped, going_stale);
one_way!(one_process_may_have_over_a_thousand_handles, Across, hoarding);

one_way!(a_forked_child_starts_afresh_on_shm, Mapped, forking);
one_way!(a_forked_child_starts_afresh_on_tcp, Tcp, forking);

fn a_stopped_owner_delays_nobody_else_and_is_waited_for(way: Way) -> Result<()> {
    let ((stopped, ticket), (_running, _)) = (Part::owner("stopped"), Part::owner("running"));
    let (remote, ones) = (way.open(&ticket)?, farwin::register(vec![1; large()]));
    stopped.stop();
    let transfers = [put(&remote, &ones)?, put(&remote, &ones)?, put(&remote, &ones)?];
    let overdue = remote.accumulate(0, &[0; 8], Scalar::U64, Op::NoOp, true, Some(A_MOMENT))?;
    expect_class(block_on(overdue), ErrorClass::Timeout);

    let other = way.open("running")?;
    put(&other, &ones)?.wait()?;
    let mut briefly = OpenOptions::default();
    briefly.timeout = Some(A_MOMENT);
    for wanted in [&*ticket, "stopped"] {
        expect_class(Remote::open(wanted, &briefly), ErrorClass::Timeout);
    }
    match way.is_one_sided() {
        true => transfers[2].wait()?,
        false => assert!(transfers[2].wait_timeout(A_MOMENT).is_none()),
    }
    let mut opening = Remote::start_opening(&ticket, &OpenOptions::default());
    assert!(opening.wait_timeout(A_MOMENT).is_none());

    stopped.resume();
    transfers.iter().try_for_each(|transfer| transfer.wait())?;
    assert!(get(&block_on(opening)?, large())? == contents(&ones));
    Ok(())
}

fn nothing_touches_a_buffer_after_a_cancel_or_a_deadline(way: Way) -> Result<()> {
    let (owner, ticket) = Part::owner("slow");
    for (len, timeout) in
        [(100, None), (100, Some(A_MOMENT)), (large(), None), (large(), Some(Duration::ZERO))]
    {
        let (remote, mut local) = (way.open(&ticket)?, farwin::register(vec![1; len]));
        owner.stop();
        // With a notification it cannot succeed, however its data moves.
        let transfer = remote.get_blocks(
            &local,
            whole(&local),
            TransferOptions { timeout, notify: Some(&[]) },
        )?;
        match timeout {
            Some(_) => expect_class(transfer.wait(), ErrorClass::Timeout),
            None => {
                assert!(transfer.wait_timeout(Duration::from_micros(200)).is_none());
                expect_class(transfer.cancel(), ErrorClass::Cancelled)
            }
        };
        local.get_mut().unwrap().fill(2);
        owner.resume();
        // A socket keeps a buffer while its other end is stopped, and an emulated device for long.
        match get(&remote, 8) {
            Err(stale) if matches!(way, Way::Tcp | Way::Rdma) && len == large() => {
                assert!(stale.is_stale())
            }
            later => assert_eq!(later?, [0; 8]),
        }
        way.open(&ticket)?.fetch_op(0, 0u8, Op::NoOp)?;
        assert!(contents(&local) == vec![2; len]);
    }
    Ok(())
}

fn a_deadline_or_a_cancel_hits_no_other_transfer(way: Way) -> Result<()> {
    let ((owner, ticket), ones) = (Part::owner("exact"), farwin::register(vec![1; large()]));
    let remote = way.open(&ticket)?;
    let load = |timeout| remote.accumulate(0, &[0], Scalar::U8, Op::NoOp, true, timeout);
    // On a slow machine it takes a few to have one that beats its deadline.
    wait_until(|| load(Some(4 * A_MOMENT)).unwrap().wait().is_ok());
    owner.stop();
    let (patient, cancelled, queued) = (load(None)?, load(None)?, put(&remote, &ones)?);
    expect_class(cancelled.cancel(), ErrorClass::Cancelled);
    assert!(patient.wait_timeout(6 * A_MOMENT).is_none());
    owner.resume();
    patient.wait().and(queued.wait())?;
    assert!(get(&remote, large())? == contents(&ones));
    Ok(())
}

fn an_owner_that_restarts_is_opened_again_and_old_handles_are_stale(way: Way) -> Result<()> {
    let ((owner, ticket), ones) = (Part::owner("kv"), farwin::register(vec![1; large()]));
    let old = way.open("kv")?;
    owner.stop();
    let waiting =
        old.put_blocks(&ones, whole(&ones), TransferOptions { notify: Some(&[]), ..PLAINLY })?;
    let locking = old.lock(LockKind::Shared)?;
    drop(owner);
    assert!(waiting.wait().unwrap_err().is_stale() && locking.wait().unwrap_err().is_stale());
    expect_class(farwin::open("kv"), ErrorClass::Name);
    assert!(farwin::open(&ticket).is_err());

    let _owner = Part::owner("kv");
    let new = way.open("kv")?;
    assert!(expect_class(put(&old, &ones), ErrorClass::ProcAborted).contains("is stale"));
    assert!(old.is_stale() && !new.is_stale() && new.generation() > old.generation());
    assert!(get(&new, large())? == vec![0; large()]);
    Ok(())
}

fn a_write_that_was_given_up_lands_before_a_later_one(way: Way) -> Result<()> {
    let ((owner, ticket), twos) = (Part::owner("late"), farwin::register(vec![2; 8]));
    let remote = way.open(&ticket)?;
    owner.stop();
    let store = remote.accumulate(0, &[1; 8], Scalar::U64, Op::Replace, false, Some(A_MOMENT))?;
    expect_class(block_on(store), ErrorClass::Timeout);
    let later = put(&remote, &twos)?;
    drop(later.wait_timeout(A_MOMENT));
    owner.resume();
    later.wait()?;
    assert_eq!(remote.fetch_op(0, 0u8, Op::NoOp)?, 2);

    owner.stop();
    // A load that is given up changes nothing, so no put need follow it.
    let load = remote.accumulate(0, &[0; 8], Scalar::U64, Op::NoOp, true, Some(A_MOMENT))?;
    expect_class(block_on(load), ErrorClass::Timeout);
    if way.is_one_sided() {
        put(&remote, &twos)?.wait()?;
    }
    Ok(())
}

fn a_guest_that_times_out_leaves_other_handles_alone(way: Way) -> Result<()> {
    let (owner, ticket) = Part::owner("shared");
    let (remote, hasty) = (way.open(&ticket)?, Guest::<u64>::open(&ticket)?);
    hasty.set_timeout(A_MOMENT);
    owner.stop();
    expect_class(hasty.lock_exclusive(|_| Ok(())), ErrorClass::Timeout);
    owner.resume();
    assert_eq!(remote.fetch_op(0, 0u8, Op::NoOp)?, 0);
    Ok(())
}

fn a_stopped_guest_is_waited_for_once_over_all_its_windows(way: Way) -> Result<()> {
    let windows = (0..30).map(|it| farwin::publish(&it.to_string(), &way.memory(8)));
    let windows = windows.collect::<Result<Vec<_>>>()?;
    let tickets = Vec::from_iter(windows.iter().map(|window| window.ticket()));
    let mut guest = Part::start(&format!("visit {}", tickets.join(" ")));
    guest.hear();
    guest.stop();
    let start = Instant::now();
    drop(windows);
    assert!(start.elapsed() < Duration::from_secs(15));
    Ok(())
}

fn going_stale(way: Way) -> Result<()> {
    let shared_kib = || status_kib("RssShmem");
    let (owner, ticket) = Part::owner("mortal");
    let remote = way.open(&ticket)?;
    get(&remote, large())?;
    assert!(shared_kib() >= large() >> 10);
    drop(owner);
    wait_until(|| remote.is_stale() && shared_kib() < large() >> 10);
    Ok(())
}

fn hoarding(way: Way) -> Result<()> {
    let (_owner, ticket) = Part::owner("popular");
    let all = (0..1100).map(|_| way.open(&ticket)).collect::<Result<Vec<_>>>()?;
    all.iter().try_for_each(|remote| remote.fetch_op(0, 1u64, Op::Sum).map(drop))?;
    assert_eq!(all[0].fetch_op(0, 0u64, Op::NoOp)?, 1100);
    Ok(())
}

fn a_stopped_guest_cannot_keep_a_window_open(way: Way) -> Result<()> {
    let mut memory = way.memory(large());
    let window = farwin::publish("taken back", &memory)?;
    let mut guest = Part::start(&format!("flood {}", window.ticket()));
    guest.hear();
    guest.stop();
    assert_eq!(get(&way.open(window.ticket())?, 8)?, [1; 8]);
    window.close();
    // SAFETY: the one process that could write it is stopped.
    unsafe { memory.local().as_mut_slice() }.fill(2);
    guest.resume();
    assert_eq!(guest.hear(), "true");
    // Nothing can take back a mapping, nor the rest of a copy into one.
    if way != Way::Mapped {
        wait_until(|| memory.get_mut().is_some());
        assert!(contents(&memory) == vec![2; large()]);
    }
    Ok(())
}

fn windows_share_one_link_and_end_one_by_one(way: Way) -> Result<()> {
    let (memory, ones) = (way.memory(300_000), farwin::register(vec![1; 300_000]));
    let lasting = farwin::publish("lasting", &memory)?;
    let remote = way.open(lasting.ticket())?;
    put(&remote, &ones)?.wait()?;
    let held = || (descriptors(), status_kib("Threads"));
    let (before, is_over) = (held(), AtomicBool::new(false));
    let many = Vec::from_iter((0..scaled(40) + 4).map(|_| way.open(lasting.ticket()).unwrap()));
    // Connections to the coordinator take a moment to go, and the link's own may still have been coming.
    wait_until(|| held().0 <= before.0 + 8 && held().1 <= before.1);
    drop(many);

    thread::scope(|scope| {
        let busy = scope.spawn(|| {
            while !is_over.load(SeqCst) {
                put(&remote, &ones).and_then(|transfer| transfer.wait()).unwrap();
            }
        });
        let churn: Result<()> = (0..scaled(20) + 2).try_for_each(|_| {
            let passing = farwin::publish("passing", &way.memory(300_000))?;
            let doomed = way.open(passing.ticket())?;
            let transfers = [put(&doomed, &ones)?, put(&doomed, &ones)?];
            drop(passing);
            assert!(transfers.iter().all(|it| it.wait().err().is_none_or(|it| it.is_stale())));
            assert!(put(&doomed, &ones).and_then(|it| it.wait()).unwrap_err().is_stale());
            Ok(())
        });
        is_over.store(true, SeqCst);
        busy.join().map(|()| churn).unwrap()
    })?;
    drop(remote);
    wait_until(|| descriptors() < before.0);
    Ok(())
}

fn a_busy_handle_leaves_room_on_the_link_for_another(way: Way) -> Result<()> {
    let ((_owner, ticket), local) = (Part::owner("busy"), farwin::register(vec![0; large()]));
    for post in [Prepared::put, Prepared::get] {
        let (busy, other) = (way.open(&ticket)?, way.open(&ticket)?);
        let all = busy.prepare(&local, whole(&local))?;
        // Far more than moves meanwhile. Soft-RoCE writes as it is posted to, under the engine's lock, so
        // each of these posts may wait for a step of an earlier one.
        let count = if is_emulated() { 400 } else { 10_000 };
        let flood = (0..count).map(|_| post(&all, Selection::All, PLAINLY));
        let flood = flood.collect::<Result<Vec<_>>>()?;
        (0..3).try_for_each(|_| other.fetch_op(0, 0u8, Op::NoOp).map(drop))?;
        assert!(flood[flood.len() - 1].result().is_none());
        flood.iter().rev().for_each(Transfer::start_cancelling);
        flood.iter().for_each(|transfer| drop(transfer.wait()));
    }
    Ok(())
}

fn a_child_does_not_hide_the_death_of_its_parent(way: Way) -> Result<()> {
    let mut owner = Part::start("own-and-fork");
    let ticket = owner.hear();
    let remote = way.open(&ticket)?;
    let _child_lives = owner.kill_alone();
    assert!(remote.fetch_op(0, 0u8, Op::NoOp).unwrap_err().is_stale());
    expect_class(farwin::open("forked"), ErrorClass::Name);
    Ok(())
}

fn forking(way: Way) -> Result<()> {
    let (memory, ones) = (way.memory(large()), farwin::register(vec![1; large()]));
    let window = farwin::publish("parent", &memory)?;
    let remote = way.open(window.ticket())?;
    let (lock, transfer) = (remote.lock(LockKind::Exclusive)?.wait()?, put(&remote, &ones)?);
    // SAFETY: the child never returns.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| -> Result<()> {
            for inherited in [
                transfer.wait(),
                put(&remote, &ones).map(drop),
                lock.unlock().wait(),
                window.open().map(drop),
            ] {
                assert!(expect_class(inherited, ErrorClass::Win).contains("forked"));
            }
            let ticket = window.ticket().to_owned();
            drop((transfer, remote, window));
            let own = farwin::publish("child", &memory)?;
            put(&farwin::open(own.ticket())?, &farwin::register(vec![3; large()]))?.wait()?;
            assert!(contents(&memory) == vec![3; large()]);
            let told = TransferOptions { notify: Some(b"child"), timeout: None };
            farwin::open(&ticket)?.get_blocks(&memory, whole(&memory), told)?.wait()
        }));
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(i32::from(checked.map(Result::unwrap).is_err())) };
    }
    let mut status = -1;
    // SAFETY: the status is a variable.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    transfer.wait()?;
    assert!(contents(&memory) == contents(&ones));
    assert_eq!(window.next_notification(None)?.unwrap().data, b"child");
    lock.unlock().wait()
}
