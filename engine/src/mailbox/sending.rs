//! The sender's side of tagged messages. Nothing here blocks: what cannot leave yet is queued, with
//! its data still in the program's buffer.

use super::{Mailbox, credit};
use crate::completions::{Awaits, Chore, Completions, RequestId};
use crate::datatype::Stream;
use crate::lanes::Lanes;
use crate::origin::Outlets;
use crate::thresholds::CREDIT;
use crate::transport::Region;
use crate::wire::{Message, Violation};
use crate::{Context, Peer, Result, error};

/// When a send may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// As soon as the buffer is free.
    Standard,
    /// Only once a receive has matched it.
    Synchronous,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub context: Context,
    pub to: Peer,
    pub tag: i32,
}

/// A send, as a value.
pub struct Outgoing {
    pub address: Address,
    mode: SendMode,
    data: Stream,
    /// Set while the receiver may read the data by itself.
    exposure: Option<Box<Region>>,
}

/// A send that its receiver knows of.
pub(super) struct Rendezvous {
    pub id: RequestId,
    send: u64,
    pub outgoing: Outgoing,
}

/// What became of a send that was tried.
enum Tried {
    NoRoom,
    Sent,
    Announced(u64),
}

impl Outgoing {
    #[inline]
    pub fn new(address: Address, mode: SendMode, data: Stream) -> Self {
        Self { address, mode, data, exposure: None }
    }

    #[inline]
    pub fn data(&self) -> &Stream {
        &self.data
    }

    /// Lets the receiver read the data, which its transport has registered.
    pub fn expose(&mut self, region: Region) {
        self.exposure = Some(Box::new(region));
    }

    /// Sends `message` with the next `len` bytes of the data, and says whether there was room.
    #[inline(always)]
    fn carry<'a>(
        &mut self,
        message: impl Fn() -> Message<'a>,
        len: usize,
        outlets: &mut Outlets<'_>,
    ) -> bool {
        let (left, to) = (self.data.left(), self.address.to);
        let sent = outlets.lanes.send(outlets.peers, to, message, len, |out| self.data.read(out));
        let is_sent = matches!(sent, Ok(true));
        // A lane that has just broken takes a message without asking for its bytes.
        self.data.truncate(if is_sent { left - len } else { left });
        is_sent
    }
}

impl Mailbox {
    /// Starts a send to a peer that is not gone, and gives its request unless it has ended already.
    #[inline]
    pub fn send(
        &mut self,
        outgoing: &mut Outgoing,
        outlets: &mut Outlets<'_>,
    ) -> Option<RequestId> {
        let to = outgoing.address.to;
        let is_first = self.queues[to].unsent.is_empty();
        let tried = if is_first { self.try_send(outgoing, outlets) } else { Tried::NoRoom };
        if matches!(tried, Tried::Sent) {
            return None;
        }
        let id = outlets.completions.begin(Awaits::Turn(to));
        let spent = Outgoing::new(outgoing.address, outgoing.mode, Stream::empty());
        let outgoing = std::mem::replace(outgoing, spent);
        match tried {
            Tried::Announced(send) => self.await_receive(id, send, outgoing, outlets.completions),
            _ => self.activate(to).unsent.push_back((id, outgoing)),
        }
        Some(id)
    }

    /// Sends a [short](crate::thresholds::LARGEST_SHORT) message if nothing is in its way, and says whether
    /// it did. Unless it `is_held`, it leaves at once.
    #[inline(always)]
    pub fn send_short(
        &mut self,
        Address { context, to, tag }: Address,
        data: &[u8],
        is_held: bool,
        lanes: &mut Lanes,
    ) -> bool {
        let queues = &mut self.queues[to];
        let is_sent = queues.unsent.is_empty()
            && queues.used_credit < CREDIT
            && lanes.send_whole(to, move || Message::Eager { context, tag, data }, is_held);
        if is_sent {
            queues.used_credit += credit::cost(data.len());
        }
        is_sent
    }

    /// Counts a send, and gives how many to `peer` the burst with this `number` has had.
    #[inline]
    pub fn count_burst(&mut self, peer: Peer, number: u32) -> u32 {
        let burst = &mut self.queues[peer].burst;
        *burst = (number, if burst.0 == number { burst.1.saturating_add(1) } else { 1 });
        burst.1
    }

    /// Whether a send waits for its receiver to ask for the data, or to read it.
    #[inline]
    pub fn has_announced(&self) -> bool {
        !self.announced.is_empty()
    }

    pub fn has_credit(&self, peer: Peer) -> bool {
        self.queues[peer].used_credit < CREDIT
    }

    pub fn has_unsent(&self, peer: Peer) -> bool {
        !self.queues[peer].unsent.is_empty()
    }

