//! Plays one rank's part of a program, and compares all that it can see with the model.

use farwin::{Assertions, Communicator, Epoch, Hints, Job, LockKind, Result, Window};

use super::model::{self, Prediction, UNTOUCHED};
use super::{Action, MemoryKind, Mode, Program, Round, Step};

/// A step of this rank, and where its result goes.
struct Turn<'a> {
    step: &'a Step,
    /// In the window's own units.
    offset: usize,
    prediction: Prediction,
    fetched: Vec<i64>,
}

pub fn play(job: &Job, program: &Program) -> Result<()> {
    let members = job.world().group().include(&program.members)?;
    let Some(communicator) = job.world().create(&members)? else { return Ok(()) };
    let (me, mut memories) = (communicator.rank(), program.initial.clone());
    let window = make_window(job, &communicator, program)?;
    let is_dynamic = program.memory == MemoryKind::Dynamic;
    let attachment = is_dynamic.then(|| window.attach(vec![0; memories[me].len()])).transpose()?;
    let own = attachment.as_ref().map_or(window.local(), |attachment| attachment.segment());
    own.write(0, &memories[me])?;
    let starts = communicator
        .all_gather(&[attachment.as_ref().map_or(0, |attachment| attachment.address())])?;

    for (number, round) in program.rounds.iter().enumerate() {
        let mut turns = Vec::new();
        for step in &round.steps {
            let prediction = model::apply(step, &mut memories);
            let offset =
                starts[step.target] + step.offset * if is_dynamic { size_of::<i64>() } else { 1 };
            if step.origin == me {
                turns.push(Turn {
                    step,
                    offset,
                    prediction,
                    fetched: vec![UNTOUCHED; step.buffer.len()],
                });
            }
        }
        play_round(&window, &communicator, round, &mut turns)?;
        let place = format!("{:?}, round {number} under {:?}", program.memory, round.mode);
        for Turn { step, prediction, fetched, .. } in turns {
            assert!(fetched == prediction.fetched, "{place}: {:?} fetched wrongly", step.action);
        }
        assert!(own.to_vec() == memories[me], "{place}: rank {me} has the wrong memory");
        communicator.barrier()?;
    }
    Ok(())
}

fn make_window(job: &Job, communicator: &Communicator, program: &Program) -> Result<Window<i64>> {
    let len = program.initial[communicator.rank()].len();
    let hints = &Hints::new().with("farwin_atomics", if program.wants_nic { "nic" } else { "cpu" });
    match program.memory {
        MemoryKind::Shared if communicator.split_by_host()?.size() == communicator.size() => {
            Window::allocate_shared(communicator, len, hints)
        }
        MemoryKind::Allocated | MemoryKind::Shared => {
            Window::allocate_with(communicator, len, hints)
        }
        MemoryKind::Heap => Window::create(communicator, vec![0; len], hints),
        MemoryKind::Pooled => Window::create(communicator, job.alloc_mem(len, hints)?, hints),
        MemoryKind::Dynamic => Window::dynamic(communicator, hints),
    }
}

/// On return this rank's memory has all the round's updates, by the least that each mode needs.
fn play_round(
    window: &Window<i64>,
    communicator: &Communicator,
    round: &Round,
    turns: &mut [Turn<'_>],
) -> Result<()> {
    let (me, none) = (communicator.rank(), Assertions::NONE);
    let partners = |pair: fn(usize, usize) -> (usize, usize)| {
        let is_partner = |&other: &usize| {
            round.steps.iter().any(|step| (step.origin, step.target) == pair(me, other))
        };
        communicator
            .group()
            .include(&(0..communicator.size()).filter(is_partner).collect::<Vec<_>>())
    };
    match round.mode {
        Mode::Fence => window.fence(|epoch| take_turns(epoch, turns.iter_mut())),
        Mode::PostAndStart => {
            let exposure = window.post(&partners(|me, other| (other, me))?, none)?;
            window.start(&partners(|me, other| (me, other))?, none, |epoch| {
                take_turns(epoch, turns.iter_mut())
            })?;
            exposure.wait()
        }
        Mode::LockAll => {
            window.lock_all(|epoch| take_turns(epoch, turns.iter_mut()))?;
            communicator.barrier()
        }
        Mode::SharedLocks | Mode::ExclusiveLocks => {
            let kind = if round.mode == Mode::SharedLocks {
                LockKind::Shared
            } else {
                LockKind::Exclusive
            };
            for target in 0..communicator.size() {
                let turns = turns.iter_mut().filter(|turn| turn.step.target == target);
                window.lock_with(target, kind, none, |epoch| take_turns(epoch, turns))?;
            }
            communicator.barrier()
        }
    }
}

fn take_turns<'env, 'step: 'env>(
    epoch: &Epoch<'env, i64>,
    turns: impl Iterator<Item = &'env mut Turn<'step>>,
) -> Result<()> {
    for Turn { step, offset, prediction, fetched } in turns {
        let (rank, offset, data) = (step.target, *offset, &step.buffer[..]);
        let (target, origin) = (&*step.at_target.datatype, &*step.at_origin.datatype);
        match step.action {
            Action::Put => epoch.put_typed(rank, offset, target, data, origin)?,
            Action::Get => epoch.get_typed(rank, offset, target, fetched, origin)?,
            Action::Accumulate(op) => {
                epoch.accumulate_typed(rank, offset, target, data, origin, op)?
            }
            Action::GetAccumulate(op) => {
                epoch.get_accumulate_typed(
                    rank,
                    offset,
                    target,
                    (data, origin),
                    (fetched, origin),
                    op,
                )?;
            }
            Action::CompareAndSwap { .. } => {
                fetched[0] = epoch.compare_and_swap(rank, offset, prediction.expected, data[0])?
            }
            Action::Flush => epoch.flush(rank)?,
        }
    }
    Ok(())
}
