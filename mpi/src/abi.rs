//! The types and constants of the standard ABI.

use std::ffi::{c_char, c_void};

pub use constants::*;
use farwin::raw::Scalar;

#[allow(dead_code, reason = "the header has more constants than the library reads")]
mod constants {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

const _: () = assert!(size_of::<isize>() == 8, "the datatypes assume 64-bit addresses and longs");

macro_rules! handles {
    ($($name:ident)+) => {$(
        /// A pointer to C, but only ever a constant or a key of a `Table`. Both fit an `int`.
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(pub usize);
    )+};
}

handles! {
    CommHandle WinHandle DatatypeHandle GroupHandle InfoHandle OpHandle RequestHandle
    ErrhandlerHandle FileHandle MessageHandle SessionHandle
}

/// What a predefined datatype is made of.
#[derive(Clone, Copy)]
pub enum Element {
    Scalar(Scalar),
    /// So many bytes, on which there is no arithmetic.
    Opaque(usize),
}

impl Element {
    const CHAR: Self = Self::Scalar(if c_char::MIN == 0 { Scalar::U8 } else { Scalar::I8 });
}

/// `MPI_Status`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub error: i32,
    /// The bytes received, in halves because the structure is aligned for `int` only.
    size: [u32; 2],
    is_cancelled: u32,
    unused: [u32; 2],
}

impl Status {
    /// That of a null request, a send or an access to a window.
    pub const EMPTY: Self = Self::new(MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    /// That of a receive from `MPI_PROC_NULL`.
    pub const NOBODY: Self = Self::new(MPI_PROC_NULL, MPI_ANY_TAG, 0);

    pub const fn new(source: i32, tag: i32, size: usize) -> Self {
        let size = [size as u32, (size >> 32) as u32];
        Self { source, tag, error: MPI_SUCCESS, size, is_cancelled: 0, unused: [0; 2] }
    }

    pub const fn with_size(self, size: usize) -> Self {
        Self { size: Self::new(0, 0, size).size, ..self }
    }

    pub const fn cancelled(self, is_cancelled: bool) -> Self {
        Self { is_cancelled: is_cancelled as u32, ..self }
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled != 0
    }

    pub fn size(&self) -> usize {
        self.size[0] as usize | (self.size[1] as usize) << 32
    }
}

/// `MPI_User_function`, with a length of type `Count`.
pub type UserFunction<Count> =
    unsafe extern "C" fn(*mut c_void, *mut c_void, *mut Count, *mut DatatypeHandle);

/// The error handler of a communicator or a window.
pub type ErrhandlerFunction = unsafe extern "C" fn(*mut usize, *mut i32, ...);

/// The copy callback of any kind of object.
pub type CopyFunction =
    unsafe extern "C" fn(usize, i32, *mut c_void, *mut c_void, *mut *mut c_void, *mut i32) -> i32;

/// The delete callback of any kind of object.
pub type DeleteFunction = unsafe extern "C" fn(usize, i32, *mut c_void, *mut c_void) -> i32;
