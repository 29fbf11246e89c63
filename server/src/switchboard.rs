//! Carries out what the state machine decides, through one bounded queue to each rank.

use std::collections::HashMap;
use std::sync::Arc;

use farwin_proto::limits;
use farwin_proto::v1::{CoordinatorMessage, Join};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tonic::Status;

use crate::state::{Effect, Effects, Jobs, Refusal, StreamId};

type Outgoing = Result<Arc<CoordinatorMessage>, Status>;

pub struct Switchboard(Mutex<Lines>);

struct Lines {
    jobs: Jobs,
    queues: HashMap<StreamId, Sender<Outgoing>>,
}

impl Switchboard {
    pub fn new(seed: [u8; 16]) -> Self {
        Self(Mutex::new(Lines { jobs: Jobs::new(seed), queues: HashMap::new() }))
    }

    /// Seats a rank, and returns what is to be sent to it.
    pub fn connect(&self, join: Join) -> Result<(StreamId, Receiver<Outgoing>), Refusal> {
        let size = join.size as usize;
        let mut lines = self.0.lock();
        let mut effects = Effects::new();
        let stream = lines
            .jobs
            .join(join, &mut effects)
            .inspect_err(|cause| tracing::info!(%cause, "refused a rank"))?;
        // Room for every departure, every answer, the start and the end: a rank that keeps to
        // the limits never fills it, even while it is frozen.
        let (queue, outgoing) = mpsc::channel(size + limits::OPEN_EXCHANGES + 3);
        lines.queues.insert(stream, queue);
        lines.carry_out(effects);
        Ok((stream, outgoing))
    }

    pub fn is_connected(&self, stream: StreamId) -> bool {
        self.0.lock().queues.contains_key(&stream)
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Jobs) -> T) -> T {
        look(&self.0.lock().jobs)
    }

    pub fn update(&self, change: impl FnOnce(&mut Jobs, &mut Effects)) {
        let mut lines = self.0.lock();
        let mut effects = Effects::new();
        change(&mut lines.jobs, &mut effects);
        lines.carry_out(effects);
    }
}

impl Lines {
    fn carry_out(&mut self, mut effects: Effects) {
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Send(stream, message) => {
                    let Some(queue) = self.queues.get(&stream) else { continue };
                    // The last slot is kept for the reason why the stream ends.
                    if queue.capacity() > 1 {
                        // If the stream has broken, its reader is about to say so.
                        let _ = queue.try_send(Ok(message));
                    } else {
                        let refusal = Refusal::Limit("the rank does not read its answers".into());
                        self.jobs.expel(stream, refusal, &mut effects);
                    }
                }
                Effect::Close(stream, outcome) => {
                    if let (Some(queue), Err(refusal)) = (self.queues.remove(&stream), outcome) {
                        let _ = queue.try_send(Err(refusal.into()));
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::tests::{join, offer};

    #[test]
    fn a_rank_that_never_reads_is_expelled_and_told_why() {
        let switchboard = Switchboard::new([0; 16]);
        let (stream, mut outgoing) = switchboard.connect(join("job", 0, 1)).unwrap();
        for lane in 0..2 * limits::OPEN_EXCHANGES as u64 {
            switchboard.update(|jobs, effects| jobs.receive(stream, offer(lane, &[0], 8), effects));
        }
        assert!(!switchboard.is_connected(stream));
        let last = std::iter::from_fn(|| outgoing.try_recv().ok()).last().unwrap();
        assert_eq!(last.unwrap_err().message(), "the rank does not read its answers");
    }
}
