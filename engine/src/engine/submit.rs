//! Starting operations and messages.

use std::sync::atomic::Ordering::Relaxed;

use super::{Engine, Locked, State};
use crate::completions::RequestId;
use crate::datatype::Stream;
use crate::mailbox::{Address, Mailbox, Outgoing, Pattern, SendMode};
use crate::origin::{Author, Operation, Path, Unposted};
use crate::thresholds::{LARGEST_HELD_BACK, LARGEST_SHORT, UNBATCHED_SENDS, smallest_pulled};
use crate::transport::{Access, Span, TransportKind};
use crate::wait::{Call, Subject};
use crate::wire::Message;
use crate::{Peer, Result};

impl Engine {
    /// Starts an operation without blocking, and gives its request unless it has succeeded already.
    #[inline(always)]
    pub fn submit(
        &self,
        state: &mut State,
        path: &Path,
        operation: &mut Unposted<impl Operation>,
    ) -> Option<RequestId> {
        let (origins, _, mut outlets) = state.queues();
        let id = origins.submit(path, operation, &mut outlets);
        // No event shows a sleeper that a queue has stopped only so that the transports are polled.
        if id.is_some() && origins.on(path).is_some_and(|origin| origin.has_queued()) {
            self.push_soon(state);
        }
        id
    }

    /// Starts an operation whose failure a later call reports to its `author`, and returns once no more
    /// than `slack` operations are queued for its target. With none, it has been posted by then.
    #[inline(always)]
    pub fn issue(
        &self,
        state: &mut Locked<'_>,
        path: &Path,
        (author, slack): (Author, u64),
        operation: &mut Unposted<impl Operation>,
        call: &'static str,
    ) -> Result<()> {
        let (origins, _, mut outlets) = state.queues();
        match origins.issue(path, author, operation, &mut outlets)? {
            None => Ok(()),
            Some(number) => {
                let _call = Call::new(call, Subject::Window(path.window)).enter();
                self.await_posted(state, path, number.checked_sub(slack))
            }
        }
    }

    #[inline(never)]
    fn await_posted(&self, state: &mut Locked<'_>, path: &Path, number: Option<u64>) -> Result<()> {
        // Only a poll makes room, and the queue should not grow while there is some.
        self.drive(state);
        self.push_soon(state);
        let Some(number) = number else { return Ok(()) };
        self.wait(state, |State { protocol, .. }| match protocol.origins.on(path) {
            Some(origin) if !origin.has_dequeued(number) => {
                protocol.peers.check_serves(path.peer).map(|()| None)
            }
            _ => Ok(Some(())),
        })
    }

    /// A tagged message, ready to be [sent](Self::send). A long one may be pinned, so the caller must
    /// not have the lock.
    #[inline(always)]
    pub fn prepare(&self, address: Address, mode: SendMode, data: Stream) -> Outgoing {
        let mut outgoing = Outgoing::new(address, mode, data);
        if let Some((TransportKind::Rdma, block)) = self.pullable(&outgoing)
            && let Some(pinner) = self.pinner.as_ref().filter(|it| it.has_room_for_buffers())
            // SAFETY: a stream is readable until its send has ended. The receiver has stopped
            // reading by then, and the pin keeps the pages until it goes.
            && let Ok(pinned) = unsafe { pinner.pin(block, Access::RemoteRead) }
            && let Some(Ok(region)) = self.lock().lanes.routed(address.to).map(|it| it.adopt(pinned))
        {
            outgoing.expose(region);
        }
        outgoing
    }

    /// The commonest send, in few instructions. It says whether it has sent, and declines whatever would
    /// wait or fail. One that is `in_burst` may be held back, as by [`send_in_burst`](Self::send_in_burst).
    ///
    /// # Safety
    ///
    /// `data` is readable, and [short](LARGEST_SHORT).
    #[inline(always)]
    pub unsafe fn send_short(
        &self,
        state: &mut State,
        address: Address,
        data: Span,
        in_burst: bool,
    ) -> bool {
        let State { protocol, lanes, .. } = state;
        if !protocol.peers.is_familiar(address.to) || protocol.is_void(address.context) {
            return false;
        }
        let is_held = in_burst && self.is_past_start_of_burst(&mut protocol.mailbox, address.to);
        let data = match data.len {
            // Its address may be null.
            0 => &[],
            // SAFETY: the caller's promise.
            len => unsafe { std::slice::from_raw_parts(data.start, len) },
        };
        if !protocol.mailbox.send_short(address, data, is_held, lanes) {
            return false;
        }
        if is_held {
            self.hold_sends(state);
        } else if self.holds_sends.load(Relaxed) {
            self.push(state);
        }
        true
    }

