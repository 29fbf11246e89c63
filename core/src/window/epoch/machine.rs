//! Which epoch a rank is in, and so which calls it may make. There is no I/O here.
//!
//! Transitions take a latch. The check that every access makes only loads.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use farwin_engine::control::LockKind;
use farwin_engine::{Error, Result, ensure, error};
use smallvec::SmallVec;

use super::latch::Latch;
use crate::inspect::Epoch;

/// An enum that is stored in an `AtomicU8`.
macro_rules! atomic_enum {
    ($(#[$doc:meta])* $name:ident in $cell:ident { $($(#[$variant_doc:meta])* $variant:ident,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        /// Starts as the first variant.
        #[derive(Default)]
        struct $cell(AtomicU8);

        impl $cell {
            #[inline]
            fn get(&self) -> $name {
                match self.0.load(Relaxed) {
                    $(stored if stored == $name::$variant as u8 => $name::$variant,)+
                    _ => unreachable!("only `set` stores"),
                }
            }

            #[inline]
            fn set(&self, value: $name) {
                self.0.store(value as u8, Relaxed);
            }
        }
    };
}

atomic_enum! {
    /// The rank's access epoch.
    Mode in ModeCell {
        Idle,
        /// After a fence, which opens an epoch only if an access follows.
        Fenced,
        Fence,
        Start,
        Locks,
        LockAll,
        Freed,
    }
}

atomic_enum! {
    /// What the rank has on one target.
    Hold in HoldCell {
        Nothing,
        /// It is in the group given to start.
        Started,
        Shared,
        Exclusive,
        /// Locked on the program's word that nobody contends, so without taking the lock.
        Unchecked,
        /// Locked by the members' read lease.
        Leased,
    }
}

impl Hold {
    pub fn of(kind: LockKind) -> Self {
        match kind {
            LockKind::Shared => Self::Shared,
            LockKind::Exclusive => Self::Exclusive,
        }
    }

    /// The lock that was really taken.
    pub fn lock(self) -> Option<LockKind> {
        match self {
            Self::Shared => Some(LockKind::Shared),
            Self::Exclusive => Some(LockKind::Exclusive),
            Self::Nothing | Self::Started | Self::Unchecked | Self::Leased => None,
        }
    }
}

/// Positions in the window.
pub(crate) type Ranks = SmallVec<[usize; 4]>;

pub(crate) struct Epochs {
    mode: ModeCell,
    holds: Box<[HoldCell]>,
    rest: Latch<Rest>,
}

#[derive(Default)]
struct Rest {
    locks: usize,
    started: Ranks,
    /// The origins of the exposure epoch, which is independent of the access epoch.
    posted: Option<Ranks>,
}

impl Epochs {
    pub fn new(ranks: usize) -> Self {
        let holds = (0..ranks).map(|_| HoldCell::default()).collect();
        Self { mode: ModeCell::default(), holds, rest: Latch::default() }
    }

    /// The access epoch, and whether an exposure epoch is open.
    pub fn current(&self) -> (Epoch, bool) {
        let epoch = match self.mode.get() {
            Mode::Idle | Mode::Freed => Epoch::None,
            Mode::Fenced | Mode::Fence => Epoch::Fence,
            Mode::Start => Epoch::Start,
            Mode::Locks => Epoch::Lock,
            Mode::LockAll => Epoch::LockAll,
        };
        (epoch, self.rest.lock().posted.is_some())
    }

    /// Admits an access to `target`.
    #[inline]
    pub fn access(&self, target: usize) -> Result<()> {
        if self.is_open(target) { Ok(()) } else { self.open_fence(target) }
    }

    /// Whether an access to `target` needs no transition.
    #[inline(always)]
    pub fn is_open(&self, target: usize) -> bool {
        self.holds.get(target).is_some_and(|hold| hold.0.load(Relaxed) != Hold::Nothing as u8)
            || self.mode.0.load(Relaxed) == Mode::Fence as u8
    }

    /// Whether the open epoch is one that its targets take part in.
    #[inline]
    pub fn is_active(&self) -> bool {
        matches!(self.mode.get(), Mode::Fence | Mode::Start)
    }

    fn open_fence(&self, target: usize) -> Result<()> {
        let _transition = self.rest.lock();
        match self.mode.get() {
            Mode::Fenced | Mode::Fence => self.mode.set(Mode::Fence),
            mode => {
                return Err(error!(
                    RmaSync,
                    "no epoch gives access to rank {target}: {}",
                    mode.describe()
                ));
            }
        }
        Ok(())
    }

    /// Admits a flush of `target`.
    #[inline]
    pub fn flush(&self, target: usize) -> Result<()> {
        match self.holds[target].0.load(Relaxed) >= Hold::Shared as u8 {
            true => Ok(()),
            false => Err(not_locked("flush", target)),
        }
    }

    pub fn flush_all(&self) -> Result<()> {
        self.require("flush", &[Mode::Locks, Mode::LockAll])
    }

    pub fn fence(&self, may_open: bool) -> Result<()> {
        self.fence_into(if may_open { Mode::Fenced } else { Mode::Idle })
    }

    /// Opens the epoch at once, which spares its first access a transition.
    pub fn resume_fence(&self) -> Result<()> {
        self.fence_into(Mode::Fence)
    }

    fn fence_into(&self, mode: Mode) -> Result<()> {
        let rest = self.rest.lock();
        self.require("fence", &[Mode::Idle, Mode::Fenced, Mode::Fence])?;
        rest.require_unposted("fence")?;
        self.mode.set(mode);
        Ok(())
    }

    #[inline]
    pub fn lock(&self, target: usize, hold: Hold) -> Result<()> {
        let mut rest = self.rest.lock();
        self.require("lock", &[Mode::Idle, Mode::Fenced, Mode::Locks])?;
        ensure!(
            self.holds[target].get() == Hold::Nothing,
            RmaSync,
            "cannot lock rank {target} twice"
        );
        self.holds[target].set(hold);
        self.mode.set(Mode::Locks);
        rest.locks += 1;
        Ok(())
    }

    #[inline]
    pub fn unlock(&self, target: usize) -> Result<Hold> {
        let mut rest = self.rest.lock();
        let hold = self.holds[target].get();
        match self.mode.get() {
            Mode::Locks if hold != Hold::Nothing => {}
            Mode::LockAll => self.require("unlock one rank", &[])?,
            _ => return Err(not_locked("unlock", target)),
        }
        self.holds[target].set(Hold::Nothing);
        rest.locks -= 1;
        if rest.locks == 0 {
            self.mode.set(Mode::Idle);
        }
        Ok(hold)
    }

    pub fn lock_all(&self, hold: Hold) -> Result<()> {
        let _transition = self.rest.lock();
        self.require("lock all ranks", &[Mode::Idle, Mode::Fenced])?;
        self.holds.iter().for_each(|cell| cell.set(hold));
        self.mode.set(Mode::LockAll);
        Ok(())
    }

    /// The epoch of [`lock_all`](Self::lock_all) has taken the locks after all, and not the lease.
    pub fn note_all_locked(&self) {
        let _transition = self.rest.lock();
        let leased = self.holds.iter().filter(|cell| cell.get() == Hold::Leased);
        leased.for_each(|cell| cell.set(Hold::Shared));
    }

    pub fn unlock_all(&self) -> Result<Hold> {
        let _transition = self.rest.lock();
        self.require("unlock all ranks", &[Mode::LockAll])?;
        let hold = self.holds[0].get();
        self.holds.iter().for_each(|cell| cell.set(Hold::Nothing));
        self.mode.set(Mode::Idle);
        Ok(hold)
    }

    pub fn start(&self, targets: &[usize]) -> Result<()> {
        let mut rest = self.rest.lock();
        self.require("start", &[Mode::Idle, Mode::Fenced])?;
        targets.iter().for_each(|&target| self.holds[target].set(Hold::Started));
        rest.started = targets.into();
        self.mode.set(Mode::Start);
        Ok(())
    }

    /// Gives the targets that were started.
    pub fn complete(&self) -> Result<Ranks> {
        let mut rest = self.rest.lock();
        self.require("complete", &[Mode::Start])?;
        rest.started.iter().for_each(|&target| self.holds[target].set(Hold::Nothing));
        self.mode.set(Mode::Idle);
        Ok(std::mem::take(&mut rest.started))
    }

    pub fn post(&self, origins: &[usize]) -> Result<()> {
        let mut rest = self.rest.lock();
        rest.require_unposted("post")?;
        if matches!(self.mode.get(), Mode::Fence | Mode::Freed) {
            self.require("post", &[])?;
        }
        rest.posted = Some(origins.into());
        Ok(())
    }

    /// The origins of the exposure epoch.
    pub fn posted(&self) -> Result<Ranks> {
        self.rest.lock().posted.clone().ok_or_else(not_posted)
    }

    pub fn end_exposure(&self) -> Result<()> {
        self.rest.lock().posted.take().map(drop).ok_or_else(not_posted)
    }

    pub fn free(&self) -> Result<()> {
        let rest = self.rest.lock();
        self.require("free the window", &[Mode::Idle, Mode::Fenced, Mode::Freed])?;
        rest.require_unposted("free the window")
    }

    pub fn is_freed(&self) -> bool {
        self.mode.get() == Mode::Freed
    }

    /// Ends every epoch for good, and gives the locks that were held.
    pub fn close(&self) -> Vec<(usize, LockKind)> {
        *self.rest.lock() = Rest::default();
        self.mode.set(Mode::Freed);
        let take = |(target, cell): (usize, &HoldCell)| {
            let hold = cell.get();
            cell.set(Hold::Nothing);
            Some((target, hold.lock()?))
        };
        self.holds.iter().enumerate().filter_map(take).collect()
    }

    #[inline]
    fn require(&self, call: &str, allowed: &[Mode]) -> Result<()> {
        let mode = self.mode.get();
        ensure!(allowed.contains(&mode), RmaSync, "cannot {call}: {}", mode.describe());
        Ok(())
    }
}

#[cold]
fn not_posted() -> Error {
    error!(RmaSync, "cannot wait or test without a post")
}

impl Rest {
    fn require_unposted(&self, call: &str) -> Result<()> {
        ensure!(
            self.posted.is_none(),
            RmaSync,
            "cannot {call}: the last post has not been waited for"
        );
        Ok(())
    }
}

impl Mode {
    fn describe(self) -> &'static str {
        match self {
            Self::Freed => "the window has been freed",
            Self::Idle => "no epoch is open on the window",
            Self::Fenced | Self::Fence => "the window is between fences",
            Self::Start => "the window is between start and complete, on a group of ranks",
            Self::Locks => "the window has locks on single ranks",
            Self::LockAll => "the window has all ranks locked",
        }
    }
}

