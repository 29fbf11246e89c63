//! The NIC's atomicity domain: aligned 64-bit integers, updated by the target's device for every
//! rank, the owner included.
//!
//! An update leaves the queue only when it is complete, which keeps those of one origin in order.

use std::ptr::NonNull;

use smallvec::SmallVec;

use super::port::{Port, Region};
use super::{Operation, Place};
use crate::datatype::{OwnedCursor, Run, Stream};
use crate::reduce::{Op, Reduction};
use crate::thresholds::NIC_BATCH;
use crate::transport::{Atomic, Remote};
use crate::wire::{Command, Runs};
use crate::{Result, error};

const WORD: usize = size_of::<u64>();

/// What is done to each word.
#[derive(Clone, Copy)]
pub enum Change {
    /// With the next word of the operand. Words beyond the operand are only fetched.
    Combine(Reduction),
    Swap {
        expected: u64,
        new: u64,
    },
}

pub struct NicUpdate {
    change: Change,
    /// Where the target's memory starts in its own process.
    address: usize,
    offsets: OwnedCursor,
    operand: Stream,
    result: Stream,
    /// How many words have yet to join a batch.
    left: usize,
    batch: SmallVec<[Word; 1]>,
    /// How many of those have been posted in this round, and the lane's count after the last.
    posted: usize,
    last: u64,
    fetched: Fetched,
}

struct Word {
    offset: isize,
    change: Change,
    operand: u64,
    /// What it is believed to hold, for an operation that the device lacks.
    guess: u64,
    is_done: bool,
    /// The lane's count after its atomic.
    count: u64,
}

/// Where the device leaves the words that it fetches.
///
/// A wait that times out closes the lane to another rank, but not this rank's own. So the words are
/// leaked if the device may still write them.
struct Fetched {
    words: NonNull<[u64]>,
    is_lent: bool,
}

// SAFETY: it owns the words, as a box does.
unsafe impl Send for Fetched {}

impl NicUpdate {
    /// Changes the first `words` words of `to`, and leaves what they held in `result` unless that is
    /// empty.
    pub fn new(
        change: Change,
        (to, address): (Place<'_>, usize),
        words: usize,
        operand: Stream,
        result: Stream,
    ) -> Self {
        let fetched = Box::leak(vec![0; words.min(NIC_BATCH)].into_boxed_slice()).into();
        Self {
            change,
            address,
            offsets: OwnedCursor::new(to.datatype, to.count, to.offset),
            operand,
            result,
            left: words,
            batch: SmallVec::new(),
            posted: 0,
            last: 0,
            fetched: Fetched { words: fetched, is_lent: false },
        }
    }

    fn start_batch(&mut self) -> Result<()> {
        while self.left > 0 && self.batch.len() < NIC_BATCH {
            let (mut change, mut operand) = (self.change, [0; WORD]);
            match &mut change {
                Change::Combine(_) if self.operand.left() > 0 => self.operand.read(&mut operand),
                Change::Combine(it) => *it = Reduction::new(Op::NoOp, it.scalar())?,
                Change::Swap { .. } => {}
            }
            let offset = self.offsets.next(WORD).map_or(0, |word| word.offset);
            let operand = u64::from_ne_bytes(operand);
            self.batch.push(Word { offset, change, operand, guess: 0, is_done: false, count: 0 });
            self.left -= 1;
        }
        Ok(())
    }

    /// No rank can give an unaligned word to the device, so all of them give it to the CPU.
    fn is_aligned(&self, word: &Word) -> bool {
        self.address.wrapping_add_signed(word.offset).is_multiple_of(WORD)
    }

    fn post(&mut self, port: &mut Port<'_>, region: &Region, index: usize) -> Result<bool> {
        let (word, previous) = (&self.batch[index], self.fetched.slot(index));
        self.fetched.is_lent = true;
        if !self.is_aligned(word) {
            // SAFETY: the slot is not freed while it is lent.
            return word.send(port, unsafe { Stream::block(previous.cast(), WORD) });
        }
        let at = Remote { key: &region.key.0, offset: word.offset as u64 };
        // SAFETY: as above.
        let posted = port.lanes.post(region.lane, |transport| unsafe {
            transport.atomic(region.lane.peer, word.atomic(), at, previous)
        });
        self.batch[index].count = posted.unwrap_or(0);
        self.last = self.last.max(posted.unwrap_or(0));
        port.has_moved |= posted.is_some();
        Ok(posted.is_some())
    }

    /// Takes in what a round has fetched, and ends the batch if no guess was wrong.
    fn end_round(&mut self) {
        (self.posted, self.fetched.is_lent) = (0, false);
        // SAFETY: the words are not lent.
        let fetched = unsafe { self.fetched.words.as_ref() };
        for (index, &found) in fetched.iter().enumerate().take(self.batch.len()) {
            let is_sure = !self.is_aligned(&self.batch[index]) || !self.batch[index].is_guessed();
            let word = &mut self.batch[index];
            word.is_done |= is_sure || std::mem::replace(&mut word.guess, found) == found;
        }
        if self.batch.iter().all(|word| word.is_done) {
            if self.result.left() > 0 {
                self.result.write(bytemuck::cast_slice(&fetched[..self.batch.len()]));
            }
            self.batch.clear();
        }
    }
}

impl Operation for NicUpdate {
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        let region = port.path.nic.as_deref().expect("the window has NIC atomics");
        while self.left > 0 || !self.batch.is_empty() {
            if !port.may_use_keys()? {
                return Ok(false);
            }
            if self.batch.is_empty() {
                self.start_batch()?;
            }
            while self.posted < self.batch.len() {
                if !(self.batch[self.posted].is_done || self.post(port, region, self.posted)?) {
                    return Ok(false);
                }
                self.posted += 1;
            }
            let is_answered = port.ledger.is_answered(port.ledger.mark());
            if !(is_answered && port.lanes.has_completed(region.lane, self.last)) {
                return Ok(false);
            }
            let failed =
                self.batch.iter().filter(|word| port.lanes.take_failure(region.lane, word.count));
            if failed.count() > 0 {
                self.fetched.is_lent = false;
                let peer = region.lane.peer;
                return Err(error!(
                    Other,
                    "the RDMA link to {peer} broke, so an atomic of its device may or may not have been applied"
                )
                .about(peer));
            }
            self.end_round();
        }
        Ok(true)
    }
}

