//! The all-reduce within one group: recursive doubling for short data, and for long data recursive halving
//! followed by doubling, in which each rank combines only its share. On a crowded host short data goes
//! through one rank instead. All three combine in the same tree, and so give the same bits.

use std::ops::Range;

use farwin_engine::Result;
use farwin_engine::datatype::Stream;
use farwin_engine::memory::zeroed_bytes;
use farwin_engine::thresholds::{COMBINED_TILE, FEWEST_HALVING_AFAR, smallest_halved};
use smallvec::SmallVec;

use super::fold::Outcome;
use super::stage::{Small, Stage};
use super::step::Batch;
use super::{Combiner, Schedule, Team, doublings};

/// Ranks with long data first double its length, its unit and some flags, since they must all take the same
/// steps afterwards. Data of this length goes that way too, so none is mistaken for them.
const TERMS: usize = 17;

/// One piece of the data.
struct Operands<'a, F> {
    /// This rank's operand, until it has been combined into `data`. There is none if it starts there.
    given: Option<&'a [u8]>,
    data: &'a mut [u8],
    spare: &'a mut [u8],
    /// Where data is both copied and combined, so much is at a time, and so stays in the first-level cache.
    tile: usize,
    combine: &'a mut F,
}

/// Where a rank stands among a power of two of them. The first ranks pair up, and the second of each
/// pair stands for both.
#[derive(Clone, Copy)]
struct Cube {
    rank: usize,
    pairs: usize,
    size: usize,
}

impl Team {
    /// The commonest all-reduce, without the set-up of [the general one](Schedule::fold), which other members
    /// may use. It combines `data`, or else what is `given`, into `data`. `None` means that nothing was done.
    #[inline]
    pub fn all_reduce_short(
        &self,
        given: Option<&[u8]>,
        data: &mut [u8],
        mut combine: impl FnMut(&[u8], &mut [u8]),
    ) -> Option<Result<()>> {
        let (mut small, len) = (Small::default(), data.len());
        let spare = small.get(len).filter(|_| self.remote == 0 && len != TERMS)?;
        let operands =
            &mut Operands { given, data, spare, tile: usize::MAX, combine: &mut combine };
        Some(self.run(async |mut schedule: Schedule<'_>| {
            let (rank, size) = schedule.begin("all-reduce");
            schedule.double(Cube::new(rank, size), operands).await?;
            operands.given.inspect(|given| operands.data.copy_from_slice(given));
            schedule.reword_mismatch(len);
            schedule.finish()
        }))
    }
}

