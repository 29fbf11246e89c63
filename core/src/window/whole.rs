//! Long copies by a guest, which neither leave a mixture nor hold others up if the guest is
//! interrupted or stopped. Each holds the lock on the promise to yield it.

use farwin_engine::control::LockKind;
use farwin_engine::datatype::{Buffer, Datatype, Scalar, Stream};
use farwin_engine::origin::{Append, Author, Unposted};
use farwin_engine::wire::Command;
use farwin_engine::{OWNER, Result};

use super::completion::report;
use super::epoch::Hold;
use super::{Location, Operation, Window};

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
                let origin = Buffer { address, count, datatype };
                // SAFETY: the piece is not touched during the call.
                unsafe { self.perform(Operation::Get { origin, from }) }?;
                // The answer shows that the lock was held until the piece had been read.
                self.hear_from_owner()?;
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
        self.check_writable()?;
        let path = &self.targets[OWNER.index()].path;
        self.yielding(LockKind::Exclusive, || {
            self.ask_owner(Command::Stage { offset: offset as isize, len })?;
            let mut buffer = vec![0; PIECE.min(len)];
            for done in (0..len).step_by(PIECE) {
                let piece = &mut buffer[..PIECE.min(len - done)];
                if let Err(error) = source(piece) {
                    return Ok(Err(error));
                }
                // SAFETY: the piece is not touched until the operation has been posted.
                let append = Append(unsafe { Stream::block(piece.as_ptr(), piece.len()) });
                let state = &mut self.engine.lock();
                self.engine.issue(
                    state,
                    path,
                    (Author::Epoch, 0),
                    &mut Unposted::new(append),
                    "put",
                )?;
                report(state, path, |_| true)?;
            }
            self.ask_owner(Command::Commit).map(Ok)
        })
    }

    fn yielding<T>(&self, kind: LockKind, copy: impl FnOnce() -> Result<T>) -> Result<T> {
        self.engine.await_asked_lock();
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
