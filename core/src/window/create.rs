//! Making a window: each rank prepares its part, they exchange descriptors, and each works out
//! how it reaches the others.

use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice_mut};
use farwin_engine::control::{Control, ControlRef};
use farwin_engine::directory::{Descriptor, Flavor};
use farwin_engine::memory::{AllocOptions, Block};
use farwin_engine::protocol::{Holdings, Served};
use farwin_engine::target::{self, Attached, Exposed, ReadLease};
use farwin_engine::transport::{Access, Span, TransportKind};
use farwin_engine::wait::{Call, Meeting, Subject};
use farwin_engine::{Error, ErrorClass, Hints, Peer, Result, RunLength, ensure, error, unreported};
use parking_lot::Mutex;

use super::Window;
use super::attachments::Listing;
use super::epoch::Epochs;
use super::profile::Profile;
use super::reach::Reach;
use super::settings::{Layout, Promises};
use super::targets::Targets;
use super::traffic::Meter;
use crate::communicator::{Communicator, Team};

/// What a rank brings to a window.
pub enum Backing {
    /// The program's memory, and something to keep until no rank can reach it.
    Given(Span, Box<dyn Send>),
    /// Bytes to allocate.
    Allocated(Allocation),
    /// Bytes to allocate, which every rank of the window maps.
    Shared(Allocation),
    /// Nothing until something is attached.
    Dynamic,
}

/// Memory for a window to allocate.
#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    /// In bytes.
    pub size: usize,
    /// Whether it must start as zeros.
    pub zeroed: bool,
}

/// A rank's arguments to window creation.
pub struct Plan<'a> {
    /// Its memory.
    pub backing: Backing,
    /// The bytes in a unit of displacement into it.
    pub disp_unit: usize,
    /// Its hints.
    pub hints: &'a Hints,
}

/// This rank's part of a window that is being made.
struct Part {
    descriptor: Descriptor,
    /// All that the rank holds. In a contiguous shared window the first holds everyone's.
    memory: Span,
    control: Arc<Block>,
    listing: Option<Listing>,
    layout: Layout,
    promises: Promises,
    /// Why its memory is not registered, though it should be.
    unregistered: Option<Error>,
}

/// What the ranks of a shared window must know of each other before any allocates.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Share {
    size: usize,
    alignment: usize,
    noncontiguous: usize,
}

impl Window {
    /// Makes a window of `flavor` over `communicator`. Collective: it fails on every live rank or
    /// on none, so a rank whose arguments are already known to be wrong passes the error as `plan`.
    ///
    /// # Safety
    ///
    /// Given memory may be read and written by any thread and any rank until the value that
    /// comes with it is dropped.
    pub unsafe fn new(
        communicator: &Communicator,
        flavor: Flavor,
        plan: Result<Plan<'_>>,
    ) -> Result<Self> {
        let team = communicator.window_team();
        let id = team.context;
        // SAFETY: the caller's promise.
        unsafe { Self::make(team, flavor, plan) }.map_err(|error| error.in_window(id))
    }

    /// # Safety
    ///
    /// As for [`new`](Self::new).
    unsafe fn make(team: Team, flavor: Flavor, plan: Result<Plan<'_>>) -> Result<Self> {
        let engine = team.engine();
        let _call =
            Call::new("create", Subject::Window(team.context)).meeting(Meeting::Create).enter();
        engine.give_back_reclaimed();
        let plan = plan.and_then(|plan| Ok((Layout::asked_by(plan.hints)?, plan)));
        let shares = match flavor {
            Flavor::Shared => Some(gather_shares(&team, &plan)?),
            _ => None,
        };
        // SAFETY: the caller's promise.
        let part = plan.and_then(|(layout, plan)| unsafe {
            Part::prepare(&team, flavor, plan, layout, shares.as_deref())
        });

        let mine = part.as_ref().map(|part| part.descriptor.clone()).map_err(Clone::clone);
        let descriptors = match &engine.directory {
            Some(directory) if team.group.size() > 1 => engine
                .await_coordinator(&team.group, || {
                    directory.exchange(team.context, team.group.peers(), mine)
                }),
            _ => mine.map(|mine| RunLength::from_iter([mine])),
        };
        let descriptors =
            descriptors.and_then(|descriptors| check_descriptors(&team, flavor, descriptors));
        let descriptors = descriptors.inspect_err(|error| withdraw(&team, error.class()))?;
        let window = Self::assemble(team, part?, descriptors);
        match flavor {
            // The window is dropped, and so released, if any rank could not map it.
            Flavor::Shared => window.team.agree(window.check_mapped()).map(|()| window),
            _ => Ok(window),
        }
    }

