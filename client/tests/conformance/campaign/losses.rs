//! Kills, freezes or cuts off a random rank at a random moment of the workload.
//!
//! No survivor may hang or crash, they must agree on who is left, and no acknowledged update may be
//! missing from their memory.

use std::thread;
use std::time::Duration;

use farwin_testkit::Hosts;
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use super::{COORDINATORS_HOST, LANES, RANKS, Stage, play_if_asked, workload};
use crate::support::seeds;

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

#[test]
#[ignore = "needs nftables, iproute2 and user namespaces"]
fn survivors_lose_nothing_on_shm_and_tcp_with_nftables() {
    play_if_asked(workload::play);
    let test = "campaign::losses::survivors_lose_nothing_on_shm_and_tcp_with_nftables";
    thread::scope(|scope| {
        for lane in 0..LANES {
            scope.spawn(move || {
                let stage = Stage::new(test, Some(Hosts::new(COORDINATORS_HOST + 1)));
                let seeds = seeds("CAMPAIGN_SEEDS", 0..18).filter(|seed| seed % LANES == lane);
                seeds.for_each(|seed| lose_a_rank(&stage, seed));
            });
        }
    });
}

#[test]
#[ignore = "needs an RDMA device: run it under rig/rxe"]
fn survivors_lose_nothing_on_rdma() {
    play_if_asked(workload::play);
    let stage = Stage::new("campaign::losses::survivors_lose_nothing_on_rdma", None);
    seeds("CAMPAIGN_SEEDS", 0..2).for_each(|seed| lose_a_rank(&stage, seed));
}

fn lose_a_rank(stage: &Stage, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let ranks_on_a_host = rng.choice([1, 2, RANKS]).unwrap();
    let can_cut = stage.hosts.is_some() && ranks_on_a_host < RANKS;
    let fault = [Fault::Kill, Fault::Freeze, Fault::CutOff][rng.usize(..2 + usize::from(can_cut))];
    let (victim, host_of) = (rng.usize(..RANKS), |rank| (rank / ranks_on_a_host) as u8);
    let story = format!("seed {seed}: {fault:?} rank {victim}, {ranks_on_a_host} on a host");
    let (timeout, longest) = if stage.hosts.is_some() { ("2", 200_000) } else { ("5", 2_000_000) };
    let mut job = stage.start(seed, story, ranks_on_a_host, &[("FARWIN_PEER_TIMEOUT", timeout)]);

    thread::sleep(Duration::from_micros(rng.u64(..longest)));
    let on_its_host = |script| stage.hosts.as_ref().unwrap().shell(host_of(victim), script);
    match fault {
        Fault::Kill => job.ranks[victim].0.kill().unwrap(),
        Fault::Freeze => kill_process(Pid::from_child(&job.ranks[victim].0), Signal::STOP).unwrap(),
        Fault::CutOff => drop(on_its_host(CUT_OFF)),
    }

    let is_lost =
        |rank| rank == victim || (fault == Fault::CutOff && host_of(rank) == host_of(victim));
    let survivors: Vec<_> = (0..RANKS).filter(|&rank| !is_lost(rank)).collect();
    for &rank in &survivors {
        job.expect_to_print(rank, &format!("survivors: {survivors:?}"));
    }
    drop(job);
    if fault == Fault::CutOff {
        on_its_host("nft flush ruleset");
    }
}
