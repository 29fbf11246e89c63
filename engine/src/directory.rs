//! What the ranks of a window tell each other when they create it, and who carries it.

use std::os::fd::OwnedFd;

use crate::transport::{RemoteKey, TransportKind};
use crate::{ChunkId, Context, Peer, Result, RunLength};

/// How a window got its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flavor {
    /// The program brought the memory.
    Create,
    /// farwin allocated it.
    Allocate,
    /// farwin allocated it, and every rank maps all of it.
    Shared,
    /// The program attaches and detaches memory while the window lives.
    Dynamic,
}

/// A place in a rank's pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The memfd.
    pub chunk: ChunkId,
    /// Bytes from its start.
    pub offset: u64,
}

/// One rank's part of a window.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor {
    /// How the rank created the window.
    pub flavor: Flavor,
    /// Bytes exposed.
    pub size: u64,
    /// Bytes for each unit of displacement.
    pub disp_unit: u64,
    /// Where the bytes start in the rank's address space.
    pub address: u64,
    /// Where the bytes are in the rank's pool, if they are. For a dynamic window it is the list of its attachments.
    pub memory: Option<Placement>,
    /// Where the lock words are in the rank's pool. An outline has none.
    pub control: Option<Placement>,
    /// The key to the bytes on each transport that exposes them.
    pub keys: Vec<(TransportKind, RemoteKey)>,
    /// Whether the rank asks for NIC atomics and can take part in them.
    pub nic_atomics: bool,
    /// Whether its device may only read the bytes, since they are mapped so.
    pub is_read_only: bool,
}

impl Descriptor {
    /// Whether it has only what ranks tend to have in common: no address, no place, and empty keys.
    pub fn is_outline(&self) -> bool {
        self.control.is_none()
    }
}

/// The control plane, as a window sees it.
pub trait Directory: Send + Sync {
    /// Offers this rank's part of `window`, or the reason why it has none, and blocks until it
    /// can return every member's, in the order of `members`. Those of other hosts may be
    /// [outlines](Descriptor::is_outline), unless all have asked for NIC atomics.
    ///
    /// Either every live member gets the descriptors or none does. If some offer an error, all
    /// get the class and message of the first, with its rank named. A member that is gone before
    /// it has offered anything is a `ProcAborted` error. Threads may exchange different windows
    /// at the same time.
    fn exchange(
        &self,
        window: Context,
        members: &[Peer],
        mine: Result<Descriptor>,
    ) -> Result<RunLength<Descriptor>>;

    /// Blocks until each of `members` has called this with `meeting`, or never will. All that have
    /// get the same list of themselves, in the order of `members`, and the `id` of the first.
    fn shrink(&self, meeting: Context, members: &[Peer], id: u64) -> Result<(Vec<Peer>, u64)>;

    /// Puts `peer` out of the job, without blocking.
    fn report_lost(&self, peer: Peer);

    /// Says that `peer` has been silent for long, without blocking. It is named once in the job,
    /// and the engine hears if its host still answers the coordinator.
    fn report_silent(&self, peer: Peer);

    /// Asks for the address of `peer`, without blocking. If it can be had, each engine hears of the other's.
    fn look_up(&self, peer: Peer);
}

/// Gives this rank the memfds of the other ranks on its host.
pub trait Neighbours: Send + Sync {
    /// Blocks until `owner` has handed over `chunk`. The owner's program need not call farwin.
    fn borrow(&self, owner: Peer, chunk: ChunkId) -> Result<OwnedFd>;

    /// Whether the process of `peer` has ended or left the job, rather than being frozen.
    fn has_ended(&self, peer: Peer) -> bool;

    /// Kills the process of `peer`, if this one can see it.
    fn kill(&self, peer: Peer);
}

/// This rank's memfds, as the service that answers [`Neighbours::borrow`] sees them.
pub trait Chunks: Send + Sync {
    /// A duplicate of the descriptor of `chunk`.
    fn lend(&self, chunk: ChunkId) -> Result<OwnedFd>;
}
