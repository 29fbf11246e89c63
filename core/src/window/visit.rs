//! The guest's side of a named window.

use std::sync::Arc;

use farwin_engine::directory::{Descriptor, Flavor};
use farwin_engine::origin::Unposted;
use farwin_engine::transport::Span;
use farwin_engine::wire::Command;
use farwin_engine::{Hints, OWNER, Result, ensure};

use super::create::Part;
use super::settings::Layout;
use super::{Admission, Backing, Plan, Window};
use crate::Member;
use crate::communicator::Team;

impl Window {
    /// The window that a guest was admitted to. The job of `member` has two ranks, the owner and the guest,
    /// and displacements count in `disp_unit` bytes.
    #[doc(hidden)]
    pub fn visit(member: Arc<Member>, admission: Admission, disp_unit: usize) -> Result<Self> {
        let Admission { window: context, size, is_writable, key } = admission;
        ensure!(
            size <= isize::MAX as usize,
            Size,
            "the owner describes a window larger than memory"
        );
        let engine = member.engine().clone();
        let keys = engine.routes()[OWNER.index()].transport.zip(key).into_iter().collect();
        let team = Team::new(member, engine.everyone(), engine.me().index(), context);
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
    pub(super) fn check_writable(&self) -> Result<()> {
        ensure!(!self.is_read_only, ReadOnly, "the window is published read-only");
        Ok(())
    }

    /// Returns once the owner has handled all that this guest has sent. An unlock is not otherwise
    /// answered, and a guest that went before it arrived would seem to have abandoned the lock.
    #[doc(hidden)]
    pub fn hear_from_owner(&self) -> Result<()> {
        self.ask_owner(Command::Flush)
    }

    /// Whether every request of this guest has ended.
    #[doc(hidden)]
    pub fn is_idle(&self) -> bool {
        self.engine.lock().protocol.origins.find(self.id(), OWNER).is_none_or(|it| it.is_idle())
    }

    pub(super) fn ask_owner(&self, command: Command<'static>) -> Result<()> {
        let _call = self.call("flush").enter();
        let (state, path) = (&mut self.engine.lock(), &self.targets[OWNER.index()].path);
        let id = self.engine.submit(state, path, &mut Unposted::new(command));
        self.finish_access(state, path, id)
    }
}
