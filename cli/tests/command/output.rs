//! What becomes of the ranks' output.

use std::io::Write;

use crate::harness::{finish, ranks, shell, start};

#[test]
fn lines_written_in_pieces_by_many_ranks_stay_whole() {
    let script =
        "for i in $(seq 500); do printf $FARWIN_RANK; printf -- -; echo $FARWIN_RANK; done";
    let expected: Vec<_> = ["0-0", "1-1", "2-2", "3-3"].iter().flat_map(|&l| [l; 500]).collect();
    assert_eq!(finish(&mut ranks(4, script)).sorted_lines(), expected);
}

#[test]
fn very_long_lines_stay_whole() {
    let job = finish(&mut ranks(3, r"head -c 3000000 /dev/zero | tr '\0' $FARWIN_RANK; echo"));
    assert!(job.sorted_lines() == ["0", "1", "2"].map(|rank| rank.repeat(3_000_000)));
}

#[test]
fn the_bytes_of_a_single_rank_pass_unchanged() {
    assert_eq!(finish(&mut ranks(1, r"printf '\377\0\r\n\200'")).stdout, b"\xff\0\r\n\x80");
}

#[test]
fn last_lines_without_a_newline_do_not_run_together() {
    assert_eq!(finish(&mut ranks(3, "printf $FARWIN_RANK")).sorted_lines(), ["0", "1", "2"]);
}

#[test]
fn the_two_streams_stay_apart_and_the_verdict_has_a_line_of_its_own() {
    let job = finish(&mut ranks(1, "echo out; printf err >&2; exit 3"));
    assert_eq!(job.text(), "out\n");
    assert_eq!(job.stderr, "err\nfarwin: rank 0 exited with status 3\n");
}

#[test]
fn streams_that_lead_to_one_file_keep_their_order() {
    let job = finish(&mut shell(r#""$0" run -n 1 sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1"#));
    assert_eq!(job.text(), "1\n2\n3\n");
}

#[test]
fn a_prompt_appears_before_it_is_answered() {
    let mut job = start(&mut ranks(1, "printf 'name? '; read name; echo hello $name"));
    job.stdout.until("name? ");
    job.child.stdin.as_ref().unwrap().write_all(b"you\n").unwrap();
    assert_eq!(job.finish().text(), "hello you\n");
}

#[test]
fn a_closed_output_ends_ranks_that_go_on_writing() {
    let job = finish(&mut shell(r#"("$0" run -n 2 yes; echo status $? >&2) | head -n 1"#));
    assert_eq!(job.text(), "y\n");
    assert!(job.stderr.ends_with("signal 13 (SIGPIPE)\nstatus 141\n"), "{}", job.stderr);
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let job = finish(&mut shell(r#""$0" run -n 1 echo lost >/dev/full"#));
    let error = "farwin: cannot write the job's output: No space left on device (os error 28)\n";
    assert_eq!(job.outcome(), (Some(1), error));
}

#[test]
fn a_slow_reader_gets_everything() {
    let job = finish(&mut shell(r#""$0" run -n 2 seq 20000 | (sleep 1.5; wc -l)"#));
    assert_eq!(job.text().trim(), "40000");
}
