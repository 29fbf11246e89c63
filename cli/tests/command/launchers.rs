//! Jobs under other people's launchers.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use farwin_testkit::{built, command, run};

fn program_in(prefix: &str, name: &str) -> PathBuf {
    let folder = env::var_os(prefix).unwrap_or_else(|| panic!("{prefix} names the MPI's prefix"));
    PathBuf::from(folder).join("bin").join(name)
}

/// `launcher` starts three processes of the command that follows it.
fn runs_heat_and_explains_failures(launcher: &Command) {
    let launch = |served: bool, script: &str| {
        let mut job = command("env");
        if served {
            job.arg(built().join("farwin")).args(["serve", "--"]);
        }
        job.arg(launcher.get_program()).args(launcher.get_args());
        job.args(["sh", "-c", script]).arg(built());
        job
    };
    let heat = r#"exec "$0/heat" --grid 50 --steps 60"#;
    let output = run(&mut launch(true, heat)).succeeded().stdout;
    assert!(output.contains("3 rank(s)") && output.contains("matches the serial"), "{output}");

    let ended = run(&mut launch(false, heat));
    assert!(!ended.status.success() && !ended.stdout.contains("matches"), "{ended:?}");
    assert!(ended.stderr.contains("put `farwin serve --` before"), "{ended:?}");

    let all_but_one = format!(r#""$0/farwin" config | grep -q 'is rank 1 of 3' || {heat}"#);
    let ended = run(launch(true, &all_but_one).env("FARWIN_JOIN_TIMEOUT", "3s"));
    assert!(!ended.status.success(), "{ended:?}");
    assert!(ended.stderr.contains("rank 1 never arrived"), "{ended:?}");
}

#[test]
#[ignore = "needs Open MPI in OPEN_MPI_PREFIX"]
fn heat_runs_with_open_mpi() {
    let mut mpirun = Command::new(program_in("OPEN_MPI_PREFIX", "mpirun"));
    runs_heat_and_explains_failures(mpirun.args([
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        "3",
    ]));
}

#[test]
#[ignore = "needs MPICH in MPICH_PREFIX"]
fn heat_runs_with_mpich() {
    runs_heat_and_explains_failures(
        Command::new(program_in("MPICH_PREFIX", "mpiexec")).args(["-n", "3"]),
    );
}

#[test]
fn heat_runs_on_the_variables_of_torchrun() {
    let script = r#"export TORCHELASTIC_RUN_ID=none WORLD_SIZE=3
        RANK=1 "$@" & RANK=2 "$@" &
        RANK=0 "$@"; status=$?; wait; exit $status"#;
    runs_heat_and_explains_failures(Command::new("sh").args(["-c", script, "torchrun"]));
}

#[test]
fn the_coordinator_stays_on_loopback_unless_slurm_places_the_ranks() {
    let mut serve = command(built().join("farwin"));
    serve.args(["serve", "--", "printenv", "FARWIN_COORDINATOR"]).env_remove("SLURM_JOB_ID");
    let address = run(&mut serve).succeeded().stdout;
    assert!(address.starts_with("127.0.0.1:"), "{address}");
}
