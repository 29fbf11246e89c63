//! Control variables, and their one category. Each is a setting, as the text that its variable takes.

use std::cell::Cell;
use std::ffi::c_void;

use farwin::raw::Setting;

use super::{Wanted, give, give_text, refusal};
use crate::abi::*;
use crate::arguments::{self, Address, Array, Integer, TextOut};
use crate::error::Result;
use crate::job;
use crate::table::Table;

/// The size of every value, with its terminator. A path fits.
const ROOM: i32 = 4096;
const CATEGORY: &str = "settings";

static HANDLES: Table<Setting> = Table::new();

fn count() -> i32 {
    Setting::all().count() as i32
}

fn setting(index: i32) -> Result<Setting> {
    let found = usize::try_from(index).ok().and_then(|index| Setting::all().nth(index));
    found.ok_or_else(|| refusal(MPI_T_ERR_INVALID_INDEX))
}

fn behind(handle: usize) -> Result<Setting> {
    HANDLES.get(handle).copied().ok_or_else(|| refusal(MPI_T_ERR_INVALID_HANDLE))
}

pub fn t_cvar_get_num(out: &Cell<i32>) -> Result {
    out.set(count());
    Ok(())
}

pub fn t_cvar_get_index(name: &[u8], index: &Cell<i32>) -> Result {
    let found = Setting::all().position(|it| it.name().as_bytes() == name);
    found.map(|found| index.set(found as i32)).ok_or_else(|| refusal(MPI_T_ERR_INVALID_NAME))
}

pub fn t_cvar_get_info(
    index: i32,
    name: Option<TextOut>,
    name_room: Wanted<'_>,
    verbosity: Wanted<'_>,
    datatype: Wanted<'_, DatatypeHandle>,
    enumeration: Wanted<'_, usize>,
    description: Option<TextOut>,
    description_room: Wanted<'_>,
    bind: Wanted<'_>,
    scope: Wanted<'_>,
) -> Result {
    let setting = setting(index)?;
    give_text(name, name_room, setting.name());
    give_text(description, description_room, &setting.description());
    give(verbosity, MPI_T_VERBOSITY_USER_BASIC);
    give(datatype, MPI_CHAR);
    give(enumeration, MPI_T_ENUM_NULL);
    give(bind, MPI_T_BIND_NO_OBJECT);
    give(scope, MPI_T_SCOPE_LOCAL);
    Ok(())
}

pub fn t_cvar_handle_alloc(
    index: i32,
    _: *mut c_void,
    handle: &Cell<usize>,
    count: &Cell<i32>,
) -> Result {
    handle.set(HANDLES.insert(setting(index)?)?);
    count.set(ROOM);
    Ok(())
}

pub fn t_cvar_handle_free(handle: &Cell<usize>) -> Result {
    behind(handle.get()).map(|_| _ = HANDLES.remove(handle.replace(MPI_T_CVAR_HANDLE_NULL)))
}

pub fn t_cvar_read(handle: usize, out: Address) -> Result {
    let value = behind(handle)?.value()?;
    // SAFETY: the program's promise.
    unsafe { TextOut::new(out.pointer().cast(), "buf") }?.write(value, ROOM);
    Ok(())
}

pub fn t_cvar_write(handle: usize, value: Address) -> Result {
    // SAFETY: the program's promise.
    let (setting, value) =
        (behind(handle)?, unsafe { arguments::text(value.pointer().cast(), "buf") }?);
    // The settings are read once, as the job is joined.
    if job::get().is_ok() {
        return Err(refusal(MPI_T_ERR_CVAR_SET_NEVER));
    }
    let value = str::from_utf8(value).ok().filter(|it| it.len() < ROOM as usize);
    Ok(setting.set(value.ok_or_else(|| refusal(MPI_T_ERR_INVALID))?)?)
}

fn check_category(index: i32) -> Result {
    if index == 0 { Ok(()) } else { Err(refusal(MPI_T_ERR_INVALID_INDEX)) }
}

pub fn t_category_changed(stamp: &Cell<i32>) -> Result {
    stamp.set(0);
    Ok(())
}

pub fn t_category_get_num(count: &Cell<i32>) -> Result {
    count.set(1);
    Ok(())
}

pub fn t_category_get_index(name: &[u8], index: &Cell<i32>) -> Result {
    (name == CATEGORY.as_bytes())
        .then(|| index.set(0))
        .ok_or_else(|| refusal(MPI_T_ERR_INVALID_NAME))
}

pub fn t_category_get_info(
    index: i32,
    name: Option<TextOut>,
    name_room: Wanted<'_>,
    description: Option<TextOut>,
    description_room: Wanted<'_>,
    controls: Wanted<'_>,
    measures: Wanted<'_>,
    categories: Wanted<'_>,
) -> Result {
    check_category(index)?;
    give_text(name, name_room, CATEGORY);
    give_text(description, description_room, "The FARWIN_* environment variables");
    give(controls, count());
    give(measures, 0);
    give(categories, 0);
    Ok(())
}

pub fn t_category_get_num_events(index: i32, count: &Cell<i32>) -> Result {
    check_category(index).map(|()| count.set(0))
}

pub fn t_category_get_cvars(index: i32, len: i32, indices: Array<i32>) -> Result {
    check_category(index).and(len.count("len"))?;
    indices.write(&Vec::from_iter(0..len.min(count())))
}

pub use self::{
    t_category_get_pvars as t_category_get_categories,
    t_category_get_pvars as t_category_get_events,
};

pub fn t_category_get_pvars(index: i32, len: i32, _: Array<i32>) -> Result {
    check_category(index).and(len.count("len")).map(drop)
}
