//! What a poll does with completions, faults and broken links.

use std::mem;
use std::time::{Duration, Instant};

use farwin_engine::Peer;
use farwin_engine::transport::{Events, RegionId};

use super::RdmaTransport;
use super::peers::{Failure, State};
use crate::completions::{NOBODY, Tag, Take};
use crate::link::ReliableConnection;
use crate::verbs::bindings::{IBV_WC_SUCCESS, ibv_wc};
use crate::verbs::{Fault, describe_status, is_final};

/// How long the end of a registration waits for a link that uses it.
const LONGEST_USE: Duration = Duration::from_secs(1);

impl RdmaTransport {
    #[inline(always)]
    pub(super) fn gather(&mut self, take: Take) {
        if let Err(cause) = self.completions.gather(take) {
            self.fail_all(&format!("a completion queue cannot be polled: {cause}"));
        }
    }

    /// Handles all that has been gathered, and says whether there was anything.
    #[inline(always)]
    pub(super) fn handle_found(&mut self, events: &mut dyn Events) -> bool {
        if self.completions.found.is_empty() && self.unreported.is_empty() {
            return false;
        }
        self.unreported.drain(..).for_each(|(peer, count)| events.completed(peer, count));
        // A handshake may end a connection, which disowns what is left of it and may gather more.
        let mut handled = 0;
        while let Some(&completion) = self.completions.found.get(handled) {
            self.handle(&completion, events);
            handled += 1;
        }
        self.completions.found.clear();
        true
    }

    #[inline(always)]
    fn handle(&mut self, completion: &ibv_wc, events: &mut dyn Events) {
        match Tag::of(completion) {
            Tag::LinkReceive { slot } => {
                if let Some(&peer) = self.owners.get(&completion.qp_num) {
                    self.receive(peer, slot, completion, events);
                }
                if let Err(cause) = self.shared.receives.listen(slot) {
                    self.fail_all(&format!("the device refused a receive: {cause}"));
                }
            }
            _ if completion.qp_num == NOBODY => {}
            Tag::LinkSend { peer, sequence } => match self.retire(peer, sequence, completion) {
                0 => {}
                count => events.completed(peer, count),
            },
            _ if completion.status != IBV_WC_SUCCESS => self.mailbox.has_failed = true,
            Tag::MailboxSend => self.mailbox.sent(),
            Tag::MailboxReceive { slot } => {
                match self.mailbox.take(slot, completion.byte_len as usize) {
                    Ok(bytes) => self.on_datagram(&bytes, events),
                    Err(_) => self.mailbox.has_failed = true,
                }
            }
        }
    }

    #[inline]
    fn receive(&mut self, peer: Peer, slot: u16, completion: &ibv_wc, events: &mut dyn Events) {
        if completion.status != IBV_WC_SUCCESS {
            return self.fail_for(peer, completion);
        }
        // A message proves that the peer is ready, even if its confirmation was lost.
        if matches!(self.peers[peer].state, State::Connecting(..)) {
            self.establish(peer, events);
        }
        let Some(link) = self.peers[peer].state.link() else { return };
        match link.receive(self.shared.receives.batch(slot, completion.byte_len as usize), events) {
            Ok(()) => self.touch(peer),
            Err(cause) => self.fail(peer, Failure::lasting(cause)),
        }
    }

    /// Handles the completion of a link's request, and counts the engine's operations that ended.
    #[inline(always)]
    fn retire(&mut self, peer: Peer, sequence: u16, completion: &ibv_wc) -> usize {
        if completion.status != IBV_WC_SUCCESS {
            self.fail_for(peer, completion);
            return 0;
        }
        let Some(link) = self.peers[peer].state.link() else { return 0 };
        let Some(count) = link.complete(&mut self.shared, sequence) else {
            self.fail(
                peer,
                Failure::passing("the device completed a request that it did not have"),
            );
            return 0;
        };
        self.touch(peer);
        count
    }

    #[cold]
    fn fail_for(&mut self, peer: Peer, &ibv_wc { status, .. }: &ibv_wc) {
        self.fail(peer, Failure { cause: describe_status(status), is_final: is_final(status) });
    }

