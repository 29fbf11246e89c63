//! What a peer that stands still does to others, measured in virtual time.

use std::time::Duration;

use farwin_core::communicator::Schedule;
use farwin_core::window::{Assertions, Completion, Location, Operation};
use farwin_engine::reduce::Op;
use farwin_engine::{ErrorClass, Hints};
use farwin_simulator::Scenario;

use crate::play::{WORD, allocate, buffer};

const STALL: Duration = Duration::from_secs(60);

#[test]
fn a_stalled_target_delays_no_other_and_what_has_not_left_can_be_cancelled() {
    for seed in 0..20 {
        Scenario { seed, ranks: 3, loss: None, breaks_links: false }.run(|rank| {
            let (team, mut words) = (rank.world.team(), vec![1; 3000]);
            let window = allocate(&rank.world, 1, &Hints::new()).unwrap();
            window.lock_all(Assertions::NO_CHECK).unwrap();
            if team.rank() == 1 {
                rank.pause(STALL);
            }
            if team.rank() == 0 {
                let mut draws = words.chunks_mut(1).enumerate().map(|(index, word)| {
                    let target = if index < 2999 { 1 } else { 2 };
                    let to =
                        Location { rank: Some(target), displacement: 0, count: 1, datatype: WORD };
                    let (origin, op) = (buffer(word), Op::Sum);
                    let draw = Operation::Accumulate { origin, result: Some(origin), to, op };
                    // SAFETY: the words outlive the epoch.
                    unsafe { window.submit(draw, Completion::Local) }.unwrap()
                });
                let (before, stalled) = (rank.elapsed(), Vec::from_iter(draws.by_ref().take(2999)));
                assert_eq!(rank.elapsed(), before);
                draws.next().unwrap().wait().unwrap();
                assert!(stalled[0].wait_timeout(Duration::from_secs(1)).is_none());
                assert!(rank.elapsed() < STALL / 10);

                stalled[2000..].iter().for_each(|request| request.cancel());
                assert_eq!(
                    stalled[2000].test().unwrap().unwrap_err().class(),
                    ErrorClass::Cancelled
                );
                window.flush(1).unwrap();
                assert!(words[..2000].iter().copied().eq(0..2000));
                assert!(words[2000..2999].iter().all(|&word| word == 1));
            }
            window.unlock_all().unwrap();
            team.run(Schedule::barrier).unwrap();
        });
    }
}

#[test]
fn a_timeout_names_its_rank_and_window_and_frees_the_buffer() {
    for seed in 0..20 {
        Scenario { seed, ranks: 2, loss: None, breaks_links: false }.run(|rank| {
            let window =
                allocate(&rank.world, 1, &Hints::new().with("farwin_timeout", "5")).unwrap();
            if rank.world.team().rank() == 1 {
                return rank.pause(STALL);
            }
            window.lock_all(Assertions::NO_CHECK).unwrap();
            let (mut word, op) = ([1], Op::Sum);
            let to = Location { rank: Some(1), displacement: 0, count: 1, datatype: WORD };
            let origin = buffer(&mut word);
            let draw = Operation::Accumulate { origin, result: Some(origin), to, op };
            // SAFETY: the word is not touched during the call.
            let error = unsafe { window.perform(draw) }.unwrap_err();
            let fields = (error.class(), error.rank(), error.window());
            assert_eq!(fields, (ErrorClass::Timeout, Some(1), Some(window.id())));
            assert_eq!(rank.elapsed().as_secs(), 5);
            rank.pause(2 * STALL);
            assert_eq!(word, [1]);
        });
    }
}
