//! A rank as an origin. Each target of each window has a queue of operations, which are posted in
//! order as there is room. So starting one never blocks, and a target that stalls delays no other.

mod access;
mod batch;
mod binding;
mod claims;
mod leases;
mod ledger;
mod nic;
mod port;
mod steps;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

pub use access::{Access, Place};
pub use batch::{Batch, Notice};
pub use binding::Binding;
pub use claims::{Claim, Claims, Unclaim};
pub use ledger::{Author, Ledger, Mark};
pub use nic::{Change, NicUpdate};
pub use port::{Lending, Path, Port, Region, Slot};
use rustc_hash::FxHashMap;
use slab::Slab;
pub use steps::{AfterReads, Append, CompareSwap, Drain, Flush};

use self::ledger::Unflushed;
use crate::completions::{Awaits, Completions, RequestId};
use crate::lanes::Lanes;
use crate::peers::PeerTable;
use crate::wire::{Message, Signal};
use crate::{Context, Error, Peer, Result};

/// Work on a target, as a value.
pub trait Operation: Send + 'static {
    /// Posts as much as there is room for, and says whether that was all. It never blocks.
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool>;
}

/// An operation on its way to a queue. It stays where it was made unless it has to wait there, since
/// moving it would cost a small access more than posting it does.
pub struct Unposted<O>(Option<O>);

impl<O: Operation> Unposted<O> {
    #[inline(always)]
    pub fn new(operation: O) -> Self {
        Self(Some(operation))
    }

    /// Changes it where it is.
    #[inline(always)]
    pub fn adjust(&mut self, change: impl FnOnce(&mut O)) {
        self.0.as_mut().map(change);
    }
}

/// What operations are posted through, and where their results go.
pub struct Outlets<'a> {
    pub lanes: &'a mut Lanes,
    pub peers: &'a mut PeerTable,
    pub completions: &'a mut Completions,
}

#[derive(Default)]
pub struct Origins {
    all: Slab<Origin>,
    slots: FxHashMap<(Context, Peer), usize>,
    /// The targets of each window that have ever been used.
    used: FxHashMap<Context, Vec<Peer>>,
    /// The slots of those that have something queued, or a request that has not ended.
    busy: Vec<usize>,
}

/// One target of one window. Once the target is gone nothing here changes, so what was lost keeps
/// later flushes from succeeding.
pub struct Origin {
    path: Path,
    pub ledger: Ledger,
    /// One that was cancelled is `None`.
    queue: VecDeque<Option<Queued>>,
    /// How many operations have left the queue.
    dequeued: u64,
    /// The requests whose operations are posted, and when each ends.
    posted: VecDeque<(Mark, RequestId)>,
    is_busy: bool,
}

struct Queued {
    operation: Box<dyn Operation>,
    author: Author,
    has_begun: bool,
}

impl Origins {
    /// Starts an operation that has no request. If it has to be queued, this gives its number.
    #[inline(always)]
    pub fn issue(
        &mut self,
        path: &Path,
        author: Author,
        operation: &mut Unposted<impl Operation>,
        outlets: &mut Outlets<'_>,
    ) -> Result<Option<u64>> {
        let slot = self.slot(path).unwrap_or_else(|| self.open(path));
        let origin = &mut self.all[slot];
        let number = origin.start(author, operation, outlets)?;
        if number.is_some() {
            origin.note_busy(slot, &mut self.busy);
        }
        Ok(number)
    }

