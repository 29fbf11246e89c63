//! A ring of five lines, on which loom sees every access.

use std::sync::atomic::Ordering::Relaxed;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;
pub use loom::sync::atomic::{AtomicU32, fence};

pub const LINE: usize = 16;
pub const WORD: usize = 8;
pub const CAPACITY: usize = LINES * LINE;
pub const RECORD_LIMIT: usize = 2 * LINE - WORD;
pub const REPORT_PERIOD: u64 = LINE as u64;

const LINES: usize = 5;
/// What a line's first word holds while it is part of a message. No reader may take it for a length.
const DATA: u64 = 0xdada_dada;

#[derive(Clone, Default)]
pub struct Ring(Arc<Memory>);

#[derive(Default)]
struct Memory {
    reported: AtomicU64,
    reader_sleeps: AtomicU32,
    writer_sleeps: AtomicU32,
    reader_waits: AtomicU32,
    first_words: [AtomicU64; LINES],
    /// Each message is kept in all the lines that it covers.
    lines: [UnsafeCell<Vec<u8>>; LINES],
}

impl Ring {
    pub fn reported(&self) -> &AtomicU64 {
        &self.0.reported
    }

    pub fn reader_sleeps(&self) -> &AtomicU32 {
        &self.0.reader_sleeps
    }

    pub fn writer_sleeps(&self) -> &AtomicU32 {
        &self.0.writer_sleeps
    }

    pub fn reader_waits(&self) -> &AtomicU32 {
        &self.0.reader_waits
    }

    pub fn length(&self, position: u64) -> &AtomicU64 {
        &self.0.first_words[offset(position) / LINE]
    }

    pub unsafe fn write(&self, position: u64, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        let mut message = vec![0; len];
        fill(&mut message);
        lines(position, len).skip(1).for_each(|line| self.0.first_words[line].store(DATA, Relaxed));
        for line in lines(position, len) {
            // SAFETY: loom fails the model first if this races.
            self.0.lines[line].with_mut(|cell| unsafe { *cell = message.clone() });
        }
    }

    pub unsafe fn read<T>(&self, position: u64, len: usize, deliver: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: as for `write`.
        let copy = |line: usize| self.0.lines[line].with(|cell| unsafe { (*cell).clone() });
        let copies: Vec<_> = lines(position, len).map(copy).collect();
        assert!(copies.iter().all(|copy| copy.len() == len && *copy == copies[0]));
        deliver(&copies[0])
    }
}

pub fn offset(position: u64) -> usize {
    position as usize % CAPACITY
}

fn lines(position: u64, len: usize) -> std::ops::Range<usize> {
    offset(position) / LINE..(offset(position) + WORD + len).div_ceil(LINE)
}
