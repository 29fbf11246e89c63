//! The contract between windows and the things that move bytes.
//!
//! A transport keeps one *link* to each peer, and connects it on first use, from either end or
//! from both at once. It owns no thread on the data path, and blocks only briefly to
//! [wake a neighbour](Transport::prefers_messages): the engine calls it under one lock, from whichever thread
//! is driving progress.
//!
//! # Order on a link
//!
//! - Messages arrive once each, in the order sent.
//! - A message arrives only after the data of every earlier write is visible to the target's CPU.
//! - Atomics on one word are applied in the order posted.
//! - Operations that were [`Post::Queued`] are reported complete in the order posted.
//! - A read completes only after the data of every earlier write is visible too.
//!
//! Nothing else is ordered. In particular a read may take its data after a later message has
//! arrived, so the engine waits for reads before it tells the target that it has finished.
//!
//! # Failure
//!
//! Posting never fails. A link that cannot carry anything answers [`Post::Full`], and is reported once.
//! One that is [lost](Events::lost) is never connected again: its peer has ended, has closed it, or has
//! broken the rules. One that is only [broken](Events::broken) may be, from either end, and starts
//! empty. The engine reaches such transports through a [`Network`](crate::network::Network), on which
//! no link breaks.

use std::any::Any;
use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use crate::{Peer, Result};

/// Every transport carries messages of at least this many bytes.
pub const MIN_MESSAGE_LIMIT: usize = 4096;
/// The engine polls this often before it gives up on a peer. That is enough to deliver what has
/// arrived, and to look at new connections too.
pub const LAST_POLLS: usize = 256;

/// The ways in which two ranks can reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TransportKind {
    /// Shared memory, within one host.
    Shm,
    /// RDMA verbs: InfiniBand, RoCE or soft-RoCE.
    Rdma,
    /// TCP.
    Tcp,
}

impl fmt::Display for TransportKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Shm => "shm",
            Self::Rdma => "rdma",
            Self::Tcp => "tcp",
        })
    }
}

/// What a link can do. It is known before the link connects, and never changes, but for `atomics` as the peer is
/// met. Both ends have the same message limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The longest message, at least [`MIN_MESSAGE_LIMIT`].
    pub message_limit: usize,
    /// Whether [`Transport::write`] and [`Transport::read`] may be called. Where they may not,
    /// the engine moves the bytes as messages.
    pub read_write: bool,
    /// Whether [`Transport::atomic`] may be called.
    pub atomics: bool,
    /// The size below which the engine's messages are cheaper than a write or a read.
    pub smallest_transfer: usize,
}

impl Capabilities {
    /// What every link can do.
    pub const LEAST: Self = Self {
        message_limit: MIN_MESSAGE_LIMIT,
        read_write: false,
        atomics: false,
        smallest_transfer: 0,
    };
}

/// Why a pair's traffic is not on its best path.
#[derive(Clone, Debug)]
pub struct Detour {
    /// What it takes instead. That is the best path again if none `is_carrying` it.
    pub transport: TransportKind,
    pub device: Arc<str>,
    pub is_carrying: bool,
    /// What is wrong with each better path.
    pub cause: String,
}

/// What became of a posted operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Post {
    /// Accepted, and the caller has its buffer back. No completion follows.
    Done,
    /// Accepted whole, however large. The transport keeps the buffer until it counts the
    /// operation in [`Events::completed`], or the link is lost or closed.
    Queued,
    /// Not accepted, and nothing happened. Push, poll and try again.
    Full,
}

/// Bytes of this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first byte.
    pub start: *mut u8,
    /// How many bytes.
    pub len: usize,
}

impl Span {
    /// No bytes.
    pub const EMPTY: Self = Self { start: std::ptr::null_mut(), len: 0 };

    /// All but the first `count` bytes.
    #[must_use]
    pub fn after(self, count: usize) -> Self {
        Self { start: self.start.wrapping_add(count), len: self.len - count }
    }
}

// SAFETY: a span is only an address and a length. Whoever dereferences it answers for the access.
unsafe impl Send for Span {}
// SAFETY: as for `Send`.
unsafe impl Sync for Span {}

