//! One rank's engine: its transports and protocol under one lock, and the threads that drive them.

mod abort;
mod addresses;
mod detector;
mod ending;
mod flush;
mod halting;
mod heartbeat;
mod lock_order;
mod locked;
mod notifications;
mod progress;
mod request;
mod result_cell;
mod schedule;
mod standby;
mod submit;
#[cfg(test)]
mod tests;
mod timeout;
mod visits;
mod watch;
mod workers;
mod yielding;

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock, Weak};
use std::thread::{JoinHandle, Thread};
use std::time::{Duration, Instant};

pub use detector::Evidence;
pub use flush::Flushing;
pub use halting::overdue;
pub use lock_order::LockOrder;
pub use locked::{Locked, State};
use parking_lot::{Condvar, Mutex};
pub use progress::SLEEPLESS_POLLS;
pub use request::{Request, Status};
use rustix::event::{EventfdFlags, eventfd};
pub use schedule::Promise;
pub use visits::{Admitted, Entrant};
pub use watch::{Bound, Watch, Watcher};
pub use workers::{InUse, Locker, WorkerPlan};

use self::detector::Detector;
use self::progress::Drivers;
use self::workers::{Parent, Workers};
use crate::control::{Liveness, Seat, Updater};
use crate::directory::{Directory, Neighbours};
use crate::lanes::{Lanes, Visits};
use crate::memory::{Borrowed, Pool, Registrar};
use crate::peers::PeerTable;
use crate::protocol::Protocol;
use crate::protocol::lookups::Lookups;
use crate::time::{LONGEST, Patience, VirtualClock};
use crate::transport::{Access, Pinner, Region, Span, Transport, TransportKind};
use crate::wait::{Call, Meeting, Subject, Wait, Waits};
use crate::{Context, Error, ErrorClass, Group, Peer, Result, Route, Routes, ensure, error};

/// Under this name the ranks agree that the job is over.
const JOB: Context = Context { communicator: u64::MAX, lane: 0 };
/// How long a rank that is leaving waits for its last messages to get out. A peer that misses
/// them finds the rank gone, which tells it the same.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// What an engine is made of.
pub struct Parts {
    /// This rank.
    pub me: Peer,
    /// One for each rank of the job.
    pub routes: Routes,
    /// One for each kind that the routes name.
    pub transports: Vec<Box<dyn Transport>>,
    /// A rank of a small job has none.
    pub lookups: Option<Lookups>,
    /// What others need to [meet](Transport::meet) the transports.
    pub address: Vec<u8>,
    /// Without one, all threads share this engine.
    pub workers: Option<WorkerPlan>,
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
    /// Whether the machine has more ranks than cores. The ranks of a host agree on it.
    pub is_crowded: bool,
    /// A simulated rank has one, and no background thread.
    pub clock: Option<Arc<dyn VirtualClock>>,
}

impl Parts {
    /// Those of a process that is in no job.
    pub(crate) fn alone(patience: Patience) -> Self {
        let (me, reason) = (Peer(0), "it is this process".into());
        let route = Route { transport: None, device: None, reason, host: me, has_verbs: false };
        Self {
            me,
            routes: Routes::from_iter([route]),
            transports: Vec::new(),
            lookups: None,
            address: Vec::new(),
            workers: None,
            pool: Arc::default(),
            directory: None,
            neighbours: None,
            patience,
            is_forced: false,
            is_crowded: std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1),
            clock: None,
        }
    }
}

