//! The lines that people write for MPICH's `mpiexec` and Open MPI's `mpirun`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use tempfile::TempDir;

use crate::harness::{Finished, finish, shell};

/// A folder with `mpiexec`, `mpirun`, and a program `show` that prints its place and `$1`'s value.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for name in ["mpiexec", "mpirun"] {
            symlink(env!("CARGO_BIN_EXE_farwin"), folder.0.path().join(name)).unwrap();
        }
        // A shell writes it, since a file that this process has open may be too busy to run.
        let script = r#"echo 'eval echo $FARWIN_RANK/$FARWIN_SIZE ${1:+\${$1-unset\}}' >body
            { echo '#!/bin/sh'; cat body; } >show; mkdir sub"#;
        assert_eq!(folder.run(script).outcome(), (Some(0), ""));
        fs::set_permissions(folder.0.path().join("show"), PermissionsExt::from_mode(0o755))
            .unwrap();
        folder
    }

    fn run(&self, script: &str) -> Finished {
        finish(shell(script).current_dir(&self.0))
    }

    #[track_caller]
    fn expect(&self, line: &str, expected: &[&str]) {
        let job = self.run(&format!("./mpiexec {line}"));
        assert_eq!((job.outcome(), &*job.sorted_lines()), ((Some(0), ""), expected), "{line}");
    }
}

#[test]
fn the_usual_options_start_the_ranks_under_every_name() {
    let folder = Folder::new();
    for options in [
        "-np 2",
        "--np=2",
        "-n2",
        "--oversubscribe --allow-run-as-root -c 2",
        "--bind-to none --bind-to core:overload-allowed -n 2",
        "--map-by :OVERSUBSCRIBE --mca btl self,vader -np 2",
        "--map-by ppr:2:node",
        "-launcher fork -genvall -ppn 2",
        "-host localhost -n 2",
        "-hosts localhost,127.0.0.1",
        "-H $(hostname):2",
        "-hosts LOCALHOST:8 -ppn 1 -n 2",
    ] {
        for launcher in ["./mpiexec", "./mpirun", "$0 run"] {
            let job = folder.run(&format!("{launcher} {options} ./show"));
            assert_eq!(job.outcome(), (Some(0), ""), "{options}");
            assert_eq!(job.sorted_lines(), ["0/2", "1/2"], "{options}");
        }
    }
    folder.expect("show", &["0/1"]);
}

#[test]
fn a_host_file_is_read_however_it_was_saved() {
    let folder = Folder::new();
    let utf16 = "\u{feff}localhost:2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        "localhost slots=2",
        "localhost\nlocalhost\n",
        "\u{feff}# ours\r\n\r\n  localhost:2  # both cores\r\n",
    ];
    for bytes in texts.map(Vec::from).into_iter().chain([utf16]) {
        fs::write(folder.0.path().join("hosts"), bytes).unwrap();
        for option in ["-f", "--hostfile", "-machinefile"] {
            folder.expect(&format!("{option} hosts ./show"), &["0/2", "1/2"]);
        }
    }
}

#[test]
fn each_program_of_a_line_gets_its_ranks_its_variables_and_its_folder() {
    let folder = Folder::new();
    let show = |first: &str, second: &str| format!("{first} ./show A : -np 2 {second} ./show A");
    folder.expect(&show("-env A 1", ""), &["0/3 1", "1/3 unset", "2/3 unset"]);
    folder.expect(&show("-genv A -1", "-env A=2"), &["0/3 -1", "1/3 2", "2/3 2"]);
    folder.expect(&show("-x A=b=c -x HOME", ""), &["0/3 b=c", "1/3 b=c", "2/3 b=c"]);
    folder.expect(&show("", "-x A=2"), &["0/3 unset", "1/3 2", "2/3 2"]);
    folder.expect("-wdir / pwd : -wdir /proc printenv PWD", &["/", "/proc"]);
    folder.expect("-wdir sub ../show : -wdir sub ./show", &["0/2", "1/2"]);
    folder.expect("-- echo a : b", &["a : b"]);
    folder.expect("-n 2 -stdin 1 sh -c 'echo $FARWIN_RANK$(cat)' <<.\nx\n.", &["0", "1x"]);
    fs::write(folder.0.path().join("both"), "# two\r\n-env A 'a b' ./show A\r\n./show").unwrap();
    folder.expect("-configfile both", &["0/2 a b", "1/2"]);
    let paths = folder.run("./mpirun -x LD_LIBRARY_PATH=/mine printenv LD_LIBRARY_PATH");
    assert!(paths.text().ends_with("/mine\n"), "{}", paths.text());
}

