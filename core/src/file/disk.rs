//! One rank's descriptor of a file, and the system calls on it.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use farwin_engine::datatype::Direction;
use farwin_engine::{Error, ErrorClass, Result, ensure};
use parking_lot::{Mutex, MutexGuard};

use super::Mode;

/// ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS. One kernel sees all their locks, which cost little.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];

pub(super) struct Disk {
    file: fs::File,
    pub path: PathBuf,
    pub is_readable: bool,
    /// Whether it is on a local file system, for every rank.
    pub is_local: bool,
    is_dirty: AtomicBool,
    /// A range lock belongs to the descriptor, so it does not keep this rank's threads apart.
    locker: Mutex<()>,
}

pub(super) struct RangeLock<'a> {
    disk: &'a Disk,
    range: Range<usize>,
    _turn: MutexGuard<'a, ()>,
}

impl Disk {
    pub fn open(path: &Path, mode: Mode, permissions: u32) -> Result<Self> {
        ensure!(!path.as_os_str().is_empty(), BadFile, "the file's name is empty");
        let open = |is_readable| {
            let mut options = fs::OpenOptions::new();
            options.read(is_readable).write(!mode.has(Mode::READ_ONLY)).mode(permissions);
            options.create(mode.has(Mode::CREATE));
            options.create_new(mode.has(Mode::CREATE) && mode.has(Mode::EXCLUSIVE));
            options.open(path).map(|file| (file, is_readable))
        };
        // Sieving reads what it writes around.
        let opened = open(true).or_else(|cause| match cause.kind() {
            ErrorKind::PermissionDenied if mode.has(Mode::WRITE_ONLY) => open(false),
            _ => Err(cause),
        });
        let opened = opened.and_then(|(file, is_readable)| match file.metadata()? {
            it if it.is_dir() => Err(io::Error::from_raw_os_error(libc::EISDIR)),
            it => Ok((file, is_readable, it.is_file())),
        });
        let (file, is_readable, is_regular) =
            opened.map_err(|cause| failed("open", path, cause))?;
        let (is_dirty, locker) = Default::default();
        let disk = Self { file, path: path.into(), is_readable, is_local: false, is_dirty, locker };
        let has_locks = || disk.control(libc::F_OFD_GETLK, libc::F_WRLCK, &(0..1)).is_ok();
        Ok(Self { is_local: is_regular && disk.is_on_local_file_system() && has_locks(), ..disk })
    }

    /// Fills `buffer`, unless the file ends sooner, and gives the length read.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            match retried(|| self.file.read_at(&mut buffer[done..], (offset + done) as u64)) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(cause) => return Err(self.failed("read", cause)),
            }
        }
        Ok(done)
    }

    /// As [`read`](Self::read), with zeros for what is past the end.
    pub fn read_padded(&self, offset: usize, buffer: &mut [u8]) -> Result<()> {
        self.read(offset, buffer).map(|len| buffer[len..].fill(0))
    }

    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.change("write", || self.file.write_all_at(data, offset as u64))
    }

    pub fn size(&self) -> Result<usize> {
        self.file.metadata().map(|it| it.len() as usize).map_err(|it| self.failed("examine", it))
    }

    pub fn set_size(&self, size: usize) -> Result<()> {
        self.change("resize", || self.file.set_len(size as u64))
    }

    pub fn preallocate(&self, size: usize) -> Result<()> {
        self.change("preallocate", || {
            // SAFETY: it takes no pointer.
            match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size as i64) } {
                code if code == 0 || size == 0 => Ok(()),
                code => Err(io::Error::from_raw_os_error(code)),
            }
        })
    }

    /// Brings this rank's changes to the device.
    pub fn flush(&self) -> Result<()> {
        if !self.is_dirty.swap(false, Relaxed) {
            return Ok(());
        }
        match self.file.sync_data() {
            // A device such as /dev/null keeps nothing.
            Err(cause) if cause.kind() != ErrorKind::InvalidInput => {
                Err(self.failed("flush", cause))
            }
            _ => Ok(()),
        }
    }

    /// Lets this rank see what other hosts have flushed. NFS drops its cache when a lock is taken.
    pub fn revalidate(&self) {
        if !self.is_local && self.is_readable {
            let (_turn, unused) = (self.locker.lock(), i64::MAX as usize - 1..i64::MAX as usize);
            for kind in [libc::F_RDLCK, libc::F_UNLCK] {
                let _ = self.control(libc::F_OFD_SETLK, kind, &unused);
            }
        }
    }

    /// Waits until no other access that conflicts holds any of `range`, which is not empty.
    pub fn lock(&self, range: Range<usize>, direction: Direction) -> Result<RangeLock<'_>> {
        let kind = if direction == Direction::Read { libc::F_RDLCK } else { libc::F_WRLCK };
        let lock = RangeLock { disk: self, _turn: self.locker.lock(), range: range.clone() };
        let taken = self.control(libc::F_OFD_SETLK, kind, &range).or_else(|_| {
            // A lock that belongs to a process is the program's own, which may be held for this very
            // access. It keeps out other ranks as well as one of ours would.
            match self.control(libc::F_OFD_GETLK, kind, &range)? {
                holder if holder.l_pid as u32 == std::process::id() => Ok(holder),
                _ => self.control(libc::F_OFD_SETLKW, kind, &range),
            }
        });
        taken.map(|_| lock).map_err(|cause| self.failed("lock a range of", cause))
    }

    fn control(&self, command: i32, kind: i32, range: &Range<usize>) -> io::Result<libc::flock> {
        let mut lock = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: range.start as i64,
            l_len: range.len() as i64,
            l_pid: 0,
        };
        // SAFETY: each of the commands takes a pointer to a lock.
        retried(|| match unsafe { libc::fcntl(self.file.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock),
        })
    }

    fn is_on_local_file_system(&self) -> bool {
        let system = rustix::fs::fstatfs(&self.file);
        system.is_ok_and(|system| LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)))
    }

    fn change(&self, verb: &str, call: impl FnMut() -> io::Result<()>) -> Result<()> {
        let outcome = retried(call);
        self.is_dirty.store(true, Relaxed);
        outcome.map_err(|cause| self.failed(verb, cause))
    }

    fn failed(&self, verb: &str, cause: io::Error) -> Error {
        failed(verb, &self.path, cause)
    }
}

impl Drop for RangeLock<'_> {
    fn drop(&mut self) {
        let _ = self.disk.control(libc::F_OFD_SETLK, libc::F_UNLCK, &self.range);
    }
}

pub(super) fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|cause| failed("delete", path, cause))
}

fn retried<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

fn failed(verb: &str, path: &Path, cause: io::Error) -> Error {
    let class = match cause.raw_os_error().unwrap_or(libc::EIO) {
        libc::ENOENT => ErrorClass::NoSuchFile,
        libc::EEXIST => ErrorClass::FileExists,
        libc::EACCES | libc::EPERM => ErrorClass::Access,
        libc::EROFS => ErrorClass::ReadOnly,
        libc::ENOSPC => ErrorClass::NoSpace,
        libc::EDQUOT => ErrorClass::Quota,
        libc::ENAMETOOLONG | libc::ENOTDIR | libc::EISDIR | libc::ELOOP => ErrorClass::BadFile,
        libc::EBUSY | libc::ETXTBSY => ErrorClass::FileInUse,
        libc::EFAULT => ErrorClass::Buffer,
        _ => ErrorClass::Io,
    };
    Error::new(class, format!("cannot {verb} {}: {cause}", path.display()))
}
