//! The real engine under seeded schedules, against a sequential model.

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
fn simulate(seed: u64) -> Trace {
    let mut rng = Rng::with_seed(seed);
    let ranks = match rng.u8(..20) {
        0 => rng.usize(25..=64),
        1..5 => rng.usize(9..25),
        _ => rng.usize(2..9),
    };
    let latest = 10u64.pow(rng.u32(3..9));
    let loss =
        (rng.u8(..3) == 0).then(|| (rng.usize(..ranks), Duration::from_nanos(rng.u64(..latest))));
    let programs = [ranks, ranks - 1].map(|size| Program::generate(&mut rng, size));
    let finishers = Arc::new(Mutex::new(Vec::new()));
    let finished = finishers.clone();
    let trace = Scenario { seed, ranks, loss }.run(move |rank| {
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

#[test]
fn a_mixed_workload_agrees_with_the_sequential_model() {
    std::thread::scope(|scope| {
        for half in 0..2 {
            scope.spawn(move || seeds().skip(half).step_by(2).for_each(|seed| _ = simulate(seed)));
        }
    });
}

#[test]
fn a_seed_replays_exactly_and_no_other_does_the_same() {
    let traces = Vec::from_iter((0..20).map(simulate));
    assert_eq!(Vec::from_iter((0..20).map(simulate)), traces);
    assert!(traces.windows(2).all(|pair| pair[0].digest != pair[1].digest));
}

/// Under these seeds a rank's host vanishes while it updates its own window through its adapter.
#[test]
fn a_rank_that_loses_its_link_to_itself_still_finishes() {
    [1391, 2536].into_iter().for_each(|seed| _ = simulate(seed));
}
