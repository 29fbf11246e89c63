//! Timing accesses from one GPU buffer to another, through the API that MPI programs use.

use std::time::Duration;

use anyhow::{Context, Result};
use farwin::Communicator;
use farwin::raw::{
    self, Afterwards, Assertions, Backing, Buffer, Datatype, Flavor, GpuMemory, Hints, Location,
    Op, Plan, Scalar, Window,
};

use super::case::{Case, Operation, WORD};
use super::measure::Figures;
use super::timing::latency;
use super::{ORIGIN, TARGET};

/// Collective over the pair. Only the origin gets figures.
pub fn measure(pair: &Communicator, case: Case, time: Duration) -> Result<Option<Figures>> {
    let (burst, hints) = (case.burst(), &Hints::new());
    let (local, exposed) = (allocate(burst * case.bytes)?, allocate(burst * case.bytes)?);
    let backing = Backing::Given(exposed.span(), Box::new(exposed));
    let plan = Plan { backing, disp_unit: case.bytes, hints };
    // SAFETY: the window has the memory's owner.
    let mut window = unsafe { Window::new(pair.as_raw(), Flavor::Create, Ok(plan)) }?;

    let (count, datatype) = (case.bytes / WORD, &Datatype::scalar(Scalar::U64));
    let issue = |index: usize| {
        let address = local.span().after(index * case.bytes).start;
        let origin = Buffer { address, count, datatype };
        let at = Location { rank: Some(TARGET), displacement: index, count, datatype };
        let operation = match case.operation {
            Operation::Put => raw::Operation::Put { origin, to: at, notifies: None },
            Operation::Get => raw::Operation::Get { origin, from: at },
            _ => raw::Operation::Accumulate { origin, result: None, to: at, op: Op::Sum },
        };
        // SAFETY: the buffer is dropped after the window, which completes every access.
        unsafe { window.issue(operation) }
    };
    let mut figures = None;
    if pair.rank() == ORIGIN {
        let time_burst =
            |count| latency(time, || (0..count).try_for_each(issue).and(window.flush(TARGET)));
        window.lock_all(Assertions::NONE)?;
        let (latency, rate) = (time_burst(1)?, burst as f64 / time_burst(burst)?.median);
        window.unlock_all()?;
        figures = Some(Figures { latency, rate });
    }
    window.free(Afterwards::Kept)?;
    Ok(figures)
}

/// The median seconds of a copy within this process's GPU.
pub fn bare_copy(case: Case, time: Duration) -> Result<f64> {
    let (from, to) = (allocate(case.bytes)?, allocate(case.bytes)?);
    let [from, to] = [&from, &to].map(|it| Buffer::bytes(it.span().start, case.bytes));
    // SAFETY: both have that many bytes.
    Ok(latency(time, || unsafe { from.copy_to(to, case.bytes) })?.median)
}

fn allocate(len: usize) -> Result<GpuMemory> {
    let memory = GpuMemory::asked_by(Some("cuda:device"), len);
    memory.context("cannot measure a GPU")?.context("no bytes were asked for")
}
