//! Lock-all on windows that are large enough for a read lease, against writers, faults and a loss.

use std::sync::Arc;
use std::time::Duration;

use farwin_core::communicator::Schedule;
use farwin_core::window::{Afterwards, Assertions, Window};
use farwin_engine::control::LockKind::Exclusive;
use farwin_engine::{ErrorClass, Hints, Result};
use farwin_simulator::{Rank, Scenario};
use fastrand::Rng;
use parking_lot::Mutex;

use crate::play::allocate;
use crate::seeds;

const NONE: Assertions = Assertions::NONE;

/// Who has which ranks locked, as seen from outside the job.
#[derive(Default)]
struct Oracle {
    readers: Vec<usize>,
    /// Each with its target.
    writers: Vec<(usize, usize)>,
}

struct Player<'a> {
    rank: &'a Rank,
    window: &'a Window,
    oracle: &'a Mutex<Oracle>,
    /// Its host may vanish in mid-epoch, so the oracle leaves it out.
    doomed: Option<usize>,
    rng: Rng,
}

impl Player<'_> {
    fn is_watched(&self) -> bool {
        self.doomed != Some(self.window.rank())
    }

    fn dawdle(&mut self) {
        self.rank.pause(Duration::from_micros(10u64.pow(self.rng.u32(..4))));
    }

    fn read(&mut self) -> Result<()> {
        let me = self.window.rank();
        self.window.lock_all(NONE)?;
        // The last lock may only have been asked for.
        let flushed = self.window.flush(self.window.group().size() - 1);
        if flushed.is_ok() && self.is_watched() {
            let oracle = &mut *self.oracle.lock();
            assert_eq!(oracle.writers, [], "rank {me} reads");
            oracle.readers.push(me);
        }
        self.dawdle();
        self.oracle.lock().readers.retain(|&reader| reader != me);
        self.window.unlock_all().and(flushed)
    }

    /// Holds all of `targets` at once.
    fn write(&mut self, targets: &[usize]) -> Result<()> {
        let (me, [target, rest @ ..]) = (self.window.rank(), targets) else { return Ok(()) };
        self.window.lock(*target, Exclusive, NONE)?;
        let written = self.window.flush(*target).and_then(|()| {
            if self.is_watched() && self.doomed != Some(*target) {
                let oracle = &mut *self.oracle.lock();
                assert_eq!(oracle.readers, [], "rank {me} writes to rank {target}");
                assert!(oracle.writers.iter().all(|(_, locked)| locked != target));
                oracle.writers.push((me, *target));
            }
            self.dawdle();
            self.write(rest)
        });
        self.oracle.lock().writers.retain(|&writer| writer != (me, *target));
        self.window.unlock(*target).and(written)
    }
}

fn contend(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (ranks, writes_in_ten) = (rng.usize(9..20), rng.u8(..5));
    let latest = 10u64.pow(rng.u32(5..8));
    let loss = rng.bool().then(|| (rng.usize(..ranks), Duration::from_nanos(rng.u64(..latest))));
    let (oracle, doomed) = (Arc::<Mutex<Oracle>>::default(), loss.map(|(rank, _)| rank));
    Scenario { seed, ranks, loss, breaks_links: rng.u8(..4) == 0 }.run(move |rank| {
        let Ok(mut window) = allocate(&rank.world, 1, &Hints::new()) else {
            return assert!(loss.is_some());
        };
        let rng = Rng::with_seed(seed << 8 | window.rank() as u64);
        let mut player = Player { rank, window: &window, oracle: &oracle, doomed, rng };
        for _ in 0..4 {
            let mut targets = player.rng.choose_multiple(0..ranks, 2);
            targets.sort();
            let is_writing = player.rng.u8(..10) < writes_in_ten;
            let outcome = if is_writing { player.write(&targets) } else { player.read() };
            if let (Err(error), false) = (outcome, rank.is_lost()) {
                assert!(loss.is_some() && error.class() == ErrorClass::ProcAborted, "{error:?}");
            }
            player.dawdle();
        }
        // Whatever has happened, the lease is given back. The first try may bring a lost writer's warning.
        let own = [window.rank()];
        assert!(
            player.write(&own).or_else(|_| player.write(&own)).is_ok()
                || loss.is_some() && rank.is_lost()
        );
        assert!(window.free(Afterwards::Kept).is_ok() || loss.is_some());
    });
}

#[test]
fn lock_all_excludes_writers_and_all_finish_whoever_is_lost() {
    seeds().step_by(3).for_each(contend);
}

#[test]
fn a_second_lock_all_sends_nothing() {
    let messages = |rounds| {
        let scenario = Scenario { seed: 0, ranks: 40, loss: None, breaks_links: false };
        let trace = scenario.run(move |rank| {
            let window = allocate(&rank.world, 1, &Hints::new()).unwrap();
            for round in 0..rounds {
                let before = rank.elapsed();
                window.lock_all(NONE).and_then(|()| window.unlock_all()).unwrap();
                assert!(round == 0 || rank.elapsed() == before);
            }
        });
        assert!(trace.most_links <= 12, "{trace:?}");
        trace.messages
    };
    assert_eq!(messages(1), messages(5));
}

#[test]
fn a_writer_that_gives_up_holds_up_no_later_lock_all() {
    for seed in 0..10 {
        Scenario { seed, ranks: 12, loss: None, breaks_links: false }.run(|rank| {
            let barrier = || rank.world.team().run(Schedule::barrier).unwrap();
            let window = allocate(&rank.world, 1, &Hints::new()).unwrap();
            let me = window.rank();
            if me == 5 {
                window.lock_all(NONE).unwrap();
            }
            barrier();
            if me == 3 {
                window.set_timeout(Some(Duration::from_secs(2)));
                let error = window.lock(3, Exclusive, NONE).unwrap_err();
                assert!(error.to_string().contains("a rank has all ranks locked"), "{error}");
                assert_eq!(error.class(), ErrorClass::Timeout);
            }
            barrier();
            if me != 5 {
                window.set_timeout(Some(Duration::from_millis(200)));
                window.lock_all(NONE).unwrap();
            }
            barrier();
            window.unlock_all().unwrap();
        });
    }
}
