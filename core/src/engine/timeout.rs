//! Ending a wait that has outlasted its window's timeout.

use std::time::{Duration, Instant};

use super::vigil::Evidence;
use super::{Engine, State};
use crate::inspect::{Call, Wait};
use crate::protocol::{Need, Needs};
use crate::wire::{Message, Signal};
use crate::{Error, error};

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
    /// That of a wait which has just been recorded.
    pub fn of(state: &mut State) -> Option<Self> {
        let &mut Wait { call, timeout, since, .. } = state.records.waits.current();
        let timeout = timeout.or_else(|| {
            state.records.windows.get(&call.subject.context()?)?.promises.lock().timeout
        })?;
        let at = (Call::first_wait(since) + timeout).max(since + timeout.min(GRACE));
        Some(Self { at, timeout, has_withdrawn: false, has_overslept: false })
    }
}

impl Engine {
    /// Gives the error of a wait whose deadline has passed, unless it is worth waiting on.
    #[cold]
    pub(super) fn expire(
        &self,
        state: &mut State,
        deadline: &mut Deadline,
        needs: &Needs,
    ) -> Option<Error> {
        let (Call { name, subject, .. }, timeout) =
            (state.records.waits.current().call, deadline.timeout);
        if deadline.at.elapsed() > OVERSLEPT
            && !std::mem::replace(&mut deadline.has_overslept, true)
        {
            deadline.at = Instant::now() + timeout.min(GRACE);
            return None;
        }
        let servers = needs.iter().filter(|&&(_, need)| need == Need::Progress);
        let servers: Vec<_> = servers.map(|&(peer, _)| peer).collect();

        // A target that is only keeping a lock from this rank says so, and keeps its route.
        if let (Some(window), false) = (subject.context(), deadline.has_withdrawn) {
            for &peer in &servers {
                if state.protocol.windows.find(window, peer).is_some_and(|it| it.awaits_lock()) {
                    let withdrawal = Message::Signal { window, signal: Signal::Withdraw };
                    state.protocol.roster.tell(peer, withdrawal);
                    deadline.has_withdrawn = true;
                }
            }
            if deadline.has_withdrawn {
                deadline.at = Instant::now() + GRACE;
                return None;
            }
        }
        // Only closing the route keeps a late answer away from the caller's buffers.
        for peer in servers.into_iter().filter(|&peer| peer != self.me) {
            let cause = format!("it did not answer within a window's timeout of {timeout:?}");
            self.cut_off(state, peer, &cause, Evidence::Verdict);
            state.protocol.roster.note_told(peer);
        }
        let mut awaited: Vec<_> = needs.iter().map(|(peer, _)| peer.to_string()).collect();
        awaited.dedup();
        let awaited = if awaited.is_empty() { "other ranks".into() } else { awaited.join(", ") };
        Some(error!(
            Timeout,
            "{name} has waited for {awaited} for the window's timeout of {timeout:?}"
        ))
    }
}
