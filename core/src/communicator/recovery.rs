//! Going on after the loss of a rank.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use farwin_engine::peers::Regrouping;
use farwin_engine::wait::{Call, Meeting, Subject};
use farwin_engine::{Group, Result, error};

use super::Communicator;

const LAST_SHRINK_LANE: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Recovery {
    shrinks_held: AtomicU64,
}

impl Communicator {
    /// A communicator of the members that are not gone and have not finished. Collective among
    /// those, who all get the same one. Whoever waits for another call of this rank gets an error.
    pub fn survivors(&self) -> Result<Self> {
        // After a failure the ranks may have tried to make different numbers of windows.
        let meeting = self.lane(LAST_SHRINK_LANE - self.recovery.shrinks_held.load(Relaxed));
        let (member, engine, group) = (&self.team.member, self.team.engine(), &self.team.group);
        let _call =
            Call::new("survivors", Subject::Communicator(meeting)).meeting(Meeting::Create).enter();
        let (me, id) = (engine.me(), member.fresh_id());
        let mut state = engine.lock();
        let windows = state.protocol.releases.unreleased().collect();
        state.protocol.peers.start_regrouping(Regrouping {
            meeting,
            members: group.clone(),
            windows,
        });
        drop(state);
        engine.report_losses();
        let shrunk = match &engine.directory {
            Some(directory) if group.size() > 1 => {
                engine.await_coordinator(group, || directory.shrink(meeting, group.peers(), id))
            }
            _ => Ok((vec![me], id)),
        };
        engine.lock().protocol.peers.end_regrouping(shrunk.is_ok());
        let (present, id) = shrunk?;
        // A call that failed is made again at the same meeting.
        self.recovery.shrinks_held.fetch_add(1, Relaxed);
        let present: Group = present.into_iter().collect();
        let absent = group.peers().iter().filter(|&&peer| present.rank_of(peer).is_none());
        absent.for_each(|&peer| engine.lock().protocol.peers.note_told(peer));
        let group = present;
        let rank = group.rank_of(me).ok_or_else(|| error!(Other, "the survivors left out {me}"))?;
        Ok(Self::new(member, id, group, rank))
    }
}
