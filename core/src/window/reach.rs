//! Working out how each target of a new window is reached. What cannot be mapped is reached by
//! messages.

use std::sync::Arc;

use farwin_engine::control::{Control, ControlRef, Revocation};
use farwin_engine::directory::{Descriptor, Flavor, Placement};
use farwin_engine::memory::View;
use farwin_engine::origin::{Lending, Path, Region};
use farwin_engine::transport::{RemoteKey, Span, TransportKind};
use farwin_engine::{Context, Engine, Peer};

use super::Target;
use super::attachments::{Attachments, Listing};
use super::epoch::Seen;
use super::settings::Layout;
use crate::communicator::Team;

pub(super) struct Reach<'a> {
    engine: &'a Engine,
    window: Context,
    pub views: Vec<View>,
    layout: Layout,
    ranks: usize,
}

impl<'a> Reach<'a> {
    pub fn new(team: &'a Team, layout: Layout) -> Self {
        let (engine, window, ranks) = (team.engine(), team.context, team.group.size());
        Self { engine, window, views: Vec::new(), layout, ranks }
    }

    pub fn target(
        &mut self,
        rank: usize,
        peer: Peer,
        descriptor: &Descriptor,
        own_memory: Span,
        own_control: ControlRef,
    ) -> Target {
        let (flavor, size) = (descriptor.flavor, descriptor.size as usize);
        let route = self.engine.routes().transport(peer);
        let control = match route {
            None => Some(own_control),
            Some(_) if !self.engine.borrowed.has_neighbours() => None,
            Some(kind) if kind == TransportKind::Shm || flavor == Flavor::Shared => {
                let block = descriptor.control;
                let block = block.and_then(|it| self.view(peer, it, Control::size(self.ranks)));
                // SAFETY: the window keeps the view.
                block.and_then(|span| unsafe { ControlRef::new(span) })
            }
            Some(_) => None,
        };
        let mapped = match (control, descriptor.memory) {
            (None, _) => None,
            _ if flavor == Flavor::Dynamic => None,
            _ if route.is_none() => Some(Span { len: size, ..own_memory }),
            _ if size == 0 => Some(Span::EMPTY),
            (_, placement) => placement.and_then(|placement| self.view(peer, placement, size)),
        };
        let is_listed = flavor == Flavor::Dynamic && control.is_some() && route.is_some();
        let attachments = (descriptor.memory.filter(|_| is_listed))
            .and_then(|list| self.engine.borrowed.view(peer, list, Listing::SIZE).ok())
            .and_then(Attachments::new);
        let region = |kind| {
            let key = match descriptor.keys.iter().find(|(keyed, _)| *keyed == kind) {
                Some((_, key)) => key.clone(),
                None if flavor == Flavor::Dynamic => RemoteKey::default(),
                None => return None,
            };
            let lane = self.engine.lock().lanes.lane(kind, peer)?;
            let lending = match (flavor, descriptor.is_outline()) {
                (Flavor::Dynamic, _) => Lending::ByAttachment,
                (_, true) => Lending::OnFirstUse { is_for_verbs: kind == TransportKind::Rdma },
                (_, false) => Lending::Given,
            };
            Some(Arc::new(Region { lane, key, lending, is_read_only: descriptor.is_read_only }))
        };
        let path = Path {
            slot: Default::default(),
            binding: Default::default(),
            window: self.window,
            peer,
            region: route
                // Without the control block, a neighbour could not see that the memory is revoked.
                .filter(|&kind| {
                    mapped.is_none() && (control.is_some() || kind != TransportKind::Shm)
                })
                .and_then(region)
                .filter(|region| region.lane.capabilities.read_write),
            nic: self.layout.nic_atomics.then_some(TransportKind::Rdma).and_then(region),
            revocation: control
                .filter(|_| matches!(flavor, Flavor::Create | Flavor::Dynamic) && route.is_some())
                .map(|theirs| Revocation { own: own_control, theirs, rank }),
            is_dynamic: flavor == Flavor::Dynamic,
        };
        Target {
            size: if flavor == Flavor::Dynamic { isize::MAX as usize } else { size },
            disp_unit: descriptor.disp_unit as usize,
            address: descriptor.address as usize,
            mapped,
            control,
            attachments,
            is_immediate: mapped.is_some() && path.nic.is_none(),
            seen: Seen::default(),
            path,
        }
    }

    /// Places each segment of a contiguous shared window in the memory of the first rank.
    pub fn lay_end_to_end(&mut self, targets: &mut [Target], first: &Descriptor, own_memory: Span) {
        let total = targets.iter().fold(0usize, |total, target| total.saturating_add(target.size));
        let mut rest = match first.memory {
            _ if targets[0].path.peer == self.engine.me() => {
                Some(own_memory).filter(|all| all.len == total)
            }
            Some(placement) => self.view(targets[0].path.peer, placement, total),
            None => Some(Span::EMPTY).filter(|_| total == 0),
        };
        for target in targets {
            target.mapped = rest
                .map(|rest| Span { len: target.size, ..rest })
                .filter(|_| target.control.is_some());
            target.is_immediate = target.mapped.is_some();
            rest = rest.map(|rest| rest.after(target.size));
        }
    }

    fn view(&mut self, owner: Peer, placement: Placement, len: usize) -> Option<Span> {
        let view = self.engine.borrowed.view(owner, placement, len);
        let view = view
            .inspect_err(|cause| tracing::warn!(%owner, %cause, "cannot map a neighbour's window"))
            .ok()?;
        let span = view.span;
        self.views.push(view);
        Some(span)
    }
}
