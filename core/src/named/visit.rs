//! One opening of a named window.

use std::sync::{Arc, Weak};
use std::time::Duration;

use farwin_engine::blocks::Nearby;
use farwin_engine::origin::{Operation, Unposted};
use farwin_engine::transport::{Direction, RemoteKey, TransportKind};
use farwin_engine::wait::{Call, Subject};
use farwin_engine::wire::Command;
use farwin_engine::{Error, ErrorClass, Result, Route, ensure};
use parking_lot::Mutex;

use super::copy::Copying;
use super::tether::{Deadline, Tether};
use super::{Format, Region, Transfer, copier};
use crate::inspect::Reach;
use crate::window::{Stay, Window};

/// Dropping it ends the visit. Whatever is under way holds it.
pub struct Visit {
    /// The same window with epochs, in which the owner is rank 0.
    #[doc(hidden)]
    pub window: Window,
    pub(super) stay: Stay,
    /// What the owner has published.
    pub description: Description,
    route: Route,
    /// The most blocks in one copy, if this process copies by itself.
    blocks_in_a_copy: Option<usize>,
    /// The batches that threads of this process may still be copying.
    pub(super) copies: Mutex<Vec<Weak<Copying>>>,
}

/// A named window, as its owner describes it.
#[derive(Clone, Debug)]
pub struct Description {
    /// The name that it is published under.
    pub name: String,
    /// Which publication of the name it is.
    pub generation: u64,
    /// Its bytes.
    pub len: usize,
    /// Whether guests may change them.
    pub is_writable: bool,
    /// What they mean.
    pub format: Option<Format>,
}

impl Visit {
    /// The visit to which `stay` has been admitted, with a key if its link can write and read. In epochs,
    /// displacements count in `disp_unit` bytes.
    pub fn new(
        stay: Stay,
        description: Description,
        (route, key): (Route, Option<RemoteKey>),
        disp_unit: usize,
    ) -> Result<Self> {
        let Description { len, is_writable, ref format, .. } = description;
        ensure!(
            len <= isize::MAX as usize,
            Size,
            "the owner describes a window larger than memory"
        );
        format.iter().try_for_each(|format| format.check(len))?;
        let window = Window::visiting(&stay, len, is_writable, key, disp_unit)?;
        Ok(Self {
            window,
            stay,
            description,
            route,
            blocks_in_a_copy: None,
            copies: Mutex::default(),
        })
    }

    /// Returns once the owner has answered on the link, which shows that that works.
    pub fn greet(&self, timeout: Duration) -> Result<()> {
        let (engine, path) = (self.stay.engine(), self.window.path_to_owner());
        let id = engine.submit(&mut engine.lock(), path, &mut Unposted::new(Command::Flush));
        let mut request = engine.request(id, Call::new("open", Subject::Window(path.window)));
        Deadline::after(Some(timeout)).bound(&mut request);
        request.wait().map(drop)
    }

    /// Has the threads of this process copy its batches, instead of the link.
    pub fn copy_by(&mut self, nearby: Box<dyn Nearby>, reach: Reach) -> Result<()> {
        copier::start()?;
        self.blocks_in_a_copy = Some(nearby.most_blocks());
        self.stay.latch.guard(nearby);
        self.stay.note_reach(reach);
        Ok(())
    }

    /// How its batches move.
    pub fn reach(&self) -> Reach {
        self.stay.reach()
    }

    /// What its link was chosen to take.
    pub fn transport(&self) -> TransportKind {
        self.route.transport.unwrap_or(TransportKind::Tcp)
    }

    /// How this process reaches the owner now.
    pub fn route(&self) -> Route {
        let detour = self.stay.engine().lock().lanes.visiting_detour(self.stay.owner);
        self.route.clone().after(detour)
    }

    /// Whether it has ended, so that everything fails.
    pub fn is_stale(&self) -> bool {
        self.stay.latch.cause().is_some()
    }

    /// Says what the loss of the owner means to a guest.
    pub fn explain(&self, error: Error) -> Error {
        match self.stay.latch.cause().filter(|_| error.class() == ErrorClass::ProcAborted) {
            Some(cause) => self.description.stale(cause),
            None => error,
        }
    }

    pub(super) fn check_fresh(&self) -> Result<()> {
        self.stay.latch.cause().map_or(Ok(()), |cause| Err(self.description.stale(cause)))
    }

    /// The most blocks in one copy, unless a batch is to take the link. A put follows there an access that
    /// was cancelled or overdue, which could otherwise land on top of it.
    pub(super) fn blocks_in_a_copy(&self, direction: Direction) -> Option<usize> {
        let (engine, path) = (self.stay.engine(), self.window.path_to_owner());
        self.blocks_in_a_copy.filter(|_| {
            direction == Direction::Read || !engine.carries_halted(path, &self.stay.latch)
        })
    }

    /// Starts an operation on the link. It uses no memory but `buffer`.
    pub(super) fn submit(
        self: &Arc<Self>,
        operation: impl Operation,
        buffer: Option<Region>,
        deadline: Deadline,
    ) -> Tether {
        let (engine, path) = (self.stay.engine(), self.window.path_to_owner());
        let id = engine.submit(&mut engine.lock(), path, &mut Unposted::new(operation));
        let mut request = engine.request(id, Call::new("wait", Subject::Window(path.window)));
        deadline.bound(&mut request);
        Tether::new(request, self.clone(), buffer)
    }

    /// Ends once the owner has handled all that the link has carried so far.
    pub(super) fn confirm(self: &Arc<Self>) -> Transfer {
        Transfer::linked(self.submit(Command::Flush, None, Deadline::after(None)), None)
    }
}

impl Description {
    #[cold]
    fn stale(&self, cause: &str) -> Error {
        let Self { name, generation, .. } = self;
        Error::stale(format!(
            "generation {generation} of {name:?} is stale: it was withdrawn, or its owner is gone ({cause})"
        ))
    }
}
