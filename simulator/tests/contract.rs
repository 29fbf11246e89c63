//! One suite for the transport contract: on shared memory, and on a network of simulated rails, of TCP
//! and of verbs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use farwin_engine::Peer;
use farwin_engine::auth::JobKey;
use farwin_engine::memory::Pool;
use farwin_engine::network::{LanePlan, LinkName, Network, Plan, Rail};
use farwin_engine::transport::*;
use farwin_rdma::RdmaTransport;
use farwin_shm::Listening;
use farwin_tcp::{LIFELINE, TcpTransport, on_loopback};

const TICK: Duration = Duration::from_millis(100);

struct Pair {
    last_tick: Instant,
    ends: Vec<End>,
    let_time_pass: Box<dyn Fn()>,
}

struct End {
    transport: Box<dyn Transport>,
    log: Log,
}

#[derive(Default)]
struct Log {
    messages: Vec<Vec<u8>>,
    /// What `watched` held as each message arrived.
    seen: Vec<Vec<u8>>,
    watched: Option<Span>,
    queued: usize,
    losses: usize,
}

impl Events for Log {
    fn message(&mut self, _: Peer, bytes: &[u8]) {
        assert_eq!(self.losses, 0, "a message came after the loss");
        self.messages.push(bytes.to_vec());
        self.seen.extend(self.watched.map(contents));
    }

    fn completed(&mut self, _: Peer, count: usize) {
        self.queued = self.queued.checked_sub(count).expect("more completed than was queued");
    }

    fn lost(&mut self, _: Peer, _: &str) {
        self.losses += 1;
    }
}

fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|index| ((index + seed) % 251) as u8).collect()
}

/// It is never freed, so it outlives every transport.
fn memory(bytes: &[u8]) -> Span {
    let start = vec![0u64; bytes.len().div_ceil(8)].leak().as_mut_ptr().cast::<u8>();
    // SAFETY: the new memory has that length.
    unsafe { start.copy_from(bytes.as_ptr(), bytes.len()) };
    Span { start, len: bytes.len() }
}

fn contents(memory: Span) -> Vec<u8> {
    // SAFETY: the memory is never freed, and is looked at only when its transfers have ended.
    unsafe { std::slice::from_raw_parts(memory.start, memory.len) }.to_vec()
}

impl Pair {
    fn new(transports: [Box<dyn Transport>; 2], let_time_pass: impl Fn() + 'static) -> Self {
        let ends = transports.map(|transport| End { transport, log: Log::default() }).into();
        Self { last_tick: Instant::now(), ends, let_time_pass: Box::new(let_time_pass) }
    }

    fn capabilities(&mut self) -> Capabilities {
        self.ends[0].transport.capabilities(Peer(1))
    }

    fn expose(&mut self, memory: Span) -> Vec<u8> {
        let transport = &mut self.ends[1].transport;
        // SAFETY: the memory is never freed.
        let region = unsafe {
            match transport.pinner() {
                Some(pinner) => transport.adopt(pinner.pin(memory, Access::Remote).unwrap()),
                None => transport.register(memory, Access::Remote),
            }
        };
        region.unwrap().key.0
    }

    fn until(&mut self, mut is_so: impl FnMut(&mut Self) -> bool) {
        let started = Instant::now();
        while !is_so(self) {
            assert!(started.elapsed() < Duration::from_secs(60), "it does not come about");
            let is_due = self.last_tick.elapsed() >= TICK;
            if is_due {
                self.last_tick = Instant::now();
            }
            for End { transport, log } in &mut self.ends {
                transport.push();
                transport.poll(log);
                if is_due {
                    transport.tick(TICK, log);
                }
            }
            (self.let_time_pass)();
        }
    }

    fn try_post(
        &mut self,
        from: usize,
        post: impl FnOnce(&mut dyn Transport, Peer) -> Post,
    ) -> bool {
        let End { transport, log } = &mut self.ends[from];
        let post = post(&mut **transport, Peer(1 - from as u32));
        log.queued += usize::from(post == Post::Queued);
        post != Post::Full
    }

    fn post(&mut self, mut post: impl FnMut(&mut dyn Transport, Peer) -> Post) {
        self.until(|pair| pair.try_post(0, &mut post));
    }

    fn complete(&mut self) {
        self.until(|pair| pair.ends[0].log.queued == 0);
    }
}

fn sending(bytes: &[u8]) -> impl FnMut(&mut dyn Transport, Peer) -> Post {
    |transport, to| transport.send(to, bytes.len(), &mut |out| out.copy_from_slice(bytes))
}

