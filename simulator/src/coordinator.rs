//! The coordinator's two services, for ranks that are threads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use farwin_engine::directory::{Descriptor, Directory};
use farwin_engine::time::VirtualClock;
use farwin_engine::transport::RemoteKey;
use farwin_engine::{Context, Engine, Peer, Result, RunLength, error};
use parking_lot::Mutex;

use crate::world::Clock;

/// How often a rank that waits for the coordinator looks again, unless it is woken.
const PERIOD: Duration = Duration::from_millis(100);

pub struct Coordinator {
    books: Mutex<Books>,
    /// The members of a larger window get outlines of each other.
    largest_in_full: usize,
}

#[derive(Default)]
struct Books {
    exchanges: BTreeMap<Context, Meeting<Result<Descriptor>, RunLength<Descriptor>>>,
    shrinks: BTreeMap<Context, Meeting<u64, (Vec<Peer>, u64)>>,
    /// The ranks that will come to no exchange: for good, or until their shrink has ended.
    finished: BTreeSet<Peer>,
    shrinking: BTreeSet<Peer>,
}

struct Meeting<Offer, Answer> {
    offers: BTreeMap<Peer, Offer>,
    /// Decided once, for all.
    answer: Option<Result<Answer>>,
}

/// One rank's stream to the coordinator.
pub struct Line {
    coordinator: Arc<Coordinator>,
    clock: Arc<Clock>,
    engine: OnceLock<Weak<Engine>>,
}

impl Coordinator {
    pub fn new(largest_in_full: usize) -> Arc<Self> {
        Arc::new(Self { books: Mutex::default(), largest_in_full })
    }

    /// What every member is told, but for its own descriptor.
    fn answer<'a>(
        &self,
        offers: impl ExactSizeIterator<Item = &'a Result<Descriptor>> + Clone,
    ) -> Result<RunLength<Descriptor>> {
        let is_in_full = offers.len() <= self.largest_in_full
            || offers.clone().flatten().all(|descriptor| descriptor.nic_atomics);
        let outline = |whole: Descriptor| {
            let keys = whole.keys.iter().map(|&(kind, _)| (kind, RemoteKey::default())).collect();
            Descriptor { address: 0, memory: None, control: None, keys, ..whole }
        };
        offers.map(|it| it.clone().map(|it| if is_in_full { it } else { outline(it) })).collect()
    }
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
        self.coordinator.books.lock().finished.insert(self.clock.me);
    }

    fn is_up(&self, rank: Peer) -> bool {
        self.clock.world.lock().network.is_up(rank)
    }

    fn rouse(&self, members: &[Peer]) {
        self.clock.world.lock().network.roused.extend(members);
    }

    fn wait<T>(&self, answer: impl Fn(&mut Books) -> Option<Result<T>>) -> Result<T> {
        let engine = self.engine.get().and_then(Weak::upgrade).expect("the engine makes the call");
        loop {
            if !self.is_up(self.clock.me) {
                return Err(error!(Other, "the coordinator is lost"));
            }
            if let Some(answer) = answer(&mut self.coordinator.books.lock()) {
                return answer;
            }
            engine.serve_once();
            self.clock.sleep(self.clock.now() + PERIOD);
        }
    }
}

impl<Offer, Answer> Default for Meeting<Offer, Answer> {
    fn default() -> Self {
        Self { offers: BTreeMap::new(), answer: None }
    }
}

impl Directory for Line {
    fn exchange(
        &self,
        window: Context,
        members: &[Peer],
        mine: Result<Descriptor>,
    ) -> Result<RunLength<Descriptor>> {
        let mut books = self.coordinator.books.lock();
        books.exchanges.entry(window).or_default().offers.insert(self.clock.me, mine.clone());
        drop(books);
        let others = self.wait(|Books { exchanges, finished, shrinking, .. }| {
            let Meeting { offers, answer } = exchanges.get_mut(&window)?;
            if answer.is_none() {
                let down = self.clock.world.lock().network.down.clone();
                let mut away = down.iter().chain(&*finished).chain(&*shrinking);
                let absent = away.find(|it| !offers.contains_key(it) && members.contains(it));
                *answer = match absent {
                    Some(&peer) => {
                        Some(Err(error!(ProcAborted, "{peer} will not come").about(peer)))
                    }
                    None if offers.len() < members.len() => return None,
                    None => Some(self.coordinator.answer(members.iter().map(|it| &offers[it]))),
                };
                self.rouse(members);
            }
            answer.clone()
        })?;
        let (place, mut all) =
            (members.iter().position(|&it| it == self.clock.me), RunLength::default());
        for (ranks, descriptor) in others.runs() {
            let mine_at = place.filter(|place| ranks.contains(place));
            all.push(descriptor.clone(), mine_at.unwrap_or(ranks.end) - ranks.start);
            if let Some(place) = mine_at {
                all.push(mine.clone()?, 1);
                all.push(descriptor.clone(), ranks.end - place - 1);
            }
        }
        let bytes = (1 + all.runs().count()) * size_of::<Descriptor>();
        self.clock.world.lock().network.count(2, bytes);
        Ok(all)
    }

    fn shrink(&self, meeting: Context, members: &[Peer], id: u64) -> Result<(Vec<Peer>, u64)> {
        let mut books = self.coordinator.books.lock();
        books.shrinks.entry(meeting).or_default().offers.insert(self.clock.me, id);
        books.shrinking.insert(self.clock.me);
        drop(books);
        self.wait(|Books { shrinks, finished, shrinking, .. }| {
            let Meeting { offers, answer } = shrinks.get_mut(&meeting)?;
            let left =
                members.iter().filter(|&&peer| self.is_up(peer) && !finished.contains(&peer));
            if answer.is_none() && left.clone().all(|peer| offers.contains_key(peer)) {
                let left = Vec::from_iter(left.copied());
                shrinking.retain(|peer| !members.contains(peer));
                *answer = Some(Ok((left.clone(), offers[&left[0]])));
                self.rouse(members);
            }
            answer.clone()
        })
    }

    /// The network tells every rank of a host that has vanished.
    fn report_lost(&self, _: Peer) {}

    fn report_silent(&self, _: Peer) {}

    /// The ranks must do without, as they would if the coordinator had gone.
    fn look_up(&self, _: Peer) {}
}
