//! One reliable queue pair, and all that is posted on it. Any error ends it.

mod bounce;
mod messages;
mod receives;
mod send_queue;
mod staging;
mod transfer;

use std::io;
use std::sync::Arc;

use farwin_engine::transport::{RegionId, RemoteKey};
use farwin_engine::{Error, Peer, Result, auth, error};

use self::bounce::BouncePool;
use self::messages::CREDITS;
pub use self::messages::MESSAGE_LIMIT;
pub use self::receives::Receives;
use self::send_queue::{Chain, DEPTH, Memory, SendQueue};
use self::staging::Staging;
use self::transfer::Transfer;
use crate::endpoint::Endpoint;
use crate::handshake::End;
use crate::nic::Nic;
use crate::regions::{Regions, Target};
use crate::verbs::bindings::IBV_ACCESS_REMOTE_READ;
use crate::verbs::{Buffer, Capacity, CompletionQueue, Path, QueuePair};

pub const CAPACITY: Capacity = Capacity { sends: DEPTH, receives: 0, inline: 256 };

/// What the links of a port have in common.
pub struct Shared {
    pub regions: Regions,
    pub receives: Receives,
    pool: BouncePool,
    /// What peers read to flush.
    scratch: Buffer,
    chain: Chain,
    ring_size: usize,
}

impl Shared {
    pub fn new(nic: &Nic, regions: Regions, receives: usize, thrift: usize) -> Result<Self> {
        let (pool, receives) = (BouncePool::new(nic, thrift)?, Receives::new(nic, receives)?);
        let scratch = Buffer::new(&nic.device, size_of::<u64>(), IBV_ACCESS_REMOTE_READ)?;
        let (chain, ring_size) = (Chain::default(), Staging::size_for(thrift));
        Ok(Self { regions, receives, pool, scratch, chain, ring_size })
    }
}

pub struct ReliableConnection {
    // Declared first, so that it ends before what its requests name.
    pair: QueuePair,
    peer: Peer,
    /// This end, as the handshake tells it.
    pub end: End,
    queue: SendQueue,
    /// The rest of a transfer that did not fit. Nothing else is accepted until it is posted.
    backlog: Option<(Transfer, RemoteKey)>,
    max_transfer: usize,
    /// The peer's scratch word.
    scratch: Target,
    /// Batches that this end may still send, and credits that it has to return.
    credits: u16,
    owed: u16,
}

impl ReliableConnection {
    /// One that awaits [`connect`](Self::connect).
    pub fn new(
        (peer, generation): (Peer, u32),
        nic: &Nic,
        completions: &Arc<CompletionQueue>,
        shared: &Shared,
    ) -> Result<Self> {
        let queue = SendQueue::new(
            peer,
            Staging::new(&nic.device, shared.ring_size)?,
            nic.choice.is_software,
        );
        let receives = Some(&shared.receives.queue);
        let pair =
            QueuePair::reliable(completions, receives, CAPACITY, nic.port, nic.remote_access())
                .map_err(|cause| no_queue_pair(nic, &cause))?;
        // A random start keeps out packets that were meant for an earlier owner of the number.
        let [a, b, c, ..] = auth::nonce()?;
        let end = End {
            generation,
            queue_pair: pair.number,
            first_sequence: u32::from_le_bytes([a, b, c, 0]),
            scratch: Target {
                address: shared.scratch.at(0) as u64,
                rkey: shared.scratch.registration.remote_key,
            },
        };
        Ok(Self {
            pair,
            peer,
            end,
            queue,
            backlog: None,
            max_transfer: 0,
            scratch: Target::default(),
            credits: CREDITS,
            owed: 0,
        })
    }

    /// Makes this end ready, within the limits of both ports.
    pub fn connect(
        &mut self,
        nic: &Nic,
        mine: &Endpoint,
        theirs: &Endpoint,
        end: End,
    ) -> Result<()> {
        self.max_transfer = mine.max_transfer.min(theirs.max_transfer) as usize;
        self.scratch = end.scratch;
        let path = Path {
            route: theirs.route_from(nic),
            mtu: mine.mtu.min(theirs.mtu),
            reads: mine.reads.min(theirs.reads),
            remote_number: end.queue_pair,
            remote_sequence: end.first_sequence,
            local_sequence: self.end.first_sequence,
        };
        self.pair.connect(&path).map_err(|cause| {
            error!(Other, "{} cannot connect a queue pair to the peer: {cause}", nic.device.name)
        })
    }

    /// Posts all that is held or owed, as far as there is room.
    pub fn push(&mut self, shared: &mut Shared) -> Result<()> {
        self.return_credits(shared);
        self.resume(shared)?;
        self.queue.post(&self.pair, &mut shared.chain).map_err(refused)
    }

    #[inline]
    fn post_if_long(&mut self, shared: &mut Shared) -> Result<()> {
        self.queue.post_if_long(&self.pair, &mut shared.chain).map_err(refused)
    }

    /// See [`SendQueue::complete`].
    pub fn complete(&mut self, shared: &mut Shared, sequence: u16) -> Option<usize> {
        self.queue.complete(sequence, &mut shared.pool)
    }

    pub fn is_drained(&self) -> bool {
        self.backlog.is_none() && self.queue.requests().all(|request| request.is_overhead)
    }

    /// Whether a request that is under way names memory by the keys of `region`.
    pub fn uses(&self, region: RegionId) -> bool {
        self.queue
            .requests()
            .any(|request| matches!(request.memory, Memory::Region(id) if id == region))
    }

    /// Stops all traffic. What has completed can still be polled.
    pub fn halt(&self) {
        self.pair.halt();
    }

    /// On return the device touches nothing that was posted.
    pub fn destroy(self, shared: &mut Shared) {
        drop(self.pair);
        self.queue.abandon(&mut shared.pool);
    }
}

pub fn no_queue_pair(nic: &Nic, cause: &io::Error) -> Error {
    error!(Other, "{} cannot make a reliable (RC) queue pair: {cause}", nic.device.name)
}

#[cold]
fn refused(cause: io::Error) -> Error {
    error!(Other, "the device refused a request: {cause}")
}
