//! The collectives that combine data. Each takes a number of steps logarithmic in the number of
//! ranks, for each piece of the data.

use farwin_engine::datatype::{Buffer, Stream};
use farwin_engine::memory::zeroed_bytes;
use farwin_engine::thresholds::COLLECTIVE_PIECE;
use farwin_engine::{Result, ensure, error};
use smallvec::SmallVec;

use super::parts::binomial_tree;
use super::stage::Stage;
use super::{Schedule, Team, doublings};

/// Whose data is combined for whom. Operands are always combined in rank order.
///
/// Between two groups, each gets the outcome of the other's operands, and there is no scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// Everyone's for everyone, the same to the bit on each.
    AllReduce,
    /// Everyone's for one rank.
    Reduce {
        /// That rank.
        root: usize,
    },
    /// For each rank, that of the ranks up to and including itself.
    Scan,
    /// For each rank, that of the ranks before it. Rank 0 gets its own.
    ExclusiveScan,
}

/// A rank's data ends with a piece that is not full. Each direction between two ranks goes on until it has
/// carried one, so ranks whose lengths differ all return, and leave no message behind.
struct Pieces<'a, 'b> {
    schedule: &'a mut Schedule<'b>,
    full: usize,
    is_sending: bool,
    /// Whether a full piece has come in this round.
    has_more: bool,
    /// The ranks that have sent their last piece, and how many of them did in earlier rounds.
    short: SmallVec<[usize; 8]>,
    ended: usize,
}

/// Folds the packed data of lower ranks into that of higher ones, a [batch](Fold::batch) at a time.
pub struct Combiner<F> {
    /// The bytes of the datatype. No copy of it is ever cut in two.
    pub unit: usize,
    /// Takes the lower and the higher data. It must be associative, and need not be commutative.
    /// Data that is not in the program's own buffers is aligned as the unit is, up to 16 bytes.
    pub combine: F,
}

/// Where a rank's outcome goes: as much as the sink has room for, after the first `skipped` bytes.
pub(super) struct Outcome {
    pub sink: Option<Stream>,
    pub skipped: usize,
}

impl Fold {
    /// How many copies of a datatype of `size` bytes are combined at once, at most.
    pub fn batch(size: usize) -> usize {
        (COLLECTIVE_PIECE / size.max(1)).max(1)
    }
}

impl<F: FnMut(&[u8], &mut [u8])> Combiner<F> {
    /// Combines `lower` into `higher` on this rank alone.
    ///
    /// # Safety
    ///
    /// `lower` is readable and `higher` is writable, and they do not overlap.
    pub unsafe fn apply(mut self, lower: Buffer<'_>, higher: Buffer<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        let (mut lower, mut source, mut sink) =
            unsafe { (Stream::new(lower)?, Stream::new(higher)?, Stream::new(higher)?) };
        check_room(lower.left(), sink.left())?;
        let room = |it: &Stream| it.as_block().map_or(it.left().min(self.piece()), |_| 0);
        let (mut spare, mut staged) = (zeroed_bytes(room(&lower))?, zeroed_bytes(room(&sink))?);
        while sink.left() > 0 {
            let len = sink.left().min(self.piece());
            // SAFETY: the caller's promise.
            let lower = unsafe { packed(&mut lower, len, &mut spare) };
            if staged.is_empty() {
                // SAFETY: the caller's promise, and only a block has no stage.
                (self.combine)(lower, unsafe { in_place(&mut source, &mut sink, len) });
            } else {
                source.read(&mut staged[..len]);
                (self.combine)(lower, &mut staged[..len]);
                sink.write(&staged[..len]);
            }
        }
        Ok(())
    }

    /// The bytes of a batch.
    pub(super) fn piece(&self) -> usize {
        Fold::batch(self.unit) * self.unit.max(1)
    }
}

