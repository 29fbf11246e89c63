//! Bad frames, freed regions and dead peers.

use std::io::Write;

use farwin_engine::Peer;
use farwin_engine::transport::{Region, RemoteKey, Transport};

use super::job::{HUGE, Job, Memory, pattern};
use crate::link::frame::{Header, MESSAGE_LIMIT, Place};
use crate::link::ledger::MAX_REQUESTS;
use crate::regions::Key;

fn frame(header: Header, data: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; header.size()];
    header.encode(&mut bytes);
    [&bytes, data].concat()
}

/// Sends rank 0 a good message and then what `bad` makes of a live and a freed key.
#[track_caller]
fn assert_refused(cause: &str, bad: impl Fn(Key, Key) -> Vec<u8>) {
    let mut job = Job::new(3);
    job.deliver(1, 0);
    let memory = Memory::zeroed(300);
    let freed = job[0].expose(memory.part(100, 100));
    job[0].transport.deregister(freed.id);
    let live = job[0].expose(memory.part(100, 100));
    let bad = bad(Key::decode(&live.key.0).unwrap(), Key::decode(&freed.key.0).unwrap());

    let mut stream = job.impersonate(2);
    stream.write_all(&[frame(Header::Message { len: 2 }, b"ok"), bad].concat()).unwrap();
    let found = job.loss(0, 2);
    assert!(found.contains(cause), "{found}");
    assert_eq!(job[0].seen.messages, [b"ok"]);
    assert_eq!(memory.to_vec(), [0; 300]);

    assert!(job[1].write(0, Memory::new(vec![5; 100]), &live, 0) && job[1].flush(0));
    job.until(|job| job[1].is_complete());
    assert_eq!(memory.part(100, 100).to_vec(), [5; 100]);
}

#[track_caller]
fn assert_access_refused(cause: &str, len: u64, place: impl Fn(Key, Key) -> Place) {
    assert_refused(cause, |live, freed| {
        frame(Header::Write { len, to: place(live, freed) }, &[1; 200])
    });
    assert_refused(cause, |live, freed| frame(Header::Read { len, from: place(live, freed) }, &[]));
}

#[test]
fn an_access_outside_the_region_is_refused() {
    for (offset, len) in [(100, 1), (93, 8), (0, 101), (u64::MAX, 2), (8, u64::MAX), (1 << 32, 1)] {
        assert_access_refused("of a region of 100 bytes", len, |live, _| Place::new(live, offset));
    }
}

#[test]
fn a_freed_or_guessed_key_is_refused() {
    assert_access_refused("unknown or has been freed", 8, |_, freed| Place::new(freed, 0));
    assert_access_refused("unknown or has been freed", 8, |mut live, _| {
        *bytemuck::bytes_of_mut(&mut live).last_mut().unwrap() ^= 1;
        Place::new(live, 0)
    });
}

#[test]
fn a_frame_that_breaks_the_protocol_is_refused() {
    assert_refused("unknown kind 99", |_, _| vec![99; 64]);
    for len in [0, MESSAGE_LIMIT as u64 + 1, u64::MAX] {
        assert_refused("a message of", |_, _| frame(Header::Message { len }, b"x"));
    }
    assert_refused("not asked for", |_, _| frame(Header::Reply { len: 1 }, b"x"));
    assert_refused("under way", |_, _| frame(Header::Flush, &[]).repeat(MAX_REQUESTS + 1));
}

#[test]
fn a_reply_longer_than_the_read_is_refused() {
    let mut job = Job::new(2);
    let memory = Memory::zeroed(16);
    let region = job[1].expose(Memory::zeroed(8));
    let mut stream = job.impersonate(1);
    assert!(job[0].read(1, memory.part(0, 8), &region, 0));
    stream.write_all(&frame(Header::Reply { len: 16 }, &[1; 16])).unwrap();
    assert!(job.loss(0, 1).contains("not asked for"));
    assert_eq!((memory.to_vec(), job[0].seen.completed), (vec![0; 16], 0));
}

#[test]
fn frames_may_arrive_a_byte_at_a_time() {
    let mut job = Job::new(2);
    let memory = Memory::zeroed(4);
    let to = Place::new(Key::decode(&job[0].expose(memory).key.0).unwrap(), 1);
    let mut stream = job.impersonate(1);
    stream.set_nodelay(true).unwrap();
    let write = frame(Header::Write { len: 3, to }, b"abc");
    for byte in [write, frame(Header::Message { len: 2 }, b"ok")].concat() {
        stream.write_all(&[byte]).unwrap();
        job[0].drive();
    }
    job.until(|job| job[0].seen.messages == [b"ok"]);
    assert_eq!(memory.to_vec(), b"\0abc");
}