impl Word {
    /// Whether the device can only try the change, on a guess at the word's value.
    fn is_guessed(&self) -> bool {
        matches!(self.change, Change::Combine(it) if !matches!(it.op(), Op::Sum | Op::NoOp))
    }

    fn atomic(&self) -> Atomic {
        match self.change {
            Change::Swap { expected, new } => Atomic::CompareSwap { expected, new },
            Change::Combine(reduction) if self.is_guessed() => {
                let mut new = self.guess.to_ne_bytes();
                reduction.combine(&mut new, &self.operand.to_ne_bytes());
                Atomic::CompareSwap { expected: self.guess, new: u64::from_ne_bytes(new) }
            }
            Change::Combine(_) => Atomic::FetchAdd(self.operand),
        }
    }

    fn send(&self, port: &mut Port<'_>, mut previous: Stream) -> Result<bool> {
        let (offset, run) = (self.offset, [Run::block(self.offset, WORD)]);
        let values;
        let command = match self.change {
            Change::Swap { expected, new } => {
                values = [expected, new];
                Command::CompareSwap { offset, values: bytemuck::bytes_of(&values) }
            }
            Change::Combine(reduction) => {
                let operand = bytemuck::bytes_of(&self.operand);
                let data = if reduction.op() == Op::NoOp { &[] } else { operand };
                Command::Accumulate { reduction, fetch: true, runs: Runs::Listed(&run), data }
            }
        };
        port.command(|| command, port.author, (&mut Stream::empty(), 0), (&mut previous, WORD))
    }
}

impl Fetched {
    fn slot(&self, index: usize) -> *mut u64 {
        self.words.as_ptr().cast::<u64>().wrapping_add(index)
    }
}

impl Drop for Fetched {
    fn drop(&mut self) {
        if !self.is_lent {
            // SAFETY: this is the box that was leaked, and nothing else has its address.
            drop(unsafe { Box::from_raw(self.words.as_ptr()) });
        }
    }
}
