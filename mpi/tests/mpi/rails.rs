//! A stream of puts over several rails, some of which are slow, filtered or cut.

use farwin_testkit::{Hosts, TIME_LIMIT, TWO_RAILS, built, in_guest, run, run_within};

use crate::build::{compile, scratch};

/// The seconds that the fastest put of 4 MiB takes, over `interfaces` that are shaped to 200 Mbit/s.
fn time_over(hosts: &Hosts, interfaces: &str) -> f64 {
    let folder = scratch();
    let (program, enough) =
        (compile("farwin/stream", folder.path(), &[]), folder.path().join("end"));
    let address = format!("{}:7471", Hosts::address(0, 0));
    let on = |host: u8| {
        let mut command = hosts.command(host, "timeout");
        command.arg("100").env("FARWIN_COORDINATOR", &address).env("FARWIN_TOKEN", "rails");
        command.env("FARWIN_SIZE", "2").env("FARWIN_RANK", host.to_string());
        command.env("FARWIN_TRANSPORT", "tcp").env("FARWIN_TCP_INTERFACES", interfaces);
        command
    };
    let mut second = on(1).arg(&program).arg("4096").arg(&enough).spawn().unwrap();
    let script = r#""$0" serve --listen $FARWIN_COORDINATOR -- "$1" 4096 "$2" |
        { head -n 12; touch "$2"; cat; }"#;
    let mut first = on(0);
    first.args(["sh", "-c", script]).args([built().join("farwin"), program, enough]);
    let output = run(&mut first).succeeded().stdout;
    assert!(second.wait().unwrap().success() && output.contains("passed"), "{output}");
    let times = output.lines().filter_map(|line| line.split_once(' ')?.1.parse().ok());
    times.reduce(f64::min).unwrap()
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn two_links_carry_a_large_put_nearly_twice_as_fast_with_namespaces() {
    let mut hosts = Hosts::new(2);
    hosts.add_network();
    for interface in ["eth0", "eth1"] {
        let shape =
            format!("tc qdisc add dev {interface} root tbf rate 200mbit burst 64k latency 50ms");
        hosts.shell(0, &shape);
    }
    let [one, two] = ["eth0", "eth0,eth1"].map(|interfaces| time_over(&hosts, interfaces));
    println!("{one} s on one link, and {two} s on two");
    assert!(one >= 1.8 * two, "{one} s on one link, and {two} s on two");
}

/// Runs the stream between two guests with two rails. The first runs `before` it and `during` it.
/// Gives all that was printed, and the longest pause between two puts.
fn between_two_guests(before: &str, during: &str) -> (String, f64) {
    let script = format!(
        r#"{TWO_RAILS}
        export FARWIN_TOKEN=rails FARWIN_COORDINATOR=192.0.2.1:7471 FARWIN_SIZE=2
        export FARWIN_RANK=$((RXE_NODE - 1))
        if [ $RXE_NODE = 2 ]; then exec "$1" 1024 /tmp/enough; fi
        cut() {{ tc qdisc add dev rail$1 root netem loss 100%; }}
        mend() {{ tc qdisc del dev rail$1 root; }}
        # Whether a device has sent more than a block of packets within so many seconds.
        carries() {{
            local counter=/sys/class/infiniband/rxe$1/ports/1/hw_counters/sent_pkts
            local goal=$(($(<$counter) + 300)) end=$((SECONDS + $2))
            until (($(<$counter) > goal)); do ((SECONDS < end)) || return 1; sleep 0.2; done
        }}
        metrics() {{
            exec 3<>/dev/tcp/192.0.2.1/7471
            printf 'GET /metrics HTTP/1.0\r\nAuthorization: Bearer rails\r\n\r\n' >&3; cat <&3
        }}
        {before}
        "$0" serve --listen $FARWIN_COORDINATOR &
        "$1" 1024 /tmp/enough >/tmp/puts & job=$!
        until [ -s /tmp/puts ]; do kill -0 $job; sleep 0.1; done
        {during}
        touch /tmp/enough; wait $job; sed 's/^/put /' /tmp/puts; sleep 3"#
    );
    let (folder, mut pair) = (scratch(), in_guest("--pair"));
    pair.env("RXE_CPUS", "1").args(["bash", "-exc", &script]).arg(built().join("farwin"));
    pair.arg(compile("farwin/stream", folder.path(), &[]));
    let output = run_within(&mut pair, 2 * TIME_LIMIT).succeeded().stdout;
    let end = |line: &str| line.strip_prefix("[node1] put ")?.split(' ').next()?.parse().ok();
    let ends: Vec<f64> = output.lines().filter_map(end).collect();
    let pause = ends.windows(2).map(|pair| pair[1] - pair[0]).reduce(f64::max).unwrap();
    (output, pause)
}

#[test]
#[ignore = "boots guests with soft-RoCE: see docs/soft-roce.md"]
fn a_stream_uses_both_rails_and_outlives_each_and_both_on_rdma() {
    let (output, pause) = between_two_guests(
        "",
        r#"carries 1 10; carries 2 10
        cut 1; sleep 3; carries 2 2; mend 1; carries 1 10
        cut 2; sleep 3; carries 1 2; mend 2; carries 2 10
        cut 1; cut 2; sleep 5; "$0" ls --routes 0; metrics
        mend 1; mend 2; carries 1 10; carries 2 10"#,
    );
    println!("the longest pause was {pause} s");
    assert!(pause < 2.0 && output.contains("tcp on eth0"), "a pause of {pause} s\n{output}");
    let counts_one = |line: &str| line.contains(" farwin_detours{") && line.ends_with("} 1");
    assert!(output.lines().any(counts_one), "{output}");
}

#[test]
#[ignore = "boots guests with soft-RoCE: see docs/soft-roce.md"]
fn tcp_carries_a_job_until_roce_is_no_longer_filtered_on_rdma() {
    let (output, _) = between_two_guests(
        "nft 'table inet f { chain it { type filter hook input priority 0; udp dport 4791 drop; }; }'",
        "sleep 3; nft delete table inet f; carries 1 10",
    );
    assert_eq!(output.matches("rank 0 reaches rank 1 over tcp").count(), 1, "{output}");
}

/// Unlike netem, a full queue tells the sender of its drops.
#[test]
#[ignore = "boots guests with soft-RoCE: see docs/soft-roce.md"]
fn a_get_has_its_data_though_the_targets_interface_drops_answers_on_rdma() {
    let script = r#"PATH=$PATH:/usr/sbin
        export FARWIN_TOKEN=rails FARWIN_COORDINATOR=192.0.2.1:7471 FARWIN_SIZE=2
        export FARWIN_RANK=$((RXE_NODE - 1)) FARWIN_TRANSPORT=rdma
        if [ $RXE_NODE = 2 ]; then exec "$1" /tmp/enough; fi
        "$0" serve --listen $FARWIN_COORDINATOR &
        "$1" /tmp/enough >/tmp/said & job=$!
        until [ -s /tmp/said ]; do kill -0 $job; sleep 0.1; done
        for _ in {1..20}; do
            tc qdisc add dev eth0 root pfifo limit 0; sleep 0.025; tc qdisc del dev eth0 root; sleep 0.4
        done
        touch /tmp/enough; wait $job; cat /tmp/said; sleep 3"#;
    let (folder, mut pair) = (scratch(), in_guest("--pair"));
    pair.env("RXE_CPUS", "1").args(["bash", "-ec", script]).arg(built().join("farwin"));
    pair.arg(compile("farwin/reader", folder.path(), &[]));
    let output = run_within(&mut pair, 2 * TIME_LIMIT).succeeded().stdout;
    assert!(output.contains("passed"), "{output}");
}