impl Schedule<'_> {
    /// [`fold_with`](Self::fold_with) a [`Combiner`] whose unit is the operand's datatype.
    ///
    /// # Safety
    ///
    /// As for that.
    pub unsafe fn fold(
        self,
        fold: Fold,
        operand: Buffer<'_>,
        result: Option<Buffer<'_>>,
        combine: impl FnMut(&[u8], &mut [u8]),
    ) -> impl Future<Output = Result<()>> {
        let combiner = Combiner { unit: operand.datatype.size(), combine };
        // SAFETY: the caller's promise.
        unsafe { self.fold_with(fold, operand, result, combiner) }
    }

    /// Combines the members' `operand`, and leaves this rank's outcome in `result` if it has one.
    /// A root whose operand does not count, between two groups, gives its result for both.
    ///
    /// # Safety
    ///
    /// `operand` is readable and `result` is writable. They are the same buffer, or do not overlap.
    pub async unsafe fn fold_with(
        mut self,
        fold: Fold,
        operand: Buffer<'_>,
        result: Option<Buffer<'_>>,
        combiner: Combiner<impl FnMut(&[u8], &mut [u8])>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let (source, sink) =
            unsafe { (Stream::new(operand)?, result.map(|it| Stream::new(it)).transpose()?) };
        sink.as_ref().map_or(Ok(()), |sink| check_room(source.left(), sink.left()))?;
        let outcome = Outcome { sink, skipped: 0 };
        // SAFETY: the caller's promise.
        unsafe {
            match (fold, self.remote_leader()) {
                (Fold::AllReduce, None) => self.all_reduce(source, outcome, combiner).await?,
                _ => self.fold_pieces(fold, source, outcome, combiner).await?,
            }
        }
        self.finish()
    }

    /// Any fold but the all-reduce within one group.
    ///
    /// # Safety
    ///
    /// The sink of `outcome` starts where `source` does, or does not overlap it.
    pub(super) async unsafe fn fold_pieces(
        &mut self,
        fold: Fold,
        mut source: Stream,
        mut outcome: Outcome,
        mut combiner: Combiner<impl FnMut(&[u8], &mut [u8])>,
    ) -> Result<()> {
        let (size, piece, combine) = (source.left(), combiner.piece(), &mut combiner.combine);
        let (room, mut stage) = (size.min(piece), Stage::default());
        let stage =
            stage.get(self.member(), if outcome.is_staged(size) { 2 * room } else { room })?;
        // What a rank with too little data leaves unfilled is combined all the same.
        stage.fill(0);
        let (spare, staged) = stage.split_at_mut(room);
        let (remote_leader, schedule, short) = (self.remote_leader(), self, SmallVec::new());
        let mut pieces =
            Pieces { schedule, full: piece, is_sending: true, has_more: false, short, ended: 0 };
        loop {
            let len = source.left().min(piece);
            // SAFETY: the caller's promise.
            let (given, data) = unsafe { outcome.next_piece(&mut source, len, staged) };
            given.inspect(|given| data.copy_from_slice(given));
            let spare = &mut spare[..len];
            match (fold, remote_leader) {
                (Fold::AllReduce, Some(leader)) => {
                    pieces.all_reduce_between(leader, data, spare, combine).await?;
                }
                (Fold::Reduce { root }, _) => pieces.reduce(root, data, spare, combine).await?,
                (Fold::Scan, None) => pieces.scan(data, spare, combine).await?,
                (Fold::ExclusiveScan, None) => pieces.exclusive_scan(data, spare, combine).await?,
                _ => return Err(error!(Comm, "there is no scan between two groups")),
            }
            if !staged.is_empty() {
                outcome.deliver(&staged[..len]);
            }
            if !pieces.next(len) {
                return Ok(());
            }
        }
    }
}

impl Outcome {
    /// Whether `len` bytes of it cannot be made where they are wanted.
    #[inline]
    pub fn is_staged(&self, len: usize) -> bool {
        self.sink.as_ref().and_then(Stream::as_block).is_none_or(|it| it.len < len)
    }

