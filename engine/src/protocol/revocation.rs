//! Revoking a communicator: every message on it fails, on every rank, now and later. Its windows go on.

use super::Protocol;
use crate::completions::{Awaits, RequestId};
use crate::wire::Message;
use crate::{Context, Error, Peer, Result, error};

impl Protocol {
    /// Whoever waits for this rank is an acquaintance, so telling those reaches all who could be stuck.
    #[cold]
    pub fn revoke(&mut self, communicator: u64) {
        if !self.void.insert(communicator) {
            return;
        }
        self.peers.tell_acquainted_ranks(Message::Void { communicator });
        let is_void =
            |it: Context| it.communicator == communicator && !self.windows.served.contains_key(&it);
        for id in self.mailbox.unmatched(is_void) {
            self.completions.fail(id, revoked());
            self.mailbox.withdraw(id, revoked(), &mut self.peers, &mut self.completions);
        }
        self.mailbox.discard(is_void, &mut self.peers);
    }

    #[inline(always)]
    pub fn is_void(&self, context: Context) -> bool {
        !self.void.is_empty()
            && self.void.contains(&context.communicator)
            && !self.windows.served.contains_key(&context)
    }

    #[inline]
    pub fn check_not_void(&self, context: Context) -> Result<()> {
        if self.is_void(context) { Err(revoked()) } else { Ok(()) }
    }

    /// The request of a message that was started too late.
    #[cold]
    pub fn void_request(&mut self) -> RequestId {
        let id = self.completions.begin(Awaits::Steps);
        self.completions.fail(id, revoked());
        self.completions.end(id, None);
        id
    }

    /// A message that a probe has claimed is given back only if it can no longer be received.
    #[cold]
    pub(super) fn on_recall(&mut self, from: Peer, send: u64) {
        if self.mailbox.claimed.get(&(from, send)).is_some_and(|&context| self.is_void(context)) {
            self.mailbox.claimed.remove(&(from, send));
            return self.peers.tell(from, Message::Recalled { send });
        }
        self.mailbox.on_recall(from, send, &mut self.peers);
    }

    #[inline(always)]
    pub(super) fn discard_if_void(&mut self, context: Context) {
        if self.is_void(context) {
            self.mailbox.discard(|it| it == context, &mut self.peers);
        }
    }
}

#[cold]
fn revoked() -> Error {
    error!(Revoked, "the communicator has been revoked")
}
