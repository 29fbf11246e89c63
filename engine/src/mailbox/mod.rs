//! Tagged messages, and matching them with receives.
//!
//! A short message is sent eagerly, and is held if it comes before its receive. A longer one goes by
//! rendezvous. Once a receive has matched it, the receiver reads the sender's buffer by itself, or
//! asks for the data in messages if a buffer has gaps or the lane cannot read.

mod credit;
mod matching;
mod receiving;
mod sending;

use std::collections::VecDeque;

pub use receiving::Claimed;
use rustc_hash::FxHashMap;
pub use sending::{Address, Outgoing, SendMode};

use self::credit::Receipts;
use self::matching::{Entry, Queue, inward};
use self::receiving::{Incoming, Posted, Pull};
use self::sending::Rendezvous;
use crate::completions::{Awaits, Completions, RequestId};
use crate::lanes::Pace;
use crate::origin::Outlets;
use crate::peers::PeerTable;
use crate::transport::RegionId;
use crate::wire::Message;
use crate::{Context, Error, Peer, PeerMap};

/// Which messages a receive takes. `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    pub context: Context,
    pub source: Option<Peer>,
    pub tag: Option<i32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub context: Context,
    pub source: Peer,
    pub tag: i32,
    /// The length as sent, which may exceed the receive's buffer.
    pub len: usize,
}

/// What comes with an envelope.
pub struct Content<Bytes> {
    /// The number of the rendezvous, if it is one.
    pub send: Option<u64>,
    /// The data, or for a rendezvous the key to it.
    pub bytes: Bytes,
}

#[derive(Default)]
pub struct Mailbox {
    posted: Queue<Posted>,
    unexpected: Queue<Claimed>,
    /// The receives that have asked for their data, by sender and rendezvous.
    receiving: FxHashMap<(Peer, u64), Incoming>,
    /// The contexts of the rendezvous that a probe has claimed, until their receives start.
    pub claimed: FxHashMap<(Peer, u64), Context>,
    /// The sends that no receive has cleared yet, by rendezvous.
    announced: FxHashMap<u64, Rendezvous>,
    last_send: u64,
    queues: PeerMap<Queues>,
    /// The peers whose queues are not empty.
    busy: Vec<Peer>,
    pub receipts: Receipts,
}

/// What waits for one peer's lane.
#[derive(Default)]
struct Queues {
    used_credit: usize,
    /// The number of a burst, and how many sends it has had.
    burst: (u32, u32),
    unsent: VecDeque<(RequestId, Outgoing)>,
    cleared: VecDeque<Rendezvous>,
    /// Buffers that the peer has finished reading. A transport cannot be called while it delivers.
    retired: Vec<RegionId>,
    unread: VecDeque<Pull>,
    reading: VecDeque<Pull>,
    pace: Pace,
    is_busy: bool,
}

impl Pattern {
    #[inline]
    fn matches(&self, envelope: &Envelope) -> bool {
        self.context == envelope.context
            && self.source.is_none_or(|source| source == envelope.source)
            && self.tag.is_none_or(|tag| tag == envelope.tag)
    }
}

impl Entry for Pattern {
    fn patterns(&self) -> impl IntoIterator<Item = Pattern> {
        [*self]
    }
}

impl Entry for Envelope {
    fn patterns(&self) -> impl IntoIterator<Item = Pattern> {
        let (context, source, tag) = (self.context, Some(self.source), Some(self.tag));
        [(source, tag), (source, None), (None, tag), (None, None)].map(|(source, tag)| Pattern {
            context,
            source,
            tag,
        })
    }
}

impl Mailbox {
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// A peer that has yet to hear something from this rank, if there is one.
    pub fn first_busy(&self) -> Option<Peer> {
        self.busy.first().copied()
    }

    /// Sends and reads what has been waiting, as far as it can, and says whether there was any.
    pub fn advance(&mut self, outlets: &mut Outlets<'_>) -> bool {
        let mut has_moved = false;
        let mut busy = std::mem::take(&mut self.busy);
        busy.retain(|&peer| {
            has_moved |= self.advance_sends(peer, outlets) | self.advance_pulls(peer, outlets);
            let queues = &mut self.queues[peer];
            queues.is_busy = !(queues.unsent.is_empty()
                && queues.cleared.is_empty()
                && queues.unread.is_empty()
                && queues.reading.is_empty());
            queues.is_busy
        });
        self.busy = busy;
        has_moved
    }

    /// Takes back a message or a receive that has not been matched, which then fails with `why`.
    /// One that its receiver knows of ends only when that has answered, and may have been matched.
    pub fn withdraw(
        &mut self,
        id: RequestId,
        why: Error,
        peers: &mut PeerTable,
        completions: &mut Completions,
    ) {
        match completions.awaits(id) {
            Some(Awaits::Sender(_)) => drop(self.posted.take_one(|posted| posted.id == id)),
            Some(Awaits::Turn(peer)) => {
                let unsent = &mut self.queues[peer].unsent;
                let place = inward(0..unsent.len()).find(|&place| unsent[place].0 == id);
                if let Some((_, mut outgoing)) = place.and_then(|place| unsent.remove(place)) {
                    self.retire(&mut outgoing);
                }
            }
            Some(Awaits::Receive { peer, send }) => {
                peers.tell(peer, Message::Recall { send });
                return completions.proceed(id, Awaits::Engine(peer));
            }
            _ => return,
        }
        completions.fail(id, why);
        completions.end(id, None);
    }

    /// The messages and receives on some contexts that can still be [withdrawn](Self::withdraw).
    pub fn unmatched(&self, is_wanted: impl Fn(Context) -> bool) -> Vec<RequestId> {
        let posted = self.posted.iter().map(|it| (it.id, it.pattern.context));
        let unsent = self.queues.values().flat_map(|queues| &queues.unsent);
        let unsent = unsent.map(|(id, outgoing)| (*id, outgoing.address.context));
        let announced = self.announced.values().map(|it| (it.id, it.outgoing.address.context));
        let all = posted.chain(unsent).chain(announced);
        all.filter(|&(_, context)| is_wanted(context)).map(|(id, _)| id).collect()
    }

    /// Forgets every transfer with `peer`, which is gone. What it had sent whole is still there.
    pub fn forget(&mut self, peer: Peer) {
        self.posted.retain(|posted| posted.pattern.source != Some(peer));
        self.receiving.retain(|(source, _), _| *source != peer);
        let announced = self.announced.extract_if(|_, it| it.outgoing.address.to == peer);
        let mut sends = Vec::from_iter(announced.map(|(_, rendezvous)| rendezvous.outgoing));
        if let Some(queues) = self.queues.get_mut(peer) {
            sends.extend(queues.unsent.drain(..).map(|(_, outgoing)| outgoing));
            queues.cleared.clear();
            queues.unread.clear();
            queues.reading.clear();
        }
        sends.iter_mut().for_each(|outgoing| self.retire(outgoing));
    }

    /// The queues of `peer`, for a caller that adds to them.
    fn activate(&mut self, peer: Peer) -> &mut Queues {
        if !std::mem::replace(&mut self.queues[peer].is_busy, true) {
            self.busy.push(peer);
        }
        &mut self.queues[peer]
    }
}