    /// Starts an operation, and gives its request unless it has succeeded already.
    #[inline(always)]
    pub fn submit(
        &mut self,
        path: &Path,
        operation: &mut Unposted<impl Operation>,
        outlets: &mut Outlets<'_>,
    ) -> Option<RequestId> {
        let slot = self.slot(path).unwrap_or_else(|| self.open(path));
        let origin = &mut self.all[slot];
        let (window, peer, number) = (path.window, path.peer, origin.next_number());
        let id = outlets.completions.next_id();
        let started = origin.start(Author::Request(id), operation, outlets);
        // Somebody is going to wait for it, so it travels while the rest is noted.
        outlets.lanes.push();
        if matches!(started, Ok(None)) && origin.has_reached(origin.ledger.mark(), outlets.lanes) {
            return None;
        }
        outlets.completions.begin(Awaits::Target { window, peer, number });
        match started {
            Ok(Some(_)) => {}
            Ok(None) => origin.note_posted(Author::Request(id), Ok(()), outlets.completions),
            Err(error) => origin.note_posted(Author::Request(id), Err(error), outlets.completions),
        }
        if outlets.peers.is_gone(peer) {
            origin.posted.clear();
            outlets
                .peers
                .check_serves(peer)
                .unwrap_or_else(|why| outlets.completions.fail(id, why));
            outlets.completions.end(id, None);
        } else {
            origin.note_busy(slot, &mut self.busy);
        }
        Some(id)
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Posts what has room, ends the requests that are complete, and says whether there were any.
    #[inline]
    pub fn advance(&mut self, outlets: &mut Outlets<'_>) -> bool {
        let mut has_moved = false;
        crate::sift(&mut self.busy, |slot| {
            let origin = &mut self.all[slot];
            let is_served = !outlets.peers.is_gone(origin.path.peer);
            has_moved |= is_served && origin.advance(outlets);
            origin.is_busy = is_served && !origin.is_idle();
            origin.is_busy
        });
        // Visits share a link, all of whose room the first would otherwise take for as long as it liked.
        if has_moved && self.busy.len() > 1 && outlets.lanes.visits.has_links() {
            self.busy.rotate_left(1);
        }
        has_moved
    }

    /// Gives a key back to `peer`, once what was posted with it has completed. Says whether it will.
    pub fn recall_key(&mut self, window: Context, peer: Peer, start: usize) -> bool {
        let Some(&slot) = self.slots.get(&(window, peer)) else { return false };
        let origin = &mut self.all[slot];
        origin.ledger.leases.on_recall(start, origin.ledger.last_transfer);
        origin.note_busy(slot, &mut self.busy);
        true
    }

    /// The claims to the lock on `path`. Whatever the caller has them say is sent at the next push.
    pub fn claims(&mut self, path: &Path) -> &mut Claims {
        let slot = self.slot(path).unwrap_or_else(|| self.open(path));
        let origin = &mut self.all[slot];
        origin.note_busy(slot, &mut self.busy);
        origin.ledger.claims.get_or_insert_default()
    }

    /// The same, if there have ever been any.
    pub fn claims_at(&mut self, window: Context, peer: Peer) -> Option<&mut Claims> {
        let slot = *self.slots.get(&(window, peer))?;
        let origin = &mut self.all[slot];
        origin.note_busy(slot, &mut self.busy);
        origin.ledger.claims.as_deref_mut()
    }

    /// The state of a target that has ever been used.
    #[inline(always)]
    pub fn find(&mut self, window: Context, peer: Peer) -> Option<&mut Origin> {
        Some(&mut self.all[*self.slots.get(&(window, peer))?])
    }

    /// As [`find`](Self::find), without a search.
    #[inline(always)]
    pub fn on(&mut self, path: &Path) -> Option<&mut Origin> {
        let slot = self.slot(path)?;
        Some(&mut self.all[slot])
    }

    /// That of `path`, which counts as used from now on.
    pub(crate) fn ledger(&mut self, path: &Path) -> &mut Ledger {
        let slot = self.slot(path).unwrap_or_else(|| self.open(path));
        &mut self.all[slot].ledger
    }

    /// The targets of `window` that have ever been used.
    pub fn used(&self, window: Context) -> &[Peer] {
        self.used.get(&window).map_or(&[], Vec::as_slice)
    }

    /// Those of them that may have yet to apply or answer something.
    pub fn unsettled(&self, window: Context, lanes: &Lanes) -> impl Iterator<Item = Peer> {
        self.of(window).filter(|origin| !origin.is_settled(lanes)).map(|origin| origin.path.peer)
    }

    /// Whether each of them [is finished](Origin::is_finished).
    pub fn are_finished(&self, window: Context, lanes: &Lanes) -> bool {
        self.of(window).all(|origin| origin.is_finished(lanes))
    }

    /// Those of every window.
    pub fn paths(&self) -> Vec<Path> {
        self.all.iter().map(|(_, origin)| origin.path.clone()).collect()
    }

    fn of(&self, window: Context) -> impl Iterator<Item = &Origin> {
        self.used(window).iter().map(move |&peer| &self.all[self.slots[&(window, peer)]])
    }

    /// The targets of any window that have ever been used.
    pub fn all_used(&self) -> impl Iterator<Item = Peer> {
        self.used.values().flatten().copied()
    }

    /// Forgets a window, whose operations have all ended or were lost with their target.
    pub fn close(&mut self, window: Context) {
        for peer in self.used.remove(&window).unwrap_or_default() {
            self.slots.remove(&(window, peer)).map(|slot| self.all.remove(slot));
        }
        self.busy.retain(|&slot| self.all.contains(slot));
    }

    #[inline(always)]
    fn slot(&self, path: &Path) -> Option<usize> {
        let slot = path.slot.0.load(Relaxed);
        let is_its = |it: &Origin| (it.path.window, it.path.peer) == (path.window, path.peer);
        if self.all.get(slot).is_some_and(is_its) { Some(slot) } else { self.search(path) }
    }

    #[cold]
    fn search(&self, path: &Path) -> Option<usize> {
        let slot = self.slots.get(&(path.window, path.peer)).copied();
        slot.inspect(|&slot| path.slot.0.store(slot, Relaxed))
    }

    #[cold]
    fn open(&mut self, path: &Path) -> usize {
        self.used.entry(path.window).or_default().push(path.peer);
        let (ledger, queue, posted) = Default::default();
        let origin =
            Origin { path: path.clone(), ledger, queue, dequeued: 0, posted, is_busy: false };
        let slot = self.all.insert(origin);
        self.slots.insert((path.window, path.peer), slot);
        slot
    }
}

impl Origin {
    /// Whether nothing is queued, and no request is under way.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
            && self.posted.is_empty()
            && self.ledger.leases.recalled.is_empty()
            && self.ledger.claims.as_ref().is_none_or(|claims| claims.unsent.is_empty())
    }

