use std::sync::Arc;
use std::time::Duration;

use farwin_engine::auth::JobKey;
use farwin_engine::directory::Neighbours;
use farwin_engine::memory::{AllocOptions, Mapping, Pool};
use farwin_engine::transport::{Events, LAST_POLLS, Post, Transport};
use farwin_engine::{ChunkId, Peer};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, fstat, ftruncate, memfd_create};

use crate::ring::{MESSAGE_LIMIT, Ring};
use crate::{Lender, Listening, ShmTransport};

struct Rank {
    transport: ShmTransport,
    lender: Lender,
    pool: Arc<Pool>,
}

#[derive(Default)]
struct Log {
    messages: Vec<Vec<u8>>,
    lost: Vec<Peer>,
}

impl Events for Log {
    fn message(&mut self, _: Peer, bytes: &[u8]) {
        assert!(self.lost.is_empty());
        self.messages.push(bytes.to_vec());
    }

    fn completed(&mut self, _: Peer, _: usize) {
        panic!("nothing is queued on shared memory");
    }

    fn lost(&mut self, peer: Peer, _: &str) {
        self.lost.push(peer);
    }
}

fn acquainted(tokens: [&[u8]; 2]) -> [Listening; 2] {
    let mut ranks = [0, 1]
        .map(|me| Listening::open(Peer(me), JobKey::derive(tokens[me as usize], b"")).unwrap());
    let endpoints = ranks.each_ref().map(Listening::endpoint);
    ranks[0].meet(Peer(1), &endpoints[1]).unwrap();
    ranks[1].meet(Peer(0), &endpoints[0]).unwrap();
    ranks
}

fn pair(tokens: [&[u8]; 2]) -> [Rank; 2] {
    acquainted(tokens).map(|rank| {
        let pool = Arc::new(Pool::default());
        let (transport, lender) =
            rank.serve(pool.clone(), true, Some(Duration::from_secs(20))).unwrap();
        Rank { transport, lender, pool }
    })
}

impl Rank {
    fn send(&mut self, to: u32, bytes: &[u8]) -> Post {
        let post =
            self.transport.send(Peer(to), bytes.len(), &mut |out| out.copy_from_slice(bytes));
        self.transport.push();
        post
    }

    fn rings_within(&self, limit: Duration) -> bool {
        let event_fd = self.transport.event_fds()[0];
        poll(&mut [PollFd::new(&event_fd, PollFlags::IN)], Some(&limit.try_into().unwrap()))
            == Ok(1)
    }

    /// Polls only when its descriptor is readable, so that a missed event is a failure.
    fn sleep_then_poll(&mut self, log: &mut Log) {
        if self.transport.arm() {
            assert!(self.rings_within(Duration::from_secs(20)), "the event_fd never rang");
        }
        self.transport.disarm();
        self.transport.poll(log);
    }
}

#[test]
fn messages_of_every_length_keep_their_order_between_sleepers() {
    let [mut writer, mut reader] = pair([b"token"; 2]);
    let message = |index: usize| vec![index as u8; 1 + index * 977 % MESSAGE_LIMIT];
    let mut log = Log::default();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for index in 0..3000 {
                while writer.send(1, &message(index)) == Post::Full {
                    writer.sleep_then_poll(&mut Log::default());
                }
            }
        });
        while log.messages.len() < 3000 {
            reader.sleep_then_poll(&mut log);
        }
    });
    assert!(log.messages.into_iter().eq((0..3000).map(message)));
    reader.transport.disarm();
    assert!(reader.transport.arm());
    assert!(!reader.rings_within(Duration::from_millis(50)));
}

/// The engine polls only so often before it gives up on a peer.
#[test]
fn a_full_ring_of_the_shortest_records_is_delivered_within_the_last_polls() {
    let [mut writer, mut reader] = pair([b"token"; 2]);
    let mut log = Log::default();
    let sent = std::iter::repeat_with(|| writer.send(1, b"x")).take_while(|&it| it == Post::Done);
    let sent = sent.count();
    reader.transport.disarm();
    for _ in 0..LAST_POLLS {
        reader.transport.poll(&mut log);
    }
    assert!(sent > LAST_POLLS);
    assert_eq!(log.messages.len(), sent);
}

#[test]
fn short_messages_are_batched_until_the_ring_is_full_and_none_is_lost() {
    let [mut writer, mut reader] = pair([b"token"; 2]);
    let message = |index: usize| vec![index as u8; 1 + index % 90];
    let (mut sent, mut log) = (0, Log::default());
    for _ in 0..5 {
        let fits = |&index: &usize| {
            let bytes = message(index);
            let fill = &mut |out: &mut [u8]| out.copy_from_slice(&bytes);
            writer.transport.send(Peer(1), bytes.len(), fill) == Post::Done
        };
        sent += (sent..).take_while(fits).count();
        assert!(!writer.transport.is_drained());
        writer.transport.push();
        assert!(writer.transport.is_drained());
        while log.messages.len() < sent {
            reader.sleep_then_poll(&mut log);
        }
    }
    assert!(sent > 5 * 1920, "a ring has 1,920 lines, and took {sent} messages in five fills");
    assert!(log.messages.into_iter().eq((0..sent).map(message)));
}

