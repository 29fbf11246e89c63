//! Sessions against a real coordinator on loopback.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use farwin_engine::directory::{Descriptor, Directory, Flavor, Placement};
use farwin_engine::transport::{RemoteKey, TransportKind};
use farwin_engine::{ChunkId, Context, Error, ErrorClass, Result, RunLength, error};
use farwin_proto::Token;
use farwin_server::Coordinator;

use super::*;

const TOKEN: &str = "gehéim 鍵";
const PATIENCE: Duration = Duration::from_secs(30);

/// A call on a thread of its own, so that a hang fails the test.
struct Call<T>(mpsc::Receiver<T>);

fn call<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> Call<T> {
    let (result, receiver) = mpsc::channel();
    thread::spawn(move || result.send(body()));
    Call(receiver)
}

impl<T> Call<T> {
    fn finish(self) -> T {
        self.0.recv_timeout(PATIENCE).expect("the call hung or panicked")
    }
}

fn finish_all<T>(calls: impl Iterator<Item = Call<T>>) -> Vec<T> {
    calls.collect::<Vec<_>>().into_iter().map(Call::finish).collect()
}

fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        thread::sleep(Duration::from_millis(1));
    }
}

fn coordinator_at(address: &str) -> Coordinator {
    Coordinator::bind(address, Token::new(TOKEN).unwrap()).unwrap()
}

fn coordinator() -> Coordinator {
    coordinator_at("127.0.0.1:0")
}

fn member(rank: u32) -> Member {
    Member { host: "h".into(), machine: "m".into(), hostname: format!("node{rank}"), pid: rank }
}

fn joining(address: impl ToString, rank: u32, size: u32) -> Joining {
    Joining {
        coordinator: address.to_string(),
        token: format!(" {TOKEN}\n"),
        job: "job".into(),
        origin: Default::default(),
        rank: Peer(rank),
        size,
        member: member(rank),
        timeout: Duration::MAX,
        patience: farwin_engine::time::Patience::Unlimited,
        tcp: Default::default(),
    }
}

fn join(joining: Joining) -> Call<Result<Arc<Session>>> {
    call(|| Session::join(joining).map(Arc::new))
}

fn refusal(joining: Joining) -> Error {
    join(joining).finish().err().expect("the rank was admitted")
}

fn job(coordinator: &Coordinator, size: u32) -> Vec<Arc<Session>> {
    let ranks = (0..size).map(|rank| join(joining(coordinator.local_address(), rank, size)));
    finish_all(ranks).into_iter().map(Result::unwrap).collect()
}

fn on_each<T: Send + 'static>(
    sessions: &[Arc<Session>],
    body: impl Fn(u32, &Session) -> T + Send + Copy + 'static,
) -> Vec<T> {
    let sessions = sessions.iter().cloned().zip(0..);
    finish_all(sessions.map(|(session, rank)| call(move || body(rank, &session))))
}

fn endpoints(rank: u32) -> Endpoints {
    Endpoints { shm: Ok(vec![]), rdma: Err("no device".into()), tcp: Ok(vec![rank as u8, 255]) }
}

fn contact(rank: u32) -> Contact {
    Contact { endpoints: endpoints(rank), outline: endpoints(0), is_crowded: rank == 25 }
}

fn descriptor(rank: u32, lane: u64) -> Descriptor {
    Descriptor {
        flavor: Flavor::Allocate,
        size: 5 << 30,
        disp_unit: 8,
        address: u64::MAX - lane,
        memory: (rank != 1).then_some(Placement { chunk: ChunkId(0), offset: 0 }),
        control: Some(Placement { chunk: ChunkId(rank.into()), offset: 64 }),
        keys: vec![(TransportKind::Rdma, RemoteKey(vec![1, 2, rank as u8]))],
        nic_atomics: rank == 0,
        is_read_only: rank == 1,
    }
}

fn window(lane: u64) -> Context {
    Context { communicator: 1, lane }
}

/// Starts rank 0's side of an exchange with rank 1, and returns once the coordinator has it.
fn wait_for_rank_1(
    at: &Coordinator,
    session: &Arc<Session>,
) -> Call<Result<RunLength<Descriptor>>> {
    let session = Arc::clone(session);
    let waiting =
        call(move || session.exchange(window(0), &[0, 1].map(Peer), Ok(descriptor(0, 0))));
    wait_until(|| at.open_exchanges() == 1);
    waiting
}

fn departures(session: &Session) -> mpsc::Receiver<(Peer, Departure)> {
    let (news, heard) = mpsc::channel();
    session.on_departure(Box::new(move |peer, departure| _ = news.send((peer, departure))));
    heard
}

#[track_caller]
fn assert_error(error: &Error, class: ErrorClass, words: &str) {
    assert!(error.class() == class && error.to_string().contains(words), "{error:?}");
}

