//! Windows, untyped: the meaning that the Rust API and the MPI library share.
//!
//! Every call may come from any thread. A call that is refused at the origin changes nothing.

mod access;
mod accumulate;
mod accumulate_block;
mod completion;
mod create;
mod direct;
mod door;
mod epoch;
mod free;
mod nic;
mod notify;
mod reach;
mod request;
mod settings;
mod transfer;
mod visit;
mod whole;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use access::Access;
pub use access::Location;
pub use accumulate::Swap;
pub use completion::Ticket;
pub use create::{Allocation, Backing, Plan};
pub use direct::Direct;
pub use door::{Admission, Door};
pub use epoch::Assertions;
pub(crate) use epoch::Epochs;
use epoch::Seen;
pub(crate) use epoch::await_asked_lock;
pub use free::Afterwards;
pub(crate) use settings::{Layout, Promises};

use crate::attribute::Attributes;
use crate::communicator::Team;
pub use crate::control::{COUNTERS, LockKind};
use crate::control::{ControlRef, Fates};
use crate::directory::Flavor;
use crate::engine::{Engine, Link};
use crate::inspect::{Call, Meter, Profile, Subject};
use crate::memory::{Block, View};
use crate::protocol::{Attached, Exposed};
use crate::transport::{RemoteKey, Span};
use crate::{Error, Group, Hints, Peer, Result, ensure, error};

/// One rank's handle to a window.
///
/// Dropping it does not block on other ranks: its memory goes once all have dropped theirs.
pub struct Window {
    targets: Box<[Target]>,
    epochs: Arc<Epochs>,
    meter: Meter,
    fates: Fates,
    team: Team,
    flavor: Flavor,
    /// Whether every access is complete when its call returns.
    is_all_mapped: bool,
    /// Whether every lock is held when its call returns.
    locks_at_once: bool,
    /// Only a guest's can be, and it maps nothing, so only the paths to a transport look.
    is_read_only: bool,
    control: ControlRef,
    profile: Arc<Profile>,
    doors: Mutex<Vec<Arc<Door>>>,
    /// Why the ranks' fences are out of step, once they are.
    broken_fence: OnceLock<Error>,
    _control_block: Arc<Block>,
    _views: Vec<View>,
}

/// How this rank reaches one rank's part of the window.
struct Target {
    size: usize,
    disp_unit: usize,
    /// Its memory, in this process. Then `control` is there too.
    mapped: Option<Span>,
    control: Option<ControlRef>,
    /// Whether it is a neighbour whose program may take its memory back at any time.
    is_revocable: bool,
    peer: Peer,
    seen: Seen,
    /// Where its memory starts in its own process.
    address: usize,
    /// For the write and read of memory that is not mapped.
    region: Option<Box<Region>>,
    /// For atomics, where the NIC applies them.
    nic: Option<Box<Region>>,
}

struct Region {
    link: Link,
    key: RemoteKey,
}

/// One rank's memory, as this process can load and store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Empty if it is not mapped here.
    pub memory: Span,
    /// The bytes in a unit of displacement.
    pub disp_unit: usize,
}

impl Window {
    /// This rank's position in the window's group.
    #[inline]
    pub fn rank(&self) -> usize {
        self.team.rank
    }

    /// The ranks of the window.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.team.group
    }

    /// How it got its memory.
    #[inline]
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// This rank's own memory. A dynamic window's is empty, at address 0.
    #[inline]
    pub fn own(&self) -> Segment {
        self.targets[self.team.rank].segment()
    }

    /// The memory of `rank`, or of the lowest rank that has some. Nothing is sent.
    pub fn shared_query(&self, rank: Option<usize>) -> Result<Segment> {
        ensure!(
            self.flavor != Flavor::Dynamic,
            RmaFlavor,
            "a dynamic window has no segments to query"
        );
        let first_filled = || self.targets.iter().position(|target| target.size > 0);
        Ok(self.target(rank.or_else(first_filled).unwrap_or(0))?.segment())
    }

    /// The hints in force, defaults included.
    pub fn hints(&self) -> Hints {
        self.profile.promises.lock().describe(self.profile.layout)
    }

    /// Changes the hints that can change after creation, and ignores the rest.
    pub fn set_hints(&self, hints: &Hints) -> Result<()> {
        let mut promises = self.profile.promises.lock();
        *promises = promises.updated(hints)?;
        Ok(())
    }

    /// Bounds each blocking call of this rank on the window, as the hint `farwin_timeout` does.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        self.profile.promises.lock().timeout =
            timeout.map(|timeout| timeout.min(crate::time::LONGEST));
    }

    /// The name that this rank gave the window. It starts empty.
    pub fn name(&self) -> String {
        self.profile.name.lock().clone()
    }

    /// Names the window, on this rank.
    pub fn set_name(&self, name: &str) {
        name.clone_into(&mut self.profile.name.lock());
    }

    /// Tells introspection where the binding keeps this window's attributes.
    pub fn show_attributes(&self, attributes: &Arc<Attributes>) {
        *self.profile.attributes.lock() = Arc::downgrade(attributes);
    }

    /// Lets other ranks reach `memory` through a dynamic window, at its address.
    ///
    /// # Safety
    ///
    /// Any thread may read and write the memory until it is detached or the window is freed.
    pub unsafe fn attach(&self, memory: Span) -> Result<()> {
        self.with_attached(|attached| attached.attach(memory))
    }

    /// Detaches the memory that was attached at `address`. Nothing touches it after this returns.
    pub fn detach(&self, address: usize) -> Result<()> {
        self.with_attached(|attached| attached.detach(address))
    }

    /// Admits an access to `rank`.
    #[inline(always)]
    fn admit(&self, Access { rank, target, .. }: &Access<'_>) -> Result<()> {
        self.epochs.access(*rank)?;
        self.await_other_lock(target)
    }

    #[inline]
    fn call(&self, name: &'static str) -> Call {
        Call::new(name, Subject::Window(self.team.context))
    }

    #[inline]
    fn engine(&self) -> &Arc<Engine> {
        &self.team.engine
    }

    #[inline(always)]
    fn target(&self, rank: usize) -> Result<&Target> {
        self.targets.get(rank).ok_or_else(|| self.team.group.no_such_rank(rank))
    }

    /// Mapped memory outlives its owner, so no access to it would fail by itself.
    #[inline(always)]
    fn check_present(&self, target: &Target) -> Result<()> {
        #[cold]
        fn why_gone(engine: &Engine, peer: Peer) -> Error {
            let known = engine.lock().protocol.roster.check_serves(peer).err();
            known.unwrap_or_else(|| error!(ProcAborted, "{peer} is gone"))
        }
        if self.fates.is_gone(target.peer) {
            Err(why_gone(self.engine(), target.peer))
        } else {
            Ok(())
        }
    }

    fn with_attached(&self, change: impl FnOnce(&mut Attached) -> Result<()>) -> Result<()> {
        match &mut self.engine().lock().protocol.windows.get(self.team.context)?.target.exposed {
            Exposed::Dynamic(attached) => change(attached),
            Exposed::Fixed(_) => {
                Err(error!(RmaFlavor, "only a dynamic window has memory attached and detached"))
            }
        }
    }
}

impl Target {
    #[inline]
    fn segment(&self) -> Segment {
        Segment { memory: self.mapped.unwrap_or(Span::EMPTY), disp_unit: self.disp_unit }
    }
}