    fn assemble(team: Team, part: Part, descriptors: RunLength<Descriptor>) -> Self {
        let Part { descriptor, memory, control, listing, mut layout, promises, unregistered } =
            part;
        let flavor = descriptor.flavor;
        if let Some(cause) = unregistered {
            let has_failed_too = |(peer, theirs): (&Peer, &Descriptor)| {
                team.engine().routes().has_verbs(*peer)
                    && theirs.size > 0
                    && theirs.keys.iter().all(|(kind, _)| *kind != TransportKind::Rdma)
            };
            let mut earlier = team.group.peers().iter().zip(descriptors.iter()).take(team.rank);
            team.engine().warn_of_unregistered(&cause, !earlier.any(has_failed_too));
        }
        layout.nic_atomics = descriptors.find(|descriptor| !descriptor.nic_atomics).is_none();
        // SAFETY: the window keeps the block.
        let own_control = unsafe { ControlRef::new(control.span()) }.expect("blocks are aligned");
        let (engine, ranks) = (team.engine().clone(), descriptors.len());
        let mut reach = Reach::new(&team, layout);
        let whole = descriptors.runs().filter(|(_, descriptor)| !descriptor.is_outline());
        let made = whole.flat_map(|(ranks, descriptor)| ranks.map(move |rank| (rank, descriptor)));
        let made = Vec::from_iter(made.map(|(rank, descriptor)| {
            (rank, reach.target(rank, team.group.peers()[rank], descriptor, memory, own_control))
        }));
        let targets = if made.len() == ranks {
            let mut all: Box<[_]> = made.into_iter().map(|(_, target)| target).collect();
            if flavor == Flavor::Shared && !layout.noncontiguous {
                reach.lay_end_to_end(&mut all, &descriptors[0], memory);
            }
            Targets::complete(all)
        } else {
            Targets::partial(made.into_iter(), descriptors)
        };
        let locks_at_once = engine.seat.is_some() && targets.are_all(|it| it.control.is_some());
        let views = reach.views;
        let profile = Arc::new(Profile {
            name: Mutex::default(),
            promises: Mutex::new(promises),
            attributes: Mutex::default(),
            layout,
            flavor,
            group: team.group.clone(),
            own: targets[team.rank].segment(),
            epochs: Arc::new(Epochs::new(ranks)),
            meter: Meter::new(ranks),
        });
        team.open(Some(profile.clone()));
        Self {
            flavor,
            epochs: profile.epochs.clone(),
            meter: profile.meter.clone(),
            liveness: team.engine().updater.liveness.clone(),
            lock_order: engine.lock_order.clone(),
            is_all_immediate: targets.are_all(|target| target.is_immediate),
            locks_at_once,
            has_lease: !locks_at_once && ReadLease::suits(&team.group),
            targets,
            is_read_only: false,
            is_visited: false,
            control: own_control,
            engine,
            in_use: Default::default(),
            team,
            profile,
            exports: Mutex::default(),
            broken_fence: OnceLock::new(),
            lease_return: Mutex::default(),
            listing,
            attachment_routes: OnceLock::new(),
            _control_block: control,
            _views: views,
        }
    }

    fn check_mapped(&self) -> Result<()> {
        match self.targets.iter().find(|target| target.mapped.is_none()) {
            Some(target) => Err(error!(
                NoMem,
                "cannot map the memory of {}; FARWIN_LOG=warn says why", target.path.peer
            )
            .about(target.path.peer)),
            None => Ok(()),
        }
    }
}

