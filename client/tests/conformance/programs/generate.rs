//! Makes a legal program from a seed.
//!
//! A round cuts each target's memory into zones that do not overlap, and uses each zone in one of
//! the ways that MPI allows within an epoch.

use farwin::Op::{self, *};
use fastrand::Rng;

use super::{Action, MemoryKind, Mode, Pattern, Program, Round, Step};
use crate::harness::is_emulated;

const COMMUTATIVE: [Op; 10] =
    [Sum, Product, Min, Max, BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr, LogicalXor];

struct Generator {
    random: Rng,
    ranks: usize,
    largest: usize,
    /// How many elements each rank needs so far.
    lens: Vec<usize>,
}

pub fn program(seed: u64, job_size: usize) -> Program {
    use MemoryKind::*;
    let mut random = Rng::with_seed(seed);
    let mut members: Vec<_> = (0..job_size).collect();
    random.shuffle(&mut members);
    members.truncate(random.usize(1..=job_size + 2));
    let memory = random.choice([Allocated, Heap, Heap, Pooled, Shared, Dynamic]).unwrap();
    let wants_nic = random.u8(..4) == 0;
    // The NIC updates one word at a time.
    let largest = if is_emulated() { if wants_nic { 24 } else { 3600 } } else { 25_200 };

    let ranks = members.len();
    let mut generator = Generator { random, ranks, largest, lens: vec![0; ranks] };
    let rounds = (0..generator.random.usize(1..6)).map(|_| generator.round()).collect();
    let initial = generator.lens.clone().into_iter().map(|len| generator.values(len)).collect();
    Program { members, memory, wants_nic, initial, rounds }
}

impl Generator {
    fn round(&mut self) -> Round {
        use Mode::*;
        let mode = self
            .random
            .choice([Fence, PostAndStart, SharedLocks, ExclusiveLocks, LockAll])
            .unwrap();
        let mut ends = vec![0; self.ranks];
        let mut zones = Vec::new();
        for _ in 0..self.random.usize(..10) {
            let target = self.random.usize(..self.ranks);
            let offset = ends[target] + self.random.usize(..3);
            let mut steps = self.zone(mode, target, offset);
            ends[target] =
                offset + steps.iter().map(|step| step.at_target.extent).max().unwrap_or(0);
            self.lens[target] = self.lens[target].max(ends[target]);
            steps.reverse();
            zones.push(steps);
        }
        // The zones are shuffled together, and each keeps its own order.
        let mut turns: Vec<_> =
            (0..zones.len()).flat_map(|zone| vec![zone; zones[zone].len()]).collect();
        self.random.shuffle(&mut turns);
        Round { mode, steps: turns.into_iter().filter_map(|zone| zones[zone].pop()).collect() }
    }

    fn zone(&mut self, mode: Mode, target: usize, offset: usize) -> Vec<Step> {
        let (random, ranks) = (&mut self.random, self.ranks);
        let (one, times) = (random.usize(..ranks), random.usize(1..5));
        let any_op = |random: &mut Rng| {
            if random.u8(..4) == 0 { Replace } else { random.choice(COMMUTATIVE).unwrap() }
        };
        let uses: Vec<(usize, Action)> = match random.u8(..6) {
            0 => (0..times).map(|_| (random.usize(..ranks), Action::Get)).collect(),
            1 => {
                let op = random.choice(COMMUTATIVE).unwrap();
                (0..times).map(|_| (random.usize(..ranks), Action::Accumulate(op))).collect()
            }
            2 | 3 => {
                let ordered = |random: &mut Rng| match random.u8(..4) {
                    0 => Action::Accumulate(any_op(random)),
                    1 => Action::GetAccumulate(any_op(random)),
                    2 => Action::GetAccumulate(NoOp),
                    _ => Action::CompareAndSwap { hits: random.bool() },
                };
                (0..times).map(|_| (one, ordered(random))).collect()
            }
            4 if !matches!(mode, Mode::Fence | Mode::PostAndStart) => {
                let any = |random: &mut Rng| {
                    let op = any_op(random);
                    random.choice([Action::Put, Action::Get, Action::Accumulate(op)]).unwrap()
                };
                (0..=times).flat_map(|_| [(one, any(random)), (one, Action::Flush)]).collect()
            }
            _ => vec![(one, Action::Put)],
        };
        let step = |(origin, action)| {
            let len = match action {
                Action::Flush => 0,
                Action::CompareAndSwap { .. } => 1,
                _ => self
                    .random
                    .choice([0, 1, 1, 2, 6, 24, 24, 120, 720, 2520, 25_200])
                    .unwrap()
                    .min(self.largest),
            };
            let [at_target, at_origin] =
                [(); 2].map(|()| Pattern::random(&mut self.random, len, 3));
            Step {
                origin,
                target,
                offset,
                buffer: self.values(at_origin.extent),
                at_target,
                at_origin,
                action,
            }
        };
        uses.into_iter().map(step).collect()
    }

    /// Some are 0, so that logical operations have both truth values.
    fn values(&mut self, len: usize) -> Vec<i64> {
        (0..len).map(|_| if self.random.u8(..8) == 0 { 0 } else { self.random.i64(..) }).collect()
    }
}
