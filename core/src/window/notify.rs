//! The target's side of notified puts: counters that it can wait on.

use farwin_engine::Result;
use farwin_engine::control::Counter;

use super::Window;

impl Window {
    /// How many notified puts have reached this rank's `counter`.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        let counter = self.attribute(|| Counter::new(counter))?;
        self.engine.test(|_| Ok(None::<()>))?;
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
        self.attribute(|| {
            let counter = Counter::new(counter)?;
            let sender = sender.map(|rank| self.team.group.peer(rank)).transpose()?;
            let is_published = !self.exports.lock().is_empty();
            let is_reached = || self.control.count(counter) >= count;
            self.watch_control("wait for notifications", None, is_reached, |peers| match sender {
                Some(sender) => peers.check_runs(sender),
                None if is_published => peers.check_all_serve(&self.team.group),
                None => self.engine.check_any_runs(peers, &self.team.group),
            })?;
            Ok(self.control.count(counter))
        })
    }
}
