//! Waiting until all that was started on one target is complete.
//!
//! As a rule everything has been posted, and the wait is for the target's counts to reach a mark. That needs no
//! request, which every poll would have to look after.

use super::{Engine, Locked, State};
use crate::Result;
use crate::completions::RequestId;
use crate::origin::{Author, Drain, Flush, Mark, Path, Unposted};

/// A flush that is under way.
#[derive(Clone, Copy)]
pub enum Flushing {
    Done,
    Posted(Mark),
    Queued(RequestId),
}

impl Engine {
    /// Starts to wait until the buffers of the operations on `path` are free, or with a `flusher` until the
    /// target has applied them. A target that was never used has nothing to wait for.
    #[inline(always)]
    pub fn start_flush(
        &self,
        state: &mut State,
        path: &Path,
        flusher: Option<Author>,
    ) -> Option<Flushing> {
        let (origins, _, mut outlets) = state.queues();
        match origins.on(path)?.mark_all(flusher, &mut outlets) {
            Some(mark) => {
                outlets.lanes.push();
                Some(Flushing::Posted(mark))
            }
            None => {
                let id = self.queue_flush(state, path, flusher.is_some());
                Some(id.map_or(Flushing::Done, Flushing::Queued))
            }
        }
    }

    #[inline(never)]
    fn queue_flush(&self, state: &mut State, path: &Path, is_remote: bool) -> Option<RequestId> {
        match is_remote {
            true => self.submit(state, path, &mut Unposted::new(Flush)),
            false => self.submit(state, path, &mut Unposted::new(Drain)),
        }
    }

    /// On return the buffers are free, whether or not it has failed. A refusal may be left in the target's ledger.
    #[inline]
    pub fn finish_flush(
        &self,
        state: &mut Locked<'_>,
        path: &Path,
        flushing: Flushing,
    ) -> Result<()> {
        let mark = match flushing {
            Flushing::Done => return Ok(()),
            Flushing::Posted(mark) => mark,
            Flushing::Queued(id) => return self.complete(state, id, None).map(drop),
        };
        let ending = |State { protocol, lanes, .. }: &mut State| {
            if protocol.origins.on(path).is_none_or(|origin| origin.has_reached(mark, lanes)) {
                return Ok(Some(Ok(())));
            }
            Ok(protocol.peers.check_serves(path.peer).err().map(Err))
        };
        // The wait goes on after a timeout. As a rule that has closed the route, which ends it.
        let mut timeout = None;
        loop {
            match self.wait_for_arrival(state, ending) {
                Ok(outcome) => return timeout.map_or(outcome, Err),
                Err(error) => timeout = Some(error),
            }
        }
    }
}
