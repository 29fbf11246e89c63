//! Agreement that nobody uses a window, or the job, any more.
//!
//! Each member tells the leader, the first member that is not gone, and the leader tells all.
//! Unlike a barrier this needs no caller to wait and survives the loss of any member, so a
//! window can be dropped without blocking and freed after a failure.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Roster;
use crate::wire::Message;
use crate::{Context, Group, Peer};

#[derive(Default)]
pub(crate) struct Releases(FxHashMap<Context, Release>);

struct Release {
    members: Group,
    /// The leader that this rank has told.
    told: Option<Peer>,
    /// Who has yet to tell this rank, once anybody has taken it for the leader.
    missing: Option<FxHashSet<Peer>>,
}

impl Releases {
    pub fn open(&mut self, context: Context, members: Group) {
        self.0.insert(context, Release { members, told: None, missing: None });
    }

    pub fn is_open(&self, context: Context) -> bool {
        self.0.contains_key(&context)
    }

    pub fn unreleased(&self) -> impl Iterator<Item = Context> {
        self.0.iter().filter(|(_, release)| release.told.is_none()).map(|(&context, _)| context)
    }

    pub fn close(&mut self, context: Context) {
        self.0.remove(&context);
    }

    pub fn release(&mut self, context: Context, roster: &mut Roster) {
        if let Some(release) = self.0.get_mut(&context) {
            release.tell_leader(context, roster);
        }
    }

    pub fn release_all(&mut self, roster: &mut Roster) {
        self.0.iter_mut().for_each(|(&context, release)| release.tell_leader(context, roster));
    }

    pub fn on_released(&mut self, context: Context, from: Peer, roster: &mut Roster) {
        let Some(release) = self.0.get_mut(&context) else {
            // An earlier leader told this rank, and was lost before it had told the sender.
            return roster.tell(from, Message::Reclaim { context });
        };
        let live = release.members.peers().iter().copied().filter(|&peer| !roster.is_gone(peer));
        release.missing.get_or_insert_with(|| live.collect());
        release.excuse(context, from, roster);
    }

    /// Closes `context` and gives its members, if this rank has released it. The leader's word is
    /// passed on if anybody has turned to this rank after losing that leader.
    pub fn on_reclaim(&mut self, context: Context, roster: &mut Roster) -> Option<Group> {
        self.0.get(&context)?.told?;
        let release = self.0.remove(&context)?;
        if release.missing.as_ref().is_some_and(|missing| !missing.is_empty()) {
            release.announce(context, roster);
        }
        Some(release.members)
    }

    pub fn on_gone(&mut self, peer: Peer, roster: &mut Roster) {
        for (&context, release) in &mut self.0 {
            release.excuse(context, peer, roster);
            if release.told == Some(peer) {
                release.told = None;
                release.tell_leader(context, roster);
            }
        }
    }
}

impl Release {
    fn tell_leader(&mut self, context: Context, roster: &mut Roster) {
        let leader = self.members.peers().iter().find(|&&peer| !roster.is_gone(peer));
        if let (None, Some(&leader)) = (self.told, leader) {
            self.told = Some(leader);
            // A lost leader may have told some members already, and only they can say so now.
            let is_successor = leader == roster.me && leader != self.members.peers()[0];
            let hearers = if is_successor { self.members.peers() } else { &[leader] };
            hearers.iter().for_each(|&peer| roster.tell(peer, Message::Released { context }));
        }
    }

    fn excuse(&mut self, context: Context, peer: Peer, roster: &mut Roster) {
        if self.missing.as_mut().is_some_and(|missing| missing.remove(&peer) && missing.is_empty())
        {
            self.announce(context, roster);
        }
    }

    fn announce(&self, context: Context, roster: &mut Roster) {
        self.members
            .peers()
            .iter()
            .for_each(|&peer| roster.tell(peer, Message::Reclaim { context }));
    }
}
