//! Programs whose result does not depend on timing, and that result, worked out one step at a time.

use farwin_core::communicator::Fold;
use farwin_engine::reduce::Op;
use fastrand::Rng;

/// A rank's window has two halves of this many words. Each epoch puts into one and gets from the other.
pub const HALF: usize = 1536;
/// Then come words that are summed, words that keep their maximum, and two counters.
pub const SUMS: usize = 2 * HALF;
pub const MAXIMA: usize = SUMS + ARRAY;
pub const TICKETS: usize = MAXIMA + ARRAY;
pub const GUARDED: usize = TICKETS + 1;
pub const WORDS: usize = GUARDED + 1;
const ARRAY: usize = 700;

pub struct Program {
    pub seed: u64,
    pub has_nic_atomics: bool,
    pub rounds: Vec<Round>,
}

pub enum Round {
    /// With a digest of each rank's memory afterwards.
    Epoch(Synchronisation, Vec<Access>, Vec<u64>),
    /// Each origin adds 1 to a target's guarded word, by a get and a put under the exclusive lock.
    Increments(Vec<(usize, usize)>, Vec<u64>),
    Messages(Vec<Letter>),
    Collective(Collective, usize),
}

#[derive(Clone, Copy)]
pub enum Synchronisation {
    Fence,
    LockAll,
    Locks,
    PostStart,
}

/// `count` words, `stride` apart, from the word `at` of the target.
pub struct Access {
    pub origin: usize,
    pub target: usize,
    pub at: usize,
    pub count: usize,
    pub stride: usize,
    pub work: Work,
}

pub enum Work {
    Put(Vec<u64>),
    /// With what it must find.
    Get(Vec<u64>),
    Accumulate(Op, Vec<u64>),
    /// Adds 1, and must find a value that the counter has in this epoch.
    Ticket(std::ops::Range<u64>),
}

pub struct Letter {
    pub from: usize,
    pub to: usize,
    pub len: usize,
    /// The strides of the two buffers, in words.
    pub strides: [usize; 2],
}

#[derive(Clone, Copy)]
pub enum Collective {
    Fold(Fold),
    Broadcast(usize),
    AllGather,
    AllToAll,
}

/// Words that differ with the seed.
pub fn words(seed: usize, len: usize) -> Vec<u64> {
    (0..len as u64)
        .map(|index| (seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ index)
        .collect()
}

pub fn digest(memory: &[u64]) -> u64 {
    memory
        .iter()
        .fold(0, |digest, &word| (digest ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(5))
}

impl Program {
    pub fn generate(rng: &mut Rng, ranks: usize) -> Self {
        let (mut memory, mut epochs) = (vec![vec![0; WORDS]; ranks], 0);
        let digests = |memory: &[Vec<u64>]| memory.iter().map(|it| digest(it)).collect();
        let mut round = |rng: &mut Rng| match rng.u8(..8) {
            0..4 => {
                epochs += 1;
                let accesses = accesses(rng, &mut memory, epochs % 2);
                use Synchronisation::*;
                let kinds = [Fence, Locks, PostStart, LockAll];
                // Lock-all connects every pair, which would be most of the work of a large job.
                let kind = kinds[rng.usize(..if ranks > 24 { 3 } else { 4 })];
                Round::Epoch(kind, accesses, digests(&memory))
            }
            4 => {
                let pair = |_| (rng.usize(..ranks), rng.usize(..ranks.min(2)));
                let pairs = Vec::from_iter((0..ranks.min(12) + 3).map(pair));
                pairs.iter().for_each(|&(_, target)| memory[target][GUARDED] += 1);
                Round::Increments(pairs, digests(&memory))
            }
            5 => Round::Messages((0..ranks + 8).map(|_| letter(rng, ranks)).collect()),
            _ => {
                let root = rng.usize(..ranks);
                let folds =
                    [Fold::AllReduce, Fold::Reduce { root }, Fold::Scan, Fold::ExclusiveScan];
                let others =
                    [Collective::Broadcast(root), Collective::AllGather, Collective::AllToAll];
                let all =
                    [&folds.map(Collective::Fold)[..], &others[..if ranks > 16 { 2 } else { 3 }]]
                        .concat();
                let is_long = ranks < 6 && rng.u8(..4) == 0;
                Round::Collective(
                    all[rng.usize(..all.len())],
                    rng.usize(..if is_long { 20_000 } else { 40 }),
                )
            }
        };
        let rounds = (0..rng.u8(2..7)).map(|_| round(rng)).collect();
        Self { seed: rng.u64(..), has_nic_atomics: rng.u8(..4) == 0, rounds }
    }
}

/// Makes the accesses of one epoch, and applies them to `memory`.
fn accesses(rng: &mut Rng, memory: &mut [Vec<u64>], half: usize) -> Vec<Access> {
    let ranks = memory.len();
    // Puts take the words of a half one after another, so no two overlap.
    let (mut free, first_tickets) =
        (vec![0; ranks], Vec::from_iter(memory.iter().map(|it| it[TICKETS])));
    let mut accesses = Vec::new();
    for _ in 0..rng.usize(..2 * ranks + 20) {
        let hot = if rng.bool() { ranks.min(2) } else { ranks };
        let (origin, target, stride) =
            (rng.usize(..ranks), rng.usize(..hot), [1, 1, 2][rng.usize(..3)]);
        let most = [2, 40, 1400][rng.usize(..3)];
        let (mut count, memory) = (rng.usize(1..most), &mut memory[target]);
        let mut place = |rng: &mut Rng, room: usize| {
            count = count.min(room / stride);
            (rng.usize(..=room - count * stride), count)
        };
        let (at, count, work) = match rng.u8(..7) {
            0 | 1 => {
                let (_, count) = place(rng, HALF - free[target]);
                let (at, data) = (half * HALF + free[target], words(rng.usize(..1000), count));
                free[target] += count * stride;
                memory[at..]
                    .iter_mut()
                    .step_by(stride)
                    .zip(&data)
                    .for_each(|(word, new)| *word = *new);
                (at, count, Work::Put(data))
            }
            2 | 3 => {
                let (offset, count) = place(rng, HALF);
                let at = (1 - half) * HALF + offset;
                (
                    at,
                    count,
                    Work::Get(memory[at..].iter().step_by(stride).take(count).copied().collect()),
                )
            }
            kind @ (4 | 5) => {
                let (offset, count) = place(rng, ARRAY);
                let (first, op) = if kind == 4 { (SUMS, Op::Sum) } else { (MAXIMA, Op::Max) };
                let (at, data) = (first + offset, words(rng.usize(..1000), count));
                for (word, &operand) in memory[at..].iter_mut().step_by(stride).zip(&data) {
                    *word =
                        if op == Op::Sum { word.wrapping_add(operand) } else { operand.max(*word) };
                }
                (at, count, Work::Accumulate(op, data))
            }
            _ => {
                memory[TICKETS] += 1;
                (TICKETS, 1, Work::Ticket(0..0))
            }
        };
        accesses.push(Access { origin, target, at, count, stride, work });
    }
    for Access { target, work, .. } in &mut accesses {
        if let Work::Ticket(range) = work {
            *range = first_tickets[*target]..memory[*target][TICKETS];
        }
    }
    accesses
}

fn letter(rng: &mut Rng, ranks: usize) -> Letter {
    let most = [1, 10, 10, 600, 600, 3000, 3000, 30_000][rng.usize(..8)];
    let strides = [0, 1].map(|_| [1, 1, 1, 2][rng.usize(..4)]);
    Letter { from: rng.usize(..ranks), to: rng.usize(..ranks), len: rng.usize(..most), strides }
}
