//! The wrappers and the installation, as build systems use them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use farwin_testkit::{built, command, farwin_run, repository, run, run_within};

use crate::build::{cc, mpich, scratch};
use crate::fortran::fc;

fn example() -> PathBuf {
    repository().join("examples/c/histogram.c")
}

/// Cargo gives tests a library path that has the library, which would hide a failure to find it.
#[track_caller]
fn prints_the_histogram(launch: &mut Command) {
    let ended = run(launch.env_remove("LD_LIBRARY_PATH")).succeeded();
    assert!(ended.stdout.ends_with("100000 rolls\n"), "{ended:?}");
}

fn fortran_example() -> PathBuf {
    repository().join("examples/fortran/jacobi.f90")
}

#[track_caller]
fn finds_the_line(launch: &mut Command) {
    let ended = run(launch.env_remove("LD_LIBRARY_PATH")).succeeded();
    assert!(ended.stdout.starts_with("a straight line after"), "{ended:?}");
}

/// Installs twice, and then moves the prefix to a path with a space.
fn installed(folder: &Path) -> PathBuf {
    let (first, prefix) = (folder.join("first"), folder.join("the prefix"));
    for farwin in [built().join("farwin"), first.join("bin/farwin")] {
        run(command(farwin).args(["install", "--prefix"]).arg(&first)).succeeded();
    }
    fs::rename(first, &prefix).unwrap();
    prefix
}

fn cmake(project: &Path, prefix: &Path, arguments: &[&str]) -> String {
    let mut cmake = command("cmake");
    cmake.env("CMAKE_PREFIX_PATH", prefix).env_remove("LD_LIBRARY_PATH");
    run(cmake.current_dir(project).args(arguments)).succeeded().stdout
}

#[test]
fn installing_leaves_another_mpi_alone_unless_it_is_forced() {
    let prefix = scratch();
    let header = prefix.path().join("include/mpi.h");
    fs::create_dir(header.parent().unwrap()).unwrap();
    fs::write(&header, "another's").unwrap();
    let mut install = command(built().join("farwin"));
    let refused = run(install.args(["install", "--prefix"]).arg(prefix.path()));
    assert!(refused.stderr.contains("mpi.h\" belongs to another MPI"), "{refused:?}");
    assert_eq!(fs::read_to_string(&header).unwrap(), "another's");
    assert_eq!(fs::read_dir(prefix.path()).unwrap().count(), 1);
    run(install.arg("--force")).succeeded();
    assert!(fs::read_to_string(&header).unwrap().contains("MPI_Win_create"));
}

#[test]
fn the_example_runs_with_and_without_a_launcher() {
    let folder = scratch();
    let program = folder.path().join("histogram");
    run(cc().arg(example()).arg("-o").arg(&program)).succeeded();
    prints_the_histogram(&mut command(&program));
    for transport in ["shm", "tcp"] {
        prints_the_histogram(farwin_run(3, transport).arg(&program));
    }
}

#[test]
fn the_launcher_supplies_the_library_to_a_program_that_has_no_path_to_it() {
    let folder = scratch();
    let program = folder.path().join("histogram");
    let mut cc = command("cc");
    cc.arg(example()).arg("-I").arg(built().join("include")).arg("-L").arg(built());
    run(cc.args(["-lmpi_abi", "-o"]).arg(&program)).succeeded();
    let alone = run(command(&program).env_remove("LD_LIBRARY_PATH"));
    assert!(alone.stderr.contains("libmpi_abi.so.1"), "{alone:?}");
    prints_the_histogram(farwin_run(2, "shm").arg(&program));
    let mpiexec = installed(folder.path()).join("bin/mpiexec");
    prints_the_histogram(command(mpiexec).args(["-np", "2"]).arg(&program));
}

