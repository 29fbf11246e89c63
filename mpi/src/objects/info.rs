//! Info objects.

use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;

use farwin::raw::{Hints, Job};
use parking_lot::Mutex;

use crate::abi::*;
use crate::error::{Result, invalid};
use crate::job;
use crate::table::Table;

/// Keys and values in the order in which the keys were set. C's strings need not be UTF-8.
pub type Entries = Vec<(Vec<u8>, Vec<u8>)>;

static INFOS: Table<Mutex<Entries>> = Table::new();
static ENVIRONMENT: OnceLock<Mutex<Entries>> = OnceLock::new();

impl InfoHandle {
    pub fn new(entries: Entries) -> Result<Self> {
        Ok(INFOS.insert(Mutex::new(entries)).map(Self)?)
    }

    pub fn from_hints(hints: &Hints) -> Result<Self> {
        Self::new(hints.iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn get(self) -> Result<&'static Mutex<Entries>> {
        if self == MPI_INFO_ENV {
            return Ok(ENVIRONMENT.get_or_init(|| Mutex::new(environment())));
        }
        let null = ("MPI_INFO_NULL", MPI_INFO_NULL.0);
        INFOS.get(self.0).ok_or_else(|| invalid(MPI_ERR_INFO, "info", self.0, null))
    }

    /// `MPI_INFO_NULL` has none.
    pub fn hints(self) -> Result<Hints> {
        if self == MPI_INFO_NULL {
            return Ok(Hints::new());
        }
        let (entries, text) = (self.get()?.lock(), String::from_utf8_lossy);
        Ok(entries.iter().map(|(key, value)| (text(key), text(value))).collect())
    }

    pub fn remove(self) -> Result {
        ensure!(self != MPI_INFO_ENV, MPI_ERR_INFO, "MPI_INFO_ENV cannot be freed");
        self.get().map(|_| drop(INFOS.remove(self.0)))
    }
}

/// How this process was started, as far as that is known. It is the same before `MPI_Init`.
pub fn environment() -> Entries {
    let mut arguments = std::env::args_os().map(OsStringExt::into_vec);
    let size = job::get().map(|job| job.size as usize).ok().or_else(Job::expected_size);
    let system = rustix::system::uname();
    let entries = [
        ("command", arguments.next()),
        ("argv", Some(arguments.collect::<Vec<_>>().join(&b' '))),
        ("maxprocs", size.map(|size| size.to_string().into())),
        ("host", Some(system.nodename().to_bytes().into())),
        ("arch", Some(system.machine().to_bytes().into())),
        ("wdir", std::env::current_dir().ok().map(|path| path.into_os_string().into_vec())),
    ];
    let fits = |value: &Vec<u8>| (1..MPI_MAX_INFO_VAL as usize).contains(&value.len());
    entries.into_iter().filter_map(|(key, value)| Some((key.into(), value.filter(fits)?))).collect()
}
