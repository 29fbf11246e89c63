//! The Compose clusters in `docker/`, on a real engine and with the programs that are built here.

use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use farwin_testkit::{Ended, built, command, repository, run, run_within};

/// It covers building the image, and three emulated guests on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(1200);

/// A cluster under a name of its own, which is taken down whatever becomes of the test.
struct Cluster {
    kind: &'static str,
    project: String,
}

impl Cluster {
    fn new(kind: &'static str, test: &str) -> Self {
        Self { kind, project: format!("farwin-test-{}-{test}", std::process::id()) }
    }

    fn command(&self, action: &str) -> Command {
        let mut cluster = command(repository().join("docker/cluster"));
        cluster.args([self.kind, action]).env("PREBUILT", built());
        cluster.env("COMPOSE_PROJECT_NAME", &self.project).env("IMAGE", "farwin-test");
        cluster
    }

    /// One at a time, so that only the first builds the image.
    fn run(command: &mut Command) -> Ended {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        run_within(command, TIME_LIMIT)
    }

    /// Gives the nodes' output.
    fn passes_over(&self, transport: &str) -> String {
        let output = Self::run(&mut self.command("run")).succeeded().stdout;
        for part in [
            &format!("rank 0 to rank 1: {transport} ("),
            &format!("rank 1 to rank 2: {transport} ("),
            "the result matches the serial computation",
            "each of 500 keys was counted 3 time(s)",
        ] {
            assert!(output.contains(part), "{output}");
        }
        output
    }

    fn containers(&self) -> String {
        let label = format!("label=com.docker.compose.project={}", self.project);
        run(command("docker").args(["ps", "--all", "--quiet", "--filter", &label]))
            .succeeded()
            .stdout
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        run(&mut self.command("down"));
    }
}

#[test]
#[ignore = "needs Docker with Compose: see docs/clusters.md"]
fn the_tcp_cluster_runs_the_examples_and_leaves_nothing_with_docker() {
    let cluster = Cluster::new("tcp", "run");
    cluster.passes_over("tcp");
    assert_eq!(cluster.containers(), "");
}

#[test]
#[ignore = "needs Docker with Compose: see docs/clusters.md"]
fn a_cluster_whose_nodes_fail_has_their_status_with_docker() {
    let cluster = Cluster::new("tcp", "fail");
    let ended = Cluster::run(cluster.command("run").env("FARWIN_TRANSPORT", "shm"));
    assert_eq!(ended.status.code(), Some(1), "{ended:?}");
    assert!(ended.stdout.contains("the transport is forced to shm"), "{ended:?}");
}

#[test]
#[ignore = "needs Docker with Compose, and grpcurl: see docs/clusters.md"]
fn a_cluster_that_stays_up_answers_the_host_with_docker() {
    let cluster = Cluster::new("tcp", "up");
    let exports = Cluster::run(&mut cluster.command("up")).succeeded().stdout;
    let script = r#"eval "$1"; "$0" ls --ranks
        grpcurl -plaintext -expand-headers -H 'authorization: Bearer ${FARWIN_TOKEN}' \
            "$FARWIN_COORDINATOR" list"#;
    let mut host = command("sh");
    host.args(["-ec", script]).arg(built().join("farwin")).arg(exports);
    let output = run(&mut host).succeeded().stdout;
    for part in ["job endless", "node1", "node2", "node3", "farwin.v1.Introspection"] {
        assert!(output.contains(part), "{output}");
    }
}

#[test]
#[ignore = "needs Docker with Compose: see docs/clusters.md"]
fn the_host_rdma_cluster_is_valid_with_docker() {
    let mut compose = command("docker");
    compose.args(["compose", "--file"]).arg(repository().join("docker/host-rdma.yaml"));
    let config = run(compose.arg("config")).succeeded().stdout;
    assert_eq!(config.matches("source: /dev/infiniband").count(), 3, "{config}");
    assert_eq!(config.matches("\n    network_mode: host").count(), 4, "{config}");
}

#[test]
#[ignore = "needs Docker: see docs/clusters.md"]
fn a_default_container_holds_a_large_shared_window_and_a_small_one_refuses_it_with_docker() {
    Cluster::run(&mut Cluster::new("tcp", "window").command("build")).succeeded();
    let program = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("shared-window");
    let source = repository().join("cli/tests/command/shared_window.c");
    run(command(built().join("farwin")).arg("cc").arg(source).arg("-o").arg(&program)).succeeded();
    let run_with = |limits: &[&str]| {
        let mut docker = command("docker");
        docker.args(["run", "--rm", "--volume", &format!("{}:/program:ro", program.display())]);
        docker.args(limits).args(["farwin-test:tcp", "timeout", "100"]);
        run(docker.args(["farwin", "run", "-n", "2", "/program"])).succeeded().stdout
    };
    assert_eq!(run_with(&[]), "shared 256 MiB\n".repeat(2));
    assert_eq!(run_with(&["--memory", "128m", "--memory-swap", "128m"]), "no memory\n".repeat(2));
}

#[test]
#[ignore = "needs Docker with Compose, and several minutes: see docs/clusters.md"]
fn the_soft_roce_cluster_sends_its_data_by_verbs() {
    let output = Cluster::new("soft-roce", "verbs").passes_over("rdma");
    // Each node makes a compare-and-swap for each of 500 keys, and most of them are remote.
    for counter in ["sent_pkts", "rcvd_pkts"] {
        let counts = output.lines().filter_map(|line| line.split_once(&format!("rxe0 {counter} ")));
        let counts: Vec<u64> = counts.map(|(_, count)| count.trim().parse().unwrap()).collect();
        assert!(counts.len() == 3 && counts.iter().all(|&count| count > 500), "{output}");
    }
}
