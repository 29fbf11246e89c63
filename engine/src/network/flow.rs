//! What an endpoint sends: numbered, kept until it is known to have arrived, and posted in order.
//!
//! Messages and small transfers take the epoch's *main* lane. Stripes take any lane that both ends
//! have joined, so a message waits until the writes on the others have arrived.

use std::collections::VecDeque;

use super::journal::{self, Journal};
use super::key;
use super::lane::{Lane, Queued};
use super::packet::{HEADER, Packet};
use super::rails::Rails;
use super::transfer::{Stage, Transfer, Verb};
use crate::Peer;
use crate::thresholds::{BATCH, JOURNAL, LANE_LOAD, MAX_UNCONFIRMED, SENT_FROM_JOURNAL, STRIPE};
use crate::transport::{Atomic, Events, Post, Remote, Span, join};

/// The lanes of an epoch, and the rails under them.
pub struct Wires<'a> {
    pub lanes: &'a mut [Lane],
    pub main: usize,
    pub rails: &'a mut Rails,
}

#[derive(Default)]
pub struct Flow {
    journal: Journal,
    /// How many batches have been posted in this epoch or need not be, and have been acknowledged.
    sent: u64,
    acknowledged: u64,
    /// The batches whose bytes a rail is sending from the journal.
    lent: VecDeque<u64>,
    /// How many batches have been delivered here, and the cost of those that the peer still keeps.
    received: u64,
    untold: usize,
    transfers: VecDeque<Transfer>,
    /// The numbers of the oldest transfer that is kept, and of the first that is yet to be posted.
    first: u64,
    posted: u64,
    /// The bytes of the writes that were copied.
    copied: usize,
    /// Whether a transfer has been large enough to stripe.
    pub is_striped: bool,
    /// Whether the last break may yet prove to be the peer's end, which is then what an atomic fails with.
    pub is_in_doubt: bool,
}

impl Flow {
    /// Whether all that it was given has been posted.
    pub fn is_drained(&self) -> bool {
        !self.has_backlog() && self.journal.open_len() == 0
    }

    /// Whether all that it was given is known to have arrived.
    pub fn is_settled(&self) -> bool {
        self.acknowledged == self.journal.end()
            && self.journal.open_len() == 0
            && self.transfers.is_empty()
    }

