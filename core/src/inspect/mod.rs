//! What a rank can say about itself while its program runs or hangs.

mod census;
mod traffic;
mod wait;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(crate) use census::Profile;
pub use census::{Claim, Epoch, Snapshot, WindowSnapshot};
pub use traffic::{Count, Traffic};
pub(crate) use traffic::{Meter, Operation};
pub(crate) use wait::Waits;
pub use wait::{Call, Meeting, Subject, Wait};

use crate::{Context, Group};

/// The engine's record of what the program has and does. Only snapshots read it.
#[derive(Default)]
pub(crate) struct Records {
    pub waits: Waits,
    pub windows: FxHashMap<Context, Arc<Profile>>,
    teams: FxHashMap<Context, Attendance>,
}

struct Attendance {
    members: Group,
    collectives: u64,
}

impl Records {
    /// Starts to count the collectives of `context`.
    pub fn open(&mut self, context: Context, members: Group) {
        self.teams.insert(context, Attendance { members, collectives: 0 });
    }

    pub fn close(&mut self, context: Context) {
        self.teams.remove(&context);
        self.windows.remove(&context);
    }

    #[inline]
    pub fn enter_collective(&mut self, context: Context) {
        if let Some(team) = self.teams.get_mut(&context) {
            team.collectives += 1;
        }
    }
}