fn messages_arrive_once_and_in_order_when_both_ends_flood(mut pair: Pair) {
    let limit = pair.capabilities().message_limit;
    assert!(limit >= MIN_MESSAGE_LIMIT);
    let lengths = [1, 7, limit, 300, limit - 1, limit];
    let all = Vec::from_iter((0..240).map(|index| pattern(index, lengths[index % lengths.len()])));
    let mut sent = [0, 0];
    pair.until(|pair| {
        for (from, sent) in sent.iter_mut().enumerate() {
            while all.get(*sent).is_some_and(|next| pair.try_post(from, sending(next))) {
                *sent += 1;
            }
        }
        pair.ends.iter().all(|end| end.log.messages.len() >= all.len())
    });
    assert!(pair.ends.iter().all(|end| end.log.messages == all));
}

fn data_is_there_before_a_later_message_and_after_a_flush(mut pair: Pair) {
    let window = memory(&[0; 100_000]);
    let (key, has_transfers) = (&pair.expose(window), pair.capabilities().read_write);
    pair.ends[1].log.watched = Some(window);
    for (round, len) in [1, 5000, 99_997].into_iter().enumerate() {
        let (at, place) = (Remote { key, offset: 3 }, 3..3 + len);
        let [first, second, fetched] = [1, 2, 3].map(|seed| memory(&pattern(seed + round, len)));
        if has_transfers {
            // SAFETY: the memory is never freed.
            pair.post(|transport, to| unsafe { transport.write(to, first, at) });
        }
        pair.post(sending(b"look"));
        pair.until(|pair| pair.ends[1].log.seen.len() > round);
        if has_transfers {
            assert!(pair.ends[1].log.seen[round][place.clone()] == contents(first));
            // SAFETY: as above.
            pair.post(|transport, to| unsafe { transport.write(to, second, at) });
            pair.post(|transport, to| transport.flush(to));
            pair.complete();
            assert!(contents(window)[place] == contents(second));
            // SAFETY: as above.
            pair.post(|transport, to| unsafe { transport.read(to, fetched, at) });
            pair.complete();
            assert!(contents(fetched) == contents(second));
        }
    }
    assert_eq!(contents(window)[..3], [0; 3]);
}

fn atomics_are_applied_in_order_where_there_are_any(mut pair: Pair) {
    let (word, found) = (memory(&[0; 8]), memory(&[0xff; 24]));
    let at = Remote { key: &pair.expose(word), offset: 0 };
    assert_eq!(pair.capabilities().atomics, pair.ends[0].transport.carries(TransportKind::Rdma));
    if pair.capabilities().atomics {
        let swap = |expected, new| Atomic::CompareSwap { expected, new };
        for (index, atomic) in [Atomic::FetchAdd(5), swap(5, 9), swap(5, 1)].into_iter().enumerate()
        {
            let previous = found.start.cast::<u64>().wrapping_add(index);
            // SAFETY: the memory is never freed.
            pair.post(|transport, to| unsafe { transport.atomic(to, atomic, at, previous) });
        }
        pair.complete();
        assert_eq!(contents(found), [0u64, 5, 9].map(u64::to_ne_bytes).concat());
        assert_eq!(contents(word), 9u64.to_ne_bytes());
    }
}

fn a_peer_that_has_ended_is_lost_once_and_after_its_last_words(mut pair: Pair) {
    pair.until(|pair| pair.try_post(1, sending(b"last")));
    pair.until(|pair| {
        pair.ends[1].transport.push();
        pair.ends[1].transport.is_drained()
    });
    pair.ends.pop();
    pair.until(|pair| !pair.try_post(0, sending(b"anyone?")) && pair.ends[0].log.losses > 0);
    let mut tries = 0..1000;
    pair.until(|pair| pair.try_post(0, sending(b"anyone?")) || tries.next().is_none());
    let Log { messages, losses, .. } = &pair.ends[0].log;
    assert_eq!((&messages[..], *losses, tries.len()), (&[b"last".to_vec()][..], 1, 0));
}

fn a_closed_link_takes_nothing_and_reports_nothing(mut pair: Pair) {
    pair.post(sending(b"first"));
    pair.until(|pair| pair.ends[1].log.messages.len() == 1);
    pair.ends[0].transport.close(Peer(1));
    let mut tries = 0..1000;
    pair.until(|pair| {
        pair.try_post(1, sending(b"late"));
        pair.try_post(0, sending(b"second")) || tries.next().is_none()
    });
    let Log { messages, losses, .. } = &pair.ends[0].log;
    assert_eq!((messages.len(), *losses, tries.len()), (0, 0, 0));
}

