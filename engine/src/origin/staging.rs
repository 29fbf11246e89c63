//! A long put or get over a link, of which a side is on a GPU. No transport can reach that.
//!
//! Its blocks travel packed, in parcels. This rank's GPU fills or empties a stage. A target's does the
//! same with a slot of the *bounce buffer* that it keeps for this origin. Several parcels are under way,
//! so those copies overlap the network.

use std::collections::VecDeque;

use super::ledger::Mark;
use super::port::{Port, Posted, Region};
use crate::Result;
use crate::blocks::Direction;
use crate::datatype::{Run, moves, staged};
use crate::gpu::{Gpu, Stage};
use crate::thresholds::{BOUNCE_SLOTS, SMALLEST_BLOCK, SMALLEST_GATHERED, SMALLEST_STAGED, STAGE};
use crate::transport::{RemoteKey, Span};
use crate::wire::{Command, LongRuns, Message, Runs, Signal};

/// The answer to a scatter only says that the target has finished with the slot before.
const UNDER_WAY: usize = BOUNCE_SLOTS - 1;

/// It outlasts an operation that is cancelled, since a transport may still have its stages.
#[derive(Default)]
pub struct Staging {
    bounce: Bounce,
    parcels: VecDeque<Parcel>,
    next_slot: usize,
}

#[derive(Default)]
enum Bounce {
    #[default]
    Unasked,
    Asked,
    Refused,
    Key(RemoteKey),
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Copy,
    AwaitCopy,
    Transfer,
    Command,
    AwaitLink,
}

/// Each step does nothing unless its side is on a GPU.
const PUT: &[Step] = &[Step::Copy, Step::AwaitCopy, Step::Transfer, Step::Command, Step::AwaitLink];
const GET: &[Step] =
    &[Step::Command, Step::AwaitLink, Step::Transfer, Step::AwaitLink, Step::Copy, Step::AwaitCopy];

struct Parcel {
    direction: Direction,
    /// How many of its steps it has taken.
    taken: usize,
    /// Its blocks here, by their addresses, and at the target. One that has none only has the target
    /// finish its last scatter.
    here: Vec<Run>,
    there: Vec<Run>,
    stage: Option<Stage>,
    slot: usize,
    /// The writes or reads that have yet to be posted.
    transfers: VecDeque<(Span, isize)>,
    awaited: Mark,
}

/// Whether `size` bytes in such blocks are worth more than commands, given the GPU that has them here.
pub(super) fn pays(region: &Region, gpu: Option<&Gpu>, size: usize, mean_block: usize) -> bool {
    let smallest = match region.is_on_gpu && gpu.is_some() {
        true => SMALLEST_GATHERED,
        false => region.lane.capabilities.smallest_transfer.max(SMALLEST_BLOCK),
    };
    size >= SMALLEST_STAGED && mean_block >= smallest
}

impl Port<'_> {
    /// Whether [`stage`](Self::stage) may be called. There is no answer until the target has given one.
    pub(super) fn can_stage(&mut self, region: &Region) -> Result<Option<bool>> {
        self.peers.check_serves(self.path.peer)?;
        let bounce = &mut self.ledger.staging.get_or_insert_default().bounce;
        Ok(match bounce {
            _ if !region.is_on_gpu => Some(true),
            Bounce::Unasked => {
                *bounce = Bounce::Asked;
                let (window, signal) = (self.path.window, Signal::AskBounce);
                self.peers.tell(self.path.peer, Message::Signal { window, signal });
                None
            }
            Bounce::Asked => None,
            // The target may have one to spare for the next operation.
            Bounce::Refused => {
                *bounce = Bounce::Unasked;
                Some(false)
            }
            Bounce::Key(_) => Some(true),
        })
    }

    /// Moves some more of the `left` bytes, and says whether all have arrived. `next` gives a block of
    /// no more than it is told, and its offset at the target.
    ///
    /// # Safety
    ///
    /// The blocks are on `gpu`, or on the host if there is none, and valid until the operation has ended.
    pub(super) unsafe fn stage(
        &mut self,
        region: &Region,
        (direction, gpu): (Direction, Option<&'static Gpu>),
        left: &mut usize,
        mut next: impl FnMut(usize) -> (Span, isize),
    ) -> Result<bool> {
        let mut staging = self.ledger.staging.take().unwrap_or_default();
        let most = self.lanes.payload_limit(self.path.peer) / Runs::ENCODED_RUN;
        let mut advance = || {
            while *left > 0 && staging.has_room() {
                let mut parcel = Parcel::new(direction, gpu, staging.next_slot)?;
                staging.next_slot = (staging.next_slot + 1) % BOUNCE_SLOTS;
                *left -= parcel.fill(region, STAGE.min(*left), most, &mut next);
                staging.parcels.push_back(parcel);
                if *left == 0 && direction == Direction::Write && region.is_on_gpu {
                    staging.parcels.push_back(Parcel::closing());
                }
                self.has_moved = true;
            }
            // SAFETY: the caller's promise, and an operation that ends early abandons its parcels.
            unsafe { staging.advance(self, region) }
        };
        let advanced = advance();
        if advanced.is_err() {
            staging.abandon(self.ledger.mark());
        }
        let is_done = *left == 0 && staging.parcels.is_empty();
        self.ledger.staging = Some(staging);
        advanced.map(|()| is_done)
    }
}

impl Staging {
    /// An empty key says that there is no bounce buffer.
    pub fn on_bounce(&mut self, key: &[u8]) {
        if let Bounce::Asked = self.bounce {
            self.bounce =
                if key.is_empty() { Bounce::Refused } else { Bounce::Key(RemoteKey(key.to_vec())) };
        }
    }

