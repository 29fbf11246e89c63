//! C's pointers and times as Rust's values.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::time::Duration;

use farwin::Result;

use crate::status::{OK, Status, call, wrong};

/// Thirty years. A longer time is for ever, and adding it to the clock could overflow.
const FOR_EVER: f64 = 1e9;

/// Where a call puts a new handle.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<Option<Box<T>>>>;

/// Runs a call that gives a handle, or null if it fails.
pub fn make<T>(out: Out<'_, T>, body: impl FnOnce() -> Result<T>) -> Status {
    call(|| {
        let handle = given(out, "the place for the handle")?.write(None);
        *handle = Some(Box::new(body()?));
        Ok(OK)
    })
}

pub fn given<T>(pointer: Option<T>, what: &str) -> Result<T> {
    pointer.ok_or_else(|| wrong(format!("{what} is NULL")))
}

/// A `const char *`. Those that C gives are null, or end in a zero.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub fn of(text: &'a CStr) -> Self {
        Self(text.as_ptr(), PhantomData)
    }

    pub fn get(self, what: &str) -> Result<Option<String>> {
        // SAFETY: the type's invariant.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_str());
        let text = text.transpose().map_err(|_| wrong(format!("{what} is not UTF-8")))?;
        Ok(text.map(Into::into))
    }

    pub fn require(self, what: &str) -> Result<String> {
        given(self.get(what)?, what)
    }
}

/// # Safety
///
/// `first` is null, or has `count` elements that stay unchanged for `'a`.
pub unsafe fn array<'a, T>(first: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if first.is_null() || !first.is_aligned() {
        return Err(wrong(format!("{what} is NULL or not aligned, and its count is {count}")));
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(wrong(format!("{what} cannot have a count of {}", count.cast_signed())));
    }
    // SAFETY: the caller's promise, and the checks above.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// A call's own `timeout`, which is for ever if it is negative.
pub fn timeout(seconds: f64) -> Result<Option<Duration>> {
    match seconds.is_nan() {
        true => Err(wrong("the timeout is NaN")),
        false => Ok((0.0..FOR_EVER).contains(&seconds).then(|| Duration::from_secs_f64(seconds))),
    }
}

/// A `timeout` among options, where 0 is the default.
pub fn optional_timeout(seconds: f64) -> Result<Option<Duration>> {
    if seconds == 0.0 { Ok(None) } else { timeout(seconds) }
}

/// The entry of `table` that a C enumeration's `value` stands for.
pub fn choose<T: Copy>(table: &[T], value: i32, what: &str) -> Result<T> {
    let entry = usize::try_from(value).ok().and_then(|index| table.get(index));
    entry.copied().ok_or_else(|| wrong(format!("{value} is no {what}")))
}