    /// Starts a send to a peer that is not gone, without blocking, and
    /// gives its request unless it has ended already.
    #[inline(always)]
    pub fn send(&self, state: &mut State, outgoing: &mut Outgoing) -> Option<RequestId> {
        let to = outgoing.address.to;
        if state.protocol.is_void(outgoing.address.context) {
            self.discard(state, outgoing);
            return Some(state.protocol.void_request());
        }
        if let Some((TransportKind::Shm | TransportKind::Tcp, block)) = self.pullable(outgoing)
            && let Some(transport) = state.lanes.routed(to)
            // SAFETY: as for a pin.
            && let Ok(region) = unsafe { transport.register(block, Access::RemoteRead) }
        {
            outgoing.expose(region);
        }
        let (_, mailbox, mut outlets) = state.queues();
        mailbox.send(outgoing, &mut outlets)
    }

    /// [Sends](Self::send) and pushes, but the rest of a burst of short sends travels together: at the
    /// [end of the burst](Self::end_burst), or as soon as a batch is full or anybody polls.
    #[inline(always)]
    pub fn send_in_burst(&self, state: &mut State, outgoing: &mut Outgoing) -> Option<RequestId> {
        let (to, len) = (outgoing.address.to, outgoing.data().left());
        let id = self.send(state, outgoing);
        let is_held = id.is_none()
            && len < LARGEST_HELD_BACK
            && to != self.me
            && self.is_past_start_of_burst(&mut state.protocol.mailbox, to);
        if is_held {
            self.hold_sends(state)
        } else {
            self.push(state)
        }
        id
    }

    /// Counts a send.
    #[inline(always)]
    fn is_past_start_of_burst(&self, mailbox: &mut Mailbox, to: Peer) -> bool {
        mailbox.count_burst(to, self.burst.load(Relaxed)) > UNBATCHED_SENDS
    }

    #[inline(always)]
    fn hold_sends(&self, state: &mut State) {
        self.holds_sends.store(true, Relaxed);
        self.push_soon(state);
    }

    #[inline(always)]
    pub fn end_burst(&self) {
        self.start_new_burst();
        if self.holds_sends.load(Relaxed) {
            self.push(&mut self.lock());
        }
    }

    #[inline(always)]
    pub(super) fn start_new_burst(&self) {
        self.burst.store(self.burst.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Pushes what a receive has caused, if anything.
    #[inline(always)]
    pub fn push_after_receive(&self, state: &mut State) {
        if state.protocol.mailbox.is_busy() || !state.protocol.peers.outbox.is_empty() {
            self.push(state);
        }
    }

    /// Unpins a message that was prepared and is not to be sent.
    #[cold]
    pub fn discard(&self, state: &mut State, outgoing: &mut Outgoing) {
        state.protocol.mailbox.retire(outgoing);
        self.push(state);
    }

    /// Starts a receive without blocking.
    #[inline(always)]
    pub fn receive(&self, state: &mut State, pattern: Pattern, into: Stream) -> RequestId {
        if state.protocol.is_void(pattern.context) {
            return state.protocol.void_request();
        }
        let (_, mailbox, outlets) = state.queues();
        mailbox.receive(pattern, into, outlets.peers, outlets.completions)
    }

    /// Revokes a communicator here and on each of its `members`, without blocking.
    #[cold]
    pub fn revoke(&self, communicator: u64, members: impl IntoIterator<Item = Peer>) {
        let state = &mut self.lock();
        members
            .into_iter()
            .for_each(|peer| state.protocol.peers.tell(peer, Message::Void { communicator }));
        state.protocol.revoke(communicator);
        self.push(state);
        self.wake_sleepers(state);
    }

    /// Sends a message that is in no order with operations, and waits until it is on its way.
    #[inline]
    pub fn signal(&self, peer: Peer, message: Message<'_>) -> Result<()> {
        let state = &mut self.lock();
        self.wait(state, |State { lanes, protocol, .. }| {
            Ok(lanes.send(&mut protocol.peers, peer, || message, 0, |_| {})?.then_some(()))
        })?;
        self.push(state);
        Ok(())
    }

    /// Sends a message that nobody waits for, without blocking.
    #[cold]
    pub fn tell(&self, peer: Peer, message: Message<'_>) {
        let mut state = self.lock();
        state.protocol.peers.tell(peer, message);
        self.push(&mut state);
    }

    /// The data and its transport, if its receiver is to read it by itself.
    #[inline]
    fn pullable(&self, outgoing: &Outgoing) -> Option<(TransportKind, Span)> {
        // This spares most messages the search for their route.
        let block = outgoing.data().as_block().filter(|it| it.len > LARGEST_SHORT)?;
        let kind = self.routes.transport(outgoing.address.to)?;
        (block.len >= smallest_pulled(kind)).then_some((kind, block))
    }
}
