//! Keeps farwin's sockets and memory files from a child that is forked without an exec.
//!
//! A child that held them would hide its parent's death from the peers, and keep its memory in use.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// The kernel's default ceiling. Only the pages that are written take memory.
const DESCRIPTORS: usize = 1 << 20;

/// By descriptor, which file it was when it was withheld. Nothing clears an entry: the child passes
/// over a number that has since been given to another file.
static FILES: [AtomicU64; DESCRIPTORS] = [const { AtomicU64::new(0) }; DESCRIPTORS];
static END: AtomicUsize = AtomicUsize::new(0);

/// Has forked children find `/dev/null` in place of this socket or memfd.
pub fn withhold<F: AsFd>(file: F) -> F {
    static HOOK: Once = Once::new();
    // SAFETY: the handler makes only calls that are safe in a forked child.
    HOOK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(drop_withheld)) });
    let number = file.as_fd().as_raw_fd() as usize;
    if let Some(entry) = FILES.get(number) {
        entry.store(identity(file.as_fd()), Relaxed);
        END.fetch_max(number + 1, Relaxed);
    }
    file
}

fn identity(file: BorrowedFd<'_>) -> u64 {
    rustix::fs::fstat(file).map_or(0, |status| status.st_ino ^ status.st_dev.rotate_right(24))
}

/// The numbers stay taken, since the child's copies of their owners may yet close them.
extern "C" fn drop_withheld() {
    use rustix::fs::{Mode, OFlags, open};
    let Ok(null) = open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()) else {
        return;
    };
    for (number, entry) in (0..).zip(&FILES[..END.load(Relaxed)]) {
        let withheld = entry.load(Relaxed);
        // SAFETY: the child has one thread, so nothing opens the number meanwhile. If it is closed,
        // `fstat` fails.
        unsafe {
            if withheld != 0 && withheld == identity(BorrowedFd::borrow_raw(number)) {
                libc::dup3(null.as_raw_fd(), number, libc::O_CLOEXEC);
            }
        }
    }
}
