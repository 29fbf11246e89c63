//! The real engine under seeded schedules, against a sequential model.

mod healing;
mod leases;
mod model;
mod play;
mod stalls;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use farwin_engine::ErrorClass;
use farwin_simulator::{Scenario, Trace};
use fastrand::Rng;
use parking_lot::Mutex;

use self::model::Program;

/// Every rank plays a program, and the survivors of a loss play another.
fn simulate(seed: u64, breaks_links: bool) -> Trace {
    let mut rng = Rng::with_seed(seed);
    let ranks = match rng.u8(..20) {
        0 => rng.usize(25..=64),
        1..5 => rng.usize(9..25),
        _ => rng.usize(2..9),
    };
    let latest = 10u64.pow(rng.u32(3..9));
    let loss =
        (rng.u8(..3) == 0).then(|| (rng.usize(..ranks), Duration::from_nanos(rng.u64(..latest))));
    let mut programs = [ranks, ranks - 1].map(|size| Program::generate(&mut rng, size));
    // A device's atomic may fail in a break, which has a test of its own.
    programs.iter_mut().for_each(|program| program.has_nic_atomics &= !breaks_links);
    let finishers = Arc::new(Mutex::new(Vec::new()));
    let finished = finishers.clone();
    let trace = Scenario { seed, ranks, loss, breaks_links }.run(move |rank| {
        let mut survivors = None;
        for program in &programs {
            let communicator = survivors.as_ref().unwrap_or(&rank.world);
            let outcome = play::play(rank, communicator, program);
            let left = communicator.survivors();
            if rank.is_lost() {
                return;
            }
            let (left, size) = (left.unwrap(), communicator.team().group().size());
            if left.team().group().size() == size {
                outcome.unwrap();
                return finished.lock().push(size);
            }
            if let Err(error) = outcome {
                assert!(
                    error.class() == ErrorClass::ProcAborted && error.rank().is_some(),
                    "{error:?}"
                );
            }
            survivors = Some(left);
        }
        panic!("a second rank was lost");
    });
    let finishers = finishers.lock();
    assert!(finishers.len() >= ranks - usize::from(loss.is_some()), "seed {seed}");
    assert!(finishers.iter().all(|&size| size == finishers[0]), "seed {seed}");
    trace
}

/// `SIMULATION_SEEDS` gives others, as `FIRST..END`.
fn seeds() -> Range<u64> {
    let Ok(asked) = std::env::var("SIMULATION_SEEDS") else { return 0..300 };
    let (first, end) = asked.split_once("..").expect("seeds are given as FIRST..END");
    first.trim().parse().unwrap()..end.trim().parse().unwrap()
}

/// Gives how many faults the links have had in all.
fn for_each_seed(run: fn(u64) -> Trace) -> u32 {
    std::thread::scope(|scope| {
        let half = |half| {
            scope.spawn(move || seeds().skip(half).step_by(2).map(|it| run(it).faults).sum::<u32>())
        };
        [0, 1].map(half).into_iter().map(|faults| faults.join().unwrap()).sum()
    })
}

#[test]
fn a_mixed_workload_agrees_with_the_sequential_model() {
    for_each_seed(|seed| simulate(seed, false));
}

#[test]
fn a_mixed_workload_is_exact_while_links_are_reset_cut_and_held_up() {
    let faults = for_each_seed(|seed| simulate(seed, true));
    assert!(seeds().count() < 100 || faults as usize > seeds().count(), "{faults}");
}

#[test]
fn an_atomic_whose_target_ends_fails_with_that_and_not_with_the_break() {
    simulate(863, false);
}

#[test]
fn a_rank_that_vanishes_takes_no_stranger_with_it() {
    for seed in [4237, 8190] {
        simulate(seed, true);
    }
}

#[test]
fn a_seed_replays_exactly_and_no_other_does_the_same() {
    let traces = Vec::from_iter((0..20).map(|seed| simulate(seed, seed % 2 == 1)));
    assert_eq!(Vec::from_iter((0..20).map(|seed| simulate(seed, seed % 2 == 1))), traces);
    assert!(traces.windows(2).all(|pair| pair[0].digest != pair[1].digest));
}
