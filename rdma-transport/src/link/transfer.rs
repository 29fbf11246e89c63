//! Writes, reads, atomics and flushes. None of them waits for the target's CPU.

use std::ptr;

use farwin_engine::transport::{Atomic, Direction, Post, Remote, RemoteKey, Span};
use farwin_engine::{Error, Result, error};

use super::bounce::Size;
use super::send_queue::{Memory, Request, Verb, Writes};
use super::staging::MAX_STAGED;
use super::{ReliableConnection, Shared};
use crate::regions::locate;
use crate::verbs::bindings::ibv_sge;

/// Copying this little costs less than finding its registration, and frees a source at once.
const ALWAYS_COPIED: usize = 256;
/// Unregistered bytes up to this many go through the link's ring, and spare the pool.
const SMALL: usize = 4096;
/// From this size on, a buffer is registered for its request rather than copied. It is a guess for hardware.
const SMALLEST_PINNED: usize = 512 << 10;
/// It is registered piece by piece, each while the last is on its way. So the engine's lock is held only
/// briefly, and little is locked.
const PINNED_PIECE: usize = 1 << 20;
const PINNED_PIECES: usize = 2;
const WORD: usize = size_of::<u64>();

/// What is left to post of a write or a read.
pub struct Transfer {
    direction: Direction,
    local: Span,
    offset: u64,
    /// Whether the caller's buffer is needed after the call that posted it.
    is_queued: bool,
    /// Memory that the device has refused once is copied from then on.
    may_pin: bool,
}

impl ReliableConnection {
    /// # Safety
    ///
    /// `local` stays valid for as long as the answer says, and after an error until the link is
    /// dropped.
    #[inline(always)]
    pub unsafe fn transfer(
        &mut self,
        shared: &mut Shared,
        direction: Direction,
        local: Span,
        remote: Remote<'_>,
    ) -> Result<Post> {
        if !self.can_post() {
            return Ok(Post::Full);
        }
        // Checked first, so that a transfer that cannot finish changes nothing.
        let last = remote.offset.checked_add(local.len.saturating_sub(1) as u64);
        last.and_then(|last| locate(remote.key, last)).ok_or_else(bad_key)?;

        // The network keeps a copy of a write that is not queued, in case the link breaks.
        let is_queued = direction == Direction::Read || local.len > SMALL;
        let may_pin = local.len >= SMALLEST_PINNED && shared.regions.has_room_for_buffers();
        let mut transfer = Transfer { direction, local, offset: remote.offset, is_queued, may_pin };
        self.advance(shared, &mut transfer, remote.key)?;
        // One whose memory was refused waits here, so that no retry asks the device again.
        if transfer.local.len == local.len && transfer.may_pin == may_pin {
            return Ok(Post::Full);
        }
        if transfer.local.len > 0 {
            transfer.is_queued = true;
            self.backlog = Some((transfer, RemoteKey(remote.key.to_vec())));
            return Ok(Post::Queued);
        }
        Ok(if transfer.is_queued { Post::Queued } else { Post::Done })
    }

    /// Posts more of a transfer that did not fit at once.
    #[inline]
    pub(super) fn resume(&mut self, shared: &mut Shared) -> Result<()> {
        if let Some((mut transfer, key)) = self.backlog.take() {
            self.advance(shared, &mut transfer, &key.0)?;
            self.backlog = (transfer.local.len > 0).then_some((transfer, key));
        }
        Ok(())
    }

    /// Makes requests of `transfer` while there is room. It stops only when the link has requests
    /// of its own under way, whose completion resumes it.
    fn advance(&mut self, shared: &mut Shared, transfer: &mut Transfer, key: &[u8]) -> Result<()> {
        while transfer.local.len > 0 && self.queue.has_room() {
            let (target, reach) = locate(key, transfer.offset).ok_or_else(bad_key)?;
            let start = transfer.local.start;
            let wanted = Span { start, len: transfer.local.len.min(reach).min(self.max_transfer) };
            // SAFETY: the buffer outlasts its requests, as is argued where they are held.
            let placed = unsafe { self.place(shared, transfer, wanted) };
            let Some((local, memory)) = placed else { break };
            let len = local.length as usize;
            let in_place = matches!(memory, Memory::Region(_) | Memory::Pinned(_));
            let mut request = match transfer.direction {
                Direction::Write => Request::new(Verb::Write(target), local, memory),
                Direction::Read => Request::new(Verb::Read(target), local, memory),
            };
            match transfer.direction {
                _ if in_place => transfer.is_queued = true,
                // SAFETY: the source is readable, and `place` gave `len` bytes of other memory.
                Direction::Write => unsafe {
                    ptr::copy_nonoverlapping(start, local.addr as _, len)
                },
                Direction::Read => request.copy_to = start,
            }
            transfer.local = Span { start: start.wrapping_add(len), len: transfer.local.len - len };
            transfer.offset += len as u64;
            request.completes = usize::from(transfer.is_queued && transfer.local.len == 0);
            // SAFETY: a request that names the caller's buffer has made the transfer queued, so
            // the buffer is kept until the last request completes.
            unsafe { self.queue.hold(request) };
            self.post_if_long(shared)?;
        }
        Ok(())
    }

