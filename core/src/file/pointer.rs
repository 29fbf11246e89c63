//! The shared file pointer: a counter in a window of rank 0, which needs no call by that rank and
//! leaves nothing in the file system.

use farwin_engine::datatype::{Buffer, Datatype, Scalar};
use farwin_engine::directory::Flavor;
use farwin_engine::reduce::Op;
use farwin_engine::{Hints, Result};

use crate::communicator::Communicator;
use crate::window::{
    Afterwards, Allocation, Assertions, Backing, Location, Operation, Plan, Window,
};

pub(super) struct SharedPointer(Window);

impl SharedPointer {
    /// Collective. It starts at 0.
    pub fn new(communicator: &Communicator, name: &str) -> Result<Self> {
        let size = if communicator.team().rank() == 0 { size_of::<u64>() } else { 0 };
        let backing = Backing::Allocated(Allocation { size, zeroed: true });
        let plan = Plan { backing, disp_unit: 1, hints: &Hints::new() };
        // SAFETY: the window allocates its own memory.
        let window = unsafe { Window::new(communicator, Flavor::Allocate, Ok(plan)) }?;
        window.set_name(&format!("pointer of {name}"));
        window.lock_all(Assertions::NO_CHECK).map(|()| Self(window))
    }

    /// Applies `op` atomically, and gives the offset from before.
    pub fn update(&self, op: Op, operand: usize) -> Result<usize> {
        let (mut operand, mut before, datatype) =
            (operand as u64, 0, &Datatype::scalar(Scalar::U64));
        let word = |it: *mut u64| Buffer { address: it.cast(), count: 1, datatype };
        let (origin, result) = (word(&raw mut operand), Some(word(&raw mut before)));
        let to = Location { rank: Some(0), displacement: 0, count: 1, datatype };
        // SAFETY: the two variables are not touched during the call.
        unsafe { self.0.perform(Operation::Accumulate { origin, result, to, op }) }?;
        Ok(before as usize)
    }

    /// Collective.
    pub fn free(mut self) -> Result<()> {
        self.0.unlock_all().and(self.0.free(Afterwards::Kept))
    }
}
