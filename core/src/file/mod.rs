//! Files that the ranks of a communicator share, with the meaning that MPI-IO gives them.
//!
//! Every rank opens the same POSIX file. An `access` is checked against the rank's `view`, and becomes
//! a `transfer`. The rank makes that by itself, or with the others in `two_phase`; at once, or on the
//! thread of a `queue`.

mod access;
mod aggregator;
mod agreement;
mod disk;
mod mode;
mod pointer;
mod queue;
mod settings;
mod transfer;
mod two_phase;
mod view;

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use access::{Access, Coordination, Position};
use farwin_engine::datatype::{Datatype, Direction, Representation};
use farwin_engine::reduce::Op;
use farwin_engine::{Error, Group, Hints, Result, ensure, error};
pub use mode::Mode;
use parking_lot::Mutex;
pub use queue::Started;
use rustc_hash::FxBuildHasher;

use self::agreement::{agree, by_first, gather, same};
use self::disk::Disk;
use self::pointer::SharedPointer;
use self::queue::Queue;
use self::settings::Settings;
use self::view::View;
use crate::communicator::{Communicator, Team};

/// One rank's handle to an open file.
///
/// A collective call fails on every rank or on none, except that an access's wrong argument is only its
/// own rank's error. So a rank whose arguments are already known to be wrong passes the error.
pub struct File {
    storage: Arc<Storage>,
    mode: Mode,
    /// The path by which it is deleted, wherever the program has gone by then.
    absolute: PathBuf,
    shared: SharedPointer,
    state: Mutex<State>,
    /// They are two because a collective access waits for other ranks, which may wait for this one's
    /// independent access.
    independent: Queue,
    collective: Queue,
}

/// What an access under way needs.
struct Storage {
    disk: Disk,
    communicator: Communicator,
    /// Whether aggregators have written for others since the last flush. It is the same on all ranks.
    has_delegated: AtomicBool,
}

struct State {
    view: Arc<View>,
    /// The individual pointer, in etypes.
    position: usize,
    settings: Settings,
    /// The split collective access that has begun, and its size.
    split: Option<(Direction, usize)>,
}

/// A rank's arguments to [`File::set_view`].
pub struct NewView<'a> {
    /// Where it starts, in bytes. For a sequential file it is `None`: at the shared pointer.
    pub displacement: Option<i64>,
    /// The unit of offsets, laid out as in the file.
    pub etype: Datatype,
    /// What the rank sees of each tile, laid out as in the file.
    pub filetype: Datatype,
    /// How elements are stored.
    pub representation: Representation,
    /// What every rank calls that.
    pub representation_name: &'a [u8],
    /// Hints to change.
    pub hints: Hints,
}

/// What the offset of a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Whence {
    /// The start of the view.
    Start,
    /// The pointer.
    Current,
    /// The end of the file.
    End,
}

impl File {
    /// Opens a file in a mode, with hints. Collective.
    pub fn open(communicator: &Communicator, plan: Result<(&Path, Mode, Hints)>) -> Result<Self> {
        let is_intra = communicator.remote().is_none();
        ensure!(is_intra, Comm, "a file cannot be opened on an intercommunicator");
        let communicator = communicator.duplicate()?;
        let team = communicator.team();
        let mode = plan.as_ref().map_err(Error::clone).and_then(|it| it.1.check().map(|()| it.1));
        same(team, "the mode", mode.map(|mode| mode.0 as usize))?;
        let (path, mode, hints) = plan?;

        // Only one rank can be the one that has made the file.
        let open = |mode| Disk::open(path, mode, Settings::permissions(&hints));
        let first = agree(team, (team.rank() == 0).then(|| open(mode)).transpose())?;
        let disk = first.map_or_else(|| open(Mode(mode.0 & !Mode::EXCLUSIVE.0)), Ok);
        let local = gather(team, disk.as_ref().map(|it| it.is_local.into()).map_err(Error::clone))?;
        let mut disk = disk?;
        disk.is_local = !local.contains(&0);

        let shared = SharedPointer::new(&communicator, &path.to_string_lossy())?;
        let position = match mode.has(Mode::APPEND) {
            true => by_first(team, || {
                disk.size().and_then(|size| shared.update(Op::Replace, size).map(|_| size))
            })?,
            false => 0,
        };
        let mut settings = Settings::new(team.group().size());
        settings.update(&hints);
        Ok(Self {
            storage: Arc::new(Storage { disk, communicator, has_delegated: false.into() }),
            mode,
            absolute: std::path::absolute(path).unwrap_or_else(|_| path.into()),
            shared,
            state: Mutex::new(State {
                view: Arc::new(View::BYTES),
                position,
                settings,
                split: None,
            }),
            independent: Queue::default(),
            collective: Queue::default(),
        })
    }

    /// Flushes it, or deletes it if its mode says so. Collective.
    pub fn close(self) -> Result<()> {
        let team = self.settle();
        let closed = match self.mode.has(Mode::DELETE_ON_CLOSE) {
            true => agree(team, Ok(())).and_then(|()| {
                by_first(team, || disk::remove(&self.absolute).map(|()| 0)).map(drop)
            }),
            false => agree(team, self.storage.disk.flush()),
        };
        closed.and(self.shared.free())
    }

    /// Removes the file at `path`.
    pub fn delete(path: &Path) -> Result<()> {
        disk::remove(path)
    }

    /// The mode in which it was opened.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The ranks that opened it.
    pub fn group(&self) -> &Group {
        self.team().group()
    }

    /// The hints in force, defaults included.
    pub fn hints(&self) -> Hints {
        self.state.lock().settings.describe().with("filename", self.storage.disk.path.display())
    }

