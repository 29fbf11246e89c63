//! One call of a collective, in any of its three manners.

use std::sync::Arc;

use farwin::raw::{self, Buffer, Datatype, Field, Schedule, Team};
use smallvec::SmallVec;

use super::layout::{Layout, Place};
use crate::abi::*;
use crate::arguments::{Address, Integer};
use crate::error::Result;
use crate::handler::Subject;
use crate::objects::comm::Held;
use crate::objects::request::Manner;

/// They last as long as the [`Call`] that made them, and the work that it starts.
pub type Parts = SmallVec<[Buffer<'static>; 4]>;

/// Nothing is sent or counted until every argument has passed, so a wrong one changes nothing.
pub struct Call<'a> {
    handle: CommHandle,
    pub comm: Held,
    manner: Manner<'a>,
    /// The datatypes of its buffers, since the program may free its own once the call has returned.
    kept: Vec<Arc<Datatype>>,
}

/// Where the root is, as a rank of the team.
#[derive(Clone, Copy)]
pub struct Root {
    pub rank: usize,
    pub is_here: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(handle: CommHandle, manner: Manner<'a>) -> Result<Self> {
        Ok(Self { handle, comm: handle.hold()?, manner, kept: Vec::new() })
    }

    #[inline]
    pub fn team(&self) -> &Team {
        self.comm.core.collective_team()
    }

    #[inline]
    pub fn is_inter(&self) -> bool {
        self.comm.core.remote().is_some()
    }

    #[inline]
    pub fn is_blocking(&self) -> bool {
        matches!(self.manner, Manner::Blocking)
    }

    /// `None` is for a rank that only [stands by](Self::stand_by).
    pub fn root(&self, root: i32) -> Result<Option<Root>> {
        let (me, mut ranks) = (self.team().rank(), self.team().correspondents());
        let (size, missing) = (ranks.len(), if self.is_inter() { "remote ranks" } else { "ranks" });
        let rank = match root {
            MPI_PROC_NULL if self.is_inter() => return Ok(None),
            MPI_ROOT if self.is_inter() => me,
            _ => ranks.nth(root.natural(MPI_ERR_ROOT, "root")?).ok_or_else(|| {
                error!(MPI_ERR_ROOT, "the root is {root}, but there are only {size} {missing}")
            })?,
        };
        Ok(Some(Root { rank, is_here: rank == me }))
    }

    /// `None` for `MPI_IN_PLACE`, which means nothing between two groups.
    #[inline]
    pub fn unless_in_place(&self, address: Address) -> Option<Address> {
        if self.is_inter() { Some(address) } else { address.unless_in_place() }
    }

