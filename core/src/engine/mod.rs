//! One rank's engine: its transports and protocol under one lock, and the threads that drive them.

mod abort;
mod guests;
mod heartbeat;
mod links;
mod progress;
mod standby;
mod timeout;
mod vigil;

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{EventfdFlags, eventfd};

use guests::Guests;
pub use guests::{GUEST, OWNER};
pub(crate) use links::{Link, Links};
use progress::Drivers;
pub(crate) use progress::SLEEPLESS_POLLS;
pub(crate) use vigil::Evidence;
use vigil::Vigil;

use crate::control::{Fates, Seat, Updater};
use crate::directory::{Directory, Neighbours};
use crate::inspect::{Call, Meeting, Records, Subject};
use crate::memory::{Borrowed, Pool, Registrar};
use crate::protocol::{Holdings, Pass, Protocol, Roster};
use crate::time::Patience;
use crate::transport::{Access, RegionId, Span, Transport, TransportKind};
use crate::wire::Message;
use crate::{Context, Error, Group, Peer, Result, ensure, error};

/// Under this name the ranks agree that the job is over.
const JOB: Context = Context { communicator: u64::MAX, lane: 0 };
/// How long a rank that is leaving waits for its last messages to get out. A peer that misses
/// them finds the rank gone, which tells it the same.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// How this rank reaches one peer.
#[derive(Clone, Debug)]
pub struct Route {
    /// What carries its messages. The rank itself needs nothing.
    pub transport: Option<TransportKind>,
    /// The RDMA device and port, if verbs do.
    pub device: Option<Arc<str>>,
    /// Why that was chosen.
    pub reason: Arc<str>,
    /// The lowest rank on the peer's host.
    pub host: Peer,
    /// Whether verbs can reach it, whatever carries its messages.
    pub has_verbs: bool,
}

/// What an engine is made of.
pub struct Parts {
    /// This rank.
    pub me: Peer,
    /// One for each rank of the job.
    pub routes: Vec<Route>,
    /// One for each kind that the routes name.
    pub transports: Vec<Box<dyn Transport>>,
    /// This rank's memory.
    pub pool: Arc<Pool>,
    /// A job of one rank has none.
    pub directory: Option<Arc<dyn Directory>>,
    /// A rank that is alone on its host has none.
    pub neighbours: Option<Arc<dyn Neighbours>>,
    /// How long a silent peer is waited for.
    pub patience: Patience,
    /// Whether the transport was forced, so that doing without its one-sided path is an error.
    pub is_forced: bool,
    /// Whether the machine has more ranks than cores.
    pub is_crowded: bool,
}

/// A rank's part in a job. It runs until [`abandon`](Self::abandon).
pub struct Engine {
    state: Mutex<State>,
    progressed: Condvar,
    unparked: Condvar,
    /// Changes whenever one of the program's threads starts or stops driving.
    visits: AtomicU64,
    /// Wakes the thread that watches the doorbells.
    bell: OwnedFd,
    doorbells: Vec<OwnedFd>,
    background: Mutex<Option<JoinHandle<()>>>,
    me: Peer,
    routes: Vec<Route>,
    pool: Arc<Pool>,
    unregistered_warning: Once,
    /// Whether the program has promised never to make two calls at once.
    is_serialised: AtomicBool,
    pub(crate) is_forced: bool,
    pub(crate) is_crowded: bool,
    pub(crate) seat: Option<Seat>,
    pub(crate) updater: Updater,
    pub(crate) borrowed: Borrowed,
    pub(crate) directory: Option<Arc<dyn Directory>>,
    pub(crate) communicators_made: AtomicU64,
}

/// Never drop a pool block under this lock: the pool may need it to unpin a chunk.
pub(crate) struct State {
    pub links: Links,
    pub protocol: Protocol,
    pub records: Records,
    drivers: Drivers,
    vigil: Vigil,
}

pub(crate) type Locked<'a> = MutexGuard<'a, State>;

impl Engine {
    /// Starts the engine, and its background thread unless nobody can ever reach it.
    pub fn start(parts: Parts) -> Result<Arc<Self>> {
        let Parts {
            me,
            routes,
            transports,
            pool,
            directory,
            neighbours,
            patience,
            is_forced,
            is_crowded,
        } = parts;
        let failed =
            |cause: std::io::Error| error!(Other, "cannot start the progress engine: {cause}");
        let guests = Guests::new(routes.len()).map_err(failed)?;
        let doorbells = transports.iter().map(|transport| transport.doorbell());
        let doorbells = doorbells.chain(directory.as_ref().map(|_| guests.doorbell()));
        let doorbells = doorbells.map(|doorbell| doorbell.try_clone_to_owned());
        let doorbells = doorbells.collect::<Result<Vec<_>, _>>().map_err(failed)?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|e| failed(e.into()))?;

