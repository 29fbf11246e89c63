//! Sending a request to a target, as soon as there is room for it and its answer.

use super::{Target, Window};
use crate::Result;
use crate::datatype::copy_bytes;
use crate::engine::{Locked, State};
use crate::protocol::Destination;
use crate::transport::Span;
use crate::wire::{Message, Request};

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
        mut answer: Option<Destination>,
    ) -> Result<()> {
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
            let is_sent = origin.has_room(&request, len)
                && links.try_send(&mut protocol.roster, peer, &message, extra, &mut fill)?;
            Ok(is_sent.then(|| origin.on_sent(&request, len, answer.take())))
        })
    }
}
