//! Published names, and what their guests do.

use std::fs::File;

use farwin::LockKind;
use farwin::raw::named::*;
use nix::pty::{Winsize, openpty};

use super::stage::{Stage, TRANSPORTS, stay};
use crate::harness::{Tap, start};

/// One guest puts 3 KiB and keeps the lock, for which another waits.
fn contend(_: &farwin::Job) -> farwin::Result<()> {
    let mut options = PublishOptions::default();
    options.format = Some(Format { dtype: "float32".into(), item_size: 4, shape: vec![4, 256] });
    let window = Published::new("k\tv", &Region::empty(4096)?, &options)?;
    let open = || Remote::open(window.ticket(), &OpenOptions::default());
    let (holder, waiter) = (open()?, open()?);
    let blocks = Blocks { local: &[0], remote: &[0], sizes: Sizes::Same(3072) };
    let notifying = TransferOptions { notify: Some(b""), timeout: None };
    holder.put_blocks(&Region::empty(3072)?, blocks, notifying)?.wait()?;
    let _held = holder.lock(LockKind::Exclusive)?.wait()?;
    let _awaited = waiter.lock(LockKind::Shared)?.wait()?;
    stay()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(parts.iter().all(|part| words.contains(part)), "not all of {parts:?} in:\n{text}");
}

#[test]
fn every_command_shows_the_guests_of_a_name() {
    for transport in TRANSPORTS {
        let stage = Stage::new(1, transport, contend);
        let window = stage.json_when(&["inspect", "k\tv"], |window| {
            let guests = &window["parts"][0]["publications"][0]["guests"];
            guests[0]["traffic"]["puts"] == 1 && guests[1]["awaits"].is_object()
        });
        let route = if transport == "shm" { "shm, mapped" } else { transport };

        assert_has(&stage.text(&["ls"]), &["GUESTS PUBLISHED AS", r"3.0 KiB 1", r"2 k\tv"]);
        let described = [
            r#"as "k\tv": float32 [4, 256], writable, 2 guests, 1 notification unread"#,
            &format!("{route} 1 3.0 KiB 0 0 B 0 holds the exclusive lock"),
            "s for the shared lock all so far - - - 1 3.0 KiB",
        ];
        assert_has(&stage.text(&["inspect", "k\tv"]), &described);
        let story =
            [r#"a guest waits on window "k\tv""#, ") has waited", ") holds the exclusive lock"];
        assert_has(&stage.text(&["why"]), &story);

        let size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        let terminal = openpty(Some(&size), None).unwrap();
        let side = || terminal.slave.try_clone().unwrap();
        let mut top = stage.command(&["top", "--job", window["job"].as_str().unwrap()]);
        let _top = start(top.stdin(side()).stdout(side()));
        let mut screen = Tap::new(Some(File::from(terminal.master.try_clone().unwrap())));
        for word in [r"k\tv", "Guests:", transport, "3.0", "behind"] {
            screen.until(word);
        }
    }
}

/// A guest puts a tebibyte, a mebibyte at a time.
fn toil(_: &farwin::Job) -> farwin::Result<()> {
    let memory = Region::empty(1 << 20)?;
    let window = Published::new("kv", &memory, &PublishOptions::default())?;
    let offsets = &vec![0; 1 << 20];
    let blocks = Blocks { local: offsets, remote: offsets, sizes: Sizes::Same(1 << 20) };
    let remote = Remote::open(window.ticket(), &OpenOptions::default())?;
    remote.put_blocks(&Region::empty(1 << 20)?, blocks, TransferOptions::default())?.wait()
}

#[test]
fn a_transfer_that_lasts_is_a_wait() {
    let stage = Stage::new(1, "tcp", toil);
    stage.json_when(&["why"], |jobs| jobs.to_string().contains(r#""name":"kv""#));
    assert_has(&stage.text(&["why"]), &[r#") of "kv" has waited"#, "s for a transfer"]);
    assert_has(&stage.text(&["inspect", "kv"]), &["s for a transfer"]);
}
