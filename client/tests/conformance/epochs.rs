//! Every way to synchronise.

use std::panic::{AssertUnwindSafe, catch_unwind};

use farwin::{Assertions, Error, ErrorClass, Group, Job, LockKind, Op, Result};

use crate::harness::scaled;
use crate::support::{calls, expect_class, neighbours, pattern, windows};

everywhere! {
    a_fence_opens_an_epoch_only_if_an_access_follows: 3,
    one_meeting_ends_an_epoch_and_opens_the_next: 3,
    empty_groups_null_ranks_and_zero_counts_are_valid_and_move_nothing: 3,
    an_origin_waits_for_the_post_and_a_target_for_the_completion: 3,
    an_exclusive_lock_keeps_out_readers_and_writers: 4,
    lock_all_and_exclusive_locks_on_every_target_all_finish: 4,
    readers_that_always_overlap_do_not_starve_a_writer: 4,
    each_flush_completes_what_it_promises: 3,
    assertions_do_not_change_a_correct_program: 3,
    requests_complete_one_by_one: 3,
    a_notification_arrives_after_its_data: 3,
    an_error_or_a_panic_completes_the_epoch_and_frees_its_lock: 3,
}

const NONE: Assertions = Assertions::NONE;

fn a_fence_opens_an_epoch_only_if_an_access_follows(job: Job) -> Result<()> {
    let ((_, after), everyone) = (neighbours(&job), job.world().group());
    for window in windows::<u8>(&job, 2)? {
        calls(&window).fence(NONE)?;
        window.lock_exclusive(after, |epoch| epoch.put(after, 0, &[1]))?;
        calls(&window).fence(NONE)?;
        let exposure = window.post(&everyone, NONE)?;
        window.start(&everyone, NONE, |epoch| epoch.put(after, 1, &[2]))?;
        exposure.wait()?;
        calls(&window).fence(NONE)?;
        assert_eq!(window.local().to_vec(), [1, 2]);
        window.free()?;
    }
    Ok(())
}

fn one_meeting_ends_an_epoch_and_opens_the_next(job: Job) -> Result<()> {
    let ((before, after), me) = (neighbours(&job), job.world().rank());
    for window in windows::<usize>(&job, 2)? {
        for step in 0..scaled(200) {
            // The targets change, and a slot is read while the next epoch may be filling the other.
            let (to, from) = if step % 3 == 0 { (before, after) } else { (after, before) };
            window.next_fence(|epoch| epoch.write(to, step % 2, &[step * 10 + me]))?;
            assert_eq!(window.local().load(step % 2)?, step * 10 + from);
        }
        window.free()?;
    }
    Ok(())
}

fn empty_groups_null_ranks_and_zero_counts_are_valid_and_move_nothing(job: Job) -> Result<()> {
    for window in windows::<u8>(&job, 1)? {
        let exposure = window.post(&Group::default(), NONE)?;
        window.start(&Group::default(), NONE, |epoch| epoch.put(None, 0, &[1]))?;
        exposure.wait()?;
        let (mut fetched, mut previous) = ([7], [7]);
        window.fence(|epoch| {
            epoch.put(None, 99, &[1])?;
            epoch.get(None, 0, &mut fetched)?;
            epoch.get_accumulate(None, 0, &[1], &mut previous, Op::Sum)?;
            epoch.put(1, 1, &[])?;
            epoch.get(1, 0, &mut [])?;
            epoch.accumulate(1, 0, &[], Op::Sum)
        })?;
        assert_eq!((fetched, previous, window.local().load(0)?), ([7], [7], 0));
    }
    Ok(())
}

fn an_origin_waits_for_the_post_and_a_target_for_the_completion(job: Job) -> Result<()> {
    let ((before, after), group) = (neighbours(&job), job.world().group());
    let (origin, target) = (group.include(&[before])?, group.include(&[after])?);
    for window in windows::<u8>(&job, 40_001)? {
        for round in 0..scaled(100) + 3 {
            let (len, mut stamp) = ([1, 40_000][round % 2], [0]);
            let data = pattern(round + job.rank(), len);
            window.local().store(0, round as u8 + 1)?;
            let mut exposure = window.post(&origin, NONE)?;
            window.start(&target, NONE, |epoch| {
                epoch.put(after, 1, &data)?;
                epoch.get(after, 0, &mut stamp)
            })?;
            while round % 3 == 0 && !exposure.test()? {}
            exposure.wait()?;
            assert_eq!(stamp, [round as u8 + 1]);
            assert!(window.local().to_vec()[1..=len] == pattern(round + before, len));
        }
    }
    Ok(())
}

