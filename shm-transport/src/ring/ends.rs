//! The writer and the reader of a ring.
//!
//! A record is a length word and its bytes, and starts on a cache line. The reader polls the
//! next length word itself, so a small record costs one cache miss. The writer zeroes the word
//! after a record before it publishes that record, and a writer that dies half-way shows nothing.

use std::num::NonZeroU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::memory::{
    AtomicU32, CAPACITY, LINE, RECORD_LIMIT, REPORT_PERIOD, Ring, WORD, fence, offset,
};

/// In place of a length: the next record is at the start of the ring.
const WRAP: u64 = u64::MAX;

#[inline]
fn record_len(bytes: usize) -> usize {
    (WORD + bytes).next_multiple_of(LINE)
}

/// Takes down a sleeper's flag, and says whether it was up. The fence pairs with the sleeper's,
/// so that either it sees what was just published or this sees its flag.
#[inline]
fn must_wake(flag: &AtomicU32) -> bool {
    fence(SeqCst);
    flag.load(Relaxed) != 0 && flag.swap(0, Relaxed) != 0
}

fn set_sleeping(flag: &AtomicU32, sleeps: bool) {
    flag.store(sleeps.into(), Relaxed);
    fence(SeqCst);
}

pub struct Writer {
    ring: Ring,
    written: u64,
    /// The reader's position, when last looked at.
    read: u64,
    /// A position beyond `written` whose length word is zero already.
    cleared: u64,
}

impl Writer {
    pub fn new(ring: Ring) -> Self {
        Self { ring, written: 0, read: 0, cleared: 0 }
    }

    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        let end = self.start_of(len) + (record_len(len) + LINE) as u64;
        if end > self.read + CAPACITY as u64 {
            self.read = self.ring.reported().load(Acquire).min(self.written);
        }
        end <= self.read + CAPACITY as u64
    }

    /// Publishes a record if there is room, and says whether there was.
    #[inline(always)]
    pub fn write(&mut self, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        assert!((1..=RECORD_LIMIT).contains(&len));
        if !self.has_room(len) {
            return false;
        }
        let start = self.start_of(len);
        let end = start + record_len(len) as u64;
        if end != self.cleared {
            self.ring.length(end).store(0, Relaxed);
        }
        // SAFETY: the record lies before the ring's end, in a part that the reader has left.
        unsafe { self.ring.write(start, len, fill) };
        self.ring.length(start).store(len as u64, Release);
        if start != self.written {
            self.ring.length(self.written).store(WRAP, Release);
        }
        self.written = end;
        // Most records take one line. This spares the next a miss before it is published.
        if end + 2 * LINE as u64 <= self.read + CAPACITY as u64 {
            self.cleared = end + LINE as u64;
            self.ring.length(self.cleared).store(0, Relaxed);
        }
        true
    }

    #[inline]
    pub fn must_wake_reader(&self) -> bool {
        must_wake(self.ring.reader_sleeps())
    }

    /// What the reader has last [said](Reader::set_waiting).
    pub fn reader_waited(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(self.ring.reader_waits().load(Relaxed))
    }

    pub fn reader_sleeps(&self) -> bool {
        self.ring.reader_sleeps().load(Relaxed) != 0
    }

    pub fn set_sleeping(&self, sleeps: bool) {
        set_sleeping(self.ring.writer_sleeps(), sleeps);
    }

    #[inline]
    fn start_of(&self, len: usize) -> u64 {
        let left = CAPACITY - offset(self.written);
        self.written + if record_len(len) > left { left as u64 } else { 0 }
    }
}

pub struct Reader {
    ring: Ring,
    read: u64,
    reported: u64,
}

/// The ring holds something that no writer puts there.
pub struct Corrupt;

impl Reader {
    pub fn new(ring: Ring) -> Self {
        Self { ring, read: 0, reported: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ring.length(self.read).load(Acquire) == 0
    }

    /// Hands over the next record, and says whether there was one. The writer cannot keep this
    /// going until it is given room.
    #[inline]
    pub fn take(
        &mut self,
        deliver: impl FnOnce(&[u8]) -> Result<(), Corrupt>,
    ) -> Result<bool, Corrupt> {
        while self.read - self.reported < CAPACITY as u64 {
            let left = CAPACITY - offset(self.read);
            match self.ring.length(self.read).load(Acquire) {
                0 => return Ok(false),
                WRAP => self.read += left as u64,
                len if len > (left - WORD) as u64 => break,
                len => {
                    // SAFETY: it lies within the ring, and the writer leaves it until it is reported.
                    unsafe { self.ring.read(self.read, len as usize, deliver) }?;
                    self.read += record_len(len as usize) as u64;
                    return Ok(true);
                }
            }
        }
        Err(Corrupt)
    }

    /// Gives the writer room when that is due, and says whether it must be woken to use it.
    #[inline]
    pub fn give_room(&mut self) -> bool {
        if self.read - self.reported < REPORT_PERIOD {
            return false;
        }
        self.reported = self.read;
        self.ring.reported().store(self.read, Release);
        must_wake(self.ring.writer_sleeps())
    }

    /// Says when it was last doing nothing but poll, if it still is.
    pub fn set_waiting(&self, when: Option<NonZeroU32>) {
        self.ring.reader_waits().store(when.map_or(0, NonZeroU32::get), Relaxed);
    }

    pub fn set_sleeping(&self, sleeps: bool) {
        set_sleeping(self.ring.reader_sleeps(), sleeps);
    }
}
