//! The rules that soft-RoCE forgives and adapters do not, and what else only the checker can show.

use std::mem;

use farwin_engine::Peer;
use farwin_engine::transport::{Atomic, Post, Transport};

use super::network::{Adapter, PORT, with_network};
use super::shared::job::{Job, Memory, Op, job_key, pattern};
use super::shared::scenarios::flood;
use super::{open, open_on};
use crate::Config;
use crate::verbs::bindings::*;

/// A rank on each adapter, with the link from the first to the second up.
fn connected(adapters: &[Adapter]) -> Job {
    let open = |(adapter, rank)| open_on(&[adapter], Peer(rank), job_key(), &Config::default());
    let mut job =
        Job::of(adapters.iter().copied().zip(0..).map(open).map(Result::unwrap).collect());
    job.connect(0, 1);
    posted();
    job
}

fn pair() -> Job {
    connected(&[Adapter::default(); 2])
}

/// The chains posted since the last call.
fn posted() -> Vec<Vec<(ibv_wr_opcode, ibv_send_flags)>> {
    with_network(|network| mem::take(&mut network.chains))
}

fn opcodes() -> Vec<ibv_wr_opcode> {
    posted().concat().into_iter().map(|(opcode, _)| opcode).collect()
}

fn assert_data_moves_both_ways(job: &mut Job, len: usize) {
    for (from, to) in [(0, 1), (1, 0)] {
        let (memory, window) = job.0[to].window(len);
        let data = pattern(from, len);
        _ = job.post(from, to, Op::Write(Memory::holding(&data), &window, 0));
        job.flush(from, to);
        assert!(memory.bytes() == data);
    }
}

#[test]
fn a_flush_ends_with_a_read_unless_one_has_followed_the_last_write() {
    let mut job = pair();
    let (memory, window) = job.0[1].window(8);
    _ = job.post(0, 1, Op::Write(Memory::holding(&[1; 8]), &window, 0));
    job.until(|ranks| ranks[0].transport.is_drained());
    assert_eq!(memory.bytes(), [0; 8], "the checker holds completed writes back");
    job.flush(0, 1);
    assert_eq!(memory.bytes(), [1; 8]);
    assert_eq!(job.post(0, 1, Op::Flush), Post::Done);
    assert_eq!(opcodes(), [IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ]);

    _ = job.post(0, 1, Op::Write(Memory::holding(&[2; 8]), &window, 0));
    _ = job.post(0, 1, Op::Read(Memory::zeroed(8), &window, 0));
    assert_eq!(job.post(0, 1, Op::Flush), Post::Queued, "the read has not completed");
    _ = job.post(0, 1, Op::Write(Memory::holding(&[3; 8]), &window, 0));
    job.until(|ranks| ranks[0].log.queued == 0);
    assert_eq!(opcodes(), [IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE]);
    job.flush(0, 1);
    assert_eq!(memory.bytes(), [3; 8]);
}

#[test]
fn a_million_puts_stay_within_the_send_queue_and_are_signalled_now_and_then() {
    const COUNT: usize = 1_000_000;
    flood(&mut pair(), COUNT);
    let signalled =
        posted().concat().iter().filter(|(_, flags)| flags & IBV_SEND_SIGNALED != 0).count();
    assert!(signalled < 2 * COUNT / 16, "{signalled} were signalled");
}

#[test]
fn completion_queues_hold_every_request_of_many_failing_links() {
    const SIZE: usize = 30;
    let mut job = Job::new(open, SIZE as u32);
    let (_, window) = job.0[1].window(8);
    (1..SIZE).for_each(|peer| job.connect(0, peer));
    job.0.truncate(1);
    let put = Op::Write(Memory::zeroed(8), &window, 0);
    for peer in 1..SIZE {
        assert!((0..1000).any(|_| job.0[0].try_post(peer, put) == Post::Full));
    }
    job.until(|ranks| ranks[0].log.lost.len() == SIZE - 1);
    assert!(job.0[0].log.lost.iter().all(|(_, cause)| cause.contains("stopped answering")));
}

