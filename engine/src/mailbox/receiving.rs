//! The receiver's side of tagged messages.

use super::matching::Entry;
use super::{Content, Envelope, Mailbox, Pattern, credit};
use crate::completions::{Arrival, Awaits, Completions, RequestId};
use crate::datatype::Stream;
use crate::origin::Outlets;
use crate::peers::PeerTable;
use crate::thresholds::{COPY_STEP, PACE};
use crate::transport::{Direction, Remote, RemoteKey};
use crate::wire::{Message, Violation};
use crate::{Context, Peer};

/// A receive that no message has matched.
pub(super) struct Posted {
    pub pattern: Pattern,
    pub id: RequestId,
    into: Stream,
}

/// A message that has come before its receive. A probe may take it out of the matching for a particular one.
pub struct Claimed {
    pub envelope: Envelope,
    content: Content<Vec<u8>>,
}

/// A receive that has matched a rendezvous.
pub(super) struct Incoming {
    id: RequestId,
    send: u64,
    into: Stream,
    arrival: Arrival,
}

/// One that reads the data by itself.
pub(super) struct Pull {
    incoming: Incoming,
    key: RemoteKey,
    /// The lane's count after its last read.
    last_read: u64,
    /// Whether the sender is to send what is left, once its transport has said.
    prefers_messages: Option<bool>,
}

impl Entry for Posted {
    fn patterns(&self) -> impl IntoIterator<Item = Pattern> {
        self.pattern.patterns()
    }
}

impl Entry for Claimed {
    fn patterns(&self) -> impl IntoIterator<Item = Pattern> {
        self.envelope.patterns()
    }
}

impl Mailbox {
    /// Starts a receive. It fills `into` whether or not anybody waits for it.
    #[inline(always)]
    pub fn receive(
        &mut self,
        pattern: Pattern,
        into: Stream,
        peers: &mut PeerTable,
        completions: &mut Completions,
    ) -> RequestId {
        let id = completions.begin(Awaits::Sender(pattern.source));
        match self.unexpected.is_empty() {
            true => self.posted.push(Posted { pattern, id, into }),
            false => self.match_or_post(Posted { pattern, id, into }, peers, completions),
        }
        id
    }

    #[inline(never)]
    fn match_or_post(
        &mut self,
        posted: Posted,
        peers: &mut PeerTable,
        completions: &mut Completions,
    ) {
        match self.take_unexpected(posted.pattern, peers) {
            Some(Claimed { envelope, content: Content { send, bytes } }) => {
                self.pair(posted, envelope, Content { send, bytes: &bytes }, peers, completions);
            }
            None => self.posted.push(posted),
        }
    }

    /// Takes the first message that a receive would match.
    pub fn claim(&mut self, pattern: Pattern, peers: &mut PeerTable) -> Option<Claimed> {
        self.take_unexpected(pattern, peers).inspect(|Claimed { envelope, content }| {
            self.claimed
                .extend(content.send.map(|send| ((envelope.source, send), envelope.context)));
        })
    }

    #[inline(always)]
    fn take_unexpected(&mut self, pattern: Pattern, peers: &mut PeerTable) -> Option<Claimed> {
        let taken = self.unexpected.take(&pattern, |it| pattern.matches(&it.envelope))?;
        self.receipts.note_taken(
            taken.envelope.source,
            credit::cost(taken.content.bytes.len()),
            peers,
        );
        Some(taken)
    }

    /// As [`receive`](Self::receive), for that message.
    pub fn receive_claimed(
        &mut self,
        Claimed { envelope, content: Content { send, bytes } }: Claimed,
        into: Stream,
        peers: &mut PeerTable,
        completions: &mut Completions,
    ) -> RequestId {
        let pattern =
            Pattern { context: envelope.context, source: Some(envelope.source), tag: None };
        send.map(|send| self.claimed.remove(&(envelope.source, send)));
        let id = completions.begin(Awaits::Sender(pattern.source));
        let content = Content { send, bytes: &bytes[..] };
        self.pair(Posted { pattern, id, into }, envelope, content, peers, completions);
        id
    }

