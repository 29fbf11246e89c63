//! A link's requests, from the chain that is held back to their completion.
//!
//! Only the last request of a chain is signalled. So whatever has been posted will be seen to
//! complete, and no more than a chain's worth of requests is ever unsignalled.
//!
//! If soft-RoCE's answer to a READ has lost its first packet on the way out, the READ *succeeds* without its data,
//! and only later requests fail. So there no chain ends with a READ whose data is wanted.

use std::collections::VecDeque;
use std::{io, ptr};

use farwin_engine::Peer;
use farwin_engine::transport::{Atomic, RegionId};

use super::bounce::{BouncePool, Chunk};
use super::staging::Staging;
use crate::completions::Tag;
use crate::regions::Target;
use crate::verbs::bindings::*;
use crate::verbs::{QueuePair, Registration};

pub const DEPTH: usize = 120;
/// A chain is posted without waiting for a push once it has this many requests, or this many bytes that
/// had to be copied or registered. Others take no time to add, so the device does not wait for them.
const CHAIN_REQUESTS: usize = 32;
const CHAIN_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
pub enum Verb {
    Send,
    Write(Target),
    Read(Target),
    Atomic(Target, Atomic),
    /// A WRITE of no bytes, which needs no key. Its completion vouches for the READ before it.
    Trailer,
}

/// Whose memory a request names at this end.
pub enum Memory {
    Staging,
    Bounce(Chunk),
    Region(RegionId),
    /// The caller's, registered until the request ends.
    Pinned(#[expect(dead_code, reason = "it is only dropped")] Registration),
}

pub struct Request {
    pub verb: Verb,
    pub local: ibv_sge,
    pub memory: Memory,
    /// Where the local bytes are copied on completion, or null.
    pub copy_to: *mut u8,
    /// How many of the engine's queued operations end with this request.
    pub completes: usize,
    /// Whether the request serves only the link itself, so that nobody misses it at exit.
    pub is_overhead: bool,
}

impl Request {
    pub fn new(verb: Verb, local: ibv_sge, memory: Memory) -> Self {
        Self { verb, local, memory, copy_to: ptr::null_mut(), completes: 0, is_overhead: false }
    }

    /// The READ of a flush goes to the link's own memory, and no further.
    fn fetches_data(&self) -> bool {
        let is_thrown_away = matches!(self.memory, Memory::Staging) && self.copy_to.is_null();
        matches!(self.verb, Verb::Read(_)) && !is_thrown_away
    }
}

struct Entry {
    request: Request,
    staging_mark: usize,
}

/// Whether the target's CPU sees every write so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writes {
    Visible,
    /// It will when the READ with this sequence number has completed.
    VisibleAfter(u16),
    Unflushed,
}

pub struct SendQueue {
    peer: Peer,
    pub staging: Staging,
    /// Every request that holds a slot, oldest first. The last `held` are not yet posted.
    entries: VecDeque<Entry>,
    oldest: u16,
    held: usize,
    held_bytes: usize,
    pub writes: Writes,
    has_trailers: bool,
}

// SAFETY: the pointers name the engine's buffers, which any thread may touch.
unsafe impl Send for SendQueue {}

impl SendQueue {
    pub fn new(peer: Peer, staging: Staging, has_trailers: bool) -> Self {
        Self {
            peer,
            staging,
            entries: VecDeque::with_capacity(DEPTH),
            oldest: 0,
            held: 0,
            held_bytes: 0,
            writes: Writes::Visible,
            has_trailers,
        }
    }

    /// A slot counts as taken until a completion for it, or for a later one, has been polled.
    pub fn has_room(&self) -> bool {
        self.entries.len() + usize::from(self.has_trailers) < DEPTH
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.entries.iter().map(|entry| &entry.request)
    }

    pub fn last(&mut self) -> Option<&mut Request> {
        self.entries.back_mut().map(|entry| &mut entry.request)
    }

    /// Adds to the chain. There must be room.
    ///
    /// # Safety
    ///
    /// The request's local memory and `copy_to` stay valid until it completes or the queue pair
    /// is dropped.
    #[inline]
    pub unsafe fn hold(&mut self, request: Request) {
        match request.verb {
            Verb::Write(_) => self.writes = Writes::Unflushed,
            Verb::Read(_) if self.writes == Writes::Unflushed => {
                let sequence = self.oldest.wrapping_add(self.entries.len() as u16);
                self.writes = Writes::VisibleAfter(sequence);
            }
            Verb::Read(_) | Verb::Atomic(..) | Verb::Send | Verb::Trailer => {}
        }
        self.held += 1;
        if !matches!(request.memory, Memory::Region(_)) {
            self.held_bytes += request.local.length as usize;
        }
        self.entries.push_back(Entry { request, staging_mark: self.staging.mark() });
    }

    /// Lengthens the last request by `len` bytes, if it is a SEND that is still held and would
    /// stay within `limit`, and answers with the new bytes.
    #[inline]
    pub fn extend_send(&mut self, len: usize, limit: usize) -> Option<ibv_sge> {
        let Entry { request, staging_mark } = self.entries.back_mut()?;
        let is_in_ring = matches!((request.verb, &request.memory), (Verb::Send, Memory::Staging));
        let is_open = self.held > 0 && is_in_ring && !request.is_overhead;
        if !is_open || request.local.length as usize + len > limit {
            return None;
        }
        let added = self.staging.extend(len)?;
        request.local.length += added.length;
        *staging_mark = self.staging.mark();
        self.held_bytes += len;
        Some(added)
    }

