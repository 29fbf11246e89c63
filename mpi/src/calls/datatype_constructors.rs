//! Making datatypes.

use std::cell::Cell;

use farwin::raw::Scalar;

use crate::abi::*;
use crate::arguments::{Array, Integer};
use crate::error::Result;
use crate::objects::attribute::Holder;
use crate::objects::datatype::Recipe;

type New<'a> = &'a Cell<DatatypeHandle>;

pub fn type_contiguous(count: impl Integer, old: DatatypeHandle, new: New<'_>) -> Result {
    give(Recipe::new(MPI_COMBINER_CONTIGUOUS, &[old])?.with(&[count]), new)
}

pub fn type_vector<N: Integer>(
    count: N,
    block: N,
    stride: N,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    give(Recipe::new(MPI_COMBINER_VECTOR, &[old])?.with(&[count, block, stride]), new)
}

pub fn type_create_hvector<N: Integer>(
    count: N,
    block: N,
    stride: impl Integer,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    give(Recipe::new(MPI_COMBINER_HVECTOR, &[old])?.with(&[count, block]).with(&[stride]), new)
}

pub fn type_indexed<N: Integer>(
    count: N,
    blocks: Array<N>,
    offsets: Array<N>,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    give(
        placed(
            MPI_COMBINER_INDEXED,
            count,
            blocks.values(count.count("count")?)?,
            offsets,
            &[old],
        )?,
        new,
    )
}

pub fn type_create_hindexed<N: Integer>(
    count: N,
    blocks: Array<N>,
    offsets: Array<impl Integer>,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    give(
        placed(
            MPI_COMBINER_HINDEXED,
            count,
            blocks.values(count.count("count")?)?,
            offsets,
            &[old],
        )?,
        new,
    )
}

pub fn type_create_indexed_block<N: Integer>(
    count: N,
    block: N,
    offsets: Array<N>,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    give(placed(MPI_COMBINER_INDEXED_BLOCK, count, &[block], offsets, &[old])?, new)
}

pub fn type_create_hindexed_block<N: Integer>(
    count: N,
    block: N,
    offsets: Array<impl Integer>,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    give(placed(MPI_COMBINER_HINDEXED_BLOCK, count, &[block], offsets, &[old])?, new)
}

pub fn type_create_struct<N: Integer>(
    count: N,
    blocks: Array<N>,
    offsets: Array<impl Integer>,
    types: Array<DatatypeHandle>,
    new: New<'_>,
) -> Result {
    let len = count.count("count")?;
    give(placed(MPI_COMBINER_STRUCT, count, blocks.values(len)?, offsets, types.values(len)?)?, new)
}

/// `blocks` and `olds` have an entry for each block, or one for all.
fn placed<N: Integer>(
    combiner: i32,
    count: N,
    blocks: &[N],
    offsets: Array<impl Integer>,
    olds: &[DatatypeHandle],
) -> Result<Recipe> {
    let recipe = Recipe::new(combiner, olds)?.with(&[count]).with_lengths(blocks);
    Ok(recipe.with(offsets.values(count.count("count")?)?))
}

pub fn type_create_subarray<N: Integer>(
    ndims: i32,
    sizes: Array<N>,
    lens: Array<N>,
    starts: Array<N>,
    order: i32,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    let count = ndims.natural(MPI_ERR_DIMS, "ndims")?;
    let (sizes, lens, starts) = (sizes.read(count)?, lens.read(count)?, starts.read(count)?);
    let recipe = Recipe::new(MPI_COMBINER_SUBARRAY, &[old])?.with(&[ndims]);
    give(recipe.with(&sizes).with(&lens).with(&starts).with(&[order]), new)
}

pub fn type_create_darray(
    size: i32,
    rank: i32,
    ndims: i32,
    sizes: Array<impl Integer>,
    distributions: Array<i32>,
    arguments: Array<i32>,
    grid: Array<i32>,
    order: i32,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    let count = ndims.natural(MPI_ERR_DIMS, "ndims")?;
    let recipe = Recipe::new(MPI_COMBINER_DARRAY, &[old])?.with(&[size, rank, ndims]);
    let recipe = recipe.with(&sizes.read(count)?).with(&distributions.read(count)?);
    give(recipe.with(&arguments.read(count)?).with(&grid.read(count)?).with(&[order]), new)
}

pub fn type_create_resized<N: Integer>(
    old: DatatypeHandle,
    lower: N,
    extent: N,
    new: New<'_>,
) -> Result {
    give(Recipe::new(MPI_COMBINER_RESIZED, &[old])?.with(&[lower, extent]), new)
}

pub fn type_dup(old: DatatypeHandle, new: New<'_>) -> Result {
    let duplicate = DatatypeHandle::new(Recipe::new(MPI_COMBINER_DUP, &[old])?)?;
    if old.committed().is_ok() {
        duplicate.commit()?;
    }
    let copied = old.object()?.copy_to(duplicate.object()?).inspect_err(|_| duplicate.remove());
    new.set(if copied.is_ok() { duplicate } else { MPI_DATATYPE_NULL });
    copied
}

pub fn type_create_f90_integer(range: i32, new: New<'_>) -> Result {
    ensure!(range != MPI_UNDEFINED, MPI_ERR_ARG, "r is MPI_UNDEFINED");
    let scalar = Scalar::integer_kind(range)
        .ok_or_else(|| error!(MPI_ERR_ARG, "no integer has {range} decimal digits"))?;
    DatatypeHandle::kind(MPI_COMBINER_F90_INTEGER, &[range], scalar).map(|handle| new.set(handle))
}

pub fn type_create_f90_real(precision: i32, range: i32, new: New<'_>) -> Result {
    let (real, _) = real_kind(precision, range)?;
    DatatypeHandle::kind(MPI_COMBINER_F90_REAL, &[precision, range], real).map(|it| new.set(it))
}

pub fn type_create_f90_complex(precision: i32, range: i32, new: New<'_>) -> Result {
    let (_, complex) = real_kind(precision, range)?;
    let handle = DatatypeHandle::kind(MPI_COMBINER_F90_COMPLEX, &[precision, range], complex);
    handle.map(|handle| new.set(handle))
}

pub fn type_get_value_index(value: DatatypeHandle, index: DatatypeHandle, pair: New<'_>) -> Result {
    DatatypeHandle::pair(value, index).map(|handle| pair.set(handle))
}

/// `MPI_UNDEFINED` is negative, so every kind satisfies it.
fn real_kind(precision: i32, range: i32) -> Result<(Scalar, Scalar)> {
    ensure!(
        [precision, range] != [MPI_UNDEFINED; 2],
        MPI_ERR_ARG,
        "p and r are both MPI_UNDEFINED"
    );
    Scalar::real_kind(precision, range).ok_or_else(|| {
        error!(MPI_ERR_ARG, "no real has the precision {precision} and the range {range}")
    })
}

fn give(recipe: Recipe, new: New<'_>) -> Result {
    DatatypeHandle::new(recipe).map(|handle| new.set(handle))
}
