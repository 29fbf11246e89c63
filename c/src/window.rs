//! The owner's side of a window.

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use farwin::Result;
use farwin::raw::named::{self, MAX_NOTIFICATION, PublishOptions, Published, Region};

use crate::arguments::{self, Out, Text, given, make};
use crate::event::Event;
use crate::remote::{Format, Remote};
use crate::status::{OK, PENDING, Status, c_string, call};

/// `farwin_window`.
struct Window {
    raw: Published,
    ticket: CString,
    /// One for all polls, since a window keeps every waker until a notification comes.
    event: Arc<Event>,
}

/// `farwin_publish_options`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Options<'a> {
    read_only: bool,
    format: Format<'a>,
    listen: Text<'a>,
    coordinator: Text<'a>,
    token: Text<'a>,
}

/// `farwin_notification`.
#[repr(C)]
struct Notification {
    guest: u64,
    size: usize,
    data: [u8; MAX_NOTIFICATION],
}

#[unsafe(no_mangle)]
extern "C" fn farwin_publish(
    name: Text<'_>,
    region: Option<&Region>,
    options: Option<&Options<'_>>,
    out: Out<'_, Window>,
) -> Status {
    make(out, || {
        let (region, asked) = (given(region, "the region")?, options.copied().unwrap_or_default());
        let mut options = PublishOptions::default();
        options.read_only = asked.read_only || !region.is_writable();
        options.format = asked.format.get()?;
        options.listen = asked.listen.get("the address to listen on")?;
        options.coordinator = asked.coordinator.get("the coordinator")?;
        options.token = asked.token.get("the token")?;
        let raw = Published::new(&name.require("the name")?, region, &options)?;
        Ok(Window { ticket: c_string(raw.ticket()), raw, event: Arc::default() })
    })
}

#[unsafe(no_mangle)]
extern "C" fn farwin_window_ticket(window: Option<&Window>) -> *const c_char {
    window.map_or(ptr::null(), |window| window.ticket.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn farwin_window_open(window: Option<&Window>, out: Out<'_, Remote>) -> Status {
    make(out, || given(window, "the window")?.raw.open().map(Remote::new))
}

#[unsafe(no_mangle)]
extern "C" fn farwin_window_close(_: Option<Box<Window>>) {}

#[unsafe(no_mangle)]
extern "C" fn farwin_next_notification(
    window: Option<&Window>,
    timeout: f64,
    out: Option<&mut MaybeUninit<Notification>>,
) -> Status {
    take(window, out, |window| window.raw.next_notification(arguments::timeout(timeout)?))
}

#[unsafe(no_mangle)]
extern "C" fn farwin_poll_notification(
    window: Option<&Window>,
    eventfd: c_int,
    out: Option<&mut MaybeUninit<Notification>>,
) -> Status {
    take(window, out, |window| {
        window.event.clone().poll(eventfd, |it| window.raw.poll_notification(it))?.transpose()
    })
}

fn take(
    window: Option<&Window>,
    out: Option<&mut MaybeUninit<Notification>>,
    next: impl FnOnce(&Window) -> Result<Option<named::Notification>>,
) -> Status {
    call(|| {
        let (window, out) = (given(window, "the window")?, given(out, "the notification")?);
        let Some(named::Notification { guest, data, .. }) = next(window)? else {
            return Ok(PENDING);
        };
        let out = out.write(Notification { guest, size: data.len(), data: [0; _] });
        out.data[..data.len()].copy_from_slice(&data);
        Ok(OK)
    })
}
