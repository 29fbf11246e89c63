//! Waiting for a guard, whose holder may be frozen or dead.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Guard, Held, Liveness};
use crate::Peer;
use crate::directory::{Directory, Neighbours};
use crate::time::LONG_PAUSE;

const SPINS_BEFORE_YIELD: u32 = 100;
/// How often a waiter looks into a holder that does not move.
const INQUIRY_PERIOD: Duration = Duration::from_millis(20);
/// A holder that has not moved for this long is stopped, so the waiter sleeps.
const YIELDING: Duration = Duration::from_millis(200);

/// This rank, as one who updates windows.
#[derive(Clone)]
pub struct Updater {
    pub me: Peer,
    pub liveness: Liveness,
    pub neighbours: Option<Arc<dyn Neighbours>>,
    /// Names a holder that keeps this rank waiting for long.
    pub directory: Option<Arc<dyn Directory>>,
    /// After how long a holder counts as silent.
    pub patience: Option<Duration>,
}

/// A neighbour that is frozen while it holds a guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stuck {
    pub holder: Peer,
    /// Whether it has used up the updater's patience, rather than the caller's.
    pub is_silent: bool,
}

impl Stuck {
    /// Why a silent holder is taken for gone.
    pub const CAUSE: &str = "it has stopped in the middle of an atomic update";
}

impl Updater {
    /// Whether the process of a rank on this host can no longer touch any memory.
    pub fn has_ended(&self, peer: Peer) -> bool {
        if !self.liveness.has_ended(peer)
            && self.neighbours.as_ref().is_none_or(|neighbours| neighbours.has_ended(peer))
        {
            self.liveness.note_ended(peer);
        }
        self.liveness.has_ended(peer)
    }

    /// Waits for a guard, and takes it from a holder whose process has ended.
    #[cold]
    pub fn wait_for<'a>(
        &self,
        guard: &'a Guard,
        limit: Option<Duration>,
    ) -> Result<Held<'a>, Stuck> {
        let (mut spins, mut last_look, mut unmoved) = (0, None, Duration::ZERO);
        loop {
            let (holder, turns) = guard.look();
            if holder.is_none_or(|holder| self.liveness.has_ended(holder))
                && let Some(held) = guard.take_from(holder, self.me)
            {
                return Ok(held);
            }
            if spins < SPINS_BEFORE_YIELD {
                spins += 1;
                std::hint::spin_loop();
                continue;
            }
            std::thread::yield_now();

            let Some(holder) = holder.filter(|&holder| holder != self.me) else { continue };
            let turn = (holder, turns);
            match last_look {
                Some((seen, at)) if seen == turn && Instant::now() < at + INQUIRY_PERIOD => {
                    continue;
                }
                // Whole periods are counted, so time in which this process was frozen too is not.
                Some((seen, _)) if seen == turn => unmoved += INQUIRY_PERIOD,
                _ => unmoved = Duration::ZERO,
            }
            last_look = Some((turn, Instant::now()));
            if !unmoved.is_zero() && !self.has_ended(holder) {
                let has_passed = |limit: Option<Duration>| limit.is_some_and(|it| unmoved >= it);
                let is_silent = has_passed(self.patience) || self.liveness.is_gone(holder);
                if is_silent || has_passed(limit) {
                    return Err(Stuck { holder, is_silent });
                }
                if let Some(directory) = self.directory.as_ref().filter(|_| unmoved == LONG_PAUSE) {
                    directory.report_silent(holder);
                }
                if unmoved >= YIELDING {
                    std::thread::sleep(INQUIRY_PERIOD);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::*;
    use crate::{ChunkId, Result};

    #[derive(Default)]
    struct Neighbour(AtomicBool);

    impl Neighbours for Neighbour {
        fn borrow(&self, _: Peer, _: ChunkId) -> Result<OwnedFd> {
            unreachable!("a guard borrows nothing")
        }

        fn has_ended(&self, _: Peer) -> bool {
            self.0.load(Relaxed)
        }

        fn kill(&self, _: Peer) {
            unreachable!("a guard kills nobody")
        }
    }

    #[test]
    fn a_guard_is_taken_only_from_a_holder_that_has_ended() {
        let (neighbour, guard, holder) = (Arc::<Neighbour>::default(), Guard::default(), Peer(1));
        let updater = Updater {
            me: Peer(0),
            liveness: Liveness::new(2),
            neighbours: Some(neighbour.clone()),
            directory: None,
            patience: Some(3 * INQUIRY_PERIOD),
        };
        std::mem::forget(guard.try_hold(holder));
        let wait = |limit| updater.wait_for(&guard, limit).map(drop);
        assert_eq!(wait(Some(INQUIRY_PERIOD)), Err(Stuck { holder, is_silent: false }));
        assert_eq!(wait(None), Err(Stuck { holder, is_silent: true }));
        neighbour.0.store(true, Relaxed);
        assert_eq!(wait(None), Ok(()));
        assert!(guard.try_hold(holder).is_some());
    }
}