    /// The next `len` bytes of `source` unless they are where their outcome is to be made, and that place.
    /// It is in `stage`, unless that is empty.
    ///
    /// # Safety
    ///
    /// The sink starts where `source` does, or does not overlap it. Nothing else uses either meanwhile.
    #[inline(always)]
    pub unsafe fn next_piece<'a>(
        &mut self,
        source: &mut Stream,
        len: usize,
        stage: &'a mut [u8],
    ) -> (Option<&'a [u8]>, &'a mut [u8]) {
        let data = match self.sink.as_mut().filter(|_| stage.is_empty() && len > 0) {
            // SAFETY: the caller's promise, and a sink that is not staged is one block.
            Some(sink) => unsafe {
                std::slice::from_raw_parts_mut(sink.take_block(len).start, len)
            },
            None => &mut stage[..len],
        };
        if source.as_block().is_none() || len == 0 {
            source.read(data);
            return (None, data);
        }
        let start = source.take_block(len).start.cast_const();
        // SAFETY: the caller's promise.
        ((start != data.as_ptr()).then(|| unsafe { std::slice::from_raw_parts(start, len) }), data)
    }

    /// Takes what is wanted of the next piece, which was staged.
    pub fn deliver(&mut self, piece: &[u8]) {
        if let Some(sink) = &mut self.sink {
            let kept = &piece[self.skipped.min(piece.len())..];
            sink.write(&kept[..kept.len().min(sink.left())]);
            self.skipped = self.skipped.saturating_sub(piece.len());
        }
    }
}

impl Pieces<'_, '_> {
    /// As [`Schedule::trade`], without the directions that have ended.
    async fn trade(
        &mut self,
        send: Option<(usize, &[u8])>,
        receive: Option<(usize, &mut [u8])>,
    ) -> Result<()> {
        let receive = receive.filter(|(from, _)| !self.short[..self.ended].contains(from));
        let (from, send) =
            (receive.as_ref().map(|(from, _)| *from), send.filter(|_| self.is_sending));
        match from.zip(self.schedule.trade(send, receive).await?) {
            Some((_, len)) if len == self.full => self.has_more = true,
            Some((from, _)) => self.short.push(from),
            None => {}
        }
        Ok(())
    }

    /// Ends a piece in which this rank had `len` bytes, and says whether another follows.
    fn next(&mut self, len: usize) -> bool {
        (self.is_sending, self.ended) = (len == self.full, self.short.len());
        std::mem::take(&mut self.has_more) || self.is_sending
    }

    async fn all_reduce_between(
        &mut self,
        remote_leader: usize,
        data: &mut [u8],
        theirs: &mut [u8],
        combine: &mut impl FnMut(&[u8], &mut [u8]),
    ) -> Result<()> {
        let (rank, size) = self.schedule.begin("all-reduce");
        self.reduce_to_first((rank, size), data, theirs, combine).await?;
        let (parent, children) = binomial_tree(rank, size);
        if parent.is_none() {
            self.trade(Some((remote_leader, data)), Some((remote_leader, theirs))).await?;
            data.copy_from_slice(theirs);
        } else {
            self.trade(None, parent.map(|parent| (parent, &mut *data))).await?;
        }
        for child in children {
            self.trade(Some((child, data)), None).await?;
        }
        Ok(())
    }

    async fn reduce(
        &mut self,
        root: usize,
        data: &mut [u8],
        higher: &mut [u8],
        combine: &mut impl FnMut(&[u8], &mut [u8]),
    ) -> Result<()> {
        let (rank, size) = self.schedule.begin("reduce");
        self.schedule.check_root(root)?;
        if let Some(leader) = self.schedule.remote_leader().filter(|_| rank == root) {
            return self.trade(None, Some((leader, data))).await;
        }
        self.reduce_to_first((rank, size), data, higher, combine).await?;
        match rank {
            0 if root != 0 => self.trade(Some((root, data)), None).await,
            1.. if root == rank => self.trade(None, Some((0, data))).await,
            _ => Ok(()),
        }
    }

