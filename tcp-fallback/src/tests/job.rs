//! Ranks in one process, and a record of what each has been told.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use farwin_engine::Peer;
use farwin_engine::auth::JobKey;
use farwin_engine::transport::{Access, Events, Post, Region, Remote, Span, Transport};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::endpoint::Endpoint;
use crate::handshake::packet::{Nonces, Packet, Seal, Step};
use crate::{Config, TcpTransport};

pub const TIME_LIMIT: Duration = Duration::from_secs(60);
/// More than the sockets between two ranks hold.
pub const HUGE: usize = 48 << 20;

pub fn key() -> JobKey {
    JobKey::derive(b"token", b"run")
}

pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251 + seed) as u8).collect()
}

/// Bytes that outlive every transport, so that no test can free them too early.
#[derive(Clone, Copy)]
pub struct Memory(pub Span);

impl Memory {
    pub fn new(bytes: Vec<u8>) -> Self {
        let bytes = bytes.leak();
        Self(Span { start: bytes.as_mut_ptr(), len: bytes.len() })
    }

    pub fn zeroed(len: usize) -> Self {
        Self::new(vec![0; len])
    }

    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.0.len);
        Self(Span { len, ..self.0.after(offset) })
    }

    pub fn to_vec(self) -> Vec<u8> {
        // SAFETY: the bytes are never freed, and only this thread's polls change them.
        unsafe { std::slice::from_raw_parts(self.0.start, self.0.len) }.to_vec()
    }

    pub fn fill(self, byte: u8) {
        // SAFETY: as for `to_vec`.
        unsafe { self.0.start.write_bytes(byte, self.0.len) }
    }
}

#[derive(Default)]
pub struct Seen {
    pub messages: Vec<Vec<u8>>,
    pub completed: usize,
    pub connected: Vec<Peer>,
    /// Links that have broken or are lost, and how many of them are lost.
    pub lost: Vec<(Peer, String)>,
    pub for_good: usize,
}

impl Events for Seen {
    fn message(&mut self, from: Peer, bytes: &[u8]) {
        assert!(self.lost.iter().all(|(peer, _)| *peer != from), "a message followed the loss");
        self.messages.push(bytes.to_vec());
    }

    fn completed(&mut self, _: Peer, count: usize) {
        self.completed += count;
    }

    fn connected(&mut self, peer: Peer) {
        self.connected.push(peer);
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.for_good += 1;
        self.lost.push((peer, cause.into()));
    }

    fn broken(&mut self, peer: Peer, cause: &str) {
        self.lost.push((peer, cause.into()));
    }
}

pub struct Rank {
    pub transport: TcpTransport,
    pub seen: Seen,
    pub queued: usize,
}

impl Rank {
    pub fn new(me: u32, key: JobKey) -> Self {
        let transport = TcpTransport::open(Peer(me), key, &Config::default()).unwrap();
        Self { transport, seen: Seen::default(), queued: 0 }
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, Endpoint::decode(&self.transport.endpoint()).unwrap().port).into()
    }

    pub fn drive(&mut self) -> bool {
        self.transport.push();
        self.transport.poll(&mut self.seen)
    }

    /// Polls as a thread does that has just woken, and so notices every ready socket.
    pub fn wake(&mut self) -> bool {
        self.transport.disarm();
        self.drive()
    }

    pub fn expose(&mut self, memory: Memory) -> Region {
        // SAFETY: a `Memory` is never freed.
        unsafe { self.transport.register(memory.0, Access::Remote) }.unwrap()
    }

    pub fn send(&mut self, to: u32, bytes: &[u8]) -> bool {
        let post =
            self.transport.send(Peer(to), bytes.len(), &mut |out| out.copy_from_slice(bytes));
        self.is_accepted(post)
    }

    pub fn send_in_place(&mut self, to: u32, head: &[u8], data: Memory) -> bool {
        // SAFETY: a `Memory` is never freed.
        let post = unsafe { self.transport.send_in_place(Peer(to), head, data.0) };
        self.is_accepted(post)
    }

    pub fn write(&mut self, to: u32, source: Memory, region: &Region, offset: u64) -> bool {
        let remote = Remote { key: &region.key.0, offset };
        // SAFETY: a `Memory` is never freed.
        let post = unsafe { self.transport.write(Peer(to), source.0, remote) };
        self.is_accepted(post)
    }

    pub fn read(&mut self, from: u32, destination: Memory, region: &Region, offset: u64) -> bool {
        let remote = Remote { key: &region.key.0, offset };
        // SAFETY: a `Memory` is never freed.
        let post = unsafe { self.transport.read(Peer(from), destination.0, remote) };
        self.is_accepted(post)
    }

    pub fn flush(&mut self, to: u32) -> bool {
        let post = self.transport.flush(Peer(to));
        self.is_accepted(post)
    }

    pub fn is_complete(&self) -> bool {
        self.seen.completed == self.queued
    }

    pub fn rings_within(&self, time: Duration) -> bool {
        let mut bells = [PollFd::from_borrowed_fd(self.transport.event_fds()[0], PollFlags::IN)];
        poll(&mut bells, Some(&Timespec::try_from(time).unwrap())).unwrap() > 0
    }

    fn is_accepted(&mut self, post: Post) -> bool {
        self.queued += usize::from(post == Post::Queued);
        post != Post::Full
    }
}

