//! Carries out what the state machine decides, through one bounded queue to each rank.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use farwin_proto::limits;
use farwin_proto::v1::coordinator_message::Kind;
use farwin_proto::v1::question::Topic;
use farwin_proto::v1::{
    CoordinatorMessage, Event, Join, OwnerEvent, Ping, Question, Reply, Report,
};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::sync::{Semaphore, SemaphorePermit, broadcast, oneshot};
use tonic::Status;

use crate::inquiry::Inquiries;
use crate::registry::Owners;
use crate::state::{Effect, Effects, Jobs, Refusal, StreamId};

/// A rank with this many messages unread gets no new guest, and no hint.
const BEHIND: usize = 256;

type Outgoing = Result<Arc<CoordinatorMessage>, Status>;

/// How many events a watcher may fall behind.
const EVENT_BACKLOG: usize = 8192;

pub struct Dispatcher {
    lines: Mutex<Lines>,
    /// Keeps a rank that does answer below its limit of open questions.
    askers: Semaphore,
}

struct Lines {
    jobs: Jobs,
    queues: HashMap<StreamId, Line>,
    /// One for each seat, even if its stream has broken.
    departures: HashMap<StreamId, oneshot::Sender<()>>,
    /// Made for the first watcher, since its backlog is large.
    events: Option<broadcast::Sender<Event>>,
}

/// One stream of a rank that has been seated.
pub struct Seated {
    pub stream: StreamId,
    /// What is to be sent to the rank.
    pub outgoing: Receiver<Outgoing>,
    /// Resolves when the rank departs, and fails if it has opened another stream or is forgotten.
    pub departed: oneshot::Receiver<()>,
}

struct Line {
    queue: Sender<Outgoing>,
    since: Instant,
    inquiries: Inquiries,
}

impl Dispatcher {
    pub fn new(seed: [u8; 16]) -> Self {
        let (queues, departures) = Default::default();
        let lines = Lines { jobs: Jobs::new(seed), queues, departures, events: None };
        Self { lines: Mutex::new(lines), askers: Semaphore::new(limits::OPEN_QUESTIONS / 2) }
    }

    /// Seats a rank, or gives it a new stream in place of the one that it had.
    pub fn connect(&self, join: Join) -> Result<Seated, Refusal> {
        let size = join.size as usize;
        let mut lines = self.lines.lock();
        let mut effects = Effects::new();
        let stream = lines
            .jobs
            .join(join, &mut effects)
            .inspect_err(|cause| tracing::info!(%cause, "refused a rank"))?;
        // Room for every doubt, sighting, departure, answer, question and guest, the start and the
        // end: a rank that keeps to the limits never fills it, even while it is frozen.
        let (queue, outgoing) = mpsc::channel(
            3 * size
                + limits::OPEN_EXCHANGES
                + limits::OPEN_QUESTIONS
                + BEHIND
                + limits::GUESTS
                + 3,
        );
        lines
            .queues
            .insert(stream, Line { queue, since: Instant::now(), inquiries: Inquiries::default() });
        let (departure, departed) = oneshot::channel();
        lines.departures.insert(stream, departure);
        lines.carry_out(effects);
        Ok(Seated { stream, outgoing, departed })
    }

    /// The stream has broken. Its rank keeps its seat.
    pub fn disconnect(&self, stream: StreamId) {
        self.lines.lock().queues.remove(&stream);
    }

    pub fn is_connected(&self, stream: StreamId) -> bool {
        self.lines.lock().queues.contains_key(&stream)
    }

    pub fn connected_for(&self, stream: StreamId) -> Option<Duration> {
        self.lines.lock().queues.get(&stream).map(|line| line.since.elapsed())
    }

    pub async fn turn_to_ask(&self) -> Option<SemaphorePermit<'_>> {
        self.askers.acquire().await.ok()
    }

    /// Asks a rank, unless it is gone or overdue. The state machine has no part in this.
    pub fn ask(&self, stream: StreamId, topic: Topic) -> Option<oneshot::Receiver<Report>> {
        let mut lines = self.lines.lock();
        let (id, report) = lines.queues.get_mut(&stream)?.inquiries.open()?;
        let kind = Some(Kind::Question(Question { id, topic: Some(topic) }));
        lines.carry_out([Effect::Send(stream, Arc::new(CoordinatorMessage { kind }))].into());
        Some(report)
    }

    pub fn hear(&self, stream: StreamId, reply: Reply) {
        if let Some(line) = self.lines.lock().queues.get_mut(&stream) {
            line.inquiries.hear(reply);
        }
    }

    /// A rank that is behind has other signs of life to read.
    pub fn echo(&self, stream: StreamId) {
        let ping = CoordinatorMessage { kind: Some(Kind::Ping(Ping {})) };
        self.update(|_, effects| effects.push_back(Effect::Hint(stream, ping.into())));
    }

    pub fn watch(&self) -> broadcast::Receiver<Event> {
        let mut lines = self.lines.lock();
        lines.events.get_or_insert_with(|| broadcast::Sender::new(EVENT_BACKLOG)).subscribe()
    }

    /// Ends the streams of events, and says whether there were any.
    pub fn dismiss_watchers(&self) -> bool {
        self.lines.lock().events.take().is_some_and(|events| events.receiver_count() > 0)
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Jobs) -> T) -> T {
        look(&self.lines.lock().jobs)
    }

    pub fn update(&self, change: impl FnOnce(&mut Jobs, &mut Effects)) {
        let mut lines = self.lines.lock();
        let mut effects = Effects::new();
        change(&mut lines.jobs, &mut effects);
        lines.carry_out(effects);
    }
}

