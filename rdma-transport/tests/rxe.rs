//! The transport on a real device.

mod shared;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use farwin_engine::auth::JobKey;
use farwin_engine::transport::{Access, Post, Span, Transport};
use farwin_engine::{ErrorClass, Peer};
use farwin_rdma::{Config, RdmaTransport};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, setrlimit};
use shared::job::{Job, Memory, Op, Rank, TIME_LIMIT, job_key, pattern};
use shared::scenario_tests;

fn open(me: Peer, key: JobKey, config: &Config) -> RdmaTransport {
    RdmaTransport::open(me, key, config).unwrap()
}

scenario_tests! {
    #[ignore = "needs an RDMA device: run it under rig/rxe"]
    open
}

fn rings_within(rank: &Rank, limit: Duration) -> bool {
    let poller = rank.transport.event_fds()[0];
    let mut watched = [PollFd::new(&poller, PollFlags::IN)];
    poll(&mut watched, Some(&limit.try_into().unwrap())).unwrap() == 1
}

/// Polls only when its descriptor is readable, so that a missed event is a failure.
#[track_caller]
fn sleep_until(rank: &mut Rank, mut is_done: impl FnMut(&mut Rank) -> bool) {
    let deadline = Instant::now() + TIME_LIMIT;
    while !is_done(rank) {
        assert!(Instant::now() < deadline, "timed out, having lost {:?}", rank.log.lost);
        if rank.transport.arm() {
            assert!(rings_within(rank, TIME_LIMIT), "the poller never rang");
        }
        rank.transport.disarm();
        rank.step();
    }
}

#[test]
#[ignore = "needs an RDMA device: run it under rig/rxe"]
fn sleepers_wake_for_connections_messages_credits_and_completions() {
    const COUNT: usize = 100;
    let mut job = Job::new(open, 2);
    let (memory, window) = job.0[1].window(2 << 20);
    let [origin, target] = &mut job.0[..] else { unreachable!() };
    let data = pattern(0, 2 << 20);
    thread::scope(|scope| {
        scope.spawn(|| sleep_until(target, |target| target.log.messages.len() == COUNT));
        let put = Op::Write(Memory::holding(&data), &window, 0);
        for op in [put, Op::Flush].into_iter().chain([Op::Send(&[7; 5000]); COUNT]) {
            sleep_until(origin, |origin| origin.try_post(1, op) != Post::Full);
        }
        sleep_until(origin, |origin| origin.log.queued == 0 && origin.transport.is_drained());
    });
    assert!(memory.bytes() == data);
}

#[test]
#[ignore = "needs an RDMA device: run it under rig/rxe"]
fn an_idle_transport_wakes_nobody_and_wakes_a_sleeper_even_when_another_thread_polls() {
    let mut job = Job::new(open, 2);
    job.connect(0, 1);
    job.until(|ranks| !ranks.iter_mut().any(Rank::step));
    assert!(job.0[1].transport.arm());
    assert!(!rings_within(&job.0[1], Duration::from_millis(700)));

    _ = job.post(0, 1, Op::Send(b"wake up"));
    job.until(|ranks| !ranks[1].log.messages.is_empty());
    assert!(rings_within(&job.0[1], TIME_LIMIT));
    job.0[1].transport.disarm();
    assert!(!rings_within(&job.0[1], Duration::ZERO));
}

#[test]
#[ignore = "needs an RDMA device: run it under rig/rxe"]
fn a_sleeper_wakes_to_repeat_a_handshake_and_to_give_up() {
    let mut job = Job::new(open, 2);
    job.0.pop();
    let rank = &mut job.0[0];
    rank.transport.set_connect_timeout(Duration::from_millis(200));
    assert_eq!(rank.try_post(1, Op::Send(b"anyone?")), Post::Full);
    sleep_until(rank, |rank| !rank.log.lost.is_empty());
    assert!(rank.log.lost[0].1.contains("no answer"), "{:?}", rank.log.lost);
}

