//! Put and get: a copy on mapped memory, else the transport's write and read, else requests.

use super::access::{Access, Location, check_fits};
use super::{Region, Target, Window};
use crate::Result;
use crate::datatype::{Buffer, copy_bytes, gather};
use crate::engine::{Locked, State};
use crate::inspect::Operation;
use crate::protocol::{Destination, Unflushed};
use crate::transport::{Remote, Span};
use crate::wire::{Request, Runs};

/// Shorter blocks of a strided transfer are packed into messages rather than posted one by one.
const SMALLEST_BLOCK: usize = 8 << 10;
/// An access up to this size rides with a message that its target must serve in any case: a lock
/// request, or the signal that ends an active epoch. That saves a trip.
const LARGEST_RIDER: usize = 1 << 10;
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
        self.admit(&access)?;
        self.meter.count(access.rank, Operation::Put, size);
        // SAFETY: the caller's promise, and the access is checked.
        unsafe {
            match access.mapped() {
                Some(memory) => {
                    let writing = self.start_writing(access.rank, access.target);
                    let _writing = writing.ok_or_else(|| access.target.revoked())?;
                    copy(origin, memory, size)
                }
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
        self.admit(&access)?;
        self.meter.count(access.rank, Operation::Get, access.size);
        // SAFETY: the caller's promise, and the access is checked.
        unsafe {
            match access.mapped() {
                Some(memory) => {
                    copy(memory, origin, access.size);
                    access
                        .target
                        .was_exposed()
                        .then_some(())
                        .ok_or_else(|| access.target.revoked())?
                }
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
        let (state, target) = (&mut self.engine().lock(), access.target);
        // SAFETY: the caller's promise.
        unsafe {
            let block = origin.block().zip(access.block());
            let mean_block = match block {
                Some(_) => size,
                None => (origin.datatype.mean_block(origin.count))
                    .min(access.datatype.mean_block(access.count)),
            };
            match (self.region_for(state, direction, target, size, mean_block)?, block) {
                (Some(region), Some((start, offset))) => self.post_block(
                    state,
                    direction,
                    (&access, region),
                    Span { start, len: size },
                    offset,
                )?,
                (Some(region), None) => {
                    self.post_blocks(state, direction, region, origin, access, size)?
                }
                (None, Some((start, offset))) if size <= state.links.payload_limit(target.peer) => {
                    self.send_block(state, direction, target, Span { start, len: size }, offset)?
                }
                (None, _) => self.send_batches(state, direction, origin, access, size)?,
            }
        }
        if size >= LARGEST_HELD_BACK {
            self.engine().push(state);
        }
        Ok(())
    }

    /// The region to write or read, unless requests would do better.
    #[inline]
    fn region_for<'a>(
        &self,
        state: &mut State,
        direction: Direction,
        target: &'a Target,
        size: usize,
        mean_block: usize,
    ) -> Result<Option<&'a Region>> {
        let pays = |region: &&Region| {
            mean_block.min(size) >= region.link.smallest_transfer
                && mean_block >= size.min(SMALLEST_BLOCK)
        };
        let Some(region) = target.region.as_deref().filter(pays) else { return Ok(None) };
        let can_ride = size <= LARGEST_RIDER
            && (direction == Direction::Put && self.epochs.is_active()
                || state.protocol.windows.origin(self.team.context, target.peer)?.awaits_lock());
        Ok((!can_ride).then_some(region))
    }

    /// # Safety
    ///
    /// As for [`transfer`](Self::transfer).
    #[inline]
    unsafe fn post_block(
        &self,
        state: &mut Locked<'_>,
        direction: Direction,
        (access, region): (&Access<'_>, &Region),
        mut local: Span,
        offset: isize,
    ) -> Result<()> {
        let (window, peer) = (self.team.context, region.link.peer);
        let mut remote = Remote { key: &region.key, offset: offset as u64 };
        while local.len > 0 {
            let piece = Span { len: PACE.min(local.len), ..local };
            let earlier = self.engine().wait(state, |State { links, protocol, .. }| {
                protocol.roster.check_serves(peer)?;
                let origin = protocol.windows.origin(window, peer)?;
                origin.check_not_barred()?;
                if origin.awaits_lock() {
                    return Ok(None);
                }
                // A neighbour's transport copies before it returns.
                let writing = self.start_writing(access.rank, access.target);
                let _writing = writing.ok_or_else(|| access.target.revoked())?;
                // SAFETY: the caller's promise lasts until `last_transfer` has completed.
                let posted = links.try_post(region.link, |transport| unsafe {
                    match direction {
                        Direction::Put => transport.write(peer, piece, remote),
                        Direction::Get => transport.read(peer, piece, remote),
                    }
                });
                let Some(count) = posted else { return Ok(None) };
                origin.last_transfer = origin.last_transfer.max(count);
                match direction {
                    Direction::Put => origin.unflushed = origin.unflushed.max(Unflushed::Writes),
                    Direction::Get => origin.last_read = origin.last_read.max(count),
                }
                Ok(Some(origin.pace(piece.len, PACE)))
            })?;
            if let Some(earlier) = earlier {
                self.engine().drive(state);
                self.await_transfers(state, region.link, earlier)?;
            }
            local = local.after(piece.len);
            remote.offset += piece.len as u64;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`transfer`](Self::transfer).
    #[inline(never)]
    unsafe fn post_blocks(
        &self,
        state: &mut Locked<'_>,
        direction: Direction,
        region: &Region,
        origin: Buffer<'_>,
        access: Access<'_>,
        size: usize,
    ) -> Result<()> {
        let mut local = origin.cursor();
        for run in access.cursor().take(size) {
            for mut offset in run.offsets() {
                for piece in local.take(run.len) {
                    for start in piece.offsets() {
                        let block =
                            Span { start: origin.address.wrapping_offset(start), len: piece.len };
                        // SAFETY: the caller's promise.
                        unsafe {
                            self.post_block(state, direction, (&access, region), block, offset)
                        }?;
                        offset += piece.len as isize;
                    }
                }
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`transfer`](Self::transfer). The block fits in a message.
    #[inline]
    unsafe fn send_block(
        &self,
        state: &mut Locked<'_>,
        direction: Direction,
        target: &Target,
        block: Span,
        offset: isize,
    ) -> Result<()> {
        match direction {
            Direction::Put => {
                let request = Request::PutBlock { offset, data: &[] };
                // SAFETY: the caller's promise.
                unsafe { self.request_from(state, target, request, block, None) }
            }
            Direction::Get => {
                // SAFETY: the caller's promise lasts until the answer has arrived.
                let answer = unsafe { Destination::block(block.start, block.len) };
                let request = Request::GetBlock { offset, len: block.len as u16 };
                self.request_with(state, target, request, 0, |_| {}, Some(answer))
            }
        }
    }

    /// # Safety
    ///
    /// As for [`transfer`](Self::transfer).
    #[inline(never)]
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
