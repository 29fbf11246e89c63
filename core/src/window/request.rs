//! Sending a request to a target, as soon as there is room for it and its answer.

use super::{Target, Window};
use crate::Result;
use crate::datatype::copy_bytes;
use crate::engine::{Link, Links, Locked, State};
use crate::protocol::{Destination, Roster};
use crate::transport::Span;
use crate::wire::{MAX_HEADER, Message, Request};

impl Window {
    /// Sends a request that has no data in either direction.
    #[inline(always)]
    pub(super) fn request(
        &self,
        state: &mut Locked<'_>,
        target: &Target,
        request: Request<'_>,
    ) -> Result<()> {
        self.request_with(state, target, request, 0, |_| {}, None)
    }

    /// Sends `request` with `data`.
    ///
    /// # Safety
    ///
    /// `data` is readable.
    #[inline(always)]
    pub(super) unsafe fn request_from(
        &self,
        state: &mut Locked<'_>,
        target: &Target,
        request: Request<'_>,
        data: Span,
        answer: Option<Destination>,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and `out` has the length of the data.
        let fill = |out: &mut [u8]| unsafe { copy_bytes(data.start, out.as_mut_ptr(), data.len) };
        self.request_with(state, target, request, data.len, fill, answer)
    }

    /// Sends `request` with `extra` more bytes of data, which `fill` writes.
    #[inline(always)]
    pub(super) fn request_with(
        &self,
        state: &mut Locked<'_>,
        target: &Target,
        request: Request<'_>,
        extra: usize,
        mut fill: impl FnMut(&mut [u8]),
        answer: Option<Destination>,
    ) -> Result<()> {
        self.request_by(state, target, request, extra, answer, |links, roster, message| {
            Ok(links.try_send(roster, target.peer, message, extra, &mut fill)?.then_some(()))
        })
    }

    /// Sends `request` with `data` on the target's `link`, and gives the count at which the data
    /// is free.
    ///
    /// # Safety
    ///
    /// `data` is readable until then.
    pub(super) unsafe fn request_in_place(
        &self,
        state: &mut Locked<'_>,
        (target, link): (&Target, Link),
        request: Request<'_>,
        data: Span,
        answer: Option<Destination>,
    ) -> Result<u64> {
        self.request_by(state, target, request, data.len, answer, |links, roster, message| {
            let mut head = [0; MAX_HEADER];
            message.write_to(&mut head);
            roster.meet(target.peer);
            // SAFETY: the caller's promise.
            Ok(links.try_post(link, |transport| unsafe {
                transport.send_in_place(target.peer, &head[..message.len()], data)
            }))
        })
    }

    #[inline(always)]
    fn request_by<T>(
        &self,
        state: &mut Locked<'_>,
        target: &Target,
        request: Request<'_>,
        extra: usize,
        mut answer: Option<Destination>,
        mut try_send: impl FnMut(&mut Links, &mut Roster, &Message<'_>) -> Result<Option<T>>,
    ) -> Result<T> {
        let (window, peer) = (self.team.context, target.peer);
        self.check_writable(request.writes())?;
        let message = Message::Request { window, request };
        let len = message.len() + extra;
        self.engine().wait(state, |State { links, protocol, .. }| {
            protocol.roster.check_serves(peer)?;
            let origin = protocol.windows.origin(window, peer)?;
            if !matches!(request, Request::Unlock) {
                origin.check_not_barred()?;
            }
            if !origin.has_room(&request, len) {
                return Ok(None);
            }
            let sent = try_send(links, &mut protocol.roster, &message)?;
            if sent.is_some() {
                origin.on_sent(&request, len, answer.take());
            }
            Ok(sent)
        })
    }
}
