//! The collectives that move data without combining it.
//!
//! `parts` has one buffer for each of the team's [correspondents](Team::correspondents), in order.
//! Where `mine` is `None`, this rank's data is in its own part already. Between two groups the root
//! has no `mine`, and the rest of its group run [`Schedule::stand_by`].

use farwin_engine::datatype::{Buffer, Stream};
use farwin_engine::memory::zeroed_bytes;
use farwin_engine::thresholds::COLLECTIVE_PIECE;
use farwin_engine::{Error, Result, ensure, error};

use super::step::{Batch, Transfer};
use super::{Schedule, Team, doublings};
use crate::topology::Neighbours;

/// With how many ranks a step trades at once. The mailbox searches its receives one by one.
const WIDTH: usize = 16;

impl Schedule<'_> {
    /// Ends once every member has entered it.
    pub async fn barrier(mut self) -> Result<()> {
        let (rank, size) = self.begin("barrier");
        let (signal, hub) = (|rank| (rank, Stream::empty()), size - 1);
        if !self.is_star() {
            for distance in doublings(size) {
                let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
                self.exchange(Some(signal(to)), Some(signal(from))).await?;
            }
        } else if rank == hub {
            self.exchange_all(Batch::new(), (0..hub).map(signal).collect()).await?;
            self.exchange_all((0..hub).map(signal).collect(), Batch::new()).await?;
        } else {
            self.exchange(Some(signal(hub)), Some(signal(hub))).await?;
        }
        if let Some(leader) = self.remote_leader() {
            if rank == 0 {
                self.exchange(Some(signal(leader)), Some(signal(leader))).await?;
            }
            // SAFETY: there are no bytes.
            unsafe { self.spread(Buffer::bytes(std::ptr::null(), 0), (rank, size), 0) }.await?;
        }
        self.finish()
    }

    /// The part of a rank that is in the root's group of an intercommunicator, and is not the root.
    pub async fn stand_by(self) -> Result<()> {
        self.finish()
    }

    /// Copies the root's `data` to that of each of its correspondents.
    ///
    /// # Safety
    ///
    /// `data` is readable on the root, and writable elsewhere.
    pub async unsafe fn broadcast(mut self, data: Buffer<'_>, root: usize) -> Result<()> {
        let (rank, size) = self.begin("broadcast");
        self.check_root(root)?;
        // SAFETY: the caller's promise.
        unsafe {
            match self.remote_leader() {
                Some(leader) if rank == root => {
                    self.exchange(Some(part(leader, data)?), None).await?;
                }
                remote_leader => {
                    if remote_leader.is_some() && rank == 0 {
                        self.exchange(None, Some(part(root, data)?)).await?;
                    }
                    self.spread(data, (rank, size), remote_leader.map_or(root, |_| 0)).await?;
                }
            }
        }
        self.finish()
    }

    /// A broadcast within the local group.
    ///
    /// # Safety
    ///
    /// As for [`broadcast`](Self::broadcast).
    async unsafe fn spread(
        &mut self,
        data: Buffer<'_>,
        (rank, size): (usize, usize),
        root: usize,
    ) -> Result<()> {
        let (parent, children) = binomial_tree((rank + size - root) % size, size);
        // SAFETY: the caller's promise.
        let with = |position: usize| unsafe { part((position + root) % size, data) };
        if let Some(parent) = parent {
            self.exchange(None, Some(with(parent)?)).await?;
        }
        let mut sends = children.map(with).collect::<Result<Batch>>()?;
        match sends.len() {
            0 => Ok(()),
            1 => self.exchange(sends.pop(), None).await.map(drop),
            _ => self.exchange_all(sends, Batch::new()).await,
        }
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
        let (rank, _) = self.begin("gather");
        self.check_root(root)?;
        // SAFETY: the caller's promise.
        unsafe {
            if rank == root {
                for batch in self.batches(parts, root)? {
                    self.exchange_all(Batch::new(), batch?).await?;
                }
                if let Some(mine) = mine.filter(|_| self.remote_leader().is_none()) {
                    self.copy_own(rank, mine, parts[root])?;
                }
            } else {
                self.exchange(Some(part(root, mine.ok_or_else(not_in_place)?)?), None).await?;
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
        let (rank, _) = self.begin("scatter");
        self.check_root(root)?;
        // SAFETY: the caller's promise.
        unsafe {
            if rank == root {
                for batch in self.batches(parts, root)? {
                    self.exchange_all(batch?, Batch::new()).await?;
                }
                if let Some(mine) = mine.filter(|_| self.remote_leader().is_none()) {
                    self.copy_own(rank, parts[root], mine)?;
                }
            } else {
                self.exchange(None, Some(part(root, mine.ok_or_else(not_in_place)?)?)).await?;
            }
        }
        self.finish()
    }

    /// Copies each member's `mine` into its part on each of its correspondents.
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
        check_parts(parts, self.correspondents().len())?;
        if self.remote_leader().is_some() {
            let mine = mine.ok_or_else(not_in_place)?;
            // SAFETY: the caller's promise.
            unsafe { self.trade_parts((rank, size), &|_| mine, parts).await? };
            return self.finish();
        }
        // Bruck's algorithm: the parts gather in the order that starts with this rank's own.
        let rotated = [&parts[rank..], &parts[..rank]].concat();
        // SAFETY: the caller's promise.
        mine.map_or(Ok(()), |mine| unsafe { self.copy_own(rank, mine, parts[rank]) })?;
        for distance in doublings(size) {
            let count = distance.min(size - distance);
            let (to, from) = ((rank + size - distance) % size, (rank + distance) % size);
            // SAFETY: the caller's promise.
            let (known, new) = unsafe {
                (Stream::joined(&rotated[..count])?, Stream::joined(&rotated[distance..][..count])?)
            };
            self.exchange(Some((to, known)), Some((from, new))).await?;
        }
        self.finish()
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
        check_parts(incoming, self.correspondents().len())?;
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(outgoing) = outgoing {
                check_parts(outgoing, incoming.len())?;
                self.trade_parts((rank, size), &|index| outgoing[index], incoming).await?;
                if self.remote_leader().is_none() {
                    self.copy_own(rank, outgoing[rank], incoming[rank])?;
                }
            } else {
                self.remote_leader().map_or(Ok(()), |_| Err(not_in_place()))?;
                let partners = (0..size).map(|round| (round + size - rank) % size);
                for partner in partners.filter(|&partner| partner != rank) {
                    let both = incoming[partner];
                    self.swap(partner, Stream::new(both)?, Stream::new(both)?).await?;
                }
            }
        }
        self.finish()
    }

    /// Copies each of `outgoing` to its destination, and fills each of `incoming` from its source.
    /// The part for a neighbour that is missing, beyond the edge of a grid, is left alone.
    ///
    /// # Safety
    ///
    /// The outgoing parts are readable, and the incoming ones are writable and overlap no other.
    pub async unsafe fn neighbour_all_to_all(
        mut self,
        neighbours: &Neighbours,
        outgoing: &[Buffer<'_>],
        incoming: &[Buffer<'_>],
    ) -> Result<()> {
        let (_, size) = self.begin("neighbourhood exchange");
        check_parts(outgoing, neighbours.destinations().len())?;
        check_parts(incoming, neighbours.sources().len())?;
        let transfer = |rank: usize, data| {
            ensure!(rank < size, Topology, "the neighbour {rank} is not among the {size} ranks");
            // SAFETY: the caller's promise.
            unsafe { part(rank, data) }
        };
        let sends = neighbours.sends().map(|(to, index)| transfer(to, outgoing[index]));
        let receives = neighbours.receives().map(|(from, index)| transfer(from, incoming[index]));
        // All at once, since no order of a rank's own edges is safe in every graph.
        self.exchange_all(sends.collect::<Result<_>>()?, receives.collect::<Result<_>>()?).await?;
        self.finish()
    }

    /// Trades a part with each correspondent but this rank.
    ///
    /// # Safety
    ///
    /// As for [`all_to_all`](Self::all_to_all).
    async unsafe fn trade_parts<'b>(
        &mut self,
        (rank, size): (usize, usize),
        outgoing: &dyn Fn(usize) -> Buffer<'b>,
        incoming: &[Buffer<'_>],
    ) -> Result<()> {
        // In each round, the two ranks that add up to its number trade.
        let (first, rounds) = (self.correspondents().start, size.max(incoming.len()));
        for start in (0..rounds).step_by(WIDTH) {
            let (mut sends, mut receives) = (Batch::new(), Batch::new());
            for index in (start..rounds.min(start + WIDTH)).map(|it| (it + rounds - rank) % rounds)
            {
                if index < incoming.len() && first + index != rank {
                    // SAFETY: the caller's promise.
                    unsafe {
                        sends.push(part(first + index, outgoing(index))?);
                        receives.push(part(first + index, incoming[index])?);
                    }
                }
            }
            match sends.len() {
                1 => self.exchange(sends.pop(), receives.pop()).await.map(drop)?,
                _ => self.exchange_all(sends, receives).await?,
            }
        }
        Ok(())
    }

    /// Trades one buffer, which both streams are over, a piece at a time.
    async fn swap(&mut self, partner: usize, mut source: Stream, mut sink: Stream) -> Result<()> {
        let room = source.left().min(COLLECTIVE_PIECE);
        let mut stage = zeroed_bytes(2 * room)?;
        loop {
            let len = source.left().min(COLLECTIVE_PIECE);
            let (ours, theirs) = stage[..2 * len].split_at_mut(len);
            source.read(ours);
            let came = self.trade(Some((partner, ours)), Some((partner, theirs))).await?;
            sink.write(theirs);
            // Both stop at the first piece of either that is not full.
            if len < COLLECTIVE_PIECE || came != Some(COLLECTIVE_PIECE) {
                return Ok(());
            }
        }
    }

    /// The root's transfers with its correspondents, a step's worth at a time.
    ///
    /// # Safety
    ///
    /// As for [`Stream::new`].
    unsafe fn batches<'b>(
        &self,
        parts: &'b [Buffer<'b>],
        root: usize,
    ) -> Result<impl Iterator<Item = Result<Batch>> + use<'b>> {
        let ranks = self.correspondents();
        check_parts(parts, ranks.len())?;
        Ok(parts.chunks(WIDTH).zip(ranks.step_by(WIDTH)).map(move |(chunk, first)| {
            let others = (first..).zip(chunk).filter(|&(rank, _)| rank != root);
            // SAFETY: the caller's promise.
            others.map(|(rank, &data)| unsafe { part(rank, data) }).collect()
        }))
    }

    /// # Safety
    ///
    /// `from` is readable and `to` is writable.
    unsafe fn copy_own(&mut self, rank: usize, from: Buffer<'_>, to: Buffer<'_>) -> Result<()> {
        let (len, room) = (from.size()?, to.size()?);
        self.note_length(rank, len, room);
        // SAFETY: the caller's promise, and both have that many bytes.
        unsafe { from.copy_to(to, len.min(room)) };
        Ok(())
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

/// The parent and the children of a position among `size`, whose root is 0. The parent is the
/// position without its lowest bit, and the child with the most below it comes first.
pub(super) fn binomial_tree(
    position: usize,
    size: usize,
) -> (Option<usize>, impl Iterator<Item = usize>) {
    let lowest_bit = if position == 0 { usize::MAX } else { position & position.wrapping_neg() };
    let children = doublings(lowest_bit.min(size - position)).rev();
    (position.checked_sub(lowest_bit), children.map(move |distance| position + distance))
}

/// # Safety
///
/// As for [`Stream::new`].
#[inline]
unsafe fn part(rank: usize, data: Buffer<'_>) -> Result<Transfer> {
    // SAFETY: the caller's promise.
    Ok((rank, unsafe { Stream::new(data) }?))
}

pub(super) fn check_parts(parts: &[Buffer<'_>], size: usize) -> Result<()> {
    ensure!(parts.len() == size, Count, "there are {} parts for {size} ranks", parts.len());
    Ok(())
}

fn not_in_place() -> Error {
    error!(Arg, "this rank's data cannot be in place")
}
