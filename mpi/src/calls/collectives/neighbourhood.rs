//! The collectives between the neighbours in a topology.

use super::call::{Call, Parts};
use super::layout::{Even, Typed, Varied};
use super::{All, Own};
use crate::abi::*;
use crate::arguments::{Address, Array, Integer};
use crate::error::Result;
use crate::objects::request::Manner;

pub fn neighbor_allgather<N: Integer>(
    mine: Address,
    my_count: N,
    my_type: DatatypeHandle,
    all: Address,
    count: N,
    datatype: DatatypeHandle,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    gather(
        Call::new(comm, manner)?,
        Own(mine, my_count.wide(), my_type),
        (all, &Even(count.wide(), datatype)),
    )
}

pub fn neighbor_allgatherv<N: Integer, D: Integer>(
    mine: Address,
    my_count: N,
    my_type: DatatypeHandle,
    all: Address,
    counts: Array<N>,
    offsets: Array<D>,
    datatype: DatatypeHandle,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    gather(
        Call::new(comm, manner)?,
        Own(mine, my_count.wide(), my_type),
        (all, &Varied(counts, offsets, datatype)),
    )
}

pub fn neighbor_alltoall<N: Integer>(
    outgoing: Address,
    send_count: N,
    send_type: DatatypeHandle,
    incoming: Address,
    count: N,
    datatype: DatatypeHandle,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    trade(
        Call::new(comm, manner)?,
        (outgoing, &Even(send_count.wide(), send_type)),
        (incoming, &Even(count.wide(), datatype)),
    )
}

pub fn neighbor_alltoallv<N: Integer, D: Integer>(
    outgoing: Address,
    send_counts: Array<N>,
    send_offsets: Array<D>,
    send_type: DatatypeHandle,
    incoming: Address,
    counts: Array<N>,
    offsets: Array<D>,
    datatype: DatatypeHandle,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    trade(
        Call::new(comm, manner)?,
        (outgoing, &Varied(send_counts, send_offsets, send_type)),
        (incoming, &Varied(counts, offsets, datatype)),
    )
}

pub fn neighbor_alltoallw<N: Integer, D: Integer>(
    outgoing: Address,
    send_counts: Array<N>,
    send_offsets: Array<D>,
    send_types: Array<DatatypeHandle>,
    incoming: Address,
    counts: Array<N>,
    offsets: Array<D>,
    datatypes: Array<DatatypeHandle>,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    trade(
        Call::new(comm, manner)?,
        (outgoing, &Typed(send_counts, send_offsets, send_types)),
        (incoming, &Typed(counts, offsets, datatypes)),
    )
}

fn gather(mut call: Call<'_>, Own(address, count, datatype): Own, all: All<'_>) -> Result {
    let outgoing = match call.comm.core.neighbours()?.destinations().len() {
        0 => Parts::new(),
        degree => Parts::from_elem(call.buffer(address, count, datatype)?, degree),
    };
    exchange(call, outgoing, all)
}

fn trade(mut call: Call<'_>, (address, layout): All<'_>, received: All<'_>) -> Result {
    let degree = call.comm.core.neighbours()?.destinations().len();
    let outgoing = call.parts(address, layout, degree)?;
    exchange(call, outgoing, received)
}

fn exchange(mut call: Call<'_>, outgoing: Parts, (address, layout): All<'_>) -> Result {
    let neighbours = call.comm.core.neighbours()?.clone();
    let incoming = call.parts(address, layout, neighbours.sources().len())?;
    call.run(async move |it| {
        let it = it.accepting_short_parts();
        // SAFETY: the program's promise.
        unsafe { it.neighbour_all_to_all(&neighbours, &outgoing, &incoming) }.await
    })
}
