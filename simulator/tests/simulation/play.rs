//! One rank's part in a program. Whatever a call gives without an error must be what the model has.

use std::time::Duration;

use farwin_core::communicator::{Communicator, Fold, Schedule};
use farwin_core::window::{
    Afterwards, Allocation, Assertions, Backing, Completion, Location, Operation, Plan, Window,
};
use farwin_engine::control::LockKind;
use farwin_engine::datatype::{Buffer, Datatype, Scalar};
use farwin_engine::directory::Flavor;
use farwin_engine::mailbox::SendMode;
use farwin_engine::reduce::{Op, Reduction};
use farwin_engine::{Group, Hints, Request, Result};
use farwin_simulator::Rank;
use fastrand::Rng;

use crate::model::*;

pub const WORD: &Datatype = &Datatype::scalar(Scalar::U64);
const NONE: Assertions = Assertions::NONE;

struct Player<'a> {
    communicator: &'a Communicator,
    window: Window,
    me: usize,
    rng: Rng,
}

pub fn allocate(communicator: &Communicator, words: usize, hints: &Hints) -> Result<Window> {
    let backing = Backing::Allocated(Allocation { size: 8 * words, zeroed: true });
    // SAFETY: the window allocates its own memory.
    unsafe {
        Window::new(communicator, Flavor::Allocate, Ok(Plan { backing, disp_unit: 8, hints }))
    }
}

pub fn buffer(words: &mut [u64]) -> Buffer<'static> {
    Buffer { address: words.as_mut_ptr().cast(), count: words.len(), datatype: WORD }
}

pub fn play(rank: &Rank, communicator: &Communicator, program: &Program) -> Result<()> {
    let hints =
        Hints::new().with("farwin_atomics", if program.has_nic_atomics { "nic" } else { "cpu" });
    let (window, me) = (allocate(communicator, WORDS, &hints)?, communicator.team().rank());
    let mut player =
        Player { communicator, window, me, rng: Rng::with_seed(program.seed ^ me as u64) };
    for (number, round) in program.rounds.iter().enumerate() {
        if player.rng.u8(..8) == 0 {
            rank.pause(Duration::from_micros(10u64.pow(player.rng.u32(..7))));
        }
        match round {
            Round::Epoch(kind, accesses, digests) => {
                player.epoch(*kind, accesses).and_then(|()| player.check_memory(digests))?
            }
            Round::Increments(pairs, digests) => {
                player.increments(pairs).and_then(|()| player.check_memory(digests))?
            }
            Round::Messages(letters) => player.messages(letters, number as i32)?,
            Round::Collective(collective, len) => {
                player.collective(*collective, *len, number % 2 == 0)?
            }
        }
    }
    player.window.free(Afterwards::Kept)
}

/// Waits for all, so that their buffers are free whatever fails.
fn wait_for(requests: &[Request]) -> Result<()> {
    requests.iter().map(|request| request.wait().map(drop)).fold(Ok(()), Result::and)
}

