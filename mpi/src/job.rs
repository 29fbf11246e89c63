//! This process's part in the job: its start, its end, and what exists between them.

use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use farwin::raw::{self, Communicator, Joined};
use parking_lot::Mutex;

use crate::abi::*;
use crate::error::{Error, Result};

/// Where `MPI_Init` and `MPI_Finalize` have left the process.
#[derive(Clone, Copy)]
pub enum World {
    Unstarted,
    Running { thread_level: i32, main_thread: libc::pthread_t },
    Finished,
}

/// Who uses the job. A process can join it only once.
struct Users {
    world: World,
    sessions: usize,
    /// Another session may then follow, so the job is left only as the process exits.
    has_had_session: bool,
    has_left: bool,
}

static USERS: Mutex<Users> = Mutex::new(Users {
    world: World::Unstarted,
    sessions: 0,
    has_had_session: false,
    has_left: false,
});
/// Held while the job is joined, which takes long.
static JOINING: Mutex<()> = Mutex::new(());
/// Whether it has any user.
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static JOB: OnceLock<Job> = OnceLock::new();

pub struct Job {
    pub raw: raw::Job,
    pub size: i32,
    /// The highest thread level that it can give.
    most_threads: i32,
    process: u32,
}

/// Takes the communicators of all ranks and of this one, before any call can need them.
type Predefine = fn(Communicator, Communicator);

impl Users {
    fn publish(&self) {
        let is_used = self.sessions > 0 || matches!(self.world, World::Running { .. });
        IS_RUNNING.store(is_used && !self.has_left, Release);
    }
}

/// The caller holds `JOINING`.
fn join(is_serial: bool, predefine: Predefine) -> Result<&'static Job> {
    ensure!(!USERS.lock().has_left, MPI_ERR_OTHER, "called after MPI_Finalize");
    if let Some(job) = JOB.get() {
        return Ok(job);
    }
    let Joined { job: raw, world, alone } = raw::Job::join()?;
    if is_serial {
        raw.promise_serial_calls();
    }
    let size = world.team().group().size() as i32;
    predefine(world, alone);
    Ok(JOB.get_or_init(|| Job {
        size,
        most_threads: if is_serial { MPI_THREAD_SERIALIZED } else { MPI_THREAD_MULTIPLE },
        process: std::process::id(),
        raw,
    }))
}

pub fn start_world(thread_level: i32, predefine: Predefine) -> Result {
    let _joining = JOINING.lock();
    match world() {
        World::Unstarted => join(thread_level != MPI_THREAD_MULTIPLE, predefine)?,
        World::Running { .. } => return Err(error!(MPI_ERR_OTHER, "MPI is initialised already")),
        World::Finished => return Err(not_running()),
    };
    let mut users = USERS.lock();
    users.world = World::Running { thread_level, main_thread: this_thread() };
    users.publish();
    Ok(())
}

/// Blocks until every rank has finished or is gone, unless the process has had a session.
pub fn finish_world() -> Result {
    let leaves = !USERS.lock().has_had_session;
    if leaves {
        get()?.raw.finish()
    } else {
        get()?.raw.await_dropped()
    }
    let mut users = USERS.lock();
    (users.world, users.has_left) = (World::Finished, leaves);
    users.publish();
    Ok(())
}

/// Gives the thread level that the session has.
pub fn start_session(thread_level: i32, predefine: Predefine) -> Result<i32> {
    let _joining = JOINING.lock();
    let (job, mut users) = (join(false, predefine)?, USERS.lock());
    if !std::mem::replace(&mut users.has_had_session, true) {
        // SAFETY: the handler is a function of this library, whose unloading would run it first.
        unsafe { libc::atexit(leave_at_exit) };
    }
    users.sessions += 1;
    users.publish();
    Ok(thread_level.min(job.most_threads))
}

pub fn finish_session() {
    let mut users = USERS.lock();
    users.sessions -= 1;
    users.publish();
}

extern "C" fn leave_at_exit() {
    let Some(job) = JOB.get().filter(|job| job.process == std::process::id()) else { return };
    if !is_running() && !std::mem::replace(&mut USERS.lock().has_left, true) {
        job.raw.finish();
    }
}

pub fn world() -> World {
    USERS.lock().world
}

#[inline]
pub fn get() -> Result<&'static Job> {
    JOB.get().ok_or_else(not_running)
}

#[inline(always)]
pub fn is_running() -> bool {
    IS_RUNNING.load(Acquire)
}

#[cold]
pub fn not_running() -> Error {
    let when =
        if matches!(world(), World::Finished) { "after MPI_Finalize" } else { "before MPI_Init" };
    error!(MPI_ERR_OTHER, "called {when}")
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
    let mut users = USERS.lock();
    (users.world, users.has_left) = (World::Finished, true);
    users.publish();
    drop(users);
    // SAFETY: no other thread of this library gets this far.
    unsafe { libc::exit(status) }
}

/// Unlike Rust's thread handle, this is there in exit handlers too.
pub fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}
