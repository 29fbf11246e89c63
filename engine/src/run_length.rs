//! A list with a value for each rank, in which what consecutive ranks have in common is kept once.

use std::ops::Index;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunLength<T> {
    /// Each value, after the position at which its run ends.
    runs: Vec<(usize, T)>,
}

impl<T> Default for RunLength<T> {
    fn default() -> Self {
        Self { runs: Vec::new() }
    }
}

impl<T> RunLength<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.runs.last().map_or(0, |&(end, _)| end)
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    #[inline]
    pub fn get(&self, position: usize) -> Option<&T> {
        let run = self.runs.partition_point(|&(end, _)| end <= position);
        self.runs.get(run).map(|(_, value)| value)
    }

    /// Each run's positions, and its value.
    pub fn runs(&self) -> impl Iterator<Item = (std::ops::Range<usize>, &T)> {
        self.runs
            .iter()
            .scan(0, |start, (end, value)| Some((std::mem::replace(start, *end)..*end, value)))
    }

    /// Each position's value.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.runs().flat_map(|(run, value)| run.map(move |_| value))
    }

    /// The first position whose value is wanted, and that value.
    pub fn find(&self, is_wanted: impl Fn(&T) -> bool) -> Option<(usize, &T)> {
        self.runs().find(|(_, value)| is_wanted(value)).map(|(run, value)| (run.start, value))
    }
}

impl<T: PartialEq> RunLength<T> {
    /// Appends `count` copies of `value`.
    pub fn push(&mut self, value: T, count: usize) {
        let end = self.len() + count;
        match self.runs.last_mut() {
            _ if count == 0 => {}
            Some((last_end, last)) if *last == value => *last_end = end,
            _ => self.runs.push((end, value)),
        }
    }
}

impl<T> Index<usize> for RunLength<T> {
    type Output = T;

    #[inline]
    fn index(&self, position: usize) -> &T {
        self.get(position).expect("the position is within the list")
    }
}

impl<T: PartialEq> FromIterator<T> for RunLength<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut list = Self::default();
        values.into_iter().for_each(|value| list.push(value, 1));
        list
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_as_the_list_that_it_was_made_of() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut compact, mut plain) = (RunLength::default(), Vec::new());
            for _ in 0..rng.usize(..20) {
                let (value, count) = (rng.u8(..3), rng.usize(..4));
                compact.push(value, count);
                plain.extend([value].repeat(count));
            }
            assert!((0..=plain.len()).all(|at| compact.get(at) == plain.get(at)), "seed {seed}");
            assert_eq!(compact.runs().count(), plain.chunk_by(u8::eq).count(), "seed {seed}");
            let first = compact.find(|&value| value == 2).map(|(position, _)| position);
            assert_eq!(first, plain.iter().position(|&value| value == 2), "seed {seed}");
        }
    }
}
