//! The receives that await a message, or the messages that await a receive, oldest first.
//!
//! As a rule the match is near the front, and a scan finds it soonest. A scan that runs long files every
//! entry under its patterns, so that matching thousands out of order does not take quadratic time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Pattern;

/// Filing an entry costs about as much as passing over this many.
const LONGEST_SCAN: usize = 128;
/// So few go back to be scanned, or one that waits for long would have every later match search the index.
const FEWEST_FILED: usize = LONGEST_SCAN / 8;

/// A receive has its own pattern, and a message has all those that it fits. Two match if they share one.
pub trait Entry {
    fn patterns(&self) -> impl IntoIterator<Item = Pattern>;
}

pub struct Queue<T> {
    /// By their numbers. Each is older than any that is `recent`.
    filed: BTreeMap<u64, T>,
    index: BTreeSet<(Pattern, u64)>,
    recent: VecDeque<T>,
}

#[derive(Clone, Copy)]
enum Place {
    Filed(u64),
    Recent(usize),
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { filed: BTreeMap::new(), index: BTreeSet::new(), recent: VecDeque::new() }
    }
}

impl<T: Entry> Queue<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.filed.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, entry: T) {
        self.recent.push_back(entry);
    }

    /// Takes the oldest entry if that is quickly done, and it `matches`.
    #[inline(always)]
    pub fn take_front(&mut self, matches: impl FnOnce(&T) -> bool) -> Option<T> {
        self.recent.pop_front_if(|entry| self.filed.is_empty() && matches(entry))
    }

    /// The oldest entry that shares a pattern with `other`, which is what `matches` says of it.
    pub fn find(&mut self, other: &impl Entry, matches: impl Fn(&T) -> bool) -> Option<&T> {
        match self.search(other, matches)? {
            Place::Filed(number) => self.filed.get(&number),
            Place::Recent(position) => self.recent.get(position),
        }
    }

    /// Takes what [`find`](Self::find) gives.
    pub fn take(&mut self, other: &impl Entry, matches: impl Fn(&T) -> bool) -> Option<T> {
        self.search(other, matches).and_then(|place| self.remove(place))
    }

    /// Takes the one entry that `is_it`.
    pub fn take_one(&mut self, is_it: impl Fn(&T) -> bool) -> Option<T> {
        let filed = self.filed.iter().map(|(&number, entry)| (Place::Filed(number), entry));
        let recent = self.recent.iter().enumerate().map(|(at, entry)| (Place::Recent(at), entry));
        let (place, _) = inward(filed.chain(recent)).find(|(_, entry)| is_it(entry))?;
        self.remove(place)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.filed.values().chain(&self.recent)
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&T) -> bool) {
        for (number, entry) in self.filed.extract_if(.., |_, entry| !is_kept(entry)) {
            unfile(&mut self.index, number, &entry);
        }
        self.recent.retain(is_kept);
    }

    fn search(&mut self, other: &impl Entry, matches: impl Fn(&T) -> bool) -> Option<Place> {
        let scan = || self.recent.iter().take(LONGEST_SCAN).position(matches).map(Place::Recent);
        let found = self.look_up(other).or_else(scan);
        if found.is_some() || self.recent.len() <= LONGEST_SCAN {
            return found;
        }
        let first = self.filed.last_key_value().map_or(0, |(last, _)| last + 1);
        for (number, entry) in (first..).zip(self.recent.drain(..)) {
            self.index.extend(entry.patterns().into_iter().map(|pattern| (pattern, number)));
            self.filed.insert(number, entry);
        }
        self.look_up(other)
    }

    fn look_up(&self, other: &impl Entry) -> Option<Place> {
        if self.filed.is_empty() {
            return None;
        }
        let oldest = |pattern| Some(self.index.range((pattern, 0)..=(pattern, u64::MAX)).next()?.1);
        other.patterns().into_iter().filter_map(oldest).min().map(Place::Filed)
    }

    fn remove(&mut self, place: Place) -> Option<T> {
        match place {
            Place::Filed(number) => {
                let entry = self.filed.remove(&number)?;
                unfile(&mut self.index, number, &entry);
                if self.filed.len() <= FEWEST_FILED {
                    self.index.clear();
                    std::mem::take(&mut self.filed)
                        .into_values()
                        .rev()
                        .for_each(|it| self.recent.push_front(it));
                }
                Some(entry)
            }
            Place::Recent(position) => self.recent.remove(position),
        }
    }
}

