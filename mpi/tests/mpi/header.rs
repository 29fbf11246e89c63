//! Holds the header to the library, to the tests and to the standard ABI.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use farwin_testkit::{built, command, run};

use crate::build::{both_forms, cc, compile, mpich, scratch, symbols};

fn header() -> String {
    fs::read_to_string(built().join("include/mpi.h")).unwrap()
}

/// The word before the parameter list.
fn name_of(declaration: &str) -> &str {
    declaration.split('(').next().unwrap().rsplit(' ').next().unwrap()
}

fn prototypes(header: &str) -> impl Iterator<Item = &str> {
    let is_declaration = |line: &&str| line.ends_with(");") && !line.starts_with([' ', '#']);
    header.lines().filter(is_declaration).filter(|line| !line.starts_with("typedef"))
}

/// Whether it is a C name of MPI. Fortran's are all in one case, or have a suffix.
pub fn is_c(name: &str) -> bool {
    ["MPI_", "MPIX_"].iter().any(|prefix| name.trim_start_matches('P').starts_with(prefix))
        && name.contains(char::is_lowercase)
        && !name.ends_with("_f")
        && !name.ends_with("_fts")
        && !name.contains("_f08")
}

fn c_symbols(file: &Path, which: &str) -> BTreeSet<String> {
    symbols(file, which).into_iter().filter(|name| is_c(name)).collect()
}

#[test]
fn the_library_exports_what_the_header_declares_and_a_twin_of_each() {
    let header = header();
    let declared: BTreeSet<_> = prototypes(&header).map(|it| name_of(it).to_owned()).collect();
    assert_eq!(c_symbols(&built().join("libmpi_abi.so"), "--defined-only"), declared);
    let (plain, twins): (Vec<_>, Vec<_>) = declared.iter().partition(|it| it.starts_with("MPI"));
    assert!(plain.len() > 250);
    assert!(plain.into_iter().eq(twins.iter().map(|twin| &twin[1..])));
}

#[test]
fn the_test_programs_call_every_function() {
    let (folder, header) = (scratch(), header());
    let programs = crate::programs::all().flat_map(|name| both_forms(name, folder.path()));
    let programs = programs.chain([compile("farwin/endings", folder.path(), &[])]);
    let called: BTreeSet<_> = programs.flat_map(|it| c_symbols(&it, "--undefined-only")).collect();
    let functions = prototypes(&header).map(name_of).filter(|name| name.starts_with("MPI"));
    let untested: Vec<_> = functions.filter(|name| !called.contains(*name)).collect();
    assert!(untested.is_empty(), "{untested:?}");
}

#[test]
fn the_header_is_valid_in_old_and_new_c() {
    let folder = scratch();
    let source = folder.path().join("twice.c");
    fs::write(&source, "#include <mpi.h>\n#include <mpi.h>\n").unwrap();
    for standard in ["-std=c89", "-std=c17"] {
        run(cc().args([standard, "-pedantic", "-fsyntax-only"]).arg(&source)).succeeded();
    }
}

const TYPES: &str = "MPI_Aint MPI_Offset MPI_Count MPI_Status MPI_Comm MPI_Win MPI_Datatype \
                     MPI_Group MPI_Info MPI_Op MPI_Request MPI_Errhandler MPI_File MPI_Message \
                     MPI_Session MPI_T_enum MPI_T_cvar_handle MPI_T_cb_safety MPI_T_source_order";

/// A program that prints every constant and the layout of every type. It repeats our prototypes
/// and typedefs, which is an error unless they agree with the header that it includes.
fn probe(header: &str) -> String {
    let is_typedef = |line: &&str| line.starts_with("typedef") && line.ends_with(';');
    let repeated = header.lines().filter(is_typedef).chain(prototypes(header));
    // A name must be declared before it is repeated, or the repeat would prove nothing.
    let functions = prototypes(header).map(name_of).map(|name| format!("sizeof &{name},\n"));
    let constants = header.lines().filter_map(|line| line.strip_prefix("#define MPI_"));
    let constants = constants.map(|line| format!("MPI_{}", line.split(' ').next().unwrap()));
    let constants = constants.flat_map(|name| [format!("sizeof({name})"), name]);
    let layouts =
        TYPES.split(' ').flat_map(|it| [format!("sizeof({it})"), format!("_Alignof({it})")]);
    let fields = ["SOURCE", "TAG", "ERROR"].map(|it| format!("offsetof(MPI_Status, MPI_{it})"));
    let facts = constants.chain(layouts).chain(fields);
    let prints = facts.map(|fact| format!("printf(\"{fact} %lld\\n\", (long long)({fact}));\n"));
    format!(
        "#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>\n\
         size_t declared[] = {{{}}};\n{}\nint main(void) {{\n{}}}\n",
        functions.collect::<String>(),
        repeated.collect::<Vec<_>>().join("\n"),
        prints.collect::<String>()
    )
}

#[test]
#[ignore = "needs MPICH_PREFIX"]
fn every_constant_type_and_prototype_agrees_with_mpich() {
    let header = header();
    let standard = header.lines().filter(|line| !line.contains("MPIX_"));
    let (folder, header) = (scratch(), standard.collect::<Vec<_>>().join("\n"));
    let (source, program) = (folder.path().join("probe.c"), folder.path().join("probe"));
    fs::write(&source, probe(&header)).unwrap();
    let [ours, theirs] = [built().join("include"), mpich().join("include")].map(|include| {
        let mut cc = command("cc");
        cc.args(["-std=c11", "-Werror", "-DMPI_ABI", "-I"]).arg(include);
        run(cc.arg(&source).arg("-o").arg(&program)).succeeded();
        run(&mut command(&program)).succeeded().stdout
    });
    assert!(ours.lines().count() > 500, "{ours}");
    ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));

    let reference = fs::read_to_string(mpich().join("include/mpi_abi.h")).unwrap();
    for name in prototypes(&header).map(name_of) {
        let large = format!(" {name}_c(");
        assert_eq!(header.contains(&large), reference.contains(&large), "{large}");
    }
    let ours: BTreeSet<_> = prototypes(&header).map(name_of).collect();
    let standard =
        |name: &&str| name.starts_with("MPI_") && !name.contains("2f") && !name.contains("2c");
    let missing =
        prototypes(&reference).map(name_of).filter(standard).filter(|it| !ours.contains(it));
    assert_eq!(missing.collect::<Vec<_>>(), [""; 0]);
}
