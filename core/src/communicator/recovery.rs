//! Going on after the loss of a rank: revoking, shrinking, agreeing, and what is known of failures.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytemuck::{bytes_of, cast_slice_mut};
use farwin_engine::peers::Regrouping;
use farwin_engine::wait::{Call, Meeting, Subject};
use farwin_engine::{Context, Group, Peer, Result, ensure, error};
use parking_lot::Mutex;

use super::Communicator;

const LAST_MEETING_LANE: u64 = u64::MAX;
/// A vote has the flags in its lower half, and these above them.
const ALL_ACKNOWLEDGED: u64 = 1 << 32;
const COUNTED: u64 = 1 << 33;

#[derive(Default)]
pub(super) struct Recovery {
    meetings_held: AtomicU64,
    /// Taken before the engine's lock.
    failures: Mutex<Failures>,
    has_acknowledged: AtomicBool,
}

#[derive(Default)]
struct Failures {
    /// In the order in which they were found.
    known: Group,
    acknowledged: usize,
}

/// What the live members of a communicator have agreed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    /// The bitwise AND of their flags.
    pub flags: u32,
    /// Whether a member took no part, and not all the others had acknowledged its failure.
    pub has_new_failure: bool,
}

impl Communicator {
    /// Makes every message and collective on it fail with `Revoked`, on every rank, whether it has begun
    /// or not. Only one rank need call, and it does not wait. Its windows, [`agree`](Self::agree) and
    /// [`survivors`](Self::survivors) go on working.
    pub fn revoke(&self) {
        let members = self.team.group.union(self.correspondents());
        self.team.engine().revoke(self.team.context.communicator, members.peers().iter().copied());
    }

    /// Whether this rank has heard of a [`revoke`](Self::revoke).
    pub fn is_revoked(&self) -> bool {
        let engine = self.team.engine();
        engine.serve_once();
        engine.lock().protocol.is_void(self.team.context)
    }

    /// The members that this rank knows to have failed. A later answer starts with an earlier one.
    pub fn failed(&self) -> Group {
        let (engine, mut failures) = (self.team.engine(), self.recovery.failures.lock());
        let members = self.team.group.union(self.correspondents());
        engine.serve_once();
        let peers = &engine.lock().protocol.peers;
        let gone = members.peers().iter().copied().filter(|&peer| peers.is_gone(peer));
        failures.known =
            failures.known.union(&gone.inspect(|&peer| peers.note_told(peer)).collect());
        failures.known.clone()
    }

    /// Acknowledges up to `count` of the [`failed`](Self::failed), from the first on, and gives all that
    /// ever were. Their loss then fails neither a later receive from any rank nor an agreement.
    pub fn acknowledge(&self, count: usize) -> Group {
        let (failed, mut failures) = (self.failed(), self.recovery.failures.lock());
        failures.acknowledged = failures.acknowledged.max(count.min(failed.size()));
        self.recovery.has_acknowledged.store(failures.acknowledged > 0, Relaxed);
        failures.acknowledged_group()
    }

    /// Those whose loss fails a receive from any rank, unless that is all who may send.
    #[inline]
    pub(super) fn unacknowledged(&self) -> Option<Group> {
        let Recovery { has_acknowledged, failures, .. } = &self.recovery;
        let rest = || self.correspondents().difference(&failures.lock().acknowledged_group());
        has_acknowledged.load(Relaxed).then(rest)
    }

    /// Collective among the members that are not gone, who all get the same answer whoever fails
    /// meanwhile. It goes through the coordinator.
    pub fn agree(&self, flags: u32) -> Result<Agreement> {
        ensure!(self.remote().is_none(), Comm, "an intercommunicator must be merged for this call");
        let _call = self.meeting_call("agree").enter();
        let acknowledged = self.recovery.failures.lock().acknowledged_group();
        loop {
            let voters = self.of_present(self.hold_meeting(self.team.member.fresh_id())?)?;
            let absent = self.team.group.difference(&voters.team.group);
            let is_known = absent.difference(&acknowledged).size() == 0;
            let mine = COUNTED | u64::from(flags) | if is_known { ALL_ACKNOWLEDGED } else { 0 };
            let mut votes = vec![0u64; voters.team.group.size()];
            let gathered = voters.team.all_gather(bytes_of(&mine), cast_slice_mut(&mut votes));
            // A loss may fail the count on some ranks only, so all take the word of one.
            let tally = gathered.map_or(0, |()| votes.into_iter().fold(mine, |all, one| all & one));
            let (_, tally) = self.hold_meeting(tally)?;
            if tally & COUNTED != 0 {
                return Ok(Agreement {
                    flags: tally as u32,
                    has_new_failure: tally & ALL_ACKNOWLEDGED == 0,
                });
            }
        }
    }

    /// A communicator of the members that are not gone and have not finished. Collective among
    /// those, who all get the same one. Whoever waits for another call of this rank gets an error.
    pub fn survivors(&self) -> Result<Self> {
        let (engine, _call) = (self.team.engine(), self.meeting_call("survivors").enter());
        let (meeting, members) = (self.next_meeting(), self.team.group.clone());
        let mut state = engine.lock();
        let windows = state.protocol.releases.unreleased().collect();
        state.protocol.peers.start_regrouping(Regrouping { meeting, members, windows });
        drop(state);
        let held = self.hold_meeting(self.team.member.fresh_id());
        engine.lock().protocol.peers.end_regrouping(held.is_ok());
        self.of_present(held?)
    }

    /// Gives the members that came, and the word that the first of them brought.
    fn hold_meeting(&self, word: u64) -> Result<(Group, u64)> {
        let (engine, group, meeting) = (self.team.engine(), &self.team.group, self.next_meeting());
        engine.report_losses();
        let (present, word) = match &engine.directory {
            Some(directory) if group.size() > 1 => engine
                .await_coordinator(group, || directory.shrink(meeting, group.peers(), word))?,
            _ => (vec![engine.me()], word),
        };
        // A call that failed is made again at the same meeting.
        self.recovery.meetings_held.fetch_add(1, Relaxed);
        let present: Group = present.into_iter().collect();
        let absent = group.difference(&present);
        absent.peers().iter().for_each(|&peer| engine.lock().protocol.peers.note_told(peer));
        let mut failures = self.recovery.failures.lock();
        failures.known = failures.known.union(&absent);
        Ok((present, word))
    }

    fn of_present(&self, (present, id): (Group, u64)) -> Result<Self> {
        let me: Peer = self.team.engine().me();
        let rank =
            present.rank_of(me).ok_or_else(|| error!(Other, "the survivors left out {me}"))?;
        Ok(Self::new(&self.team.member, id, present, rank))
    }

    /// After a failure the ranks may have tried to make different numbers of windows.
    fn next_meeting(&self) -> Context {
        self.lane(LAST_MEETING_LANE - self.recovery.meetings_held.load(Relaxed))
    }

    fn meeting_call(&self, name: &'static str) -> Call {
        Call::new(name, Subject::Communicator(self.next_meeting())).meeting(Meeting::Create)
    }
}

impl Failures {
    fn acknowledged_group(&self) -> Group {
        self.known.peers()[..self.acknowledged].iter().copied().collect()
    }
}
