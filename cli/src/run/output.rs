//! Carries the ranks' output from their pipes to the launcher's own, on one thread.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll, ppoll};

use super::lines::{HOLD_BYTES, Lines};

/// The ranks' pipes, and where they lead.
pub struct Pipes {
    /// Standard output, then standard error unless it is the same file.
    outlets: Vec<Outlet>,
    /// The time spent waiting for ranks. A slow reader of the output must not use up theirs.
    clock: Duration,
}

struct Outlet {
    file: File,
    /// By rank, while open.
    pipes: Vec<Option<PipeReader>>,
    /// Starts each line, with the rank in place of `%r`.
    label: String,
    /// By rank, whether it has written part of a line.
    is_mid_line: Vec<bool>,
    lines: Lines,
    failure: Option<io::Error>,
}

/// The thread at work.
pub struct Relay {
    /// Closed to say that the job's processes have ended.
    job_alive: Option<PipeWriter>,
    /// Closed by the thread as it ends.
    drained: PipeReader,
    thread: JoinHandle<io::Result<Pipes>>,
}

impl Pipes {
    /// `labels` are those of standard output and of standard error.
    pub fn new(labels: &[String; 2]) -> io::Result<Self> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let identity = |file: &File| file.metadata().map(|file| (file.dev(), file.ino()));
        // One pipe for both then keeps each rank's lines in the order written.
        let is_one_file = identity(&stdout)? == identity(&stderr)? && labels[0] == labels[1];
        let files = [stdout].into_iter().chain((!is_one_file).then_some(stderr));
        let outlet = |(file, label)| Outlet {
            file,
            pipes: vec![],
            label,
            is_mid_line: vec![],
            lines: Lines::default(),
            failure: None,
        };
        Ok(Self { outlets: files.zip(labels.clone()).map(outlet).collect(), clock: Duration::ZERO })
    }

    /// The standard output and standard error of the next rank.
    pub fn add_rank(&mut self) -> io::Result<[PipeWriter; 2]> {
        let stdout = self.outlets[0].add_pipe()?;
        let stderr =
            self.outlets.get_mut(1).map_or_else(|| stdout.try_clone(), Outlet::add_pipe)?;
        Ok([stdout, stderr])
    }

    pub fn relay(mut self) -> io::Result<Relay> {
        let (job_ended, job_alive) = io::pipe()?;
        let (drained, draining) = io::pipe()?;
        let thread = thread::Builder::new().name("farwin-output".into()).spawn(move || {
            let _draining = draining;
            self.carry(&job_ended).map(|()| self)
        })?;
        Ok(Relay { job_alive: Some(job_alive), drained, thread })
    }

    fn carry(&mut self, job_ended: &PipeReader) -> io::Result<()> {
        let mut buffer = vec![0; HOLD_BYTES];
        loop {
            let now = self.clock;
            let due = self.outlets.iter_mut().filter_map(|outlet| outlet.write(now)).min();
            let awaited = self.awaited();
            // A rank lacks room only while another, whose pipe is open, has the floor.
            if awaited.is_empty() {
                return Ok(());
            }
            let ready = self.wait(&awaited, job_ended, due)?;
            for ((outlet, rank), is_ready) in awaited.into_iter().zip(&ready.pipes) {
                if *is_ready {
                    self.outlets[outlet].read(rank, &mut buffer, self.clock);
                } else if ready.job_has_ended {
                    // It is empty, and only a process outside the job can be holding it open.
                    self.outlets[outlet].close(rank);
                }
            }
        }
    }

    /// The outlet and rank of each pipe that is open and may be read.
    fn awaited(&self) -> Vec<(usize, usize)> {
        let mut awaited = Vec::new();
        for (index, Outlet { pipes, lines, .. }) in self.outlets.iter().enumerate() {
            let ranks = (0..pipes.len()).filter(|&n| pipes[n].is_some() && lines.has_room(n));
            awaited.extend(ranks.map(|rank| (index, rank)));
        }
        awaited
    }

    /// Sleeps until there is something to do.
    fn wait(
        &mut self,
        awaited: &[(usize, usize)],
        job_ended: &PipeReader,
        due: Option<Duration>,
    ) -> io::Result<Ready> {
        let pipes = awaited.iter().flat_map(|&(outlet, rank)| &self.outlets[outlet].pipes[rank]);
        // The end of the job is looked at first, so that no write can come between the two.
        let mut watched: Vec<_> = ([job_ended].into_iter().chain(pipes))
            .map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN))
            .collect();
        let timeout = due.map(|due| due.saturating_sub(self.clock).into());
        let start = Instant::now();
        match ppoll(&mut watched, timeout, None) {
            Ok(_) | Err(Errno::EINTR) => self.clock += start.elapsed(),
            Err(cause) => return Err(cause.into()),
        }
        let mut ready = watched.iter().map(|fd| fd.any() == Some(true));
        Ok(Ready { job_has_ended: ready.next() == Some(true), pipes: ready.collect() })
    }
}

