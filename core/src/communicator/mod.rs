//! Communicators: groups of ranks with messages, collectives and windows of their own.

mod fold;
mod inter;
mod message;
mod parts;
mod recovery;
mod team;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice_mut};
use farwin_engine::{Context, Group, Result, ensure};
pub use fold::Fold;
pub use inter::Bridge;
#[allow(unused_imports)]
pub use message::*;
pub(crate) use team::doublings;
pub use team::{Schedule, Team};

use crate::Member;
use crate::topology::{Graph, Grid, Topology};

const MESSAGE_LANE: u64 = 0;
const COLLECTIVE_LANE: u64 = 1;
/// For collectives among only some members, or among both groups of an intercommunicator.
const SUBGROUP_LANE: u64 = 2;
/// For the two leaders that make an intercommunicator.
const BRIDGE_LANE: u64 = 3;
const FIRST_WINDOW_LANE: u64 = 4;

/// A group of ranks, with a context that keeps its traffic apart from all other.
pub struct Communicator {
    team: Team,
    remote: Option<Group>,
    topology: Option<Topology>,
    /// How many this rank has entered with both groups of an intercommunicator.
    joint_collectives: Arc<AtomicU64>,
    windows_made: AtomicU64,
    recovery: recovery::Recovery,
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
    /// Every rank of the job. Make only one for each member.
    #[doc(hidden)]
    pub fn world(member: &Arc<Member>) -> Self {
        Self::new(member, 0, member.engine().everyone(), member.engine().me().index())
    }

    /// This rank alone.
    #[doc(hidden)]
    pub fn alone(member: &Arc<Member>) -> Self {
        Self::new(member, member.fresh_id(), [member.engine().me()].into_iter().collect(), 0)
    }

    fn new(member: &Arc<Member>, id: u64, group: Group, rank: usize) -> Self {
        let context = Context { communicator: id, lane: COLLECTIVE_LANE };
        let team = Team::new(member.clone(), group, rank, context);
        team.open(None);
        let (joint_collectives, windows_made, recovery) = Default::default();
        Self { team, remote: None, topology: None, joint_collectives, windows_made, recovery }
    }

    fn with_id(&self, id: u64, remote: Option<Group>) -> Self {
        let mut joined = Self::new(&self.team.member, id, self.team.group.clone(), self.team.rank);
        joined.remote = remote;
        joined
    }

    /// The members, and the collectives over them.
    #[inline]
    pub fn team(&self) -> &Team {
        &self.team
    }

    /// The same members and topology under a new context. Collective.
    pub fn duplicate(&self) -> Result<Self> {
        let duplicate = self.with_id(agreed_id(&self.everyone())?, self.remote.clone());
        Ok(duplicate.arranged(self.topology.clone()))
    }

    /// The first ranks, arranged as `grid`. Collective; a rank that is left over gets none.
    pub fn with_grid(&self, grid: Grid) -> Result<Option<Self>> {
        let (size, extents) = (self.team.group.size(), grid.extents());
        ensure!(grid.size() <= size, Arg, "a grid of {extents:?} needs more than the {size} ranks");
        let part = self.split((self.team.rank < grid.size()).then_some(0), 0)?;
        Ok(part.map(|part| part.arranged(Some(Topology::Grid(grid)))))
    }

    /// The same members, of which this one has the edges `graph`. Collective, so a rank whose edges are
    /// already known to be wrong passes the error.
    pub fn with_graph(&self, graph: Result<Graph>) -> Result<Self> {
        let (duplicate, graph) = (self.duplicate()?, graph?);
        graph.check(self.team.group.size())?;
        Ok(duplicate.arranged(Some(Topology::Graph(graph))))
    }

    /// How its ranks are arranged, if they are.
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_ref()
    }

    fn arranged(mut self, topology: Option<Topology>) -> Self {
        self.topology = topology;
        self
    }

    /// One communicator for each color, ordered by key and then by rank here. Collective; a rank
    /// without a color gets none.
    pub fn split(&self, color: Option<u64>, key: i64) -> Result<Option<Self>> {
        let id = if color.is_some() { self.team.member.fresh_id() } else { 0 };
        let mine = Ballot { id, color: color.unwrap_or(0), key };
        let mut ballots = vec![Ballot::zeroed(); self.team.group.size()];
        self.team.all_gather(bytes_of(&mine), cast_slice_mut(&mut ballots))?;

        let voters = ballots.iter().zip(self.team.group.peers());
        let mut members: Vec<_> =
            voters.filter(|(ballot, _)| ballot.id != 0 && Some(ballot.color) == color).collect();
        members.sort_by_key(|(ballot, _)| ballot.key);
        let group: Group = members.iter().map(|(_, peer)| **peer).collect();
        let rank = group.rank_of(self.team.engine().me());
        Ok(rank.map(|rank| Self::new(&self.team.member, members[0].0.id, group, rank)))
    }

    /// The color with which [`split`](Self::split) makes one communicator for each host.
    pub fn host_color(&self) -> u64 {
        self.team.engine().routes()[self.team.engine().me().index()].host.0.into()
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
        let Some(rank) = group.rank_of(self.team.engine().me()) else { return Ok(None) };
        Self::founded_by(&self.subteam(group.clone(), rank, SUBGROUP_LANE, tag)).map(Some)
    }

    /// The team of the next window.
    pub(crate) fn window_team(&self) -> Team {
        let lane = FIRST_WINDOW_LANE + self.windows_made.fetch_add(1, Relaxed);
        Team::new(
            self.team.member.clone(),
            self.team.group.clone(),
            self.team.rank,
            self.lane(lane),
        )
    }

    /// Whom the ranks of messages name.
    #[inline]
    pub fn correspondents(&self) -> &Group {
        self.remote.as_ref().unwrap_or(&self.team.group)
    }

    #[inline]
    fn lane(&self, lane: u64) -> Context {
        Context { lane, ..self.team.context }
    }

    fn subteam(&self, group: Group, rank: usize, lane: u64, tag: i32) -> Team {
        Team { tag, ..Team::new(self.team.member.clone(), group, rank, self.lane(lane)) }
    }

    fn founded_by(team: &Team) -> Result<Self> {
        Ok(Self::new(&team.member, agreed_id(team)?, team.group.clone(), team.rank))
    }
}

fn agreed_id(team: &Team) -> Result<u64> {
    let mut id = team.member.fresh_id();
    team.broadcast(bytes_of_mut(&mut id), 0).map(|()| id)
}

impl Drop for Communicator {
    fn drop(&mut self) {
        self.team.member.close(self.team.context);
    }
}
