//! Generates the headers, the source of the Fortran modules and the library's entry points from the tables in `api/`.

mod api;
mod constants;
mod exports;
mod fortran;
mod header;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use api::Buffers;

const SONAME: &str = "libmpi_abi.so.1";
const EXTENSIONS: &str = "\
/* Programs for Open MPI look here for the MPIX_ names, which mpi.h has. */
#include <mpi.h>
";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=api");
    println!("cargo::rerun-if-changed=build");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");

    let api = api::Api::read()?;
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(out.join("constants.rs"), constants::constants(&api))?;
    fs::write(out.join("entry.rs"), exports::exports(&api))?;
    fs::write(out.join("fortran_entry.rs"), fortran::exports(&api))?;
    fs::write(out.join("fortran_markers.rs"), fortran::markers::in_rust())?;

    // Cargo cannot be told of further artifacts. OUT_DIR is <profile>/build/<package>/out.
    let profile = out.ancestors().nth(3).expect("OUT_DIR is inside the profile's folder");
    fs::create_dir_all(profile.join("include"))?;
    fs::write(profile.join("include/mpi.h"), header::header(&api))?;
    fs::write(profile.join("include/mpi-ext.h"), EXTENSIONS)?;
    fs::write(profile.join("include/mpif.h"), fortran::header(&api))?;
    fs::write(profile.join("include/farwin_mpi.f90"), fortran::modules(&api, Buffers::Described))?;
    fs::write(
        profile.join("include/farwin_mpi_portable.f90"),
        fortran::modules(&api, Buffers::ByAddress),
    )?;
    link_soname(profile)
}

fn link_soname(folder: &Path) -> io::Result<()> {
    match std::os::unix::fs::symlink("libmpi_abi.so", folder.join(SONAME)) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}
