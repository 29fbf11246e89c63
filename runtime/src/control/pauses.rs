//! Naming on standard error, once each, the ranks that keep the job waiting by their silence.

use std::collections::HashMap;

use farwin_engine::time::LONG_PAUSE;
use farwin_engine::{Peer, complain};
use parking_lot::Mutex;

use super::Member;

/// The ranks that have been reported as silent, each with its description until it is named.
#[derive(Default)]
pub struct Pauses(Mutex<HashMap<Peer, Option<String>>>);

impl Pauses {
    pub fn note(&self, peer: Peer, Member { pid, hostname, .. }: &Member) {
        let describe = || Some(format!("{peer} (process {pid} on {})", hostname.escape_debug()));
        self.0.lock().entry(peer).or_insert_with(describe);
    }

    pub fn name(&self, peer: Peer) {
        let Some(who) = self.0.lock().get_mut(&peer).and_then(Option::take) else { return };
        complain(format_args!(
            "{who} has not answered for {LONG_PAUSE:?}; waiting for it. `farwin why` shows what it holds up"
        ));
    }
}
