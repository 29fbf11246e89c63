//! Partitioned messages. Each round is one message, which leaves when its last partition is ready.

use farwin_engine::datatype::Buffer;
use farwin_engine::mailbox::SendMode;
use farwin_engine::{Promise, Request, Result, ensure, error};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Communicator;

const FIRST_CHANNEL_LANE: u64 = 1 << 61;

/// How many channels have been opened, by whether they send, their peer and their tag.
pub(super) type Channels = Mutex<FxHashMap<(bool, usize, i32), u64>>;

/// One end of a pair of a send and a receive that match only each other. Ends with the same peer and
/// tag are paired in the order in which they were opened.
#[derive(Clone, Copy)]
pub struct Channel {
    lane: u64,
    peer: usize,
    tag: i32,
}

/// Which partitions of a send are ready in its present round.
pub struct Partitions {
    count: usize,
    round: Mutex<Option<Round>>,
}

struct Round {
    is_ready: Vec<bool>,
    missing: usize,
    promise: Promise,
}

impl Communicator {
    /// The next end that sends to `peer`, or that receives from it.
    pub fn open_channel(&self, is_sending: bool, peer: usize, tag: i32) -> Result<Channel> {
        self.correspondents().peer(peer)?;
        let mut channels = self.messages.channels.lock();
        let opened = channels.entry((is_sending, peer, tag)).or_default();
        *opened += 1;
        Ok(Channel { lane: FIRST_CHANNEL_LANE + *opened, peer, tag })
    }

    /// Starts to receive a round.
    ///
    /// # Safety
    ///
    /// As for [`receive`](Self::receive).
    pub unsafe fn receive_on(
        &self,
        Channel { lane, peer, tag }: Channel,
        data: Buffer<'_>,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let (_, id) = unsafe { self.start_receive(lane, data, Some(peer), Some(tag)) }?;
        Ok(self.team.engine().message_request(
            id,
            self.call("receive"),
            self.correspondents(),
            false,
        ))
    }

    /// Sends a round, and then keeps its `promise`.
    ///
    /// # Safety
    ///
    /// Any thread may read `data` until the promise is kept.
    pub unsafe fn send_on(
        &self,
        Channel { lane, peer, tag }: Channel,
        data: Buffer<'_>,
        promise: Promise,
    ) {
        let (engine, call) = (self.team.engine(), self.call("send"));
        // SAFETY: the caller's promise.
        let started = unsafe { self.start_send(lane, data, peer, tag, SendMode::Standard) };
        let sending = started.map(|(_, id)| id).map(|id| engine.request(id, call));
        let steps = async move {
            promise.keep(async { sending?.await.map(drop) }.await);
            Ok(())
        };
        drop(engine.schedule(call, Box::pin(steps)));
    }
}

impl Partitions {
    /// So many, with no round under way.
    pub fn new(count: usize) -> Self {
        Self { count, round: Mutex::new(None) }
    }

    /// Fails unless there is such a partition.
    pub fn check(&self, partition: usize) -> Result<()> {
        let count = self.count;
        ensure!(
            partition < count,
            Arg,
            "there is no partition {partition}, since there are {count}"
        );
        Ok(())
    }

    /// Begins a round in which none is ready.
    pub fn begin(&self, promise: Promise) {
        *self.round.lock() =
            Some(Round { is_ready: vec![false; self.count], missing: self.count, promise });
    }

    /// Marks `some` as ready, or none if that is wrong for one. Gives the round's promise once all are.
    pub fn mark(&self, some: impl Iterator<Item = usize> + Clone) -> Result<Option<Promise>> {
        some.clone().try_for_each(|partition| self.check(partition))?;
        let mut round = self.round.lock();
        let Some(Round { is_ready, missing, .. }) = &mut *round else {
            ensure!(some.count() == 0, Arg, "every partition is ready already");
            return Ok(None);
        };
        for (position, partition) in some.clone().enumerate() {
            if std::mem::replace(&mut is_ready[partition], true) {
                some.take(position).for_each(|marked| is_ready[marked] = false);
                return Err(error!(Arg, "partition {partition} is ready already"));
            }
        }
        *missing -= some.count();
        Ok(round.take_if(|round| round.missing == 0).map(|round| round.promise))
    }
}
