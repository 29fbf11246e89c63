//! Many ranks in one process, on a simulated network and a virtual clock.
//!
//! Each rank is the real engine on a thread of its own, but only one thread runs at a time. A seed
//! decides which, how long each packet takes, how much a link holds, and when one breaks or a rank is lost. So a run
//! that fails does so again in exactly the same way.

mod coordinator;
mod fabric;
mod network;
mod transport;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use farwin_core::Member;
use farwin_core::communicator::Communicator;
use farwin_engine::memory::Pool;
use farwin_engine::network::{Introduction, Network, Rail};
use farwin_engine::protocol::lookups::{Lookups, fingers};
use farwin_engine::time::{Patience, VirtualClock};
use farwin_engine::transport::{Transport, TransportKind};
use farwin_engine::{Engine, Parts, Peer, Route, Routes, RunLength};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use self::coordinator::{Coordinator, Line};
use self::transport::Simulated;
use self::world::{Clock, World};

/// A larger job needs the simulator to be sparing with what its one process has.
const LARGEST_ORDINARY: usize = 64;
/// That of a rank with shared memory, one port and one interface.
const ADDRESS_BYTES: usize = 120;

/// What is simulated.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// It decides everything else.
    pub seed: u64,
    /// How many there are, each on a host of its own.
    pub ranks: usize,
    /// A rank whose host vanishes, and when.
    pub loss: Option<(usize, Duration)>,
    /// Whether links are reset, cut and held up, and come back.
    pub breaks_links: bool,
}

/// One rank of a simulation.
pub struct Rank {
    /// Every rank.
    pub world: Communicator,
    clock: Arc<Clock>,
}

/// What a simulation has come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trace {
    /// A hash of every event and turn, with its time.
    pub digest: u64,
    /// The virtual time at the end.
    pub elapsed: Duration,
    /// How many faults the links have had.
    pub faults: u32,
    /// How many packets there have been, those to and from the coordinator included.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The most links that any rank has ever had, on all rails together.
    pub most_links: usize,
}

impl Scenario {
    /// Runs `program` on each rank, which then finishes. It panics if a rank does, or if the job hangs.
    pub fn run(self, program: impl Fn(&Rank) + Send + Sync + 'static) -> Trace {
        self.run_within(program, |life| life())
    }

    /// As [`run`](Self::run). `around` is given the whole life of each rank to call, on that rank's thread.
    pub fn run_within(
        self,
        program: impl Fn(&Rank) + Send + Sync + 'static,
        around: impl Fn(&dyn Fn()) + Send + Sync + 'static,
    ) -> Trace {
        let (world, calls) = (World::new(self), Arc::new((program, around)));
        // Half of the seeds treat every window as a large one.
        let coordinator = Coordinator::new([1, 64][(self.seed / 2 % 2) as usize]);
        if self.ranks > LARGEST_ORDINARY {
            widen_futex_table(self.ranks);
        }
        // A pool looks through the process's descriptors as it grows, and has one itself.
        let shared_pool = (self.ranks > LARGEST_ORDINARY).then(Arc::<Pool>::default);
        // Handing the turn over is many times cheaper on one processor.
        let mut processor = CpuSet::new();
        processor.set(sched_getcpu());
        let start = |me| {
            let (world, coordinator, calls) = (world.clone(), coordinator.clone(), calls.clone());
            let pool = shared_pool.clone().unwrap_or_default();
            std::thread::spawn(move || {
                let _ = sched_setaffinity(None, &processor);
                world.await_turn(me);
                let played = catch_unwind(AssertUnwindSafe(|| {
                    let (program, around) = &*calls;
                    around(&|| self.play(me, &world, (coordinator.clone(), pool.clone()), program))
                }));
                world.end(me, played.is_ok());
            })
        };
        let threads = Vec::from_iter((0..self.ranks as u32).map(Peer).map(start));
        // After a failure the other threads never get another turn.
        let trace = world.run().unwrap_or_else(|failure| panic!("{self:?}: {failure}"));
        threads.into_iter().for_each(|thread| thread.join().expect("its panics are caught"));
        trace
    }

