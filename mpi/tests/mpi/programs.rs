//! Runs the C programs.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use farwin_testkit::{Ended, built, command, farwin_run, in_guest, run, run_within};

use crate::build::{both_forms, compile, mpich, scratch};

/// A test for each of some C programs, and the list of them.
macro_rules! c_programs {
    ($($test:ident: $name:literal,)+) => {
        pub const PROGRAMS: &[&str] = &[$($name),+];

        $(#[test]
        fn $test() {
            $crate::programs::passes_on_shm_and_tcp($name);
        })+
    };
}

pub(crate) use c_programs;

c_programs! {
    every_access_works_in_every_epoch_and_flavor: "standard/access",
    attributes_are_copied_and_deleted_by_their_callbacks: "standard/attributes",
    infos_and_error_handlers_keep_what_they_are_given: "standard/environment",
    messages_match_and_requests_complete: "standard/messages",
    every_send_mode_delivers: "standard/modes",
    requests_can_be_cancelled_looked_at_and_made_by_the_program: "standard/requests",
    sessions_need_no_init: "standard/sessions",
    settings_are_control_variables: "farwin/tools",
    what_mpi_leaves_open_is_as_the_manual_says: "farwin/limits",
    a_revoked_communicator_can_be_shrunk: "farwin/recovery",
    a_request_may_be_left_before_it_has_ended: "farwin/leftovers",
    threads_may_call_at_once: "standard/threads",
    windows_describe_themselves: "standard/windows",
    a_wrong_handle_is_an_error: "farwin/handles",
    a_wrong_argument_has_its_class_and_handler: "farwin/refusals",
    a_wait_that_only_finished_ranks_could_end_is_an_error: "farwin/finished",
    messages_take_bounded_memory_and_never_deadlock_for_it: "farwin/flow",
    costs_grow_no_faster_than_the_work: "farwin/growth",
    a_datatype_of_many_fields_takes_little_memory: "farwin/gathers",
    data_arrives_when_the_kernel_refuses_to_copy_it: "farwin/unreadable",
    a_write_has_been_applied_when_its_request_ends: "farwin/applied",
    a_burst_of_sends_arrives_whatever_follows_it: "farwin/bursts",
    pool_memory_is_reached_for_as_long_as_it_is_attached: "farwin/attachments",
    a_request_has_its_own_result_and_its_windows_timeout: "farwin/requests",
    one_call_completes_the_requests_of_several_workers: "farwin/workers",
    read_only_memory_is_a_source_and_a_window: "farwin/pinned",
    no_thread_of_the_library_takes_a_signal: "farwin/signals",
}

pub fn all() -> impl Iterator<Item = &'static str> {
    [PROGRAMS, crate::collectives::PROGRAMS, crate::files::PROGRAMS].concat().into_iter()
}

#[track_caller]
pub fn passes(launch: &mut Command) -> Ended {
    let ended = run(launch).succeeded();
    assert!(ended.stdout.lines().any(|line| line == "passed"), "{launch:?}: {ended:?}");
    ended
}

pub fn passes_on_shm_and_tcp(name: &str) {
    let folder = scratch();
    let [plain, large] = both_forms(name, folder.path());
    passes(&mut command(&plain));
    for transport in ["shm", "tcp"] {
        passes(farwin_run(5, transport).arg(&plain));
        passes(farwin_run(2, transport).arg(&large));
    }
}

#[test]
#[ignore = "needs the soft-RoCE rig"]
fn every_program_passes_on_rdma() {
    let folder = scratch();
    let programs: Vec<PathBuf> = all().map(|name| compile(name, folder.path(), &[])).collect();
    all_pass_on_rdma(&programs);
}

pub fn all_pass_on_rdma(programs: &[PathBuf]) {
    let script = r#"for program; do "$0" run -n 3 --transport rdma "$program" || exit; done"#;
    let mut guest = in_guest("sh");
    guest.args(["-c", script]).arg(built().join("farwin")).args(programs);
    let limit = Duration::from_secs(60) * (programs.len() as u32 + 5);
    let ended = run_within(&mut guest, limit).succeeded();
    assert_eq!(ended.stdout.matches("passed").count(), programs.len(), "{ended:?}");
}

#[test]
#[ignore = "needs the soft-RoCE rig"]
fn a_window_of_any_size_works_under_a_limit_on_locked_memory_on_rdma() {
    let script = r#"ulimit -l 8192
        for kib in 4000 6000 6400 6600 6800 7000 12000; do
            setpriv --reuid 1000 --regid 1000 --clear-groups --inh-caps=-all "$0" run -n 2 \
                sh -c 'FARWIN_HOST_ID=$FARWIN_RANK exec "$0" "$1"' "$1" $kib
        done"#;
    let (folder, mut guest) = (scratch(), in_guest("sh"));
    let program = compile("farwin/pinned", folder.path(), &[]);
    let script = format!("chmod a+x {}; {script}", folder.path().display());
    let ended = run(guest.args(["-ec", &script]).arg(built().join("farwin")).arg(program));
    assert_eq!(ended.succeeded().stdout.matches("passed").count(), 7);
}

