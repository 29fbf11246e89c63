//! The three Fortran bindings.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use farwin_testkit::{built, command, farwin_run, repository, run};

use crate::build::{compile, mpich, scratch, symbols};
use crate::programs::{all_pass_on_rdma, launched_by_mpich, passes};

macro_rules! programs {
    ($($test:ident: $name:literal,)+) => {
        const PROGRAMS: &[&str] = &[$($name),+];

        $(#[test]
        #[ignore = "needs gfortran"]
        fn $test() {
            passes_in_every_binding($name);
        })+
    };
}

programs! {
    every_access_works_in_every_epoch_and_flavor_with_gfortran: "standard/windows.F90",
    messages_and_collectives_take_any_buffer_with_gfortran: "standard/messages.F90",
    strings_logicals_and_handles_are_converted_with_gfortran: "standard/objects.F90",
    callbacks_are_called_and_can_be_called_with_gfortran: "standard/callbacks.F90",
    requests_sessions_and_extensions_convert_their_arguments_with_gfortran: "farwin/requests.F90",
    a_wrong_argument_has_its_class_with_gfortran: "farwin/refusals.F90",
}

const BINDINGS: [&[&str]; 4] =
    [&["-DMPIF_H"], &["-DUSE_MPI"], &["-DUSE_F08"], &["-DUSE_F08", "-DLARGE"]];

const SECTIONS: &str = "farwin/sections.F90";

pub fn fc() -> Command {
    let mut fc = command(built().join("farwin"));
    fc.arg("fc");
    fc
}

/// Optimised, since a wrong declaration shows when the compiler relies on it.
fn build_with(mut compiler: Command, name: &str, folder: &Path, flags: &[&str]) -> PathBuf {
    let program = folder.join((name.to_owned() + &flags.concat()).replace('/', "-"));
    compiler.args(["-O2", "-ffree-line-length-none"]).args(flags).current_dir(folder);
    compiler.arg(repository().join("mpi/tests/fortran").join(name));
    run(compiler.arg("-o").arg(&program)).succeeded();
    program
}

fn build(name: &str, folder: &Path, flags: &[&str]) -> PathBuf {
    build_with(fc(), name, folder, flags)
}

fn build_mixed(folder: &Path) -> PathBuf {
    let object = compile("farwin/mixed", folder, &["-c"]);
    let name = object.file_name().unwrap().to_str().unwrap();
    build("farwin/mixed.f90", folder, &[name])
}

pub fn passes_in_every_binding(name: &str) {
    let folder = scratch();
    for (flags, ranks) in BINDINGS.into_iter().zip([2, 3, 4, 1]) {
        let program = build(name, folder.path(), flags);
        for transport in ["shm", "tcp"] {
            passes(farwin_run(ranks, transport).arg(&program));
        }
    }
}

#[test]
#[ignore = "needs gfortran"]
fn the_bindings_and_c_share_handles_attributes_and_addresses_with_gfortran() {
    let folder = scratch();
    let program = build_mixed(folder.path());
    for transport in ["shm", "tcp"] {
        passes(farwin_run(3, transport).arg(&program));
    }
}

#[test]
#[ignore = "needs gfortran"]
fn array_sections_with_gaps_suit_every_call_of_the_modules_with_gfortran() {
    let folder = scratch();
    for (flags, ranks) in BINDINGS[1..].iter().zip([2, 3, 1]) {
        let program = build(SECTIONS, folder.path(), flags);
        for transport in ["shm", "tcp"] {
            passes(farwin_run(ranks, transport).arg(&program));
        }
    }
}

#[test]
#[ignore = "needs gfortran"]
fn another_compiler_gets_modules_without_descriptors_with_gfortran() {
    let folder = scratch();
    let other = folder.path().join("other");
    fs::write(&other, "[ \"$1\" = --version ] && echo Other || exec gfortran \"$@\"\n").unwrap();
    let mut compiler = fc();
    compiler.env("FARWIN_FC", format!("sh {}", other.display()));
    let program = build_with(compiler, "standard/windows.F90", folder.path(), BINDINGS[2]);
    assert!(symbols(&program, "--undefined-only").contains("mpi_put_f08_"));
    passes(farwin_run(2, "shm").arg(program));
}

