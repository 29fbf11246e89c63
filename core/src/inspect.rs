//! What a rank can say about itself while its program runs or hangs.

use std::fmt;
use std::time::Duration;

use farwin_engine::control::LockKind;
use farwin_engine::directory::Flavor;
use farwin_engine::peers::Figures;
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
    /// Whether this rank has the lock of every member, by the read lease.
    pub holds_lease: bool,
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

/// A named window's guests at one moment.
#[derive(Debug)]
pub struct ExportSnapshot {
    /// The notifications that its owner has yet to take.
    pub unread: usize,
    /// Of every guest that it has had.
    pub traffic: Option<Traffic>,
    /// Those that it has.
    pub guests: Vec<GuestSnapshot>,
}

/// One handle to a named window, as its owner sees it.
#[derive(Debug)]
pub struct GuestSnapshot {
    /// As in its notifications.
    pub id: u64,
    /// Its process.
    pub identity: Identity,
    /// How its batches move.
    pub reach: Reach,
    /// As it last reported.
    pub traffic: Traffic,
    /// The lock that it holds.
    pub holds: Option<LockKind>,
    /// The lock that it is queued for, and for how long it has been.
    pub awaits: Option<(LockKind, Duration)>,
    /// For how long its oldest transfer on the link has been under way, as it last reported.
    pub transferring: Duration,
    /// For how long it has sent nothing.
    pub silent: Duration,
}

/// The process of a guest.
#[derive(Clone, Debug)]
pub struct Identity {
    /// As it says.
    pub hostname: String,
    /// As it says.
    pub pid: u32,
    /// What its link takes.
    pub transport: TransportKind,
}

/// How the batches of a guest move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// Over the transport between the two processes.
    Link,
    /// The kernel copies between the two, on the guest's threads.
    CrossMemory,
    /// The guest has mapped the window.
    Mapped,
}

impl Reach {
    pub(crate) fn numbered(number: u64) -> Self {
        let all = [Self::CrossMemory, Self::Mapped];
        all.into_iter().find(|&reach| reach as u64 == number).unwrap_or(Self::Link)
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Link => "link",
            Self::CrossMemory => "cross-memory",
            Self::Mapped => "mapped",
        })
    }
}

impl Traffic {
    pub(crate) fn plus(self, other: Self) -> Self {
        let [mine, theirs] = [self, other].map(|traffic| figures(Some(traffic), 0, Duration::ZERO));
        read_figures(std::array::from_fn(|index| mine[index].saturating_add(theirs[index]))).0
    }
}

/// What a guest tells its owner. `reach` is the number of a [`Reach`].
pub(crate) fn figures(traffic: Option<Traffic>, reach: u64, transferring: Duration) -> Figures {
    let [puts, gets, atomics] =
        traffic.map(|it| [it.puts, it.gets, it.atomics]).unwrap_or_default();
    [
        puts.operations,
        puts.bytes,
        gets.operations,
        gets.bytes,
        atomics.operations,
        atomics.bytes,
        reach,
        transferring.as_millis() as u64,
    ]
}

pub(crate) fn read_figures(figures: Figures) -> (Traffic, Reach, Duration) {
    let [puts, gets, atomics] =
        [0, 2, 4].map(|at| Count { operations: figures[at], bytes: figures[at + 1] });
    (
        Traffic { peer: Peer(0), puts, gets, atomics },
        Reach::numbered(figures[6]),
        Duration::from_millis(figures[7]),
    )
}
