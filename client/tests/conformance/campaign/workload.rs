//! What each rank does while faults come, and how it then checks its memory.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use farwin::{Assertions, Communicator, ErrorClass, Job, Op, Result, Window};
use fastrand::Rng;

use super::RANKS;
use crate::support::{NO_HINTS, neighbours, pattern, side_channel};

/// Enough words for every path: messages, the transport's write, and several batches.
const BLOCK: usize = 1500;
const ACCESSES_IN_A_ROUND: usize = 12;
/// Enough bytes to be striped.
const BULK: usize = 600_000;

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
    let (world, me) = (job.world(), job.rank());
    let meetings = Window::<u8>::allocate(world, 1)?;
    let mut worker = Worker::new(world, seed)?;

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
    let receipts = std::array::from_fn(|origin| {
        let bytes = fs::read(side_channel(&format!("receipts {origin}"))).unwrap();
        farwin::bytemuck::pod_read_unaligned(&bytes)
    });
    worker.audit(&receipts, u64::ge);
    for failure in &worker.failures {
        let mut lost = (0..RANKS).filter(|rank| !ranks.contains(rank));
        assert!(lost.any(|rank| failure.starts_with(&format!("rank {rank} "))), "{failure}");
    }
    worker.windows.into_iter().try_for_each(Window::free)?;
    println!("survivors: {ranks:?}");
    Ok(meetings.free()?)
}

/// Goes on until rank 0 finds the side channel `enough`, and prints "all counted".
pub fn play_exactly(job: Job, seed: u64) -> Result<()> {
    let (world, me, (before, after)) = (job.world(), job.rank(), neighbours(&job));
    let meetings = Window::<u8>::allocate(world, 1)?;
    let bulk = Window::create(world, vec![0; BULK], NO_HINTS)?;
    let (mut worker, mut in_step) = (Worker::new(world, seed)?, Rng::with_seed(seed));
    for round in 0.. {
        worker.round(&Vec::from_iter(0..RANKS));
        assert!(worker.failures.is_empty(), "{:?}", worker.failures);
        meet(world, &meetings, &mut in_step)?;

        let len = BULK >> in_step.u8(..3).pow(3);
        let (data, mut found) = (pattern(round + me, len), vec![0; len]);
        world.send_receive((&data, after, 0), (&mut found, Some(before), None))?;
        assert!(found == pattern(round + before, len), "the message of round {round}");
        bulk.fence(|epoch| epoch.write(after, 0, &data))?;
        assert!(bulk.local().to_vec()[..len] == found, "the put of round {round}");
        bulk.fence(|epoch| epoch.get(after, 0, &mut found))?;
        let before_get = pattern(round + before, len);
        assert!(found == data, "the get of round {round}: {}", damage(&found, &data, &before_get));

        let mut is_enough = [u8::from(me == 0 && side_channel("enough").exists())];
        world.all_reduce(&mut is_enough, Op::Max)?;
        if is_enough == [1] {
            break;
        }
    }
    worker.audit(&world.all_gather(&[worker.receipts])?.try_into().unwrap(), u64::eq);
    println!("all counted");
    Ok(())
}

/// Where `found` is wrong, and how many of those bytes are still `old`.
fn damage(found: &[u8], expected: &[u8], old: &[u8]) -> String {
    let wrong = Vec::from_iter((0..found.len()).filter(|&at| found[at] != expected[at]));
    let untouched = wrong.iter().filter(|&&at| found[at] == old[at]).count();
    let (first, last, len) = (wrong[0], wrong[wrong.len() - 1], found.len());
    format!(
        "{} of {len} bytes are wrong, from {first} to {last}, and {untouched} of them untouched",
        wrong.len()
    )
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
    fn new(world: &Communicator, seed: u64) -> Result<Self> {
        let (me, len) = (world.rank(), RANKS * UPDATES.len() * BLOCK);
        let worker = Self {
            me,
            windows: [
                Window::allocate(world, len)?,
                Window::create(world, vec![0; len], NO_HINTS)?,
            ],
            receipts: Receipts::default(),
            ledger: File::create(side_channel(&format!("receipts {me}"))).unwrap(),
            failures: HashSet::new(),
            rng: Rng::with_seed(seed * 100 + me as u64),
        };
        worker.record();
        Ok(worker)
    }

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

    /// Compares this rank's memory with what each origin, dead or alive, was told is complete.
    fn audit(&self, receipts: &[Receipts; RANKS], agrees: fn(&u64, &u64) -> bool) {
        for (index, window) in self.windows.iter().enumerate() {
            let words = window.local().to_vec();
            for (origin, update) in (0..RANKS).flat_map(|origin| UPDATES.map(|it| (origin, it))) {
                let of = |receipts: &Receipts| receipts[index][self.me][update as usize];
                let promised = match update {
                    Update::Increment => receipts.iter().map(of).sum(),
                    _ => of(&receipts[origin]),
                };
                let wrong = words[block(origin, update)].iter().find(|it| !agrees(it, &promised));
                assert_eq!(wrong, None, "of the {promised} updates of rank {origin}");
            }
        }
    }
}
