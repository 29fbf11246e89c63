//! What a rank can say about itself while its program runs or hangs.

use farwin_engine::directory::Flavor;
pub use farwin_engine::target::Claim;
use farwin_engine::transport::{Span, TransportKind};
pub use farwin_engine::wait::{Meeting, Subject, Wait};
use farwin_engine::{Context, Group, Hints, Peer};

/// A window's handle, as a snapshot sees it.
pub(crate) trait Described: Send + Sync {
    /// All that the engine does not know.
    fn describe(&self, context: Context) -> WindowSnapshot;
    /// This rank's memory, which is mapped for as long as the window is on record.
    fn memory(&self) -> Span;
}

/// A rank at one moment.
#[derive(Debug)]
pub struct Snapshot {
    /// The windows that its program has not dropped.
    pub windows: Vec<WindowSnapshot>,
    /// Its blocked threads.
    pub waits: Vec<Wait>,
    /// How many collectives it has entered on each window and communicator.
    pub collectives: Vec<(Context, u64)>,
}

/// A window as one rank has it.
#[derive(Debug)]
pub struct WindowSnapshot {
    /// Which window.
    pub context: Context,
    /// Its members.
    pub group: Group,
    /// The name that this rank gave it.
    pub name: String,
    /// How it got its memory.
    pub flavor: Flavor,
    /// Bytes exposed or attached.
    pub size: usize,
    /// The bytes in a unit of displacement.
    pub disp_unit: usize,
    /// The hints in force.
    pub hints: Hints,
    /// What the keyvals of its attributes call themselves.
    pub attribute_keys: Vec<String>,
    /// The transports with which its memory is registered.
    pub registered: Vec<TransportKind>,
    /// The access epoch.
    pub epoch: Epoch,
    /// Whether an exposure epoch is open.
    pub is_posted: bool,
    /// Who holds the lock on this rank's memory.
    pub lock_holders: Vec<Claim>,
    /// Who is queued for it, in order.
    pub lock_waiters: Vec<Claim>,
    /// What this rank has done to others.
    pub traffic: Vec<Traffic>,
}

/// The kinds of access epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Epoch {
    /// There is none.
    None,
    /// After a fence.
    Fence,
    /// Between start and complete.
    Start,
    /// Some ranks are locked.
    Lock,
    /// Between lock-all and unlock-all.
    LockAll,
}

/// Operations of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// How many calls were accepted.
    pub operations: u64,
    /// What they covered at the target.
    pub bytes: u64,
}

/// What this rank has done to one peer's part of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// The target.
    pub peer: Peer,
    /// Puts, notified or not.
    pub puts: Count,
    /// Gets.
    pub gets: Count,
    /// Accumulates of every kind, and compare-and-swaps.
    pub atomics: Count,
}
