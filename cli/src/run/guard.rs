//! The process that the user started.
//!
//! SIGKILL leaves a process no chance to clean up, and the kernel can be asked to take only its
//! direct children with it, not theirs. So the work is done by a child, which notices.

use anyhow::{Context, Result, ensure};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid};

use super::processes;
use super::signals::{Event, Interrupt, Signals};

pub enum Role {
    Guard { supervisor: Pid },
    Supervisor { guard: Pid },
}

/// Forks, and returns in both processes. The supervisor gets SIGTERM when the guard has ended.
///
/// # Safety
///
/// The process has only one thread.
pub unsafe fn split() -> Result<Role> {
    let guard = getpid();
    prctl::set_child_subreaper(true)?;
    // SAFETY: with one thread, no lock is held that the child could inherit.
    match unsafe { fork() }.context("cannot start the job's supervisor")? {
        ForkResult::Parent { child } => Ok(Role::Guard { supervisor: child }),
        ForkResult::Child => {
            prctl::set_child_subreaper(true)?;
            prctl::set_pdeathsig(Signal::SIGTERM)?;
            ensure!(getppid() == guard, "the launcher was killed");
            Ok(Role::Supervisor { guard })
        }
    }
}

/// Passes signals on to the supervisor until it ends, and returns its status.
pub fn watch(supervisor: Pid, signals: &Signals) -> Result<u8> {
    let status = loop {
        match signals.next(None, None)? {
            Event::Interrupt(Interrupt { signal, from_keyboard: false }) => {
                kill(supervisor, signal).and_then(|()| kill(supervisor, Signal::SIGCONT))?;
            }
            Event::Notice(notice) => {
                notice.pass_to(supervisor);
                notice.obey()?;
            }
            Event::Child(_) => {
                if let Some((_, status)) = processes::reap(supervisor) {
                    break status;
                }
            }
            _ => {}
        }
    };
    // A supervisor that exited has cleaned up. Any children left are those of a shell that ran
    // `exec farwin`, and not the job's.
    if status.code().is_none() {
        processes::kill_all();
        crate::complain(format_args!("the job's supervisor {}", processes::describe(status)));
    }
    Ok(processes::shell_status(status))
}