#[test]
fn an_atomic_waits_only_for_another_on_its_word_and_is_never_fenced() {
    let mut job = pair();
    let (memory, window) = job.0[1].window(16);
    let swap = |expected, new| Atomic::CompareSwap { expected, new };
    for (atomic, at) in [(swap(0, 1), 0), (swap(0, 7), 8), (swap(1, 2), 0), (swap(2, 3), 0)] {
        _ = job.post(0, 1, Op::Atomic(atomic, &window, at, Memory::zeroed(8)));
    }
    job.flush(0, 1);
    assert_eq!(memory.words(), [3, 7]);
    let chains = posted();
    assert_eq!(Vec::from_iter(chains.iter().map(Vec::len)), [2, 1, 1]);
    assert!(chains.concat().iter().all(|(_, flags)| flags & IBV_SEND_FENCE == 0));
}

#[test]
fn unequal_adapters_agree_on_reads_mtu_and_transfer_size() {
    let small = Adapter { reads: 2, mtu: IBV_MTU_1024, max_transfer: 1000, ..Adapter::default() };
    assert_data_moves_both_ways(&mut connected(&[Adapter::default(), small]), 5000);
}

#[test]
fn even_the_owner_of_a_word_updates_it_through_the_device() {
    let mut job =
        connected(&[Adapter::default(), Adapter { has_atomics: false, ..Adapter::default() }]);
    let (memory, window) = job.0[0].window(8);
    _ = job.post(0, 0, Op::Atomic(Atomic::FetchAdd(5), &window, 0, Memory::zeroed(8)));
    job.flush(0, 0);
    assert_eq!((memory.words(), opcodes()), (vec![5], vec![IBV_WR_ATOMIC_FETCH_AND_ADD]));

    // Without a device's atomics there are none, and no CPU stands in for them.
    let mut offered = |from: usize, to| job.0[from].transport.capabilities(Peer(to)).atomics;
    assert_eq!([offered(0, 0), offered(0, 1), offered(1, 0)], [true, false, false]);
}

#[test]
fn inline_data_keeps_to_the_size_that_was_granted() {
    for (limit, granted) in [(0, 0), (100, 50), (300, 150)] {
        let mut job = connected(&[Adapter { inline: limit, ..Adapter::default() }; 2]);
        let (_, window) = job.0[1].window(256);
        for len in 1..=256 {
            _ = job.post(0, 1, Op::Write(Memory::zeroed(len), &window, 0));
        }
        job.flush(0, 1);
        let inline =
            posted().concat().iter().filter(|(_, flags)| flags & IBV_SEND_INLINE != 0).count();
        assert_eq!(inline, granted);
    }
}

#[test]
fn infiniband_routes_by_lid_and_roce_by_gid_on_the_active_port() {
    for (is_infiniband, expected) in
        [(true, "port 2, InfiniBand, GID 0"), (false, "port 2, RoCE v2, GID 3")]
    {
        let mut job = connected(&[Adapter { is_infiniband, ..Adapter::default() }; 2]);
        assert_data_moves_both_ways(&mut job, 100);
        let description = job.0[0].transport.describe();
        assert!(description.contains(expected), "{description}");
    }
}

#[test]
fn small_messages_share_a_send_unless_a_write_lies_between() {
    let mut job = pair();
    let (_, window) = job.0[1].window(8);
    let (message, write) = (Op::Send(b"small"), Op::Write(Memory::zeroed(8), &window, 0));
    for op in [message, message, message, write, message, message] {
        assert_eq!(job.post(0, 1, op), Post::Done);
    }
    assert!(posted().is_empty(), "the chain is held until a push");
    job.until(|ranks| ranks[1].log.messages.len() == 5);
    let last = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
    let chain =
        [(IBV_WR_SEND, IBV_SEND_INLINE), (IBV_WR_RDMA_WRITE, IBV_SEND_INLINE), (IBV_WR_SEND, last)];
    assert_eq!(posted(), [chain]);
}

#[test]
fn a_handshake_survives_any_loss_among_its_first_packets() {
    for losses in 0..32 {
        for callers in [1, 2] {
            let mut job = Job::new(open, 2);
            with_network(|network| network.losses = losses);
            for caller in 0..callers {
                assert_eq!(job.0[caller].try_post(1 - caller, Op::Send(b"early")), Post::Full);
            }
            assert_data_moves_both_ways(&mut job, 8);
        }
    }
}

#[test]
fn a_mailbox_that_a_datagram_has_stopped_is_started_again() {
    let mut job = Job::new(open, 2);
    with_network(|network| network.has_no_route = true);
    assert_data_moves_both_ways(&mut job, 8);
    assert!(!with_network(|network| network.has_no_route));
}

