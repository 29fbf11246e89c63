//! Intercommunicators: two groups, each of whose messages go to the other.

use bytemuck::{bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use farwin_engine::{Group, Peer, Result, ensure, error};

use super::ids::Purpose;
use super::{BRIDGE_LANE, Communicator, SUBGROUP_LANE, Team};

/// How the leader of one group reaches the leader of the other.
#[derive(Clone, Copy)]
pub struct Bridge<'a> {
    /// A communicator that has both leaders.
    pub communicator: &'a Communicator,
    /// The other leader's rank in it.
    pub leader: usize,
    /// Keeps apart calls between the same leaders.
    pub tag: i32,
}

/// An id for the intercommunicator and the size of a group, which is 0 if its leader failed.
type Heading = [u64; 2];

impl Communicator {
    /// The other group, if this is an intercommunicator. [`team`](Self::team) is the local one.
    pub fn remote(&self) -> Option<&Group> {
        self.remote.as_ref()
    }

    /// Joins this group and another into an intercommunicator. Collective over both. Only the
    /// leader has a bridge, or else the error that its group is to fail with.
    pub fn connect(&self, leader: usize, bridge: Option<Result<Bridge<'_>>>) -> Result<Self> {
        let leaders = bridge.map(|bridge| {
            let Bridge { communicator, leader, tag } = bridge?;
            let pair = pair(&self.team, communicator.correspondents().peer(leader)?)?;
            let rank = usize::from(pair.peers()[0] != self.team.engine().me());
            Ok(communicator.subteam(pair, rank, BRIDGE_LANE, tag))
        });
        Self::joining(&self.team, leader, leaders)
    }

    /// As [`connect`](Self::connect), for groups that need have no communicator. Only the leader has
    /// the other leader. Calls with different tags may overlap, and this communicator only says which
    /// job it is.
    pub fn connect_groups(
        &self,
        local: &Group,
        leader: usize,
        remote_leader: Option<Result<Peer>>,
        tag: &[u8],
    ) -> Result<Self> {
        let team = self.tagged_team(Purpose::Group, local.clone(), tag)?;
        let leaders =
            remote_leader.map(|it| self.tagged_team(Purpose::Leaders, pair(&team, it?)?, tag));
        Self::joining(&team, leader, leaders)
    }

    /// Makes it an intercommunicator, if there is a remote group.
    pub(super) fn facing(mut self, remote: Option<Group>) -> Self {
        self.joint = remote.as_ref().map(|remote| {
            let both = self.team.group.union(remote);
            Team { remote: remote.size(), ..self.subteam(both, self.team.rank, SUBGROUP_LANE, 0) }
        });
        self.remote = remote;
        self
    }

    fn joining(team: &Team, leader: usize, leaders: Option<Result<Team>>) -> Result<Self> {
        let leading = team.group.peer(leader)?;
        let met = leaders.map(|leaders| meet(&leaders?, &team.group)).transpose();
        let (id, mut peers) = met.clone().ok().flatten().unwrap_or_default();
        let mut heading: Heading = [id, peers.len() as u64];
        team.broadcast(bytes_of_mut(&mut heading), leader)?;
        met?;
        ensure!(heading[1] > 0, Other, "the leader, {leading}, could not reach the other group");
        peers.resize(group_size(team, heading)?, 0);
        team.broadcast(cast_slice_mut(&mut peers), leader)?;

        let remote: Group = peers.into_iter().map(Peer).collect();
        let shared = remote.intersection(&team.group);
        ensure!(shared.size() == 0, Comm, "{} is in both groups", shared.peers()[0]);
        Ok(Self::new(&team.member, heading[0], team.group.clone(), team.rank).facing(Some(remote)))
    }

    /// One communicator of both groups. Collective over both. If only one group is `high`, it
    /// comes last.
    pub fn merge(&self, high: bool) -> Result<Self> {
        let remote = self.remote().ok_or_else(|| error!(Comm, "it is not an intercommunicator"))?;
        let everyone = self.everyone();
        let mut highs = vec![0; everyone.group.size()];
        everyone.all_gather(&[high.into()], &mut highs)?;
        let order = |group: &Group| {
            let position = everyone.group.rank_of(group.peers()[0]).unwrap_or(0);
            (highs[position], position)
        };
        let merged = self.both_groups(remote, order(&self.team.group) < order(remote));
        Self::founded_by(&merged)
    }

    /// The members of both groups, in an order on which both agree.
    pub fn everyone(&self) -> Team {
        match self.remote() {
            None => self.team.clone(),
            Some(remote) => self.both_groups(remote, self.team.group.peers() < remote.peers()),
        }
    }

    fn both_groups(&self, remote: &Group, is_local_first: bool) -> Team {
        let Team { group: local, rank, .. } = &self.team;
        let (group, rank) = match is_local_first {
            true => (local.union(remote), *rank),
            false => (remote.union(local), remote.size() + rank),
        };
        Team { group, rank, remote: 0, ..self.collective_team().clone() }
    }
}

/// This rank and the other leader, in an order on which both agree.
fn pair(local: &Team, other: Peer) -> Result<Group> {
    let is_own = local.group.rank_of(other).is_some();
    ensure!(!is_own, Rank, "the remote leader, {other}, is in the local group");
    let me = local.engine().me();
    Ok([me.min(other), me.max(other)].into_iter().collect())
}

/// Trades groups with the other leader, and gives the id that they agree on.
fn meet(leaders: &Team, local: &Group) -> Result<(u64, Vec<u32>)> {
    let other = 1 - leaders.rank;
    let trade = |ours: &[u8], theirs: &mut [u8]| {
        leaders.run(async |mut it| {
            it.trade(Some((other, ours)), Some((other, theirs))).await.and_then(|_| it.finish())
        })
    };
    let ours: Vec<_> = local.peers().iter().map(|peer| peer.0).collect();
    let (sent, mut heading): (Heading, Heading) =
        ([leaders.member.fresh_id(), ours.len() as u64], [0; 2]);
    trade(bytes_of(&sent), bytes_of_mut(&mut heading))?;
    let mut theirs = vec![0u32; group_size(leaders, heading)?];
    trade(cast_slice(&ours), cast_slice_mut(&mut theirs))?;
    Ok((sent[0].min(heading[0]), theirs))
}

fn group_size(team: &Team, [_, size]: Heading) -> Result<usize> {
    let fits = size <= team.engine().routes().ranks() as u64;
    ensure!(fits, Comm, "the ranks are not all making an intercommunicator");
    Ok(size as usize)
}
