//! Resets, drops, delays and restores links at random moments of the workload.
//!
//! No call may fail, and every counter must be exact.

use std::fmt::Write;
use std::{env, thread};

use farwin_testkit::{Hosts, TIME_LIMIT, TWO_RAILS, in_guest, run_within};
use fastrand::Rng;

use super::{COORDINATORS_HOST, LANES, PORT, RANKS, Stage, TOKEN, play_if_asked, workload};
use crate::support::seeds;

#[test]
#[ignore = "needs nftables, iproute2 and user namespaces"]
fn every_counter_is_exact_on_tcp_with_nftables() {
    play_if_asked(workload::play_exactly);
    let test = "campaign::links::every_counter_is_exact_on_tcp_with_nftables";
    thread::scope(|scope| {
        for lane in 0..LANES {
            scope.spawn(move || {
                let mut hosts = Hosts::new(COORDINATORS_HOST + 1);
                hosts.add_network();
                let stage = Stage::new(test, Some(hosts));
                let seeds = seeds("CAMPAIGN_SEEDS", 0..9).filter(|seed| seed % LANES == lane);
                seeds.for_each(|seed| break_links(&stage, seed));
            });
        }
    });
}

fn break_links(stage: &Stage, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let ranks_on_a_host = rng.usize(1..=2);
    let interfaces = rng.choice(["eth0", "eth0,eth1"]).unwrap();
    let streams = rng.choice(["1", "2"]).unwrap();
    let host = rng.u8(..(RANKS / ranks_on_a_host) as u8);
    let faults = faults(&mut rng, ["eth0", "eth1"], 1);
    let story = format!(
        "seed {seed}: {ranks_on_a_host} on a host, {streams} streams on {interfaces}, and on host \
         {host}:\n{faults}"
    );
    let settings = [("FARWIN_TCP_INTERFACES", interfaces), ("FARWIN_TCP_STREAMS", streams)];
    let mut job = stage.start(seed, story, ranks_on_a_host, &settings);
    let enough = job.folder.path().join("enough");
    stage.hosts.as_ref().unwrap().shell(host, &format!("{faults}touch {}", enough.display()));
    (0..RANKS).for_each(|rank| job.expect_to_print(rank, "all counted"));
}

#[test]
#[ignore = "boots guests with soft-RoCE: see docs/soft-roce.md"]
fn every_counter_is_exact_between_two_guests() {
    play_if_asked(workload::play_exactly);
    let mut script = format!(
        r#"{TWO_RAILS}
        export FARWIN_COORDINATOR=192.0.2.1:{PORT} FARWIN_TOKEN={TOKEN} FARWIN_SIZE={RANKS}
        part() {{ CAMPAIGN_PART=$1 "$0" campaign::links::every_counter_is_exact_between_two_guests \
            --exact --ignored --nocapture; }}
        if [ $RXE_NODE = 1 ]; then sleep infinity | part coordinator & fi
        play() {{
            export FARWIN_JOB=$1 CONFORMANCE_FOLDER=$(mktemp -d)
            FARWIN_RANK=$((2 * RXE_NODE - 2)) FARWIN_HOST_ID=$RXE_NODE part $1 & first=$!
            FARWIN_RANK=$((2 * RXE_NODE - 1)) FARWIN_HOST_ID=$RXE_NODE part $1 & second=$!
            if [ $RXE_NODE = 1 ]; then
                until [ -s "$CONFORMANCE_FOLDER/receipts 0" ]; do kill -0 $first; sleep 0.1; done
                faults; touch "$CONFORMANCE_FOLDER/enough"
            fi
            wait $first; wait $second
        }}
        "#
    );
    let seeds = seeds("CAMPAIGN_SEEDS", 0..2);
    for seed in seeds.clone() {
        let mut rng = Rng::with_seed(seed);
        let transport = rng.choice(["auto", "rdma"]).unwrap();
        let ports = rng.choice(["rxe1", "rxe1,rxe2"]).unwrap();
        let faults = faults(&mut rng, ["rail1", "rail2"], 3);
        writeln!(script, "faults() {{ {faults} }}").unwrap();
        writeln!(script, "echo seed {seed}: {transport} on {ports}").unwrap();
        writeln!(script, "export FARWIN_TRANSPORT={transport} FARWIN_RDMA_PORTS={ports}").unwrap();
        writeln!(script, "play {seed}").unwrap();
    }
    let mut pair = in_guest("--pair");
    pair.env("RXE_CPUS", "1").args(["bash", "-ec", &script]).arg(env::current_exe().unwrap());
    let ended = run_within(&mut pair, TIME_LIMIT * (1 + seeds.clone().count() as u32)).succeeded();
    assert_eq!(
        ended.stdout.matches("all counted").count(),
        RANKS * seeds.count(),
        "{}",
        ended.stdout
    );
}

/// A script of a few faults on one of the interfaces or on both, which are `slowness` times as long
/// as those of a real machine.
fn faults(rng: &mut Rng, interfaces: [&str; 2], slowness: u32) -> String {
    let mut script = String::new();
    for _ in 0..rng.usize(2..6) {
        let faulty = &interfaces[rng.choice([0..1, 1..2, 0..2]).unwrap()];
        let each = |line: &str| Vec::from_iter(faulty.iter().map(|it| line.replace('%', it)));
        let filter = |hook: &str, rule: &str| {
            let chain = format!("chain it {{ type filter hook {hook} priority 0; }}");
            let mut lines = vec![format!("nft 'table inet fault {{ {chain}; }}'")];
            lines.extend(each(&format!("nft add rule inet fault it {rule}")));
            (lines, vec!["nft delete table inet fault".to_owned()])
        };
        let (make, mend) = match rng.u8(..5) {
            0 => filter("input", "iifname % 'tcp flags & rst == 0' reject with tcp reset"),
            1 => filter("input", "iifname % drop"),
            2 => (each("tc qdisc add dev % root pfifo limit 0"), each("tc qdisc del dev % root")),
            3 => (
                each("tc qdisc add dev % root tbf rate 500kbit burst 16k latency 2s"),
                each("tc qdisc del dev % root"),
            ),
            _ => (each("ip link set % down"), each("ip link set % up")),
        };
        let longest = slowness * rng.choice([30, 300, 2000]).unwrap();
        let [before, during] = [rng.u32(..200 * slowness), rng.u32(..longest)];
        let (make, mend) = (make.join("; "), mend.join("; "));
        writeln!(script, "sleep {before}e-3; {make}; sleep {during}e-3; {mend}").unwrap();
    }
    script
}
