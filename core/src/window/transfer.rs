//! Put and get: a copy on mapped memory, else the transport's write and read, else requests.

use super::access::{Access, Location, check_fits};
use super::{Region, Window};
use crate::Result;
use crate::datatype::{Buffer, copy_bytes, gather};
use crate::engine::{Locked, State};
use crate::inspect::Operation;
use crate::protocol::{Destination, Unflushed};
use crate::transport::{Remote, Span};
use crate::wire::{Request, Runs};

/// Shorter blocks of a strided transfer are packed into messages rather than posted one by one.
const SMALLEST_BLOCK: usize = 8 << 10;
/// An access up to this size follows a lock request as a message, and saves a round trip.
const LARGEST_BEHIND_LOCK: usize = 1 << 10;
/// A transfer from this size on gains nothing from batching, so it starts at once.
const LARGEST_HELD_BACK: usize = 8 << 10;
/// Probes and their answers queue behind transfers, so no more than twice this is under way.
const PACE: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Put,
    Get,
}

impl Window {
    /// Copies `origin` to `to`.
    ///
    /// # Safety
    ///
    /// Any thread may read `origin` until the access is locally complete.
    #[inline(always)]
    pub unsafe fn put(&self, origin: Buffer<'_>, to: Location<'_>) -> Result<()> {
        let Some(access) = self.locate(to)? else { return Ok(()) };
        let size = origin.size()?;
        check_fits("origin", size, "target", access.size)?;
        self.epochs.access(access.rank)?;
        self.meter.count(access.rank, Operation::Put, size);
        // SAFETY: the caller's promise, and the access is checked.
        unsafe {
            match access.mapped() {
                Some(target) => copy(origin, target, size),
                None => self.transfer(Direction::Put, origin, access, size)?,
            }
        }
        Ok(())
    }

