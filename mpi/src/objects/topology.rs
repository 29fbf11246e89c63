//! The arrangement of a communicator's ranks as a grid or a graph.

use crate::error::Result;

#[derive(Clone)]
pub enum Topology {
    Grid(Grid),
    Graph { sources: Edges, destinations: Edges },
}

#[derive(Clone)]
pub struct Edges {
    pub ranks: Vec<i32>,
    pub weights: Option<Vec<i32>>,
}

/// Ranks in row-major order. Every extent is positive, and their product fits an `int`.
#[derive(Clone)]
pub struct Grid {
    pub extents: Vec<i32>,
    pub periodic: Vec<bool>,
}

impl Grid {
    pub fn coordinates(&self, mut rank: i32) -> Vec<i32> {
        let mut coordinates = vec![0; self.extents.len()];
        for (coordinate, extent) in coordinates.iter_mut().zip(&self.extents).rev() {
            (*coordinate, rank) = (rank % extent, rank / extent);
        }
        coordinates
    }

    /// `None` if a coordinate is beyond the edge of a dimension that is not periodic.
    pub fn rank(&self, coordinates: impl IntoIterator<Item = i64>) -> Option<i32> {
        let mut dimensions = self.extents.iter().zip(&self.periodic).zip(coordinates);
        dimensions.try_fold(0, |rank, ((&extent, &is_periodic), coordinate)| {
            let wrapped = coordinate.rem_euclid(extent.into());
            (is_periodic || wrapped == coordinate).then(|| rank * extent + wrapped as i32)
        })
    }
}

/// `count` factors of `nodes`, largest first, as close to each other as they can be.
pub fn balanced_factors(nodes: i32, count: usize) -> Result<Vec<i32>> {
    let small = (1..=nodes.isqrt()).filter(|divisor| nodes % divisor == 0);
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, nodes / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut factors = smallest_factors(nodes, count, &divisors)
        .ok_or_else(|| error!(MPI_ERR_DIMS, "no dimension is free to take a factor of {nodes}"))?;
    factors.resize(count, 1);
    Ok(factors)
}

/// The factors above 1, from `divisors`, with the smallest first factor and so on.
fn smallest_factors(nodes: i32, count: usize, divisors: &[i32]) -> Option<Vec<i32>> {
    if nodes == 1 || count == 0 {
        return (nodes == 1).then(Vec::new);
    }
    let reaches =
        |first: i32| first.checked_pow(count.min(32) as u32).is_none_or(|most| most >= nodes);
    let candidates = divisors.iter().enumerate();
    candidates.filter(|&(_, &first)| nodes % first == 0 && reaches(first)).find_map(
        |(index, &first)| {
            let rest = smallest_factors(nodes / first, count - 1, &divisors[..=index])?;
            Some([vec![first], rest].concat())
        },
    )
}