#[test]
fn every_rank_learns_the_same_members_run_and_endpoints() {
    let coordinator = coordinator();
    let sessions = job(&coordinator, 3);
    for (session, rank) in sessions.iter().zip(0..) {
        assert_eq!(*session.members(), Members::of(Peer(rank), &[0, 1, 2].map(member)));
        assert_eq!(session.run(), sessions[0].run());
        assert_eq!(session.local_address(), Ipv4Addr::LOCALHOST);
    }
    for all in on_each(&sessions, |rank, session| session.exchange_endpoints(Ok(contact(rank)))) {
        let outlines = [0, 0, 0].map(endpoints).into_iter().collect();
        assert_eq!(
            all.unwrap(),
            AddressBook { outlines, ..AddressBook::of(&[0, 1, 2].map(endpoints)) }
        );
    }
    let again = sessions[0].exchange_endpoints(Ok(contact(0)));
    assert_error(&again.unwrap_err(), ErrorClass::Other, "only once");
}

#[test]
fn a_rank_of_a_large_job_is_told_of_its_machine_and_its_fingers_and_can_ask_for_more() {
    let coordinator = coordinator_at("127.77.0.72:0");
    let ranks = (0..72).map(|rank| {
        let place = (rank % 24).to_string();
        let member = Member { host: place.clone(), machine: place, ..member(rank) };
        join(Joining { member, ..joining(coordinator.local_address(), rank, 72) })
    });
    let sessions = Vec::from_iter(finish_all(ranks).into_iter().map(Result::unwrap));
    let members = sessions[0].members();
    assert!((0..72).all(|rank| members.host(Peer(rank)) == Peer(rank % 24)));
    assert!((0..72).filter(|&rank| members.get(Peer(rank)).is_some()).eq([0, 24, 48]));

    let books = on_each(&sessions, |rank, session| session.exchange_endpoints(Ok(contact(rank))));
    let crowded = (0..72).filter(|&rank| books[rank].as_ref().unwrap().is_crowded);
    assert!(crowded.eq([1, 25, 49]));
    let AddressBook { outlines, addresses, .. } = books[0].as_ref().unwrap();
    let expected = [0, 1, 2, 4, 8, 16, 24, 32, 40, 48, 56, 64, 68, 70, 71];
    assert_eq!(*addresses, expected.map(|rank| (Peer(rank), endpoints(rank).to_address())));
    assert_eq!(outlines.runs().count(), 1);

    let heard = [0, 5].map(|rank| {
        let (news, heard) = mpsc::channel();
        sessions[rank].on_sighting(Box::new(move |peer, it| _ = news.send((peer, it))));
        heard
    });
    sessions[0].look_up(Peer(5));
    for (heard, of) in heard.iter().zip([5, 0]) {
        let address = Sighting::Address(endpoints(of).to_address());
        assert_eq!(heard.recv_timeout(PATIENCE), Ok((Peer(of), address)));
    }

    let address = coordinator.local_address().to_string();
    coordinator.stop();
    let _second = coordinator_at(&address);
    wait_until(|| {
        sessions[0].look_up(Peer(7));
        heard[0].try_recv() == Ok((Peer(7), Sighting::Address(endpoints(7).to_address())))
    });
}

#[test]
fn a_job_name_can_be_used_again_and_each_run_has_its_own_mark() {
    let (first, second) = (coordinator(), coordinator());
    let marks = [&first, &first, &second].map(|coordinator| {
        let sessions = job(coordinator, 2);
        on_each(&sessions, |_, session| session.leave());
        sessions[0].run().to_vec()
    });
    assert!(marks[0] != marks[1] && marks[0] != marks[2] && marks[1] != marks[2]);
}

#[test]
fn a_rank_may_start_before_its_coordinator() {
    // No other test binds this loopback address, so the port stays free.
    let address = TcpListener::bind("127.77.0.1:0").unwrap().local_addr().unwrap();
    let rank = join(joining(address, 0, 1));
    assert!(rank.0.recv_timeout(Duration::from_millis(100)).is_err());
    let _coordinator = coordinator_at(&address.to_string());
    assert_eq!(*rank.finish().unwrap().members().here(), member(0));
}

#[test]
fn a_rank_that_waits_for_the_others_outlives_a_restart_of_the_coordinator() {
    let first = coordinator_at("127.77.0.2:0");
    let address = first.local_address();
    let early = join(joining(address, 0, 2));
    wait_until(|| first.grpc_messages() == 1);
    first.stop();
    let _second = coordinator_at(&address.to_string());
    let late = join(joining(address, 1, 2)).finish().unwrap();
    assert_eq!(early.finish().unwrap().run(), late.run());
}

