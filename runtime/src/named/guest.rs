//! Opening a named window: the guest's side of the handshake.
//!
//! The first visit to an owner makes a link, with a key and a transport of its own, and later ones share it.
//! The coordinator only passes on the offer and the answer.

use std::time::Duration;

use farwin_core::inspect::Reach;
use farwin_core::named::{Description, Visit};
use farwin_core::window::Stay;
use farwin_engine::auth::{self, JobKey};
use farwin_engine::blocks::Nearby;
use farwin_engine::fork::PerProcess;
use farwin_engine::lanes::{LinkId, Way};
use farwin_engine::transport::{RemoteKey, TransportKind};
use farwin_engine::{Error, ErrorClass, GUEST, OWNER, Result, Route, ensure, error};
use farwin_proto::PROTOCOL_VERSION;
use farwin_proto::v1::{GuestAdmission, GuestOffer, NamedWindow, OpenRequest, open_request};
use farwin_shm::{Across, Letterbox, Mapped};

use super::lookup::{OpenOptions, Wanted};
use super::node::{Node, Shelf};
use crate::control::{Deadline, Endpoints, Member, Members, Names, wire};
use crate::place::describe_this_process;
use crate::settings::{ENVIRONMENT, Means, Settings};
use crate::transports::Candidates;

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// An owner may have to pin the window before it answers, and does this many bytes in a second at least.
const PINNING_RATE: u64 = 256 << 20;

/// How the window is going to be used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Batches,
    /// With this many bytes in a unit of displacement.
    Epochs(usize),
}

/// An owner's id is only its word, so it counts only at the coordinator that has vouched for it.
type LinkKey = (String, u64, Option<TransportKind>);

struct KnownLink {
    id: LinkId,
    secret: Vec<u8>,
    route: Route,
}

struct Knocking {
    node: &'static Node,
    names: Names,
    window: NamedWindow,
    /// The owner and the guest.
    members: [Member; 2],
    means: Means,
    /// Whether this process would copy by itself if it could.
    wants_nearby: bool,
    letterbox: Option<Letterbox>,
    deadline: Deadline,
}

/// Opens the window that a ticket or a name stands for.
pub fn open(ticket_or_name: &str, options: &OpenOptions, style: Style) -> Result<Visit> {
    let wanted = Wanted::parse(ticket_or_name)?;
    let opened = Knocking::start(&wanted, options, style).and_then(|it| it.enter(style));
    opened.map_err(|cause| cause.reworded(format!("cannot open {:?}: {cause}", wanted.name())))
}

impl Knocking {
    fn start(wanted: &Wanted<'_>, options: &OpenOptions, style: Style) -> Result<Self> {
        let node = Node::get()?;
        let mut deadline =
            options.timeout.map_or(Deadline::for_each_answer(OPEN_TIMEOUT), Deadline::after);
        let Settings { host_id, mut means, .. } = Settings::without_launch(&ENVIRONMENT)?;
        let here = describe_this_process(&host_id)?;
        let (names, window) = wanted.find(options, &here, deadline)?;
        ensure!(
            window.owner_id != 0,
            Other,
            "its owner or the coordinator runs an older release of farwin"
        );
        if options.timeout.is_none() {
            deadline = deadline.extended(Duration::from_secs(window.size / PINNING_RATE));
        }
        means.rdma.control_address = Some(names.local_address());
        let owner = wire::member(window.owner.clone().ok_or_else(malformed)?);
        let wants_nearby = style == Style::Batches
            && owner.host == here.host
            && means.forced.is_none_or(|forced| forced == TransportKind::Shm);
        let letterbox =
            (wants_nearby && window.mappable).then(Letterbox::open).and_then(Result::ok);
        Ok(Self {
            node,
            names,
            window,
            members: [owner, here],
            means,
            wants_nearby,
            letterbox,
            deadline,
        })
    }

