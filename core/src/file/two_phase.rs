//! Collective access. Where the ranks' pieces are small and interleaved, the data is exchanged by
//! messages, so that a few aggregators each access a long stretch of the file.
//!
//! A round covers one stretch for each aggregator, which bounds the memory. It starts at the first
//! piece that is left, so the empty parts of a file cost nothing.

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice_mut};
use farwin_engine::datatype::{Buffer, Direction, Run};
use farwin_engine::{Result, ensure};

use super::aggregator::Aggregator;
use super::agreement::agree;
use super::disk::Disk;
use super::settings::Switch;
use super::transfer::{LONG_BLOCK, Transfer};
use super::view::Pieces;
use crate::communicator::Team;

/// Stretches are multiples of this unless the hint says less, so that no two share a page.
const GRAIN: usize = 64 << 10;
/// A round's messages cost each rank about as much as this many system calls.
const ROUND_COST: usize = 8;
const NOWHERE: usize = usize::MAX;

/// What each rank tells all of its access.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    direction: usize,
    start: usize,
    end: usize,
    size: usize,
    blocks: usize,
    is_ascending: usize,
    /// Its hints. Those of rank 0 count.
    switch: usize,
    buffer: usize,
    aggregators: usize,
}

/// What one rank has for another in a round, and where its first piece after the round lies.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    runs: usize,
    size: usize,
    next: usize,
}

struct Plan {
    start: usize,
    stretch: usize,
    aggregators: usize,
    ranks: usize,
}

/// The runs of one round that a rank has for the aggregators, or that an aggregator serves, by rank.
struct Pattern {
    headers: Vec<Header>,
    runs: Vec<Run>,
}

impl Transfer {
    /// As [`independently`](Self::independently), with every rank of `team`. Also says whether other
    /// ranks have written this one's data. No rank returns from a write before all is written.
    pub fn collectively(self, disk: &Disk, team: &Team) -> Result<(usize, bool)> {
        let mut summaries = vec![Summary::zeroed(); team.group().size()];
        team.all_gather(bytes_of(&self.summary()), cast_slice_mut(&mut summaries))?;
        let agrees = summaries.iter().all(|it| it.direction == self.direction as usize);
        ensure!(agrees, NotSame, "some ranks read the file in this call, and others write it");
        let is_write = self.direction == Direction::Write;
        match Plan::choose(summaries) {
            Some(plan) => Ok((agree(team, self.in_rounds(&plan, disk, team)?)?, is_write)),
            None if is_write => Ok((agree(team, self.independently(disk))?, false)),
            None => Ok((self.independently(disk)?, false)),
        }
    }

    fn summary(&self) -> Summary {
        Summary {
            direction: self.direction as usize,
            start: self.region.span.start,
            end: self.region.span.end,
            size: self.region.size,
            blocks: self.region.blocks(),
            is_ascending: self.region.is_ascending().into(),
            switch: self.settings.two_phase(self.direction) as usize,
            buffer: self.settings.buffer,
            aggregators: self.settings.aggregators,
        }
    }

    /// A failure of the file or of a conversion is the inner error: this rank still plays its part.
    fn in_rounds(self, plan: &Plan, disk: &Disk, team: &Team) -> Result<Result<usize>> {
        let Self { direction, mut region, mut data, settings } = self;
        let is_write = direction == Direction::Write;
        let mut outcome = if is_write { Ok(()) } else { disk.size().map(|it| region.truncate(it)) };
        let (mut pieces, mut start) = (region.pieces(), plan.start);
        let (mut staged, mut theirs) = (Vec::new(), Vec::new());
        let mut aggregator = Aggregator::new(disk, settings, direction);
        while start != NOWHERE {
            let mut offered = plan.offer(start, &mut pieces);
            let (size, block) = (offered.size(), data.as_block().filter(|it| it.len > 0));
            let mine = if let Some(block) = block {
                data.skip(size);
                block.start
            } else {
                staged.resize(size, 0);
                if is_write {
                    outcome = outcome.and_then(|()| data.read(&mut staged));
                }
                staged.as_mut_ptr()
            };
            if outcome.is_err() {
                pieces.abandon();
                offered = plan.offer(start, &mut pieces);
            }
            let asked = offered.exchange(team)?;
            theirs.resize(asked.size(), 0);
            let my_parts = offered.parts(mine, |it| it.size);
            if is_write {
                let their_parts = asked.parts(theirs.as_mut_ptr(), |it| it.size);
                // SAFETY: the promise made for the data, and each side has the size of its runs.
                unsafe { all_to_all(team, &my_parts, &their_parts) }?;
            }
            outcome = outcome.and(aggregator.serve(&asked.runs, &mut theirs));
            if !is_write {
                let their_parts = asked.parts(theirs.as_mut_ptr(), |it| it.size);
                // SAFETY: as above.
                unsafe { all_to_all(team, &their_parts, &my_parts) }?;
                if block.is_none() {
                    outcome = outcome.and_then(|()| data.write(&staged));
                }
            }
            start = asked.headers.iter().map(|it| it.next).min().unwrap_or(NOWHERE);
        }
        Ok(outcome.map(|()| data.moved()))
    }
}

