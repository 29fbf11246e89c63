//! Communicators: groups of ranks with messages, collectives and windows of their own.

mod all_reduce;
mod arrangement;
mod fold;
mod ids;
mod inter;
mod message;
mod parts;
mod recovery;
mod reduce_scatter;
mod stage;
mod step;
mod team;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice_mut};
use farwin_engine::{Context, Group, Request, Result, ensure, error};
pub use fold::{Combiner, Fold};
pub use inter::Bridge;
pub use message::{Channel, Matched, Partitions, SendBuffer};
pub use recovery::Agreement;
pub use step::Schedule;
pub(crate) use team::doublings;
pub use team::{Persistent, Team};

use self::arrangement::Arrangement;
use self::ids::{Purpose, hashed_id, words_of};
use crate::Member;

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
    /// Both groups of an intercommunicator.
    joint: Option<Team>,
    arrangement: Option<Arc<Arrangement>>,
    duplicates_started: AtomicU64,
    windows_made: AtomicU64,
    messages: message::Messages,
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
        let (remote, joint, arrangement, duplicates_started, windows_made, messages, recovery) =
            Default::default();
        Self {
            team,
            remote,
            joint,
            arrangement,
            duplicates_started,
            windows_made,
            messages,
            recovery,
        }
    }

    fn copy_with_id(&self, id: u64) -> Self {
        let mut copy = Self::new(&self.team.member, id, self.team.group.clone(), self.team.rank);
        copy.arrangement = self.arrangement.clone();
        copy.facing(self.remote.clone())
    }

    /// The members, and the collectives over them.
    #[inline]
    pub fn team(&self) -> &Team {
        &self.team
    }

    /// The team of MPI's collectives, which on an intercommunicator go between its groups.
    #[inline]
    pub fn collective_team(&self) -> &Team {
        self.joint.as_ref().unwrap_or(&self.team)
    }

    /// The same members and topology under a new context. Collective.
    pub fn duplicate(&self) -> Result<Self> {
        Ok(self.copy_with_id(agreed_id(&self.everyone())?))
    }

    /// As [`duplicate`](Self::duplicate), without blocking. The request ends once every member has its
    /// duplicate, and matches only this call on the others.
    pub fn start_duplicate(&self) -> (Self, Request) {
        // It must exist on return, so its id cannot wait for a message.
        let words = [self.team.context.communicator, self.duplicates_started.fetch_add(1, Relaxed)];
        let duplicate = self.copy_with_id(hashed_id(Purpose::Duplicate, words));
        // SAFETY: it borrows nothing.
        (duplicate, unsafe { self.collective_team().start(Schedule::barrier) })
    }

    /// One communicator for each color, ordered by key and then by rank here. Collective; a rank
    /// without a color gets none.
    ///
    /// An intercommunicator gives an intercommunicator for each color that both groups have.
    pub fn split(&self, color: Option<u64>, key: i64) -> Result<Option<Self>> {
        let id = if color.is_some() { self.team.member.fresh_id() } else { 0 };
        let (mine, everyone) = (Ballot { id, color: color.unwrap_or(0), key }, self.everyone());
        let mut ballots = vec![Ballot::zeroed(); everyone.group.size()];
        everyone.all_gather(bytes_of(&mine), cast_slice_mut(&mut ballots))?;

        let voters = ballots.iter().zip(everyone.group.peers());
        let mut members: Vec<_> =
            voters.filter(|(ballot, _)| ballot.id != 0 && Some(ballot.color) == color).collect();
        members.sort_by_key(|(ballot, _)| ballot.key);
        let all: Group = members.iter().map(|(_, peer)| **peer).collect();
        let (group, remote) = match &self.remote {
            None => (all, None),
            Some(remote) => (all.difference(remote), Some(all.intersection(remote))),
        };
        let is_whole = remote.as_ref().is_none_or(|remote| remote.size() > 0);
        let rank = group.rank_of(self.team.engine().me()).filter(|_| is_whole);
        Ok(rank.map(|it| Self::new(&self.team.member, members[0].0.id, group, it).facing(remote)))
    }

    /// The color with which [`split`](Self::split) makes one communicator for each host.
    pub fn host_color(&self) -> u64 {
        self.team.engine().routes().host(self.team.engine().me()).0.into()
    }

    /// Whether its members are on more than one host.
    pub fn spans_hosts(&self) -> bool {
        let (routes, here) = (self.team.engine().routes(), self.host_color());
        let mut members = self.collective_team().group.peers().iter();
        members.any(|&peer| u64::from(routes.host(peer).0) != here)
    }

    /// A communicator of `group`. Only its members need call, and others get none. `tag` keeps
    /// apart calls that threads make at the same time.
    ///
    /// On an intercommunicator every member calls, with a part of its own group, and gets an
    /// intercommunicator of the two parts.
    pub fn create(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        let strangers = group.difference(&self.team.group);
        let rank = group.rank_of(self.team.engine().me()).filter(|_| strangers.size() == 0);
        let created = match (&self.remote, rank) {
            (Some(_), _) => self.split(rank.map(|_| 0), rank.unwrap_or(0) as i64),
            (None, Some(rank)) => {
                Self::founded_by(&self.subteam(group.clone(), rank, SUBGROUP_LANE, tag)).map(Some)
            }
            (None, None) => Ok(None),
        };
        ensure!(
            strangers.size() == 0,
            Group,
            "{} is not in the communicator",
            strangers.peers()[0]
        );
        created
    }

    /// A communicator of any ranks of the job, which only they call for. Calls with different tags
    /// may overlap. This communicator only says which job it is.
    pub fn create_from_group(&self, group: &Group, tag: &[u8]) -> Result<Self> {
        Self::founded_by(&self.tagged_team(Purpose::Group, group.clone(), tag)?)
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

    /// A team that needs no communicator in common.
    fn tagged_team(&self, purpose: Purpose, group: Group, tag: &[u8]) -> Result<Team> {
        let me = self.team.engine().me();
        let rank = group.rank_of(me).ok_or_else(|| error!(Group, "{me} is not in the group"))?;
        let words = words_of(tag).chain(group.peers().iter().map(|peer| peer.0.into()));
        let context = Context { communicator: hashed_id(purpose, words), lane: SUBGROUP_LANE };
        Ok(Team::new(self.team.member.clone(), group, rank, context))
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
