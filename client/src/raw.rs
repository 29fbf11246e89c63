//! The untyped API, on which the safe one, C and Fortran all stand.
//!
//! Buffers are addresses with a [`Datatype`], epochs are calls as in MPI, and nothing tracks for how
//! long memory is in use. Each `unsafe` call says what its caller must promise instead.
//!
//! An access is an [`Operation`]. [`Window::submit`] starts one without blocking and gives a
//! [`Request`], and so do [`Communicator::send`], [`Communicator::receive`] and [`Team::start`].
//!
//! ```
//! use farwin::raw::*;
//!
//! let Joined { job, world, .. } = Job::join()?;
//! let backing = Backing::Allocated(Allocation { size: 8, zeroed: true });
//! let plan = Plan { backing, disp_unit: 1, hints: &Hints::new() };
//! // SAFETY: the window allocates its own memory.
//! let mut window = unsafe { Window::new(&world, Flavor::Allocate, Ok(plan)) }?;
//!
//! window.lock(0, LockKind::Exclusive, Assertions::NONE)?;
//! let origin = Buffer::bytes(b"farwin".as_ptr(), 6);
//! let to = Location { rank: Some(0), displacement: 1, count: 6, datatype: origin.datatype };
//! let put = Operation::Put { origin, to, notifies: None };
//! // SAFETY: the data is a constant.
//! unsafe { window.submit(put, Completion::Remote) }?.wait()?;
//! window.unlock(0)?;
//!
//! world.team().run(Schedule::barrier)?;
//! window.free(Afterwards::Kept)?;
//! job.finish();
//! # Ok::<(), Error>(())
//! ```

use std::net::IpAddr;

pub use farwin_core::attribute;
pub use farwin_core::communicator::{Bridge, Communicator, Fold, Schedule, Team};
pub use farwin_core::topology::{Edges, Graph, Grid, Topology};
pub use farwin_core::window::{
    Afterwards, Allocation, Assertions, Backing, Completion, Direct, Location, Operation, Plan,
    Segment, Swap, Window,
};
pub use farwin_engine::control::LockKind;
pub use farwin_engine::datatype::{
    ArrayOrder, Buffer, Datatype, Dimension, Field, Scalar, Section,
};
pub use farwin_engine::directory::Flavor;
pub use farwin_engine::mailbox::SendMode;
pub use farwin_engine::memory::{AllocOptions, Block, zeroed_bytes};
pub use farwin_engine::reduce::{Op, Reduction};
pub use farwin_engine::transport::Span;
pub use farwin_engine::{
    Bound, Error, ErrorClass, Group, Hints, Peer, Request, Result, Status, Watch,
};
use farwin_runtime::Runtime;

/// This process's part in a job. Dropping it without [`finish`](Self::finish) abandons the job, and the
/// other ranks find this one gone.
pub struct Job(pub(crate) Runtime);

/// What a process has once it has joined. It converts into the safe [`Job`](crate::Job).
pub struct Joined {
    /// Its part in the job.
    pub job: Job,
    /// Every rank.
    pub world: Communicator,
    /// This rank by itself.
    pub alone: Communicator,
}

impl Job {
    /// As [`init`](crate::init).
    pub fn join() -> Result<Joined> {
        Runtime::start().map(Self::joined)
    }

    /// Joins `job` on a coordinator as its only rank, whatever rank the environment describes. Unlike a
    /// process that is simply started by itself, it can publish windows.
    pub fn join_alone_at(coordinator: &str, token: &str, job: &str) -> Result<Joined> {
        Runtime::start_alone_at(coordinator.into(), token.into(), job.into()).map(Self::joined)
    }

    /// This process, as groups name it.
    pub fn me(&self) -> Peer {
        self.0.engine().me()
    }

    /// This rank's end of its connection to the coordinator, if the job has one.
    pub fn control_address(&self) -> Option<IpAddr> {
        self.0.control_address()
    }

    /// The program promises never to make two calls at once. Each call then counts as coming after the
    /// last, whichever thread made that.
    pub fn promise_serial_calls(&self) {
        self.0.engine().note_serialised();
    }

    /// As [`alloc_mem`](crate::Job::alloc_mem), but the bytes hold whatever they held before. There is no
    /// block of no bytes.
    #[inline]
    pub fn allocate(&self, len: usize, options: AllocOptions) -> Result<Option<Block>> {
        self.0.engine().pool().allocate(len, options)
    }

    /// Blocks until `is_done`, which [looks](Request::look) at requests, says so. It fails once the
    /// `bound` has passed.
    #[inline]
    pub fn wait(
        &self,
        bound: Option<Bound>,
        is_done: impl FnMut(&mut Watch<'_>) -> bool,
    ) -> Result<()> {
        self.0.engine().watch(bound, is_done)
    }

    /// Drives progress once, and gives what `is_done` then says.
    #[inline]
    pub fn test(&self, is_done: impl FnOnce(&mut Watch<'_>) -> bool) -> bool {
        self.0.engine().watch_once(is_done)
    }

    /// Serves the other ranks until each has finished or is gone, and then leaves the job. Sends that
    /// are under way go on meanwhile.
    pub fn finish(&self) {
        self.0.finish();
    }

    /// Has every other rank's process exit with `status`. The caller then exits too.
    pub fn abort(&self, status: u8) {
        self.0.abort(status);
    }

    /// For a rank that is about to end because of a loss: tells the coordinator who went before it, so
    /// that a launcher does not blame this one.
    pub fn report_losses(&self) {
        self.0.report_losses();
    }

    fn joined(runtime: Runtime) -> Joined {
        let member = runtime.member();
        let (alone, world) = (Communicator::alone(member), Communicator::world(member));
        Joined { job: Self(runtime), world, alone }
    }
}
