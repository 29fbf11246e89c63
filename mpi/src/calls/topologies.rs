//! Grids and graphs. Ranks are never reordered.

use std::cell::Cell;
use std::iter::repeat_n;

use farwin::raw::{Adjacency, Edge, Edges, Graph, Grid, Topology};

use crate::abi::*;
use crate::arguments::{Array, Integer};
use crate::error::{Result, despite};
use crate::objects::comm::Comm;

pub fn topo_test(comm: CommHandle, kind: &Cell<i32>) -> Result {
    kind.set(match comm.get()?.core.topology() {
        Some(Topology::Grid(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_DIST_GRAPH,
        Some(Topology::Adjacency(_)) => MPI_GRAPH,
        _ => MPI_UNDEFINED,
    });
    Ok(())
}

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
    let comm = comm.get()?;
    comm.derive(comm.core.with_grid(new_grid(ndims, dims, periods)?)?).map(|it| new.set(it))
}

pub fn cart_map(
    comm: CommHandle,
    ndims: i32,
    dims: Array<i32>,
    periods: Array<i32>,
    rank: &Cell<i32>,
) -> Result {
    let found = comm.get()?.core.rank_in_grid(&new_grid(ndims, dims, periods)?)?;
    rank.set(found.map_or(MPI_UNDEFINED, |rank| rank as i32));
    Ok(())
}

pub fn cart_sub(comm: CommHandle, kept: Array<i32>, new: &Cell<CommHandle>) -> Result {
    let comm = comm.get()?;
    let kept = flags(kept, comm.core.grid()?.dimensions().len())?;
    comm.derive(Some(comm.core.subgrid(&kept)?)).map(|handle| new.set(handle))
}

pub fn cartdim_get(comm: CommHandle, ndims: &Cell<i32>) -> Result {
    ndims.set(comm.get()?.core.grid()?.dimensions().len() as i32);
    Ok(())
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
    let grid = comm.core.grid()?;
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
    let (grid, along) = (comm.core.grid()?, direction.natural(MPI_ERR_ARG, "direction")?);
    let (before, after) = grid.shift(comm.core.team().rank(), along, distance as isize)?;
    source.set(before.map_or(MPI_PROC_NULL, |rank| rank as i32));
    destination.set(after.map_or(MPI_PROC_NULL, |rank| rank as i32));
    Ok(())
}

fn new_grid(ndims: i32, dims: Array<i32>, periods: Array<i32>) -> Result<Grid> {
    let count = ndims.natural(MPI_ERR_DIMS, "ndims")?;
    let extents = naturals(dims, count, MPI_ERR_DIMS, "a dimension")?;
    Ok(Grid::new(extents.into_iter().zip(flags(periods, count)?))?)
}

fn grid_within(comm: &Comm, room: i32) -> Result<&Grid> {
    let grid = comm.core.grid()?;
    let count = grid.dimensions().len() as i32;
    ensure!(count <= room, MPI_ERR_ARG, "maxdims is {room}, but the grid has {count} dimensions");
    Ok(grid)
}

fn naturals(array: Array<i32>, len: usize, class: i32, what: &'static str) -> Result<Vec<usize>> {
    array.read(len)?.into_iter().map(|number| number.natural(class, what)).collect()
}

fn flags(array: Array<i32>, len: usize) -> Result<Vec<bool>> {
    Ok(array.cells(len)?.iter().map(|flag| flag.get() != 0).collect())
}

/// For numbers that have all come from an `int`.
fn ints(numbers: &[usize]) -> Vec<i32> {
    numbers.iter().map(|&number| number as i32).collect()
}

/// Writes as many of `numbers` as the array has room for.
fn give(numbers: &[usize], array: Array<i32>, room: i32, name: &str) -> Result {
    array.write(&ints(&numbers[..numbers.len().min(room.natural(MPI_ERR_ARG, name)?)]))
}

pub fn graph_create(
    comm: CommHandle,
    nodes: i32,
    ends: Array<i32>,
    edges: Array<i32>,
    _reorder: i32,
    new: &Cell<CommHandle>,
) -> Result {
    let comm = comm.get()?;
    let graph = new_adjacency(&comm, nodes, ends, edges)?;
    comm.derive(comm.core.with_adjacency(graph)?).map(|handle| new.set(handle))
}

pub fn graph_map(
    comm: CommHandle,
    nodes: i32,
    ends: Array<i32>,
    edges: Array<i32>,
    rank: &Cell<i32>,
) -> Result {
    let comm = comm.get()?;
    let found = comm.core.rank_in_adjacency(&new_adjacency(&comm, nodes, ends, edges)?)?;
    rank.set(found.map_or(MPI_UNDEFINED, |rank| rank as i32));
    Ok(())
}

pub fn graphdims_get(comm: CommHandle, nodes: &Cell<i32>, edges: &Cell<i32>) -> Result {
    let comm = comm.get()?;
    let graph = adjacency(&comm)?;
    nodes.set(graph.ends().len() as i32);
    edges.set(graph.edges().len() as i32);
    Ok(())
}

pub fn graph_get(
    comm: CommHandle,
    max_ends: i32,
    max_edges: i32,
    ends: Array<i32>,
    edges: Array<i32>,
) -> Result {
    let comm = comm.get()?;
    let graph = adjacency(&comm)?;
    give(graph.ends(), ends, max_ends, "maxindex")?;
    give(graph.edges(), edges, max_edges, "maxedges")
}

pub fn graph_neighbors_count(comm: CommHandle, rank: i32, count: &Cell<i32>) -> Result {
    let comm = comm.get()?;
    count.set(adjacency(&comm)?.adjacent(rank.natural(MPI_ERR_RANK, "rank")?)?.len() as i32);
    Ok(())
}

pub fn graph_neighbors(comm: CommHandle, rank: i32, room: i32, neighbours: Array<i32>) -> Result {
    let comm = comm.get()?;
    let adjacent = adjacency(&comm)?.adjacent(rank.natural(MPI_ERR_RANK, "rank")?)?;
    give(adjacent, neighbours, room, "maxneighbors")
}

fn new_adjacency(
    comm: &Comm,
    nodes: i32,
    ends: Array<i32>,
    edges: Array<i32>,
) -> Result<Adjacency> {
    // A wrong number of nodes must not lead past the end of the arrays.
    let (nodes, size) = (nodes.natural(MPI_ERR_ARG, "nnodes")?, comm.intra()?.group().size());
    ensure!(nodes <= size, MPI_ERR_ARG, "nnodes is {nodes}, but there are only {size} ranks");
    let ends = naturals(ends, nodes, MPI_ERR_ARG, "an index")?;
    let edges = naturals(edges, ends.last().map_or(0, |&end| end), MPI_ERR_ARG, "an edge")?;
    Ok(Adjacency::new(ends, edges)?)
}

fn adjacency(comm: &Comm) -> Result<&Adjacency> {
    match comm.core.topology() {
        Some(Topology::Adjacency(graph)) => Ok(graph),
        _ => Err(error!(MPI_ERR_TOPOLOGY, "the communicator has no graph topology")),
    }
}

pub fn dist_graph_create(
    comm: CommHandle,
    n: i32,
    sources: Array<i32>,
    degrees: Array<i32>,
    destinations: Array<i32>,
    weights: Array<i32>,
    info: InfoHandle,
    _reorder: i32,
    new: &Cell<CommHandle>,
) -> Result {
    let (comm, is_weighted) = (comm.get()?, weights.address() != MPI_UNWEIGHTED);
    let edges = info.hints().and_then(|_| {
        let n = n.natural(MPI_ERR_ARG, "n")?;
        let degrees = naturals(degrees, n, MPI_ERR_ARG, "a degree")?;
        let (sources, count) =
            (naturals(sources, n, MPI_ERR_RANK, "a source")?, degrees.iter().sum());
        let destinations = naturals(destinations, count, MPI_ERR_RANK, "a destination")?;
        let weights = match is_weighted {
            true => naturals(weights, count, MPI_ERR_ARG, "a weight")?,
            false => vec![0; count],
        };
        let sources = sources.into_iter().zip(degrees).flat_map(|(it, n)| repeat_n(it, n));
        let edge = |((source, destination), it)| Edge { source, destination, weight: it as u32 };
        Ok(sources.zip(destinations).zip(weights).map(edge).collect())
    });
    let arranged = despite(edges, |edges| comm.core.with_edges(edges, is_weighted))?;
    comm.derive(Some(arranged)).map(|handle| new.set(handle))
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