#[test]
fn a_dead_peer_is_reported_after_its_last_message() {
    let [mut survivor, mut dying] = pair([b"token"; 2]);
    let words = [b"last".to_vec(), b"words".to_vec()];
    words.iter().for_each(|word| assert_eq!(dying.send(0, word), Post::Done));
    drop(dying);
    assert_eq!(survivor.send(1, b"hello?"), Post::Full);
    let mut log = Log::default();
    survivor.sleep_then_poll(&mut log);
    assert_eq!((log.messages, log.lost), (words.to_vec(), vec![Peer(1)]));
}

#[test]
fn a_neighbour_maps_the_memory_that_it_borrows() {
    let [owner, neighbour] = pair([b"token"; 2]);
    let block = owner.pool.allocate(1, AllocOptions::default()).unwrap().unwrap();
    let mapping = Mapping::new(neighbour.lender.borrow(Peer(0), ChunkId(0)).unwrap()).unwrap();
    // SAFETY: the block is the first byte of the chunk, and both are alive.
    unsafe {
        mapping.span().start.write_volatile(42);
        assert_eq!(block.span().start.read_volatile(), 42);
    }
    let refusal = neighbour.lender.borrow(Peer(0), ChunkId(9)).unwrap_err();
    assert!(refusal.to_string().contains("no chunk 9"), "{refusal}");
}

#[test]
fn a_rank_of_another_job_gets_no_memory_and_is_not_heard() {
    let [mut member, mut stranger] = pair([b"token", b"other"]);
    let _block = member.pool.allocate(1, AllocOptions::default()).unwrap();
    assert!(stranger.lender.borrow(Peer(0), ChunkId(0)).is_err());

    _ = stranger.send(0, b"let me in");
    let (mut heard, mut refused) = (Log::default(), Log::default());
    member.sleep_then_poll(&mut heard);
    stranger.sleep_then_poll(&mut refused);
    assert!(heard.messages.is_empty() && heard.lost.is_empty());
    assert_eq!(refused.lost, [Peer(0)]);
}

#[test]
fn a_neighbour_of_another_version_is_refused_by_name() {
    let mut rank = Listening::open(Peer(0), JobKey::derive(b"token", b"")).unwrap();
    let mut endpoint = rank.endpoint();
    endpoint[0] += 1;
    let refusal = rank.meet(Peer(1), &endpoint).unwrap_err().to_string();
    assert!(refusal.starts_with("rank 1 does not speak version"), "{refusal}");
}

#[test]
fn a_guest_cannot_change_a_message_while_it_is_served() {
    /// Has the guest write to its ring between two looks at the message.
    struct Meddled(*mut u8, Vec<u8>);

    impl Events for Meddled {
        fn message(&mut self, _: Peer, bytes: &[u8]) {
            // SAFETY: both are alive, and the accesses are volatile as another process's would be.
            unsafe {
                self.1.push(bytes.as_ptr().read_volatile());
                self.0.write_volatile(2);
                self.1.push(bytes.as_ptr().read_volatile());
            }
        }

        fn completed(&mut self, _: Peer, _: usize) {}

        fn lost(&mut self, _: Peer, _: &str) {}
    }

    let [mut owner, mut guest] = acquainted([b"token"; 2]).map(|it| it.serve_messages().unwrap());
    let mut seen = Meddled(std::ptr::null_mut(), Vec::new());
    // The longest message is written straight into the ring.
    let post = guest.send(Peer(0), MESSAGE_LIMIT, &mut |out| {
        out.fill(1);
        seen.0 = out.as_mut_ptr();
    });
    guest.push();
    owner.disarm();
    owner.poll(&mut seen);
    assert_eq!((post, seen.1), (Post::Done, vec![1, 1]));
}

#[test]
fn a_ring_cannot_shrink_and_one_that_could_is_refused() {
    let (_ring, file) = Ring::new().unwrap();
    assert_eq!(ftruncate(&file, 0), Err(rustix::io::Errno::PERM));
    let unsealed = memfd_create("ring", MemfdFlags::CLOEXEC).unwrap();
    ftruncate(&unsealed, fstat(&file).unwrap().st_size as u64).unwrap();
    let refusal = Ring::map(&unsealed).err().unwrap().to_string();
    assert!(refusal.contains("not sealed"), "{refusal}");
}