    #[inline]
    pub fn send(
        &mut self,
        wires: &mut Wires<'_>,
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Post {
        if self.journal.open_len() + journal::PREFIX + len > BATCH || !self.journal.can_adjoin(len)
        {
            self.close_batch(wires);
        }
        if self.has_backlog() || !self.journal.has_room() {
            return Post::Full;
        }
        self.journal.append(len, fill, &mut wires.rails.spare);
        if len >= BATCH {
            self.close_batch(wires);
        }
        Post::Done
    }

    /// # Safety
    ///
    /// `local` stays valid for as long as the answer says.
    #[inline(always)]
    pub unsafe fn transfer(
        &mut self,
        wires: &mut Wires<'_>,
        verb: Verb,
        local: Span,
        remote: Remote<'_>,
    ) -> Post {
        if !self.has_room(wires) {
            return Post::Full;
        }
        if local.len >= 2 * STRIPE.start && wires.siblings().count() > 0 {
            self.add_stripes(wires.siblings().count() + 1, verb, local, remote);
            self.post_backlog(wires);
            return Post::Queued;
        }
        // SAFETY: the caller's promise. The transfer is reported only once the rail is done with it.
        let post = unsafe { wires.post(wires.main, self.posted, verb, local, remote) };
        if post != Post::Full {
            let transfer = self.add_posted(wires.main, verb, local, remote);
            if post == Post::Done {
                match verb {
                    // SAFETY: the caller's promise.
                    Verb::Write => unsafe { transfer.keep_copy() },
                    _ => (transfer.stage, transfer.is_reported) = (Stage::Done, false),
                }
                self.copied += transfer.copied();
            }
        }
        post
    }

    /// # Safety
    ///
    /// `previous` stays writable until this is reported.
    pub unsafe fn atomic(
        &mut self,
        wires: &mut Wires<'_>,
        atomic: Atomic,
        at: Remote<'_>,
        previous: *mut u64,
    ) -> Post {
        if !self.has_room(wires) {
            return Post::Full;
        }
        let lane = &mut wires.lanes[wires.main];
        let (link, at) = (lane.plan.link, Remote { key: key::part(at.key, lane.plan.slot), ..at });
        // SAFETY: the caller's promise.
        let post = unsafe { wires.rails.of(link).atomic(link.name, atomic, at, previous) };
        if post == Post::Queued {
            lane.work.queued.push_back(Queued::Transfer { number: self.posted, len: 0 });
            self.add_posted(wires.main, Verb::Atomic, Span::EMPTY, Remote::NOWHERE);
        }
        post
    }

    /// Takes an atomic only to report it as failed.
    pub fn refuse_atomic(&mut self, main: Option<&mut Lane>) -> Post {
        self.journal.close();
        if self.has_backlog() {
            return Post::Full;
        }
        main.into_iter().for_each(Lane::need_flush);
        self.add_posted(0, Verb::Atomic, Span::EMPTY, Remote::NOWHERE).stage = Stage::Failed;
        Post::Queued
    }

    #[inline]
    pub fn flush(&mut self, wires: &mut Wires<'_>) -> Post {
        if !self.has_room(wires) {
            return Post::Full;
        }
        let post = wires.flush(self.posted);
        if post == Post::Full || post == Post::Done && self.transfers.is_empty() {
            return post;
        }
        // It also ends only after all that other lanes carry.
        let flush = self.add_posted(wires.main, Verb::Flush, Span::EMPTY, Remote::NOWHERE);
        if post == Post::Done {
            flush.stage = Stage::Done;
        }
        Post::Queued
    }

    /// Posts all that waits and has room, and says whether any is left to try again.
    #[inline]
    pub fn advance(&mut self, wires: &mut Wires<'_>) -> bool {
        self.journal.give_up_emptied(&mut wires.rails.spare);
        self.close_batch(wires);
        if self.has_backlog() {
            self.post_backlog(wires);
        }
        let mut is_left = self.has_backlog();
        for index in wires.main..wires.lanes.len() {
            let work = &wires.lanes[index].work;
            is_left |= work.needs_flush && !work.is_confirming && !wires.confirm(index);
        }
        is_left | (self.untold >= JOURNAL / 4 && !self.acknowledge(wires))
    }

    /// Lets the peer forget what it has sent, and gives back the memory of this end.
    pub fn tidy(&mut self, wires: &mut Wires<'_>) {
        if self.untold >= JOURNAL / 256 {
            self.acknowledge(wires);
        }
        self.journal.trim();
        self.transfers.shrink_to(16);
    }

    /// The count of delivered batches, for a packet that is about to be sent.
    #[inline]
    pub fn received(&self) -> u32 {
        self.received as u32
    }

    /// Delivers a batch, and says whether it makes sense.
    #[inline(always)]
    pub fn deliver(&mut self, from: Peer, mut batch: &[u8], events: &mut dyn Events) -> bool {
        self.received += 1;
        while let Some((message, rest)) = journal::split_first(batch) {
            self.untold += journal::cost(message.len());
            events.message(from, message);
            batch = rest;
        }
        batch.is_empty()
    }

    /// Says whether the peer's count makes sense.
    #[inline]
    pub fn note_acknowledged(&mut self, received: u32) -> bool {
        let end = self.acknowledged + u64::from(received.wrapping_sub(self.acknowledged as u32));
        if end > self.acknowledged && end <= self.journal.end() {
            (self.acknowledged, self.sent) = (end, self.sent.max(end));
            self.release_messages();
        }
        end <= self.journal.end()
    }

    #[inline]
    pub fn note_completed(&mut self, lane: &mut Lane, count: usize) {
        let work = &mut lane.work;
        for _ in 0..count {
            match work.queued.pop_front() {
                Some(Queued::Message) => {
                    self.lent.pop_front();
                    self.release_messages();
                }
                Some(Queued::Sent { len }) => work.load -= len,
                Some(Queued::Transfer { number, len }) => {
                    (work.load, work.confirmed) = (work.load - len, work.confirmed.max(number));
                    let index = number.checked_sub(self.first);
                    if let Some(done) = index.and_then(|it| self.transfers.get_mut(it as usize)) {
                        done.stage = Stage::Done;
                    }
                }
                Some(Queued::Confirmation { end }) => {
                    (work.confirmed, work.is_confirming) = (work.confirmed.max(end), false);
                }
                None => {}
            }
        }
    }

    /// Whether the oldest transfer has ended.
    #[inline]
    pub fn has_news(&self, lanes: &[Lane]) -> bool {
        self.transfers.front().is_some_and(|it| {
            self.has_ended(self.first, it, lanes)
                && !(self.is_in_doubt && it.stage == Stage::Failed)
        })
    }

    /// Forgets the oldest transfers as far as all have ended, and says whether there were any.
    #[inline(always)]
    pub fn report(&mut self, peer: Peer, lanes: &[Lane], events: &mut dyn Events) -> bool {
        let (before, mut completed) = (self.first, 0);
        while self.has_news(lanes) {
            let transfer = &self.transfers[0];
            if transfer.stage == Stage::Failed {
                events.completed(peer, std::mem::take(&mut completed));
                events.failed(peer);
            } else {
                completed += usize::from(transfer.is_reported);
            }
            (self.copied, self.first) = (self.copied - transfer.copied(), self.first + 1);
            self.transfers.pop_front();
        }
        self.posted = self.posted.max(self.first);
        if completed > 0 {
            events.completed(peer, completed);
        }
        self.first > before
    }

    /// The lanes have been reset, so all that is not known to have arrived is to be posted again.
    pub fn rewind(&mut self, lanes: &[Lane]) {
        self.journal.close();
        let mut repeats_any = false;
        for (index, number) in (0..self.transfers.len()).zip(self.first..) {
            let has_ended = self.has_ended(number, &self.transfers[index], lanes);
            let transfer = &mut self.transfers[index];
            transfer.stage = match (transfer.stage, transfer.verb) {
                (Stage::Failed, _) | (Stage::Posted { .. }, Verb::Atomic) => Stage::Failed,
                // It must also cover a stripe that is now to take its lane.
                (_, Verb::Flush) if repeats_any => Stage::Unposted,
                _ if has_ended => Stage::Done,
                _ => Stage::Unposted,
            };
            repeats_any |= transfer.stage == Stage::Unposted;
        }
        (self.sent, self.posted) = (self.acknowledged, self.first);
        self.lent.clear();
        self.release_messages();
    }

    /// A write has arrived if a later message has. It must then not be repeated, since the target may
    /// have changed those bytes since.
    #[inline]
    fn has_ended(&self, number: u64, transfer: &Transfer, lanes: &[Lane]) -> bool {
        match (transfer.stage, transfer.verb) {
            (Stage::Done | Stage::Failed, _) => true,
            (Stage::Unposted, Verb::Write) => self.acknowledged > transfer.follows,
            (Stage::Posted { lane }, Verb::Write) => {
                let work = &lanes[usize::from(lane)].work;
                // A peer's word does not show that the rail is done with the buffer.
                number < work.confirmed || self.acknowledged > transfer.follows && work.load == 0
            }
            _ => false,
        }
    }

    #[inline]
    fn end(&self) -> u64 {
        self.first + self.transfers.len() as u64
    }

    #[inline]
    fn has_backlog(&self) -> bool {
        self.sent < self.journal.end() || self.posted < self.end()
    }

    /// A batch is open only while there is no backlog, so it is the next to be posted.
    #[inline]
    fn close_batch(&mut self, wires: &mut Wires<'_>) {
        if self.journal.close() {
            self.post_message(wires);
        }
    }

    /// For a transfer, which follows every message so far.
    #[inline(always)]
    fn has_room(&mut self, wires: &mut Wires<'_>) -> bool {
        self.close_batch(wires);
        let kept = self.copied + self.transfers.len() * size_of::<Transfer>();
        if kept >= MAX_UNCONFIRMED / 2 {
            wires.lanes[wires.main].need_flush();
        }
        kept < MAX_UNCONFIRMED && !self.has_backlog()
    }

    #[inline(always)]
    fn add_posted(
        &mut self,
        lane: usize,
        verb: Verb,
        local: Span,
        remote: Remote<'_>,
    ) -> &mut Transfer {
        let transfer = Transfer::add(&mut self.transfers, verb, local, remote, self.sent);
        self.posted += 1;
        transfer.stage = Stage::Posted { lane: lane as u8 };
        transfer
    }

    fn add_stripes(&mut self, lanes: usize, verb: Verb, mut rest: Span, mut remote: Remote<'_>) {
        let size = rest.len.div_ceil(lanes).clamp(STRIPE.start, STRIPE.end).next_multiple_of(4096);
        while rest.len > 0 {
            let part = Span { len: size.min(rest.len), ..rest };
            let stripe = Transfer::add(&mut self.transfers, verb, part, remote, self.sent);
            (rest, remote.offset) = (rest.after(part.len), remote.offset + part.len as u64);
            (stripe.is_stripe, stripe.is_reported) = (true, rest.len == 0);
        }
        self.is_striped = true;
    }

    #[inline(never)]
    fn post_backlog(&mut self, wires: &mut Wires<'_>) {
        while match self.transfers.get((self.posted - self.first) as usize) {
            Some(next) if next.follows <= self.sent => self.post_transfer(wires),
            _ => self.sent < self.journal.end() && self.post_message(wires),
        } {}
    }

    /// Posts the next, and says whether there was room.
    #[inline(always)]
    fn post_message(&mut self, wires: &mut Wires<'_>) -> bool {
        let (main, others) = wires.lanes[wires.main..].split_first_mut().expect("it is a lane");
        if self.is_striped && others.iter().any(|it| it.work.confirmed < it.work.written) {
            return false;
        }
        let (link, bytes) = (main.plan.link, self.journal.get(self.sent));
        let head = Packet::Message { received: self.received(), bytes: &[] }.head();
        let (rail, head) = (wires.rails.of(link), &head[..HEADER]);
        // SAFETY: the journal keeps the bytes until the rail has given them back, or was reset.
        let post = unsafe {
            match bytes.len >= SENT_FROM_JOURNAL {
                true => rail.send_in_place(link.name, head, bytes),
                false => {
                    rail.send(link.name, HEADER + bytes.len, &mut |out| join(head, bytes, out))
                }
            }
        };
        if post == Post::Queued {
            main.work.queued.push_back(Queued::Message);
            self.lent.push_back(self.sent);
        }
        if post != Post::Full {
            (self.sent, self.untold) = (self.sent + 1, 0);
        }
        post != Post::Full
    }

    /// Posts the next unless it has ended, and says whether there was room.
    fn post_transfer(&mut self, wires: &mut Wires<'_>) -> bool {
        let (number, index) = (self.posted, (self.posted - self.first) as usize);
        if !self.has_ended(number, &self.transfers[index], wires.lanes) {
            let transfer = &mut self.transfers[index];
            let lane = if transfer.is_stripe { wires.least_loaded() } else { Some(wires.main) };
            let (Some(lane), verb) = (lane, transfer.verb) else { return false };
            let (local, remote) = transfer.ends();
            let post = match verb {
                Verb::Flush => wires.flush(number),
                // SAFETY: the buffer is the transfer's own, or is kept until that is reported.
                _ => unsafe { wires.post(lane, number, verb, local, remote) },
            };
            transfer.stage = match (post, verb) {
                (Post::Full, _) => return false,
                (Post::Done, Verb::Read | Verb::Flush) => Stage::Done,
                _ => Stage::Posted { lane: lane as u8 },
            };
            // Transfers end in order, so a stripe waits for the small writes before it.
            if post == Post::Done || lane != wires.main {
                wires.lanes[wires.main].need_flush();
                wires.lanes[lane].need_flush();
            }
        }
        self.posted += 1;
        true
    }

    #[inline(always)]
    fn release_messages(&mut self) {
        self.journal
            .release(self.lent.front().map_or(self.acknowledged, |&it| it.min(self.acknowledged)));
    }

    fn acknowledge(&mut self, wires: &mut Wires<'_>) -> bool {
        let packet = Packet::Acknowledge { received: self.received() };
        let is_sent = wires.lanes[wires.main].tell(wires.rails, packet);
        if is_sent {
            self.untold = 0;
        }
        is_sent
    }
}

impl Lane {
    #[inline]
    fn need_flush(&mut self) {
        self.work.needs_flush = self.work.is_unflushed;
    }
}

impl Wires<'_> {
    /// The lanes that may carry stripes beside the main one.
    pub fn siblings(&self) -> impl Iterator<Item = usize> {
        let class = self.lanes[self.main].plan.class;
        (self.main + 1..self.lanes.len()).filter(move |&it| self.lanes[it].plan.class == class)
    }

