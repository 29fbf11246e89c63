//! Starting and ending one tagged message, for collectives and for the program alike.

use crate::engine::{Engine, Locked};
use crate::protocol::TransferId;
use crate::transport::Span;
use crate::wire::Message;
use crate::{Context, Peer, Result};

/// When a send may end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// As soon as the buffer is free.
    Standard,
    /// Only once a receive has matched it.
    Synchronous,
}

pub(super) struct Address {
    pub context: Context,
    pub to: Peer,
    pub tag: i32,
}

/// Starts a send, and gives its transfer unless it has ended already.
///
/// # Safety
///
/// Any thread may read `data` until the transfer is removed.
#[inline]
pub(super) unsafe fn start_send(
    engine: &Engine,
    state: &mut Locked<'_>,
    Address { context, to, tag }: Address,
    data: Span,
    mode: SendMode,
) -> Result<Option<TransferId>> {
    // A longer message waits for its receive, so that the receiver need not hold it.
    if mode == SendMode::Standard && data.len <= state.links.payload_limit(to) {
        let data = if data.len == 0 {
            &[]
        } else {
            // SAFETY: the caller's promise.
            unsafe { std::slice::from_raw_parts(data.start, data.len) }
        };
        return engine.send(state, to, Message::Eager { context, tag, data }).map(|()| None);
    }
    // SAFETY: the caller's promise.
    let id = unsafe { state.protocol.mailbox.offer(to, data) };
    let offered =
        engine.send(state, to, Message::Offer { context, tag, len: data.len, send: id.0 });
    offered.map(|()| Some(id)).inspect_err(|_| state.protocol.mailbox.remove(id))
}
