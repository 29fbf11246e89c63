//! A write, a read, an atomic or a flush, with all that it takes to post it again.

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::transport::{Remote, Span};

/// A key of two rails, and a word of data.
const INLINE: usize = 96;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Write,
    Read,
    Atomic,
    Flush,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Unposted,
    Posted {
        lane: u8,
    },
    Done,
    /// An atomic whose lane broke. It can be neither repeated nor confirmed.
    Failed,
}

pub struct Transfer {
    pub verb: Verb,
    pub stage: Stage,
    /// Whether the engine waits to hear of its end.
    pub is_reported: bool,
    /// Whether it is a part of a large one, which any lane may carry.
    pub is_stripe: bool,
    /// How many batches of messages were accepted before it.
    pub follows: u64,
    local: Span,
    offset: u64,
    /// The key, and then the data if the caller has its buffer back.
    kept: SmallVec<[u8; INLINE]>,
    key_len: usize,
}

impl Transfer {
    /// Adds one to `queue`. It is completed there, since it is too large to move for nothing.
    #[inline(always)]
    pub fn add<'a>(
        queue: &'a mut VecDeque<Self>,
        verb: Verb,
        local: Span,
        remote: Remote<'_>,
        follows: u64,
    ) -> &'a mut Self {
        let added = queue.push_back_mut(Self {
            verb,
            stage: Stage::Unposted,
            is_reported: true,
            is_stripe: false,
            follows,
            local,
            offset: remote.offset,
            kept: SmallVec::new(),
            key_len: remote.key.len(),
        });
        added.keep(remote.key);
        added
    }

    /// The caller gets its buffer back, and hears no more.
    ///
    /// # Safety
    ///
    /// The buffer is readable.
    #[inline]
    pub unsafe fn keep_copy(&mut self) {
        // SAFETY: the caller's promise.
        self.keep(unsafe { std::slice::from_raw_parts(self.local.start, self.local.len) });
        self.is_reported = false;
    }

    #[inline(always)]
    fn keep(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.kept.extend_from_slice(bytes);
        }
    }

    /// How many bytes of data it keeps.
    #[inline]
    pub fn copied(&self) -> usize {
        self.kept.len() - self.key_len
    }

    /// The buffer and the place. The buffer is valid until this is dropped, wherever this moves.
    pub fn ends(&mut self) -> (Span, Remote<'_>) {
        if self.copied() > 0 {
            self.kept.reserve_exact((INLINE + 1).saturating_sub(self.kept.len()));
            self.local.start = self.kept.as_mut_ptr().wrapping_add(self.key_len);
        }
        (self.local, Remote { key: &self.kept[..self.key_len], offset: self.offset })
    }
}
