//! A window's lock, as the ranks on its host see it.
//!
//! A neighbour takes and releases a free lock by itself, and competes briefly for a busy one. Then
//! it asks the owner, which queues the command and sets `QUEUED`. From then on the owner alone
//! hands out the lock, in order, and every release is reported to it. Each holder can be told from
//! the word, so the hold of one that dies can be removed.

use std::sync::atomic::Ordering::SeqCst;

use super::AtomicU64;
use crate::Peer;

/// Whether a lock admits other holders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// Along with other shared holders.
    Shared,
    /// Alone.
    Exclusive,
}

const QUEUED: u64 = 1 << 63;
const READER_WORDS: usize = 7;

/// One cache line. Writers store and then read the readers' words, and readers the other way
/// round, which is why every access is sequentially consistent.
#[repr(C)]
#[derive(Default)]
pub struct LockWord {
    /// `QUEUED`, and the exclusive holder's rank plus one.
    writer: AtomicU64,
    /// A bit for each seat that holds the lock shared.
    readers: [AtomicU64; READER_WORDS],
}

/// A rank's bit among the readers of every lock on its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat(usize);

impl Seat {
    /// Held by the owner for all who have no seat.
    pub const PROXY: Self = Self(0);

    /// The seat of a host's `index`th rank, while there are enough.
    pub fn nth(index: usize) -> Option<Self> {
        (index + 1 < READER_WORDS * 64).then_some(Self(index + 1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    Held,
    /// Worth another try.
    Busy,
    /// Others wait at the owner, who must hear of this: the attempt may have held them up.
    Queued,
}

impl LockWord {
    #[inline]
    pub fn try_lock(&self, kind: LockKind, who: Peer, seat: Seat) -> Attempt {
        let busy = |queued| if queued { Attempt::Queued } else { Attempt::Busy };
        let is_held = match kind {
            LockKind::Shared => {
                self.add_reader(seat);
                self.writer.load(SeqCst) == 0
            }
            LockKind::Exclusive => match self.writer.compare_exchange(0, mark(who), SeqCst, SeqCst)
            {
                Ok(_) => !self.has_readers(),
                Err(writer) => return busy(writer & QUEUED != 0),
            },
        };
        if is_held { Attempt::Held } else { busy(self.unlock(kind, seat)) }
    }

    /// Whether a try could succeed. Unlike a try, this gets in nobody's way.
    #[inline]
    pub fn looks_free(&self, kind: LockKind) -> bool {
        self.writer.load(SeqCst) == 0 && (kind == LockKind::Shared || !self.has_readers())
    }

    /// Releases the lock, and says whether the owner must be told.
    #[inline]
    pub fn unlock(&self, kind: LockKind, seat: Seat) -> bool {
        match kind {
            LockKind::Shared => {
                self.readers[seat.0 / 64].fetch_and(!(1 << (seat.0 % 64)), SeqCst);
                self.writer.load(SeqCst) & QUEUED != 0
            }
            LockKind::Exclusive => self.writer.fetch_and(QUEUED, SeqCst) & QUEUED != 0,
        }
    }

    /// For the owner: stops or resumes the taking of the lock by neighbours.
    pub fn set_queued(&self, queued: bool) {
        match queued {
            true => self.writer.fetch_or(QUEUED, SeqCst),
            false => self.writer.fetch_and(!QUEUED, SeqCst),
        };
    }

    /// For the owner, while it has set `QUEUED`: takes the lock for `who` if it can be had.
    pub fn grant(&self, kind: LockKind, who: Peer, seat: Seat) -> bool {
        if self.writer.load(SeqCst) != QUEUED {
            return false;
        }
        match kind {
            LockKind::Shared => self.add_reader(seat),
            LockKind::Exclusive if self.has_readers() => return false,
            LockKind::Exclusive => self.writer.store(QUEUED | mark(who), SeqCst),
        }
        true
    }

    pub fn is_writer(&self, who: Peer) -> bool {
        self.writer.load(SeqCst) & !QUEUED == mark(who)
    }

    pub fn is_reader(&self, seat: Seat) -> bool {
        self.readers[seat.0 / 64].load(SeqCst) & 1 << (seat.0 % 64) != 0
    }

    #[inline]
    fn add_reader(&self, seat: Seat) {
        self.readers[seat.0 / 64].fetch_or(1 << (seat.0 % 64), SeqCst);
    }

    #[inline]
    fn has_readers(&self) -> bool {
        self.readers.iter().fold(0, |any, word| any | word.load(SeqCst)) != 0
    }
}

fn mark(who: Peer) -> u64 {
    u64::from(who.0) + 1
}
