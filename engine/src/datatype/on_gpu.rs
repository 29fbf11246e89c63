//! Copies of which a side is on a GPU. Runs here have addresses as their offsets.

use super::{Buffer, Run};
use crate::gpu::{self, Gpu, Move, Stage};
use crate::thresholds::STAGE;
use crate::transport::Span;
use crate::{Result, ensure};

/// Runs, at the point that they have reached.
struct Side<I> {
    later: I,
    run: Run,
    /// The bytes already taken from the first block of `run`.
    taken: usize,
}

/// What copies the bytes of `from` to those of `to`, until either ends.
pub fn moves(
    from: impl IntoIterator<Item = Run>,
    to: impl IntoIterator<Item = Run>,
) -> impl Iterator<Item = Move> {
    let (mut from, mut to) = (Side::of(from), Side::of(to));
    std::iter::from_fn(move || {
        let len = from.block_len()?.min(to.block_len()?);
        let ((source, these), (sink, those)) = (from.blocks(len), to.blocks(len));
        let count = these.min(those);
        from.skip(len, count);
        to.skip(len, count);
        Some(Move { from: source, to: sink, len, count })
    })
}

/// The stage's bytes from `offset` on, as one side of [`moves`].
pub fn staged(stage: &Stage, offset: usize) -> [Run; 1] {
    let Span { start, len } = stage.bytes().after(offset);
    [Run::block(0, len).at(start)]
}

/// As [`gather`](super::gather), from a GPU and for no more than a stage holds.
///
/// # Safety
///
/// The runs are readable, and have the size of `packed`.
pub unsafe fn gather_from(
    gpu: &'static Gpu,
    runs: impl IntoIterator<Item = Run>,
    packed: &mut [u8],
) -> Result<()> {
    let mut stage = Stage::take(gpu, STAGE)?;
    assert!(packed.len() <= STAGE);
    // SAFETY: the caller's promise, and the stage has that many bytes.
    unsafe {
        stage.run(moves(runs, staged(&stage, 0)))?;
        packed.as_mut_ptr().copy_from(stage.bytes().start, packed.len());
    }
    Ok(())
}

/// As [`scatter`](super::scatter), to a GPU and for no more than a stage holds.
///
/// # Safety
///
/// The runs are writable, and have the size of `packed`.
pub unsafe fn scatter_to(
    gpu: &'static Gpu,
    packed: &[u8],
    runs: impl IntoIterator<Item = Run>,
) -> Result<()> {
    let mut stage = Stage::take(gpu, STAGE)?;
    assert!(packed.len() <= STAGE);
    // SAFETY: the caller's promise, and the stage has that many bytes.
    unsafe {
        stage.bytes().start.copy_from(packed.as_ptr(), packed.len());
        stage.run(moves(staged(&stage, 0), runs))
    }
}

impl Run {
    /// The same bytes, counted from address 0 rather than from `base`.
    #[inline]
    pub fn at(self, base: *const u8) -> Self {
        Self { offset: self.offset.wrapping_add_unsigned(base.expose_provenance()), ..self }
    }
}

