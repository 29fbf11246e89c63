//! `farwin fc`. A compiled module suits only its own compiler, so each gets its own on first use.

use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use farwin_runtime::settings::{ENVIRONMENT, FC};
use tempfile::TempDir;

use crate::compile::{Extra, Language, Options, wrap};
use crate::installation::{Installation, MODULE_SOURCE, PORTABLE_MODULE_SOURCE};

const FORTRAN: Language = Language(FC);

/// `mpif.h` has no interfaces, so gfortran would refuse buffers of two types in one file.
const ANY_BUFFER: &str = "-fallow-argument-mismatch";

/// What the compiler generates for the modules' types, which `CLASS(*)` needs. It is static, so
/// that no program depends on the modules' folder.
const LIBRARY: &str = "farwin_modules";

pub fn compile(options: &Options) -> Result<ExitCode> {
    let installation = Installation::find()?;
    let mut compiler = FORTRAN.compiler()?;
    let version =
        output_of(compiler.arg("--version")).with_context(|| FORTRAN.cannot_run(&compiler))?;
    let (source, flags): (_, &[_]) = match version.contains("GNU Fortran") {
        true => (MODULE_SOURCE, &[ANY_BUFFER]),
        false => (PORTABLE_MODULE_SOURCE, &[]),
    };
    let modules = modules(&installation, source, &version)?;
    wrap(&FORTRAN, options, &installation, Extra { flags, modules: Some((&modules, LIBRARY)) })
}

/// The folder of this compiler's modules: in the installation, or else in the user's cache.
fn modules(installation: &Installation, source: &str, version: &str) -> Result<PathBuf> {
    let source = installation.include.join(source);
    let text = fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
    let mut key = DefaultHasher::new();
    (text, version, ENVIRONMENT.value(&FC)?).hash(&mut key);
    let name = format!("{:016x}", key.finish());

    let stores: Vec<_> = [installation.modules()].into_iter().chain(user_cache()).collect();
    if let Some(found) = stores.iter().map(|store| store.join(&name)).find(|it| it.is_dir()) {
        return Ok(found);
    }
    let (store, draft) =
        stores.iter().find_map(|store| Some((store, draft_in(store).ok()?))).with_context(
            || format!("cannot write the Fortran modules to any of {stores:?}; set XDG_CACHE_HOME"),
        )?;
    build(&source, draft.path()).context("cannot build the modules mpi and mpi_f08")?;
    // The folder appears whole or not at all. Under a parallel make, the first to finish wins.
    let folder = store.join(name);
    match fs::rename(&draft, &folder) {
        Err(cause) if !folder.is_dir() => {
            Err(cause).with_context(|| format!("cannot write {}", folder.display()))
        }
        _ => Ok(folder),
    }
}

fn build(source: &Path, folder: &Path) -> Result<()> {
    let (object, archive) = (format!("{LIBRARY}.o"), format!("lib{LIBRARY}.a"));
    let mut compiler = FORTRAN.compiler()?;
    output_of(compiler.args(["-fPIC", "-c", "-o", &object]).arg(source).current_dir(folder))?;
    output_of(Command::new("ar").args(["rcs", &archive, &object]).current_dir(folder)).map(drop)
}

fn user_cache() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("farwin/modules"))
}

/// The umask decides who else can use it.
fn draft_in(store: &Path) -> io::Result<TempDir> {
    fs::create_dir_all(store)?;
    tempfile::Builder::new().permissions(Permissions::from_mode(0o777)).tempdir_in(store)
}

fn output_of(tool: &mut Command) -> Result<String> {
    let output = tool.stdin(Stdio::null()).output().with_context(|| format!("{tool:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{tool:?}: {}\n{}", output.status, complaint.trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