    /// Changes the hints that can change, and ignores the rest.
    pub fn set_hints(&self, hints: &Hints) {
        self.state.lock().settings.update(hints);
    }

    /// Its size in bytes.
    pub fn size(&self) -> Result<usize> {
        self.storage.disk.size()
    }

    /// Truncates or extends it. Collective.
    pub fn set_size(&self, size: i64) -> Result<()> {
        self.resize(size, Disk::set_size)
    }

    /// Has storage allocated for its first `size` bytes. Collective.
    pub fn preallocate(&self, size: i64) -> Result<()> {
        self.resize(size, Disk::preallocate)
    }

    /// Brings this rank's writes to the device, and lets it see those that others have. Collective.
    pub fn sync(&self) -> Result<()> {
        let (team, Storage { disk, has_delegated, .. }) = (self.settle(), &*self.storage);
        let flushed = disk.flush();
        let flushed =
            if has_delegated.swap(false, Relaxed) { agree(team, flushed) } else { flushed };
        disk.revalidate();
        flushed
    }

    /// Whether accesses that conflict behave as if one came wholly after the other.
    pub fn is_atomic(&self) -> bool {
        self.state.lock().settings.is_atomic
    }

    /// Collective.
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        same(self.settle(), "the atomicity", Ok(is_atomic.into()))?;
        self.state.lock().settings.is_atomic = is_atomic;
        Ok(())
    }

    /// Changes what this rank sees of the file, and puts every pointer at its start. Collective.
    pub fn set_view(&self, new: Result<NewView<'_>>) -> Result<()> {
        let (team, is_sequential) = (self.settle(), self.mode.has(Mode::SEQUENTIAL));
        let checked = new.and_then(|new| {
            let is_writable = !self.mode.has(Mode::READ_ONLY);
            let mut view = View::new(&new.etype, new.filetype, new.representation, is_writable)?;
            ensure!(
                new.displacement.is_none() == is_sequential,
                Arg,
                "the displacement must be the current one for a sequential file, and only for that"
            );
            view.displacement = natural(new.displacement.unwrap_or(0), "displacement")?;
            Ok((FxBuildHasher.hash_one(new.representation_name) as usize, view, new.hints))
        });
        same(
            team,
            "the data representation",
            checked.as_ref().map(|it| it.0).map_err(Error::clone),
        )?;
        let (_, mut view, hints) = checked?;
        let reached = by_first(team, || self.shared.update(Op::Replace, 0))?;
        if is_sequential {
            view.displacement = self.view().byte_offset(reached)?;
        }
        let mut state = self.state.lock();
        (state.view, state.position) = (Arc::new(view), 0);
        state.settings.update(&hints);
        Ok(())
    }

    /// Where the view starts, in bytes.
    pub fn displacement(&self) -> usize {
        self.view().displacement
    }

    /// How the view stores elements.
    pub fn representation(&self) -> Representation {
        self.view().representation.clone()
    }

    /// Where in the file the etype at `offset` starts.
    pub fn byte_offset(&self, offset: i64) -> Result<usize> {
        self.view().byte_offset(natural(offset, "offset")?)
    }

    /// This rank's pointer, in etypes.
    pub fn position(&self) -> Result<usize> {
        self.mode.check_random_access().map(|()| self.state.lock().position)
    }

    /// The shared pointer, in etypes.
    pub fn shared_position(&self) -> Result<usize> {
        self.mode.check_random_access().and_then(|()| self.shared.update(Op::NoOp, 0))
    }

    /// Moves this rank's pointer.
    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        let position = self.sought(offset, whence, self.position()?)?;
        self.state.lock().position = position;
        Ok(())
    }

    /// Moves the shared pointer. Collective.
    pub fn seek_shared(&self, offset: i64, whence: Result<Whence>) -> Result<()> {
        let (team, whence) = (self.settle(), self.mode.check_random_access().and(whence));
        let mark = whence.clone().map(|whence| FxBuildHasher.hash_one((offset, whence)) as usize);
        same(team, "the offset or what it counts from", mark)?;
        let seek = || {
            let position = self.sought(offset, whence?, self.shared_position()?)?;
            self.shared.update(Op::Replace, position)
        };
        by_first(team, seek).map(drop)
    }

    fn sought(&self, offset: i64, whence: Whence, current: usize) -> Result<usize> {
        let from = match whence {
            Whence::Start => 0,
            Whence::Current => current,
            Whence::End => self.view().end(self.size()?),
        };
        let position =
            from.checked_add_signed(offset as isize).filter(|&it| it <= i64::MAX as usize);
        position.ok_or_else(|| error!(Arg, "an offset of {offset} from {from} is outside the view"))
    }

    fn resize(&self, size: i64, change: fn(&Disk, usize) -> Result<()>) -> Result<()> {
        let allowed = self.mode.check_allows(Direction::Write).and(self.mode.check_random_access());
        let size = same(self.settle(), "the size", allowed.and(natural(size, "size")))?;
        by_first(self.team(), || change(&self.storage.disk, size).map(|()| 0))?;
        self.storage.disk.revalidate();
        Ok(())
    }

    /// The team, for a collective call. It is free once every access that was started has ended.
    fn settle(&self) -> &Team {
        self.independent.drain();
        self.collective.drain();
        self.team()
    }

    fn team(&self) -> &Team {
        self.storage.communicator.team()
    }

    fn view(&self) -> Arc<View> {
        self.state.lock().view.clone()
    }
}

fn natural(number: i64, name: &str) -> Result<usize> {
    number.try_into().map_err(|_| error!(Arg, "the {name} is {number}, but must not be negative"))
}
