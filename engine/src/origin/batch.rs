//! A batch over a link: each block as a write or a read of the transport where that pays, and the
//! others packed into commands.

use super::port::{Port, Posted, Region};
use super::{Operation, staging};
use crate::Result;
use crate::blocks::{Block, Direction, Walk};
use crate::datatype::{Piece, Run, gather, gather_from};
use crate::gpu::Gpu;
use crate::thresholds::{BATCH_PIECE, BATCH_STEP, BLOCK_COST, POSTED_AT_ONCE};
use crate::transport::Span;
use crate::wire::{Command, Runs};

pub struct Batch {
    direction: Direction,
    local: Span,
    gpu: Option<&'static Gpu>,
    walk: Walk,
    /// How many bytes have yet to be staged, for as long as the batch may go that way.
    unstaged: Option<usize>,
    /// What was taken from the walk, and found no room.
    refused: Option<Block>,
    parcel: Parcel,
    notice: Option<Vec<u8>>,
    /// Whether its first turn, which is that of the thread that posts it, is to be passed over.
    is_left_to_progress: bool,
}

/// Tells the owner of a named window that all before it is complete.
pub struct Notice(pub Vec<u8>);

/// The blocks of one command.
#[derive(Default)]
struct Parcel {
    here: Vec<Run>,
    there: Vec<Run>,
    size: usize,
    is_full: bool,
    /// Their data, if that has had to come from a GPU.
    fetched: Vec<u8>,
}