#[test]
fn the_launcher_supplies_the_library_to_a_program_whose_rpath_leads_to_another() {
    let folder = scratch();
    let (program, other) = (folder.path().join("histogram"), folder.path().join("libmpi_abi.so.1"));
    run(command("cc").args(["-shared", "-xc", "/dev/null", "-o"]).arg(other)).succeeded();
    let mut cc = command("cc");
    cc.arg(example()).arg("-I").arg(built().join("include")).arg("-L").arg(built());
    cc.arg(format!("-Wl,--disable-new-dtags,-rpath,{}", folder.path().display()));
    run(cc.args(["-lmpi_abi", "-o"]).arg(&program)).succeeded();
    let alone = run(command(&program).env("LD_LIBRARY_PATH", built()));
    assert!(alone.stderr.contains("undefined symbol"), "{alone:?}");
    prints_the_histogram(farwin_run(2, "shm").arg(&program));
}

#[test]
fn an_installed_mpicc_compiles_and_links_in_separate_steps() {
    let folder = scratch();
    let mpicc = installed(folder.path()).join("bin/mpicc");
    // As autoconf calls it: CC names the wrapper itself.
    let mpicc = |arguments: &[&str]| {
        let mut step = command(&mpicc);
        run(step.env("CC", &mpicc).current_dir(&folder).args(arguments)).succeeded().stdout
    };
    mpicc(&["-v"]);
    mpicc(&["-c", example().to_str().unwrap()]);
    mpicc(&["histogram.o"]);
    prints_the_histogram(&mut command(folder.path().join("a.out")));
    assert!(mpicc(&["-show"]).contains("-lmpi_abi") && !mpicc(&["-show", "-c"]).contains("-lmpi"));
}

#[test]
fn a_missing_compiler_is_named_with_the_variable_that_chooses_it() {
    let ended = run(cc().env("FARWIN_CC", "no-such-compiler -O2").arg("x.c"));
    assert!(ended.stderr.contains("cannot run no-such-compiler; FARWIN_CC"), "{ended:?}");
    assert!(!ended.status.success());
    let ended = run(fc().env("FARWIN_FC", "no-such-compiler -O2").arg("x.f90"));
    assert!(ended.stderr.contains("cannot run no-such-compiler; FARWIN_FC"), "{ended:?}");
    assert!(!ended.status.success());
}

#[test]
#[ignore = "needs gfortran"]
fn the_fortran_example_is_standard_and_runs_with_gfortran() {
    let folder = scratch();
    let program = folder.path().join("jacobi");
    let strict = ["-O2", "-std=f2018", "-pedantic", "-Wall", "-Wextra", "-Werror"];
    let ended = run(fc().args(strict).arg(fortran_example()).arg("-o").arg(&program)).succeeded();
    assert_eq!(ended.stderr, "");
    finds_the_line(&mut command(&program));
    for transport in ["shm", "tcp"] {
        finds_the_line(farwin_run(3, transport).arg(&program));
    }
}

#[test]
#[ignore = "needs gfortran"]
fn first_uses_of_mpifort_at_once_leave_one_set_of_modules_with_gfortran() {
    let folder = scratch();
    let prefix = installed(folder.path());
    let mpifort = |arguments: &[&str]| {
        run(command(prefix.join("bin/mpifort")).current_dir(&folder).args(arguments)).succeeded()
    };
    std::thread::scope(|scope| {
        for object in ["a.o", "b.o", "c.o", "d.o"] {
            scope.spawn(|| mpifort(&["-c", fortran_example().to_str().unwrap(), "-o", object]));
        }
    });
    assert_eq!(fs::read_dir(prefix.join("lib/farwin/modules")).unwrap().count(), 1);
    mpifort(&["d.o"]);
    finds_the_line(&mut command(folder.path().join("a.out")));
}

#[test]
#[ignore = "needs gfortran"]
fn modules_go_to_the_users_cache_if_the_prefix_cannot_take_them_with_gfortran() {
    let folder = scratch();
    let (prefix, cache) = (installed(folder.path()), folder.path().join("cache"));
    // Unlike a lack of permission, this stops root too.
    let obstacle = prefix.join("lib/farwin/modules");
    fs::write(&obstacle, "").unwrap();
    let mpifort = |cache: &Path, compiler: &str| {
        let mut step = command(prefix.join("bin/mpifort"));
        step.env("XDG_CACHE_HOME", cache).env("FARWIN_FC", compiler).current_dir(&folder);
        run(step.arg(fortran_example()))
    };
    assert!(mpifort(&obstacle, "gfortran").stderr.contains("set XDG_CACHE_HOME"));
    let too_old = mpifort(&cache, "gfortran -std=f95");
    assert!(too_old.stderr.contains("cannot build the modules"), "{too_old:?}");
    for compiler in ["gfortran", "gfortran -g", "gfortran"] {
        mpifort(&cache, compiler).succeeded();
    }
    assert_eq!(fs::read_dir(cache.join("farwin/modules")).unwrap().count(), 2);
    fs::remove_dir_all(cache).unwrap();
    finds_the_line(&mut command(folder.path().join("a.out")));
}

