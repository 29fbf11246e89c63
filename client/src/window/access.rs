//! Put and get.

use bytemuck::Pod;
use farwin_core::Result;
use farwin_core::datatype::Buffer;
use farwin_core::window::Location;

use super::Epoch;
use crate::Datatype;

impl<'env, T: Pod> Epoch<'env, T> {
    /// Starts to copy `data` to the elements of `rank` from `offset` on.
    #[inline]
    pub fn put(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: &'env [T],
    ) -> Result<()> {
        let data = bytes(data);
        // SAFETY: the epoch completes its accesses before `'env` ends.
        unsafe { self.window.put(data, self.same_shape(rank, offset, data)?) }
    }

    /// Starts to fill `into` with the elements of `rank` from `offset` on.
    #[inline]
    pub fn get(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        into: &'env mut [T],
    ) -> Result<()> {
        let into = bytes(&raw mut *into);
        // SAFETY: the epoch completes its accesses before `'env` ends, and any bits are a `T`.
        unsafe { self.window.get(into, self.same_shape(rank, offset, into)?) }
    }

    /// As [`put`](Self::put), but `data` is free on return. It may not have arrived yet.
    #[inline]
    pub fn write(&self, rank: impl Into<Option<usize>>, offset: usize, data: &[T]) -> Result<()> {
        let data = bytes(data);
        let to = self.same_shape(rank, offset, data)?;
        // SAFETY: the access is complete before the borrow ends.
        self.completed(to.rank, unsafe { self.window.put(data, to) })
    }

    /// As [`get`](Self::get), but `into` is filled on return.
    #[inline]
    pub fn read(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        into: &mut [T],
    ) -> Result<()> {
        let into = bytes(&raw mut *into);
        let from = self.same_shape(rank, offset, into)?;
        // SAFETY: the access is complete before the borrow ends, and any bits are a `T`.
        self.completed(from.rank, unsafe { self.window.get(into, from) })
    }

    /// As [`put`](Self::put), from the pattern `origin` in `data` to the pattern `target` at
    /// `offset`.
    pub fn put_typed(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        target: &Datatype,
        data: &'env [T],
        origin: &Datatype,
    ) -> Result<()> {
        // SAFETY: the pattern lies in `data`, and the epoch completes before `'env` ends.
        unsafe { self.window.put(origin.over(data)?, self.pattern(rank, offset, target)?) }
    }

    /// As [`get`](Self::get), from the pattern `target` at `offset` to the pattern `origin` in
    /// `into`.
    pub fn get_typed(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        target: &Datatype,
        into: &'env mut [T],
        origin: &Datatype,
    ) -> Result<()> {
        // SAFETY: the pattern lies in `into`, and the epoch completes before `'env` ends.
        unsafe {
            self.window.get(origin.over(&raw mut *into)?, self.pattern(rank, offset, target)?)
        }
    }

    /// As [`put`](Self::put), and adds 1 to the target's `counter` once the data is in its memory.
    ///
    /// It needs no flush and takes one trip. The target needs no epoch: it calls
    /// [`wait_for_notifications`](crate::Window::wait_for_notifications).
    pub fn put_notify(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: &'env [T],
        counter: usize,
    ) -> Result<()> {
        let data = bytes(data);
        // SAFETY: the epoch completes its accesses before `'env` ends.
        unsafe { self.window.put_notify(data, self.same_shape(rank, offset, data)?, counter) }
    }

    /// As [`put_notify`](Self::put_notify), but `data` is free on return.
    pub fn write_notify(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: &[T],
        counter: usize,
    ) -> Result<()> {
        let data = bytes(data);
        let to = self.same_shape(rank, offset, data)?;
        // SAFETY: the access is complete before the borrow ends.
        self.completed(to.rank, unsafe { self.window.put_notify(data, to, counter) })
    }

    #[inline]
    pub(super) fn same_shape<'a>(
        &self,
        rank: impl Into<Option<usize>>,
        displacement: usize,
        Buffer { count, datatype, .. }: Buffer<'a>,
    ) -> Result<Location<'a>> {
        Ok(Location { rank: self.admit(rank)?, displacement, count, datatype })
    }

    pub(super) fn pattern<'a>(
        &self,
        rank: impl Into<Option<usize>>,
        displacement: usize,
        datatype: &'a Datatype,
    ) -> Result<Location<'a>> {
        Ok(Location {
            rank: self.admit(rank)?,
            displacement,
            count: 1,
            datatype: &datatype.untyped,
        })
    }

    /// Waits for the buffers of an access. One that failed to start has none in use.
    #[inline]
    pub(super) fn completed(&self, rank: Option<usize>, started: Result<()>) -> Result<()> {
        started?;
        rank.map_or(Ok(()), |rank| self.window.await_buffers(rank))
    }
}

#[inline]
pub(super) fn bytes<T>(slice: *const [T]) -> Buffer<'static> {
    Buffer::bytes(slice.cast(), slice.len() * size_of::<T>())
}
