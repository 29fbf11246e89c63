//! Communicators: groups of ranks with messages, collectives and windows of their own.

mod fold;
mod inter;
mod message;
mod parts;
mod team;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice_mut};

pub use crate::protocol::SendMode;
pub use inter::Bridge;
pub use message::{Outcome, Pending, Status};
pub use team::Team;
pub(crate) use team::doublings;
pub use watch::{Bound, Watch};

use crate::engine::Engine;
use crate::inspect::{Call, Meeting, Subject};
use crate::protocol::Regrouping;
use crate::{Context, Group, Result, ensure, error};

const MESSAGE_LANE: u64 = 0;
const COLLECTIVE_LANE: u64 = 1;
/// For collectives among only some members, or among both groups of an intercommunicator.
const SUBGROUP_LANE: u64 = 2;
/// For the two leaders that make an intercommunicator.
const BRIDGE_LANE: u64 = 3;
const FIRST_WINDOW_LANE: u64 = 4;
const LAST_MUSTER_LANE: u64 = u64::MAX;

/// Set in the id of every communicator but the world.
const DERIVED: u64 = 1 << 63;

/// A group of ranks, with a context that keeps its traffic apart from all other.
pub struct Communicator {
    team: Team,
    remote: Option<Group>,
    windows_made: AtomicU64,
    musters_held: AtomicU64,
}

/// What each rank brings to a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ballot {
    /// An id for the new communicator, or 0 from a rank that joins none.
    id: u64,
    color: u64,
    key: i64,
}

impl Communicator {
    /// Every rank of the job. Make only one for each engine.
    pub fn world(engine: Arc<Engine>) -> Self {
        let (group, rank) = (engine.everyone(), engine.me().index());
        Self::new(engine, 0, group, rank)
    }

    /// This rank alone.
    pub fn alone(engine: Arc<Engine>) -> Self {
        let (id, group) = (fresh_id(&engine), [engine.me()].into_iter().collect());
        Self::new(engine, id, group, 0)
    }

    fn new(engine: Arc<Engine>, id: u64, group: Group, rank: usize) -> Self {
        let context = Context { communicator: id, lane: COLLECTIVE_LANE };
        engine.lock().records.open(context, group.clone());
        Self {
            team: Team { engine, group, rank, context, tag: 0 },
            remote: None,
            windows_made: AtomicU64::new(0),
            musters_held: AtomicU64::new(0),
        }
    }

    fn with_id(&self, id: u64, remote: Option<Group>) -> Self {
        let Team { engine, group, rank, .. } = self.team.clone();
        let mut joined = Self::new(engine, id, group, rank);
        joined.remote = remote;
        joined
    }

    /// The members, and the collectives over them.
    #[inline]
    pub fn team(&self) -> &Team {
        &self.team
    }