impl Buffer<'_> {
    /// The GPU that has the data, if one has.
    #[inline(always)]
    pub fn gpu(&self) -> Result<Option<&'static Gpu>> {
        if gpu::has_driver() { self.find_gpu() } else { Ok(None) }
    }

    #[cold]
    #[inline(never)]
    fn find_gpu(self) -> Result<Option<&'static Gpu>> {
        let reach = self.datatype.reach(self.count)?;
        let (start, len) = (self.address.wrapping_offset(reach.start), reach.len());
        let Some(gpu) = Gpu::holding(Span { start, len })? else {
            ensure!(
                len == 0 || self.block().is_some() || !gpu::is_on_gpu(start.wrapping_add(len - 1)),
                Buffer,
                "a buffer is partly on the host and partly on a GPU"
            );
            return Ok(None);
        };
        gpu.make_synchronous(start).map(|()| Some(gpu))
    }

    /// As [`copy_to`](Self::copy_to), once there is a driver.
    ///
    /// # Safety
    ///
    /// The same.
    #[inline(never)]
    pub(super) unsafe fn copy_anywhere(self, to: Buffer<'_>, size: usize) -> Result<()> {
        let (from_gpu, to_gpu) = (self.gpu()?, to.gpu()?);
        let Some(gpu) = from_gpu.or(to_gpu) else {
            // SAFETY: the caller's promise.
            unsafe { self.copy_on_host(to, size) };
            return Ok(());
        };
        let (mut source, mut sink) = (self.cursor(), to.cursor());
        let are_blocks = self.block().and(to.block()).is_some();
        let is_one_gpu = from_gpu.zip(to_gpu).is_some_and(|(from, to)| from.is(to));
        // SAFETY: the caller's promise. Each side is given to what can reach it.
        unsafe {
            if are_blocks || is_one_gpu {
                let from = source.take(size).map(|run| run.at(self.address));
                let to = sink.take(size).map(|run| run.at(to.address));
                return Stage::take(gpu, STAGE)?.run(moves(from, to));
            }
            let mut packed = crate::memory::zeroed_bytes(size.min(STAGE))?;
            for done in (0..size).step_by(STAGE) {
                let packed = &mut packed[..STAGE.min(size - done)];
                let (from, into) = (source.take(packed.len()), sink.take(packed.len()));
                match from_gpu {
                    Some(gpu) => gather_from(gpu, from.map(|it| it.at(self.address)), packed)?,
                    None => super::gather(self.address, from, packed.as_mut_ptr()),
                }
                match to_gpu {
                    Some(gpu) => scatter_to(gpu, packed, into.map(|it| it.at(to.address)))?,
                    None => super::scatter(packed.as_ptr(), to.address, into),
                }
            }
        }
        Ok(())
    }
}

impl<I: Iterator<Item = Run>> Side<I> {
    fn of(runs: impl IntoIterator<IntoIter = I>) -> Self {
        Self { later: runs.into_iter(), run: Run::default(), taken: 0 }
    }

    /// How much is left of the current block.
    fn block_len(&mut self) -> Option<usize> {
        while self.run.size() == 0 {
            self.run = self.later.next()?;
        }
        Some(self.run.len - self.taken)
    }

    /// The address, the stride and the number of the next blocks of `len` bytes that are evenly spaced.
    fn blocks(&self, len: usize) -> ((usize, isize), usize) {
        let start = (self.run.offset as usize).wrapping_add(self.taken);
        match len == self.run.len {
            true => ((start, self.run.stride), self.run.count),
            false => ((start, len as isize), (self.run.len - self.taken) / len),
        }
    }

    fn skip(&mut self, len: usize, count: usize) {
        let passed = self.taken + len * count;
        let whole = passed / self.run.len;
        self.run.offset =
            self.run.offset.wrapping_add(self.run.stride.wrapping_mul(whole as isize));
        (self.run.count, self.taken) = (self.run.count - whole, passed % self.run.len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(runs: &[Run]) -> impl Iterator<Item = usize> {
        let block = |run: Run| run.offsets().flat_map(move |it| it as usize..it as usize + run.len);
        runs.iter().copied().flat_map(block)
    }

    #[test]
    fn moves_pair_each_byte_with_its_place_in_the_other_pattern() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..2000 {
            let [from, to] = [(); 2].map(|()| {
                Vec::from_iter((0..rng.usize(..4)).map(|_| Run {
                    offset: rng.isize(1000..2000),
                    len: rng.usize(..12),
                    stride: rng.isize(-20..20),
                    count: rng.usize(..6),
                }))
            });
            let (mut sources, mut sinks) = (Vec::new(), Vec::new());
            for Move { from, to, len, count } in moves(from.clone(), to.clone()) {
                sources.push(Run { offset: from.0 as isize, len, stride: from.1, count });
                sinks.push(Run { offset: to.0 as isize, len, stride: to.1, count });
            }
            let found = addresses(&sources).zip(addresses(&sinks));
            assert!(found.eq(addresses(&from).zip(addresses(&to))), "{from:?} {to:?}");
        }
    }

    #[test]
    fn a_vector_and_a_block_are_one_move() {
        let vector = Run { offset: 64, len: 8, stride: 16, count: 1000 };
        let found = Vec::from_iter(moves([Run::block(0, 8000)], [vector]));
        assert_eq!(found, [Move { from: (0, 8), to: (64, 16), len: 8, count: 1000 }]);
    }
}
