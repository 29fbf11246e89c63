//! A job outlives its coordinator, and takes up with the next one.

use std::time::Duration;

use farwin::{ErrorClass, Guest, Job, OWNER, Op, Result, Sharing, Window};

use crate::harness::{die, start_coordinator, stop_coordinator};
use crate::support::{expect_class, go_on_without, meet_outside, neighbours, wait_until};

everywhere! {
    traffic_goes_on_and_a_newcomer_finds_the_window: 3,
    a_death_is_known_everywhere_without_a_coordinator: 6,
}

everywhere! {
    impatiently:
    a_window_that_cannot_be_made_meanwhile_fails_on_late_ranks_too: 2,
    a_rank_may_ask_for_the_survivors_again: 2,
}

fn traffic_goes_on_and_a_newcomer_finds_the_window(job: Job) -> Result<()> {
    let (window, (_, next)) = (Window::<u64>::allocate(job.world(), 2)?, neighbours(&job));
    let count =
        |guest: &Guest<u64>| guest.lock_shared(|epoch| epoch.fetch_op(OWNER, 1, 1, Op::Sum));
    let publication =
        (job.rank() == 0).then(|| window.publish("table", Sharing::Writable)).transpose()?;
    job.world().barrier()?;
    let early = (job.rank() == 1).then(|| Guest::<u64>::open("table")).transpose()?;

    for round in 0..2 {
        window.fence(|_| Ok(()))?;
        if job.rank() == 0 {
            stop_coordinator();
        }
        window.fence(|epoch| epoch.accumulate(next, 0, &[1], Op::Sum))?;
        assert_eq!(window.local().load(0)?, round + 1);
        early.iter().try_for_each(|guest| count(guest).map(drop))?;
        if job.rank() == 0 {
            // The others are already making a window.
            std::thread::sleep(Duration::from_millis(100));
            start_coordinator();
        }
        Window::<u8>::allocate(job.world(), 1)?.fence(|epoch| epoch.write(next, 0, &[1]))?;
        if let Some(early) = &early {
            wait_until(|| Guest::<u64>::open("table").is_ok());
            let newcomer = Guest::open("table")?;
            assert_eq!(
                (newcomer.generation(), count(&newcomer)?),
                (early.generation(), 2 * round + 1)
            );
        }
    }
    job.world().barrier().map(|()| drop(publication))
}

fn a_death_is_known_everywhere_without_a_coordinator(job: Job) -> Result<()> {
    let window = Window::<u8>::allocate(job.world(), 1)?;
    job.world().barrier()?;
    meet_outside(&job);
    if job.rank() == 3 {
        stop_coordinator();
        die();
    }
    let message = expect_class(window.wait_for_notifications(0, 1, None), ErrorClass::ProcAborted);
    assert!(message.starts_with("rank 3 is gone"), "{message}");
    window.free()?;
    if job.rank() == 0 {
        start_coordinator();
    }
    go_on_without(&job, 3)
}

fn a_window_that_cannot_be_made_meanwhile_fails_on_late_ranks_too(job: Job) -> Result<()> {
    let allocate = || Window::<u8>::allocate(job.world(), 1);
    job.world().barrier()?;
    if job.rank() == 0 {
        stop_coordinator();
        assert!(expect_class(allocate(), ErrorClass::Other).contains("has not answered"));
        start_coordinator();
    }
    job.world().barrier()?;
    if job.rank() == 1 {
        assert!(expect_class(allocate(), ErrorClass::Other).starts_with("rank 0: the coordinator"));
    }
    allocate().map(drop)
}

fn a_rank_may_ask_for_the_survivors_again(job: Job) -> Result<()> {
    job.world().barrier()?;
    if job.rank() == 0 {
        stop_coordinator();
        expect_class(job.world().survivors(), ErrorClass::Other);
        start_coordinator();
    }
    meet_outside(&job);
    assert_eq!(job.world().survivors()?.all_gather(&[job.rank()])?, [0, 1]);
    Ok(())
}
