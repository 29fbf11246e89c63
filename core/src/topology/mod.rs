//! The arrangement of a communicator's ranks as a grid or a graph. Ranks are never reordered.

mod graph;
mod grid;

use farwin_engine::Result;
pub use graph::{Adjacency, Edge, Edges, Graph};
pub use grid::Grid;

/// How the ranks of a communicator are arranged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology {
    /// MPI's Cartesian topology.
    Grid(Grid),
    /// MPI's distributed graph.
    Graph(Graph),
    /// MPI's general graph.
    Adjacency(Adjacency),
}

/// With whom one rank trades in a neighbourhood collective, in the order of its parts. On a grid that
/// is the rank before and the rank after it along each dimension, or `None` beyond an edge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbours {
    sources: Vec<Option<usize>>,
    destinations: Vec<Option<usize>>,
    is_grid: bool,
}

impl Topology {
    pub(crate) fn neighbours(&self, rank: usize) -> Result<Neighbours> {
        let all = |ranks: &[usize]| Vec::from_iter(ranks.iter().copied().map(Some));
        let both = |ranks: Vec<_>| (ranks.clone(), ranks);
        let (sources, destinations) = match self {
            Self::Grid(grid) => both(grid.adjacent(rank)?),
            Self::Graph(graph) => (all(&graph.sources.ranks), all(&graph.destinations.ranks)),
            Self::Adjacency(graph) => {
                graph.check_symmetric()?;
                both(all(graph.adjacent(rank)?))
            }
        };
        Ok(Neighbours { sources, destinations, is_grid: matches!(self, Self::Grid(_)) })
    }
}

impl Neighbours {
    /// Those from which it receives.
    pub fn sources(&self) -> &[Option<usize>] {
        &self.sources
    }

    /// Those to which it sends.
    pub fn destinations(&self) -> &[Option<usize>] {
        &self.destinations
    }

    /// Each destination with the index of its part, in the order of sending.
    pub(crate) fn sends(&self) -> impl Iterator<Item = (usize, usize)> {
        self.destinations.iter().enumerate().filter_map(|(index, &rank)| Some((rank?, index)))
    }

    /// Each source with the index of its part, in the order in which the sources send. What goes
    /// backwards on a grid comes from ahead, which matters where one rank is on both sides.
    pub(crate) fn receives(&self) -> impl Iterator<Item = (usize, usize)> {
        let indices = (0..self.sources.len()).map(|index| index ^ usize::from(self.is_grid));
        indices.filter_map(|index| Some((self.sources[index]?, index)))
    }
}
