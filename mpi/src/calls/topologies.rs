//! Grids and graphs. Ranks are never reordered.

use std::cell::Cell;

use crate::abi::*;
use crate::arguments::{Array, Integer};
use crate::error::{Result, despite};
use crate::objects::comm::Comm;
use crate::objects::topology::{Edges, Grid, Topology, balanced_factors};

pub fn dims_create(nodes: i32, ndims: i32, dims: Array<i32>) -> Result {
    ensure!(nodes > 0, MPI_ERR_ARG, "nnodes is {nodes}, but must be positive");
    let (mut rest, mut free) = (nodes, Vec::new());
    for cell in dims.cells(ndims.natural(MPI_ERR_DIMS, "ndims")?)? {
        match cell.get() {
            0 => free.push(cell),
            extent if extent > 0 && rest % extent == 0 => rest /= extent,
            extent => {
                return Err(error!(MPI_ERR_DIMS, "{extent} does not divide the {rest} nodes left"));
            }
        }
    }
    let factors = balanced_factors(rest, free.len())?;
    free.into_iter().zip(factors).for_each(|(cell, factor)| cell.set(factor));
    Ok(())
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
    let (team, extents) = (comm.intra()?, dims.read(count)?);
    let periodic = periods.read(count)?.into_iter().map(|flag| flag != 0).collect();
    let is_positive = extents.iter().all(|&extent| extent > 0);
    ensure!(is_positive, MPI_ERR_DIMS, "the dimensions {extents:?} are not all positive");
    let nodes = extents.iter().fold(1usize, |nodes, &extent| nodes.saturating_mul(extent as usize));
    let size = team.group().size();
    ensure!(nodes <= size, MPI_ERR_ARG, "a grid of {extents:?} needs more than the {size} ranks");
    let part = comm.core.split((team.rank() < nodes).then_some(0), 0)?;
    comm.derive(part, Some(Topology::Grid(Grid { extents, periodic }))).map(|it| new.set(it))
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
    dims.write(&grid.extents)?;
    periods.write(&grid.periodic.iter().map(|&flag| flag.into()).collect::<Vec<_>>())?;
    coords.write(&grid.coordinates(comm.core.team().rank() as i32))
}

pub fn cart_coords(comm: CommHandle, rank: i32, room: i32, coords: Array<i32>) -> Result {
    let comm = comm.get()?;
    let grid = grid_within(&comm, room)?;
    comm.core.team().group().peer(rank.natural(MPI_ERR_RANK, "rank")?)?;
    coords.write(&grid.coordinates(rank))
}

pub fn cart_rank(comm: CommHandle, coords: Array<i32>, rank: &Cell<i32>) -> Result {
    let comm = comm.get()?;
    let grid = grid(&comm)?;
    let coords = coords.read(grid.extents.len())?;
    let found = grid.rank(coords.iter().map(|&at| at.into())).map(|found| rank.set(found));
    found.ok_or_else(|| error!(MPI_ERR_ARG, "{coords:?} is outside the grid of {:?}", grid.extents))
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
    let count = grid.extents.len();
    ensure!(
        along < count,
        MPI_ERR_ARG,
        "direction is {along}, but the grid has {count} dimensions"
    );
    let here = grid.coordinates(comm.core.team().rank() as i32);
    let shifted = |by: i64| {
        let moved = |(index, &at)| i64::from(at) + if index == along { by } else { 0 };
        grid.rank(here.iter().enumerate().map(moved)).unwrap_or(MPI_PROC_NULL)
    };
    source.set(shifted(-i64::from(distance)));
    destination.set(shifted(distance.into()));
    Ok(())
}

fn grid(comm: &Comm) -> Result<&Grid> {
    match &comm.topology {
        Some(Topology::Grid(grid)) => Ok(grid),
        _ => Err(error!(MPI_ERR_TOPOLOGY, "the communicator has no Cartesian topology")),
    }
}

fn grid_within(comm: &Comm, room: i32) -> Result<&Grid> {
    let grid = grid(comm)?;
    let count = grid.extents.len() as i32;
    ensure!(count <= room, MPI_ERR_ARG, "maxdims is {room}, but the grid has {count} dimensions");
    Ok(grid)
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
    let group = comm.intra()?.group();
    let edges = |degree: i32, ranks: Array<i32>, weights: Array<i32>| -> Result<Edges> {
        let ranks = ranks.read(degree.natural(MPI_ERR_ARG, "a degree")?)?;
        for rank in &ranks {
            group.peer(rank.natural(MPI_ERR_RANK, "a neighbour")?)?;
        }
        let is_weighted = weights.address() != MPI_UNWEIGHTED;
        let weights = is_weighted.then(|| weights.read(ranks.len())).transpose()?;
        weights
            .iter()
            .flatten()
            .try_for_each(|it| it.natural(MPI_ERR_ARG, "a weight").map(drop))?;
        Ok(Edges { ranks, weights })
    };
    let graph = info.hints().and_then(|_| {
        Ok(Topology::Graph {
            sources: edges(indegree, sources, source_weights)?,
            destinations: edges(outdegree, destinations, destination_weights)?,
        })
    });
    let (core, graph) = despite(graph, |graph| Ok((comm.core.duplicate()?, graph?)))?;
    comm.derive(Some(core), Some(graph)).map(|handle| new.set(handle))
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
        ranks.write(&edges.ranks[..len])?;
        let wanted = edges.weights.as_ref().filter(|_| weights.address() != MPI_UNWEIGHTED);
        wanted.map_or(Ok(()), |known| weights.write(&known[..len]))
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
    match &comm.topology {
        Some(Topology::Graph { sources, destinations }) => Ok((sources, destinations)),
        _ => Err(error!(MPI_ERR_TOPOLOGY, "the communicator has no distributed graph topology")),
    }
}
