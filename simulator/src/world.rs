//! Virtual time, and whose turn it is.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use farwin_engine::Peer;
use farwin_engine::time::VirtualClock;
use fastrand::Rng;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHasher;

use crate::fabric::Fabric;
use crate::network::Network;
use crate::{Scenario, Trace};

/// No workload takes this long, so one that does has hung.
const HUNG: Duration = Duration::from_secs(900);

pub struct World {
    state: Mutex<State>,
    /// One for each rank, and then one for the thread that waits for the end.
    turns: Vec<Condvar>,
    start: Instant,
}

pub struct State {
    pub now: Duration,
    pub network: Network,
    rng: Rng,
    /// The ranks that can run.
    ready: Vec<Peer>,
    /// The others that have not ended, by when they wake at the latest.
    alarms: BTreeSet<(Duration, Peer)>,
    /// That time, for each rank that its transport may wake sooner.
    listeners: Vec<Option<Duration>>,
    turn: Option<Peer>,
    outcome: Option<Result<(), String>>,
    digest: FxHasher,
}

/// One rank's view of the time.
pub struct Clock {
    pub world: Arc<World>,
    pub me: Peer,
}

impl World {
    pub fn new(Scenario { seed, ranks, loss, breaks_links }: Scenario) -> Arc<Self> {
        let mut rng = Rng::with_seed(seed);
        let state = State {
            now: Duration::ZERO,
            network: Network::new(rng.fork(), Fabric::new(&mut rng, breaks_links), ranks, loss),
            rng,
            ready: (0..ranks as u32).map(Peer).collect(),
            alarms: BTreeSet::new(),
            listeners: vec![None; ranks],
            turn: None,
            outcome: None,
            digest: FxHasher::default(),
        };
        let turns = (0..=ranks).map(|_| Condvar::new()).collect();
        Arc::new(Self { state: Mutex::new(state), turns, start: Instant::now() })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Gives the first turn, and waits for the last to end.
    pub fn run(&self) -> Result<Trace, String> {
        let mut state = self.lock();
        self.pass_turn(&mut state);
        self.turns[self.turns.len() - 1].wait_while(&mut state, |state| state.outcome.is_none());
        let trace = Trace {
            digest: state.digest.finish(),
            elapsed: state.now,
            faults: state.network.fabric.faults,
            messages: state.network.messages,
            bytes: state.network.bytes,
            most_links: state.network.most_links(),
        };
        state.outcome.take().unwrap_or(Ok(())).map(|()| trace)
    }

    pub fn await_turn(&self, me: Peer) {
        self.turns[me.index()].wait_while(&mut self.lock(), |state| state.turn != Some(me));
    }

    /// If it `listens`, it also wakes when its transport has work.
    pub fn sleep(&self, me: Peer, until: Instant, listens: bool) {
        let mut state = self.lock();
        let until = (until - self.start).max(state.now);
        if listens && state.network.has_work(me) {
            state.ready.push(me);
        } else {
            state.alarms.insert((until, me));
            state.listeners[me.index()] = listens.then_some(until);
        }
        self.pass_turn(&mut state);
        self.turns[me.index()].wait_while(&mut state, |state| state.turn != Some(me));
    }

    pub fn end(&self, me: Peer, has_succeeded: bool) {
        let mut state = self.lock();
        match has_succeeded {
            true => self.pass_turn(&mut state),
            false => self.stop(&mut state, Err(format!("{me} has panicked"))),
        }
    }

    /// Moves on to the network's next event, where no rank has a thread.
    pub fn step(&self) {
        self.lock().step_network();
    }

    fn pass_turn(&self, state: &mut State) {
        loop {
            while let Some(roused) = state.network.roused.pop() {
                if let Some(until) = state.listeners[roused.index()].take() {
                    state.alarms.remove(&(until, roused));
                    state.ready.push(roused);
                }
            }
            if !state.ready.is_empty() {
                let next = state.ready.swap_remove(state.rng.usize(..state.ready.len()));
                (state.now, next).hash(&mut state.digest);
                state.turn = Some(next);
                self.turns[next.index()].notify_one();
                return;
            }
            let Some(&(due, sleeper)) = state.alarms.first() else {
                return self.stop(state, Ok(()));
            };
            if state.network.next_due().is_some_and(|event| event <= due) {
                state.step_network();
            } else if due > HUNG {
                let sleepers = Vec::from_iter(state.alarms.iter().map(|(_, rank)| rank.0));
                return self.stop(state, Err(format!("the ranks {sleepers:?} have hung")));
            } else {
                state.alarms.pop_first();
                (state.now, state.listeners[sleeper.index()]) = (due, None);
                state.ready.push(sleeper);
            }
        }
    }

    fn stop(&self, state: &mut State, outcome: Result<(), String>) {
        (state.turn, state.outcome) = (None, Some(outcome));
        self.turns[self.turns.len() - 1].notify_one();
    }
}

impl State {
    fn step_network(&mut self) {
        if let Some(due) = self.network.next_due() {
            self.now = due;
            (due, self.network.step()).hash(&mut self.digest);
        }
    }
}

impl Clock {
    pub fn new(world: &Arc<World>, me: Peer) -> Self {
        Self { world: world.clone(), me }
    }
}

impl VirtualClock for Clock {
    fn now(&self) -> Instant {
        self.world.start + self.world.lock().now
    }

    fn sleep(&self, until: Instant) {
        self.world.sleep(self.me, until, true);
    }
}