        let roster =
            Roster::new(me, routes.iter().map(|route| route.host == routes[me.index()].host));
        let seat = roster.seat(me);
        let mut protocol = Protocol::new(roster);
        protocol.releases.open(JOB, (0..routes.len() as u32).map(Peer).collect());
        let links = Links::new(transports, guests, routes.iter().map(|route| route.transport));
        let engine = Arc::new(Self {
            state: Mutex::new(State {
                links,
                protocol,
                records: Records::default(),
                drivers: Drivers::default(),
                vigil: Vigil::new(patience),
            }),
            progressed: Condvar::new(),
            unparked: Condvar::new(),
            visits: AtomicU64::new(0),
            bell,
            doorbells,
            background: Mutex::new(None),
            me,
            updater: Updater {
                me,
                fates: Fates::new(routes.len()),
                neighbours: neighbours.clone(),
                directory: directory.clone().filter(|_| patience == Patience::WhileHostAnswers),
                // An owner answers no probe while it waits for a guard.
                patience: patience.timeout().map(|timeout| timeout / 2),
            },
            routes,
            pool,
            is_forced,
            unregistered_warning: Once::new(),
            is_serialised: AtomicBool::new(false),
            is_crowded,
            seat,
            borrowed: Borrowed::new(neighbours),
            directory,
            communicators_made: AtomicU64::new(0),
        });
        engine.pool.register_with(Arc::downgrade(&engine) as Weak<dyn Registrar>);
        if !engine.doorbells.is_empty() {
            let driven = engine.clone();
            let thread =
                crate::thread::spawn("farwin-progress", move || driven.run_in_background());
            *engine.background.lock() = Some(thread.map_err(failed)?);
        }
        Ok(engine)
    }

    /// This rank.
    #[inline]
    pub fn me(&self) -> Peer {
        self.me
    }

    /// The route to each rank of the job.
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// This rank's memory.
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Every rank of the job.
    pub fn everyone(&self) -> Group {
        (0..self.routes.len() as u32).map(Peer).collect()
    }

    /// The program promises never to make two calls at once.
    pub fn note_serialised(&self) {
        self.is_serialised.store(true, Relaxed);
    }

    pub(crate) fn is_serialised(&self) -> bool {
        self.is_serialised.load(Relaxed)
    }

    /// Fails if no member of `group` can do any more what a blocked call waits for from any of them.
    #[inline]
    pub(crate) fn check_any_runs(&self, roster: &mut Roster, group: &Group) -> Result<()> {
        roster.check_all_serve(group)?;
        let may_do_it_itself = |roster: &Roster| {
            group.rank_of(self.me).is_some()
                && (roster.outbox.bytes_for(self.me) > 0
                    || !self.is_serialised() && crate::thread::has_others())
        };
        ensure!(
            roster.has_other_running(group) || may_do_it_itself(roster),
            ProcAborted,
            "every other rank has finished without making the matching call"
        );
        Ok(())
    }

    /// Starts to serve a guest, and gives the number by which the protocol knows it.
    pub(crate) fn admit(&self, transport: Box<dyn Transport>, pass: Pass) -> Result<Peer> {
        let mut state = self.lock();
        state.protocol.roster.check_serves(self.me)?;
        let guest = state.links.guests.add(transport);
        let guest = guest.map_err(|cause| error!(NoMem, "cannot take another guest: {cause}"))?;
        state.protocol.roster.admit(guest, pass);
        self.ring(&mut state);
        Ok(guest)
    }

    pub(crate) fn dismiss(&self, guest: Peer) {
        let mut state = self.lock();
        self.cut_off(&mut state, guest, "its visit has ended", Evidence::Coordinator);
        state.links.guests.forget(guest);
    }

    /// Ends this rank's part in the job: serves its windows until every other rank has finished
    /// or is gone. [`abandon`](Self::abandon) then stops the engine.
    pub fn finish(&self) {
        let _call = Call::new("finalize", Subject::Job).meeting(Meeting::Finish).enter();
        let mut state = self.lock();
        let protocol = &mut state.protocol;
        protocol.roster.finish();
        protocol.releases.release_all(&mut protocol.roster);
        let _ = self
            .wait(&mut state, |state| Ok((!state.protocol.releases.is_open(JOB)).then_some(())));
        self.say_last_words(&mut state);
        drop(state);
        self.give_back_reclaimed();
    }

    fn say_last_words(&self, state: &mut Locked<'_>) {
        let deadline = Instant::now() + LAST_WORDS;
        while Instant::now() < deadline {
            self.drive(state);
            if state.protocol.roster.outbox.is_empty()
                && state.links.transports().all(Transport::is_drained)
            {
                break;
            }
            MutexGuard::unlocked(state, std::thread::yield_now);
        }
    }

    /// Stops at once. Peers find this rank gone, and its own calls fail.
    pub fn abandon(&self) {
        self.stop_background();
        let mut state = self.lock();
        state.links.shut_down();
        let why = error!(Other, "this rank has left the job");
        for &peer in self.everyone().peers() {
            state.protocol.roster.note_gone(peer, why.clone(), false);
        }
        let holdings = state.protocol.close_all();
        self.wake_sleepers(&mut state);
        drop(state);
        // Neighbours may still be writing to these windows, so their memory is never reused.
        if self.borrowed.has_neighbours() {
            std::mem::forget(holdings);
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_> {
        self.state.lock()
    }

    /// Blocks until `message` is on its way, though perhaps held back until the next push.
    #[inline]
    pub(crate) fn send(
        &self,
        state: &mut Locked<'_>,
        peer: Peer,
        message: Message<'_>,
    ) -> Result<()> {
        self.wait(state, |State { links, protocol, .. }| {
            Ok(links.try_send(&mut protocol.roster, peer, &message, 0, |_| {})?.then_some(()))
        })
    }

    /// Records that this thread waits for `members` while it is in `call`.
    pub(crate) fn await_coordinator<T>(&self, members: &Group, call: impl FnOnce() -> T) -> T {
        crate::window::await_asked_lock();
        let mut state = self.lock();
        state.records.waits.current().members = Some(members.clone());
        let protocol = &mut state.protocol;
        if protocol.mailbox.receipts.block(&mut protocol.roster) {
            self.push(&mut state);
        }
        let outcome = MutexGuard::unlocked(&mut state, call);
        state.protocol.mailbox.receipts.unblock();
        state.records.waits.end();
        outcome
    }

    /// Sends a message that nobody waits for, without blocking.
    #[cold]
    pub(crate) fn tell(&self, peer: Peer, message: Message<'_>) {
        let mut state = self.lock();
        state.protocol.roster.tell(peer, message);
        self.push(&mut state);
    }

    pub(crate) fn give_back_reclaimed(&self) {
        let mut state = self.lock();
        let mut reclaimed = std::mem::take(&mut state.protocol.reclaimed);
        reclaimed.iter_mut().for_each(|holdings| state.deregister(holdings));
        drop(state);
    }

    /// Says, once in a job, that a window's memory could not be registered. Of the ranks that fail
    /// together, only the first speaks.
    pub(crate) fn warn_of_unregistered(&self, cause: &Error, is_first: bool) {
        self.unregistered_warning.call_once(|| {
            if is_first {
                crate::complain(format_args!(
                    "{}: {cause}; such windows are reached by messages, which is slower",
                    self.me
                ));
            }
        });
    }
}

impl State {
    pub fn deregister(&mut self, holdings: &mut Holdings) {
        for (kind, region) in holdings.regions.drain(..) {
            if let Some(transport) = self.links.transport(kind) {
                transport.deregister(region);
            }
        }
    }
}

impl Registrar for Engine {
    unsafe fn pin(&self, memory: Span) -> Option<RegionId> {
        let mut state = self.lock();
        // SAFETY: the caller's promise.
        let region =
            unsafe { state.links.transport(TransportKind::Rdma)?.register(memory, Access::Local) };
        let region = region.inspect_err(
            |cause| tracing::info!(%cause, "pool memory will be copied, not used in place"),
        );
        Some(region.ok()?.id)
    }

    fn unpin(&self, region: RegionId) {
        if let Some(transport) = self.lock().links.transport(TransportKind::Rdma) {
            transport.deregister(region);
        }
    }
}