impl Player<'_> {
    fn check_memory(&self, digests: &[u64]) -> Result<()> {
        self.communicator.team().run(Schedule::barrier)?;
        // SAFETY: the window has that many words, and nobody writes them between the barriers.
        let memory =
            unsafe { std::slice::from_raw_parts(self.window.own().memory.start.cast(), WORDS) };
        assert_eq!(digest(memory), digests[self.me], "the memory of rank {}", self.me);
        self.communicator.team().run(Schedule::barrier)
    }

    fn group_of(&self, ranks: impl Iterator<Item = usize>) -> (Vec<usize>, Group) {
        let ranks = Vec::from_iter(std::collections::BTreeSet::from_iter(ranks));
        let group = self.window.group().include(&ranks).unwrap();
        (ranks, group)
    }

    fn epoch(&mut self, kind: Synchronisation, accesses: &[Access]) -> Result<()> {
        let mine = Vec::from_iter(accesses.iter().filter(|it| it.origin == self.me));
        let (ranks, targets) = self.group_of(mine.iter().map(|it| it.target));
        let (_, origins) =
            self.group_of(accesses.iter().filter(|it| it.target == self.me).map(|it| it.origin));
        let window = &self.window;
        match kind {
            Synchronisation::Fence => window.fence(NONE)?,
            Synchronisation::LockAll => window.lock_all(NONE)?,
            Synchronisation::Locks => {
                ranks.iter().try_for_each(|&it| window.lock(it, LockKind::Shared, NONE))?
            }
            Synchronisation::PostStart => {
                window.post(&origins, NONE).and_then(|()| window.start(&targets, NONE))?
            }
        }
        let mut buffers = Vec::from_iter(mine.iter().map(|access| match &access.work {
            Work::Put(data) | Work::Accumulate(_, data) => data.clone(),
            Work::Get(_) | Work::Ticket(_) => vec![1; access.count],
        }));
        let mut requests = Vec::new();
        let started = mine.iter().zip(&mut buffers).try_for_each(|(access, data)| {
            let datatype = &WORD.vector(access.count, 1, access.stride as isize)?;
            let (origin, rank) = (buffer(data), Some(access.target));
            let to = Location { rank, displacement: access.at, count: 1, datatype };
            let operation = match access.work {
                Work::Put(_) => Operation::Put { origin, to, notifies: None },
                Work::Get(_) => Operation::Get { origin, from: to },
                Work::Accumulate(op, _) => Operation::Accumulate { origin, result: None, to, op },
                Work::Ticket(_) => {
                    Operation::Accumulate { origin, result: Some(origin), to, op: Op::Sum }
                }
            };
            // SAFETY: the buffers are left alone until they are free, whatever fails.
            unsafe {
                match self.rng.u8(..6) {
                    0 => window.perform(operation),
                    1 => window.submit(operation, Completion::Local).map(|it| requests.push(it)),
                    2 => window.submit(operation, Completion::Remote).map(|it| requests.push(it)),
                    _ => window.issue(operation),
                }
            }
        });
        let ended = started.and_then(|()| match kind {
            Synchronisation::Fence => window.fence(Assertions::NO_SUCCEED),
            Synchronisation::LockAll => window.unlock_all(),
            Synchronisation::Locks => ranks.iter().try_for_each(|&rank| window.unlock(rank)),
            Synchronisation::PostStart => window.complete().and_then(|()| window.wait()),
        });
        // An epoch that has ended well has left nothing to wait for.
        assert!(ended.is_err() || requests.iter().all(|request| request.test().is_some()));
        ended.inspect_err(|_| drop(window.await_buffers())).and(wait_for(&requests))?;
        for (access, data) in mine.iter().zip(&buffers) {
            match &access.work {
                Work::Get(expected) => {
                    assert!(data == expected, "a get from rank {}", access.target)
                }
                Work::Ticket(range) => {
                    assert!(range.contains(&data[0]), "{data:?} is not in {range:?}")
                }
                Work::Put(_) | Work::Accumulate(..) => {}
            }
        }
        Ok(())
    }

    fn increments(&self, pairs: &[(usize, usize)]) -> Result<()> {
        for &(_, target) in pairs.iter().filter(|(origin, _)| *origin == self.me) {
            let to =
                Location { rank: Some(target), displacement: GUARDED, count: 1, datatype: WORD };
            let mut word = [0];
            self.window.lock(target, LockKind::Exclusive, NONE)?;
            // SAFETY: the word is not touched during the calls.
            unsafe {
                self.window.perform(Operation::Get { origin: buffer(&mut word), from: to })?;
                word[0] += 1;
                self.window.perform(Operation::Put {
                    origin: buffer(&mut word),
                    to,
                    notifies: None,
                })?;
            }
            self.window.unlock(target)?;
        }
        Ok(())
    }

    /// All have one tag, so each receive must get the message that was sent in its place.
    fn messages(&mut self, letters: &[Letter], tag: i32) -> Result<()> {
        let sides =
            letters.iter().enumerate().flat_map(|(seed, it)| [(seed, it, 0), (seed, it, 1)]);
        let mut mine =
            Vec::from_iter(sides.filter(|&(_, it, side)| [it.from, it.to][side] == self.me));
        let first = self.rng.usize(..3);
        mine.sort_by_key(|&(_, _, side)| side != first);
        let spread = |seed, letter: &Letter, side: usize| {
            let gaps = std::iter::repeat_n(7, letter.strides[side] - 1);
            Vec::from_iter(
                words(seed, letter.len)
                    .into_iter()
                    .flat_map(|it| [it].into_iter().chain(gaps.clone())),
            )
        };
        let mut buffers = Vec::from_iter(mine.iter().map(|&(seed, letter, side)| match side {
            0 => spread(seed, letter, 0),
            _ => vec![7; letter.len * letter.strides[1]],
        }));
        let mut requests = Vec::new();
        let started = mine.iter().zip(&mut buffers).try_for_each(|(&(_, letter, side), data)| {
            let datatype = &WORD.vector(letter.len, 1, letter.strides[side] as isize)?;
            let data = Buffer { count: 1, datatype, ..buffer(data) };
            let mode =
                if self.rng.u8(..4) == 0 { SendMode::Synchronous } else { SendMode::Standard };
            // SAFETY: the buffers are left alone until the requests have ended.
            let request = unsafe {
                match side {
                    0 => self.communicator.send(data, letter.to, tag, mode),
                    _ => self.communicator.receive(data, Some(letter.from), Some(tag)),
                }
            };
            request.map(|request| requests.push(request))
        });
        requests.iter().filter(|_| started.is_err()).for_each(Request::cancel);
        // After a failure the others are taken back, since their peers may be waiting for this rank too.
        let ended = requests.iter().try_for_each(|request| request.wait().map(drop));
        requests.iter().for_each(Request::cancel);
        started.and(ended).and(wait_for(&requests))?;
        for (&(seed, letter, side), data) in mine.iter().zip(&buffers) {
            assert!(*data == spread(seed, letter, side), "a message from rank {}", letter.from);
        }
        Ok(())
    }

    fn collective(&self, collective: Collective, len: usize, blocks: bool) -> Result<()> {
        let (team, me) = (self.communicator.team(), self.me);
        let size = team.group().size();
        let sum_of = |ranks: std::ops::Range<usize>| {
            let add = |sum: Vec<u64>, it: Vec<u64>| {
                sum.iter().zip(it).map(|(a, b)| a.wrapping_add(b)).collect()
            };
            ranks.map(|rank| words(rank, len)).reduce(add).unwrap_or(words(me, len))
        };
        let expected = match collective {
            Collective::Fold(Fold::Reduce { root }) if root != me => words(me, len),
            Collective::Fold(Fold::AllReduce | Fold::Reduce { .. }) => sum_of(0..size),
            Collective::Fold(Fold::Scan) => sum_of(0..me + 1),
            Collective::Fold(Fold::ExclusiveScan) => sum_of(0..me),
            Collective::Broadcast(root) => words(root, len),
            Collective::AllGather => (0..size).flat_map(|rank| words(rank, len)).collect(),
            Collective::AllToAll => {
                (0..size).flat_map(|rank| words(rank * size + me, len)).collect()
            }
        };
        let mut data = match collective {
            Collective::AllGather => words(me, len).repeat(size),
            Collective::AllToAll => {
                (0..size).flat_map(|rank| words(me * size + rank, len)).collect()
            }
            _ => words(me, len),
        };
        let (all, sum) = (buffer(&mut data), Reduction::new(Op::Sum, Scalar::U64)?);
        let part = |rank: usize| Buffer {
            address: all.address.wrapping_add(8 * rank * len),
            count: len,
            ..all
        };
        let parts = &Vec::from_iter((0..size).map(part));
        // SAFETY: the data is left alone until the collective has ended.
        let algorithm = async |schedule: Schedule<'_>| unsafe {
            match collective {
                Collective::Fold(fold) => {
                    let result =
                        Some(all).filter(|_| !matches!(fold, Fold::Reduce { root } if root != me));
                    schedule
                        .fold(fold, all, result, |lower, higher| sum.combine(higher, lower))
                        .await
                }
                Collective::Broadcast(root) => schedule.broadcast(all, root).await,
                Collective::AllGather => schedule.all_gather(None, parts).await,
                Collective::AllToAll => schedule.all_to_all(None, parts).await,
            }
        };
        match blocks {
            true => team.run(algorithm)?,
            // SAFETY: as above. The barrier runs beside it.
            false => wait_for(&unsafe { [team.start(algorithm), team.start(Schedule::barrier)] })?,
        }
        assert!(data == expected, "a collective on rank {me}");
        Ok(())
    }
}
