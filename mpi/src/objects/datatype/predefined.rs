//! The predefined datatypes: those with a constant, and the unnamed ones that calls give.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::{Arc, LazyLock};

use farwin::raw::{Basic, Datatype, Scalar, Signature};
use parking_lot::Mutex;

use super::recipe::Definition;
use super::{Kept, MADE, Made, Recipe};
use crate::abi::*;
use crate::error::Result;

/// By handle, counted from the null one. A constant may not have destructors to run.
static LAYOUTS: [Option<ManuallyDrop<Datatype>>; 256] = {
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

static SIGNATURES: LazyLock<Vec<Option<Signature>>> = LazyLock::new(|| {
    let signature = |index| {
        let handle = DatatypeHandle(MPI_DATATYPE_NULL.0 + index);
        match PAIRS.iter().find(|(pair, _)| *pair == handle) {
            Some((_, [value, location])) => {
                Some(Signature::joined([(1, basic(*value)?.into()), (1, basic(*location)?.into())]))
            }
            None => basic(handle).map(Signature::from),
        }
    };
    (0..LAYOUTS.len()).map(signature).collect()
});

/// Each pair, with its value and its location.
const PAIRS: [(DatatypeHandle, [DatatypeHandle; 2]); 9] = [
    (MPI_FLOAT_INT, [MPI_FLOAT, MPI_INT]),
    (MPI_DOUBLE_INT, [MPI_DOUBLE, MPI_INT]),
    (MPI_LONG_INT, [MPI_LONG, MPI_INT]),
    (MPI_2INT, [MPI_INT, MPI_INT]),
    (MPI_SHORT_INT, [MPI_SHORT, MPI_INT]),
    (MPI_LONG_DOUBLE_INT, [MPI_LONG_DOUBLE, MPI_INT]),
    (MPI_2REAL, [MPI_REAL, MPI_REAL]),
    (MPI_2DOUBLE_PRECISION, [MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION]),
    (MPI_2INTEGER, [MPI_INTEGER, MPI_INTEGER]),
];

/// By combiner and arguments. They are never freed, so a repeated call gives the same one.
static UNNAMED: Mutex<BTreeMap<(i32, Vec<i64>), DatatypeHandle>> = Mutex::new(BTreeMap::new());

impl DatatypeHandle {
    /// Its layout, if it has a constant.
    #[inline(always)]
    pub fn predefined(self) -> Option<&'static Datatype> {
        LAYOUTS.get(self.0.wrapping_sub(MPI_DATATYPE_NULL.0))?.as_deref()
    }

    /// Whether it is predefined, with a constant or without.
    #[inline]
    pub fn is_predefined(self) -> bool {
        let is_unnamed = |made: &Made| {
            matches!(
                made.definition.recipe.combiner,
                MPI_COMBINER_F90_INTEGER
                    | MPI_COMBINER_F90_REAL
                    | MPI_COMBINER_F90_COMPLEX
                    | MPI_COMBINER_VALUE_INDEX
            )
        };
        self.predefined().is_some() || MADE.get(self.0).is_some_and(is_unnamed)
    }

    /// The Fortran kind that `combiner` and its `arguments` choose.
    pub fn kind(combiner: i32, arguments: &[i32], scalar: Scalar) -> Result<Self> {
        let recipe = Recipe::new(combiner, &[])?.with(arguments);
        Self::unnamed(recipe, scalar, |handle| Basic::new(handle, scalar).into())
    }

    /// The pair of a `value` and its `location`, or the null handle if there is none.
    pub fn pair(value: Self, location: Self) -> Result<Self> {
        let (parts, layouts) = ([value, location], [value.get()?, location.get()?]);
        if let Some(&(named, _)) = PAIRS.iter().find(|pair| pair.1 == parts) {
            return Ok(named);
        }
        let scalar = match layouts.map(Datatype::element) {
            [Some(value), Some(location @ (Scalar::I32 | Scalar::I64))] => {
                Scalar::pair(value, location)
            }
            _ => None,
        };
        let is_number = |part: &Self| part.is_predefined() && *part != MPI_WCHAR;
        let Some(scalar) = scalar.filter(|_| parts.iter().all(is_number)) else {
            return Ok(MPI_DATATYPE_NULL);
        };
        let signatures = [(1, value.signature()?.clone()), (1, location.signature()?.clone())];
        let recipe = Recipe::new(MPI_COMBINER_VALUE_INDEX, &parts)?;
        Self::unnamed(recipe, scalar, |_| Signature::joined(signatures))
    }

    pub(super) fn named_signature(self) -> Option<&'static Signature> {
        SIGNATURES.get(self.0.wrapping_sub(MPI_DATATYPE_NULL.0))?.as_ref()
    }

    fn unnamed(
        recipe: Recipe,
        scalar: Scalar,
        signature: impl FnOnce(usize) -> Signature,
    ) -> Result<Self> {
        let parts = recipe.ingredients().filter_map(|part| match part {
            Kept::Predefined(handle) => Some(handle.0 as i64),
            Kept::Derived(_) => None,
        });
        let key = (recipe.combiner, recipe.numbers::<i32>().chain(parts).collect());
        let mut known = UNNAMED.lock();
        if let Some(&handle) = known.get(&key) {
            return Ok(handle);
        }
        let handle = Self(MADE.insert_with(|handle| {
            let (layout, signature) = (Datatype::scalar(scalar), signature(handle));
            let definition = Arc::new(Definition { layout, signature, recipe });
            Made { is_committed: true.into(), definition }
        })?);
        known.insert(key, handle);
        Ok(handle)
    }
}

fn basic(handle: DatatypeHandle) -> Option<Basic> {
    let basic = match DATATYPES.iter().find(|known| known.0 == handle)?.2 {
        // A character has no sign to extend.
        _ if handle == MPI_WCHAR => Basic::new(handle.0, Scalar::U32).narrowed(2),
        Element::Scalar(scalar) => Basic::new(handle.0, scalar),
        Element::Opaque(size) => Basic::halves(handle.0, size as u8 / 2),
    };
    Some(if matches!(handle, MPI_LONG | MPI_UNSIGNED_LONG) { basic.narrowed(4) } else { basic })
}
