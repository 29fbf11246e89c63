//! Communicators whose ranks are arranged in a topology.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use farwin_engine::{Result, ensure, error};

use super::{Communicator, Schedule, doublings};
use crate::topology::{Adjacency, Edge, Edges, Graph, Grid, Neighbours, Topology};

/// A topology, and what it gives this rank.
pub(super) struct Arrangement {
    topology: Topology,
    neighbours: Result<Arc<Neighbours>>,
}

/// One end of an edge, on its way to the rank that is there.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct End {
    rank: u32,
    other: u32,
    /// 1 if the edge leads from `rank`.
    is_outgoing: u32,
    weight: u32,
    /// The rank that gave the edge.
    author: u32,
}

impl Communicator {
    /// The first ranks, arranged as `grid`. Collective; a rank that is left over gets none.
    pub fn with_grid(&self, grid: Grid) -> Result<Option<Self>> {
        let color = self.rank_in_grid(&grid)?.map(|_| 0);
        Ok(self.split(color, 0)?.map(|part| part.arranged(Topology::Grid(grid))))
    }

    /// The rank that [`with_grid`](Self::with_grid) would give this one.
    pub fn rank_in_grid(&self, grid: &Grid) -> Result<Option<usize>> {
        let (size, extents) = (self.size_to_arrange()?, grid.extents());
        ensure!(grid.size() <= size, Arg, "a grid of {extents:?} needs more than the {size} ranks");
        Ok(Some(self.team.rank).filter(|&rank| rank < grid.size()))
    }

    /// The ranks of its grid that differ from this one only in the dimensions that are `kept`.
    /// Collective.
    pub fn subgrid(&self, kept: &[bool]) -> Result<Self> {
        let (grid, index) = self.grid()?.subgrid(self.team.rank, kept)?;
        let part = self.split(Some(index as u64), 0)?;
        let part = part.ok_or_else(|| error!(Other, "the split left this rank out of its grid"))?;
        Ok(part.arranged(Topology::Grid(grid)))
    }

    /// The first ranks, as the nodes of a graph that each knows whole. Collective; a rank that is left
    /// over gets none.
    pub fn with_adjacency(&self, graph: Adjacency) -> Result<Option<Self>> {
        let color = self.rank_in_adjacency(&graph)?.map(|_| 0);
        Ok(self.split(color, 0)?.map(|part| part.arranged(Topology::Adjacency(graph))))
    }

    /// The rank that [`with_adjacency`](Self::with_adjacency) would give this one.
    pub fn rank_in_adjacency(&self, graph: &Adjacency) -> Result<Option<usize>> {
        let (size, nodes) = (self.size_to_arrange()?, graph.ends().len());
        ensure!(nodes <= size, Arg, "a graph of {nodes} nodes needs more than the {size} ranks");
        Ok(Some(self.team.rank).filter(|&rank| rank < nodes))
    }

    /// The same members, of which this one has the edges `graph`. Collective, so a rank whose edges are
    /// already known to be wrong passes the error.
    pub fn with_graph(&self, graph: Result<Graph>) -> Result<Self> {
        let (size, duplicate, graph) = (self.size_to_arrange()?, self.duplicate()?, graph?);
        graph.check(size)?;
        Ok(duplicate.arranged(Topology::Graph(graph)))
    }

    /// As [`with_graph`](Self::with_graph), but any rank may give any edge. Each rank's edges are
    /// ordered by the rank that gave them, and then as they were given.
    pub fn with_edges(&self, edges: Result<Vec<Edge>>, is_weighted: bool) -> Result<Self> {
        let (size, author) = (self.size_to_arrange()?, self.team.rank as u32);
        let mut ends = Vec::new();
        let given = edges.and_then(|edges| {
            for Edge { source, destination, weight } in edges {
                let last = source.max(destination);
                ensure!(last < size, Rank, "there is no rank {last} in a group of {size}");
                let (from, to) = (source as u32, destination as u32);
                ends.push(End { rank: from, other: to, is_outgoing: 1, weight, author });
                ends.push(End { rank: to, other: from, is_outgoing: 0, weight, author });
            }
            Ok(())
        });
        self.team.run(|it| it.deliver(&mut ends))?;
        // Ends with one author have come the same way, and so kept their order.
        ends.sort_by_key(|end| end.author);
        let edges = |is_outgoing: u32| {
            let ends = ends.iter().filter(move |end| end.is_outgoing == is_outgoing);
            Edges {
                ranks: ends.clone().map(|end| end.other as usize).collect(),
                weights: is_weighted.then(|| ends.map(|end| end.weight).collect()),
            }
        };
        self.with_graph(given.map(|()| Graph { sources: edges(0), destinations: edges(1) }))
    }

    /// How its ranks are arranged, if they are.
    pub fn topology(&self) -> Option<&Topology> {
        self.arrangement.as_ref().map(|it| &it.topology)
    }

    /// Its topology, if that is a grid.
    pub fn grid(&self) -> Result<&Grid> {
        match self.topology() {
            Some(Topology::Grid(grid)) => Ok(grid),
            _ => Err(error!(Topology, "the communicator has no Cartesian topology")),
        }
    }

    /// With whom this rank trades in [`Schedule::neighbour_all_to_all`].
    pub fn neighbours(&self) -> Result<&Arc<Neighbours>> {
        let none = || error!(Topology, "the communicator has no topology");
        self.arrangement.as_ref().ok_or_else(none)?.neighbours.as_ref().map_err(Clone::clone)
    }

    fn arranged(mut self, topology: Topology) -> Self {
        let neighbours = topology.neighbours(self.team.rank).map(Arc::new);
        self.arrangement = Some(Arc::new(Arrangement { topology, neighbours }));
        self
    }

    fn size_to_arrange(&self) -> Result<usize> {
        ensure!(self.remote.is_none(), Comm, "an intercommunicator cannot have a topology");
        Ok(self.team.group.size())
    }
}

impl Schedule<'_> {
    /// Leaves each rank with the ends that are its own. An end moves by one bit of its distance in each
    /// step, so a rank talks to few others however the graph is given.
    async fn deliver(mut self, ends: &mut Vec<End>) -> Result<()> {
        let (rank, size) = self.begin("distribution of edges");
        for distance in doublings(size) {
            let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
            let moves = |end: &mut End| ((end.rank as usize + size - rank) % size) & distance != 0;
            let leaving = Vec::from_iter(ends.extract_if(.., moves));
            let (sent, mut count) = (leaving.len() as u64, 0u64);
            self.trade(Some((to, bytes_of(&sent))), Some((from, bytes_of_mut(&mut count)))).await?;
            let (kept, count) = (ends.len(), count as usize);
            let refused = |_| error!(NoMem, "cannot allocate {count} edges of a graph");
            ends.try_reserve(count).map_err(refused)?;
            ends.resize(kept + count, End::zeroed());
            let coming = cast_slice_mut(&mut ends[kept..]);
            self.trade(Some((to, cast_slice(&leaving))), Some((from, coming))).await?;
        }
        self.finish()
    }
}