#[test]
fn a_script_finds_its_rank_where_the_other_launchers_put_it() {
    let script = "echo $PMI_RANK $OMPI_COMM_WORLD_LOCAL_RANK $PMI_SIZE $OMPI_COMM_WORLD_SIZE";
    Folder::new().expect(&format!("-n 2 sh -c '{script}'"), &["0 0 2 2", "1 1 2 2"]);
}

#[test]
fn lines_of_output_can_be_labelled() {
    let folder = Folder::new();
    folder.expect("-l -n 2 printf 'a\\nb\\n'", &["[0] a", "[0] b", "[1] a", "[1] b"]);
    folder.expect("--output TAG echo a", &["[1,0]<stdout>: a"]);
    let both = "--tag-output sh -c 'echo a; echo b >&2' 2>&1";
    folder.expect(both, &["[1,0]<stderr>: b", "[1,0]<stdout>: a"]);
}

#[test]
fn a_time_limit_ends_the_job() {
    for line in ["./mpirun --timeout 0.1", "MPIEXEC_TIMEOUT=0.1 ./mpiexec"] {
        let job = Folder::new().run(&format!("{line} -n 2 sleep 100"));
        let error = "farwin: the job was ended at its time limit of 100ms\n";
        assert_eq!(job.outcome(), (Some(124), error));
    }
}

#[test]
fn the_version_is_printed() {
    for line in ["./mpiexec --version", "./mpirun -V", "$0 run -version"] {
        let shown = Folder::new().run(line);
        let version = concat!("farwin ", env!("CARGO_PKG_VERSION"), "\n");
        assert_eq!((shown.code, shown.text()), (Some(0), version));
    }
}

#[test]
fn a_line_that_cannot_be_obeyed_runs_nothing_and_says_why() {
    let folder = Folder::new();
    for (line, cause) in [
        ("-hostz a ./show", "no option \"-hostz\""),
        ("-n two ./show", "-n takes a number from 1, not \"two\""),
        ("-n 70000 ./show", "65536"),
        ("-n 2 ./show :", "no program"),
        ("-n 2 ./show : --frob ./show", "no option \"--frob\""),
        ("--map-by ppr:2:socket ./show", "give their number with -n"),
        ("-npersocket 2 ./show", "give their number with -n"),
        ("-genv A", "-genv needs a value"),
        ("-f absent ./show", "cannot read \"absent\""),
        ("-f /dev/null ./show", "names no host"),
        ("-f /dev/zero ./show", "longer than"),
        ("-wdir absent ./show", "cannot enter \"absent\""),
        ("-wdir show ./show", "cannot enter \"show\""),
        (
            "-hosts localhost,192.0.2.1 -ppn 2 -genv A 'b c' ./show",
            "farwin serve --listen 0.0.0.0:0 -- mpiexec.hydra -hosts localhost:2,192.0.2.1:2 -n 4 \
             -env A='b c' ./show\n",
        ),
    ] {
        let job = folder.run(&format!("./mpiexec {line}"));
        assert!(job.code != Some(0) && job.stdout.is_empty(), "{line}");
        assert!(job.stderr.contains(cause), "{line}: {}", job.stderr);
    }
}
