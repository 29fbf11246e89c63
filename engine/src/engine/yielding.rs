//! Whether a waiting thread should yield its core or sleep.
//!
//! A yield to a thread that computes costs a whole time slice, and nothing that arrives meanwhile ends
//! it. A sleeper gets the core back as soon as it is woken. So once yields prove long, waits sleep.

use std::time::{Duration, Instant};

/// A thread that only waits gives the core back far sooner, and a time slice is no shorter.
const LONG: Duration = Duration::from_micros(700);
/// One long yield may be chance. Another within this time is not.
const RECENT: Duration = Duration::from_millis(20);
/// Waits sleep for this many times as long as the yield took, which bounds the cost of trying again.
const RESPITE: u32 = 64;
const LONGEST_RESPITE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Yields {
    last_long: Option<Instant>,
    shunned_until: Option<Instant>,
}

impl Yields {
    pub fn are_shunned(&self, now: Instant) -> bool {
        self.shunned_until.is_some_and(|until| now < until)
    }

    pub fn note(&mut self, start: Instant, end: Instant) {
        let took = end - start;
        if took >= LONG && self.last_long.replace(end).is_some_and(|last| start < last + RECENT) {
            self.shunned_until = Some(end + (took * RESPITE).min(LONGEST_RESPITE));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_yields_in_quick_succession_are_shunned_and_only_for_a_while() {
        let (mut yields, zero) = (Yields::default(), Instant::now());
        let at = |milliseconds| zero + Duration::from_millis(milliseconds);
        for (start, end) in [(0, 0), (1, 1), (2, 5), (100, 103), (104, 104)] {
            yields.note(at(start), at(end));
            assert!(!yields.are_shunned(at(end)));
        }
        yields.note(at(105), at(108));
        assert!(yields.are_shunned(at(200)) && !yields.are_shunned(at(400)));
    }
}