#[test]
#[ignore = "needs CMake and gfortran"]
fn find_package_finds_all_three_fortran_bindings_with_cmake() {
    let folder = scratch();
    let prefix = installed(folder.path());
    let project = format!(
        "cmake_minimum_required(VERSION 3.16)
         project(user Fortran)
         find_package(MPI 5.0 REQUIRED)
         message(STATUS \"bindings: ${{MPI_Fortran_HAVE_F77_HEADER}} \
                 ${{MPI_Fortran_HAVE_F90_MODULE}} ${{MPI_Fortran_HAVE_F08_MODULE}}\")
         add_executable(jacobi \"{}\")
         target_link_libraries(jacobi MPI::MPI_Fortran)",
        fortran_example().display()
    );
    fs::write(folder.path().join("CMakeLists.txt"), project).unwrap();
    let configured = cmake(folder.path(), &prefix, &["-B", "build"]);
    assert!(configured.contains("bindings: TRUE TRUE TRUE"), "{configured}");
    cmake(folder.path(), &prefix, &["--build", "build"]);
    finds_the_line(&mut command(folder.path().join("build/jacobi")));
}

#[test]
#[ignore = "needs CMake, pkg-config and a C++ compiler"]
fn find_package_and_pkg_config_find_an_installation_with_cmake() {
    let folder = scratch();
    let prefix = installed(folder.path());
    let project = format!(
        "cmake_minimum_required(VERSION 3.16)
         project(user C CXX)
         find_package(MPI 5.0 REQUIRED)
         add_executable(by_module \"{0}\")
         target_link_libraries(by_module MPI::MPI_C)
         find_package(PkgConfig REQUIRED)
         pkg_check_modules(FARWIN REQUIRED IMPORTED_TARGET farwin)
         add_executable(by_pkg_config \"{0}\")
         target_link_libraries(by_pkg_config PkgConfig::FARWIN)
         add_custom_target(launch ${{MPIEXEC_EXECUTABLE}} ${{MPIEXEC_NUMPROC_FLAG}} 2 ./by_module)",
        example().display()
    );
    fs::write(folder.path().join("CMakeLists.txt"), project).unwrap();
    let cmake = |arguments: &[&str]| cmake(folder.path(), &prefix, arguments);
    assert!(cmake(&["-B", "build"]).contains(&format!("Found MPI_C: {}", prefix.display())));
    cmake(&["--build", "build"]);
    assert!(cmake(&["--build", "build", "--target", "launch"]).contains("100000 rolls"));
    prints_the_histogram(&mut command(folder.path().join("build/by_pkg_config")));
}

/// A source in each language.
fn three_languages(folder: &Path) {
    for (from, to) in [(example(), "a.c"), (fortran_example(), "c.f90")] {
        fs::copy(from, folder.join(to)).unwrap();
    }
    let source =
        "#include <mpi.h>\nint main() { return MPI_Init(nullptr, nullptr) + MPI_Finalize(); }";
    fs::write(folder.join("b.cpp"), source).unwrap();
}

/// Runs a script in `folder`, with an installation first in `PATH`, and then what it has built.
fn builds_three_languages(folder: &Path, script: &str) {
    let prefix = folder.join("prefix");
    run(command(built().join("farwin")).args(["install", "--prefix"]).arg(&prefix)).succeeded();
    three_languages(folder);
    let mut shell = command("sh");
    shell.args(["-ec", &format!("PATH=$PWD/prefix/bin:$PATH; mpic++ -c b.cpp; {script}")]);
    run(shell.env_remove("LD_LIBRARY_PATH").current_dir(folder)).succeeded();
    prints_the_histogram(&mut command(folder.join("out/a")));
    run(command(folder.join("out/b")).env_remove("LD_LIBRARY_PATH")).succeeded();
    finds_the_line(&mut command(folder.join("out/c")));
}

#[test]
#[ignore = "needs Meson, gfortran and a C++ compiler"]
fn c_cxx_and_fortran_are_found_with_meson() {
    let folder = scratch();
    let project = "project('user', 'c', 'cpp', 'fortran')
        foreach it : [['a', 'c', 'c'], ['b', 'cpp', 'cpp'], ['c', 'f90', 'fortran']]
          mpi = dependency('mpi', language: it[2], method: 'config-tool')
          executable(it[0], it[0] + '.' + it[1], dependencies: mpi)
        endforeach";
    fs::write(folder.path().join("meson.build"), project).unwrap();
    builds_three_languages(folder.path(), "meson setup out; meson compile -C out");
}

#[test]
#[ignore = "needs Autoconf and its archive, gfortran and a C++ compiler"]
fn c_cxx_and_fortran_are_found_with_autoconf() {
    let folder = scratch();
    let project = "AC_INIT([user], [1])
        AX_PROG_CC_MPI([], [], [exit 1])
        AX_PROG_CXX_MPI([], [], [exit 1])
        AX_PROG_FC_MPI([], [], [exit 1])
        AC_CONFIG_FILES([build])
        AC_OUTPUT";
    fs::write(folder.path().join("configure.ac"), project).unwrap();
    let build = "@CC@ a.c -o out/a; @CXX@ b.cpp -o out/b; @FC@ c.f90 -o out/c";
    fs::write(folder.path().join("build.in"), build).unwrap();
    let script = "for macro in cc cxx fc; do cat /usr/share/aclocal/ax_prog_${macro}_mpi.m4; done >aclocal.m4
        autoconf; ./configure; mkdir out; sh -e build";
    builds_three_languages(folder.path(), script);
}

#[test]
#[ignore = "needs pip and its index, and takes a minute: .ci/long runs it"]
fn pip_builds_what_the_python_example_needs_with_mpi4py() {
    let folder = scratch();
    let script = r#""$0" install --prefix prefix; python3 -m venv python
        PATH=$PWD/prefix/bin:$PATH CFLAGS=-O0 python/bin/pip install --no-cache-dir --no-binary mpi4py mpi4py numpy"#;
    let mut shell = command("sh");
    shell.args(["-ec", script]).arg(built().join("farwin")).current_dir(&folder);
    run_within(&mut shell, Duration::from_secs(900)).succeeded();
    let python = folder.path().join("python/bin/python");
    for (ranks, transport) in [(3, "shm"), (2, "tcp")] {
        let mut launch = farwin_run(ranks, transport);
        launch
            .env_remove("LD_LIBRARY_PATH")
            .arg(&python)
            .arg(repository().join("examples/python/histogram.py"));
        let ended = run(&mut launch).succeeded();
        assert!(
            ended.stdout.contains("farwin") && ended.stdout.ends_with("100000 rolls\n"),
            "{ended:?}"
        );
    }
}

#[test]
#[ignore = "needs MPICH_PREFIX"]
fn a_program_built_with_mpich_runs_here_without_a_rebuild() {
    let (folder, prefix) = (scratch(), mpich());
    let (program, lib) = (folder.path().join("program"), prefix.join("lib"));
    let mut cc = command("cc");
    cc.arg(crate::build::source("standard/environment")).arg("-DMPI_ABI");
    cc.arg("-I").arg(prefix.join("include")).arg("-L").arg(&lib).arg("-lmpi_abi");
    cc.arg(format!("-Wl,--enable-new-dtags,-rpath,{}", lib.display()));
    run(cc.arg("-o").arg(&program)).succeeded();
    let ended = run(farwin_run(2, "shm").env("LD_LIBRARY_PATH", lib).arg(program)).succeeded();
    assert!(ended.stdout.contains("farwin") && ended.stdout.contains("passed"), "{ended:?}");
}
