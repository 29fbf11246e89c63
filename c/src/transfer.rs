//! An access under way.

use std::ffi::c_int;
use std::pin::Pin;
use std::ptr;
use std::sync::Once;
use std::time::Duration;

use farwin::raw::named::{self, TransferOptions};
use farwin::{Error, ErrorClass, Result};

use crate::arguments::{self, Out, array, given, make, optional_timeout};
use crate::event;
use crate::status::{OK, PENDING, Status, call};

/// `farwin_transfer`.
pub struct Transfer {
    raw: named::Transfer,
    /// Null, or where the program wants what is fetched.
    previous: *mut u8,
    delivery: Once,
}

/// `farwin_transfer_options`. Its `notify` is null, or has `notify_size` bytes.
#[repr(C)]
pub struct Options {
    timeout: f64,
    notify: *const u8,
    notify_size: usize,
}

impl Options {
    pub fn get(options: Option<&Self>) -> Result<TransferOptions<'_>> {
        let Some(&Self { timeout, notify, notify_size }) = options else {
            return Ok(TransferOptions::default());
        };
        // SAFETY: the type's invariant.
        let data = unsafe { array(notify, notify_size, "the notification") }?;
        let notify = (!notify.is_null()).then_some(data);
        Ok(TransferOptions { timeout: optional_timeout(timeout)?, notify })
    }
}

/// Runs a call that starts a transfer. With no place for the handle, it waits.
pub fn start(out: Out<'_, Transfer>, post: impl FnOnce() -> Result<Transfer>) -> Status {
    match out {
        Some(_) => make(out, post),
        None => call(|| post().and_then(|it| it.report(Some(it.raw.wait())))),
    }
}

/// Gives `None` if the transfer has not ended in time.
pub fn wait(transfer: &named::Transfer, timeout: Option<Duration>) -> Option<Result<()>> {
    match timeout {
        None => Some(transfer.wait()),
        Some(Duration::ZERO) => transfer.test(),
        Some(timeout) => transfer.wait_timeout(timeout),
    }
}

impl Transfer {
    pub fn new(raw: named::Transfer) -> Self {
        Self { raw, previous: ptr::null_mut(), delivery: Once::new() }
    }

    /// # Safety
    ///
    /// `previous` is null, or has room for what is fetched until a call has said that it has ended.
    pub unsafe fn fetching(raw: named::Transfer, previous: *mut u8) -> Self {
        Self { raw, previous, delivery: Once::new() }
    }

    fn report(&self, outcome: Option<Result<()>>) -> Result<Status> {
        let Some(()) = outcome.transpose()? else { return Ok(PENDING) };
        if let Some(fetched) = self.raw.fetched().filter(|_| !self.previous.is_null()) {
            // SAFETY: the promise to `fetching`, since this is the first call to say so.
            let deliver = || unsafe { self.previous.copy_from(fetched.as_ptr(), fetched.len()) };
            self.delivery.call_once(deliver);
        }
        Ok(OK)
    }
}

fn ask(
    transfer: Option<&Transfer>,
    outcome: impl FnOnce(&named::Transfer) -> Result<Option<Result<()>>>,
) -> Status {
    call(|| given(transfer, "the transfer").and_then(|it| it.report(outcome(&it.raw)?)))
}

#[unsafe(no_mangle)]
extern "C" fn farwin_test(transfer: Option<&Transfer>, timeout: f64) -> Status {
    ask(transfer, |raw| Ok(wait(raw, arguments::timeout(timeout)?)))
}

#[unsafe(no_mangle)]
extern "C" fn farwin_wait(transfer: Option<&Transfer>, timeout: f64) -> Status {
    let as_late = |error: Error| match error.class() {
        ErrorClass::Cancelled => {
            Error::new(ErrorClass::Timeout, format!("the transfer took more than {timeout} s"))
        }
        _ => error,
    };
    ask(transfer, |raw| {
        Ok(wait(raw, arguments::timeout(timeout)?).or_else(|| Some(raw.cancel().map_err(as_late))))
    })
}

#[unsafe(no_mangle)]
extern "C" fn farwin_poll(transfer: Option<&Transfer>, eventfd: c_int) -> Status {
    ask(transfer, |mut raw| event::poll(eventfd, |it| Pin::new(&mut raw).poll(it)))
}

#[unsafe(no_mangle)]
extern "C" fn farwin_cancel(transfer: Option<&Transfer>) -> Status {
    ask(transfer, |raw| Ok(Some(raw.cancel())))
}

#[unsafe(no_mangle)]
extern "C" fn farwin_transfer_free(transfer: Option<Box<Transfer>>) {
    // Nothing keeps a C program's buffers for a transfer that goes on.
    let _ = transfer.map(|transfer| transfer.raw.cancel());
}
