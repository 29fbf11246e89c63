//! Kills, freezes or cuts off a random rank at a random moment of a mixed workload.
//!
//! No survivor may hang or crash, they must agree on who is left, and no acknowledged update may be
//! missing from their memory. `CAMPAIGN_SEEDS=A..B` chooses the runs.

mod workload;

use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use farwin_proto::Token;
use farwin_server::Coordinator;
use farwin_testkit::{Hosts, TIME_LIMIT, command};
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::seeds;

const RANKS: usize = 4;
const TOKEN: &str = "campaign";
/// The host after those of the ranks.
const COORDINATORS_HOST: u8 = RANKS as u8;
const PORT: u16 = 7471;
/// Most of a run is spent waiting for a timeout, so several go side by side.
const LANES: u64 = 3;

const CUT_OFF: &str = "nft 'table inet cut {
    chain in { type filter hook input priority 0; iifname != lo drop; }
    chain out { type filter hook postrouting priority 0; oifname != lo drop; }
}'";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Freeze,
    CutOff,
}

/// Where runs take place, with their coordinator.
struct Stage {
    test: &'static str,
    /// Soft-RoCE lives in the first network namespace only, so on it nobody can be cut off.
    hosts: Option<Hosts>,
    _coordinator: Process,
}

struct Process(Child);

#[test]
#[ignore = "needs nftables, iproute2 and user namespaces"]
fn survivors_lose_nothing_on_shm_and_tcp_with_nftables() {
    play_if_asked();
    let test = "campaign::survivors_lose_nothing_on_shm_and_tcp_with_nftables";
    thread::scope(|scope| {
        for lane in 0..LANES {
            scope.spawn(move || {
                let stage = Stage::new(test, Some(Hosts::new(COORDINATORS_HOST + 1)));
                let seeds = seeds("CAMPAIGN_SEEDS", 0..18).filter(|seed| seed % LANES == lane);
                seeds.for_each(|seed| stage.run(seed));
            });
        }
    });
}

#[test]
#[ignore = "needs an RDMA device: run it under rig/rxe"]
fn survivors_lose_nothing_on_rdma() {
    play_if_asked();
    let stage = Stage::new("campaign::survivors_lose_nothing_on_rdma", None);
    seeds("CAMPAIGN_SEEDS", 0..2).for_each(|seed| stage.run(seed));
}

/// The ranks and the coordinator are this program, running the same test.
fn play_if_asked() {
    match env::var("CAMPAIGN_PART").as_deref() {
        Err(_) => return,
        Ok("coordinator") => {
            let address = env::var("FARWIN_COORDINATOR").unwrap();
            let _coordinator = Coordinator::bind(address, Token::new(TOKEN).unwrap()).unwrap();
            std::io::stdin().lines().count();
        }
        Ok(seed) => workload::play(farwin::init().unwrap(), seed.parse().unwrap()).unwrap(),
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

    fn run(&self, seed: u64) {
        let (mut rng, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let ranks_on_a_host = rng.choice([1, 2, RANKS]).unwrap();
        let can_cut = self.hosts.is_some() && ranks_on_a_host < RANKS;
        let fault =
            [Fault::Kill, Fault::Freeze, Fault::CutOff][rng.usize(..2 + usize::from(can_cut))];
        let (victim, host_of) = (rng.usize(..RANKS), |rank| (rank / ranks_on_a_host) as u8);
        let story = format!("seed {seed}: {fault:?} rank {victim}, {ranks_on_a_host} on a host");

        let log = |rank| folder.path().join(format!("log {rank}"));
        let mut ranks: [_; RANKS] = std::array::from_fn(|rank| {
            let mut start = part(self.test, self.hosts.as_ref(), host_of(rank), &seed.to_string());
            let output = fs::File::create(log(rank)).unwrap();
            start.stdin(Stdio::null()).stderr(output.try_clone().unwrap()).stdout(output);
            start.env("CONFORMANCE_FOLDER", folder.path()).env("FARWIN_JOB", seed.to_string());
            start.env("FARWIN_RANK", rank.to_string()).env("FARWIN_SIZE", RANKS.to_string());
            start.envs(match self.hosts {
                Some(_) => [("FARWIN_PEER_TIMEOUT", "2"), ("FARWIN_RDMA_DEVICE", "none")],
                None => [("FARWIN_PEER_TIMEOUT", "5"), ("FARWIN_TRANSPORT", "rdma")],
            });
            Process(start.spawn().unwrap())
        });
        let logs = || (0..RANKS).map(|rank| fs::read_to_string(log(rank)).unwrap());
        let report = || format!("{story}\n{}", logs().collect::<Vec<_>>().join("----\n"));
        let wait_until = |is_so: &mut dyn FnMut() -> bool| {
            let deadline = Instant::now() + TIME_LIMIT;
            while !is_so() {
                assert!(Instant::now() < deadline, "a rank hangs in {}", report());
                thread::sleep(Duration::from_millis(5));
            }
        };

        let receipts = |rank| fs::metadata(folder.path().join(format!("receipts {rank}")));
        wait_until(&mut || (0..RANKS).all(|rank| receipts(rank).is_ok_and(|file| file.len() > 0)));
        let longest = if self.hosts.is_some() { 200_000 } else { 2_000_000 };
        thread::sleep(Duration::from_micros(rng.u64(..longest)));
        let on_its_host = |script| self.hosts.as_ref().unwrap().shell(host_of(victim), script);
        match fault {
            Fault::Kill => ranks[victim].0.kill().unwrap(),
            Fault::Freeze => kill_process(Pid::from_child(&ranks[victim].0), Signal::STOP).unwrap(),
            Fault::CutOff => drop(on_its_host(CUT_OFF)),
        }

        let is_lost =
            |rank| rank == victim || (fault == Fault::CutOff && host_of(rank) == host_of(victim));
        let survivors: Vec<_> = (0..RANKS).filter(|&rank| !is_lost(rank)).collect();
        for &rank in &survivors {
            wait_until(&mut || ranks[rank].0.try_wait().unwrap().is_some());
            let agrees = logs().nth(rank).unwrap().contains(&format!("survivors: {survivors:?}"));
            assert!(ranks[rank].0.wait().unwrap().success() && agrees, "{}", report());
        }
        drop(ranks);
        if fault == Fault::CutOff {
            on_its_host("nft flush ruleset");
        }
        println!("{story}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
