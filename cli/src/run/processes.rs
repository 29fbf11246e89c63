//! Reaps and signals the descendants of this process.
//!
//! This process is a subreaper, so a descendant whose parent has ended becomes its child. Having
//! no children therefore means having no descendants.

use std::collections::HashMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid};

/// SIGKILL does not end a process that is stuck in the kernel, or that belongs to another user.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// Stands for any child in [`reap`].
pub const ANY: Pid = Pid::from_raw(-1);

/// Collects `child`, if it has ended.
pub fn reap(child: Pid) -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // nix's own call would lose a child that a real-time signal had killed.
    // SAFETY: `status` is writable for the duration of the call.
    let pid = unsafe { libc::waitpid(child.as_raw(), &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}

pub fn any_left() -> bool {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::All, peek) != Err(nix::Error::ECHILD)
}

/// The status that a shell gives for `status`.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Words for how a process ended.
pub fn describe(status: ExitStatus) -> String {
    match status.signal().map(|number| (number, Signal::try_from(number))) {
        None => format!("exited with status {}", shell_status(status)),
        Some((number, Ok(name))) => format!("was killed by signal {number} ({name})"),
        Some((number, Err(_))) => format!("was killed by signal {number}"),
    }
}

/// Signals every descendant, and continues it so that it can act on that if it was stopped.
pub fn signal_all(signal: Signal) {
    for pid in descendants() {
        // It may have ended meanwhile.
        let _ = kill(pid, signal).and_then(|()| kill(pid, Signal::SIGCONT));
    }
}

/// Kills and reaps every descendant, also those that are being forked meanwhile.
pub fn kill_all() {
    let deadline = Instant::now() + KILL_TIMEOUT;
    let mut pause = Duration::from_millis(1);
    while any_left() {
        if Instant::now() > deadline {
            let pids: Vec<_> = descendants().into_iter().map(Pid::as_raw).collect();
            return crate::complain(format_args!("cannot end the processes {pids:?}"));
        }
        signal_all(Signal::SIGKILL);
        std::thread::sleep(pause);
        pause = (2 * pause).min(Duration::from_millis(100));
        while reap(ANY).is_some() {}
    }
}

/// Parents come before their children.
pub fn descendants() -> Vec<Pid> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = entry.file_name().to_str().and_then(|name| name.parse().ok()).map(Pid::from_raw);
        if let Some((pid, parent)) = pid.and_then(|pid| Some((pid, parent_of(pid)?))) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The line is "PID (NAME) STATE PARENT …", and the name may hold any bytes.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let parent = str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?;
    parent.parse().ok().map(Pid::from_raw)
}
