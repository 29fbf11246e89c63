//! `farwin bench`. Only the shape of its figures is checked, never their size.

use farwin_testkit::{Ended, TIME_LIMIT, built, command, in_guest, run, run_within};
use serde_json::Value;

fn bench(arguments: &[&str]) -> Ended {
    run(command(built().join("farwin")).args(["bench", "--time", "2"]).args(arguments))
}

/// Each result's operation and size, marked with `*` if it has a limit.
fn summary(json: &str) -> String {
    let report: Value = serde_json::from_str(json).expect(json);
    let describe = |result: &Value| {
        let figure = |key: &str| result[key].as_f64().unwrap();
        assert!(0.0 < figure("medianSeconds") && figure("medianSeconds") <= figure("p99Seconds"));
        let bytes = figure("bytesPerSecond") / figure("operationsPerSecond");
        assert_eq!(bytes.round(), figure("bytes"));
        let mark = if result["limitSeconds"].as_f64() > Some(0.0) { "*" } else { "" };
        format!("{} {}{mark}", result["operation"].as_str().unwrap(), result["bytes"])
    };
    Vec::from_iter(report["results"].as_array().unwrap().iter().map(describe)).join(", ")
}

#[test]
fn every_operation_has_figures_beside_the_limit_of_its_path() {
    let on = |transport| bench(&["--transport", transport, "--size", "64K", "--json"]).succeeded();
    assert_eq!(
        summary(&on("shm").stdout),
        "put 65536*, get 65536*, accumulate 65536, fetch-add 8, compare-swap 8, lock-epoch 8, \
         fence-epoch 8"
    );
    assert_eq!(
        summary(&on("tcp").stdout),
        "put 65536*, get 65536*, accumulate 65536*, fetch-add 8*, compare-swap 8*, lock-epoch 8*, \
         fence-epoch 8"
    );
}

#[test]
fn under_a_launcher_it_prints_one_table_and_draws_a_chart() {
    let (farwin, folder) = (built().join("farwin"), tempfile::tempdir().unwrap());
    let mut launch = command(&farwin);
    launch.args(["run", "-n", "3"]).arg(&farwin).current_dir(&folder);
    launch.args("bench --time 2 --operation GET --size 8,1k --memory heap,alloc-mem".split(' '));
    let table = run(launch.args(["--svg", "chart.svg"])).succeeded().stdout;
    assert!(table.starts_with("route: shm (it is on this host)\nlimit: memcpy\n"), "{table}");
    assert_eq!(table.lines().filter(|line| line.starts_with("get ")).count(), 4, "{table}");
    let chart = std::fs::read_to_string(folder.path().join("chart.svg")).unwrap();
    assert!(chart.starts_with("<svg") && chart.contains("Median latency over shm"), "{chart}");
}

#[test]
fn what_cannot_be_measured_is_refused_with_its_cause() {
    for (arguments, cause) in [
        ("--size 12", "12 bytes is not a multiple of 8"),
        ("--transport shm --operation nic-fetch-add", "needs an RDMA device"),
        ("--operation lock-epoch --svg unwritten.svg", "a chart needs figures for put"),
    ] {
        let ended = bench(&Vec::from_iter(arguments.split(' ')));
        assert!(!ended.status.success() && ended.stderr.contains(cause), "{ended:?}");
    }
}

#[test]
#[ignore = "needs perftest, and boots a guest with soft-RoCE: see docs/soft-roce.md"]
fn perftest_gives_the_limits_on_rdma() {
    let mut guest = in_guest(built().join("farwin"));
    guest.args("bench --transport rdma --time 2 --size 4k --json --operation".split(' '));
    let ended = run_within(guest.arg("put,get,nic-fetch-add"), 2 * TIME_LIMIT).succeeded();
    assert_eq!(summary(&ended.stdout), "put 4096*, get 4096*, nic-fetch-add 8*");
}
