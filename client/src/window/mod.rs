//! Typed windows: making one, asking it about itself, and freeing it.

mod access;
mod atomic;
mod attachment;
mod epoch;
mod request;
mod segment;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

pub use attachment::Attachment;
pub use epoch::{Epoch, Exposure};
pub use segment::Segment;

use crate::attribute::Object;
use crate::attribute::sealed::HasAttributes;
use crate::communicator::Communicator;
use crate::group::Group;
use crate::membership::Membership;
use crate::memory::{Memory, size_of_many};
use crate::raw::attribute::{Attributes, ObjectKind};
use crate::raw::{
    self, Afterwards, AllocOptions, Allocation, Backing, Flavor, Hints, Plan, Result,
    Window as Untyped,
};
use crate::refused::Refused;

/// Memory of each rank of a communicator, which all of them can reach.
///
/// Making a window is collective, and fails on every rank or on none. Each rank brings any number
/// of elements, and may have its own `T`. Offsets count in the *target's* elements.
///
/// Other ranks' memory is reached inside an epoch: [`fence`](Self::fence),
/// [`lock_shared`](Self::lock_shared), [`lock_exclusive`](Self::lock_exclusive),
/// [`lock_all`](Self::lock_all) or [`start`](Self::start). This rank's own is at
/// [`local`](Self::local).
///
/// Dropping a window never waits for other ranks. Its memory stays until all have dropped theirs.
pub struct Window<T: Pod> {
    untyped: Untyped,
    attributes: Arc<Attributes>,
    membership: Arc<Membership>,
    element: PhantomData<fn(T) -> T>,
}

/// The attributes that every window has, as they are on this rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Predefined {
    /// Where its memory starts. It is null in a dynamic window.
    pub base: *mut u8,
    /// The bytes of that memory.
    pub size: usize,
    /// The bytes in a unit of offset into it.
    pub disp_unit: usize,
    /// How the window was made.
    pub flavor: Flavor,
    /// How accesses relate to the owner's loads and stores.
    pub model: MemoryModel,
}

/// How accesses through a window relate to the owner's loads and stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryModel {
    /// They reach the same bytes: there is no second copy to keep in step.
    Unified,
}

impl<T: Pod> Window<T> {
    /// A window to which this rank brings `len` zeroed elements of fast memory.
    pub fn allocate(communicator: &Communicator, len: usize) -> Result<Self> {
        Self::allocate_with(communicator, len, &Hints::new())
    }

    /// As [`allocate`](Self::allocate), with the hints that `docs/windows.md` lists.
    pub fn allocate_with(communicator: &Communicator, len: usize, hints: &Hints) -> Result<Self> {
        Self::allocated(communicator, Flavor::Allocate, Backing::Allocated, len, hints)
    }

    /// As [`allocate_with`](Self::allocate_with), for ranks of one host. Each can load and store the
    /// memory of all, which it finds with [`shared_query`](Self::shared_query).
    ///
    /// Each rank's memory starts where the one before ends, unless all give the hint
    /// `alloc_shared_noncontig`.
    pub fn allocate_shared(communicator: &Communicator, len: usize, hints: &Hints) -> Result<Self> {
        Self::allocated(communicator, Flavor::Shared, Backing::Shared, len, hints)
    }

    /// A window to which this rank brings `memory`: a `Vec`, or better the result of
    /// [`alloc_mem`](crate::Job::alloc_mem). The window owns it from now on.
    ///
    /// ```compile_fail,E0382
    /// # use farwin::{Hints, Window};
    /// # let job = farwin::init()?;
    /// let mut cells = vec![0u8; 64];
    /// let window = Window::create(job.world(), cells, &Hints::new())?;
    /// cells[0] = 1;
    /// # Ok::<(), farwin::Error>(())
    /// ```
    pub fn create(
        communicator: &Communicator,
        memory: impl Into<Memory<T>>,
        hints: &Hints,
    ) -> Result<Self> {
        let memory = memory.into();
        let backing = Backing::Given(memory.span(), Box::new(memory));
        Self::new(
            communicator,
            Flavor::Create,
            Ok(Plan { backing, disp_unit: size_of::<T>(), hints }),
        )
    }

    /// A window with no memory until some is [attached](Self::attach). Its offsets are addresses.
    pub fn dynamic(communicator: &Communicator, hints: &Hints) -> Result<Self> {
        let plan = Plan { backing: Backing::Dynamic, disp_unit: 1, hints };
        Self::new(communicator, Flavor::Dynamic, Ok(plan))
    }

    /// This process's number in the window, from 0.
    pub fn rank(&self) -> usize {
        self.untyped.rank()
    }

    /// What tells it from every other window of the job, as in [`Error::window`](crate::Error::window).
    pub fn id(&self) -> farwin_engine::Context {
        self.untyped.id()
    }

    /// The window's ranks.
    pub fn group(&self) -> Group {
        Group(self.untyped.group().clone())
    }

