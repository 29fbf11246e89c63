//! Datatypes.

mod predefined;
mod recipe;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use farwin::raw::{Datatype, Signature, Typed};
pub use recipe::{Kept, Recipe};

use self::recipe::Definition;
use crate::abi::*;
use crate::arguments::Address;
use crate::error::{Error, Result, invalid};
use crate::table::Table;

static MADE: Table<Made> = Table::new();

/// A datatype that has no constant.
struct Made {
    is_committed: AtomicBool,
    definition: Arc<Definition>,
}

impl DatatypeHandle {
    /// A derived datatype, which is not committed.
    pub fn new(recipe: Recipe) -> Result<Self> {
        Self::insert(Arc::new(recipe.define()?), false)
    }

    /// Its layout, committed or not.
    pub fn get(self) -> Result<&'static Datatype> {
        self.predefined().map_or_else(|| Ok(&self.made()?.definition.layout), Ok)
    }

    /// Its layout, for a transfer.
    #[inline(always)]
    pub fn committed(self) -> Result<&'static Datatype> {
        if let Some(layout) = self.predefined() {
            return Ok(layout);
        }
        match MADE.get(self.0) {
            Some(made) if made.is_committed.load(Relaxed) => Ok(&made.definition.layout),
            _ => Err(self.unusable()),
        }
    }

    /// The same for so many elements. No data needs no datatype, so the null one will do for that.
    #[inline(always)]
    pub fn committed_for(self, count: usize) -> Result<&'static Datatype> {
        self.or_byte(count).committed()
    }

    /// `count` copies at `address`, for a transfer that may convert them.
    pub fn typed(self, address: Address, count: usize) -> Result<Typed<'static>> {
        let (datatype, layout) = (self.or_byte(count), self.committed_for(count)?);
        let buffer = address.buffer(count, layout)?;
        let name = std::ptr::eq(buffer.datatype, layout).then_some(datatype.0);
        Ok(Typed { buffer, signature: datatype.signature()?, name })
    }

    pub fn signature(self) -> Result<&'static Signature> {
        self.named_signature().map_or_else(|| Ok(&self.made()?.definition.signature), Ok)
    }

    /// A datatype that has a constant has none.
    pub fn recipe(self) -> Result<Option<&'static Recipe>> {
        self.predefined().map_or_else(|| Ok(Some(&self.made()?.definition.recipe)), |_| Ok(None))
    }

    pub fn keep(self) -> Result<Kept> {
        match self.is_predefined() {
            true => Ok(Kept::Predefined(self)),
            false => Ok(Kept::Derived(self.made()?.definition.clone())),
        }
    }

    pub fn commit(self) -> Result {
        if self.predefined().is_none() {
            self.made()?.is_committed.store(true, Relaxed);
        }
        Ok(())
    }

    pub fn remove(self) {
        super::name::forget(self.0);
        MADE.remove(self.0);
    }

    #[inline(always)]
    fn or_byte(self, count: usize) -> Self {
        if count == 0 && self == MPI_DATATYPE_NULL { MPI_BYTE } else { self }
    }

    fn insert(definition: Arc<Definition>, is_committed: bool) -> Result<Self> {
        Ok(MADE.insert(Made { is_committed: is_committed.into(), definition }).map(Self)?)
    }

    fn made(self) -> Result<&'static Made> {
        let null = ("MPI_DATATYPE_NULL", MPI_DATATYPE_NULL.0);
        MADE.get(self.0).ok_or_else(|| invalid(MPI_ERR_TYPE, "datatype", self.0, null))
    }

    #[cold]
    fn unusable(self) -> Error {
        let uncommitted = || error!(MPI_ERR_TYPE, "the datatype {:#x} is not committed", self.0);
        self.made().err().unwrap_or_else(uncommitted)
    }
}
