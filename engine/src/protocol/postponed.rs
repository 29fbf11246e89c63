//! A neighbour that is stopped in the middle of an atomic update keeps its target's guard. A command
//! that needs the guard then waits here, with all that its origin sends after it, and the target goes
//! on serving everybody else.

use std::collections::{BTreeMap, VecDeque};

use super::Protocol;
use crate::Peer;
use crate::target::Service;
use crate::wire::{Message, Signal, Violation};

/// With more than this kept, the target waits for the guard, and so stops reading.
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Postponed {
    queues: BTreeMap<Peer, VecDeque<Vec<u8>>>,
    bytes: usize,
}

impl Postponed {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Whether `message` must stay behind earlier ones. Answers have an order of their own.
    #[inline(always)]
    pub fn holds_up(&self, from: Peer, message: &Message<'_>) -> bool {
        self.bytes > 0
            && self.queues.contains_key(&from)
            && !matches!(
                message,
                Message::Heartbeat
                    | Message::Nudge
                    | Message::Credit { .. }
                    | Message::Abort { .. }
                    | Message::Address { .. }
                    | Message::Lost { .. }
                    | Message::Worker { .. }
                    | Message::Welcome { .. }
                    | Message::Signal {
                        signal: Signal::Answer { .. } | Signal::Refused { .. },
                        ..
                    }
            )
    }

    pub fn forget(&mut self, peer: Peer) {
        self.bytes -= self.queues.remove(&peer).iter().flatten().map(Vec::len).sum::<usize>();
    }
}

impl Protocol {
    #[cold]
    pub(super) fn postpone(&mut self, from: Peer, bytes: &[u8]) -> Result<(), Violation> {
        self.postponed.bytes += bytes.len();
        self.postponed.queues.entry(from).or_default().push_back(bytes.to_vec());
        if self.postponed.bytes > MAX_BYTES { self.resume(from, false) } else { Ok(()) }
    }

    /// Serves what no longer has to wait, and says whether there was any.
    pub fn resume_postponed(&mut self) -> bool {
        let before = self.postponed.bytes;
        for from in Vec::from_iter(self.postponed.queues.keys().copied()) {
            if let Err(Violation(cause)) = self.resume(from, true) {
                self.peers.verdicts.push((from, cause.into()));
            }
        }
        self.postponed.bytes < before
    }

    fn resume(&mut self, from: Peer, may_postpone: bool) -> Result<(), Violation> {
        while let Some(bytes) = self.postponed.queues.get_mut(&from).and_then(VecDeque::pop_front) {
            self.postponed.bytes -= bytes.len();
            let message = Message::parse(&bytes).expect("it was parsed when it arrived");
            let message = self.peers.rights(from).map_or(message, |it| it.translate(message));
            if self.dispatch(from, message, &bytes, may_postpone)? == Service::Postponed {
                self.postponed.bytes += bytes.len();
                self.postponed.queues.entry(from).or_default().push_front(bytes);
                return Ok(());
            }
        }
        self.postponed.forget(from);
        Ok(())
    }
}
