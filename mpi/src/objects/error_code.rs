//! The error classes and codes that the program adds.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::abi::*;
use crate::error::{Error, Result, describe_class};

static ADDED: Mutex<BTreeMap<i32, Added>> = Mutex::new(BTreeMap::new());
/// C keeps a pointer to the attribute, so no value is ever changed or freed.
static LAST_USED: Mutex<&i32> = Mutex::new(&MPI_ERR_LASTCODE);

struct Added {
    /// That of a class is itself.
    class: i32,
    /// How many other codes have it as their class.
    members: usize,
    text: Option<Vec<u8>>,
}

/// A new code of `class`, or else a new class.
pub fn add(class: Option<i32>) -> Result<i32> {
    let mut added = ADDED.lock();
    let last = added.last_key_value().map_or(MPI_ERR_LASTCODE, |(&last, _)| last);
    let code =
        last.checked_add(1).ok_or_else(|| error!(MPI_ERR_NO_MEM, "no error code is left"))?;
    if let Some(class) = class.filter(|&class| describe_class(class).is_none()) {
        let own = added.get_mut(&class).filter(|it| it.class == class);
        own.ok_or_else(|| error!(MPI_ERR_ARG, "{class} is not an error class"))?.members += 1;
    }
    added.insert(code, Added { class: class.unwrap_or(code), members: 0, text: None });
    Ok(code)
}

pub fn remove(code: i32, is_class: bool) -> Result {
    let mut added = ADDED.lock();
    let &Added { class, members, ref text } = added.get(&code).ok_or_else(|| not_added(code))?;
    let other = if is_class { "code" } else { "class" };
    ensure!((class == code) == is_class, MPI_ERR_ARG, "{code} was added as an error {other}");
    ensure!(members == 0, MPI_ERR_ARG, "the error class {code} still has {members} codes");
    ensure!(text.is_none(), MPI_ERR_ARG, "the error code {code} still has a string");
    added.remove(&code);
    added.entry(class).and_modify(|class| class.members -= 1);
    Ok(())
}

pub fn class_of(code: i32) -> Result<i32> {
    let class = describe_class(code).map(|_| code).or_else(|| Some(ADDED.lock().get(&code)?.class));
    class.ok_or_else(|| unknown(code))
}

/// That of an added code, which is empty until the program gives it one.
pub fn text_of(code: i32) -> Result<Vec<u8>> {
    Ok(ADDED.lock().get(&code).ok_or_else(|| unknown(code))?.text.clone().unwrap_or_default())
}

pub fn replace_text(code: i32, text: Option<Vec<u8>>) -> Result<Option<Vec<u8>>> {
    Ok(std::mem::replace(
        &mut ADDED.lock().get_mut(&code).ok_or_else(|| not_added(code))?.text,
        text,
    ))
}

/// The value of `MPI_LASTUSEDCODE`: the highest class.
pub fn last_used() -> &'static i32 {
    let (added, mut kept) = (ADDED.lock(), LAST_USED.lock());
    let highest = added
        .iter()
        .rfind(|&(&code, it)| it.class == code)
        .map_or(MPI_ERR_LASTCODE, |(&code, _)| code);
    if **kept != highest {
        *kept = Box::leak(Box::new(highest));
    }
    *kept
}

fn unknown(code: i32) -> Error {
    error!(MPI_ERR_ARG, "{code} is not an error code")
}

fn not_added(code: i32) -> Error {
    error!(MPI_ERR_ARG, "{code} is not an error code that the program has added")
}