/// Which way the bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the target.
    Write,
    /// From it.
    Read,
}

/// Who may reach registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only this rank's own transfers, which then need no copy. No page is pinned before one
    /// needs it.
    Local,
    /// Peers too, by write, read and atomic, and to these bytes exactly.
    Remote,
    /// As `Remote`, but peers may only read.
    RemoteRead,
}

/// Names a registration to the transport that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegionId(pub u64);

/// What a peer needs to reach a region. Only the transport that made it can read it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct RemoteKey(pub Vec<u8>);

// A key gives access to memory, so it stays out of logs.
impl fmt::Debug for RemoteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RemoteKey(..)")
    }
}

/// Registered memory.
#[derive(Debug)]
pub struct Region {
    /// For [`Transport::deregister`].
    pub id: RegionId,
    /// For peers. Empty when the access is [`Access::Local`].
    pub key: RemoteKey,
}

/// Memory that a device has pinned, until this is dropped. Only its transport can read it.
pub struct Pinned(pub Box<dyn Any + Send>);

/// The slow part of registering memory with a device. The engine calls it without its lock.
pub trait Pinner: Send + Sync {
    /// Pins memory that is not empty, for peers. Running out is a `NoMem` error.
    ///
    /// # Safety
    ///
    /// The memory stays mapped, and writable if peers may write it, until the result is dropped.
    unsafe fn pin(&self, memory: Span, access: Access) -> Result<Pinned>;

    /// Whether a buffer may be pinned for one message. Under a limit on locked memory it could take
    /// the room that a window needs.
    fn has_room_for_buffers(&self) -> bool;
}

/// A place in a peer's region. The engine has checked that the access fits.
#[derive(Clone, Copy, Debug)]
pub struct Remote<'a> {
    /// The key that the peer's transport made. A malformed or stale one loses the link.
    pub key: &'a [u8],
    /// Bytes from the start of the region.
    pub offset: u64,
}

impl Remote<'_> {
    pub const NOWHERE: Self = Self { key: &[], offset: 0 };
}

/// An update of one aligned 8-byte word by the target's device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds, wrapping.
    FetchAdd(u64),
    /// Stores `new` if the word equals `expected`.
    CompareSwap {
        /// The value to look for.
        expected: u64,
        /// The value to store.
        new: u64,
    },
}

/// Receives what [`Transport::poll`] finds.
pub trait Events {
    /// A message has arrived. The bytes have no particular alignment.
    fn message(&mut self, from: Peer, bytes: &[u8]);

    /// Bytes have arrived, though they may be no message. That shows the peer to be running.
    fn heard(&mut self, from: Peer) {
        let _ = from;
    }

    /// The oldest `count` queued operations of the link are complete.
    fn completed(&mut self, peer: Peer, count: usize);

    /// The oldest queued operation is an atomic that may or may not have been applied.
    fn failed(&mut self, peer: Peer) {
        self.lost(peer, "its link broke during an atomic");
    }

    /// The link has carried packets both ways, and takes posts. Only a rail says so.
    fn connected(&mut self, peer: Peer) {
        let _ = peer;
    }

    /// As [`lost`](Self::lost), but the link may be connected again. Only a rail says so.
    fn broken(&mut self, peer: Peer, cause: &str) {
        self.lost(peer, cause);
    }

    /// The link has ended for good. Every message that arrived whole has been delivered, and the
    /// transport will never again touch a buffer that was posted on the link.
    fn lost(&mut self, peer: Peer, cause: &str);
}

/// Moves bytes between this rank and its peers. See the [module](self) for order and failure.
///
/// The engine names its own rank as the peer only to a transport that has atomics.
pub trait Transport: Send {
    /// Which transport this is.
    fn kind(&self) -> TransportKind;

    /// Whether it is, or has a rail of, this kind.
    fn carries(&self, kind: TransportKind) -> bool {
        kind == self.kind()
    }

    /// What the link to `peer` can do.
    fn capabilities(&mut self, peer: Peer) -> Capabilities;

    /// Learns the address of a peer. Nothing is sent until first use, and only peers that have been met may call.
    fn meet(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let _ = (peer, address);
        Ok(())
    }