    /// Whether the target has applied and answered every access.
    fn is_settled(&self, lanes: &Lanes) -> bool {
        !self.has_queued()
            && self.ledger.unflushed == Unflushed::Nothing
            && self.has_reached(self.ledger.mark(), lanes)
    }

    /// Whether it is settled, with no unlock on its way that another link could overtake, and nothing to report.
    pub fn is_finished(&self, lanes: &Lanes) -> bool {
        self.is_settled(lanes) && !self.ledger.has_loose_ends()
    }

    /// The point at which all so far is locally complete, or with a `flusher` has been applied. That one hears
    /// of a refusal. There is none if something has yet to be posted.
    #[inline(always)]
    pub fn mark_all(&mut self, flusher: Option<Author>, outlets: &mut Outlets<'_>) -> Option<Mark> {
        let flush =
            |author| Self::port(&self.path, &mut self.ledger, author, outlets).flush(author);
        let is_posted =
            self.queue.is_empty() && flusher.map(flush).is_none_or(|it| matches!(it, Ok(true)));
        is_posted.then(|| self.ledger.mark())
    }

    /// Whether no transport has a buffer of this origin's.
    pub fn has_no_transfers(&self, lanes: &Lanes) -> bool {
        self.has_reached(Mark { answers: 0, ..self.ledger.mark() }, lanes)
    }

    /// A number that stays the same for as long as the same operation is the oldest under way.
    pub fn oldest_place(&self) -> Option<u64> {
        let posted = self.posted.front().map(|(mark, _)| mark.answers + mark.transfers);
        let last = self.ledger.mark();
        let flushing = (!self.ledger.is_answered(last)).then_some(last.answers + last.transfers);
        posted.or(self.has_queued().then_some(self.dequeued)).or(flushing)
    }

    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Whether the operation with this number has left the queue.
    pub fn has_dequeued(&self, number: u64) -> bool {
        number < self.dequeued
    }

    /// Ends a request whose operation has not begun, and otherwise does nothing.
    pub fn cancel(
        &mut self,
        id: RequestId,
        number: u64,
        why: Error,
        completions: &mut Completions,
    ) {
        let index = number.checked_sub(self.dequeued);
        let queued = index.and_then(|index| self.queue.get_mut(index as usize));
        let is_untouched = |it: &mut Queued| it.author == Author::Request(id) && !it.has_begun;
        if queued.and_then(|queued| queued.take_if(is_untouched)).is_some() {
            completions.fail(id, why);
            completions.end(id, None);
        }
    }

    /// Posts no more of a request's operation, and throws away the answers that it awaits. That ends
    /// it, unless a transport still has its buffers.
    pub fn halt(
        &mut self,
        id: RequestId,
        number: u64,
        lanes: &Lanes,
        completions: &mut Completions,
    ) {
        let index = number.checked_sub(self.dequeued);
        // One that was posted at once has left its number to the next.
        let is_it = |queued: &mut Queued| queued.author == Author::Request(id);
        match index.and_then(|index| self.queue.get_mut(index as usize)?.take_if(is_it)) {
            Some(Queued { has_begun: false, .. }) => return drop(completions.end(id, None)),
            Some(_) => self.posted.push_back((self.ledger.mark(), id)),
            None => {}
        }
        self.ledger.disown(Author::Request(id));
        let Some(place) = self.posted.iter().position(|&(_, it)| it == id) else { return };
        self.posted[place].0.answers = 0;
        if self.has_reached(self.posted[place].0, lanes) {
            self.posted.remove(place);
            completions.end(id, None);
        }
    }

    /// Fails all that is queued.
    pub fn abort(&mut self, why: &Error, completions: &mut Completions) {
        while let Some(queued) = self.queue.pop_front() {
            self.dequeued += 1;
            if let Some(Queued { author, .. }) = queued {
                self.note_posted(author, Err(why.clone()), completions);
            }
        }
    }

