//! Which ranks are gone, for code that cannot take the engine's lock to ask the peer table.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::Peer;

const PRESENT: u8 = 0;
const GONE: u8 = 1;
const ENDED: u8 = 2;

#[derive(Clone)]
pub struct Liveness(Arc<[AtomicU8]>);

impl Liveness {
    pub fn new(ranks: usize) -> Self {
        Self((0..ranks).map(|_| AtomicU8::new(PRESENT)).collect())
    }

    pub fn note_gone(&self, peer: Peer) {
        self.0.get(peer.index()).map(|state| state.fetch_max(GONE, Release));
    }

    /// Its process can no longer touch any memory.
    pub fn note_ended(&self, peer: Peer) {
        self.0.get(peer.index()).map(|state| state.fetch_max(ENDED, Release));
    }

    #[inline(always)]
    pub fn is_gone(&self, peer: Peer) -> bool {
        self.of(peer) != PRESENT
    }

    pub fn has_ended(&self, peer: Peer) -> bool {
        self.of(peer) == ENDED
    }

    #[inline(always)]
    fn of(&self, peer: Peer) -> u8 {
        self.0.get(peer.index()).map_or(ENDED, |state| state.load(Acquire))
    }
}
