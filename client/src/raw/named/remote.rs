//! A guest's handle to a named window.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use farwin_core::named::Visit;
use farwin_engine::fork::Uninherited;
use farwin_engine::transport::TransportKind;
use farwin_runtime::named::{Style, open};

use super::{
    Blocks, Format, Locking, OpenOptions, Opening, Prepared, Reach, Region, Selection, Transfer,
    TransferOptions,
};
use crate::raw::{LockKind, Op, Reduction, Result, Scalar};

/// A window that another process has published. Offsets and sizes are in bytes.
///
/// Any number of threads may use it at once, and clones are the same handle. No call that starts something
/// waits for the owner, and if it fails nothing has moved. Transfers are in no order with each other.
///
/// A handle belongs to one generation of the name. Once that is withdrawn or its owner has gone,
/// everything fails as [stale](crate::Error::is_stale), even if the name is published again.
#[derive(Clone)]
pub struct Remote(Uninherited<Arc<Visit>>);

impl Remote {
    /// Opens a window by its [ticket](super::Published::ticket) or its name.
    ///
    /// One that is not published is a `Name` error, and an owner that is stopped a `Timeout`.
    pub fn open(ticket_or_name: &str, options: &OpenOptions) -> Result<Self> {
        open(ticket_or_name, options, Style::Batches).map(Self::of)
    }

    /// As [`open`](Self::open), without blocking.
    pub fn start_opening(ticket_or_name: &str, options: &OpenOptions) -> Opening {
        let (wanted, options) = (ticket_or_name.to_owned(), options.clone());
        Opening::start(move || Self::open(&wanted, &options))
    }

    /// The name that it is published under.
    pub fn name(&self) -> &str {
        &self.0.peek().description.name
    }

    /// Which publication of the name this is.
    pub fn generation(&self) -> u64 {
        self.0.peek().description.generation
    }

    /// Its bytes.
    pub fn len(&self) -> usize {
        self.0.peek().description.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether this guest may change it. If not, trying is a `ReadOnly` error.
    pub fn is_writable(&self) -> bool {
        self.0.peek().description.is_writable
    }

    /// What its owner says of its elements.
    pub fn format(&self) -> Option<&Format> {
        self.0.peek().description.format.as_ref()
    }

    /// What joins this process to the owner's.
    pub fn transport(&self) -> TransportKind {
        self.0.peek().transport()
    }

    /// How batches move.
    pub fn reach(&self) -> Reach {
        self.0.peek().reach()
    }

    /// Whether the handle is known to have failed for good.
    pub fn is_stale(&self) -> bool {
        self.0.get().map_or(true, |visit| visit.is_stale())
    }

    /// Starts to copy `blocks` from `local` to the window. Where two overlap there, either may win.
    pub fn put_blocks(
        &self,
        local: &Region,
        blocks: Blocks<'_>,
        options: TransferOptions<'_>,
    ) -> Result<Transfer> {
        self.prepare(local, blocks)?.put(Selection::All, options)
    }

    /// Starts to copy `blocks` from the window to `local`. Where two overlap there, either may win.
    pub fn get_blocks(
        &self,
        local: &Region,
        blocks: Blocks<'_>,
        options: TransferOptions<'_>,
    ) -> Result<Transfer> {
        self.prepare(local, blocks)?.get(Selection::All, options)
    }

    /// Checks `blocks` once, so that they can be moved again and again, all or by index.
    pub fn prepare(&self, local: &Region, blocks: Blocks<'_>) -> Result<Prepared> {
        Prepared::new(self.visit()?, local, blocks)
    }

    /// Starts to combine a copy of `operand`, which is elements of `scalar`, into the window, each
    /// atomically. With `fetch` the transfer gets what was there. `NoOp` only fetches.
    pub fn accumulate(
        &self,
        offset: u64,
        operand: &[u8],
        scalar: Scalar,
        op: Op,
        fetch: bool,
        timeout: Option<Duration>,
    ) -> Result<Transfer> {
        self.visit()?.accumulate((offset, operand), Reduction::new(op, scalar)?, fetch, timeout)
    }

    /// Starts to replace one `scalar` atomically if it is `expected`. The transfer gets what was there.
    pub fn compare_and_swap(
        &self,
        offset: u64,
        expected: &[u8],
        new: &[u8],
        scalar: Scalar,
        timeout: Option<Duration>,
    ) -> Result<Transfer> {
        self.visit()?.compare_and_swap(offset, [expected, new], scalar, timeout)
    }

    /// Joins the queue for the window's lock. The threads of one handle keep each other out as processes
    /// do, and one that waits holds up no transfer.
    ///
    /// After a writer has been lost with the lock, this fails until somebody has had
    /// [`lock_to_mend`](Self::lock_to_mend).
    pub fn lock(&self, kind: LockKind) -> Result<Locking> {
        Locking::new(self.visit()?, kind, false)
    }

    /// Joins the queue for the exclusive lock, even if the data may be half written. Later holders take it
    /// to be whole again.
    pub fn lock_to_mend(&self) -> Result<Locking> {
        Locking::new(self.visit()?, LockKind::Exclusive, true)
    }

    pub(crate) fn of(visit: Visit) -> Self {
        Self(Uninherited::new(visit.into()))
    }

    #[inline]
    pub(crate) fn visit(&self) -> Result<&Arc<Visit>> {
        self.0.get()
    }

    /// For what cannot fail, and does no harm in a forked child.
    pub(crate) fn peek(&self) -> &Visit {
        self.0.peek()
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.0.peek().description).finish()
    }
}
