//! The start and end of the job, and facts about the library and the machine.

use std::cell::Cell;

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::abi::*;
use crate::arguments::TextOut;
use crate::error::Result;
use crate::job::{self, World};
use crate::objects::attribute::Holder;
use crate::objects::comm::predefine;

pub fn init() -> Result {
    job::start_world(MPI_THREAD_SINGLE, predefine)
}

/// Every level is as fast and as safe as any other, so the program gets the one that it asks for.
pub fn init_thread(required: i32, provided: &Cell<i32>) -> Result {
    let level = thread_level(required);
    job::start_world(level, predefine).map(|()| provided.set(level))
}

/// The lowest that is at least `required`.
pub fn thread_level(required: i32) -> i32 {
    let mut levels = [MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED].into_iter();
    levels.find(|&level| level >= required).unwrap_or(MPI_THREAD_MULTIPLE)
}

pub fn initialized(flag: &Cell<i32>) -> Result {
    flag.set((!matches!(job::world(), World::Unstarted)).into());
    Ok(())
}

pub fn finalize() -> Result {
    running()?;
    MPI_COMM_SELF.object()?.clear()?;
    MPI_COMM_WORLD.object()?.clear()?;
    job::finish_world()
}

pub fn finalized(flag: &Cell<i32>) -> Result {
    flag.set(matches!(job::world(), World::Finished).into());
    Ok(())
}

/// The thread level and the main thread. A process that has only sessions has neither.
fn running() -> Result<(i32, libc::pthread_t)> {
    match job::world() {
        World::Running { thread_level, main_thread } => Ok((thread_level, main_thread)),
        World::Unstarted | World::Finished => Err(job::not_running()),
    }
}

/// The whole job ends, whichever communicator is named.
pub fn abort(_: CommHandle, code: i32) -> Result {
    job::abort(&format!("MPI_Abort: the program gave the error code {code}"), code)
}

pub fn query_thread(provided: &Cell<i32>) -> Result {
    running().map(|(level, _)| provided.set(level))
}

pub fn is_thread_main(flag: &Cell<i32>) -> Result {
    running().map(|(_, main)| flag.set((main == job::this_thread()).into()))
}

pub fn wtime() -> f64 {
    seconds(clock_gettime(ClockId::Monotonic))
}

pub fn wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub fn get_processor_name(name: TextOut, len: &Cell<i32>) -> Result {
    len.set(name.write(rustix::system::uname().nodename().to_bytes(), MPI_MAX_PROCESSOR_NAME));
    Ok(())
}

pub fn get_version(version: &Cell<i32>, subversion: &Cell<i32>) -> Result {
    version.set(MPI_VERSION);
    subversion.set(MPI_SUBVERSION);
    Ok(())
}

pub fn get_library_version(text: TextOut, len: &Cell<i32>) -> Result {
    let version = concat!("farwin ", env!("CARGO_PKG_VERSION"));
    len.set(text.write(version, MPI_MAX_LIBRARY_VERSION_STRING));
    Ok(())
}

/// farwin knows of no hardware below the host.
pub fn get_hw_resource_info(info: &Cell<InfoHandle>) -> Result {
    InfoHandle::new(Vec::new()).map(|handle| info.set(handle))
}

/// It is there for profiling libraries to replace.
pub fn pcontrol(_level: i32) -> Result {
    Ok(())
}
