//! The promises of the transport contract.

use std::time::Duration;

use farwin_engine::Peer;
use farwin_engine::auth::JobKey;
use farwin_engine::transport::{Access, Atomic, Post, Transport};

use super::Config;
use super::job::{Job, Memory, Op, Open, job_key, pattern};

const MIB: usize = 1 << 20;

pub fn messages_keep_their_order_under_back_pressure_both_ways(open: Open) {
    let mut job = Job::new(open, 2);
    job.connect(0, 1);
    let limit = job.0[0].transport.capabilities(Peer(1)).message_limit;
    let lengths = [1, 2, 7, 300, limit, 40, 3000, limit - 1, 9];
    let messages: Vec<_> = (0..600).map(|index| pattern(index, lengths[index % 9])).collect();
    let (mut sent, mut refusals) = ([0, 0], [0, 0]);
    job.until(|ranks| {
        for (me, rank) in ranks.iter_mut().enumerate() {
            while let Some(message) = messages.get(sent[me]) {
                if rank.try_post(1 - me, Op::Send(message)) == Post::Full {
                    refusals[me] += 1;
                    break;
                }
                sent[me] += 1;
            }
        }
        ranks.iter().all(|rank| rank.log.messages.len() == messages.len())
    });
    assert!(refusals.iter().all(|&count| count > 0));
    for rank in &job.0 {
        assert!(rank.log.messages.iter().map(|(_, bytes)| bytes).eq(&messages));
    }

    // With no traffic coming back, credits have to return by themselves.
    for message in &messages[..100] {
        _ = job.post(0, 1, Op::Send(message));
        job.0[0].step();
    }
    job.until(|ranks| ranks[1].log.messages.len() == 700 && ranks[0].transport.is_drained());
}

pub fn both_ends_may_connect_at_once(open: Open) {
    // Enough links to need a second completion queue.
    const SIZE: usize = 8;
    let mut job = Job::new(open, SIZE as u32);
    let mut unsent: Vec<_> = (0..SIZE * SIZE).map(|pair| (pair / SIZE, pair % SIZE)).collect();
    job.until(|ranks| {
        unsent
            .retain(|&(from, to)| ranks[from].try_post(to, Op::Send(&[from as u8])) == Post::Full);
        ranks.iter().all(|rank| rank.log.messages.len() == SIZE)
    });
    for rank in &mut job.0 {
        rank.log.messages.sort();
        let expected: Vec<_> =
            (0..SIZE as u8).map(|from| (Peer(from.into()), vec![from])).collect();
        assert_eq!(rank.log.messages, expected);
        assert_eq!(rank.log.lost, []);
    }
}

pub fn a_rank_reaches_itself(open: Open) {
    let mut job = Job::new(open, 1);
    let (memory, window) = job.0[0].window(8);
    let previous = Memory::zeroed(8);
    _ = job.post(0, 0, Op::Write(Memory::holding(&40u64.to_ne_bytes()), &window, 0));
    _ = job.post(0, 0, Op::Atomic(Atomic::FetchAdd(2), &window, 0, previous));
    job.flush(0, 0);
    assert_eq!((previous.words(), memory.words()), (vec![40], vec![42]));
}

/// Writes each length at an odd offset and reads it back, with and without registration.
fn round_trips(job: &mut Job, lengths: &[usize]) {
    for &len in lengths {
        for is_registered in [false, true] {
            let memory = Memory::zeroed(len + 9).part(1, len + 8);
            let window = job.0[1].register(memory, Access::Remote);
            let data = pattern(len, len);
            let (source, copy) = (Memory::holding(&data), Memory::zeroed(len));
            let buffers = [source, copy].into_iter().filter(|_| is_registered);
            let regions: Vec<_> =
                buffers.map(|buffer| job.0[0].register(buffer, Access::Local)).collect();

            let post = job.post(0, 1, Op::Write(source, &window, 3));
            assert!(post == Post::Queued || !is_registered || len <= 256, "a needless copy");
            job.flush(0, 1);
            assert!(memory.bytes() == [&[0; 3], &data[..], &[0; 5]].concat(), "write of {len}");
            assert_eq!(job.post(0, 1, Op::Read(copy, &window, 3)), Post::Queued);
            job.flush(0, 1);
            assert!(copy.bytes() == data, "read of {len}");

            job.0[1].transport.deregister(window.id);
            regions.iter().for_each(|region| drop(job.0[0].transport.deregister(region.id)));
        }
    }
}

