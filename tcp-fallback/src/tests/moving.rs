//! Messages, writes, reads and flushes on links that work.

use farwin_engine::Peer;
use farwin_engine::transport::{Events, Post, Span, Transport};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use super::job::{HUGE, Job, Memory, pattern};
use crate::link::SMALLEST_TRANSFER;
use crate::link::frame::MESSAGE_LIMIT;

fn numbered(index: usize) -> Vec<u8> {
    pattern([1, 40, MESSAGE_LIMIT, 4096, 9, 17_400, 30_000][index % 7], index)
}

#[test]
fn messages_keep_their_order_under_back_pressure_both_ways() {
    let mut job = Job::connected(2);
    let mut sent = [0; 2];
    for _ in 0..3 {
        for (me, sent) in (0..).zip(&mut sent) {
            while job[me].send(1 - me, &numbered(*sent)) {
                *sent += 1;
                assert!(*sent < 10_000, "the link never filled");
            }
        }
        job.until(|job| (0..2).all(|me| job[me].seen.messages.len() == sent[1 - me as usize]));
    }
    for rank in &job.0 {
        assert!(rank.seen.messages.iter().enumerate().all(|(at, bytes)| *bytes == numbered(at)));
    }
}

#[test]
fn messages_sent_in_place_keep_their_turn_and_free_their_data_on_completion() {
    let (mut job, mut sent, mut lent) = (Job::connected(2), 0, Vec::new());
    for _ in 0..3 {
        loop {
            let bytes = numbered(sent);
            let (head, data) = bytes.split_at((sent % 30).min(bytes.len() - 1));
            lent.push(Memory::new(data.to_vec()));
            let is_accepted = match sent % 3 {
                0 => job[0].send(1, &bytes),
                _ => job[0].send_in_place(1, head, lent[lent.len() - 1]),
            };
            if !is_accepted {
                break;
            }
            sent += 1;
            assert!(sent < 10_000, "the link never filled");
        }
        job.until(|job| job[0].is_complete());
        lent.drain(..).for_each(|data| data.fill(0));
    }
    job.until(|job| job[1].seen.messages.len() == sent);
    assert!(job[1].seen.messages.iter().enumerate().all(|(at, bytes)| *bytes == numbered(at)));
}

#[test]
fn a_message_behind_an_unanswered_read_frees_its_data_at_once() {
    let mut job = Job::connected(2);
    let (region, data) = (job[1].expose(Memory::zeroed(8)), Memory::new(vec![2; 3]));
    assert!(job[0].read(1, Memory::zeroed(8), &region, 0) && job[0].send_in_place(1, &[1], data));
    assert_eq!(job[0].queued, 1);
    data.fill(0);
    job.until(|job| job[1].seen.messages == [[1, 2, 2, 2]]);
}

#[test]
fn transfers_of_every_size_move_their_own_bytes_only() {
    let mut job = Job::connected(2);
    let edges = [SMALLEST_TRANSFER, (17 << 10) - 41, 64 << 10, 128 << 10, 2 << 20];
    let around_edges = edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]);
    for len in around_edges.chain([1, 8, 511, 9_000_001]) {
        let (data, window) = (pattern(len, len), Memory::zeroed(len + 6));
        let region = job[1].expose(window);
        assert!(job[0].write(1, Memory::new(data.clone()), &region, 3) && job[0].flush(1));
        job.until(|job| job[0].is_complete());
        let framed = [&[0; 3], &data[..], &[0; 3]].concat();
        assert!(window.to_vec() == framed, "a write of {len} bytes");

        let copy = Memory::zeroed(len + 6);
        assert!(job[0].read(1, copy.part(3, len), &region, 3));
        job.until(|job| job[0].is_complete());
        assert!(copy.to_vec() == framed, "a read of {len} bytes");
    }
}

#[test]
fn a_transfer_may_exceed_four_gibibytes() {
    const LEN: usize = (4 << 30) + 4096;
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the system picks the address. Pages that are only read take no memory.
    let start = unsafe { mmap_anonymous(std::ptr::null_mut(), LEN, access, flags) }.unwrap();
    let source = Memory(Span { start: start.cast(), len: LEN });
    source.part(LEN - 8, 8).fill(7);
    let window = folded_memory(LEN);

    let mut job = Job::connected(2);
    let region = job[1].expose(window);
    assert!(job[0].write(1, source, &region, 0) && job[0].flush(1));
    job.until(|job| job[0].is_complete());
    assert_eq!(window.part(LEN - 9, 9).to_vec(), [0, 7, 7, 7, 7, 7, 7, 7, 7]);
}

