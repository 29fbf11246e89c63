//! A checked access, and how one rank makes it by itself: pieces that lie close together are sieved
//! out of one long read, or into one long write.

use std::ops::Range;
use std::slice;

use farwin_engine::Result;
use farwin_engine::datatype::{Direction, Encoded, Run, gather, scatter};

use super::disk::Disk;
use super::settings::Settings;
use super::view::{Pieces, Region, size_before};

/// The most bytes of the file, and the most runs, that are staged for one system call.
const SIEVE: usize = 1 << 20;
const MOST_RUNS: usize = 1 << 16;
/// A block of this length is worth a system call of its own, which spares the copies.
pub(super) const LONG_BLOCK: usize = 32 << 10;

/// It owns all that it needs, so any thread can make it.
pub(super) struct Transfer {
    pub direction: Direction,
    pub region: Region,
    pub data: Encoded,
    pub settings: Settings,
}

#[derive(Default)]
struct Sieve {
    /// Ascending, and all within `span`.
    runs: Vec<Run>,
    span: Range<usize>,
    /// The bytes of the file in `span`, and those of the runs alone.
    image: Vec<u8>,
    packed: Vec<u8>,
}

impl Transfer {
    /// Gives how many bytes of memory were transferred. A read ends where the file does.
    pub fn independently(mut self, disk: &Disk) -> Result<usize> {
        let Self { direction, ref region, ref mut data, settings } = self;
        let is_locked = region.size > 0 && settings.locks(disk, direction);
        let _lock = is_locked.then(|| disk.lock(region.span.clone(), direction)).transpose()?;
        let (mut pieces, mut sieve) = (region.pieces(), Sieve::default());
        while let Some(Run { offset, len, .. }) = pieces.peek() {
            let (offset, len) = (offset as usize, len.min(pieces.left()));
            let memory = data.as_block().filter(|_| len >= LONG_BLOCK.min(pieces.left()));
            let is_whole = if let Some(memory) = memory {
                pieces.take_before(offset + len);
                // SAFETY: the promise made for the data, of which as much is left as of the region.
                let moved = unsafe {
                    match direction {
                        Direction::Read => {
                            disk.read(offset, slice::from_raw_parts_mut(memory.start, len))
                        }
                        Direction::Write => disk
                            .write(offset, slice::from_raw_parts(memory.start, len))
                            .map(|()| len),
                    }
                }?;
                data.skip(moved);
                moved == len
            } else {
                sieve.load(&mut pieces, offset, settings.longest_hole(disk, direction));
                match direction {
                    Direction::Read => sieve.read(disk, data)?,
                    Direction::Write => sieve.write(disk, data).map(|()| true)?,
                }
            };
            if !is_whole {
                break;
            }
        }
        Ok(data.moved())
    }
}

impl Sieve {
    /// Takes the next pieces, from `start` on, for as long as they lie close together.
    fn load(&mut self, pieces: &mut Pieces<'_>, start: usize, longest_hole: usize) {
        let (mut end, mut size) = (start, 0);
        self.runs.clear();
        while let Some(next) = pieces.peek().filter(|_| self.runs.len() < MOST_RUNS)
            && (end..=end + longest_hole).contains(&(next.offset as usize))
        {
            let is_dense = next.stride as usize <= next.len + longest_hole;
            let limit = if is_dense { usize::MAX } else { next.offset as usize + next.len };
            let Some(run) = pieces.take_before(limit.min(start + SIEVE)) else { break };
            end = run.offset as usize + (run.count - 1) * run.stride as usize + run.len;
            size += run.size();
            self.runs.push(run);
        }
        self.span = start..end;
        self.image.resize(end - start, 0);
        self.packed.resize(if size < end - start { size } else { 0 }, 0);
    }

    /// Says whether the file had all of it.
    fn read(&mut self, disk: &Disk, data: &mut Encoded) -> Result<bool> {
        let len = disk.read(self.span.start, &mut self.image)?;
        if self.packed.is_empty() {
            data.write(&self.image[..len])?;
        } else {
            let (base, runs) = (self.image.as_ptr().wrapping_sub(self.span.start), &self.runs);
            // SAFETY: the runs lie within the image, and `packed` has their size.
            unsafe { gather(base, runs.iter().copied(), self.packed.as_mut_ptr()) };
            let size = runs.iter().map(|&run| size_before(run, self.span.start + len)).sum();
            data.write(&self.packed[..size])?;
        }
        Ok(len == self.span.len())
    }

    fn write(&mut self, disk: &Disk, data: &mut Encoded) -> Result<()> {
        if self.packed.is_empty() {
            data.read(&mut self.image)?;
        } else {
            data.read(&mut self.packed)?;
            disk.read_padded(self.span.start, &mut self.image)?;
            let base = self.image.as_mut_ptr().wrapping_sub(self.span.start);
            // SAFETY: the runs lie within the image, and `packed` has their size.
            unsafe { scatter(self.packed.as_ptr(), base, self.runs.iter().copied()) };
        }
        disk.write(self.span.start, &self.image)
    }
}
