//! What the mixed workload is too small or too careful to show of links that break.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use farwin_core::communicator::Schedule;
use farwin_core::window::{Afterwards, Assertions, Backing, Location, Operation, Plan, Window};
use farwin_engine::directory::Flavor;
use farwin_engine::mailbox::SendMode;
use farwin_engine::reduce::Op;
use farwin_engine::transport::Span;
use farwin_engine::{ErrorClass, Hints};
use farwin_simulator::{Rank, Scenario, Trace};

use crate::for_each_seed;
use crate::model::words;
use crate::play::{WORD, allocate, buffer};

fn with_faults(seed: u64, ranks: usize, program: impl Fn(&Rank) + Send + Sync + 'static) -> Trace {
    Scenario { seed, ranks, loss: None, breaks_links: true }.run(program)
}

fn at(rank: usize, displacement: usize, count: usize) -> Location<'static> {
    Location { rank: Some(rank), displacement: displacement as _, count, datatype: WORD }
}

/// The target clears each put once it has been notified, so a write that lands again would show.
#[test]
fn a_striped_put_lands_before_its_notification_and_never_after() {
    const LEN: usize = 70_000;
    for_each_seed(|seed| {
        with_faults(seed, 2, |rank| {
            let (mut window, team) =
                (allocate(&rank.world, LEN, &Hints::new()).unwrap(), rank.world.team());
            // SAFETY: the window has that many words, and the ranks take turns at them.
            let memory = || unsafe {
                std::slice::from_raw_parts_mut(window.own().memory.start.cast::<u64>(), LEN)
            };
            window.lock_all(Assertions::NO_CHECK).unwrap();
            for (round, len) in [LEN, 3, LEN - 1, 1500, LEN].into_iter().enumerate() {
                let (mut data, mut back) = (words(round, len), vec![1; len]);
                if team.rank() == round % 2 {
                    let to = at(1 - round % 2, 0, len);
                    // SAFETY: the buffers outlive the flush.
                    unsafe {
                        window.issue(Operation::Put {
                            origin: buffer(&mut data),
                            to,
                            notifies: Some(0),
                        })
                    }
                    .unwrap();
                    team.run(Schedule::barrier).unwrap();
                    // SAFETY: as above.
                    unsafe { window.issue(Operation::Get { origin: buffer(&mut back), from: to }) }
                        .unwrap();
                    window.flush_all().unwrap();
                    assert!(back.iter().all(|&word| word == 0));
                } else {
                    window.await_notifications(0, (round / 2 + 1) as u64, None).unwrap();
                    assert!(memory()[..len] == data);
                    memory().fill(0);
                    team.run(Schedule::barrier).unwrap();
                }
                team.run(Schedule::barrier).unwrap();
            }
            window.unlock_all().unwrap();
            window.free(Afterwards::Kept).unwrap();
        })
    });
}

#[test]
fn an_atomic_of_a_device_is_applied_once_or_says_that_it_may_not_have_been() {
    const EACH: u64 = 60;
    static ALL_FAILURES: AtomicU64 = AtomicU64::new(0);
    for_each_seed(|seed| {
        let failures = Arc::new(AtomicU64::new(0));
        with_faults(seed, 3, move |rank| {
            let mut window =
                allocate(&rank.world, 1, &Hints::new().with("farwin_atomics", "nic")).unwrap();
            window.lock_all(Assertions::NO_CHECK).unwrap();
            for _ in 0..EACH {
                let (mut word, to) = ([1], at(0, 0, 1));
                let origin = buffer(&mut word);
                // SAFETY: the word is not touched during the call.
                let drawn = unsafe {
                    window.perform(Operation::Accumulate {
                        origin,
                        result: Some(origin),
                        to,
                        op: Op::Sum,
                    })
                };
                if let Err(error) = drawn {
                    assert_eq!(
                        (error.class(), error.rank()),
                        (ErrorClass::Other, Some(0)),
                        "{error}"
                    );
                    assert!(
                        error.to_string().contains("may or may not have been applied"),
                        "{error}"
                    );
                    failures.fetch_add(1, Relaxed);
                    ALL_FAILURES.fetch_add(1, Relaxed);
                }
            }
            window.unlock_all().unwrap();
            rank.world.team().run(Schedule::barrier).unwrap();
            if rank.world.team().rank() == 0 {
                // SAFETY: the window has one word, which nobody changes any more.
                let total = unsafe { window.own().memory.start.cast::<u64>().read() };
                assert!((3 * EACH - failures.load(Relaxed)..=3 * EACH).contains(&total), "{total}");
            }
            window.free(Afterwards::Kept).unwrap();
        })
    });
    assert!(crate::seeds().count() < 100 || ALL_FAILURES.load(Relaxed) > 0);
}