    /// This rank's own memory.
    pub fn local(&self) -> Segment<'_, T> {
        // SAFETY: the window keeps its memory, and gives no safe reference to it.
        unsafe { Segment::new(self.untyped.own()) }
    }

    /// The memory of `rank`, or with `None` of the lowest rank that has some. Nothing is sent.
    ///
    /// It is empty where this process has no mapping of it. A shared window maps every rank's;
    /// others map the fast memory of ranks on this host.
    pub fn shared_query(&self, rank: impl Into<Option<usize>>) -> Result<Segment<'_, T>> {
        // SAFETY: the window keeps its mappings, and gives no safe reference to them.
        Ok(unsafe { Segment::new(self.untyped.shared_query(rank.into())?) })
    }

    /// The attributes that every window has. Nothing is sent.
    pub fn predefined(&self) -> Predefined {
        let own = self.untyped.own();
        Predefined {
            base: own.memory.start,
            size: own.memory.len,
            disp_unit: own.disp_unit,
            flavor: self.untyped.flavor(),
            model: MemoryModel::Unified,
        }
    }

    /// The hints in force, defaults included.
    pub fn hints(&self) -> Hints {
        self.untyped.hints()
    }

    /// Changes the hints that can change after creation, and ignores the rest.
    pub fn set_hints(&self, hints: &Hints) -> Result<()> {
        self.untyped.set_hints(hints)
    }

    /// Bounds each blocking call that this rank makes on the window, as the hint `farwin_timeout`
    /// does. Past it the call is a `Timeout` error that names whom it waited for.
    ///
    /// A rank that has not even answered is then taken for gone, since only that keeps a late
    /// answer away from the call's buffers. A fence that times out fails every later one.
    pub fn set_timeout(&self, timeout: impl Into<Option<Duration>>) {
        self.untyped.set_timeout(timeout.into());
    }

    /// The name that this rank gave the window. It starts empty.
    pub fn name(&self) -> String {
        self.untyped.name()
    }

    /// Names the window, on this rank.
    pub fn set_name(&self, name: &str) {
        self.untyped.set_name(name);
    }

    /// Orders this thread's loads and stores of window memory before those that follow.
    pub fn sync(&self) {
        self.untyped.sync();
    }

    /// How many [notified puts](Epoch::put_notify) have reached this rank's `counter`, from 0 to
    /// 63. Their data is in this rank's memory. It needs no epoch.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        self.untyped.notifications(counter)
    }

    /// Waits until [`notifications`](Self::notifications) has reached `count`, and gives it.
    ///
    /// It fails if `sender` finishes first or is gone; with `None`, if any rank is gone.
    pub fn wait_for_notifications(
        &self,
        counter: usize,
        count: u64,
        sender: impl Into<Option<usize>>,
    ) -> Result<u64> {
        self.untyped.await_notifications(counter, count, sender.into())
    }

    /// As dropping it, but returns only when every rank has done so or is gone, or when a rank that
    /// keeps the window waits for this one among the survivors. Collective. It stops at a delete
    /// callback that fails, and the window can then still be used.
    ///
    /// It also fails at the window's timeout, and if a rank was lost before it had freed the window
    /// and no call has said so yet. The window is then freed all the same: the one in the error is
    /// empty, and opens no epoch.
    ///
    /// A window cannot be freed inside an epoch:
    ///
    /// ```compile_fail,E0505
    /// # let job = farwin::init()?;
    /// # let window = farwin::Window::<u8>::allocate(job.world(), 1)?;
    /// window.fence(|_| Ok(window.free()?))?;
    /// # Ok::<(), farwin::Error>(())
    /// ```
    pub fn free(self) -> Result<(), Refused<Self>> {
        let prepare =
            |this: &Self| this.untyped.check_free().and_then(|()| this.attributes.clear(this));
        let mut this = Refused::unless(self, prepare)?;
        this.untyped.free(Afterwards::Kept).map_err(|error| Refused::new(error, this))
    }

    /// The window beneath, whose epochs are calls rather than scopes.
    ///
    /// # Safety
    ///
    /// No epoch that a closure is in may be ended through it.
    pub unsafe fn as_raw(&self) -> &Untyped {
        &self.untyped
    }

    pub(crate) fn raw_job(&self) -> &raw::Job {
        &self.membership.0
    }

    fn allocated(
        communicator: &Communicator,
        flavor: Flavor,
        backing: fn(Allocation) -> Backing,
        len: usize,
        hints: &Hints,
    ) -> Result<Self> {
        let hints = &AllocOptions::aligned_to(hints, align_of::<T>());
        let plan = size_of_many::<T>(len).map(|size| Plan {
            backing: backing(Allocation { size, zeroed: true }),
            disp_unit: size_of::<T>(),
            hints,
        });
        Self::new(communicator, flavor, plan)
    }

    fn new(communicator: &Communicator, flavor: Flavor, plan: Result<Plan<'_>>) -> Result<Self> {
        // SAFETY: memory that is given comes with its owner, which nothing else can reach.
        let untyped = unsafe { Untyped::new(communicator.as_raw(), flavor, plan) }?;
        let attributes = Arc::new(Attributes::new(Self::KIND));
        untyped.show_attributes(&attributes);
        Ok(Self {
            untyped,
            attributes,
            membership: communicator.membership.clone(),
            element: PhantomData,
        })
    }
}

impl<T: Pod> Object for Window<T> {}

impl<T: Pod> HasAttributes for Window<T> {
    const KIND: ObjectKind = ObjectKind::Window;

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl<T: Pod> Drop for Window<T> {
    fn drop(&mut self) {
        self.attributes.discard(self);
    }
}

impl<T: Pod> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Window");
        fields.field("name", &self.name()).field("rank", &self.rank());
        fields.field("predefined", &self.predefined()).finish_non_exhaustive()
    }
}
