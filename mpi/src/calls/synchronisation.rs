//! Epochs and completion. A call on `MPI_PROC_NULL` does nothing.

use std::cell::Cell;

use farwin::raw::{Assertions, LockKind, Window};

use crate::abi::*;
use crate::arguments::{Integer, rank_or_nobody};
use crate::error::Result;

pub fn win_fence(assert: i32, win: WinHandle) -> Result {
    Ok(win.core()?.fence(assertions(assert)?)?)
}

pub fn win_post(group: GroupHandle, assert: i32, win: WinHandle) -> Result {
    Ok(win.core()?.post(&group.get()?, assertions(assert)?)?)
}

pub fn win_start(group: GroupHandle, assert: i32, win: WinHandle) -> Result {
    Ok(win.core()?.start(&group.get()?, assertions(assert)?)?)
}

pub fn win_complete(win: WinHandle) -> Result {
    Ok(win.core()?.complete()?)
}

pub fn win_get_notifications(win: WinHandle, counter: i32, value: &Cell<i64>) -> Result {
    value.set(win.core()?.notifications(counter.natural(MPI_ERR_ARG, "counter")?)? as i64);
    Ok(())
}

pub fn win_wait_notifications(
    win: WinHandle,
    counter: i32,
    count: i64,
    source: i32,
    value: &Cell<i64>,
) -> Result {
    let (counter, count) = (counter.natural(MPI_ERR_ARG, "counter")?, count.count("count")? as u64);
    let source = (source != MPI_ANY_SOURCE).then(|| source.natural(MPI_ERR_RANK, "source"));
    value.set(win.core()?.await_notifications(counter, count, source.transpose()?)? as i64);
    Ok(())
}

pub fn win_wait(win: WinHandle) -> Result {
    Ok(win.core()?.wait()?)
}

pub fn win_test(win: WinHandle, flag: &Cell<i32>) -> Result {
    flag.set(win.core()?.test()?.into());
    Ok(())
}

#[inline(always)]
pub fn win_lock(lock_type: i32, rank: i32, assert: i32, win: WinHandle) -> Result {
    let kind = match lock_type {
        MPI_LOCK_SHARED => LockKind::Shared,
        MPI_LOCK_EXCLUSIVE => LockKind::Exclusive,
        _ => {
            let accepted = "MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE";
            return Err(error!(MPI_ERR_LOCKTYPE, "lock_type is {lock_type}, not {accepted}"));
        }
    };
    let assertions = assertions(assert)?;
    on_rank(win, rank, |window, rank| window.lock(rank, kind, assertions))
}

#[inline(always)]
pub fn win_unlock(rank: i32, win: WinHandle) -> Result {
    on_rank(win, rank, Window::unlock)
}

pub fn win_lock_all(assert: i32, win: WinHandle) -> Result {
    Ok(win.core()?.lock_all(assertions(assert)?)?)
}

pub fn win_unlock_all(win: WinHandle) -> Result {
    Ok(win.core()?.unlock_all()?)
}

#[inline(always)]
pub fn win_flush(rank: i32, win: WinHandle) -> Result {
    on_rank(win, rank, Window::flush)
}

pub fn win_flush_all(win: WinHandle) -> Result {
    Ok(win.core()?.flush_all()?)
}

#[inline(always)]
pub fn win_flush_local(rank: i32, win: WinHandle) -> Result {
    on_rank(win, rank, Window::flush_local)
}

pub fn win_flush_local_all(win: WinHandle) -> Result {
    Ok(win.core()?.flush_local_all()?)
}

pub fn win_sync(win: WinHandle) -> Result {
    win.core().map(Window::sync)
}

#[inline(always)]
fn on_rank(
    win: WinHandle,
    rank: i32,
    call: impl FnOnce(&Window, usize) -> farwin::raw::Result<()>,
) -> Result {
    let window = win.core()?;
    rank_or_nobody(rank, "rank")?.map_or(Ok(()), |rank| Ok(call(window, rank)?))
}

#[inline(always)]
fn assertions(bits: i32) -> Result<Assertions> {
    const MODES: [(i32, Assertions); 5] = [
        (MPI_MODE_NOCHECK, Assertions::NO_CHECK),
        (MPI_MODE_NOSTORE, Assertions::NO_STORE),
        (MPI_MODE_NOPUT, Assertions::NO_PUT),
        (MPI_MODE_NOPRECEDE, Assertions::NO_PRECEDE),
        (MPI_MODE_NOSUCCEED, Assertions::NO_SUCCEED),
    ];
    let unknown = MODES.iter().fold(bits, |rest, (bit, _)| rest & !bit);
    ensure!(
        unknown == 0,
        MPI_ERR_ASSERT,
        "assert has the bits {unknown:#x}, which are no MPI_MODE"
    );
    let given = MODES.into_iter().filter(|(bit, _)| bits & bit != 0);
    Ok(given.fold(Assertions::NONE, |all, (_, one)| all | one))
}