#[test]
fn a_rank_that_loses_its_link_to_itself_still_finishes() {
    for_each_seed(|seed| {
        let loss = Some((0, Duration::from_nanos(100 * (seed % 300))));
        Scenario { seed, ranks: 2, loss, breaks_links: false }.run(|rank| {
            let hints = Hints::new().with("farwin_atomics", "nic");
            let Ok(mut window) = allocate(&rank.world, 1, &hints) else { return };
            let (mut word, to) = ([1], at(rank.world.team().rank(), 0, 1));
            let origin = buffer(&mut word);
            let add = || Operation::Accumulate { origin, result: Some(origin), to, op: Op::Sum };
            let added = window.lock_all(Assertions::NO_CHECK).and_then(|()| {
                // SAFETY: the word is not touched during the call.
                (0..20).try_for_each(|_| unsafe { window.perform(add()) })
            });
            let outcome = added.and(window.unlock_all()).and(window.free(Afterwards::Kept));
            assert!(outcome.err().is_none_or(|it| it.class() == ErrorClass::ProcAborted));
        })
    });
}

/// Each round's memory is at the same address, under a new key.
#[test]
fn a_detached_key_is_never_used_and_a_range_error_harms_nothing_else() {
    const LEN: usize = 9000;
    for_each_seed(|seed| {
        with_faults(seed, 2, |rank| {
            let (team, mut memory) = (rank.world.team(), vec![0; LEN]);
            let plan = Plan { backing: Backing::Dynamic, disp_unit: 1, hints: &Hints::new() };
            let span = Span { start: memory.as_mut_ptr().cast(), len: 8 * LEN };
            let (mut address, barrier) =
                ([span.start.addr() as u64], || team.run(Schedule::barrier).unwrap());
            // SAFETY: the buffers outlive the calls and the flushes that use them.
            unsafe {
                let mut window = Window::new(&rank.world, Flavor::Dynamic, Ok(plan)).unwrap();
                match team.rank() {
                    0 => drop(
                        rank.world.receive_and_wait(buffer(&mut address), Some(1), None).unwrap(),
                    ),
                    _ => rank
                        .world
                        .send_and_wait(buffer(&mut address), 0, 0, SendMode::Standard)
                        .unwrap(),
                }
                window.lock_all(Assertions::NO_CHECK).unwrap();
                let put = |seed| {
                    let (mut data, to) = (words(seed, LEN), at(1, address[0] as usize, LEN));
                    window
                        .issue(Operation::Put { origin: buffer(&mut data), to, notifies: None })
                        .and(window.flush(1))
                };
                for round in 0..3 {
                    if team.rank() == 1 {
                        window.attach(span).unwrap();
                        barrier();
                        barrier();
                        window.detach(span.start.addr()).unwrap();
                        barrier();
                        barrier();
                        assert!(memory == words(round, LEN));
                    } else {
                        barrier();
                        put(99).and_then(|()| put(round)).unwrap();
                        barrier();
                        barrier();
                        assert_eq!(put(98).unwrap_err().class(), ErrorClass::RmaRange);
                        barrier();
                    }
                }
                window.unlock_all().unwrap();
                window.free(Afterwards::Kept).unwrap();
            }
        })
    });
}