struct Ready {
    job_has_ended: bool,
    pipes: Vec<bool>,
}

impl Outlet {
    fn add_pipe(&mut self) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        self.pipes.push(Some(reader));
        self.is_mid_line.push(false);
        self.lines.add_source();
        Ok(writer)
    }

    fn read(&mut self, rank: usize, buffer: &mut [u8], now: Duration) {
        let Some(pipe) = &mut self.pipes[rank] else { return };
        match pipe.read(buffer) {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => self.close(rank),
            Ok(count) if self.label.is_empty() => self.lines.push(rank, &buffer[..count], now),
            Ok(count) => {
                let (label, mut labelled) = (self.label.replace("%r", &rank.to_string()), vec![]);
                for piece in buffer[..count].split_inclusive(|&byte| byte == b'\n') {
                    if !std::mem::replace(&mut self.is_mid_line[rank], !piece.ends_with(b"\n")) {
                        labelled.extend(label.as_bytes());
                    }
                    labelled.extend(piece);
                }
                self.lines.push(rank, &labelled, now);
            }
        }
    }

    fn close(&mut self, rank: usize) {
        self.pipes[rank] = None;
        self.lines.end(rank);
    }

    /// Writes what may be shown, and says when more will be due.
    fn write(&mut self, now: Duration) -> Option<Duration> {
        let mut bytes = Vec::new();
        let due = self.lines.release(now, &mut bytes);
        if let Err(cause) = write_all(&self.file, &bytes) {
            // The ranks then find their output closed, as they would without the launcher.
            self.pipes.fill_with(|| None);
            self.lines = Lines::default();
            self.failure = Some(cause);
        }
        due
    }
}

/// Another program may have left a shared terminal or pipe non-blocking.
fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            Err(cause)
                if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                let _ =
                    poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}

impl Relay {
    /// Says that the job's processes have ended. The descriptor becomes readable once all that
    /// they wrote has been passed on.
    pub fn drain(&mut self) -> BorrowedFd<'_> {
        self.job_alive = None;
        self.drained.as_fd()
    }

    /// Says whether output was lost, other than to a reader that had had enough. With
    /// `fresh_line`, standard error is left at the start of a line.
    pub fn finish(self, fresh_line: bool) -> io::Result<()> {
        let pipes = self.thread.join().map_err(|_| io::Error::other("its thread panicked"))??;
        if fresh_line && pipes.outlets.last().is_some_and(|stderr| stderr.lines.is_mid_line()) {
            let _ = io::stderr().write_all(b"\n");
        }
        let mut failures = pipes.outlets.into_iter().filter_map(|outlet| outlet.failure);
        failures.find(|cause| cause.kind() != ErrorKind::BrokenPipe).map_or(Ok(()), Err)
    }
}