/// MPICH's `mpiexec`, up to the name of the program.
pub fn launched_by_mpich(ranks: &str) -> Command {
    let mut mpiexec = command(mpich().join("bin/mpiexec"));
    mpiexec.env("LD_LIBRARY_PATH", mpich().join("lib")).env("UCX_TLS", "self,sm");
    mpiexec.args(["-launcher", "fork", "-hosts", "127.0.0.1", "-n", ranks]);
    mpiexec
}

#[test]
#[ignore = "needs MPICH_PREFIX"]
fn the_standard_programs_pass_unchanged_with_mpich() {
    let folder = scratch();
    let mut printed = String::new();
    for name in all().filter(|name| name.starts_with("standard/")) {
        for (program, ranks) in both_forms(name, folder.path()).iter().zip(["3", "2"]) {
            printed += &passes(launched_by_mpich(ranks).arg(program)).stdout;
        }
    }
    assert!(printed.contains("MPICH") && !printed.contains("farwin"), "{printed}");
}

#[test]
#[ignore = "needs 5 GiB of memory"]
fn large_counts_move_more_than_four_gibibytes() {
    let folder = scratch();
    let program = compile("farwin/huge", folder.path(), &[]);
    for transport in ["shm", "tcp"] {
        passes(farwin_run(2, transport).arg(&program));
    }
}

#[test]
fn survivors_agree_on_a_loss_and_go_on() {
    let folder = scratch();
    let program = compile("farwin/recovery", folder.path(), &[]);
    for transport in ["shm", "tcp"] {
        let ended = run(farwin_run(4, transport).arg("--keep-going").arg(&program).arg("lose"));
        assert!(ended.stdout == "passed\n" && !ended.stderr.contains(": on rank"), "{ended:?}");
    }
}

#[test]
fn a_rank_that_shares_its_core_with_a_computation_sleeps_instead_of_yielding() {
    let folder = scratch();
    passes(farwin_run(2, "shm").arg(compile("farwin/starving", folder.path(), &[])));
}

#[test]
fn ranks_share_memory_only_with_those_on_their_host() {
    let folder = scratch();
    let program = compile("farwin/hosts", folder.path(), &[]);
    let script = r#"FARWIN_HOST_ID=host$((FARWIN_RANK % 2)) exec "$0""#;
    passes(farwin_run(4, "auto").args(["sh", "-c", script]).arg(program));
}

#[test]
fn a_fatal_error_ends_the_job_and_names_the_rank_the_call_and_the_cause() {
    let folder = scratch();
    let program = compile("farwin/endings", folder.path(), &[]);
    for (how, status, message) in [
        ("range", 48, "farwin: rank 1: MPI_Put: an access of 4 bytes at offset 2 is outside"),
        ("abort", 42, "farwin: rank 1: MPI_Abort: the program gave the error code 42"),
        ("abort-256", 1, "farwin: rank 1: MPI_Abort: the program gave the error code 256"),
        ("vanish", 58, "farwin: rank 0: MPI_Win_fence: rank 1 is gone"),
        ("early", 16, "MPI_Barrier: called before MPI_Init (MPI_ERR_OTHER)"),
        ("late", 16, "farwin: rank 1: MPI_Win_fence: called after MPI_Finalize"),
    ] {
        for transport in ["shm", "tcp"] {
            let ended = run(farwin_run(2, transport).arg(&program).arg(how));
            assert_eq!(ended.status.code(), Some(status), "{how}: {ended:?}");
            assert!(ended.stderr.contains(message), "{how}: {ended:?}");
            let is_flushed = ended.stdout.contains("last words");
            assert_eq!(is_flushed, !matches!(how, "vanish" | "early"), "{how}: {ended:?}");
        }
    }
}

#[test]
fn a_profiling_library_sees_each_call_of_the_program_once_and_no_other() {
    let folder = scratch();
    let profiler = compile("farwin/profiler", folder.path(), &["-shared", "-fPIC"]);
    let program = compile("farwin/profiled", folder.path(), &[]);
    let preload = format!("LD_PRELOAD={}", profiler.display());
    let ended = passes(farwin_run(2, "tcp").args(["env", &preload]).arg(program));
    assert_eq!(ended.stdout.matches("2 puts, 1 others\n").count(), 2, "{ended:?}");
}