pub struct Job(pub Vec<Rank>);

impl Job {
    pub fn new(size: u32) -> Self {
        Self::of((0..size).map(|me| Rank::new(me, key())).collect())
    }

    pub fn of(mut ranks: Vec<Rank>) -> Self {
        let endpoints: Vec<_> = ranks.iter().map(|rank| rank.transport.endpoint()).collect();
        for rank in &mut ranks {
            for (endpoint, peer) in endpoints.iter().zip(0..) {
                rank.transport.meet(Peer(peer), &crate::on_loopback(endpoint).unwrap()).unwrap();
            }
        }
        Self(ranks)
    }

    /// Ranks that each have a link to rank 0.
    pub fn connected(size: u32) -> Self {
        let mut job = Self::new(size);
        (1..size).for_each(|peer| job.deliver(0, peer));
        job
    }

    /// Drives every rank until `is_done`.
    #[track_caller]
    pub fn until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + TIME_LIMIT;
        while !is_done(self) {
            assert!(Instant::now() < deadline, "the job is stuck");
            if !self.0.iter_mut().fold(false, |worked, rank| worked | rank.drive()) {
                std::thread::yield_now();
            }
        }
    }

    /// Checks that a message gets through.
    #[track_caller]
    pub fn deliver(&mut self, from: u32, to: u32) {
        self.until(|job| job[from].send(to, b"are you there"));
        self.until(|job| !job[to].seen.messages.is_empty());
        assert_eq!(std::mem::take(&mut self[to].seen.messages), [b"are you there"]);
    }

    /// Why `rank` lost `peer`, once it has.
    #[track_caller]
    pub fn loss(&mut self, rank: u32, peer: u32) -> String {
        self.until(|job| !job[rank].seen.lost.is_empty());
        let [(lost, cause)] = &self[rank].seen.lost[..] else { panic!("several links were lost") };
        assert_eq!(*lost, Peer(peer));
        cause.clone()
    }

    /// As [`loss`](Self::loss), and the rank then forgets it and calls again.
    #[track_caller]
    pub fn call_again(&mut self, rank: u32, peer: u32) -> String {
        let cause = self.loss(rank, peer);
        self[rank].seen.lost.clear();
        self[rank].transport.connect(Peer(peer));
        cause
    }

    /// Shakes hands with rank 0 in the name of rank `me`, and gives the bare socket.
    pub fn impersonate(&mut self, me: u32) -> TcpStream {
        let seal = Seal { me: Peer(me), key: key() };
        let mut stream = TcpStream::connect(self[0].address()).unwrap();
        let welcome = self.ask(&mut stream, seal.sign(Step::Hello, Peer(0), Nonces::default()));
        let choice = self.ask(&mut stream, seal.sign(Step::Confirm, Peer(0), welcome.nonces));
        assert!(choice.is(Step::Choose));
        stream
    }

    /// Sends a packet of the handshake, and waits for the answer.
    pub fn ask(&mut self, stream: &mut TcpStream, packet: Packet) -> Packet {
        stream.write_all(bytemuck::bytes_of(&packet)).unwrap();
        stream.set_nonblocking(true).unwrap();
        let mut answer = Packet::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut answer);
        self.until(|_| stream.peek(bytes).is_ok());
        stream.read_exact(bytes).unwrap();
        answer
    }
}

impl Index<u32> for Job {
    type Output = Rank;

    fn index(&self, rank: u32) -> &Rank {
        &self.0[rank as usize]
    }
}

impl IndexMut<u32> for Job {
    fn index_mut(&mut self, rank: u32) -> &mut Rank {
        &mut self.0[rank as usize]
    }
}
