//! Agreement that nobody uses a window, or the job, any more.
//!
//! Each member tells the leader, the first member that is not gone, and the leader tells all.
//! Unlike a barrier this needs no caller to wait and survives the loss of any member, so a
//! window can be dropped without blocking and freed after a failure.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::peers::PeerTable;
use crate::wire::Message;
use crate::{Context, Group, Peer};

/// One loss is enough to report, and these many fit any message.
const MAX_LOST: usize = 512;

#[derive(Default)]
pub struct Releases {
    open: FxHashMap<Context, Release>,
    /// Of those that have closed after a loss, who never released them.
    lost: FxHashMap<Context, Vec<Peer>>,
}

struct Release {
    members: Group,
    /// The leader that this rank has told.
    told: Option<Peer>,
    /// Who has yet to tell this rank, once anybody has taken it for the leader.
    missing: Option<FxHashSet<Peer>>,
    /// Who was gone before telling this rank.
    lost: Vec<Peer>,
}

impl Releases {
    pub fn open(&mut self, context: Context, members: Group) {
        self.open.insert(context, Release { members, told: None, missing: None, lost: Vec::new() });
    }

    pub fn is_open(&self, context: Context) -> bool {
        self.open.contains_key(&context)
    }

    pub fn unreleased(&self) -> impl Iterator<Item = Context> {
        self.open.iter().filter(|(_, release)| release.told.is_none()).map(|(&context, _)| context)
    }

    pub fn close(&mut self, context: Context) {
        self.open.remove(&context);
    }

    pub fn release(&mut self, context: Context, peers: &mut PeerTable) {
        if let Some(release) = self.open.get_mut(&context) {
            release.tell_leader(context, peers);
        }
    }

    pub fn release_all(&mut self, peers: &mut PeerTable) {
        self.open.iter_mut().for_each(|(&context, release)| release.tell_leader(context, peers));
    }

    pub fn on_released(&mut self, context: Context, from: Peer, peers: &mut PeerTable) {
        let Some(release) = self.open.get_mut(&context) else {
            // An earlier leader told this rank, and was lost before it had told the sender.
            let is_lost = |&peer: &Peer| peers.is_gone(peer) && peers.rights(peer).is_none();
            let lost = encode(peers.all().filter(is_lost));
            return peers.tell(from, Message::Reclaim { context, lost: &lost });
        };
        if release.missing.is_none() {
            let members = release.members.peers().iter().copied();
            let (lost, live): (Vec<_>, Vec<_>) = members.partition(|&peer| peers.is_gone(peer));
            (release.lost, release.missing) = (lost, Some(live.into_iter().collect()));
        }
        release.excuse(context, from, peers);
    }

    /// Closes `context` and gives its members, if this rank has released it. The leader's word is
    /// passed on if anybody has turned to this rank after losing that leader.
    pub fn on_reclaim(
        &mut self,
        context: Context,
        from: Peer,
        lost: &[u8],
        peers: &mut PeerTable,
    ) -> Option<Group> {
        self.open.get(&context)?.told?;
        let mut release = self.open.remove(&context)?;
        let lost = lost.as_chunks().0.iter().map(|&bytes| Peer(u32::from_le_bytes(bytes)));
        release.lost = lost.filter(|&peer| release.members.rank_of(peer).is_some()).collect();
        release.lost.iter().for_each(|&peer| peers.note_report(from, peer));
        if release.missing.as_ref().is_some_and(|missing| !missing.is_empty()) {
            release.announce(context, peers);
        }
        if !release.lost.is_empty() {
            self.lost.insert(context, release.lost);
        }
        Some(release.members)
    }

    /// The members that were gone before they had released `context`, which has closed.
    pub fn take_lost(&mut self, context: Context) -> Vec<Peer> {
        self.lost.remove(&context).unwrap_or_default()
    }

    pub fn on_gone(&mut self, peer: Peer, peers: &mut PeerTable) {
        for (&context, release) in &mut self.open {
            if release.missing.as_ref().is_some_and(|missing| missing.contains(&peer)) {
                release.lost.push(peer);
            }
            release.excuse(context, peer, peers);
            if release.told == Some(peer) {
                release.told = None;
                release.tell_leader(context, peers);
            }
        }
    }
}

impl Release {
    fn tell_leader(&mut self, context: Context, peers: &mut PeerTable) {
        let leader = self.members.peers().iter().find(|&&peer| !peers.is_gone(peer));
        if let (None, Some(&leader)) = (self.told, leader) {
            self.told = Some(leader);
            // A lost leader may have told some members already, and only they can say so now.
            let is_successor = leader == peers.me && leader != self.members.peers()[0];
            let hearers = if is_successor { self.members.peers() } else { &[leader] };
            hearers.iter().for_each(|&peer| peers.tell(peer, Message::Released { context }));
        }
    }

    fn excuse(&mut self, context: Context, peer: Peer, peers: &mut PeerTable) {
        if self.missing.as_mut().is_some_and(|missing| missing.remove(&peer) && missing.is_empty())
        {
            self.announce(context, peers);
        }
    }

    fn announce(&self, context: Context, peers: &mut PeerTable) {
        let lost = &encode(self.lost.iter().copied());
        let members = self.members.peers().iter();
        members.for_each(|&peer| peers.tell(peer, Message::Reclaim { context, lost }));
    }
}

fn encode(lost: impl Iterator<Item = Peer>) -> Vec<u8> {
    lost.take(MAX_LOST).flat_map(|peer| peer.0.to_le_bytes()).collect()
}