/// A rank's part in a job. It runs until [`abandon`](Self::abandon).
pub struct Engine {
    state: Mutex<State>,
    progressed: Condvar,
    unparked: Condvar,
    /// Changes whenever one of the program's threads starts or stops driving.
    visits: AtomicU64,
    /// Whether a future waits, so that the background thread is to take over at once.
    is_summoned: AtomicBool,
    /// Whether a send that has ended may still be held back to be batched. It changes under the lock.
    holds_sends: AtomicBool,
    /// Changes whenever a burst of sends ends. A change that is lost only lengthens one.
    burst: AtomicU32,
    /// Wakes the thread that sleeps on the transports' descriptors. A simulated rank has none of either.
    waker: Option<OwnedFd>,
    event_fds: Vec<OwnedFd>,
    background: OnceLock<Thread>,
    joinable: Mutex<Option<JoinHandle<()>>>,
    clock: Option<Arc<dyn VirtualClock>>,
    /// That of the RDMA device.
    pinner: Option<Arc<dyn Pinner>>,
    workers: Workers,
    /// Only a worker has one.
    parent: Option<Parent>,
    address: Vec<u8>,
    me: Peer,
    routes: Routes,
    everyone: Group,
    pool: Arc<Pool>,
    unregistered_warning: Once,
    /// Whether the program has promised never to make two calls at once.
    is_serialised: AtomicBool,
    /// Whether shared memory is its only transport.
    has_only_rings: bool,
    pub is_forced: bool,
    pub is_crowded: bool,
    pub seat: Option<Seat>,
    pub updater: Updater,
    pub borrowed: Borrowed,
    pub directory: Option<Arc<dyn Directory>>,
    pub lock_order: Arc<LockOrder>,
}

impl Engine {
    /// Starts the engine, and its background thread unless nobody can ever reach it.
    pub fn start(parts: Parts) -> Result<Arc<Self>> {
        let may_be_visited = parts.directory.is_some() && parts.clock.is_none();
        Self::start_with(parts, may_be_visited, None)
    }

    /// Starts an engine that belongs to no job, for the named windows that a process owns and opens.
    pub fn start_for_visits(patience: Patience, is_forced: bool) -> Result<Arc<Self>> {
        Self::start_with(Parts { is_forced, ..Parts::alone(patience) }, true, None)
    }

    fn start_with(parts: Parts, has_visits: bool, parent: Option<Parent>) -> Result<Arc<Self>> {
        let Parts {
            me,
            routes,
            transports,
            lookups,
            address,
            workers,
            pool,
            directory,
            neighbours,
            patience,
            is_forced,
            is_crowded,
            clock,
        } = parts;
        let failed =
            |cause: std::io::Error| error!(Other, "cannot start the progress engine: {cause}");
        let visits = Visits::new(routes.ranks(), has_visits).map_err(failed)?;
        let event_fds = transports.iter().flat_map(|transport| transport.event_fds());
        let event_fds = event_fds.chain(visits.event_fd()).filter(|_| clock.is_none());
        let event_fds = event_fds.map(|event_fd| event_fd.try_clone_to_owned());
        let event_fds = event_fds.collect::<Result<Vec<_>, _>>().map_err(failed)?;
        let waker =
            clock.is_none().then(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK));
        let waker = waker.transpose().map_err(|e| failed(e.into()))?;

