//! Which of a rank's workers carries a path, and when that is to change.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};

/// A path first moves once this many of its accesses have met another thread's. Each move doubles the
/// number, so threads that all use the same targets soon leave them where they are.
const FIRST_PATIENCE: u32 = 16;
const MOST_DOUBLINGS: u8 = 16;

/// It changes under the lock of the worker that it names, but for the count, which is only a guide.
#[derive(Default)]
pub struct Binding {
    worker: AtomicU8,
    moves: AtomicU8,
    clashes: AtomicU32,
}

impl Binding {
    /// The worker's number. That of the rank's engine is 0.
    #[inline(always)]
    pub fn worker(&self) -> u8 {
        self.worker.load(Acquire)
    }

    /// Counts an access that has met another thread's, and says whether the path is due to move.
    pub(crate) fn note_clash(&self) -> bool {
        let clashes = self.clashes.load(Relaxed).saturating_add(1);
        self.clashes.store(clashes, Relaxed);
        clashes >= FIRST_PATIENCE << self.moves.load(Relaxed)
    }

    pub(crate) fn forget_clashes(&self) {
        self.clashes.store(0, Relaxed);
    }

    pub(crate) fn move_to(&self, worker: u8) {
        self.moves.store(MOST_DOUBLINGS.min(self.moves.load(Relaxed) + 1), Relaxed);
        self.worker.store(worker, Release);
    }
}

/// The copy of a path that an engine keeps stays with that engine.
impl Clone for Binding {
    fn clone(&self) -> Self {
        Self::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_always_clashes_moves_a_logarithmic_number_of_times() {
        let (binding, mut moves) = (Binding::default(), 0);
        for _ in 0..FIRST_PATIENCE << 12 {
            if binding.note_clash() {
                binding.forget_clashes();
                binding.move_to(1 + moves % 2);
                moves += 1;
            }
        }
        assert_eq!((moves, binding.worker()), (12, 2));
    }
}
