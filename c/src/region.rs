//! Memory of this process.

use std::ptr;

use farwin::raw::Span;
use farwin::raw::named::Region;

use crate::arguments::{Out, make};
use crate::status::{Status, wrong};

/// # Safety
///
/// The memory stays until the region and its prepared lists are freed, its windows are closed and its
/// transfers have ended.
unsafe fn register(memory: Span, is_writable: bool, region: Out<'_, Region>) -> Status {
    make(region, || {
        let Span { start, len } = memory;
        if (start.is_null() && len > 0) || len > isize::MAX as usize {
            return Err(wrong(format!("there cannot be {} bytes at {start:?}", len.cast_signed())));
        }
        // SAFETY: the caller's promise.
        unsafe { Region::new(memory, is_writable, Box::new(())) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farwin_register(start: *mut u8, len: usize, out: Out<'_, Region>) -> Status {
    // SAFETY: the header asks for that.
    unsafe { register(Span { start, len }, true, out) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farwin_register_read_only(
    start: *mut u8,
    len: usize,
    out: Out<'_, Region>,
) -> Status {
    // SAFETY: the header asks for that.
    unsafe { register(Span { start, len }, false, out) }
}

#[unsafe(no_mangle)]
extern "C" fn farwin_empty(size: usize, out: Out<'_, Region>) -> Status {
    make(out, || Region::empty(size))
}

#[unsafe(no_mangle)]
extern "C" fn farwin_region_address(region: Option<&Region>) -> *mut u8 {
    region.map_or(ptr::null_mut(), |region| region.span().start)
}

#[unsafe(no_mangle)]
extern "C" fn farwin_region_size(region: Option<&Region>) -> usize {
    region.map_or(0, |region| region.span().len)
}

#[unsafe(no_mangle)]
extern "C" fn farwin_region_free(_: Option<Box<Region>>) {}
