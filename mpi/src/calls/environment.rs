//! The start and end of the job, and facts about the library and the machine.

use std::cell::Cell;

use farwin::raw::Hints;
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::abi::*;
use crate::arguments::TextOut;
use crate::error::Result;
use crate::job;
use crate::objects::attribute::Holder;

pub fn init() -> Result {
    job::start(MPI_THREAD_SINGLE)
}

/// Every level is as fast and as safe as any other, so the program gets the one that it asks for.
pub fn init_thread(required: i32, provided: &Cell<i32>) -> Result {
    let mut levels = [MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED].into_iter();
    let level = levels.find(|&level| level >= required).unwrap_or(MPI_THREAD_MULTIPLE);
    job::start(level).map(|()| provided.set(level))
}

pub fn initialized(flag: &Cell<i32>) -> Result {
    flag.set((job::is_running() || job::has_finished()).into());
    Ok(())
}

pub fn finalize() -> Result {
    MPI_COMM_SELF.object()?.clear()?;
    MPI_COMM_WORLD.object()?.clear()?;
    job::get()?.finish();
    Ok(())
}

pub fn finalized(flag: &Cell<i32>) -> Result {
    flag.set(job::has_finished().into());
    Ok(())
}

/// The whole job ends, whichever communicator is named.
pub fn abort(_: CommHandle, code: i32) -> Result {
    job::abort(&format!("MPI_Abort: the program gave the error code {code}"), code)
}

pub fn query_thread(provided: &Cell<i32>) -> Result {
    job::get().map(|job| provided.set(job.thread_level))
}

pub fn is_thread_main(flag: &Cell<i32>) -> Result {
    job::get().map(|job| flag.set(job.is_main_thread().into()))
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

pub fn abi_get_version(major: &Cell<i32>, minor: &Cell<i32>) -> Result {
    major.set(MPI_ABI_VERSION);
    minor.set(MPI_ABI_SUBVERSION);
    Ok(())
}

pub fn abi_get_info(info: &Cell<InfoHandle>) -> Result {
    let sizes = Hints::new()
        .with("mpi_aint_size", size_of::<isize>())
        .with("mpi_count_size", size_of::<i64>())
        .with("mpi_offset_size", size_of::<i64>());
    InfoHandle::from_hints(&sizes).map(|handle| info.set(handle))
}

/// It is there for profiling libraries to replace.
pub fn pcontrol(_level: i32) -> Result {
    Ok(())
}
