//! Signals as events that are read, rather than handlers that interrupt.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use nix::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigHandler, SigSet, Signal, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

pub struct Signals(SignalFd);

pub enum Event {
    /// At least one child has changed state, this one first.
    Child(Pid),
    /// The job is asked to end.
    Interrupt(Interrupt),
    /// A signal that is the job's own business.
    Notice(Notice),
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

#[derive(Clone, Copy)]
pub struct Notice {
    /// It may be a real-time signal, which has no name.
    pub number: c_int,
    /// None if it was the kernel, which tells every process that it means.
    pub sender: Option<Pid>,
}

/// What batch systems send to warn, suspend or resume a job, and what users send for their own ends.
const NOTICES: [Signal; 13] = {
    use Signal::*;
    [
        SIGUSR1, SIGUSR2, SIGURG, SIGXCPU, SIGALRM, SIGVTALRM, SIGPROF, SIGPWR, SIGIO, SIGWINCH,
        SIGABRT, SIGTSTP, SIGCONT,
    ]
};

impl Notice {
    /// The process may have ended meanwhile.
    pub fn pass_to(self, process: Pid) {
        if self.sender.is_some() {
            // SAFETY: the call takes no pointer.
            unsafe { libc::kill(process.as_raw(), self.number) };
        }
    }

    /// Stops this process if the notice asks for that, so that a shell sees its command stop.
    pub fn obey(self) -> Result<()> {
        if self.number == libc::SIGTSTP {
            let stop = SigSet::from(Signal::SIGTSTP);
            raise(Signal::SIGTSTP)?;
            stop.thread_unblock()?;
            stop.thread_block()?;
        }
        Ok(())
    }
}

impl Signals {
    /// Blocks the signals of interest, for this thread and all that it starts.
    pub fn take_over() -> Result<Self> {
        let mut set = Signal::SIGCHLD | Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTERM;
        set.add(Signal::SIGHUP);
        set.extend(NOTICES);
        let mut raw = *set.as_ref();
        // SAFETY: the set has been initialised, and the numbers are those of signals.
        let set = unsafe {
            (libc::SIGRTMIN()..=libc::SIGRTMAX()).for_each(|it| _ = libc::sigaddset(&mut raw, it));
            SigSet::from_sigset_t_unchecked(raw)
        };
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
                let (number, process) =
                    (info.ssi_signo as c_int, Pid::from_raw(info.ssi_pid as i32));
                let from_kernel = info.ssi_code == libc::SI_KERNEL;
                return Ok(match Signal::try_from(number) {
                    Ok(Signal::SIGCHLD) => Event::Child(process),
                    Ok(signal) if !NOTICES.contains(&signal) => {
                        let from_keyboard = from_kernel && signal != Signal::SIGHUP;
                        Event::Interrupt(Interrupt { signal, from_keyboard })
                    }
                    _ => {
                        Event::Notice(Notice { number, sender: (!from_kernel).then_some(process) })
                    }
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