    /// Registered memory for the start of `wanted`: the bytes themselves, or a place for a copy.
    ///
    /// # Safety
    ///
    /// `wanted` stays valid for the transfer until the answer is dropped.
    #[inline]
    unsafe fn place(
        &mut self,
        shared: &mut Shared,
        transfer: &mut Transfer,
        wanted: Span,
    ) -> Option<(ibv_sge, Memory)> {
        if wanted.len > ALWAYS_COPIED
            && let Some(cover) = shared.regions.cover(wanted.start.addr())
        {
            let length = wanted.len.min(cover.reach) as u32;
            let local = ibv_sge { addr: wanted.start as u64, length, lkey: cover.local_key };
            return Some((local, Memory::Region(cover.region)));
        }
        if transfer.may_pin && wanted.len >= SMALLEST_PINNED {
            let pinned = self.queue.requests().filter(|it| matches!(it.memory, Memory::Pinned(_)));
            if pinned.count() == PINNED_PIECES {
                return None;
            }
            let piece = Span { len: wanted.len.min(PINNED_PIECE), ..wanted };
            // SAFETY: the caller's promise.
            match unsafe { shared.regions.pin(piece, transfer.direction == Direction::Read) } {
                Ok(pinned) => {
                    let (addr, length) = (piece.start as u64, piece.len as u32);
                    let local = ibv_sge { addr, length, lkey: pinned.local_key };
                    return Some((local, Memory::Pinned(pinned)));
                }
                Err(_) => transfer.may_pin = false,
            }
        }
        if wanted.len > SMALL {
            if let Some((chunk, local)) = shared.pool.take(Size::Large, wanted.len) {
                return Some((local, Memory::Bounce(chunk)));
            }
            // A link waits for its own chunks only: another's may be stuck on a stopped peer.
            let has_large =
                |it: &Request| matches!(&it.memory, Memory::Bounce(it) if it.size == Size::Large);
            if self.queue.requests().any(has_large) {
                return None;
            }
        }
        self.stage(shared, wanted.len.min(MAX_STAGED))
    }

    /// Room for a message or a small transfer: in the link's own ring, or else in the pool.
    #[inline]
    pub(super) fn stage(&mut self, shared: &mut Shared, len: usize) -> Option<(ibv_sge, Memory)> {
        let pooled =
            || shared.pool.take(Size::Small, len).map(|(chunk, it)| (it, Memory::Bounce(chunk)));
        self.queue.staging.take(len).map(|local| (local, Memory::Staging)).or_else(pooled)
    }

    /// # Safety
    ///
    /// `previous` stays writable for as long as the answer says, and after an error until the
    /// link is dropped.
    pub unsafe fn atomic(
        &mut self,
        shared: &mut Shared,
        atomic: Atomic,
        at: Remote<'_>,
        previous: *mut u64,
    ) -> Result<Post> {
        let word = locate(at.key, at.offset).filter(|&(_, reach)| reach >= WORD);
        let (target, _) = word.ok_or_else(bad_key)?;
        // The device may start an atomic before an earlier one has been applied. A fence would order
        // them, but soft-RoCE never sends a fenced atomic a second time, and the queue then stops.
        let is_on_it = |it: &Request| matches!(it.verb, Verb::Atomic(word, _) if { word.address } == { target.address });
        if self.queue.requests().any(is_on_it) {
            return Ok(Post::Full);
        }
        // SAFETY: the caller vouches for `previous`.
        unsafe { self.fetch_word(shared, Verb::Atomic(target, atomic), previous.cast()) }
    }

    /// A WRITE's completion does not say that the target's CPU sees the data. A later READ's does.
    pub fn flush(&mut self, shared: &mut Shared) -> Result<Post> {
        if self.backlog.is_some() {
            return Ok(Post::Full);
        }
        match (self.queue.writes, self.queue.last()) {
            (Writes::Visible, _) => Ok(Post::Done),
            (Writes::VisibleAfter(_), Some(last)) => {
                last.completes += 1;
                Ok(Post::Queued)
            }
            // SAFETY: the word goes nowhere.
            _ => unsafe { self.fetch_word(shared, Verb::Read(self.scratch), ptr::null_mut()) },
        }
    }

    /// Gives an idle queue pair a request that only the peer's adapter must answer.
    pub fn keep_alive(&mut self) {
        if self.queue.last().is_none()
            && self.can_post()
            && let Some(local) = self.queue.staging.take(WORD)
        {
            let read = Request::new(Verb::Read(self.scratch), local, Memory::Staging);
            // SAFETY: the ring's bytes are this request's.
            unsafe { self.queue.hold(Request { is_overhead: true, ..read }) };
        }
    }

    /// # Safety
    ///
    /// `copy_to` is null, or stays writable until the request completes or the link is dropped.
    unsafe fn fetch_word(
        &mut self,
        shared: &mut Shared,
        verb: Verb,
        copy_to: *mut u8,
    ) -> Result<Post> {
        if !self.can_post() {
            return Ok(Post::Full);
        }
        let Some(local) = self.queue.staging.take(WORD) else { return Ok(Post::Full) };
        let request =
            Request { copy_to, completes: 1, ..Request::new(verb, local, Memory::Staging) };
        // SAFETY: the ring's bytes are this request's, and the caller vouches for `copy_to`.
        unsafe { self.queue.hold(request) };
        self.post_if_long(shared)?;
        Ok(Post::Queued)
    }

    fn can_post(&self) -> bool {
        self.backlog.is_none() && self.queue.has_room()
    }
}

#[cold]
fn bad_key() -> Error {
    error!(RmaRange, "a remote key is malformed, or does not cover the access")
}
