//! Naming on standard error, once each, the ranks that keep the job waiting by their silence.

use std::collections::HashSet;

use farwin_engine::time::LONG_PAUSE;
use farwin_engine::{Peer, complain};
use parking_lot::Mutex;

use super::Member;

/// The ranks that have been named.
#[derive(Default)]
pub struct Pauses(Mutex<HashSet<Peer>>);

impl Pauses {
    pub fn name(&self, peer: Peer, member: Option<&Member>) {
        if self.0.lock().insert(peer) {
            let place =
                member.map(|it| format!(" (process {} on {})", it.pid, it.hostname.escape_debug()));
            complain(format_args!(
                "{peer}{} has not answered for {LONG_PAUSE:?}; waiting for it. `farwin why` shows what it holds up",
                place.unwrap_or_default()
            ));
        }
    }
}
