//! Opening a window, and what it is.

use std::ffi::{CString, c_int};
use std::mem::MaybeUninit;

use farwin::Result;
use farwin::raw::named::{self, OpenOptions, Opening};

use crate::arguments::{Out, Text, array, given, make, optional_timeout};
use crate::event::poll_for_handle;
use crate::status::{OK, Status, c_string, call};

/// `farwin_remote`, with the strings that its descriptions point to.
pub struct Remote {
    pub raw: named::Remote,
    name: CString,
    dtype: CString,
    transport: CString,
    reach: CString,
}

impl Remote {
    pub fn new(raw: named::Remote) -> Self {
        Self {
            name: c_string(raw.name()),
            dtype: c_string(raw.format().map_or("", |format| &format.dtype)),
            transport: c_string(&raw.transport().to_string()),
            reach: c_string(&raw.reach().to_string()),
            raw,
        }
    }
}

/// `farwin_format`. Its `shape` is null, or has an extent for each of the `dimensions`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Format<'a> {
    dtype: Text<'a>,
    item_size: usize,
    dimensions: usize,
    shape: *const usize,
}

impl Format<'_> {
    pub fn get(self) -> Result<Option<named::Format>> {
        let Some(dtype) = self.dtype.get("the dtype")? else { return Ok(None) };
        // SAFETY: the type's invariant.
        let shape = unsafe { array(self.shape, self.dimensions, "the shape") }?.to_vec();
        Ok(Some(named::Format { dtype, item_size: self.item_size, shape }))
    }
}

/// `farwin_open_options`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Options<'a> {
    coordinator: Text<'a>,
    token: Text<'a>,
    timeout: f64,
}

impl Options<'_> {
    fn get(asked: Option<&Self>) -> Result<OpenOptions> {
        let (asked, mut options) = (asked.copied().unwrap_or_default(), OpenOptions::default());
        options.coordinator = asked.coordinator.get("the coordinator")?;
        options.token = asked.token.get("the token")?;
        options.timeout = optional_timeout(asked.timeout)?;
        Ok(options)
    }
}

/// `farwin_description`.
#[repr(C)]
struct Description<'a> {
    name: Text<'a>,
    generation: u64,
    size: usize,
    read_only: bool,
    stale: bool,
    format: Format<'a>,
    transport: Text<'a>,
    reach: Text<'a>,
}

#[unsafe(no_mangle)]
extern "C" fn farwin_open(
    ticket_or_name: Text<'_>,
    options: Option<&Options<'_>>,
    out: Out<'_, Remote>,
) -> Status {
    make(out, || {
        let wanted = ticket_or_name.require("the ticket or name")?;
        named::Remote::open(&wanted, &Options::get(options)?).map(Remote::new)
    })
}

#[unsafe(no_mangle)]
extern "C" fn farwin_start_opening(
    ticket_or_name: Text<'_>,
    options: Option<&Options<'_>>,
    out: Out<'_, Opening>,
) -> Status {
    make(out, || {
        let wanted = ticket_or_name.require("the ticket or name")?;
        Ok(named::Remote::start_opening(&wanted, &Options::get(options)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn farwin_poll_opening(
    opening: Option<&mut Opening>,
    eventfd: c_int,
    out: Out<'_, Remote>,
) -> Status {
    poll_for_handle(given(opening, "the opening"), eventfd, out, Remote::new)
}

#[unsafe(no_mangle)]
extern "C" fn farwin_opening_free(_: Option<Box<Opening>>) {}

#[unsafe(no_mangle)]
extern "C" fn farwin_describe<'a>(
    remote: Option<&'a Remote>,
    out: Option<&mut MaybeUninit<Description<'a>>>,
) -> Status {
    call(|| {
        let Remote { raw, name, dtype, transport, reach } = given(remote, "the remote")?;
        let format = raw.format().map(|format| Format {
            dtype: Text::of(dtype),
            item_size: format.item_size,
            dimensions: format.shape.len(),
            shape: format.shape.as_ptr(),
        });
        given(out, "the description")?.write(Description {
            name: Text::of(name),
            generation: raw.generation(),
            size: raw.len(),
            read_only: !raw.is_writable(),
            stale: raw.is_stale(),
            format: format.unwrap_or_default(),
            transport: Text::of(transport),
            reach: Text::of(reach),
        });
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
extern "C" fn farwin_remote_close(_: Option<Box<Remote>>) {}
