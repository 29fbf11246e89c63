//! What a rank is started with.

use std::collections::BTreeSet;
use std::io::Write;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::harness::{farwin, finish, ranks, shell, start};

fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()).collect()
}

#[test]
fn each_rank_learns_its_place_and_the_launcher_is_silent() {
    let job = finish(&mut ranks(3, "echo $FARWIN_RANK/$FARWIN_SIZE ${FARWIN_TRANSPORT-unset}"));
    assert_eq!(job.sorted_lines(), ["0/3 unset", "1/3 unset", "2/3 unset"]);
    assert_eq!(job.outcome(), (Some(0), ""));
}

#[test]
fn ranks_share_a_token_that_no_other_job_has() {
    let jobs = [(); 2].map(|()| finish(&mut ranks(2, "echo $FARWIN_TOKEN")));
    let [first, second] = jobs.each_ref().map(|job| job.sorted_lines());
    assert!(first[0].len() == 32 && first[0] == first[1] && first[0] != second[0]);
}

#[test]
fn options_before_the_program_are_the_launchers_and_those_after_it_are_not() {
    let script = r#"echo $FARWIN_TRANSPORT "$@""#;
    let launcher = ["run", "-n", "1", "--transport", "TCP", "sh", "-c", script, "sh"];
    let job = finish(farwin(&launcher).args(["-n", "9", "--", "--help"]));
    assert_eq!(job.text(), "tcp -n 9 -- --help\n");
    assert_eq!(finish(&mut farwin(&["run", "-n", "1", "echo", "-n", "9"])).text(), "9");
}

#[test]
fn the_allowed_cpus_are_shared_out_without_overlap_and_nobody_is_pinned() {
    let allowed = allowed_cpus();
    let script = "echo $FARWIN_CPUS $(grep Cpus_allowed: /proc/self/status)";
    let job = finish(&mut ranks(allowed.len().min(4) as u32, script));
    let own_status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut given = Vec::new();
    for line in job.text().lines() {
        let (cpus, mask) = line.split_once(" Cpus_allowed: ").unwrap();
        assert!(own_status.contains(&format!("Cpus_allowed:\t{mask}\n")));
        given.extend(cpus.split(',').map(|cpu| cpu.parse::<usize>().unwrap()));
    }
    given.sort_unstable();
    assert_eq!(given, allowed);
}

#[test]
fn no_cpus_are_given_with_too_many_ranks_or_when_binding_is_off() {
    let script = "echo ${FARWIN_CPUS-unset}";
    let crowded = ranks(allowed_cpus().len() as u32 + 1, script);
    let unbound = farwin(&["run", "-n", "1", "--bind", "none", "sh", "-c", script]);
    for mut command in [crowded, unbound] {
        let job = finish(command.env("FARWIN_CPUS", "0"));
        assert_eq!(BTreeSet::from_iter(job.text().lines()), ["unset"].into());
    }
}

#[test]
fn input_goes_to_rank_0_alone() {
    let mut job = start(&mut ranks(3, "echo $FARWIN_RANK:$(cat)"));
    job.child.stdin.as_ref().unwrap().write_all(b"input").unwrap();
    job.child.stdin = None;
    assert_eq!(job.finish().sorted_lines(), ["0:input", "1:", "2:"]);
}

#[test]
fn ranks_start_with_no_signal_blocked() {
    let job = finish(&mut farwin(&["run", "-n", "1", "grep", "SigBlk", "/proc/self/status"]));
    assert_eq!(job.text(), "SigBlk:\t0000000000000000\n");
}

#[test]
fn a_low_soft_limit_on_open_files_binds_the_ranks_but_not_their_number() {
    let job = finish(&mut shell(r#"ulimit -Sn 32; "$0" run -n 64 sh -c 'ulimit -Sn'"#));
    assert_eq!(job.sorted_lines(), ["32"; 64]);
}

#[test]
fn a_program_that_cannot_run_is_one_error() {
    let job = finish(&mut farwin(&["run", "-n", "4", "./no\x1bsuch"]));
    let error = "farwin: cannot run \"./no\\u{1b}such\": No such file or directory (os error 2)\n";
    assert_eq!(job.outcome(), (Some(127), error));
    assert_eq!(finish(&mut farwin(&["run", "-n", "4", "/dev/null"])).code, Some(126));
}

#[test]
fn bad_arguments_are_usage_errors() {
    for arguments in [&["-n", "0", "true"][..], &["-n", "2"], &["-n2", "--transport=udp", "true"]] {
        assert_eq!(finish(farwin(&["run"]).args(arguments)).code, Some(2), "{arguments:?}");
    }
}

#[test]
fn the_help_of_each_command_has_an_example() {
    for command in ["run", "serve"] {
        let help = finish(&mut farwin(&[command, "--help"]));
        let (_, examples) = help.text().split_once("Example").unwrap();
        assert!(examples.contains(&format!("  farwin {command} ")));
    }
}