/// A long range of addresses over a few megabytes, but for its last page.
fn folded_memory(len: usize) -> Memory {
    const FOLD: usize = 8 << 20;
    let file = rustix::fs::memfd_create("fold", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    rustix::fs::ftruncate(&file, FOLD as u64).unwrap();
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the system picks the address, and the fixed mappings replace only parts of it.
    unsafe {
        let start = mmap_anonymous(std::ptr::null_mut(), len, access, flags).unwrap();
        for fold in 0..len / FOLD {
            let (at, flags) = (start.byte_add(fold * FOLD), MapFlags::SHARED | MapFlags::FIXED);
            rustix::mm::mmap(at, FOLD, access, flags, &file, 0).unwrap();
        }
        Memory(Span { start: start.cast(), len })
    }
}

#[test]
fn a_message_arrives_after_the_writes_before_it() {
    struct Witness(Memory, Option<Vec<u8>>);
    impl Events for Witness {
        fn message(&mut self, _: Peer, _: &[u8]) {
            self.1 = Some(self.0.to_vec());
        }
        fn completed(&mut self, _: Peer, _: usize) {
            panic!("the target posted nothing");
        }
        fn lost(&mut self, _: Peer, cause: &str) {
            panic!("{cause}");
        }
    }
    let mut job = Job::connected(2);
    let (data, window) = (Memory::new(pattern(5 << 20, 1)), Memory::zeroed(5 << 20));
    let region = job[1].expose(window);
    assert!(job[0].write(1, data.part(100, data.0.len - 100), &region, 100));
    assert!(job[0].write(1, data.part(0, 100), &region, 0) && job[0].send(1, b"look"));
    let (mut target, mut witness) = (job.0.remove(1), Witness(window, None));
    job.until(|_| target.transport.poll(&mut witness) && witness.1.is_some());
    assert!(witness.1 == Some(data.to_vec()));
}

#[test]
fn completions_wait_for_the_target_and_come_in_the_order_posted() {
    let mut job = Job::connected(2);
    let data = Memory::zeroed(SMALLEST_TRANSFER);
    let region = job[1].expose(Memory::zeroed(SMALLEST_TRANSFER));
    assert_eq!(job[0].transport.flush(Peer(1)), Post::Done, "nothing has been written");
    assert!(job[0].write(1, data.part(0, 8), &region, 0) && job[0].flush(1) && job[0].flush(1));
    assert!(job[0].write(1, data, &region, 0));
    (0..100).for_each(|_| _ = job[0].drive());
    assert_eq!((job[0].queued, job[0].seen.completed), (3, 0));
    job.until(|job| job[0].is_complete());
}

#[test]
fn floods_of_every_kind_from_both_ends_finish() {
    const COUNT: usize = 3000;
    const SLOT: usize = 20_000;
    let len = |index: usize| [8, SLOT, 3000][index / 4 % 3];
    let slot = |memory: Memory, index| memory.part(index / 4 * SLOT, len(index));
    let mut job = Job::connected(2);
    let data = Memory::new(pattern(HUGE, 1));
    let [written, fetched] = [(); 2].map(|()| [(); 2].map(|()| Memory::zeroed(COUNT / 4 * SLOT)));
    let readable = [0, 1].map(|me| job[me].expose(data));
    let writable = [0, 1].map(|me| job[me].expose(written[me as usize]));
    // Both start with a read whose reply fills the sockets.
    for me in 0..2 {
        assert!(job[me].read(1 - me, Memory::zeroed(HUGE), &readable[1 - me as usize], 0));
    }
    let mut posted = [0; 2];
    job.until(|job| {
        for (me, index) in posted.iter_mut().enumerate() {
            let (rank, peer) = (&mut job.0[me], 1 - me);
            while *index < COUNT {
                let (to, offset) = (peer as u32, (*index / 4 * SLOT) as u64);
                let is_accepted = match *index % 4 {
                    0 => rank.write(to, slot(data, *index), &writable[peer], offset),
                    1 => rank.read(to, slot(fetched[me], *index), &readable[peer], offset),
                    2 => rank.send(to, &numbered(*index)),
                    _ => rank.flush(to),
                };
                if !is_accepted {
                    break;
                }
                *index += 1;
            }
        }
        posted == [COUNT; 2] && job.0.iter().all(|rank| rank.is_complete())
    });
    for index in (0..COUNT).step_by(4) {
        for me in 0..2 {
            let expected = slot(data, index).to_vec();
            assert!(slot(written[me], index).to_vec() == expected);
            assert!(slot(fetched[me], index).to_vec() == expected);
            assert!(job.0[me].seen.messages[index / 4] == numbered(index + 2));
        }
    }
}

#[test]
fn ten_thousand_regions_each_answer_to_their_own_key() {
    let mut job = Job::connected(2);
    let (data, window) = (Memory::new(pattern(10_000, 1)), Memory::zeroed(10_000));
    let regions: Vec<_> = (0..10_000).map(|at| job[1].expose(window.part(at, 1))).collect();
    for (at, region) in regions.iter().enumerate() {
        job.until(|job| job[0].write(1, data.part(at, 1), region, 0));
    }
    job.until(|job| job[0].flush(1));
    job.until(|job| job[0].is_complete());
    assert_eq!(window.to_vec(), data.to_vec());
}
