//! What C's pointers and integers become before an implementation sees them.

use std::cell::{Cell, OnceCell};
use std::ffi::{CStr, c_char, c_void};
use std::fmt::Display;

use farwin::raw::{Buffer, Datatype, Section};

use crate::abi::*;
use crate::error::{Error, Result};

/// No memory is mapped below this address.
const FIRST_PAGE: usize = 4096;

/// The type of an argument that is wider in a function's large-count form.
pub trait Integer: Copy + PartialEq + Display + TryFrom<i64> + 'static {
    /// In which of its arrays `MPI_Type_get_contents` gives this type.
    const ARRAY: usize;

    fn wide(self) -> i64;

    /// Not negative, or else an error of `class`.
    #[inline(always)]
    fn natural(self, class: i32, name: &str) -> Result<usize> {
        usize::try_from(self.wide()).map_err(|_| negative(class, name, self.wide()))
    }

    #[inline(always)]
    fn count(self, name: &str) -> Result<usize> {
        self.natural(MPI_ERR_COUNT, name)
    }

    /// `value`, or `MPI_UNDEFINED` if it does not fit.
    fn or_undefined(value: usize) -> Self;

    fn exactly(value: i64, name: &str) -> Result<Self> {
        Self::try_from(value).map_err(|_| {
            error!(MPI_ERR_VALUE_TOO_LARGE, "{name} is {value}, which needs the call's _c form")
        })
    }
}

macro_rules! integers {
    ($($type:ty = $array:expr),+) => {$(
        impl Integer for $type {
            const ARRAY: usize = $array;

            #[inline(always)]
            fn wide(self) -> i64 {
                self as i64
            }

            fn or_undefined(value: usize) -> Self {
                value.try_into().unwrap_or(MPI_UNDEFINED as Self)
            }
        }
    )+};
}

integers!(i32 = 0, isize = 1, i64 = 2);

#[cold]
fn negative(class: i32, name: &str, value: i64) -> Error {
    Error::new(class, format!("{name} is {value}, but must not be negative"))
}

/// A rank, or `None` for `MPI_PROC_NULL`.
#[inline(always)]
pub fn rank_or_nobody(rank: i32, name: &str) -> Result<Option<usize>> {
    if rank == MPI_PROC_NULL { Ok(None) } else { rank.natural(MPI_ERR_RANK, name).map(Some) }
}

/// One value of the program's. It is a cell because two arguments may be the same variable.
///
/// # Safety
///
/// The program's promise.
#[inline(always)]
pub unsafe fn cell<'a, T>(pointer: *mut T, name: &str) -> Result<&'a Cell<T>> {
    check_pointer(pointer, name)?;
    // SAFETY: the caller's promise, and a cell has the layout of its value.
    Ok(unsafe { &*pointer.cast() })
}

/// A status that may be ignored.
///
/// # Safety
///
/// The program's promise.
#[inline(always)]
pub unsafe fn optional_cell<'a, T>(pointer: *mut T) -> Option<&'a Cell<T>> {
    // SAFETY: the caller's promise, and a cell has the layout of its value.
    is_plausible(pointer).then(|| unsafe { &*pointer.cast() })
}

