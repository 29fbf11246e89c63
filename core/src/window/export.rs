//! The owner's side of a named window: it lets guests at this rank's memory, and puts them out.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{self, Poll};
use std::time::Duration;

use farwin_engine::directory::Flavor;
use farwin_engine::lanes::{Hosting, Way};
use farwin_engine::peers::{Account, Figures, Rights, Role};
use farwin_engine::target::Notification;
use farwin_engine::transport::{Access, Span};
use farwin_engine::{Admitted, Context, Engine, Entrant, Peer, Result, ensure, error};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Window;
use crate::inspect::{ExportSnapshot, GuestSnapshot, Identity, Traffic, read_figures};

/// A way into one rank's part of a window. It closes with the window, if not before.
pub struct Export {
    engine: Arc<Engine>,
    id: u64,
    rights: Rights,
    memory: Span,
    /// There is none once it has closed.
    open: Mutex<Option<Open>>,
    guests: Mutex<Guests>,
}

#[derive(Default)]
struct Open {
    /// What keeps each visit going that the engine does not serve.
    visits: FxHashMap<u64, Box<dyn Any + Send>>,
    /// What keeps the memory after the window has gone, if guests copy by themselves.
    keep: Option<Arc<dyn Send + Sync>>,
}

#[derive(Default)]
struct Guests {
    present: Vec<Guest>,
    admitted: u64,
    /// Of those who have gone.
    past: Option<Traffic>,
}

struct Guest {
    id: u64,
    peer: Peer,
    identity: Identity,
    /// The engine has the other reference, until the guest is gone.
    figures: Arc<Mutex<Figures>>,
}

/// A guest that asks to come in.
pub struct Applicant {
    /// Its link.
    pub way: Way,
    /// What it calls the visit on that.
    pub channel: u32,
    /// Who it says that it is.
    pub identity: Identity,
    /// What lets it copy by itself, for as long as it is served.
    pub gate: Option<Box<dyn Send>>,
}

impl Window {
    /// Opens this rank's memory to guests.
    #[doc(hidden)]
    pub fn export(&self, is_writable: bool) -> Result<Arc<Export>> {
        static EXPORTED: AtomicU64 = AtomicU64::new(0);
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
        let role = if is_writable { Role::Writer } else { Role::Reader };
        let export = Arc::new(Export {
            engine: self.engine.clone(),
            id: EXPORTED.fetch_add(1, Relaxed),
            rights: Rights { window: self.id(), role },
            memory: self.own().memory,
            open: Mutex::new(Some(Open::default())),
            guests: Mutex::default(),
        });
        let mut exports = self.exports.lock();
        exports.retain(|export| export.open.lock().is_some());
        exports.push(export.clone());
        Ok(export)
    }
}

impl Export {
    /// The window.
    pub fn window(&self) -> Context {
        self.rights.window
    }

    /// The bytes of the memory.
    pub fn size(&self) -> usize {
        self.memory.len
    }

    /// Whether guests may change it.
    pub fn is_writable(&self) -> bool {
        self.rights.role == Role::Writer
    }

    /// Makes it the only export of a window that belongs to no job. It then takes notifications, and
    /// leaves `keep` with any neighbour that is stopped when it closes.
    pub fn stand_alone(&self, keep: Arc<dyn Send + Sync>) {
        self.open.lock().iter_mut().for_each(|open| open.keep = Some(keep.clone()));
        self.engine.listen(self.window(), true);
    }

