//! Compiles the programs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use farwin_testkit::{built, command, repository, run};
use tempfile::TempDir;

/// A folder that a guest can see too.
pub fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn source(name: &str) -> PathBuf {
    repository().join(format!("mpi/tests/c/{name}.c"))
}

pub fn cc() -> Command {
    let mut cc = command(built().join("farwin"));
    cc.args(["cc", "-std=gnu11", "-Wall", "-Wextra", "-Werror", "-pthread"]);
    cc
}

pub fn compile(name: &str, folder: &Path, flags: &[&str]) -> PathBuf {
    let program = folder.join(name.replace('/', "-") + &flags.concat());
    run(cc().args(flags).arg(source(name)).arg("-o").arg(&program)).succeeded();
    program
}

/// The program with the plain calls, and with the large-count ones.
pub fn both_forms(name: &str, folder: &Path) -> [PathBuf; 2] {
    [compile(name, folder, &[]), compile(name, folder, &["-DLARGE"])]
}

/// The dynamic symbols that `which`, an option of `nm`, selects.
pub fn symbols(file: &Path, which: &str) -> BTreeSet<String> {
    let listing = run(command("nm").args(["--dynamic", which]).arg(file)).succeeded().stdout;
    listing.lines().filter_map(|line| line.split(' ').next_back()).map(Into::into).collect()
}

/// Where MPICH 5 is installed, with its library for the standard ABI.
pub fn mpich() -> PathBuf {
    std::env::var_os("MPICH_PREFIX").expect("MPICH_PREFIX names MPICH's prefix").into()
}
