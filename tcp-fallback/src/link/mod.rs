//! One authenticated connection.
//!
//! Everything travels in one stream and is applied as it arrives, which gives all the order that
//! the contract asks for. Receiving never waits for room to send.

mod fault;
pub mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod input;
pub mod ledger;
mod output;
pub mod socket;

use std::net::Shutdown;

use farwin_engine::Peer;
use farwin_engine::transport::{Events, Post, RegionId, Remote, Span, join};
use mio::Interest;

pub use self::fault::Fault;
use self::frame::{Header, LONG_HEADER, MESSAGE_LIMIT, Place, SHORT_HEADER};
use self::input::{Input, Receiver};
use self::ledger::Ledger;
use self::output::Output;
use crate::poller::Watched;
use crate::regions::{Key, Regions};

/// Below this size, copying data into a batch is cheaper than sending it from where it lies.
pub const SMALLEST_TRANSFER: usize = 16 << 10;

enum Sending {
    /// The next push sends whatever has been posted.
    Ready,
    /// The socket left some output behind. Polls try again, and pushes need not.
    Backlogged,
    /// Nothing more is sent. What has arrived is delivered, and then the connection ends.
    Failed(Fault),
}

/// What the caller knows about room on the link.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    NotAwaited,
    /// A post was answered `Full`.
    Awaited,
    /// Some has been made since, and a poll must say so, or the caller may go to sleep.
    Unannounced,
}

pub struct Connection {
    peer: Peer,
    socket: Watched,
    input: Input,
    output: Output,
    ledger: Ledger,
    sending: Sending,
    room: Room,
    /// Whether a write has been posted since the last request, whose reply vouches for all before.
    has_unconfirmed_write: bool,
}

impl Connection {
    pub fn new(peer: Peer, socket: Watched) -> Self {
        Self {
            peer,
            socket,
            input: Input::new(),
            output: Output::new(),
            ledger: Ledger::new(),
            sending: Sending::Ready,
            room: Room::NotAwaited,
            has_unconfirmed_write: false,
        }
    }

    #[inline]
    pub fn send(&mut self, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        assert!((1..=MESSAGE_LIMIT).contains(&len), "a message of {len} bytes breaks the contract");
        if !self.make_room(SHORT_HEADER + len) {
            return Post::Full;
        }
        fill(self.output.append(Header::Message { len: len as u64 }, len));
        Post::Done
    }

    /// # Safety
    ///
    /// If it is queued, `data` stays readable until it completes or this is dropped.
    pub unsafe fn send_in_place(&mut self, head: &[u8], data: Span) -> Post {
        let len = head.len() + data.len;
        assert!((1..=MESSAGE_LIMIT).contains(&len), "a message of {len} bytes breaks the contract");
        // Completions keep their order, so this one would wait for the peer.
        if self.ledger.awaits_reply() {
            // SAFETY: the caller's promise.
            return self.send(len, &mut |out| unsafe { join(head, data, out) });
        }
        if !(self.ledger.has_room_for_write() && self.make_room(SHORT_HEADER + head.len())) {
            return Post::Full;
        }
        // SAFETY: it completes only after the ledger has learnt that it was sent.
        unsafe { self.output.append_in_place(Header::Message { len: len as u64 }, head, data) };
        self.ledger.add_write();
        Post::Queued
    }

    /// # Safety
    ///
    /// `source` is readable, and if it is queued stays so until it completes or this is dropped.
    pub unsafe fn write(&mut self, source: Span, to: Remote<'_>) -> Post {
        let Some(to) = self.place(to) else { return Post::Full };
        let header = Header::Write { len: source.len as u64, to };
        let post = if source.len < SMALLEST_TRANSFER {
            if !self.make_room(LONG_HEADER + source.len) {
                return Post::Full;
            }
            let copy = self.output.append(header, source.len);
            // SAFETY: the caller vouches for `source`, which cannot overlap the link's buffer.
            unsafe { copy.as_mut_ptr().copy_from_nonoverlapping(source.start, source.len) };
            Post::Done
        } else {
            if !(self.ledger.has_room_for_write() && self.make_room(LONG_HEADER)) {
                return Post::Full;
            }
            // SAFETY: the write completes only after the ledger has learnt that it was sent.
            unsafe { self.output.append_in_place(header, &[], source) };
            self.ledger.add_write();
            Post::Queued
        };
        self.has_unconfirmed_write = true;
        post
    }

    /// # Safety
    ///
    /// If it is queued, `destination` stays writable until it completes or this is dropped.
    pub unsafe fn read(&mut self, destination: Span, from: Remote<'_>) -> Post {
        let Some(from) = self.place(from) else { return Post::Full };
        self.request(Header::Read { len: destination.len as u64, from }, destination)
    }

    pub fn flush(&mut self) -> Post {
        if self.has_unconfirmed_write || self.ledger.awaits_reply() || self.has_failed() {
            self.request(Header::Flush, Span::EMPTY)
        } else {
            Post::Done
        }
    }

    #[inline]
    pub fn push(&mut self) {
        if matches!(self.sending, Sending::Ready) {
            self.transmit();
        }
    }

