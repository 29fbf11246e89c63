//! Two jobs on one coordinator, whose ranks arrive crosswise.

use std::fs;

use farwin_testkit::{built, command, run};

/// A rank of job `$JOB`, whose number is `$1`. The first job's rank 0 arrives, then the second's
/// rank 1, and the other two only once the coordinator has seated or refused both of those.
const RANK: &str = r#"
    case $JOB$1 in
        10) ;;
        21) until farwin ls | grep -q ' at '; do sleep 0.05; done; touch second ;;
        *) until [ -e second ]; do sleep 0.05; done; sleep 0.3 ;;
    esac
    exec "$PROGRAM" --exact identity::ranks_agree_on_their_job --ignored --quiet"#;

#[test]
#[ignore = "the other tests run it as their ranks"]
fn ranks_agree_on_their_job() {
    let mine: u32 = std::env::var("JOB").map_or(0, |job| job.parse().unwrap());
    let job = farwin::init().unwrap();
    let window = farwin::Window::<u32>::allocate(job.world(), 1).unwrap();
    window.fence(|epoch| epoch.write((job.rank() + 1) % job.size(), 0, &[mine])).unwrap();
    assert_eq!(window.local().load(0).unwrap(), mine);
    assert_eq!(job.size(), if mine == 0 { 1 } else { 2 });
}

/// `launch` starts `sh rank N` for both ranks of job `$JOB`, and succeeds if they do.
#[track_caller]
fn both_jobs_succeed(launch: &str) {
    for transport in ["shm", "tcp"] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("rank"), RANK).unwrap();
        let script = format!("job() ( export JOB=$1; {launch} ); job 1 & job 2 || exit; wait $!");
        let mut serve = command(built().join("farwin"));
        serve.args(["serve", "--", "sh", "-c", &script]).current_dir(&folder);
        serve.env("PATH", format!("{}:{}", built().display(), env!("PATH")));
        serve.env("PROGRAM", std::env::current_exe().unwrap()).env("FARWIN_TRANSPORT", transport);
        let output = run(&mut serve).succeeded().stdout;
        assert_eq!(output.matches("1 passed").count(), 4, "{output}");
    }
}

/// `#` in the variables stands for the rank.
#[track_caller]
fn both_jobs_succeed_with(variables: &str) {
    let [first, second] =
        ["0", "1"].map(|it| format!("{} sh rank {it}", variables.replace('#', it)));
    both_jobs_succeed(&format!("{first} & {second} && wait $!"));
}

#[test]
fn jobs_under_torchrun_never_mix() {
    both_jobs_succeed_with("TORCHELASTIC_RUN_ID=none RANK=# WORLD_SIZE=2 MASTER_PORT=2950$JOB");
}

#[test]
fn scripts_that_set_the_same_master_port_never_mix() {
    both_jobs_succeed_with("RANK=# WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500");
}

#[test]
fn steps_under_cray_shasta_never_mix() {
    both_jobs_succeed_with("PMI_JOBID=7 PMI_RANK=# PMI_SIZE=2 SLURM_JOB_ID=7 SLURM_STEP_ID=$JOB");
}

#[test]
fn jobs_started_by_hand_never_mix() {
    both_jobs_succeed_with("FARWIN_RANK=# FARWIN_SIZE=2");
}

#[test]
fn ranks_started_by_hand_are_one_job_though_their_commands_differ() {
    let script = "export FARWIN_SIZE=2; FARWIN_RANK=0 $0 --grid 8 --steps 2 &
        FARWIN_RANK=1 $0 --steps 2 --grid 8 && wait $!";
    let mut serve = command(built().join("farwin"));
    serve.args(["serve", "--", "sh", "-c", script]).arg(built().join("heat"));
    assert!(run(&mut serve).succeeded().stdout.contains("2 rank(s)"));
}

#[test]
#[ignore = "needs MPICH in MPICH_PREFIX"]
fn jobs_under_hydra_never_mix_with_mpich() {
    for line in [
        "-n 2 sh -c 'sh rank $PMI_RANK'",
        "-launcher fork -hosts localhost,127.0.0.2 -n 2 sh -c 'sh rank $PMI_RANK'",
        "-pmi-port -n 2 sh -c 'sh rank $PMI_ID'",
        // The proxy is no ancestor of an orphan, which must ask over PMI_FD.
        "-n 2 sh -c '(sh rank $PMI_RANK &) | cat'",
    ] {
        both_jobs_succeed(&format!("$MPICH_PREFIX/bin/mpiexec {line}"));
    }
}

#[test]
#[ignore = "needs Open MPI in OPEN_MPI_PREFIX"]
fn jobs_under_mpirun_never_mix_with_open_mpi() {
    both_jobs_succeed(
        "$OPEN_MPI_PREFIX/bin/mpirun --allow-run-as-root --oversubscribe -n 2 \
         sh -c 'sh rank $OMPI_COMM_WORLD_RANK'",
    );
}
