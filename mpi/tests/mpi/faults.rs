//! C programs whose ranks abort, are stopped or are cut off.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use farwin_testkit::{Hosts, built, command, in_guest, run, run_within};

use crate::build::{compile, scratch};

fn shell_on(transport: &str) -> Command {
    let mut shell = if transport == "rdma" { in_guest("sh") } else { command("sh") };
    shell.env("FARWIN_TRANSPORT", transport).arg("-c");
    shell
}

fn abort_ends_ranks_started_by_hand(transport: &str) {
    let folder = scratch();
    let script = r#"for how in abort range; do
        "$0" serve -- sh -c 'for rank in 0 1 2 3 4; do
            (FARWIN_RANK=$rank FARWIN_SIZE=5 "$0" on "$1"; echo " status $?") &
        done; wait' "$1" $how
    done"#;
    let mut shell = shell_on(transport);
    shell.arg(script).arg(built().join("farwin")).arg(compile(
        "farwin/endings",
        folder.path(),
        &[],
    ));
    let ended = run(&mut shell).succeeded();
    let count = |text| ended.stdout.matches(text).count();
    assert_eq!(
        ["status 42", "status 48", "last words", "returned"].map(count),
        [5, 5, 2, 0],
        "{ended:?}"
    );
}

#[test]
fn abort_ends_a_large_job_without_its_coordinator() {
    let folder = scratch();
    let script = r#"for rank in $(seq 0 65); do
        (COORDINATOR_PID=$PPID FARWIN_HOST_ID=$((rank / 2)) FARWIN_RANK=$rank FARWIN_SIZE=66 \
            timeout 50 "$0" on abort-alone; echo " status $?") &
    done; wait; kill -CONT $PPID"#;
    let mut serve = command(built().join("farwin"));
    serve.args(["serve", "--", "sh", "-c", script]).arg(compile(
        "farwin/endings",
        folder.path(),
        &[],
    ));
    let ended = run(&mut serve).succeeded();
    assert_eq!(ended.stdout.matches("status 42").count(), 66, "{ended:?}");
}

fn freed_memory_is_never_written_again(transport: &str) {
    let folder = scratch();
    let script = r#"for memory in heap pool; do for stopped in between amid; do
        "$0" run -n 2 --keep-going "$1" $memory $stopped hint
        FARWIN_PEER_TIMEOUT=$2 "$0" run -n 2 --keep-going "$1" $memory $stopped setting
    done; done"#;
    let mut shell = shell_on(transport);
    shell.arg(script).arg(built().join("farwin")).arg(compile(
        "farwin/revoked",
        folder.path(),
        &[],
    ));
    shell.arg(if transport == "rdma" { "5" } else { "2" });
    let ended = run_within(&mut shell, Duration::from_secs(400));
    assert_eq!(ended.stdout, "passed\n".repeat(8), "{ended:?}");
}

macro_rules! on_every_transport {
    ($($check:ident),+) => {$(
        mod $check {
            #[test]
            fn on_shm() {
                super::$check("shm");
            }

            #[test]
            fn on_tcp() {
                super::$check("tcp");
            }

            #[test]
            #[ignore = "needs the soft-RoCE rig"]
            fn on_rdma() {
                super::$check("rdma");
            }
        }
    )+};
}

on_every_transport!(abort_ends_ranks_started_by_hand, freed_memory_is_never_written_again);

/// Runs `outage.c` on two hosts, and `meanwhile` once it is under way. Gives its last line.
fn across(
    hosts: &Hosts,
    variables: &[(&str, &str)],
    argument: &Path,
    meanwhile: impl FnOnce(),
) -> String {
    let folder = scratch();
    let (program, address) =
        (compile("farwin/outage", folder.path(), &[]), format!("{}:7471", Hosts::address(0, 0)));
    let on = |host: u8| {
        let mut command = hosts.command(host, "timeout");
        command.arg("200").envs(variables.iter().copied());
        command.envs([
            ("FARWIN_COORDINATOR", &*address),
            ("FARWIN_TOKEN", "outage"),
            ("FARWIN_SIZE", "2"),
        ]);
        command.env("FARWIN_RANK", host.to_string()).env("FARWIN_TRANSPORT", "tcp");
        command
    };
    let mut second = on(1).arg(&program).arg(argument).spawn().unwrap();
    let mut first = on(0);
    first.arg(built().join("farwin")).args(["serve", "--listen", &address, "--"]).arg(&program);
    let mut first = first.arg(argument).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(first.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == "ready"));
    meanwhile();
    let outcome = lines.next().unwrap();
    assert!(first.wait().unwrap().success());
    second.wait().unwrap();
    outcome
}

const CUT: &str = "nft 'add table ip cut
    add chain ip cut inward { type filter hook input priority 0; policy drop; }
    add chain ip cut outward { type filter hook output priority 0; policy drop; }'";

fn outlasts(cut: Duration) {
    let (hosts, folder) = (Hosts::new(2), scratch());
    let enough = folder.path().join("enough");
    let outcome = across(&hosts, &[], &enough, || {
        hosts.shell(1, CUT);
        thread::sleep(cut);
        hosts.shell(1, "nft delete table ip cut");
        std::fs::write(&enough, "").unwrap();
    });
    assert!(outcome.starts_with("done"), "{outcome}");
}

#[test]
#[ignore = "needs user namespaces and nftables"]
fn a_job_outlasts_an_outage_with_nftables() {
    outlasts(Duration::from_secs(12));
}

#[test]
#[ignore = "takes two minutes: .ci/long runs it"]
fn minutes_a_job_outlasts_an_outage_that_breaks_its_control_streams() {
    outlasts(Duration::from_secs(95));
}

#[test]
#[ignore = "takes two minutes: .ci/long runs it"]
fn minutes_a_host_that_answers_on_no_path_is_lost_after_120_seconds() {
    let hosts = Hosts::new(2);
    let outcome = across(&hosts, &[], Path::new("never"), || drop(hosts.shell(1, CUT)));
    let seconds: u32 = outcome.strip_prefix("lost after ").expect(&outcome).parse().unwrap();
    assert!((119..=125).contains(&seconds), "{outcome}");
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn bytes_that_arrive_slowly_are_a_sign_of_life_with_namespaces() {
    let hosts = Hosts::new(2);
    hosts.shell(0, "tc qdisc add dev eth0 root tbf rate 10mbit burst 64k latency 50ms");
    let outcome = across(&hosts, &[("FARWIN_PEER_TIMEOUT", "2")], Path::new("8"), || {});
    assert!(outcome.starts_with("done"), "{outcome}");
}
