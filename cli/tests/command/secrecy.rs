//! What the network, and a server that is not the coordinator, get to see of a secret.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use farwin_proto::{Token, tls};
use farwin_testkit::built;

use crate::harness::{Finished, PATIENCE, Running, farwin, finish, shell, start};

const TOKEN: &str = "a-token-that-nobody-may-see";
/// What HTTP/2 starts with. Its headers are compressed, so looking for the secret is not enough.
const PREFACE: &str = "PRI * HTTP/2.0";
const RANK: &str = "FARWIN_RANK=0 FARWIN_SIZE=1 transpose";

fn credential() -> String {
    Token::new(TOKEN).unwrap().credential("w").reveal().to_owned()
}

fn serve(token: &str) -> (Running, SocketAddr) {
    let mut command = farwin(&["serve", "--listen", "127.0.0.1:0", "--window", "w=8"]);
    let mut server = start(command.env("FARWIN_TOKEN", token).env("FARWIN_SCOPE", "secrecy"));
    server.stdout.until("listening on ");
    let address = server.stdout.until("\n").parse().unwrap();
    (server, address)
}

/// Hands each connection to `answer`, which reports the bytes that it has seen.
fn listen(
    answer: impl Fn(TcpStream, Sender<Vec<u8>>) + Send + 'static,
) -> (SocketAddr, Receiver<Vec<u8>>) {
    let (listener, (report, seen)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap();
    thread::spawn(move || listener.incoming().flatten().for_each(|it| answer(it, report.clone())));
    (address, seen)
}

fn record(mut from: TcpStream, mut to: Option<TcpStream>, report: Sender<Vec<u8>>) {
    thread::spawn(move || {
        let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            all.extend(&buffer[..count]);
            let _ = to.as_mut().map(|to| to.write_all(&buffer[..count]));
        }
        let _ = to.map(|to| to.shutdown(Shutdown::Write));
        report.send(all)
    });
}

/// Reports twice for each connection.
fn proxy(target: SocketAddr) -> (SocketAddr, Receiver<Vec<u8>>) {
    listen(move |caller, report| {
        let server = TcpStream::connect(target).unwrap();
        record(caller.try_clone().unwrap(), server.try_clone().ok(), report.clone());
        record(server, Some(caller), report);
    })
}

fn call(address: SocketAddr, secret: &str, line: &str) -> Finished {
    let mut command = shell(line);
    command.env("PATH", format!("{}:{}", built().display(), env!("PATH")));
    finish(command.env("FARWIN_COORDINATOR", address.to_string()).env("FARWIN_TOKEN", secret))
}

#[track_caller]
fn assert_hidden(seen: &Receiver<Vec<u8>>, line: &str) {
    let bytes = seen.recv_timeout(PATIENCE).unwrap();
    assert!(bytes[0] == tls::FIRST_BYTE || bytes.len() < 8, "{line}: {bytes:?}");
    let text = String::from_utf8_lossy(&bytes);
    assert!([TOKEN, &credential(), PREFACE].iter().all(|it| !text.contains(it)), "{line}");
}

fn callers() -> Vec<(String, &'static str)> {
    let lines = [RANK, "farwin ls", "farwin add w", "farwin get w", "farwin credential w"];
    let holders = lines.map(|line| (TOKEN.to_owned(), line));
    holders.into_iter().chain([(credential(), "farwin add w")]).collect()
}

#[test]
fn no_rank_guest_or_command_sends_anything_in_clear() {
    let (_server, address) = serve(TOKEN);
    for (secret, line) in callers() {
        let (address, seen) = proxy(address);
        assert_eq!(call(address, &secret, line).code, Some(0), "{line}");
        (0..2).for_each(|_| assert_hidden(&seen, line));
    }
}

#[test]
fn a_server_that_lacks_the_token_is_told_nothing() {
    // It even has a credential of the real one.
    let (_other, other) = serve(Token::new(TOKEN).unwrap().credential("theirs").reveal());
    for (secret, line) in callers() {
        let (address, seen) = proxy(other);
        let refused = call(address, &secret, line);
        assert!(refused.code != Some(0), "{line}");
        assert!(refused.stderr.contains("the coordinator's"), "{line}: {}", refused.stderr);
        (0..2).for_each(|_| assert_hidden(&seen, line));

        let (address, seen) = listen(|mut caller, report| {
            let empty_http2_settings = [0, 0, 0, 4, 0, 0, 0, 0, 0];
            caller.write_all(&empty_http2_settings).unwrap();
            record(caller, None, report);
        });
        let refused = call(address, &secret, line);
        assert!(refused.code != Some(0), "{line}");
        assert!(refused.stderr.contains("does not prove"), "{line}: {}", refused.stderr);
        assert_hidden(&seen, line);
    }
}
