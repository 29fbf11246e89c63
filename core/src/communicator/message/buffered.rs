//! Buffered sends, which end at once because they send a copy.

use std::collections::VecDeque;
use std::sync::Arc;

use farwin_engine::datatype::Buffer;
use farwin_engine::mailbox::SendMode;
use farwin_engine::{Request, Result, ensure, error};
use parking_lot::Mutex;

use super::Communicator;

/// About what it takes to keep a send, apart from its copy.
const OVERHEAD: usize = 256;

/// Room for the copies of buffered sends. They are made on the heap, so the memory that a program
/// attaches only says how many bytes there may be.
#[derive(Default)]
pub struct SendBuffer(Mutex<Option<Room>>);

struct Room {
    address: usize,
    size: usize,
    used: usize,
    /// The [weight](Self::weight) that the last look at all the sends has left.
    swept: usize,
    /// Oldest first.
    sends: VecDeque<Arc<Sending>>,
}

/// One send, or a flush of all that came before it.
struct Sending {
    request: Request,
    /// A flush has none.
    copy: Option<Vec<u8>>,
}

impl SendBuffer {
    /// One to which nothing is attached.
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Makes room for `size` bytes. [`detach`](Self::detach) gives both arguments back.
    pub fn attach(&self, address: usize, size: usize) -> Result<()> {
        let mut room = self.0.lock();
        ensure!(room.is_none(), Buffer, "a buffer is attached already");
        *room = Some(Room { address, size, used: 0, swept: 0, sends: VecDeque::new() });
        Ok(())
    }

    /// The address and the size that are attached.
    pub fn attached(&self) -> Option<(usize, usize)> {
        self.0.lock().as_ref().map(|room| (room.address, room.size))
    }

    /// Waits for the sends, and leaves no room.
    pub fn detach(&self) -> Result<()> {
        let sends = self.0.lock().take().map(|room| room.sends);
        wait_for(sends.unwrap_or_default())
    }

    /// Waits for the sends that have been made.
    pub fn flush(&self) -> Result<()> {
        let sends = self.0.lock().as_ref().map(|room| room.sends.clone());
        wait_for(sends.unwrap_or_default())
    }

    /// As [`flush`](Self::flush), without waiting. `communicator` is any of the job.
    pub fn start_flush(&self, communicator: &Communicator) -> Request {
        let mut room = self.0.lock();
        let Some(room) = room.as_mut() else { return Request::done() };
        let (engine, call) = (communicator.team.engine(), communicator.call("flush"));
        // A request wakes one future, so the next flush awaits this one and not its sends.
        let last_flush = room.sends.iter().rposition(|it| it.copy.is_none()).unwrap_or(0);
        let sends = Vec::from_iter(room.sends.range(last_flush..).cloned());
        let (flushed, promise) = engine.promise(call);
        let steps = async move {
            let mut outcome = Ok(());
            for sending in sends {
                outcome = outcome.and((&sending.request).await.map(drop));
            }
            promise.keep(outcome);
            Ok(())
        };
        let request = engine.schedule(call, Box::pin(steps));
        room.sends.push_back(Arc::new(Sending { request, copy: None }));
        flushed
    }
}

impl Room {
    /// Reports the error of a send that has failed, since nothing else would.
    fn reclaim(&mut self, wanted: usize) -> Result<()> {
        let mut outcome = Ok(());
        let mut has_ended = |used: &mut usize, sending: &Sending| {
            let result = sending
                .request
                .test()
                .inspect(|_| *used -= sending.copy.as_ref().map_or(0, Vec::len));
            result.map(|result| outcome = outcome.clone().and(result.map(drop))).is_some()
        };
        while self.sends.pop_front_if(|oldest| has_ended(&mut self.used, oldest)).is_some() {}
        // One send that is received late must not keep the copies of all after it, however large the room.
        if self.size - self.used < wanted || self.weight() > 2 * self.swept {
            self.sends.retain(|sending| !has_ended(&mut self.used, sending));
            self.swept = self.weight();
        }
        self.swept = self.swept.min(self.weight());
        outcome
    }

    fn weight(&self) -> usize {
        self.used + self.sends.len() * OVERHEAD
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        let request = std::mem::replace(&mut self.request, Request::done());
        request.detach(Box::new(self.copy.take()));
    }
}

fn wait_for(sends: VecDeque<Arc<Sending>>) -> Result<()> {
    sends.iter().map(|sending| sending.request.wait().map(drop)).fold(Ok(()), Result::and)
}

impl Communicator {
    /// The room for this communicator's own buffered sends.
    pub fn send_buffer(&self) -> &SendBuffer {
        &self.messages.buffer
    }

    /// Sends a copy of `data`, and counts it against the first buffer that has room: the
    /// communicator's own if one is attached, and otherwise those of `others`.
    ///
    /// # Safety
    ///
    /// `data` may be read during the call.
    pub unsafe fn send_buffered(
        &self,
        data: Buffer<'_>,
        to: usize,
        tag: i32,
        others: &[&SendBuffer],
    ) -> Result<()> {
        let (len, own) = (data.size()?, [self.send_buffer()]);
        let mut refusal = error!(Buffer, "a buffered send needs a buffer, and none is attached");
        for buffer in if own[0].attached().is_some() { &own } else { others } {
            let mut room = buffer.0.lock();
            let Some(room) = room.as_mut() else { continue };
            room.reclaim(len)?;
            let (size, free) = (room.size, room.size - room.used);
            if len > free {
                refusal = error!(
                    Buffer,
                    "the message has {len} bytes, but {free} of the buffer's {size} are free"
                );
                continue;
            }
            // SAFETY: the caller's promise, and `Sending` keeps the copy until its send has ended.
            let (request, copy) = unsafe {
                let copy = data.pack()?;
                (self.send(Buffer::bytes(copy.as_ptr(), len), to, tag, SendMode::Standard)?, copy)
            };
            room.used += len;
            room.sends.push_back(Arc::new(Sending { request, copy: Some(copy) }));
            return Ok(());
        }
        Err(refusal)
    }
}
