//! Which is the faster way to move a block between two ranks: one copy by the kernel, or two at once
//! through the ring.
//!
//! Either can take half the time of the other. It depends on the processor, on where the two ranks run,
//! and on whose cache the program has left the data in. So both are timed as they are used.

use std::io;
use std::time::{Duration, Instant};

use farwin_engine::transport::Direction;

use crate::ring::MESSAGE_LIMIT;

/// A shorter block is not worth a system call.
pub const SMALLEST: usize = 4 << 10;
/// Costs are kept for each power of two from there, and once for all that is longer.
const CLASSES: usize = 8;
/// Each way has one turn in a cycle of so many, since the slower may have become the faster. Turns go by the
/// host's clock, since a way shows its best only when both ranks take it, and after the caches have settled.
const CYCLE: u32 = 31;
const TURN_MICROSECONDS: u32 = 1024;
/// Before that, each way is tried for this many bytes,
const TRIAL: usize = 2 << 20;
/// but for no fewer than 2 blocks and no more than 32.
const WEIGHT: (usize, usize) = (TRIAL / 32, TRIAL / 2);
/// The ring takes the neighbour's time and cache too, so it must be faster by this much.
const LEAD: f32 = 0.9;
/// A block that follows another within this time is likely to be followed too.
const STREAK: Duration = Duration::from_micros(100);

/// Those of one neighbour, which are made when first needed.
#[derive(Default)]
pub struct BothCosts(Option<Box<[Costs; 2]>>);

/// For one direction.
pub struct Costs {
    direction: Direction,
    classes: [Class; CLASSES],
    passage: Option<Passage>,
    last_kernel_copy: Option<Instant>,
}

#[derive(Default)]
struct Class {
    ring: Cost,
    kernel: Cost,
    /// How far the trials have come, in bytes.
    tried: usize,
    /// The number of a cycle, and whether the ring has won its turns.
    choice: Option<(u32, bool)>,
}

/// Nanoseconds for each byte, once that has been timed.
#[derive(Clone, Copy, Default)]
struct Cost(Option<f32>);

/// A block that is being timed through the ring. Any bytes count for it, so a stream shows its rate.
struct Passage {
    start: Instant,
    len: usize,
    left: usize,
}

impl BothCosts {
    pub fn of(&mut self, direction: Direction) -> &mut Costs {
        let both = || [Direction::Write, Direction::Read].map(Costs::new).into();
        &mut self.0.get_or_insert_with(both)[direction as usize]
    }

    #[inline(always)]
    pub fn note_passed(&mut self, direction: Direction, bytes: usize) {
        if let Some(both) = &mut self.0 {
            both[direction as usize].note_passed(bytes);
        }
    }
}

impl Costs {
    fn new(direction: Direction) -> Self {
        Self { direction, classes: Default::default(), passage: None, last_kernel_copy: None }
    }

    /// Chooses for a block of `len` bytes, when the host's clock shows so many `microseconds`.
    pub fn prefers_ring(&mut self, len: usize, microseconds: u32) -> bool {
        let Class { ring, kernel, tried, choice } = &mut self.classes[class_of(len)];
        if *tried < 2 * TRIAL {
            return std::mem::replace(tried, *tried + len.clamp(WEIGHT.0, WEIGHT.1)) >= TRIAL;
        }
        let turn = microseconds / TURN_MICROSECONDS;
        match (turn % CYCLE, *choice) {
            (0, _) => true,
            (1, _) => false,
            // Later in the cycle only one cost is fresh, and a passing load would count against it alone.
            (_, Some((cycle, is_ring))) if cycle == turn / CYCLE => is_ring,
            _ => {
                let is_ring =
                    ring.0.zip(kernel.0).is_none_or(|(ring, kernel)| ring < LEAD * kernel);
                choice.insert((turn / CYCLE, is_ring)).1
            }
        }
    }

    /// Has `copy` move `len` bytes through the kernel.
    pub fn time_kernel(
        &mut self,
        len: usize,
        copy: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let (start, (), end) = (Instant::now(), copy()?, Instant::now());
        if len >= SMALLEST {
            self.classes[class_of(len)].kernel.note(len, end - start);
        }
        self.last_kernel_copy = Some(end);
        Ok(())
    }

    /// Whether the kernel has just copied a block.
    pub fn is_kernel_busy(&self) -> bool {
        self.last_kernel_copy.is_some_and(|end| end.elapsed() < STREAK)
    }

