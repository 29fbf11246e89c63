//! The messages that a peer has not acknowledged, which are sent again after a break.

use std::collections::VecDeque;

use crate::thresholds::JOURNAL;
use crate::transport::Span;
use crate::wire::MAX_MESSAGE;

const FIRST_SEGMENT: usize = 1 << 10;
const LARGEST_SEGMENT: usize = 2 * MAX_MESSAGE;

/// Messages are numbered from 0. Their bytes never move, so a rail may send them in place.
#[derive(Default)]
pub struct Journal {
    messages: VecDeque<Span>,
    segments: VecDeque<Segment>,
    spare: Vec<Vec<u8>>,
    /// The number of the oldest that is kept.
    first: u64,
    cost: usize,
}

struct Segment {
    bytes: Vec<u8>,
    used: usize,
    /// The number after that of its last message.
    end: u64,
}

/// What a message of `len` bytes counts for. Short ones count for more than they take, since a few
/// thousand of them keep any link busy.
#[inline]
pub fn cost(len: usize) -> usize {
    len + 256
}

impl Journal {
    /// How many messages it has ever taken.
    #[inline]
    pub fn end(&self) -> u64 {
        self.first + self.messages.len() as u64
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.cost < JOURNAL
    }

    #[inline]
    pub fn get(&self, number: u64) -> Span {
        self.messages[(number - self.first) as usize]
    }

    #[inline]
    pub fn append(&mut self, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        if self.segments.back().is_none_or(|last| last.used + len > last.bytes.len()) {
            self.add_segment(len);
        }
        let end = self.end() + 1;
        let segment = self.segments.back_mut().expect("there is one");
        let start = segment.bytes.as_mut_ptr().wrapping_add(segment.used);
        // SAFETY: the bytes lie in the segment, and no message has them. A slice of the whole would
        // take the earlier ones from the rail.
        fill(unsafe { std::slice::from_raw_parts_mut(start, len) });
        (segment.used, segment.end) = (segment.used + len, end);
        self.messages.push_back(Span { start, len });
        self.cost += cost(len);
    }

    /// Forgets the messages before `end`.
    #[inline]
    pub fn release(&mut self, end: u64) {
        while self.first < end {
            self.cost -= self.messages.pop_front().map_or(0, |message| cost(message.len));
            self.first += 1;
        }
        while self.segments.len() > 1
            && let Some(segment) = self.segments.pop_front_if(|it| it.end <= end)
        {
            self.spare.extend(Some(segment.bytes).filter(|it| it.len() == LARGEST_SEGMENT));
        }
        if let Some(only) = self.segments.front_mut().filter(|_| self.messages.is_empty()) {
            only.used = 0;
        }
    }

    /// Gives back the memory that a burst has left behind.
    pub fn trim(&mut self) {
        self.spare = Vec::new();
        if self.messages.is_empty() {
            self.segments.retain(|segment| segment.bytes.len() == FIRST_SEGMENT);
            self.messages.shrink_to(64);
        }
    }

    #[cold]
    fn add_segment(&mut self, len: usize) {
        let size = self.segments.back().map_or(FIRST_SEGMENT, |last| 4 * last.bytes.len());
        let size = size.max(len).next_power_of_two().min(LARGEST_SEGMENT);
        let bytes = self.spare.pop().unwrap_or_else(|| vec![0; size]);
        self.segments.push_back(Segment { bytes, used: 0, end: 0 });
    }
}
