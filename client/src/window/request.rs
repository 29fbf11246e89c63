//! Accesses that own their buffer, and can be waited for one by one. None waits for its target.

use bytemuck::Pod;

use super::Epoch;
use crate::element::{Reducible, elements};
use crate::memory::{Memory, bytes};
use crate::raw::{Buffer, Completion, Op, Operation, Result};
use crate::request::{Owning, Request};

impl<T: Pod> Epoch<'_, T> {
    /// [`put`](Self::put) as a request.
    pub fn request_put(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: impl Into<Memory<T>>,
    ) -> Result<Request<T>> {
        let buffer = data.into();
        let origin = bytes(buffer.as_raw());
        let to = self.same_shape(rank, offset, origin)?;
        // SAFETY: the operation uses only the buffer.
        unsafe { self.submit(Operation::Put { origin, to, notifies: None }, buffer) }
    }

    /// [`get`](Self::get) as a request.
    pub fn request_get(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        into: impl Into<Memory<T>>,
    ) -> Result<Request<T>> {
        let buffer = into.into();
        let origin = bytes(buffer.as_raw());
        let from = self.same_shape(rank, offset, origin)?;
        // SAFETY: the operation uses only the buffer, and any bits are a `T`.
        unsafe { self.submit(Operation::Get { origin, from }, buffer) }
    }

    /// # Safety
    ///
    /// `operation` uses no memory but that of `buffer`.
    #[inline(always)]
    unsafe fn submit(&self, operation: Operation<'_>, buffer: Memory<T>) -> Result<Request<T>> {
        // SAFETY: the request keeps the buffer until it has ended.
        let raw = unsafe { self.window.submit(operation, Completion::Local) }?;
        Ok(Request(Owning::new(raw, buffer)))
    }
}

impl<T: Reducible> Epoch<'_, T> {
    /// [`accumulate`](Self::accumulate) as a request.
    pub fn request_accumulate(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: impl Into<Memory<T>>,
        op: Op,
    ) -> Result<Request<T>> {
        let buffer = data.into();
        let origin = elements(buffer.as_raw());
        let to = self.same_shape(rank, offset, origin)?;
        // SAFETY: the operation uses only the buffer.
        unsafe { self.submit(Operation::Accumulate { origin, result: None, to, op }, buffer) }
    }

    /// [`get_accumulate`](Self::get_accumulate) as a request, which gives `previous` back. `data` is
    /// copied into that, and sent from there.
    pub fn request_get_accumulate(
        &self,
        rank: impl Into<Option<usize>>,
        offset: usize,
        data: &[T],
        previous: impl Into<Memory<T>>,
        op: Op,
    ) -> Result<Request<T>> {
        let mut buffer = previous.into();
        let rank = rank.into();
        if rank.is_some() {
            buffer.iter_mut().zip(data).for_each(|(slot, operand)| *slot = *operand);
        }
        let result = elements(buffer.as_raw());
        let to = self.same_shape(rank, offset, result)?;
        let origin = Buffer { count: data.len(), ..result };
        // SAFETY: the operation uses only the buffer, since an operand that is longer is refused. Each
        // element is sent before what it replaces is fetched.
        unsafe {
            self.submit(Operation::Accumulate { origin, result: Some(result), to, op }, buffer)
        }
    }
}
