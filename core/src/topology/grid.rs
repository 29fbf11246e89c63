//! Cartesian grids.

use farwin_engine::{Result, ensure, error};

/// Ranks in row-major order: the last coordinate changes fastest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    /// Each extent is positive.
    dimensions: Vec<(usize, bool)>,
}

impl Grid {
    /// Each dimension is an extent, and whether it wraps around.
    pub fn new(dimensions: impl IntoIterator<Item = (usize, bool)>) -> Result<Self> {
        let grid = Self { dimensions: dimensions.into_iter().collect() };
        let extents = grid.extents();
        ensure!(!extents.contains(&0), Dims, "the dimensions {extents:?} are not all positive");
        Ok(grid)
    }

    /// Replaces each 0 in `extents`, so that they multiply to `nodes` and are as close to each other as
    /// they can be, largest first.
    pub fn balance(nodes: u32, extents: &mut [usize]) -> Result<()> {
        ensure!(nodes > 0, Arg, "a grid needs at least one node");
        let mut rest = nodes as usize;
        for &extent in extents.iter().filter(|&&extent| extent > 0) {
            ensure!(
                rest.is_multiple_of(extent),
                Dims,
                "{extent} does not divide the {rest} nodes left"
            );
            rest /= extent;
        }
        let small = (1..=rest.isqrt()).filter(|&divisor| rest.is_multiple_of(divisor));
        let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, rest / divisor]).collect();
        divisors.sort_unstable();
        divisors.dedup();
        let free: Vec<_> = extents.iter_mut().filter(|extent| **extent == 0).collect();
        let factors = smallest_factors(rest, free.len(), &divisors)
            .ok_or_else(|| error!(Dims, "no dimension is free to take a factor of {rest}"))?;
        let factors = factors.into_iter().chain(std::iter::repeat(1));
        free.into_iter().zip(factors).for_each(|(extent, factor)| *extent = factor);
        Ok(())
    }

    /// The extent of each dimension, and whether it wraps around.
    pub fn dimensions(&self) -> &[(usize, bool)] {
        &self.dimensions
    }

    /// The extents alone.
    pub fn extents(&self) -> Vec<usize> {
        self.dimensions.iter().map(|&(extent, _)| extent).collect()
    }

    /// How many ranks it has.
    pub fn size(&self) -> usize {
        self.dimensions.iter().fold(1, |size, &(extent, _)| size.saturating_mul(extent))
    }

    /// Where `rank` is.
    pub fn coordinates(&self, mut rank: usize) -> Result<Vec<usize>> {
        let size = self.size();
        ensure!(rank < size, Rank, "there is no rank {rank} in a grid of {size}");
        let mut coordinates = vec![0; self.dimensions.len()];
        for (coordinate, (extent, _)) in coordinates.iter_mut().zip(&self.dimensions).rev() {
            (*coordinate, rank) = (rank % extent, rank / extent);
        }
        Ok(coordinates)
    }

    /// The rank at `coordinates`. There is none beyond the edge of a dimension that does not wrap.
    pub fn rank(&self, coordinates: &[isize]) -> Result<Option<usize>> {
        let (given, count) = (coordinates.len(), self.dimensions.len());
        ensure!(given == count, Dims, "there are {given} coordinates for {count} dimensions");
        Ok(self.locate(coordinates.iter().map(|&at| at as i128)))
    }

    /// The ranks that are `distance` before and after `rank` along a dimension.
    pub fn shift(
        &self,
        rank: usize,
        dimension: usize,
        distance: isize,
    ) -> Result<(Option<usize>, Option<usize>)> {
        let count = self.dimensions.len();
        ensure!(
            dimension < count,
            Arg,
            "the direction is {dimension}, but the grid has {count} dimensions"
        );
        let here = self.coordinates(rank)?;
        let shifted = |by: i128| {
            let moved = |(index, &at)| at as i128 + if index == dimension { by } else { 0 };
            self.locate(here.iter().enumerate().map(moved))
        };
        Ok((shifted(-(distance as i128)), shifted(distance as i128)))
    }

    /// The grid of the dimensions that are `kept`, and which of its copies `rank` is in.
    pub fn subgrid(&self, rank: usize, kept: &[bool]) -> Result<(Self, usize)> {
        let (given, count) = (kept.len(), self.dimensions.len());
        ensure!(given == count, Dims, "there are {given} flags for {count} dimensions");
        let (mut dimensions, mut index) = (Vec::new(), 0);
        for ((&dimension, at), &is_kept) in
            self.dimensions.iter().zip(self.coordinates(rank)?).zip(kept)
        {
            match is_kept {
                true => dimensions.push(dimension),
                false => index = index * dimension.0 + at,
            }
        }
        Ok((Self { dimensions }, index))
    }

    /// The ranks before and after `rank` along each dimension in turn.
    pub(super) fn adjacent(&self, rank: usize) -> Result<Vec<Option<usize>>> {
        let (mut stride, mut ranks) = (self.size(), Vec::new());
        for (&(extent, wraps), at) in self.dimensions.iter().zip(self.coordinates(rank)?) {
            stride /= extent;
            let moved = |to: usize| rank - at * stride + to % extent * stride;
            ranks.push((wraps || at > 0).then(|| moved(at + extent - 1)));
            ranks.push((wraps || at + 1 < extent).then(|| moved(at + 1)));
        }
        Ok(ranks)
    }

    fn locate(&self, coordinates: impl Iterator<Item = i128>) -> Option<usize> {
        self.dimensions.iter().zip(coordinates).try_fold(0usize, |rank, (&(extent, wraps), at)| {
            let wrapped = Some(at.rem_euclid(extent as i128)).filter(|&it| wraps || it == at)?;
            rank.checked_mul(extent)?.checked_add(wrapped as usize)
        })
    }
}

/// The factors above 1, from `divisors`, with the smallest first factor and so on.
fn smallest_factors(nodes: usize, count: usize, divisors: &[usize]) -> Option<Vec<usize>> {
    if nodes == 1 || count == 0 {
        return (nodes == 1).then(Vec::new);
    }
    let reaches =
        |first: usize| first.checked_pow(count.min(32) as u32).is_none_or(|most| most >= nodes);
    let candidates = divisors.iter().enumerate();
    candidates.filter(|&(_, &first)| nodes.is_multiple_of(first) && reaches(first)).find_map(
        |(index, &first)| {
            let rest = smallest_factors(nodes / first, count - 1, &divisors[..=index])?;
            Some([vec![first], rest].concat())
        },
    )
}
