//! This process's part in the job: its start, its end, and what exists between them.

use std::io::Write;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, OnceLock};

use farwin::raw::{self, Joined};

use crate::abi::*;
use crate::error::{Error, Result};
use crate::objects::comm::Comm;
use crate::objects::errhandler::Handler;

#[derive(Clone, Copy)]
#[repr(u8)]
enum Phase {
    Unstarted,
    Starting,
    Running,
    Finished,
}

static PHASE: AtomicU8 = AtomicU8::new(Phase::Unstarted as u8);
static JOB: OnceLock<Job> = OnceLock::new();

pub struct Job {
    pub raw: raw::Job,
    pub world: Arc<Comm>,
    pub alone: Arc<Comm>,
    /// Whether the program has given `MPI_COMM_SELF` an error handler.
    pub alone_has_handler: AtomicBool,
    pub size: i32,
    pub thread_level: i32,
    main_thread: libc::pthread_t,
}

impl Job {
    pub fn is_main_thread(&self) -> bool {
        self.main_thread == this_thread()
    }

    /// Blocks until every rank has finished or is gone.
    pub fn finish(&self) {
        self.raw.finish();
        PHASE.store(Phase::Finished as u8, Release);
    }
}

pub fn start(thread_level: i32) -> Result {
    if PHASE
        .compare_exchange(Phase::Unstarted as u8, Phase::Starting as u8, Acquire, Acquire)
        .is_err()
    {
        ensure!(has_finished(), MPI_ERR_OTHER, "MPI is initialised already");
        return Err(not_running());
    }
    let Joined { job: raw, world, alone } = raw::Job::join()?;
    if thread_level != MPI_THREAD_MULTIPLE {
        raw.promise_serial_calls();
    }
    let comm = |core| Arc::new(Comm::new(core, Handler::Fatal));
    JOB.get_or_init(|| Job {
        size: world.team().group().size() as i32,
        world: comm(world),
        alone: comm(alone),
        alone_has_handler: AtomicBool::new(false),
        thread_level,
        main_thread: this_thread(),
        raw,
    });
    PHASE.store(Phase::Running as u8, Release);
    Ok(())
}

#[inline]
pub fn get() -> Result<&'static Job> {
    JOB.get().ok_or_else(not_running)
}

#[inline(always)]
pub fn is_running() -> bool {
    PHASE.load(Acquire) == Phase::Running as u8
}

pub fn has_finished() -> bool {
    PHASE.load(Acquire) == Phase::Finished as u8
}

#[cold]
pub fn not_running() -> Error {
    let when = if has_finished() { "after MPI_Finalize" } else { "before MPI_Init" };
    error!(MPI_ERR_OTHER, "called {when}")
}

/// The handler of an error that has no valid handle, and the communicator that it belongs to.
pub fn fallback_handler() -> (usize, Handler) {
    match JOB.get().filter(|_| is_running()) {
        Some(job) if job.alone_has_handler.load(Relaxed) => {
            (MPI_COMM_SELF.0, job.alone.handler.lock().clone())
        }
        Some(job) => (MPI_COMM_WORLD.0, job.world.handler.lock().clone()),
        None => (MPI_COMM_NULL.0, Handler::Fatal),
    }
}

/// Ends the process of every rank, with a status that is never 0.
pub fn abort(why: &str, code: i32) -> ! {
    static FIRST: OnceLock<(libc::pthread_t, i32)> = OnceLock::new();
    let mut is_first = false;
    let &(thread, status) = FIRST.get_or_init(|| {
        is_first = true;
        (this_thread(), if code as u8 == 0 { 1 } else { code })
    });
    while thread != this_thread() {
        std::thread::park();
    }
    // SAFETY: a null stream means all of C's streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    if !is_first {
        // SAFETY: an exit handler has called MPI, so only the exit itself is left to do.
        unsafe { libc::_exit(status) };
    }
    let rank = JOB.get().map(|job| job.raw.me().0.to_string());
    let rank = rank.or_else(|| std::env::var("FARWIN_RANK").ok());
    let rank = rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    let _ = std::io::stderr().write_all(format!("farwin: {rank}{why}\n").as_bytes());
    if let Some(job) = JOB.get().filter(|_| is_running()) {
        if code == MPI_ERR_PROC_ABORTED {
            job.raw.report_losses();
        }
        job.raw.abort(status as u8);
    }
    // Exit handlers must run, since Fortran's output is flushed by one. None may wait for a peer.
    PHASE.store(Phase::Finished as u8, Release);
    // SAFETY: no other thread of this library gets this far.
    unsafe { libc::exit(status) }
}

/// Unlike Rust's thread handle, this is there in exit handlers too.
fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}
