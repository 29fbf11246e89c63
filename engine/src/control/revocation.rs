//! A neighbour writes to a rank's memory by itself. So that the rank can take that memory back, the
//! neighbour says while it is writing, and looks at a flag before each write.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use super::ControlRef;

/// This rank, as the neighbour of one that may take its memory back.
#[derive(Clone, Copy)]
pub struct Revocation {
    pub own: ControlRef,
    pub theirs: ControlRef,
    /// Its position in the window.
    pub rank: usize,
}

/// This rank is writing to a neighbour's memory until this is dropped.
pub struct Writing<'a>(Option<&'a AtomicU32>);

impl Revocation {
    /// Admits a write that this thread makes by itself, and so without waiting for anybody.
    #[inline(always)]
    pub fn start_writing(this: Option<&Self>) -> Option<Writing<'_>> {
        let Some(Self { own, theirs, rank }) = this else { return Some(Writing(None)) };
        let writing = Writing(own.writes_to(*rank).inspect(|it| _ = it.fetch_add(1, SeqCst)));
        (!theirs.is_revoked()).then_some(writing)
    }

    /// Whether what this thread has just read of the memory was still the window's.
    #[inline(always)]
    pub fn was_exposed(this: Option<&Self>) -> bool {
        this.is_none_or(|this| {
            fence(Acquire);
            !this.theirs.is_revoked()
        })
    }
}

impl Drop for Writing<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.inspect(|writes| _ = writes.fetch_sub(1, Release));
    }
}