#[cold]
fn not_locked(call: &str, target: usize) -> Error {
    error!(RmaSync, "cannot {call} rank {target}: it is not locked")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// MPI's rules, as plain facts about what is open.
    #[derive(Default)]
    struct Model {
        after_fence: bool,
        fence_used: bool,
        locked: BTreeSet<usize>,
        all_locked: bool,
        started: Option<usize>,
        posted: bool,
    }

    #[test]
    fn a_call_is_admitted_exactly_when_it_is_legal_and_a_refusal_changes_nothing() {
        for seed in 0..500 {
            let (mut rng, epochs, mut m) =
                (fastrand::Rng::with_seed(seed), Epochs::new(3), Model::default());
            for step in 0..200 {
                let (call, target, may_open) = (rng.u8(0..13), rng.usize(0..3), rng.bool());
                let passive = m.all_locked || !m.locked.is_empty();
                let quiet = !passive && m.started.is_none() && !m.fence_used;
                let held = m.all_locked || m.locked.contains(&target);
                let (result, legal) = match call {
                    0 => {
                        (epochs.access(target), held || m.started == Some(target) || m.after_fence)
                    }
                    1 => (epochs.fence(may_open), !passive && m.started.is_none() && !m.posted),
                    2 => (
                        epochs.lock(target, Hold::Shared),
                        quiet || (!m.locked.is_empty() && !held),
                    ),
                    3 => (epochs.unlock(target).map(drop), m.locked.contains(&target)),
                    4 => (epochs.lock_all(Hold::Unchecked), quiet),
                    5 => (epochs.unlock_all().map(drop), m.all_locked),
                    6 => (epochs.start(&[target]), quiet),
                    7 => (epochs.complete().map(drop), m.started.is_some()),
                    8 => (epochs.post(&[]), !m.posted && !m.fence_used),
                    9 => (epochs.end_exposure(), m.posted),
                    10 => (epochs.flush(target), held),
                    11 => (epochs.flush_all(), passive),
                    _ => (epochs.free(), quiet && !m.posted),
                };
                let class = result.err().map(|error| error.class());
                assert_eq!(
                    class,
                    (!legal).then_some(farwin_engine::ErrorClass::RmaSync),
                    "seed {seed} step {step}"
                );
                match call {
                    _ if !legal => continue,
                    0 => m.fence_used = m.after_fence,
                    1 => (m.after_fence, m.fence_used) = (may_open, false),
                    2 => drop(m.locked.insert(target)),
                    3 => drop(m.locked.remove(&target)),
                    4 | 5 => m.all_locked = call == 4,
                    6 | 7 => m.started = (call == 6).then_some(target),
                    8 | 9 => m.posted = call == 8,
                    _ => {}
                }
                m.after_fence &= !matches!(call, 2 | 4 | 6);
            }
        }
    }
}
