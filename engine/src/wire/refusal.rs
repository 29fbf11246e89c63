//! What the refusal of a command means to its origin.

use super::Refusal;
use crate::thresholds::MAX_UNREAD_NOTIFICATIONS;
use crate::{Error, Peer, error};

impl Refusal {
    /// The error that it is to an origin.
    pub fn explain(self, target: Peer) -> Error {
        let error = match self {
            Self::OutOfRange { offset, len } => error!(
                RmaRange,
                "an access of {len} bytes at {offset:#x} is outside the memory that {target} has attached"
            ),
            Self::NoWindow => error!(Win, "{target} no longer has the window"),
            Self::Abandoned { by } => error!(
                ProcAborted,
                "{by} was lost while it held the exclusive lock on {target}; the data may be half written"
            ),
            Self::Locked { by, is_frozen: true } => error!(
                Timeout,
                "{by} holds the lock on {target} and does not answer; it keeps it until its process ends"
            ),
            Self::Locked { by, is_frozen: false } => {
                error!(Timeout, "{by} has held the lock on {target} for the window's timeout")
            }
            Self::Leased => error!(
                Timeout,
                "the lock on {target} was not free within the window's timeout: a rank has all ranks locked, or is stopped"
            ),
            Self::Forsaken { by } => {
                error!(ProcAborted, "{by} has finished without releasing the lock on {target}")
            }
            Self::Overtaken => error!(
                Timeout,
                "this process stalled while others waited for the window's lock, and has lost it to them"
            ),
            Self::NoRoom { len } => error!(
                NoMem,
                "the window's owner has no memory to hold {len} bytes until all have arrived"
            ),
            Self::Unstaged => error!(RmaSync, "{target} has not set memory aside for this write"),
            Self::Deaf => error!(
                UnsupportedOperation,
                "the data has moved, but a window of a job takes no notifications with bytes"
            ),
            Self::Unread => error!(
                NoMem,
                "the data has moved, but the window's owner has {MAX_UNREAD_NOTIFICATIONS} unread \
                 notifications and takes no more"
            ),
            Self::Guarded { by } => {
                error!(Timeout, "{by} has stopped in the middle of an atomic update on {target}")
            }
        };
        error.about(self.culprit().unwrap_or(target))
    }

    /// The rank whose loss or delay is the cause, if that is not the target.
    fn culprit(self) -> Option<Peer> {
        match self {
            Self::Abandoned { by }
            | Self::Locked { by, .. }
            | Self::Forsaken { by }
            | Self::Guarded { by } => Some(by),
            _ => None,
        }
    }
}
