//! Timing farwin's operations, through the API that programs use.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Result, ensure};
use farwin::{Assertions, Communicator, Epoch, Hints, Job, LockKind, Op, Window};

use super::case::{Case, Memory, Operation, WORD};
use super::timing::{Latency, latency};
use super::{ORIGIN, TARGET};

const LONGEST_BURST: usize = 256;
const BURST_BYTES: usize = 1 << 20;
/// In its last fence the origin writes this plus how many there were. The target may see that early.
const LAST: u64 = 2;
/// It goes this many words after the data, so that the target's looks cost the puts no cache miss.
const LAST_GAP: usize = 32;

#[derive(Clone, Copy)]
pub struct Figures {
    /// Of one operation and its completion.
    pub latency: Latency,
    /// Operations in a second. Those that can be are issued in bursts, and completed together.
    pub rate: f64,
}

/// Collective over the pair. Only the origin gets figures.
pub fn measure(
    job: &Job,
    pair: &Communicator,
    case: Case,
    time: Duration,
) -> Result<Option<Figures>> {
    let words = case.bytes / WORD;
    let burst = if case.operation.is_sized() { BURST_BYTES / case.bytes } else { 1 };
    let len = words * burst.clamp(1, LONGEST_BURST);
    let window = open_window(job, pair, case, len + LAST_GAP + 1)?;
    let mut local = match case.memory {
        Memory::Heap => vec![0; len].into(),
        Memory::Allocate | Memory::AllocMem => job.alloc_mem(len, &Hints::new())?,
    };
    // Pages that were never written would all be one page of zeros.
    local.fill(1);
    window.fence(|_| window.local().write(0, &local))?;

    let mut figures = None;
    if pair.rank() == ORIGIN {
        let latency = time_one(&window, case.operation, &mut local[..words], time)?;
        let rate = match case.operation.is_sized() {
            true => time_bursts(&window, case.operation, &mut local, words, time)?,
            false => 1.0 / latency.median,
        };
        figures = Some(Figures { latency, rate });
    } else if case.operation == Operation::FenceEpoch {
        let mut fences = 0;
        while window.local().load(words + LAST_GAP)? != LAST + fences {
            window.next_fence(|_| Ok(()))?;
            fences += 1;
        }
    }
    pair.barrier()?;
    Ok(figures)
}

fn open_window(job: &Job, pair: &Communicator, case: Case, len: usize) -> Result<Window<u64>> {
    let domain = if case.operation == Operation::NicFetchAdd { "nic" } else { "cpu" };
    let hints = Hints::new().with("farwin_atomics", domain);
    let window = match case.memory {
        Memory::Allocate => Window::allocate_with(pair, len, &hints),
        Memory::AllocMem => Window::create(pair, job.alloc_mem(len, &hints)?, &hints),
        Memory::Heap => Window::create(pair, vec![0; len], &hints),
    }?;
    ensure!(
        window.hints().get("farwin_atomics") == Some(domain),
        "nic-fetch-add needs an RDMA device with atomics on both ranks"
    );
    Ok(window)
}

fn time_one(
    window: &Window<u64>,
    operation: Operation,
    local: &mut [u64],
    time: Duration,
) -> farwin::Result<Latency> {
    match operation {
        Operation::Put => {
            let local = &*local;
            window.lock_all(|epoch| {
                latency(time, || flushed(epoch, epoch.put(TARGET, 0, black_box(local))))
            })
        }
        Operation::Get => {
            window.lock_all(|epoch| latency(time, || epoch.read(TARGET, 0, black_box(local))))
        }
        Operation::Accumulate => window.lock_all(|epoch| {
            latency(time, || flushed(epoch, epoch.accumulate(TARGET, 0, black_box(local), Op::Sum)))
        }),
        Operation::FetchAdd | Operation::NicFetchAdd => window
            .lock_all(|epoch| latency(time, || epoch.fetch_op(TARGET, 0, 1, Op::Sum).map(drop))),
        Operation::CompareSwap => window
            .lock_all(|epoch| latency(time, || epoch.compare_and_swap(TARGET, 0, 1, 1).map(drop))),
        Operation::LockEpoch => {
            latency(time, || window.lock_exclusive(TARGET, |epoch| epoch.put(TARGET, 0, local)))
        }
        Operation::FenceEpoch => {
            let mut fences = 1;
            let figures = latency(time, || {
                fences += 1;
                window.next_fence(|epoch| epoch.put(TARGET, 0, local))
            })?;
            let at = local.len() + LAST_GAP;
            window.next_fence(|epoch| epoch.write(TARGET, at, &[LAST + fences])).map(|()| figures)
        }
    }
}

#[inline]
fn flushed(epoch: &Epoch<'_, u64>, started: farwin::Result<()>) -> farwin::Result<()> {
    started.and_then(|()| epoch.flush(TARGET))
}

/// Gives operations in a second. Each burst is an epoch that takes no lock.
fn time_bursts(
    window: &Window<u64>,
    operation: Operation,
    local: &mut [u64],
    words: usize,
    time: Duration,
) -> farwin::Result<f64> {
    let count = local.len() / words;
    let burst = latency(time, || {
        window.lock_with(TARGET, LockKind::Shared, Assertions::NO_CHECK, |epoch| {
            local.chunks_mut(words).enumerate().try_for_each(|(index, data)| match operation {
                Operation::Get => epoch.get(TARGET, index * words, data),
                Operation::Accumulate => epoch.accumulate(TARGET, index * words, data, Op::Sum),
                _ => epoch.put(TARGET, index * words, data),
            })
        })
    })?;
    Ok(count as f64 / burst.median)
}
