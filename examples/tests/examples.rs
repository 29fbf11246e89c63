//! Runs each example as its reader would.

use farwin_testkit::{
    TIME_LIMIT, built, command, farwin_run, in_guest, repository, run, run_within,
};

/// Each example, its arguments in a short run, and what it prints once it has checked itself.
const EXAMPLES: [(&str, &str, &str); 6] = [
    ("heat", "--grid 50 --steps 60", "matches the serial computation"),
    ("hash-table", "", "500 keys was counted"),
    ("work-queue", "", "9592 primes"),
    ("transpose", "", "transposed a matrix"),
    ("shared-table", "", "27 takes 111 steps"),
    ("pipeline", "", "200 batches passed"),
];

fn all_pass(ranks: usize, transport: &str) {
    for (name, arguments, success) in EXAMPLES {
        let mut job = farwin_run(ranks, transport);
        let output =
            run(job.arg(built().join(name)).args(arguments.split_whitespace())).succeeded().stdout;
        assert!(output.contains(success), "{output}");
        if name == "heat" {
            assert_eq!(output.matches(&format!(": {transport} (")).count(), ranks - 1, "{output}");
        }
    }
}

#[test]
fn the_resilient_queue_finishes_without_a_worker_if_the_launcher_lets_it() {
    for transport in ["shm", "tcp"] {
        let ended =
            run(farwin_run(4, transport).arg("--keep-going").arg(built().join("resilient-queue")));
        assert_eq!(
            ended.stdout, "9592 primes below 100,000, with 3 of 4 ranks left\n",
            "{ended:?}"
        );
        assert!(
            ended.status.code() == Some(9) && ended.stderr.contains("farwin: rank 3 "),
            "{ended:?}"
        );
    }
}

#[test]
fn every_example_passes_on_shm() {
    all_pass(4, "shm");
}

#[test]
fn every_example_passes_on_tcp() {
    all_pass(3, "tcp");
}

#[test]
#[ignore = "boots guests with soft-RoCE: see docs/soft-roce.md"]
fn every_example_passes_on_rdma() {
    all_pass(3, "rdma");
}

#[test]
fn an_example_started_by_itself_is_a_job_of_one_rank_and_logs_nothing() {
    for (name, arguments, success) in EXAMPLES {
        let ended = run(command(built().join(name)).args(arguments.split_whitespace())).succeeded();
        assert!(ended.stdout.contains(success) && ended.stderr.is_empty(), "{ended:?}");
    }
}

#[test]
fn forcing_a_device_that_is_not_there_fails_and_says_why() {
    for ranks in ["1", "2"] {
        let mut job = command(built().join("farwin"));
        job.args(["run", "--transport", "rdma", "-n", ranks]).arg(built().join("heat"));
        let ended = run(job.env("FARWIN_RDMA_DEVICE", "absent0"));
        assert_eq!(ended.status.code(), Some(1));
        assert!(ended.stderr.contains("the transport is forced to rdma, but "), "{ended:?}");
    }
}

#[test]
fn choosing_a_device_that_is_not_there_is_mentioned_once() {
    for (device, warnings) in [("absent0", 1), ("none", 0)] {
        let mut job = farwin_run(2, "auto");
        let ended = run(job.arg(built().join("transpose")).env("FARWIN_RDMA_DEVICE", device));
        assert_eq!(ended.succeeded().stderr.matches("doing without RDMA").count(), warnings);
    }
}

