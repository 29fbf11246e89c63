//! The names that the program gives to objects, by handle.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::abi::MPI_MAX_OBJECT_NAME;

static NAMES: Mutex<BTreeMap<usize, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// Gives the name as it is kept: cut to the longest that MPI returns, without trailing spaces.
pub fn set(handle: usize, name: &[u8]) -> &[u8] {
    let name = name[..name.len().min(MPI_MAX_OBJECT_NAME as usize - 1)].trim_ascii_end();
    NAMES.lock().insert(handle, name.into());
    name
}

pub fn get(handle: usize) -> Option<Vec<u8>> {
    NAMES.lock().get(&handle).cloned()
}

pub fn forget(handle: usize) {
    NAMES.lock().remove(&handle);
}