    /// Copies `from` into `origin`.
    ///
    /// # Safety
    ///
    /// Any thread may write `origin` until the access is locally complete.
    #[inline(always)]
    pub unsafe fn get(&self, origin: Buffer<'_>, from: Location<'_>) -> Result<()> {
        let Some(access) = self.locate(from)? else { return Ok(()) };
        check_fits("target", access.size, "origin", origin.size()?)?;
        self.epochs.access(access.rank)?;
        self.meter.count(access.rank, Operation::Get, access.size);
        // SAFETY: the caller's promise, and the access is checked.
        unsafe {
            match access.mapped() {
                Some(target) => copy(target, origin, access.size),
                None => self.transfer(Direction::Get, origin, access, access.size)?,
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`put`](Self::put) or [`get`](Self::get), and both sides have `size` bytes.
    unsafe fn transfer(
        &self,
        direction: Direction,
        origin: Buffer<'_>,
        access: Access<'_>,
        size: usize,
    ) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        self.check_writable(direction == Direction::Put)?;
        let _call = self.call(if direction == Direction::Put { "put" } else { "get" }).enter();
        let mut state = self.engine().lock();
        // SAFETY: the caller's promise.
        unsafe {
            match self.region_for(&mut state, origin, access, size)? {
                Some(region) => {
                    self.post_blocks(&mut state, direction, region, origin, access, size)?
                }
                None => self.send_batches(&mut state, direction, origin, access, size)?,
            }
        }
        if size >= LARGEST_HELD_BACK {
            self.engine().push(&mut state);
        }
        Ok(())
    }

    /// The region to write or read, unless requests would do better.
    fn region_for<'a>(
        &self,
        state: &mut State,
        origin: Buffer<'_>,
        access: Access<'a>,
        size: usize,
    ) -> Result<Option<&'a Region>> {
        let Some(region) = &access.target.region else { return Ok(None) };
        let block =
            origin.datatype.mean_block(origin.count).min(access.datatype.mean_block(access.count));
        let pays = block.min(size) >= region.link.smallest_transfer
            && block >= size.min(SMALLEST_BLOCK)
            && (size > LARGEST_BEHIND_LOCK
                || !state
                    .protocol
                    .windows
                    .origin(self.team.context, access.target.peer)?
                    .awaits_lock());
        Ok(pays.then_some(region))
    }

    /// # Safety
    ///
    /// As for [`transfer`](Self::transfer).
    unsafe fn post_blocks(
        &self,
        state: &mut Locked<'_>,
        direction: Direction,
        region: &Region,
        origin: Buffer<'_>,
        access: Access<'_>,
        size: usize,
    ) -> Result<()> {
        let (window, peer) = (self.team.context, access.target.peer);
        let post_piece = |state: &mut Locked<'_>, local: Span, offset: isize| {
            let remote = Remote { key: &region.key, offset: offset as u64 };
            self.engine().wait(state, |State { links, protocol, .. }| {
                protocol.roster.check_serves(peer)?;
                let origin = protocol.windows.origin(window, peer)?;
                origin.check_not_barred()?;
                if origin.awaits_lock() {
                    return Ok(None);
                }
                // SAFETY: the caller's promise lasts until `last_transfer` has completed.
                let posted = links.try_post(region.link, |transport| unsafe {
                    match direction {
                        Direction::Put => transport.write(peer, local, remote),
                        Direction::Get => transport.read(peer, local, remote),
                    }
                });
                let Some(count) = posted else { return Ok(None) };
                origin.last_transfer = origin.last_transfer.max(count);
                match direction {
                    Direction::Put => origin.unflushed = origin.unflushed.max(Unflushed::Writes),
                    Direction::Get => origin.last_read = origin.last_read.max(count),
                }
                Ok(Some(origin.pace(local.len, PACE)))
            })
        };
        let mut post = |local: Span, offset: isize| {
            for done in (0..local.len).step_by(PACE) {
                let piece = Span { len: PACE.min(local.len - done), ..local.after(done) };
                if let Some(earlier) = post_piece(state, piece, offset + done as isize)? {
                    self.engine().drive(state);
                    self.await_transfers(state, region.link, earlier)?;
                }
            }
            Ok(())
        };
        if let (Some(start), Some(offset)) = (origin.block(), access.block()) {
            return post(Span { start, len: size }, offset);
        }
        let mut local = origin.cursor();
        for run in access.cursor().take(size) {
            for mut offset in run.offsets() {
                for piece in local.take(run.len) {
                    for start in piece.offsets() {
                        post(
                            Span { start: origin.address.wrapping_offset(start), len: piece.len },
                            offset,
                        )?;
                        offset += piece.len as isize;
                    }
                }
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`transfer`](Self::transfer).
    unsafe fn send_batches(
        &self,
        state: &mut Locked<'_>,
        direction: Direction,
        origin: Buffer<'_>,
        access: Access<'_>,
        mut left: usize,
    ) -> Result<()> {
        let mut batches = access.batches(1, state.links.payload_limit(access.target.peer));
        let mut local = origin.cursor();
        while left > 0 {
            let size = batches.advance(left);
            let runs = Runs::Listed(&batches.runs);
            match direction {
                Direction::Put => {
                    // SAFETY: the caller's promise, and `data` has `size` bytes.
                    let fill = |data: &mut [u8]| unsafe {
                        gather(origin.address, local.take(size), data.as_mut_ptr())
                    };
                    self.request_with(
                        state,
                        access.target,
                        Request::Put { runs, data: &[] },
                        size,
                        fill,
                        None,
                    )?;
                }
                Direction::Get => {
                    // SAFETY: the caller's promise lasts until the answer has arrived.
                    let answer =
                        unsafe { Destination::new(origin.address, local.take(size).collect()) };
                    self.request_with(
                        state,
                        access.target,
                        Request::Get { runs },
                        0,
                        |_| {},
                        Some(answer),
                    )?;
                }
            }
            left -= size;
        }
        Ok(())
    }
}

/// # Safety
///
/// As for [`Buffer::copy_to`].
#[inline(always)]
unsafe fn copy(from: Buffer<'_>, to: Buffer<'_>, size: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match (from.block(), to.block()) {
            (Some(from), Some(to)) => copy_bytes(from, to, size),
            _ => from.copy_to(to, size),
        }
    }
}
