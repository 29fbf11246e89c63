//! Memory that is published, or that transfers start and end in.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use farwin_engine::fork::Uninherited;
use farwin_engine::lanes::LinkId;
use farwin_engine::memory::Shareable;
use farwin_engine::transport::{RegionId, Span};
use farwin_engine::{Engine, Result, ensure};
use parking_lot::Mutex;

/// Memory of this process that farwin may use. It lasts for as long as any clone, publication or transfer
/// has it.
#[derive(Clone)]
pub struct Region(Arc<Memory>);

/// Where the bytes of a [`Region`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Where the processor can load and store them.
    Host,
}

struct Memory {
    // Declared first, so that they end before the memory.
    registrations: Mutex<Vec<Uninherited<Registration>>>,
    span: Span,
    is_writable: bool,
    shareable: Option<Arc<Shareable>>,
    _keep: Box<dyn Send + Sync>,
}

/// With the device of one link, each of which has a protection domain of its own.
struct Registration {
    engine: Arc<Engine>,
    link: LinkId,
    region: Option<RegionId>,
}

/// A box that is reached only by its address.
struct Bytes(Span);

impl Region {
    /// Memory that the program has. Nothing is pinned or copied yet. If it is all of a region from
    /// [`empty`](Self::empty), guests can map it as they can that one.
    ///
    /// # Safety
    ///
    /// Until `keep` is dropped, which any thread may do, any thread and any guest may read the memory, and
    /// write it if it `is_writable`.
    pub unsafe fn new(memory: Span, is_writable: bool, keep: Box<dyn Send + Sync>) -> Result<Self> {
        let Span { start, len } = memory;
        ensure!(len == 0 || !start.is_null(), Buffer, "{len} bytes at address 0 are not memory");
        ensure!(
            start.addr().saturating_add(len) <= isize::MAX as usize,
            Size,
            "{len} bytes exceed the address space"
        );
        Ok(Self::of(memory, is_writable, Shareable::of(memory), keep))
    }

    /// `len` zeros at the start of a page, which guests on this host map. That opens no other memory to them.
    pub fn empty(len: usize) -> Result<Self> {
        let shareable = Shareable::new(len)?;
        Ok(Self::of(shareable.span(), true, Some(shareable), Box::new(())))
    }

    /// The bytes.
    #[inline]
    pub fn span(&self) -> Span {
        self.0.span
    }

    /// Whether farwin may change them.
    pub fn is_writable(&self) -> bool {
        self.0.is_writable
    }

    /// Whether guests on this host map them.
    pub fn is_mappable(&self) -> bool {
        self.0.shareable.is_some()
    }

    /// Where they are.
    pub fn kind(&self) -> MemoryKind {
        MemoryKind::Host
    }

    /// Whether no clone, publication or transfer has it, and no guest has ever mapped it.
    pub fn is_unshared(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some() && !self.shareable().is_some_and(Shareable::was_lent)
    }

    #[doc(hidden)]
    pub fn shareable(&self) -> Option<&Shareable> {
        self.0.shareable.as_deref()
    }

    pub(super) fn owning(bytes: Box<[u8]>) -> Self {
        let bytes = NonNull::from(Box::leak(bytes));
        let span = Span { start: bytes.as_ptr().cast(), len: bytes.len() };
        Self::of(span, true, None, Box::new(Bytes(span)))
    }

    /// Lets the device of `link` use it in place, from now on.
    pub(super) fn register_with(&self, engine: &Arc<Engine>, link: LinkId) {
        let mut all = self.0.registrations.lock();
        let is_it = |it: &Registration| Arc::ptr_eq(&it.engine, engine) && it.link == link;
        if self.0.span.len == 0 || all.iter().any(|it| it.get().is_ok_and(is_it)) {
            return;
        }
        all.retain(|it| it.get().is_ok_and(|it| it.engine.has_link(it.link)));
        // SAFETY: the registration ends before the memory does.
        let region = unsafe { engine.register_with(link, self.0.span) };
        all.push(Uninherited::new(Registration { engine: engine.clone(), link, region }));
    }

    fn of(
        span: Span,
        is_writable: bool,
        shareable: Option<Arc<Shareable>>,
        _keep: Box<dyn Send + Sync>,
    ) -> Self {
        Self(Arc::new(Memory {
            registrations: Mutex::default(),
            span,
            is_writable,
            shareable,
            _keep,
        }))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.region.inspect(|&region| self.engine.unregister_from(self.link, region));
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        // SAFETY: these are the bytes that `owning` leaked.
        drop(unsafe {
            Box::from_raw(std::ptr::slice_from_raw_parts_mut(self.0.start, self.0.len))
        });
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Span { start, len } = self.span();
        f.debug_struct("Region").field("start", &start).field("len", &len).finish()
    }
}
