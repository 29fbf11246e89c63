//! The transport: a ring in each direction between two ranks, each made by its writer.

mod across;
mod costs;
mod sockets;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use farwin_engine::transport::{
    Access, Capabilities, Direction, Events, Post, Region, RegionId, Remote, RemoteKey, Span,
    Transport, TransportKind,
};
use farwin_engine::{Peer, PeerMap, Result};

use self::across::microseconds;
use self::costs::BothCosts;
use self::sockets::{Sockets, has_hung_up, wake_peer};
use crate::cross_memory::Process;
use crate::neighbourhood::Neighbourhood;
use crate::ring::{Corrupt, MESSAGE_LIMIT, Reader, Sender, unpack};

/// Looking at the sockets is a system call, so a thread that polls does it this seldom.
const SOCKET_PERIOD: Duration = Duration::from_micros(50);
const POLLS_BETWEEN_CLOCK_READS: u32 = 16;
/// How many records a poll takes from a ring that the one before found busy too.
const STREAMED_RECORDS: usize = 32;

/// Moves bytes between the ranks of one host.
pub struct ShmTransport {
    neighbourhood: Arc<Neighbourhood>,
    sockets: Sockets,
    /// Finds the endpoint in the address of a peer that is met late.
    endpoint_in: fn(&[u8]) -> Result<Vec<u8>>,
    links: PeerMap<Neighbour>,
    inbound: Vec<Inbound>,
    /// Who has messages that are held, or that it may be sleeping through.
    written: Vec<Peer>,
    /// Whose ring was full, and for a message of what length.
    blocked: Vec<(Peer, usize)>,
    failing: Vec<(Peer, String)>,
    may_attach_across: bool,
    /// Where the records of a writer that is not trusted are read. In the ring it could change one
    /// between the check of a range and its use.
    copy: Option<Vec<u8>>,
    is_armed: bool,
    shows_waiting: bool,
    /// Whether a connection was refused for now. No event says when to try again.
    must_retry: bool,
    polls: u32,
    sockets_seen: Instant,
}

#[derive(Default)]
struct Neighbour {
    outbound: Outbound,
    /// Found out when first needed.
    process: Option<Option<Process>>,
    costs: BothCosts,
}

/// Each ring has a socket, which wakes the other end and shows when its process has ended.
#[derive(Default)]
enum Outbound {
    #[default]
    Unconnected,
    Open(Sender, OwnedFd),
    Closed,
}

struct Inbound {
    peer: Peer,
    reader: Reader,
    socket: OwnedFd,
    /// Whether the last poll found a record.
    is_streaming: bool,
}

impl ShmTransport {
    pub(crate) fn new(
        neighbourhood: Arc<Neighbourhood>,
        listener: OwnedFd,
        may_attach_across: bool,
    ) -> io::Result<Self> {
        Ok(Self {
            sockets: Sockets::new(listener)?,
            endpoint_in: |address| Ok(address.to_vec()),
            links: PeerMap::default(),
            neighbourhood,
            inbound: Vec::new(),
            written: Vec::new(),
            blocked: Vec::new(),
            failing: Vec::new(),
            may_attach_across,
            copy: None,
            is_armed: false,
            shows_waiting: false,
            must_retry: false,
            polls: 0,
            sockets_seen: Instant::now(),
        })
    }

    /// Has [`meet`](Transport::meet) take addresses of which the endpoint is only a part.
    #[must_use]
    pub fn with_address_reader(self, endpoint_in: fn(&[u8]) -> Result<Vec<u8>>) -> Self {
        Self { endpoint_in, ..self }
    }

    pub(crate) fn distrustful(self) -> Self {
        Self { copy: Some(Vec::new()), ..self }
    }

    #[cold]
    fn fail(&mut self, peer: Peer, cause: String) {
        let before = std::mem::replace(&mut self.links[peer].outbound, Outbound::Closed);
        if !matches!(before, Outbound::Closed) {
            self.failing.push((peer, cause));
            self.sockets.wake_sleeper();
        }
    }

    #[cold]
    fn block(&mut self, peer: Peer, len: usize) {
        self.blocked.retain(|&(other, _)| other != peer);
        self.blocked.push((peer, len));
        if self.is_armed && !self.arm_writers() {
            self.sockets.wake_sleeper();
        }
    }