    /// The engine that it runs on.
    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.team.engine
    }

    /// The same members under a new context. Collective.
    pub fn duplicate(&self) -> Result<Self> {
        Ok(self.with_id(agreed_id(&self.everyone())?, self.remote.clone()))
    }

    /// One communicator for each color, ordered by key and then by rank here. Collective; a rank
    /// without a color gets none.
    pub fn split(&self, color: Option<u64>, key: i64) -> Result<Option<Self>> {
        let id = if color.is_some() { fresh_id(self.engine()) } else { 0 };
        let mine = Ballot { id, color: color.unwrap_or(0), key };
        let mut ballots = vec![Ballot::zeroed(); self.team.group.size()];
        self.team.all_gather(bytes_of(&mine), cast_slice_mut(&mut ballots))?;

        let voters = ballots.iter().zip(self.team.group.peers());
        let mut members: Vec<_> =
            voters.filter(|(ballot, _)| ballot.id != 0 && Some(ballot.color) == color).collect();
        members.sort_by_key(|(ballot, _)| ballot.key);
        let group: Group = members.iter().map(|(_, peer)| **peer).collect();
        let rank = group.rank_of(self.engine().me());
        Ok(rank.map(|rank| Self::new(self.engine().clone(), members[0].0.id, group, rank)))
    }

    /// The color with which [`split`](Self::split) makes one communicator for each host.
    pub fn host_color(&self) -> u64 {
        self.engine().routes()[self.engine().me().index()].host.0.into()
    }

    /// A communicator of `group`. Only its members need call, and others get none. `tag` keeps
    /// apart calls that threads make at the same time.
    pub fn create(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        let strangers = group.difference(&self.team.group);
        ensure!(
            strangers.size() == 0,
            Group,
            "{} is not in the communicator",
            strangers.peers()[0]
        );
        let Some(rank) = group.rank_of(self.engine().me()) else { return Ok(None) };
        let context = self.lane(SUBGROUP_LANE);
        Self::founded_by(&Team {
            engine: self.engine().clone(),
            group: group.clone(),
            rank,
            context,
            tag,
        })
        .map(Some)
    }

    /// A communicator of the members that are not gone and have not finished. Collective among
    /// those, who all get the same one. Whoever waits for another call of this rank gets an error.
    pub fn survivors(&self) -> Result<Self> {
        // After a failure the ranks may have tried to make different numbers of windows.
        let meeting = self.lane(LAST_MUSTER_LANE - self.musters_held.load(Relaxed));
        let Team { engine, group, .. } = self.team.clone();
        let _call =
            Call::new("survivors", Subject::Communicator(meeting)).meeting(Meeting::Create).enter();
        let (me, id) = (engine.me(), fresh_id(&engine));
        let mut state = engine.lock();
        let windows = state.protocol.releases.unreleased().collect();
        state.protocol.roster.start_regrouping(Regrouping {
            meeting,
            members: group.clone(),
            windows,
        });
        drop(state);
        engine.report_losses();
        let mustered = match &engine.directory {
            Some(directory) if group.size() > 1 => {
                engine.await_coordinator(&group, || directory.muster(meeting, group.peers(), id))
            }
            _ => Ok((vec![me], id)),
        };
        engine.lock().protocol.roster.end_regrouping(mustered.is_ok());
        let (present, id) = mustered?;
        // A call that failed is made again at the same meeting.
        self.musters_held.fetch_add(1, Relaxed);
        let present: Group = present.into_iter().collect();
        let absent = group.peers().iter().filter(|&&peer| present.rank_of(peer).is_none());
        absent.for_each(|&peer| engine.lock().protocol.roster.note_told(peer));
        let group = present;
        let rank = group.rank_of(me).ok_or_else(|| error!(Other, "the survivors left out {me}"))?;
        Ok(Self::new(engine, id, group, rank))
    }

    /// The team of the next window.
    pub(crate) fn window_team(&self) -> Team {
        let lane = FIRST_WINDOW_LANE + self.windows_made.fetch_add(1, Relaxed);
        Team { context: self.lane(lane), ..self.team.clone() }
    }

    /// Whom the ranks of messages name.
    pub fn correspondents(&self) -> &Group {
        self.remote.as_ref().unwrap_or(&self.team.group)
    }

    fn lane(&self, lane: u64) -> Context {
        Context { lane, ..self.team.context }
    }

    fn founded_by(team: &Team) -> Result<Self> {
        Ok(Self::new(team.engine.clone(), agreed_id(team)?, team.group.clone(), team.rank))
    }
}

fn agreed_id(team: &Team) -> Result<u64> {
    let mut id = fresh_id(&team.engine);
    team.broadcast(bytes_of_mut(&mut id), 0).map(|()| id)
}

impl Drop for Communicator {
    fn drop(&mut self) {
        self.engine().lock().records.close(self.team.context);
    }
}

/// An id that no other call gives, on any rank. Ids are never used again, so nothing has to be
/// agreed when a communicator is freed.
fn fresh_id(engine: &Engine) -> u64 {
    const COUNT_BITS: u32 = 40;
    DERIVED
        | u64::from(engine.me().0) << COUNT_BITS
        | engine.communicators_made.fetch_add(1, Relaxed)
}