pub fn transfers_of_any_size_and_memory_arrive(open: Open) {
    let lengths = [1, 8, 64, 65, 256, 257, 4096, 4097, 65537, 3 * MIB + 1, 9 * MIB];
    round_trips(&mut Job::new(open, 2), &lengths);
}

pub fn transfers_split_at_lowered_limits(open: Open) {
    let lowered = |max_transfer, max_registration| Config {
        max_transfer,
        max_registration,
        ..Config::default()
    };
    let origin = open(Peer(0), job_key(), &lowered(None, Some(5000)));
    let target = open(Peer(1), job_key(), &lowered(Some(700), Some(12_345)));
    round_trips(&mut Job::of(vec![origin, target]), &[699, 700, 701, 12_345, 200_000]);
}

pub fn a_message_follows_the_writes_before_it(open: Open) {
    let mut job = Job::new(open, 2);
    let (memory, window) = job.0[1].window(2 * MIB);
    for (round, len) in [8, 5000, 2 * MIB].into_iter().enumerate() {
        let data = pattern(round, len);
        _ = job.post(0, 1, Op::Send(b"before"));
        _ = job.post(0, 1, Op::Write(Memory::holding(&data), &window, 0));
        _ = job.post(0, 1, Op::Send(b"after"));
        job.until(|ranks| ranks[1].log.messages.len() == 2 * round + 2);
        assert!(memory.part(0, len).bytes() == data);
    }
}

pub fn one_sided_access_needs_nothing_from_the_target(open: Open) {
    let mut job = Job::new(open, 2);
    let (memory, window) = job.0[1].window(2 * MIB);
    job.connect(0, 1);
    job.0[1].is_stopped = true;
    // Spend every credit first.
    let refused = (0..1000).any(|_| {
        job.flush(0, 1);
        job.until(|ranks| ranks[0].transport.is_drained());
        job.0[0].try_post(1, Op::Send(b"unread")) == Post::Full
    });
    assert!(refused);

    let (data, copy) = (pattern(1, 2 * MIB), Memory::zeroed(2 * MIB));
    _ = job.post(0, 1, Op::Write(Memory::holding(&data), &window, 0));
    job.flush(0, 1);
    _ = job.post(0, 1, Op::Read(copy, &window, 0));
    job.flush(0, 1);
    assert!(memory.bytes() == data && copy.bytes() == data);
}

pub fn a_flood_of_puts_from_both_sides_ends(open: Open) {
    flood(&mut Job::new(open, 2), 10_000);
}

/// Both ranks put `count` words, one at a time, before one flush.
pub fn flood(job: &mut Job, count: usize) {
    let windows = [job.0[0].window(8 * count), job.0[1].window(8 * count)];
    let data = pattern(0, 8 * count);
    let (source, mut next) = (Memory::holding(&data), [0, 0]);
    job.until(|ranks| {
        for (me, rank) in ranks.iter_mut().enumerate() {
            let put = |at| Op::Write(source.part(at, 8), &windows[1 - me].1, at);
            while next[me] < data.len() && rank.try_post(1 - me, put(next[me])) != Post::Full {
                next[me] += 8;
            }
            assert_eq!(rank.log.queued, 0, "a small put keeps nothing of the caller's");
        }
        next == [data.len(); 2]
    });
    job.flush(0, 1);
    job.flush(1, 0);
    assert!(windows.iter().all(|(memory, _)| memory.bytes() == data));
}