    /// Says whether every blocked ring is still full.
    fn arm_writers(&mut self) -> bool {
        self.blocked.iter().all(|&(peer, len)| match &mut self.links[peer].outbound {
            Outbound::Open(sender, _) => {
                sender.set_sleeping(true);
                !sender.has_room(len)
            }
            Outbound::Unconnected | Outbound::Closed => false,
        })
    }

    /// Says whether a full ring has room again.
    #[cold]
    fn unblock(&mut self) -> bool {
        let before = self.blocked.len();
        self.blocked.retain(|&(peer, len)| match &mut self.links[peer].outbound {
            Outbound::Open(sender, _) => !sender.has_room(len),
            Outbound::Unconnected | Outbound::Closed => false,
        });
        self.blocked.len() < before
    }

    /// Takes only one record from a ring that was quiet: a look at the next is a miss, which would
    /// delay the reply.
    #[inline(never)]
    fn deliver(&mut self, index: usize, events: &mut dyn Events) {
        let Inbound { peer, reader, socket, is_streaming } = &mut self.inbound[index];
        let (peer, copy, costs) = (*peer, &mut self.copy, &mut self.links[*peer].costs);
        let mut open = |record: &[u8]| {
            let opened = open(record, copy, |bytes| events.message(peer, bytes));
            costs.note_passed(Direction::Read, record.len());
            opened
        };
        for _ in 0..if std::mem::replace(is_streaming, true) { STREAMED_RECORDS } else { 1 } {
            match reader.take(&mut open) {
                Ok(false) => break,
                Ok(true) if reader.give_room() => wake_peer(socket),
                Ok(true) => {}
                Err(Corrupt) => {
                    self.inbound.retain(|inbound| inbound.peer != peer);
                    return self.fail(peer, "its ring is corrupt".into());
                }
            }
        }
    }

    /// What a poll does besides, now and then.
    #[inline(never)]
    fn look_around(&mut self) {
        // While a thread sleeps, the sockets' events are what wakes it, so they are left alone.
        if !self.is_armed && self.sockets_seen.elapsed() >= SOCKET_PERIOD {
            self.serve_sockets();
            self.show_still_waiting();
        }
    }

    fn show_still_waiting(&mut self) {
        if self.shows_waiting {
            self.set_waiting(true);
        }
    }

    #[cold]
    fn report_failures(&mut self, events: &mut dyn Events) {
        // A peer's last words may be in a ring that has yet to be accepted.
        self.admit_callers();
        for (peer, cause) in std::mem::take(&mut self.failing) {
            for Inbound { reader, .. } in self.inbound.iter_mut().filter(|it| it.peer == peer) {
                let mut open = |it: &[u8]| open(it, &mut self.copy, |it| events.message(peer, it));
                while let Ok(true) = reader.take(&mut open) {}
            }
            self.close(peer);
            events.lost(peer, &cause);
        }
    }
}

/// Hands over the messages of a record.
#[inline(always)]
fn open(
    record: &[u8],
    copy: &mut Option<Vec<u8>>,
    deliver: impl FnMut(&[u8]),
) -> Result<(), Corrupt> {
    let copy = copy.as_mut().map(|copy| {
        record.clone_into(copy);
        &copy[..]
    });
    unpack(copy.unwrap_or(record), deliver)
}

impl Transport for ShmTransport {
    fn kind(&self) -> TransportKind {
        TransportKind::Shm
    }

    fn capabilities(&mut self, peer: Peer) -> Capabilities {
        let read_write = self.process(peer).is_some();
        Capabilities {
            message_limit: MESSAGE_LIMIT,
            read_write,
            atomics: false,
            smallest_transfer: costs::SMALLEST,
        }
    }

    fn meet(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        self.neighbourhood.meet(peer, &(self.endpoint_in)(address)?)
    }

    /// The origin copies by itself, so there is nothing to keep here.
    unsafe fn register(&mut self, memory: Span, _: Access) -> Result<Region> {
        let key = [memory.start.addr() as u64, memory.len as u64];
        Ok(Region { id: RegionId(0), key: RemoteKey(bytemuck::bytes_of(&key).to_vec()) })
    }

    fn deregister(&mut self, _: RegionId) -> Option<Box<dyn Send>> {
        None
    }

