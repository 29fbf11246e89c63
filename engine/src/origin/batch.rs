//! A batch over a link: each block as a write or a read of the transport where that pays, and the
//! others packed into commands.

use super::Operation;
use super::port::{Port, Posted};
use crate::Result;
use crate::blocks::{Block, Walk};
use crate::datatype::{Piece, Run, gather};
use crate::thresholds::{BATCH_PIECE, BATCH_STEP, BLOCK_COST, POSTED_AT_ONCE};
use crate::transport::{Direction, Span};
use crate::wire::{Command, Runs};

pub struct Batch {
    direction: Direction,
    local: Span,
    walk: Walk,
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
}

impl Batch {
    /// # Safety
    ///
    /// The walk's blocks lie in `local` and in the target. Any thread may read `local` until the batch
    /// is complete, and write it if the direction is `Read`.
    pub unsafe fn new(
        direction: Direction,
        local: Span,
        walk: Walk,
        notice: Option<Vec<u8>>,
    ) -> Self {
        let (is_left_to_progress, parcel) = (walk.cost() > POSTED_AT_ONCE, Parcel::default());
        Self { direction, local, walk, refused: None, parcel, notice, is_left_to_progress }
    }

    /// Posts a bounded number of the blocks, and says whether those were the last.
    fn post_blocks(&mut self, port: &mut Port<'_>) -> Result<bool> {
        let (path, mut cost) = (port.path, 0);
        let limit = port.lanes.payload_limit(path.peer);
        // The transport's writes would overtake the commands of an access that was cancelled or overdue.
        let must_follow = self.direction == Direction::Write && port.ledger.awaits_disowned();
        let region = path.region.as_ref().filter(|_| !must_follow);
        while cost < BATCH_STEP {
            if self.parcel.is_full && !self.send_parcel(port)? {
                return Ok(false);
            }
            let Some(block) = self.refused.take().or_else(|| self.walk.next(BATCH_PIECE)) else {
                return Ok(self.parcel.size == 0 || self.send_parcel(port)?);
            };
            let posted = match region {
                Some(region) if block.len >= region.lane.capabilities.smallest_transfer => {
                    let local = Span { len: block.len, ..self.local.after(block.local) };
                    // SAFETY: the promise made to `new`.
                    unsafe { port.transfer(region, self.direction, local, block.remote as _) }?
                }
                _ => Posted::Refused,
            };
            match posted {
                Posted::Yes => cost += block.len + BLOCK_COST,
                Posted::LastForNow => return Ok(false),
                Posted::No => {
                    self.refused = Some(block);
                    return Ok(false);
                }
                Posted::Refused => {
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
        let (Parcel { here, there, size, .. }, base) = (&mut self.parcel, self.local.start);
        let runs = Runs::Listed(there);
        // SAFETY: the promise made to `new`, and the runs have `size` bytes.
        let is_sent = unsafe {
            match self.direction {
                Direction::Write => {
                    let fill =
                        |out: &mut [u8]| gather(base, here.iter().copied(), out.as_mut_ptr());
                    port.scattered(Command::Put { runs, data: &[] }, *size, fill, || Piece::EMPTY)
                }
                Direction::Read => {
                    let into = || Piece::of_runs(base, here.clone(), *size);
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
        (self.size, self.is_full) = (0, false);
    }
}