#[test]
fn a_malformed_key_loses_the_link() {
    let mut job = Job::connected(2);
    let region = Region { key: RemoteKey(vec![1; 3]), ..job[1].expose(Memory::zeroed(8)) };
    assert!(!job[0].write(1, Memory::zeroed(8), &region, 0) && !job[0].send(1, b"?"));
    assert!(job.loss(0, 1).contains("its key"));
}

#[test]
fn a_region_freed_during_a_write_is_not_touched_again() {
    let mut job = Job::connected(2);
    let window = Memory::zeroed(HUGE);
    let region = job[1].expose(window);
    assert!(job[0].write(1, Memory::new(vec![1; HUGE]), &region, 0) && job[0].flush(1));
    job.until(|_| window.part(0, 1).to_vec() == [1]);
    job[0].drive();
    job[1].transport.deregister(region.id);
    window.fill(0);
    assert!(job.loss(1, 0).contains("freed while"));
    job.loss(0, 1);
    assert!(!window.to_vec().contains(&1) && !job[0].is_complete());
}

#[test]
fn a_region_freed_during_a_read_is_not_touched_again() {
    let mut job = Job::connected(2);
    let (window, copy) = (Memory::new(vec![1; HUGE]), Memory::zeroed(HUGE));
    let region = job[1].expose(window);
    assert!(job[0].read(1, copy, &region, 0));
    job.until(|_| copy.part(0, 1).to_vec() == [1]);
    job[1].transport.deregister(region.id);
    window.fill(2);
    assert!(job.loss(1, 0).contains("freed while"));
    job.loss(0, 1);
    assert!(!copy.to_vec().contains(&2) && !job[0].is_complete());
}

#[test]
fn freeing_another_region_disturbs_no_transfer() {
    let mut job = Job::connected(2);
    let window = Memory::zeroed(HUGE);
    let [used, overlapping] = [(); 2].map(|()| job[1].expose(window));
    assert!(job[0].write(1, Memory::new(vec![1; HUGE]), &used, 0) && job[0].flush(1));
    job.until(|_| window.part(0, 1).to_vec() == [1]);
    job[1].transport.deregister(overlapping.id);
    job.until(|job| job[0].is_complete());
    assert!(!window.to_vec().contains(&0));
}

#[test]
fn a_closed_link_leaves_its_buffers_alone() {
    let mut job = Job::connected(2);
    let copy = Memory::zeroed(HUGE);
    let region = job[1].expose(Memory::new(vec![1; HUGE]));
    assert!(job[0].read(1, copy, &region, 0));
    job.until(|_| copy.part(0, 1).to_vec() == [1]);
    job[0].transport.close(Peer(1));
    copy.fill(0);
    job.loss(1, 0);
    assert!(!copy.to_vec().contains(&1) && job[0].seen.lost.is_empty());
}

#[test]
fn a_drained_peer_that_dies_is_lost_after_its_last_message() {
    // Unread input turns the close into a reset, which a send then meets before a receive does.
    for has_unread_input in [false, true] {
        let mut job = Job::connected(2);
        let mut sent = 0;
        while job[1].send(0, &pattern(5000, sent)) {
            sent += 1;
        }
        assert!(!job[1].transport.is_drained());
        job.until(|job| job[1].transport.is_drained());
        assert!(job[1].send(0, &pattern(5000, sent)));
        // Rank 0 does not run again until rank 1 is dead.
        let mut dying = Job(job.0.split_off(1));
        dying.until(|dying| dying[0].transport.is_drained());
        if has_unread_input {
            assert!(job[0].send(1, b"never read"));
            job[0].transport.push();
        }
        drop(dying);
        assert!(job[0].send(1, b"too late"));
        job.loss(0, 1);
        assert!(job[0].seen.messages.iter().cloned().eq((0..=sent).map(|at| pattern(5000, at))));
        assert!(!job[0].send(1, b"?") && job[0].transport.is_drained());
    }
}

#[test]
fn bytes_that_only_this_kernel_holds_are_not_drained() {
    let mut job = Job::connected(2);
    let (data, region) = (Memory::zeroed(32 << 10), job[1].expose(Memory::zeroed(32 << 10)));
    // The peer does not read, so its window closes before the socket stops taking writes.
    let mut was_drained = true;
    for _ in 0..HUGE / data.0.len {
        assert!(job[0].write(1, data, &region, 0));
        job[0].drive();
        if !job[0].is_complete() {
            break;
        }
        was_drained = job[0].transport.is_drained();
    }
    assert!(!was_drained);
    job.until(|job| job[0].transport.is_drained());
}
