//! Packing and unpacking.

use std::cell::Cell;
use std::slice;

use farwin::raw::{Direction, Encoded, Representation};

use crate::abi::*;
use crate::arguments::{Address, Integer};
use crate::error::Result;

pub fn pack<N: Integer>(
    data: Address,
    count: N,
    datatype: DatatypeHandle,
    packed: Address,
    room: N,
    position: &Cell<N>,
    comm: CommHandle,
) -> Result {
    let way = comm.get().map(|_| (Representation::Native, Direction::Write))?;
    transfer(way, data, count, datatype, packed, room, position)
}

pub fn unpack<N: Integer>(
    packed: Address,
    room: N,
    position: &Cell<N>,
    data: Address,
    count: N,
    datatype: DatatypeHandle,
    comm: CommHandle,
) -> Result {
    let way = comm.get().map(|_| (Representation::Native, Direction::Read))?;
    transfer(way, data, count, datatype, packed, room, position)
}

pub fn pack_size<N: Integer>(
    count: N,
    datatype: DatatypeHandle,
    comm: CommHandle,
    size: &Cell<N>,
) -> Result {
    comm.get().and_then(|_| give_size(Representation::Native, count, datatype, size))
}

pub fn pack_external<N: Integer>(
    datarep: &[u8],
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    packed: Address,
    room: N,
    position: &Cell<N>,
) -> Result {
    transfer((external(datarep)?, Direction::Write), data, count, datatype, packed, room, position)
}

pub fn unpack_external<N: Integer>(
    datarep: &[u8],
    packed: Address,
    room: N,
    position: &Cell<N>,
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
) -> Result {
    transfer((external(datarep)?, Direction::Read), data, count, datatype, packed, room, position)
}

pub fn pack_external_size(
    datarep: &[u8],
    count: impl Integer,
    datatype: DatatypeHandle,
    size: &Cell<impl Integer>,
) -> Result {
    give_size(external(datarep)?, count, datatype, size)
}

fn external(datarep: &[u8]) -> Result<Representation> {
    ensure!(
        datarep == b"external32",
        MPI_ERR_UNSUPPORTED_DATAREP,
        "datarep is \"{}\", but only \"external32\" can be packed",
        datarep.escape_ascii()
    );
    Ok(Representation::External32)
}

fn give_size<N: Integer>(
    representation: Representation,
    count: impl Integer,
    datatype: DatatypeHandle,
    size: &Cell<N>,
) -> Result {
    let bytes = match count.count("incount")? {
        0 if datatype == MPI_DATATYPE_NULL => 0,
        count => representation.size_of(datatype.signature()?, count).unwrap_or(usize::MAX),
    };
    size.set(N::or_undefined(bytes));
    Ok(())
}

fn transfer<N: Integer>(
    (representation, direction): (Representation, Direction),
    data: Address,
    count: impl Integer,
    datatype: DatatypeHandle,
    packed: Address,
    room: N,
    position: &Cell<N>,
) -> Result {
    let data = datatype.typed(data, count.count("the count")?)?;
    let room = room.count("the size of the packed buffer")?;
    let start = position.get().natural(MPI_ERR_ARG, "position")?;
    // SAFETY: the program's promise.
    let mut data = unsafe { Encoded::new(data, &representation, direction) }?;
    let size = data.size();
    if size == 0 {
        return Ok(());
    }
    ensure!(
        start + size <= room,
        MPI_ERR_TRUNCATE,
        "{size} bytes from position {start} do not fit a packed buffer of {room}"
    );
    let first = packed.buffer(size, MPI_PACKED.get()?)?.address.wrapping_add(start);
    // SAFETY: the program's promise, and the bytes are within the size that it gave.
    unsafe {
        match direction {
            Direction::Write => data.read(slice::from_raw_parts_mut(first, size)),
            Direction::Read => data.write(slice::from_raw_parts(first, size)),
        }
    }?;
    position.set(N::or_undefined(start + size));
    Ok(())
}
