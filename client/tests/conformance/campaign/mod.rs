//! Faults at random moments of a mixed workload. `CAMPAIGN_SEEDS=A..B` chooses the runs.

mod links;
mod losses;
mod workload;

use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use farwin::{Job, Result};
use farwin_proto::Token;
use farwin_server::Coordinator;
use farwin_testkit::{Hosts, TIME_LIMIT, command};
use tempfile::TempDir;

const RANKS: usize = 4;
const TOKEN: &str = "campaign";
/// The host after those of the ranks.
const COORDINATORS_HOST: u8 = RANKS as u8;
const PORT: u16 = 7471;
/// Most of a run is spent waiting for a timeout, so several go side by side.
const LANES: u64 = 3;

/// Where runs take place, with their coordinator.
struct Stage {
    test: &'static str,
    /// Soft-RoCE lives in the first network namespace only, so on it nobody can be cut off.
    hosts: Option<Hosts>,
    _coordinator: Process,
}

struct Process(Child);

/// One job under way.
struct Run {
    story: String,
    ranks: [Process; RANKS],
    folder: TempDir,
}

/// The ranks and the coordinator are this program, running the same test.
fn play_if_asked(play: fn(Job, u64) -> Result<()>) {
    match env::var("CAMPAIGN_PART").as_deref() {
        Err(_) => return,
        Ok("coordinator") => {
            let address = env::var("FARWIN_COORDINATOR").unwrap();
            let _coordinator = Coordinator::bind(address, Token::new(TOKEN).unwrap()).unwrap();
            std::io::stdin().lines().count();
        }
        Ok(seed) => play(farwin::init().unwrap(), seed.parse().unwrap()).unwrap(),
    }
    std::process::exit(0);
}

fn part(test: &str, hosts: Option<&Hosts>, host: u8, part: &str) -> Command {
    let program = env::current_exe().unwrap();
    let (mut command, coordinator) = match hosts {
        Some(hosts) => (hosts.command(host, program), Hosts::address(COORDINATORS_HOST, 0)),
        None => (command(program), Ipv4Addr::LOCALHOST),
    };
    command.args([test, "--exact", "--ignored", "--nocapture"]).env("CAMPAIGN_PART", part);
    command.env("FARWIN_COORDINATOR", format!("{coordinator}:{PORT}")).env("FARWIN_TOKEN", TOKEN);
    command
}

impl Stage {
    fn new(test: &'static str, hosts: Option<Hosts>) -> Self {
        let mut serve = part(test, hosts.as_ref(), COORDINATORS_HOST, "coordinator");
        let coordinator = serve.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        Self { test, hosts, _coordinator: Process(coordinator) }
    }

    /// Returns once every rank has its windows.
    fn start(
        &self,
        seed: u64,
        story: String,
        ranks_on_a_host: usize,
        settings: &[(&str, &str)],
    ) -> Run {
        let folder = tempfile::tempdir().unwrap();
        let ranks = std::array::from_fn(|rank| {
            let host = (rank / ranks_on_a_host) as u8;
            let mut start = part(self.test, self.hosts.as_ref(), host, &seed.to_string());
            let output = fs::File::create(folder.path().join(format!("log {rank}"))).unwrap();
            start.stdin(Stdio::null()).stderr(output.try_clone().unwrap()).stdout(output);
            start.env("CONFORMANCE_FOLDER", folder.path()).env("FARWIN_JOB", seed.to_string());
            start.env("FARWIN_RANK", rank.to_string()).env("FARWIN_SIZE", RANKS.to_string());
            match self.hosts {
                Some(_) => start.env("FARWIN_RDMA_DEVICE", "none"),
                None => start.env("FARWIN_TRANSPORT", "rdma"),
            };
            Process(start.envs(settings.iter().copied()).spawn().unwrap())
        });
        let mut run = Run { story, ranks, folder };
        run.wait_until(|run| {
            let receipts = |rank| fs::metadata(run.folder.path().join(format!("receipts {rank}")));
            (0..RANKS).all(|rank| receipts(rank).is_ok_and(|file| file.len() > 0))
        });
        run
    }
}

impl Run {
    /// Waits for a rank, which must succeed.
    fn expect_to_print(&mut self, rank: usize, text: &str) {
        self.wait_until(|run| run.ranks[rank].0.try_wait().unwrap().is_some());
        let has_succeeded = self.ranks[rank].0.wait().unwrap().success();
        assert!(has_succeeded && self.log(rank).contains(text), "{}", self.report());
    }

    fn wait_until(&mut self, is_so: impl Fn(&mut Self) -> bool) {
        let deadline = Instant::now() + TIME_LIMIT;
        while !is_so(self) {
            assert!(Instant::now() < deadline, "a rank hangs in {}", self.report());
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn log(&self, rank: usize) -> String {
        fs::read_to_string(self.folder.path().join(format!("log {rank}"))).unwrap()
    }

    fn report(&self) -> String {
        let logs = Vec::from_iter((0..RANKS).map(|rank| self.log(rank)));
        format!("{}\n{}", self.story, logs.join("----\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
