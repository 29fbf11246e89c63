//! The guest's side of a named window: its place in the engine, and the window in which it opens epochs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use farwin_engine::blocks::Latch;
use farwin_engine::control::{Control, ControlRef, Liveness};
use farwin_engine::directory::Flavor;
use farwin_engine::lanes::{LinkId, Way};
use farwin_engine::memory::AllocOptions;
use farwin_engine::origin::{Lending, Path, Region, Unposted};
use farwin_engine::peers::Account;
use farwin_engine::protocol::{Holdings, Served};
use farwin_engine::target::{self, Exposed};
use farwin_engine::transport::{RemoteKey, Span};
use farwin_engine::wire::Command;
use farwin_engine::{Engine, GUEST, OWNER, Peer, Result, ensure};
use parking_lot::Mutex;

use super::completion::finish_access;
use super::epoch::{Epochs, Seen};
use super::profile::Profile;
use super::settings::Layout;
use super::targets::Targets;
use super::traffic::{Kind, Meter};
use super::{Target, Window};
use crate::communicator::{Communicator, Team};
use crate::inspect::{Reach, figures};

/// A guest's place in the engine, from before the owner has admitted it. Dropping it ends the visit.
pub struct Stay {
    /// The owner and the guest.
    team: Team,
    pub(crate) owner: Peer,
    /// The link to the owner's process.
    pub link: LinkId,
    /// Tells the visit from the others on that.
    pub channel: u32,
    pub(crate) latch: Arc<Latch>,
    meter: Meter,
    reach: Arc<AtomicU64>,
}

impl Stay {
    /// `alone` has only this process. There is none if the link has ended.
    pub fn begin(alone: &Communicator, way: Way) -> Result<Option<Self>> {
        let Team { member, context, .. } = alone.window_team();
        let (latch, meter, reach) =
            (Arc::<Latch>::default(), Meter::new(2), Arc::<AtomicU64>::default());
        let read = {
            let (meter, reach) = (meter.clone(), reach.clone());
            Box::new(move |age| figures(meter.read(&[OWNER]).pop(), reach.load(Relaxed), age))
        };
        let account = Account::Owner { read, told: [0; _], oldest: Default::default() };
        let engine = member.engine().clone();
        let begun = engine.begin_visit(way, context, latch.clone(), account)?;
        Ok(begun.map(|(owner, link, channel)| {
            let team = Team::new(
                member,
                [owner, engine.me()].into_iter().collect(),
                GUEST.index(),
                context,
            );
            Self { team, owner, link, channel, latch, meter, reach }
        }))
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.team.engine()
    }

    pub(crate) fn count(&self, kind: Kind, size: usize) {
        self.meter.count(OWNER.index(), kind, size);
    }

    pub(crate) fn reach(&self) -> Reach {
        Reach::numbered(self.reach.load(Relaxed))
    }

    pub(crate) fn note_reach(&self, reach: Reach) {
        self.reach.store(reach as u64, Relaxed);
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        self.engine().end_visit(self.team.context, self.owner);
    }
}

impl Window {
    /// The window of `stay`, which closes it. The owner has `size` bytes, and the guest none.
    pub(crate) fn visiting(
        stay: &Stay,
        size: usize,
        is_writable: bool,
        key: Option<RemoteKey>,
        disp_unit: usize,
    ) -> Result<Self> {
        ensure!(disp_unit > 0, Disp, "the displacement unit must be at least 1");
        let (team, engine) = (stay.team.clone(), stay.engine().clone());
        let (window, ranks) = (team.context, team.group.size());
        let block = engine.pool().allocate(Control::size(ranks), AllocOptions::default())?;
        let block = Arc::new(block.expect("it is not empty").zeroed());
        // SAFETY: the window and the holdings keep the block, and nothing is exposed.
        let (control, served) = unsafe {
            let control = ControlRef::new(block.span()).expect("blocks are aligned");
            let nothing = Exposed::Fixed(Span::EMPTY);
            (control, target::Target::new(window, nothing, control, engine.updater.clone()))
        };
        let holdings = Holdings { regions: Vec::new(), memory: vec![Box::new(block.clone())] };
        let mut state = engine.lock();
        let lane = state.lanes.visiting_lane(stay.owner).filter(|it| it.capabilities.read_write);
        let served = Served { target: served, holdings };
        // It has no members with whom to agree on its end.
        state.protocol.open_window(window, Default::default(), served);
        drop(state);

        let region = lane.zip(key).map(|(lane, key)| Region {
            lane,
            key,
            lending: Lending::Given,
            is_read_only: !is_writable,
        });
        let target = |peer, size, region: Option<Region>| Target {
            size,
            disp_unit,
            mapped: None,
            control: None,
            attachments: None,
            is_immediate: false,
            seen: Seen::default(),
            address: 0,
            path: Path {
                window,
                peer,
                region: region.map(Arc::new),
                nic: None,
                revocation: None,
                is_dynamic: false,
                slot: Default::default(),
                binding: Default::default(),
            },
        };
        let targets = [target(stay.owner, size, region), target(engine.me(), 0, None)];
        let profile = Arc::new(Profile {
            name: Mutex::default(),
            promises: Mutex::default(),
            attributes: Mutex::default(),
            layout: Layout::default(),
            flavor: Flavor::Create,
            group: team.group.clone(),
            own: targets[team.rank].segment(),
            epochs: Arc::new(Epochs::new(ranks)),
            meter: stay.meter.clone(),
        });
        Ok(Self {
            targets: Targets::complete(targets.into()),
            epochs: profile.epochs.clone(),
            meter: profile.meter.clone(),
            // Nothing is mapped, so the engine sees every access, and refuses it once the owner is gone.
            liveness: Liveness::new(stay.owner.index() + 1),
            lock_order: engine.lock_order.clone(),
            engine,
            in_use: Default::default(),
            team,
            flavor: profile.flavor,
            is_all_immediate: false,
            locks_at_once: false,
            has_lease: false,
            is_read_only: !is_writable,
            is_visited: true,
            control,
            profile,
            exports: Mutex::default(),
            broken_fence: OnceLock::new(),
            lease_return: Mutex::default(),
            listing: None,
            attachment_routes: OnceLock::new(),
            _control_block: block,
            _views: Vec::new(),
        })
    }

    pub(crate) fn path_to_owner(&self) -> &Path {
        &self.targets[OWNER.index()].path
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        ensure!(!self.is_read_only, ReadOnly, "the window is published read-only");
        Ok(())
    }

    /// Returns once the owner has handled all that this guest has sent. An unlock is not otherwise
    /// answered, and a guest that went before it arrived would seem to have abandoned the lock.
    #[doc(hidden)]
    pub fn hear_from_owner(&self) -> Result<()> {
        self.ask_owner(Command::Flush)
    }

    pub(super) fn ask_owner(&self, command: Command<'static>) -> Result<()> {
        let _call = self.call("flush").enter();
        let (state, path) = (&mut self.engine.lock(), self.path_to_owner());
        let id = self.engine.submit(state, path, &mut Unposted::new(command));
        finish_access(&self.engine, state, path, id)
    }
}