impl Part {
    /// Gets the memory and starts to serve it, since a faster rank may use it before this one has
    /// all the descriptors.
    ///
    /// # Safety
    ///
    /// As for [`Window::new`].
    unsafe fn prepare(
        team: &Team,
        flavor: Flavor,
        plan: Plan<'_>,
        mut layout: Layout,
        shares: Option<&[Share]>,
    ) -> Result<Self> {
        let (engine, pool) = (team.engine(), team.engine().pool());
        let promises = Promises::default().updated(plan.hints)?;
        ensure!(plan.disp_unit > 0, Disp, "the displacement unit must be at least 1");
        let mut holdings = Holdings::default();
        let mut allocate = |Allocation { size, zeroed }, options| -> Result<Span> {
            let Some(block) = pool.allocate(size, options)? else { return Ok(Span::EMPTY) };
            let span = block.span();
            holdings.memory.push(Box::new(if zeroed { block.zeroed() } else { block }));
            Ok(span)
        };
        layout.noncontiguous =
            shares.is_some_and(|shares| shares.iter().all(|share| share.noncontiguous != 0));
        let (memory, size) = match plan.backing {
            Backing::Given(memory, keep) => {
                holdings.memory.push(keep);
                (memory, memory.len)
            }
            Backing::Allocated(wanted) => (allocate(wanted, layout.allocation)?, wanted.size),
            Backing::Shared(wanted) if layout.noncontiguous => {
                (allocate(wanted, layout.allocation)?, wanted.size)
            }
            Backing::Shared(wanted) => {
                let shares = shares.unwrap_or_default().iter();
                let total =
                    shares.clone().fold(0usize, |total, share| total.saturating_add(share.size));
                let alignment = shares.fold(1, |alignment, share| share.alignment.max(alignment));
                let all = Allocation { size: if team.rank == 0 { total } else { 0 }, ..wanted };
                (allocate(all, AllocOptions { alignment, ..layout.allocation })?, wanted.size)
            }
            Backing::Dynamic => (Span::EMPTY, 0),
        };
        let end = memory.start.addr().checked_add(memory.len);
        ensure!(
            end.is_some_and(|end| end <= isize::MAX as usize),
            Size,
            "{size} bytes exceed the address space"
        );
        let mut for_neighbours = |size| -> Result<_> {
            let block = pool.allocate(size, AllocOptions::default())?;
            let block = Arc::new(block.expect("it is not empty").zeroed());
            holdings.memory.push(Box::new(block.clone()));
            Ok(block)
        };
        let control = for_neighbours(Control::size(team.group.size()))?;
        let is_listed = flavor == Flavor::Dynamic && engine.borrowed.has_neighbours();
        let listing = is_listed.then(|| for_neighbours(Listing::SIZE).map(Listing)).transpose()?;

        let mut descriptor = Descriptor {
            flavor,
            size: size as u64,
            disp_unit: plan.disp_unit as u64,
            address: memory.start.addr() as u64,
            memory: match &listing {
                Some(listing) => Some(listing.0.placement()),
                None => pool.locate(memory).filter(|_| memory.len > 0),
            },
            control: Some(control.placement()),
            keys: Vec::new(),
            is_read_only: false,
            nic_atomics: layout.nic_atomics && matches!(flavor, Flavor::Create | Flavor::Allocate),
        };
        let exposed = if flavor == Flavor::Dynamic {
            Exposed::Dynamic(Attached::default())
        } else {
            Exposed::Fixed(memory)
        };
        // SAFETY: the caller's promise, and the holdings keep the memory while it is registered or
        // served.
        let unregistered = unsafe {
            let control = ControlRef::new(control.span()).expect("blocks are aligned");
            let registered = register(team, memory, &mut descriptor, &mut holdings);
            let mut state = engine.lock();
            let unregistered = registered.clone().err();
            let registered = if engine.is_forced { registered } else { Ok(()) };
            if let Err(error) = registered.and(state.protocol.peers.check_serves(engine.me())) {
                state.deregister(&mut holdings);
                drop(state);
                return Err(error);
            }
            let mut target =
                target::Target::new(team.context, exposed, control, engine.updater.clone());
            target.lease = ReadLease::of(team.context, &team.group, team.rank);
            target.keys.clone_from(&descriptor.keys);
            state.protocol.open_window(
                team.context,
                team.group.clone(),
                Served { target, holdings },
            );
            state.protocol.windows.set_timeout(team.context, promises.timeout);
            unregistered
        };
        Ok(Self { descriptor, memory, control, listing, layout, promises, unregistered })
    }
}

