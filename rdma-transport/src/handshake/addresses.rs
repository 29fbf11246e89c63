//! The address handle of each peer. On RoCE making one waits for the neighbour's reply to ARP, for up to
//! a second, so a thread of its own does it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use farwin_engine::Peer;

use crate::endpoint::Endpoint;
use crate::nic::Nic;
use crate::verbs::AddressHandle;

/// A neighbour that is known already takes less than this, which spares the handshake a repetition.
const MOMENT: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Addresses {
    all: HashMap<Peer, Address>,
    /// Those that are out of date, and that a request may still name.
    retired: Vec<Address>,
}

enum Address {
    Resolving(Receiver<io::Result<AddressHandle>>),
    Known(AddressHandle),
}

impl Addresses {
    pub fn knows(&self, peer: Peer) -> bool {
        matches!(self.all.get(&peer), Some(Address::Known(_)))
    }

    /// Fails with `WouldBlock` until it is known.
    pub fn of(&mut self, nic: &Nic, peer: Peer, theirs: &Endpoint) -> io::Result<&AddressHandle> {
        let mut wait = Duration::ZERO;
        if let Entry::Vacant(place) = self.all.entry(peer) {
            let (device, route, (answer, answered)) =
                (nic.device.clone(), theirs.route_from(nic), mpsc::channel());
            farwin_engine::thread::spawn("farwin-resolver", move || {
                _ = answer.send(AddressHandle::new(&device, route))
            })?;
            place.insert(Address::Resolving(answered));
            wait = MOMENT;
        }
        if let Address::Resolving(answered) = &self.all[&peer] {
            let made = match answered.recv_timeout(wait) {
                Err(RecvTimeoutError::Timeout) => return Err(ErrorKind::WouldBlock.into()),
                made => made.map_err(io::Error::other).flatten(),
            };
            self.all.remove(&peer);
            self.all.insert(peer, Address::Known(made?));
        }
        match &self.all[&peer] {
            Address::Known(handle) => Ok(handle),
            Address::Resolving(_) => Err(ErrorKind::WouldBlock.into()),
        }
    }

    /// Has it found afresh.
    pub fn forget(&mut self, peer: Peer) {
        if self.knows(peer) {
            self.retired.extend(self.all.remove(&peer));
        }
    }

    pub fn forget_all(&mut self) {
        self.retired.extend(self.all.drain().map(|(_, address)| address));
    }

    /// No request is under way.
    pub fn drop_retired(&mut self) {
        self.retired.clear();
    }
}