impl Batch {
    /// # Safety
    ///
    /// The walk's blocks lie in `local` and in the target. Any thread may read `local` until the batch
    /// is complete, and write it if the direction is `Read`. It is on `gpu`, if there is one.
    pub unsafe fn new(
        direction: Direction,
        (local, gpu): (Span, Option<&'static Gpu>),
        walk: Walk,
        notice: Option<Vec<u8>>,
    ) -> Self {
        let (is_left_to_progress, parcel) = (walk.cost() > POSTED_AT_ONCE, Parcel::default());
        let (unstaged, refused) = (Some(walk.bytes()), None);
        Self { direction, local, gpu, walk, unstaged, refused, parcel, notice, is_left_to_progress }
    }

    /// For a batch of which a side is on a GPU. Says whether it has done, and commands then take any rest.
    fn post_staged(
        &mut self,
        port: &mut Port<'_>,
        region: &Region,
        must_follow: bool,
    ) -> Result<bool> {
        let Self { walk, local, unstaged: Some(left), .. } = self else { return Ok(true) };
        let (size, mean_block) = (walk.bytes(), walk.bytes() / walk.count().max(1));
        // A window on a GPU gets its parcels by commands, which keep their order.
        let would_overtake = must_follow && !region.is_on_gpu && *left == size;
        let next = |limit| {
            let block = walk.next(limit).expect("the blocks have the walk's bytes");
            (Span { len: block.len, ..local.after(block.local) }, block.remote as isize)
        };
        let has_done = would_overtake
            || !staging::pays(region, self.gpu, size, mean_block)
            || match port.can_stage(region)? {
                Some(true) => {
                    // SAFETY: the promise made to `new`.
                    unsafe { port.stage(region, (self.direction, self.gpu), left, next) }?
                }
                answer => answer.is_some(),
            };
        self.unstaged.take_if(|_| has_done);
        Ok(has_done)
    }

    /// Posts a bounded number of the blocks, and says whether those were the last.
    fn post_blocks(&mut self, port: &mut Port<'_>) -> Result<bool> {
        let (path, mut cost) = (port.path, 0);
        let limit = port.lanes.payload_limit(path.peer);
        // The transport's writes would overtake the commands of an access that was cancelled or overdue.
        let must_follow = self.direction == Direction::Write && port.ledger.awaits_disowned();
        let direct = path.region.as_ref().filter(|it| !it.is_on_gpu && self.gpu.is_none());
        if let (Some(region), None) = (&path.region, direct)
            && !self.post_staged(port, region, must_follow)?
        {
            return Ok(false);
        }
        let direct = direct.filter(|_| !must_follow);
        while cost < BATCH_STEP {
            if self.parcel.is_full && !self.send_parcel(port)? {
                return Ok(false);
            }
            let Some(block) = self.refused.take().or_else(|| self.walk.next(BATCH_PIECE)) else {
                return Ok(self.parcel.size == 0 || self.send_parcel(port)?);
            };
            match direct {
                Some(region) if block.len >= region.lane.capabilities.smallest_transfer => {
                    let local = Span { len: block.len, ..self.local.after(block.local) };
                    // SAFETY: the promise made to `new`.
                    match unsafe {
                        port.transfer(region, self.direction, local, block.remote as _)
                    }? {
                        Posted::Yes => cost += block.len + BLOCK_COST,
                        Posted::LastForNow => return Ok(false),
                        Posted::No => {
                            self.refused = Some(block);
                            return Ok(false);
                        }
                    }
                }
                _ => {
                    self.refused = self.parcel.add(block, limit);
                    cost += block.len - self.refused.map_or(0, |rest| rest.len) + BLOCK_COST;
                }
            }
        }
        // It has stopped with room left, which no event will show.
        port.has_moved = true;
        Ok(false)
    }

    fn send_parcel(&mut self, port: &mut Port<'_>) -> Result<bool> {
        let (Parcel { here, there, size, fetched, .. }, base) =
            (&mut self.parcel, self.local.start);
        let runs = Runs::Listed(there);
        // SAFETY: the promise made to `new`, and the runs have `size` bytes.
        let is_sent = unsafe {
            match (self.direction, self.gpu) {
                (Direction::Write, Some(gpu)) => {
                    // A parcel that finds no room is not fetched again.
                    if fetched.is_empty() {
                        fetched.resize(*size, 0);
                        gather_from(gpu, here.iter().map(|run| run.at(base)), fetched)?;
                    }
                    port.scattered(Command::Put { runs, data: fetched }, 0, |_| {}, || Piece::EMPTY)
                }
                (Direction::Write, None) => {
                    let fill =
                        |out: &mut [u8]| gather(base, here.iter().copied(), out.as_mut_ptr());
                    port.scattered(Command::Put { runs, data: &[] }, *size, fill, || Piece::EMPTY)
                }
                (Direction::Read, gpu) => {
                    let into = || Piece::of_runs(base, here.clone(), *size, gpu);
                    port.scattered(Command::Get { runs }, 0, |_| {}, into)
                }
            }
        }?;
        if is_sent {
            self.parcel.clear();
        }
        Ok(is_sent)
    }
}

impl Operation for Batch {
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        port.peers.check_serves(port.path.peer)?;
        if std::mem::take(&mut self.is_left_to_progress) || !self.post_blocks(port)? {
            return Ok(false);
        }
        match (&self.notice, self.direction) {
            (Some(data), _) => tell(port, data),
            (None, Direction::Write) => port.flush(port.author),
            (None, Direction::Read) => Ok(true),
        }
    }
}

impl Operation for Notice {
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        tell(port, &self.0)
    }
}

/// A transport orders writes before a message, but not reads.
fn tell(port: &mut Port<'_>, data: &[u8]) -> Result<bool> {
    port.peers.check_serves(port.path.peer)?;
    Ok(port.has_completed(port.ledger.last_read)
        && port.ask(|| Command::Notice { data }, port.author)?)
}

impl Parcel {
    /// Takes as much of `block` as fits a message of `limit` bytes, and gives any rest.
    fn add(&mut self, block: Block, limit: usize) -> Option<Block> {
        let room =
            |it: &Self| limit.saturating_sub(it.size + (it.here.len() + 1) * Runs::ENCODED_RUN);
        let (Block { local, remote, len }, rest) = block.split(room(self));
        self.here.push(Run::block(local as isize, len));
        self.there.push(Run::block(remote as isize, len));
        self.size += len;
        self.is_full = room(self) == 0;
        (rest.len > 0).then_some(rest)
    }

    fn clear(&mut self) {
        self.here.clear();
        self.there.clear();
        self.fetched.clear();
        (self.size, self.is_full) = (0, false);
    }
}
