//! Making, describing and freeing windows.

use std::cell::Cell;
use std::ffi::c_void;

use farwin::raw::Afterwards;
use farwin::raw::Flavor;
use farwin::raw::Span;
use farwin::raw::{Allocation, Backing, Plan, Window};

use crate::abi::*;
use crate::arguments::{Address, Integer, rank_or_nobody};
use crate::error::{Result, despite};
use crate::objects::attribute::Holder;

type BaseOut<'a> = Option<&'a Cell<*mut c_void>>;
type WinOut<'a> = Option<&'a Cell<WinHandle>>;

pub fn win_create(
    base: Address,
    size: isize,
    disp_unit: impl Integer,
    info: InfoHandle,
    comm: CommHandle,
    win: WinOut<'_>,
) -> Result {
    let backing = span(base, size).map(|memory| Backing::Given(memory, Box::new(())));
    create(Flavor::Create, backing, disp_unit.wide(), info, comm, win).map(drop)
}

pub fn win_allocate(
    size: isize,
    disp_unit: impl Integer,
    info: InfoHandle,
    comm: CommHandle,
    base: BaseOut<'_>,
    win: WinOut<'_>,
) -> Result {
    let backing = allocation(size, base).map(Backing::Allocated);
    let start = create(Flavor::Allocate, backing, disp_unit.wide(), info, comm, win)?;
    base.inspect(|base| base.set(start));
    Ok(())
}

pub fn win_allocate_shared(
    size: isize,
    disp_unit: impl Integer,
    info: InfoHandle,
    comm: CommHandle,
    base: BaseOut<'_>,
    win: WinOut<'_>,
) -> Result {
    let backing = allocation(size, base).map(Backing::Shared);
    let start = create(Flavor::Shared, backing, disp_unit.wide(), info, comm, win)?;
    base.inspect(|base| base.set(start));
    Ok(())
}

pub fn win_create_dynamic(info: InfoHandle, comm: CommHandle, win: WinOut<'_>) -> Result {
    create(Flavor::Dynamic, Ok(Backing::Dynamic), 1, info, comm, win).map(drop)
}

/// Gives the start of this rank's memory.
fn create(
    flavor: Flavor,
    backing: Result<Backing>,
    disp_unit: i64,
    info: InfoHandle,
    comm: CommHandle,
    win: WinOut<'_>,
) -> Result<*mut c_void> {
    let comm = comm.get()?;
    comm.intra()?;
    let arguments = backing.and_then(|backing| {
        ensure!(win.is_some(), MPI_ERR_ARG, "win is a null pointer");
        Ok((backing, disp_unit.natural(MPI_ERR_DISP, "disp_unit")?, info.hints()?))
    });
    let window = despite(arguments, |arguments| {
        let hints;
        let plan = match arguments {
            Ok((backing, disp_unit, given)) => {
                hints = given;
                Ok(Plan { backing, disp_unit, hints: &hints })
            }
            Err(error) => Err(error),
        };
        // SAFETY: by the program's promise its memory lasts until MPI_Win_free has returned, which
        // is once no rank can reach it.
        unsafe { Window::new(&comm.core, flavor, plan) }
    })?;
    let (start, handle) = (window.own().memory.start, WinHandle::new(window)?);
    win.inspect(|win| win.set(handle));
    Ok(start.cast())
}

fn span(base: Address, size: isize) -> Result<Span> {
    let len = size.natural(MPI_ERR_SIZE, "size")?;
    let start = base.block(len, "base")?;
    ensure!(len == 0 || !start.is_null(), MPI_ERR_ARG, "base is a null pointer, but size is {len}");
    Ok(Span { start, len })
}

fn allocation(size: isize, base: BaseOut<'_>) -> Result<Allocation> {
    ensure!(base.is_some(), MPI_ERR_ARG, "baseptr is a null pointer");
    Ok(Allocation { size: size.natural(MPI_ERR_SIZE, "size")?, zeroed: false })
}

pub fn win_attach(win: WinHandle, base: Address, size: isize) -> Result {
    // SAFETY: the program's promise.
    Ok(unsafe { win.core()?.attach(span(base, size)?) }?)
}

pub fn win_detach(win: WinHandle, base: Address) -> Result {
    Ok(win.core()?.detach(base.pointer().addr())?)
}

pub fn win_free(win: &Cell<WinHandle>) -> Result {
    let handle = win.get();
    handle.core()?.check_free()?;
    handle.object()?.clear()?;
    let handler = handle.get()?.handler.lock().clone();
    let mut window = handle.remove()?;
    win.set(MPI_WIN_NULL);
    let is_programs = matches!(window.flavor(), Flavor::Create | Flavor::Dynamic);
    let freed = window.free(if is_programs { Afterwards::Returned } else { Afterwards::Kept });
    freed.map_err(|error| crate::error::Error::from(error).handled_by(handle.0, handler))
}

pub fn win_shared_query<Unit: Integer>(
    win: WinHandle,
    rank: i32,
    size: &Cell<isize>,
    disp_unit: &Cell<Unit>,
    base: &Cell<*mut c_void>,
) -> Result {
    let segment = win.core()?.shared_query(rank_or_nobody(rank, "rank")?)?;
    disp_unit.set(Unit::exactly(segment.disp_unit as i64, "disp_unit")?);
    size.set(segment.memory.len as isize);
    base.set(segment.memory.start.cast());
    Ok(())
}

pub fn win_get_group(win: WinHandle, group: &Cell<GroupHandle>) -> Result {
    GroupHandle::new(win.core()?.group().clone()).map(|handle| group.set(handle))
}

pub fn win_set_info(win: WinHandle, info: InfoHandle) -> Result {
    Ok(win.core()?.set_hints(&info.hints()?)?)
}

pub fn win_get_info(win: WinHandle, info: &Cell<InfoHandle>) -> Result {
    InfoHandle::from_hints(&win.core()?.hints()).map(|handle| info.set(handle))
}