impl Schedule<'_> {
    /// # Safety
    ///
    /// As for [`fold_pieces`](Self::fold_pieces).
    pub(super) async unsafe fn all_reduce(
        &mut self,
        mut source: Stream,
        mut outcome: Outcome,
        mut combiner: Combiner<impl FnMut(&[u8], &mut [u8])>,
    ) -> Result<()> {
        let (rank, size) = self.begin("all-reduce");
        let (cube, len, piece) = (Cube::new(rank, size), source.left(), combiner.piece());
        let is_long = len >= smallest_halved(size) || len == TERMS;
        let (unit, combine) = (combiner.unit.max(1), &mut combiner.combine);
        let halves = is_long && self.agree_on_halving(cube, [len, unit]).await?;
        if self.has_mismatch() {
            self.reword_mismatch(len);
            return Ok(());
        }
        let (room, tile) = (len.min(piece), COMBINED_TILE.next_multiple_of(unit));
        let mut stage = Stage::default();
        let stage =
            stage.get(self.member(), if outcome.is_staged(len) { 2 * room } else { room })?;
        let (spare, staged) = stage.split_at_mut(room);
        loop {
            let step = source.left().min(piece);
            // SAFETY: the caller's promise.
            let (given, data) = unsafe { outcome.next_piece(&mut source, step, staged) };
            let operands = &mut Operands { given, data, spare, tile, combine };
            match halves {
                true => self.halve(cube, unit, operands).await?,
                false => self.double(cube, operands).await?,
            }
            operands.given.inspect(|given| operands.data.copy_from_slice(given));
            if !staged.is_empty() {
                outcome.deliver(&staged[..step]);
            }
            if source.left() == 0 {
                self.reword_mismatch(len);
                return Ok(());
            }
        }
    }

    /// Notes a mismatch unless every rank has these `terms`.
    async fn agree_on_halving(&mut self, cube: Cube, terms: [usize; 2]) -> Result<bool> {
        const FLAGS: usize = TERMS - 1;
        const DIFFER: u8 = 1;
        const DOUBLES: u8 = 2;
        let (data, spare) = (&mut [0; TERMS], &mut [0; TERMS]);
        data[..FLAGS].copy_from_slice(bytemuck::cast_slice(&terms.map(|it| it as u64)));
        if cube.size < FEWEST_HALVING_AFAR && !self.has_only_neighbours() {
            data[FLAGS] = DOUBLES;
        }
        let combine = &mut |lower: &[u8], higher: &mut [u8]| {
            higher[FLAGS] |=
                lower[FLAGS] | if lower[..FLAGS] == higher[..FLAGS] { 0 } else { DIFFER };
        };
        self.double(cube, &mut Operands { given: None, data, spare, tile: TERMS, combine }).await?;
        if data[FLAGS] & DIFFER != 0 {
            self.note_length(cube.rank, 1, 0);
        }
        Ok(data[FLAGS] & DOUBLES == 0)
    }

    async fn double(
        &mut self,
        cube: Cube,
        operands: &mut Operands<'_, impl FnMut(&[u8], &mut [u8])>,
    ) -> Result<()> {
        if self.is_star() {
            // Its future is large, and most all-reduces have no use for it.
            return Box::pin(self.through_last(cube, operands)).await;
        }
        let (all, rank) = (0..operands.data.len(), cube.rank);
        if cube.pairs > 0 && !self.pair_up(cube, operands).await? {
            return Ok(());
        }
        for partner in cube.partners() {
            self.meet((rank, partner), Some(all.clone()), all.clone(), operands).await?;
        }
        if cube.is_paired() {
            self.trade(Some((rank - 1, self.unless_mismatched(operands.data))), None).await?;
        }
        Ok(())
    }

    async fn through_last(
        &mut self,
        cube: Cube,
        Operands { given, data, spare, combine, .. }: &mut Operands<
            '_,
            impl FnMut(&[u8], &mut [u8]),
        >,
    ) -> Result<()> {
        let (last, len) = (cube.size + cube.pairs - 1, data.len());
        if cube.rank < last {
            let ours = match given.take() {
                Some(given) => given,
                None => {
                    spare[..len].copy_from_slice(data);
                    &spare[..len]
                }
            };
            return self.trade(Some((last, ours)), Some((last, data))).await.map(drop);
        }
        given.take().inspect(|given| data.copy_from_slice(given));
        let mut others = zeroed_bytes(last * len)?;
        let start = others.as_mut_ptr();
        // SAFETY: each part lies in `others`, which is left alone until the step has ended.
        let parts =
            (0..last).map(|rank| (rank, unsafe { Stream::block(start.add(rank * len), len) }));
        self.exchange_all(Batch::new(), parts.collect()).await?;
        for (lower, higher) in cube.meetings().filter(|_| !self.has_mismatch()) {
            let (before, after) = others.split_at_mut(higher * len);
            combine(
                &before[lower * len..][..len],
                if higher == last { data } else { &mut after[..len] },
            );
        }
        let outcome = self.unless_mismatched(data);
        // SAFETY: the data is borrowed until the step has ended.
        let copies =
            (0..last).map(|rank| (rank, unsafe { Stream::block(outcome.as_ptr(), outcome.len()) }));
        self.exchange_all(copies.collect(), Batch::new()).await
    }

    async fn halve(
        &mut self,
        cube: Cube,
        unit: usize,
        operands: &mut Operands<'_, impl FnMut(&[u8], &mut [u8])>,
    ) -> Result<()> {
        if !self.pair_up(cube, operands).await? {
            return Ok(());
        }
        let (mut kept, mut steps) = (0..operands.data.len(), SmallVec::<[_; 4]>::new());
        for partner in cube.partners() {
            let middle = kept.start + kept.len() / unit / 2 * unit;
            steps.push((partner, kept.clone(), middle));
            let sent;
            (kept, sent) = match cube.rank < partner {
                true => (kept.start..middle, middle..kept.end),
                false => (middle..kept.end, kept.start..middle),
            };
            self.meet((cube.rank, partner), Some(sent), kept.clone(), operands).await?;
        }
        for (partner, both, middle) in steps.into_iter().rev() {
            let (first, second) = operands.data[both.clone()].split_at_mut(middle - both.start);
            let (ours, theirs) =
                if cube.rank < partner { (first, second) } else { (second, first) };
            self.trade(Some((partner, ours)), Some((partner, theirs))).await?;
        }
        if cube.is_paired() {
            self.trade(Some((cube.rank - 1, operands.data)), None).await?;
        }
        Ok(())
    }

    /// Says whether this rank is in the cube. If it is not, it has the outcome.
    async fn pair_up(
        &mut self,
        cube @ Cube { rank, .. }: Cube,
        operands: &mut Operands<'_, impl FnMut(&[u8], &mut [u8])>,
    ) -> Result<bool> {
        let is_outside = cube.is_paired() && rank.is_multiple_of(2);
        if is_outside {
            let ours = operands.given.take().unwrap_or(operands.data);
            self.trade(Some((rank + 1, ours)), None).await?;
            self.trade(None, Some((rank + 1, operands.data))).await?;
        } else if cube.is_paired() {
            self.meet((rank, rank - 1), None, 0..operands.data.len(), operands).await?;
        }
        Ok(!is_outside)
    }

    /// Gives `partner` the bytes that are `sent`, and combines its bytes with those that are `kept`.
    async fn meet(
        &mut self,
        (rank, partner): (usize, usize),
        sent: Option<Range<usize>>,
        kept: Range<usize>,
        Operands { given, data, spare, tile, combine }: &mut Operands<
            '_,
            impl FnMut(&[u8], &mut [u8]),
        >,
    ) -> Result<()> {
        let (given, spare) = (given.take(), &mut spare[..kept.len()]);
        // The outcome replaces the higher operand, so that is received where the outcome belongs if it can be.
        let (ours, theirs) = match given {
            Some(given) if rank < partner => (given, &mut data[kept.clone()]),
            _ => (given.unwrap_or(data), &mut *spare),
        };
        let send = sent.map(|sent| (partner, self.unless_mismatched(&ours[sent])));
        self.trade(send, Some((partner, theirs))).await?;
        let (given, data) = (given.map(|given| &given[kept.clone()]), &mut data[kept]);
        match given {
            _ if self.has_mismatch() => {}
            Some(given) if rank < partner => combine(given, data),
            None if rank < partner => {
                for (ours, theirs) in data.chunks_mut(*tile).zip(spare.chunks_mut(*tile)) {
                    combine(ours, theirs);
                    ours.copy_from_slice(theirs);
                }
            }
            Some(given) => {
                let operands = spare.chunks(*tile).zip(given.chunks(*tile));
                for (outcome, (theirs, ours)) in data.chunks_mut(*tile).zip(operands) {
                    outcome.copy_from_slice(ours);
                    combine(theirs, outcome);
                }
            }
            None => combine(spare, data),
        }
        Ok(())
    }

    /// A rank that has met another length sends nothing, which tells every rank that hears from it.
    fn unless_mismatched<'b>(&self, data: &'b [u8]) -> &'b [u8] {
        if self.has_mismatch() { &[] } else { data }
    }
}

