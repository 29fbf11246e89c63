//! farwin's own threads, which take none of the program's signals.

use std::io;
use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle};

/// These go to the thread that caused them, and blocking one would only skip its handler.
const FAULTS: [libc::c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

/// Starts a thread that blocks every signal from its first instruction, as do those that it starts.
pub fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        FAULTS.iter().for_each(|&fault| _ = libc::sigdelset(blocked.as_mut_ptr(), fault));
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let thread = Builder::new().name(name.into()).spawn(run);
    // SAFETY: the call above has filled the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread
}

/// Whether the program has any thread but the caller. If that cannot be told, it may have.
pub(crate) fn has_others() -> bool {
    // The program's threads inherit its name, which may start as farwin's do.
    let program = std::fs::read("/proc/self/comm").unwrap_or_default();
    let is_the_programs = |task: &std::fs::DirEntry| {
        let name = std::fs::read(task.path().join("comm"));
        name.is_ok_and(|name| name == program || !name.starts_with(b"farwin-"))
    };
    let tasks = std::fs::read_dir("/proc/self/task");
    tasks.map_or(true, |tasks| tasks.flatten().filter(is_the_programs).count() != 1)
}