    /// Drops the whole messages that wait on some contexts. A rendezvous stays until its sender recalls it.
    #[cold]
    pub fn discard(&mut self, is_unwanted: impl Fn(Context) -> bool, peers: &mut PeerTable) {
        self.unexpected.retain(|Claimed { envelope, content }| {
            let is_kept = content.send.is_some() || !is_unwanted(envelope.context);
            if !is_kept {
                self.receipts.note_taken(envelope.source, credit::cost(content.bytes.len()), peers);
            }
            is_kept
        });
    }

    pub fn probe(&mut self, pattern: Pattern) -> Option<Envelope> {
        Some(self.unexpected.find(&pattern, |it| pattern.matches(&it.envelope))?.envelope)
    }

    /// As [`on_message`](Self::on_message), for a whole one. As a rule the oldest receive takes that.
    #[inline(always)]
    pub fn on_eager(
        &mut self,
        envelope: Envelope,
        bytes: &[u8],
        peers: &mut PeerTable,
        completions: &mut Completions,
    ) {
        let content = Content { send: None, bytes };
        let Some(posted) = self.posted.take_front(|it| it.pattern.matches(&envelope)) else {
            return self.on_message(envelope, content, peers, completions);
        };
        self.receipts.note_arrived(envelope.source, credit::cost(bytes.len()), false, peers);
        self.pair(posted, envelope, content, peers, completions);
    }

    #[inline(never)]
    pub fn on_message(
        &mut self,
        envelope: Envelope,
        content: Content<&[u8]>,
        peers: &mut PeerTable,
        completions: &mut Completions,
    ) {
        let posted = self.posted.take(&envelope, |it| it.pattern.matches(&envelope));
        let cost = credit::cost(content.bytes.len());
        let is_held = posted.is_none() && !completions.is_any_hungry();
        self.receipts.note_arrived(envelope.source, cost, is_held, peers);
        match posted {
            Some(posted) => self.pair(posted, envelope, content, peers, completions),
            None => {
                let Content { send, bytes } = content;
                self.unexpected
                    .push(Claimed { envelope, content: Content { send, bytes: bytes.to_vec() } });
            }
        }
    }

    pub fn on_data(
        &mut self,
        from: Peer,
        send: u64,
        data: &[u8],
        completions: &mut Completions,
    ) -> Result<(), Violation> {
        let incoming = self.receiving.get_mut(&(from, send));
        let incoming = incoming.filter(|incoming| data.len() <= incoming.into.left());
        let incoming = incoming.ok_or(Violation("it sent data that was not asked for"))?;
        incoming.into.write(data);
        if incoming.into.left() == 0 {
            completions.end(incoming.id, Some(incoming.arrival));
            self.receiving.remove(&(from, send));
        }
        Ok(())
    }

    pub fn on_recall(&mut self, from: Peer, send: u64, peers: &mut PeerTable) {
        let is_it = |it: &Claimed| it.envelope.source == from && it.content.send == Some(send);
        if let Some(Claimed { content, .. }) = self.unexpected.take_one(is_it) {
            self.receipts.note_taken(from, credit::cost(content.bytes.len()), peers);
            peers.tell(from, Message::Recalled { send });
        }
    }

    #[inline(always)]
    fn pair(
        &mut self,
        Posted { id, mut into, .. }: Posted,
        Envelope { source, tag, len, .. }: Envelope,
        Content { send, bytes }: Content<&[u8]>,
        peers: &mut PeerTable,
        completions: &mut Completions,
    ) {
        into.truncate(len);
        let arrival = Arrival { source, tag, len, received: into.left() };
        match send {
            Some(send) => {
                self.meet(Incoming { id, send, into, arrival }, bytes, peers, completions)
            }
            None => {
                into.write(&bytes[..arrival.received]);
                completions.end(id, Some(arrival));
            }
        }
    }

