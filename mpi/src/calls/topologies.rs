//! Grids and graphs. Ranks are never reordered.

use std::cell::Cell;

use farwin::raw::{Edges, Graph, Grid, Topology};

use crate::abi::*;
use crate::arguments::{Array, Integer};
use crate::error::{Result, despite};
use crate::objects::comm::Comm;

pub fn dims_create(nodes: i32, ndims: i32, dims: Array<i32>) -> Result {
    let mut extents =
        naturals(dims, ndims.natural(MPI_ERR_DIMS, "ndims")?, MPI_ERR_DIMS, "a dimension")?;
    Grid::balance(nodes.natural(MPI_ERR_ARG, "nnodes")? as u32, &mut extents)?;
    dims.write(&ints(&extents))
}

pub fn cart_create(
    comm: CommHandle,
    ndims: i32,
    dims: Array<i32>,
    periods: Array<i32>,
    _reorder: i32,
    new: &Cell<CommHandle>,
) -> Result {
    let (comm, count) = (comm.get()?, ndims.natural(MPI_ERR_DIMS, "ndims")?);
    comm.intra()?;
    let extents = naturals(dims, count, MPI_ERR_DIMS, "a dimension")?;
    let periodic = periods.read(count)?.into_iter().map(|flag| flag != 0);
    let grid = Grid::new(extents.into_iter().zip(periodic))?;
    comm.derive(comm.core.with_grid(grid)?).map(|handle| new.set(handle))
}

pub fn cart_get(
    comm: CommHandle,
    room: i32,
    dims: Array<i32>,
    periods: Array<i32>,
    coords: Array<i32>,
) -> Result {
    let comm = comm.get()?;
    let grid = grid_within(&comm, room)?;
    dims.write(&ints(&grid.extents()))?;
    periods.write(&Vec::from_iter(grid.dimensions().iter().map(|&(_, wraps)| wraps.into())))?;
    coords.write(&ints(&grid.coordinates(comm.core.team().rank())?))
}

pub fn cart_coords(comm: CommHandle, rank: i32, room: i32, coords: Array<i32>) -> Result {
    let comm = comm.get()?;
    let grid = grid_within(&comm, room)?;
    coords.write(&ints(&grid.coordinates(rank.natural(MPI_ERR_RANK, "rank")?)?))
}

pub fn cart_rank(comm: CommHandle, coords: Array<i32>, rank: &Cell<i32>) -> Result {
    let comm = comm.get()?;
    let grid = grid(&comm)?;
    let coords =
        Vec::from_iter(coords.read(grid.dimensions().len())?.into_iter().map(|at| at as isize));
    let found = grid.rank(&coords)?.map(|found| rank.set(found as i32));
    found.ok_or_else(|| {
        error!(MPI_ERR_ARG, "{coords:?} is outside the grid of {:?}", grid.extents())
    })
}

pub fn cart_shift(
    comm: CommHandle,
    direction: i32,
    distance: i32,
    source: &Cell<i32>,
    destination: &Cell<i32>,
) -> Result {
    let comm = comm.get()?;
    let (grid, along) = (grid(&comm)?, direction.natural(MPI_ERR_ARG, "direction")?);
    let (before, after) = grid.shift(comm.core.team().rank(), along, distance as isize)?;
    source.set(before.map_or(MPI_PROC_NULL, |rank| rank as i32));
    destination.set(after.map_or(MPI_PROC_NULL, |rank| rank as i32));
    Ok(())
}

fn grid(comm: &Comm) -> Result<&Grid> {
    match comm.core.topology() {
        Some(Topology::Grid(grid)) => Ok(grid),
        _ => Err(error!(MPI_ERR_TOPOLOGY, "the communicator has no Cartesian topology")),
    }
}

fn grid_within(comm: &Comm, room: i32) -> Result<&Grid> {
    let grid = grid(comm)?;
    let count = grid.dimensions().len() as i32;
    ensure!(count <= room, MPI_ERR_ARG, "maxdims is {room}, but the grid has {count} dimensions");
    Ok(grid)
}

fn naturals(array: Array<i32>, len: usize, class: i32, what: &'static str) -> Result<Vec<usize>> {
    array.read(len)?.into_iter().map(|number| number.natural(class, what)).collect()
}

/// For numbers that have all come from an `int`.
fn ints(numbers: &[usize]) -> Vec<i32> {
    numbers.iter().map(|&number| number as i32).collect()
}

pub fn dist_graph_create_adjacent(
    comm: CommHandle,
    indegree: i32,
    sources: Array<i32>,
    source_weights: Array<i32>,
    outdegree: i32,
    destinations: Array<i32>,
    destination_weights: Array<i32>,
    info: InfoHandle,
    _reorder: i32,
    new: &Cell<CommHandle>,
) -> Result {
    let comm = comm.get()?;
    comm.intra()?;
    let edges = |degree: i32, ranks: Array<i32>, weights: Array<i32>| -> Result<Edges> {
        let degree = degree.natural(MPI_ERR_ARG, "a degree")?;
        let ranks = naturals(ranks, degree, MPI_ERR_RANK, "a neighbour")?;
        let is_weighted = weights.address() != MPI_UNWEIGHTED;
        let weights =
            is_weighted.then(|| naturals(weights, degree, MPI_ERR_ARG, "a weight")).transpose()?;
        Ok(Edges {
            ranks,
            weights: weights.map(|all| all.into_iter().map(|it| it as u32).collect()),
        })
    };
    let graph = info.hints().and_then(|_| {
        Ok(Graph {
            sources: edges(indegree, sources, source_weights)?,
            destinations: edges(outdegree, destinations, destination_weights)?,
        })
    });
    comm.derive(Some(despite(graph, |graph| comm.core.with_graph(graph))?)).map(|it| new.set(it))
}

pub fn dist_graph_neighbors(
    comm: CommHandle,
    max_indegree: i32,
    sources: Array<i32>,
    source_weights: Array<i32>,
    max_outdegree: i32,
    destinations: Array<i32>,
    destination_weights: Array<i32>,
) -> Result {
    let give = |edges: &Edges, room: i32, ranks: Array<i32>, weights: Array<i32>| {
        let len = edges.ranks.len().min(room.natural(MPI_ERR_ARG, "a maximum degree")?);
        ranks.write(&ints(&edges.ranks[..len]))?;
        let wanted = edges.weights.as_ref().filter(|_| weights.address() != MPI_UNWEIGHTED);
        wanted.map_or(Ok(()), |known| {
            weights.write(&Vec::from_iter(known[..len].iter().map(|&it| it as i32)))
        })
    };
    let comm = comm.get()?;
    let (incoming, outgoing) = graph(&comm)?;
    give(incoming, max_indegree, sources, source_weights)?;
    give(outgoing, max_outdegree, destinations, destination_weights)
}

pub fn dist_graph_neighbors_count(
    comm: CommHandle,
    indegree: &Cell<i32>,
    outdegree: &Cell<i32>,
    weighted: &Cell<i32>,
) -> Result {
    let comm = comm.get()?;
    let (incoming, outgoing) = graph(&comm)?;
    indegree.set(incoming.ranks.len() as i32);
    outdegree.set(outgoing.ranks.len() as i32);
    weighted.set((incoming.weights.is_some() && outgoing.weights.is_some()).into());
    Ok(())
}

fn graph(comm: &Comm) -> Result<(&Edges, &Edges)> {
    match comm.core.topology() {
        Some(Topology::Graph(Graph { sources, destinations })) => Ok((sources, destinations)),
        _ => Err(error!(MPI_ERR_TOPOLOGY, "the communicator has no distributed graph topology")),
    }
}
