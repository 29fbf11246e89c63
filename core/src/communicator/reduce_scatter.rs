//! The reduction of which each rank gets one part.

use farwin_engine::Result;
use farwin_engine::datatype::{Buffer, Stream};
use farwin_engine::memory::zeroed_bytes;

use super::fold::{Outcome, check_room, packed};
use super::parts::check_parts;
use super::{Combiner, Fold, Schedule};

/// Up to this many bytes in all, the fewer steps of an all-reduce are worth its extra data.
const LARGEST_REDUCED_WHOLE: usize = 16 << 10;

impl Schedule<'_> {
    /// Combines the members' operands, and leaves in `result` the outcome for this rank's part.
    /// There is a part for each rank of the local group, and all of them cut their operands alike.
    ///
    /// # Safety
    ///
    /// The parts are readable and `result` is writable. It overlaps none of them, or they lie end to
    /// end and it starts where they do.
    pub async unsafe fn reduce_scatter(
        mut self,
        parts: &[Buffer<'_>],
        result: Buffer<'_>,
        combiner: Combiner<impl FnMut(&[u8], &mut [u8])>,
    ) -> Result<()> {
        let (rank, size) = self.begin("reduce-scatter");
        check_parts(parts, size)?;
        check_room(parts[rank].size()?, result.size()?)?;
        let bytes = |parts: &[Buffer<'_>]| {
            parts.iter().try_fold(0usize, |sum, it| it.size().map(|len| sum.saturating_add(len)))
        };
        // SAFETY: the caller's promise. No byte of the result is written before the byte of the
        // operand that it replaces has been read, since that comes no later in its own part.
        unsafe {
            let sink = Stream::new(result)?;
            if self.remote_leader().is_some() || bytes(parts)? <= LARGEST_REDUCED_WHOLE {
                let outcome = Outcome { sink: Some(sink), skipped: bytes(&parts[..rank])? };
                let whole = Stream::joined(parts)?;
                match self.remote_leader() {
                    Some(_) => self.fold_pieces(Fold::AllReduce, whole, outcome, combiner).await?,
                    None => self.all_reduce(whole, outcome, combiner).await?,
                }
            } else {
                let sources = parts.iter().map(|&it| Stream::new(it)).collect::<Result<_>>()?;
                self.reduce_in_pairs(rank, sources, sink, combiner).await?;
            }
        }
        self.finish()
    }

    /// Sends each part straight to its rank, so that every byte travels once.
    async fn reduce_in_pairs(
        &mut self,
        rank: usize,
        mut sources: Vec<Stream>,
        mut sink: Stream,
        mut combiner: Combiner<impl FnMut(&[u8], &mut [u8])>,
    ) -> Result<()> {
        let (size, piece) = (sources.len(), combiner.piece());
        let longest = sources.iter().map(Stream::left).max().unwrap_or(0);
        let has_gaps = sources.iter().any(|source| source.as_block().is_none());
        let mut spare = zeroed_bytes(if has_gaps { longest.min(piece) } else { 0 })?;
        let mut stage = zeroed_bytes(3 * sink.left().min(piece))?;
        for _ in 0..longest.div_ceil(piece) {
            let len = sink.left().min(piece);
            // Operands come from ever lower ranks, and then from the last rank downwards.
            let (up_to_mine, rest) = stage.split_at_mut(len);
            let (after_mine, theirs) = rest[..2 * len].split_at_mut(len);
            sources[rank].read(up_to_mine);
            for distance in 1..size {
                let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
                let sent = sources[to].left().min(piece);
                // SAFETY: the result is written only once the step has ended.
                let ours = unsafe { packed(&mut sources[to], sent, &mut spare) };
                let into = if from == size - 1 { &mut *after_mine } else { &mut *theirs };
                let (send, receive) = ((sent > 0).then_some((to, ours)), (from, into));
                self.trade(send, (len > 0).then_some(receive)).await?;
                if from != size - 1 {
                    (combiner.combine)(theirs, if from < rank { up_to_mine } else { after_mine });
                }
            }
            if rank < size - 1 {
                (combiner.combine)(up_to_mine, after_mine);
            }
            sink.write(if rank < size - 1 { after_mine } else { up_to_mine });
        }
        Ok(())
    }
}
