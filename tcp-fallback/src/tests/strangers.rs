//! Callers that have proven nothing.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use farwin_engine::Peer;

use super::job::{Job, key};
use crate::handshake::MAX_STRANGERS;
use crate::handshake::packet::{Nonces, Seal, Step};

fn call(job: &mut Job) -> TcpStream {
    let stream = TcpStream::connect(job[0].address()).unwrap();
    stream.set_nonblocking(true).unwrap();
    job[0].wake();
    stream
}

fn is_closed(mut stream: &TcpStream) -> bool {
    match stream.read(&mut [0; 256]) {
        Ok(count) => count == 0,
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    }
}

#[test]
fn silent_callers_are_bounded_in_number_and_hold_nobody_up() {
    let mut job = Job::new(2);
    job[0].transport.connector.patience.stranger = Duration::from_secs(3600);
    let callers: Vec<_> = (0..MAX_STRANGERS + 10).map(|_| call(&mut job)).collect();
    job.until(|_| callers[..10].iter().all(is_closed));
    job.deliver(1, 0);
    assert!(!is_closed(callers.last().unwrap()));
}

#[test]
fn a_caller_that_never_finishes_its_hello_is_dropped_in_time() {
    let mut job = Job::new(2);
    job[0].transport.connector.patience.stranger = Duration::from_millis(100);
    let mut caller = call(&mut job);
    caller.write_all(b"far").unwrap();
    job.until(|_| is_closed(&caller));
    assert!(job[0].transport.connector.is_idle());
}

#[test]
fn a_caller_of_another_protocol_is_dropped_at_once() {
    let mut job = Job::new(2);
    job[0].transport.connector.patience.stranger = Duration::from_secs(3600);
    let mut caller = call(&mut job);
    caller.write_all(b"GET /").unwrap();
    job.until(|_| is_closed(&caller));
    job.deliver(1, 0);
}

#[test]
fn a_recorded_handshake_gets_no_link() {
    let mut job = Job::new(2);
    let seal = Seal { me: Peer(1), key: key() };
    let hello = seal.sign(Step::Hello, Peer(0), Nonces::default());
    let mut original = call(&mut job);
    let confirm = seal.sign(Step::Confirm, Peer(0), job.ask(&mut original, hello).nonces);

    let mut replay = call(&mut job);
    assert!(job.ask(&mut replay, hello).is(Step::Welcome));
    replay.write_all(bytemuck::bytes_of(&confirm)).unwrap();
    job.until(|_| is_closed(&replay));
    job.deliver(1, 0);
}