impl Owners for Dispatcher {
    fn is_connected(&self, owner: StreamId) -> bool {
        self.is_connected(owner)
    }

    fn is_behind(&self, owner: StreamId) -> bool {
        self.lines.lock().is_behind(owner)
    }

    fn tell(&self, owner: StreamId, event: OwnerEvent) {
        let message = CoordinatorMessage { kind: Some(Kind::Owner(event)) };
        self.update(|_, effects| effects.push_back(Effect::Send(owner, message.into())));
    }
}

impl Lines {
    fn is_behind(&self, stream: StreamId) -> bool {
        (self.queues.get(&stream))
            .is_none_or(|Line { queue, .. }| queue.max_capacity() - queue.capacity() >= BEHIND)
    }

    fn carry_out(&mut self, mut effects: Effects) {
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Hint(stream, _) if self.is_behind(stream) => {}
                Effect::Send(stream, message) | Effect::Hint(stream, message) => {
                    let Some(Line { queue, .. }) = self.queues.get(&stream) else { continue };
                    // The last slot is kept for the reason why the stream ends.
                    if queue.capacity() > 1 {
                        // If the stream has broken, its reader is about to say so.
                        let _ = queue.try_send(Ok(message));
                    } else {
                        let refusal = Refusal::Limit("the rank does not read its answers".into());
                        self.jobs.expel(stream, refusal, &mut effects);
                    }
                }
                Effect::Forget(stream) => drop(self.departures.remove(&stream)),
                Effect::Close(stream, outcome) => {
                    self.departures.remove(&stream).map(|departure| departure.send(()));
                    if let (Some(Line { queue, .. }), Err(refusal)) =
                        (self.queues.remove(&stream), outcome)
                    {
                        let _ = queue.try_send(Err(refusal.into()));
                    }
                }
            }
        }
        for event in self.jobs.events.drain(..) {
            if let Some(events) = &self.events {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                let _ = events.send(Event { unix_millis: now.as_millis() as u64, ..event });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use farwin_proto::v1::endpoints_offer::Part;
    use farwin_proto::v1::{EndpointsOffer, RankMessage, rank_message};

    use super::*;
    use crate::state::tests::{join, offer};

    #[test]
    fn a_stopped_rank_is_not_expelled_however_often_it_is_sought() {
        let dispatcher = Dispatcher::new([0; 16]);
        let ranks = [0, 1].map(|rank| dispatcher.connect(join("job", rank, 2)).unwrap());
        let say = |rank: usize, kind| {
            let message = RankMessage { kind: Some(kind) };
            dispatcher.update(|jobs, effects| jobs.receive(ranks[rank].stream, message, effects));
        };
        for rank in 0..2 {
            let part = Some(Part::Contact(Default::default()));
            say(rank, rank_message::Kind::Endpoints(EndpointsOffer { part }));
        }
        (0..10_000).for_each(|_| say(0, rank_message::Kind::Sought(1)));
        assert!(dispatcher.is_connected(ranks[1].stream) && ranks[1].outgoing.len() == BEHIND);
    }

    #[test]
    fn a_rank_that_never_reads_is_expelled_and_told_why() {
        let dispatcher = Dispatcher::new([0; 16]);
        let Seated { stream, mut outgoing, .. } = dispatcher.connect(join("job", 0, 1)).unwrap();
        for lane in 0..4 * limits::OPEN_EXCHANGES as u64 {
            dispatcher.update(|jobs, effects| jobs.receive(stream, offer(lane, &[0], 8), effects));
        }
        assert!(!dispatcher.is_connected(stream));
        let last = std::iter::from_fn(|| outgoing.try_recv().ok()).last().unwrap();
        assert_eq!(last.unwrap_err().message(), "the rank does not read its answers");
    }
}