#[test]
fn the_coordinator_may_be_given_by_name() {
    let coordinator = coordinator();
    let address = format!("localhost:{}", coordinator.local_address().port());
    assert!(join(joining(address, 0, 1)).finish().unwrap().local_address().is_loopback());
}

#[test]
fn the_coordinator_may_be_given_in_ipv6_form() {
    let coordinator = coordinator();
    let address = format!("[::ffff:127.0.0.1]:{}", coordinator.local_address().port());
    assert_eq!(join(joining(address, 0, 1)).finish().unwrap().local_address(), Ipv4Addr::LOCALHOST);
}

#[test]
fn an_address_that_can_never_work_is_an_error_at_once() {
    for address in
        ["", "localhost", ":80", "localhost:0", "localhost:65536", "::1:80", "ftp://localhost:1"]
    {
        assert_error(&refusal(joining(address, 0, 1)), ErrorClass::Arg, "HOST:PORT");
    }
}

#[test]
fn a_coordinator_that_is_absent_or_silent_is_named_at_the_deadline() {
    let absent = TcpListener::bind("127.77.0.3:0").unwrap().local_addr().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (address, cause) in [(absent, "refused"), (silent.local_addr().unwrap(), "not answer")] {
        let error =
            refusal(Joining { timeout: Duration::from_millis(50), ..joining(address, 0, 1) });
        assert_error(&error, ErrorClass::Other, &format!("coordinator at {address} within 50ms"));
        assert_error(&error, ErrorClass::Other, cause);
    }
}

#[test]
fn the_deadline_names_the_ranks_that_never_arrived() {
    let coordinator = coordinator();
    let address = coordinator.local_address();
    let patient = join(joining(address, 2, 5));
    wait_until(|| coordinator.grpc_messages() == 1);
    let hasty = refusal(Joining { timeout: Duration::from_millis(50), ..joining(address, 0, 5) });
    for error in [hasty, patient.finish().err().unwrap()] {
        assert_error(&error, ErrorClass::Other, "ranks 1, 3-4 never arrived");
    }
}

#[test]
fn a_misfit_is_refused_with_the_cause_and_the_job_still_starts() {
    let coordinator = coordinator();
    let address = coordinator.local_address();
    let first = join(joining(address, 0, 2));
    wait_until(|| coordinator.grpc_messages() == 1);
    let _silent = TcpStream::connect(address).unwrap();
    TcpStream::connect(address).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    for (misfit, cause) in [
        (Joining { token: "guess".into(), ..joining(address, 1, 2) }, "not the coordinator's"),
        (Joining { token: " ".into(), ..joining(address, 1, 2) }, "token is empty"),
        (joining(address, 0, 2), "rank 0 is already taken"),
        (joining(address, 2, 2), "outside a job of size 2"),
        (joining(address, 1, 3), "size is 2, not 3"),
    ] {
        let error = refusal(misfit);
        assert_error(&error, ErrorClass::Arg, cause);
        assert!(!error.to_string().contains("guess") && !error.to_string().contains(TOKEN));
    }
    let second = join(joining(address, 1, 2)).finish().unwrap();
    assert_eq!(first.finish().unwrap().run(), second.run());
}

#[test]
fn an_error_offered_for_endpoints_fails_every_rank() {
    let coordinator = coordinator();
    let outcomes = on_each(&job(&coordinator, 3), |rank, session| {
        let mine = if rank == 1 { Err(error!(NoMem, "no rings")) } else { Ok(contact(rank)) };
        session.exchange_endpoints(mine)
    });
    assert_eq!(outcomes, [(); 3].map(|()| Err(error!(NoMem, "rank 1: no rings").about(Peer(1)))));
}

#[test]
fn a_rank_gone_before_endpoints_fails_early_and_late_ranks() {
    let coordinator = coordinator();
    let [early, late, doomed] = job(&coordinator, 3).try_into().ok().unwrap();
    let early = call(move || (early.exchange_endpoints(Ok(contact(0))), early));
    wait_until(|| coordinator.open_exchanges() == 1);
    drop(doomed);
    let (outcome, _early) = early.finish();
    for outcome in [outcome, call(move || late.exchange_endpoints(Ok(contact(1)))).finish()] {
        assert_error(&outcome.unwrap_err(), ErrorClass::ProcAborted, "rank 2 is gone");
    }
}

#[test]
fn threads_exchange_different_windows_at_once_and_nothing_is_kept() {
    let coordinator = coordinator();
    on_each(&job(&coordinator, 3), |rank, session| {
        thread::scope(|scope| {
            for first_lane in [0, 100, 200, 300] {
                scope.spawn(move || {
                    for lane in first_lane..first_lane + 50 {
                        let mine = Ok(descriptor(rank, lane));
                        let all = session.exchange(window(lane), &[2, 0, 1].map(Peer), mine);
                        assert!(all.unwrap().iter().eq(&[2, 0, 1].map(|it| descriptor(it, lane))));
                    }
                });
            }
        });
    });
    assert_eq!(coordinator.open_exchanges(), 0);
}

