//! The collectives that move data without combining it.
//!
//! `parts` has one buffer for each member, by rank. Where `mine` is `None`, this rank's data is
//! in its own part already.

use farwin_engine::datatype::{Buffer, Stream};
use farwin_engine::memory::zeroed_bytes;
use farwin_engine::thresholds::COLLECTIVE_PIECE;
use farwin_engine::{Error, Result, ensure, error};

use super::team::{Schedule, Team, doublings};

impl Schedule<'_> {
    /// Ends once every member has entered it.
    pub async fn barrier(mut self) -> Result<()> {
        let (rank, size) = self.begin("barrier");
        for distance in doublings(size) {
            let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
            self.exchange(Some((to, Stream::empty())), Some((from, Stream::empty()))).await?;
        }
        self.finish()
    }

    /// Copies the root's `data` to every member's.
    ///
    /// # Safety
    ///
    /// `data` is readable on the root, and writable elsewhere.
    pub async unsafe fn broadcast(mut self, data: Buffer<'_>, root: usize) -> Result<()> {
        let (rank, size) = self.begin("broadcast");
        self.check_root(root)?;
        // A binomial tree, in which a position's parent is the position without its lowest bit.
        let position = (rank + size - root) % size;
        let lowest_bit =
            if position == 0 { usize::MAX } else { position & position.wrapping_neg() };
        // SAFETY: the caller's promise.
        let with = |rank: usize| unsafe { part(rank % size, data) };
        if position != 0 {
            self.exchange(None, with(position - lowest_bit + root)?).await?;
        }
        for distance in doublings(lowest_bit.min(size - position)).rev() {
            self.exchange(with(rank + distance)?, None).await?;
        }
        self.finish()
    }

    /// Copies each member's `mine` into its part on the root. Only the root has `parts`.
    ///
    /// # Safety
    ///
    /// `mine` is readable and the parts are writable.
    pub async unsafe fn gather(
        mut self,
        mine: Option<Buffer<'_>>,
        parts: &[Buffer<'_>],
        root: usize,
    ) -> Result<()> {
        let (rank, size) = self.begin("gather");
        self.check_root(root)?;
        // SAFETY: the caller's promise.
        unsafe {
            if rank == root {
                check_parts(parts, size)?;
                for from in (0..size).filter(|&from| from != root) {
                    self.exchange(None, part(from, parts[from])?).await?;
                }
                mine.map_or(Ok(()), |mine| copy_own(mine, parts[root]))?;
            } else {
                self.exchange(part(root, mine.ok_or_else(only_root_in_place)?)?, None).await?;
            }
        }
        self.finish()
    }

    /// Copies each part on the root into its member's `mine`. Only the root has `parts`.
    ///
    /// # Safety
    ///
    /// The parts are readable and `mine` is writable.
    pub async unsafe fn scatter(
        mut self,
        parts: &[Buffer<'_>],
        mine: Option<Buffer<'_>>,
        root: usize,
    ) -> Result<()> {
        let (rank, size) = self.begin("scatter");
        self.check_root(root)?;
        // SAFETY: the caller's promise.
        unsafe {
            if rank == root {
                check_parts(parts, size)?;
                for to in (0..size).filter(|&to| to != root) {
                    self.exchange(part(to, parts[to])?, None).await?;
                }
                mine.map_or(Ok(()), |mine| copy_own(parts[root], mine))?;
            } else {
                self.exchange(None, part(root, mine.ok_or_else(only_root_in_place)?)?).await?;
            }
        }
        self.finish()
    }

    /// Copies each member's `mine` into its part on every member.
    ///
    /// # Safety
    ///
    /// `mine` is readable and the parts are writable.
    pub async unsafe fn all_gather(
        mut self,
        mine: Option<Buffer<'_>>,
        parts: &[Buffer<'_>],
    ) -> Result<()> {
        let (rank, size) = self.begin("all-gather");
        check_parts(parts, size)?;
        // Bruck's algorithm: the parts gather in the order that starts with this rank's own.
        let rotated = [&parts[rank..], &parts[..rank]].concat();
        // SAFETY: the caller's promise.
        let own = mine.map_or(Ok(()), |mine| unsafe { copy_own(mine, parts[rank]) });
        for distance in doublings(size) {
            let count = distance.min(size - distance);
            let (to, from) = ((rank + size - distance) % size, (rank + distance) % size);
            // SAFETY: the caller's promise.
            let (known, new) = unsafe {
                (Stream::joined(&rotated[..count])?, Stream::joined(&rotated[distance..][..count])?)
            };
            self.exchange(Some((to, known)), Some((from, new))).await?;
        }
        own.and(self.finish())
    }

    /// Copies each of `outgoing` to its member's `incoming` part for this rank. Without
    /// `outgoing`, which all members then lack, the incoming parts are sent and then overwritten.
    ///
    /// # Safety
    ///
    /// The outgoing parts are readable, the incoming ones are writable, and none overlap.
    pub async unsafe fn all_to_all(
        mut self,
        outgoing: Option<&[Buffer<'_>]>,
        incoming: &[Buffer<'_>],
    ) -> Result<()> {
        let (rank, size) = self.begin("all-to-all");
        check_parts(incoming, size)?;
        outgoing.map_or(Ok(()), |parts| check_parts(parts, size))?;
        // In each round, the two ranks that add up to its number trade.
        let partners = (0..size).map(|round| (round + size - rank) % size);
        // SAFETY: the caller's promise.
        unsafe {
            for partner in partners.filter(|&partner| partner != rank) {
                let into = incoming[partner];
                match outgoing {
                    Some(parts) => {
                        self.exchange(part(partner, parts[partner])?, part(partner, into)?).await?;
                    }
                    None => self.swap(partner, Stream::new(into)?, Stream::new(into)?).await?,
                }
            }
            outgoing.map_or(Ok(()), |parts| copy_own(parts[rank], incoming[rank]))?;
        }
        self.finish()
    }

    /// Trades one buffer, which both streams are over, a piece at a time.
    async fn swap(&mut self, partner: usize, mut source: Stream, mut sink: Stream) -> Result<()> {
        let room = source.left().min(COLLECTIVE_PIECE);
        let mut stage = zeroed_bytes(2 * room)?;
        loop {
            let len = source.left().min(COLLECTIVE_PIECE);
            let (ours, theirs) = stage[..2 * len].split_at_mut(len);
            source.read(ours);
            self.trade(Some((partner, ours)), Some((partner, theirs))).await?;
            sink.write(theirs);
            if len < COLLECTIVE_PIECE || self.has_mismatch() {
                return Ok(());
            }
        }
    }
}

impl Team {
    /// [`Schedule::broadcast`] for a slice. It blocks.
    pub fn broadcast(&self, data: &mut [u8], root: usize) -> Result<()> {
        // SAFETY: the slice is borrowed for the call.
        self.run(|it| unsafe { it.broadcast(Buffer::bytes(data.as_mut_ptr(), data.len()), root) })
    }

    /// Fills `all` with every member's `mine`, by rank. It blocks.
    pub fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        let (size, each, len, start) = (self.group.size(), mine.len(), all.len(), all.as_mut_ptr());
        let fits = each.checked_mul(size) == Some(len);
        ensure!(fits, Count, "{size} ranks with {each} bytes each do not make {len} bytes");
        let part = |rank| Buffer::bytes(start.wrapping_add(rank * each), each);
        let (mine, parts) =
            (Buffer::bytes(mine.as_ptr(), each), Vec::from_iter((0..size).map(part)));
        // SAFETY: the slices are borrowed for the call, and the parts lie in `all`.
        self.run(|it| unsafe { it.all_gather(Some(mine), &parts) })
    }
}

/// One side of a step.
///
/// # Safety
///
/// As for [`Stream::new`].
#[inline]
unsafe fn part(rank: usize, data: Buffer<'_>) -> Result<Option<(usize, Stream)>> {
    // SAFETY: the caller's promise.
    Ok(Some((rank, unsafe { Stream::new(data) }?)))
}

fn check_parts(parts: &[Buffer<'_>], size: usize) -> Result<()> {
    ensure!(parts.len() == size, Count, "there are {} parts for {size} ranks", parts.len());
    Ok(())
}

/// # Safety
///
/// `from` is readable and `to` is writable.
unsafe fn copy_own(from: Buffer<'_>, to: Buffer<'_>) -> Result<()> {
    let (size, room) = (from.size()?, to.size()?);
    ensure!(size == room, Truncate, "this rank brings {size} bytes for its own part of {room}");
    // SAFETY: the caller's promise, and the sizes are equal.
    unsafe { from.copy_to(to, size) };
    Ok(())
}

fn only_root_in_place() -> Error {
    error!(Arg, "only the root's data can be in place")
}
