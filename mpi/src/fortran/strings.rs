//! Fortran's strings, which have a length and end in blanks, as C's, which have a terminator.

use std::ffi::{CStr, c_char};
use std::slice;

use crate::abi::MPI_MAX_LIBRARY_VERSION_STRING;

/// A copy of an input.
pub struct Terminated(Vec<u8>);

impl Terminated {
    /// Without its trailing blanks.
    ///
    /// # Safety
    ///
    /// The program's promise.
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        // SAFETY: the caller's promise.
        let text = if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, len) } };
        let end = text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
        Self([&text[..end], &[0]].concat())
    }

    /// Without its leading blanks either.
    ///
    /// # Safety
    ///
    /// The program's promise.
    pub unsafe fn stripped(start: *const u8, len: usize) -> Self {
        // SAFETY: the caller's promise.
        let Self(text) = unsafe { Self::new(start, len) };
        Self(text.into_iter().skip_while(|&byte| byte == b' ').collect())
    }

    pub fn pointer(&mut self) -> *mut c_char {
        self.0.as_mut_ptr().cast()
    }
}

/// Room for an output. On drop, the program's variable gets as much of it as fits, and blanks.
pub struct Padded {
    start: *mut u8,
    len: usize,
    /// It has no terminator until the call writes to it.
    text: Vec<u8>,
}

impl Padded {
    /// No call gives a longer string.
    const ROOM: usize = MPI_MAX_LIBRARY_VERSION_STRING as usize;

    /// # Safety
    ///
    /// The program's promise, for as long as the result lives.
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len, text: vec![b' '; Self::ROOM] }
    }

    pub fn pointer(&mut self) -> *mut c_char {
        if self.start.is_null() { std::ptr::null_mut() } else { self.text.as_mut_ptr().cast() }
    }
}

impl Drop for Padded {
    fn drop(&mut self) {
        let Ok(text) = CStr::from_bytes_until_nul(&self.text) else { return };
        // SAFETY: the constructor's caller promised `len` bytes, and nothing is written for null.
        unsafe {
            self.start.write_bytes(b' ', self.len);
            self.start.copy_from(text.as_ptr().cast(), text.count_bytes().min(self.len));
        }
    }
}