    /// A lane takes little at a time, so that a fast one carries more, and one that joins late its share.
    fn least_loaded(&self) -> Option<usize> {
        let joined = self.siblings().filter(|&lane| self.lanes[lane].is_shared());
        let load = |&lane: &usize| self.lanes[lane].work.load;
        let lanes = [self.main].into_iter().chain(joined);
        lanes
            .filter(|lane| load(lane) < LANE_LOAD)
            .min_by_key(|lane| (load(lane), self.lanes[*lane].work.last_stripe))
    }

    /// Posts the write or the read that has this `number`.
    ///
    /// # Safety
    ///
    /// `local` stays valid until the rail is done with it.
    #[inline(always)]
    unsafe fn post(
        &mut self,
        index: usize,
        number: u64,
        verb: Verb,
        local: Span,
        remote: Remote<'_>,
    ) -> Post {
        let Lane { plan, work, .. } = &mut self.lanes[index];
        let (rail, name, len) = (self.rails.of(plan.link), plan.link.name, local.len);
        let remote = Remote { key: key::part(remote.key, plan.slot), ..remote };
        // SAFETY: the caller's promise.
        let post = unsafe {
            match verb {
                Verb::Write => rail.write(name, local, remote),
                _ => rail.read(name, local, remote),
            }
        };
        match (post, verb) {
            (Post::Full, _) => return post,
            (_, Verb::Write) => (work.written, work.is_unflushed) = (number + 1, true),
            (Post::Queued, _) => (work.is_unflushed, work.needs_flush) = (false, false),
            (Post::Done, _) => {}
        }
        work.last_stripe = number + 1;
        if post == Post::Queued {
            // A later message on another lane needs more than arrival: the data must be visible.
            let proves_itself =
                verb != Verb::Write || index == self.main && rail.completes_on_arrival();
            work.needs_flush |= !proves_itself;
            work.load += len;
            work.queued.push_back(if proves_itself {
                Queued::Transfer { number, len }
            } else {
                Queued::Sent { len }
            });
        }
        post
    }

