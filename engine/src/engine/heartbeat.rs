//! What the silence of a peer means.
//!
//! A peer's progress engine answers heartbeats however busy its program is. One that does not is stopped,
//! starved or cut off, and only its host can tell which: the kernel or the adapter still answers for
//! a process that is merely stopped.

use std::time::Duration;

use super::{Engine, State};
use crate::Peer;
use crate::time::{HOST_TIMEOUT, LONG_PAUSE, Patience};
use crate::wire::Message;

const PERIOD: Duration = Duration::from_secs(2);

pub(super) struct Heartbeat {
    patience: Patience,
    since_last: Duration,
    has_named_owner: bool,
}

impl Heartbeat {
    pub fn new(patience: Patience) -> Self {
        Self { patience, since_last: Duration::ZERO, has_named_owner: false }
    }
}

impl Engine {
    /// The host of `peer` has answered the coordinator, at most this long `ago`.
    pub fn note_host_answered(&self, peer: Peer, ago: Duration) {
        self.lock().protocol.peers.note_host_answered(peer, ago);
    }

    /// The coordinator has lost its connection to `peer`, and cannot tell whether the process has
    /// ended. A link can, once it is used.
    pub fn note_doubt(&self, peer: Peer) {
        if self.is_neighbour(peer) || self.lock().protocol.peers.is_acquainted(peer) {
            self.tell(peer, Message::Heartbeat);
        }
    }

    /// Asks for heartbeats once a tick has `passed`, and gives the peers to give up on, and why.
    pub(super) fn check_heartbeats(
        &self,
        state: &mut State,
        passed: Duration,
        tick: Duration,
    ) -> Vec<(Peer, String)> {
        let (heartbeat, peers) = (&mut state.detector.heartbeat, &mut state.protocol.peers);
        let (period, timeout) = match heartbeat.patience {
            Patience::WhileHostAnswers => (PERIOD, None),
            Patience::Timeout(timeout) => (timeout / 5, Some(timeout)),
            Patience::Unlimited => return Vec::new(),
        };
        let silent = peers.ask_for_heartbeats(period);
        heartbeat.since_last += passed;
        if heartbeat.since_last >= period {
            heartbeat.since_last = Duration::ZERO;
            peers.send_heartbeats();
        }
        let judge = |(peer, quiet): (Peer, Duration)| match timeout {
            // Three ticks are left for the verdict to reach the calls that it concerns.
            Some(timeout) => (quiet + 3 * tick >= timeout).then(|| {
                (peer, format!("it has not answered within FARWIN_PEER_TIMEOUT ({timeout:?})"))
            }),
            None => Some((peer, self.ask_host(state, peer, quiet, passed)?)),
        };
        silent.into_iter().filter_map(judge).collect()
    }

    /// Why a silent peer is no longer to be waited for, if it is not.
    fn ask_host(
        &self,
        state: &mut State,
        peer: Peer,
        quiet: Duration,
        passed: Duration,
    ) -> Option<String> {
        // The heartbeat has had no time to be answered, or to be missed.
        if quiet < 2 * PERIOD {
            return None;
        }
        if self.is_neighbour(peer) && self.updater.has_ended(peer) {
            return Some("its process has ended".into());
        }
        if self.is_neighbour(peer)
            || state.lanes.host_answers(peer)
            || state.is_lookup_held_up(peer, 2 * PERIOD)
        {
            state.protocol.peers.note_host_answered(peer, Duration::ZERO);
        }
        let pauses = |quiet: Duration| quiet.as_secs() / LONG_PAUSE.as_secs();
        if pauses(quiet) > pauses(quiet - passed) && state.protocol.peers.guest_id(peer).is_none() {
            match &self.directory {
                Some(directory) => directory.report_silent(peer),
                None if std::mem::replace(&mut state.detector.heartbeat.has_named_owner, true) => {}
                None => crate::complain(format_args!(
                    "the window's owner has not answered for {LONG_PAUSE:?}; waiting for it"
                )),
            }
        }
        (state.protocol.peers.unanswered(peer) >= HOST_TIMEOUT)
            .then(|| format!("its host has not answered for {HOST_TIMEOUT:?}"))
    }

    /// Whether `peer` is another rank of this host.
    pub fn is_neighbour(&self, peer: Peer) -> bool {
        self.updater.neighbours.is_some()
            && peer != self.me
            && peer.index() < self.routes.ranks()
            && self.routes.host(peer) == self.routes.host(self.me)
    }
}
