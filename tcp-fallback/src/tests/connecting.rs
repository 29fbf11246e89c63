//! How two members come to share one link.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use farwin_engine::Peer;
use farwin_engine::auth::JobKey;
use farwin_engine::transport::Transport;
use socket2::{Domain, Socket, Type};

use super::job::{Job, Rank, key};
use crate::endpoint::Endpoint;
use crate::handshake::packet::{Nonces, Packet, Seal, Step};
use crate::{Config, Interface, LIFELINE, Scope, TcpTransport, on_loopback};

/// A second address of the loopback interface, which stands for another host.
const ELSEWHERE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// Has rank 0 believe that rank 1 is at these addresses, and gives the first with its port.
fn mislead(job: &mut Job, addresses: &[Ipv4Addr]) -> SocketAddr {
    let port = job[1].address().port();
    let interfaces = addresses.iter().map(|&ip| Interface::at(ip.into())).collect();
    let endpoint = Endpoint { port, streams: 1, interfaces };
    job[0].transport.meet(Peer(1), &endpoint.encode()).unwrap();
    (addresses[0], port).into()
}

/// Takes the hello that rank 0 sends to `listener`.
fn take_call(job: &mut Job, listener: &TcpListener) -> (TcpStream, Packet) {
    listener.set_nonblocking(true).unwrap();
    let (mut accepted, mut hello) = (None, Packet::unsigned(Step::Hello));
    job[0].send(1, b"?");
    job.until(|_| listener.accept().map(|(stream, _)| accepted = Some(stream)).is_ok());
    let mut stream = accepted.unwrap();
    stream.set_nonblocking(true).unwrap();
    job.until(|_| stream.read_exact(bytemuck::bytes_of_mut(&mut hello)).is_ok());
    (stream, hello)
}

/// An address that neither accepts nor refuses, as its backlog is full.
fn black_hole(address: SocketAddr) -> (Socket, TcpStream) {
    let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    listener.set_reuse_address(true).unwrap();
    listener.bind(&address.into()).unwrap();
    listener.listen(0).unwrap();
    (listener, TcpStream::connect(address).unwrap())
}

#[test]
fn calls_from_both_ends_give_one_link_in_every_interleaving() {
    const STEPS: u32 = 9;
    for schedule in 0..1u32 << STEPS {
        let mut job = Job::new(2);
        let mut sent = [0u8; 2];
        let mut step = |job: &mut Job, me: u32| {
            let sent = &mut sent[me as usize];
            *sent += u8::from(*sent < 5 && job[me].send(1 - me, &[*sent]));
            job[me].wake();
        };
        (0..STEPS).for_each(|turn| step(&mut job, schedule >> turn & 1));
        job.until(|job| {
            (0..2).for_each(|me| step(job, me));
            job.0.iter().all(|rank| rank.seen.messages.len() >= 5)
        });
        for rank in &job.0 {
            assert_eq!(rank.seen.messages, [[0], [1], [2], [3], [4]], "schedule {schedule:b}");
            assert!(rank.seen.lost.is_empty() && rank.transport.connector.is_idle());
        }
    }
}

#[test]
fn every_rank_may_call_every_other_at_once() {
    const SIZE: u32 = 8;
    let mut job = Job::new(SIZE);
    let pairs = (0..SIZE).flat_map(|from| (0..SIZE).map(move |to| (from, to)));
    let mut unsent: Vec<_> = pairs.filter(|(from, to)| from != to).collect();
    job.until(|job| {
        unsent.retain(|&(from, to)| !job[from].send(to, &[from as u8]));
        job.0.iter().all(|rank| rank.seen.messages.len() == SIZE as usize - 1)
    });
    assert!(job.0.iter().all(|rank| rank.seen.lost.is_empty()));
}

#[test]
fn a_rank_that_listens_on_every_interface_is_reached_by_loopback() {
    let control_address = IpAddr::from(ELSEWHERE);
    let config = Config { scope: Scope::Network { control_address }, ..Config::default() };
    let transport = TcpTransport::open(Peer(1), key(), &config).unwrap();
    Job::of(vec![Rank::new(0, key()), Rank { transport, ..Rank::new(1, key()) }]).deliver(0, 1);
}

