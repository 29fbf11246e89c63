//! Notified put: data, and then an addition to a counter that the target can wait on.

use super::{Location, Window};
use crate::Result;
use crate::control::Counter;
use crate::datatype::Buffer;
use crate::wire::{Message, Request};

impl Window {
    /// As [`put`](Self::put), and adds 1 to the target's `counter` once the data is visible there.
    /// It starts at once, and needs no flush.
    ///
    /// # Safety
    ///
    /// As for [`put`](Self::put).
    pub unsafe fn put_notify(
        &self,
        origin: Buffer<'_>,
        to: Location<'_>,
        counter: usize,
    ) -> Result<()> {
        let counter = Counter::new(counter)?;
        // SAFETY: the caller's promise.
        unsafe { self.put(origin, to) }?;
        let Some(target) = to.rank.map(|rank| &self.targets[rank]) else { return Ok(()) };
        if let (Some(_), Some(control)) = (target.mapped, target.control) {
            if control.notify(counter) {
                self.engine().tell(target.peer, Message::Nudge);
            }
            return Ok(());
        }
        let _call = self.call("put").enter();
        let mut state = self.engine().lock();
        self.request(&mut state, target, Request::Notify { counter })?;
        self.engine().push(&mut state);
        Ok(())
    }

    /// How many notified puts have reached this rank's `counter`.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        let counter = Counter::new(counter)?;
        self.engine().test(|_| Ok(None::<()>))?;
        Ok(self.control.count(counter))
    }

    /// Blocks until this rank's `counter` has reached `count`, and gives its value.
    ///
    /// It fails if `sender` finishes first or is gone. With no sender named, it fails if any rank
    /// of the window is gone, or if nobody is left who could send.
    pub fn await_notifications(
        &self,
        counter: usize,
        count: u64,
        sender: Option<usize>,
    ) -> Result<u64> {
        let counter = Counter::new(counter)?;
        let sender = sender.map(|rank| self.team.group.peer(rank)).transpose()?;
        let is_published = !self.doors.lock().is_empty();
        let is_reached = || self.control.count(counter) >= count;
        self.watch_control("wait for notifications", None, is_reached, |roster| match sender {
            Some(sender) => roster.check_runs(sender),
            None if is_published => roster.check_all_serve(&self.team.group),
            None => self.engine().check_any_runs(roster, &self.team.group),
        })?;
        Ok(self.control.count(counter))
    }
}
