//! A process's part in its job.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use farwin_engine::transport::TransportKind;

use crate::communicator::Communicator;
use crate::membership::Membership;
use crate::memory::Memory;
use crate::raw::{self, Hints, Joined, Result};

/// Joins the job that started this process, and returns once every rank has joined. A process that
/// was started by itself gets a job of one rank.
///
/// It reads the `FARWIN_*` variables that `farwin config` lists, and those of its launcher.
pub fn init() -> Result<Job> {
    raw::Job::join().map(Job::from)
}

/// This process's part in a job.
///
/// The rank leaves the job when this and every window and communicator have been dropped. It first
/// waits for the other ranks to do the same, since they may still be using its memory. Those that
/// wait for it in some other call get an error. A rank that is panicking leaves at once.
#[derive(Debug)]
pub struct Job {
    // Dropped first, so that its delete callbacks can still use the world.
    alone: Communicator,
    world: Communicator,
}

/// How this rank reaches another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// What carries the traffic. A rank reaches itself with none.
    pub transport: Option<TransportKind>,
    /// Why it was chosen, for people.
    pub reason: String,
}

impl From<Joined> for Job {
    fn from(Joined { job, world, alone }: Joined) -> Self {
        let membership = Arc::new(Membership(job));
        Self {
            alone: Communicator::new(alone, &membership),
            world: Communicator::new(world, &membership),
        }
    }
}

impl Job {
    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.world.rank()
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.world.size()
    }

    /// Every rank of the job.
    pub fn world(&self) -> &Communicator {
        &self.world
    }

    /// This rank by itself. Its attributes are the first to be deleted when the job is dropped.
    pub fn alone(&self) -> &Communicator {
        &self.alone
    }

    /// How this rank reaches `rank` now.
    pub fn route(&self, rank: usize) -> Result<Route> {
        let peer = self.world.as_raw().team().group().peer(rank)?;
        Ok(Route::of(&self.world.raw_job().0.engine().current_route(peer).0))
    }

    /// `len` zeroed elements of the memory that is fastest, as a window or as a buffer: other ranks
    /// of this host can map it, and an RDMA device uses it in place. Dropping it frees it.
    ///
    /// Memory that cannot be had is a `NoMem` error.
    ///
    /// | Hint | Meaning |
    /// | --- | --- |
    /// | `mpi_minimum_memory_alignment` | A power of two. The least is 64 |
    /// | `mpool_hints` | `page_size=2M` or `mpool=hugepage`: huge pages, if the system has them |
    pub fn alloc_mem<T: Pod>(&self, len: usize, hints: &Hints) -> Result<Memory<T>> {
        Memory::allocate(self.world.raw_job(), len, hints)
    }
}

impl Route {
    pub(crate) fn of(route: &farwin_engine::Route) -> Self {
        Self { transport: route.transport, reason: route.reason.to_string() }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.transport {
            Some(transport) => write!(f, "{transport} ({})", self.reason),
            None => write!(f, "local ({})", self.reason),
        }
    }
}
