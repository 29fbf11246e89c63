//! Reading and writing files.

use std::cell::Cell;

use farwin::raw::Coordination::{Collective, Independent};
use farwin::raw::Position::{At, Individual, Shared};
use farwin::raw::{Access, Direction, Started, Typed};

use crate::abi::*;
use crate::arguments::{Address, Integer};
use crate::calls::requests::{StatusOut, report};
use crate::error::{Result, despite};
use crate::handler::Subject;
use crate::objects::request::Ending;

/// Each row is a function that reads and its twin that writes: how they are made, their offset if
/// they have one, who takes part, and their output.
macro_rules! accesses {
    ($($read:ident, $write:ident = $manner:ident($position:ident $(($offset:ident))?, $who:ident)
        $(-> $output:ident: $kind:ty)?;)+) => {$(
        accesses!(@one $read Read $manner $position [$($offset)?] $who [$($output: $kind)?]);
        accesses!(@one $write Write $manner $position [$($offset)?] $who [$($output: $kind)?]);
    )+};
    (@one $name:ident $direction:ident $manner:ident $position:ident [$($offset:ident)?] $who:ident
        [$($output:ident: $kind:ty)?]) => {
        pub fn $name(
            file: FileHandle,
            $($offset: i64,)?
            address: Address,
            count: impl Integer,
            datatype: DatatypeHandle,
            $($output: $kind,)?
        ) -> Result {
            let (direction, position) = (Direction::$direction, $position $(($offset))?);
            let data = count.count("count").and_then(|count| datatype.typed(address, count));
            $manner(file, Access { direction, position, coordination: $who }, data, $($output)?)
        }
    };
}

type RequestOut<'a> = &'a Cell<RequestHandle>;

accesses! {
    file_read_at, file_write_at = block(At(offset), Independent) -> status: StatusOut<'_>;
    file_read, file_write = block(Individual, Independent) -> status: StatusOut<'_>;
    file_read_shared, file_write_shared = block(Shared, Independent) -> status: StatusOut<'_>;
    file_read_at_all, file_write_at_all = block(At(offset), Collective) -> status: StatusOut<'_>;
    file_read_all, file_write_all = block(Individual, Collective) -> status: StatusOut<'_>;
    file_read_ordered, file_write_ordered = block(Shared, Collective) -> status: StatusOut<'_>;
    file_iread_at, file_iwrite_at = start(At(offset), Independent) -> request: RequestOut<'_>;
    file_iread, file_iwrite = start(Individual, Independent) -> request: RequestOut<'_>;
    file_iread_shared, file_iwrite_shared = start(Shared, Independent) -> request: RequestOut<'_>;
    file_iread_at_all, file_iwrite_at_all = start(At(offset), Collective) -> request: RequestOut<'_>;
    file_iread_all, file_iwrite_all = start(Individual, Collective) -> request: RequestOut<'_>;
    file_read_at_all_begin, file_write_at_all_begin = begin(At(offset), Collective);
    file_read_all_begin, file_write_all_begin = begin(Individual, Collective);
    file_read_ordered_begin, file_write_ordered_begin = begin(Shared, Collective);
}

pub use {
    file_read_all_end as file_read_at_all_end, file_read_all_end as file_read_ordered_end,
    file_write_all_end as file_write_at_all_end, file_write_all_end as file_write_ordered_end,
};

pub fn file_read_all_end(file: FileHandle, _: Address, status: StatusOut<'_>) -> Result {
    report(transferred(file.core()?.end(Direction::Read)?), status)
}

pub fn file_write_all_end(file: FileHandle, _: Address, status: StatusOut<'_>) -> Result {
    report(transferred(file.core()?.end(Direction::Write)?), status)
}

fn block(file: FileHandle, how: Access, data: Result<Typed<'_>>, status: StatusOut<'_>) -> Result {
    let file = file.core()?;
    // SAFETY: the program's promise.
    report(transferred(despite(data, |data| unsafe { file.access(how, data) })?), status)
}

fn begin(file: FileHandle, how: Access, data: Result<Typed<'_>>) -> Result {
    let file = file.core()?;
    // SAFETY: the program's promise.
    despite(data, |data| unsafe { file.begin(how, data) })
}

fn start(
    file: FileHandle,
    how: Access,
    data: Result<Typed<'_>>,
    request: RequestOut<'_>,
) -> Result {
    request.set(MPI_REQUEST_NULL);
    let core = file.core()?;
    // SAFETY: the program's promise.
    let Started { request: started, size } =
        despite(data, |data| unsafe { core.start(how, data) })?;
    let epilogue =
        move |result| size.get().map_or_else(|| Ending::of(result), |&size| transferred(size));
    RequestHandle::with_epilogue(started, Subject::File(file), epilogue).map(|it| request.set(it))
}

fn transferred(size: usize) -> Ending {
    Ending::with(Status::EMPTY.with_size(size))
}
