//! Tagged messages, and matching them with receives.
//!
//! A short message is sent eagerly. A longer one goes by rendezvous: it is offered, and its data
//! follows once a receive has accepted it. Either way the data moves between the program's buffers
//! and the transport, and is held in between only if an eager message comes before its receive.

mod credit;
mod sending;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

pub use sending::SendMode;
pub(crate) use sending::{Address, Carrier};

use self::credit::Receipts;
use self::sending::Queues;
use super::{Roster, Violation};
use crate::datatype::Stream;
use crate::wire::Message;
use crate::{Context, Peer, Result};

/// Which messages a receive takes. `None` is a wildcard.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    pub context: Context,
    pub source: Option<Peer>,
    pub tag: Option<i32>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope {
    pub context: Context,
    pub source: Peer,
    pub tag: i32,
    /// The length as sent, which may exceed the receive's buffer.
    pub len: usize,
}

impl Pattern {
    fn matches(&self, envelope: &Envelope) -> bool {
        self.context == envelope.context
            && self.source.is_none_or(|source| source == envelope.source)
            && self.tag.is_none_or(|tag| tag == envelope.tag)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TransferId(pub u64);

enum Transfer {
    Posted {
        source: Option<Peer>,
        into: Stream,
    },
    Receiving {
        envelope: Envelope,
        into: Stream,
    },
    Received(Envelope),
    /// It waits for credit, for room on the link, or behind another that does.
    Queued {
        address: Address,
        mode: SendMode,
        from: Stream,
    },
    Offered {
        to: Peer,
        from: Stream,
    },
    Sending {
        to: Peer,
        receive: u64,
        from: Stream,
    },
    Sent,
}

pub(crate) enum Progress {
    Pending,
    Sent,
    Received(Envelope),
}

pub(super) enum Content<Data> {
    Whole(Data),
    Offered { send: u64 },
}

impl<Data: AsRef<[u8]>> Content<Data> {
    fn cost(&self) -> usize {
        credit::cost(match self {
            Self::Whole(data) => data.as_ref().len(),
            Self::Offered { .. } => 0,
        })
    }
}

#[derive(Default)]
pub(crate) struct Mailbox {
    transfers: FxHashMap<TransferId, Transfer>,
    next_id: u64,
    posted: VecDeque<(Pattern, TransferId)>,
    unexpected: VecDeque<(Envelope, Content<Vec<u8>>)>,
    queues: Queues,
    pub receipts: Receipts,
}

impl Mailbox {
    /// Starts a receive. It fills `into` whether or not anybody waits for it.
    pub fn receive(&mut self, pattern: Pattern, into: Stream, roster: &mut Roster) -> TransferId {
        let id = self.new_id();
        let index = self.unexpected.iter().position(|(envelope, _)| pattern.matches(envelope));
        let transfer = match index.and_then(|index| self.unexpected.remove(index)) {
            Some((envelope, content)) => {
                self.receipts.note_taken(envelope.source, content.cost(), roster);
                pair(id, into, envelope, &content, roster)
            }
            None => {
                self.posted.push_back((pattern, id));
                Transfer::Posted { source: pattern.source, into }
            }
        };
        self.transfers.insert(id, transfer);
        id
    }

    pub fn probe(&self, pattern: Pattern) -> Option<Envelope> {
        self.unexpected
            .iter()
            .map(|(envelope, _)| *envelope)
            .find(|envelope| pattern.matches(envelope))
    }

    /// How far a transfer is, or why it will never end.
    #[inline]
    pub fn progress(&self, id: TransferId, roster: &mut Roster) -> Result<Progress> {
        match self.transfers.get(&id) {
            None | Some(Transfer::Sent) => return Ok(Progress::Sent),
            Some(Transfer::Received(envelope)) => return Ok(Progress::Received(*envelope)),
            Some(Transfer::Posted { source: None, .. }) => {}
            Some(
                &Transfer::Posted { source: Some(peer), .. } | &Transfer::Offered { to: peer, .. },
            ) => {
                roster.check_runs(peer)?;
            }
            // A rank that has finished waits for the others, and so gives credit by itself.
            Some(&Transfer::Queued { address: Address { to, .. }, .. }) => {
                match self.queues.has_credit(to) || roster.has_finished(to) {
                    true => roster.check_serves(to)?,
                    false => roster.check_runs(to)?,
                }
            }
            Some(Transfer::Receiving { envelope, .. }) => roster.check_serves(envelope.source)?,
            Some(Transfer::Sending { to, .. }) => roster.check_serves(*to)?,
        }
        Ok(Progress::Pending)
    }

    pub fn is_unmatched(&self, id: TransferId) -> bool {
        matches!(self.transfers.get(&id), Some(Transfer::Posted { .. }))
    }

    /// Forgets a transfer, ended or not. Its buffer is not touched again.
    #[inline]
    pub fn remove(&mut self, id: TransferId) {
        if let Some(Transfer::Posted { .. }) = self.transfers.remove(&id) {
            self.posted.retain(|(_, posted)| *posted != id);
        }
    }

    pub(super) fn on_message(
        &mut self,
        envelope: Envelope,
        content: Content<&[u8]>,
        roster: &mut Roster,
    ) {
        let index = self.posted.iter().position(|(pattern, _)| pattern.matches(&envelope));
        self.receipts.note_arrived(envelope.source, content.cost(), index.is_none(), roster);
        let Some((_, id)) = index.and_then(|index| self.posted.remove(index)) else {
            let content = match content {
                Content::Whole(data) => Content::Whole(data.to_vec()),
                Content::Offered { send } => Content::Offered { send },
            };
            return self.unexpected.push_back((envelope, content));
        };
        if let Some(transfer) = self.transfers.get_mut(&id)
            && let Transfer::Posted { into, .. } = std::mem::replace(transfer, Transfer::Sent)
        {
            *transfer = pair(id, into, envelope, &content, roster);
        }
    }

    pub(super) fn on_data(
        &mut self,
        peer: Peer,
        receive: u64,
        data: &[u8],
    ) -> Result<(), Violation> {
        let Some(transfer) = self.transfers.get_mut(&TransferId(receive)) else { return Ok(()) };
        match transfer {
            Transfer::Receiving { envelope, into }
                if envelope.source == peer && data.len() <= into.left() =>
            {
                into.write(data);
                if into.left() == 0 {
                    *transfer = Transfer::Received(*envelope);
                }
                Ok(())
            }
            _ => Err(Violation("it sent data that was not accepted")),
        }
    }

    fn new_id(&mut self) -> TransferId {
        self.next_id += 1;
        TransferId(self.next_id)
    }
}

/// What the receive `id` becomes once it has matched a message.
fn pair(
    id: TransferId,
    mut into: Stream,
    envelope: Envelope,
    content: &Content<impl AsRef<[u8]>>,
    roster: &mut Roster,
) -> Transfer {
    into.truncate(envelope.len);
    let len = into.left();
    match content {
        Content::Whole(data) => into.write(&data.as_ref()[..len]),
        &Content::Offered { send } => {
            roster.tell(envelope.source, Message::Accept { send, receive: id.0, len })
        }
    }
    match into.left() {
        0 => Transfer::Received(envelope),
        _ => Transfer::Receiving { envelope, into },
    }
}
