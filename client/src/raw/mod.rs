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

mod job;
pub mod named;

pub use farwin_core::attribute;
pub use farwin_core::communicator::*;
pub use farwin_core::file::*;
pub use farwin_core::topology::*;
pub use farwin_core::window::{
    Afterwards, Allocation, Assertions, Backing, Completion, Direct, Location, Operation, Plan,
    Segment, Swap, Window,
};
pub use farwin_engine::control::LockKind;
pub use farwin_engine::datatype::{
    ArrayOrder, Basic, Buffer, Conversion, Datatype, Dimension, Direction, Distribution, Encoded,
    Field, Representation, Scalar, Section, Share, Signature, Typed,
};
pub use farwin_engine::directory::Flavor;
pub use farwin_engine::mailbox::SendMode;
pub use farwin_engine::memory::{AllocOptions, Block, zeroed_bytes};
pub use farwin_engine::reduce::{Op, Reduction};
pub use farwin_engine::transport::Span;
pub use farwin_engine::{
    Bound, Error, ErrorClass, Group, Hints, Peer, Request, Result, Status, Watch, Watcher,
};
pub use job::*;