    #[inline(always)]
    fn next_number(&self) -> u64 {
        self.dequeued + self.queue.len() as u64
    }

    #[inline(always)]
    fn start(
        &mut self,
        author: Author,
        Unposted(operation): &mut Unposted<impl Operation>,
        outlets: &mut Outlets<'_>,
    ) -> Result<Option<u64>> {
        let mut has_begun = false;
        if let Some(operation) = operation.as_mut().filter(|_| self.queue.is_empty()) {
            let mut port = Self::port(&self.path, &mut self.ledger, author, outlets);
            if operation.advance(&mut port)? {
                return Ok(None);
            }
            has_begun = port.has_moved;
        }
        outlets.peers.check_serves(self.path.peer)?;
        let (number, operation) = (self.next_number(), operation.take());
        self.queue.push_back(operation.map(|it| Queued {
            operation: Box::new(it),
            author,
            has_begun,
        }));
        Ok(Some(number))
    }

    #[inline]
    fn advance(&mut self, outlets: &mut Outlets<'_>) -> bool {
        let mut has_moved = false;
        while let Some(first) = self.queue.front_mut() {
            if let Some(Queued { operation, author, has_begun }) = first {
                let mut port = Self::port(&self.path, &mut self.ledger, *author, outlets);
                let (author, outcome) = (*author, operation.advance(&mut port));
                *has_begun |= port.has_moved;
                has_moved |= port.has_moved;
                if matches!(outcome, Ok(false)) {
                    break;
                }
                self.note_posted(author, outcome.map(drop), outlets.completions);
            }
            self.queue.pop_front();
            (self.dequeued, has_moved) = (self.dequeued + 1, true);
        }
        if !self.ledger.leases.recalled.is_empty() {
            self.return_keys(outlets);
        }
        if self.ledger.claims.is_some() {
            // It fails only if the owner is gone, and that ends every claim.
            let _ =
                claims::send(&mut Self::port(&self.path, &mut self.ledger, Author::Epoch, outlets));
        }
        has_moved | self.end_completed(outlets.lanes, outlets.completions)
    }

    /// It waits for nothing that is queued, since that may be waiting for the target's lock.
    #[cold]
    fn return_keys(&mut self, outlets: &mut Outlets<'_>) {
        let (Path { window, peer, region, .. }, recalled) =
            (&self.path, &mut self.ledger.leases.recalled);
        let is_unused = |&mut (_, last_use): &mut _| {
            region.as_ref().is_none_or(|region| outlets.lanes.has_completed(region.lane, last_use))
        };
        while let Some((start, _)) = recalled.pop_front_if(is_unused) {
            outlets.peers.tell(
                *peer,
                Message::Signal { window: *window, signal: Signal::KeyReturned { start } },
            );
        }
    }

    /// Ends the requests that are complete, and says whether there were any.
    #[inline]
    fn end_completed(&mut self, lanes: &Lanes, completions: &mut Completions) -> bool {
        let before = self.posted.len();
        while let Some(&(mark, id)) = self.posted.front()
            && self.has_reached(mark, lanes)
        {
            self.posted.pop_front();
            if let Some(unseen) = completions.end(id, None) {
                self.ledger.note_failure(Author::AnyThread, unseen, completions);
            }
        }
        self.posted.len() < before
    }

    /// Even one that has failed ends only when what it did post has finished with its buffers.
    #[inline(always)]
    fn note_posted(&mut self, author: Author, outcome: Result<()>, completions: &mut Completions) {
        if let Err(error) = outcome {
            self.ledger.disown_unanswered();
            self.ledger.note_failure(author, error, completions);
        }
        if let Author::Request(id) = author {
            self.posted.push_back((self.ledger.mark(), id));
        }
    }

    #[inline(always)]
    pub fn has_reached(&self, mark: Mark, lanes: &Lanes) -> bool {
        let region = self.path.region.as_ref();
        self.ledger.is_answered(mark)
            && region.is_none_or(|region| lanes.has_completed(region.lane, mark.transfers))
    }

    #[inline(always)]
    fn note_busy(&mut self, slot: usize, busy: &mut Vec<usize>) {
        if !std::mem::replace(&mut self.is_busy, true) {
            busy.push(slot);
        }
    }

    #[inline(always)]
    fn port<'a>(
        path: &'a Path,
        ledger: &'a mut Ledger,
        author: Author,
        outlets: &'a mut Outlets<'_>,
    ) -> Port<'a> {
        Port { path, ledger, lanes: outlets.lanes, peers: outlets.peers, author, has_moved: false }
    }
}
