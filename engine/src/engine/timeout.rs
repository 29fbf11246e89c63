//! Ending a wait that has outlasted its window's timeout.

use std::time::{Duration, Instant};

use super::detector::Evidence;
use super::{Engine, State};
use crate::peers::{Need, Needs};
use crate::protocol::Protocol;
use crate::wait::{Call, Wait};
use crate::wire::{Message, Signal};
use crate::{Context, Error, Peer, error};

/// A peer gets this long to answer, or the timeout if that is less, however late in a call it is
/// asked. Otherwise one that is slow would cost the call its routes to all the others.
const GRACE: Duration = Duration::from_secs(1);

/// A thread that finds its deadline older than this was stopped, and its peers may have been too.
const OVERSLEPT: Duration = Duration::from_millis(100);

pub(super) struct Deadline {
    pub at: Instant,
    timeout: Duration,
    has_withdrawn: bool,
    has_overslept: bool,
}

impl Deadline {
    pub fn after(engine: &Engine, timeout: Duration) -> Self {
        Self { at: engine.after(timeout), timeout, has_withdrawn: false, has_overslept: false }
    }
}

impl Engine {
    /// That of a wait which has just been recorded.
    pub(super) fn deadline(&self, state: &mut State) -> Option<Deadline> {
        let &mut Wait { call, timeout, since, .. } = self.current_wait(state);
        let timeout =
            timeout.or_else(|| state.protocol.windows.timeout(call.subject.context()?))?;
        let at = (Call::first_wait(since) + timeout).max(since + timeout.min(GRACE));
        Some(Deadline { at, ..Deadline::after(self, timeout) })
    }

    /// Gives the error of a wait whose deadline has passed, unless it is worth waiting on.
    #[cold]
    pub(super) fn expire(
        &self,
        state: &mut State,
        Call { name, subject, .. }: Call,
        deadline: &mut Deadline,
        needs: &Needs,
    ) -> Option<Error> {
        let timeout = deadline.timeout;
        if self.now() - deadline.at > OVERSLEPT
            && !std::mem::replace(&mut deadline.has_overslept, true)
        {
            deadline.at = self.after(timeout.min(GRACE));
            return None;
        }
        let servers = needs.iter().filter(|&&(_, need)| need == Need::Progress);
        let servers: Vec<_> = servers.map(|&(peer, _)| peer).collect();

        // A target that is only keeping a lock from this rank says so, and keeps its route.
        if let (Some(window), false) = (subject.context(), deadline.has_withdrawn) {
            deadline.has_withdrawn = self.withdraw_locks(state, window, &servers);
            // A wait on several requests may be for those of a worker.
            for worker in self.workers.opened() {
                deadline.has_withdrawn |=
                    worker.under(state, |its, _| worker.withdraw_locks(its, window, &servers));
            }
            if deadline.has_withdrawn {
                deadline.at = self.after(GRACE);
                return None;
            }
        }
        let names =
            Vec::from_iter(needs.iter().map(|&(peer, _)| state.protocol.peers.public(peer)));
        let mut awaited: Vec<_> = names.iter().map(ToString::to_string).collect();
        awaited.dedup();
        let awaited = if awaited.is_empty() { "other ranks".into() } else { awaited.join(", ") };
        let error = error!(
            Timeout,
            "{name} has waited for {awaited} for the window's timeout of {timeout:?}"
        );
        let error = names.into_iter().fold(error, Error::about);
        // Only closing the route keeps a late answer away from the caller's buffers.
        for peer in servers {
            if peer != self.me {
                let cause = format!("it did not answer within a window's timeout of {timeout:?}");
                if let Some(window) = subject.context()
                    && state.lanes.visits.includes(peer)
                {
                    self.spare_link(state, window, peer);
                }
                self.cut_off(state, peer, &cause, Evidence::Verdict);
                state.protocol.peers.note_told(peer);
            } else if let Some(window) = subject.context() {
                let (origins, _, outlets) = state.queues();
                if let Some(origin) = origins.find(window, peer) {
                    origin.abort(&error, outlets.completions);
                }
                self.push(state);
            }
        }
        Some(error)
    }

    /// Asks those of `owners` that have yet to grant the lock to refuse it, and says whether there were any.
    fn withdraw_locks(&self, state: &mut State, window: Context, owners: &[Peer]) -> bool {
        let (Protocol { origins, peers, .. }, mut has_asked) = (&mut state.protocol, false);
        for &owner in owners {
            if origins.find(window, owner).is_some_and(|it| it.ledger.awaits_lock()) {
                peers.tell(owner, Message::Signal { window, signal: Signal::Withdraw });
                has_asked = true;
            }
        }
        self.push(state);
        has_asked
    }
}