pub fn atomics_apply_in_order(open: Open) {
    const COUNT: u64 = 200;
    let mut job = Job::new(open, 2);
    assert!(job.0[0].transport.capabilities(Peer(1)).atomics);
    let (memory, window) = job.0[1].window(16);
    let results = Memory::zeroed(8 * COUNT as usize);
    for index in 0..COUNT {
        let atomic = match index % 2 {
            0 => Atomic::FetchAdd(1),
            _ => Atomic::CompareSwap { expected: index, new: index + 1 },
        };
        _ = job.post(0, 1, Op::Atomic(atomic, &window, 8, results.part(8 * index as usize, 8)));
    }
    let (miss, seen) = (Atomic::CompareSwap { expected: 0, new: 1 }, Memory::zeroed(8));
    _ = job.post(0, 1, Op::Atomic(miss, &window, 8, seen));
    job.flush(0, 1);
    assert_eq!(results.words(), Vec::from_iter(0..COUNT));
    assert_eq!((seen.words(), memory.words()), (vec![COUNT], vec![0, COUNT]));
}

pub fn a_queued_transfer_survives_the_end_of_its_registration(open: Open) {
    // Pieces so small that some are posted, and others not yet, when the registration ends.
    let config = Config { max_transfer: Some(2048), ..Config::default() };
    let mut job = Job::of((0..2).map(|rank| open(Peer(rank), job_key(), &config)).collect());
    let (memory, window) = job.0[1].window(MIB);
    for (len, access) in [(1000, Access::Local), (MIB, Access::Remote)] {
        let data = pattern(len, len);
        let (source, copy) = (Memory::holding(&data), Memory::zeroed(len));
        for (buffer, op) in
            [(source, Op::Write(source, &window, 0)), (copy, Op::Read(copy, &window, 0))]
        {
            let region = job.0[0].register(buffer, access);
            assert_eq!(job.post(0, 1, op), Post::Queued);
            job.0[0].transport.deregister(region.id);
            job.flush(0, 1);
        }
        assert!(memory.part(0, len).bytes() == data && copy.bytes() == data);
    }
}

pub fn a_stale_key_loses_the_link(open: Open) {
    let mut job = Job::new(open, 3);
    let (memory, window) = job.0[1].window(64);
    job.connect(0, 1);
    job.0[1].is_stopped = true;
    job.0[1].transport.deregister(window.id);
    _ = job.post(0, 1, Op::Write(Memory::holding(&[1; 64]), &window, 0));
    let cause = job.loss(0, 1);
    assert!(cause.contains("stale key"), "{cause}");
    assert_eq!(memory.bytes(), [0; 64]);

    job.0[0].log.lost.clear();
    job.connect(0, 2);
}

/// The key starts with the region's address and length, so only the device can refuse these.
pub fn a_key_that_is_widened_by_one_byte_loses_the_link(open: Open) {
    for (shift, offset) in [(0, 64), (-1, 0)] {
        let mut job = Job::new(open, 2);
        let memory = Memory::zeroed(80);
        let mut window = job.0[1].register(memory.part(8, 64), Access::Remote);
        job.connect(0, 1);
        job.0[1].is_stopped = true;
        for (field, change) in window.key.0.as_chunks_mut().0.iter_mut().zip([shift, 1]) {
            *field = (i64::from_ne_bytes(*field) + change).to_ne_bytes();
        }
        _ = job.post(0, 1, Op::Write(Memory::holding(&[1]), &window, offset));
        let cause = job.loss(0, 1);
        assert!(cause.contains("stale key"), "{cause}");
        assert_eq!(memory.bytes(), [0; 80]);
    }
}

pub fn a_malformed_key_loses_the_link(open: Open) {
    let mut job = Job::new(open, 2);
    let (_, mut window) = job.0[1].window(64);
    job.connect(0, 1);
    window.key.0.pop();
    assert_eq!(job.0[0].try_post(1, Op::Read(Memory::zeroed(8), &window, 0)), Post::Full);
    let cause = job.loss(0, 1);
    assert!(cause.contains("malformed"), "{cause}");
}

