//! Opening, describing and closing files.

mod access;
mod representations;

use std::cell::Cell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use access::*;
use farwin::raw::{self, Mode, NewView, Whence};
pub use representations::*;

use crate::abi::*;
use crate::arguments::{Integer, TextOut};
use crate::error::{Error, Result, despite};
use crate::objects::file::{File, GivenView};

/// Programs that were written for ROMIO choose its driver by these.
const PREFIXES: [&[u8]; 4] = [b"ufs:", b"nfs:", b"lustre:", b"gpfs:"];

pub fn file_open(
    comm: CommHandle,
    name: Option<&[u8]>,
    mode: i32,
    info: InfoHandle,
    file: Option<&Cell<FileHandle>>,
) -> Result {
    file.inspect(|file| file.set(MPI_FILE_NULL));
    let comm = comm.get()?;
    let plan = given(file, "fh")
        .and_then(|_| Ok((path(given(name, "filename")?), Mode(mode as u32), info.hints()?)));
    let handle = FileHandle::new(despite(plan, |plan| raw::File::open(&comm.core, plan))?)?;
    given(file, "fh").map(|file| file.set(handle))
}

pub fn file_close(file: &Cell<FileHandle>) -> Result {
    let File { core, handler, .. } = file.get().remove()?;
    let handle = file.replace(MPI_FILE_NULL);
    core.close().map_err(|error| Error::from(error).handled_by(handle.0, handler.into_inner()))
}

pub fn file_delete(name: &[u8], info: InfoHandle) -> Result {
    info.hints()?;
    Ok(raw::File::delete(path(name))?)
}

pub fn file_set_size(file: FileHandle, size: i64) -> Result {
    Ok(file.core()?.set_size(size)?)
}

pub fn file_preallocate(file: FileHandle, size: i64) -> Result {
    Ok(file.core()?.preallocate(size)?)
}

pub fn file_get_size(file: FileHandle, size: &Cell<i64>) -> Result {
    give(file.core()?.size(), size)
}

pub fn file_get_group(file: FileHandle, group: &Cell<GroupHandle>) -> Result {
    GroupHandle::new(file.core()?.group().clone()).map(|handle| group.set(handle))
}

pub fn file_get_amode(file: FileHandle, mode: &Cell<i32>) -> Result {
    file.core().map(|file| mode.set(file.mode().0 as i32))
}

pub fn file_set_info(file: FileHandle, info: InfoHandle) -> Result {
    file.core()?.set_hints(&info.hints()?);
    Ok(())
}

pub fn file_get_info(file: FileHandle, info: &Cell<InfoHandle>) -> Result {
    let hints = file.core()?.hints().with("mpi_memory_alloc_kinds", "mpi,system");
    let fits = |&(_, value): &(&str, &str)| value.len() < MPI_MAX_INFO_VAL as usize;
    InfoHandle::from_hints(&hints.iter().filter(fits).collect()).map(|handle| info.set(handle))
}

pub fn file_set_atomicity(file: FileHandle, flag: i32) -> Result {
    Ok(file.core()?.set_atomic(flag != 0)?)
}

pub fn file_get_atomicity(file: FileHandle, flag: &Cell<i32>) -> Result {
    file.core().map(|file| flag.set(file.is_atomic().into()))
}

pub fn file_sync(file: FileHandle) -> Result {
    Ok(file.core()?.sync()?)
}

pub fn file_set_view(
    file: FileHandle,
    displacement: i64,
    etype: DatatypeHandle,
    filetype: DatatypeHandle,
    datarep: Option<&[u8]>,
    info: InfoHandle,
) -> Result {
    let file = file.get()?;
    let new = given(datarep, "datarep").and_then(|name| {
        let representation = representations::find(name)?;
        let stored = |it: DatatypeHandle| it.committed().and(it.keep())?.stored_as(&representation);
        Ok(NewView {
            displacement: Some(displacement).filter(|&it| it != MPI_DISPLACEMENT_CURRENT),
            etype: stored(etype)?,
            filetype: stored(filetype)?,
            representation,
            representation_name: name,
            hints: info.hints()?,
        })
    });
    despite(new, |new| file.core.set_view(new))?;
    let datarep = datarep.unwrap_or_default().into();
    *file.view.lock() = GivenView { etype: etype.keep()?, filetype: filetype.keep()?, datarep };
    Ok(())
}

pub fn file_get_view(
    file: FileHandle,
    displacement: &Cell<i64>,
    etype: &Cell<DatatypeHandle>,
    filetype: &Cell<DatatypeHandle>,
    datarep: TextOut,
) -> Result {
    let view = file.get()?.view.lock().clone();
    etype.set(view.etype.give()?);
    filetype.set(view.filetype.give()?);
    datarep.write(view.datarep, MPI_MAX_DATAREP_STRING);
    give(Ok(file.core()?.displacement()), displacement)
}

pub fn file_get_type_extent<N: Integer>(
    file: FileHandle,
    datatype: DatatypeHandle,
    extent: &Cell<N>,
) -> Result {
    let representation = file.core()?.representation();
    let stored = datatype.keep()?.stored_as(&representation)?;
    N::exactly(stored.extent() as i64, "extent").map(|it| extent.set(it))
}

pub fn file_get_byte_offset(file: FileHandle, offset: i64, bytes: &Cell<i64>) -> Result {
    give(file.core()?.byte_offset(offset), bytes)
}

pub fn file_seek(file: FileHandle, offset: i64, from: i32) -> Result {
    Ok(file.core()?.seek(offset, whence(from)?)?)
}

pub fn file_seek_shared(file: FileHandle, offset: i64, from: i32) -> Result {
    let file = file.core()?;
    despite(whence(from), |whence| file.seek_shared(offset, whence))
}

pub fn file_get_position(file: FileHandle, offset: &Cell<i64>) -> Result {
    give(file.core()?.position(), offset)
}

pub fn file_get_position_shared(file: FileHandle, offset: &Cell<i64>) -> Result {
    give(file.core()?.shared_position(), offset)
}

fn whence(whence: i32) -> Result<Whence> {
    match whence {
        MPI_SEEK_SET => Ok(Whence::Start),
        MPI_SEEK_CUR => Ok(Whence::Current),
        MPI_SEEK_END => Ok(Whence::End),
        _ => Err(error!(MPI_ERR_ARG, "whence is {whence}, which is no MPI_SEEK constant")),
    }
}

fn path(name: &[u8]) -> &Path {
    let bare = PREFIXES.iter().find_map(|&prefix| name.strip_prefix(prefix));
    OsStr::from_bytes(bare.unwrap_or(name)).as_ref()
}

/// An argument of a collective call, whose absence the other ranks must hear of.
fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| error!(MPI_ERR_ARG, "{name} is not a valid pointer"))
}

fn give(offset: raw::Result<usize>, output: &Cell<i64>) -> Result {
    output.set(i64::or_undefined(offset?));
    Ok(())
}