fn an_exclusive_lock_keeps_out_readers_and_writers(job: Job) -> Result<()> {
    let rounds = scaled(300) + 5;
    for window in windows::<usize>(&job, 2)? {
        for _ in 0..rounds {
            window.lock_exclusive(0, |epoch| {
                let mut count = [0];
                epoch.read(0, 0, &mut count)?;
                epoch.write(0, 0, &[count[0] + 1])?;
                epoch.flush(0)?;
                epoch.write(0, 1, &[count[0] + 1])
            })?;
            let mut both = [0; 2];
            window.lock_shared(0, |epoch| epoch.get(0, 0, &mut both))?;
            assert_eq!(both[0], both[1]);
        }
        let mut both = [0; 2];
        window.fence(|epoch| epoch.get(0, 0, &mut both))?;
        assert_eq!(both, [4 * rounds; 2]);
    }
    Ok(())
}

fn lock_all_and_exclusive_locks_on_every_target_all_finish(job: Job) -> Result<()> {
    let (rounds, ranks) = (scaled(200) + 3, job.size());
    for window in windows::<usize>(&job, 1)? {
        // The writers hold every lock at once.
        fn write_from(window: &farwin::Window<usize>, rank: usize) -> Result<()> {
            window.lock_exclusive(rank, |epoch| {
                epoch.accumulate(rank, 0, &[1], Op::Sum)?;
                if rank + 1 < window.group().size() { write_from(window, rank + 1) } else { Ok(()) }
            })
        }
        for _ in 0..rounds {
            if job.rank().is_multiple_of(2) {
                let read = |epoch: &farwin::Epoch<'_, usize>| -> Result<Vec<_>> {
                    (0..ranks).map(|rank| epoch.fetch_op(rank, 0, 0, Op::NoOp)).collect()
                };
                let counts = window.lock_all(read)?;
                assert_eq!(counts, vec![counts[0]; ranks]);
            } else {
                write_from(&window, 0)?;
            }
        }
        job.world().barrier()?;
        assert_eq!(window.local().load(0)?, 2 * rounds);
    }
    Ok(())
}

fn readers_that_always_overlap_do_not_starve_a_writer(job: Job) -> Result<()> {
    for writer in [1, 3] {
        let [window, ..] = windows::<u8>(&job, 1)?;
        let mut flag = [0];
        if job.rank() == writer {
            std::thread::sleep(std::time::Duration::from_millis(20));
            window.lock_exclusive(0, |epoch| epoch.put(0, 0, &[1]))?;
        }
        while flag == [0] {
            window.lock_shared(0, |epoch| {
                epoch.read(0, 0, &mut flag)?;
                std::thread::sleep(std::time::Duration::from_millis(2));
                Ok(())
            })?;
        }
        assert_eq!(flag, [1]);
    }
    Ok(())
}

