//! Long copies by a guest, which neither leave a mixture nor hold others up if the guest is
//! interrupted or stopped. Each holds the lock on the promise to yield it.

use super::epoch::{Hold, await_asked_lock};
use super::{Location, LockKind, Window};
use crate::Result;
use crate::datatype::{Buffer, Datatype, Scalar};
use crate::engine::OWNER;
use crate::transport::Span;
use crate::wire::Request;

const PIECE: usize = 4 << 20;

impl Window {
    /// Gives `sink` the `len` bytes from `offset` on, piece by piece, as they were at one moment.
    pub fn read_whole<E>(
        &self,
        offset: usize,
        len: usize,
        mut sink: impl FnMut(Vec<u8>) -> Result<(), E>,
    ) -> Result<Result<(), E>> {
        let (rank, datatype) = (Some(OWNER.index()), &Datatype::scalar(Scalar::U8));
        self.yielding(LockKind::Shared, || {
            for done in (0..len).step_by(PIECE) {
                let mut piece = vec![0; PIECE.min(len - done)];
                let (address, count, displacement) =
                    (piece.as_mut_ptr(), piece.len(), offset + done);
                let from = Location { rank, displacement, count, datatype };
                // SAFETY: the piece is not touched until the access is complete.
                let got = unsafe { self.get(Buffer { address, count, datatype }, from) };
                // The answer shows that the lock was held until the piece had been read.
                got.and(self.await_buffers(OWNER.index())).and_then(|()| self.hear_from_owner())?;
                if let Err(error) = sink(piece) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        })
    }

    /// Replaces the `len` bytes from `offset` on with the pieces that `source` fills, all or none.
    pub fn write_whole<E>(
        &self,
        offset: usize,
        len: usize,
        mut source: impl FnMut(&mut [u8]) -> Result<(), E>,
    ) -> Result<Result<(), E>> {
        let owner = &self.targets[OWNER.index()];
        let ask = |request| {
            let asked = self.request(&mut self.engine().lock(), owner, request);
            asked.and_then(|()| self.await_buffers(OWNER.index()))
        };
        self.yielding(LockKind::Exclusive, || {
            ask(Request::Stage { offset: offset as isize, len })?;
            let mut buffer = vec![0; PIECE.min(len)];
            for done in (0..len).step_by(PIECE) {
                let piece = &mut buffer[..PIECE.min(len - done)];
                if let Err(error) = source(piece) {
                    return Ok(Err(error));
                }
                let state = &mut self.engine().lock();
                for data in piece.chunks_mut(state.links.payload_limit(owner.peer)) {
                    let data = Span { start: data.as_mut_ptr(), len: data.len() };
                    // SAFETY: the span is a slice, which is copied at once.
                    unsafe {
                        self.request_from(state, owner, Request::Append { data: &[] }, data, None)
                    }?;
                }
                state
                    .protocol
                    .windows
                    .origin(self.team.context, owner.peer)?
                    .refusals
                    .report_any()?;
            }
            ask(Request::Commit).map(Ok)
        })
    }

    fn yielding<T>(&self, kind: LockKind, copy: impl FnOnce() -> Result<T>) -> Result<T> {
        await_asked_lock();
        let owner = OWNER.index();
        self.epochs.lock(owner, Hold::of(kind))?;
        let held =
            self.ask_for_lock(&self.targets[owner], kind, true).and_then(|()| self.flush(owner));
        let copied = held.and_then(|()| copy());
        // The outcome was known before this.
        let _ = self.unlock(owner);
        copied
    }
}