#[test]
#[ignore = "needs gfortran and the soft-RoCE rig"]
fn every_program_passes_on_rdma() {
    let folder = scratch();
    let programs = PROGRAMS.iter().zip(BINDINGS.iter().cycle());
    let programs = programs.map(|(name, flags)| build(name, folder.path(), flags));
    let others = [build_mixed(folder.path()), build(SECTIONS, folder.path(), BINDINGS[2])];
    all_pass_on_rdma(&programs.chain(others).collect::<Vec<_>>());
}

/// Only `mpif.h` is independent of the compiler that built MPICH.
#[test]
#[ignore = "needs gfortran and MPICH_PREFIX"]
fn the_standard_programs_pass_with_mpich() {
    let (folder, prefix) = (scratch(), mpich());
    let mut printed = String::new();
    for name in PROGRAMS.iter().filter(|name| name.starts_with("standard/")) {
        let mut gfortran = command("gfortran");
        gfortran.arg("-I").arg(prefix.join("include")).arg("-L").arg(prefix.join("lib"));
        gfortran.args(["-fallow-argument-mismatch", "-Wl,--no-as-needed", "-lmpifort", "-lmpi"]);
        gfortran.arg(format!("-Wl,-rpath,{}", prefix.join("lib").display()));
        let program = build_with(gfortran, name, folder.path(), BINDINGS[0]);
        printed += &passes(launched_by_mpich("3").arg(program)).stdout;
    }
    assert!(printed.contains("MPICH"), "{printed}");
}

#[test]
#[ignore = "needs gfortran"]
fn each_way_of_spelling_names_finds_the_procedures_and_the_markers_with_gfortran() {
    let folder = scratch();
    for option in ["-fno-underscoring", "-fsecond-underscore"] {
        let program = build("standard/messages.F90", folder.path(), &["-DUSE_F08", option]);
        passes(farwin_run(2, "shm").arg(program));
    }
}

/// As Python loads its extensions.
#[test]
#[ignore = "needs gfortran"]
fn libraries_that_are_loaded_apart_share_the_markers_with_gfortran() {
    let folder = scratch();
    let first =
        build("farwin/plugin.f90", folder.path(), &["-shared", "-fPIC", "-Wl,--fatal-warnings"]);
    let second = folder.path().join("second.so");
    fs::copy(&first, &second).unwrap();
    let host = compile("farwin/host", folder.path(), &["-Wl,--as-needed"]);
    passes(farwin_run(2, "shm").args([host, first, second]));
}

#[test]
#[ignore = "needs gfortran"]
fn profilers_of_both_languages_see_a_call_once_between_them_with_gfortran() {
    let folder = scratch();
    let profiler = compile("farwin/profiler", folder.path(), &["-shared", "-fPIC"]);
    let preload = format!("LD_PRELOAD={}", profiler.display());
    let program = build("farwin/profiled.f", folder.path(), &[]);
    let ended = passes(farwin_run(2, "tcp").args(["env", &preload]).arg(program));
    assert_eq!(ended.stdout.matches("0 puts, 0 others\n").count(), 2, "{ended:?}");
}

#[test]
#[ignore = "needs gfortran"]
fn a_profiler_in_c_sees_the_calls_of_every_binding_with_gfortran() {
    let folder = scratch();
    let profiler = compile("farwin/profiler", folder.path(), &["-shared", "-fPIC"]);
    let preload = format!("LD_PRELOAD={}", profiler.display());
    for flags in &BINDINGS[..3] {
        let program = build("farwin/counted.F90", folder.path(), flags);
        let ended = passes(farwin_run(1, "shm").args(["env", &preload]).arg(program));
        assert!(ended.stdout.contains("1 puts, 1 others\n"), "{flags:?}: {ended:?}");
    }
}

#[test]
#[ignore = "needs gfortran"]
fn an_abort_flushes_what_the_program_printed_with_gfortran() {
    let folder = scratch();
    let program = build("farwin/refusals.F90", folder.path(), &["-DUSE_MPI"]);
    let ended = run(farwin_run(1, "shm").arg(program).arg("abort"));
    assert_eq!((ended.status.code(), &ended.stdout[..]), (Some(42), "last words\n"), "{ended:?}");
}

