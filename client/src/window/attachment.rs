//! The memory of a dynamic window.

use std::fmt;

use bytemuck::Pod;
use farwin_core::window::{Segment as UntypedSegment, Window as Untyped};
use farwin_engine::Result;

use super::{Segment, Window};
use crate::memory::Memory;

/// Memory that other ranks can reach through a dynamic window. Dropping this detaches and frees it.
pub struct Attachment<'a, T: Pod> {
    // Declared first, so that the memory is detached before it is freed.
    attached: Attached<'a>,
    memory: Memory<T>,
}

struct Attached<'a> {
    window: &'a Untyped,
    /// Empty memory is not attached, since it has no address of its own.
    address: Option<usize>,
}

impl<T: Pod> Window<T> {
    /// Lets other ranks reach `memory` through this [dynamic](Self::dynamic) window. It is not
    /// collective: tell them the [`address`](Attachment::address) in any way.
    ///
    /// Only the target knows what is attached, so an access outside it fails when it completes.
    pub fn attach(&self, memory: impl Into<Memory<T>>) -> Result<Attachment<'_, T>> {
        let (window, memory) = (&self.untyped, memory.into());
        let span = memory.span();
        let address = (span.len > 0).then(|| span.start.addr());
        if address.is_some() {
            // SAFETY: the attachment owns the memory, and detaches it before it lets go of it.
            unsafe { window.attach(span) }?;
        }
        Ok(Attachment { attached: Attached { window, address }, memory })
    }
}

impl<T: Pod> Attachment<'_, T> {
    /// The offset of the first element in the window. Each further one adds `size_of::<T>()`.
    pub fn address(&self) -> usize {
        self.memory.span().start.addr()
    }

    /// The memory.
    pub fn segment(&self) -> Segment<'_, T> {
        // SAFETY: this owns the memory, and gives no safe reference to it.
        unsafe { Segment::new(UntypedSegment { memory: self.memory.span(), disp_unit: 1 }) }
    }

    /// Gives the memory back. No access touches it after this.
    pub fn detach(self) -> Memory<T> {
        drop(self.attached);
        self.memory
    }
}

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        // It fails only if the window is no longer served at all.
        let _ = self.address.map(|address| self.window.detach(address));
    }
}

impl<T: Pod> fmt::Debug for Attachment<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Attachment").field(&self.segment()).finish()
    }
}