pub fn a_rank_of_another_job_is_never_connected(open: Open) {
    let member = open(Peer(0), job_key(), &Config::default());
    let mut stranger = open(Peer(1), JobKey::derive(b"other", b"run"), &Config::default());
    stranger.set_connect_timeout(Duration::from_millis(300));
    let mut job = Job::of(vec![member, stranger]);
    assert_eq!(job.0[1].try_post(0, Op::Send(b"let me in")), Post::Full);
    let cause = job.loss(1, 0);
    assert!(cause.contains("no answer to the handshake"), "{cause}");
    assert!(job.0[0].log.messages.is_empty() && job.0[0].log.lost.is_empty());
}

pub fn a_dead_peer_is_reported_after_its_last_message(open: Open) {
    let mut job = Job::new(open, 2);
    let (_, window) = job.0[1].window(64);
    job.connect(0, 1);
    job.0[0].is_stopped = true;
    _ = job.post(1, 0, Op::Send(b"last words"));
    job.until(|ranks| ranks[1].transport.is_drained());
    job.0.pop();

    job.0[0].is_stopped = false;
    assert_eq!(job.0[0].try_post(1, Op::Read(Memory::zeroed(8), &window, 0)), Post::Queued);
    let cause = job.loss(0, 1);
    assert!(cause.contains("stopped answering"), "{cause}");
    assert_eq!(job.0[0].log.messages, [(Peer(1), b"last words".to_vec())]);
    assert!(job.0[0].transport.is_drained());
}

pub fn closing_a_link_tells_only_the_peer(open: Open) {
    let mut job = Job::new(open, 2);
    let (_, window) = job.0[1].window(2 * MIB);
    job.connect(0, 1);
    _ = job.post(0, 1, Op::Read(Memory::zeroed(2 * MIB), &window, 0));
    job.0[0].transport.close(Peer(1));
    let cause = job.loss(1, 0);
    assert!(cause.contains("closed the link"), "{cause}");
    assert_eq!(job.0[0].try_post(1, Op::Flush), Post::Full);
    assert!(job.0[0].log.lost.is_empty() && job.0[0].log.queued == 1);
}

/// There are more rounds than receives, so one that a reset took with it would show.
pub fn a_link_that_was_reset_connects_again_from_either_end(open: Open) {
    let config = Config { peers: Some(1), ..Config::default() };
    let mut job = Job::of((0..2).map(|rank| open(Peer(rank), job_key(), &config)).collect());
    job.connect(0, 1);
    for round in 0..30 {
        let (resetter, other) = (round % 2, 1 - round % 2);
        _ = job.post(other, resetter, Op::Send(&[7; 8000]));
        job.0[other].step();
        job.0[resetter].transport.reset(Peer(other as u32));
        if round % 4 < 2 {
            job.0[other].transport.reset(Peer(resetter as u32));
            job.connect(other, resetter);
        } else {
            job.0[resetter].transport.connect(Peer(other as u32));
            job.loss(other, resetter);
            job.0[other].log.lost.clear();
            job.connect(resetter, other);
        }
        assert!(job.0.iter().all(|rank| rank.log.for_good == 0 && rank.log.messages.is_empty()));
    }
}

pub fn many_peers_share_the_receives_of_a_rank_that_is_stopped(open: Open) {
    const SIZE: usize = 4;
    let config = Config { peers: Some(1), ..Config::default() };
    let mut job =
        Job::of((0..SIZE as u32).map(|rank| open(Peer(rank), job_key(), &config)).collect());
    (1..SIZE).for_each(|peer| job.connect(peer, 0));
    job.0[0].is_stopped = true;
    for (peer, index) in (1..SIZE).flat_map(|peer| (0..8).map(move |index| (peer, index))) {
        _ = job.post(peer, 0, Op::Send(&[index; 5000]));
    }
    let until = std::time::Instant::now() + Duration::from_millis(1500);
    job.until(|_| std::time::Instant::now() >= until);
    job.0[0].is_stopped = false;
    job.until(|ranks| ranks[0].log.messages.len() == 8 * (SIZE - 1));
    for peer in 1..SIZE {
        let its = job.0[0].log.messages.iter().filter(|(from, _)| from.index() == peer);
        assert!(its.map(|(_, bytes)| bytes[0]).eq(0..8) && job.0[peer].log.lost.is_empty());
    }
}
