//! Array sections: elements with gaps between them, which a datatype addresses as if they had none.

use super::{Cursor, Datatype, Field, Run};
use crate::{Result, ensure};

/// Blocks that repeat in one or more dimensions.
#[derive(Debug)]
pub struct Section {
    /// The block, then each dimension over all that comes before it.
    levels: Vec<Datatype>,
    /// The stride of each dimension, in bytes.
    strides: Vec<isize>,
}

/// The parts of a datatype in the making. Blocks that keep a rhythm become one.
#[derive(Default)]
struct Parts {
    done: Vec<(isize, Datatype)>,
    last: Run,
}

impl Section {
    /// Elements of `element` bytes in `dimensions`, which are counts and strides in bytes, fastest
    /// first. It is `None` if there are no gaps.
    #[inline]
    pub fn new(
        element: usize,
        dimensions: impl Iterator<Item = (usize, isize)> + Clone,
    ) -> Result<Option<Self>> {
        let is_empty = element == 0 || dimensions.clone().any(|(count, _)| count == 0);
        let (mut block, mut dimensions) = (element, dimensions.filter(|it| it.0 > 1).peekable());
        while let Some((count, _)) = dimensions.next_if(|it| it.1 == block as isize) {
            block = block.saturating_mul(count);
        }
        if is_empty || dimensions.peek().is_none() {
            return Ok(None);
        }
        let mut section = Self { levels: vec![Datatype::bytes(block)], strides: Vec::new() };
        for (count, stride) in dimensions {
            section.levels.push(section.whole().byte_vector(count, 1, stride)?);
            section.strides.push(stride);
        }
        Ok(Some(section))
    }

    /// How many bytes come before the first gap.
    pub fn block(&self) -> usize {
        self.levels[0].size
    }

    /// The bytes, counted from the first element, that `count` copies of `datatype` would have if
    /// the gaps were closed.
    pub fn select(&self, count: usize, datatype: &Datatype) -> Result<Datatype> {
        let (reach, size) = (datatype.reach(count)?, self.whole().size);
        ensure!(
            reach.start >= 0 && reach.end as usize <= size,
            Count,
            "the count and the datatype reach from byte {} to byte {} of an array section of {size} bytes",
            reach.start,
            reach.end
        );
        let mut parts = Parts::default();
        let wanted = datatype.size_of(count)?;
        for run in Cursor::new(datatype, count, 0).take(wanted) {
            for start in run.offsets() {
                self.cut(self.strides.len(), 0, start as usize, run.len, &mut parts)?;
            }
        }
        parts.end_run()?;
        let fields =
            parts.done.iter().map(|&(offset, ref datatype)| Field { offset, count: 1, datatype });
        Ok(Datatype { elements: datatype.elements, ..Datatype::structure(fields)? })
    }

    fn whole(&self) -> &Datatype {
        &self.levels[self.strides.len()]
    }

    /// Adds `len` bytes from the byte `start` of the copy of `level` that lies at `origin`.
    fn cut(
        &self,
        level: usize,
        origin: isize,
        mut start: usize,
        len: usize,
        parts: &mut Parts,
    ) -> Result<()> {
        let Some(below) = level.checked_sub(1) else {
            return parts.add_block(origin + start as isize, len);
        };
        let (item, stride, end) = (&self.levels[below], self.strides[below], start + len);
        while start < end {
            let (at, within) = (origin + (start / item.size) as isize * stride, start % item.size);
            start += match (end - start) / item.size {
                items @ 2.. if within == 0 => {
                    parts.end_run()?;
                    parts.done.push((at, item.byte_vector(items, 1, stride)?));
                    items * item.size
                }
                _ => {
                    let len = (end - start).min(item.size - within);
                    self.cut(below, at, within, len, parts)?;
                    len
                }
            };
        }
        Ok(())
    }
}

impl Parts {
    fn add_block(&mut self, offset: isize, len: usize) -> Result<()> {
        let last = &mut self.last;
        if last.count == 1 {
            last.stride = offset - last.offset;
        }
        if last.len == len
            && last.stride.checked_mul(last.count as isize) == Some(offset - last.offset)
        {
            last.count += 1;
            return Ok(());
        }
        self.end_run().map(|()| self.last = Run::block(offset, len))
    }

    fn end_run(&mut self) -> Result<()> {
        let Run { offset, len, stride, count } = std::mem::take(&mut self.last);
        if count > 0 {
            self.done.push((offset, Datatype::bytes(len).byte_vector(count, 1, stride)?));
        }
        Ok(())
    }
}
