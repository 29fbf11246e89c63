//! The collectives that move a part for each rank.
//!
//! `parts` has one buffer for each member, by rank. Where `mine` is `None`, this rank's data is
//! in its own part already.

use super::team::{Steps, Team, doublings};
use crate::datatype::{Buffer, Stream};
use crate::{Result, ensure, error};

impl Team {
    /// [`broadcast`](Self::broadcast) for data of any pattern.
    ///
    /// # Safety
    ///
    /// `data` is readable on the root, and writable elsewhere.
    pub unsafe fn broadcast_buffer(&self, data: Buffer<'_>, root: usize) -> Result<()> {
        let _call = self.call("broadcast").enter();
        let (size, mut steps) = (self.group.size(), self.steps());
        self.check_root(root)?;
        // A binomial tree, in which a position's parent is the position without its lowest bit.
        let position = (self.rank + size - root) % size;
        let lowest_bit =
            if position == 0 { usize::MAX } else { position & position.wrapping_neg() };
        // SAFETY: the caller's promise.
        unsafe {
            if position != 0 {
                steps.receive_part((position - lowest_bit + root) % size, data)?;
            }
            for distance in doublings(lowest_bit.min(size - position)).rev() {
                steps.send_part((self.rank + distance) % size, data)?;
            }
        }
        steps.finish()
    }

    /// Copies each member's `mine` into its part on the root. Only the root has `parts`.
    ///
    /// # Safety
    ///
    /// `mine` is readable and the parts are writable.
    pub unsafe fn gather(
        &self,
        mine: Option<Buffer<'_>>,
        parts: &[Buffer<'_>],
        root: usize,
    ) -> Result<()> {
        self.check_root(root)?;
        let mut steps = self.steps();
        // SAFETY: the caller's promise.
        unsafe {
            if self.rank == root {
                self.check_parts(parts)?;
                for from in self.others() {
                    steps.receive_part(from, parts[from])?;
                }
                mine.map_or(Ok(()), |mine| copy_own(mine, parts[root]))?;
            } else {
                steps.send_part(root, mine.ok_or_else(only_root_in_place)?)?;
            }
        }
        steps.finish()
    }

    /// Copies each part on the root into its member's `mine`. Only the root has `parts`.
    ///
    /// # Safety
    ///
    /// The parts are readable and `mine` is writable.
    pub unsafe fn scatter(
        &self,
        parts: &[Buffer<'_>],
        mine: Option<Buffer<'_>>,
        root: usize,
    ) -> Result<()> {
        self.check_root(root)?;
        let mut steps = self.steps();
        // SAFETY: the caller's promise.
        unsafe {
            if self.rank == root {
                self.check_parts(parts)?;
                for to in self.others() {
                    steps.send_part(to, parts[to])?;
                }
                mine.map_or(Ok(()), |mine| copy_own(parts[root], mine))?;
            } else {
                steps.receive_part(root, mine.ok_or_else(only_root_in_place)?)?;
            }
        }
        steps.finish()
    }

    /// Copies each member's `mine` into its part on every member.
    ///
    /// # Safety
    ///
    /// `mine` is readable and the parts are writable.
    pub unsafe fn all_gather_parts(
        &self,
        mine: Option<Buffer<'_>>,
        parts: &[Buffer<'_>],
    ) -> Result<()> {
        self.check_parts(parts)?;
        let (rank, size, mut steps) = (self.rank, self.group.size(), self.steps());
        // Bruck's algorithm: the parts gather in the order that starts with this rank's own.
        let rotated = [&parts[rank..], &parts[..rank]].concat();
        // SAFETY: the caller's promise.
        let own = mine.map_or(Ok(()), |mine| unsafe { copy_own(mine, parts[rank]) });
        for distance in doublings(size) {
            let count = distance.min(size - distance);
            let (to, from) = ((rank + size - distance) % size, (rank + distance) % size);
            // SAFETY: the caller's promise, and the streams do not outlive the exchange.
            let (known, new) = unsafe {
                (Stream::joined(&rotated[..count])?, Stream::joined(&rotated[distance..][..count])?)
            };
            steps.exchange_streams(Some((to, known)), Some((from, new)))?;
        }
        own.and(steps.finish())
    }

    /// Copies each of `outgoing` to its member's `incoming` part for this rank. Without
    /// `outgoing`, the incoming parts are sent and then overwritten.
    ///
    /// # Safety
    ///
    /// The outgoing parts are readable, the incoming ones are writable, and none overlap.
    pub unsafe fn all_to_all(
        &self,
        outgoing: Option<&[Buffer<'_>]>,
        incoming: &[Buffer<'_>],
    ) -> Result<()> {
        self.check_parts(incoming)?;
        outgoing.map_or(Ok(()), |parts| self.check_parts(parts))?;
        let (rank, size, mut steps) = (self.rank, self.group.size(), self.steps());
        // In each round, the two ranks that add up to its number trade.
        let partners = (0..size).map(|round| (round + size - rank) % size);
        // SAFETY: the caller's promise.
        unsafe {
            for partner in partners.filter(|&partner| partner != rank) {
                let part = incoming[partner];
                let kept = if outgoing.is_none() { part.pack()? } else { Vec::new() };
                let sent =
                    outgoing.map_or(Buffer::bytes(kept.as_ptr(), kept.len()), |it| it[partner]);
                let (sent, into) = (Stream::new(sent)?, Stream::new(part)?);
                steps.exchange_streams(Some((partner, sent)), Some((partner, into)))?;
            }
            outgoing.map_or(Ok(()), |parts| copy_own(parts[rank], incoming[rank]))?;
        }
        steps.finish()
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.group.size()).filter(|&rank| rank != self.rank)
    }

    fn check_parts(&self, parts: &[Buffer<'_>]) -> Result<()> {
        let (count, size) = (parts.len(), self.group.size());
        ensure!(count == size, Count, "there are {count} parts for {size} ranks");
        Ok(())
    }
}

impl Steps<'_> {
    /// # Safety
    ///
    /// `part` is readable.
    unsafe fn send_part(&mut self, to: usize, part: Buffer<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        self.exchange_streams(Some((to, unsafe { Stream::new(part) }?)), None)
    }

    /// # Safety
    ///
    /// `part` is writable.
    unsafe fn receive_part(&mut self, from: usize, part: Buffer<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        self.exchange_streams(None, Some((from, unsafe { Stream::new(part) }?)))
    }
}

impl Buffer<'_> {
    /// Lets `writer` read and change the packed data.
    ///
    /// # Safety
    ///
    /// The buffer is writable, and nothing else uses it meanwhile.
    pub unsafe fn fill(&self, writer: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.block(), self.size()?) {
                (_, 0) => writer(&mut []),
                (Some(start), size) => writer(std::slice::from_raw_parts_mut(start, size)),
                (None, _) => {
                    let mut packed = self.pack()?;
                    writer(&mut packed).map(|()| self.unpack(&packed))
                }
            }
        }
    }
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

fn only_root_in_place() -> crate::Error {
    error!(Arg, "only the root's data can be in place")
}
