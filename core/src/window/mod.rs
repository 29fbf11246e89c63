//! Windows, untyped: the meaning that the Rust API and the MPI library share.
//!
//! Every call may come from any thread. A call that is refused at the origin changes nothing.

mod access;
mod accumulate;
mod attachments;
mod completion;
mod create;
mod direct;
mod dynamic;
mod epoch;
mod export;
mod free;
mod notify;
mod profile;
mod reach;
mod settings;
mod site;
mod sparse;
mod targets;
#[cfg(test)]
mod tests;
mod traffic;
mod visit;
mod whole;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use access::{Operation, Swap};
pub use completion::Completion;
pub use create::{Allocation, Backing, Plan};
pub use direct::Direct;
pub use epoch::Assertions;
pub use export::{Applicant, Export};
use farwin_engine::control::{ControlRef, Liveness};
use farwin_engine::directory::Flavor;
use farwin_engine::memory::{Block, View};
use farwin_engine::origin::Path;
use farwin_engine::transport::Span;
use farwin_engine::wait::{Call, Subject};
use farwin_engine::{
    Context, Engine, Error, Group, Hints, InUse, LockOrder, Locked, Locker, Peer, Result, ensure,
    error,
};
pub use free::Afterwards;
use parking_lot::Mutex;
pub use site::Location;
pub(crate) use traffic::Kind;
pub use visit::Stay;

use self::attachments::{Attachments, Listing};
use self::dynamic::AttachmentRoutes;
use self::epoch::{Epochs, Seen};
use self::profile::Profile;
use self::settings::Promises;
use self::targets::Targets;
use self::traffic::Meter;
use crate::attribute::Attributes;
use crate::communicator::Team;

/// One rank's handle to a window.
///
/// Dropping it does not block on other ranks: its memory goes once all have dropped theirs.
pub struct Window {
    targets: Targets,
    epochs: Arc<Epochs>,
    meter: Meter,
    liveness: Liveness,
    lock_order: Arc<LockOrder>,
    engine: Arc<Engine>,
    in_use: InUse,
    team: Team,
    flavor: Flavor,
    /// Whether every access is complete when its call returns.
    is_all_immediate: bool,
    /// Whether every lock is held when its call returns.
    locks_at_once: bool,
    /// Whether a lock on all ranks is worth taking as the members' read lease.
    has_lease: bool,
    /// Only a guest's can be, and it maps nothing, so only the paths to a transport look.
    is_read_only: bool,
    /// Whether it is a guest's, which ends with its [`Stay`].
    is_visited: bool,
    control: ControlRef,
    profile: Arc<Profile>,
    exports: Mutex<Vec<Arc<Export>>>,
    /// Why the ranks' fences are out of step, once they are.
    broken_fence: OnceLock<Error>,
    /// Held while a lock-all under the lease ends, so that another thread's cannot take the lease over.
    lease_return: Mutex<()>,
    /// Only a dynamic window with neighbours has one.
    listing: Option<Listing>,
    /// Found at the first attach.
    attachment_routes: OnceLock<AttachmentRoutes>,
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
    /// Those of a neighbour in a dynamic window.
    attachments: Option<Box<Attachments>>,
    /// Whether every access to it is complete when its call returns.
    is_immediate: bool,
    seen: Seen,
    /// Where its memory starts in its own process.
    address: usize,
    path: Path,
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

    /// What tells it from every other window of the job, as in [`Error::window`].
    #[inline]
    pub fn id(&self) -> Context {
        self.team.context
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
        self.attribute(|| {
            ensure!(
                self.flavor != Flavor::Dynamic,
                RmaFlavor,
                "a dynamic window has no segments to query"
            );
            Ok(self.target(rank.or_else(|| self.targets.first_filled()).unwrap_or(0))?.segment())
        })
    }

    /// Which worker carries this rank's accesses to `rank` now. Threads on different ones share no lock.
    /// Number 0 has the messages too, and mapped memory needs none.
    pub fn worker_of(&self, rank: usize) -> Result<usize> {
        self.attribute(|| Ok(self.target(rank)?.path.binding.worker().into()))
    }

    /// The hints in force, defaults included.
    pub fn hints(&self) -> Hints {
        self.profile.promises.lock().describe(self.profile.layout)
    }

    /// Changes the hints that can change after creation, and ignores the rest.
    pub fn set_hints(&self, hints: &Hints) -> Result<()> {
        let mut promises = self.profile.promises.lock();
        *promises = self.attribute(|| promises.updated(hints))?;
        self.tell_engine(&promises);
        Ok(())
    }

    /// Bounds each blocking call of this rank on the window, as the hint `farwin_timeout` does.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        let mut promises = self.profile.promises.lock();
        promises.timeout = timeout.map(|timeout| timeout.min(farwin_engine::time::LONGEST));
        self.tell_engine(&promises);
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

    /// Runs a call, and names this window in its error.
    #[inline(always)]
    fn attribute<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        call().map_err(|error| error.in_window(self.id()))
    }

    fn tell_engine(&self, promises: &Promises) {
        self.engine.lock().protocol.windows.set_timeout(self.id(), promises.timeout);
    }

    /// The engine or the worker that carries the accesses to `target`, locked.
    #[inline(always)]
    fn lock_engine_of(&self, target: &Target) -> (&Arc<Engine>, Locked<'_>) {
        self.engine.lock_path(&target.path, &self.in_use)
    }

    #[inline(always)]
    fn locker(&self) -> Locker<'_> {
        Locker::new(&self.engine, &self.in_use)
    }

    #[inline]
    fn call(&self, name: &'static str) -> Call {
        Call::new(name, Subject::Window(self.team.context))
    }

    /// Mapped memory outlives its owner, so no access to it would fail by itself.
    #[inline(always)]
    fn check_present(&self, target: &Target) -> Result<()> {
        #[cold]
        fn why_gone(engine: &Engine, peer: Peer) -> Error {
            let known = engine.lock().protocol.peers.check_serves(peer).err();
            known.unwrap_or_else(|| error!(ProcAborted, "{peer} is gone").about(peer))
        }
        if self.liveness.is_gone(target.path.peer) {
            Err(why_gone(&self.engine, target.path.peer))
        } else {
            Ok(())
        }
    }
}

impl Target {
    #[inline]
    fn segment(&self) -> Segment {
        Segment { memory: self.mapped.unwrap_or(Span::EMPTY), disp_unit: self.disp_unit }
    }
}
