//! Signals as events that are read, rather than handlers that interrupt.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use nix::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

pub struct Signals(SignalFd);

pub enum Event {
    /// At least one child has changed state, this one first.
    Child(Pid),
    /// The job is asked to end.
    Interrupt(Interrupt),
    /// The descriptor that was given is readable or closed.
    Readable,
    Deadline,
}

#[derive(Clone, Copy)]
pub struct Interrupt {
    pub signal: Signal,
    /// A key on the terminal signals the whole process group, and must not be passed on again.
    pub from_keyboard: bool,
}

impl Signals {
    /// Blocks the signals of interest, for this thread and all that it starts.
    pub fn take_over() -> Result<Self> {
        let mut set = Signal::SIGCHLD | Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTERM;
        set.add(Signal::SIGHUP);
        set.thread_block()?;
        // SAFETY: no handler function is installed.
        unsafe {
            // If this were inherited as ignored, the kernel would discard exit statuses.
            signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
            // A script's background commands ignore these, and the ranks must be able to get them.
            signal(Signal::SIGINT, SigHandler::SigDfl)?;
            signal(Signal::SIGQUIT, SigHandler::SigDfl)?;
            // Under `nohup` a hang-up stays ignored.
            if signal(Signal::SIGHUP, SigHandler::SigIgn)? == SigHandler::SigIgn {
                SigSet::from(Signal::SIGHUP).thread_unblock()?;
            } else {
                signal(Signal::SIGHUP, SigHandler::SigDfl)?;
            }
        }
        SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).map(Self)
    }

    /// Sleeps until there is a signal, `also` is readable, or the deadline has passed.
    pub fn next(&self, also: Option<BorrowedFd<'_>>, deadline: Option<Instant>) -> Result<Event> {
        loop {
            if let Some(info) = self.0.read_signal()? {
                let signal = Signal::try_from(info.ssi_signo as i32)?;
                let from_keyboard = info.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP;
                return Ok(match signal {
                    Signal::SIGCHLD => Event::Child(Pid::from_raw(info.ssi_pid as i32)),
                    _ => Event::Interrupt(Interrupt { signal, from_keyboard }),
                });
            }
            let watched = [self.0.as_fd()].into_iter().chain(also);
            let mut watched: Vec<_> =
                watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let timeout = deadline.map(|at| at.saturating_duration_since(Instant::now()).into());
            match ppoll(&mut watched, timeout, None) {
                Ok(0) => return Ok(Event::Deadline),
                Ok(_) if watched.get(1).and_then(PollFd::any) == Some(true) => {
                    return Ok(Event::Readable);
                }
                Ok(_) | Err(Errno::EINTR) => {}
                Err(cause) => return Err(cause),
            }
        }
    }
}