#[test]
fn another_token_or_another_run_is_never_connected() {
    for other in [JobKey::derive(b"guess", b"run"), JobKey::derive(b"token", b"rerun")] {
        let mut job = Job::of(vec![Rank::new(0, key()), Rank::new(1, other)]);
        assert!(!job[1].send(0, b"let me in"));
        assert!(job.loss(1, 0).contains("belongs to another job"));
        assert!(!job[1].send(0, b"let me in"));
        assert!(job[0].seen.messages.is_empty() && job[0].seen.lost.is_empty());
    }
}

#[test]
fn neither_this_rank_nor_a_third_is_taken_for_the_peer() {
    for wrong in [0, 2] {
        let mut job = Job::new(3);
        let endpoint = job[wrong].transport.endpoint();
        job[0].transport.meet(Peer(1), &on_loopback(&endpoint).unwrap()).unwrap();
        assert!(!job[0].send(1, b"for rank 1"));
        assert!(job.loss(0, 1).contains("is another rank"));
        job.deliver(0, 2);
    }
}

#[test]
fn a_wrong_listener_is_named_or_passed_over() {
    let mut newer = Packet::unsigned(Step::NotMe);
    bytemuck::bytes_of_mut(&mut newer)[6] = 9;
    let (refusal, forgery) = (Packet::unsigned(Step::NotMe), Packet::unsigned(Step::Welcome));
    let answers: [(&[u8], _); 4] = [
        (b"HTTP/1.1 400", "does not speak farwin's protocol"),
        (&bytemuck::bytes_of(&newer)[..8], "speaks version 9"),
        (bytemuck::bytes_of(&refusal), "is another rank"),
        (bytemuck::bytes_of(&forgery), "could not prove"),
    ];
    for (answer, cause) in answers {
        for addresses in [&[ELSEWHERE][..], &[ELSEWHERE, Ipv4Addr::LOCALHOST]] {
            let mut job = Job::new(2);
            let listener = TcpListener::bind(mislead(&mut job, addresses)).unwrap();
            let (mut stream, _) = take_call(&mut job, &listener);
            stream.write_all(answer).unwrap();
            match addresses {
                [_] => assert!(job.loss(0, 1).contains(cause)),
                _ => job.deliver(0, 1),
            }
        }
    }
}

#[test]
fn an_echo_of_the_hello_proves_nothing() {
    let mut job = Job::new(2);
    let listener = TcpListener::bind(mislead(&mut job, &[ELSEWHERE])).unwrap();
    let (mut stream, hello) = take_call(&mut job, &listener);
    stream.write_all(bytemuck::bytes_of(&hello)).unwrap();
    assert!(job.loss(0, 1).contains("could not prove"));
}

#[test]
fn a_silent_address_does_not_hold_up_the_next() {
    for accepts in [true, false] {
        let mut job = Job::new(2);
        job[0].transport.connector.patience.connection = Duration::from_secs(3600);
        let address = mislead(&mut job, &[ELSEWHERE, Ipv4Addr::LOCALHOST]);
        let _mute = accepts.then(|| TcpListener::bind(address).unwrap());
        let _hole = (!accepts).then(|| black_hole(address));
        job.deliver(0, 1);
    }
}

#[test]
fn an_address_that_never_accepts_is_given_up() {
    let mut job = Job::new(2);
    job[0].transport.connector.patience.connection = Duration::from_millis(50);
    let _hole = black_hole(mislead(&mut job, &[ELSEWHERE]));
    assert!(!job[0].send(1, b"?"));
    assert!(job.loss(0, 1).contains("no answer in time"));
}

#[test]
fn a_stopped_peer_is_waited_for_beyond_the_connection_deadline() {
    let mut job = Job::new(2);
    job[0].transport.connector.patience.connection = Duration::from_millis(10);
    assert!(!job[0].send(1, b"?"));
    for _ in 0..10 {
        job[0].wake();
        std::thread::sleep(Duration::from_millis(10));
    }
    job.deliver(0, 1);
}

#[test]
fn a_caller_that_was_hung_up_on_calls_again() {
    let mut job = Job::new(2);
    let listener = TcpListener::bind(mislead(&mut job, &[ELSEWHERE])).unwrap();
    drop(take_call(&mut job, &listener));
    assert!(take_call(&mut job, &listener).1.is(Step::Hello));
}

