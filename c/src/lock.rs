//! A window's lock.

use std::ffi::c_int;

use farwin::raw::named::{self, Lock, Locking};
use farwin::{Error, ErrorClass, LockKind, Result};

use crate::arguments::{self, Out, choose, given, make};
use crate::event::poll_for_handle;
use crate::remote::Remote;
use crate::status::{OK, Status, call};
use crate::transfer::wait;

type Ask = fn(&named::Remote) -> Result<Locking>;

/// `farwin_lock_mode`, in order.
const MODES: [Ask; 3] = [
    |remote| remote.lock(LockKind::Exclusive),
    |remote| remote.lock(LockKind::Shared),
    named::Remote::lock_to_mend,
];

fn ask(remote: Option<&Remote>, mode: c_int) -> Result<Locking> {
    choose(&MODES, mode, "farwin_lock_mode")?(&given(remote, "the remote")?.raw)
}

#[unsafe(no_mangle)]
extern "C" fn farwin_lock_acquire(
    remote: Option<&Remote>,
    mode: c_int,
    timeout: f64,
    out: Out<'_, Lock>,
) -> Status {
    make(out, || {
        let (limit, locking) = (arguments::timeout(timeout)?, ask(remote, mode)?);
        match limit {
            None => locking.wait(),
            Some(limit) => locking.wait_at_most(limit),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn farwin_start_locking(
    remote: Option<&Remote>,
    mode: c_int,
    out: Out<'_, Locking>,
) -> Status {
    make(out, || ask(remote, mode))
}

#[unsafe(no_mangle)]
extern "C" fn farwin_poll_locking(
    locking: Option<&mut Locking>,
    eventfd: c_int,
    out: Out<'_, Lock>,
) -> Status {
    poll_for_handle(given(locking, "the locking"), eventfd, out, |lock| lock)
}

#[unsafe(no_mangle)]
extern "C" fn farwin_locking_free(_: Option<Box<Locking>>) {}

#[unsafe(no_mangle)]
extern "C" fn farwin_lock_release(lock: Option<Box<Lock>>, timeout: f64) -> Status {
    call(|| {
        let Some(release) = lock.map(|lock| lock.unlock()) else { return Ok(OK) };
        let late = || {
            Error::new(ErrorClass::Timeout, format!("the lock was not released within {timeout} s"))
        };
        wait(&release, arguments::timeout(timeout)?).ok_or_else(late)??;
        Ok(OK)
    })
}