#[test]
fn an_error_offered_for_a_window_fails_every_member() {
    let coordinator = coordinator();
    let outcomes = on_each(&job(&coordinator, 2), |rank, session| {
        let mine = if rank == 1 { Err(error!(Disp, "unit 0")) } else { Ok(descriptor(rank, 0)) };
        session.exchange(window(0), &[0, 1].map(Peer), mine)
    });
    assert_eq!(outcomes, vec![Err(error!(Disp, "rank 1: unit 0").about(Peer(1))); 2]);
    assert_eq!(coordinator.open_exchanges(), 0);
}

#[test]
fn a_member_that_goes_is_reported_before_it_fails_the_exchange() {
    let coordinator = coordinator();
    let mut sessions = job(&coordinator, 2);
    let heard = departures(&sessions[0]);
    let waiting = wait_for_rank_1(&coordinator, &sessions[0]);
    sessions.pop();
    assert_error(&waiting.finish().unwrap_err(), ErrorClass::ProcAborted, "rank 1");
    assert_eq!(heard.try_recv(), Ok((Peer(1), Departure::Lost)));
}

#[test]
fn departures_before_the_listener_are_replayed_and_later_ones_follow() {
    let coordinator = coordinator();
    let mut sessions = job(&coordinator, 3);
    let waiting = wait_for_rank_1(&coordinator, &sessions[0]);
    sessions[1].leave();
    assert_error(&waiting.finish().unwrap_err(), ErrorClass::ProcAborted, "rank 1 has left");
    let heard = departures(&sessions[0]);
    assert_eq!(heard.try_recv(), Ok((Peer(1), Departure::Left)));
    sessions.pop();
    assert_eq!(heard.recv_timeout(PATIENCE), Ok((Peer(2), Departure::Lost)));
}

#[test]
fn a_lost_coordinator_fails_exchanges_at_the_timeout_and_reports_nobody() {
    let coordinator = coordinator();
    let patience = farwin_engine::time::Patience::Timeout(Duration::from_secs(2));
    let start = |rank| join(Joining { patience, ..joining(coordinator.local_address(), rank, 2) });
    let sessions = [0, 1].map(start).map(|joined| joined.finish().unwrap());
    let heard = departures(&sessions[0]);
    let waiting = wait_for_rank_1(&coordinator, &sessions[0]);
    coordinator.stop();
    assert_error(&waiting.finish().unwrap_err(), ErrorClass::Other, "has not answered");
    on_each(&sessions, |rank, session| {
        let late = session.exchange(window(1), &[0, 1].map(Peer), Ok(descriptor(rank, 1)));
        assert_error(&late.unwrap_err(), ErrorClass::Other, "has not answered");
        session.leave();
    });
    assert!(heard.try_recv().is_err());
}

#[test]
fn leaving_fails_this_ranks_own_exchanges_and_may_be_repeated() {
    let coordinator = coordinator();
    let sessions = job(&coordinator, 2);
    let waiting = wait_for_rank_1(&coordinator, &sessions[0]);
    on_each(&sessions[..1], |_, session| (session.leave(), session.leave()));
    assert_error(&waiting.finish().unwrap_err(), ErrorClass::Other, "this rank has left");
}

#[test]
fn leaving_returns_though_the_coordinator_is_frozen() {
    let coordinator = coordinator();
    let target = coordinator.local_address();
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let rank = join(joining(relay.local_addr().unwrap(), 0, 1));
    let near = call(move || relay.accept().unwrap().0).finish();
    let far = TcpStream::connect(target).unwrap();
    let copies = [(&near, &far), (&far, &near)].map(|(from, to)| {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        call(move || std::io::copy(&mut from, &mut to).is_ok())
    });
    let session = rank.finish().unwrap();
    // The relay stops, while the rank's own connection stays open.
    far.shutdown(std::net::Shutdown::Both).unwrap();
    let start = Instant::now();
    call(move || session.leave()).finish();
    assert!(start.elapsed() >= Duration::from_secs(1), "the rank was not kept waiting");
    finish_all(copies.into_iter());
}

#[test]
fn every_call_works_inside_a_tokio_runtime() {
    let all = call(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(async {
            let coordinator = coordinator();
            let session = Session::join(joining(coordinator.local_address(), 0, 1))?;
            session.exchange_endpoints(Ok(contact(0)))?;
            let all = session.exchange(window(0), &[Peer(0)], Ok(descriptor(0, 0)));
            session.leave();
            all
        })
    });
    assert!(all.finish().unwrap().iter().eq(&[descriptor(0, 0)]));
}
