//! Datatypes, and how each was made.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use farwin::raw::Datatype;

use crate::abi::*;
use crate::arguments::Integer;
use crate::error::{Error, Result};
use crate::table::{Table, invalid};

static DERIVED: Table<Derived> = Table::new();

/// By handle, counted from the null one. A constant may not have destructors to run.
static PREDEFINED: [Option<ManuallyDrop<Datatype>>; 256] = {
    let mut table = [const { None }; 256];
    let mut index = 0;
    while index < DATATYPES.len() {
        let (handle, _, element) = DATATYPES[index];
        let layout = ManuallyDrop::new(match element {
            Element::Scalar(scalar) => Datatype::scalar(scalar),
            Element::Opaque(size) => Datatype::bytes(size),
        });
        table[handle.0 - MPI_DATATYPE_NULL.0] = Some(layout);
        index += 1;
    }
    table
};

struct Derived {
    layout: Datatype,
    is_committed: AtomicBool,
    recipe: Arc<Recipe>,
}

/// The arguments of a constructor, as `MPI_Type_get_contents` gives them.
pub struct Recipe {
    pub combiner: i32,
    /// The `int`, `MPI_Aint` and `MPI_Count` arguments.
    pub numbers: [Vec<i64>; 3],
    pub ingredients: Vec<Ingredient>,
}

/// A datatype as it was when another was made from it. The program may have freed it since.
pub enum Ingredient {
    Predefined(DatatypeHandle),
    Derived(Datatype, Arc<Recipe>),
}

impl DatatypeHandle {
    pub fn new(layout: Datatype, recipe: Arc<Recipe>) -> Result<Self> {
        DERIVED.insert(Derived { layout, is_committed: false.into(), recipe }).map(Self)
    }

    /// Its layout, committed or not.
    pub fn get(self) -> Result<&'static Datatype> {
        self.predefined().map_or_else(|| Ok(&self.derived()?.layout), Ok)
    }

    /// Its layout, for a transfer.
    #[inline(always)]
    pub fn committed(self) -> Result<&'static Datatype> {
        if let Some(layout) = self.predefined() {
            return Ok(layout);
        }
        match DERIVED.get(self.0) {
            Some(derived) if derived.is_committed.load(Relaxed) => Ok(&derived.layout),
            _ => Err(self.unusable()),
        }
    }

    /// The same for so many elements. No data needs no datatype, so the null one will do for that.
    #[inline(always)]
    pub fn committed_for(self, count: usize) -> Result<&'static Datatype> {
        if count == 0 && self == MPI_DATATYPE_NULL { MPI_BYTE } else { self }.committed()
    }

    #[inline(always)]
    pub fn predefined(self) -> Option<&'static Datatype> {
        PREDEFINED.get(self.0.wrapping_sub(MPI_DATATYPE_NULL.0))?.as_deref()
    }

    /// A predefined datatype has none.
    pub fn recipe(self) -> Result<Option<&'static Arc<Recipe>>> {
        self.predefined().map_or_else(|| Ok(Some(&self.derived()?.recipe)), |_| Ok(None))
    }

    pub fn commit(self) -> Result {
        if self.predefined().is_none() {
            self.derived()?.is_committed.store(true, Relaxed);
        }
        Ok(())
    }

    pub fn remove(self) {
        super::name::forget(self.0);
        DERIVED.remove(self.0);
    }

    fn derived(self) -> Result<&'static Derived> {
        let null = ("MPI_DATATYPE_NULL", MPI_DATATYPE_NULL.0);
        DERIVED.get(self.0).ok_or_else(|| invalid(MPI_ERR_TYPE, "datatype", self.0, null))
    }

    #[cold]
    fn unusable(self) -> Error {
        let uncommitted = || error!(MPI_ERR_TYPE, "the datatype {:#x} is not committed", self.0);
        self.derived().err().unwrap_or_else(uncommitted)
    }
}

impl Recipe {
    pub fn new(combiner: i32, datatypes: &[DatatypeHandle]) -> Result<Self> {
        let ingredient = |&handle: &DatatypeHandle| match handle.recipe()? {
            None => Ok(Ingredient::Predefined(handle)),
            Some(recipe) => Ok(Ingredient::Derived(handle.get()?.clone(), recipe.clone())),
        };
        let ingredients = datatypes.iter().map(ingredient).collect::<Result<_>>()?;
        Ok(Self { combiner, numbers: Default::default(), ingredients })
    }

    /// For every constructor, MPI lists the arguments of each type in the order of the call.
    pub fn with<N: Integer>(mut self, arguments: &[N]) -> Self {
        self.numbers[N::ARRAY].extend(arguments.iter().map(|number| number.wide()));
        self
    }
}

/// A chain of duplicates has no limit, so dropping one must not recurse.
impl Drop for Recipe {
    fn drop(&mut self) {
        while let Some(ingredient) = self.ingredients.pop() {
            if let Ingredient::Derived(_, recipe) = ingredient
                && let Some(mut last) = Arc::into_inner(recipe)
            {
                self.ingredients.append(&mut last.ingredients);
            }
        }
    }
}

impl Ingredient {
    /// A handle, which is a new one unless it is predefined.
    pub fn give(&self) -> Result<DatatypeHandle> {
        match self {
            Self::Predefined(handle) => Ok(*handle),
            Self::Derived(layout, recipe) => {
                let handle = DatatypeHandle::new(layout.clone(), recipe.clone())?;
                handle.commit().map(|()| handle)
            }
        }
    }
}