impl Cube {
    #[inline]
    fn new(rank: usize, ranks: usize) -> Self {
        let size = 1 << ranks.ilog2();
        Self { rank, pairs: ranks - size, size }
    }

    #[inline]
    fn is_paired(self) -> bool {
        self.rank < 2 * self.pairs
    }

    /// The nearest comes first, which keeps the operands in rank order.
    #[inline]
    fn partners(self) -> impl Iterator<Item = usize> {
        let position = if self.is_paired() { self.rank / 2 } else { self.rank - self.pairs };
        doublings(self.size).map(move |distance| self.rank_at(position ^ distance))
    }

    /// The tree, for one rank to go through: each lower rank's operand is combined into the higher's.
    fn meetings(self) -> impl Iterator<Item = (usize, usize)> {
        let level = move |distance: usize| {
            let higher = (2 * distance - 1..self.size).step_by(2 * distance);
            higher.map(move |position| (self.rank_at(position - distance), self.rank_at(position)))
        };
        let pairs = (0..self.pairs).map(|pair| (2 * pair, 2 * pair + 1));
        pairs.chain(doublings(self.size).flat_map(level))
    }

    #[inline]
    fn rank_at(self, position: usize) -> usize {
        if position < self.pairs { 2 * position + 1 } else { position + self.pairs }
    }
}
