//! The coordinator's two services, for ranks that are threads.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use farwin_engine::directory::{Descriptor, Directory};
use farwin_engine::time::VirtualClock;
use farwin_engine::{Context, Engine, Peer, Result, error};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::world::Clock;

/// How often a rank that waits for the coordinator looks again, unless it is woken.
const PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Coordinator(Mutex<Books>);

#[derive(Default)]
struct Books {
    exchanges: FxHashMap<Context, Meeting<Result<Descriptor>, Vec<Descriptor>>>,
    shrinks: FxHashMap<Context, Meeting<u64, (Vec<Peer>, u64)>>,
    /// The ranks that will come to no exchange: for good, or until their shrink has ended.
    finished: FxHashSet<Peer>,
    shrinking: FxHashSet<Peer>,
}

struct Meeting<Offer, Answer> {
    offers: FxHashMap<Peer, Offer>,
    /// Decided once, for all.
    answer: Option<Result<Answer>>,
}

/// One rank's stream to the coordinator.
pub struct Line {
    coordinator: Arc<Coordinator>,
    clock: Arc<Clock>,
    engine: OnceLock<Weak<Engine>>,
}

impl Line {
    pub fn new(coordinator: Arc<Coordinator>, clock: Arc<Clock>) -> Self {
        Self { coordinator, clock, engine: OnceLock::new() }
    }

    /// A rank that waits here has no background thread to serve for it.
    pub fn serve_with(&self, engine: &Arc<Engine>) {
        self.engine.get_or_init(|| Arc::downgrade(engine));
    }

    pub fn note_finished(&self) {
        self.coordinator.0.lock().finished.insert(self.clock.me);
    }

    fn is_up(&self, rank: Peer) -> bool {
        self.clock.world.lock().network.is_up(rank)
    }

    /// Waits until `answer` has one, and then wakes the other `members` to find it too.
    fn wait<T>(
        &self,
        members: &[Peer],
        answer: impl Fn(&mut Books) -> Option<Result<T>>,
    ) -> Result<T> {
        let engine = self.engine.get().and_then(Weak::upgrade).expect("the engine makes the call");
        loop {
            if !self.is_up(self.clock.me) {
                return Err(error!(Other, "the coordinator is lost"));
            }
            if let Some(answer) = answer(&mut self.coordinator.0.lock()) {
                self.clock.world.lock().network.roused.extend(members);
                return answer;
            }
            engine.serve_once();
            self.clock.sleep(self.clock.now() + PERIOD);
        }
    }
}

impl<Offer, Answer> Default for Meeting<Offer, Answer> {
    fn default() -> Self {
        Self { offers: FxHashMap::default(), answer: None }
    }
}

impl Directory for Line {
    fn exchange(
        &self,
        window: Context,
        members: &[Peer],
        mine: Result<Descriptor>,
    ) -> Result<Vec<Descriptor>> {
        self.coordinator
            .0
            .lock()
            .exchanges
            .entry(window)
            .or_default()
            .offers
            .insert(self.clock.me, mine);
        self.wait(members, |Books { exchanges, finished, shrinking, .. }| {
            let Meeting { offers, answer } = exchanges.get_mut(&window)?;
            let never_comes = |peer: &&Peer| {
                !offers.contains_key(peer)
                    && (finished.contains(peer) || shrinking.contains(peer) || !self.is_up(**peer))
            };
            if answer.is_none() {
                *answer = match members.iter().find(never_comes) {
                    Some(&peer) => {
                        Some(Err(error!(ProcAborted, "{peer} will not come").about(peer)))
                    }
                    None if offers.len() < members.len() => None,
                    None => Some(members.iter().map(|peer| offers[peer].clone()).collect()),
                };
            }
            answer.clone()
        })
    }

    fn shrink(&self, meeting: Context, members: &[Peer], id: u64) -> Result<(Vec<Peer>, u64)> {
        let mut books = self.coordinator.0.lock();
        books.shrinks.entry(meeting).or_default().offers.insert(self.clock.me, id);
        books.shrinking.insert(self.clock.me);
        drop(books);
        self.wait(members, |Books { shrinks, finished, shrinking, .. }| {
            let Meeting { offers, answer } = shrinks.get_mut(&meeting)?;
            let left =
                members.iter().filter(|&&peer| self.is_up(peer) && !finished.contains(&peer));
            if answer.is_none() && left.clone().all(|peer| offers.contains_key(peer)) {
                let left = Vec::from_iter(left.copied());
                shrinking.retain(|peer| !members.contains(peer));
                *answer = Some(Ok((left.clone(), offers[&left[0]])));
            }
            answer.clone()
        })
    }

    /// The network tells every rank of a host that has vanished.
    fn report_lost(&self, _: Peer) {}

    fn report_silent(&self, _: Peer) {}
}
