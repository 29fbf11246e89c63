//! Runs the command so that every wait is bounded and nothing outlives a test.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn farwin(arguments: &[&str]) -> Command {
    let mut command = without_settings(Command::new(env!("CARGO_BIN_EXE_farwin")));
    command.args(arguments);
    command
}

/// `farwin run` on a shell script.
pub fn ranks(count: u32, script: &str) -> Command {
    farwin(&["run", "-n", &count.to_string(), "sh", "-c", script])
}

/// A shell script, in which `$0` is the command.
pub fn shell(script: &str) -> Command {
    let mut command = without_settings(Command::new("sh"));
    command.args(["-c", script, env!("CARGO_BIN_EXE_farwin")]);
    command
}

fn without_settings(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"FARWIN_") {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        thread::sleep(Duration::from_millis(2));
    }
}

/// A zombie counts as ended, since not every container has a process that reaps orphans.
pub fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// A command that leads its own process group.
pub struct Running {
    pub child: Child,
    pub stdout: Tap,
    pub stderr: Tap,
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

pub fn start(command: &mut Command) -> Running {
    Running::new(command.process_group(0).spawn().unwrap())
}

pub fn finish(command: &mut Command) -> Finished {
    start(command).finish()
}

impl Running {
    pub fn new(mut child: Child) -> Self {
        let (stdout, stderr) = (Tap::new(child.stdout.take()), Tap::new(child.stderr.take()));
        Self { child, stdout, stderr }
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Closes its input, and waits for it and its output to end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.child.stdin = None;
        wait_until(|| self.child.try_wait().unwrap().is_some());
        let stderr = String::from_utf8(self.stderr.rest()).unwrap();
        Finished { code: self.child.wait().unwrap().code(), stdout: self.stdout.rest(), stderr }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

impl Finished {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.text().lines().collect();
        lines.sort_unstable();
        lines
    }

    pub fn outcome(&self) -> (Option<i32>, &str) {
        (self.code, &self.stderr)
    }
}

/// Reads a stream on a thread of its own.
pub struct Tap {
    chunks: Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Tap {
    pub fn new(stream: Option<impl Read + Send + 'static>) -> Self {
        let (sender, chunks) = mpsc::channel();
        if let Some(mut stream) = stream {
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(count @ 1..) = stream.read(&mut buffer) {
                    let _ = sender.send(buffer[..count].to_vec());
                }
            });
        }
        Self { chunks, unread: Vec::new() }
    }

    /// Takes everything up to the next `end`, and returns what came before it.
    #[track_caller]
    pub fn until(&mut self, end: &str) -> String {
        loop {
            let text = String::from_utf8_lossy(&self.unread).into_owned();
            if let Some((before, after)) = text.split_once(end) {
                self.unread = after.into();
                return before.into();
            }
            match self.chunks.recv_timeout(PATIENCE) {
                Ok(chunk) => self.unread.extend(chunk),
                Err(cause) => panic!("no {end:?} after {text:?}: {cause}"),
            }
        }
    }

    #[track_caller]
    pub fn lines(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.until("\n")).collect()
    }

    #[track_caller]
    fn rest(&mut self) -> Vec<u8> {
        loop {
            match self.chunks.recv_timeout(PATIENCE) {
                Ok(chunk) => self.unread.extend(chunk),
                Err(RecvTimeoutError::Disconnected) => return std::mem::take(&mut self.unread),
                Err(RecvTimeoutError::Timeout) => panic!("the output was never closed"),
            }
        }
    }
}

/// A signal stops the threads of a process one by one, and some time after it was sent.
pub fn is_stopped(pid: impl std::fmt::Display) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let mut states = threads.filter_map(|it| std::fs::read_to_string(it.path().join("stat")).ok());
    states.all(|state| state.contains(") T "))
}