    /// Carries on a rendezvous that a receive has matched.
    fn meet(
        &mut self,
        incoming: Incoming,
        key: &[u8],
        peers: &mut PeerTable,
        completions: &mut Completions,
    ) {
        let (id, source) = (incoming.id, incoming.arrival.source);
        completions.proceed(id, Awaits::Engine(source));
        if peers.is_gone(source) {
            return;
        }
        if key.is_empty() || incoming.into.as_block().is_none() {
            return self.clear_to_send(incoming, peers, completions);
        }
        let pull =
            Pull { incoming, key: RemoteKey(key.to_vec()), last_read: 0, prefers_messages: None };
        self.activate(source).unread.push_back(pull);
    }

    /// Asks for what is missing of the data, which may be nothing.
    fn clear_to_send(
        &mut self,
        incoming: Incoming,
        peers: &mut PeerTable,
        completions: &mut Completions,
    ) {
        let (source, send, len) = (incoming.arrival.source, incoming.send, incoming.into.left());
        peers.tell(source, Message::ClearToSend { send, len });
        if len > 0 {
            self.receiving.insert((source, send), incoming);
        } else {
            completions.end(incoming.id, Some(incoming.arrival));
        }
    }

    /// Posts reads from `peer`, ends those that are complete, and says whether there were any.
    pub(super) fn advance_pulls(&mut self, peer: Peer, outlets: &mut Outlets<'_>) -> bool {
        let Outlets { lanes, peers, completions } = outlets;
        let queues = &mut self.queues[peer];
        if queues.unread.is_empty() && queues.reading.is_empty() {
            return false;
        }
        let Some(lane) = lanes.routed_lane(peer).filter(|lane| lane.capabilities.read_write) else {
            for Pull { incoming, .. } in std::mem::take(&mut queues.unread) {
                self.clear_to_send(incoming, peers, completions);
            }
            return true;
        };
        let (mut has_moved, mut ends_step) = (false, false);
        while let Some(Pull { incoming, key, last_read, prefers_messages }) =
            queues.unread.front_mut()
        {
            let rest = incoming.into.as_block().filter(|rest| rest.len > 0);
            *prefers_messages = prefers_messages
                .or_else(|| lanes.prefers_messages(lane, Direction::Read, rest?.len));
            let Some(rest) = rest.filter(|_| *prefers_messages != Some(true)) else {
                queues.reading.extend(queues.unread.pop_front());
                continue;
            };
            if ends_step || !queues.pace.has_room(lanes, lane) {
                break;
            }
            // The end comes first, since what is missing is asked for from the start.
            let before = rest.len.saturating_sub(if lane.is_neighbour { COPY_STEP } else { PACE });
            let (piece, from) = (rest.after(before), Remote { key: &key.0, offset: before as u64 });
            // SAFETY: the receive ends only once the read is complete, or the lane is closed.
            let posted = unsafe {
                match lane.is_neighbour {
                    true => lanes
                        .routed(peer)
                        .is_some_and(|it| it.try_copy(peer, Direction::Read, piece, from))
                        .then_some(0),
                    false => lanes.post(lane, |transport| transport.read(peer, piece, from)),
                }
            };
            let Some(count) = posted else {
                if !lane.is_neighbour {
                    break;
                }
                // The kernel has refused, so the sender is asked for the rest.
                queues.reading.extend(queues.unread.pop_front());
                continue;
            };
            incoming.into.truncate(before);
            *last_read = count.max(*last_read);
            (has_moved, ends_step) = (true, queues.pace.note_posted(piece.len, *last_read));
        }
        while let Some(pull) =
            self.queues[peer].reading.pop_front_if(|pull| lanes.has_completed(lane, pull.last_read))
        {
            if !lanes.routed(peer).is_some_and(|transport| transport.is_still_linked(peer)) {
                // The receive fails with the peer.
                lanes.broken.push((peer, "it has closed its link to this rank".into()));
                break;
            }
            self.clear_to_send(pull.incoming, peers, completions);
            has_moved = true;
        }
        has_moved
    }
}
