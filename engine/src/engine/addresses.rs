//! Between the transports, which find that they lack an address, and the [lookups](crate::protocol::lookups).

use std::time::Duration;

use super::{Engine, State};
use crate::protocol::Protocol;
use crate::{Group, Peer, Result};

impl State {
    /// Gives the transports the addresses that have come, starts to look for those that they lack, and says
    /// whether there was either.
    pub(super) fn exchange_addresses(&mut self) -> bool {
        let Self { lanes, protocol, .. } = self;
        let Some(lookups) = &mut protocol.lookups else { return false };
        let has_found = !lookups.found.is_empty();
        for (peer, address) in lookups.found.drain(..) {
            if let Err(cause) = lanes.meet(peer, &address) {
                lanes.broken.push((peer, format!("its address is of no use: {cause}")));
            }
        }
        for transport in lanes.transports() {
            std::iter::from_fn(|| transport.take_unmet()).for_each(|peer| lookups.seek(peer));
        }
        lookups.start_waiting(&mut protocol.peers) | has_found
    }

    /// Whether the address of `peer` is missing while a finger that is not gone has been quiet for `long`. The
    /// silence of that peer then says nothing about it.
    pub(super) fn is_lookup_held_up(&mut self, peer: Peer, long: Duration) -> bool {
        let Protocol { peers, lookups: Some(lookups), .. } = &self.protocol else { return false };
        !self.lanes.has_met(peer)
            && lookups.fingers(peers.me).any(|it| !peers.is_gone(it) && peers.quiet(it) >= long)
    }
}

impl Engine {
    /// The coordinator says where `peer` is.
    pub fn note_address(&self, peer: Peer, address: &[u8]) {
        let state = &mut self.lock();
        let protocol = &mut state.protocol;
        if let Some(lookups) = &mut protocol.lookups {
            lookups.on_hint(peer, address, &mut protocol.peers);
            self.push(state);
            self.note_work(state);
        }
    }

    /// Waits until each member of `group` has been met, or is gone.
    pub fn meet_all(&self, group: &Group) -> Result<()> {
        let mut unmet = group.peers().to_vec();
        self.wait(&mut self.lock(), |state| {
            unmet.retain(|&peer| !state.lanes.has_met(peer));
            self.push(state);
            match unmet.first() {
                Some(&awaited) => state.protocol.peers.check_serves(awaited).map(|()| None),
                None => Ok(Some(())),
            }
        })
    }

    pub(super) fn repeat_lookups(&self, State { protocol, .. }: &mut State) {
        let Some(lookups) = &mut protocol.lookups else { return };
        for peer in lookups.tick(&mut protocol.peers) {
            self.directory.iter().for_each(|directory| directory.look_up(peer));
        }
    }
}
