//! Attaching memory to a dynamic window, and detaching it.

use farwin_engine::protocol::Holdings;
use farwin_engine::target::Attached;
use farwin_engine::thresholds::SMALLEST_LEASED;
use farwin_engine::transport::{Access, RegionId, Span, TransportKind};
use farwin_engine::wire::{Message, Signal};
use farwin_engine::{Locked, Result, State, error};

use super::Window;
use super::free::LONGEST_WRITE;

/// How the other ranks reach a window's attachments.
#[derive(Clone, Copy)]
pub(super) struct AttachmentRoutes {
    /// A detach can wait only for the copies of neighbours whose control blocks are mapped.
    are_neighbours_seen: bool,
    has_neighbours: bool,
    /// A key for verbs serves on TCP too.
    network: Option<TransportKind>,
}

impl Window {
    /// Lets other ranks reach `memory` through a dynamic window, at its address.
    ///
    /// # Safety
    ///
    /// Any thread may read and write the memory until it is detached or the window is freed.
    pub unsafe fn attach(&self, memory: Span) -> Result<()> {
        self.attribute(|| self.attached(&mut self.engine.lock())?.attach(memory))?;
        let AttachmentRoutes { are_neighbours_seen, has_neighbours, network } =
            *self.attachment_routes.get_or_init(|| self.survey_routes());
        if let Some(listing) =
            self.listing.as_ref().filter(|_| are_neighbours_seen && memory.len > 0)
            && let Some(placement) = self.engine.pool().locate(memory)
        {
            listing.add(memory, placement);
        }
        if memory.len < SMALLEST_LEASED {
            return Ok(());
        }
        if are_neighbours_seen
            && has_neighbours
            // SAFETY: the caller's promise. Such a key holds nothing, and its use ends with the attachment.
            && let Ok((region, _)) = unsafe { self.engine.expose(TransportKind::Shm, memory) }
        {
            self.attached(&mut self.engine.lock())?.add_near_key(memory, region.key);
        }
        if let Some(kind) = network {
            // SAFETY: the caller's promise. The region ends with the attachment or the window.
            match unsafe { self.engine.expose(kind, memory) } {
                Ok((region, access)) => {
                    let state = &mut self.engine.lock();
                    let regions = &mut state.protocol.windows.get(self.id())?.holdings.regions;
                    regions.push((kind, region.id));
                    match access {
                        Access::Remote => self.attached(state)?.add_key(memory, region),
                        _ => self.deregister(state, region.id),
                    }
                }
                Err(cause) => tracing::info!(%cause, "an attachment will be reached by messages"),
            }
        }
        Ok(())
    }

    /// Detaches the memory that was attached at `address`. Nothing touches it after this returns, so
    /// it waits for the ranks that have its key to give that up, and for neighbours that are in the middle of a put, or of a
    /// copy by the kernel.
    pub fn detach(&self, address: usize) -> Result<()> {
        let _call = self.call("detach").enter();
        let unlisted = self.listing.as_ref().and_then(|listing| listing.remove(address));
        let detached =
            self.attribute(|| self.attached(&mut self.engine.lock())?.detach(address))?;
        if unlisted.is_some() || detached.is_lent_to_neighbours {
            let (_detaching, timeout) =
                (self.control.begin_detach(), self.profile.promises.lock().timeout);
            self.await_writers(timeout.map(|timeout| timeout.max(LONGEST_WRITE)));
        }
        drop(unlisted);
        match detached.has_key {
            true => self.attribute(|| self.recall_key(&mut self.engine.lock(), address)),
            false => Ok(()),
        }
    }

    fn survey_routes(&self) -> AttachmentRoutes {
        let is_over = |kind, peer| self.engine.routes().transport(peer) == Some(kind);
        let is_used = |&kind: &_| self.group().peers().iter().any(|&peer| is_over(kind, peer));
        let mut neighbours =
            self.targets.iter().filter(|it| is_over(TransportKind::Shm, it.path.peer));
        AttachmentRoutes {
            are_neighbours_seen: neighbours.all(|it| it.control.is_some()),
            has_neighbours: is_used(&TransportKind::Shm),
            network: [TransportKind::Rdma, TransportKind::Tcp].into_iter().find(is_used),
        }
    }

    fn recall_key(&self, state: &mut Locked<'_>, start: usize) -> Result<()> {
        let recall = Message::Signal { window: self.id(), signal: Signal::RecallKey { start } };
        for holder in self.attached(state)?.holders(start).to_vec() {
            state.protocol.peers.tell(holder, recall);
        }
        let is_returned = |state: &mut State| {
            let holders = self.attached(state).map_or(Vec::new(), |it| it.holders(start).to_vec());
            let peers = &state.protocol.peers;
            let awaited =
                holders.iter().filter(|&&it| !peers.is_gone(it) && peers.check_serves(it).is_ok());
            Ok((awaited.count() == 0).then_some(()))
        };
        // A timeout closes the routes of those who have not answered, and the key is then safe too.
        while self.engine.wait(state, is_returned).is_err() {}
        self.attached(state)?
            .remove_key(start)
            .into_iter()
            .for_each(|it| self.deregister(state, it));
        Ok(())
    }

    fn deregister(&self, state: &mut State, region: RegionId) {
        if let Ok(served) = state.protocol.windows.get(self.id()) {
            let regions = served.holdings.regions.extract_if(.., |(_, it)| *it == region).collect();
            state.deregister(&mut Holdings { regions, memory: Vec::new() });
        }
    }

    fn attached<'a>(&self, state: &'a mut State) -> Result<&'a mut Attached> {
        let attached = state.protocol.windows.get(self.id())?.target.exposed.attached();
        attached.ok_or_else(|| {
            error!(RmaFlavor, "only a dynamic window has memory attached and detached")
        })
    }
}
