//! Committing, describing and freeing datatypes.

mod packing;

use std::cell::Cell;
use std::ops::Range;

pub use packing::*;
pub use {
    get_elements as get_elements_x, status_set_elements as status_set_elements_x,
    type_get_extent as type_get_extent_x, type_get_true_extent as type_get_true_extent_x,
    type_size as type_size_x,
};

use crate::abi::*;
use crate::arguments::{Array, Integer};
use crate::error::Result;
use crate::objects::attribute::Holder;
use crate::objects::datatype::{Kept, Recipe};

pub fn type_commit(datatype: &Cell<DatatypeHandle>) -> Result {
    datatype.get().commit()
}

pub fn type_free(datatype: &Cell<DatatypeHandle>) -> Result {
    let handle = datatype.get();
    ensure!(!handle.is_predefined(), MPI_ERR_TYPE, "a predefined datatype cannot be freed");
    handle.object()?.clear()?;
    handle.remove();
    datatype.set(MPI_DATATYPE_NULL);
    Ok(())
}

pub fn type_size<N: Integer>(datatype: DatatypeHandle, size: &Cell<N>) -> Result {
    datatype.get().map(|layout| size.set(N::or_undefined(layout.size())))
}

pub fn type_get_extent<N: Integer>(
    datatype: DatatypeHandle,
    lower: &Cell<N>,
    extent: &Cell<N>,
) -> Result {
    give_bounds(datatype.get()?.bounds(), lower, extent)
}

pub fn type_get_true_extent<N: Integer>(
    datatype: DatatypeHandle,
    lower: &Cell<N>,
    extent: &Cell<N>,
) -> Result {
    give_bounds(datatype.get()?.true_bounds(), lower, extent)
}

fn give_bounds<N: Integer>(bounds: Range<isize>, lower: &Cell<N>, extent: &Cell<N>) -> Result {
    lower.set(N::exactly(bounds.start as i64, "lb")?);
    extent.set(N::exactly((bounds.end - bounds.start) as i64, "extent")?);
    Ok(())
}

pub fn get_elements<N: Integer>(
    status: &Cell<Status>,
    datatype: DatatypeHandle,
    count: &Cell<N>,
) -> Result {
    let elements = datatype.signature()?.elements_in(status.get().size());
    count.set(N::or_undefined(elements.unwrap_or(usize::MAX)));
    Ok(())
}

pub fn status_set_elements(
    status: &Cell<Status>,
    datatype: DatatypeHandle,
    count: impl Integer,
) -> Result {
    let size = datatype.signature()?.size_of_elements(count.count("count")?)?;
    status.set(status.get().with_size(size));
    Ok(())
}

pub fn type_get_envelope<N: Integer>(
    datatype: DatatypeHandle,
    integers: &Cell<N>,
    addresses: &Cell<N>,
    large_counts: Option<&Cell<i64>>,
    datatypes: &Cell<N>,
    combiner: &Cell<i32>,
) -> Result {
    let recipe = recipe(datatype, large_counts.is_some())?;
    let lengths = recipe.map_or([0; 4], lengths);
    integers.set(N::exactly(lengths[0] as i64, "num_integers")?);
    addresses.set(N::exactly(lengths[1] as i64, "num_addresses")?);
    large_counts.inspect(|count| count.set(lengths[2] as i64));
    datatypes.set(N::exactly(lengths[3] as i64, "num_datatypes")?);
    combiner.set(recipe.map_or(MPI_COMBINER_NAMED, |recipe| recipe.combiner));
    Ok(())
}

pub fn type_get_contents<N: Integer>(
    datatype: DatatypeHandle,
    max_integers: N,
    max_addresses: N,
    max_large_counts: Option<i64>,
    max_datatypes: N,
    integers: Array<i32>,
    addresses: Array<isize>,
    large_counts: Option<Array<i64>>,
    datatypes: Array<DatatypeHandle>,
) -> Result {
    let recipe = recipe(datatype, large_counts.is_some())?
        .ok_or_else(|| error!(MPI_ERR_TYPE, "a predefined datatype has no contents"))?;
    let rooms = [
        ("max_integers", max_integers.wide()),
        ("max_addresses", max_addresses.wide()),
        ("max_large_counts", max_large_counts.unwrap_or(0)),
        ("max_datatypes", max_datatypes.wide()),
    ];
    for ((name, room), len) in rooms.into_iter().zip(lengths(recipe)) {
        ensure!(room >= len as i64, MPI_ERR_ARG, "{name} is {room}, but the datatype has {len}");
    }
    give_numbers(recipe, integers)?;
    give_numbers(recipe, addresses)?;
    large_counts.map_or(Ok(()), |array| give_numbers(recipe, array))?;
    let cells = datatypes.cells(recipe.ingredients().len())?;
    let handles = recipe.ingredients().map(Kept::give);
    cells.iter().zip(handles).try_for_each(|(cell, handle)| handle.map(|handle| cell.set(handle)))
}

fn recipe(datatype: DatatypeHandle, takes_large: bool) -> Result<Option<&'static Recipe>> {
    let recipe = datatype.recipe()?;
    let is_large = recipe.is_some_and(|recipe| recipe.numbers::<i64>().next().is_some());
    ensure!(
        takes_large || !is_large,
        MPI_ERR_TYPE,
        "the datatype was made with large counts, so it needs this call's _c form"
    );
    Ok(recipe)
}

fn lengths(recipe: &Recipe) -> [usize; 4] {
    let (integers, addresses) =
        (recipe.numbers::<i32>().count(), recipe.numbers::<isize>().count());
    [integers, addresses, recipe.numbers::<i64>().count(), recipe.ingredients().len()]
}

fn give_numbers<N: Integer>(recipe: &Recipe, array: Array<N>) -> Result {
    let numbers = recipe.numbers::<N>().map(|number| N::exactly(number, array.name));
    array.write(&numbers.collect::<Result<Vec<_>>>()?)
}

pub fn type_match_size(class: i32, size: i32, datatype: &Cell<DatatypeHandle>) -> Result {
    let sized: &[_] = match class {
        MPI_TYPECLASS_INTEGER => {
            &[MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_INTEGER16]
        }
        MPI_TYPECLASS_REAL => &[MPI_REAL2, MPI_REAL4, MPI_REAL8, MPI_REAL16],
        MPI_TYPECLASS_COMPLEX => &[MPI_COMPLEX4, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32],
        MPIX_TYPECLASS_LOGICAL => {
            &[MPI_LOGICAL1, MPI_LOGICAL2, MPI_LOGICAL4, MPI_LOGICAL8, MPI_LOGICAL16]
        }
        _ => return Err(error!(MPI_ERR_ARG, "typeclass is {class}, which is no MPI_TYPECLASS")),
    };
    let fits = |handle: &&DatatypeHandle| handle.get().is_ok_and(|it| it.size() as i32 == size);
    let found = sized.iter().find(fits).map(|&handle| datatype.set(handle));
    found.ok_or_else(|| error!(MPI_ERR_ARG, "no datatype of that class has {size} bytes"))
}