/// Registers `memory` with each transport over which a member will reach it. After an
/// error it can still be reached by messages.
///
/// # Safety
///
/// `holdings` keeps the memory.
unsafe fn register(
    team: &Team,
    memory: Span,
    descriptor: &mut Descriptor,
    holdings: &mut Holdings,
) -> Result<()> {
    let (engine, members) = (team.engine(), team.group.peers());
    // A member that is gone fails the exchange in any case.
    descriptor.nic_atomics = descriptor.nic_atomics
        && members.iter().all(|&peer| engine.routes().has_verbs(peer))
        && unreported(|| engine.meet_all(&team.group)).is_ok()
        && members.iter().all(|&peer| {
            (engine.lock().lanes.lane(TransportKind::Rdma, peer))
                .is_some_and(|lane| lane.capabilities.atomics)
        });
    if memory.len == 0 || descriptor.flavor == Flavor::Shared {
        return Ok(());
    }
    let mut outcome = Ok(());
    for kind in [TransportKind::Shm, TransportKind::Rdma, TransportKind::Tcp] {
        let is_routed = members.iter().any(|&peer| engine.routes().transport(peer) == Some(kind));
        let is_needed = match kind {
            TransportKind::Shm => is_routed && descriptor.memory.is_none(),
            TransportKind::Rdma => is_routed || descriptor.nic_atomics,
            _ => is_routed,
        };
        if !is_needed {
            continue;
        }
        // SAFETY: the caller's promise.
        match unsafe { engine.expose(kind, memory) } {
            Ok((region, access)) => {
                descriptor.is_read_only |= access == Access::RemoteRead;
                descriptor.nic_atomics &= !descriptor.is_read_only;
                holdings.regions.push((kind, region.id));
                descriptor.keys.push((kind, region.key));
            }
            Err(cause) => {
                descriptor.nic_atomics = false;
                outcome = Err(cause);
            }
        }
    }
    outcome
}

fn gather_shares(team: &Team, plan: &Result<(Layout, Plan<'_>)>) -> Result<Vec<Share>> {
    let (routes, members) = (team.engine().routes(), team.group.peers());
    if let Some(far) = members.iter().find(|&&peer| routes.host(peer) != routes.host(members[0])) {
        return Err(error!(
            RmaShared,
            "{} and {far} are on different hosts, so cannot share memory", members[0]
        ));
    }
    let mine = match plan {
        Ok((layout, Plan { backing: Backing::Shared(wanted), .. })) => Share {
            size: wanted.size,
            alignment: layout.allocation.alignment,
            noncontiguous: layout.noncontiguous.into(),
        },
        _ => Share::default(),
    };
    let mut shares = vec![Share::default(); members.len()];
    team.all_gather(bytes_of(&mine), cast_slice_mut(&mut shares))?;
    Ok(shares)
}

fn check_descriptors(
    team: &Team,
    flavor: Flavor,
    descriptors: RunLength<Descriptor>,
) -> Result<RunLength<Descriptor>> {
    ensure!(
        descriptors.len() == team.group.size(),
        Other,
        "the coordinator answered for another number of ranks"
    );
    let needs_all = flavor == Flavor::Shared || descriptors.find(|it| !it.nic_atomics).is_none();
    for (ranks, theirs) in descriptors.runs() {
        let peer = team.group.peers()[ranks.start];
        ensure!(
            theirs.flavor == flavor,
            RmaFlavor,
            "{peer} makes the window as {:?}, not as {flavor:?}",
            theirs.flavor
        );
        ensure!(
            theirs.size <= isize::MAX as u64,
            Size,
            "{peer} describes a window larger than memory"
        );
        ensure!(
            !(theirs.is_outline() && (needs_all || ranks.contains(&team.rank))),
            Other,
            "the coordinator has said too little of {peer}"
        );
    }
    Ok(descriptors)
}

/// Undoes [`Part::prepare`], if it succeeded.
fn withdraw(team: &Team, why: ErrorClass) {
    let mut state = team.engine().lock();
    if why == ErrorClass::ProcAborted {
        let _is_being_told = state.protocol.peers.check_all_serve(&team.group);
    }
    let Some(mut holdings) = state.protocol.close_window(team.context) else { return };
    state.deregister(&mut holdings);
    drop(state);
    // A coordinator that was lost may have answered some ranks first, and they may map this memory.
    if why == ErrorClass::Other {
        std::mem::forget(holdings);
    }
}
