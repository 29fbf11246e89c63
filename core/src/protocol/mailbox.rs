//! Tagged messages: matching them with receives, and moving the long ones.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{Roster, Violation};
use crate::datatype::{Buffer, Datatype};
use crate::transport::Span;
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
        into: Span,
    },
    /// `left` is the part of the buffer that is still to be filled.
    Receiving {
        envelope: Envelope,
        left: Span,
    },
    Received(Envelope),
    Offered {
        to: Peer,
        from: Span,
    },
    Sending {
        to: Peer,
        receive: u64,
        left: Span,
    },
    Sent,
}

/// Where the data of a receive goes once all of it is in `packed`.
struct Unpacking {
    packed: Span,
    /// The address and the count of the buffer.
    into: Span,
    datatype: Datatype,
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

#[derive(Default)]
pub(crate) struct Mailbox {
    transfers: FxHashMap<TransferId, Transfer>,
    next_id: u64,
    posted: VecDeque<(Pattern, TransferId)>,
    unexpected: VecDeque<(Envelope, Content<Vec<u8>>)>,
    /// The transfers that are `Sending`.
    streams: Vec<TransferId>,
    /// Of the receives whose buffers have gaps, and which have yet to end.
    unpackings: FxHashMap<TransferId, Unpacking>,
}

impl Mailbox {
    /// Starts a receive.
    ///
    /// # Safety
    ///
    /// Any thread may write `into` until the transfer has been seen to end, or is cancelled.
    pub unsafe fn receive(
        &mut self,
        pattern: Pattern,
        into: Span,
        roster: &mut Roster,
    ) -> TransferId {
        let id = self.add(Transfer::Posted { source: pattern.source, into });
        let index = self.unexpected.iter().position(|(envelope, _)| pattern.matches(envelope));
        match index.and_then(|index| self.unexpected.remove(index)) {
            Some((envelope, Content::Whole(data))) => {
                self.pair(id, envelope, Content::Whole(&data), roster)
            }
            Some((envelope, Content::Offered { send })) => {
                self.pair(id, envelope, Content::Offered { send }, roster)
            }
            None => self.posted.push_back((pattern, id)),
        }
        id
    }

    /// Has the receive `id`, which fills `packed`, unpack it as it ends. Nobody may be waiting for
    /// that: the program can free a request, and learn in another way that its message has come.
    ///
    /// # Safety
    ///
    /// As for [`receive`](Self::receive), for `into`, which has the size of `packed`.
    pub unsafe fn unpack_on_arrival(&mut self, id: TransferId, packed: Span, into: Buffer<'_>) {
        let (datatype, into) =
            (into.datatype.clone(), Span { start: into.address, len: into.count });
        self.unpackings.insert(id, Unpacking { packed, into, datatype });
        self.unpack_if_received(id);
    }

    /// Holds `from` for an offer that the caller sends.
    ///
    /// # Safety
    ///
    /// Any thread may read `from` until the transfer has been seen to end, or is cancelled.
    pub unsafe fn offer(&mut self, to: Peer, from: Span) -> TransferId {
        self.add(Transfer::Offered { to, from })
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
        if !self.unpackings.is_empty() {
            self.unpackings.remove(&id);
        }
    }

    pub(super) fn on_message(
        &mut self,
        envelope: Envelope,
        content: Content<&[u8]>,
        roster: &mut Roster,
    ) {
        let index = self.posted.iter().position(|(pattern, _)| pattern.matches(&envelope));
        match (index.and_then(|index| self.posted.remove(index)), content) {
            (Some((_, id)), content) => self.pair(id, envelope, content, roster),
            (None, Content::Whole(data)) => {
                self.unexpected.push_back((envelope, Content::Whole(data.to_vec())))
            }
            (None, Content::Offered { send }) => {
                self.unexpected.push_back((envelope, Content::Offered { send }))
            }
        }
    }