    fn enter(self, style: Style) -> Result<Visit> {
        static LINKS: PerProcess<Shelf<LinkKey, KnownLink>> = PerProcess::new();
        let key = (self.names.address().to_owned(), self.window.owner_id, self.means.forced);
        let place = LINKS.get().place(key, |link| self.node.member.engine().has_link(link.id));
        let mut link =
            place.try_lock_for(self.deadline.left()).ok_or_else(|| self.deadline.missed())?;
        let joined = link.as_ref().map(|link| self.join(link)).transpose()?.flatten();
        let (stay, route, admission) = match joined {
            Some(joined) => joined,
            None => self.connect(&mut link)?,
        };
        drop(link);

        let NamedWindow { name, generation, size, writable, format, .. } = self.window.clone();
        let format = format.map(wire::format);
        let description =
            Description { name, generation, len: size as usize, is_writable: writable, format };
        let key = admission.key.clone().map(|key| RemoteKey(key.key.into()));
        let disp_unit = if let Style::Epochs(unit) = style { unit } else { 1 };
        let mut visit = Visit::new(stay, description, (route, key), disp_unit)?;
        visit.greet(self.deadline.left()).map_err(|cause| match cause.class() {
            ErrorClass::Timeout => self.deadline.missed(),
            _ => visit.explain(cause),
        })?;
        // Only now is the owner known to be a process of this user.
        if self.wants_nearby
            && visit.transport() == TransportKind::Shm
            && let Some((nearby, reach)) = self.nearby(admission)
        {
            visit.copy_by(nearby, reach)?;
        }
        Ok(visit)
    }

    /// Shares a link, unless either end finds that it has ended.
    fn join(&self, link: &KnownLink) -> Result<Option<(Stay, Route, GuestAdmission)>> {
        let Some(stay) = Stay::begin(&self.node.alone, Way::Known(link.id))? else {
            return Ok(None);
        };
        let admission = self.knock(&link.secret, stay.channel, None)?;
        Ok((!admission.link_has_ended).then(|| (stay, link.route.clone(), admission)))
    }

    fn connect(&self, link: &mut Option<KnownLink>) -> Result<(Stay, Route, GuestAdmission)> {
        let secret = [auth::nonce()?, auth::nonce()?].concat();
        let key = JobKey::derive(&secret, &[]);
        let candidates = Candidates::open(Members::of(GUEST, &self.members), &key, &self.means)?;
        let mine = candidates.endpoints();
        let admission = self.knock(&secret, 0, Some(mine.clone()))?;
        let theirs = admission.endpoints.clone().and_then(wire::endpoints).ok_or_else(malformed)?;
        let (route, transport) = candidates.choose_one(&[theirs, mine], OWNER)?;
        let stay = Stay::begin(&self.node.alone, Way::New(transport))?.ok_or_else(malformed)?;
        *link = Some(KnownLink { id: stay.link, secret, route: route.clone() });
        Ok((stay, route, admission))
    }

    fn knock(
        &self,
        secret: &[u8],
        channel: u32,
        endpoints: Option<Endpoints>,
    ) -> Result<GuestAdmission> {
        let offer = GuestOffer {
            protocol_version: PROTOCOL_VERSION,
            member: Some(wire::encode_member(self.members[GUEST.index()].clone())),
            endpoints: endpoints.map(wire::encode_endpoints),
            forced: self.means.forced.map_or(0, wire::encode_transport),
            secret: secret.to_vec().into(),
            channel,
            letterbox: self.letterbox.as_ref().map_or(&[][..], Letterbox::address).to_vec().into(),
            cross_memory: self.wants_nearby && self.means.cross_memory,
        };
        let NamedWindow { ref name, generation, .. } = self.window;
        let guest = Some(open_request::Guest::Farwin(offer));
        self.names.open(OpenRequest { name: name.clone(), generation, guest }, self.deadline)
    }

    /// Without either way, batches go through the link's rings.
    fn nearby(self, admission: GuestAdmission) -> Option<(Box<dyn Nearby>, Reach)> {
        let NamedWindow { size, writable, .. } = self.window;
        if let Some(file) = self.letterbox.and_then(Letterbox::collect) {
            match Mapped::new(&file, size as usize, writable) {
                Ok(mapped) => return Some((Box::new(mapped), Reach::Mapped)),
                Err(cause) => tracing::warn!(%cause, "cannot map a named window"),
            }
        }
        let memory = admission.memory.filter(|_| self.means.cross_memory)?;
        let across = Across::new(
            self.members[OWNER.index()].pid,
            memory.address,
            memory.gate,
            &memory.secret,
        );
        let across = across.inspect_err(|cause| tracing::info!(%cause, "no cross-memory attach"));
        Some((Box::new(across.ok()?), Reach::CrossMemory))
    }
}

fn malformed() -> Error {
    error!(Other, "the owner's answer cannot be understood")
}
