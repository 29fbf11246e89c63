//! A rank that goes early is an error to the others, never a hang.

use farwin::{ErrorClass, Job, Op, Result, Window};

use crate::support::{NO_HINTS, expect_class};

everywhere! {
    a_rank_that_finishes_early_still_serves_its_memory_and_fails_those_who_wait_for_it: 3,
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
    Ok(())
}