#[test]
fn a_caller_that_has_yet_to_be_met_calls_again() {
    let mut job = Job((0..2).map(|me| Rank::new(me, key())).collect());
    let [first, second] = [0, 1].map(|rank| on_loopback(&job[rank].transport.endpoint()).unwrap());
    job[0].transport.meet(Peer(1), &second).unwrap();
    assert!(!job[0].send(1, b"too early"));
    let start = Instant::now();
    job.until(|_| start.elapsed() > Duration::from_millis(20));
    assert!(job[1].seen.connected.is_empty());
    job[1].transport.meet(Peer(0), &first).unwrap();
    job.deliver(0, 1);
    assert!(job[0].seen.lost.is_empty());
}

#[test]
fn a_peer_without_an_address_is_lost_on_first_use() {
    let mut job = Job::new(2);
    let endpoint = job[1].transport.endpoint();
    job[0].transport.meet(Peer(1), &endpoint).unwrap();
    assert!(!job[0].send(1, b"?") && !job[1].send(7, b"?"));
    assert!(job.loss(0, 1).contains("loopback only"));
    assert!(job.loss(1, 7).contains("no TCP endpoint"));
}

#[test]
fn a_closed_link_is_never_connected_again() {
    let mut job = Job::new(2);
    job[0].transport.close(Peer(1));
    assert!(!job[0].send(1, b"?") && !job[0].flush(1) && !job[1].send(0, b"?"));
    assert!(job.loss(1, 0).contains("takes no connection"));
    assert!(job[0].seen.lost.is_empty());
}

#[test]
fn a_link_that_was_reset_connects_again_from_either_end_and_starts_empty() {
    for (resetter, caller) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let mut job = Job::connected(2);
        assert!(job[1 - resetter].send(resetter, b"never delivered"));
        job[1 - resetter].transport.push();
        job[resetter].transport.reset(Peer(1 - resetter));
        job.loss(1 - resetter, resetter);
        job[1 - resetter].seen.lost.clear();
        job.deliver(caller, 1 - caller);
        assert!(job.0.iter().all(|rank| rank.seen.for_good == 0 && rank.seen.messages.is_empty()));
    }
}

#[test]
fn each_stream_is_a_link_of_its_own() {
    let mut job = Job::connected(2);
    let second = Peer(1).on_stream(1);
    job.until(|job| job[0].send(second.0, b"second"));
    job.until(|job| job[1].seen.messages == [b"second"]);
    job[1].seen.messages.clear();
    job[0].transport.reset(second);
    job.loss(1, Peer(0).on_stream(1).0);
    job.deliver(0, 1);
}

/// On another host nothing but the close shows it, since a firewall refuses as a kernel does.
#[test]
fn a_refusal_is_the_end_of_a_distant_peer_only_after_an_orderly_close() {
    for is_orderly in [true, false] {
        let mut job = Job::new(2);
        mislead(&mut job, &[Ipv4Addr::LOCALHOST, ELSEWHERE]);
        let link = |rank| Peer(rank).on_stream(LIFELINE);
        job[0].transport.connect(link(1));
        job.until(|job| job.0.iter().all(|rank| rank.transport.connector.is_idle()));
        job.until(|job| job[1].transport.host_answers(link(0)));
        if !is_orderly {
            job[1].transport.reset(link(0));
        }
        job.0.pop();
        job.call_again(0, link(1).0);
        let cause = job.loss(0, link(1).0);
        assert_eq!(job[0].seen.for_good, usize::from(is_orderly), "{cause}");
    }
}

#[test]
fn a_handshake_that_another_overtakes_is_not_closed_as_if_the_process_had_ended() {
    let mut job = Job::new(2);
    let mut slow = TcpStream::connect(job[0].address()).unwrap();
    let seal = Seal { me: Peer(1), key: key() };
    job.ask(&mut slow, seal.sign(Step::Hello, Peer(0), Nonces::default()));
    let _link = job.impersonate(1);
    slow.set_nonblocking(false).unwrap();
    assert_eq!(slow.read(&mut [0]).map_err(|it| it.kind()), Err(ErrorKind::ConnectionReset));
}

#[test]
fn a_peer_on_this_machine_has_ended_once_its_port_is_free() {
    let mut job = Job::new(2);
    job.0.pop();
    assert!(!job[0].send(1, b"?"));
    assert_eq!((&*job.loss(0, 1), job[0].seen.for_good), ("its process has ended", 1));
}