#[test]
fn every_packet_has_the_partition_and_the_classes_that_were_asked_for() {
    let config = Config {
        partition_key: Some(0x12),
        service_level: 3,
        traffic_class: 106,
        mtu: Some(1024),
        ..Config::default()
    };
    with_network(|network| network.classes = (3, 106));
    let mut job = Job::of((0..2).map(|rank| open(Peer(rank), job_key(), &config)).collect());
    assert_data_moves_both_ways(&mut job, 8);
    let pairs = with_network(|network| {
        Vec::from_iter(network.pairs.values().map(|it| (it.is_datagram, it.attributes)))
    });
    assert!(pairs.iter().all(
        |(is_datagram, it)| it.pkey_index == 2 && (*is_datagram || it.path_mtu == IBV_MTU_1024)
    ));

    let absent = Config { partition_key: Some(0x13), ..Config::default() };
    let refusal = open_on(&[Adapter::default()], Peer(0), job_key(), &absent).err().unwrap();
    assert!(refusal.to_string().contains("is not in the partition 0x0013"), "{refusal}");
}

#[test]
fn a_port_that_goes_down_breaks_its_links_at_once() {
    let mut job = pair();
    with_network(|network| network.events.push((0, IBV_EVENT_PORT_ERR, PORT.into())));
    job.0[0].transport.disarm();
    assert_eq!((&*job.loss(0, 1), job.0[0].log.for_good), ("the port is down", 0));
}

#[test]
fn a_request_that_is_out_of_sequence_costs_the_link_and_not_the_peer() {
    let mut job = pair();
    with_network(|network| network.is_out_of_sequence = true);
    assert_eq!(job.post(0, 1, Op::Send(b"late")), Post::Done);
    assert!(job.loss(0, 1).contains("status 9"));
    assert_eq!(job.0[0].log.for_good, 0);
}

#[test]
fn a_device_that_was_removed_is_left_alone() {
    let mut job = pair();
    with_network(|network| network.removed.push(0));
    (0..10).for_each(|_| job.0[0].transport.disarm());
    assert!(job.loss(0, 1).contains("has been removed"));
    job.0[0].log.lost.clear();
    job.0[0].transport.connect(Peer(1));
    assert!(job.loss(0, 1).contains("has been removed"));
    assert_eq!(with_network(|network| network.futile_calls), 1);
}

#[test]
fn a_link_moves_while_another_holds_every_bounce_buffer() {
    const LEN: usize = 4 << 20;
    // No request is then large enough to be registered.
    let mut job = connected(&[Adapter { max_transfer: 64 << 10, ..Adapter::default() }; 3]);
    job.connect(0, 2);
    let windows = [job.0[1].window(LEN), job.0[2].window(LEN)];
    let data = pattern(0, LEN);
    for (peer, (_, window)) in (1..).zip(&windows) {
        assert_eq!(
            job.0[0].try_post(peer, Op::Write(Memory::holding(&data), window, 0)),
            Post::Queued
        );
    }
    job.flush(0, 1);
    job.flush(0, 2);
    assert!(windows.iter().all(|(memory, _)| memory.bytes() == data));
}

#[test]
fn an_unusable_device_is_passed_over_or_explained() {
    let open = |adapters: &[Adapter]| {
        let opened = open_on(adapters, Peer(0), job_key(), &Config::default());
        opened.map_or_else(|error| error.to_string(), |transport| transport.describe())
    };
    let down = Adapter { name: "down0", port_state: IBV_PORT_DOWN, ..Adapter::default() };
    let unmanaged = Adapter { port_state: IBV_PORT_INIT, ..Adapter::default() };
    let efa = Adapter { name: "efa0", has_reliable: false, ..Adapter::default() };
    let software = Adapter { name: "rxe0", ..Adapter::default() };
    let hardware = Adapter { name: "z0", ..Adapter::default() };
    for (adapters, expected) in [
        (&[][..], "no RDMA device"),
        (&[down], "down0 port 2 is down"),
        (&[unmanaged], "subnet manager"),
        (&[efa], "efa0 cannot make a reliable (RC) queue pair"),
        (&[down, efa, software], "rxe0 port 2"),
        (&[software, hardware], "z0 port 2"),
    ] {
        let outcome = open(adapters);
        assert!(outcome.contains(expected), "{outcome}");
    }
}
