//! The one mechanism under which CPUs apply every accumulate and atomic on a rank's window.
//!
//! A spin lock rather than atomic instructions, because it covers every type and lets whole
//! arrays be combined with vector instructions. It is held for one bounded batch at a time.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::AtomicU32;
use crate::Peer;

#[repr(C)]
#[derive(Default)]
pub struct Guard {
    /// The holder's rank plus one, or 0.
    holder: AtomicU32,
    /// Tells a holder that is stuck from one that keeps coming back.
    turns: AtomicU32,
}

/// A guard that this thread holds until this is dropped.
pub struct Held<'a>(&'a Guard);

impl Guard {
    #[inline]
    pub fn try_hold(&self, me: Peer) -> Option<Held<'_>> {
        self.take_from(None, me)
    }

    /// Who holds it, and a count that changes with every release.
    pub fn look(&self) -> (Option<Peer>, u32) {
        (self.holder.load(Relaxed).checked_sub(1).map(Peer), self.turns.load(Relaxed))
    }

    /// Takes it if `holder` still has it, who must never release it.
    #[inline]
    pub fn take_from(&self, holder: Option<Peer>, me: Peer) -> Option<Held<'_>> {
        let holder = holder.map_or(0, |holder| holder.0 + 1);
        self.holder.compare_exchange(holder, me.0 + 1, Acquire, Relaxed).ok().map(|_| Held(self))
    }
}

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.turns.store(self.0.turns.load(Relaxed).wrapping_add(1), Relaxed);
        self.0.holder.store(0, Release);
    }
}
