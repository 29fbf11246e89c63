//! Info objects.

use std::cell::Cell;

use crate::abi::*;
use crate::arguments::{Integer, TextOut};
use crate::error::Result;
use crate::objects::info::environment;

pub fn info_create(new: &Cell<InfoHandle>) -> Result {
    InfoHandle::new(Vec::new()).map(|handle| new.set(handle))
}

pub fn info_create_env(new: &Cell<InfoHandle>) -> Result {
    InfoHandle::new(environment()).map(|handle| new.set(handle))
}

pub fn info_dup(info: InfoHandle, new: &Cell<InfoHandle>) -> Result {
    let entries = info.get()?.lock().clone();
    InfoHandle::new(entries).map(|handle| new.set(handle))
}

pub fn info_free(info: &Cell<InfoHandle>) -> Result {
    info.get().remove().map(|()| info.set(MPI_INFO_NULL))
}

pub fn info_set(info: InfoHandle, key: &[u8], value: &[u8]) -> Result {
    let mut entries = info.get()?.lock();
    check_key(key)?;
    let (len, most) = (value.len(), MPI_MAX_INFO_VAL as usize);
    ensure!(len <= most, MPI_ERR_INFO_VALUE, "the value has {len} bytes, but may have {most}");
    match entries.iter_mut().find(|(known, _)| known == key) {
        Some((_, old)) => *old = value.into(),
        None => entries.push((key.into(), value.into())),
    }
    Ok(())
}

pub fn info_delete(info: InfoHandle, key: &[u8]) -> Result {
    let mut entries = info.get()?.lock();
    check_key(key)?;
    let index = entries.iter().position(|(known, _)| known == key).ok_or_else(|| {
        error!(MPI_ERR_INFO_NOKEY, "the info has no key \"{}\"", key.escape_ascii())
    })?;
    entries.remove(index);
    Ok(())
}

pub fn info_get(
    info: InfoHandle,
    key: &[u8],
    most: i32,
    text: TextOut,
    flag: &Cell<i32>,
) -> Result {
    most.natural(MPI_ERR_ARG, "valuelen")?;
    find(info, key, flag, |value| _ = text.write(value, most.saturating_add(1)))
}

pub fn info_get_string(
    info: InfoHandle,
    key: &[u8],
    room: &Cell<i32>,
    text: Option<TextOut>,
    flag: &Cell<i32>,
) -> Result {
    let len = room.get().natural(MPI_ERR_ARG, "buflen")?;
    ensure!(
        len == 0 || text.is_some(),
        MPI_ERR_ARG,
        "value is a null pointer, but buflen is {len}"
    );
    find(info, key, flag, |value| {
        text.map(|text| text.write(value, room.get()));
        room.set(value.len() as i32 + 1);
    })
}

pub fn info_get_valuelen(
    info: InfoHandle,
    key: &[u8],
    len: &Cell<i32>,
    flag: &Cell<i32>,
) -> Result {
    find(info, key, flag, |value| len.set(value.len() as i32))
}

pub fn info_get_nkeys(info: InfoHandle, count: &Cell<i32>) -> Result {
    info.get().map(|entries| count.set(entries.lock().len() as i32))
}

pub fn info_get_nthkey(info: InfoHandle, n: i32, text: TextOut) -> Result {
    let entries = info.get()?.lock();
    let (key, _) = entries
        .get(n.natural(MPI_ERR_ARG, "n")?)
        .ok_or_else(|| error!(MPI_ERR_ARG, "n is {n}, but the info has {} keys", entries.len()))?;
    text.write(key, MPI_MAX_INFO_KEY);
    Ok(())
}

fn find(info: InfoHandle, key: &[u8], flag: &Cell<i32>, read: impl FnOnce(&[u8])) -> Result {
    let entries = info.get()?.lock();
    check_key(key)?;
    let found = entries.iter().find(|(known, _)| known == key).map(|(_, value)| read(value));
    flag.set(found.is_some().into());
    Ok(())
}

/// With its terminator, a key fits in `MPI_MAX_INFO_KEY` bytes.
fn check_key(key: &[u8]) -> Result {
    let (len, most) = (key.len(), MPI_MAX_INFO_KEY as usize - 1);
    ensure!(
        (1..=most).contains(&len),
        MPI_ERR_INFO_KEY,
        "the key has {len} bytes, not 1 to {most}"
    );
    Ok(())
}
