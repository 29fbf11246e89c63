//! The sender's side of tagged messages. Nothing here blocks: what cannot leave yet is queued, with
//! its data still in the program's buffer.

use std::collections::VecDeque;

use super::{Mailbox, Transfer, TransferId, credit};
use crate::datatype::Stream;
use crate::protocol::{Roster, Violation};
use crate::wire::Message;
use crate::{Context, Peer, Result};

/// When a send may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// As soon as the buffer is free.
    Standard,
    /// Only once a receive has matched it.
    Synchronous,
}

#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub context: Context,
    pub to: Peer,
    pub tag: i32,
}

/// Takes messages to peers that are not gone.
pub(crate) trait Carrier {
    /// How many bytes of data fit in a message to `peer`.
    fn limit(&mut self, peer: Peer) -> usize;

    /// Sends `message` with the next `len` bytes of `data`, and says whether there was room.
    fn carry(
        &mut self,
        roster: &mut Roster,
        to: Peer,
        message: &Message<'_>,
        data: &mut Stream,
        len: usize,
    ) -> bool;
}

#[derive(Default)]
pub(super) struct Queues {
    /// By peer, as far as any has been sent to.
    all: Vec<Queue>,
    /// The peers whose queues are not empty.
    busy: Vec<Peer>,
}

/// A transfer that was removed meanwhile is skipped.
#[derive(Default)]
struct Queue {
    used_credit: usize,
    queued: VecDeque<TransferId>,
    sending: VecDeque<TransferId>,
}

impl Queues {
    pub fn has_credit(&self, peer: Peer) -> bool {
        self.all.get(peer.index()).is_none_or(Queue::has_credit)
    }

    #[inline]
    fn of(&mut self, peer: Peer) -> &mut Queue {
        if self.all.len() <= peer.index() {
            self.all.resize_with(peer.index() + 1, Queue::default);
        }
        &mut self.all[peer.index()]
    }

    /// For a caller that adds to it.
    fn activate(&mut self, peer: Peer) -> &mut Queue {
        if self.of(peer).is_empty() {
            self.busy.push(peer);
        }
        self.of(peer)
    }
}

impl Queue {
    fn has_credit(&self) -> bool {
        self.used_credit < credit::LIMIT
    }

    fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.sending.is_empty()
    }

    /// Sends the message or its offer if it can, and gives what the transfer is then.
    #[inline]
    fn start(
        &mut self,
        id: TransferId,
        (address, mode, mut from): (Address, SendMode, Stream),
        carrier: &mut impl Carrier,
        roster: &mut Roster,
    ) -> Transfer {
        let Address { context, to, tag } = address;
        let is_eager = mode == SendMode::Standard && from.left() <= carrier.limit(to);
        let (message, len) = match is_eager {
            true => (Message::Eager { context, tag, data: &[] }, from.left()),
            false => (Message::Offer { context, tag, len: from.left(), send: id.0 }, 0),
        };
        if !self.has_credit() || !carrier.carry(roster, to, &message, &mut from, len) {
            return Transfer::Queued { address, mode, from };
        }
        self.used_credit += credit::cost(len);
        if is_eager { Transfer::Sent } else { Transfer::Offered { to, from } }
    }
}

impl Mailbox {
    /// Starts a send, and gives its transfer unless it has ended already.
    #[inline]
    pub fn send(
        &mut self,
        (address, mode, from): (Address, SendMode, Stream),
        carrier: &mut impl Carrier,
        roster: &mut Roster,
    ) -> Result<Option<TransferId>> {
        roster.check_serves(address.to)?;
        let id = self.new_id();
        let queue = self.queues.of(address.to);
        let transfer = match queue.queued.is_empty() {
            true => queue.start(id, (address, mode, from), carrier, roster),
            false => Transfer::Queued { address, mode, from },
        };
        match transfer {
            Transfer::Sent => return Ok(None),
            Transfer::Queued { .. } => self.queues.activate(address.to).queued.push_back(id),
            _ => {}
        }
        self.transfers.insert(id, transfer);
        Ok(Some(id))
    }

    #[inline]
    pub fn has_queued(&self) -> bool {
        !self.queues.busy.is_empty()
    }

    /// Sends what has been waiting, as far as it can, and says whether there was any.
    pub fn send_queued(&mut self, carrier: &mut impl Carrier, roster: &mut Roster) -> bool {
        let (Queues { all, busy }, transfers) = (&mut self.queues, &mut self.transfers);
        let mut has_moved = false;
        busy.retain(|&peer| {
            let queue = &mut all[peer.index()];
            if roster.is_gone(peer) {
                *queue = Queue::default();
            }
            while let Some(&id) = queue.queued.front() {
                if let Some(transfer) = transfers.get_mut(&id)
                    && let Transfer::Queued { address, mode, from } =
                        std::mem::replace(transfer, Transfer::Sent)
                {
                    *transfer = queue.start(id, (address, mode, from), carrier, roster);
                    if matches!(transfer, Transfer::Queued { .. }) {
                        break;
                    }
                    has_moved = true;
                }
                queue.queued.pop_front();
            }
            while let Some(id) = queue.sending.front() {
                if let Some(transfer) = transfers.get_mut(id)
                    && let Transfer::Sending { receive, from, .. } = transfer
                {
                    let message = Message::Data { receive: *receive, data: &[] };
                    let len = from.left().min(carrier.limit(peer));
                    if !carrier.carry(roster, peer, &message, from, len) {
                        break;
                    }
                    has_moved = true;
                    if from.left() > 0 {
                        continue;
                    }
                    *transfer = Transfer::Sent;
                }
                queue.sending.pop_front();
            }
            !queue.is_empty()
        });
        has_moved
    }

    pub(in crate::protocol) fn on_accept(
        &mut self,
        peer: Peer,
        send: u64,
        receive: u64,
        len: usize,
    ) -> Result<(), Violation> {
        let Some(transfer) = self.transfers.get_mut(&TransferId(send)) else { return Ok(()) };
        match std::mem::replace(transfer, Transfer::Sent) {
            Transfer::Offered { to, .. } if to == peer && len == 0 => {}
            Transfer::Offered { to, mut from } if to == peer && len <= from.left() => {
                from.truncate(len);
                *transfer = Transfer::Sending { to, receive, from };
                self.queues.activate(to).sending.push_back(TransferId(send));
            }
            other => {
                *transfer = other;
                return Err(Violation("it accepted what it was not offered"));
            }
        }
        Ok(())
    }

    pub(in crate::protocol) fn on_credit(
        &mut self,
        peer: Peer,
        amount: usize,
    ) -> Result<(), Violation> {
        let used = &mut self.queues.of(peer).used_credit;
        *used =
            used.checked_sub(amount).ok_or(Violation("it returned credit that was not used"))?;
        Ok(())
    }
}