fn each_flush_completes_what_it_promises(job: Job) -> Result<()> {
    use farwin::raw::{Buffer, Datatype, Location, Operation};

    const LEN: usize = 100_000;
    let (before, after) = neighbours(&job);
    let at =
        Location { rank: Some(after), displacement: 0, count: LEN, datatype: &Datatype::bytes(1) };
    for window in windows::<u8>(&job, LEN)? {
        window.lock_all(|epoch| {
            for round in 0..2 {
                let flush_local =
                    || if round == 0 { epoch.flush_local(after) } else { epoch.flush_local_all() };
                let mut buffer = pattern(round + job.rank(), LEN);
                // SAFETY: the buffer is next used after a local flush.
                unsafe {
                    calls(&window).issue(Operation::Put {
                        origin: Buffer::bytes(buffer.as_ptr(), LEN),
                        to: at,
                        notifies: None,
                    })
                }?;
                flush_local()?;
                buffer.fill(0);
                if round == 0 { epoch.flush(after) } else { epoch.flush_all() }?;
                job.world().barrier()?;
                window.sync();
                assert!(window.local().to_vec() == pattern(round + before, LEN));

                // SAFETY: as for the put.
                unsafe {
                    calls(&window).issue(Operation::Get {
                        origin: Buffer::bytes(buffer.as_mut_ptr(), LEN),
                        from: at,
                    })
                }?;
                flush_local()?;
                assert!(buffer == pattern(round + job.rank(), LEN));
                job.world().barrier()?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn assertions_do_not_change_a_correct_program(job: Job) -> Result<()> {
    use Assertions as A;
    let ((_, after), everyone) = (neighbours(&job), job.world().group());
    for window in windows::<u8>(&job, 4)? {
        let (opening, closing) = (A::NO_PRECEDE | A::NO_STORE, A::NO_SUCCEED | A::NO_PUT);
        window.fence_with(opening, closing, |epoch| epoch.put(after, 0, &[1]))?;
        window.lock_with(after, LockKind::Exclusive, A::NO_CHECK, |epoch| {
            epoch.put(after, 1, &[2])
        })?;
        job.world().barrier()?;
        window.lock_all_with(A::NO_CHECK, |epoch| epoch.put(after, 2, &[3]))?;
        job.world().barrier()?;
        let exposure = window.post(&everyone, A::NO_CHECK | A::NO_STORE)?;
        job.world().barrier()?;
        window.start(&everyone, A::NO_CHECK, |epoch| epoch.put(after, 3, &[4]))?;
        exposure.wait()?;
        assert_eq!(window.local().to_vec(), [1, 2, 3, 4]);
    }
    Ok(())
}

fn requests_complete_one_by_one(job: Job) -> Result<()> {
    let (_, after) = neighbours(&job);
    for window in windows::<u32>(&job, 20_000)? {
        let outlives_its_epoch = window.lock_shared(after, |epoch| {
            let mut buffer = epoch.request_put(after, 0, vec![5; 20_000])?.wait()?;
            buffer.fill(2);
            epoch.flush(after)?;
            let buffer = epoch.request_accumulate(after, 0, buffer, Op::Product)?.wait()?;
            let request = epoch.request_get_accumulate(after, 0, &[1; 20_000], buffer, Op::Sum)?;
            while !request.test()? {}
            let previous = request.wait()?;
            assert!(*previous == [10; 20_000]);
            epoch.flush(after)?;
            drop(epoch.request_get(after, 0, vec![0; 20_000])?);
            std::mem::forget(epoch.request_get(after, 0, vec![0; 20_000])?);
            epoch.request_get(after, 0, previous)
        })?;
        drop(window);
        assert!(*outlives_its_epoch.wait()? == [11; 20_000]);
    }
    Ok(())
}

fn a_notification_arrives_after_its_data(job: Job) -> Result<()> {
    let lens = [0, 1, 300, 5000, 200_000];
    for window in windows::<u8>(&job, 2 * 200_000)? {
        for (round, len) in lens.into_iter().enumerate() {
            if job.rank() == 0 {
                for sender in [1, 2] {
                    window.wait_for_notifications(sender, round as u64 + 1, sender)?;
                    let mut data = vec![0; len];
                    window.local().read((sender - 1) * 200_000, &mut data)?;
                    assert!(data == pattern(round + sender, len));
                }
                job.world().barrier()?;
            } else {
                let (me, data) = (job.rank(), pattern(round + job.rank(), len));
                window.lock_shared(0, |epoch| {
                    epoch.put_notify(0, (me - 1) * 200_000, &data, me)?;
                    // The target gets here only once it is notified, so no flush can have helped.
                    job.world().barrier()
                })?;
            }
        }
        let expected = if job.rank() == 0 { 5 } else { 0 };
        assert_eq!((window.notifications(1)?, window.notifications(3)?), (expected, 0));
    }
    Ok(())
}

fn an_error_or_a_panic_completes_the_epoch_and_frees_its_lock(job: Job) -> Result<()> {
    let (before, after) = neighbours(&job);
    for window in windows::<u8>(&job, 100_000)? {
        let data = pattern(job.rank(), 100_000);
        let failed = window.fence(|epoch| {
            epoch.put(after, 0, &data)?;
            if job.rank() == 1 { Err(Error::new(ErrorClass::Arg, "given up")) } else { Ok(()) }
        });
        assert_eq!(failed.is_err(), job.rank() == 1);
        assert!(window.local().to_vec() == pattern(before, 100_000));

        let mut fetched = vec![0; 100_000];
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            window.lock_exclusive(0, |epoch| -> Result<()> {
                epoch.get(0, 0, &mut fetched)?;
                std::panic::resume_unwind(Box::new(()))
            })
        }));
        assert!(unwound.is_err() && fetched == pattern(job.size() - 1, 100_000));
        expect_class(
            window.lock_exclusive(0, |epoch| epoch.put(0, 1, &data)),
            ErrorClass::RmaRange,
        );
        window.free()?;
    }
    Ok(())
}
