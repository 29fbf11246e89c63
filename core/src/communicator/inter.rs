//! Intercommunicators: two groups, each of whose messages go to the other.

use bytemuck::{bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use farwin_engine::{Group, Peer, Result, ensure, error};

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
        let team = &self.team;
        let leading = team.group.peer(leader)?;
        let met = bridge.map(|bridge| self.meet(bridge?)).transpose();
        let (id, mut peers) = met.clone().ok().flatten().unwrap_or_default();
        let mut heading: Heading = [id, peers.len() as u64];
        team.broadcast(bytes_of_mut(&mut heading), leader)?;
        met?;
        ensure!(heading[1] > 0, Other, "the leader, {leading}, could not reach the other group");
        peers.resize(self.group_size(heading)?, 0);
        team.broadcast(cast_slice_mut(&mut peers), leader)?;

        let remote: Group = peers.into_iter().map(Peer).collect();
        let shared = remote.intersection(&team.group);
        ensure!(shared.size() == 0, Comm, "{} is in both groups", shared.peers()[0]);
        Ok(self.with_id(heading[0], Some(remote)))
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
        let collectives = self.joint_collectives.clone();
        Team { collectives, ..self.subteam(group, rank, SUBGROUP_LANE, 0) }
    }

    /// Trades groups with the other leader, and gives the id that they agree on.
    fn meet(&self, Bridge { communicator, leader, tag }: Bridge<'_>) -> Result<(u64, Vec<u32>)> {
        let other = communicator.correspondents().peer(leader)?;
        let is_own = self.team.group.rank_of(other).is_some();
        ensure!(!is_own, Rank, "the remote leader, {other}, is in the local group");
        let leaders = [self.team.engine().me(), other].into_iter().collect();
        let leaders = communicator.subteam(leaders, 0, BRIDGE_LANE, tag);
        let trade = |ours: &[u8], theirs: &mut [u8]| {
            leaders.run(async |mut it| {
                it.trade(Some((1, ours)), Some((1, theirs))).await.and_then(|_| it.finish())
            })
        };
        let ours: Vec<_> = self.team.group.peers().iter().map(|peer| peer.0).collect();
        let (sent, mut heading): (Heading, Heading) =
            ([self.team.member.fresh_id(), ours.len() as u64], [0; 2]);
        trade(bytes_of(&sent), bytes_of_mut(&mut heading))?;
        let mut theirs = vec![0u32; self.group_size(heading)?];
        trade(cast_slice(&ours), cast_slice_mut(&mut theirs))?;
        Ok((sent[0].min(heading[0]), theirs))
    }

    fn group_size(&self, [_, size]: Heading) -> Result<usize> {
        let fits = size <= self.team.engine().routes().len() as u64;
        ensure!(fits, Comm, "the ranks are not all making an intercommunicator");
        Ok(size as usize)
    }
}
