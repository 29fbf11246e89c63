//! farwin's own threads, which take none of the program's signals, and what it knows of the others.

use std::cell::Cell;
use std::io;
use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle};

/// These go to the thread that caused them, and blocking one would only skip its handler.
const FAULTS: [libc::c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

/// As much as a program's main thread has as a rule, since its reductions may run here.
const STACK: usize = 8 << 20;

thread_local! {
    static IS_OWN: Cell<bool> = const { Cell::new(false) };
}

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
    let thread = Builder::new().name(name.into()).stack_size(STACK).spawn(|| {
        IS_OWN.set(true);
        run()
    });
    // SAFETY: the call above has filled the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread
}

/// Whether [`spawn`] has started the calling thread.
pub fn is_own() -> bool {
    IS_OWN.get()
}

/// Whether the program has any thread but the caller. If that cannot be told, it may have.
pub fn has_others() -> bool {
    // The program's threads inherit its name, which may start as farwin's do.
    let program = std::fs::read("/proc/self/comm").unwrap_or_default();
    let is_the_programs = |task: &std::fs::DirEntry| {
        let name = std::fs::read(task.path().join("comm"));
        name.is_ok_and(|name| name == program || !name.starts_with(b"farwin-"))
    };
    let tasks = std::fs::read_dir("/proc/self/task");
    tasks.map_or(true, |tasks| tasks.flatten().filter(is_the_programs).count() != 1)
}

/// A number that no other live thread has. In a shared library, a thread-local variable would cost
/// a function call.
#[inline(always)]
pub fn this_thread() -> usize {
    let pointer: usize;
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: the ABI keeps the thread pointer at this address.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: any program may read the thread pointer's register.
    unsafe {
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    #[cfg(any(miri, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
    {
        thread_local!(static MARK: u8 = const { 0 });
        pointer = MARK.with(|mark| std::ptr::from_ref(mark).addr());
    }
    pointer
}
