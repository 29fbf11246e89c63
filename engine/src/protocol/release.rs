//! Agreement that nobody uses a window, or the job, any more.
//!
//! Each member tells its parent in the [tree](Tree) once it and all below it are done, and the root's word
//! comes back the same way. Unlike a barrier this needs no caller to wait and survives the loss of any
//! member, so a window can be dropped without blocking and freed after a failure.
//!
//! A member that is gone is replaced by its nearest ancestor that is not. The *leader*, the first member
//! that is not gone, replaces those that have none.

use rustc_hash::FxHashMap;

use crate::peers::PeerTable;
use crate::tree::Tree;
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

#[derive(Default)]
struct Release {
    members: Group,
    /// This rank's place, once it has released the context.
    rank: Option<usize>,
    /// Whom it has told that it and all below it have.
    told: Option<Peer>,
    /// Who has told it the same.
    heard: Vec<Peer>,
    /// Whom it has asked, as a leader that took over.
    asked: Vec<Peer>,
    /// Who was gone before telling anybody below this rank.
    lost: Vec<Peer>,
}

/// The members whose word a rank needs, and those that it has had to do without.
#[derive(Default)]
struct Outstanding {
    awaited: Vec<Peer>,
    lost: Vec<Peer>,
}

impl Releases {
    pub fn open(&mut self, context: Context, members: Group) {
        self.open.insert(context, Release { members, ..Release::default() });
    }

    pub fn is_open(&self, context: Context) -> bool {
        self.open.contains_key(&context)
    }

    pub fn unreleased(&self) -> impl Iterator<Item = Context> {
        self.open.iter().filter(|(_, release)| release.rank.is_none()).map(|(&context, _)| context)
    }

    pub fn close(&mut self, context: Context) {
        self.open.remove(&context);
    }

    pub fn release(&mut self, context: Context, peers: &mut PeerTable) {
        if let Some(release) = self.open.get_mut(&context) {
            release.rank = release.members.rank_of(peers.me);
            release.advance(context, peers);
        }
    }

    pub fn release_all(&mut self, peers: &mut PeerTable) {
        for context in Vec::from_iter(self.unreleased()) {
            self.release(context, peers);
        }
    }

    pub fn on_released(
        &mut self,
        context: Context,
        from: Peer,
        lost: &[u8],
        peers: &mut PeerTable,
    ) {
        let Some(release) = self.open.get_mut(&context) else {
            // This rank has been told, and whoever was to tell the sender was lost first.
            let is_lost = |&peer: &Peer| peers.is_gone(peer) && peers.rights(peer).is_none();
            let lost = encode(peers.known().filter(is_lost));
            return peers.tell(from, Message::Reclaim { context, lost: &lost });
        };
        if !release.heard.contains(&from) {
            release.heard.push(from);
            let lost = release.take_word_of_losses(from, lost, peers);
            release.lost.extend(lost);
        }
        release.advance(context, peers);
    }

    /// Closes `context` and gives its members, if this rank has released it. The word is passed on to all
    /// who have told this rank.
    pub fn on_reclaim(
        &mut self,
        context: Context,
        from: Peer,
        lost: &[u8],
        peers: &mut PeerTable,
    ) -> Option<Group> {
        self.open.get(&context)?.rank?;
        let release = self.open.remove(&context)?;
        for &peer in release.heard.iter().filter(|&&peer| peer != from) {
            peers.tell(peer, Message::Reclaim { context, lost });
        }
        let lost = release.take_word_of_losses(from, lost, peers);
        if !lost.is_empty() {
            self.lost.insert(context, lost);
        }
        Some(release.members)
    }

    /// The members that were gone before they had released `context`, which has closed.
    pub fn take_lost(&mut self, context: Context) -> Vec<Peer> {
        self.lost.remove(&context).unwrap_or_default()
    }

    pub fn on_gone(&mut self, peers: &mut PeerTable) {
        self.open.iter_mut().for_each(|(&context, release)| release.advance(context, peers));
    }

    /// Makes sure that this rank finds out if a member whose word it needs is gone.
    pub fn watch_the_awaited(&self, peers: &mut PeerTable) {
        for release in self.open.values() {
            let Some(rank) = release.rank else { continue };
            let awaited = release.outstanding(rank, peers).awaited;
            awaited.into_iter().for_each(|peer| peers.introduce(peer));
        }
    }
}

impl Release {
    fn advance(&mut self, context: Context, peers: &mut PeerTable) {
        let Some(rank) = self.rank.filter(|_| self.told.is_none_or(|told| peers.is_gone(told)))
        else {
            return;
        };
        let Some(above) = self.above(rank, peers) else { return };
        let Outstanding { awaited, lost } = self.outstanding(rank, peers);
        // A lost leader may have told some members already, and only they can say so now.
        if above == rank && rank > 0 {
            for &peer in &awaited {
                if !self.asked.contains(&peer) {
                    self.asked.push(peer);
                    peers.tell(peer, Message::Released { context, lost: &[] });
                }
            }
        }
        if awaited.is_empty() {
            let lost = &encode(self.lost.iter().copied().chain(lost));
            let message = match above == rank {
                true => Message::Reclaim { context, lost },
                false => Message::Released { context, lost },
            };
            peers.tell(*self.told.insert(self.members.peers()[above]), message);
        }
    }

