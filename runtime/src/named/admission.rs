//! Letting one guest in: the owner's side of the handshake.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Arc;

use farwin_core::inspect::Identity;
use farwin_core::named::Region;
use farwin_core::window::{Applicant, Export};
use farwin_engine::auth::JobKey;
use farwin_engine::lanes::{LinkId, Way};
use farwin_engine::transport::TransportKind;
use farwin_engine::{Admitted, Engine, GUEST, OWNER, Result, ensure, error};
use farwin_proto::v1::{self, GuestAdmission, GuestOffer, VerbsAdmission};
use farwin_proto::{PROTOCOL_VERSION, limits};
use farwin_rdma::{PassiveQueuePair, QueuePairAddress};
use farwin_shm::{Gate, Letterbox};

use crate::control::{Member, Members, wire};
use crate::settings::Means;
use crate::transports::Candidates;

pub struct Admissions {
    engine: Arc<Engine>,
    here: Member,
    means: Means,
    /// By the hashes of their secrets, whose comparison takes the same time whatever they are.
    links: HashMap<blake3::Hash, (LinkId, TransportKind)>,
}

impl Admissions {
    pub fn new(engine: Arc<Engine>, here: Member, means: Means) -> Self {
        Self { engine, here, means, links: HashMap::new() }
    }

    /// Neighbours may copy by themselves if the window's memory is a `region`.
    pub fn admit(
        &mut self,
        export: &Export,
        region: Option<&Region>,
        offer: GuestOffer,
    ) -> Result<GuestAdmission> {
        ensure!(
            offer.protocol_version == PROTOCOL_VERSION,
            Other,
            "its owner speaks version {PROTOCOL_VERSION} of farwin's protocol, and the guest does not"
        );
        let most = limits::HANDLES;
        ensure!(
            self.engine.count_guests() < most,
            NoMem,
            "its owner has its limit of {most} open handles"
        );
        let incomplete = || error!(Arg, "the guest's offer is incomplete");
        let guest = wire::member(offer.member.ok_or_else(incomplete)?);
        let (hash, ended) = (
            blake3::hash(&offer.secret),
            GuestAdmission { link_has_ended: true, ..Default::default() },
        );
        let (way, transport, endpoints) = match (offer.endpoints, self.links.get(&hash)) {
            (None, None) => return Ok(ended),
            (None, Some(&(link, kind))) => (Way::Known(link), kind, None),
            (Some(theirs), _) => {
                self.links.retain(|_, &mut (link, _)| self.engine.has_link(link));
                let most = limits::GUESTS;
                ensure!(self.links.len() < most, NoMem, "its owner has its limit of {most} guests");
                let (members, key) =
                    ([self.here.clone(), guest.clone()], JobKey::derive(&offer.secret, &[]));
                let means = Means { forced: wire::transport(offer.forced), ..self.means.clone() };
                let candidates = Candidates::open(Members::of(OWNER, &members), &key, &means)?;
                let (mine, theirs) =
                    (candidates.endpoints(), wire::endpoints(theirs).ok_or_else(incomplete)?);
                let (route, transport) = candidates.choose_one(&[mine.clone(), theirs], GUEST)?;
                let kind = route.transport.unwrap_or(transport.kind());
                (Way::New(transport), kind, Some(wire::encode_endpoints(mine)))
            }
        };
        let region = region.filter(|_| transport == TransportKind::Shm);
        let crossed = region.filter(|_| offer.cross_memory && self.means.cross_memory);
        let gate = crossed.and_then(|_| Gate::open().ok());
        let memory = crossed.zip(gate.as_ref()).map(|(region, gate)| v1::PrivateMemory {
            address: region.span().start.expose_provenance() as u64,
            gate: gate.address(),
            secret: gate.secret().to_vec().into(),
        });
        let Member { mut hostname, pid, .. } = guest;
        hostname.truncate(hostname.floor_char_boundary(limits::NAME_BYTES));
        let (identity, gate) =
            (Identity { hostname, pid, transport }, gate.map(|it| Box::new(it) as _));
        let applicant = Applicant { way, channel: offer.channel, identity, gate };
        let Some(Admitted { link, key, .. }) = export.admit(applicant)? else { return Ok(ended) };
        self.links.insert(hash, (link, transport));

        let shareable = region.filter(|_| !offer.letterbox.is_empty()).and_then(Region::shareable);
        if let Some(file) = shareable.and_then(|memory| memory.lend(export.is_writable())) {
            let delivered = Letterbox::deliver(&offer.letterbox, file.as_fd());
            delivered.unwrap_or_else(|cause| tracing::info!(%cause, "a guest cannot map a window"));
        }
        let key = key.map(|key| wire::encode_key((transport, key)));
        Ok(GuestAdmission { endpoints, key, memory, link_has_ended: false })
    }

    pub fn admit_verbs(
        &self,
        export: &Export,
        visit: u64,
        pair: v1::QueuePair,
    ) -> Result<VerbsAdmission> {
        let theirs = QueuePairAddress {
            gid: pair.gid[..]
                .try_into()
                .map_err(|_| error!(Arg, "a GID has 16 bytes, not {}", pair.gid.len()))?,
            lid: pair.lid.try_into().map_err(|_| error!(Arg, "a LID has 16 bits"))?,
            queue_pair: pair.number,
            first_sequence: pair.first_psn,
            mtu: pair.mtu,
        };
        export.admit_with(visit, |memory, access| {
            // SAFETY: the export drops the queue pair before the memory goes.
            let passive =
                unsafe { PassiveQueuePair::open(&self.means.rdma, theirs, memory, access) }?;
            let QueuePairAddress { gid, lid, queue_pair: number, first_sequence: first_psn, mtu } =
                passive.address;
            let admission = VerbsAdmission {
                queue_pair: Some(v1::QueuePair {
                    gid: gid.to_vec().into(),
                    lid: lid.into(),
                    number,
                    first_psn,
                    mtu,
                }),
                address: memory.start.addr() as u64,
                size: memory.len as u64,
                rkey: passive.rkey(),
                max_rd_atomic: passive.reads.into(),
            };
            Ok((passive, admission))
        })
    }
}
