//! Communicators and their collectives.

use std::fmt;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use farwin_core::attribute::{Attributes, ObjectKind};
use farwin_core::communicator::Communicator as Untyped;
use farwin_core::reduce::{Op, Reduction};
use farwin_core::{Result, ensure, error};

use crate::attribute::sealed::HasAttributes;
use crate::job::Membership;
use crate::{Group, Object, Reducible, Refused};

/// A group of ranks that make windows and collective calls together, apart from all other traffic.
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

    pub(crate) fn untyped(&self) -> &Untyped {
        &self.untyped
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

    /// Returns once every rank has called it. It completes no access to a window.
    pub fn barrier(&self) -> Result<()> {
        self.untyped.team().barrier()
    }

    /// Copies the `data` of `root` into every rank's. Collective.
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        self.untyped.team().broadcast(cast_slice_mut(data), root)
    }

    /// Every rank's `mine`, end to end in rank order. Collective, with one length on all ranks.
    pub fn all_gather<T: Pod>(&self, mine: &[T]) -> Result<Vec<T>> {
        let len = mine.len().saturating_mul(self.size());
        let mut all = bytemuck::allocation::try_zeroed_vec(len)
            .map_err(|()| error!(NoMem, "cannot allocate the {len} elements of an all-gather"))?;
        self.untyped.team().all_gather(cast_slice(mine), cast_slice_mut(&mut all))?;
        Ok(all)
    }

    /// Replaces each element with its combination over all ranks, which all get to the same bit.
    /// Collective.
    pub fn all_reduce<T: Reducible>(&self, data: &mut [T], op: Op) -> Result<()> {
        ensure!(
            !matches!(op, Op::Replace | Op::NoOp),
            Op,
            "the operation {op:?} is only for windows"
        );
        let reduction = Reduction::new(op, T::SCALAR)?;
        let combine = |lower: &[u8], higher: &mut [u8]| reduction.combine(higher, lower);
        self.untyped.team().all_reduce(cast_slice_mut(data), combine)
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
