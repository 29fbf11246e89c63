//! The collectives that move data without combining it.

pub mod call;
pub mod layout;
mod neighbourhood;

use farwin::raw::Buffer;
pub use neighbourhood::*;

use self::call::{Call, Parts, Root, check_apart};
use self::layout::{Even, Layout, Typed, Varied};
use crate::abi::*;
use crate::arguments::{Address, Array, Integer};
use crate::error::Result;
use crate::objects::request::Manner;

/// The arguments for this rank's own data.
struct Own(Address, i64, DatatypeHandle);

/// Those for a part of each rank.
type All<'a> = (Address, &'a dyn Layout);

pub fn barrier(comm: CommHandle, manner: Manner<'_>) -> Result {
    Call::new(comm, manner)?.run(async |it| it.barrier().await)
}

pub fn bcast(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    root: i32,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    broadcast(Call::new(comm, manner)?, Own(data, count.wide(), datatype), root)
}

fn broadcast(mut call: Call<'_>, data: Own, root: i32) -> Result {
    let Some(root) = call.root(root)? else { return call.stand_by() };
    let data = call.buffer(data.0, data.1, data.2)?;
    // SAFETY: the program's promise.
    call.run(async move |it| unsafe { it.broadcast(data, root.rank) }.await)
}

pub fn gather<N: Integer>(
    mine: Address,
    my_count: N,
    my_type: DatatypeHandle,
    all: Address,
    count: N,
    datatype: DatatypeHandle,
    root: i32,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    gather_to(
        Call::new(comm, manner)?,
        Own(mine, my_count.wide(), my_type),
        (all, &Even(count.wide(), datatype)),
        root,
    )
}

pub fn gatherv<N: Integer, D: Integer>(
    mine: Address,
    my_count: N,
    my_type: DatatypeHandle,
    all: Address,
    counts: Array<N>,
    offsets: Array<D>,
    datatype: DatatypeHandle,
    root: i32,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    gather_to(
        Call::new(comm, manner)?,
        Own(mine, my_count.wide(), my_type),
        (all, &Varied(counts, offsets, datatype)),
        root,
    )
}

fn gather_to(mut call: Call<'_>, mine: Own, all: All<'_>, root: i32) -> Result {
    let Some(root) = call.root(root)? else { return call.stand_by() };
    let (mine, parts) = rooted(&mut call, mine, all, root)?;
    call.run(async move |it| {
        // SAFETY: the program's promise.
        unsafe { it.accepting_short_parts().gather(mine, &parts, root.rank) }.await
    })
}

pub fn scatter<N: Integer>(
    all: Address,
    count: N,
    datatype: DatatypeHandle,
    mine: Address,
    my_count: N,
    my_type: DatatypeHandle,
    root: i32,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    scatter_from(
        Call::new(comm, manner)?,
        (all, &Even(count.wide(), datatype)),
        Own(mine, my_count.wide(), my_type),
        root,
    )
}

pub fn scatterv<N: Integer, D: Integer>(
    all: Address,
    counts: Array<N>,
    offsets: Array<D>,
    datatype: DatatypeHandle,
    mine: Address,
    my_count: N,
    my_type: DatatypeHandle,
    root: i32,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    scatter_from(
        Call::new(comm, manner)?,
        (all, &Varied(counts, offsets, datatype)),
        Own(mine, my_count.wide(), my_type),
        root,
    )
}

fn scatter_from(mut call: Call<'_>, all: All<'_>, mine: Own, root: i32) -> Result {
    let Some(root) = call.root(root)? else { return call.stand_by() };
    let (mine, parts) = rooted(&mut call, mine, all, root)?;
    call.run(async move |it| {
        // SAFETY: the program's promise.
        unsafe { it.accepting_short_parts().scatter(&parts, mine, root.rank) }.await
    })
}

/// The buffers that count on this rank.
fn rooted(
    call: &mut Call<'_>,
    mine: Own,
    all: All<'_>,
    root: Root,
) -> Result<(Option<Buffer<'static>>, Parts)> {
    match (root.is_here, call.is_inter()) {
        (false, _) => Ok((Some(call.buffer(mine.0, mine.1, mine.2)?), Parts::new())),
        (true, true) => Ok((None, correspondents_parts(call, all)?)),
        (true, false) => own_and_all(call, mine, all),
    }
}

fn own_and_all(
    call: &mut Call<'_>,
    Own(address, count, datatype): Own,
    all: All<'_>,
) -> Result<(Option<Buffer<'static>>, Parts)> {
    let mine = call.unless_in_place(address).map(|it| call.buffer(it, count, datatype));
    let (mine, parts) = (mine.transpose()?, correspondents_parts(call, all)?);
    if let Some(mine) = mine.filter(|_| !call.is_inter()) {
        check_apart(mine, parts[call.team().rank()])?;
    }
    Ok((mine, parts))
}

fn correspondents_parts(call: &mut Call<'_>, (address, layout): All<'_>) -> Result<Parts> {
    call.parts(address, layout, call.team().correspondents().len())
}

pub fn allgather<N: Integer>(
    mine: Address,
    my_count: N,
    my_type: DatatypeHandle,
    all: Address,
    count: N,
    datatype: DatatypeHandle,
    comm: CommHandle,
    manner: Manner<'_>,
) -> Result {
    gather_to_all(
        Call::new(comm, manner)?,
        Own(mine, my_count.wide(), my_type),
        (all, &Even(count.wide(), datatype)),
    )
}

pub fn allgatherv<N: Integer, D: Integer>(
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
    gather_to_all(
        Call::new(comm, manner)?,
        Own(mine, my_count.wide(), my_type),
        (all, &Varied(counts, offsets, datatype)),
    )
}

fn gather_to_all(mut call: Call<'_>, mine: Own, all: All<'_>) -> Result {
    let (mine, parts) = own_and_all(&mut call, mine, all)?;
    // SAFETY: the program's promise.
    call.run(async move |it| unsafe { it.all_gather(mine, &parts) }.await)
}

pub fn alltoall<N: Integer>(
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

pub fn alltoallv<N: Integer, D: Integer>(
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

pub fn alltoallw<N: Integer, D: Integer>(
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

fn trade(mut call: Call<'_>, sent: All<'_>, received: All<'_>) -> Result {
    let outgoing = call.unless_in_place(sent.0).map(|_| correspondents_parts(&mut call, sent));
    let (outgoing, incoming) = (outgoing.transpose()?, correspondents_parts(&mut call, received)?);
    if sent.0.pointer() == received.0.pointer() {
        let mut pairs = outgoing.iter().flatten().zip(&incoming);
        pairs.try_for_each(|(&sent, &received)| check_apart(sent, received))?;
    }
    call.run(async move |it| {
        // In place, a short part would leave the rest of the stage in the buffer.
        let it = if outgoing.is_some() { it.accepting_short_parts() } else { it };
        // SAFETY: the program's promise.
        unsafe { it.all_to_all(outgoing.as_deref(), &incoming) }.await
    })
}
