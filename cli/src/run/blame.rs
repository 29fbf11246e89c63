//! Finds the rank that failed first.
//!
//! The order of exits can mislead: a rank's connections close before its process has ended, and
//! a peer that notices may exit sooner. So a rank that was gone from the job before the first
//! failed exit is given a moment to show whether it has failed too.

use std::process::ExitStatus;
use std::time::Duration;

use farwin_server::Departure;

/// A lost rank is almost surely dying, but may be writing a core file or a backtrace.
const PATIENCE_IF_LOST: Duration = Duration::from_secs(1);
/// A rank that said goodbye may be returning an error, but more likely it just has other work.
const PATIENCE_IF_LEFT: Duration = Duration::from_millis(200);

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Culprit(u32),
    /// Ask again after another exit, or when this long has passed since the first failed one.
    Undecided(Duration),
}

/// `exits` holds the status of each rank that has one. `waited` counts from the exit of
/// `first_failed`.
pub fn judge(
    first_failed: u32,
    departures: &[(u32, Departure)],
    exits: &[Option<ExitStatus>],
    waited: Duration,
) -> Verdict {
    for &(rank, departure) in departures.iter().take_while(|(rank, _)| *rank != first_failed) {
        let patience = match departure {
            Departure::Lost | Departure::Expelled | Departure::Aborted(_) => PATIENCE_IF_LOST,
            Departure::Left => PATIENCE_IF_LEFT,
        };
        match exits.get(rank as usize) {
            Some(Some(status)) if !status.success() => return Verdict::Culprit(rank),
            Some(None) if waited < patience => return Verdict::Undecided(patience),
            Some(None) if departure == Departure::Expelled => return Verdict::Culprit(rank),
            _ => {}
        }
    }
    Verdict::Culprit(first_failed)
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    /// Rank 0 was the first to exit with a failure, and rank 1 has exited with `code`, or not.
    fn verdict(departures: &[(u32, Departure)], code: Option<i32>, waited: Duration) -> Verdict {
        let exits = [Some(1), code].map(|code| code.map(|code| ExitStatus::from_raw(code << 8)));
        judge(0, departures, &exits, waited)
    }

    const LOST_FIRST: [(u32, Departure); 2] = [(1, Departure::Lost), (0, Departure::Lost)];

    #[test]
    fn a_rank_that_was_gone_earlier_is_blamed_only_if_it_fails_too() {
        assert_eq!(verdict(&LOST_FIRST, Some(3), Duration::ZERO), Verdict::Culprit(1));
        assert_eq!(verdict(&LOST_FIRST, Some(0), Duration::ZERO), Verdict::Culprit(0));
    }

    #[test]
    fn a_rank_that_was_gone_earlier_is_awaited_for_a_bounded_time() {
        assert_eq!(
            verdict(&LOST_FIRST, None, Duration::ZERO),
            Verdict::Undecided(PATIENCE_IF_LOST)
        );
        assert_eq!(verdict(&LOST_FIRST, None, PATIENCE_IF_LOST), Verdict::Culprit(0));
        assert_eq!(verdict(&[(1, Departure::Left)], None, PATIENCE_IF_LEFT), Verdict::Culprit(0));
    }

    #[test]
    fn a_rank_that_was_gone_later_is_never_blamed() {
        let departures = [(0, Departure::Lost), (1, Departure::Lost)];
        assert_eq!(verdict(&departures, Some(3), Duration::ZERO), Verdict::Culprit(0));
    }
}
