//! Window memory that this process can load and store.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use farwin_core::window::Segment as Untyped;
use farwin_core::{Result, ensure};

/// One rank's part of a window, mapped into this process.
///
/// Other ranks may change it at any moment, so it is read and written by copies. A copy that
/// overlaps another rank's access may see part of it; epochs are what keeps the two apart.
///
/// ```compile_fail,E0505
/// # let job = farwin::init()?;
/// let window = farwin::Window::<u8>::allocate(job.world(), 1)?;
/// let segment = window.local();
/// drop(window);
/// segment.load(0)?;
/// # Ok::<(), farwin::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Segment<'a, T> {
    untyped: Untyped,
    window: PhantomData<&'a ()>,
    element: PhantomData<fn(T) -> T>,
}

/// Evaluates `$then` with `$cell` as the atomic at `$address`, if an atomic fits `$element` there.
macro_rules! with_atomic {
    ($element:ty, $address:expr, |$cell:ident| $then:expr) => {
        with_atomic!($element, $address, |$cell| $then, AtomicU8, AtomicU16, AtomicU32, AtomicU64)
    };
    ($element:ty, $address:expr, |$cell:ident| $then:expr, $($atomic:ty),+) => {$(
        if size_of::<$element>() == size_of::<$atomic>() && $address.cast::<$atomic>().is_aligned() {
            // SAFETY: the caller has checked that the element is in the segment, and it is aligned.
            let $cell = unsafe { <$atomic>::from_ptr($address.cast()) };
            $then;
        }
    )+};
}

impl<'a, T: Pod> Segment<'a, T> {
    /// # Safety
    ///
    /// The memory stays mapped and writable for `'a`, and no safe reference leads to it.
    pub(super) unsafe fn new(untyped: Untyped) -> Self {
        Self { untyped, window: PhantomData, element: PhantomData }
    }

    /// How many whole elements it has.
    pub fn len(&self) -> usize {
        self.size().checked_div(size_of::<T>()).unwrap_or(0)
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.untyped.memory.len
    }

    /// The bytes in a unit of offset, when it is reached through an epoch.
    pub fn disp_unit(&self) -> usize {
        self.untyped.disp_unit
    }

    /// Where it starts. It is aligned unless a rank of the window has another element type.
    pub fn as_ptr(&self) -> *mut T {
        self.untyped.memory.start.cast()
    }

    /// The element at `index`. An aligned element of 1, 2, 4 or 8 bytes is loaded atomically, so a
    /// thread may spin on it.
    #[inline]
    pub fn load(&self, index: usize) -> Result<T> {
        let address = self.address(index, 1)?;
        with_atomic!(T, address, |cell| return Ok(pod_read_unaligned(bytes_of(
            &cell.load(Acquire)
        ))));
        let mut value = [T::zeroed()];
        self.read(index, &mut value).map(|()| value[0])
    }

    /// Sets the element at `index`, atomically where [`load`](Self::load) is.
    #[inline]
    pub fn store(&self, index: usize, value: T) -> Result<()> {
        let address = self.address(index, 1)?;
        with_atomic!(T, address, |cell| {
            cell.store(pod_read_unaligned(bytes_of(&value)), Release);
            return Ok(());
        });
        self.write(index, &[value])
    }

    /// Fills `into` with the elements from `index` on.
    pub fn read(&self, index: usize, into: &mut [T]) -> Result<()> {
        self.copy_out(self.address(index, into.len())?, into);
        Ok(())
    }

    /// Copies `data` to the elements from `index` on.
    pub fn write(&self, index: usize, data: &[T]) -> Result<()> {
        let address = self.address(index, data.len())?;
        fence(Release);
        // SAFETY: the range is in the segment.
        unsafe { address.copy_from(data.as_ptr().cast(), size_of_val(data)) };
        Ok(())
    }

    /// A copy of all the elements.
    pub fn to_vec(&self) -> Vec<T> {
        let mut all = vec![T::zeroed(); self.len()];
        self.copy_out(self.untyped.memory.start, &mut all);
        all
    }

    /// The elements, without a copy.
    ///
    /// # Safety
    ///
    /// They are [aligned](Self::as_ptr), and no rank or thread writes them while the slice lives.
    pub unsafe fn as_slice(&self) -> &'a [T] {
        if self.is_empty() {
            &[]
        } else {
            // SAFETY: the caller's promise. Only an empty segment has a null pointer.
            unsafe { std::slice::from_raw_parts(self.as_ptr(), self.len()) }
        }
    }

    /// The elements, to change without a copy.
    ///
    /// # Safety
    ///
    /// They are [aligned](Self::as_ptr), and nothing else reaches them while the slice lives.
    pub unsafe fn as_mut_slice(self) -> &'a mut [T] {
        if self.is_empty() {
            &mut []
        } else {
            // SAFETY: as for `as_slice`.
            unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.len()) }
        }
    }

    /// `from` has as many elements of this segment as `into` takes.
    fn copy_out(&self, from: *const u8, into: &mut [T]) {
        // SAFETY: the range is in the segment, and any bits are valid elements.
        unsafe { from.copy_to(into.as_mut_ptr().cast(), size_of_val(into)) };
        fence(Acquire);
    }

    #[inline]
    fn address(&self, index: usize, count: usize) -> Result<*mut u8> {
        let len = self.len();
        ensure!(
            index <= len && count <= len - index,
            RmaRange,
            "{count} elements from index {index} are outside a segment of {len}"
        );
        Ok(self.as_ptr().wrapping_add(index).cast())
    }
}

impl<T: Pod> fmt::Debug for Segment<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segment").field("start", &self.as_ptr()).field("len", &self.len()).finish()
    }
}