    /// Reports the links that have failed, each after all that arrived on it.
    #[cold]
    pub(super) fn report_failures(&mut self, events: &mut dyn Events) {
        let failing = mem::take(&mut self.failing);
        self.gather(Take::All);
        self.handle_found(events);
        for peer in failing {
            let State::Failing(_, Failure { cause, is_final }) = &mut self.peers[peer].state else {
                continue;
            };
            let cause = mem::take(cause);
            if *is_final {
                self.shut(peer);
                events.lost(peer, &cause);
            } else {
                self.disconnect(peer, State::Unconnected);
                self.mailbox.addresses.forget(peer);
                events.broken(peer, &cause);
            }
        }
    }

    /// A datagram that cannot be routed stops the mailbox's queue pair.
    #[cold]
    pub(super) fn restart_mailbox(&mut self) {
        if let Err(cause) = self.mailbox.start(&self.nic, &mut self.completions) {
            tracing::debug!("cannot listen for RDMA handshakes: {cause}");
        }
    }

    pub(super) fn take_faults(&mut self) {
        while let Some(fault) = self.nic.device.next_fault() {
            let owner = |number| self.owners.get(&number).copied();
            match fault {
                Fault::QueuePair(number) => {
                    owner(number).inspect(|&peer| {
                        self.fail(peer, Failure::passing("the queue pair failed"))
                    });
                }
                Fault::Refused(number) => {
                    let cause = "the peer used a stale key or a bad range";
                    owner(number).inspect(|&peer| self.fail(peer, Failure::lasting(cause)));
                }
                Fault::Drained(number) => self.drained.push(number),
                Fault::Port(number) if number == self.nic.port.number => {
                    self.fail_all("the port is down")
                }
                Fault::Port(_) => {}
                Fault::Addresses => {
                    self.nic.find_gid_again();
                    self.mailbox.addresses.forget_all();
                }
                Fault::Device => {
                    self.poller
                        .forget([self.completions.channel.events(), self.nic.device.events()]);
                    self.fail_all("the device has failed or has been removed");
                }
            }
        }
    }

    /// The peers whose links exist and satisfy `test`.
    fn peers_with_link(&mut self, test: impl Fn(&ReliableConnection) -> bool) -> Vec<Peer> {
        let peers = self.peers.peers();
        peers.filter(|&peer| self.peers[peer].state.link().is_some_and(|link| test(link))).collect()
    }

    #[cold]
    pub(super) fn fail_all(&mut self, cause: &str) {
        for peer in self.peers_with_link(|_| true) {
            self.fail(peer, Failure::passing(cause));
        }
    }

    /// Waits until the device has finished with the local keys of `region`. A request may be behind a
    /// message for which the peer has no room, so a link that takes long is broken, to be made again.
    pub(super) fn wait_until_unused(&mut self, region: RegionId) {
        for peer in self.peers_with_link(|link| link.uses(region)) {
            let since = Instant::now();
            while matches!(&self.peers[peer].state, State::Up(link) if link.uses(region)) {
                if since.elapsed() >= LONGEST_USE {
                    self.fail(peer, Failure::passing("a registration that it used has ended"));
                }
                self.push_touched();
                self.take_faults();
                self.gather(Take::Batch);
                self.retire_found();
                std::thread::yield_now();
            }
        }
        let has_news = !self.unreported.is_empty() || !self.completions.found.is_empty();
        if has_news {
            self.wake_sleeper();
        }
    }

    /// Handles the gathered completions of requests, and leaves their news for the next poll.
    fn retire_found(&mut self) {
        let mut found = mem::take(&mut self.completions.found);
        found.retain(|completion| {
            let Tag::LinkSend { peer, sequence } = Tag::of(completion) else { return true };
            if completion.qp_num == NOBODY {
                return false;
            }
            match self.retire(peer, sequence, completion) {
                0 => {}
                count => self.unreported.push((peer, count)),
            }
            false
        });
        self.completions.found = found;
    }
}
