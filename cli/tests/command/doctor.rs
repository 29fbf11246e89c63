//! `farwin doctor`.

use farwin_testkit::{Ended, TIME_LIMIT, built, command, in_guest, run, run_within};
use serde_json::{Value, json};

fn doctor(arguments: &[&str], settings: &[(&str, &str)]) -> Ended {
    let mut doctor = command(built().join("farwin"));
    run(doctor.arg("doctor").args(arguments).envs(settings.iter().copied()))
}

fn remedies_of_problems(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap().iter();
    let problems = findings.filter(|finding| finding["severity"] == "problem");
    problems.map(|problem| problem["remedy"].as_str().unwrap()).collect()
}

#[test]
fn it_tries_each_transport_and_says_what_a_job_would_get() {
    let no_rdma = [("FARWIN_RDMA_DEVICE", "absent0")];
    let report: Value = serde_json::from_str(&doctor(&["--json"], &no_rdma).stdout).unwrap();
    for kind in ["shm", "tcp"] {
        let trial = &report["transports"][kind];
        assert_eq!(trial["transport"], kind, "{report}");
        assert!(trial["putBytesPerSecond"].as_f64().unwrap() > 0.0, "{report}");
    }
    assert_eq!(report["transports"]["rdma"]["works"], false, "{report}");

    let words = doctor(&[], &no_rdma).stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "locked-memory limit",
        "tcp works",
        "within a host shm (it is on this host)",
        "between such hosts tcp (no shm: it is on another host; no rdma: ",
    ] {
        assert!(words.contains(part), "{words}");
    }
}

#[test]
fn a_setting_that_would_fail_a_job_is_a_problem_with_a_remedy() {
    for (value, cause) in [("\x1bverbs", "but it accepts auto"), ("SHM", "it is on another host")] {
        let ended = doctor(&[], &[("FARWIN_TRANSPORT", value)]);
        assert_eq!(ended.status.code(), Some(1), "{ended:?}");
        let (_, problem) = ended.stdout.split_once("\nproblem: ").unwrap();
        assert!(problem.contains(cause) && problem.contains("\n  unset FARWIN_TRANSPORT\n"));
        assert!(!ended.stdout.contains('\x1b'));
    }
}

/// Each fault is made, diagnosed, and then mended by the very command that the doctor gave.
#[test]
#[ignore = "boots a guest with soft-RoCE: see docs/soft-roce.md"]
fn its_remedies_mend_a_real_device_on_rdma() {
    let script = r#"
        sudo() { "$@"; }
        examine() { setpriv --bounding-set -ipc_lock "$0" doctor --json || true; }
        mend() {
            examine | tee /tmp/report
            eval "$(grep -o '"remedy":"[^"]*' /tmp/report | head -1 | cut -d'"' -f4)"
        }
        ulimit -l 64; mend
        ip link set eth0 down; mend
        until rdma link | grep -q ACTIVE; do sleep 0.1; done
        export FARWIN_RDMA_DEVICE=mlx5_0; mend
        export FARWIN_RDMA_DEVICE=RXE0; examine
        mv /dev/infiniband /dev/hidden; examine"#;
    let mut guest = in_guest("bash");
    guest.args(["-ec", script]).arg(built().join("farwin"));
    // That is twenty-five jobs, under emulation.
    let output = run_within(&mut guest, 4 * TIME_LIMIT).succeeded().stdout;
    let reports = output.lines().map(|line| serde_json::from_str(line).expect(line));
    let reports: Vec<Value> = reports.collect();
    let expected: [&[&str]; 5] = [
        &["sudo prlimit --pid $$ --memlock=unlimited"],
        &["sudo ip link set eth0 up"],
        &["unset FARWIN_RDMA_DEVICE"],
        &[],
        &["sudo modprobe ib_uverbs"],
    ];
    assert_eq!(reports.iter().map(remedies_of_problems).collect::<Vec<_>>(), expected, "{output}");
    assert_eq!(reports[0]["betweenHosts"]["transport"], "tcp", "{output}");

    let (mended, port) = (&reports[3], &reports[3]["devices"][0]["ports"][0]);
    assert_eq!(mended["transports"]["rdma"]["works"], true, "{mended}");
    assert_eq!(mended["betweenHosts"]["transport"], "rdma", "{mended}");
    assert_eq!((&port["state"], &port["mtu"]), (&json!("active"), &json!(4096)), "{mended}");
    assert!(port["gids"].as_array().unwrap().iter().any(|gid| gid["address"] == "192.0.2.1"));
}
