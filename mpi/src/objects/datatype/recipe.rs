//! How a datatype was made, which gives its layout in memory and in any data representation.

use std::sync::Arc;

use farwin::raw::{
    ArrayOrder, Datatype, Dimension, Distribution, Field, Representation, Share, Signature,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::abi::*;
use crate::arguments::Integer;
use crate::error::Result;

pub struct Definition {
    pub(super) layout: Datatype,
    pub(super) signature: Signature,
    pub(super) recipe: Recipe,
}

/// The arguments of a constructor.
pub struct Recipe {
    pub combiner: i32,
    /// The integers, in the order of the call.
    numbers: Vec<i64>,
    stretches: SmallVec<[Stretch; 4]>,
    /// One for each of the call's datatypes, or one for all.
    ingredients: Vec<Kept>,
    ingredient_count: usize,
}

/// The next `len` arguments, of which `kept` are stored: each, or one for all.
struct Stretch {
    /// See [`Integer::ARRAY`].
    array: usize,
    len: usize,
    kept: usize,
}

/// A datatype as it was when something was made from it. The program may have freed it since.
#[derive(Clone)]
pub enum Kept {
    Predefined(DatatypeHandle),
    Derived(Arc<Definition>),
}

impl Recipe {
    pub fn new(combiner: i32, datatypes: &[DatatypeHandle]) -> Result<Self> {
        let ingredients =
            one_if_alike(datatypes).iter().map(|it| it.keep()).collect::<Result<_>>()?;
        let (numbers, stretches, ingredient_count) = (Vec::new(), SmallVec::new(), datatypes.len());
        Ok(Self { combiner, numbers, stretches, ingredients, ingredient_count })
    }

    /// Adds the next arguments of the call. Each array has the length that the others give it.
    pub fn with<N: Integer>(self, arguments: &[N]) -> Self {
        self.with_stretch(arguments, arguments.len())
    }

    /// The same for the lengths of blocks.
    pub fn with_lengths<N: Integer>(self, lengths: &[N]) -> Self {
        self.with_stretch(one_if_alike(lengths), lengths.len())
    }

    fn with_stretch<N: Integer>(mut self, kept: &[N], len: usize) -> Self {
        self.numbers.extend(kept.iter().map(|number| number.wide()));
        self.stretches.push(Stretch { array: N::ARRAY, len, kept: kept.len() });
        self
    }

    /// The arguments of one type, which MPI lists in the order of the call.
    pub fn numbers<N: Integer>(&self) -> impl Iterator<Item = i64> {
        let mut start = 0;
        self.stretches.iter().flat_map(move |&Stretch { array, len, kept }| {
            start += kept;
            let stretch = self.numbers[start - kept..start].iter().copied();
            stretch.cycle().take(if array == N::ARRAY { len } else { 0 })
        })
    }

    /// The datatypes of the call.
    pub fn ingredients(&self) -> impl ExactSizeIterator<Item = &Kept> {
        (0..self.ingredient_count).map(|index| &self.ingredients[index % self.ingredients.len()])
    }

    pub(super) fn define(self) -> Result<Definition> {
        let olds = self.ingredients.iter().map(Kept::layout).collect::<Result<Vec<_>>>()?;
        let layout = self.layout(&olds)?;
        let signatures =
            self.ingredients.iter().map(Kept::signature).collect::<Result<Vec<_>>>()?;
        let signature = match (&olds[..], &signatures[..]) {
            ([old], &[only]) => {
                Signature::joined([(layout.size() / old.size().max(1), only.clone())])
            }
            _ => {
                let lengths = self.numbers[1..][..self.stretches[1].kept].iter().cycle();
                Signature::joined(lengths.zip(signatures).map(|(&n, it)| (n as usize, it.clone())))
            }
        };
        Ok(Definition { layout, signature, recipe: self })
    }

    /// What the constructor makes of ingredients with these layouts.
    fn layout(&self, olds: &[&Datatype]) -> Result<Datatype> {
        Ok(match (self.combiner, &self.numbers[..], olds) {
            (MPI_COMBINER_CONTIGUOUS, &[count], [old]) => old.contiguous(count.count("count")?)?,
            (MPI_COMBINER_VECTOR, &[count, block, stride], [old]) => {
                old.vector(count.count("count")?, length(block)?, stride as isize)?
            }
            (MPI_COMBINER_HVECTOR, &[count, block, stride], [old]) => {
                old.byte_vector(count.count("count")?, length(block)?, stride as isize)?
            }
            (MPI_COMBINER_RESIZED, &[lower, extent], [old]) => {
                old.resized(lower as isize, extent as isize)?
            }
            (MPI_COMBINER_SUBARRAY, [_, dimensions @ .., order], [old]) => {
                old.subarray(&rectangle(dimensions)?, array_order(*order)?)?
            }
            (MPI_COMBINER_DARRAY, [size, rank, _, dimensions @ .., order], [old]) => {
                let place =
                    (rank.natural(MPI_ERR_RANK, "rank")?, size.natural(MPI_ERR_ARG, "size")?);
                old.distributed(place, &shares(dimensions)?, array_order(*order)?)?
            }
            (_, [count, blocks @ ..], _) => self.placed(*count as usize, blocks, olds)?,
            (_, [], _) => olds[0].clone(),
        })
    }

    /// A structure or an indexed type. `blocks` has a length for each or one for all, then the offsets.
    fn placed(&self, count: usize, blocks: &[i64], olds: &[&Datatype]) -> Result<Datatype> {
        let (lengths, offsets) = blocks.split_at(blocks.len() - count);
        lengths.iter().try_for_each(|&block| length(block).map(drop))?;
        let lengths = lengths.iter().map(|&block| block as usize).cycle();
        let placed = offsets.iter().map(|&at| at as isize).zip(lengths);
        let field = |((offset, count), &datatype)| Field { offset, count, datatype };
        Ok(match self.combiner {
            MPI_COMBINER_INDEXED | MPI_COMBINER_INDEXED_BLOCK => olds[0].indexed(placed),
            _ => Datatype::structure(placed.zip(olds.iter().cycle()).map(field)),
        }?)
    }
}

/// A chain of duplicates has no limit, so dropping one must not recurse.
impl Drop for Recipe {
    fn drop(&mut self) {
        while let Some(ingredient) = self.ingredients.pop() {
            if let Kept::Derived(definition) = ingredient
                && let Some(mut last) = Arc::into_inner(definition)
            {
                self.ingredients.append(&mut last.recipe.ingredients);
            }
        }
    }
}

impl Kept {
    /// A handle, which is a new one unless it is predefined.
    pub fn give(&self) -> Result<DatatypeHandle> {
        match self {
            Self::Predefined(handle) => Ok(*handle),
            Self::Derived(definition) => DatatypeHandle::insert(definition.clone(), true),
        }
    }

    /// Its layout in a file: what the same calls would have made of elements of the stored sizes.
    pub fn stored_as(&self, representation: &Representation) -> Result<Datatype> {
        if matches!(representation, Representation::Native) {
            return self.layout().cloned();
        }
        // Ingredients are shared and nest without limit, so each is made once and nothing recurses.
        let (mut made, mut wanted) = (FxHashMap::<usize, Datatype>::default(), vec![self]);
        while let Some(next) = wanted.pop() {
            let layout = match next {
                _ if made.contains_key(&next.identity()) => continue,
                Self::Predefined(handle) => {
                    Datatype::bytes(representation.size_of(handle.signature()?, 1)?)
                }
                Self::Derived(definition) => {
                    let ingredients = &definition.recipe.ingredients;
                    let olds = ingredients.iter().map(|old| made.get(&old.identity()));
                    let Some(olds) = olds.collect::<Option<Vec<_>>>() else {
                        wanted.extend([next].into_iter().chain(ingredients));
                        continue;
                    };
                    definition.recipe.layout(&olds)?
                }
            };
            made.insert(next.identity(), layout);
        }
        Ok(made[&self.identity()].clone())
    }

    /// Handles are below 2^31, so the complement of one is no address.
    fn identity(&self) -> usize {
        match self {
            Self::Predefined(handle) => !handle.0,
            Self::Derived(definition) => Arc::as_ptr(definition).addr(),
        }
    }

    fn layout(&self) -> Result<&Datatype> {
        match self {
            Self::Predefined(handle) => handle.get(),
            Self::Derived(definition) => Ok(&definition.layout),
        }
    }

    fn signature(&self) -> Result<&Signature> {
        match self {
            Self::Predefined(handle) => handle.signature(),
            Self::Derived(definition) => Ok(&definition.signature),
        }
    }
}

/// A gather has an entry for each of its elements, and as a rule they are all the same.
fn one_if_alike<T: PartialEq>(entries: &[T]) -> &[T] {
    match entries {
        [first, rest @ ..] if rest.iter().all(|entry| entry == first) => &entries[..1],
        _ => entries,
    }
}

fn length(block: i64) -> Result<usize> {
    block.natural(MPI_ERR_ARG, "a block length")
}

/// The entries with the same index in `N` arrays that follow each other.
fn by_dimension<const N: usize>(arrays: &[i64]) -> impl Iterator<Item = [i64; N]> {
    let len = arrays.len() / N;
    (0..len).map(move |index| std::array::from_fn(|array| arrays[array * len + index]))
}

fn rectangle(arrays: &[i64]) -> Result<Vec<Dimension>> {
    let dimension = |[size, len, start]: [i64; 3]| {
        Ok(Dimension {
            size: size.natural(MPI_ERR_ARG, "a size")?,
            len: len.natural(MPI_ERR_ARG, "a subsize")?,
            start: start.natural(MPI_ERR_ARG, "a start")?,
        })
    };
    by_dimension(arrays).map(dimension).collect()
}

fn shares(arrays: &[i64]) -> Result<Vec<Share>> {
    let share = |[size, kind, argument, ranks]: [i64; 4]| {
        let block = || match argument as i32 {
            MPI_DISTRIBUTE_DFLT_DARG => Ok(None),
            block => block.natural(MPI_ERR_ARG, "a distribution's argument").map(Some),
        };
        let distribution = match kind as i32 {
            MPI_DISTRIBUTE_NONE => Distribution::None,
            MPI_DISTRIBUTE_BLOCK => Distribution::Block(block()?),
            MPI_DISTRIBUTE_CYCLIC => Distribution::Cyclic(block()?),
            _ => return Err(error!(MPI_ERR_ARG, "{kind} is no MPI_DISTRIBUTE constant")),
        };
        Ok(Share {
            size: size.natural(MPI_ERR_ARG, "a size of the array")?,
            ranks: ranks.natural(MPI_ERR_ARG, "a size of the grid")?,
            distribution,
        })
    };
    by_dimension(arrays).map(share).collect()
}

fn array_order(order: i64) -> Result<ArrayOrder> {
    match order as i32 {
        MPI_ORDER_C => Ok(ArrayOrder::RowMajor),
        MPI_ORDER_FORTRAN => Ok(ArrayOrder::ColumnMajor),
        _ => Err(error!(MPI_ERR_ARG, "order is {order}, not MPI_ORDER_C or MPI_ORDER_FORTRAN")),
    }
}