#[test]
#[ignore = "needs gfortran"]
fn the_modules_refuse_an_argument_of_the_wrong_kind_with_gfortran() {
    let folder = scratch();
    for module in ["mpi", "mpi_f08"] {
        let compiles = |size: &str| {
            let call = format!("call MPI_Win_attach(MPI_WIN_NULL, x, {size}, i)");
            fs::write(folder.path().join("a.f90"), format!("use {module}\n{call}\nend\n")).unwrap();
            run(fc().args(["-c", "a.f90"]).current_dir(&folder)).status.success()
        };
        assert!(compiles("4_MPI_ADDRESS_KIND") && !compiles("4"), "{module}");
    }
}

/// The functions of `mpi.h` that Fortran has too, and those that only Fortran has.
fn procedures() -> Vec<String> {
    let library = symbols(&built().join("libmpi_abi.so"), "--defined-only");
    let in_c = library.iter().filter(|name| name.starts_with("MPI") && crate::header::is_c(name));
    let shared = in_c.filter(|name| !["_toint", "_fromint"].iter().any(|end| name.ends_with(end)));
    let shared = shared.filter(|name| !name.starts_with("MPI_T_"));
    let cptr = ["Alloc_mem", "Win_allocate", "Win_allocate_shared", "Win_shared_query"];
    let callbacks = ["MPI_", "MPI_Comm_", "MPI_Type_", "MPI_Win_"].into_iter().flat_map(|stem| {
        let endings = match stem {
            "MPI_" => ["Null_copy", "Dup", "Null_delete"],
            _ => ["null_copy", "dup", "null_delete"],
        };
        endings.map(|ending| format!("{stem}{ending}_fn"))
    });
    let own = cptr.map(|name| format!("MPI_{name}_cptr")).into_iter().chain(callbacks);
    shared.cloned().chain(own).chain(["MPI_F_sync_reg".into()]).collect()
}

#[test]
fn every_procedure_has_every_spelling_and_a_twin_of_each() {
    let library = symbols(&built().join("libmpi_abi.so"), "--defined-only");
    let procedures = procedures();
    assert!(procedures.len() > 250);
    for name in procedures.iter().flat_map(|name| [name.clone(), format!("P{name}")]) {
        let f08 = format!("{name}_f08");
        let mut expected = vec![format!("{name}_f"), f08.clone()];
        let mut stems = vec![&name, &f08];
        // Only `mpi_f08` has large counts.
        if name.ends_with("_c") {
            expected.remove(0);
            stems.remove(0);
        }
        for stem in stems {
            expected.push(stem.to_uppercase());
            expected.extend(["", "_", "__"].map(|end| stem.to_lowercase() + end));
        }
        expected.retain(|spelling| !library.contains(spelling));
        assert!(expected.is_empty(), "{expected:?}");
    }
}

/// The others are generated from the same kinds of argument, and C's tests call each.
#[test]
#[ignore = "needs gfortran"]
fn the_test_programs_call_every_procedure_of_windows_and_attributes_with_gfortran() {
    let folder = scratch();
    let programs = PROGRAMS.iter().flat_map(|name| {
        [BINDINGS[1], BINDINGS[3]]
            .map(|flags| build(name, folder.path(), &[flags, &["-O0"]].concat()))
    });
    let called: BTreeSet<_> = programs.flat_map(|it| symbols(&it, "--undefined-only")).collect();
    let is_called = |name: &String| {
        ["_", "_f08_"].iter().any(|end| called.contains(&(name.to_lowercase() + end)))
            || ["_fts", "_f08ts"].iter().any(|end| called.contains(&format!("{name}{end}")))
    };
    let is_wanted = |name: &String| {
        let words = ["win_", "put", "accumulate", "_attr", "keyval", "_dup_fn", "_null_", "_mem"];
        !name.starts_with("MPIX_") && words.iter().any(|word| name.to_lowercase().contains(word))
    };
    let untested: Vec<_> =
        procedures().into_iter().filter(|it| is_wanted(it) && !is_called(it)).collect();
    assert!(untested.is_empty(), "{untested:?}");
}
