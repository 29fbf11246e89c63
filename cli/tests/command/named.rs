//! `farwin serve --window`, `put`, `get`, `add` and `credential`, as a shell user has them.

use std::path::Path;

use farwin_testkit::{Ended, command, run};

/// Runs `script` beside a server of these windows, in a folder and a scope of its own.
fn session(windows: &[&str], script: &str) -> Ended {
    let (farwin, folder) = (Path::new(env!("CARGO_BIN_EXE_farwin")), tempfile::tempdir().unwrap());
    let mut serve = command(farwin);
    serve.arg("serve").args(windows.iter().flat_map(|window| ["--window", window]));
    serve
        .args(["--", "sh", "-ec", script])
        .current_dir(&folder)
        .env("FARWIN_SCOPE", folder.path().file_name().unwrap());
    run(serve.env("PATH", format!("{}:{}", farwin.parent().unwrap().display(), env!("PATH"))))
}

fn round_trip(size: &str) {
    let script = format!(
        "head -c {size} /dev/urandom > data; cksum < data
         for transport in shm tcp; do
             export FARWIN_TRANSPORT=$transport
             head -c 1M /dev/zero | farwin put big
             farwin put big data
             farwin get big | cksum
         done"
    );
    let ended = session(&[&format!("big={size}")], &script).succeeded();
    let sums: Vec<_> = ended.stdout.lines().collect();
    assert!(sums == [sums[0]; 3] && ended.stderr.is_empty(), "{ended:?}");
}

#[test]
fn a_file_comes_back_with_the_same_checksum() {
    round_trip("9M");
}

#[test]
#[ignore = "needs 1 GiB each of memory and disk: .ci/long runs it"]
fn a_gibibyte_comes_back_with_the_same_checksum() {
    round_trip("1G");
}

#[test]
fn ranges_are_copied_and_counters_updated_with_no_flags() {
    let script = r#"unset FARWIN_COORDINATOR FARWIN_TOKEN
        printf 'hello, world' | farwin put 'a=b "c"' --offset '1 k'
        farwin get 'a=b "c"' part --offset 1031 --length 5; cat part; echo
        farwin get 'a=b "c"' | wc -c
        farwin get large | head -c 1 | wc -c
        for _ in 1 2 3 4 5 6; do farwin add visits --offset 8 >/dev/null & done; wait
        farwin add visits -10 --offset 8; farwin add visits 0"#;
    let ended = session(&["a=b \"c\"=1.5KiB", "visits = 16", "large=9 MB"], script).succeeded();
    assert_eq!((&*ended.stdout, &*ended.stderr), ("world\n1536\n1\n-4\n0\n", ""));
}

#[test]
fn what_does_not_fit_is_refused_before_a_byte_is_written() {
    let script = "refused() { if \"$@\"; then exit 1; fi; }
        yes | head -c 5M > data; echo kept > old
        refused farwin put w data --offset 1
        cat data | refused farwin put w --offset 1
        refused farwin put w data --offset 6M
        refused farwin put w missing
        refused farwin put w .
        refused farwin get w old --offset 4M --length 2M
        refused farwin add w --offset 4
        refused farwin add w --offset 5M
        refused farwin get absent old
        cat old; farwin get w | tr -d '\\0' | wc -c";
    let ended = session(&["w=5M"], script).succeeded();
    assert_eq!(ended.stdout, "kept\n0\n");
    let causes = [
        "\"data\" does not fit: \"w\" has 5242879 bytes",
        "the input does not fit",
        "is beyond the 5242880 bytes",
        "cannot read \"missing\"",
        "cannot read \".\"",
        "has only 1048576 bytes",
        "cannot be at offset 4",
        "too small for a counter",
        "no window is published under that name",
    ];
    assert_eq!(ended.stderr.lines().count(), causes.len(), "{}", ended.stderr);
    assert!(
        ended.stderr.lines().zip(causes).all(|(line, cause)| line.contains(cause)),
        "{}",
        ended.stderr
    );
}

#[test]
fn a_credential_opens_its_window_and_nothing_else() {
    let script = "export FARWIN_TOKEN=$(farwin credential mine)
        farwin add mine; farwin add theirs || echo refused; farwin ls || echo refused";
    assert_eq!(
        session(&["mine=8", "theirs=8"], script).succeeded().stdout,
        "1\nrefused\nrefused\n"
    );
}

#[test]
fn a_window_that_cannot_be_hosted_is_explained() {
    for (windows, cause) in [
        (&["w"][..], "NAME=SIZE"),
        (&["w=lots"], "is not a size"),
        (&["=8"], "a name has from 1 to"),
        (&["w=1", "w=2"], "has published that name already"),
        (&["w=900TB"], "cannot host \"w\""),
    ] {
        let ended = session(windows, "echo started");
        assert!(
            !ended.status.success() && ended.stdout.is_empty() && ended.stderr.contains(cause),
            "{ended:?}"
        );
    }
}

/// Stops a copy of 64 MiB, whose process is `$!`, while it holds the lock.
const STOP_AMID: &str = "stop_amid() {
    while \"$@\" & do
        until ! kill -STOP $! 2>/dev/null || farwin inspect w --json | grep -q '\"exclusive\"'; do
            kill -CONT $! 2>/dev/null || break
            sleep 0.002
        done
        kill -0 $! 2>/dev/null && farwin inspect w --json | grep -q '\"exclusive\"' && return
        kill -CONT $! 2>/dev/null; wait $!; farwin put w old
    done
}
head -c 64M /dev/zero >old; tr '\\0' x <old >new";

#[test]
fn a_put_that_is_interrupted_or_stopped_changes_all_or_nothing() {
    let script = format!(
        "{STOP_AMID}
        whole() {{ farwin get w got; cmp -s got old || cmp -s got new; }}
        for transport in shm tcp; do
            export FARWIN_TRANSPORT=$transport
            stop_amid farwin put w new; kill -KILL $!; whole; whole; farwin put w old
            stop_amid farwin put w new; whole; kill -CONT $!; wait $! || cmp got old; farwin put w old
        done"
    );
    session(&["w=64M"], &script).succeeded();
}

#[test]
fn a_reader_that_is_stalled_or_stopped_blocks_no_writer_and_gets_no_mixture() {
    let script = format!(
        "{STOP_AMID}
        for transport in shm tcp; do
            export FARWIN_TRANSPORT=$transport
            farwin get w | {{ head -c 1 >got; farwin put w new; cat >>got; }}
            cmp got old; farwin put w old

            stop_amid farwin get w got; reader=$!
            farwin put w new &
            until farwin why | grep -A1 'a guest waits' | grep -q 'behind a guest'; do :; done
            wait $!; kill -CONT $reader
            if wait $reader; then cmp got old; fi; farwin put w old
        done"
    );
    session(&["w=64M"], &script).succeeded();
}

#[test]
fn a_temporary_folder_that_takes_nothing_is_named() {
    let script = "export TMPDIR=/dev/null; echo short | farwin put w
        ! head -c 20M /dev/zero | farwin put w
        farwin get w --length 6";
    let ended = session(&["w=20M"], script).succeeded();
    assert_eq!(ended.stdout, "short\n");
    assert!(ended.stderr.contains("the temporary folder \"/dev/null\""), "{ended:?}");
    assert!(!ended.stderr.contains("input"), "{ended:?}");
}
