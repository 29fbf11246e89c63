//! Views: which bytes of a file a rank sees, and where an access to them falls.

use std::ops::Range;

use farwin_engine::datatype::{Cursor, Datatype, Representation, Run};
use farwin_engine::{Result, ensure, error};

/// Copies of a filetype, which tile a file from a displacement on.
#[derive(Clone)]
pub(super) struct View {
    pub displacement: usize,
    /// The bytes of the etype, in which offsets are counted.
    unit: usize,
    filetype: Datatype,
    pub representation: Representation,
}

/// Where some consecutive bytes of a view lie in the file.
pub(super) struct Region {
    filetype: Datatype,
    /// Where the first of its tiles starts, how many they are, and the bytes of them that precede it.
    origin: isize,
    tiles: usize,
    skipped: usize,
    pub size: usize,
    pub span: Range<usize>,
}

/// Walks a region. The offsets of its runs are those in the file.
pub(super) struct Pieces<'a> {
    cursor: Cursor<'a>,
    left: usize,
}

impl View {
    pub const BYTES: Self = Self {
        displacement: 0,
        unit: 1,
        filetype: Datatype::bytes(1),
        representation: Representation::Native,
    };

    /// The datatypes are laid out as in the file.
    pub fn new(
        etype: &Datatype,
        filetype: Datatype,
        representation: Representation,
        is_writable: bool,
    ) -> Result<Self> {
        let (unit, size) = (etype.size(), filetype.size());
        ensure!(
            size.is_multiple_of(unit),
            Type,
            "the filetype has {size} bytes, which are not whole etypes of {unit}"
        );
        for (name, datatype) in [("etype", etype), ("filetype", &filetype)] {
            ensure!(
                datatype.size() == 0
                    || (datatype.true_bounds().start >= 0 && datatype.extent() >= 0),
                Type,
                "the {name} has a negative displacement or extent"
            );
            ensure!(
                !is_writable || datatype.is_ascending(1),
                Type,
                "the displacements of the {name} decrease or overlap"
            );
        }
        Ok(Self { displacement: 0, unit: unit.max(1), filetype, representation })
    }

    /// How many etypes so many stored bytes are.
    pub fn etypes(&self, size: usize) -> Result<usize> {
        let unit = self.unit;
        ensure!(
            size.is_multiple_of(unit),
            Type,
            "the data has {size} bytes, which are not whole etypes of {unit}"
        );
        Ok(size / unit)
    }

    /// Fails if a write of `size` bytes would drop them.
    pub fn check_room(&self, size: usize) -> Result<()> {
        let has_room = size == 0 || self.filetype.size() > 0;
        ensure!(has_room, Type, "cannot write {size} bytes through a view whose filetype is empty");
        Ok(())
    }

    /// Where `size` bytes from the etype at `offset` on lie. An empty filetype has room for none.
    pub fn region(&self, offset: usize, size: usize) -> Result<Region> {
        if size == 0 || self.filetype.size() == 0 {
            return Ok(Region::EMPTY);
        }
        let region = offset.checked_mul(self.unit).and_then(|start| self.place(start, size));
        region.ok_or_else(|| {
            error!(Arg, "{size} bytes at the offset {offset} exceed the largest size of a file")
        })
    }

    /// Where in the file the etype at `offset` starts.
    pub fn byte_offset(&self, offset: usize) -> Result<usize> {
        let first = self.region(offset, 1)?.pieces().peek();
        Ok(first.map_or(self.displacement, |run| run.offset as usize))
    }

    /// The offset of the first etype that starts at or after the end of a file of `size` bytes.
    pub fn end(&self, size: usize) -> usize {
        let bytes = match (self.filetype.size(), self.filetype.extent()) {
            (bytes @ 0, _) | (bytes, 0) => bytes,
            _ => isize::MAX as usize,
        };
        let starts_before = |offset| self.byte_offset(offset).is_ok_and(|start| start < size);
        partition_point(bytes / self.unit, starts_before)
    }

    fn place(&self, start: usize, size: usize) -> Option<Region> {
        let filetype = self.filetype.clone();
        let (tile, skipped) = (start / filetype.size(), start % filetype.size());
        let origin = isize::try_from(tile).ok()?.checked_mul(filetype.extent())?;
        let origin = origin.checked_add_unsigned(self.displacement)?;
        let tiles = (skipped + size).div_ceil(filetype.size());
        let reach = filetype.size_of(tiles).and(filetype.reach(tiles)).ok()?;
        let end = origin.checked_add(reach.end)?;
        let span = (origin + reach.start) as usize..end as usize;
        let mut region = Region { filetype, origin, tiles, skipped, size, span };
        if region.is_ascending() {
            region.span = region.locate(0)..region.locate(size - 1) + 1;
        }
        Some(region)
    }
}

impl Region {
    pub const EMPTY: Self =
        Self { filetype: Datatype::bytes(1), origin: 0, tiles: 0, skipped: 0, size: 0, span: 0..0 };

    /// Whether each byte lies after the one before it.
    pub fn is_ascending(&self) -> bool {
        self.filetype.is_ascending(self.tiles)
    }

    /// An estimate of how many separate blocks it has.
    pub fn blocks(&self) -> usize {
        self.size.div_ceil(self.filetype.mean_block(self.tiles).max(1))
    }

    pub fn pieces(&self) -> Pieces<'_> {
        Pieces { cursor: self.cursor(0), left: self.size }
    }

    /// Leaves only what lies before `end`. The region is ascending.
    pub fn truncate(&mut self, end: usize) {
        if self.span.end > end {
            self.size = partition_point(self.size, |byte| self.locate(byte) < end);
        }
    }

    fn locate(&self, byte: usize) -> usize {
        self.cursor(byte).peek().map_or(0, |run| run.offset as usize)
    }

    fn cursor(&self, byte: usize) -> Cursor<'_> {
        let mut cursor = Cursor::new(&self.filetype, self.tiles, self.origin);
        cursor.seek(self.skipped + byte);
        cursor
    }
}

impl Pieces<'_> {
    /// The next run, though the region may end within it.
    pub fn peek(&mut self) -> Option<Run> {
        if self.left == 0 { None } else { self.cursor.peek() }
    }

    pub fn left(&self) -> usize {
        self.left
    }

    /// Gives up what is left.
    pub fn abandon(&mut self) {
        self.left = 0;
    }

    /// The next run, as far as it ascends and lies before `end`.
    pub fn take_before(&mut self, end: usize) -> Option<Run> {
        let size = size_before(self.peek()?, end).min(self.left);
        let run = if size > 0 { self.cursor.next(size)? } else { return None };
        self.left -= run.size();
        Some(run)
    }
}

/// How many bytes of `run` ascend and lie before `end`.
pub(super) fn size_before(run: Run, end: usize) -> usize {
    let room = end.saturating_sub(run.offset as usize);
    match usize::try_from(run.stride) {
        Ok(stride) if stride >= run.len => {
            (room / stride * run.len + run.len.min(room % stride)).min(run.size())
        }
        _ => room.min(run.len),
    }
}

/// How many of the first `len` numbers come before one of which `holds` is false.
fn partition_point(len: usize, holds: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if holds(middle) { (middle + 1, high) } else { (low, middle) };
    }
    low
}