    /// A block of `len` bytes is about to go through the ring.
    pub fn time_ring(&mut self, len: usize) {
        self.passage.get_or_insert_with(|| Passage { start: Instant::now(), len, left: len });
    }

    /// So many bytes have passed this rank's end of the ring.
    #[inline]
    fn note_passed(&mut self, bytes: usize) {
        if let Some(Passage { left, .. }) = &mut self.passage {
            *left = left.saturating_sub(bytes);
            if *left == 0 {
                self.end_passage();
            }
        }
    }

    fn end_passage(&mut self) {
        let Some(Passage { start, len, .. }) = self.passage.take() else { return };
        // A writer's last record has yet to be read, and the answer takes about as long again.
        let to_come =
            if self.direction == Direction::Write { 2 * len.min(MESSAGE_LIMIT) } else { 0 };
        let time = start.elapsed().mul_f32(1.0 + to_come as f32 / len as f32);
        self.classes[class_of(len)].ring.note(len, time);
    }
}

impl Cost {
    /// It rises slowly, since a page fault or the loss of the core makes one copy take many times as long.
    fn note(&mut self, len: usize, time: Duration) {
        let found = time.as_nanos().max(1) as f32 / len as f32;
        self.0 = Some(self.0.map_or(found, |cost| cost.midpoint(found).min(cost * 1.125)));
    }
}

fn class_of(len: usize) -> usize {
    ((len / SMALLEST).max(1).ilog2() as usize).min(CLASSES - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of blocks that go through the ring, where a byte takes each way so many nanoseconds.
    fn share_of_ring(costs: &mut Costs, len: usize, [ring, kernel]: [f64; 2]) -> f64 {
        const BLOCKS: usize = 1 << 15;
        let time = |each: f64| Duration::from_secs_f64(each * len as f64 / 1e9);
        let through_ring = (0..BLOCKS).filter(|block| {
            let is_ring = costs.prefers_ring(len, 100 * *block as u32);
            let class = &mut costs.classes[class_of(len)];
            match is_ring {
                true => class.ring.note(len, time(ring)),
                false => class.kernel.note(len, time(kernel)),
            }
            is_ring
        });
        through_ring.count() as f64 / BLOCKS as f64
    }

    #[test]
    fn nearly_every_block_takes_the_faster_way_and_follows_when_that_changes() {
        for len in [SMALLEST, 50_000, 700_000, 64 << 20] {
            let costs = &mut Costs::new(Direction::Read);
            assert!(share_of_ring(costs, len, [0.05, 0.1]) > 0.95, "{len}");
            assert!(share_of_ring(costs, len, [0.2, 0.1]) < 0.05, "{len}");
            share_of_ring(costs, len, [0.05, 0.1]);
            assert!(share_of_ring(costs, len, [0.05, 0.1]) > 0.95, "{len}");
        }
    }

    #[test]
    fn two_ranks_that_agree_try_the_other_way_together() {
        let (mut ranks, len) = ([Direction::Read; 2].map(Costs::new), 1 << 20);
        ranks[0].prefers_ring(len, 0);
        ranks.iter_mut().for_each(|costs| _ = share_of_ring(costs, len, [0.05, 0.1]));
        let [first, second] = ranks
            .map(|mut costs| Vec::from_iter((0..1000).map(|it| costs.prefers_ring(len, 100 * it))));
        assert!(first == second && first.contains(&false));
    }

    #[test]
    fn one_slow_copy_changes_nothing() {
        let (costs, len) = (&mut Costs::new(Direction::Read), 1 << 20);
        share_of_ring(costs, len, [0.05, 0.1]);
        costs.classes[class_of(len)].ring.note(len, Duration::from_secs(1));
        assert!(share_of_ring(costs, len, [0.05, 0.1]) > 0.95);
    }

    #[test]
    fn a_block_is_timed_once_all_its_bytes_have_passed_and_a_refused_copy_is_not() {
        let (costs, len) = (&mut Costs::new(Direction::Write), 50_000);
        costs.time_ring(len);
        costs.note_passed(len - 1);
        assert!(costs.time_kernel(len, || Err(io::ErrorKind::Other.into())).is_err());
        let known = |costs: &Costs| {
            let Class { ring, kernel, .. } = &costs.classes[class_of(len)];
            [ring.0.is_some(), kernel.0.is_some()]
        };
        assert_eq!(known(costs), [false, false]);
        costs.note_passed(MESSAGE_LIMIT);
        assert_eq!(known(costs), [true, false]);
    }
}
