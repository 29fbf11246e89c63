//! Memory that a window or a request can own.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;
use farwin_engine::error;

use crate::raw::{self, AllocOptions, Block, Buffer, Hints, Result, Span};

/// Elements that stay where they are until this is dropped. It is used like a slice.
///
/// It comes from [`Job::alloc_mem`](crate::Job::alloc_mem), or from a `Vec`.
pub struct Memory<T: Pod> {
    elements: NonNull<[T]>,
    owner: Owner,
}

enum Owner {
    Pool { _block: Block },
    Heap,
    Program,
}

// SAFETY: this owns its elements as a `Box` does, and they are plain bits.
unsafe impl<T: Pod> Send for Memory<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Pod> Sync for Memory<T> {}

impl<T: Pod> Memory<T> {
    pub(crate) fn allocate(job: &raw::Job, len: usize, hints: &Hints) -> Result<Self> {
        let options = AllocOptions::from_hints(&AllocOptions::aligned_to(hints, align_of::<T>()));
        let block = job.allocate(size_of_many::<T>(len)?, options)?.map(Block::zeroed);
        let start = block.as_ref().and_then(|block| NonNull::new(block.span().start.cast()));
        Ok(Self {
            elements: NonNull::slice_from_raw_parts(start.unwrap_or(NonNull::dangling()), len),
            owner: block.map_or(Owner::Program, |_block| Owner::Pool { _block }),
        })
    }

    /// Memory that something else owns, such as a mapped file. Dropping the result frees nothing.
    ///
    /// # Safety
    ///
    /// The elements stay valid, aligned and writable, and no reference to them is used, until the
    /// result is dropped. If it goes to [`Window::create`](crate::Window::create), that is until
    /// [`Window::free`](crate::Window::free) has returned.
    pub unsafe fn from_raw(elements: NonNull<[T]>) -> Self {
        Self { elements, owner: Owner::Program }
    }

    /// The elements, for a transfer to read or write while this is out of the program's reach.
    pub(crate) fn as_raw(&self) -> *mut [T] {
        self.elements.as_ptr()
    }

    pub(crate) fn span(&self) -> Span {
        Span { start: self.elements.as_ptr().cast(), len: self.elements.len() * size_of::<T>() }
    }
}

/// The bytes in `len` elements.
pub(crate) fn size_of_many<T>(len: usize) -> Result<usize> {
    let each = size_of::<T>();
    len.checked_mul(each).ok_or_else(|| {
        error!(NoMem, "cannot allocate {len} elements of {each} bytes: no machine has that much")
    })
}

impl<T: Pod> From<Vec<T>> for Memory<T> {
    fn from(elements: Vec<T>) -> Self {
        Self { elements: Box::leak(elements.into_boxed_slice()).into(), owner: Owner::Heap }
    }
}

impl<T: Pod> Deref for Memory<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: this owns the elements. Whatever lets others at them takes this away first.
        unsafe { self.elements.as_ref() }
    }
}

impl<T: Pod> DerefMut for Memory<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { self.elements.as_mut() }
    }
}

impl<T: Pod> Drop for Memory<T> {
    fn drop(&mut self) {
        if matches!(self.owner, Owner::Heap) {
            // SAFETY: the elements are the box that `from` leaked.
            drop(unsafe { Box::from_raw(self.elements.as_ptr()) });
        }
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Memory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}

#[inline]
pub(crate) fn bytes<T>(slice: *const [T]) -> Buffer<'static> {
    Buffer::bytes(slice.cast(), slice.len() * size_of::<T>())
}
