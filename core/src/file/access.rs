//! Reading and writing: where an access starts, and who waits for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use farwin_engine::datatype::{Direction, Encoded, Representation, Typed};
use farwin_engine::reduce::Op;
use farwin_engine::wait::{Call, Subject};
use farwin_engine::{Request, Result, error};

use super::agreement::{by_first, gather};
use super::transfer::Transfer;
use super::view::{Region, View};
use super::{File, Started, Storage, natural};

/// Where an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At this offset in the view, in etypes.
    At(i64),
    /// At this rank's pointer, which moves on by as much as is asked for.
    Individual,
    /// At the pointer of all ranks, which does too. In a collective access they follow in rank order.
    Shared,
}

/// Who takes part in an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coordination {
    /// This rank alone.
    Independent,
    /// Every rank of the file.
    Collective,
}

/// A read or a write, without its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Which of the two.
    pub direction: Direction,
    /// Where it starts.
    pub position: Position,
    /// Who takes part.
    pub coordination: Coordination,
}

impl File {
    /// Reads or writes, and gives the bytes of memory that were transferred: fewer than asked only if
    /// the file ends. A rank whose data is already known to be wrong passes the error, and takes part
    /// in a collective access with none.
    ///
    /// # Safety
    ///
    /// The data may be used in that direction during the call.
    pub unsafe fn access(&self, access: Access, data: Result<Typed<'_>>) -> Result<usize> {
        if access.coordination == Coordination::Independent {
            // SAFETY: the caller's promise.
            return unsafe { self.prepare(access, data) }?.independently(&self.storage.disk);
        }
        self.collective.drain();
        // SAFETY: the caller's promise.
        let (transfer, refusal) = self.or_empty(unsafe { self.prepare(access, data) }, access);
        refusal.and(self.storage.collectively(transfer))
    }

    /// Starts an [access](Self::access), and waits for no call of another rank. The program's
    /// conversions run only on its own threads, so one that has any is made at once, independently.
    ///
    /// # Safety
    ///
    /// Any thread may use the data in that direction until the request has ended.
    pub unsafe fn start(&self, access: Access, data: Result<Typed<'_>>) -> Result<Started> {
        if (access.position, access.coordination) == (Position::Shared, Coordination::Collective) {
            return Err(error!(UnsupportedOperation, "an ordered access always blocks"));
        }
        // SAFETY: the caller's promise.
        let (transfer, storage) = (unsafe { self.prepare(access, data) }, self.storage.clone());
        if matches!(self.view().representation, Representation::User(_)) {
            let size = Arc::new(transfer?.independently(&storage.disk)?.into());
            return Ok(Started { request: Request::done(), size });
        }
        let name = if access.direction == Direction::Read { "read" } else { "write" };
        let (team, engine) = (self.team(), self.team().engine());
        let call = Call::new(name, Subject::Communicator(team.context));
        if access.coordination == Coordination::Independent {
            let transfer = transfer?;
            return self
                .independent
                .start(engine, call, move || transfer.independently(&storage.disk));
        }
        let (transfer, refusal) = self.or_empty(transfer, access);
        refusal.and(self.collective.start(engine, call, move || storage.collectively(transfer)))
    }

    /// The first half of a split collective access, which does all the work.
    ///
    /// # Safety
    ///
    /// As for [`access`](Self::access).
    pub unsafe fn begin(&self, access: Access, data: Result<Typed<'_>>) -> Result<()> {
        let data = match self.state.lock().split {
            Some(_) => {
                Err(error!(Io, "the file's last split collective access has not been ended"))
            }
            None => data,
        };
        // SAFETY: the caller's promise.
        let size = unsafe { self.access(access, data) }?;
        self.state.lock().split = Some((access.direction, size));
        Ok(())
    }

    /// The second half, which gives the bytes that were transferred.
    pub fn end(&self, direction: Direction) -> Result<usize> {
        let split = self.state.lock().split.take_if(|split| split.0 == direction);
        let (_, size) =
            split.ok_or_else(|| error!(Io, "no such split collective access has begun"))?;
        Ok(size)
    }

    /// Checks an access, and moves its pointer.
    ///
    /// # Safety
    ///
    /// The data may be used for as long as the result is.
    unsafe fn prepare(&self, access: Access, data: Result<Typed<'_>>) -> Result<Transfer> {
        let Access { direction, position, coordination } = access;
        // A program may guard the file with the lock of a window.
        self.team().engine().await_asked_lock();
        let view = self.view();
        let checked = self.mode.check_allows(direction).and(data).and_then(|data| {
            if position != Position::Shared {
                self.mode.check_random_access()?;
            }
            // SAFETY: the caller's promise.
            let data = unsafe { Encoded::new(data, &view.representation, direction) }?;
            if direction == Direction::Write {
                view.check_room(data.size())?;
            }
            Ok((view.etypes(data.size())?, data))
        });
        let in_order = ((position, coordination) == (Position::Shared, Coordination::Collective))
            .then(|| self.take_in_order(checked.as_ref().map_or(0, |it| it.0)));
        let (etypes, data) = checked?;
        let region = match (position, in_order) {
            (_, Some(offset)) => view.region(offset?, data.size()),
            (Position::At(offset), _) => view.region(natural(offset, "offset")?, data.size()),
            (Position::Shared, _) => view.region(self.shared.update(Op::Sum, etypes)?, data.size()),
            (Position::Individual, _) => self.take_own(&view, etypes, data.size()),
        }?;
        Ok(Transfer { direction, region, data, settings: self.state.lock().settings })
    }

    fn take_own(&self, view: &View, etypes: usize, size: usize) -> Result<Region> {
        let position = &mut self.state.lock().position;
        view.region(*position, size).inspect(|_| *position = position.saturating_add(etypes))
    }

    /// Moves the shared pointer past the `etypes` of every rank, and gives where this one's start.
    fn take_in_order(&self, etypes: usize) -> Result<usize> {
        let all = gather(self.team(), Ok(etypes))?;
        let sum =
            |start: usize, part: &[usize]| part.iter().fold(start, |a, &b| a.saturating_add(b));
        let start = by_first(self.team(), || self.shared.update(Op::Sum, sum(0, &all)))?;
        Ok(sum(start, &all[..self.team().rank()]))
    }

    fn or_empty(&self, transfer: Result<Transfer>, access: Access) -> (Transfer, Result<()>) {
        let (direction, settings) = (access.direction, self.state.lock().settings);
        let empty = Transfer { direction, region: Region::EMPTY, data: Encoded::empty(), settings };
        transfer.map_or_else(|refusal| (empty, Err(refusal)), |transfer| (transfer, Ok(())))
    }
}

impl Storage {
    fn collectively(&self, transfer: Transfer) -> Result<usize> {
        let (size, is_delegated) = transfer.collectively(&self.disk, self.communicator.team())?;
        self.has_delegated.fetch_or(is_delegated, Relaxed);
        Ok(size)
    }
}
