//! How an owner learns what its guests do. Most of their traffic never passes its processor, so they
//! count it and tell.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::PeerTable;
use crate::wire::{Message, Signal, Violation};
use crate::{Context, Peer};

/// What a guest says of itself. Only people read it, so it need not be true.
pub type Figures = [u64; 8];

pub enum Account {
    /// The peer is an owner, which is told what `read` makes of the age of the oldest transfer,
    /// whenever that has changed.
    Owner { read: Box<dyn Fn(Duration) -> Figures + Send>, told: Figures, oldest: Oldest },
    /// The peer is a guest. Its figures are let go when it is gone.
    Guest { id: u64, figures: Arc<Mutex<Figures>> },
}

/// The oldest transfer on a visit's link. It is timed in ticks, so that posting needs no clock.
#[derive(Default)]
pub struct Oldest {
    place: Option<u64>,
    age: Duration,
}

impl PeerTable {
    pub fn guest_id(&self, peer: Peer) -> Option<u64> {
        match self.members[peer].account.as_deref()? {
            Account::Guest { id, .. } => Some(*id),
            Account::Owner { .. } => None,
        }
    }

    /// Does nothing unless `peer` is an owner. `oldest_in` gives the place of a window's oldest transfer.
    pub fn age_transfers(
        &mut self,
        peer: Peer,
        passed: Duration,
        oldest_in: impl FnOnce(Context) -> Option<u64>,
    ) {
        let member = &mut self.members[peer];
        if let (Some(Account::Owner { oldest, .. }), Some(rights)) =
            (member.account.as_deref_mut(), member.rights)
        {
            let place = oldest_in(rights.window);
            let is_same = place.is_some() && place == oldest.place;
            *oldest =
                Oldest { place, age: if is_same { oldest.age + passed } else { Duration::ZERO } };
        }
    }

    /// Does nothing unless `peer` is an owner.
    pub fn report_to(&mut self, peer: Peer) {
        let member = &mut self.members[peer];
        if let (Some(Account::Owner { read, told, oldest }), Some(rights)) =
            (member.account.as_deref_mut(), member.rights)
            && self.outbox.bytes_for(peer) == 0
            && std::mem::replace(told, read(oldest.age)) != *told
        {
            let figures = told.map(u64::to_le_bytes);
            let signal = Signal::Report { figures: figures.as_flattened() };
            self.tell(peer, Message::Signal { window: rights.window, signal });
        }
    }

    pub fn on_report(&mut self, from: Peer, bytes: &[u8]) -> Result<(), Violation> {
        let sent = bytemuck::try_pod_read_unaligned::<Figures>(bytes);
        match (self.members[from].account.as_deref(), sent) {
            (Some(Account::Guest { figures, .. }), Ok(sent)) => {
                *figures.lock() = sent.map(u64::from_le);
                Ok(())
            }
            _ => Err(Violation("it sent a report that makes no sense")),
        }
    }
}