    pub(super) fn on_accept(
        &mut self,
        peer: Peer,
        send: u64,
        receive: u64,
        len: usize,
    ) -> Result<(), Violation> {
        match self.transfers.get_mut(&TransferId(send)) {
            None => {}
            Some(transfer) => match *transfer {
                Transfer::Offered { to, .. } if to == peer && len == 0 => {
                    *transfer = Transfer::Sent
                }
                Transfer::Offered { to, from } if to == peer && len <= from.len => {
                    *transfer = Transfer::Sending { to, receive, left: Span { len, ..from } };
                    self.streams.push(TransferId(send));
                }
                _ => return Err(Violation("it accepted what it was not offered")),
            },
        }
        Ok(())
    }

    pub(super) fn on_data(
        &mut self,
        peer: Peer,
        receive: u64,
        data: &[u8],
    ) -> Result<(), Violation> {
        let Some(transfer) = self.transfers.get_mut(&TransferId(receive)) else { return Ok(()) };
        match transfer {
            Transfer::Receiving { envelope, left }
                if envelope.source == peer && data.len() <= left.len =>
            {
                // SAFETY: the promise made to `receive`, and the data fits.
                unsafe { left.start.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
                *left = left.after(data.len());
                if left.len == 0 {
                    *transfer = Transfer::Received(*envelope);
                    self.unpack_if_received(TransferId(receive));
                }
                Ok(())
            }
            _ => Err(Violation("it sent data that was not accepted")),
        }
    }

    #[inline]
    pub fn has_streams(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Offers what is left of each accepted message to `send`, which says how much it took.
    /// Says whether it took any.
    pub fn stream(&mut self, mut send: impl FnMut(Peer, u64, &[u8]) -> usize) -> bool {
        let mut moved = false;
        self.streams.retain(|id| {
            let Some(transfer) = self.transfers.get_mut(id) else { return false };
            let Transfer::Sending { to, receive, left } = transfer else { return false };
            while left.len > 0 {
                // SAFETY: the promise made to `offer`.
                let taken = send(*to, *receive, unsafe {
                    std::slice::from_raw_parts(left.start, left.len)
                });
                if taken == 0 {
                    return true;
                }
                (*left, moved) = (left.after(taken), true);
            }
            *transfer = Transfer::Sent;
            false
        });
        moved
    }

    fn add(&mut self, transfer: Transfer) -> TransferId {
        self.next_id += 1;
        self.transfers.insert(TransferId(self.next_id), transfer);
        TransferId(self.next_id)
    }

    fn pair(
        &mut self,
        id: TransferId,
        envelope: Envelope,
        content: Content<&[u8]>,
        roster: &mut Roster,
    ) {
        let Some(transfer) = self.transfers.get_mut(&id) else { return };
        let Transfer::Posted { into, .. } = *transfer else { return };
        let len = into.len.min(envelope.len);
        *transfer = Transfer::Received(envelope);
        match content {
            Content::Whole(_) if len == 0 => {}
            // SAFETY: the promise made to `receive`, and both sides have `len` bytes.
            Content::Whole(data) => unsafe {
                into.start.copy_from_nonoverlapping(data.as_ptr(), len)
            },
            Content::Offered { send } => {
                roster.tell(envelope.source, Message::Accept { send, receive: id.0, len });
                if len > 0 {
                    *transfer = Transfer::Receiving { envelope, left: Span { len, ..into } };
                }
            }
        }
        self.unpack_if_received(id);
    }

    #[inline]
    fn unpack_if_received(&mut self, id: TransferId) {
        if !self.unpackings.is_empty()
            && let Some(Transfer::Received(envelope)) = self.transfers.get(&id)
            && let Some(Unpacking { packed, into, datatype }) = self.unpackings.remove(&id)
        {
            let buffer = Buffer { address: into.start, count: into.len, datatype: &datatype };
            let len = packed.len.min(envelope.len);
            // SAFETY: the promises made to `receive` and `unpack_on_arrival`.
            unsafe { buffer.unpack(std::slice::from_raw_parts(packed.start, len)) };
        }
    }
}
