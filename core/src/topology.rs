//! The arrangement of a communicator's ranks as a grid or a graph. Ranks are never reordered.

use farwin_engine::{Result, ensure, error};

/// How the ranks of a communicator are arranged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology {
    /// MPI's Cartesian topology.
    Grid(Grid),
    /// MPI's distributed graph.
    Graph(Graph),
}

/// Ranks in row-major order: the last coordinate changes fastest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    /// Each extent is positive.
    dimensions: Vec<(usize, bool)>,
}

/// One rank's edges in a directed graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    /// Those that lead to it.
    pub sources: Edges,
    /// Those that lead from it.
    pub destinations: Edges,
}

/// The ranks at the other end of some edges.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edges {
    /// A rank may be there several times.
    pub ranks: Vec<usize>,
    /// One for each, if the graph has weights.
    pub weights: Option<Vec<u32>>,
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

    fn locate(&self, coordinates: impl Iterator<Item = i128>) -> Option<usize> {
        self.dimensions.iter().zip(coordinates).try_fold(0usize, |rank, (&(extent, wraps), at)| {
            let wrapped = Some(at.rem_euclid(extent as i128)).filter(|&it| wraps || it == at)?;
            rank.checked_mul(extent)?.checked_add(wrapped as usize)
        })
    }
}

impl Graph {
    pub(crate) fn check(&self, size: usize) -> Result<()> {
        for Edges { ranks, weights } in [&self.sources, &self.destinations] {
            if let Some(rank) = ranks.iter().find(|&&rank| rank >= size) {
                return Err(error!(Rank, "there is no rank {rank} in a group of {size}"));
            }
            let (count, given) = (ranks.len(), weights.as_ref().map_or(ranks.len(), Vec::len));
            ensure!(given == count, Arg, "there are {given} weights for {count} edges");
        }
        Ok(())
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