    pub fn on_clear_to_send(
        &mut self,
        from: Peer,
        send: u64,
        len: usize,
        completions: &mut Completions,
    ) -> Result<(), Violation> {
        let mut rendezvous = self.take_announced(from, send, len)?;
        if len == 0 {
            completions.end(rendezvous.id, None);
        } else {
            rendezvous.outgoing.data.truncate(len);
            completions.proceed(rendezvous.id, Awaits::Engine(from));
            self.activate(from).cleared.push_back(rendezvous);
        }
        Ok(())
    }

    pub fn on_recalled(
        &mut self,
        from: Peer,
        send: u64,
        completions: &mut Completions,
    ) -> Result<(), Violation> {
        let Rendezvous { id, .. } = self.take_announced(from, send, 0)?;
        completions.fail(id, error!(Cancelled, "the send was cancelled"));
        completions.end(id, None);
        Ok(())
    }

    pub fn on_credit(&mut self, peer: Peer, amount: usize) -> Result<(), Violation> {
        let used = &mut self.queues[peer].used_credit;
        *used =
            used.checked_sub(amount).ok_or(Violation("it returned credit that was not used"))?;
        Ok(())
    }

    /// Sends what has been waiting for `peer`, as far as it can, and says whether there was any.
    pub(super) fn advance_sends(&mut self, peer: Peer, outlets: &mut Outlets<'_>) -> bool {
        for region in self.queues[peer].retired.drain(..) {
            let pinned = outlets.lanes.routed(peer).and_then(|it| it.deregister(region));
            outlets.completions.chores.extend(pinned.map(Chore::Drop));
        }
        let mut has_moved = false;
        while let Some((id, mut outgoing)) = self.queues[peer].unsent.pop_front() {
            match self.try_send(&mut outgoing, outlets) {
                Tried::NoRoom => {
                    self.queues[peer].unsent.push_front((id, outgoing));
                    break;
                }
                Tried::Sent => drop(outlets.completions.end(id, None)),
                Tried::Announced(send) => {
                    self.await_receive(id, send, outgoing, outlets.completions)
                }
            }
            has_moved = true;
        }
        let cleared = &mut self.queues[peer].cleared;
        while let Some(Rendezvous { id, send, outgoing }) = cleared.front_mut() {
            let len = outgoing.data.left().min(outlets.lanes.payload_limit(peer));
            if !outgoing.carry(|| Message::Data { send: *send, data: &[] }, len, outlets) {
                break;
            }
            if outgoing.data.left() == 0 {
                outlets.completions.end(*id, None);
                cleared.pop_front();
            }
            has_moved = true;
        }
        has_moved
    }

    /// Ends the receiver's access to the data.
    pub fn retire(&mut self, outgoing: &mut Outgoing) {
        if let Some(region) = outgoing.exposure.take() {
            self.activate(outgoing.address.to).retired.push(region.id);
        }
    }

    #[inline(always)]
    fn try_send(&mut self, outgoing: &mut Outgoing, outlets: &mut Outlets<'_>) -> Tried {
        let (Address { context, to, tag }, len) = (outgoing.address, outgoing.data.left());
        let (limit, used) = (outlets.lanes.payload_limit(to), &mut self.queues[to].used_credit);
        if *used >= CREDIT {
            return Tried::NoRoom;
        }
        if outgoing.mode == SendMode::Standard && len <= limit && outgoing.exposure.is_none() {
            if !outgoing.carry(|| Message::Eager { context, tag, data: &[] }, len, outlets) {
                return Tried::NoRoom;
            }
            *used += credit::cost(len);
            return Tried::Sent;
        }
        let key = outgoing.exposure.as_deref().map(|region| &region.key.0[..]);
        let (send, key) = (self.last_send + 1, key.filter(|key| key.len() <= limit).unwrap_or(&[]));
        let message = Message::ReadyToSend { context, tag, len, send, key };
        if !matches!(outlets.lanes.send(outlets.peers, to, || message, 0, |_| {}), Ok(true)) {
            return Tried::NoRoom;
        }
        *used += credit::cost(key.len());
        self.last_send = send;
        Tried::Announced(send)
    }

    fn await_receive(
        &mut self,
        id: RequestId,
        send: u64,
        outgoing: Outgoing,
        completions: &mut Completions,
    ) {
        completions.proceed(id, Awaits::Receive { peer: outgoing.address.to, send });
        self.announced.insert(send, Rendezvous { id, send, outgoing });
    }

    /// The rendezvous of which `from` wants `len` bytes.
    fn take_announced(
        &mut self,
        from: Peer,
        send: u64,
        len: usize,
    ) -> Result<Rendezvous, Violation> {
        let fits =
            |it: &Rendezvous| it.outgoing.address.to == from && len <= it.outgoing.data.left();
        let is_known = self.announced.get(&send).is_some_and(fits);
        let rendezvous = is_known.then(|| self.announced.remove(&send)).flatten();
        let mut rendezvous =
            rendezvous.ok_or(Violation("it asked for a message that was not announced"))?;
        self.retire(&mut rendezvous.outgoing);
        Ok(rendezvous)
    }
}
