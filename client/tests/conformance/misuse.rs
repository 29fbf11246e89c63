//! Each mistake gets its error class, changes nothing, and leaves the window usable.

use farwin::ErrorClass::{
    Arg, Assert, Count, Group, Op as BadOp, Rank, RmaFlavor, RmaRange, RmaSync, Type,
};
use farwin::raw::{Buffer, Location, Operation};
use farwin::{Assertions, Datatype, Job, LockKind, Op, Result, Window};

use crate::support::{calls, expect_class, neighbours, windows};

everywhere! {
    calls_in_the_wrong_epoch_are_refused: 3,
    bad_ranks_ranges_types_and_operations_are_refused: 3,
}

const NONE: Assertions = Assertions::NONE;

fn expect_untouched_and_usable(job: &Job, window: Window<f64>) -> Result<()> {
    window.fence(|epoch| epoch.put(neighbours(job).1, 3, &[1.0]))?;
    assert_eq!(window.local().to_vec(), [0.0, 0.0, 0.0, 1.0]);
    Ok(window.free()?)
}

fn calls_in_the_wrong_epoch_are_refused(job: Job) -> Result<()> {
    let ((before, after), nobody) = (neighbours(&job), farwin::Group::default());
    for window in windows::<f64>(&job, 4)? {
        let data = Buffer::bytes([1u8; 8].as_ptr(), 8);
        let put = |rank| {
            let to =
                Location { rank: Some(rank), displacement: 0, count: 8, datatype: data.datatype };
            // SAFETY: the data is a constant.
            unsafe { calls(&window).issue(Operation::Put { origin: data, to, notifies: None }) }
        };
        let raw = calls(&window);
        let outside =
            [put(after), raw.unlock(after), raw.unlock_all(), raw.flush(after), raw.flush_all()];
        for outcome in
            outside.into_iter().chain([raw.flush_local(after), raw.complete(), raw.wait()])
        {
            expect_class(outcome, RmaSync);
        }
        window.lock_shared(after, |epoch| {
            expect_class(window.lock_shared(after, |_| Ok(())), RmaSync);
            expect_class(window.lock_all(|_| Ok(())), RmaSync);
            expect_class(window.fence(|_| Ok(())), RmaSync);
            expect_class(window.start(&nobody, NONE, |_| Ok(())), RmaSync);
            for outcome in
                [epoch.put(before, 0, &[1.0]), put(before), epoch.flush(before), raw.unlock(before)]
            {
                expect_class(outcome, RmaSync);
            }
            Ok(())
        })?;
        window.lock_all(|_| Ok(expect_class(window.lock_exclusive(after, |_| Ok(())), RmaSync)))?;
        window
            .start(&nobody, NONE, |epoch| Ok(expect_class(epoch.put(after, 0, &[1.0]), RmaSync)))?;
        window.fence(|epoch| Ok(expect_class(epoch.flush(after), RmaSync)))?;
        expect_class(put(after), RmaSync);

        let exposure = window.post(&nobody, NONE)?;
        expect_class(window.post(&nobody, NONE), RmaSync);
        exposure.wait()?;

        raw.lock(after, LockKind::Exclusive, NONE)?;
        let refused = window.free().unwrap_err();
        assert_eq!(refused.error().class(), RmaSync);
        let window = refused.into_inner();
        calls(&window).unlock(after)?;
        expect_untouched_and_usable(&job, window)?;
    }
    Ok(())
}

fn bad_ranks_ranges_types_and_operations_are_refused(job: Job) -> Result<()> {
    let (after, double) = (neighbours(&job).1, Datatype::of::<f64>());
    let (two, integer) = (double.contiguous(2)?, Datatype::of::<i64>());
    let mixed = Datatype::structure([(0, 1, &double), (8, 1, &integer)])?;
    let backwards = double.vector(2, 1, -1)?;
    for window in windows::<f64>(&job, 4)? {
        expect_class(window.lock_shared(3, |_| Ok(())), Rank);
        expect_class(window.shared_query(3), Rank);
        expect_class(window.lock_all_with(Assertions::NO_PUT, |_| Ok(())), Assert);
        expect_class(window.fence_with(NONE, Assertions::NO_CHECK, |_| Ok(())), Assert);
        expect_class(window.attach(vec![0.0]), RmaFlavor);
        expect_class(window.notifications(64), Arg);
        expect_class(window.local().store(4, 1.0), RmaRange);
        window.lock_all(|epoch| {
            let message = expect_class(epoch.put(after, 3, &[1.0; 2]), RmaRange);
            let expected =
                format!("16 bytes at offset 24 is outside the 32 bytes that rank {after} has");
            assert!(message.contains(&expected), "{message}");
            for (outcome, class) in [
                (epoch.put(3, 0, &[1.0]), Rank),
                (epoch.flush(usize::MAX), Rank),
                (epoch.put(after, usize::MAX, &[1.0]), RmaRange),
                (epoch.read(after, 4, &mut [0.0]), RmaRange),
                (epoch.accumulate(after, 0, &[1.0; 5], Op::Sum), RmaRange),
                (epoch.put_typed(after, 0, &backwards, &[1.0; 2], &two), RmaRange),
                (epoch.put_typed(after, 0, &double, &[1.0; 2], &two), Type),
                (epoch.put_typed(after, 0, &two, &[1.0], &two), Type),
                (epoch.put_typed(after, 0, &two, &[1.0; 2], &backwards), Type),
                (epoch.accumulate_typed(after, 0, &integer, &[1.0], &double, Op::Sum), Type),
                (epoch.accumulate_typed(after, 0, &mixed, &[1.0; 2], &mixed, Op::Sum), Type),
                (epoch.compare_and_swap(after, 0, 0.0, 1.0).map(drop), Type),
                (epoch.accumulate(after, 0, &[1.0], Op::BitOr), BadOp),
                (epoch.accumulate(after, 0, &[1.0], Op::NoOp), BadOp),
                (epoch.put_notify(after, 0, &[1.0], 64), Arg),
            ] {
                expect_class(outcome, class);
            }
            Ok(())
        })?;
        expect_untouched_and_usable(&job, window)?;
    }
    expect_class(double.contiguous(usize::MAX), Count);
    expect_class(Window::<u8>::allocate(job.alone(), 1)?.post(&job.world().group(), NONE), Group);
    Ok(())
}
