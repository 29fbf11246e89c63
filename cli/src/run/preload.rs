//! Gets farwin's MPI library into a program whose `RPATH` leads to another.
//!
//! The loader looks there before `LD_LIBRARY_PATH`, and with that library each rank would be a job of one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::installation::{Installation, SONAME};

const PRELOAD: &str = "LD_PRELOAD";

/// Whether each program would load another library.
#[derive(Default)]
pub struct Preloads(RefCell<HashMap<OsString, bool>>);

impl Preloads {
    /// `rank` has the rest of its environment.
    pub fn apply(&self, installation: &Installation, rank: &mut Command) {
        let own = installation.lib.join(SONAME);
        let mut known = self.0.borrow_mut();
        if *known.entry(rank.get_program().into()).or_insert_with(|| loads_another(rank, &own)) {
            // A profiling library must come first.
            let given = rank.get_envs().find(|(name, _)| *name == PRELOAD).and_then(|it| it.1);
            let mut list = given.map(OsStr::to_owned).or(env::var_os(PRELOAD)).unwrap_or_default();
            list.extend([":".as_ref(), own.as_os_str()]);
            rank.env(PRELOAD, list);
        }
    }
}

fn loads_another(rank: &Command, own: &Path) -> bool {
    let mut ldd = Command::new("ldd");
    let search = rank.get_envs().filter(|(name, _)| *name == "LD_LIBRARY_PATH");
    ldd.envs(search.filter_map(|(name, value)| Some((name, value?))));
    let Ok(listing) = ldd.arg(rank.get_program()).stdin(Stdio::null()).output() else {
        return false;
    };
    String::from_utf8_lossy(&listing.stdout).lines().any(|line| {
        let found = line.trim().strip_prefix(SONAME).and_then(|rest| rest.strip_prefix(" => "));
        let found = found.and_then(|rest| Path::new(rest.rsplit_once(" (")?.0).canonicalize().ok());
        found.is_some_and(|found| own.canonicalize().is_ok_and(|own| own != found))
    })
}
