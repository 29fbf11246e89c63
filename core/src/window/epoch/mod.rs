//! The synchronisation calls.

mod counter;
mod fence;
mod latch;
mod lease;
mod lock;
mod machine;
mod pscw;

use std::ops::BitOr;

pub(super) use counter::Seen;
use farwin_engine::{Result, ensure};
pub(super) use machine::{Epochs, Hold};

/// Promises that a program makes to a synchronisation call. Combine them with `|`.
///
/// They never change the result of a correct program. Two save work here: `NO_CHECK` skips the
/// taking of a lock, and `NO_SUCCEED` leaves no epoch open after a fence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Assertions(u8);

impl Assertions {
    /// No promise.
    pub const NONE: Self = Self(0);
    /// For a lock: nobody holds or wants a conflicting one. For post and start: the post comes
    /// before the start.
    pub const NO_CHECK: Self = Self(1);
    /// For fence and post: this rank has not stored to its memory since the last synchronisation.
    pub const NO_STORE: Self = Self(2);
    /// For fence and post: nobody will put or accumulate here until the next synchronisation.
    pub const NO_PUT: Self = Self(4);
    /// For fence: it completes no access.
    pub const NO_PRECEDE: Self = Self(8);
    /// For fence: no access follows it.
    pub const NO_SUCCEED: Self = Self(16);

    /// Whether all of `other` are promised.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    #[inline]
    fn check(self, call: &str, accepted: Self, names: &str) -> Result<()> {
        ensure!(accepted.contains(self), Assert, "{call} accepts no assertion but {names}");
        Ok(())
    }
}

impl BitOr for Assertions {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