        let everyone = Group::from_iter((0..routes.ranks() as u32).map(Peer));
        let is_here = |&peer: &Peer| routes.host(peer) == routes.host(me);
        let peers = PeerTable::new(me, everyone.peers().iter().map(is_here));
        let seat = peers.seat(me);
        let mut protocol = Protocol::new(peers);
        protocol.lookups = lookups.map(Box::new);
        parent.iter().for_each(|parent| parent.share_with(&mut protocol));
        protocol.releases.open(JOB, everyone.clone());
        let pinner = transports.iter().find_map(|transport| transport.pinner());
        let now = clock.as_ref().map_or_else(Instant::now, |clock| clock.now());
        let has_only_rings = transports.iter().all(|it| it.kind() == TransportKind::Shm);
        let lanes = Lanes::new(transports, visits, routes.transports());
        let engine = Arc::new(Self {
            state: Mutex::new(State {
                lanes,
                protocol,
                waits: Waits::default(),
                schedules: 0,
                last_access: Default::default(),
                drivers: Drivers::default(),
                detector: Detector::new(patience, now),
            }),
            progressed: Condvar::new(),
            unparked: Condvar::new(),
            visits: AtomicU64::new(0),
            is_summoned: AtomicBool::new(false),
            holds_sends: AtomicBool::new(false),
            burst: AtomicU32::new(0),
            waker,
            event_fds,
            background: OnceLock::new(),
            joinable: Mutex::new(None),
            lock_order: if clock.is_some() { Arc::default() } else { LockOrder::of_this_process() },
            clock,
            pinner,
            workers: Workers::new(workers),
            parent,
            address,
            me,
            updater: Updater {
                me,
                liveness: Liveness::new(routes.ranks()),
                neighbours: neighbours.clone(),
                directory: directory.clone().filter(|_| patience == Patience::WhileHostAnswers),
                // An owner answers no heartbeat while it waits for a guard.
                patience: patience.timeout().map(|timeout| timeout / 2),
            },
            routes,
            everyone,
            pool,
            is_forced,
            unregistered_warning: Once::new(),
            is_serialised: AtomicBool::new(false),
            has_only_rings,
            is_crowded,
            seat,
            borrowed: Borrowed::new(neighbours),
            directory,
        });
        engine.pool.register_with(Arc::downgrade(&engine) as Weak<dyn Registrar>);
        if !engine.event_fds.is_empty() {
            let driven = engine.clone();
            let thread = crate::thread::spawn("farwin-progress", move || {
                driven.parent.iter().for_each(Parent::unpin_thread);
                driven.run_in_background()
            });
            let thread = thread.map_err(failed)?;
            engine.background.get_or_init(|| thread.thread().clone());
            *engine.joinable.lock() = Some(thread);
        }
        Ok(engine)
    }

    /// This rank.
    #[inline]
    pub fn me(&self) -> Peer {
        self.me
    }

    /// The route to each rank of the job.
    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    /// How this rank reaches `peer` now, and whether that is a detour from its [route](Self::routes).
    pub fn current_route(&self, peer: Peer) -> (Route, bool) {
        let (mut chosen, mut detour) = (self.routes.to(peer), None);
        if let Some(transport) = self.lock().lanes.routed(peer) {
            chosen.device = transport.device(peer).or(chosen.device);
            detour = transport.detour(peer);
        }
        let is_detour = detour.is_some();
        (chosen.after(detour), is_detour)
    }

    /// This rank's memory.
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Every rank of the job.
    pub fn everyone(&self) -> Group {
        self.everyone.clone()
    }

    /// The program promises never to make two calls at once.
    pub fn note_serialised(&self) {
        self.is_serialised.store(true, Relaxed);
        self.workers.note_serialised();
    }

    #[inline]
    pub fn is_serialised(&self) -> bool {
        self.is_serialised.load(Relaxed)
    }

    /// Fails if no member of `group` can do any more what a blocked call waits for from any of them.
    #[inline]
    pub fn check_any_runs(&self, peers: &mut PeerTable, group: &Group) -> Result<()> {
        peers.check_all_serve(group)?;
        let may_do_it_itself = |peers: &PeerTable| {
            group.rank_of(self.me).is_some()
                && (peers.outbox.bytes_for(self.me) > 0
                    || !self.is_serialised() && crate::thread::has_others())
        };
        ensure!(
            peers.has_other_running(group) || may_do_it_itself(peers),
            ProcAborted,
            "every other rank has finished without making the matching call"
        );
        Ok(())
    }

    /// The same for a message, which may be this rank's own and still wait for credit.
    #[inline]
    pub fn check_any_sends(&self, state: &mut State, group: &Group) -> Result<()> {
        let Protocol { peers, mailbox, .. } = &mut state.protocol;
        match mailbox.has_unsent(self.me) && group.rank_of(self.me).is_some() {
            true => peers.check_all_serve(group),
            false => self.check_any_runs(peers, group),
        }
    }

    /// Ends this rank's part in the job: serves its windows until every other rank has finished
    /// or is gone. [`abandon`](Self::abandon) then stops the engine.
    pub fn finish(&self) {
        let _call = Call::new("finalize", Subject::Job).meeting(Meeting::Finish).enter();
        self.finish_workers();
        let mut state = self.lock();
        // A peer that heard of the end first would take what is still to come for never sent.
        let _ = self.wait(&mut state, |State { protocol, schedules, .. }| {
            match protocol.mailbox.first_busy() {
                Some(peer) => protocol.peers.check_serves(peer).map(|()| None).or(Ok(None)),
                None => Ok((*schedules == 0).then_some(())),
            }
        });
        state.protocol.finish();
        let _ = self.wait(&mut state, |State { protocol, .. }| {
            // A rank whose adapter has failed has lost itself, and no leader tells it anything.
            let is_lost = protocol.peers.is_gone(protocol.peers.me);
            Ok((is_lost || !protocol.releases.is_open(JOB)).then_some(()))
        });
        self.say_last_words(&mut state);
        drop(state);
        self.give_back_reclaimed();
    }

    fn say_last_words(&self, state: &mut Locked<'_>) {
        let deadline = self.after(LAST_WORDS);
        while self.now() < deadline {
            self.drive(state);
            if state.is_drained() {
                break;
            }
            state.unlocked(|| self.yield_now());
        }
    }

    /// Stops at once. Peers find this rank gone, and its own calls fail.
    pub fn abandon(&self) {
        self.workers.close().for_each(|worker| worker.abandon());
        self.stop_background();
        let mut state = self.lock();
        state.lanes.shut_down();
        state.protocol.leave(&error!(Other, "this rank has left the job"));
        state.protocol.completions.wake_all();
        let holdings = state.protocol.close_all();
        self.wake_sleepers(&mut state);
        drop(state);
        // Neighbours may still be writing to these windows, so their memory is never reused.
        if self.borrowed.has_neighbours() {
            std::mem::forget(holdings);
        }
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        Locked(self.state.lock())
    }

    pub fn now(&self) -> Instant {
        self.clock.as_ref().map_or_else(Instant::now, |clock| clock.now())
    }

    pub fn after(&self, time: Duration) -> Instant {
        self.now() + time.min(LONGEST)
    }

    /// The record of this thread's wait, which begins now if it had none.
    pub fn current_wait<'a>(&self, state: &'a mut State) -> &'a mut Wait {
        state.waits.current(self.now())
    }

    /// Records that this thread waits for `members` while it is in `call`.
    pub fn await_coordinator<T>(&self, members: &Group, call: impl FnOnce() -> T) -> T {
        self.await_asked_lock();
        let mut state = self.lock();
        self.current_wait(&mut state).members = Some(members.clone());
        let protocol = &mut state.protocol;
        if protocol.mailbox.receipts.block(&mut protocol.peers) {
            self.push(&mut state);
        }
        let outcome = state.unlocked(call);
        state.protocol.mailbox.receipts.unblock();
        state.waits.end();
        outcome
    }

    /// Lets peers reach `memory` over a transport that this rank has. The caller must not have the
    /// lock, since a device pins every page first. Memory that a device finds to be read-only is
    /// exposed as that, and the access says so.
    ///
    /// # Safety
    ///
    /// As for [`Transport::register`].
    pub unsafe fn expose(&self, kind: TransportKind, memory: Span) -> Result<(Region, Access)> {
        let pin = |pinner: &Arc<dyn Pinner>| {
            // SAFETY: the caller's promise.
            let pin = |access| unsafe { pinner.pin(memory, access) }.map(|pinned| (pinned, access));
            pin(Access::Remote).or_else(|cause| match cause.class() {
                ErrorClass::Arg => pin(Access::RemoteRead),
                _ => Err(cause),
            })
        };
        let pinned =
            self.pinner.as_ref().filter(|_| kind == TransportKind::Rdma).map(pin).transpose()?;
        let mut state = self.lock();
        let transport = state.lanes.transport(kind);
        let transport = transport.ok_or_else(|| error!(Other, "this rank has left the job"))?;
        match pinned {
            Some((pinned, access)) => Ok((transport.adopt(pinned)?, access)),
            // SAFETY: the caller's promise.
            None => Ok((unsafe { transport.register(memory, Access::Remote) }?, Access::Remote)),
        }
    }

    pub fn give_back_reclaimed(&self) {
        let mut state = self.lock();
        let mut reclaimed = std::mem::take(&mut state.protocol.reclaimed);
        reclaimed.iter_mut().for_each(|holdings| state.deregister(holdings));
        drop(state);
    }

    /// Says, once in a job, that a window's memory could not be registered. Of the ranks that fail
    /// together, only the first speaks.
    pub fn warn_of_unregistered(&self, cause: &Error, is_first: bool) {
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
