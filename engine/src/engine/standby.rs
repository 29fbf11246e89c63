//! How often the background thread looks whether the program has left progress alone.
//!
//! Each look takes a processor and its caches from some rank. So the looks thin out while a program
//! does little but post and wait, slowly enough that a later takeover is late by an eighth of that time.

use std::time::Duration;

/// The background thread takes over once the program has made no call for this long.
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(8);

pub(super) struct Standby {
    /// Until the next look.
    pub nap: Duration,
    earned: Duration,
}

impl Standby {
    pub const EAGER: Self = Self { nap: SHORTEST, earned: SHORTEST };

    /// Notes a look that found the program making calls, and perhaps in the middle of one.
    pub fn note_calls(&mut self, is_in_one: bool) {
        let step = self.earned / 8;
        let earned = if is_in_one { self.earned + step } else { self.earned - step };
        self.earned = earned.clamp(SHORTEST, LONGEST);
        self.nap = if is_in_one { self.earned } else { SHORTEST };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nap_grows_by_an_eighth_of_the_time_spent_waiting_and_ends_with_it() {
        let (mut standby, mut waited) = (Standby::EAGER, Duration::ZERO);
        for _ in 0..100 {
            waited += standby.nap;
            standby.note_calls(true);
            assert!(standby.nap <= SHORTEST + waited / 8);
        }
        assert_eq!(standby.nap, LONGEST);
        standby.note_calls(false);
        assert_eq!(standby.nap, SHORTEST);
    }
}