    /// Whom `rank` is to tell. That is itself if it is the leader.
    fn above(&self, rank: usize, peers: &PeerTable) -> Option<usize> {
        let mut candidates = self.tree().ancestors(rank).chain(0..=rank);
        candidates.find(|&it| !peers.is_gone(self.members.peers()[it]))
    }

    fn outstanding(&self, rank: usize, peers: &PeerTable) -> Outstanding {
        let mut outstanding = Outstanding::default();
        let mut unvisited = vec![if self.above(rank, peers) == Some(rank) { 0 } else { rank }];
        while let Some(next) = unvisited.pop() {
            let peer = self.members.peers()[next];
            // A leader's question tells only of itself, and nobody awaits a member before itself.
            if next > rank && self.heard.contains(&peer) {
                continue;
            }
            if next == rank || peers.is_gone(peer) {
                outstanding.lost.extend((next != rank).then_some(peer));
                unvisited.extend(self.tree().children(next));
            } else {
                outstanding.awaited.push(peer);
            }
        }
        outstanding
    }

    /// Gives the members that `from` names in `lost`.
    fn take_word_of_losses(&self, from: Peer, lost: &[u8], peers: &mut PeerTable) -> Vec<Peer> {
        let named = lost.as_chunks().0.iter().map(|&bytes| Peer(u32::from_le_bytes(bytes)));
        let lost = Vec::from_iter(named.filter(|&peer| self.members.rank_of(peer).is_some()));
        lost.iter().for_each(|&peer| peers.note_report(from, peer));
        lost
    }

    fn tree(&self) -> Tree {
        Tree { size: self.members.size() }
    }
}

fn encode(lost: impl Iterator<Item = Peer>) -> Vec<u8> {
    lost.take(MAX_LOST).flat_map(|peer| peer.0.to_le_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, VecDeque};

    use fastrand::Rng;

    use super::*;
    use crate::error;

    const CONTEXT: Context = Context { communicator: 0, lane: 3 };

    enum Event {
        Releases(usize),
        Dies(usize),
        /// The first finds the second gone.
        Notices(usize, usize),
    }

    #[test]
    fn every_survivor_closes_and_only_after_all_have_released_whoever_dies_and_when() {
        for seed in 0..1500 {
            let mut rng = Rng::with_seed(seed);
            let size = rng.usize(2..40);
            let members = Group::from_iter((0..size as u32).map(Peer));
            let mut ranks = Vec::from_iter(members.peers().iter().map(|&me| {
                let mut releases = Releases::default();
                releases.open(CONTEXT, members.clone());
                (releases, PeerTable::new(me, (0..size).map(|_| false)))
            }));
            // The ranks near the root matter most.
            let doomed = (0..rng.usize(..6)).map(|_| rng.usize(..size) >> rng.u8(..4));
            let mut events =
                Vec::from_iter(doomed.map(Event::Dies).chain((0..size).map(Event::Releases)));
            let (mut is_dead, mut is_done) = (vec![false; size], vec![false; size]);
            let mut links = BTreeMap::<(usize, usize), VecDeque<Vec<u8>>>::new();
            while !(events.is_empty() && links.is_empty()) {
                let link = rng.choice(Vec::from_iter(links.keys().copied()));
                let at = match link.filter(|_| events.is_empty() || rng.u8(..4) > 0) {
                    Some((from, to)) => {
                        let bytes = links.get_mut(&(from, to)).unwrap().pop_front().unwrap();
                        links.retain(|_, queue| !queue.is_empty());
                        let ((releases, peers), from) = (&mut ranks[to], Peer(from as u32));
                        match Message::parse(&bytes).filter(|_| !peers.is_gone(from)) {
                            Some(Message::Released { context, lost }) => {
                                releases.on_released(context, from, lost, peers)
                            }
                            Some(Message::Reclaim { context, lost }) => {
                                releases.on_reclaim(context, from, lost, peers);
                            }
                            _ => {}
                        }
                        to
                    }
                    None => match events.swap_remove(rng.usize(..events.len())) {
                        Event::Releases(rank) => {
                            let (releases, peers) = &mut ranks[rank];
                            releases.release(CONTEXT, peers);
                            is_done[rank] = true;
                            rank
                        }
                        Event::Dies(rank) => {
                            (is_dead[rank], is_done[rank]) = (true, true);
                            events.extend((0..size).map(|other| Event::Notices(other, rank)));
                            rank
                        }
                        Event::Notices(rank, dead) => {
                            let (releases, peers) = &mut ranks[rank];
                            peers.note_gone(Peer(dead as u32), error!(ProcAborted, "gone"), false);
                            releases.on_gone(peers);
                            rank
                        }
                    },
                };
                let (releases, peers) = &mut ranks[at];
                peers.outbox.drain(|to, bytes| {
                    if !is_dead[at] {
                        links.entry((at, to.index())).or_default().push_back(bytes.to_vec());
                    }
                    true
                });
                let is_open = is_dead[at] || releases.is_open(CONTEXT);
                assert!(is_open || !is_done.contains(&false), "seed {seed}");
            }
            for ((releases, _), _) in
                ranks.iter_mut().zip(&is_dead).filter(|(_, is_dead)| !**is_dead)
            {
                assert!(!releases.is_open(CONTEXT), "seed {seed}");
                assert!(
                    releases.take_lost(CONTEXT).iter().all(|it| is_dead[it.index()]),
                    "seed {seed}"
                );
            }
        }
    }
}