#[test]
fn a_broken_libibverbs_only_rules_out_rdma() {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-verbs");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("libibverbs.so.1"), "").unwrap();
    let mut job = farwin_run(2, "auto");
    job.args(["sh", "-c", r#"FARWIN_HOST_ID=$FARWIN_RANK exec "$0" --grid 20 --steps 5"#]);
    let output =
        run(job.arg(built().join("heat")).env("LD_LIBRARY_PATH", folder)).succeeded().stdout;
    assert!(output.contains(": tcp (") && output.contains("libibverbs"), "{output}");
}

#[test]
fn farwin_log_shows_the_routes() {
    let mut job = farwin_run(2, "auto");
    let ended =
        run(job.arg(built().join("transpose")).env("FARWIN_LOG", "farwin=debug")).succeeded();
    assert!(ended.stderr.contains("it is on this host"), "{ended:?}");
}

/// Rank 1 starts first, and on the guest that has no coordinator.
fn heat_across_two_guests(transport: &str) -> String {
    let script = r#"
        export FARWIN_TOKEN=pair FARWIN_COORDINATOR=192.0.2.1:7471 FARWIN_SIZE=2
        export FARWIN_RANK=$((RXE_NODE - 1))
        if [ "$RXE_NODE" = 1 ]; then (sleep 1; exec "$0/farwin" serve --listen 0.0.0.0:7471) & fi
        "$0/heat" --grid 64 --steps 50"#;
    let mut pair = in_guest("--pair");
    pair.args(["sh", "-c", script]).arg(built()).current_dir(repository());
    let output = run(pair.env("FARWIN_TRANSPORT", transport)).succeeded().stdout;
    assert!(output.contains("matches the serial computation"), "{output}");
    output
}

#[test]
#[ignore = "boots guests with soft-RoCE: see docs/soft-roce.md"]
fn two_hosts_settle_on_rdma_by_themselves_and_can_be_forced_to_tcp() {
    for (asked, expected) in [("auto", "to rank 1: rdma ("), ("tcp", "to rank 1: tcp (")] {
        let output = heat_across_two_guests(asked);
        assert!(output.contains(expected), "{output}");
    }
}

/// Runs `script` as the two ranks of each job that it starts, on two guests joined by verbs.
fn across_a_bad_link(script: &str) -> farwin_testkit::Ended {
    let prelude = r#"
        export FARWIN_TOKEN=pair FARWIN_COORDINATOR=192.0.2.1:7471 FARWIN_SIZE=2 PATH=$0:$PATH:/usr/sbin
        export FARWIN_RANK=$((RXE_NODE - 1)) FARWIN_TRANSPORT=rdma
        if [ "$RXE_NODE" = 1 ]; then farwin serve --listen 0.0.0.0:7471 & fi"#;
    let mut pair = in_guest("--pair");
    pair.args(["sh", "-ec", &format!("{prelude}\n{script}")]).arg(built());
    run_within(&mut pair, 3 * TIME_LIMIT).succeeded()
}

#[test]
#[ignore = "boots guests with soft-RoCE: see docs/soft-roce.md"]
fn loss_and_reordering_change_no_result_and_a_cut_is_an_error_with_netem() {
    let examples = ["heat", "transpose", "pipeline", "work-queue"];
    let examples = EXAMPLES.iter().filter(|(name, ..)| examples.contains(name));
    let jobs = examples
        .clone()
        .map(|(name, arguments, _)| format!("FARWIN_JOB={name} {name} {arguments}\n"));
    let output = across_a_bad_link(&format!(
        "tc qdisc add dev eth0 root netem loss 2% delay 1ms reorder 25%
         {}tc -s qdisc show dev eth0
         (sleep 8; tc qdisc change dev eth0 root netem loss 100%) &
         if heat --grid 20 --steps 10000000; then exit 1; fi",
        jobs.collect::<String>()
    ))
    .stdout;
    examples.for_each(|(.., success)| assert!(output.contains(success), "{output}"));
    assert!(
        output.matches("(dropped ").count() == 2 && !output.contains("(dropped 0,"),
        "{output}"
    );
    assert!(output.contains("rank 0 is gone") && output.contains("rank 1 is gone"), "{output}");
}

#[test]
#[ignore = "needs libclang and a guest with soft-RoCE: see docs/named-windows.md"]
fn a_plain_verbs_program_reaches_a_named_window_and_not_a_byte_more_on_rdma() {
    let (folder, mut cargo) = (built().with_file_name("plain-verbs"), command(env!("CARGO")));
    cargo
        .args(["build", "--locked", "--target-dir"])
        .arg(&folder)
        .current_dir(repository().join("examples/plain-verbs"));
    assert!(cargo.status().unwrap().success());

    let script = r#""$1" w hello; "$0" get w; echo; "$1" w 'a byte more!' || "$0" get w"#;
    let mut serve = in_guest(built().join("farwin"));
    serve.args(["serve", "--window", "w=11", "--", "sh", "-ec", script]);
    let output = run(serve.arg(built().join("farwin")).arg(folder.join("debug/plain-verbs")))
        .succeeded()
        .stdout;
    assert!(output.contains("wrote and read back 5 of the 11 bytes"), "{output}");
    assert!(
        output.contains("remote access error") && output.matches("hello").count() == 2,
        "{output}"
    );
}

#[test]
#[ignore = "boots guests with soft-RoCE: see docs/soft-roce.md"]
fn a_guest_on_another_host_settles_on_rdma_and_can_use_tcp() {
    let script = r#"
        export FARWIN_TOKEN=pair FARWIN_COORDINATOR=192.0.2.1:7471 PATH=$0:$PATH
        if [ "$RXE_NODE" = 1 ]; then
            exec farwin serve --listen 0.0.0.0:7471 --window w=300k --window finished=8 -- \
                sh -c 'until [ "$(farwin add finished 0)" = 1 ]; do sleep 1; done; sleep 1'
        fi
        until farwin add finished 0 >/dev/null 2>&1; do sleep 1; done
        for transport in auto tcp; do
            head -c 300k /dev/urandom > /tmp/data
            FARWIN_TRANSPORT=$transport FARWIN_LOG=farwin=debug farwin put w /tmp/data
            FARWIN_TRANSPORT=$transport farwin get w | cmp - /tmp/data
        done
        farwin add finished"#;
    let output =
        run(in_guest("--pair").args(["sh", "-ec", script]).arg(built())).succeeded().stdout;
    assert!(output.contains("Some(Rdma)") && output.contains("Some(Tcp)"), "{output}");
}
