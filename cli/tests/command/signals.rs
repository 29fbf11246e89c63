//! Signals that are meant for the ranks, and ranks that are stopped.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{farwin, is_running, is_stopped, ranks, start, wait_until};

#[test]
fn the_signals_of_batch_systems_reach_every_rank_and_end_nothing() {
    let numbers = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGURG, libc::SIGXCPU, libc::SIGALRM, 40];
    let traps = numbers.map(|number| format!("trap 'echo {number}' {number}; ")).concat();
    // Its child gets the signals too, and must not dump core.
    let script = format!("{traps} ulimit -c 0; echo up; while :; do sleep 0.05; done");
    let launchers: [(&[_], _); 2] = [(&["run", "-n", "2"], 2), (&["serve", "--"], 1)];
    for (launcher, count) in launchers {
        let mut job = start(farwin(launcher).args(["sh", "-c", &script]));
        job.stdout.lines(count);
        for number in numbers {
            // SAFETY: the call takes no pointer.
            assert_eq!(unsafe { libc::kill(job.child.id() as i32, number) }, 0);
            assert_eq!(job.stdout.lines(count), vec![number.to_string(); count]);
        }
        job.signal(Signal::SIGTERM);
        assert_eq!(job.finish().code, Some(143));
    }
}

#[test]
fn a_signal_reaches_the_program_inside_a_ranks_script() {
    let inner = "trap 'echo saved; exit' USR1; echo up; while :; do sleep 0.05; done";
    let outer = r#"trap : USR1; sh -c "$0"; echo after"#;
    let mut job = start(&mut farwin(&["run", "-n", "1", "sh", "-c", outer, inner]));
    job.stdout.lines(1);
    job.signal(Signal::SIGUSR1);
    let job = job.finish();
    assert_eq!((job.code, job.text()), (Some(0), "saved\nafter\n"));
}

#[test]
fn a_job_is_suspended_and_resumed_through_its_launcher() {
    let mut job = start(&mut ranks(1, "echo $$; exec cat"));
    let processes = [job.stdout.until("\n"), job.child.id().to_string()];
    job.signal(Signal::SIGTSTP);
    wait_until(|| processes.iter().all(is_stopped));
    job.signal(Signal::SIGCONT);
    wait_until(|| !processes.iter().any(is_stopped));
    assert_eq!(job.finish().outcome(), (Some(0), ""));
}

#[test]
fn a_stopped_rank_is_waited_for_and_is_ended_with_its_job() {
    for (ending, code) in [(Some(Signal::SIGTERM), 143), (None, 0)] {
        let script = "echo $FARWIN_RANK $$; [ $FARWIN_RANK = 0 ] || kill -STOP $$";
        let mut job = start(&mut ranks(2, script));
        let mut lines = job.stdout.lines(2);
        lines.sort();
        let [first, stopped] = [0, 1].map(|rank| &lines[rank][2..]);
        wait_until(|| !is_running(first) && is_stopped(stopped));
        match ending {
            Some(signal) => job.signal(signal),
            None => kill(Pid::from_raw(stopped.parse().unwrap()), Signal::SIGCONT).unwrap(),
        }
        assert_eq!(job.finish().outcome(), (Some(code), ""));
        assert!(!is_running(stopped));
    }
}

#[test]
fn a_rank_that_is_stopped_before_it_joins_is_named_and_waited_for() {
    let heat = farwin_testkit::built().join("heat");
    let script = format!(
        "[ $FARWIN_RANK = 0 ] || {{ echo $$ $FARWIN_JOIN_TIMEOUT; kill -STOP $$; }}
         exec {heat:?} --grid 8 --steps 2"
    );
    let mut job = start(&mut ranks(2, &script));
    let line = job.stdout.until("\n");
    let (stopped, timeout) = line.trim().split_once(' ').unwrap();
    assert_eq!(timeout, "off");
    job.stderr.until("rank 1 has not joined the job yet");
    kill(Pid::from_raw(stopped.parse().unwrap()), Signal::SIGCONT).unwrap();
    assert_eq!(job.finish().code, Some(0));
}
