//! What each rank does until it loses another, and how the survivors then check their memory.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use farwin::{Assertions, Communicator, ErrorClass, Job, Op, Result, Window};
use fastrand::Rng;

use super::RANKS;
use crate::support::{NO_HINTS, side_channel};

/// Enough words for every path: messages, the transport's write, and several batches.
const BLOCK: usize = 1500;
const ACCESSES_IN_A_ROUND: usize = 12;

/// Each origin has a block for each kind of update, whose words count its updates of that kind.
#[derive(Clone, Copy)]
enum Update {
    FetchAdd,
    Accumulate,
    Put,
    /// Reads and writes one word, which all origins share, under the exclusive lock.
    Increment,
}

const UPDATES: [Update; 4] = [Update::FetchAdd, Update::Accumulate, Update::Put, Update::Increment];

/// Of one origin: for each window, target and kind of update, how many were acknowledged.
type Receipts = [[[u64; UPDATES.len()]; RANKS]; 2];

struct Worker {
    me: usize,
    windows: [Window<u64>; 2],
    receipts: Receipts,
    /// Outlives this rank.
    ledger: File,
    /// The messages of the updates that failed.
    failures: HashSet<String>,
    rng: Rng,
}

fn block(origin: usize, update: Update) -> std::ops::Range<usize> {
    let start = (origin * UPDATES.len() + update as usize) * BLOCK;
    match update {
        Update::FetchAdd => start..start + 1,
        Update::Accumulate | Update::Put => start..start + BLOCK,
        Update::Increment => 3 * BLOCK..3 * BLOCK + 1,
    }
}

/// Prints the ranks that survive.
pub fn play(job: Job, seed: u64) -> Result<()> {
    let (world, me, len) = (job.world(), job.rank(), RANKS * UPDATES.len() * BLOCK);
    let windows = [Window::allocate(world, len)?, Window::create(world, vec![0; len], NO_HINTS)?];
    let meetings = Window::<u8>::allocate(world, 1)?;
    let ledger = File::create(side_channel(&format!("receipts {me}"))).unwrap();
    let rng = Rng::with_seed(seed * 100 + me as u64);
    let mut worker = Worker {
        me,
        windows,
        receipts: Receipts::default(),
        ledger,
        failures: HashSet::new(),
        rng,
    };
    worker.record();

    let mut in_step = Rng::with_seed(seed);
    let loss = loop {
        worker.round(&Vec::from_iter(0..RANKS));
        if let Err(loss) = meet(world, &meetings, &mut in_step) {
            break loss;
        }
    };
    assert_eq!(loss.class(), ErrorClass::ProcAborted, "{loss}");

    let survivors = world.survivors()?;
    let ranks = survivors.all_gather(&[me])?;
    let before = worker.receipts;
    while worker.receipts == before {
        worker.round(&ranks);
    }
    let fresh = Window::<u8>::allocate(&survivors, 1)?;
    meet(&survivors, &fresh, &mut Rng::with_seed(seed))?;
    survivors.barrier()?;
    worker.audit();
    for failure in &worker.failures {
        let mut lost = (0..RANKS).filter(|rank| !ranks.contains(rank));
        assert!(lost.any(|rank| failure.starts_with(&format!("rank {rank} "))), "{failure}");
    }
    worker.windows.into_iter().try_for_each(Window::free)?;
    println!("survivors: {ranks:?}");
    Ok(meetings.free()?)
}

/// One collective step, which fails on every rank once one of them is gone.
fn meet(team: &Communicator, window: &Window<u8>, rng: &mut Rng) -> Result<()> {
    let next = (team.rank() + 1) % team.size();
    match rng.u8(..4) {
        0 => window.fence(|epoch| epoch.put(next, 0, &[1])),
        1 => team.all_reduce(&mut [1u32], Op::Sum),
        2 => Ok(Window::<u8>::allocate(team, 4096)?.free()?),
        _ => {
            let exposure = window.post(&team.group(), Assertions::NONE)?;
            window.start(&team.group(), Assertions::NONE, |epoch| epoch.put(next, 0, &[2]))?;
            exposure.wait()
        }
    }
}

impl Worker {
    fn round(&mut self, targets: &[usize]) {
        for _ in 0..ACCESSES_IN_A_ROUND {
            let (window, target) = (self.rng.usize(..2), *self.rng.choice(targets).unwrap());
            let update = self.rng.choice(UPDATES).unwrap();
            let count = self.receipts[window][target][update as usize] + 1;
            match self.apply(&self.windows[window], target, update, count) {
                Ok(()) => self.receipts[window][target][update as usize] = count,
                Err(error) => {
                    assert!(
                        matches!(error.class(), ErrorClass::ProcAborted | ErrorClass::Timeout),
                        "{error}"
                    );
                    self.failures.insert(error.to_string());
                }
            }
            self.record();
        }
    }

    fn apply(&self, window: &Window<u64>, target: usize, update: Update, count: u64) -> Result<()> {
        let at = block(self.me, update).start;
        match update {
            Update::FetchAdd => {
                window.lock_shared(target, |epoch| epoch.fetch_op(target, at, 1, Op::Sum).map(drop))
            }
            Update::Accumulate => window
                .lock_shared(target, |epoch| epoch.accumulate(target, at, &[1; BLOCK], Op::Sum)),
            Update::Put => {
                window.lock_shared(target, |epoch| epoch.write(target, at, &[count; BLOCK]))
            }
            Update::Increment => window.lock_exclusive(target, |epoch| {
                let mut word = [0];
                epoch.read(target, at, &mut word)?;
                epoch.write(target, at, &[word[0] + 1])
            }),
        }
    }

    fn record(&self) {
        self.ledger.write_all_at(farwin::bytemuck::bytes_of(&self.receipts), 0).unwrap();
    }

    /// This rank's memory must hold all that any origin, dead or alive, was told is complete.
    fn audit(&self) {
        let receipts: [Receipts; RANKS] = std::array::from_fn(|origin| {
            let bytes = fs::read(side_channel(&format!("receipts {origin}"))).unwrap();
            farwin::bytemuck::pod_read_unaligned(&bytes)
        });
        for (index, window) in self.windows.iter().enumerate() {
            let words = window.local().to_vec();
            for (origin, update) in (0..RANKS).flat_map(|origin| UPDATES.map(|it| (origin, it))) {
                let of = |receipts: &Receipts| receipts[index][self.me][update as usize];
                let promised = match update {
                    Update::Increment => receipts.iter().map(of).sum(),
                    _ => of(&receipts[origin]),
                };
                let found = *words[block(origin, update)].iter().min().unwrap();
                assert!(found >= promised, "{found} of the {promised} updates of rank {origin}");
            }
        }
    }
}
