//! Several ranks in one thread, and an engine just large enough to drive them.

use std::time::{Duration, Instant};

use farwin_engine::Peer;
use farwin_engine::auth::JobKey;
use farwin_engine::transport::{Access, Atomic, Events, Post, Region, Remote, Span, Transport};

use super::{Config, RdmaTransport};

pub const TIME_LIMIT: Duration = Duration::from_secs(60);

pub type Open = fn(Peer, JobKey, &Config) -> RdmaTransport;

pub fn job_key() -> JobKey {
    JobKey::derive(b"token", b"run")
}

/// Bytes in which a shift or a gap shows.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|index| ((index + seed) % 251 + index / 4096) as u8).collect()
}

/// Memory that a device may touch. It is never freed, so it outlives every transport.
#[derive(Clone, Copy)]
pub struct Memory(pub Span);

impl Memory {
    pub fn zeroed(len: usize) -> Self {
        Self(Span { start: vec![0u64; len.div_ceil(8)].leak().as_mut_ptr().cast(), len })
    }

    pub fn holding(bytes: &[u8]) -> Self {
        let memory = Self::zeroed(bytes.len());
        // SAFETY: the new memory has that length.
        unsafe { memory.0.start.copy_from(bytes.as_ptr(), bytes.len()) };
        memory
    }

    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.0.len);
        Self(Span { start: self.0.start.wrapping_add(offset), len })
    }

    pub fn bytes(self) -> Vec<u8> {
        // SAFETY: the memory is never freed, and tests look only when transfers have ended.
        unsafe { std::slice::from_raw_parts(self.0.start, self.0.len) }.to_vec()
    }

    pub fn words(self) -> Vec<u64> {
        self.bytes().as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
    }
}

#[derive(Default)]
pub struct Log {
    pub messages: Vec<(Peer, Vec<u8>)>,
    pub queued: usize,
    /// Links that have broken or are lost, and how many of them are lost.
    pub lost: Vec<(Peer, String)>,
    pub for_good: usize,
}

impl Events for Log {
    fn message(&mut self, from: Peer, bytes: &[u8]) {
        assert!(self.lost.iter().all(|(peer, _)| *peer != from), "a message after the loss");
        self.messages.push((from, bytes.to_vec()));
    }

    fn completed(&mut self, _: Peer, count: usize) {
        self.queued = self.queued.checked_sub(count).expect("more completed than was queued");
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.for_good += 1;
        self.broken(peer, cause);
    }

    fn broken(&mut self, peer: Peer, cause: &str) {
        self.lost.push((peer, cause.to_owned()));
    }
}

#[derive(Clone, Copy)]
pub enum Op<'a> {
    Send(&'a [u8]),
    Write(Memory, &'a Region, usize),
    Read(Memory, &'a Region, usize),
    Atomic(Atomic, &'a Region, usize, Memory),
    Flush,
}

pub struct Rank {
    pub transport: RdmaTransport,
    pub log: Log,
    /// A stopped rank is not polled, as if by SIGSTOP.
    pub is_stopped: bool,
}

impl Rank {
    pub fn register(&mut self, memory: Memory, access: Access) -> Region {
        // SAFETY: the memory is never freed.
        unsafe { self.transport.register(memory.0, access) }.unwrap()
    }

    pub fn window(&mut self, len: usize) -> (Memory, Region) {
        let memory = Memory::zeroed(len);
        (memory, self.register(memory, Access::Remote))
    }

    pub fn try_post(&mut self, to: usize, op: Op<'_>) -> Post {
        fn at(region: &Region, offset: usize) -> Remote<'_> {
            Remote { key: &region.key.0, offset: offset as u64 }
        }
        let (transport, peer) = (&mut self.transport, Peer(to as u32));
        // SAFETY: the memory is never freed.
        let post = unsafe {
            match op {
                Op::Send(bytes) => {
                    transport.send(peer, bytes.len(), &mut |room| room.copy_from_slice(bytes))
                }
                Op::Write(from, region, offset) => {
                    transport.write(peer, from.0, at(region, offset))
                }
                Op::Read(into, region, offset) => transport.read(peer, into.0, at(region, offset)),
                Op::Atomic(atomic, region, offset, previous) => {
                    transport.atomic(peer, atomic, at(region, offset), previous.0.start.cast())
                }
                Op::Flush => transport.flush(peer),
            }
        };
        self.log.queued += usize::from(post == Post::Queued);
        post
    }

    pub fn step(&mut self) -> bool {
        self.transport.push();
        self.transport.poll(&mut self.log)
    }
}

pub struct Job(pub Vec<Rank>);

impl Job {
    pub fn new(open: Open, size: u32) -> Self {
        Self::of((0..size).map(|rank| open(Peer(rank), job_key(), &Config::default())).collect())
    }

    pub fn of(mut transports: Vec<RdmaTransport>) -> Self {
        let endpoints: Vec<_> = transports.iter().map(RdmaTransport::endpoint).collect();
        for transport in &mut transports {
            for (endpoint, rank) in endpoints.iter().zip(0..) {
                transport.meet(Peer(rank), endpoint).unwrap();
            }
        }
        let rank = |transport| Rank { transport, log: Log::default(), is_stopped: false };
        Self(transports.into_iter().map(rank).collect())
    }

    #[track_caller]
    pub fn until(&mut self, mut is_done: impl FnMut(&mut [Rank]) -> bool) {
        let deadline = Instant::now() + TIME_LIMIT;
        while !is_done(&mut self.0) {
            if Instant::now() > deadline {
                let lost: Vec<_> = self.0.iter().map(|rank| &rank.log.lost).collect();
                panic!("timed out, with these links lost: {lost:?}");
            }
            for rank in self.0.iter_mut().filter(|rank| !rank.is_stopped) {
                rank.step();
            }
        }
    }

    #[track_caller]
    pub fn post(&mut self, from: usize, to: usize, op: Op<'_>) -> Post {
        let mut post = Post::Full;
        self.until(|ranks| {
            assert_eq!(ranks[from].log.lost, []);
            post = ranks[from].try_post(to, op);
            post != Post::Full
        });
        post
    }

    /// Flushes, and waits for all that `from` has queued.
    #[track_caller]
    pub fn flush(&mut self, from: usize, to: usize) {
        _ = self.post(from, to, Op::Flush);
        self.until(|ranks| {
            assert_eq!(ranks[from].log.lost, []);
            ranks[from].log.queued == 0
        });
    }

    /// Brings a link up at both ends, and leaves it idle.
    pub fn connect(&mut self, from: usize, to: usize) {
        _ = self.post(from, to, Op::Send(b"hello"));
        self.until(|ranks| {
            ranks[from].transport.is_drained() && !ranks[to].log.messages.is_empty()
        });
        self.0[to].log.messages.clear();
    }

    /// Waits for `rank` to lose its connection to `peer`, and says why. No other is reported.
    #[track_caller]
    pub fn loss(&mut self, rank: usize, peer: usize) -> String {
        self.until(|ranks| !ranks[rank].log.lost.is_empty());
        let rank = &mut self.0[rank];
        if rank.log.for_good > 0 {
            assert_eq!(rank.try_post(peer, Op::Send(b"again")), Post::Full);
        }
        rank.step();
        let [(lost, cause)] = &rank.log.lost[..] else { panic!("lost {:?}", rank.log.lost) };
        assert_eq!(lost.index(), peer);
        cause.clone()
    }
}
