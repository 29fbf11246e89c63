//! Applying commands to memory that is on a GPU.
//!
//! The processor still does every accumulate, on a copy and under the guard. So there is one atomicity
//! domain, and every type and operation works.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Exposed, Target};
use crate::datatype::{Run, RunList, gather_from, moves, scatter_to, staged};
use crate::gpu::{Gpu, Stage};
use crate::peers::PeerTable;
use crate::reduce::Op;
use crate::thresholds::{BOUNCE_SLOTS, MOST_BOUNCE_BUFFERS, STAGE};
use crate::transport::Span;
use crate::wire::{Command, LongRuns, Message, Refusal, Signal};
use crate::{Error, Peer, Result};

static BOUNCE_BUFFERS: AtomicUsize = AtomicUsize::new(0);

/// The parts of a window that are on GPUs.
#[derive(Default)]
pub struct OnGpus {
    /// By their first addresses, with their lengths.
    parts: BTreeMap<usize, (usize, &'static Gpu)>,
    bounces: FxHashMap<Peer, Arc<Bounce>>,
}

/// Pinned memory that one origin writes and reads in place of the window. Whoever registers it keeps it.
pub struct Bounce(Mutex<Stage>);

impl OnGpus {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn add(&mut self, memory: Span, gpu: &'static Gpu) {
        self.parts.insert(memory.start.addr(), (memory.len, gpu));
    }

    pub fn remove(&mut self, start: usize) {
        self.parts.remove(&start);
    }

    /// There is none if the process has too many, or `origin` has one already.
    pub fn open_bounce(&mut self, origin: Peer) -> Option<Arc<Bounce>> {
        let &(_, gpu) = self.parts.values().next()?;
        if self.bounces.contains_key(&origin) || BOUNCE_BUFFERS.load(Relaxed) >= MOST_BOUNCE_BUFFERS
        {
            return None;
        }
        let stage = Stage::take(gpu, BOUNCE_SLOTS * STAGE).ok()?;
        // SAFETY: nothing else has the stage. It may hold another window's bytes.
        unsafe { stage.bytes().start.write_bytes(0, stage.bytes().len) };
        BOUNCE_BUFFERS.fetch_add(1, Relaxed);
        Some(self.bounces.entry(origin).insert_entry(Arc::new(Bounce(stage.into()))).get().clone())
    }

    /// On return nothing from the bounce buffers of these origins is on its way to the window.
    pub fn close_bounces(&mut self, is_closed: impl Fn(Peer) -> bool) {
        for (_, bounce) in self.bounces.extract_if(|&origin, _| is_closed(origin)) {
            let _ = bounce.0.lock().finish();
        }
    }

    /// Waits for the last scatter of `origin`.
    pub(super) fn finish(&self, origin: Peer) -> Result<()> {
        self.bounces.get(&origin).map_or(Ok(()), |bounce| bounce.0.lock().finish())
    }

    /// Unlike the driver, this still knows once a GPU has failed.
    pub fn at(&self, address: usize) -> Option<&'static Gpu> {
        let (start, &(len, gpu)) = self.parts.range(..=address).next_back()?;
        (address - start < len).then_some(gpu)
    }
}

impl Bounce {
    pub fn bytes(&self) -> Span {
        self.0.lock().bytes()
    }
}

impl Drop for Bounce {
    fn drop(&mut self) {
        BOUNCE_BUFFERS.fetch_sub(1, Relaxed);
    }
}

