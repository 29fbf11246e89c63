//! The collectives that move a part for each rank.
//!
//! `parts` has one buffer for each member, by rank. Where `mine` is `None`, this rank's data is
//! in its own part already.

use super::team::{Steps, Team, doublings};
use crate::datatype::Buffer;
use crate::memory::zeroed_bytes;
use crate::{Result, ensure, error};

impl Team {
    /// [`broadcast`](Self::broadcast) for data of any pattern.
    ///
    /// # Safety
    ///
    /// `data` is readable on the root, and writable elsewhere.
    pub unsafe fn broadcast_buffer(&self, data: Buffer<'_>, root: usize) -> Result<()> {
        if self.rank != root {
            // SAFETY: the caller's promise.
            return unsafe { data.fill(|bytes| self.broadcast(bytes, root)) };
        }
        let mut steps = self.steps();
        // SAFETY: the caller's promise.
        unsafe { data.read(|bytes| steps.send_down(bytes, self.group.size())) }?;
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
                    parts[from].fill(|bytes| steps.receive(from, bytes))?;
                }
                mine.map_or(Ok(()), |mine| copy_own(mine, parts[root]))?;
            } else {
                mine.ok_or_else(only_root_in_place)?.read(|bytes| steps.send(root, bytes))?;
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
                    parts[to].read(|bytes| steps.send(to, bytes))?;
                }
                mine.map_or(Ok(()), |mine| copy_own(parts[root], mine))?;
            } else {
                mine.ok_or_else(only_root_in_place)?.fill(|bytes| steps.receive(root, bytes))?;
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
        let rotated = || parts[rank..].iter().chain(&parts[..rank]);
        let mut starts = vec![0usize];
        for part in rotated() {
            starts.push(part.size()?.saturating_add(starts[starts.len() - 1]));
        }
        let mut all = zeroed_bytes(starts[size])?;
        // SAFETY: the caller's promise.
        let own = unsafe {
            let own = mine.map_or(Ok(()), |mine| copy_own(mine, parts[rank]));
            parts[rank].copy_to(Buffer::bytes(all.as_mut_ptr(), starts[1]), starts[1]);
            own
        };
        for distance in doublings(size) {
            let count = distance.min(size - distance);
            let (known, rest) = all[..starts[distance + count]].split_at_mut(starts[distance]);
            let (to, from) = ((rank + size - distance) % size, (rank + distance) % size);
            steps.exchange(Some((to, &known[..starts[count]])), Some((from, rest)))?;
        }
        for (part, bounds) in rotated().zip(starts.windows(2)).skip(1) {
            // SAFETY: the caller's promise, and the part's size was accepted above.
            unsafe { part.unpack(&all[bounds[0]..bounds[1]]) };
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
                match outgoing {
                    Some(parts) => parts[partner].read(|sent| steps.trade(partner, sent, part)),
                    None => steps.trade(partner, &part.pack()?, part),
                }?;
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
    /// `into` is writable.
    unsafe fn trade(&mut self, partner: usize, sent: &[u8], into: Buffer<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { into.fill(|bytes| self.exchange(Some((partner, sent)), Some((partner, bytes)))) }
    }
}

impl Buffer<'_> {
    /// Gives `reader` the packed data.
    ///
    /// # Safety
    ///
    /// The buffer is readable.
    unsafe fn read(&self, reader: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.block(), self.size()?) {
                (_, 0) => reader(&[]),
                (Some(start), size) => reader(std::slice::from_raw_parts(start, size)),
                (None, _) => reader(&self.pack()?),
            }
        }
    }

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
