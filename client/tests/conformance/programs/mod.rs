//! Random legal programs, compared with a sequential model.
//!
//! Every rank makes the same program from a seed, plays its own part, and runs the model of the
//! whole. `CONFORMANCE_SEEDS=1000..2000` runs other seeds, and a failure prints its seed.

mod generate;
mod model;
mod pattern;
mod play;

use farwin::{Job, Op, Result};

use self::pattern::Pattern;
use crate::harness::is_emulated;
use crate::support::seeds;

everywhere! {
    random_programs_match_the_model: 4,
}

/// One window, and what is done with it.
struct Program {
    /// The ranks of the job that take part, in the window's order.
    members: Vec<usize>,
    memory: MemoryKind,
    wants_nic: bool,
    /// Each member's elements at the start.
    initial: Vec<Vec<i64>>,
    rounds: Vec<Round>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum MemoryKind {
    Allocated,
    Heap,
    Pooled,
    /// Allocated, if the members are on several hosts.
    Shared,
    Dynamic,
}

/// Accesses whose result does not depend on how the ranks interleave.
struct Round {
    mode: Mode,
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Fence,
    PostAndStart,
    SharedLocks,
    ExclusiveLocks,
    LockAll,
}

struct Step {
    origin: usize,
    target: usize,
    offset: usize,
    at_target: Pattern,
    at_origin: Pattern,
    /// The origin's whole buffer, gaps included.
    buffer: Vec<i64>,
    action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Put,
    Get,
    Accumulate(Op),
    GetAccumulate(Op),
    /// Expects the value that is there, or another.
    CompareAndSwap {
        hits: bool,
    },
    Flush,
}

fn random_programs_match_the_model(job: Job) -> Result<()> {
    struct Blame(u64);

    impl Drop for Blame {
        fn drop(&mut self) {
            eprintln!("failed at CONFORMANCE_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }

    for seed in seeds("CONFORMANCE_SEEDS", 0..if is_emulated() { 15 } else { 150 }) {
        let blame = Blame(seed);
        play::play(&job, &generate::program(seed, job.size()))?;
        std::mem::forget(blame);
    }
    Ok(())
}
