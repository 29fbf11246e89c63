//! What a poll does with completions, faults and broken links.

use std::mem;

use farwin_engine::Peer;
use farwin_engine::transport::{Events, RegionId};

use super::RdmaTransport;
use super::peers::State;
use crate::completions::{Tag, Take};
use crate::verbs::bindings::{IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR, ibv_wc};
use crate::verbs::{Fault, describe_status};

impl RdmaTransport {
    #[inline]
    pub(super) fn gather(&mut self, take: Take) {
        if let Err(cause) = self.completions.gather(take) {
            self.fail_all(&format!("a completion queue cannot be polled: {cause}"));
        }
    }

    /// Handles all that has been gathered, and says whether there was anything.
    #[inline]
    pub(super) fn handle_found(&mut self, events: &mut dyn Events) -> bool {
        if self.completions.found.is_empty() && self.unreported.is_empty() {
            return false;
        }
        for (peer, count) in self.unreported.drain(..) {
            if !matches!(self.peers[peer].state, State::Closed) {
                events.completed(peer, count);
            }
        }
        let mut found = mem::take(&mut self.completions.found);
        for completion in found.drain(..) {
            self.handle(&completion, events);
        }
        self.completions.found = found;
        true
    }

    fn handle(&mut self, completion: &ibv_wc, events: &mut dyn Events) {
        let len = completion.byte_len as usize;
        match Tag::of(completion) {
            Tag::LinkSend { peer, sequence } => match self.retire(peer, sequence, completion) {
                0 => {}
                count => events.completed(peer, count),
            },
            Tag::LinkReceive { peer, .. } if completion.status != IBV_WC_SUCCESS => {
                self.fail(peer, describe_status(completion.status));
            }
            Tag::LinkReceive { peer, slot } => {
                // A message proves that the peer is ready, even if its confirmation was lost.
                if matches!(self.peers[peer].state, State::Connecting(..)) {
                    self.establish(peer);
                }
                let Some(link) = self.peers[peer].state.link() else { return };
                match link.receive(slot, len, events) {
                    Ok(()) => self.touch(peer),
                    Err(cause) => self.fail(peer, cause.to_string()),
                }
            }
            Tag::MailboxSend => self.mailbox.sent(),
            // Listening again on a dead mailbox would only be flushed again.
            Tag::MailboxReceive { .. } if completion.status == IBV_WC_WR_FLUSH_ERR => {}
            Tag::MailboxReceive { slot } => match self.mailbox.take(slot, len) {
                Ok(bytes) => self.on_datagram(&bytes),
                Err(cause) => tracing::warn!("cannot listen for RDMA handshakes: {cause}"),
            },
        }
    }

    /// Handles the completion of a link's request, and counts the engine's operations that ended.
    fn retire(&mut self, peer: Peer, sequence: u16, completion: &ibv_wc) -> usize {
        if completion.status != IBV_WC_SUCCESS {
            self.fail(peer, describe_status(completion.status));
            return 0;
        }
        let Some(link) = self.peers[peer].state.link() else { return 0 };
        let count = link.complete(&mut self.shared, sequence);
        self.touch(peer);
        count
    }

    /// Reports the links that have failed, each after all that arrived on it.
    #[cold]
    pub(super) fn report_failures(&mut self, events: &mut dyn Events) {
        let failing = mem::take(&mut self.failing);
        self.gather(Take::All);
        self.handle_found(events);
        for peer in failing {
            if let State::Failing(_, cause) = &mut self.peers[peer].state {
                let cause = mem::take(cause);
                self.shut(peer);
                events.lost(peer, &cause);
            }
        }
    }

    pub(super) fn take_faults(&mut self) {
        while let Some((fault, cause)) = self.nic.device.next_fault() {
            match fault {
                Fault::Everything => self.fail_all(cause),
                Fault::QueuePair(number) => {
                    for peer in self.peers.with_link(|link| link.end.queue_pair == number) {
                        self.fail(peer, cause.to_owned());
                    }
                }
            }
        }
    }

    #[cold]
    pub(super) fn fail_all(&mut self, cause: &str) {
        for peer in self.peers.with_link(|_| true) {
            self.fail(peer, cause.to_owned());
        }
    }

    /// Waits until the device has finished with the local keys of `region`. That needs nothing
    /// from any peer's CPU, and a dead peer ends it by failing the link.
    pub(super) fn wait_until_unused(&mut self, region: RegionId) {
        for peer in self.peers.with_link(|link| link.uses(region)) {
            while matches!(&self.peers[peer].state, State::Up(link) if link.uses(region)) {
                self.push_touched();
                self.take_faults();
                self.gather(Take::Batch);
                self.retire_found();
                std::thread::yield_now();
            }
        }
        let has_news = !self.unreported.is_empty() || !self.completions.found.is_empty();
        if has_news && self.is_armed {
            self.poller.wake_by(std::time::Instant::now());
        }
    }

    /// Handles the gathered completions of requests, and leaves their news for the next poll.
    fn retire_found(&mut self) {
        let mut found = mem::take(&mut self.completions.found);
        found.retain(|completion| {
            let Tag::LinkSend { peer, sequence } = Tag::of(completion) else { return true };
            match self.retire(peer, sequence, completion) {
                0 => {}
                count => self.unreported.push((peer, count)),
            }
            false
        });
        self.completions.found = found;
    }
}
