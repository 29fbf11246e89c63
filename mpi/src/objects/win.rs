//! Windows.

use farwin::raw::Flavor;
use farwin::raw::Window;
use parking_lot::Mutex;

use super::attribute::Seen;
use crate::abi::*;
use crate::error::{Error, Result, invalid};
use crate::handler::Handler;
use crate::table::Table;

static WINS: Table<Win> = Table::new();

pub struct Win {
    pub core: Window,
    pub handler: Mutex<Handler>,
    /// The predefined attributes, to which C gets pointers.
    base: usize,
    size: isize,
    disp_unit: i32,
    flavor: i32,
}

impl Win {
    #[inline]
    pub fn predefined_attribute(&'static self, keyval: i32) -> Option<Seen> {
        match keyval {
            MPI_WIN_BASE => Some(Seen::Pointer(self.base)),
            MPI_WIN_SIZE => Some(Seen::Address(&self.size)),
            MPI_WIN_DISP_UNIT => Some(Seen::Integer(&self.disp_unit)),
            MPI_WIN_CREATE_FLAVOR => Some(Seen::Integer(&self.flavor)),
            MPI_WIN_MODEL => Some(Seen::Integer(&MPI_WIN_UNIFIED)),
            _ => None,
        }
    }
}

impl WinHandle {
    pub fn new(core: Window) -> Result<Self> {
        let own = core.own();
        let win = Win {
            handler: Mutex::new(Handler::Fatal),
            base: own.memory.start.expose_provenance(),
            size: own.memory.len as isize,
            disp_unit: own.disp_unit.try_into().unwrap_or(MPI_UNDEFINED),
            flavor: match core.flavor() {
                Flavor::Allocate => MPI_WIN_FLAVOR_ALLOCATE,
                Flavor::Shared => MPI_WIN_FLAVOR_SHARED,
                Flavor::Dynamic => MPI_WIN_FLAVOR_DYNAMIC,
                _ => MPI_WIN_FLAVOR_CREATE,
            },
            core,
        };
        Ok(WINS.insert(win).map(Self)?)
    }

    #[inline(always)]
    pub fn find(self) -> Option<&'static Win> {
        WINS.get(self.0)
    }

    #[inline(always)]
    pub fn get(self) -> Result<&'static Win> {
        self.find().ok_or_else(|| self.invalid())
    }

    #[inline(always)]
    pub fn core(self) -> Result<&'static Window> {
        self.get().map(|win| &win.core)
    }

    pub fn remove(self) -> Result<Window> {
        super::name::forget(self.0);
        WINS.remove(self.0).map(|win| win.core).ok_or_else(|| self.invalid())
    }

    #[cold]
    fn invalid(self) -> Error {
        invalid(MPI_ERR_WIN, "window", self.0, ("MPI_WIN_NULL", MPI_WIN_NULL.0))
    }
}