impl Plan {
    /// There is none if the ranks do better by themselves.
    fn choose(mut summaries: Vec<Summary>) -> Option<Self> {
        let (ranks, Summary { switch, buffer, aggregators, .. }) = (summaries.len(), summaries[0]);
        summaries.retain(|it| it.size > 0);
        summaries.sort_unstable_by_key(|it| it.start);
        let start = summaries.first()?.start;
        let span = summaries.iter().map(|it| it.end).max()? - start;
        let total =
            |of: fn(&Summary) -> usize| summaries.iter().map(of).fold(0, usize::saturating_add);
        let (size, blocks) = (total(|it| it.size), total(|it| it.blocks));
        let stretch = span.div_ceil(aggregators).next_multiple_of(GRAIN).min(buffer);

        // An aggregator holds a copy of its stretch for each rank that accesses the same bytes.
        let is_possible = summaries.iter().all(|it| it.is_ascending != 0) && size / 2 <= span;
        let pays = summaries.windows(2).any(|pair| pair[1].start < pair[0].end)
            && size / blocks < LONG_BLOCK
            && span.div_ceil(stretch * aggregators) <= blocks / (ROUND_COST * ranks);
        let is_wanted =
            switch == Switch::Enable as usize || (switch == Switch::Automatic as usize && pays);
        (is_possible && is_wanted).then_some(Self { start, stretch, aggregators, ranks })
    }

    /// Takes the pieces that fall in the round which has the byte `start`. The aggregators are spread
    /// over the ranks, and so over the hosts.
    fn offer(&self, start: usize, pieces: &mut Pieces<'_>) -> Pattern {
        let (mut headers, mut runs) = (vec![Header::zeroed(); self.ranks], Vec::new());
        for index in 0..self.aggregators {
            let end = start - start % self.stretch + (index + 1) * self.stretch;
            let header = &mut headers[index * self.ranks / self.aggregators];
            while let Some(run) = pieces.take_before(end) {
                (header.runs, header.size) = (header.runs + 1, header.size + run.size());
                runs.push(run);
            }
        }
        let next = pieces.peek().map_or(NOWHERE, |run| run.offset as usize);
        headers.iter_mut().for_each(|header| header.next = next);
        Pattern { headers, runs }
    }
}

impl Pattern {
    /// Gives each aggregator its runs, and this rank those that it serves.
    fn exchange(&self, team: &Team) -> Result<Self> {
        let mut headers = self.headers.clone();
        let outgoing = self.parts(self.headers.as_ptr().cast(), |_| size_of::<Header>());
        let incoming = self.parts(headers.as_mut_ptr().cast(), |_| size_of::<Header>());
        // SAFETY: each side has a header for each rank, and any bytes are one.
        unsafe { all_to_all(team, &outgoing, &incoming) }?;
        let runs = vec![Run::default(); headers.iter().map(|it| it.runs).sum()];
        let (mut asked, len) = (Self { headers, runs }, |it: &Header| it.runs * size_of::<Run>());
        let (from, to) = (self.runs.as_ptr().cast(), asked.runs.as_mut_ptr().cast());
        // SAFETY: each side has the runs that its headers count, and any bytes are one.
        unsafe { all_to_all(team, &self.parts(from, len), &asked.parts(to, len)) }.map(|()| asked)
    }

    fn size(&self) -> usize {
        self.headers.iter().map(|it| it.size).sum()
    }

    /// A part for each rank, one after another from `start`.
    fn parts(&self, mut start: *const u8, len: fn(&Header) -> usize) -> Vec<Buffer<'static>> {
        let part = |len| {
            let next = start.wrapping_add(len);
            Buffer::bytes(std::mem::replace(&mut start, next), len)
        };
        self.headers.iter().map(len).map(part).collect()
    }
}

/// # Safety
///
/// The outgoing parts are readable, and the incoming ones writable.
unsafe fn all_to_all(team: &Team, outgoing: &[Buffer<'_>], incoming: &[Buffer<'_>]) -> Result<()> {
    // SAFETY: the caller's promise.
    team.run(|it| unsafe { it.all_to_all(Some(outgoing), incoming) })
}