/// # Safety
///
/// The program's promise.
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a [u8]> {
    check_pointer(pointer, name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

#[inline(always)]
fn is_plausible<T>(pointer: *const T) -> bool {
    pointer.addr() >= FIRST_PAGE && pointer.is_aligned()
}

#[inline(always)]
fn check_pointer<T>(pointer: *const T, name: &str) -> Result {
    #[cold]
    fn refuse(address: usize, name: &str) -> Error {
        match address {
            0 => error!(MPI_ERR_ARG, "{name} is a null pointer"),
            _ => error!(MPI_ERR_ARG, "{name} is {address:#x}, which is not a valid pointer"),
        }
    }
    if is_plausible(pointer) { Ok(()) } else { Err(refuse(pointer.addr(), name)) }
}

/// Room for a string.
pub struct TextOut(*mut u8);

impl TextOut {
    /// # Safety
    ///
    /// The program's promise.
    pub unsafe fn new(pointer: *mut c_char, name: &str) -> Result<Self> {
        check_pointer(pointer, name).map(|()| Self(pointer.cast()))
    }

    /// Writes as much of `text` as fits in `room` bytes with its terminator, and gives its length.
    pub fn write(self, text: impl AsRef<[u8]>, room: i32) -> i32 {
        let Ok(most) = usize::try_from(room.saturating_sub(1)) else { return 0 };
        let text = &text.as_ref()[..text.as_ref().len().min(most)];
        // SAFETY: the program's promise covers the room that MPI requires for this argument.
        unsafe {
            self.0.copy_from(text.as_ptr(), text.len());
            self.0.add(text.len()).write(0);
        }
        text.len() as i32
    }
}

/// An array whose length other arguments give.
#[derive(Clone, Copy)]
pub struct Array<T> {
    pointer: *mut T,
    pub name: &'static str,
}

impl<T: Copy> Array<T> {
    /// # Safety
    ///
    /// The program's promise.
    pub unsafe fn new(pointer: *mut T, name: &'static str) -> Self {
        Self { pointer, name }
    }

    /// To compare with the constants that may stand for an array.
    pub fn address(self) -> usize {
        self.pointer.addr()
    }

    /// An empty array may be at any address.
    pub fn cells<'a>(self, len: usize) -> Result<&'a [Cell<T>]> {
        if len == 0 {
            return Ok(&[]);
        }
        check_pointer(self.pointer, self.name)?;
        let fits = len <= isize::MAX as usize / size_of::<T>();
        ensure!(fits, MPI_ERR_COUNT, "{len} elements of {} exceed the address space", self.name);
        // SAFETY: the program's promise, and a cell has the layout of its value.
        Ok(unsafe { std::slice::from_raw_parts(self.pointer.cast(), len) })
    }

    /// For an input that the call is done with before it writes any output.
    pub fn values<'a>(self, len: usize) -> Result<&'a [T]> {
        let cells = self.cells(len)?;
        // SAFETY: a cell has the layout of its value, and the program changes no input during a call.
        Ok(unsafe { std::slice::from_raw_parts(cells.as_ptr().cast(), len) })
    }

    pub fn read(self, len: usize) -> Result<Vec<T>> {
        Ok(self.cells(len)?.iter().map(Cell::get).collect())
    }

    pub fn write(self, values: &[T]) -> Result {
        self.cells(values.len())?.iter().zip(values).for_each(|(cell, value)| cell.set(*value));
        Ok(())
    }
}

/// The address of data of any type. It may be `MPI_BOTTOM` or `MPI_IN_PLACE`.
#[derive(Clone, Copy)]
pub struct Address {
    first: *mut u8,
    gaps: Option<&'static Gaps>,
}

/// Where the rest of a Fortran array section lies, counted from its first element.
pub struct Gaps {
    pub section: Section,
    /// The part that the call transfers. A call has one count and one datatype for each buffer.
    pub selection: OnceCell<Datatype>,
}

impl Address {
    /// # Safety
    ///
    /// The program's promise.
    #[inline(always)]
    pub unsafe fn new(pointer: *mut c_void) -> Self {
        Self { first: pointer.cast(), gaps: None }
    }

    /// # Safety
    ///
    /// The program's promise, and neither this nor a buffer from it outlives `gaps`.
    #[inline(always)]
    pub unsafe fn with_gaps(pointer: *mut c_void, gaps: Option<&Gaps>) -> Self {
        // SAFETY: the caller's promise.
        Self { first: pointer.cast(), gaps: gaps.map(|gaps| unsafe { &*std::ptr::from_ref(gaps) }) }
    }

    /// That of the first element.
    #[inline(always)]
    pub fn pointer(self) -> *mut u8 {
        self.first
    }

    /// The pointer, unless there are gaps or it is one of the constants that stand for a buffer.
    #[inline(always)]
    pub fn ordinary(self) -> Option<*mut u8> {
        (self.first.addr() >= FIRST_PAGE && self.gaps.is_none()).then_some(self.first)
    }

    /// The pointer, for an argument that must be `len` bytes in one block.
    #[inline(always)]
    pub fn block(self, len: usize, name: &str) -> Result<*mut u8> {
        match self.gaps.map(|gaps| gaps.section.block()) {
            Some(block) if block < len => Err(error!(
                MPI_ERR_BUFFER,
                "{name} must be {len} contiguous bytes, but is an array section with a gap after {block}"
            )),
            _ => Ok(self.first),
        }
    }

    /// The array section, if it has gaps.
    pub fn section(self) -> Option<&'static Section> {
        self.gaps.map(|gaps| &gaps.section)
    }

    pub fn unless_in_place(self) -> Option<Self> {
        (self.first.addr() != MPI_IN_PLACE).then_some(self)
    }

    /// So many bytes further on, in a blocking call, whose buffers have no gaps.
    pub fn offset(self, bytes: isize) -> Self {
        Self { first: self.first.wrapping_offset(bytes), ..self }
    }

    /// `count` copies of `datatype` from here.
    #[inline(always)]
    pub fn buffer(self, count: usize, datatype: &Datatype) -> Result<Buffer<'_>> {
        if let Some(gaps) = self.gaps {
            return Ok(Buffer {
                address: self.first,
                count: 1,
                datatype: gaps.select(count, datatype)?,
            });
        }
        if self.first.addr() < FIRST_PAGE {
            self.check_low(count, datatype)?;
        }
        Ok(Buffer { address: self.first, count, datatype })
    }

    /// As [`buffer`](Self::buffer), for a transfer that moves nothing if it has no rank.
    #[inline(always)]
    pub fn buffer_for(
        self,
        rank: Option<usize>,
        count: usize,
        datatype: &Datatype,
    ) -> Result<Buffer<'_>> {
        self.buffer(if rank.is_some() { count } else { 0 }, datatype)
    }

    #[cold]
    fn check_low(self, count: usize, datatype: &Datatype) -> Result {
        let (address, size) = (self.first.addr(), datatype.size_of(count)?);
        let is_absolute = datatype.true_bounds().start >= FIRST_PAGE as isize;
        match address {
            _ if size == 0 || is_absolute => Ok(()),
            MPI_IN_PLACE => Err(error!(MPI_ERR_BUFFER, "this buffer cannot be MPI_IN_PLACE")),
            _ => Err(error!(MPI_ERR_BUFFER, "the buffer for {size} bytes is at address {address}")),
        }
    }
}

impl Gaps {
    #[cold]
    fn select(&self, count: usize, datatype: &Datatype) -> Result<&Datatype> {
        let selection = self.section.select(count, datatype)?;
        Ok(self.selection.get_or_init(|| selection))
    }
}

/// A buffer that outlasts its call, and so the program's handle to its datatype.
pub struct KeptBuffer {
    address: *mut u8,
    count: usize,
    datatype: Datatype,
}

impl KeptBuffer {
    pub fn new(Buffer { address, count, datatype }: Buffer<'_>) -> Self {
        Self { address, count, datatype: datatype.clone() }
    }

    pub fn get(&self) -> Buffer<'_> {
        Buffer { address: self.address, count: self.count, datatype: &self.datatype }
    }
}