    /// Posts the program's flush on the main lane. `Done` means that it ends with all before it.
    #[inline]
    fn flush(&mut self, number: u64) -> Post {
        let Lane { plan, work, .. } = &mut self.lanes[self.main];
        let rail = self.rails.of(plan.link);
        // There a write ends only once a flush or a read has, and one is under way already.
        if !work.is_unflushed && !rail.completes_on_arrival() {
            return Post::Done;
        }
        let post = rail.flush(plan.link.name);
        match post {
            Post::Full => return post,
            Post::Queued => work.queued.push_back(Queued::Transfer { number, len: 0 }),
            Post::Done => work.confirmed = work.written,
        }
        (work.is_unflushed, work.needs_flush) = (false, false);
        post
    }

    /// Asks whether the writes on a lane have arrived, and says whether there was room to.
    fn confirm(&mut self, index: usize) -> bool {
        let Lane { plan, work, .. } = &mut self.lanes[index];
        match self.rails.of(plan.link).flush(plan.link.name) {
            Post::Full => return false,
            Post::Done => work.confirmed = work.written,
            Post::Queued => {
                work.queued.push_back(Queued::Confirmation { end: work.written });
                work.is_confirming = true;
            }
        }
        (work.is_unflushed, work.needs_flush) = (false, false);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flush_that_was_done_is_posted_again_only_behind_what_is() {
        let mut flow = Flow::default();
        let before = [
            (Verb::Flush, Stage::Done),
            (Verb::Write, Stage::Unposted),
            (Verb::Flush, Stage::Done),
        ];
        for (verb, stage) in before {
            flow.add_posted(0, verb, Span::EMPTY, Remote::NOWHERE).stage = stage;
        }
        flow.rewind(&[]);
        let after = flow.transfers.iter().map(|transfer| transfer.stage);
        assert!(after.eq([Stage::Done, Stage::Unposted, Stage::Unposted]));
    }
}
