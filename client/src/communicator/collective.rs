//! The collectives.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use farwin_engine::{ensure, error};

use super::Communicator;
use crate::element::{Reducible, elements};
use crate::memory::{Memory, bytes};
use crate::raw::{Buffer, Combiner, Fold, Op, Reduction, Result, Schedule};
use crate::request::{Owning, Request};

/// Every rank makes each of these calls, in the same order. Where a call has `parts`, there is one for
/// each rank, of the length that the rank itself brings or expects.
impl Communicator {
    /// Returns once every rank has called it. It completes no access to a window.
    pub fn barrier(&self) -> Result<()> {
        self.untyped.team().run(Schedule::barrier)
    }

    /// Copies the `data` of `root` into every rank's.
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        self.untyped.team().broadcast(cast_slice_mut(data), root)
    }

    /// Copies each rank's `mine` into its part on `root`. The other ranks have no parts.
    pub fn gather<T: Pod>(&self, mine: &[T], parts: &mut [&mut [T]], root: usize) -> Result<()> {
        let parts = sinks(parts);
        // SAFETY: the slices are borrowed for the call, and any bits are a `T`.
        self.untyped.team().run(|it| unsafe { it.gather(Some(bytes(mine)), &parts, root) })
    }

    /// Copies each part on `root` into its rank's `mine`. The other ranks have no parts.
    pub fn scatter<T: Pod>(&self, parts: &[&[T]], mine: &mut [T], root: usize) -> Result<()> {
        let (parts, mine) = (sources(parts), bytes(&raw mut *mine));
        // SAFETY: the slices are borrowed for the call, and any bits are a `T`.
        self.untyped.team().run(|it| unsafe { it.scatter(&parts, Some(mine), root) })
    }

    /// Every rank's `mine`, end to end in rank order. It has one length on all ranks.
    pub fn all_gather<T: Pod>(&self, mine: &[T]) -> Result<Vec<T>> {
        let len = mine.len().saturating_mul(self.size());
        let mut all = bytemuck::allocation::try_zeroed_vec(len)
            .map_err(|()| error!(NoMem, "cannot allocate the {len} elements of an all-gather"))?;
        self.untyped.team().all_gather(cast_slice(mine), cast_slice_mut(&mut all))?;
        Ok(all)
    }

    /// Copies each rank's `mine` into its part on every rank.
    pub fn all_gather_into<T: Pod>(&self, mine: &[T], parts: &mut [&mut [T]]) -> Result<()> {
        let parts = sinks(parts);
        // SAFETY: the slices are borrowed for the call, and any bits are a `T`.
        self.untyped.team().run(|it| unsafe { it.all_gather(Some(bytes(mine)), &parts) })
    }

    /// Copies each `outgoing` part to its rank, as the `incoming` part that is there for this one.
    pub fn all_to_all<T: Pod>(&self, outgoing: &[&[T]], incoming: &mut [&mut [T]]) -> Result<()> {
        let (outgoing, incoming) = (sources(outgoing), sinks(incoming));
        // SAFETY: the slices are borrowed for the call, and any bits are a `T`.
        self.untyped.team().run(|it| unsafe { it.all_to_all(Some(&outgoing), &incoming) })
    }

    /// Copies each `outgoing` part to its neighbour in the [topology](Self::topology), and fills each
    /// `incoming` part from its own. On a grid they are the ranks before and after this one along each
    /// dimension in turn, and a part beyond an edge is left alone.
    pub fn neighbour_all_to_all<T: Pod>(
        &self,
        outgoing: &[&[T]],
        incoming: &mut [&mut [T]],
    ) -> Result<()> {
        let (neighbours, outgoing, incoming) =
            (self.untyped.neighbours()?, sources(outgoing), sinks(incoming));
        // SAFETY: the slices are borrowed for the call, and any bits are a `T`.
        self.untyped
            .team()
            .run(|it| unsafe { it.neighbour_all_to_all(neighbours, &outgoing, &incoming) })
    }

    /// Replaces each element on `root` with its combination over all ranks.
    pub fn reduce<T: Reducible>(&self, data: &mut [T], op: Op, root: usize) -> Result<()> {
        self.fold(Fold::Reduce { root }, data, op, self.rank() == root)
    }

    /// Replaces each element with its combination over all ranks, which all get to the same bit.
    pub fn all_reduce<T: Reducible>(&self, data: &mut [T], op: Op) -> Result<()> {
        self.fold(Fold::AllReduce, data, op, true)
    }

    /// Fills `mine` with the combination of every rank's part for this one.
    pub fn reduce_scatter<T: Reducible>(
        &self,
        parts: &[&[T]],
        mine: &mut [T],
        op: Op,
    ) -> Result<()> {
        let (parts, mine) = (sources(parts), bytes(&raw mut *mine));
        let combiner = Combiner { unit: size_of::<T>(), combine: combiner::<T>(op)? };
        // SAFETY: the slices are borrowed for the call.
        self.untyped.team().run(|it| unsafe { it.reduce_scatter(&parts, mine, combiner) })
    }

    /// Replaces each element with its combination over the ranks up to and including this one.
    pub fn scan<T: Reducible>(&self, data: &mut [T], op: Op) -> Result<()> {
        self.fold(Fold::Scan, data, op, true)
    }

    /// As [`scan`](Self::scan), over the ranks before this one. The data of rank 0 stays as it is.
    pub fn exclusive_scan<T: Reducible>(&self, data: &mut [T], op: Op) -> Result<()> {
        self.fold(Fold::ExclusiveScan, data, op, true)
    }

    fn fold<T: Reducible>(
        &self,
        fold: Fold,
        data: &mut [T],
        op: Op,
        has_result: bool,
    ) -> Result<()> {
        let (data, combine) = (elements(&raw mut *data), combiner::<T>(op)?);
        // SAFETY: the slice is borrowed for the call.
        self.untyped
            .team()
            .run(|it| unsafe { it.fold(fold, data, has_result.then_some(data), combine) })
    }
}