    fn send(&mut self, peer: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        if matches!(self.links[peer].outbound, Outbound::Unconnected) {
            self.connect(peer);
        }
        let Neighbour { outbound: Outbound::Open(sender, _), costs, .. } = &mut self.links[peer]
        else {
            return Post::Full;
        };
        if !sender.send(len, fill) {
            self.block(peer, len);
            return Post::Full;
        }
        costs.note_passed(Direction::Write, len);
        if !self.written.contains(&peer) {
            self.written.push(peer);
        }
        Post::Done
    }

    fn send_now(&mut self, peer: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        if let Outbound::Open(sender, socket) = &mut self.links[peer].outbound
            && self.written.is_empty()
            && sender.send_alone(len, fill)
        {
            if sender.push() {
                wake_peer(socket);
            }
            return Post::Done;
        }
        let post = self.send(peer, len, fill);
        self.push();
        post
    }

    unsafe fn write(&mut self, peer: Peer, source: Span, to: Remote<'_>) -> Post {
        // SAFETY: the caller's promise.
        let copied = unsafe { self.copy_across(peer, Direction::Write, source, to) };
        self.done_or_failed(peer, copied)
    }

    unsafe fn read(&mut self, peer: Peer, destination: Span, from: Remote<'_>) -> Post {
        // SAFETY: the caller's promise.
        let copied = unsafe { self.copy_across(peer, Direction::Read, destination, from) };
        self.done_or_failed(peer, copied)
    }

    unsafe fn try_copy(
        &mut self,
        peer: Peer,
        direction: Direction,
        local: Span,
        remote: Remote<'_>,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.copy_across(peer, direction, local, remote) }.is_ok()
    }

    /// The kernel copies whether or not the peer still wants that.
    fn is_still_linked(&mut self, peer: Peer) -> bool {
        let inbound = self.inbound.iter().find(|inbound| inbound.peer == peer);
        inbound.is_some_and(|inbound| !has_hung_up(&inbound.socket))
    }

    fn flush(&mut self, _: Peer) -> Post {
        fence(SeqCst);
        Post::Done
    }

    fn push(&mut self) {
        while let Some(peer) = self.written.pop() {
            if let Outbound::Open(sender, socket) = &mut self.links[peer].outbound
                && sender.push()
            {
                wake_peer(socket);
            }
        }
    }

    fn poll(&mut self, events: &mut dyn Events) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_BETWEEN_CLOCK_READS) {
            self.look_around();
        }
        let (mut worked, mut index) = (false, 0);
        while let Some(Inbound { reader, is_streaming, .. }) = self.inbound.get_mut(index) {
            if reader.is_empty() {
                *is_streaming = false;
            } else {
                self.deliver(index, events);
                worked = true;
            }
            index += 1;
        }
        worked |= !self.blocked.is_empty() && self.unblock();
        if !self.failing.is_empty() {
            self.report_failures(events);
            worked = true;
        }
        worked
    }

    fn arm(&mut self) -> bool {
        self.is_armed = true;
        self.inbound.iter().for_each(|inbound| inbound.reader.set_sleeping(true));
        self.inbound.iter().all(|inbound| inbound.reader.is_empty())
            && self.arm_writers()
            && self.failing.is_empty()
            && !std::mem::take(&mut self.must_retry)
    }

    fn disarm(&mut self) {
        self.is_armed = false;
        self.inbound.iter().for_each(|inbound| inbound.reader.set_sleeping(false));
        self.serve_sockets();
        self.show_still_waiting();
    }

    fn set_waiting(&mut self, is_waiting: bool) {
        let when = is_waiting.then(microseconds);
        self.shows_waiting = is_waiting;
        self.inbound.iter().for_each(|inbound| inbound.reader.set_waiting(when));
    }

    fn prefers_messages(&mut self, peer: Peer, direction: Direction, len: usize) -> Option<bool> {
        self.prefers_ring(peer, direction, len)
    }

    fn event_fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.sockets.as_fd()]
    }

    /// A ring outlives its writer, even in a socket that has yet to be accepted.
    fn is_drained(&mut self) -> bool {
        self.written.is_empty()
    }

    fn host_answers(&mut self, _: Peer) -> bool {
        true
    }

    fn close(&mut self, peer: Peer) {
        if self.neighbourhood.has_met(peer) {
            self.links[peer].outbound = Outbound::Closed;
            self.inbound.retain(|inbound| inbound.peer != peer);
            self.failing.retain(|&(other, _)| other != peer);
        }
    }
}
