//! Put and get.

use bytemuck::Pod;

use super::Epoch;
use crate::datatype::Datatype;
use crate::memory::bytes;
use crate::raw::{Buffer, Location, Operation, Result};

impl<'env, T: Pod> Epoch<'env, T> {
    /// Starts to copy `data` to the elements of `rank` from `offset` on.
    #[inline]
    pub fn put(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: &'env [T],
    ) -> Result<()> {
        // SAFETY: the epoch completes its accesses before `'env` ends.
        unsafe { self.window.issue(self.copy_to(rank, offset, data, None)?) }
    }

    /// Starts to fill `into` with the elements of `rank` from `offset` on.
    #[inline]
    pub fn get(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        into: &'env mut [T],
    ) -> Result<()> {
        // SAFETY: the epoch completes its accesses before `'env` ends, and any bits are a `T`.
        unsafe { self.window.issue(self.copy_from(rank, offset, into)?) }
    }

    /// As [`put`](Self::put), but `data` is free on return. It may not have arrived yet.
    #[inline]
    pub fn write(&self, rank: impl Into<Option<usize>>, offset: usize, data: &[T]) -> Result<()> {
        // SAFETY: the slice is borrowed for the call.
        unsafe { self.window.perform(self.copy_to(rank, offset, data, None)?) }
    }

    /// As [`get`](Self::get), but `into` is filled on return.
    #[inline]
    pub fn read(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        into: &mut [T],
    ) -> Result<()> {
        // SAFETY: the slice is borrowed for the call, and any bits are a `T`.
        unsafe { self.window.perform(self.copy_from(rank, offset, into)?) }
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
        let (origin, to) = (origin.over(data)?, self.pattern(rank, offset, target)?);
        // SAFETY: the pattern lies in `data`, and the epoch completes before `'env` ends.
        unsafe { self.window.issue(Operation::Put { origin, to, notifies: None }) }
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
        let (origin, from) = (origin.over(&raw mut *into)?, self.pattern(rank, offset, target)?);
        // SAFETY: the pattern lies in `into`, and the epoch completes before `'env` ends.
        unsafe { self.window.issue(Operation::Get { origin, from }) }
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
        // SAFETY: the epoch completes its accesses before `'env` ends.
        unsafe { self.window.issue(self.copy_to(rank, offset, data, Some(counter))?) }
    }

    /// As [`put_notify`](Self::put_notify), but `data` is free on return.
    pub fn write_notify(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: &[T],
        counter: usize,
    ) -> Result<()> {
        // SAFETY: the slice is borrowed for the call.
        unsafe { self.window.perform(self.copy_to(rank, offset, data, Some(counter))?) }
    }

    #[inline(always)]
    fn copy_to(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: &[T],
        notifies: Option<usize>,
    ) -> Result<Operation<'static>> {
        let origin = bytes(data);
        Ok(Operation::Put { origin, to: self.same_shape(rank, offset, origin)?, notifies })
    }

    #[inline(always)]
    fn copy_from(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        into: *mut [T],
    ) -> Result<Operation<'static>> {
        let origin = bytes(into);
        Ok(Operation::Get { origin, from: self.same_shape(rank, offset, origin)? })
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
}
