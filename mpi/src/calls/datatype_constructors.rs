//! Making datatypes.

use std::cell::Cell;
use std::sync::Arc;

use farwin::raw::{ArrayOrder, Datatype, Dimension, Field};

use crate::abi::*;
use crate::arguments::{Array, Integer};
use crate::error::Result;
use crate::objects::attribute::Holder;
use crate::objects::datatype::Recipe;

type New<'a> = &'a Cell<DatatypeHandle>;

pub fn type_contiguous(count: impl Integer, old: DatatypeHandle, new: New<'_>) -> Result {
    let layout = old.get()?.contiguous(count.count("count")?)?;
    give(layout, Recipe::new(MPI_COMBINER_CONTIGUOUS, &[old])?.with(&[count]), new)
}

pub fn type_vector<N: Integer>(
    count: N,
    block: N,
    stride: N,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    let layout = old.get()?.vector(count.count("count")?, length(block)?, offset(stride))?;
    give(layout, Recipe::new(MPI_COMBINER_VECTOR, &[old])?.with(&[count, block, stride]), new)
}

pub fn type_create_hvector<N: Integer>(
    count: N,
    block: N,
    stride: impl Integer,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    let layout = old.get()?.byte_vector(count.count("count")?, length(block)?, offset(stride))?;
    let recipe = Recipe::new(MPI_COMBINER_HVECTOR, &[old])?.with(&[count, block]).with(&[stride]);
    give(layout, recipe, new)
}

pub fn type_indexed<N: Integer>(
    count: N,
    blocks: Array<N>,
    offsets: Array<N>,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    indexed(MPI_COMBINER_INDEXED, count, &blocks.read(count.count("count")?)?, offsets, old, new)
}

pub fn type_create_hindexed<N: Integer>(
    count: N,
    blocks: Array<N>,
    offsets: Array<impl Integer>,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    indexed(MPI_COMBINER_HINDEXED, count, &blocks.read(count.count("count")?)?, offsets, old, new)
}

pub fn type_create_indexed_block<N: Integer>(
    count: N,
    block: N,
    offsets: Array<N>,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    indexed(MPI_COMBINER_INDEXED_BLOCK, count, &[block], offsets, old, new)
}

pub fn type_create_hindexed_block<N: Integer>(
    count: N,
    block: N,
    offsets: Array<impl Integer>,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    indexed(MPI_COMBINER_HINDEXED_BLOCK, count, &[block], offsets, old, new)
}

/// `blocks` has a length for each block, or one for all.
fn indexed<N: Integer>(
    combiner: i32,
    count: N,
    blocks: &[N],
    offsets: Array<impl Integer>,
    old: DatatypeHandle,
    new: New<'_>,
) -> Result {
    let (datatype, offsets) = (old.get()?, offsets.read(count.count("count")?)?);
    let lengths = blocks.iter().map(|&block| length(block)).collect::<Result<Vec<_>>>()?;
    let placed = offsets.iter().map(|&at| offset(at)).zip(lengths.into_iter().cycle());
    let layout = match combiner {
        MPI_COMBINER_INDEXED | MPI_COMBINER_INDEXED_BLOCK => datatype.indexed(placed),
        _ => Datatype::structure(placed.map(|(offset, count)| Field { offset, count, datatype })),
    }?;
    give(layout, Recipe::new(combiner, &[old])?.with(&[count]).with(blocks).with(&offsets), new)
}

pub fn type_create_struct<N: Integer>(
    count: N,
    blocks: Array<N>,
    offsets: Array<impl Integer>,
    types: Array<DatatypeHandle>,
    new: New<'_>,
) -> Result {
    let len = count.count("count")?;
    let (blocks, offsets, types) = (blocks.read(len)?, offsets.read(len)?, types.read(len)?);
    let field = |i: usize| {
        Ok(Field {
            offset: offset(offsets[i]),
            count: length(blocks[i])?,
            datatype: types[i].get()?,
        })
    };
    let layout = Datatype::structure((0..len).map(field).collect::<Result<Vec<_>>>()?)?;
    let recipe = Recipe::new(MPI_COMBINER_STRUCT, &types)?;
    give(layout, recipe.with(&[count]).with(&blocks).with(&offsets), new)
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
    let dimension = |i: usize| {
        Ok(Dimension {
            size: sizes[i].natural(MPI_ERR_ARG, "a size")?,
            len: lens[i].natural(MPI_ERR_ARG, "a subsize")?,
            start: starts[i].natural(MPI_ERR_ARG, "a start")?,
        })
    };
    let dimensions = (0..count).map(dimension).collect::<Result<Vec<_>>>()?;
    let array_order = match order {
        MPI_ORDER_C => ArrayOrder::RowMajor,
        MPI_ORDER_FORTRAN => ArrayOrder::ColumnMajor,
        _ => {
            return Err(error!(
                MPI_ERR_ARG,
                "order is {order}, not MPI_ORDER_C or MPI_ORDER_FORTRAN"
            ));
        }
    };
    let recipe = Recipe::new(MPI_COMBINER_SUBARRAY, &[old])?.with(&[ndims]);
    let recipe = recipe.with(&sizes).with(&lens).with(&starts).with(&[order]);
    give(old.get()?.subarray(&dimensions, array_order)?, recipe, new)
}

pub fn type_create_resized<N: Integer>(
    old: DatatypeHandle,
    lower: N,
    extent: N,
    new: New<'_>,
) -> Result {
    let layout = old.get()?.resized(offset(lower), offset(extent))?;
    give(layout, Recipe::new(MPI_COMBINER_RESIZED, &[old])?.with(&[lower, extent]), new)
}

pub fn type_dup(old: DatatypeHandle, new: New<'_>) -> Result {
    let recipe = Arc::new(Recipe::new(MPI_COMBINER_DUP, &[old])?);
    let duplicate = DatatypeHandle::new(old.get()?.clone(), recipe)?;
    if old.committed().is_ok() {
        duplicate.commit()?;
    }
    let copied = old.object()?.copy_to(duplicate.object()?).inspect_err(|_| duplicate.remove());
    new.set(if copied.is_ok() { duplicate } else { MPI_DATATYPE_NULL });
    copied
}

fn give(layout: Datatype, recipe: Recipe, new: New<'_>) -> Result {
    DatatypeHandle::new(layout, Arc::new(recipe)).map(|handle| new.set(handle))
}

fn length(block: impl Integer) -> Result<usize> {
    block.natural(MPI_ERR_ARG, "a block length")
}

fn offset(offset: impl Integer) -> isize {
    offset.wide() as isize
}
