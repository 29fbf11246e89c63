//! A rank as an origin: what it has asked of one target of one window, and not yet seen done.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Violation;
use super::refusals::{Outcome, Refusals};
use super::target::MAX_DEFERRED;
use crate::datatype::{Run, copy_bytes, scatter};
use crate::wire::{Refusal, Request};
use crate::{Error, Peer, Result, error};

/// These bound the answers that a target may have to hold for one origin.
const MAX_AWAITED_ANSWERS: usize = 1024;
const MAX_AWAITED_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(crate) struct Origin {
    awaited: VecDeque<Destination>,
    awaited_bytes: usize,
    answered: u64,
    pub unflushed: Unflushed,
    /// The link's count of queued operations after this origin's last one, and its last read.
    pub last_transfer: u64,
    pub last_read: u64,
    /// `last_transfer` at the last step of [`pace`](Self::pace), and the bytes posted since.
    paced: (u64, usize),
    pending_lock: Option<PendingLock>,
    pub refusals: Refusals,
    /// Why the lock was refused. Nothing but the unlock may follow.
    pub barred: Option<Error>,
}

/// What may not have been applied yet, by what it takes to be sure.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unflushed {
    #[default]
    Nothing,
    /// The transport's flush, which needs nothing of the target's CPU.
    Writes,
    /// An answer from the target, which covers earlier writes too.
    Requests,
}

struct PendingLock {
    /// The value of `answered` once it is granted.
    answer: u64,
    bytes_behind: usize,
    is_unlocked: bool,
}

/// Where the data of an answer goes.
pub(crate) struct Destination {
    base: *mut u8,
    size: usize,
    /// Empty if the data is one block at `base`.
    runs: Vec<Run>,
    /// Where a refusal goes instead, if the access has a request.
    outcome: Option<Arc<Outcome>>,
}

// SAFETY: `new` is promised memory that any thread may write.
unsafe impl Send for Destination {}

impl Destination {
    #[inline]
    pub fn nowhere() -> Self {
        // SAFETY: it has no bytes.
        unsafe { Self::block(std::ptr::null_mut(), 0) }
    }

    /// # Safety
    ///
    /// As for [`new`](Self::new).
    #[inline]
    pub unsafe fn block(start: *mut u8, size: usize) -> Self {
        Self { base: start, size, runs: Vec::new(), outcome: None }
    }

    /// # Safety
    ///
    /// Any thread may write the runs until the answer has arrived or the target is gone.
    pub unsafe fn new(base: *mut u8, runs: Vec<Run>) -> Self {
        Self { base, size: runs.iter().map(|run| run.size()).sum(), runs, outcome: None }
    }
}

/// A point in an origin's work. It is reached when everything before it is locally complete.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    pub answers: u64,
    pub transfers: u64,
}

