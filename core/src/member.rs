//! This process as a member of its job: its engine, and a record of what its program has made.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use farwin_engine::datatype::{Run, copy_bytes};
use farwin_engine::target::{Exposed, Prospect};
use farwin_engine::{Context, Engine, Group, Result, error};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::inspect::{Described, Meeting, Snapshot};

/// Set in the id of every communicator but the world.
const DERIVED: u64 = 1 << 63;

/// What the communicators and windows of one rank share.
pub struct Member {
    engine: Arc<Engine>,
    /// Taken before the engine's lock.
    records: Mutex<FxHashMap<Context, Record>>,
    communicators_made: AtomicU64,
    /// The room that the last long reduction had. No other lock is taken under this one.
    pub(crate) stage: Mutex<Vec<u8>>,
}

/// A communicator or a window.
#[derive(Clone)]
pub(crate) struct Record {
    pub members: Group,
    /// How many this rank has entered.
    pub collectives: Arc<AtomicU64>,
    pub window: Option<Arc<dyn Described>>,
}

impl Member {
    /// Make only one for each engine.
    pub fn new(engine: Arc<Engine>) -> Arc<Self> {
        let (records, communicators_made, stage) = Default::default();
        Arc::new(Self { engine, records, communicators_made, stage })
    }

    /// The engine that it runs on.
    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// What this rank is doing now. It needs nothing of the program's threads.
    pub fn snapshot(&self) -> Snapshot {
        let records = self.records.lock().clone();
        let described =
            records.iter().filter_map(|(&at, it)| Some(it.window.as_ref()?.describe(at)));
        let mut windows: Vec<_> = described.collect();

        let mut waits = self.engine.waits_on_workers();
        let state = &mut *self.engine.lock();
        windows.retain_mut(|window| {
            let Ok(served) = state.protocol.windows.get(window.context) else { return false };
            if let Exposed::Dynamic(attached) = &served.target.exposed {
                window.size = attached.size();
            }
            window.registered = served.holdings.regions.iter().map(|&(kind, _)| kind).collect();
            window.holds_lease = served.target.lease_prospect() == Prospect::Held;
            (window.lock_holders, window.lock_waiters) =
                served.target.claims(&state.protocol.peers);
            true
        });
        waits.extend(state.waits.iter().cloned());
        for wait in waits.iter_mut().filter(|wait| wait.call.meeting == Some(Meeting::Collective)) {
            let record = wait.call.subject.context().and_then(|context| records.get(&context));
            wait.members = record.map(|record| record.members.clone());
        }
        let collectives =
            records.iter().map(|(&at, it)| (at, it.collectives.load(Relaxed))).collect();
        Snapshot { windows, waits, collectives }
    }

    /// Copies `len` bytes of this rank's part of `window`, whatever its epoch and locks.
    pub fn peek(&self, window: Context, offset: u64, len: usize) -> Result<Vec<u8>> {
        let (mut data, me) = (vec![0; len], self.engine.me());
        let records = self.records.lock();
        let own = records.get(&window).and_then(|it| Some(it.window.as_ref()?.memory()));
        // In a shared window, what a rank serves is not what it owns.
        let own = Exposed::Fixed(own.ok_or_else(|| error!(Win, "{me} does not have the window"))?);
        let mut state = self.engine.lock();
        let exposed = match &state.protocol.windows.get(window)?.target.exposed {
            dynamic @ Exposed::Dynamic(_) => dynamic,
            Exposed::Fixed(_) => &own,
        };
        let start = isize::try_from(offset).ok().and_then(|offset| {
            let base = exposed.admit([Run::block(offset, len)].into_iter()).ok()?;
            Some(base.wrapping_offset(offset))
        });
        let start = start.ok_or_else(|| {
            error!(
                RmaRange,
                "{len} bytes at offset {offset} are outside what {me} has in the window"
            )
        })?;
        if len > 0 {
            // SAFETY: the range is exposed, and it takes one of the two locks to withdraw it.
            unsafe { copy_bytes(start, data.as_mut_ptr(), len) };
        }
        Ok(data)
    }

    pub(crate) fn open(&self, context: Context, record: Record) {
        self.records.lock().insert(context, record);
    }

    pub(crate) fn close(&self, context: Context) {
        self.records.lock().remove(&context);
    }

    /// An id for a communicator that no other call gives, on any rank. Ids are never used again, so
    /// nothing has to be agreed when a communicator is freed.
    pub(crate) fn fresh_id(&self) -> u64 {
        const COUNT_BITS: u32 = 40;
        DERIVED
            | u64::from(self.engine.me().0) << COUNT_BITS
            | self.communicators_made.fetch_add(1, Relaxed)
    }
}