fn a_malformed_key_loses_the_link_and_changes_nothing(mut pair: Pair) {
    let (window, source) = (memory(&[0; 64]), memory(&[1; 64]));
    let key = &pair.expose(window)[1..];
    if pair.capabilities().read_write {
        pair.until(|pair| {
            // SAFETY: the memory is never freed.
            pair.try_post(0, |it, to| unsafe { it.write(to, source, Remote { key, offset: 0 }) });
            pair.ends[0].log.losses > 0
        });
    }
    assert_eq!(contents(window), [0; 64]);
}

fn key() -> JobKey {
    JobKey::derive(b"token", b"contract")
}

/// Opens two ends, and introduces them to each other.
fn met<T>(
    open: impl Fn(Peer) -> T,
    endpoint: fn(&T) -> Vec<u8>,
    meet: fn(&mut T, Peer, &[u8]),
) -> [T; 2] {
    let [mut first, mut second] = [0, 1].map(Peer).map(open);
    meet(&mut first, Peer(1), &endpoint(&second));
    meet(&mut second, Peer(0), &endpoint(&first));
    [first, second]
}

fn real<T: Transport + 'static>(ends: [T; 2]) -> Pair {
    Pair::new(ends.map(|end| Box::new(end) as _), std::thread::yield_now)
}

fn shm() -> Pair {
    let open = |me| Listening::open(me, key()).unwrap();
    let ends = met(open, Listening::endpoint, |it, peer, at| it.meet(peer, at).unwrap());
    real(ends.map(|end| end.serve(Arc::new(Pool::default()), true, None).unwrap().0))
}

fn tcp_rails() -> [TcpTransport; 2] {
    let open = |me| TcpTransport::open(me, key(), &Default::default()).unwrap();
    met(open, TcpTransport::endpoint, |it, peer, at| {
        it.meet(peer, &on_loopback(at).unwrap()).unwrap()
    })
}

/// The first rail has the one lane, and the last the lifeline.
fn networks(rails: [Vec<Box<dyn Transport>>; 2]) -> Pair {
    let mut ranks = [0, 1].map(Peer).into_iter();
    real(rails.map(|rails| {
        let (me, mut plans) = (ranks.next().unwrap(), vec![Plan::default(); 2]);
        let (name, device) = (Peer(1 - me.0), "the only one".into());
        let lanes = vec![LanePlan { link: LinkName { rail: 0, name }, slot: 0, class: 0, device }];
        let lifeline = Some(LinkName { rail: rails.len() - 1, name: name.on_stream(LIFELINE) });
        plans[name.index()] = Plan { lanes, lifeline, has_atomics: true, device: None };
        let rails = rails.into_iter().zip(0..).map(|(transport, slot)| Rail { transport, slot });
        Network::new(me, rails.collect(), plans.into_iter().collect(), |_, _, _| {})
    }))
}

fn tcp() -> Pair {
    networks(tcp_rails().map(|tcp| vec![Box::new(tcp) as _]))
}

fn rdma() -> Pair {
    let open = |me| RdmaTransport::open(me, key(), &Default::default()).unwrap();
    let ports = met(open, RdmaTransport::endpoint, |it, peer, at| it.meet(peer, at).unwrap());
    let mut tcp = tcp_rails().into_iter();
    networks(ports.map(|port| vec![Box::new(port) as _, Box::new(tcp.next().unwrap()) as _]))
}

macro_rules! on_every_transport {
    ($($check:ident,)+) => {$(
        mod $check {
            #[test]
            fn simulated() {
                for seed in 0..24 {
                    let (ends, let_time_pass) = farwin_simulator::linked_pair(seed);
                    super::$check(super::Pair::new(ends, let_time_pass));
                }
            }

            #[test]
            fn on_shm() {
                super::$check(super::shm());
            }

            #[test]
            fn on_tcp() {
                super::$check(super::tcp());
            }

            #[test]
            #[ignore = "needs an RDMA device: run it under rig/rxe"]
            fn on_rdma() {
                super::$check(super::rdma());
            }
        }
    )+};
}

on_every_transport! {
    messages_arrive_once_and_in_order_when_both_ends_flood,
    data_is_there_before_a_later_message_and_after_a_flush,
    atomics_are_applied_in_order_where_there_are_any,
    a_peer_that_has_ended_is_lost_once_and_after_its_last_words,
    a_closed_link_takes_nothing_and_reports_nothing,
    a_malformed_key_loses_the_link_and_changes_nothing,
}
