//! How a wait for a request ends: with its result, or because it can no longer have one.

use super::{Engine, Locked, State};
use crate::completions::{Awaits, Outcome, RequestId};
use crate::peers::PeerTable;
use crate::{Error, ErrorClass, Group, Peer, Result};

impl Engine {
    /// Waits for a request that has no handle. It fails when any of `needed` is gone, or if it is a
    /// receive from any of them and none can send.
    #[inline]
    pub fn complete(
        &self,
        state: &mut Locked<'_>,
        id: RequestId,
        needed: Option<&Group>,
    ) -> Outcome {
        let has_ended = |state: &mut State| {
            !state.is_quietly_under_way(id)
                && (state.protocol.completions.has_ended(id) || self.gives_up(state, id, needed))
        };
        while let Err(timeout) = self.wait_for_arrival(state, |it| Ok(has_ended(it).then_some(())))
        {
            state.time_out(id, timeout);
        }
        state.take(id)
    }

    /// Ends a request that a blocked call would wait for in vain, and says whether it has.
    #[inline(never)]
    fn gives_up(&self, state: &mut State, id: RequestId, needed: Option<&Group>) -> bool {
        state.has_ended(id, needed, false)
            || self.check_awaitable(state, id, needed).is_err_and(|why| state.give_up(id, why))
    }

    /// Testing a receive from any of `members` is no error, since this rank may send the message later.
    #[inline(always)]
    pub(super) fn check_awaitable(
        &self,
        state: &mut State,
        id: RequestId,
        members: Option<&Group>,
    ) -> Result<()> {
        match (members, state.protocol.completions.awaits(id)) {
            (Some(members), Some(Awaits::Sender(None))) => self.check_any_sends(state, members),
            (_, Some(Awaits::Sender(Some(peer)))) => state.protocol.peers.check_runs(peer),
            _ => Ok(()),
        }
    }

    /// Waits until the buffers are free of the sends, and the matched receives, whose requests were dropped.
    /// With a `communicator`, it waits only for that one's.
    pub fn await_dropped(&self, communicator: Option<u64>) {
        let state = &mut self.lock();
        let orphans = state.protocol.completions.orphans();
        let orphans = orphans.filter(|&(_, its)| communicator.is_none_or(|wanted| its == wanted));
        for id in Vec::from_iter(orphans.map(|(id, _)| id)) {
            let _ = self.wait(state, |State { protocol, .. }| {
                match protocol.completions.orphan_awaits(id) {
                    Some(Awaits::Turn(peer) | Awaits::Engine(peer)) => {
                        protocol.peers.check_serves(peer).map(|()| None)
                    }
                    Some(Awaits::Receive { peer, .. }) => {
                        protocol.peers.check_runs(peer).map(|()| None)
                    }
                    _ => Ok(Some(())),
                }
            });
        }
    }
}

impl State {
    /// Whether a request has not ended, and no closer look could end it. A wait that lasts is reviewed, and
    /// then gets that look.
    #[inline(always)]
    pub(super) fn is_quietly_under_way(&self, id: RequestId) -> bool {
        !self.protocol.completions.has_ended(id) && self.protocol.peers.is_uneventful()
    }

    /// Withdraws a request that can no longer succeed, and notes whom it waits for.
    #[inline(always)]
    pub(super) fn has_ended(
        &mut self,
        id: RequestId,
        needed: Option<&Group>,
        is_optional: bool,
    ) -> bool {
        let Some(awaits) = self.protocol.completions.awaits(id) else { return true };
        let (peers, mailbox) = (&mut self.protocol.peers, &self.protocol.mailbox);
        let check_needed =
            |peers: &PeerTable| needed.map_or(Ok(()), |it| peers.check_all_serve(it));
        let prospect = match awaits {
            Awaits::Target { peer, .. } | Awaits::Engine(peer) => peers.check_serves(peer),
            // A rank that has finished waits for the others, and so gives credit by itself.
            Awaits::Turn(peer) if mailbox.has_credit(peer) || peers.has_finished(peer) => {
                peers.check_serves(peer).and_then(|()| check_needed(peers))
            }
            // Such a receive is an error only once the program blocks on it.
            Awaits::Sender(Some(peer)) if is_optional && peers.has_finished(peer) => Ok(()),
            Awaits::Turn(peer) | Awaits::Receive { peer, .. } | Awaits::Sender(Some(peer)) => {
                peers.check_runs(peer).and_then(|()| check_needed(peers))
            }
            Awaits::Sender(None) => check_needed(peers),
            Awaits::Steps => Ok(()),
        };
        prospect.is_err_and(|why| self.give_up(id, why))
    }

    /// Says whether the request has ended.
    #[cold]
    pub(super) fn give_up(&mut self, id: RequestId, why: Error) -> bool {
        self.protocol.completions.fail(id, why.clone());
        self.withdraw(id, why);
        let protocol = &mut self.protocol;
        if let Some(Awaits::Engine(peer)) = protocol.completions.awaits(id)
            && protocol.peers.is_gone(peer)
        {
            protocol.completions.end(id, None);
        }
        protocol.completions.awaits(id).is_none()
    }

    /// The wait goes on after this, since the buffers must be free on return. As a rule the timeout has
    /// closed the route, and they are.
    #[cold]
    pub(super) fn time_out(&mut self, id: RequestId, timeout: Error) {
        self.protocol.completions.overrule(id, timeout.clone());
        self.withdraw(id, timeout);
    }

    /// Ends the request with `why` if it has had no effect yet.
    #[cold]
    pub fn withdraw(&mut self, id: RequestId, why: Error) {
        let (origins, mailbox, outlets) = self.queues();
        match outlets.completions.awaits(id) {
            Some(Awaits::Target { window, peer, number }) => {
                if let Some(origin) = origins.find(window, peer) {
                    origin.cancel(id, number, why, outlets.completions);
                }
            }
            _ => mailbox.withdraw(id, why, outlets.peers, outlets.completions),
        }
    }

    /// The result of a request that has ended, which the program is about to be told.
    #[inline(always)]
    pub(super) fn take(&mut self, id: RequestId) -> Outcome {
        self.protocol.completions.take(id).inspect_err(|error| {
            let lost = error.rank().map(|rank| Peer(rank as u32));
            if let Some(lost) = lost.filter(|_| error.class() == ErrorClass::ProcAborted) {
                self.protocol.peers.note_told_if_gone(lost);
            }
        })
    }
}