    /// Whether it has the address of `peer`, or needs none. Until then each post is [`Post::Full`].
    fn has_met(&mut self, peer: Peer) -> bool {
        let _ = peer;
        true
    }

    /// A peer that has been posted to or asked about, and has not been met. It names each once.
    fn take_unmet(&mut self) -> Option<Peer> {
        None
    }

    /// The RDMA port on the best path to a peer that has been met.
    fn device(&self, peer: Peer) -> Option<Arc<str>> {
        let _ = peer;
        None
    }

    /// Whether a write that was queued completes only once the target's host has its data.
    fn completes_on_arrival(&self) -> bool {
        false
    }

    /// Registers memory, which is not empty and may overlap other regions. Transfers whose local
    /// buffer lies in any region may use it in place. Running out is a `NoMem` error.
    ///
    /// # Safety
    ///
    /// The memory stays mapped and writable until [`deregister`](Self::deregister) returns or
    /// the transport is dropped.
    unsafe fn register(&mut self, memory: Span, access: Access) -> Result<Region>;

    /// What pins memory for this transport, if registering is slow.
    fn pinner(&self) -> Option<Arc<dyn Pinner>> {
        None
    }

    /// As [`register`](Self::register), for memory that this transport's pinner has pinned.
    fn adopt(&mut self, pinned: Pinned) -> Result<Region> {
        let _ = pinned;
        unreachable!("only a transport that has a pinner is given pinned memory")
    }

    /// Ends a registration. Once the result is dropped its key is dead, and the transport no longer
    /// touches the memory for a peer. Queued transfers of this rank whose buffer lies in it still
    /// complete.
    fn deregister(&mut self, region: RegionId) -> Option<Box<dyn Send>>;