    #[inline]
    pub fn buffer(
        &mut self,
        address: Address,
        count: i64,
        handle: DatatypeHandle,
    ) -> Result<Buffer<'static>> {
        let count = count.count("a count")?;
        let datatype = self.datatype(handle, count)?;
        self.part(address, 0, count, datatype)
    }

    /// The buffer of each of `ranks` ranks.
    pub fn parts(&mut self, address: Address, layout: &dyn Layout, ranks: usize) -> Result<Parts> {
        let (mut parts, mut last) = (Parts::with_capacity(ranks), None);
        layout.visit(ranks, &mut |Place { count, offset, handle }| {
            let datatype = match last {
                Some((known, datatype)) if known == handle && handle != MPI_DATATYPE_NULL => {
                    datatype
                }
                _ => last.insert((handle, self.datatype(handle, count)?)).1,
            };
            // An offset would hide what is wrong with these. Only bytes may count from `MPI_BOTTOM`.
            if address.unless_in_place().is_none() || offset.is_in_extents() {
                address
                    .section()
                    .map_or_else(|| address.buffer(count, datatype).map(drop), |_| Ok(()))?;
            }
            parts.push(self.part(address, offset.bytes(datatype)?, count, datatype)?);
            Ok(())
        })?;
        Ok(parts)
    }

    /// Runs, starts or sets up `steps`, which may use the buffers that this call has made.
    #[inline]
    pub fn run(self, steps: impl AsyncFn(Schedule<'_>) -> raw::Result<()> + 'static) -> Result {
        match self.manner {
            Manner::Blocking => Ok(self.team().run(|it| steps(it))?),
            Manner::Immediate(request) => self.start(steps).map(|it| request.set(it)),
            Manner::Persistent(info, request) => self.set_up(steps, info).map(|it| request.set(it)),
        }
    }

    pub fn stand_by(self) -> Result {
        self.run(async |it| it.stand_by().await)
    }

    #[inline(never)]
    fn start(
        self,
        steps: impl AsyncFn(Schedule<'_>) -> raw::Result<()> + 'static,
    ) -> Result<RequestHandle> {
        let Self { handle, comm, kept, .. } = self;
        // SAFETY: the program's promise, and the future owns all else that it uses.
        let started = unsafe {
            comm.core.collective_team().start(async move |it| {
                let _kept = kept;
                steps(it).await
            })
        };
        RequestHandle::new(Some(started), Subject::Comm(handle))
    }

    #[inline(never)]
    fn set_up(
        self,
        steps: impl AsyncFn(Schedule<'_>) -> raw::Result<()> + 'static,
        info: InfoHandle,
    ) -> Result<RequestHandle> {
        info.hints()?;
        let (persistent, subject) = (self.team().persistent(), Subject::Comm(self.handle));
        let work = Arc::new((steps, self.kept));
        RequestHandle::persistent(subject, move || {
            let work = work.clone();
            // SAFETY: as for a request that is started once. No two rounds overlap.
            let started = unsafe { persistent.start(async move |it| work.0(it).await) };
            RequestHandle::new(Some(started), subject)
        })
    }

    #[inline]
    fn datatype(&mut self, handle: DatatypeHandle, count: usize) -> Result<&'static Datatype> {
        let datatype = handle.committed_for(count)?;
        let lasts = self.is_blocking() || handle.predefined().is_some();
        Ok(if lasts { datatype } else { self.keep(datatype.clone()) })
    }

    #[inline]
    fn part(
        &mut self,
        address: Address,
        offset: isize,
        count: usize,
        datatype: &'static Datatype,
    ) -> Result<Buffer<'static>> {
        let Some(section) = address.section() else {
            // Once the others have started, it is too late to find that this overflows.
            datatype.size_of(count)?;
            return address.offset(offset).buffer(count, datatype);
        };
        let placed = Datatype::structure([Field { offset, count, datatype }])?;
        let datatype = self.keep(section.select(1, &placed)?);
        Ok(Buffer { address: address.pointer(), count: 1, datatype })
    }

    fn keep(&mut self, datatype: Datatype) -> &'static Datatype {
        let kept = Arc::new(datatype);
        // SAFETY: it never moves, and `kept` goes wherever the steps that use it go.
        let lasting = unsafe { &*Arc::as_ptr(&kept) };
        self.kept.push(kept);
        lasting
    }
}

/// Refuses buffers that surely share a byte. Those with gaps may interleave, so only their starts tell.
#[inline]
pub fn check_apart(sent: Buffer<'_>, received: Buffer<'_>) -> Result {
    let certain = |it: Buffer<'_>| {
        let start = it.address.wrapping_offset(it.datatype.true_bounds().start).addr();
        let size = it.count.saturating_mul(it.datatype.size());
        start..start.saturating_add(if it.block().is_some() { size } else { size.min(1) })
    };
    let (sent, received) = (certain(sent), certain(received));
    ensure!(
        sent.start.max(received.start) >= sent.end.min(received.end),
        MPI_ERR_BUFFER,
        "the data to send overlaps the buffer that receives; MPI_IN_PLACE is the way to use one"
    );
    Ok(())
}