    /// Handles what has arrived, and says whether there was any. An error ends the link.
    #[inline]
    pub fn receive(&mut self, regions: &Regions, events: &mut dyn Events) -> Result<bool, Fault> {
        let Self { peer, ledger, output, .. } = self;
        let mut receiver = Receiver { peer: *peer, regions, events, ledger, output };
        let outcome = self.input.receive(&self.socket, &mut receiver);
        if self.input.has_left_some {
            self.watch_again();
        }
        if self.has_failed() {
            self.output.clear();
        }
        outcome.map_err(|fault| match std::mem::replace(&mut self.sending, Sending::Ready) {
            Sending::Failed(first) => first,
            _ => fault,
        })
    }

    /// Sends what it can and reports what has completed. Says whether anything happened.
    #[inline]
    pub fn progress(&mut self, events: &mut dyn Events) -> bool {
        let sent = self.transmit();
        let has_new_room = self.room == Room::Unannounced;
        if has_new_room {
            self.room = Room::NotAwaited;
        }
        self.report_completed(events) | sent | has_new_room
    }

    #[inline]
    pub fn report_completed(&mut self, events: &mut dyn Events) -> bool {
        let count = self.ledger.take_completed();
        if count > 0 {
            events.completed(self.peer, count);
        }
        count > 0
    }

    /// Whether a poll has something to report that no socket shows.
    pub fn has_news(&self) -> bool {
        self.room == Room::Unannounced || self.ledger.has_completed()
    }

    /// Whether there is something to send or to report.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.output.is_empty() || self.has_news()
    }

    /// Has a sleeper woken when the socket can take the backlog, if there is one.
    pub fn watch_for_room(&mut self) {
        if matches!(self.sending, Sending::Backlogged) {
            self.watch_for(Interest::READABLE | Interest::WRITABLE);
            // A transmission may have stopped at its own bound, with room left in the socket.
            self.watch_again();
        }
    }

    /// Asks for another event if the socket is still ready.
    pub fn watch_again(&mut self) {
        if let Err(cause) = self.socket.watch_again() {
            self.fail(cause.into());
        }
    }

    /// Stops touching `region`. A transfer that is cut short must not seem to have succeeded,
    /// so the link fails.
    pub fn revoke(&mut self, region: RegionId) {
        if self.input.revoke(region) || self.output.reads_from(region) {
            self.fail(Fault::Revoked);
        }
    }

    /// Closing a socket that has unread input resets it and discards what it has yet to deliver,
    /// so only bytes that the peer's kernel has acknowledged are safe.
    pub fn is_drained(&self) -> bool {
        // The peer is likely to be asking the same, and a delayed acknowledgement takes 40 ms.
        let _ = self.socket.set_tcp_quickack(true);
        self.has_failed()
            || self.output.is_empty() && matches!(socket::unacknowledged(&self.socket), Ok(0))
    }

    pub fn socket(&self) -> &Watched {
        &self.socket
    }

    /// Tells the peer, even if a forked child holds the socket too. Here the socket turns
    /// readable, and ends after what has already arrived.
    pub fn hang_up(&self) {
        // It fails only if the connection is over already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    fn request(&mut self, header: Header, destination: Span) -> Post {
        if !(self.ledger.has_room_for_request() && self.make_room(header.size())) {
            return Post::Full;
        }
        self.output.append(header, 0);
        self.ledger.add_request(destination);
        self.has_unconfirmed_write = false;
        Post::Queued
    }

    fn place(&mut self, remote: Remote<'_>) -> Option<Place> {
        let key = Key::decode(remote.key);
        if key.is_none() {
            self.fail(Fault::MalformedKey);
        }
        Some(Place::new(key?, remote.offset))
    }

    #[inline]
    fn make_room(&mut self, len: usize) -> bool {
        if !self.output.has_room(len) {
            self.push();
            if !self.output.has_room(len) {
                if self.room == Room::NotAwaited {
                    self.room = Room::Awaited;
                }
                return false;
            }
        }
        !self.has_failed()
    }

    #[inline]
    fn transmit(&mut self) -> bool {
        if self.output.is_empty() {
            return false;
        }
        let sent = match self.output.transmit(&self.socket, &mut self.ledger) {
            Ok(sent) => sent,
            Err(fault) => {
                self.fail(fault);
                return true;
            }
        };
        if sent && self.room == Room::Awaited {
            self.room = Room::Unannounced;
        }
        if self.output.is_empty() {
            self.sending = Sending::Ready;
            self.watch_for(Interest::READABLE);
        } else {
            self.sending = Sending::Backlogged;
        }
        sent
    }

    fn watch_for(&mut self, interest: Interest) {
        if let Err(cause) = self.socket.watch_for(interest) {
            self.fail(cause.into());
        }
    }

    fn has_failed(&self) -> bool {
        matches!(self.sending, Sending::Failed(_))
    }

    #[cold]
    fn fail(&mut self, fault: Fault) {
        if !self.has_failed() {
            self.sending = Sending::Failed(fault);
            self.output.clear();
            self.hang_up();
        }
    }
}