/// These do not wait, and go on with no further call. Several may be under way at once. A request does
/// not match the blocking form on another rank.
///
/// ```
/// let job = farwin::init()?;
/// let summing = job.world().request_all_reduce(vec![1u32], farwin::Op::Sum)?;
/// // Other work goes here.
/// assert_eq!(*summing.wait()?, [job.size() as u32]);
/// # Ok::<(), farwin::Error>(())
/// ```
impl Communicator {
    /// [`barrier`](Self::barrier) as a request, whose buffer is empty.
    pub fn request_barrier(&self) -> Request<u8> {
        // SAFETY: it borrows nothing.
        let raw = unsafe { self.untyped.team().start(Schedule::barrier) };
        Request(Owning::new(raw, Vec::new().into()))
    }

    /// [`broadcast`](Self::broadcast) as a request.
    pub fn request_broadcast<T: Pod>(&self, data: impl Into<Memory<T>>, root: usize) -> Request<T> {
        let buffer = data.into();
        // SAFETY: the request keeps the buffer until it has ended, and any bits are a `T`.
        let raw =
            unsafe { self.untyped.team().start(|it| it.broadcast(bytes(buffer.as_raw()), root)) };
        Request(Owning::new(raw, buffer))
    }

    /// [`all_reduce`](Self::all_reduce) as a request.
    pub fn request_all_reduce<T: Reducible>(
        &self,
        data: impl Into<Memory<T>>,
        op: Op,
    ) -> Result<Request<T>> {
        let (buffer, combine) = (data.into(), combiner::<T>(op)?);
        let data = elements(buffer.as_raw());
        // SAFETY: the request keeps the buffer until it has ended.
        let raw = unsafe {
            self.untyped.team().start(|it| it.fold(Fold::AllReduce, data, Some(data), combine))
        };
        Ok(Request(Owning::new(raw, buffer)))
    }
}

fn combiner<T: Reducible>(op: Op) -> Result<impl FnMut(&[u8], &mut [u8])> {
    ensure!(!matches!(op, Op::Replace | Op::NoOp), Op, "the operation {op:?} is only for windows");
    let reduction = Reduction::new(op, T::SCALAR)?;
    Ok(move |lower: &[u8], higher: &mut [u8]| reduction.combine(higher, lower))
}

fn sources<T>(parts: &[&[T]]) -> Vec<Buffer<'static>> {
    parts.iter().map(|&part| bytes(part)).collect()
}

fn sinks<T>(parts: &mut [&mut [T]]) -> Vec<Buffer<'static>> {
    parts.iter_mut().map(|part| bytes(&raw mut **part)).collect()
}
