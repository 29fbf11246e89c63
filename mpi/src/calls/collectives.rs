//! The collectives that move data without combining it.

use farwin::raw::{Buffer, Datatype};
use farwin::raw::{Schedule, Team};

use crate::abi::*;
use crate::arguments::{Address, Array, Integer};
use crate::error::Result;

/// The arguments that describe a buffer, or a part for each rank. They are checked only where they
/// count, since elsewhere MPI lets them be anything.
#[derive(Clone, Copy)]
struct Data<Layout> {
    address: Address,
    layout: Layout,
    datatype: DatatypeHandle,
}

/// How many elements each rank's part has, and how many extents from the start it lies.
trait Layout: Copy {
    fn places(self, ranks: usize) -> Result<Vec<(usize, i64)>>;
}

/// The same count for each, one after another.
impl Layout for i64 {
    fn places(self, ranks: usize) -> Result<Vec<(usize, i64)>> {
        let count = self.count("a count")?;
        Ok((0..ranks as i64).map(|rank| (count, rank.saturating_mul(self))).collect())
    }
}

impl<N: Integer, D: Integer> Layout for (Array<N>, Array<D>) {
    fn places(self, ranks: usize) -> Result<Vec<(usize, i64)>> {
        let places = self.0.read(ranks)?.into_iter().zip(self.1.read(ranks)?);
        places.map(|(count, at)| Ok((count.count("a count")?, at.wide()))).collect()
    }
}

fn even(address: Address, count: impl Integer, datatype: DatatypeHandle) -> Data<i64> {
    Data { address, layout: count.wide(), datatype }
}

impl Data<i64> {
    /// `None` for `MPI_IN_PLACE`.
    fn own(self) -> Result<Option<Buffer<'static>>> {
        let buffer = |address: Address| {
            address.buffer(self.layout.count("a count")?, self.datatype.committed()?)
        };
        self.address.unless_in_place().map(buffer).transpose()
    }
}

impl<L: Layout> Data<L> {
    fn parts(self, team: &Team) -> Result<Vec<Buffer<'static>>> {
        let datatype: &Datatype = self.datatype.committed()?;
        let part = |(count, at): (usize, i64)| {
            let offset = (at as isize).checked_mul(datatype.extent()).ok_or_else(|| {
                error!(MPI_ERR_COUNT, "a displacement of {at} exceeds the address space")
            })?;
            self.address.offset(offset).buffer(count, datatype)
        };
        self.layout.places(team.group().size())?.into_iter().map(part).collect()
    }

    fn parts_on(self, team: &Team, root: usize) -> Result<Vec<Buffer<'static>>> {
        if team.rank() == root { self.parts(team) } else { Ok(Vec::new()) }
    }
}

pub fn barrier(comm: CommHandle) -> Result {
    let comm = comm.get()?;
    match comm.core.remote() {
        None => comm.core.team().run(Schedule::barrier)?,
        Some(_) => comm.core.everyone().run(Schedule::barrier)?,
    }
    Ok(())
}

pub fn bcast(
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    root: i32,
    comm: CommHandle,
) -> Result {
    let comm = comm.get()?;
    let (team, root) = (comm.intra()?, root.natural(MPI_ERR_ROOT, "root")?);
    let data = data.buffer(count.count("count")?, datatype.committed()?)?;
    // SAFETY: the program's promise.
    Ok(team.run(|it| unsafe { it.broadcast(data, root) })?)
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
) -> Result {
    gather_to(even(mine, my_count, my_type), even(all, count, datatype), root, comm)
}

pub fn gatherv<N: Integer>(
    mine: Address,
    my_count: N,
    my_type: DatatypeHandle,
    all: Address,
    counts: Array<N>,
    offsets: Array<impl Integer>,
    datatype: DatatypeHandle,
    root: i32,
    comm: CommHandle,
) -> Result {
    let all = Data { address: all, layout: (counts, offsets), datatype };
    gather_to(even(mine, my_count, my_type), all, root, comm)
}

fn gather_to(mine: Data<i64>, all: Data<impl Layout>, root: i32, comm: CommHandle) -> Result {
    let comm = comm.get()?;
    let (team, root) = (comm.intra()?, root.natural(MPI_ERR_ROOT, "root")?);
    let (mine, parts) = (mine.own()?, all.parts_on(team, root)?);
    // SAFETY: the program's promise.
    Ok(team.run(|it| unsafe { it.gather(mine, &parts, root) })?)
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
) -> Result {
    scatter_from(even(all, count, datatype), even(mine, my_count, my_type), root, comm)
}

pub fn scatterv<N: Integer>(
    all: Address,
    counts: Array<N>,
    offsets: Array<impl Integer>,
    datatype: DatatypeHandle,
    mine: Address,
    my_count: N,
    my_type: DatatypeHandle,
    root: i32,
    comm: CommHandle,
) -> Result {
    let all = Data { address: all, layout: (counts, offsets), datatype };
    scatter_from(all, even(mine, my_count, my_type), root, comm)
}

fn scatter_from(all: Data<impl Layout>, mine: Data<i64>, root: i32, comm: CommHandle) -> Result {
    let comm = comm.get()?;
    let (team, root) = (comm.intra()?, root.natural(MPI_ERR_ROOT, "root")?);
    let (parts, mine) = (all.parts_on(team, root)?, mine.own()?);
    // SAFETY: the program's promise.
    Ok(team.run(|it| unsafe { it.scatter(&parts, mine, root) })?)
}

pub fn allgather<N: Integer>(
    mine: Address,
    my_count: N,
    my_type: DatatypeHandle,
    all: Address,
    count: N,
    datatype: DatatypeHandle,
    comm: CommHandle,
) -> Result {
    gather_to_all(even(mine, my_count, my_type), even(all, count, datatype), comm)
}

pub fn allgatherv<N: Integer>(
    mine: Address,
    my_count: N,
    my_type: DatatypeHandle,
    all: Address,
    counts: Array<N>,
    offsets: Array<impl Integer>,
    datatype: DatatypeHandle,
    comm: CommHandle,
) -> Result {
    let all = Data { address: all, layout: (counts, offsets), datatype };
    gather_to_all(even(mine, my_count, my_type), all, comm)
}

fn gather_to_all(mine: Data<i64>, all: Data<impl Layout>, comm: CommHandle) -> Result {
    let comm = comm.get()?;
    let team = comm.intra()?;
    let (mine, parts) = (mine.own()?, all.parts(team)?);
    // SAFETY: the program's promise.
    Ok(team.run(|it| unsafe { it.all_gather(mine, &parts) })?)
}

pub fn alltoall<N: Integer>(
    outgoing: Address,
    send_count: N,
    send_type: DatatypeHandle,
    incoming: Address,
    count: N,
    datatype: DatatypeHandle,
    comm: CommHandle,
) -> Result {
    trade(even(outgoing, send_count, send_type), even(incoming, count, datatype), comm)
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
) -> Result {
    let outgoing =
        Data { address: outgoing, layout: (send_counts, send_offsets), datatype: send_type };
    trade(outgoing, Data { address: incoming, layout: (counts, offsets), datatype }, comm)
}

fn trade<L: Layout>(outgoing: Data<L>, incoming: Data<L>, comm: CommHandle) -> Result {
    let comm = comm.get()?;
    let team = comm.intra()?;
    let outgoing = outgoing.address.unless_in_place().map(|_| outgoing.parts(team)).transpose()?;
    let incoming = incoming.parts(team)?;
    // SAFETY: the program's promise.
    Ok(team.run(|it| unsafe { it.all_to_all(outgoing.as_deref(), &incoming) })?)
}
