//! Jobs across hosts that are network namespaces, with two ranks on each.

use std::process::Stdio;
use std::thread;

use farwin_testkit::{Ended, Hosts, built, run};

use crate::harness::{Running, start};

const TOKEN: (&str, &str) = ("FARWIN_TOKEN", "across hosts");

/// A coordinator as Slurm's users have it, and the address that it gives to its command.
fn serve(hosts: &Hosts, host: u8) -> (Running, String) {
    let mut serve = hosts.command(host, built().join("farwin"));
    serve.args(["serve", "--", "sh", "-c", "echo $FARWIN_COORDINATOR; cat"]);
    serve.envs([TOKEN, ("SLURM_JOB_ID", "1")]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut serve = start(&mut serve);
    let address = serve.stdout.until("\n");
    (serve, address)
}

/// Ranks 0 and 1 run on host 0, and ranks 2 and 3 on host 1, where they listen on the same ports.
fn run_job(hosts: &Hosts, coordinator: &str, (example, arguments): (&str, &[&str])) -> Vec<Ended> {
    let run_rank = |rank: u8| {
        let mut command = hosts.command(rank / 2, built().join(example));
        command.args(arguments).env("FARWIN_RANK", rank.to_string()).env("FARWIN_SIZE", "4");
        command.env("FARWIN_TCP_PORTS", ["20000-20001", "20002-20003"][usize::from(rank % 2)]);
        command.envs([TOKEN, ("FARWIN_COORDINATOR", coordinator)]);
        run(command.env("FARWIN_RDMA_DEVICE", "none").env("FARWIN_LOG", "farwin_tcp=debug"))
    };
    let ranks: Vec<_> = thread::scope(|scope| {
        let ranks = [0, 1, 2, 3].map(|rank| scope.spawn(move || run_rank(rank)));
        ranks.into_iter().map(|it| it.join().unwrap()).collect()
    });
    assert!(ranks.iter().all(|rank| rank.status.success()), "{ranks:#?}");
    ranks
}

fn run_heat(hosts: &Hosts, coordinator: &str) -> Vec<Ended> {
    let ranks = run_job(hosts, coordinator, ("heat", &["--grid", "64", "--steps", "100"]));
    for (rank, route) in ranks.iter().zip(["rank 1: shm (", "rank 2: tcp (", "rank 3: shm ("]) {
        assert!(rank.stdout.contains(route), "{rank:?}");
    }
    assert!(ranks[0].stdout.contains("matches the serial computation"), "{:?}", ranks[0]);
    ranks
}

#[test]
#[ignore = "needs iproute2 and user namespaces"]
fn a_job_uses_shared_memory_within_a_host_and_tcp_between_with_namespaces() {
    let hosts = Hosts::new(2);
    let (_serve, coordinator) = serve(&hosts, 0);
    assert!(coordinator.starts_with(&format!("{}:", Hosts::address(0, 0))), "{coordinator}");
    run_heat(&hosts, &coordinator);
    let first = &run_job(&hosts, &coordinator, ("hash-table", &[]))[0];
    assert!(first.stdout.contains("500 keys was counted 4 time(s)"), "{first:?}");
}

#[test]
#[ignore = "needs iproute2 and user namespaces"]
fn a_job_needs_no_ipv4_with_namespaces() {
    let hosts = Hosts::new(2);
    for host in [0, 1] {
        let address = format!("ip address add fd00::{}/64 dev eth0 nodad", host + 1);
        hosts.shell(host, &format!("ip -4 address flush dev eth0; {address}"));
    }
    let (_serve, coordinator) = serve(&hosts, 0);
    assert!(coordinator.starts_with("[fd00::1]:"), "{coordinator}");
    run_heat(&hosts, &coordinator);
}

/// A rank's first address leads nowhere, its second to the caller's own host, and its third to it.
#[test]
#[ignore = "needs iproute2 and user namespaces"]
fn a_rank_behind_a_bridge_address_that_all_hosts_have_is_not_mistaken_with_namespaces() {
    let mut hosts = Hosts::new(3);
    for (host, other) in [(0, 1), (1, 0)] {
        let script = format!(
            "ip route add unreachable {}
             ip link add name docker0 up type bridge
             ip address add 172.17.0.1/16 dev docker0",
            Hosts::address(other, 0)
        );
        hosts.shell(host, &script);
    }
    // On a subnet that they share, the ranks would call the third address at once.
    let network = hosts.add_network();
    for host in [0, 1] {
        let (own, other) = (Hosts::address(host, network), Hosts::address(1 - host, network));
        let script = format!("ip address flush dev eth1; ip address add {own}/32 dev eth1");
        hosts.shell(host, &format!("{script}; ip route add {other} dev eth1"));
    }
    let (_serve, coordinator) = serve(&hosts, 2);
    let ranks = run_heat(&hosts, &coordinator);
    let turned_a_caller_away = |rank: &Ended| rank.stderr.contains("dropped a TCP caller");
    assert!(ranks.iter().any(turned_a_caller_away), "{ranks:#?}");
}

#[test]
#[ignore = "needs nftables, iproute2 and user namespaces"]
fn a_guest_goes_on_when_its_connections_are_reset_with_nftables() {
    let script = r#"head -c 8M /dev/urandom > data
        tc qdisc add dev lo root tbf rate 40mbit burst 256k latency 50ms
        "$0" put w data & put=$!
        until ss -Hti | grep -qE 'bytes_acked:[0-9]{7}'; do sleep 0.05; done
        nft 'table inet cut { chain it {
            type filter hook input priority 0; tcp flags & rst == 0 reject with tcp reset
        }; }'
        sleep 1; kill -0 $put; nft delete table inet cut
        wait $put; tc qdisc del dev lo root; "$0" get w | cmp - data"#;
    let (hosts, farwin, folder) = (Hosts::new(1), built().join("farwin"), tempfile::tempdir());
    let mut serve = hosts.command(0, &farwin);
    serve.args(["serve", "--window", "w=8MiB", "--", "sh", "-ec", script]).arg(farwin);
    serve.env("FARWIN_TRANSPORT", "tcp").env("PATH", concat!(env!("PATH"), ":/usr/sbin"));
    run(serve.current_dir(folder.as_ref().unwrap())).succeeded();
}