impl Target {
    /// Applies a command that reaches a GPU, and says whether it was one.
    #[cold]
    #[inline(never)]
    pub(super) fn apply_on_gpu(
        &mut self,
        from: Peer,
        command: Command<'_>,
        may_postpone: bool,
        peers: &mut PeerTable,
    ) -> Result<bool, Refusal> {
        // Only now does the last scatter have to be done, so it has overlapped the network.
        self.on_gpus.finish(from).map_err(failed)?;
        let Some((gpu, runs)) = self.locate(command)? else { return Ok(false) };
        let (size, runs) = (runs.iter().map(Run::size).sum(), || runs.iter().copied());
        // SAFETY: here and in `store`, the runs are admitted, and the bytes have their size.
        let load = || unsafe {
            let mut bytes = vec![0; size];
            gather_from(gpu, runs(), &mut bytes).map(|()| bytes).map_err(failed)
        };
        // SAFETY: as above.
        let store = |bytes: &[u8]| unsafe { scatter_to(gpu, bytes, runs()) }.map_err(failed);
        let answer = match command {
            Command::Put { data, .. } | Command::PutBlock { data, .. } => {
                store(data).map(|()| Vec::new())?
            }
            Command::Accumulate { reduction, data, .. }
            | Command::AccumulateBlock { reduction, data, .. }
                if reduction.op() != Op::NoOp =>
            {
                let (_held, previous) = (self.hold_guard(may_postpone, peers)?, load()?);
                let mut next = previous.clone();
                reduction.combine(&mut next, data);
                store(&next).map(|()| previous)?
            }
            Command::CompareSwap { values, .. } => {
                let (_held, previous) = (self.hold_guard(may_postpone, peers)?, load()?);
                values.strip_prefix(&previous[..]).into_iter().try_for_each(store)?;
                previous
            }
            Command::Scatter { slot, .. } | Command::Gather { slot, .. } => {
                let mut stage = self.on_gpus.bounces.get(&from).ok_or(Refusal::Unstaged)?.0.lock();
                let slot = staged(&stage, usize::from(slot) * STAGE);
                // SAFETY: the runs are admitted, and parsing found that they fit the slot. A bounce buffer
                // is closed before the memory goes.
                let copied = unsafe {
                    match command.writes() {
                        true => stage.start(moves(slot, runs())),
                        false => stage.run(moves(runs(), slot)),
                    }
                };
                copied.map(|()| Vec::new()).map_err(failed)?
            }
            _ => load()?,
        };
        if command.expects_answer() {
            let signal = Signal::Answer { data: &answer };
            peers.tell(from, Message::Signal { window: self.window, signal });
        }
        Ok(true)
    }

    /// The addresses that a command reaches, if they are admitted and on a GPU.
    fn locate(&self, command: Command<'_>) -> Result<Option<(&'static Gpu, RunList)>, Refusal> {
        let block = |offset, len| RunList::from([Run::block(offset, len)]);
        let mut runs = match command {
            Command::PutBlock { offset, data } | Command::AccumulateBlock { offset, data, .. } => {
                block(offset, data.len())
            }
            Command::GetBlock { offset, len } => block(offset, len.into()),
            Command::CompareSwap { offset, values } => block(offset, values.len() / 2),
            Command::Put { runs, .. }
            | Command::Get { runs }
            | Command::Accumulate { runs, .. }
            | Command::Scatter { runs: LongRuns(runs), .. }
            | Command::Gather { runs: LongRuns(runs), .. } => runs.iter().collect(),
            _ => return Ok(None),
        };
        runs.retain(|run| run.size() > 0);
        let base = self.exposed.admit(runs.iter().copied())?;
        runs.iter_mut().for_each(|run| *run = run.at(base));
        let gpu = runs.first().and_then(|first| self.on_gpus.at(first.offset as usize));
        if let Exposed::Dynamic(_) = self.exposed {
            let ends = |run: Run| run.offsets().flat_map(move |it| [it, it + run.len as isize - 1]);
            let holder = |gpu: Option<&Gpu>| gpu.map(std::ptr::from_ref);
            let is_alike = |address| holder(self.on_gpus.at(address as usize)) == holder(gpu);
            if !runs.iter().copied().flat_map(ends).all(is_alike) {
                return Err(Refusal::MixedMemory);
            }
        }
        Ok(gpu.map(|gpu| (gpu, runs)))
    }
}

/// The cause is this process's to know, and the origin is only told where to look.
pub(super) fn failed(cause: Error) -> Refusal {
    tracing::warn!(%cause, "cannot serve a window on a GPU");
    Refusal::GpuFailed
}