#[test]
#[ignore = "needs an RDMA device: run it under rig/rxe"]
fn the_routable_gid_is_chosen_and_wrong_overrides_are_explained() {
    let description = open(Peer(0), job_key(), &Config::default()).describe();
    assert!(
        description.starts_with("rxe0 port 1, RoCE v2 in software, GID 1 (192.0.2."),
        "{description}"
    );
    for (config, expected) in [
        (Config { device: Some("mlx5_9".into()), ..Config::default() }, "named mlx5_9, only rxe0"),
        (Config { port: Some(2), ..Config::default() }, "rxe0 has no port 2"),
        (Config { gid_index: Some(99), ..Config::default() }, "no GID at index 99"),
    ] {
        let message = RdmaTransport::open(Peer(0), job_key(), &config).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
#[ignore = "needs an RDMA device: run it under rig/rxe"]
fn a_large_buffer_is_sent_even_if_it_is_read_only() {
    static DATA: [u8; 768 << 10] = [7; _];
    let mut job = Job::new(open, 2);
    let (memory, window) = job.0[1].window(DATA.len());
    let source = Memory(Span { start: DATA.as_ptr().cast_mut(), len: DATA.len() });
    assert_eq!(job.post(0, 1, Op::Write(source, &window, 0)), Post::Queued);
    job.flush(0, 1);
    assert!(memory.bytes() == DATA);
}

#[test]
#[ignore = "needs an RDMA device: run it under rig/rxe"]
fn the_locked_memory_limit_is_named_with_the_need_and_the_remedy() {
    // Root is exempt from the limit, and the limit is the whole process's.
    const NOBODY: u32 = 65534;
    if is_alone(Some(NOBODY)) {
        exhaust_locked_memory();
    }
}

fn exhaust_locked_memory() {
    let limit = |bytes| {
        setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(8 << 20) })
            .unwrap();
    };
    limit(64 << 10);
    let error = RdmaTransport::open(Peer(0), job_key(), &Config::default()).err().unwrap();
    assert_eq!(error.class(), ErrorClass::NoMem);
    assert!(error.to_string().contains("limit is 64 KiB"), "{error}");

    limit(8 << 20);
    let mut job = Job::new(open, 2);
    job.connect(0, 1);
    // SAFETY: the memory is never freed.
    let refused =
        unsafe { job.0[0].transport.register(Memory::zeroed(64 << 20).0, Access::Remote) };
    let message = refused.unwrap_err().to_string();
    for part in ["limit is 8192 KiB", "65536 KiB are needed", "ulimit -l"] {
        assert!(message.contains(part), "{message}");
    }
    let (memory, window) = job.0[0].window(2 << 20);

    // A large buffer is copied, and takes none of the limit.
    let (data, copy) = (pattern(0, 512 << 10), Memory::zeroed(2 << 20));
    _ = job.post(1, 0, Op::Write(Memory::holding(&data), &window, 0));
    job.flush(1, 0);
    _ = job.post(1, 0, Op::Read(copy, &window, 0));
    job.flush(1, 0);
    assert!(copy.bytes() == memory.bytes() && copy.bytes().starts_with(&data));
}

#[test]
#[ignore = "needs an RDMA device: run it under rig/rxe"]
fn a_rank_pins_little_for_63_peers_and_less_for_each_further_one() {
    // The count is the whole process's.
    if !is_alone(None) {
        return;
    }
    let (before, mut rank) = (pinned_kib(), open(Peer(0), job_key(), &Config::default()));
    let mut pinned_with = |peers: std::ops::Range<u32>| {
        for peer in peers.map(Peer) {
            rank.meet(peer, &rank.endpoint()).unwrap();
            rank.connect(peer);
        }
        pinned_kib() - before
    };
    let (first, further) = (pinned_with(1..64), pinned_with(64..128));
    assert!(
        first <= 8 << 10 && (1..=64 * 32).contains(&(further - first)),
        "{first} and {further} KiB"
    );
}

#[test]
#[ignore = "needs an RDMA device: run it under rig/rxe"]
fn a_large_buffer_is_pinned_two_pieces_at_a_time_and_only_while_it_moves() {
    const LEN: usize = (5 << 20) + 999;
    if !is_alone(None) {
        return;
    }
    let mut job = Job::new(open, 2);
    job.connect(0, 1);
    let ((_, window), copy, data) = (job.0[1].window(LEN), Memory::zeroed(LEN), pattern(0, LEN));
    let before = pinned_kib();
    for op in [Op::Write(Memory::holding(&data), &window, 0), Op::Read(copy, &window, 0)] {
        assert_eq!(job.post(0, 1, op), Post::Queued);
        let mut most = pinned_kib();
        job.until(|ranks| {
            most = most.max(pinned_kib());
            ranks[0].log.queued == 0
        });
        assert!((2048..=2056).contains(&(most - before)), "{most} KiB after {before}");
        assert_eq!(pinned_kib(), before);
    }
    assert!(copy.bytes() == data);
}

fn pinned_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:")).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
}

/// Runs this test again in a process of its own, as `user`, and says whether this is that process.
fn is_alone(user: Option<u32>) -> bool {
    const CHILD: &str = "FARWIN_TEST_ALONE";
    if env::var_os(CHILD).is_some() {
        return true;
    }
    let output = Command::new("/proc/self/exe")
        .args(["--ignored", "--exact", thread::current().name().unwrap()])
        .env(CHILD, "1")
        .current_dir("/")
        .uid(user.unwrap_or(0))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    false
}
