//! What several scenarios need.

use std::fmt::Debug;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::Duration;

use farwin::bytemuck::Pod;
use farwin::{ErrorClass, Hints, Job, Result, Window};
use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::harness::{DEATH, is_emulated};

pub const NO_HINTS: &Hints = &Hints::new();

/// A window of `len` zeros on each kind of memory that is reached in its own way.
pub fn windows<T: Pod>(job: &Job, len: usize) -> Result<[Window<T>; 3]> {
    Ok([
        Window::allocate(job.world(), len)?,
        Window::create(job.world(), vec![T::zeroed(); len], NO_HINTS)?,
        Window::create(job.world(), job.alloc_mem(len, NO_HINTS)?, NO_HINTS)?,
    ])
}

/// The ranks before and after this one, in a ring.
pub fn neighbours(job: &Job) -> (usize, usize) {
    ((job.rank() + job.size() - 1) % job.size(), (job.rank() + 1) % job.size())
}

/// Bytes that differ with the seed, and do not repeat at any power of two.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..251).map(|index| (index + seed * 7) as u8).collect();
    bytes = bytes.repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

/// The window with MPI's own calls, for sequences that the scopes of the safe API cannot spell.
pub fn calls<T: Pod>(window: &Window<T>) -> &farwin::raw::Window {
    // SAFETY: no scenario ends the epoch of a closure through it.
    unsafe { window.as_raw() }
}

/// Gives the error's message.
#[track_caller]
pub fn expect_class<T: Debug>(outcome: Result<T>, class: ErrorClass) -> String {
    let error = outcome.unwrap_err();
    assert_eq!(error.class(), class, "{error}");
    error.to_string()
}

/// A file that all ranks of the job can see, for talk that does not go through farwin.
pub fn side_channel(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("CONFORMANCE_FOLDER").unwrap()).join(name)
}

/// The harness ends a rank that waits for ever.
pub fn wait_until(mut is_so: impl FnMut() -> bool) {
    while !is_so() {
        thread::sleep(Duration::from_micros(200));
    }
}

/// Meets the others outside farwin, once in a scenario. A collective would not do before a death,
/// since that may still fail it on the slower ranks.
pub fn meet_outside(job: &Job) {
    let mark = |rank: usize| side_channel(&format!("{rank} is here"));
    fs::write(mark(job.rank()), "").unwrap();
    wait_until(|| (0..job.size()).all(|rank| mark(rank).exists()));
}

/// The seeds that `variable` asks for, as `FIRST..END`.
pub fn seeds(variable: &str, default: Range<u64>) -> Range<u64> {
    let Ok(asked) = std::env::var(variable) else { return default };
    let (first, end) = asked.split_once("..").expect("seeds are given as FIRST..END");
    first.trim().parse().unwrap()..end.trim().parse().unwrap()
}

/// A figure in KiB from this process's status file. From then on it gets no huge pages: the kernel makes
/// them when it likes, and each would add 2 MiB to a later figure.
pub fn status_kib(field: &str) -> usize {
    rustix::thread::disable_transparent_huge_pages(true).unwrap();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
}

pub fn is_stopped(process: Pid) -> bool {
    let mut threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    threads.all(|thread| {
        fs::read_to_string(thread.unwrap().path().join("status")).unwrap().contains("T (stopped)")
    })
}

/// The call must have failed, within a second of the death of `rank`, with a message that names it.
#[track_caller]
pub fn expect_loss<T: Debug>(outcome: Result<T>, rank: usize) {
    assert_eq!(outcome.as_ref().unwrap_err().rank(), Some(rank), "{outcome:?}");
    let message = expect_class(outcome, ErrorClass::ProcAborted);
    assert!(message.contains(&format!("rank {rank} ")), "{message}");
    let delay = fs::metadata(side_channel(DEATH)).unwrap().modified().unwrap().elapsed().unwrap();
    assert!(delay.as_secs() < if is_emulated() { 10 } else { 1 }, "{message}: after {delay:?}");
}

/// The survivors form a group, and use a new window.
pub fn go_on_without(job: &Job, lost: usize) -> Result<()> {
    let survivors = job.world().survivors()?;
    let window = Window::<usize>::allocate(&survivors, survivors.size())?;
    let mine = [job.rank()];
    window.fence(|epoch| {
        (0..survivors.size()).try_for_each(|to| epoch.put(to, survivors.rank(), &mine))
    })?;
    assert_eq!(
        window.local().to_vec(),
        Vec::from_iter((0..job.size()).filter(|&rank| rank != lost))
    );
    Ok(window.free()?)
}

/// The least that an executor can be: it sleeps until its one future is woken.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread, AtomicBool);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.1.store(true, SeqCst);
            self.0.unpark();
        }
    }

    let (mut future, unpark) = (pin!(future), Arc::new(Unpark(thread::current(), false.into())));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&unpark.clone().into())) {
            Poll::Ready(value) => return value,
            Poll::Pending => {
                while !unpark.1.swap(false, SeqCst) {
                    thread::park();
                }
            }
        }
    }
}

/// Stops `rank` once all have come here, and gives its process. It returns there once that is continued.
pub fn stop_rank(job: &Job, rank: usize) -> Result<Pid> {
    let pids = job.world().all_gather(&[getpid().as_raw_nonzero().get()])?;
    let stopped = Pid::from_raw(pids[rank]).unwrap();
    meet_outside(job);
    match job.rank() == rank {
        true => kill_process(stopped, Signal::STOP).unwrap(),
        false => wait_until(|| is_stopped(stopped)),
    }
    Ok(stopped)
}