    /// Sends a message of `len` bytes, from 1 to the link's limit. If there is room, `fill` is
    /// called once to write all of them in place and the answer is `Done`; it is never `Queued`.
    fn send(&mut self, peer: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post;

    /// [Sends](Self::send) and [pushes](Self::push).
    fn send_now(&mut self, peer: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        let post = self.send(peer, len, fill);
        self.push();
        post
    }

    /// Sends a message of `head` and then `data`, which is not empty. A transport that can send the
    /// data from where it lies answers `Queued`, and saves a copy.
    ///
    /// # Safety
    ///
    /// `data` stays readable for as long as [`Post`] says that the transport keeps it.
    unsafe fn send_in_place(&mut self, peer: Peer, head: &[u8], data: Span) -> Post {
        // SAFETY: the caller's promise.
        self.send(peer, head.len() + data.len, &mut |out| unsafe { join(head, data, out) })
    }

    /// Copies `source`, which is not empty, to the peer. Completion frees the source and says
    /// nothing about the target: see [`flush`](Self::flush).
    ///
    /// # Safety
    ///
    /// `source` stays readable for as long as [`Post`] says that the transport keeps it.
    unsafe fn write(&mut self, peer: Peer, source: Span, to: Remote<'_>) -> Post;

    /// Fills `destination`, which is not empty, from the peer. It is filled on completion.
    ///
    /// # Safety
    ///
    /// `destination` stays writable for as long as [`Post`] says that the transport keeps it.
    unsafe fn read(&mut self, peer: Peer, destination: Span, from: Remote<'_>) -> Post;

    /// Copies to or from a neighbour at once, and says whether it could. The kernel refuses some memory that the
    /// neighbour itself can reach, such as a device's, and that does the link no harm.
    ///
    /// # Safety
    ///
    /// `local` is readable for a write, and writable for a read.
    unsafe fn try_copy(
        &mut self,
        peer: Peer,
        direction: Direction,
        local: Span,
        remote: Remote<'_>,
    ) -> bool {
        let _ = (peer, direction, local, remote);
        false
    }

    /// Whether the peer still had this link when the last read ended. A peer that has given up on
    /// this rank has taken its buffers back, and on most transports that fails the read by itself.
    fn is_still_linked(&mut self, peer: Peer) -> bool {
        let _ = peer;
        true
    }

    /// Applies `atomic` at the peer. On completion `previous` holds the word's earlier value.
    ///
    /// # Safety
    ///
    /// `previous` stays writable for as long as [`Post`] says that the transport keeps it.
    unsafe fn atomic(
        &mut self,
        peer: Peer,
        atomic: Atomic,
        at: Remote<'_>,
        previous: *mut u64,
    ) -> Post {
        let _ = (peer, atomic, at, previous);
        unreachable!("the engine asks for atomics only where the capabilities offer them")
    }

    /// Completes when every earlier write on the link is visible to the target's CPU.
    fn flush(&mut self, peer: Peer) -> Post;

    /// Starts everything that was held back to be batched. Polling alone then completes it.
    /// This is called before every poll, so it must cost next to nothing when idle.
    fn push(&mut self);

    /// Does a bounded amount of the work that is ready, sending whatever the transport itself
    /// owes in reply, and says whether there was any.
    fn poll(&mut self, events: &mut dyn Events) -> bool;

    /// Prepares for a thread to sleep on [`event_fds`](Self::event_fds). Answers `false` if there is
    /// work to poll already. Either way [`disarm`](Self::disarm) follows.
    ///
    /// Until then a descriptor becomes readable whenever a poll has something to do: a message,
    /// a peer's request or connection, a completion, a lost link, a retry that is due, or room
    /// after `Full`. Other threads may post, push and poll meanwhile, and that still holds. Those of
    /// an idle transport never are.
    fn arm(&mut self) -> bool;

    /// The sleeper is awake. Clears the descriptors, and spares peers the cost of waking this rank.
    fn disarm(&mut self);

    /// The descriptors to sleep on. They are the same for as long as the transport lives.
    fn event_fds(&self) -> Vec<BorrowedFd<'_>>;

    /// Whether all that was accepted on live links would still arrive if this process ended now.
    fn is_drained(&mut self) -> bool;

    /// Whether the peer's kernel or adapter answers, whatever its process is doing. It is asked a
    /// few times a second while the peer is silent, and never blocks.
    fn host_answers(&mut self, peer: Peer) -> bool;

    /// Ends the link for good, without an event. On return the transport will never again
    /// touch a buffer that was posted on it.
    fn close(&mut self, peer: Peer);

    /// Does what is due once some time has `passed`, and says whether it has reported anything. It is
    /// called a few times a second.
    fn tick(&mut self, passed: Duration, events: &mut dyn Events) -> bool {
        let _ = (passed, events);
        false
    }

    /// Tells neighbours whether a thread of the program does nothing but poll.
    fn set_waiting(&mut self, is_waiting: bool) {
        let _ = is_waiting;
    }

    /// Whether messages would move `len` bytes sooner than a write or a read. There is no answer unless the peer
    /// is a neighbour that is [waiting](Self::set_waiting), and so would copy its share at once. To wake one may take
    /// a small part of the time that the copy would.
    fn prefers_messages(&mut self, peer: Peer, direction: Direction, len: usize) -> Option<bool> {
        let _ = (peer, direction, len);
        None
    }

    /// Where the traffic to `peer` goes, unless that is its best path.
    fn detour(&mut self, peer: Peer) -> Option<Detour> {
        let _ = peer;
        None
    }

    /// Starts to connect a rail's link, unless it is up or connecting. An event says how that ends.
    fn connect(&mut self, peer: Peer) {
        let _ = peer;
    }

    /// As [`close`](Self::close), but a rail's link may be connected again. Nothing more that was sent
    /// on it is delivered or applied here.
    fn reset(&mut self, peer: Peer) {
        self.close(peer);
    }

    /// Whether a rail's link keeps sending what nobody acknowledges, and would not soon give up.
    fn is_stalled(&mut self, peer: Peer) -> bool {
        let _ = peer;
        false
    }
}

/// Fills `out` with `head` and then `data`.
///
/// # Safety
///
/// `data` is readable.
pub unsafe fn join(head: &[u8], data: Span, out: &mut [u8]) {
    let (start, rest) = out.split_at_mut(head.len());
    start.copy_from_slice(head);
    // SAFETY: the caller's promise, and the slice has the length of the data.
    unsafe { rest[..data.len].as_mut_ptr().copy_from(data.start, data.len) };
}
