//! Communicators: making them, and arranging their ranks.

mod collective;
mod message;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use farwin_engine::error;
pub use message::{Receive, Status};

use crate::attribute::Object;
use crate::attribute::sealed::HasAttributes;
use crate::group::Group;
use crate::membership::Membership;
use crate::raw::attribute::{Attributes, ObjectKind};
use crate::raw::{self, Adjacency, Communicator as Untyped, Graph, Grid, Result, Topology};
use crate::refused::Refused;

/// A group of ranks that make windows, exchange messages and make collective calls together, apart from all other traffic.
///
/// Collective calls on one communicator must not overlap, so threads need one each.
pub struct Communicator {
    untyped: Untyped,
    attributes: Attributes,
    pub(crate) membership: Arc<Membership>,
}

impl Communicator {
    pub(crate) fn new(untyped: Untyped, membership: &Arc<Membership>) -> Self {
        Self { untyped, attributes: Attributes::new(Self::KIND), membership: membership.clone() }
    }

    /// The communicator beneath.
    pub fn as_raw(&self) -> &Untyped {
        &self.untyped
    }

    /// This rank's end of its connection to the coordinator, if the job has one.
    pub fn control_address(&self) -> Option<IpAddr> {
        self.raw_job().control_address()
    }

    pub(crate) fn raw_job(&self) -> &raw::Job {
        &self.membership.0
    }

    /// This process's number here, from 0.
    pub fn rank(&self) -> usize {
        self.untyped.team().rank()
    }

    /// How many ranks it has.
    pub fn size(&self) -> usize {
        self.untyped.team().group().size()
    }

    /// Its ranks.
    pub fn group(&self) -> Group {
        Group(self.untyped.team().group().clone())
    }

    /// The same ranks as another communicator, with the attributes that the copy callbacks give it.
    /// Collective.
    pub fn duplicate(&self) -> Result<Self> {
        let duplicate = self.derived(self.untyped.duplicate()?);
        self.attributes.copy_into(self, &duplicate.attributes)?;
        Ok(duplicate)
    }

    /// A communicator of the ranks that give the same `color`, ordered by `key` and then as they
    /// are here. Collective. A rank that gives no color gets none.
    pub fn split(&self, color: Option<u64>, key: i64) -> Result<Option<Self>> {
        Ok(self.untyped.split(color, key)?.map(|untyped| self.derived(untyped)))
    }

    /// A communicator of the ranks that can share memory with this one. Collective.
    pub fn split_by_host(&self) -> Result<Self> {
        let host = self.split(Some(self.untyped.host_color()), 0)?;
        host.ok_or_else(|| error!(Other, "the split left this rank out of its own host"))
    }

    /// A communicator of `group`. Only its members need call this; others get none.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        Ok(self.untyped.create(&group.0, 0)?.map(|untyped| self.derived(untyped)))
    }

    /// A communicator of the first ranks, arranged as `grid`. Collective. A rank that is left over gets
    /// none.
    ///
    /// ```
    /// use farwin::Grid;
    ///
    /// let job = farwin::init()?;
    /// let mut extents = [0, 0];
    /// Grid::balance(job.size() as u32, &mut extents)?;
    /// let torus = Grid::new(extents.map(|extent| (extent, true)))?;
    /// let (left, right) = torus.shift(job.rank(), 1, 1)?;
    /// let ranks = job.world().with_grid(torus)?.unwrap();
    /// let mut heard = [usize::MAX];
    /// ranks.send_receive((&[job.rank()], right.unwrap(), 0), (&mut heard, left, Some(0)))?;
    /// assert_eq!(Some(heard[0]), left);
    /// # Ok::<(), farwin::Error>(())
    /// ```
    pub fn with_grid(&self, grid: Grid) -> Result<Option<Self>> {
        Ok(self.untyped.with_grid(grid)?.map(|untyped| self.derived(untyped)))
    }

    /// A communicator of the ranks of its grid that differ from this one only in the dimensions that are
    /// `kept`. Collective.
    pub fn subgrid(&self, kept: &[bool]) -> Result<Self> {
        Ok(self.derived(self.untyped.subgrid(kept)?))
    }

    /// A communicator of the first ranks, as the nodes of a `graph` that each knows whole. Collective. A
    /// rank that is left over gets none.
    pub fn with_adjacency(&self, graph: Adjacency) -> Result<Option<Self>> {
        Ok(self.untyped.with_adjacency(graph)?.map(|untyped| self.derived(untyped)))
    }

    /// A communicator of the same ranks, in which this one has the edges `graph`. Collective.
    pub fn with_graph(&self, graph: Graph) -> Result<Self> {
        Ok(self.derived(self.untyped.with_graph(Ok(graph))?))
    }

    /// How its ranks are arranged, if they are.
    pub fn topology(&self) -> Option<&Topology> {
        self.untyped.topology()
    }

    /// A communicator of the ranks that are left, in their order here. Collective among those, and
    /// all get the same one. A rank that has finished is left out too.
    ///
    /// Collectives and new windows fail once a member is gone. This is the way to go on. A
    /// member that still waits for some other call of this rank gets an error, so that it comes too.
    pub fn survivors(&self) -> Result<Self> {
        Ok(self.derived(self.untyped.survivors()?))
    }

    /// As dropping it, but stops at a delete callback that fails.
    pub fn free(self) -> Result<(), Refused<Self>> {
        Refused::unless(self, |this| this.attributes.clear(this)).map(drop)
    }

    fn derived(&self, untyped: Untyped) -> Self {
        Self::new(untyped, &self.membership)
    }
}

impl Object for Communicator {}

impl HasAttributes for Communicator {
    const KIND: ObjectKind = ObjectKind::Communicator;

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        self.attributes.discard(self);
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Communicator");
        fields.field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}
