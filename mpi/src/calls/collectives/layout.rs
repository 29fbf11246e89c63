//! The ways in which a collective's arguments cut a buffer into a part for each rank.

use farwin::raw::Datatype;

use crate::abi::*;
use crate::arguments::{Array, Integer};
use crate::error::Result;

/// One rank's part.
pub struct Place {
    pub count: usize,
    pub offset: Offset,
    pub handle: DatatypeHandle,
}

/// How far from the start of the buffer a part lies.
#[derive(Clone, Copy)]
pub enum Offset {
    Extents(i64),
    Bytes(i64),
}

/// Its arguments are read only where they count, since elsewhere MPI lets them be anything.
pub trait Layout {
    fn visit(&self, ranks: usize, each: &mut dyn FnMut(Place) -> Result) -> Result;
}

/// The same count for each, one after another.
pub struct Even(pub i64, pub DatatypeHandle);

/// A count for each, one after another.
pub struct Consecutive<N>(pub Array<N>, pub DatatypeHandle);

/// A count and a displacement for each.
pub struct Varied<N, D>(pub Array<N>, pub Array<D>, pub DatatypeHandle);

/// A count, a displacement in bytes and a datatype for each.
pub struct Typed<N, D>(pub Array<N>, pub Array<D>, pub Array<DatatypeHandle>);

impl Offset {
    pub fn is_in_extents(self) -> bool {
        matches!(self, Self::Extents(_))
    }

    pub fn bytes(self, datatype: &Datatype) -> Result<isize> {
        match self {
            Self::Bytes(bytes) => Ok(bytes as isize),
            Self::Extents(at) => (at as isize).checked_mul(datatype.extent()).ok_or_else(|| {
                error!(MPI_ERR_COUNT, "a displacement of {at} exceeds the address space")
            }),
        }
    }
}

impl Layout for Even {
    fn visit(&self, ranks: usize, each: &mut dyn FnMut(Place) -> Result) -> Result {
        let (count, handle) = (self.0.count("a count")?, self.1);
        (0..ranks as i64).try_for_each(|rank| {
            each(Place { count, offset: Offset::Extents(rank.saturating_mul(self.0)), handle })
        })
    }
}

impl<N: Integer> Layout for Consecutive<N> {
    fn visit(&self, ranks: usize, each: &mut dyn FnMut(Place) -> Result) -> Result {
        let mut at = 0i64;
        self.0.cells(ranks)?.iter().try_for_each(|count| {
            let (count, offset) = (count.get().count("a count")?, Offset::Extents(at));
            at = at.saturating_add(count as i64);
            each(Place { count, offset, handle: self.1 })
        })
    }
}

impl<N: Integer, D: Integer> Layout for Varied<N, D> {
    fn visit(&self, ranks: usize, each: &mut dyn FnMut(Place) -> Result) -> Result {
        self.0.cells(ranks)?.iter().zip(self.1.cells(ranks)?).try_for_each(|(count, at)| {
            let (count, offset) = (count.get().count("a count")?, Offset::Extents(at.get().wide()));
            each(Place { count, offset, handle: self.2 })
        })
    }
}

impl<N: Integer, D: Integer> Layout for Typed<N, D> {
    fn visit(&self, ranks: usize, each: &mut dyn FnMut(Place) -> Result) -> Result {
        let places = self.0.cells(ranks)?.iter().zip(self.1.cells(ranks)?);
        places.zip(self.2.cells(ranks)?).try_for_each(|((count, at), handle)| {
            let (count, offset) = (count.get().count("a count")?, Offset::Bytes(at.get().wide()));
            // Programs leave the datatypes of empty parts unset.
            each(Place { count, offset, handle: if count > 0 { handle.get() } else { MPI_BYTE } })
        })
    }
}
