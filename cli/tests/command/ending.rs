//! How a job ends, and that nothing of it is left.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, setsid};

use crate::harness::{
    Running, Tap, finish, is_running, is_stopped, ranks, shell, start, wait_until,
};

/// Prints the ids of a rank, its child, and an orphan in a session of its own. All ignore SIGTERM.
const STUBBORN_FAMILY: &str = "trap '' TERM; echo $$; sleep 100 & echo $!; \
                               (setsid sleep 100 & echo $!)";

fn start_families(then: &str) -> (Running, Vec<String>) {
    let mut job = start(&mut ranks(2, &format!("{STUBBORN_FAMILY}; {then}")));
    let pids = job.stdout.lines(6);
    assert!(pids.iter().all(|pid| pid.parse::<u32>().is_ok()), "{pids:?}");
    (job, pids)
}

#[track_caller]
fn assert_ended(pids: &[String]) {
    assert_eq!(pids.iter().find(|pid| is_running(pid)), None);
}

#[test]
fn a_failed_rank_is_named_the_others_are_ended_and_its_status_is_kept() {
    for (failure, code, how) in [
        ("exit 7", 7, "exited with status 7"),
        ("kill -KILL $$", 137, "was killed by signal 9 (SIGKILL)"),
        ("kill -40 $$", 168, "was killed by signal 40"),
    ] {
        let job =
            finish(&mut ranks(3, &format!("[ $FARWIN_RANK = 2 ] && {failure}; exec sleep 100")));
        assert_eq!(job.outcome(), (Some(code), &*format!("farwin: rank 2 {how}\n")));
    }
}

#[test]
fn of_ranks_that_fail_before_the_launcher_looks_the_earliest_is_named() {
    // Stopping the ranks' parent hides both exits from it until both have happened.
    let script = "trap 'exit 1$FARWIN_RANK' USR1; echo $FARWIN_RANK $$ $PPID; sleep 100 & wait";
    let mut job = start(&mut ranks(2, script));
    let mut lines = job.stdout.lines(2);
    lines.sort();
    let field = |rank: usize, index| lines[rank].split(' ').nth(index).unwrap();
    let signal = |pid: &str, signal| kill(Pid::from_raw(pid.parse().unwrap()), signal).unwrap();
    let parent = field(0, 2);
    signal(parent, Signal::SIGSTOP);
    wait_until(|| is_stopped(parent));
    for rank in [1, 0] {
        signal(field(rank, 1), Signal::SIGUSR1);
        wait_until(|| !is_running(field(rank, 1)));
    }
    signal(parent, Signal::SIGCONT);
    assert_eq!(job.finish().outcome(), (Some(11), "farwin: rank 1 exited with status 11\n"));
}

#[test]
fn nothing_outlives_a_failed_job() {
    let (job, pids) = start_families("[ $FARWIN_RANK = 0 ] && { read line; exit 3; }; wait");
    assert_eq!(job.finish().code, Some(3));
    assert_ended(&pids);
}

#[test]
fn nothing_outlives_a_successful_job() {
    let (job, pids) = start_families("exit 0");
    assert_eq!(job.finish().outcome(), (Some(0), ""));
    assert_ended(&pids);
}

#[test]
fn nothing_outlives_a_signal_that_the_ranks_ignore() {
    let (job, pids) = start_families("wait");
    job.signal(Signal::SIGTERM);
    assert_eq!(job.finish().code, Some(143));
    assert_ended(&pids);
}

#[test]
fn nothing_outlives_a_launcher_that_is_killed() {
    let (job, pids) = start_families("wait");
    job.signal(Signal::SIGKILL);
    assert_eq!(job.finish().code, None);
    assert_ended(&pids);
}

#[test]
fn nothing_outlives_a_supervisor_that_is_killed() {
    let (job, pids) =
        start_families("[ $FARWIN_RANK = 0 ] && { read line; kill -KILL $PPID; }; wait");
    let error = "farwin: the job's supervisor was killed by signal 9 (SIGKILL)\n";
    assert_eq!(job.finish().outcome(), (Some(137), error));
    assert_ended(&pids);
}

#[test]
fn signals_are_passed_on_to_every_rank() {
    for (signal, name, code) in [(Signal::SIGINT, "INT", 130), (Signal::SIGTERM, "TERM", 143)] {
        let script =
            format!("trap 'echo got {name}; exit' {name}; echo up; while :; do sleep 0.05; done");
        let mut job = start(&mut ranks(2, &script));
        job.stdout.lines(2);
        job.signal(signal);
        let job = job.finish();
        assert_eq!((job.code, job.text()), (Some(code), &*format!("got {name}\n").repeat(2)));
    }
}

#[test]
fn a_signal_ends_a_launcher_whose_output_nobody_reads() {
    let (_unread, output) = io::pipe().unwrap();
    let folder = tempfile::tempdir().unwrap();
    // More than one pipe holds, so the launcher is stuck by the time that the file exists.
    let script = "head -c 100000 /dev/zero; touch written; sleep 100";
    let job = start(ranks(1, script).stdout(output).current_dir(&folder));
    wait_until(|| folder.path().join("written").exists());
    job.signal(Signal::SIGTERM);
    assert_eq!(job.finish().code, Some(143));
}

#[test]
fn a_hang_up_that_was_ignored_stays_ignored() {
    let script = r#"trap '' HUP; exec "$0" run -n 1 sh -c 'echo up; cat; echo done'"#;
    let mut job = start(&mut shell(script));
    job.stdout.lines(1);
    job.signal(Signal::SIGHUP);
    let job = job.finish();
    assert_eq!((job.code, job.text()), (Some(0), "done\n"));
}

#[test]
fn on_a_terminal_rank_0_reads_the_keyboard_and_ctrl_c_reaches_every_rank() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let script = "trap 'echo interrupted; exit' INT; [ -t 0 ] && read word; echo up:$word; \
                  while :; do sleep 0.05; done";
    let mut command = ranks(2, script);
    let side = || terminal.slave.try_clone().unwrap();
    command.stdin(side()).stdout(side()).stderr(side());
    // SAFETY: the closure makes only system calls, and that ioctl takes an integer.
    unsafe {
        command.pre_exec(|| {
            setsid()?;
            nix::Error::result(libc::ioctl(0, libc::TIOCSCTTY, 0))?;
            Ok(())
        });
    }
    let job = Running::new(command.spawn().unwrap());
    let mut keyboard = File::from(terminal.master);
    let mut screen = Tap::new(keyboard.try_clone().ok());

    screen.until("up:\r\n");
    keyboard.write_all(b"typed\n").unwrap();
    screen.until("up:typed");
    keyboard.write_all(b"\x03").unwrap();
    screen.until("interrupted");
    screen.until("interrupted");
    assert_eq!(job.finish().code, Some(130));
}
