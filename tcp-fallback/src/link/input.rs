//! Turns the bytes that arrive into messages, changes to memory and replies.

use farwin_engine::Peer;
use farwin_engine::transport::{Access, Events, RegionId, Span};
use socket2::Socket;

use super::Fault;
use super::frame::{Header, MESSAGE_LIMIT, SHORT_HEADER};
use super::ledger::Ledger;
use super::output::Output;
use super::socket::{MAX_BURST, Spans, span_of};
use crate::regions::Regions;

/// How far to read into frames not yet seen. What turns out to belong to a transfer is copied,
/// and this much costs about as much as the system call that it saves.
const READ_AHEAD: usize = 17 << 10;
/// One large transfer tends to follow another, so little more than a header is read after it.
const READ_AHEAD_OF_TRANSFER: usize = 512;
const CAPACITY: usize = SHORT_HEADER + MESSAGE_LIMIT + READ_AHEAD;
const MAX_CALLS: usize = 16;

/// Everything that a frame can affect.
pub struct Receiver<'a> {
    pub peer: Peer,
    pub regions: &'a Regions,
    pub events: &'a mut dyn Events,
    pub ledger: &'a mut Ledger,
    pub output: &'a mut Output,
}

/// What the next bytes are.
#[derive(Clone, Copy)]
enum Expected {
    /// A header, after this many more bytes of a message whose start is in the buffer.
    Frames { missing: usize },
    /// Data for a region.
    Write { region: RegionId, rest: Span },
    /// Data for the oldest request.
    Reply { rest: Span },
    /// Data for a region that is gone.
    Revoked,
}

pub struct Input {
    /// Between calls it holds only the start of one header or message.
    buffer: Box<[u8]>,
    filled: usize,
    expected: Expected,
    /// Whether the last call stopped before it had found the socket empty.
    pub has_left_some: bool,
}

impl Input {
    pub fn new() -> Self {
        let expected = Expected::Frames { missing: 0 };
        Self { buffer: vec![0; CAPACITY].into(), filled: 0, expected, has_left_some: false }
    }

    /// Stops any write to `region`, and says whether there was one.
    pub fn revoke(&mut self, revoked: RegionId) -> bool {
        let is_hit = matches!(self.expected, Expected::Write { region, .. } if region == revoked);
        if is_hit {
            self.expected = Expected::Revoked;
        }
        is_hit
    }

    /// Handles a bounded amount of what has arrived, and says whether there was any.
    #[inline]
    pub fn receive(&mut self, socket: &Socket, to: &mut Receiver<'_>) -> Result<bool, Fault> {
        let mut total = 0;
        self.has_left_some = false;
        for _ in 0..MAX_CALLS {
            let (direct, buffered) = match self.expected {
                Expected::Frames { missing } => (Span::EMPTY, missing + READ_AHEAD),
                Expected::Write { rest, .. } | Expected::Reply { rest } => {
                    (rest, READ_AHEAD_OF_TRANSFER)
                }
                Expected::Revoked => return Err(Fault::Revoked),
            };
            let mut spans = Spans::new();
            if spans.push(direct) {
                spans.push(span_of(&mut self.buffer[self.filled..][..buffered]));
            }
            // SAFETY: besides the buffer there is only `direct`. It lies in a region that has not
            // been revoked, or in the destination of a read that has not completed.
            let Some(count) = (unsafe { spans.receive(socket) })? else { return Ok(total > 0) };
            if count == 0 {
                return Err(Fault::Closed);
            }
            let placed = count.min(direct.len);
            self.note_placed(placed, to.ledger);
            self.filled += count - placed;
            self.handle_buffered(to)?;
            total += count;
            // After a short read, another call would only find nothing.
            if count < spans.bytes() {
                return Ok(true);
            }
            if total >= MAX_BURST {
                break;
            }
        }
        self.has_left_some = true;
        Ok(true)
    }

    fn handle_buffered(&mut self, to: &mut Receiver<'_>) -> Result<(), Fault> {
        let mut start = 0;
        while let Some(header) = Header::decode(&self.buffer[start..self.filled])? {
            let Some(len) = self.handle(header, start + header.size(), to)? else { break };
            start += header.size() + len;
        }
        if start > 0 {
            self.buffer.copy_within(start..self.filled, 0);
            self.filled -= start;
        }
        Ok(())
    }

    /// Acts on a frame whose data starts at `at`. Says how much data it used, or `None` to wait.
    #[inline]
    fn handle(
        &mut self,
        header: Header,
        at: usize,
        to: &mut Receiver<'_>,
    ) -> Result<Option<usize>, Fault> {
        let data = &self.buffer[at..self.filled];
        let destination = match header {
            Header::Message { len } => {
                let len = len as usize;
                self.expected = Expected::Frames { missing: len.saturating_sub(data.len()) };
                let Some(message) = data.get(..len) else { return Ok(None) };
                to.events.message(to.peer, message);
                return Ok(Some(len));
            }
            Header::Read { len, from } => {
                let (region, source) =
                    to.regions.resolve(from.key, from.offset(), len, Access::RemoteRead)?;
                // SAFETY: a region is readable until it is removed, and then the link clears
                // any output that reads from it.
                unsafe { to.output.append_reply(Some(region), source) }?;
                return Ok(Some(0));
            }
            Header::Flush => {
                // SAFETY: there is nothing to read.
                unsafe { to.output.append_reply(None, Span::EMPTY) }?;
                return Ok(Some(0));
            }
            Header::Write { len, to: place } => {
                let (region, rest) =
                    to.regions.resolve(place.key, place.offset(), len, Access::Remote)?;
                self.expected = Expected::Write { region, rest };
                rest
            }
            Header::Reply { len } => {
                let rest = to.ledger.destination(len)?;
                self.expected = Expected::Reply { rest };
                rest
            }
        };
        let len = data.len().min(destination.len);
        // SAFETY: `destination` was just checked against a live region, or belongs to a read
        // that has not completed. Neither overlaps the link's own buffer.
        unsafe { destination.start.copy_from_nonoverlapping(data.as_ptr(), len) };
        self.note_placed(len, to.ledger);
        Ok(Some(len))
    }

    /// Counts bytes of the transfer under way as being where they belong.
    #[inline]
    fn note_placed(&mut self, count: usize, ledger: &mut Ledger) {
        let (Expected::Write { rest, .. } | Expected::Reply { rest }) = &mut self.expected else {
            return;
        };
        *rest = rest.after(count);
        if rest.len == 0 {
            if matches!(self.expected, Expected::Reply { .. }) {
                ledger.finish_request();
            }
            self.expected = Expected::Frames { missing: 0 };
        }
    }
}