    /// On return the GPU no longer touches the operation's buffer. The link has finished with it at `mark`.
    pub(super) fn abandon(&mut self, mark: Mark) {
        if self.parcels.is_empty() {
            return;
        }
        self.parcels.retain(|parcel| !parcel.is_closing());
        for parcel in &mut self.parcels {
            let _ = parcel.stage.as_mut().map(Stage::finish);
            (parcel.direction, parcel.taken, parcel.awaited) =
                (Direction::Write, PUT.len() - 1, mark);
        }
        self.parcels.push_back(Parcel::closing());
    }

    fn has_room(&self) -> bool {
        self.parcels.len() < UNDER_WAY && !self.parcels.back().is_some_and(Parcel::is_closing)
    }

    /// # Safety
    ///
    /// The blocks of the parcels are valid.
    unsafe fn advance(&mut self, port: &mut Port<'_>, region: &Region) -> Result<()> {
        let bounce = match &self.bounce {
            Bounce::Key(key) => Some(Region { key: key.clone(), ..*region }),
            _ => None,
        };
        // No parcel takes a step before the one ahead of it has, which keeps the slots in turn.
        let mut allowed = usize::MAX;
        for parcel in &mut self.parcels {
            while let Some(&step) = parcel.steps().get(parcel.taken).filter(|_| parcel.taken < allowed)
                // SAFETY: the caller's promise.
                && unsafe { parcel.take(step, port, bounce.as_ref().unwrap_or(region)) }?
            {
                (parcel.taken, port.has_moved) = (parcel.taken + 1, true);
            }
            allowed = parcel.taken;
        }
        while self.parcels.pop_front_if(|it| it.taken == it.steps().len()).is_some() {}
        Ok(())
    }
}

impl Parcel {
    fn new(direction: Direction, gpu: Option<&'static Gpu>, slot: usize) -> Result<Self> {
        let stage = gpu.map(|gpu| Stage::take(gpu, STAGE)).transpose()?;
        Ok(Self { direction, stage, slot, ..Self::closing() })
    }

    fn closing() -> Self {
        let (here, there, transfers, awaited) = Default::default();
        let direction = Direction::Write;
        Self { direction, taken: 0, here, there, stage: None, slot: 0, transfers, awaited }
    }

    fn is_closing(&self) -> bool {
        self.there.is_empty()
    }

    fn steps(&self) -> &'static [Step] {
        if self.direction == Direction::Write { PUT } else { GET }
    }

    /// Takes up to `room` bytes in up to `most` blocks, and gives their size.
    fn fill(
        &mut self,
        region: &Region,
        room: usize,
        most: usize,
        mut next: impl FnMut(usize) -> (Span, isize),
    ) -> usize {
        let mut size = 0;
        while size < room && self.there.len() < most {
            let (block, offset) = next(room - size);
            self.here.push(Run::block(0, block.len).at(block.start));
            self.there.push(Run::block(offset, block.len));
            let packed = |stage: &Stage| Span { len: block.len, ..stage.bytes().after(size) };
            let local = self.stage.as_ref().map_or(block, packed);
            let remote =
                if region.is_on_gpu { (self.slot * STAGE + size) as isize } else { offset };
            match self.transfers.back_mut() {
                Some((earlier, _)) if region.is_on_gpu && self.stage.is_some() => {
                    earlier.len += block.len
                }
                _ => self.transfers.push_back((local, remote)),
            }
            size += block.len;
        }
        size
    }

    /// Says whether the step is done. `region` has the key for its transfers.
    ///
    /// # Safety
    ///
    /// Its blocks are valid.
    unsafe fn take(&mut self, step: Step, port: &mut Port<'_>, region: &Region) -> Result<bool> {
        match (step, &mut self.stage) {
            (Step::Copy, Some(stage)) => {
                let (blocks, packed) = (self.here.iter().copied(), staged(stage, 0));
                // SAFETY: the caller's promise, and the stage has room for the blocks.
                unsafe {
                    match self.direction {
                        Direction::Write => stage.start(moves(blocks, packed)),
                        Direction::Read => stage.start(moves(packed, blocks)),
                    }
                }?;
            }
            (Step::AwaitCopy, Some(stage)) => {
                // No event shows its end, so the engine must keep polling.
                port.has_moved = true;
                return stage.has_finished();
            }
            (Step::Transfer, _) => {
                while let Some(&(local, offset)) = self.transfers.front() {
                    // SAFETY: the caller's promise, and the stage stays until the link has finished.
                    match unsafe { port.transfer(region, self.direction, local, offset) }? {
                        Posted::No => return Ok(false),
                        Posted::Yes | Posted::LastForNow => self.transfers.pop_front(),
                    };
                }
                self.awaited.transfers = port.ledger.last_transfer;
            }
            (Step::Command, _) if region.is_on_gpu => {
                let (slot, runs) = (self.slot as u8, LongRuns(Runs::Listed(&self.there)));
                let command = match self.direction {
                    _ if self.there.is_empty() => Command::Flush,
                    Direction::Write => Command::Scatter { slot, runs },
                    Direction::Read => Command::Gather { slot, runs },
                };
                if !(port.may_use_keys()? && port.ask(|| command, port.author)?) {
                    return Ok(false);
                }
                self.awaited.answers = port.ledger.mark().answers;
            }
            (Step::AwaitLink, _) => {
                port.peers.check_serves(port.path.peer)?;
                let is_answered = port.ledger.is_answered(self.awaited);
                return Ok(is_answered && port.has_completed(self.awaited.transfers));
            }
            (Step::Copy | Step::AwaitCopy | Step::Command, _) => {}
        }
        Ok(true)
    }
}
