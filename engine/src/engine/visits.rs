//! Beginning and ending the visits to named windows, as their guest and as their owner.

use std::sync::Arc;
use std::time::Duration;

use super::{Engine, Evidence, Request, State};
use crate::blocks::Latch;
use crate::completions::{Awaits, RequestId};
use crate::lanes::{Hosting, LinkId, Way};
use crate::origin::{Claim, Path};
use crate::peers::{Account, Rights, Role};
use crate::transport::{Access, Region, RegionId, RemoteKey, Span, Transport, TransportKind};
use crate::wait::{Call, Subject};
use crate::{Context, Peer, Result, error};

/// How long the guests of a window that is withdrawn may stand still before they have said farewell.
const FAREWELL: Duration = Duration::from_secs(1);
/// Those whose data keeps moving get that this many times.
const MOST_FAREWELLS: usize = 10;

/// A guest that is about to be served.
pub struct Entrant {
    pub way: Way,
    /// What carries its link.
    pub kind: TransportKind,
    pub channel: u32,
    pub rights: Rights,
    pub account: Account,
    /// It has no region yet.
    pub hosting: Hosting,
}

/// A guest that is served.
pub struct Admitted {
    pub guest: Peer,
    pub link: LinkId,
    /// To the memory, if the link can write and read it.
    pub key: Option<RemoteKey>,
}

impl Engine {
    /// Starts to serve a guest, unless its link has ended.
    ///
    /// # Safety
    ///
    /// `memory` is that of the window, and stays mapped until its export has been
    /// [withdrawn](Self::withdraw).
    pub unsafe fn admit(&self, entrant: Entrant, memory: Span) -> Result<Option<Admitted>> {
        let Entrant { mut way, kind, channel, rights, account, hosting } = entrant;
        let access = if rights.role == Role::Writer { Access::Remote } else { Access::RemoteRead };
        // On shared memory a key is an address in this process, which opens all of it.
        let is_keyed = memory.len > 0 && kind != TransportKind::Shm;
        let pinner = match &mut way {
            _ if !is_keyed || kind != TransportKind::Rdma => None,
            Way::New(transport) => transport.pinner(),
            Way::Known(link) => {
                self.lock().lanes.visits.transport(*link).and_then(|it| it.pinner())
            }
        };
        // SAFETY: the caller's promise, and a withdrawal ends the key.
        let pinned = pinner.map(|pinner| unsafe { pinner.pin(memory, access) });
        let (mut key, mut hosting) = (None, Some(hosting));
        let host = |transport: &mut dyn Transport| {
            let region = is_keyed.then(|| match pinned {
                Some(pinned) => transport.adopt(pinned?),
                // SAFETY: as above.
                None => unsafe { transport.register(memory, access) },
            });
            let registered = match region.transpose() {
                Err(cause) if !self.is_forced => {
                    self.warn_of_unregistered(&cause, true);
                    None
                }
                registered => registered?,
            };
            let region;
            (region, key) = registered.map(|Region { id, key }| (id, key)).unzip();
            Ok(Hosting { region, ..hosting.take().expect("this is called once") })
        };
        let mut state = self.lock();
        // A loss that is yet to be counted may be that of the number which this guest gets.
        self.count_losses(&mut state);
        state.protocol.peers.check_serves(self.me)?;
        let Some((guest, link)) = state.lanes.admit(way, channel, host)? else { return Ok(None) };
        state.protocol.peers.admit(guest, rights, account);
        self.wake_watcher(&mut state);
        Ok(Some(Admitted { guest, link, key }))
    }

    /// Stops serving the guests of `export`. On return no key to its memory is alive, and a
    /// neighbour that has not said that it has stopped copying has a clone of `keep`.
    pub fn withdraw(&self, export: u64, keep: Option<&Arc<dyn Send + Sync>>) {
        let _call = Call::new("withdraw", Subject::Job).enter();
        let state = &mut self.lock();
        // A guest whose last word made the program withdraw is still to get its answer.
        self.drive(state);
        for guest in state.lanes.visits.withdraw(export) {
            self.lose(state, guest, "the window was withdrawn", Evidence::Coordinator);
        }
        let has_ended =
            |it: &mut State| Ok((!it.lanes.visits.expects_farewell(export)).then_some(()));
        let mut patience = FAREWELL;
        for _ in 0..MOST_FAREWELLS {
            if patience.is_zero()
                || self.wait_until(state, self.after(patience), has_ended) != Ok(None)
            {
                break;
            }
            patience =
                FAREWELL.saturating_sub(state.lanes.visits.lingering(export).unwrap_or(FAREWELL));
        }
        for other in state.lanes.visits.give_up(export, keep) {
            const CAUSE: &str = "it did not let go of a window that was withdrawn";
            self.lose(state, other, CAUSE, Evidence::Coordinator);
        }
        let State { lanes, protocol, .. } = &mut **state;
        lanes.collect_garbage(protocol);
    }

