//! The live links, and which of them need attention.

use farwin_engine::{Peer, PeerMap};

use crate::link::Connection;

struct Slot {
    link: Connection,
    is_listed_busy: bool,
}

#[derive(Default)]
pub struct Connections {
    /// By stream and rank.
    slots: [PeerMap<Option<Box<Slot>>>; Peer::STREAMS as usize],
    live: Vec<Peer>,
    /// Includes every link that has something to send or to report.
    busy: Vec<Peer>,
}

impl Connections {
    pub fn insert(&mut self, peer: Peer, link: Connection) {
        self.slots[usize::from(peer.stream())][peer.without_stream()] =
            Some(Box::new(Slot { link, is_listed_busy: false }));
        self.live.push(peer);
    }

    pub fn remove(&mut self, peer: Peer) -> Option<Connection> {
        let slot = slot(&mut self.slots, peer)?.take()?;
        self.live.retain(|other| *other != peer);
        self.busy.retain(|other| *other != peer);
        Some(slot.link)
    }

    #[inline]
    pub fn live(&self) -> &[Peer] {
        &self.live
    }

    #[inline]
    pub fn with<T>(&mut self, peer: Peer, action: impl FnOnce(&mut Connection) -> T) -> Option<T> {
        let slot = slot(&mut self.slots, peer)?.as_mut()?;
        let outcome = action(&mut slot.link);
        if !slot.is_listed_busy && slot.link.is_busy() {
            slot.is_listed_busy = true;
            self.busy.push(peer);
        }
        Some(outcome)
    }

    pub fn for_each(&mut self, mut action: impl FnMut(&mut Connection)) {
        for index in 0..self.live.len() {
            self.with(self.live[index], &mut action);
        }
    }

    #[inline]
    pub fn for_each_busy(&mut self, mut action: impl FnMut(&mut Connection)) {
        self.busy.retain(|peer| {
            let slot =
                slot(&mut self.slots, *peer).and_then(Option::as_mut).expect("a busy link is live");
            action(&mut slot.link);
            slot.is_listed_busy = slot.link.is_busy();
            slot.is_listed_busy
        });
    }
}

#[inline]
fn slot(slots: &mut [PeerMap<Option<Box<Slot>>>], link: Peer) -> Option<&mut Option<Box<Slot>>> {
    slots[usize::from(link.stream())].get_mut(link.without_stream())
}
