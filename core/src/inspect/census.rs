//! Taking a snapshot of a rank, and reading its windows, from any thread.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Meeting, Meter, Traffic, Wait};
use crate::attribute::Attributes;
use crate::control::LockKind;
use crate::datatype::{Run, copy_bytes};
use crate::directory::Flavor;
use crate::engine::{Engine, State};
use crate::protocol::Exposed;
use crate::transport::TransportKind;
use crate::window::{Epochs, Layout, Promises, Segment};
use crate::{Context, Group, Hints, Peer, Result, error};

/// What a window's handle shares with snapshots.
pub(crate) struct Profile {
    pub name: Mutex<String>,
    pub promises: Mutex<Promises>,
    pub attributes: Mutex<Weak<Attributes>>,
    pub layout: Layout,
    pub flavor: Flavor,
    pub group: Group,
    /// Mapped for as long as the engine's records have this profile.
    pub own: Segment,
    pub epochs: Arc<Epochs>,
    pub meter: Meter,
    pub fences: AtomicU64,
}

/// A rank at one moment.
#[derive(Debug)]
pub struct Snapshot {
    /// The windows that its program has not dropped.
    pub windows: Vec<WindowSnapshot>,
    /// Its blocked threads.
    pub waits: Vec<Wait>,
    /// How many collectives it has entered on each window and communicator.
    pub collectives: Vec<(Context, u64)>,
}

/// A window as one rank has it.
#[derive(Debug)]
pub struct WindowSnapshot {
    /// Which window.
    pub context: Context,
    /// Its members.
    pub group: Group,
    /// The name that this rank gave it.
    pub name: String,
    /// How it got its memory.
    pub flavor: Flavor,
    /// Bytes exposed or attached.
    pub size: usize,
    /// The bytes in a unit of displacement.
    pub disp_unit: usize,
    /// The hints in force.
    pub hints: Hints,
    /// What the keyvals of its attributes call themselves.
    pub attribute_keys: Vec<String>,
    /// The transports with which its memory is registered.
    pub registered: Vec<TransportKind>,
    /// The access epoch.
    pub epoch: Epoch,
    /// Whether an exposure epoch is open.
    pub is_posted: bool,
    /// Who holds the lock on this rank's memory.
    pub lock_holders: Vec<Claim>,
    /// Who is queued for it, in order.
    pub lock_waiters: Vec<Claim>,
    /// What this rank has done to others.
    pub traffic: Vec<Traffic>,
}

/// A rank, or `None` for a guest, and the lock that it has or wants.
pub type Claim = (Option<Peer>, LockKind);

/// The kinds of access epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Epoch {
    /// There is none.
    None,
    /// After a fence.
    Fence,
    /// Between start and complete.
    Start,
    /// Some ranks are locked.
    Lock,
    /// Between lock-all and unlock-all.
    LockAll,
}

impl Engine {
    /// What this rank is doing now. It needs nothing of the program's threads.
    pub fn snapshot(&self) -> Snapshot {
        let mut state = self.lock();
        let State { protocol, records, .. } = &mut *state;
        let mut served = Vec::new();
        for (&context, profile) in &records.windows {
            let Ok(window) = protocol.windows.get(context) else { continue };
            let size = match &window.target.exposed {
                Exposed::Dynamic(attached) => attached.size(),
                Exposed::Fixed(_) => profile.own.memory.len,
            };
            let registered = window.holdings.regions.iter().map(|&(kind, _)| kind).collect();
            let locks = window.target.claims(&protocol.roster);
            served.push((context, profile.clone(), size, registered, locks));
        }
        let mut waits = records.waits.0.clone();
        for wait in waits.iter_mut().filter(|wait| wait.call.meeting == Some(Meeting::Collective)) {
            let team = wait.call.subject.context().and_then(|context| records.teams.get(&context));
            wait.members = team.map(|team| team.members.clone());
        }
        let fences = |at| records.windows.get(at).map_or(0, |profile| profile.fences.load(Relaxed));
        let collectives =
            records.teams.iter().map(|(at, team)| (*at, team.collectives + fences(at))).collect();
        drop(state);

        // The rest has locks of its own, and need not hold up the data path.
        let mut windows = Vec::new();
        for (context, profile, size, registered, (lock_holders, lock_waiters)) in served {
            let (epoch, is_posted) = profile.epochs.current();
            let attributes = profile.attributes.lock().upgrade();
            let name = profile.name.lock().clone();
            windows.push(WindowSnapshot {
                context,
                group: profile.group.clone(),
                name,
                flavor: profile.flavor,
                size,
                disp_unit: profile.own.disp_unit,
                hints: profile.promises.lock().describe(profile.layout),
                attribute_keys: attributes.map(|all| all.keys()).unwrap_or_default(),
                registered,
                epoch,
                is_posted,
                lock_holders,
                lock_waiters,
                traffic: profile.meter.read(profile.group.peers()),
            });
        }
        Snapshot { windows, waits, collectives }
    }

    /// Copies `len` bytes of this rank's part of `window`, whatever its epoch and locks.
    pub fn peek(&self, window: Context, offset: u64, len: usize) -> Result<Vec<u8>> {
        let (mut data, me) = (vec![0; len], self.me());
        let mut state = self.lock();
        let own = state.records.windows.get(&window).map(|profile| profile.own.memory);
        // In a shared window, what a rank serves is not what it owns.
        let own = Exposed::Fixed(own.ok_or_else(|| error!(Win, "{me} does not have the window"))?);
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
            // SAFETY: the range is exposed, and it takes the engine's lock to withdraw it.
            unsafe { copy_bytes(start, data.as_mut_ptr(), len) };
        }
        Ok(data)
    }
}
