//! Messages from safe Rust.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake};
use std::time::Duration;

use farwin::{ErrorClass, Job, Op, Result};
use rustix::process::{Signal, kill_process};

use crate::harness::{is_emulated, scaled};
use crate::support::{block_on, expect_class, neighbours, pattern, status_kib, stop_rank};

everywhere! {
    messages_of_every_length_arrive_whole_and_in_order: 3,
    a_message_that_is_cancelled_in_time_is_never_received: 2,
    a_long_message_is_not_copied_and_sending_waits_for_nobody: 2,
    what_was_sent_and_dropped_arrives_though_its_sender_finishes: 2,
    a_future_gets_a_message_that_is_behind_more_than_the_credit: 2,
    futures_that_both_wait_for_credit_give_it_to_each_other: 2,
    a_waker_that_panics_does_not_unwind_through_another_wait: 1,
}

fn messages_of_every_length_arrive_whole_and_in_order(job: Job) -> Result<()> {
    let (world, (before, after)) = (job.world(), neighbours(&job));
    let lengths = [
        0,
        1,
        8_200,
        16_400,
        32_768,
        65_500,
        3,
        131_072,
        if is_emulated() { 300_001 } else { 20_000_001 },
    ];
    for to in [after, job.rank()] {
        let source = if to == after { before } else { to };
        let sends = lengths.map(|len| world.request_send(pattern(job.rank() + len, len), to, 5));
        for len in lengths {
            assert_eq!(world.probe::<u8>(source, None)?.len, len);
            let mut into = vec![0; len + 1];
            let status = world.receive(&mut into, None, 5)?;
            assert_eq!((status.source, status.tag, status.len), (source, 5, len));
            assert!(into[..len] == pattern(source + len, len) && into[len] == 0);
        }
        sends.into_iter().try_for_each(|send| block_on(send?).map(drop))?;
    }
    for (len, room) in [(9, 8), (200_000, 150_000), (1_200_000, 150_000), (1_200_000, 0)] {
        let (data, mut into) = (pattern(1, len), vec![0; room]);
        expect_class(
            world.send_receive((&data, after, 1), (&mut into, Some(before), None)),
            ErrorClass::Truncate,
        );
        assert!(into == data[..room]);
    }
    expect_class(
        world.send_receive((&[0u8; 3], after, 1), (&mut [0u16; 2], None, None)),
        ErrorClass::Type,
    );
    assert_eq!(world.try_probe::<u8>(None, None)?, None);
    Ok(())
}

fn a_message_that_is_cancelled_in_time_is_never_received(job: Job) -> Result<()> {
    let (world, other) = (job.world(), 1 - job.rank());
    let receive = world.request_receive(vec![0u8], other, None)?;
    assert!(!receive.wait_timeout(Duration::from_millis(5))?);
    receive.cancel();
    expect_class(receive.wait(), ErrorClass::Cancelled);
    drop(world.request_receive(vec![0u8], None, None)?);
    world.barrier()?;

    let send = world.request_send(vec![1u8; 1_200_000], other, 0)?;
    world.barrier()?;
    send.cancel();
    expect_class(send.wait(), ErrorClass::Cancelled);
    world.barrier()?;

    // A cancel that races with the receive: the message arrives if, and only if, the send succeeds.
    for round in 0..scaled(200) as i32 {
        let receive = world.request_receive(vec![0u8; 200_000], other, round)?;
        let send = world.request_send(vec![1u8; 200_000], other, round)?;
        send.cancel();
        let was_sent = world.all_gather(&[u8::from(send.wait().is_ok())])?[other] == 1;
        receive.cancel();
        assert_eq!(receive.wait().is_ok_and(|(data, _)| data[199_999] == 1), was_sent);
    }
    assert_eq!(world.try_probe::<u8>(None, None)?, None);
    Ok(())
}

fn a_long_message_is_not_copied_and_sending_waits_for_nobody(job: Job) -> Result<()> {
    let len = if is_emulated() { 16 << 20 } else { 128 << 20 };
    let (world, mut data) = (job.world(), vec![job.rank() as u8 + 1; len]);
    let (kib, stopped) = (status_kib("VmHWM:"), stop_rank(&job, 1)?);
    if job.rank() == 0 {
        let short: Vec<_> = (0..600).map(|_| world.request_send(vec![0u8; 4000], 1, 1)).collect();
        let long = world.request_send(data, 1, 0)?;
        assert!(!long.test()?);
        kill_process(stopped, Signal::CONT).unwrap();
        long.wait()?;
        short.into_iter().try_for_each(|send| send?.wait().map(drop))?;
    } else {
        world.receive(&mut data, 0, 0)?;
        assert!(data.iter().all(|&byte| byte == 1));
        (0..600).try_for_each(|_| world.receive(&mut data, 0, 1).map(drop))?;
    }
    assert!(status_kib("VmHWM:") < kib + len / 1024 * 3 / 4);
    Ok(())
}

/// There is more of it than the sender has credit for.
fn what_was_sent_and_dropped_arrives_though_its_sender_finishes(job: Job) -> Result<()> {
    let lengths = (0..400).map(|index| if index % 100 == 0 { 200_000 } else { 4000 });
    if job.rank() == 1 {
        std::thread::sleep(Duration::from_millis(200));
    }
    for (seed, len) in lengths.enumerate() {
        if job.rank() == 0 {
            drop(job.world().request_send(pattern(seed, len), 1, 0)?);
        } else {
            let (data, _) = job.world().request_receive(vec![0; len], 0, 0)?.wait()?;
            assert!(*data == pattern(seed, len));
        }
    }
    Ok(())
}

fn a_future_gets_a_message_that_is_behind_more_than_the_credit(job: Job) -> Result<()> {
    let world = job.world();
    if job.rank() == 0 {
        (0..800).try_for_each(|_| world.send(&[0u8; 4000], 1, 1))?;
        return world.send(&[7u8], 1, 2);
    }
    assert_eq!(*block_on(world.request_receive(vec![0u8], 0, 2)?)?.0, [7]);
    (0..800).try_for_each(|_| world.receive(&mut [0u8; 4000], 0, 1).map(drop))
}

fn futures_that_both_wait_for_credit_give_it_to_each_other(job: Job) -> Result<()> {
    let (world, other) = (job.world(), 1 - job.rank());
    let send = |_| world.request_send(vec![0u8; 4000], other, 1);
    let sends = (0..300).map(send).collect::<Result<Vec<_>>>()?;
    assert_eq!(*block_on(world.request_all_reduce(vec![1u32], Op::Sum)?)?, [2]);
    (0..300).try_for_each(|_| world.receive(&mut [0u8; 4000], other, 1).map(drop))?;
    sends.into_iter().try_for_each(|send| send.wait().map(drop))
}

fn a_waker_that_panics_does_not_unwind_through_another_wait(job: Job) -> Result<()> {
    struct Faulty;

    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {
            std::panic::resume_unwind(Box::new(()));
        }
    }

    let (world, waker) = (job.world(), Arc::new(Faulty).into());
    let mut receive = world.request_receive(vec![0u8], 0, 0)?;
    assert!(Pin::new(&mut receive).poll(&mut Context::from_waker(&waker)).is_pending());
    world.send_synchronous(&[7u8], 0, 0)?;
    assert_eq!(*receive.wait()?.0, [7]);
    Ok(())
}