    /// Serves a guest, unless its link has ended.
    pub fn admit(&self, applicant: Applicant) -> Result<Option<Admitted>> {
        let Applicant { way, channel, identity, gate } = applicant;
        let open = self.open.lock();
        ensure!(open.is_some(), Name, "its owner has withdrawn it");
        let (id, figures) = (self.guests.lock().next_id(), Arc::<Mutex<Figures>>::default());
        let entrant = Entrant {
            way,
            kind: identity.transport,
            channel,
            rights: self.rights,
            account: Account::Guest { id, figures: figures.clone() },
            hosting: Hosting { export: self.id, region: None, gate, memory: None },
        };
        // SAFETY: it cannot close meanwhile, and it does before the window goes.
        let admitted = unsafe { self.engine.admit(entrant, self.memory) }?;
        let guest = admitted.as_ref().map(|it| Guest { id, peer: it.guest, identity, figures });
        self.guests.lock().present.extend(guest);
        Ok(admitted)
    }

    /// Lets `begin` expose the memory in its own way. The memory stays valid until the first value
    /// that it gives is dropped, which is when the visit ends.
    pub fn admit_with<K: Send + 'static, R>(
        &self,
        visit: u64,
        begin: impl FnOnce(Span, Access) -> Result<(K, R)>,
    ) -> Result<R> {
        let mut open = self.open.lock();
        let open = open.as_mut().ok_or_else(|| error!(Name, "its owner has withdrawn it"))?;
        let access = if self.is_writable() { Access::Remote } else { Access::RemoteRead };
        let (keep, result) = begin(self.memory, access)?;
        open.visits.insert(visit, Box::new(keep));
        Ok(result)
    }

    /// Ends a visit that [`admit_with`](Self::admit_with) began.
    pub fn dismiss(&self, visit: u64) {
        self.open.lock().as_mut().map(|open| open.visits.remove(&visit));
    }

    /// The oldest notification that is unread, or `None` once `timeout` has passed.
    pub fn next_notification(&self, timeout: Option<Duration>) -> Result<Option<Notification>> {
        self.engine.next_notification(self.window(), timeout)
    }

    /// The same for a future.
    pub fn poll_notification(&self, context: &mut task::Context<'_>) -> Poll<Result<Notification>> {
        self.engine.poll_notification(self.window(), context.waker())
    }

    /// Its guests now.
    pub fn snapshot(&self) -> ExportSnapshot {
        let mut guests = self.guests.lock();
        let protocol = &mut self.engine.lock().protocol;
        guests.forget_the_gone();
        let target = protocol.windows.get(self.window()).ok().map(|served| &served.target);
        let describe = |Guest { id, peer, identity, figures }: &Guest| {
            let (traffic, reach, transferring) = read_figures(*figures.lock());
            let (holds, awaits) = target.map(|it| it.claims_of(*peer)).unwrap_or_default();
            let (identity, silent) = (identity.clone(), protocol.peers.quiet(*peer));
            GuestSnapshot { id: *id, identity, reach, traffic, holds, awaits, transferring, silent }
        };
        let present = Vec::from_iter(guests.present.iter().map(describe));
        ExportSnapshot {
            unread: target.and_then(|it| it.notices.as_ref()).map_or(0, |it| it.unread.len()),
            traffic: present.iter().map(|it| it.traffic).chain(guests.past).reduce(Traffic::plus),
            guests: present,
        }
    }

    /// Ends every visit, and refuses later ones. A guest that is stopped holds this up for a second.
    pub fn close(&self) {
        // They end under the lock, so that a second caller returns only once they have.
        let mut open = self.open.lock();
        if let Some(Open { visits, keep }) = open.take() {
            drop(visits);
            self.engine.withdraw(self.id, keep.as_ref());
            keep.inspect(|_| self.engine.listen(self.window(), false));
        }
    }
}

impl Guests {
    fn next_id(&mut self) -> u64 {
        self.forget_the_gone();
        self.admitted += 1;
        self.admitted
    }

    fn forget_the_gone(&mut self) {
        let gone = self.present.extract_if(.., |guest| Arc::strong_count(&guest.figures) == 1);
        let traffic = gone.map(|guest| read_figures(*guest.figures.lock()).0);
        self.past = traffic.chain(self.past).reduce(Traffic::plus);
    }
}
