//! Finding coordinators, following their events, and serving a command.

use std::fs::File;

use nix::pty::{Winsize, openpty};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::stage::{TOKEN, private_scope};
use crate::harness::{Running, Tap, farwin, finish, is_stopped, ranks, start, wait_until};
use crate::joining::Stream;

#[tokio::test]
async fn a_job_is_found_with_no_flags_only_in_its_scope_and_while_it_lives() {
    let scope = private_scope();
    let list = |scope: &str| finish(farwin(&["ls"]).env("FARWIN_SCOPE", scope));
    let script = "echo $FARWIN_COORDINATOR $FARWIN_TOKEN $FARWIN_JOB; cat";
    let mut job = start(ranks(1, script).env("FARWIN_SCOPE", &scope));
    let [address, token, name] = [" ", " ", "\n"].map(|end| job.stdout.until(end));
    let mut rank = Stream::join(&address, &token, &name, 0, 1).await.unwrap();
    rank.next().await.unwrap();
    assert!(list(&scope).text().starts_with(&format!("job {name} at {address}: 1 rank")));

    let nothing = "you have no job on this machine\n";
    assert_eq!(list(&private_scope()).text(), nothing);
    job.signal(Signal::SIGKILL);
    job.finish();
    crate::harness::wait_until(|| list(&scope).stderr.is_empty());
    assert_eq!(list(&scope).text(), nothing);
}

#[tokio::test]
async fn events_are_printed_until_the_coordinator_stops() {
    let variables = [("FARWIN_TOKEN", TOKEN.into()), ("FARWIN_SCOPE", private_scope())];
    let mut server = start(farwin(&["serve", "--listen", "127.0.0.1:0"]).envs(variables.clone()));
    server.stdout.until("listening on ");
    let address = server.stdout.until("\n");
    let mut watch = farwin(&["watch", "--json", "--job", "mine"]).envs(variables).spawn().unwrap();
    Tap::new(watch.stderr.take()).until("watching");
    let watch = Running::new(watch);
    for job in ["other", "mine"] {
        Stream::join(&address, TOKEN, job, 0, 1).await.unwrap().leave().await;
    }
    let refused = finish(farwin(&["ls", "--coordinator", &address]).env("FARWIN_TOKEN", "wrong"));
    assert!(refused.code == Some(1) && refused.stderr.contains("token"), "{}", refused.stderr);

    server.signal(Signal::SIGTERM);
    let watch = watch.finish();
    let kind = |line| serde_json::from_str::<Value>(line).unwrap()["kind"].clone();
    let expected = ["RANK_JOINED", "JOB_STARTED", "RANK_LEFT", "JOB_ENDED"];
    let kinds: Vec<_> = watch.text().lines().map(kind).collect();
    assert_eq!(kinds, expected.map(|kind| format!("EVENT_KIND_{kind}")));
}

#[test]
fn no_command_says_that_there_is_nothing_when_it_could_not_ask() {
    let scope = private_scope();
    let command = |arguments: &[&str]| {
        let mut command = farwin(arguments);
        command.env("FARWIN_SCOPE", &scope);
        command
    };
    let mut server = start(&mut command(&["serve", "--window", "w=8"]));
    server.stdout.until("listening on ");
    let size = Winsize { ws_row: 24, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = openpty(Some(&size), None).unwrap();
    let side = || terminal.slave.try_clone().unwrap();
    let _top = start(command(&["top"]).stdin(side()).stdout(side()));
    let mut screen = Tap::new(Some(File::from(terminal.master.try_clone().unwrap())));
    screen.until("FLAVOR");

    server.signal(Signal::SIGSTOP);
    wait_until(|| is_stopped(server.pid()));
    let lines: [&[_]; 5] = [&["ls"], &["why"], &["watch"], &["inspect", "w"], &["get", "w"]];
    for asking in lines.map(|line| start(&mut command(line))) {
        let ended = asking.finish();
        assert_eq!((ended.code, ended.text()), (Some(1), ""));
        assert!(ended.stderr.ends_with("no coordinator could be asked\n"), "{}", ended.stderr);
    }
    assert!(!screen.until("answer").contains("have"));
}

#[test]
fn a_served_command_can_ask_its_coordinator_and_gives_its_status() {
    let serve = |script| farwin(&["serve", "--", "sh", "-c", script, env!("CARGO_BIN_EXE_farwin")]);
    let asked = finish(&mut serve("test -n \"$FARWIN_COORDINATOR\" && \"$0\" ls --json; exit 7"));
    assert_eq!((asked.outcome(), asked.text()), ((Some(7), ""), "[]\n"));
    assert_eq!(finish(&mut farwin(&["serve", "--", "/no/such/program"])).code, Some(127));

    let mut served = start(&mut serve("echo up; exec sleep 60"));
    served.stdout.until("up\n");
    served.signal(Signal::SIGTERM);
    assert_eq!(served.finish().code, Some(143));
}
