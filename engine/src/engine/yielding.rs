//! Whether a waiting thread should yield its core or sleep.
//!
//! A yield to a thread that computes costs a whole time slice, and nothing that arrives meanwhile ends
//! it. A sleeper gets the core back as soon as it is woken. So once yields prove long, waits sleep.

use std::time::{Duration, Instant};

/// A thread that only waits gives the core back far sooner, and a time slice is no shorter.
const LONG: Duration = Duration::from_micros(700);
/// Where ranks outnumber cores, a yield also lasts for the turns of those that are only communicating.
const LONG_IN_A_CROWD: Duration = Duration::from_micros(2500);
/// One long yield may be chance. Another within this time is not.
const RECENT: Duration = Duration::from_millis(20);
/// Waits sleep for twice as long as the yield took, and that doubles for as long as the next try is long
/// too. So a passing load is soon forgotten, and beside a lasting one the tries take this small a share.
const GREATEST_FACTOR: u32 = 64;
const LONGEST_RESPITE: Duration = Duration::from_millis(500);
/// Two looks at the clock can cost as much as a yield, so after this many short ones in a row only
/// one in as many is timed.
const SAMPLE: u32 = 32;

#[derive(Default)]
pub struct Yields {
    /// How many there have been since the last long one.
    short: u32,
    last_long: Option<Instant>,
    shunned_until: Option<Instant>,
    /// Of the last respite, or 0 if yields have been short since.
    factor: u32,
}

impl Yields {
    /// Counts the next yield if it need not be timed, and says whether that is so.
    #[inline]
    pub fn skips_timing(&mut self) -> bool {
        let is_trusted = self.short > SAMPLE && !self.short.is_multiple_of(SAMPLE);
        self.short = self.short.wrapping_add(is_trusted.into());
        is_trusted
    }

    pub fn are_shunned(&self, now: Instant) -> bool {
        self.shunned_until.is_some_and(|until| now < until)
    }

    pub fn note(&mut self, start: Instant, end: Instant, is_crowded: bool) {
        let took = end - start;
        if took < if is_crowded { LONG_IN_A_CROWD } else { LONG } {
            self.short += 1;
            return;
        }
        let last = self.last_long.replace(end).max(self.shunned_until);
        let is_repeated = last.is_some_and(|last| start < last + RECENT);
        self.factor = if is_repeated { (2 * self.factor).clamp(2, GREATEST_FACTOR) } else { 0 };
        (self.short, self.shunned_until) =
            (0, Some(end + (took * self.factor).min(LONGEST_RESPITE)));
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
            yields.note(at(start), at(end), false);
            assert!(!yields.are_shunned(at(end)));
        }
        yields.note(at(105), at(108), false);
        assert!(yields.are_shunned(at(113)) && !yields.are_shunned(at(114)));
    }

    #[test]
    fn a_lasting_load_takes_few_tries_and_a_crowd_that_only_communicates_is_no_load() {
        let tries_in_ten_seconds = |took, is_crowded| {
            let (mut yields, zero, mut tries) = (Yields::default(), Instant::now(), 0);
            for start in (0..10_000 / took).map(|step| zero + Duration::from_millis(step * took)) {
                if !yields.are_shunned(start) {
                    yields.note(start, start + Duration::from_millis(took), is_crowded);
                    tries += 1;
                }
            }
            tries
        };
        assert!(tries_in_ten_seconds(4, true) < 50 && tries_in_ten_seconds(1, false) < 200);
        assert_eq!(tries_in_ten_seconds(1, true), 10_000);
    }

    #[test]
    fn few_yields_are_timed_until_one_is_long() {
        let (mut yields, now) = (Yields::default(), Instant::now());
        let count_timed = |yields: &mut Yields, count| {
            let is_timed =
                |_: &u32| (!yields.skips_timing()).then(|| yields.note(now, now, false)).is_some();
            (0..count).filter(is_timed).count()
        };
        assert_eq!(count_timed(&mut yields, 10 * SAMPLE), SAMPLE as usize + 9);
        yields.note(now, now + LONG, false);
        assert_eq!(count_timed(&mut yields, SAMPLE), SAMPLE as usize);
    }
}
