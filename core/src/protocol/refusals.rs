//! What a target has refused, until the right call has reported it.

use std::collections::VecDeque;

use crate::{Error, Result};

/// Beyond this many, the oldest is forgotten. A completion still reports a later one.
const KEPT: usize = 1024;

#[derive(Default)]
pub(crate) struct Refusals(VecDeque<Refused>);

struct Refused {
    /// The number of the answer that it stands for, if its request expected one.
    answer: Option<u64>,
    error: Error,
    is_reported: bool,
}

impl Refusals {
    pub fn add(&mut self, answer: Option<u64>, error: Error) {
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back(Refused { answer, error, is_reported: false });
    }

    /// For a call that completes all accesses: the first refusal that no call has reported.
    #[inline]
    pub fn report_any(&mut self) -> Result<()> {
        Self::report(self.0.iter_mut().filter(|refused| !refused.is_reported))
    }

    /// For one access, which was due the answers after `after` and up to `last`.
    pub fn report_own(&mut self, after: u64, last: u64) -> Result<()> {
        let is_own = |answer| after < answer && answer <= last;
        Self::report(self.0.iter_mut().filter(|refused| refused.answer.is_some_and(is_own)))
    }

    #[inline]
    fn report<'a>(all: impl Iterator<Item = &'a mut Refused>) -> Result<()> {
        let mut first = None;
        for refused in all {
            refused.is_reported = true;
            first.get_or_insert_with(|| refused.error.clone());
        }
        first.map_or(Ok(()), Err)
    }
}
