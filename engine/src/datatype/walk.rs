//! A stream that is not one block of the host's memory: it has gaps, several parts, or lies on a GPU.
//!
//! A GPU's bytes pass through stages. One is read ahead or written behind while the processor has another.

use std::collections::VecDeque;
use std::ops::Range;

use super::on_gpu::{moves, staged};
use super::{Buffer, OwnedCursor, Run, gather, scatter};
use crate::gpu::{Gpu, Stage};
use crate::thresholds::STAGE;
use crate::{Error, Result, ensure};

pub(super) struct Walk {
    pub parts: Parts,
    pub gpu: Option<&'static Gpu>,
    /// Each with its bytes that have yet to be read, or to be sent to the GPU.
    stages: VecDeque<(Stage, Range<usize>)>,
    is_written: bool,
    /// Some bytes have been lost, so no later ones may pass.
    failure: Option<Error>,
}

pub(super) struct Parts {
    /// What the cursor's offsets count from.
    base: *mut u8,
    cursor: OwnedCursor,
    later: std::vec::IntoIter<(*mut u8, OwnedCursor)>,
}

impl Walk {
    /// There is at least one part.
    #[inline(never)]
    pub fn over(parts: &[Buffer<'_>], gpu: Option<&'static Gpu>) -> Box<Self> {
        let start = |it: &Buffer<'_>| (it.address, OwnedCursor::new(it.datatype, it.count, 0));
        let (base, cursor) = start(&parts[0]);
        let later = Vec::from_iter(parts[1..].iter().map(start)).into_iter();
        let (parts, stages) = (Parts { base, cursor, later }, VecDeque::new());
        Box::new(Self { parts, gpu, stages, is_written: false, failure: None })
    }

    /// The GPU that has all of `parts`, if one has any.
    pub fn gpu_of(parts: &[Buffer<'_>]) -> Result<Option<&'static Gpu>> {
        let mut filled = parts.iter().filter(|part| part.size() != Ok(0));
        let first = filled.next().map(Buffer::gpu).transpose()?.flatten();
        for part in filled {
            let is_alike = part.gpu()?.map(std::ptr::from_ref) == first.map(std::ptr::from_ref);
            ensure!(is_alike, Buffer, "the parts of a buffer are not all on the host or one GPU");
        }
        Ok(first)
    }

    /// Brings the next `len` of the `left` bytes within the processor's reach.
    #[inline(never)]
    pub fn fetch(&mut self, len: usize, left: usize) -> Result<()> {
        let Some(gpu) = self.gpu else { return Ok(()) };
        self.unless_failed(|it| {
            let mut held: usize = it.stages.iter().map(|(_, unread)| unread.len()).sum();
            while held < left.min(len + STAGE) {
                let (mut stage, size) = (Stage::take(gpu, STAGE)?, STAGE.min(left - held));
                // SAFETY: the promise made for the stream, which waits for its stages as it is dropped.
                unsafe { stage.start(moves(it.parts.addresses(size), staged(&stage, 0))) }?;
                it.stages.push_back((stage, 0..size));
                held += size;
            }
            let mut ready = 0;
            for (stage, unread) in &mut it.stages {
                if ready < len {
                    stage.finish()?;
                    ready += unread.len();
                }
            }
            Ok(())
        })
    }

    /// Fills `out` with the next bytes, which have been fetched.
    #[inline(never)]
    pub fn read(&mut self, mut out: &mut [u8]) {
        if self.gpu.is_none() {
            let (len, out) = (out.len(), out.as_mut_ptr());
            // SAFETY: the promise made for the stream, and the runs add up to the length of `out`.
            return self
                .parts
                .advance(len, |base, run, done| unsafe { gather(base, [run], out.add(done)) });
        }
        while !out.is_empty() {
            let (stage, unread) = self.stages.front_mut().expect("they have been fetched");
            let len = out.len().min(unread.len());
            // SAFETY: the stage has those bytes, and its copy has finished.
            unsafe { out.as_mut_ptr().copy_from(stage.bytes().after(unread.start).start, len) };
            (unread.start, out) = (unread.start + len, &mut out[len..]);
            self.stages.pop_front_if(|(_, unread)| unread.start == unread.end);
        }
    }

    /// Stores `data` in the next bytes. A GPU has them all once the last are written, or this is dropped.
    #[inline(never)]
    pub fn write(&mut self, mut data: &[u8], is_last: bool) -> Result<()> {
        let Some(gpu) = self.gpu else {
            // SAFETY: the promise made for the stream, and the runs add up to the length of `data`.
            self.parts.advance(data.len(), |base, run, done| unsafe {
                scatter(data.as_ptr().add(done), base, [run])
            });
            return Ok(());
        };
        self.is_written = true;
        self.unless_failed(|it| {
            while !data.is_empty() {
                if it.stages.back().is_none_or(|(_, unsent)| unsent.end == STAGE) {
                    it.finish_all_but(1)?;
                    it.stages.push_back((Stage::take(gpu, STAGE)?, 0..0));
                }
                let (stage, unsent) = it.stages.back_mut().expect("one has room");
                let (now, later) = data.split_at(data.len().min(STAGE - unsent.end));
                // SAFETY: the stage has room, and no copy is reading those bytes.
                unsafe { stage.bytes().after(unsent.end).start.copy_from(now.as_ptr(), now.len()) };
                (unsent.end, data) = (unsent.end + now.len(), later);
                if unsent.end == STAGE {
                    it.send()?;
                }
            }
            if is_last { it.send().and_then(|()| it.finish_all_but(0)) } else { Ok(()) }
        })
    }

    fn send(&mut self) -> Result<()> {
        let Some((stage, unsent)) = self.stages.back_mut().filter(|(_, it)| it.start < it.end)
        else {
            return Ok(());
        };
        let (from, to) = (staged(stage, unsent.start), self.parts.addresses(unsent.len()));
        unsent.start = unsent.end;
        // SAFETY: the promise made for the stream, which waits for its stages as it is dropped.
        unsafe { stage.start(moves(from, to)) }
    }

    fn finish_all_but(&mut self, kept: usize) -> Result<()> {
        let done = self.stages.len().saturating_sub(kept);
        self.stages.drain(..done).try_for_each(|(mut stage, _)| stage.finish())
    }

    fn unless_failed(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.failure.is_none() {
            self.failure = step(self).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl Drop for Walk {
    fn drop(&mut self) {
        if self.is_written {
            // Only a read past the end of a file leaves any, and the GPU's failure shows in its next use.
            let _ = self.unless_failed(Self::send);
        }
    }
}

impl Parts {
    /// `visit` gets what a run counts from, the run, and how many of the `len` bytes precede it.
    #[inline(never)]
    pub fn advance(&mut self, len: usize, mut visit: impl FnMut(*mut u8, Run, usize)) {
        let mut done = 0;
        while done < len {
            let run = self.next(len - done);
            visit(self.base, run, done);
            done += run.size();
        }
    }

    pub fn block_len(&mut self) -> usize {
        loop {
            match self.cursor.block_len() {
                Some(len) => return len,
                None => self.start_next_part(),
            }
        }
    }

    /// The runs of the next `len` bytes, counted from address 0.
    fn addresses(&mut self, mut len: usize) -> impl Iterator<Item = Run> {
        std::iter::from_fn(move || {
            let run = (len > 0).then(|| self.next(len))?;
            len -= run.size();
            Some(run.at(self.base))
        })
    }

    #[inline]
    fn next(&mut self, limit: usize) -> Run {
        loop {
            match self.cursor.next(limit) {
                Some(run) => return run,
                None => self.start_next_part(),
            }
        }
    }

    fn start_next_part(&mut self) {
        (self.base, self.cursor) = self.later.next().expect("the parts have the stream's bytes");
    }
}