    fn play(
        self,
        me: Peer,
        world: &Arc<World>,
        (coordinator, pool): (Arc<Coordinator>, Arc<Pool>),
        program: &dyn Fn(&Rank),
    ) {
        let (mut network, clock) =
            (network(world, me, self.ranks), Arc::new(Clock::new(world, me)));
        // Half of the seeds treat every job as a large one.
        let is_large = self.ranks > LARGEST_ORDINARY || self.seed / 4 % 2 == 1;
        let mut lookups = None;
        if is_large {
            let (with_few, of_the_rest) = with_few_addresses(network, world, me, self.ranks);
            (network, lookups) = (with_few, Some(of_the_rest));
        }
        let kind = world.lock().network.fabric.rails[0].kind;
        let route = |peer| Route {
            transport: (peer != me).then_some(kind),
            device: None,
            reason: "it is simulated".into(),
            host: peer,
            has_verbs: kind == TransportKind::Rdma,
        };
        let mut routes = Routes::default();
        for ranks in around(me, self.ranks) {
            routes.extend(route(Peer(ranks.start)), ranks.map(Peer));
        }
        let line = Arc::new(Line::new(coordinator, clock.clone()));
        let engine = Engine::start(Parts {
            me,
            routes,
            transports: vec![Box::new(network)],
            lookups,
            address: Vec::new(),
            workers: None,
            pool,
            directory: Some(line.clone()),
            neighbours: None,
            patience: Patience::WhileHostAnswers,
            is_forced: true,
            is_crowded: true,
            clock: Some(clock.clone()),
        });
        let engine = engine.expect("the engine starts");
        engine.note_serialised();
        line.serve_with(&engine);
        program(&Rank { world: Communicator::world(&Member::new(engine.clone())), clock });
        line.note_finished();
        engine.finish();
        engine.abandon();
    }
}

impl Rank {
    /// The virtual time since the start.
    pub fn elapsed(&self) -> Duration {
        self.clock.world.lock().now
    }

    /// Whether its host has vanished, so that all its calls fail.
    pub fn is_lost(&self) -> bool {
        !self.clock.world.lock().network.is_up(self.clock.me)
    }

    /// Does nothing for a while, as a process that is stopped. Its device still works.
    pub fn pause(&self, time: Duration) {
        let until = self.clock.now() + time;
        self.clock.world.sleep(self.clock.me, until, false);
    }
}

/// The two ends of a simulated link, for one thread to drive, and a call that lets time pass.
pub fn linked_pair(seed: u64) -> ([Box<dyn Transport>; 2], impl Fn()) {
    let world = World::new(Scenario { seed, ranks: 2, loss: None, breaks_links: false });
    ([0, 1].map(|me| Box::new(network(&world, Peer(me), 2)) as _), move || world.step())
}

/// Since 6.17, Linux sizes a process's table of sleepers by its processors, and each wake searches a bucket.
fn widen_futex_table(threads: usize) {
    const PR_FUTEX_HASH: libc::c_int = 78;
    const SET_SLOTS: usize = 1;
    // SAFETY: it takes only numbers. An older kernel refuses it, and has no need.
    unsafe { libc::prctl(PR_FUTEX_HASH, SET_SLOTS, threads.next_power_of_two(), 0usize, 0usize) };
}

/// The ranks before `me`, itself, and those after it. All in each are reached alike.
fn around(me: Peer, ranks: usize) -> [Range<u32>; 3] {
    [0..me.0, me.0..me.0 + 1, me.0 + 1..ranks as u32]
}

fn network(world: &Arc<World>, me: Peer, ranks: usize) -> Network {
    let mut plans = RunLength::default();
    for ranks in around(me, ranks) {
        plans.push(world.lock().network.fabric.plan(me, Peer(ranks.start)), ranks.len());
    }
    let count = world.lock().network.fabric.rails.len();
    let rail = |slot| Rail { transport: Box::new(Simulated::new(world, me, slot)), slot };
    Network::new(me, (0..count).map(rail).collect(), plans, |_, _, _| {})
}

/// Leaves `network` with only the addresses that a rank of a large job starts with.
fn with_few_addresses(
    network: Network,
    world: &Arc<World>,
    me: Peer,
    ranks: usize,
) -> (Network, Lookups) {
    let address = |peer: Peer| peer.0.to_le_bytes().repeat(ADDRESS_BYTES / 4);
    let shared = world.clone();
    let mut network = network.with_planner(Box::new(move |peer, found| {
        assert_eq!(found, address(peer));
        let network = &mut shared.lock().network;
        network.note_met(me, peer);
        Ok(Introduction { plan: network.fabric.plan(me, peer), addresses: Vec::new() })
    }));
    let known =
        Vec::from_iter(fingers(me, ranks).into_iter().chain([me]).map(|it| (it, address(it))));
    known.iter().for_each(|(peer, address)| network.meet(*peer, address).expect("it is planned"));
    world.lock().network.count(2, known.len() * ADDRESS_BYTES);
    (network, Lookups::new(me, ranks, known))
}