    #[inline]
    pub fn post_if_long(&mut self, pair: &QueuePair, chain: &mut Chain) -> io::Result<()> {
        if self.held < CHAIN_REQUESTS && self.held_bytes < CHAIN_BYTES {
            return Ok(());
        }
        self.post_held(pair, chain)
    }

    /// Posts all that is held, in one call.
    #[inline]
    pub fn post(&mut self, pair: &QueuePair, chain: &mut Chain) -> io::Result<()> {
        if self.held == 0 { Ok(()) } else { self.post_held(pair, chain) }
    }

    fn post_held(&mut self, pair: &QueuePair, Chain(chain): &mut Chain) -> io::Result<()> {
        if self.has_trailers && self.last().is_some_and(|last| last.fetches_data()) {
            let trailer = Request::new(Verb::Trailer, ibv_sge::default(), Memory::Staging);
            // SAFETY: it names no memory, and `has_room` has kept its slot.
            unsafe { self.hold(Request { is_overhead: true, ..trailer }) };
        }
        let first = self.entries.len() - self.held;
        (self.held, self.held_bytes) = (0, 0);
        chain.clear();
        for (entry, index) in self.entries.range_mut(first..).zip(first..) {
            let sequence = self.oldest.wrapping_add(index as u16);
            chain.push(entry.encode(Tag::LinkSend { peer: self.peer, sequence }, pair.inline));
        }
        let (start, last) = (chain.as_mut_ptr(), chain.len() - 1);
        // SAFETY: the indices lie in the chain, and `hold` has the promise about the memory.
        unsafe {
            for index in 0..last {
                (*start.add(index)).next = start.add(index + 1);
            }
            (*start.add(last)).send_flags |= IBV_SEND_SIGNALED;
            pair.post_sends(start)
        }
    }

    /// Retires the requests up to `sequence`, and counts the engine's operations that ended. There is no count,
    /// and nothing is retired, if it has no such request.
    pub fn complete(&mut self, sequence: u16, pool: &mut BouncePool) -> Option<usize> {
        let last = usize::from(sequence.wrapping_sub(self.oldest));
        self.entries.get(last)?;
        let mut completed = 0;
        for _ in 0..=last {
            let Entry { request, staging_mark } = self.entries.pop_front()?;
            if !request.copy_to.is_null() {
                let (from, len) = (request.local.addr as *const u8, request.local.length as usize);
                // SAFETY: the device has filled the transport's own bytes, and `hold` has the
                // promise about the destination.
                unsafe { ptr::copy_nonoverlapping(from, request.copy_to, len) };
            }
            if let Memory::Bounce(chunk) = request.memory {
                pool.give_back(chunk);
            }
            if self.writes == Writes::VisibleAfter(self.oldest) {
                self.writes = Writes::Visible;
            }
            self.staging.free_up_to(staging_mark);
            self.oldest = self.oldest.wrapping_add(1);
            completed += request.completes;
        }
        Some(completed)
    }

    /// Forgets every request. The queue pair must be gone.
    pub fn abandon(self, pool: &mut BouncePool) {
        for entry in self.entries {
            if let Memory::Bounce(chunk) = entry.request.memory {
                pool.give_back(chunk);
            }
        }
    }
}

impl Entry {
    fn encode(&mut self, tag: Tag, inline_limit: usize) -> ibv_send_wr {
        let Request { verb, local, .. } = &mut self.request;
        let inline = if local.length as usize <= inline_limit { IBV_SEND_INLINE } else { 0 };
        let mut work =
            ibv_send_wr { wr_id: tag.id(), sg_list: local, num_sge: 1, ..Default::default() };
        if let Verb::Write(target) | Verb::Read(target) = *verb {
            work.wr.rdma.remote_addr = target.address;
            work.wr.rdma.rkey = target.rkey;
        }
        (work.opcode, work.send_flags) = match *verb {
            Verb::Send => (IBV_WR_SEND, inline),
            Verb::Write(_) => (IBV_WR_RDMA_WRITE, inline),
            Verb::Read(_) => (IBV_WR_RDMA_READ, 0),
            Verb::Trailer => {
                work.num_sge = 0;
                (IBV_WR_RDMA_WRITE, 0)
            }
            Verb::Atomic(target, atomic) => {
                let (opcode, compare_add, swap) = match atomic {
                    Atomic::FetchAdd(addend) => (IBV_WR_ATOMIC_FETCH_AND_ADD, addend, 0),
                    Atomic::CompareSwap { expected, new } => {
                        (IBV_WR_ATOMIC_CMP_AND_SWP, expected, new)
                    }
                };
                work.wr.atomic.remote_addr = target.address;
                work.wr.atomic.rkey = target.rkey;
                work.wr.atomic.compare_add = compare_add;
                work.wr.atomic.swap = swap;
                (opcode, 0)
            }
        };
        work
    }
}

/// Room in which any link lays out a chain for the device.
#[derive(Default)]
pub struct Chain(Vec<ibv_send_wr>);

// SAFETY: the pointers in it are not used after the call that wrote them.
unsafe impl Send for Chain {}
