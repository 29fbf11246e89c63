//! The names that ranks use for each other and for what they share.

use std::fmt;

/// A process, named by its rank in the whole job rather than in some group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Peer {
    /// Stands for a guest in what its owner tells others.
    pub const SOME_GUEST: Self = Self(u32::MAX);

    /// How many links a transport may have to one peer.
    #[doc(hidden)]
    pub const STREAMS: u8 = 16;
    const STREAM_SHIFT: u32 = u32::BITS - Self::STREAMS.ilog2();

    /// A transport's name for one of its links to this peer. That of stream 0 is the peer's own.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn on_stream(self, stream: u8) -> Self {
        Self(self.without_stream().0 | u32::from(stream) << Self::STREAM_SHIFT)
    }

    #[doc(hidden)]
    #[inline]
    pub fn stream(self) -> u8 {
        (self.0 >> Self::STREAM_SHIFT) as u8
    }

    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn without_stream(self) -> Self {
        Self(self.0 % (1 << Self::STREAM_SHIFT))
    }

    /// How many workers a rank may have beside its engine.
    #[doc(hidden)]
    pub const WORKERS: u8 = 15;
    const WORKER_SHIFT: u32 = Self::STREAM_SHIFT - (Self::WORKERS + 1).ilog2();

    /// The name under which a worker of this rank calls others. Number 0 is the rank's engine.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn on_worker(self, number: u8) -> Self {
        Self(self.without_worker().0 | u32::from(number) << Self::WORKER_SHIFT)
    }

    #[doc(hidden)]
    #[inline]
    pub fn is_worker(self) -> bool {
        self != self.without_worker()
    }

    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn without_worker(self) -> Self {
        Self(self.0 & !(u32::from(Self::WORKERS) << Self::WORKER_SHIFT))
    }

    /// The position of this peer in a table of the whole job.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::SOME_GUEST {
            f.write_str("a guest")
        } else {
            write!(f, "rank {}", self.without_worker().0)
        }
    }
}

/// Keeps one conversation apart from all others. Every member derives the same value.
///
/// A window is named by its context. Two live windows of a job never share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Context {
    /// The communicator, unique in the job.
    pub communicator: u64,
    /// One use of that communicator: its messages, its collectives, or one of its windows.
    pub lane: u64,
}

/// One memfd of a rank's pool. A rank never uses the same id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChunkId(pub u64);