fn unfile(index: &mut BTreeSet<(Pattern, u64)>, number: u64, entry: &impl Entry) {
    for pattern in entry.patterns() {
        index.remove(&(pattern, number));
    }
}

/// From both ends by turns, since programs cancel many requests in their order or in the reverse.
pub fn inward<I: DoubleEndedIterator>(mut items: I) -> impl Iterator<Item = I::Item> {
    (0..).map_while(
        move |step: usize| if step.is_multiple_of(2) { items.next() } else { items.next_back() },
    )
}

#[cfg(test)]
mod tests {
    use super::super::Envelope;
    use super::*;
    use crate::{Context, Peer};

    impl<T: Entry> Entry for (usize, T) {
        fn patterns(&self) -> impl IntoIterator<Item = Pattern> {
            self.1.patterns()
        }
    }

    fn envelope(rng: &mut fastrand::Rng) -> Envelope {
        let context = Context { communicator: rng.u64(..2), lane: 0 };
        Envelope { context, source: Peer(rng.u32(..4)), tag: rng.i32(0..40), len: 0 }
    }

    fn pattern(rng: &mut fastrand::Rng) -> Pattern {
        let Envelope { context, source, tag, .. } = envelope(rng);
        Pattern {
            context,
            source: (rng.u8(..8) > 0).then_some(source),
            tag: (rng.u8(..40) > 0).then_some(tag),
        }
    }

    fn acts_as_a_list<T: Entry + Copy, O: Entry>(
        entry: fn(&mut fastrand::Rng) -> T,
        other: fn(&mut fastrand::Rng) -> O,
        matches: fn(&T, &O) -> bool,
    ) {
        let (rng, mut queue, mut list) =
            (&mut fastrand::Rng::with_seed(0), Queue::default(), Vec::new());
        let mut most_filed = 0;
        for step in 0..40_000 {
            // It fills and empties by turns.
            if rng.u8(..10) < [8, 1][step / 1000 % 2] {
                list.push((step, entry(rng)));
                queue.push(list[list.len() - 1]);
            } else if rng.u8(..10) == 0 && !list.is_empty() {
                let (id, _) = list.remove(rng.usize(..list.len()));
                match rng.bool() {
                    true => assert!(queue.take_one(|it| it.0 == id).is_some()),
                    false => queue.retain(|it| it.0 != id),
                }
            } else {
                let other = other(rng);
                let fits = |it: &(usize, T)| matches(&it.1, &other);
                let expected = list.iter().position(fits).map(|at| list.remove(at).0);
                assert_eq!(queue.find(&other, fits).map(|it| it.0), expected);
                let taken = queue.take_front(fits).or_else(|| queue.take(&other, fits));
                assert_eq!(taken.map(|it| it.0), expected);
            }
            most_filed = most_filed.max(queue.filed.len());
        }
        assert!(
            most_filed > LONGEST_SCAN && queue.iter().map(|it| it.0).eq(list.iter().map(|it| it.0))
        );
        queue.retain(|_| false);
        assert!(queue.is_empty() && queue.index.is_empty());
    }

    #[test]
    fn the_oldest_match_is_taken_whether_or_not_it_was_filed() {
        acts_as_a_list(pattern, envelope, |pattern, envelope| pattern.matches(envelope));
        acts_as_a_list(envelope, pattern, |envelope, pattern| pattern.matches(envelope));
    }
}
