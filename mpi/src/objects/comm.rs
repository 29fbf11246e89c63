//! Communicators.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use farwin::raw::{Communicator, Hints, Team};
use parking_lot::Mutex;

use crate::abi::*;
use crate::error::{Result, invalid};
use crate::handler::Handler;
use crate::job;
use crate::table::Table;

static COMMS: Table<Arc<Comm>> = Table::new();
static PREDEFINED: OnceLock<Predefined> = OnceLock::new();

/// What a program may promise of a communicator. farwin keeps the answers, and needs none of them.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

pub struct Comm {
    pub core: Communicator,
    pub handler: Mutex<Handler>,
    asserted: Mutex<[bool; ASSERTIONS.len()]>,
}

/// A communicator, for as long as this lives.
pub struct Held {
    comm: &'static Comm,
    _kept: Option<Arc<Comm>>,
}

impl Deref for Held {
    type Target = Comm;

    #[inline(always)]
    fn deref(&self) -> &Comm {
        self.comm
    }
}

/// The communicators that come with the job.
pub struct Predefined {
    pub world: Arc<Comm>,
    pub alone: Arc<Comm>,
    /// Whether the program has given `MPI_COMM_SELF` an error handler.
    pub alone_has_handler: AtomicBool,
}

pub fn predefine(world: Communicator, alone: Communicator) {
    let [world, alone] = [world, alone].map(|core| Arc::new(Comm::new(core, Handler::Fatal)));
    PREDEFINED.get_or_init(|| Predefined { world, alone, alone_has_handler: false.into() });
}

#[inline]
pub fn predefined() -> Result<&'static Predefined> {
    PREDEFINED.get().ok_or_else(job::not_running)
}

/// The handler of an error that has no valid handle, and the communicator that it belongs to.
pub fn fallback_handler() -> (usize, Handler) {
    match PREDEFINED.get().filter(|_| job::is_running()) {
        Some(comms) if comms.alone_has_handler.load(Relaxed) => {
            (MPI_COMM_SELF.0, comms.alone.handler.lock().clone())
        }
        Some(comms) => (MPI_COMM_WORLD.0, comms.world.handler.lock().clone()),
        None => (MPI_COMM_NULL.0, Handler::Fatal),
    }
}

impl Comm {
    pub fn new(core: Communicator, handler: Handler) -> Self {
        Self { core, handler: Mutex::new(handler), asserted: Mutex::default() }
    }

    /// The hints in force, defaults included.
    pub fn hints(&self) -> Hints {
        let hints: Hints = ASSERTIONS.into_iter().zip(*self.asserted.lock()).collect();
        hints.with("mpi_memory_alloc_kinds", "mpi,system")
    }

    /// Changes the hints that are given, and leaves the others.
    pub fn set_hints(&self, hints: &Hints) {
        for (key, asserted) in ASSERTIONS.into_iter().zip(&mut *self.asserted.lock()) {
            let given = hints.read_standard(key, "true or false", |value| value.parse().ok());
            *asserted = given.unwrap_or(*asserted);
        }
    }

    /// Its members, for a call that is not provided on intercommunicators.
    pub fn intra(&self) -> Result<&Team> {
        let is_intra = self.core.remote().is_none();
        ensure!(is_intra, MPI_ERR_COMM, "this call is not defined for an intercommunicator");
        Ok(self.core.team())
    }

    /// A handle to a communicator that was made from this one, and inherits its error handler.
    pub fn derive(&self, core: Option<Communicator>) -> Result<CommHandle> {
        let Some(core) = core else { return Ok(MPI_COMM_NULL) };
        let handler = self.handler.lock().clone();
        CommHandle::new(core, handler)
    }
}

impl CommHandle {
    pub fn new(core: Communicator, handler: Handler) -> Result<Self> {
        Ok(COMMS.insert(Arc::new(Comm::new(core, handler))).map(Self)?)
    }

    /// It is shared, so that it outlasts a free by another thread while a call blocks on it.
    #[inline]
    pub fn get(self) -> Result<Arc<Comm>> {
        self.find().cloned()
    }

    /// As [`get`](Self::get), without counting the references to one that is never freed.
    #[inline(always)]
    pub fn hold(self) -> Result<Held> {
        let comm = self.find()?;
        let is_predefined = matches!(self, MPI_COMM_WORLD | MPI_COMM_SELF);
        Ok(Held { comm, _kept: (!is_predefined).then(|| comm.clone()) })
    }

    /// For a call that does not block, during which the program does not free it.
    #[inline(always)]
    pub fn peek(self) -> Result<&'static Comm> {
        self.find().map(|comm| &**comm)
    }

    #[inline(always)]
    fn find(self) -> Result<&'static Arc<Comm>> {
        match self {
            MPI_COMM_WORLD => Ok(&predefined()?.world),
            MPI_COMM_SELF => Ok(&predefined()?.alone),
            _ => COMMS.get(self.0).ok_or_else(|| {
                invalid(MPI_ERR_COMM, "communicator", self.0, ("MPI_COMM_NULL", MPI_COMM_NULL.0))
            }),
        }
    }

    pub fn remove(self) {
        super::name::forget(self.0);
        COMMS.remove(self.0);
    }
}
