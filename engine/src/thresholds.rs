//! Every size at which an operation changes its way, and every bound on what is under way.
//!
//! A transport states its own two sizes: its longest message, and its smallest write or read.

use std::ops::{Range, RangeInclusive};

use crate::transport::{MIN_MESSAGE_LIMIT, TransportKind};

/// Shorter blocks of a strided access are packed into commands rather than posted one by one.
pub const SMALLEST_BLOCK: usize = 8 << 10;
/// An access up to this size rides with a message that its target must serve in any case: a lock
/// command, or the signal that ends an active epoch. That saves a trip.
pub const LARGEST_RIDER: usize = 1 << 10;
/// A put or a get from this size on gains nothing from batching, so it starts at once.
pub const LARGEST_HELD_BACK: usize = 8 << 10;
/// A message up to this size fits one of any transport's.
pub const LARGEST_SHORT: usize = MIN_MESSAGE_LIMIT - 256;
/// A put up to this size goes through a neighbour's ring in an active epoch, which that has to end in any case.
pub const LARGEST_HANDED_OVER: usize = 32 << 10;
/// After this many short sends to one peer with no poll between, further ones are held back to be batched.
pub const UNBATCHED_SENDS: u32 = 4;
/// From this size on, a block of a dynamic window is worth asking for its key.
pub const SMALLEST_LEASED: usize = 32 << 10;
/// From this size on, the answer to a get goes from the window straight to its link, if that has room.
pub const SMALLEST_BORROWED: usize = 1 << 10;
/// Heartbeats queue behind writes and reads, so no more than twice this is under way to a peer.
pub const PACE: usize = 8 << 20;

/// Whatever its length, a block of a batch is about as much work as this many bytes.
pub const BLOCK_COST: usize = 2 << 10;
/// A batch that is more work than this is left to whoever drives progress, so that posting is short.
pub const POSTED_AT_ONCE: usize = 128 << 10;
/// The longest write or read of a batch. Cancelling waits for those that are under way.
pub const BATCH_PIECE: usize = 1 << 20;
/// How much of a batch is posted before the engine polls, and other peers have a turn.
pub const BATCH_STEP: usize = 2 << 20;
/// How much of a batch or a message one thread copies at a time, to or from a neighbour.
pub const COPY_STEP: usize = 512 << 10;
/// The most bytes in a notification.
pub const MAX_NOTIFICATION: usize = 1 << 10;
/// How many notifications a named window holds for its owner.
pub const MAX_UNREAD_NOTIFICATIONS: usize = 1 << 16;

/// How much of a mapped block is updated under one hold of its guard. Each hold stalls the stream
/// of stores, and another origin may have to wait for a whole one.
pub const GUARDED_BLOCK: usize = 128 << 10;
/// The same for data that is staged, because it has gaps or is fetched.
pub const GUARDED_BATCH: usize = 32 << 10;
/// Shorter blocks of an accumulate are packed, and combined together.
pub const SMALLEST_COMBINED: usize = 64;
/// How many words of one accumulate are at the NIC together.
pub const NIC_BATCH: usize = 64;
/// A collective that needs room of its own works on pieces of this size.
pub const COLLECTIVE_PIECE: usize = 1 << 20;
/// Two operands of this size and their outcome fit the first-level cache.
pub const COMBINED_TILE: usize = 8 << 10;

/// How many answers an origin may await from one target, which may have to hold them all.
pub const MAX_AWAITED_ANSWERS: usize = 1024;
/// The same, in bytes.
pub const MAX_AWAITED_BYTES: usize = 128 << 10;
/// How many bytes of commands an origin may send behind a lock that is not yet granted.
pub const MAX_DEFERRED: usize = 4096;
/// A call that gives no request waits once this many operations are queued for its target. The
/// program holds nothing for those, so nothing else would bound them. A queue's room doubles past 4,096.
pub const MAX_QUEUED: u64 = 4000;
/// How much a rank may have sent in tagged messages that its peer's program has not received.
pub const CREDIT: usize = 1 << 20;

/// How much of its messages a rank keeps for a peer that has not acknowledged them.
pub const JOURNAL: usize = 4 << 20;
/// The same for its transfers. Only small writes are copied.
pub const MAX_UNCONFIRMED: usize = 1 << 20;
/// Messages that are sent together share a packet of up to this size, which every rail can carry.
pub const BATCH: usize = 4000;
/// From this size on, a rail is offered a message where the journal has it.
pub const SENT_FROM_JOURNAL: usize = 16 << 10;
/// The sizes of the stripes of a transfer that several lanes share.
pub const STRIPE: Range<usize> = 128 << 10..1 << 20;
/// A lane that has this much under way gets no further stripe.
pub const LANE_LOAD: usize = 2 << 20;

/// Among fewer ranks, halving an all-reduce moves no less data, so it is not worth trips over a network.
pub const FEWEST_HALVING_AFAR: usize = 4;

/// Where so many ranks take turns on the cores of one host, a barrier or a short all-reduce goes through one of
/// them. Each of the others then needs a single turn. It starts where long data is always halved, and so never goes that way.
pub const STAR: RangeInclusive<usize> = FEWEST_HALVING_AFAR..=64;

/// From this size on, an all-reduce is worth twice the steps so that each rank moves and combines less.
pub const fn smallest_halved(ranks: usize) -> usize {
    if ranks < 4 { 256 << 10 } else { 64 << 10 }
}

/// From this size on, the receiver of a message reads it from the sender's buffer.
pub const fn smallest_pulled(transport: TransportKind) -> usize {
    match transport {
        // The receiver may still ask for the data, if it has found the ring to be faster.
        TransportKind::Shm => 16 << 10,
        TransportKind::Tcp => 64 << 10,
        // The buffer is registered first.
        TransportKind::Rdma => 128 << 10,
    }
}
