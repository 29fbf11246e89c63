//! Lock-all on a large window, by the members' read lease instead of a lock on each.

use std::time::Duration;

use farwin_engine::target::Prospect;
use farwin_engine::{Locked, Result, State};

use crate::window::Window;

/// How many waves a lock-all sits through before it takes the locks one by one, and so is sure of its turn.
const WAVES: usize = 4;
/// The writer that has recalled the lease may have given up, and its holders may be waiting for this rank.
const RECALL_PATIENCE: Duration = Duration::from_millis(250);

impl Window {
    /// Says whether this rank now holds the lease. It does not if writers are in the way.
    pub(super) fn take_lease(&self) -> Result<bool> {
        drop(self.lease_return.lock());
        self.engine.await_other_lock(&self.targets[self.rank()].path)?;
        let _call = self.call("lock").enter();
        let state = &mut self.engine.lock();
        let outcome = self.await_lease(state);
        if outcome != Ok(true) {
            self.let_go_of_lease(state);
        }
        outcome
    }

    pub(in crate::window) fn let_go_of_lease(&self, state: &mut State) {
        let protocol = &mut state.protocol;
        if let Ok(served) = protocol.windows.get(self.id()) {
            served.target.let_go_of_lease(&mut protocol.peers);
        }
        self.engine.push(state);
    }

    fn await_lease(&self, state: &mut Locked<'_>) -> Result<bool> {
        let look = |State { protocol, .. }: &mut State| -> Result<_> {
            protocol.peers.check_all_serve(self.group())?;
            Ok(protocol.windows.get(self.id())?.target.lease_prospect())
        };
        for _ in 0..WAVES {
            let protocol = &mut state.protocol;
            protocol.windows.get(self.id())?.target.want_lease(&mut protocol.peers);
            let before = look(state)?;
            let has_changed = |state: &mut State| Ok((look(state)? != before).then_some(()));
            let changed = match before {
                Prospect::Held | Prospect::Unavailable => None,
                Prospect::Asked(_) => Some(self.engine.wait(state, has_changed)?),
                Prospect::Recalled(wave) => {
                    let timeout = state.protocol.windows.timeout(self.id());
                    let patience =
                        timeout.map_or(RECALL_PATIENCE, |it| RECALL_PATIENCE.min(it / 2));
                    let changed =
                        self.engine.wait_until(state, self.engine.after(patience), has_changed)?;
                    let lease = &mut state.protocol.windows.get(self.id())?.target.lease;
                    lease.iter_mut().for_each(|lease| lease.note_overdue(wave));
                    changed
                }
            };
            if changed.is_none() {
                break;
            }
        }
        Ok(look(state)? == Prospect::Held)
    }
}
