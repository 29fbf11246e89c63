//! The messages that a peer has not acknowledged, which are sent again after a break.
//!
//! Those that are sent together form a *batch*, in which each follows its length. It is batches that are
//! numbered, posted and acknowledged, so a burst of small messages pays for that once.

use std::collections::VecDeque;

use crate::thresholds::JOURNAL;
use crate::transport::Span;
use crate::wire::MAX_MESSAGE;

const FIRST_SEGMENT: usize = 1 << 10;
const LARGEST_SEGMENT: usize = 2 * MAX_MESSAGE;

/// The size of a message's length.
pub const PREFIX: usize = size_of::<u16>();

/// Batches are numbered from 0. Their bytes never move, so a rail may send them in place.
#[derive(Default)]
pub struct Journal {
    batches: VecDeque<Batch>,
    /// The one that may still grow. It lies at the end of the last segment, and has no number yet.
    open: Option<Batch>,
    segments: VecDeque<Segment>,
    emptied: Spare,
    /// The number of the oldest that is kept.
    first: u64,
    cost: usize,
}

/// Empty segments of the largest size. A rank's journals share them, so that bursts to one peer after
/// another need the memory of only one.
#[derive(Default)]
pub struct Spare(Vec<Vec<u8>>);

struct Batch {
    bytes: Span,
    cost: usize,
}

struct Segment {
    bytes: Vec<u8>,
    used: usize,
    /// The number after that of its last batch.
    end: u64,
}

/// What a message of `len` bytes counts for. Short ones count for more than they take, since a few
/// thousand of them keep any link busy.
#[inline]
pub fn cost(len: usize) -> usize {
    len + 256
}

/// The first message of a batch, and the rest of that, unless it is malformed.
#[inline]
pub fn split_first(batch: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = batch.split_first_chunk::<PREFIX>()?;
    rest.split_at_checked(u16::from_le_bytes(*len).into()).filter(|(first, _)| !first.is_empty())
}

impl Journal {
    /// How many batches have ever been closed.
    #[inline]
    pub fn end(&self) -> u64 {
        self.first + self.batches.len() as u64
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.cost < JOURNAL
    }

    #[inline]
    pub fn get(&self, number: u64) -> Span {
        self.batches[(number - self.first) as usize].bytes
    }

    /// The bytes in the open batch.
    #[inline]
    pub fn open_len(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.bytes.len)
    }

    /// Whether the last segment has room for a message of `len` bytes.
    #[inline]
    pub fn can_adjoin(&self, len: usize) -> bool {
        self.segments.back().is_some_and(|last| last.used + PREFIX + len <= last.bytes.len())
    }

    /// Adds to the open batch, of which there is none unless the message [can adjoin](Self::can_adjoin).
    #[inline]
    pub fn append(&mut self, len: usize, fill: &mut dyn FnMut(&mut [u8]), spare: &mut Spare) {
        if !self.can_adjoin(len) {
            self.add_segment(PREFIX + len, spare);
        }
        let end = self.end() + 1;
        let segment = self.segments.back_mut().expect("there is one");
        let start = segment.bytes.as_mut_ptr().wrapping_add(segment.used);
        // SAFETY: the bytes lie in the segment, and no batch has them. A slice of the whole would
        // take the earlier ones from the rail.
        let (prefix, message) =
            unsafe { std::slice::from_raw_parts_mut(start, PREFIX + len) }.split_at_mut(PREFIX);
        prefix.copy_from_slice(&(len as u16).to_le_bytes());
        fill(message);
        (segment.used, segment.end) = (segment.used + PREFIX + len, end);
        let open = self.open.get_or_insert(Batch { bytes: Span { start, len: 0 }, cost: 0 });
        open.bytes.len += PREFIX + len;
        open.cost += cost(len);
        self.cost += cost(len);
    }

    /// Gives the open batch its number, and says whether there was one.
    #[inline]
    pub fn close(&mut self) -> bool {
        self.open.take().map(|open| self.batches.push_back(open)).is_some()
    }

    /// Forgets the batches before `end`.
    #[inline]
    pub fn release(&mut self, end: u64) {
        while self.first < end {
            self.cost -= self.batches.pop_front().map_or(0, |batch| batch.cost);
            self.first += 1;
        }
        while self.segments.len() > 1
            && let Some(segment) = self.segments.pop_front_if(|it| it.end <= end)
        {
            self.emptied.0.extend(Some(segment.bytes).filter(|it| it.len() == LARGEST_SEGMENT));
        }
        if let Some(only) = self.segments.front_mut().filter(|_| self.cost == 0) {
            only.used = 0;
        }
    }

    #[inline]
    pub fn give_up_emptied(&mut self, spare: &mut Spare) {
        if !self.emptied.0.is_empty() {
            spare.0.append(&mut self.emptied.0);
        }
    }

    /// Gives back the memory that a burst has left behind.
    pub fn trim(&mut self) {
        self.emptied = Spare::default();
        if self.cost == 0 {
            self.segments.retain(|segment| segment.bytes.len() == FIRST_SEGMENT);
            self.batches.shrink_to(64);
        }
    }

    #[cold]
    fn add_segment(&mut self, len: usize, spare: &mut Spare) {
        self.give_up_emptied(spare);
        let size = self.segments.back().map_or(FIRST_SEGMENT, |last| 4 * last.bytes.len());
        let size = size.max(len).next_power_of_two().min(LARGEST_SEGMENT);
        let bytes = spare.0.pop_if(|it| it.len() == size).unwrap_or_else(|| vec![0; size]);
        self.segments.push_back(Segment { bytes, used: 0, end: 0 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_to_one_peer_after_another_take_the_memory_of_one() {
        let (mut journals, spare) = ([(); 20].map(|()| Journal::default()), &mut Spare::default());
        for journal in &mut journals {
            while journal.has_room() {
                journal.append(30_000, &mut |out| out.fill(1), spare);
                journal.close();
            }
            journal.release(journal.end());
            journal.give_up_emptied(spare);
        }
        let kept = journals.iter().map(|it| it.segments.len() + it.emptied.0.len());
        assert_eq!(kept.max(), Some(1));
        assert!((1..2 * JOURNAL).contains(&(spare.0.len() * LARGEST_SEGMENT)));
    }
}
