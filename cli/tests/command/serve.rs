//! `farwin serve`.

use std::net::TcpListener;

use nix::sys::signal::Signal;

use crate::harness::{Running, farwin, finish, start};
use crate::joining::Stream;

const TOKEN: &str = "open-sesame";

fn serve(log: &str) -> (Running, String) {
    let mut command = farwin(&["serve", "--listen", "127.0.0.1:0"]);
    let mut server =
        start(command.env("FARWIN_TOKEN", format!("{TOKEN}\n")).env("FARWIN_LOG", log));
    assert_eq!(server.stdout.until("listening on "), "");
    let address = server.stdout.until("\n");
    (server, address)
}

#[tokio::test]
async fn it_serves_in_silence_and_stops_cleanly_with_ranks_connected() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let (server, address) = serve("");
        let mut rank = Stream::join(&address, TOKEN, "job", 0, 1).await.unwrap();
        assert!(rank.next().await.unwrap().is_some());
        server.signal(signal);
        assert_eq!(server.finish().outcome(), (Some(0), ""));
    }
}

#[tokio::test]
async fn the_log_counts_a_jobs_messages_and_holds_no_token_or_escape() {
    let (server, address) = serve("trace");
    assert!(Stream::join(&address, "wrong-guess", "job", 0, 1).await.is_err());
    Stream::join(&address, TOKEN, "a\x1b\nb", 0, 1).await.unwrap().leave().await;
    server.signal(Signal::SIGTERM);
    let log = server.finish().stderr;
    assert!(log.contains(r#"job ended job="a\u{1b}\nb" grpc_messages=3"#), "{log}");
    assert!(!log.contains(TOKEN) && !log.contains("wrong-guess") && !log.contains('\x1b'));
}

#[test]
fn without_a_token_it_says_how_to_make_one() {
    let command = || farwin(&["serve", "--listen", "127.0.0.1:0"]);
    for server in [finish(&mut command()), finish(command().env("FARWIN_TOKEN", " \n"))] {
        assert_eq!(server.code, Some(1));
        assert!(server.stderr.contains("export FARWIN_TOKEN=$("), "{}", server.stderr);
    }
}

#[test]
fn an_address_that_cannot_be_bound_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for address in [&taken.local_addr().unwrap().to_string(), "127.0.0.1"] {
        let server = finish(farwin(&["serve", "--listen", address]).env("FARWIN_TOKEN", TOKEN));
        assert_eq!(server.code, Some(1));
        assert!(server.stderr.starts_with(&format!("farwin: cannot listen on \"{address}\": ")));
    }
}