    /// A tree that ends at rank 0 keeps the operands in rank order.
    async fn reduce_to_first(
        &mut self,
        (rank, size): (usize, usize),
        data: &mut [u8],
        higher: &mut [u8],
        combine: &mut impl FnMut(&[u8], &mut [u8]),
    ) -> Result<()> {
        for distance in doublings(size) {
            if rank & distance != 0 {
                return self.trade(Some((rank - distance, data)), None).await;
            }
            if rank + distance < size {
                self.trade(None, Some((rank + distance, higher))).await?;
                combine(data, higher);
                data.copy_from_slice(higher);
            }
        }
        Ok(())
    }

    async fn scan(
        &mut self,
        data: &mut [u8],
        lower: &mut [u8],
        combine: &mut impl FnMut(&[u8], &mut [u8]),
    ) -> Result<()> {
        let (rank, size) = self.schedule.begin("scan");
        for distance in doublings(size) {
            let (to, from) =
                (Some(rank + distance).filter(|&to| to < size), rank.checked_sub(distance));
            self.trade(to.map(|to| (to, &*data)), from.map(|from| (from, &mut *lower))).await?;
            if from.is_some() {
                combine(lower, data);
            }
        }
        Ok(())
    }

    async fn exclusive_scan(
        &mut self,
        data: &mut [u8],
        lower: &mut [u8],
        combine: &mut impl FnMut(&[u8], &mut [u8]),
    ) -> Result<()> {
        self.scan(data, lower, combine).await?;
        let (rank, size) = self.schedule.begin("scan");
        let (to, from) = (Some(rank + 1).filter(|&to| to < size), rank.checked_sub(1));
        self.trade(to.map(|to| (to, &*data)), from.map(|from| (from, &mut *lower))).await?;
        if from.is_some() {
            data.copy_from_slice(lower);
        }
        Ok(())
    }
}

impl Team {
    /// Gives every member the error of the first that has one, or each its own value.
    pub(crate) fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        const NOBODY: [u8; 8] = [u8::MAX; 8];
        let mut first = if outcome.is_ok() { NOBODY } else { (self.rank as u64).to_be_bytes() };
        let data = Buffer::bytes(first.as_mut_ptr(), first.len());
        let least = |lower: &[u8], higher: &mut [u8]| {
            if lower < &*higher {
                higher.copy_from_slice(lower);
            }
        };
        // SAFETY: the buffer is a variable that is not used meanwhile.
        self.run(|it| unsafe { it.fold(Fold::AllReduce, data, Some(data), least) })?;
        if first == NOBODY {
            return outcome;
        }
        let failed = self.group.peer(u64::from_be_bytes(first) as usize)?;
        let error = error!(NoMem, "{failed} could not get its part of the memory").about(failed);
        outcome.and(Err(error))
    }
}

/// The next `len` bytes of `sink`, filled with those of `source`.
///
/// # Safety
///
/// `sink` is one block, which nothing else uses while the result lives. It is `source`, or does not
/// overlap it.
unsafe fn in_place<'a>(source: &mut Stream, sink: &mut Stream, len: usize) -> &'a mut [u8] {
    let start = sink.take_block(len).start;
    let is_same = source.as_block().is_some_and(|source| source.start == start);
    // SAFETY: the caller's promise.
    let data = unsafe { std::slice::from_raw_parts_mut(start, len) };
    if is_same {
        source.take_block(len);
    } else {
        source.read(data);
    }
    data
}

/// The next `len` bytes of `source`: where they lie if it is one block, and otherwise in `stage`.
///
/// # Safety
///
/// Nothing writes the bytes while the result lives.
pub(super) unsafe fn packed<'a>(source: &mut Stream, len: usize, stage: &'a mut [u8]) -> &'a [u8] {
    if source.as_block().is_some() && len > 0 {
        // SAFETY: the caller's promise, and that made for the stream.
        return unsafe { std::slice::from_raw_parts(source.take_block(len).start, len) };
    }
    source.read(&mut stage[..len]);
    &stage[..len]
}

pub(super) fn check_room(size: usize, room: usize) -> Result<()> {
    ensure!(size == room, Count, "the operand has {size} bytes, but the result has {room}");
    Ok(())
}
