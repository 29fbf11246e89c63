//! Wakes a program's event loop.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use farwin::Result;

use crate::arguments::{Out, given};
use crate::status::{OK, PENDING, Status, call, wrong};

/// A copy of the descriptor of the latest poll, since the program may close its own before the wake.
#[derive(Default)]
pub struct Event(Mutex<Option<File>>);

impl Wake for Event {
    fn wake(self: Arc<Self>) {
        let _ = self.file().as_mut().map(|file| file.write(&1_u64.to_ne_bytes()));
    }
}

impl Event {
    /// Gives what `poll` has ready. If that is nothing, `eventfd` is signalled once there may be more.
    pub fn poll<T>(
        self: Arc<Self>,
        eventfd: c_int,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Result<Option<T>> {
        *self.file() = Some(duplicate(eventfd)?);
        Ok(match poll(&mut Context::from_waker(&Waker::from(self))) {
            Poll::Ready(ready) => Some(ready),
            Poll::Pending => None,
        })
    }

    fn file(&self) -> MutexGuard<'_, Option<File>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// [`Event::poll`], for what keeps only its latest waker.
pub fn poll<T>(
    eventfd: c_int,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Result<Option<T>> {
    Arc::<Event>::default().poll(eventfd, poll)
}

fn duplicate(eventfd: c_int) -> Result<File> {
    // SAFETY: the call takes no pointer, and a descriptor that it gives is new.
    let copy = unsafe {
        match libc::fcntl(eventfd, libc::F_DUPFD_CLOEXEC, 0) {
            ..0 => Err(io::Error::last_os_error()),
            copy => Ok(OwnedFd::from_raw_fd(copy)),
        }
    };
    copy.map(File::from).map_err(|cause| wrong(format!("cannot use descriptor {eventfd}: {cause}")))
}

/// Polls a future, and makes a handle of what it gives.
pub fn poll_for_handle<T, H>(
    future: Result<&mut (impl Future<Output = Result<T>> + Unpin)>,
    eventfd: c_int,
    out: Out<'_, H>,
    make: impl FnOnce(T) -> H,
) -> Status {
    call(|| {
        let (handle, future) = (given(out, "the place for the handle")?.write(None), future?);
        let ready = poll(eventfd, |context| Pin::new(future).poll(context))?;
        *handle = ready.transpose()?.map(make).map(Box::new);
        Ok(if handle.is_some() { OK } else { PENDING })
    })
}
