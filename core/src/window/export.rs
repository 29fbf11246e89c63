//! The owner's side of a named window: it lets guests at this rank's memory, and puts them out.

use std::any::Any;
use std::sync::Arc;

use farwin_engine::directory::Flavor;
use farwin_engine::peers::Rights;
use farwin_engine::transport::{Access, RemoteKey, Span, Transport, TransportKind};
use farwin_engine::{Context, Engine, Peer, Result, ensure, error};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Window;

/// A way into one rank's part of a window. It closes with the window, if not before.
pub struct Export {
    engine: Arc<Engine>,
    rights: Rights,
    memory: Span,
    /// What keeps each visit going, for as long as the export is open.
    visits: Mutex<Option<FxHashMap<u64, Box<dyn Any + Send>>>>,
}

/// What a guest needs to reach the memory.
#[derive(Clone, Debug)]
pub struct Admission {
    /// The window, as its messages name it.
    pub window: Context,
    /// The bytes of the memory.
    pub size: usize,
    /// Whether the guest may change them.
    pub is_writable: bool,
    /// The key to them on the guest's own transport, if it may write and read them directly.
    pub key: Option<RemoteKey>,
}

/// A guest's place in the engine.
struct Stay {
    engine: Arc<Engine>,
    guest: Peer,
}

impl Window {
    /// Opens this rank's memory to guests.
    #[doc(hidden)]
    pub fn export(&self, is_writable: bool) -> Result<Arc<Export>> {
        ensure!(
            matches!(self.flavor, Flavor::Create | Flavor::Allocate),
            RmaFlavor,
            "only a created or an allocated window can be published"
        );
        ensure!(
            !self.profile.layout.nic_atomics,
            RmaFlavor,
            "a window with NIC atomics cannot be published, since a guest may have no device"
        );
        let export = Arc::new(Export {
            engine: self.engine.clone(),
            rights: Rights { window: self.id(), is_writable },
            memory: self.own().memory,
            visits: Mutex::new(Some(FxHashMap::default())),
        });
        let mut exports = self.exports.lock();
        exports.retain(|export| export.visits.lock().is_some());
        exports.push(export.clone());
        Ok(export)
    }
}

impl Export {
    /// The bytes of the memory.
    pub fn size(&self) -> usize {
        self.memory.len
    }

    /// Whether guests may change it.
    pub fn is_writable(&self) -> bool {
        self.rights.is_writable
    }

    /// Serves a guest over `transport`, which has met it and nobody else, on a route of `kind`.
    pub fn admit(
        &self,
        visit: u64,
        mut transport: Box<dyn Transport>,
        kind: TransportKind,
    ) -> Result<Admission> {
        self.admit_with(visit, |memory, access| {
            // On shared memory a key is an address in this process, which opens all of it.
            let is_keyed = memory.len > 0 && kind != TransportKind::Shm;
            // SAFETY: the transport is dropped with the visit, and so before the memory.
            let region = is_keyed.then(|| unsafe {
                match transport.pinner().filter(|_| kind == TransportKind::Rdma) {
                    Some(pinner) => transport.adopt(pinner.pin(memory, access)?),
                    None => transport.register(memory, access),
                }
            });
            let region = region.transpose().or_else(|cause| {
                if self.engine.is_forced {
                    return Err(cause);
                }
                self.engine.warn_of_unregistered(&cause, true);
                Ok(None)
            })?;
            let stay = Stay {
                guest: self.engine.admit(transport, self.rights)?,
                engine: self.engine.clone(),
            };
            let key = region.map(|region| region.key);
            Ok((
                stay,
                Admission {
                    window: self.rights.window,
                    size: memory.len,
                    is_writable: self.is_writable(),
                    key,
                },
            ))
        })
    }

    /// Lets `begin` expose the memory in its own way. The memory stays valid until the first value
    /// that it gives is dropped, which is when the visit ends.
    pub fn admit_with<K: Send + 'static, R>(
        &self,
        visit: u64,
        begin: impl FnOnce(Span, Access) -> Result<(K, R)>,
    ) -> Result<R> {
        let mut visits = self.visits.lock();
        let visits = visits.as_mut().ok_or_else(|| error!(Win, "the window has been withdrawn"))?;
        // The coordinator cannot always tell that a guest has gone.
        visits.retain(|_, it| {
            it.downcast_ref().is_none_or(|stay: &Stay| !self.engine.is_gone(stay.guest))
        });
        let access = if self.rights.is_writable { Access::Remote } else { Access::RemoteRead };
        let (keep, result) = begin(self.memory, access)?;
        visits.insert(visit, Box::new(keep));
        Ok(result)
    }

    /// Ends a visit. The guest's keys die, and its lock is released.
    pub fn dismiss(&self, visit: u64) {
        self.visits.lock().as_mut().map(|visits| visits.remove(&visit));
    }

    /// Ends every visit, and refuses later ones.
    pub fn close(&self) {
        // They end under the lock, so that a second caller returns only once they have.
        *self.visits.lock() = None;
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        self.engine.dismiss(self.guest);
    }
}
