//! What a link has yet to send: one buffer of small things, with large ones spliced in by address.

use std::collections::VecDeque;
use std::ops::Range;

use farwin_engine::transport::{RegionId, Span};
use socket2::Socket;

use super::Fault;
use super::frame::{Header, SHORT_HEADER};
use super::ledger::{Ledger, MAX_REQUESTS};
use super::socket::{Spans, span_of};

/// How much of the buffer this rank's own operations may fill.
const POSTED_LIMIT: usize = 128 << 10;
/// The rest is kept for the headers of replies.
const CAPACITY: usize = POSTED_LIMIT + MAX_REQUESTS * SHORT_HEADER;

/// Data that is sent from where it lies.
struct Splice {
    /// The offset in the buffer before which it goes.
    at: usize,
    rest: Span,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Write,
    /// To a read of the region, or to a flush.
    Reply(Option<RegionId>),
}

pub struct Output {
    buffer: Box<[u8]>,
    unsent: Range<usize>,
    splices: VecDeque<Splice>,
    replies: usize,
}

impl Output {
    pub fn new() -> Self {
        let buffer = vec![0; CAPACITY].into();
        Self { buffer, unsent: 0..0, splices: VecDeque::with_capacity(MAX_REQUESTS), replies: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.splices.is_empty()
    }

    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        self.unsent.len() + len <= POSTED_LIMIT
    }

    pub fn reads_from(&self, region: RegionId) -> bool {
        self.splices.iter().any(|splice| splice.purpose == Purpose::Reply(Some(region)))
    }

    /// Adds a frame for which there is room, and gives its `len` bytes of data to fill.
    #[inline]
    pub fn append(&mut self, header: Header, len: usize) -> &mut [u8] {
        let size = header.size() + len;
        if self.unsent.end + size > CAPACITY {
            self.compact();
        }
        let frame = &mut self.buffer[self.unsent.end..][..size];
        self.unsent.end += size;
        header.encode(frame);
        &mut frame[header.size()..]
    }

    /// Adds a write or a message, for whose header and `head` there is room.
    ///
    /// # Safety
    ///
    /// `source` stays readable until the ledger learns that it has been sent, or this is cleared.
    pub unsafe fn append_in_place(&mut self, header: Header, head: &[u8], source: Span) {
        self.append(header, head.len()).copy_from_slice(head);
        self.splice(source, Purpose::Write);
    }

    /// Adds a reply, for which there is room unless the peer has broken the rules.
    ///
    /// # Safety
    ///
    /// `data` stays readable for as long as this [`reads_from`](Self::reads_from) `region`.
    pub unsafe fn append_reply(
        &mut self,
        region: Option<RegionId>,
        data: Span,
    ) -> Result<(), Fault> {
        if self.replies == MAX_REQUESTS {
            return Err(Fault::TooManyRequests);
        }
        self.replies += 1;
        self.append(Header::Reply { len: data.len as u64 }, 0);
        self.splice(data, Purpose::Reply(region));
        Ok(())
    }

    /// Makes one system call, and says whether the socket took anything.
    #[inline]
    pub fn transmit(&mut self, socket: &Socket, ledger: &mut Ledger) -> Result<bool, Fault> {
        let mut spans = Spans::new();
        let buffer = span_of(&mut self.buffer);
        let between = |from: usize, to: usize| Span { len: to - from, ..buffer.after(from) };
        let mut from = self.unsent.start;
        let took_all_splices = self.splices.iter().all(|splice| {
            // Skipping an empty splice keeps the buffer around it in one span.
            splice.rest.len == 0
                || spans.push(between(std::mem::replace(&mut from, splice.at), splice.at))
                    && spans.push(splice.rest)
        });
        if took_all_splices {
            spans.push(between(from, self.unsent.end));
        }
        // SAFETY: each span is part of the buffer, or a splice that was promised to be readable.
        let Some(sent) = (unsafe { spans.send(socket) })? else { return Ok(false) };
        self.advance(sent, ledger);
        Ok(true)
    }

    pub fn clear(&mut self) {
        self.unsent = 0..0;
        self.splices.clear();
        self.replies = 0;
    }

    fn splice(&mut self, rest: Span, purpose: Purpose) {
        self.splices.push_back(Splice { at: self.unsent.end, rest, purpose });
    }

    #[inline]
    fn advance(&mut self, mut sent: usize, ledger: &mut Ledger) {
        while let Some(splice) = self.splices.front_mut() {
            let buffered = sent.min(splice.at - self.unsent.start);
            let spliced = (sent - buffered).min(splice.rest.len);
            self.unsent.start += buffered;
            splice.rest = splice.rest.after(spliced);
            sent -= buffered + spliced;
            if self.unsent.start < splice.at || splice.rest.len > 0 {
                return;
            }
            match splice.purpose {
                Purpose::Write => ledger.finish_write(),
                Purpose::Reply(_) => self.replies -= 1,
            }
            self.splices.pop_front();
        }
        self.unsent.start += sent;
        if self.unsent.is_empty() {
            self.unsent = 0..0;
        }
    }

    #[cold]
    fn compact(&mut self) {
        self.buffer.copy_within(self.unsent.clone(), 0);
        self.splices.iter_mut().for_each(|splice| splice.at -= self.unsent.start);
        self.unsent = 0..self.unsent.len();
    }
}
