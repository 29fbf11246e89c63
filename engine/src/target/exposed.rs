//! The memory that a rank lets commands reach.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::datatype::Run;
use crate::transport::{Region, RegionId, RemoteKey, Span};
use crate::wire::Refusal;
use crate::{Peer, Result, ensure, error};

pub enum Exposed {
    /// Offsets count from the start of the span.
    Fixed(Span),
    /// Offsets are addresses.
    Dynamic(Attached),
}

#[derive(Default)]
pub struct Attached {
    end_by_start: BTreeMap<usize, usize>,
    /// Regions of no bytes overlap nothing, but can be detached like any other. This has how many
    /// there are at each address.
    empty: BTreeMap<usize, usize>,
    /// Those that a device can reach, by their first addresses.
    keyed: BTreeMap<usize, Keyed>,
    /// Those that a neighbour can have the kernel reach, each with whether one has its key.
    near: BTreeMap<usize, (RemoteKey, bool)>,
}

/// Who may still reach memory that commands no longer do.
#[derive(Default)]
pub struct Detached {
    /// Its [holders](Attached::holders) may.
    pub has_key: bool,
    pub is_lent_to_neighbours: bool,
}

struct Keyed {
    region: Region,
    len: usize,
    /// The origins that have the key.
    holders: Vec<Peer>,
}

impl Exposed {
    pub fn attached(&mut self) -> Option<&mut Attached> {
        if let Self::Dynamic(attached) = self { Some(attached) } else { None }
    }

    /// What the offsets of `runs` count from, if all of them may be reached.
    #[inline]
    pub fn admit(&self, runs: impl Iterator<Item = Run>) -> Result<*mut u8, Refusal> {
        for run in runs.filter(|run| !run.reach().is_some_and(|reach| self.contains(reach))) {
            // The gaps of a strided access need not be attached.
            let is_inside =
                |offset| Run::block(offset, run.len).reach().is_some_and(|r| self.contains(r));
            if let Some(offset) = run.offsets().find(|&offset| !is_inside(offset)) {
                return Err(Refusal::OutOfRange { offset, len: run.len });
            }
        }
        Ok(self.base())
    }

    /// The address of one block, if it may be reached.
    #[inline]
    pub fn admit_block(&self, offset: isize, len: usize) -> Result<*mut u8, Refusal> {
        match offset.checked_add_unsigned(len).is_some_and(|end| self.contains(offset..end)) {
            true => Ok(self.base().wrapping_offset(offset)),
            false => Err(Refusal::OutOfRange { offset, len }),
        }
    }

    #[inline]
    fn base(&self) -> *mut u8 {
        match self {
            Self::Fixed(span) => span.start,
            Self::Dynamic(_) => std::ptr::with_exposed_provenance_mut(0),
        }
    }

    #[inline]
    fn contains(&self, range: Range<isize>) -> bool {
        let (start, end) = (range.start as usize, range.end as usize);
        range.start >= 0
            && match self {
                Self::Fixed(span) => end <= span.len,
                Self::Dynamic(attached) => attached.covers(start, end),
            }
    }
}

impl Attached {
    pub fn attach(&mut self, memory: Span) -> Result<()> {
        let (start, len) = (memory.start.expose_provenance(), memory.len);
        if len == 0 {
            *self.empty.entry(start).or_default() += 1;
            return Ok(());
        }
        let end = start.checked_add(len).filter(|&end| start != 0 && end <= isize::MAX as usize);
        let end =
            end.ok_or_else(|| error!(RmaAttach, "{len} bytes at {start:#x} are not memory"))?;
        if let Some((&other, &other_end)) = self.end_by_start.range(..end).next_back() {
            ensure!(
                other_end <= start,
                RmaAttach,
                "{len} bytes at {start:#x} overlap the {} bytes attached at {other:#x}",
                other_end - other
            );
        }
        self.end_by_start.insert(start, end);
        Ok(())
    }

    /// Lets origins ask for the key to memory that is attached, unless it no longer is.
    pub fn add_key(&mut self, memory: Span, region: Region) {
        let (start, len) = (memory.start.addr(), memory.len);
        if self.end_by_start.get(&start) == Some(&(start + len)) {
            self.keyed.insert(start, Keyed { region, len, holders: Vec::new() });
        }
    }

    /// The start, the length and the key of the attachment that holds `offset`.
    pub fn lend_key(&mut self, to: Peer, offset: isize) -> Option<(usize, usize, &[u8])> {
        let (&start, Keyed { region, len, holders }) =
            self.keyed.range_mut(..=offset as usize).next_back()?;
        if offset as usize - start >= *len || !self.end_by_start.contains_key(&start) {
            return None;
        }
        holders.extend(Some(to).filter(|to| !holders.contains(to)));
        Some((start, *len, &region.key.0))
    }

    /// As [`add_key`](Self::add_key), for neighbours.
    pub fn add_near_key(&mut self, memory: Span, key: RemoteKey) {
        let start = memory.start.addr();
        if self.end_by_start.get(&start) == Some(&(start + memory.len)) {
            self.near.insert(start, (key, false));
        }
    }

    /// As [`lend_key`](Self::lend_key), to a neighbour.
    pub fn lend_near_key(&mut self, offset: isize) -> Option<(usize, usize, &[u8])> {
        let (&start, (key, is_lent)) = self.near.range_mut(..=offset as usize).next_back()?;
        let end = *self.end_by_start.get(&start).filter(|&&end| end > offset as usize)?;
        *is_lent = true;
        Some((start, end - start, &key.0))
    }

    pub fn on_key_returned(&mut self, by: Peer, start: usize) {
        self.keyed.entry(start).and_modify(|keyed| keyed.holders.retain(|&holder| holder != by));
    }

    /// No command reaches the memory after this.
    pub fn detach(&mut self, start: usize) -> Result<Detached> {
        match self.empty.get_mut(&start) {
            Some(1) => drop(self.empty.remove(&start)),
            Some(count) => *count -= 1,
            None => {
                let is_attached = self.end_by_start.remove(&start).is_some();
                ensure!(is_attached, Base, "no memory is attached to the window at {start:#x}");
                return Ok(Detached {
                    has_key: self.keyed.contains_key(&start),
                    is_lent_to_neighbours: self
                        .near
                        .remove(&start)
                        .is_some_and(|(_, is_lent)| is_lent),
                });
            }
        }
        Ok(Detached::default())
    }

    pub fn holders(&self, start: usize) -> &[Peer] {
        self.keyed.get(&start).map_or(&[], |keyed| &keyed.holders)
    }

    pub fn remove_key(&mut self, start: usize) -> Option<RegionId> {
        self.keyed.remove(&start).map(|keyed| keyed.region.id)
    }

    pub fn size(&self) -> usize {
        self.end_by_start.iter().map(|(start, end)| end - start).sum()
    }

    /// Regions that touch count as one.
    fn covers(&self, start: usize, end: usize) -> bool {
        let mut reached = self.end_by_start.range(..=start).next_back().map(|(_, end)| end);
        while let Some(next) = reached.filter(|&&next| start < next && next < end) {
            reached = self.end_by_start.get(next);
        }
        reached.is_some_and(|&reached| reached >= end)
    }
}
