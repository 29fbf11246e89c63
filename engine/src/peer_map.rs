//! State about each peer, which takes room only for those that are used.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use crate::Peer;

/// Peers below this are found without hashing, which is all of them in most jobs.
const DIRECT: usize = 128;

/// A peer that has never been written to reads as a blank.
pub struct PeerMap<T> {
    direct: Vec<T>,
    hashed: FxHashMap<Peer, T>,
    blank: T,
    copy: fn(&T) -> T,
}

impl<T: Default> Default for PeerMap<T> {
    fn default() -> Self {
        Self::new(T::default(), |_| T::default())
    }
}

impl<T> PeerMap<T> {
    /// Each entry starts as what `copy` makes of `blank`.
    pub fn new(blank: T, copy: fn(&T) -> T) -> Self {
        Self { direct: Vec::new(), hashed: FxHashMap::default(), blank, copy }
    }

    /// What the peers without an entry read as.
    pub fn blank_mut(&mut self) -> &mut T {
        &mut self.blank
    }

    /// The peers with an entry. Some of those may still be blank.
    pub fn peers(&self) -> impl Iterator<Item = Peer> + use<T> {
        let mut hashed = Vec::from_iter(self.hashed.keys().copied());
        hashed.sort_unstable();
        (0..self.direct.len() as u32).map(Peer).chain(hashed)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.direct.iter().chain(self.hashed.values())
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.direct.iter_mut().chain(self.hashed.values_mut())
    }

    /// Makes no entry.
    #[inline(always)]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut T> {
        self.direct.get_mut(peer.index()).or_else(|| self.hashed.get_mut(&peer))
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self, peer: Peer) -> &T {
        self.hashed.get(&peer).unwrap_or(&self.blank)
    }

    #[cold]
    #[inline(never)]
    fn enter(&mut self, peer: Peer) -> &mut T {
        let make = || (self.copy)(&self.blank);
        if peer.index() >= DIRECT {
            return self.hashed.entry(peer).or_insert_with(make);
        }
        self.direct.resize_with(peer.index() + 1, make);
        &mut self.direct[peer.index()]
    }
}

impl<T> Index<Peer> for PeerMap<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &T {
        self.direct.get(peer.index()).unwrap_or_else(|| self.look_up(peer))
    }
}

impl<T> IndexMut<Peer> for PeerMap<T> {
    #[inline(always)]
    fn index_mut(&mut self, peer: Peer) -> &mut T {
        if peer.index() < self.direct.len() {
            &mut self.direct[peer.index()]
        } else {
            self.enter(peer)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_as_an_array_and_holds_little_more_than_what_was_written() {
        let mut rng = fastrand::Rng::with_seed(0);
        let (mut map, mut array) = (PeerMap::new(7, u64::clone), vec![7; 10_000]);
        for step in 0..100 {
            let peer = Peer(rng.u32(..[2 * DIRECT as u32, 10_000][step % 2]));
            map[peer] += 1;
            array[peer.index()] += 1;
        }
        assert!((0..10_000).all(|peer| map[Peer(peer)] == array[peer as usize]));
        assert!(map.peers().is_sorted() && map.peers().count() <= DIRECT + 100);
        assert_eq!(map.peers().map(|peer| map[peer] - 7).sum::<u64>(), 100);
    }
}