impl Origin {
    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { answers: self.answered + self.awaited.len() as u64, transfers: self.last_transfer }
    }

    /// Counts a transfer. Once in every `step` bytes it gives the count of the step before.
    #[inline]
    pub fn pace(&mut self, len: usize, step: usize) -> Option<u64> {
        self.paced.1 += len;
        (self.paced.1 >= step)
            .then(|| std::mem::replace(&mut self.paced, (self.last_transfer, 0)).0)
    }

    pub fn is_answered(&self, mark: Mark) -> bool {
        self.answered >= mark.answers
    }

    pub fn awaits_lock(&self) -> bool {
        self.pending_lock.is_some()
    }

    #[inline]
    pub fn check_not_barred(&self) -> Result<()> {
        self.barred.as_ref().map_or(Ok(()), |refusal| Err(refusal.clone()))
    }

    /// Whether a request of `len` bytes may be sent now.
    #[inline(always)]
    pub fn has_room(&self, request: &Request<'_>, len: usize) -> bool {
        // Another thread may lock again before this one's unlock has seen its grant.
        let may_follow = |lock: &PendingLock| {
            lock.bytes_behind + len <= MAX_DEFERRED && !matches!(request, Request::Lock { .. })
        };
        self.awaited.len() < MAX_AWAITED_ANSWERS
            && self.awaited_bytes < MAX_AWAITED_BYTES
            && self.pending_lock.as_ref().is_none_or(may_follow)
    }

    /// Notes a request of `len` bytes. Its answer, if it has one, goes to `destination`.
    #[inline(always)]
    pub fn on_sent(&mut self, request: &Request<'_>, len: usize, destination: Option<Destination>) {
        if let Some(lock) = &mut self.pending_lock {
            lock.bytes_behind += len;
            lock.is_unlocked |= matches!(request, Request::Unlock);
        }
        if request.expects_answer() {
            let destination = destination.unwrap_or_else(Destination::nowhere);
            let destination = Destination { outcome: Outcome::starting(), ..destination };
            self.awaited_bytes += destination.size;
            self.awaited.push_back(destination);
            self.unflushed = Unflushed::Nothing;
        } else if matches!(request, Request::Unlock) {
            self.barred = None;
        } else {
            self.unflushed = Unflushed::Requests;
        }
        if matches!(request, Request::Lock { .. }) {
            self.pending_lock = Some(PendingLock {
                answer: self.mark().answers,
                bytes_behind: 0,
                is_unlocked: false,
            });
        }
    }

    #[inline]
    pub fn on_answer(&mut self, data: &[u8]) -> Result<(), Violation> {
        if self.awaited.front().is_some_and(|destination| destination.size != data.len()) {
            return Err(Violation("it sent an answer of the wrong length"));
        }
        let destination = self.take_awaited()?;
        // SAFETY: the promise made to `Destination::new`, and the data has the runs' size.
        unsafe {
            match &*destination.runs {
                [] => copy_bytes(data.as_ptr(), destination.base, data.len()),
                runs => scatter(data.as_ptr(), destination.base, runs.iter().copied()),
            }
        }
        Ok(())
    }

    pub fn on_refused(
        &mut self,
        target: Peer,
        answers: bool,
        refusal: Refusal,
    ) -> Result<(), Violation> {
        let error = refusal.explain(target);
        let is_in_epoch = self.pending_lock.as_ref().is_some_and(|lock| !lock.is_unlocked);
        if is_in_epoch && matches!(refusal, Refusal::Locked { .. } | Refusal::Forsaken { .. }) {
            self.barred = Some(error.clone());
        }
        let owner = if answers { self.take_awaited()?.outcome } else { None };
        self.refusals.add(owner, error);
        Ok(())
    }

    #[inline]
    fn take_awaited(&mut self) -> Result<Destination, Violation> {
        let destination = self.awaited.pop_front().ok_or(Violation("it sent an answer unasked"))?;
        self.awaited_bytes -= destination.size;
        self.answered += 1;
        self.pending_lock.take_if(|lock| lock.answer == self.answered);
        Ok(destination)
    }
}

impl Refusal {
    /// The error that it is to an origin.
    pub fn explain(self, target: Peer) -> Error {
        match self {
            Self::OutOfRange { offset, len } => error!(
                RmaRange,
                "an access of {len} bytes at {offset:#x} is outside the memory that {target} has attached"
            ),
            Self::NoWindow => error!(Win, "{target} no longer has the window"),
            Self::Abandoned { by } => error!(
                ProcAborted,
                "{by} was lost while it held the exclusive lock on {target}; the data may be half written"
            ),
            Self::Locked { by, is_frozen: true } => error!(
                Timeout,
                "{by} holds the lock on {target} and does not answer; it keeps it until its process ends"
            ),
            Self::Locked { by, is_frozen: false } => {
                error!(Timeout, "{by} has held the lock on {target} for the window's timeout")
            }
            Self::Forsaken { by } => {
                error!(ProcAborted, "{by} has finished without releasing the lock on {target}")
            }
            Self::Overtaken => error!(
                Timeout,
                "this process stalled while others waited for the window's lock, and has lost it to them"
            ),
            Self::NoRoom { len } => error!(
                NoMem,
                "the window's owner has no memory to hold {len} bytes until all have arrived"
            ),
            Self::Unstaged => error!(RmaSync, "{target} has not set memory aside for this write"),
            Self::Guarded { by } => {
                error!(Timeout, "{by} has stopped in the middle of an atomic update on {target}")
            }
        }
    }
}
