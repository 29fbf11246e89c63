//! A guest's visit to a named window: a small job of its own, of the owner and the guest, with its own
//! key and transport.

use std::sync::Arc;

use farwin_core::Member;
use farwin_core::window::{Admission, Window};
use farwin_engine::auth::{self, JobKey};
use farwin_engine::transport::{RemoteKey, Transport};
use farwin_engine::{
    Context, Engine, Error, ErrorClass, GUEST, OWNER, Parts, Result, Route, error,
};
use farwin_proto::v1::{GuestOffer, NamedWindow, OpenRequest, open_request};

use crate::control::{Names, wire};
use crate::host;
use crate::logging::start_logging;
use crate::place::describe_this_process;
use crate::settings::{ENVIRONMENT, Means, Settings};
use crate::transports::Candidates;

/// Dropping it ends the visit.
pub struct Visit {
    engine: Arc<Engine>,
    pub described: NamedWindow,
    names: Names,
}

impl Visit {
    /// Opens `name`, as a window whose displacements count in `disp_unit` bytes.
    pub fn open(
        coordinator: &str,
        credential: &str,
        name: &str,
        disp_unit: usize,
    ) -> Result<(Window, Self)> {
        start_logging()?;
        host::raise_limits();
        let opened = Names::connect(coordinator, credential, name)
            .and_then(|names| Self::begin(names, name, disp_unit));
        opened.map_err(|cause| cause.reworded(format!("cannot open {name:?}: {cause}")))
    }

    /// How this process reaches the owner.
    pub fn route(&self) -> Route {
        self.engine.current_route(OWNER).0
    }

    /// Says what the loss of the owner means to a guest.
    pub fn explain(&self, error: Error) -> Error {
        if error.class() != ErrorClass::ProcAborted || !self.engine.is_gone(OWNER) {
            return error;
        }
        let NamedWindow { name, generation, .. } = &self.described;
        tracing::debug!(name, %error, "lost the owner");
        error.reworded(format!(
            "generation {generation} of {name:?} is stale: it was withdrawn, or its owner is gone"
        ))
    }

    fn begin(names: Names, name: &str, disp_unit: usize) -> Result<(Window, Self)> {
        let Settings { host_id, mut means, .. } = Settings::without_launch(&ENVIRONMENT)?;
        means.rdma.control_address = Some(names.local_address());
        let described = names.find(name)?;
        let malformed = || error!(Other, "the owner's answer cannot be understood");
        let owner = wire::member(described.owner.clone().ok_or_else(malformed)?);
        let members = [owner, describe_this_process(&host_id)?];

        let secret = [auth::nonce()?, auth::nonce()?].concat();
        let candidates = Candidates::open(GUEST, &members, &JobKey::derive(&secret, &[]), &means)?;
        let mine = candidates.endpoints();
        let offer = GuestOffer {
            sentinel_port: names.keep_sentinel(means.tcp.clone())?,
            member: Some(wire::encode_member(members[1].clone())),
            endpoints: Some(wire::encode_endpoints(mine.clone())),
            forced: means.forced.map_or(0, wire::encode_transport),
            secret: secret.into(),
        };
        let guest = Some(open_request::Guest::Farwin(offer));
        let (admitted, visit) = names.open(OpenRequest {
            name: name.into(),
            generation: described.generation,
            guest,
        })?;

        let theirs = admitted.endpoints.and_then(wire::endpoints).ok_or_else(malformed)?;
        let (routes, transport) = candidates.choose_one(&[theirs, mine])?;
        let engine = Engine::start(parts(routes, transport, &means))?;
        let this = Self { engine, described, names };
        let hearer = Arc::downgrade(&this.engine);
        this.names.on_end(visit, move |why| {
            drop(hearer.upgrade().inspect(|engine| engine.note_ended(OWNER, why)))
        });

        let id = admitted.window.ok_or_else(malformed)?;
        let admission = Admission {
            window: Context { communicator: id.communicator, lane: id.lane },
            size: this.described.size as usize,
            is_writable: this.described.writable,
            key: admitted.key.map(|key| RemoteKey(key.key.into())),
        };
        Ok((Window::visit(Member::new(this.engine.clone()), admission, disp_unit)?, this))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.engine.abandon();
    }
}

fn parts(routes: Vec<Route>, transport: Box<dyn Transport>, means: &Means) -> Parts {
    Parts {
        me: GUEST,
        routes,
        transports: vec![transport],
        pool: Arc::default(),
        directory: None,
        neighbours: None,
        patience: means.patience,
        is_forced: means.forced.is_some(),
        // A guest cannot know what else runs here, and the owner's thread may need this core.
        is_crowded: true,
        clock: None,
    }
}