    /// Starts a visit by this process, and gives the owner, the link and the channel. There is none if
    /// the link has ended. `window` is this process's own name for the window.
    pub fn begin_visit(
        &self,
        way: Way,
        window: Context,
        latch: Arc<Latch>,
        account: Account,
    ) -> Result<Option<(Peer, LinkId, u32)>> {
        let mut state = self.lock();
        self.count_losses(&mut state);
        let Some(begun @ (owner, ..)) = state.lanes.begin(way, latch)? else { return Ok(None) };
        state.protocol.peers.admit(owner, Rights { window, role: Role::Owner }, account);
        self.wake_watcher(&mut state);
        Ok(Some(begun))
    }

    /// Ends a visit by this process, without blocking. Nothing touches the buffers of its accesses then.
    pub fn end_visit(&self, window: Context, owner: Peer) {
        let mut guard = self.lock();
        let state = &mut *guard;
        state.protocol.peers.report_to(owner);
        self.spare_link(state, window, owner);
        self.lose(state, owner, "a window was closed in mid-transfer", Evidence::Coordinator);
        self.count_losses(state);
        let holdings = state.protocol.close_window(window);
        state.lanes.visits.forget(owner);
        // No sleeper would know of a farewell that has found no room.
        self.push_soon(state);
        drop(guard);
        drop(holdings);
    }

    /// Lets the other visits keep the link when this one ends, unless that has its buffers.
    pub(super) fn spare_link(&self, state: &mut State, window: Context, owner: Peer) {
        self.push(state);
        let origin = state.protocol.origins.find(window, owner);
        if origin.is_none_or(|origin| origin.has_no_transfers(&state.lanes)) {
            state.lanes.visits.settle(owner);
        }
    }

    /// Whether the owner has yet to handle an access on `path` that was cancelled or overdue.
    #[inline]
    pub fn carries_halted(&self, path: &Path, latch: &Latch) -> bool {
        latch.has_halted() && {
            let origins = &mut self.lock().protocol.origins;
            let origin = origins.find(path.window, path.peer);
            latch.set_halted(origin.is_some_and(|origin| origin.ledger.awaits_disowned()));
            latch.has_halted()
        }
    }

    pub fn count_guests(&self) -> usize {
        let peers = &self.lock().protocol.peers;
        peers.visits().filter_map(|peer| peers.guest_id(peer)).count()
    }

    pub fn has_link(&self, link: LinkId) -> bool {
        self.lock().lanes.visits.has_link(link)
    }

    /// Lets the transfers on `link` use `memory` in place. Without that they copy it.
    ///
    /// # Safety
    ///
    /// The memory stays mapped until it is [unregistered](Self::unregister_from).
    pub unsafe fn register_with(&self, link: LinkId, memory: Span) -> Option<RegionId> {
        let mut state = self.lock();
        // SAFETY: the caller's promise.
        let region = unsafe { state.lanes.visits.transport(link)?.register(memory, Access::Local) };
        Some(region.ok()?.id)
    }

    pub fn unregister_from(&self, link: LinkId, region: RegionId) {
        let pinned = self.lock().lanes.visits.transport(link).and_then(|it| it.deregister(region));
        drop(pinned);
    }

    /// Asks for the lock of the window that is visited on `path`, without blocking.
    pub fn claim(self: &Arc<Self>, path: &Path, claim: Claim) -> Result<(Request, RequestId)> {
        let mut state = self.lock();
        let protocol = &mut state.protocol;
        protocol.peers.check_serves(path.peer)?;
        let id = protocol.completions.begin(Awaits::Engine(path.peer));
        protocol.origins.claims(path).add(id, claim);
        self.push(&mut state);
        Ok((self.request(Some(id), Call::new("lock", Subject::Window(path.window))), id))
    }

    /// Has the request of a claim fail as soon as it is known to wait for a holder. Its result has not
    /// been taken.
    pub fn give_up_if_taken(&self, path: &Path, id: RequestId) {
        let mut state = self.lock();
        let protocol = &mut state.protocol;
        if !protocol.peers.is_gone(path.peer) {
            protocol.origins.claims(path).give_up_if_taken(id, &mut protocol.completions);
            self.push(&mut state);
        }
    }

    /// Ends the request of a claim, unless it has ended already. Its result has not been taken.
    pub fn retract(&self, path: &Path, id: RequestId) {
        let mut state = self.lock();
        let protocol = &mut state.protocol;
        if !protocol.peers.is_gone(path.peer) && protocol.origins.claims(path).retract(id) {
            protocol.completions.fail(id, error!(Cancelled, "the claim was withdrawn"));
            protocol.completions.end(id, None);
            self.push(&mut state);
        }
    }
}
