//! The guest's side of a named window.

use std::sync::Arc;

use super::completion::Completion;
use super::create::Part;
use super::settings::Layout;
use super::{Admission, Backing, Plan, Window};
use crate::communicator::{Communicator, Team};
use crate::directory::{Descriptor, Flavor};
use crate::engine::{Engine, OWNER};
use crate::transport::Span;
use crate::wire::Request;
use crate::{Hints, Result, ensure};

impl Window {
    /// The window that a guest was admitted to. `engine` has two ranks, the owner and the guest,
    /// and displacements count in `disp_unit` bytes.
    pub fn visit(engine: Arc<Engine>, admission: Admission, disp_unit: usize) -> Result<Self> {
        let Admission { window: context, size, is_writable, key } = admission;
        ensure!(
            size <= isize::MAX as usize,
            Size,
            "the owner describes a window larger than memory"
        );
        let keys = engine.routes()[OWNER.index()].transport.zip(key).into_iter().collect();
        let team = Team { context, ..Communicator::world(engine).team().clone() };
        let plan = Plan {
            backing: Backing::Given(Span::EMPTY, Box::new(())),
            disp_unit,
            hints: &Hints::new(),
        };
        // SAFETY: the guest brings no memory.
        let part = unsafe { Part::prepare(&team, Flavor::Create, plan, Layout::default(), None) }?;
        let owner = Descriptor { size: size as u64, keys, ..part.descriptor.clone() };
        let descriptors = [owner, part.descriptor.clone()];
        let mut window = Self::assemble(team, part, &descriptors);
        window.is_read_only = !is_writable;
        Ok(window)
    }

    #[inline]
    pub(super) fn check_writable(&self, access_writes: bool) -> Result<()> {
        ensure!(
            !(self.is_read_only && access_writes),
            ReadOnly,
            "the window is published read-only"
        );
        Ok(())
    }

    /// Returns once the owner has handled all that this guest has sent. An unlock is not otherwise
    /// answered, and a guest that went before it arrived would seem to have abandoned the lock.
    pub fn hear_from_owner(&self) -> Result<()> {
        let (mut state, owner) = (self.engine().lock(), OWNER.index());
        self.request(&mut state, &self.targets[owner], Request::Flush)?;
        self.settle(&mut state, owner..owner + 1, Completion::Local)
    }
}
